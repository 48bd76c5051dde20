// The queue pair between a warp of the service kernel and remote memory. src/rdma/service.rs sets it up.
#pragma once

#include <railgauge/rdma.cuh>

#include "service.cuh"

namespace railgauge::gpuio {

// What `Service::queues` has.
struct RemoteMemory {
  // The memory that the lines land in, and the store.
  rdma::Local landing;
  rdma::Remote window;
  // One for each warp.
  rdma::QueuePair* pairs;
  // For each warp, a ring of `Service::depth` requests in flight.
  struct Posted {
    rdma::Ticket ticket;
    u32 slot, reserved;
  }* posted;
};

static_assert(sizeof(RemoteMemory) == 48 && sizeof(RemoteMemory::Posted) == 16);

// A queue pair completes its requests in order, so those in flight are a ring. It is empty between two launches.
class AdapterQueues {
 public:
  RAILGAUGE_DEVICE AdapterQueues(const Handle& io, const Service& service, u32 queue)
      : io_(io), remote_(*static_cast<RemoteMemory*>(service.queues)), pair_(remote_.pairs[queue]), depth_(service.depth) {
    posted_ = remote_.posted + queue * depth_;
  }

  RAILGAUGE_DEVICE u32 flush_parts() const { return 1; }

  // The queue pair has room for twice the depth, which covers a flush after each request. So this never waits.
  RAILGAUGE_DEVICE u32 post(u32 count, const Request& request) {
    sync_lanes(kAll);
    if (lane_index() < count) {
      rdma::Ticket ticket = rdma::post_together(pair_, kAll >> (kWarp - count), 1, [&](u32) { return work_request(request); });
      posted_[wrap(wrap(head_ + in_flight_) + lane_index())] = {ticket, request.slot, 0};
    }
    in_flight_ += count;
    sync_lanes(kAll);
    return 1;
  }

  // The error of a request is the queue pair's fault.
  RAILGAUGE_DEVICE Reaped reap(u32 width) {
    RemoteMemory::Posted own{};
    rdma::Status status = rdma::Status::Pending;
    if (lane_index() < width) own = posted_[wrap(head_ + lane_index())], status = rdma::test(pair_, own.ticket);
    u32 count = leading(status != rdma::Status::Pending);
    head_ = wrap(head_ + count);
    in_flight_ -= count;
    return {count, own.slot, status > rdma::Status::Pending ? load_relaxed(&pair_.fault) : 0};
  }

  RAILGAUGE_DEVICE void save() const {}

 private:
  RAILGAUGE_DEVICE u32 wrap(u32 index) const { return index < depth_ ? index : index - depth_; }

  RAILGAUGE_DEVICE rdma::Request work_request(const Request& request) const {
    // The peer's adapter answers a read only when the writes before it are in its memory.
    if (request.opcode == Opcode::Flush) return rdma::Request::read({pair_.sink, pair_.sink_key, 0}, remote_.window, 1);
    rdma::Local line = remote_.landing + request.address;
    rdma::Remote block = remote_.window + (u64(request.block) << io_.line_shift);
    u32 bytes = 1u << io_.line_shift;
    return request.opcode == Opcode::Read ? rdma::Request::read(line, block, bytes) : rdma::Request::write(line, block, bytes);
  }

  const Handle& io_;
  const RemoteMemory& remote_;
  rdma::QueuePair& pair_;
  const u32 depth_;
  RemoteMemory::Posted* posted_;
  u32 head_ = 0, in_flight_ = 0;
};

}  // namespace railgauge::gpuio
