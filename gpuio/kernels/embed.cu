// Inference as in DLRM: look up a row of each table for each sample, then run dense layers over the rows.

#include "workload.cuh"

// A row is 128 values in 32-bit fixed point.
constexpr u32 kRowQuads = 32;

struct alignas(16) Floats {
  float at[4];
};

struct LookupArgs {
  u32* failure;
  const u32* rows;
  // A checksum for each look-up.
  u32* sums;
  Floats* features;
  u64 row_count;
  u32 lookups, reserved;
};

RAILGAUGE_DEVICE float widen(u32 fixed) { return float(int(fixed)) * (1.0f / 2147483648.0f); }

// A warp for each look-up.
template <class Policy>
RAILGAUGE_DEVICE void gather(Io<Policy>& io, const LookupArgs& args) {
  u32 lookup = thread_index() / kWarp, sum = 0;
  if (lookup >= args.lookups) return;
  auto quads = io.template array<Quad>(0, args.row_count * kRowQuads);
#pragma unroll 1
  for (u32 i = lane_index(); i < kRowQuads; i += kWarp) {
    Quad quad = quads[u64(args.rows[lookup]) * kRowQuads + i];
    args.features[u64(lookup) * kRowQuads + i] = {{widen(quad.x), widen(quad.y), widen(quad.z), widen(quad.w)}};
    sum += weigh(quad, i);
  }
  sum = warp_sum(sum);
  if (lane_index() == 0) args.sums[lookup] = sum;
}

// A thread for each look-up.
template <class Policy>
RAILGAUGE_DEVICE void look_ahead(Io<Policy>& io, const LookupArgs& args) {
  if (thread_index() < args.lookups) io.prefetch(u64(args.rows[thread_index()]) * kRowQuads * sizeof(Quad));
}

WITH_EACH_POLICY(embed_gather, LookupArgs, gather)
WITH_EACH_POLICY(embed_prefetch, LookupArgs, look_ahead)

struct LayerArgs {
  const Floats *inputs, *weights;
  Floats* outputs;
  // The widths are in units of four floats.
  u32 samples, input_width, output_width, reserved;
};

// A thread for each 8 samples and 4 outputs. Sums run in the order of the inputs, so the host gets the same bits.
RAILGAUGE_KERNEL void embed_layer(const Handle, const LayerArgs args) {
  constexpr u32 kSamples = 8;
  u32 column = thread_index() % args.output_width, first = thread_index() / args.output_width * kSamples;
  if (first >= args.samples) return;
  Floats sums[kSamples] = {};
#pragma unroll 1
  for (u32 i = 0; i < args.input_width; i++) {
    Floats weights[4];
    for (u32 k = 0; k < 4; k++) weights[k] = args.weights[u64(4 * i + k) * args.output_width + column];
#pragma unroll
    for (u32 s = 0; s < kSamples; s++) {
      Floats input = args.inputs[u64(first + s < args.samples ? first + s : first) * args.input_width + i];
      for (u32 k = 0; k < 4; k++) {
        for (u32 o = 0; o < 4; o++) sums[s].at[o] = fmaf(input.at[k], weights[k].at[o], sums[s].at[o]);
      }
    }
  }
#pragma unroll
  for (u32 s = 0; s < kSamples; s++) {
    for (float& sum : sums[s].at) sum = sum > 0 ? sum : 0;
    if (first + s < args.samples) args.outputs[u64(first + s) * args.output_width + column] = sums[s];
  }
}
