// All that the other headers ask of the GPU: atomics, warp operations, wide loads and a clock.
// It needs compute capability 7.0, and no header of the toolkit, so NVRTC compiles it as nvcc does.
#pragma once

#define RAILGAUGE_DEVICE __device__ __forceinline__
#define RAILGAUGE_KERNEL extern "C" __global__

namespace railgauge::gpuio {

constexpr u32 kWarp = 32;

RAILGAUGE_DEVICE u32 thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
RAILGAUGE_DEVICE u32 thread_count() { return gridDim.x * blockDim.x; }
RAILGAUGE_DEVICE u32 lowest_bit(u32 bits) { return __ffs(bits) - 1; }
RAILGAUGE_DEVICE u32 count_bits(u32 bits) { return __popc(bits); }
RAILGAUGE_DEVICE void trap() { asm volatile("trap;"); }
RAILGAUGE_DEVICE void sleep_ns(u32 ns) { asm volatile("nanosleep.u32 %0;" ::"r"(ns)); }

RAILGAUGE_DEVICE u64 now_ns() {
  u64 ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

// The multiprocessor's own clock. It is much finer than the timer, and its rate changes with the load.
RAILGAUGE_DEVICE u64 now_cycles() {
  u64 cycles;
  asm volatile("mov.u64 %0, %%clock64;" : "=l"(cycles)::"memory");
  return cycles;
}

// ---- Warps. Each lane of `lanes` has to make the same call.

RAILGAUGE_DEVICE u32 lane_index() {
  u32 lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

// The mask of the lanes that are converged here and pass the same key.
RAILGAUGE_DEVICE u32 lanes_sharing(u64 key) { return __match_any_sync(__activemask(), key); }
RAILGAUGE_DEVICE u32 ballot(u32 lanes, bool vote) { return __ballot_sync(lanes, vote); }
RAILGAUGE_DEVICE u32 shuffle(u32 lanes, u32 value, u32 from) { return __shfl_sync(lanes, value, from); }
RAILGAUGE_DEVICE u64 shuffle(u32 lanes, u64 value, u32 from) { return __shfl_sync(lanes, value, from); }
RAILGAUGE_DEVICE float shuffle(u32 lanes, float value, u32 from) { return __shfl_sync(lanes, value, from); }
// This is the only warp operation that orders the lanes' memory accesses.
RAILGAUGE_DEVICE void sync_lanes(u32 lanes) { __syncwarp(lanes); }

// ---- Atomics. Those named `host` are for memory that the CPU or a device shares, where only loads and stores are used.
//
// An acquire empties the multiprocessor's L1, which the application shares. Those named `consume` do not. They order
// only accesses that bypass L1 and that are made because of the value that was read, since a GPU does not speculate.

#define RAILGAUGE_LOAD(name, T, c, op)                                  \
  RAILGAUGE_DEVICE T name(const T* at) {                                \
    T value;                                                            \
    asm volatile(op " %0, [%1];" : "=" c(value) : "l"(at) : "memory"); \
    return value;                                                       \
  }
#define RAILGAUGE_STORE(name, T, c, op) \
  RAILGAUGE_DEVICE void name(T* at, T value) { asm volatile(op " [%0], %1;" ::"l"(at), c(value) : "memory"); }
#define RAILGAUGE_UPDATE(name, T, c, op)                                            \
  RAILGAUGE_DEVICE T name(T* at, T value) {                                         \
    T old;                                                                          \
    asm volatile(op " %0, [%1], %2;" : "=" c(old) : "l"(at), c(value) : "memory"); \
    return old;                                                                     \
  }
#define RAILGAUGE_SWAP(name, T, c, op)                                                               \
  RAILGAUGE_DEVICE bool name(T* at, T expected, T value) {                                           \
    T old;                                                                                           \
    asm volatile(op " %0, [%1], %2, %3;" : "=" c(old) : "l"(at), c(expected), c(value) : "memory"); \
    return old == expected;                                                                          \
  }

RAILGAUGE_LOAD(load_relaxed, u32, "r", "ld.relaxed.gpu.global.u32")
RAILGAUGE_LOAD(load_relaxed, u64, "l", "ld.relaxed.gpu.global.u64")
RAILGAUGE_LOAD(load_acquire, u32, "r", "ld.acquire.gpu.global.u32")
RAILGAUGE_LOAD(load_acquire, u64, "l", "ld.acquire.gpu.global.u64")
RAILGAUGE_LOAD(load_host_acquire, u32, "r", "ld.acquire.sys.global.u32")
RAILGAUGE_LOAD(load_host_consume, u32, "r", "ld.relaxed.sys.global.u32")
RAILGAUGE_LOAD(load_host_acquire, u64, "l", "ld.acquire.sys.global.u64")
RAILGAUGE_LOAD(load_host_consume, u64, "l", "ld.relaxed.sys.global.u64")
RAILGAUGE_STORE(store_relaxed, u32, "r", "st.relaxed.gpu.global.u32")
RAILGAUGE_STORE(store_relaxed, u64, "l", "st.relaxed.gpu.global.u64")
RAILGAUGE_STORE(store_release, u32, "r", "st.release.gpu.global.u32")
RAILGAUGE_STORE(store_release, u64, "l", "st.release.gpu.global.u64")
RAILGAUGE_STORE(store_host_relaxed, u32, "r", "st.relaxed.sys.global.u32")
RAILGAUGE_STORE(store_host_release, u32, "r", "st.release.sys.global.u32")
RAILGAUGE_STORE(store_record, u32, "r", "st.release.sys.global.u32")
RAILGAUGE_STORE(store_doorbell, u64, "l", "st.release.sys.global.u64")
RAILGAUGE_STORE(tally, u64, "l", "red.relaxed.gpu.global.add.u64")
RAILGAUGE_STORE(add_release, u64, "l", "red.release.gpu.global.add.u64")
RAILGAUGE_UPDATE(add_relaxed, u32, "r", "atom.relaxed.gpu.global.add.u32")
RAILGAUGE_UPDATE(add_relaxed, u64, "l", "atom.relaxed.gpu.global.add.u64")
RAILGAUGE_UPDATE(add_acq_rel, u32, "r", "atom.acq_rel.gpu.global.add.u32")
RAILGAUGE_UPDATE(add_consume, u64, "l", "atom.relaxed.gpu.global.add.u64")
RAILGAUGE_UPDATE(or_relaxed, u64, "l", "atom.relaxed.gpu.global.or.b64")
RAILGAUGE_UPDATE(and_relaxed, u64, "l", "atom.relaxed.gpu.global.and.b64")
RAILGAUGE_UPDATE(and_release, u64, "l", "atom.release.gpu.global.and.b64")
RAILGAUGE_UPDATE(xor_release, u64, "l", "atom.release.gpu.global.xor.b64")
RAILGAUGE_SWAP(swap_relaxed, u32, "r", "atom.relaxed.gpu.global.cas.b32")
RAILGAUGE_SWAP(swap_acquire, u32, "r", "atom.acquire.gpu.global.cas.b32")
RAILGAUGE_SWAP(swap_acquire, u64, "l", "atom.acquire.gpu.global.cas.b64")
RAILGAUGE_SWAP(swap_release, u64, "l", "atom.release.gpu.global.cas.b64")

#undef RAILGAUGE_LOAD
#undef RAILGAUGE_STORE
#undef RAILGAUGE_UPDATE
#undef RAILGAUGE_SWAP

// ---- Payload. These loads bypass L1, which is not coherent and may hold a line's old bytes after a refill.

RAILGAUGE_DEVICE u8 load_payload(const u8* at) {
  u32 value;
  asm volatile("ld.global.cg.u8 %0, [%1];" : "=r"(value) : "l"(at));
  return value;
}

RAILGAUGE_DEVICE u32 load_payload(const u32* at) {
  u32 value;
  asm volatile("ld.global.cg.u32 %0, [%1];" : "=r"(value) : "l"(at));
  return value;
}

RAILGAUGE_DEVICE Quad load_payload(const Quad* at) {
  Quad q;
  asm volatile("ld.global.cg.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(q.x), "=r"(q.y), "=r"(q.z), "=r"(q.w) : "l"(at));
  return q;
}

RAILGAUGE_DEVICE Quad load_host_payload(const Quad* at) {
  Quad q;
  asm volatile("ld.volatile.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(q.x), "=r"(q.y), "=r"(q.z), "=r"(q.w)
               : "l"(at));
  return q;
}

}  // namespace railgauge::gpuio
