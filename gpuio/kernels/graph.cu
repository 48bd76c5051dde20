// Kernels on graphs in CSR form, whose edges are in the store. A warp takes one row at a time.

#include "workload.cuh"

struct alignas(8) Entry {
  u32 column;
  float value;
};

struct GraphArgs {
  u32* failure;
  const u64* row_starts;
  // A copy of the edges in GPU memory, for the kernels that measure what the cache costs.
  const void* resident;
  u64 edge_count;
  // Breadth-first search: the rows are those of the frontier.
  const u32* frontier;
  u32 *next_frontier, *next_count, *levels;
  // The vectors of the sparse matrix-vector product.
  const float* x;
  float* y;
  u32 rows, columns, level, reserved;
};

// Bytes that arrived wrong must end in a wrong result, not in a stray access.
RAILGAUGE_DEVICE bool is_vertex(const GraphArgs& args, u32 column) { return column < args.columns; }

// Calls `visit(row, start, end)` with the whole warp. Looking ahead asks for all lines of the warp's
// next row before it waits for those of this one.
template <bool kLooksAhead, class Edges, class Visit>
RAILGAUGE_DEVICE void for_each_row(const GraphArgs& args, const Edges& edges, u32 per_line, Visit visit) {
  u32 warps = thread_count() / kWarp;
  auto row_at = [&](u64 nth) { return args.frontier ? args.frontier[nth] : u32(nth); };
  u64 nth = thread_index() / kWarp;
#pragma unroll 1
  for (u64 ahead = nth; nth < args.rows; nth += warps) {
    if constexpr (kLooksAhead) {
#pragma unroll 1
      for (; ahead <= nth + warps && ahead < args.rows; ahead += warps) {
        u64 start = args.row_starts[row_at(ahead)], end = args.row_starts[row_at(ahead) + 1];
        u64 first = (start / per_line + lane_index()) * per_line;
        for (u64 edge = first; edge < end && start < end; edge += kWarp * per_line) edges.prefetch(edge);
      }
      sync_lanes(kWholeWarp);
    }
    u32 row = row_at(nth);
    visit(row, args.row_starts[row], args.row_starts[row + 1]);
    sync_lanes(kWholeWarp);
  }
}

template <bool kLooksAhead, class Edges>
RAILGAUGE_DEVICE void expand(const GraphArgs& args, const Edges& edges, u32 per_line) {
  constexpr u32 kUnseen = ~0u;
  for_each_row<kLooksAhead>(args, edges, per_line, [&](u32, u64 start, u64 end) {
#pragma unroll 1
    for (u64 edge = start + lane_index(); edge < end; edge += kWarp) {
      u32 vertex = edges[edge];
      if (is_vertex(args, vertex) && load_relaxed(args.levels + vertex) == kUnseen &&
          swap_relaxed(args.levels + vertex, kUnseen, args.level)) {
        args.next_frontier[add_relaxed(args.next_count, 1u)] = vertex;
      }
    }
  });
}

template <bool kLooksAhead, class Edges>
RAILGAUGE_DEVICE void multiply(const GraphArgs& args, const Edges& edges, u32 per_line) {
  for_each_row<kLooksAhead>(args, edges, per_line, [&](u32 row, u64 start, u64 end) {
    float sum = 0;
#pragma unroll 1
    for (u64 edge = start + lane_index(); edge < end; edge += kWarp) {
      Entry entry = edges[edge];
      if (is_vertex(args, entry.column)) sum = fmaf(entry.value, args.x[entry.column], sum);
    }
    sum = warp_sum(sum);
    if (lane_index() == 0) args.y[row] = sum;
  });
}

template <bool kAsync, class Policy>
RAILGAUGE_DEVICE void bfs(Io<Policy>& io, const GraphArgs& args) {
  expand<kAsync>(args, io.template array<u32>(0, args.edge_count), io.line_size() / sizeof(u32));
}

template <bool kAsync, class Policy>
RAILGAUGE_DEVICE void spmv(Io<Policy>& io, const GraphArgs& args) {
  multiply<kAsync>(args, io.template array<Entry>(0, args.edge_count), io.line_size() / sizeof(Entry));
}

WITH_EACH_POLICY(bfs_sync, GraphArgs, bfs<false>)
WITH_EACH_POLICY(bfs_async, GraphArgs, bfs<true>)
WITH_EACH_POLICY(spmv_sync, GraphArgs, spmv<false>)
WITH_EACH_POLICY(spmv_async, GraphArgs, spmv<true>)

RAILGAUGE_KERNEL void bfs_resident(const Handle, const GraphArgs args) {
  expand<false>(args, static_cast<const u32*>(args.resident), 0);
}

RAILGAUGE_KERNEL void spmv_resident(const Handle, const GraphArgs args) {
  multiply<false>(args, static_cast<const Entry*>(args.resident), 0);
}
