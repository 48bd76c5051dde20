// A send queue that any number of warps share. tests/model/send_queue.pml is its model.
//
// A batch takes its places with one atomic add, fills them, and leaves a mark at the first. Whichever warp finds no other
// at the doorbell rings it, once for all the batches that are marked by then. The others leave at once, so no warp waits
// for a lock. Any thread that waits takes completions, for all threads.
#pragma once

#include "mlx5.cuh"

namespace railgauge::rdma {

enum class Status : u32 {
  Ok,
  // The request has not completed yet.
  Pending,
  // This status and those after it break the queue pair for good. Every wait then returns it.
  Failed,
  TimedOut,
  // The host has called `stop`.
  Stopped,
  // One thread posted more requests at once than the queue holds.
  TooLong,
};

// The host makes an array of these in GPU memory. src/rdma/layout.rs mirrors it in Rust.
struct alignas(128) QueuePair {
  // The provider's rings and their doorbell records, in pinned host memory.
  Quad* ring;
  u32* record;
  const u8* completions;
  u32* completion_record;
  // The adapter's register, or a word that a host thread passes on to it.
  u64* doorbell;
  const u32* is_stopped;
  // Eight registered bytes for results that nothing reads.
  u64 sink;
  u32 sink_key, number;
  // Both rings have a power of two of entries. `capacity` requests can be in flight.
  u32 blocks, entries, entry_stride, capacity;
  // In ticks of 2^20 ns.
  u32 timeout;
  // Whether what the adapter writes to the GPU has to be flushed before a running kernel can rely on it.
  u32 needs_flush;
  // Where its marks lie, one for each block, in bytes from this structure.
  u64 marks_offset;

  // The number of places that have been taken, and of those that the adapter has been told of.
  alignas(128) u64 reserved;
  u64 rung;
  // The CQEs that have been taken in the upper half, and the requests that have completed in the lower.
  u64 progress;
  u64 doorbells;
  // The marks that the warp at the doorbell has yet to look for.
  u32 unserved;
  // The `Status` that broke it, then the CQE's vendor error and its syndrome, a byte each. After a timeout, the second
  // byte says whether it was a wait for a signal.
  u32 fault;
};

static_assert(sizeof(QueuePair) == 256);

namespace detail {

using namespace gpuio;

// Compares two counts that wrap around.
RAILGAUGE_DEVICE bool has_reached(u32 count, u32 goal) { return int(count - goal) >= 0; }

// Breaks the queue pair, and returns the first cause that anyone gave.
RAILGAUGE_DEVICE rdma::Status fail(QueuePair& queue, rdma::Status status, u32 codes = 0) {
  swap_relaxed(&queue.fault, 0u, u32(status) | codes << 8);
  return rdma::Status(load_relaxed(&queue.fault) & 0xff);
}

// Takes the next CQE if the adapter has written it, and returns the progress as it is afterwards.
RAILGAUGE_DEVICE u64 take_completion(QueuePair& queue, u64 progress) {
  u32 taken = u32(progress >> 32), completed = u32(progress);
  const u8* entry = queue.completions + u64(taken & (queue.entries - 1)) * queue.entry_stride;
  const u32* last_word = reinterpret_cast<const u32*>(entry + mlx5::kCounterOffset);
  mlx5::CqeEnd end{load_host_consume(last_word)};
  if (end.opcode() == mlx5::kInvalid || end.owner() != bool(taken & queue.entries)) return load_relaxed(&queue.progress);
  load_host_acquire(last_word);
  if (end.opcode() == mlx5::kCompleted) {
    completed += (end.counter() + 1 - completed) & 0xffff;
    // This fails if another thread has taken the entry, which may then have been written again.
    swap_release(&queue.progress, progress, u64(taken + 1) << 32 | completed);
  } else if (load_relaxed(&queue.progress) == progress) {
    fail(queue, rdma::Status::Failed, load_host_consume(reinterpret_cast<const u32*>(entry + mlx5::kVendorErrorOffset - 2)) >> 16);
  }
  return load_relaxed(&queue.progress);
}

// Whether the first `goal` requests have completed. It takes completions until they have, or until there are none.
RAILGAUGE_DEVICE rdma::Status poll(QueuePair& queue, u32 goal) {
  // A request that completed before the fault has succeeded, so the fault is read first.
  u32 fault = load_relaxed(&queue.fault);
  for (u64 progress = load_relaxed(&queue.progress); !has_reached(u32(progress), goal);) {
    u64 before = progress;
    progress = take_completion(queue, progress);
    if (progress == before) return fault ? rdma::Status(fault & 0xff) : rdma::Status::Pending;
  }
  // An acquire empties the multiprocessor's L1, so there is only this one.
  load_acquire(&queue.progress);
  return rdma::Status::Ok;
}

// A wait that ends when the host stops the queue pair, or when what it watches has not changed for the timeout.
class Backoff {
 public:
  // Returns `Pending`, or why the wait is over. The first polls do not sleep, since they decide a latency.
  RAILGAUGE_DEVICE rdma::Status pause(QueuePair& queue, u32 watched, bool is_for_signal = false) {
    constexpr u32 kEagerPolls = 64, kStepNs = 32, kMaxNs = 2048, kPausesPerCheck = 64;
    u32 ns = ++pauses_ < kEagerPolls ? 0 : (pauses_ - kEagerPolls) * kStepNs;
    sleep_ns(ns < kMaxNs ? ns : kMaxNs);
    if (pauses_ % kPausesPerCheck) return rdma::Status::Pending;
    if (load_host_consume(queue.is_stopped)) return fail(queue, rdma::Status::Stopped);
    u32 now = u32(now_ns() >> 20);
    if (pauses_ == kPausesPerCheck || watched != watched_) since_ = now, watched_ = watched;
    return (now - since_) >> is_for_signal > queue.timeout ? fail(queue, rdma::Status::TimedOut, is_for_signal) : rdma::Status::Pending;
  }

 private:
  u32 pauses_ = 0, since_ = 0, watched_ = 0;
};

RAILGAUGE_DEVICE rdma::Status await(QueuePair& queue, u32 goal) {
  for (Backoff backoff;;) {
    rdma::Status status = poll(queue, goal);
    if (status == rdma::Status::Pending) status = backoff.pause(queue, u32(load_relaxed(&queue.progress)));
    if (status != rdma::Status::Pending) return status;
  }
}

RAILGAUGE_DEVICE u64* mark_at(QueuePair& queue, u64 index) {
  return reinterpret_cast<u64*>(reinterpret_cast<u8*>(&queue) + queue.marks_offset) + (index & (queue.blocks - 1));
}

// A mark holds the end of its batch, and the opcode and the size of that batch's last WQE. One from an earlier pass
// through the ring ends no later than its place begins on this pass.
RAILGAUGE_DEVICE u64 mark_of(u64 end, u32 opcode, u32 segments) { return end << 16 | opcode << 8 | segments; }

// Tells the adapter of the batches that follow the last doorbell without a gap. One thread at a time is here, so the
// counts that the adapter reads never go back.
RAILGAUGE_DEVICE void ring_doorbell(QueuePair& queue) {
  u64 rung = load_relaxed(&queue.rung), last = 0;
  for (u64 mark; (mark = load_acquire(mark_at(queue, rung))) >> 16 > rung; rung = mark >> 16) last = mark;
  if (!last) return;
  store_relaxed(&queue.rung, rung);
  tally(&queue.doorbells, 1);
  // These batches found room by the CQEs that have been taken, so their own fit once the adapter knows of those.
  store_host_relaxed(queue.completion_record, mlx5::swapped(u32(load_relaxed(&queue.progress) >> 32) & 0xffffff));
  store_record(queue.record, mlx5::swapped(u32(rung) & 0xffff));
  store_doorbell(queue.doorbell, mlx5::head(u32(rung) - 1, last >> 8 & 0xff, queue.number, last & 0xff));
}

// Hands a filled batch over. If another warp is at the doorbell, that one rings for it.
RAILGAUGE_DEVICE void publish(QueuePair& queue, u64 first, u64 mark) {
  store_release(mark_at(queue, first), mark);
  if (add_acq_rel(&queue.unserved, 1u) != 0) return;
  for (u32 served = 1; served != 0; served = add_acq_rel(&queue.unserved, -served) - served) ring_doorbell(queue);
}

}  // namespace detail
}  // namespace railgauge::rdma
