// Compute against communication. One launch is one step: each thread reads a record and computes on it.

#include "workload.cuh"

struct CtcRecord {
  Quad quads[4];
};

struct CtcArgs {
  u32* failure;
  // One for each thread, carried from step to step.
  u32* states;
  u32 threads, step, steps, rounds, multiplier, reserved;
};

// A chain in which each round needs the last. The host checks it by jumping ahead.
RAILGAUGE_DEVICE void compute(const CtcArgs& args, u32 input) {
  u32 state = args.states[thread_index()] + input;
  for (u32 round = 0; round < args.rounds; round++) state = state * args.multiplier + 1;
  args.states[thread_index()] = state * args.multiplier + 1;
}

template <bool kAsync, class Policy>
RAILGAUGE_DEVICE void ctc(Io<Policy>& io, const CtcArgs& args) {
  if (thread_index() >= args.threads) return;
  auto records = io.template array<CtcRecord>(0, u64(args.steps) * args.threads);
  u64 index = u64(args.step) * args.threads + thread_index();
  CtcRecord record = records[index];
  if (kAsync) records.prefetch(index + args.threads);
  u32 sum = 0;
  for (u32 i = 0; i < 4; i++) sum += weigh(record.quads[i], i);
  compute(args, sum);
}

WITH_EACH_POLICY(ctc_sync, CtcArgs, ctc<false>)
WITH_EACH_POLICY(ctc_async, CtcArgs, ctc<true>)

RAILGAUGE_KERNEL void ctc_compute(const Handle, const CtcArgs args) {
  if (thread_index() < args.threads) compute(args, 0);
}
