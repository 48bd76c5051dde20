// Takes the service kernel's place behind gpuio/tests/cpu/driver.cpp: one CPU thread that keeps every queue full
// of reads at random lines, and counts those that complete. The rings and the proxy are the product's.
#include <sched.h>

#include <cstdlib>
#include <vector>

#include "proxy_queues.cuh"

using namespace railgauge::gpuio;

void warps::run_grid(unsigned, const std::function<void()>& kernel) { kernel(); }

extern "C" void railgauge_gpuio_serve_proxy(const Handle io, const Service service) {
  // As many as a warp handles in a turn.
  constexpr u32 kBatch = 32;
  const NvmePair* saved = static_cast<NvmePair*>(service.queues);
  std::vector<NvmePair> pairs(saved, saved + io.queue_count);
  u64 random = 1, completed = 0;
  auto submit = [&](u32 queue, u32 slot) {
    NvmePair& pair = pairs[queue];
    random = random * 6364136223846793005ull + 1442695040888963407ull;
    u32 block = (random >> 32) * (io.bytes >> io.line_shift) >> 32;
    u64 address = u64(queue * service.depth + slot) << io.line_shift;
    pair.put(0, ProxyQueues::command(io, {Opcode::Read, slot, block, address}));
    pair.tail = pair.wrap(pair.tail + 1);
  };
  auto ring = [&](u32 queue) { __atomic_store_n(pairs[queue].tail_doorbell, pairs[queue].tail, __ATOMIC_RELEASE); };

  for (u32 queue = 0; queue < io.queue_count; queue++) {
    for (u32 slot = 0; slot < service.depth; slot++) submit(queue, slot);
    ring(queue);
    __atomic_store_n(service.residents + queue, service.serial, __ATOMIC_RELEASE);
  }
  for (bool is_busy = true; is_busy;) {
    bool goes_on = ServiceMode(__atomic_load_n(service.mode, __ATOMIC_ACQUIRE)) == ServiceMode::Serve;
    u64 before = completed;
    is_busy = false;
    for (u32 queue = 0; queue < io.queue_count; queue++) {
      NvmePair& pair = pairs[queue];
      u32 reaped = 0;
      for (; reaped < kBatch; reaped++) {
        u32 last = __atomic_load_n(&pair.completions[pair.head].last, __ATOMIC_ACQUIRE);
        if ((last >> 16 & 1) == pair.stale_phase) break;
        if (last >> 17) abort();
        if (++pair.head == pair.entries) pair.head = 0, pair.stale_phase ^= 1;
        if (goes_on) submit(queue, last & 0xffff);
      }
      if (reaped) ring(queue);
      completed += reaped, is_busy |= !pair.is_idle();
    }
    // A GPU would leave this core to the kernel's own threads.
    if (completed == before) sched_yield();
  }
  io.queues[0].reads = completed;
}

// This stand-in runs its kernels side by side, so there is nothing to check.
extern "C" void railgauge_gpuio_meet(const Handle, const Service) {}
