// include/railgauge/gpuio/platform.cuh for the CPU. Each atomic has the order that it has on the GPU, with acquire
// for consume. Payload is plain memory, so ThreadSanitizer sees what the protocol does and does not guarantee.
#pragma once

#include <cmath>
#include <cstring>

#include "warps.h"

#define RAILGAUGE_DEVICE inline __attribute__((always_inline))
#define RAILGAUGE_KERNEL extern "C"

namespace railgauge::gpuio {

constexpr u32 kWarp = warps::kLanes;

using warps::lane_index;
using warps::lanes_sharing;
using warps::now_ns;
using warps::sleep_ns;
using warps::sync_lanes;
using warps::thread_count;
using warps::thread_index;

// The rate is not the timer's, so that a kernel that mistakes one for the other shows.
inline u64 now_cycles() { return 3 * now_ns(); }
inline u32 lowest_bit(u32 bits) { return __builtin_ctz(bits); }
inline u32 count_bits(u32 bits) { return __builtin_popcount(bits); }
inline void trap() { __builtin_trap(); }
inline u32 ballot(u32 lanes, bool vote) { return warps::ballot(lanes, vote); }

template <class T>
T shuffle(u32 lanes, T value, u32 from) {
  u64 bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = warps::shuffle(lanes, bits, from);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T>
struct Same {
  using Type = T;
};

#define LOAD(name, order) \
  template <class T>      \
  T name(const T* at) { return warps::maybe_switch(), __atomic_load_n(at, __ATOMIC_##order); }
#define CHANGE(name, how, order) \
  template <class T>             \
  auto name(T* at, typename Same<T>::Type value) { return warps::maybe_switch(), __atomic_##how(at, value, __ATOMIC_##order); }
#define SWAP(name, order)                                                                        \
  template <class T>                                                                             \
  bool name(T* at, typename Same<T>::Type expected, typename Same<T>::Type value) {              \
    warps::maybe_switch();                                                                       \
    return __atomic_compare_exchange_n(at, &expected, value, false, __ATOMIC_##order, __ATOMIC_RELAXED); \
  }

LOAD(load_relaxed, RELAXED)
LOAD(load_acquire, ACQUIRE)
LOAD(load_host_consume, ACQUIRE)
CHANGE(store_relaxed, store_n, RELAXED)
CHANGE(store_release, store_n, RELEASE)
CHANGE(store_host_relaxed, store_n, RELAXED)
CHANGE(store_host_release, store_n, RELEASE)
CHANGE(tally, fetch_add, RELAXED)
CHANGE(add_relaxed, fetch_add, RELAXED)
CHANGE(add_consume, fetch_add, ACQUIRE)
CHANGE(add_release, fetch_add, RELEASE)
CHANGE(add_acq_rel, fetch_add, ACQ_REL)
CHANGE(or_relaxed, fetch_or, RELAXED)
CHANGE(and_relaxed, fetch_and, RELAXED)
CHANGE(and_release, fetch_and, RELEASE)
CHANGE(xor_release, fetch_xor, RELEASE)
SWAP(swap_relaxed, RELAXED)
SWAP(swap_acquire, ACQUIRE)
SWAP(swap_release, RELEASE)

// ThreadSanitizer does not see into an adapter, whose completions and signals follow from its doorbell records.
template <class T>
T load_host_acquire(const T* at) {
  warps::maybe_switch();
  T value = __atomic_load_n(at, __ATOMIC_ACQUIRE);
  return warps::hear_from_device(), value;
}

template <class T>
void store_record(T* at, typename Same<T>::Type value) { warps::tell_device(), store_host_release(at, value); }
using warps::store_doorbell;

template <class T>
T load_payload(const T* at) { return *at; }
inline Quad load_host_payload(const Quad* at) { return *at; }

}  // namespace railgauge::gpuio
