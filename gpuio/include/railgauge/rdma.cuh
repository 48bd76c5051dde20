// RDMA from inside a kernel: its threads write a ConnectX's work requests, ring its doorbell and read its completions.
// This is experimental, since it has not met a real adapter. docs/gpu-posting.md has the host's side.
//
//   Ticket sent = rdma::write_with_signal(queue, tokens + offset, inbox + offset, bytes, arrivals, 1);
//   ...
//   if (rdma::wait(queue, sent) != rdma::Status::Ok) return;
//
// Any thread may make any call, with any number of others on the same queue pair. The lanes of a warp that make a call
// together form one batch, with one doorbell and one completion, or several if the queue is short. What a lane wrote
// before the call is what the adapter reads. It needs compute capability 7.0, and no header of the toolkit.
#pragma once

#include "rdma/queue.cuh"

namespace railgauge::rdma {

// A place in memory that this process has registered with the queue pair's adapter.
struct Local {
  u64 address;
  u32 key, reserved;

  RAILGAUGE_DEVICE Local operator+(u64 bytes) const { return {address + bytes, key, 0}; }
};

// A place in a window of the peer's.
struct Remote {
  u64 address;
  u32 key, reserved;

  RAILGAUGE_DEVICE Remote operator+(u64 bytes) const { return {address + bytes, key, 0}; }
};

// One work request. A message has at most 1 GiB, and an atomic's remote place is aligned to 8 bytes.
struct Request {
  u32 opcode, flags;
  // The segments of its WQE, of which the first is made when it is posted.
  u32 segments;
  Quad rest[3];

  static RAILGAUGE_DEVICE Request write(Local from, Remote to, u32 bytes) { return transfer(mlx5::kWrite, from, to, bytes); }
  static RAILGAUGE_DEVICE Request read(Local to, Remote from, u32 bytes) { return transfer(mlx5::kRead, to, from, bytes); }

  // The eight bytes travel inside the request.
  static RAILGAUGE_DEVICE Request write_value(u64 value, Remote to) {
    return {mlx5::kWrite, 0, 3, {mlx5::address_segment(to.address, to.key), mlx5::inline_segment(value), {}}};
  }

  static RAILGAUGE_DEVICE Request fetch_add(Local old, Remote at, u64 addend) { return atomic(mlx5::kFetchAdd, old, at, addend, 0); }

  static RAILGAUGE_DEVICE Request compare_swap(Local old, Remote at, u64 expected, u64 value) {
    return atomic(mlx5::kCompareSwap, old, at, value, expected);
  }

  // An addition whose old value is discarded. It takes effect only after the writes that were posted before it.
  static RAILGAUGE_DEVICE Request signal(const QueuePair& queue, Remote at, u64 addend) {
    return fetch_add({queue.sink, queue.sink_key, 0}, at, addend);
  }

  // The adapter waits for its earlier reads, and then reads the GPU's memory, which cannot pass its writes to that.
  static RAILGAUGE_DEVICE Request flush(const QueuePair& queue) {
    return {mlx5::kDump, mlx5::kFence, 2, {mlx5::data_segment(queue.sink, queue.sink_key, 1), {}, {}}};
  }

 private:
  static RAILGAUGE_DEVICE Request transfer(u32 opcode, Local local, Remote remote, u32 bytes) {
    // The adapter takes a data segment of no bytes for one of 2 GiB.
    Quad data = mlx5::data_segment(local.address, local.key, bytes);
    return {opcode, 0, bytes ? 3u : 2u, {mlx5::address_segment(remote.address, remote.key), data, {}}};
  }

  static RAILGAUGE_DEVICE Request atomic(u32 opcode, Local old, Remote at, u64 operand, u64 expected) {
    Quad data = mlx5::data_segment(old.address, old.key, 8);
    return {opcode, 0, 4, {mlx5::address_segment(at.address, at.key), mlx5::atomic_segment(operand, expected), data}};
  }
};

// It stands for a batch, and for all that were posted on its queue pair before. It holds no resource, and is valid
// for the next 2^31 requests.
struct Ticket {
  u32 end, is_posted;
};

namespace detail {

// Writes a WQE, and returns the mark of a batch that ends with it.
RAILGAUGE_DEVICE u64 put(QueuePair& queue, u64 index, const Request& request, bool is_last) {
  Quad* block = queue.ring + (index & (queue.blocks - 1)) * (mlx5::kBlock / mlx5::kSegment);
  u64 head = mlx5::head(u32(index), request.opcode, queue.number, request.segments);
  block[0] = mlx5::control_segment(head, request.flags | (is_last ? mlx5::kSignalled : 0));
#pragma unroll
  for (u32 nth = 0; nth < 3; nth++) block[1 + nth] = request.rest[nth];
  return mark_of(index + 1, request.opcode, request.segments);
}

// Whether the request has the adapter write where a kernel will look.
RAILGAUGE_DEVICE bool fetches(const QueuePair& queue, const Request& request) {
  bool is_atomic = request.opcode == mlx5::kFetchAdd || request.opcode == mlx5::kCompareSwap;
  Quad sink = mlx5::data_segment(queue.sink, queue.sink_key, 8);
  return request.opcode == mlx5::kRead || (is_atomic && (request.rest[2].z != sink.z || request.rest[2].w != sink.w));
}

}  // namespace detail

// As `post`, for exactly the lanes of the mask `lanes`, which all have to call it with the same `count`.
template <class Make>
RAILGAUGE_DEVICE Ticket post_together(QueuePair& queue, u32 lanes, u32 count, Make request_at) {
  using namespace detail;
  u32 lane = lane_index(), leader = lowest_bit(lanes);
  bool flushes = false;
  if (queue.needs_flush) {
    for (u32 nth = 0; nth < count; nth++) flushes |= fetches(queue, request_at(nth));
    flushes = ballot(lanes, flushes);
  }
  u64 total = u64(count) * count_bits(lanes) + flushes;
  if (total == 0) return {u32(load_relaxed(&queue.progress)), true};
  if (total > queue.capacity) return fail(queue, rdma::Status::TooLong), Ticket{};

  u64 first = 0;
  u32 has_room = false;
  if (lane == leader && !load_relaxed(&queue.fault)) {
    first = add_relaxed(&queue.reserved, total);
    has_room = await(queue, u32(first + total - queue.capacity)) == rdma::Status::Ok;
  }
  sync_lanes(lanes);
  if (!shuffle(lanes, has_room, leader)) return {};
  first = shuffle(lanes, first, leader);

  u64 end = first + total, index = first + u64(count) * count_bits(lanes & ((1u << lane) - 1)), mark = 0;
  for (u32 nth = 0; nth < count; nth++, index++) mark = put(queue, index, request_at(nth), index + 1 == end);
  bool is_last_lane = lanes >> lane == 1;
  if (flushes && is_last_lane) mark = put(queue, index, Request::flush(queue), true);
  sync_lanes(lanes);
  if (is_last_lane) publish(queue, first, mark);
  return {u32(end), true};
}

// Posts `request_at(0)` to `request_at(count - 1)`, in that order. It waits only while the queue is full.
// `request_at` may be called twice for a request.
template <class Make>
RAILGAUGE_DEVICE Ticket post(QueuePair& queue, u32 count, Make request_at) {
  using namespace gpuio;
  u32 lanes = lanes_sharing(reinterpret_cast<u64>(&queue) << 16 | (count < 0xffff ? count : 0xffff));
  // A batch takes at most half of the queue, so that the next can be posted while it is in flight.
  u32 share = queue.capacity / 2, lanes_of_a_batch = u64(count) * kWarp <= share ? kWarp : count < share ? share / count : 1;
  Ticket ticket{};
  for (u32 left = lanes, batch; left; left &= ~batch) {
    bool is_in_batch = left >> lane_index() & 1 && count_bits(left & ((1u << lane_index()) - 1)) < lanes_of_a_batch;
    batch = ballot(lanes, is_in_batch);
    if (is_in_batch) ticket = post_together(queue, batch, count, request_at);
  }
  return ticket;
}

RAILGAUGE_DEVICE Ticket post(QueuePair& queue, const Request& request) {
  return post(queue, 1, [&](u32) { return request; });
}

// Two writes need not land in order. Announce them with a signal.
RAILGAUGE_DEVICE Ticket write(QueuePair& queue, Local from, Remote to, u32 bytes) {
  return post(queue, Request::write(from, to, bytes));
}

// Writes, and then adds to the 64-bit counter at `signal`, for which the peer can `wait_for_signal`.
RAILGAUGE_DEVICE Ticket write_with_signal(QueuePair& queue, Local from, Remote to, u32 bytes, Remote signal, u64 addend) {
  return post(queue, 2, [&](u32 nth) { return nth ? Request::signal(queue, signal, addend) : Request::write(from, to, bytes); });
}

RAILGAUGE_DEVICE Ticket read(QueuePair& queue, Local to, Remote from, u32 bytes) {
  return post(queue, Request::read(to, from, bytes));
}

RAILGAUGE_DEVICE Ticket fetch_add(QueuePair& queue, Local old, Remote at, u64 addend) {
  return post(queue, Request::fetch_add(old, at, addend));
}

RAILGAUGE_DEVICE Ticket compare_swap(QueuePair& queue, Local old, Remote at, u64 expected, u64 value) {
  return post(queue, Request::compare_swap(old, at, expected, value));
}

// Returns `Pending` if the batch has not completed yet. After `Ok`, this thread sees what it fetched, and may change
// what it wrote from.
RAILGAUGE_DEVICE Status test(QueuePair& queue, Ticket ticket) {
  return ticket.is_posted ? detail::poll(queue, ticket.end) : detail::fail(queue, Status::Failed);
}

// As `test`, but never `Pending`. It fails when nothing has completed on the queue pair for the timeout.
RAILGAUGE_DEVICE Status wait(QueuePair& queue, Ticket ticket) {
  return ticket.is_posted ? detail::await(queue, ticket.end) : detail::fail(queue, Status::Failed);
}

// As `wait`, for all that any thread has posted on the queue pair so far.
RAILGAUGE_DEVICE Status wait_for_all(QueuePair& queue) {
  return detail::await(queue, u32(gpuio::load_relaxed(&queue.reserved)));
}

// Waits until the counter at `signal`, in this GPU's view of a window, is at least `goal`. This thread then sees the
// writes that came before those signals, if they came through the adapter of `queue`. It waits for twice the timeout, so
// that a peer whose own requests are stuck says so first.
RAILGAUGE_DEVICE Status wait_for_signal(QueuePair& queue, const u64* signal, u64 goal) {
  using namespace gpuio;
  detail::Backoff backoff;
  for (u64 count; (count = load_host_consume(signal)) < goal;) {
    u32 fault = load_relaxed(&queue.fault);
    rdma::Status status = fault ? rdma::Status(fault & 0xff) : backoff.pause(queue, u32(count), true);
    if (status != rdma::Status::Pending) return status;
  }
  load_host_acquire(signal);
  return queue.needs_flush ? wait(queue, post(queue, Request::flush(queue))) : rdma::Status::Ok;
}

}  // namespace railgauge::rdma
