// The computation-to-communication benchmark. One launch is one step: each thread reads a record and computes on it.

#include "workload.cuh"

constexpr u32 kRecordBytes = 512, kRecordQuads = kRecordBytes / sizeof(Quad);

struct CtcArgs {
  u32* failure;
  // One for each thread, carried from step to step.
  u32* states;
  Quad* records;
  u32 threads, step, steps, rounds, multiplier, reserved;
};

// A linear congruential generator, so each round depends on the last. The host verifies the result by jumping ahead.
RAILGAUGE_DEVICE void compute(const CtcArgs& args, u32 input) {
  u32 state = args.states[thread_index()] + input;
  for (u32 round = 0; round < args.rounds; round++) state = state * args.multiplier + 1;
  args.states[thread_index()] = state * args.multiplier + 1;
}

// This is worked out at each use, so that no register holds it during the read.
RAILGAUGE_DEVICE u64 offset_of(const CtcArgs& args, u32 step) {
  return (u64(step) * args.threads + thread_index()) * kRecordBytes;
}

template <bool kAsync, class Policy>
RAILGAUGE_DEVICE void ctc(Io<Policy>& io, const CtcArgs& args) {
  u32 lanes = ballot(kWholeWarp, thread_index() < args.threads);
  if (thread_index() >= args.threads) return;
  Quad* record = args.records + u64(thread_index()) * kRecordQuads;
  io.read(offset_of(args, args.step), record, kRecordBytes);
  if (kAsync && args.step + 1 < args.steps) io.prefetch(offset_of(args, args.step + 1), kRecordBytes);
  // Lanes whose lines came at different times would otherwise compute one group after another, which takes longer.
  sync_lanes(lanes);
  u32 sum = 0;
#pragma unroll 4
  for (u32 i = 0; i < kRecordQuads; i++) sum += weigh(record[i], i);
  compute(args, sum);
}

WITH_EACH_POLICY(ctc_sync, CtcArgs, ctc<false>)
WITH_EACH_POLICY(ctc_async, CtcArgs, ctc<true>)

RAILGAUGE_KERNEL void ctc_compute(const Handle, const CtcArgs args) {
  if (thread_index() < args.threads) compute(args, 0);
}
