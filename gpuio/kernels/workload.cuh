// What the workloads of `railgauge gpuio` share. src/commands/gpuio has their host code and their reference results.
#pragma once

#include <railgauge/gpuio.cuh>

using namespace railgauge::gpuio;

constexpr u32 kWholeWarp = ~0u >> (32 - kWarp);

// Keeps the first error of any thread for the host.
template <class Policy>
RAILGAUGE_DEVICE void report(const Io<Policy>& io, u32* failure) {
  if (io.status() != Status::Ok) swap_relaxed(failure, 0u, u32(io.status()));
}

// One term of a checksum. Each word has its own odd weight, so a wrong or misplaced word changes the sum.
RAILGAUGE_DEVICE u32 weigh(Quad quad, u32 index) {
  u32 weight = 8 * index + 1;
  return quad.x * weight + quad.y * (weight + 2) + quad.z * (weight + 4) + quad.w * (weight + 6);
}

template <class T>
RAILGAUGE_DEVICE T warp_sum(T value) {
  for (u32 distance = kWarp / 2; distance; distance /= 2) value += shuffle(kWholeWarp, value, lane_index() ^ distance);
  return value;
}

// Defines NAME_clock and NAME_lru, which call the function that is named last with `(io, args)`.
#define WITH_POLICY(name, Policy, Args, ...)                          \
  RAILGAUGE_KERNEL void name(const Handle handle, const Args args) { \
    Io<Policy> io(handle);                                            \
    __VA_ARGS__(io, args);                                            \
    report(io, args.failure);                                         \
  }
#define WITH_EACH_POLICY(name, Args, ...)              \
  WITH_POLICY(name##_clock, Clock, Args, __VA_ARGS__) \
  WITH_POLICY(name##_lru, Lru, Args, __VA_ARGS__)
