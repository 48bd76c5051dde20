// The queues between a warp of the service kernel and the host's proxy. src/proxy/rings.rs is the other end.
#pragma once

#include "nvme.cuh"

namespace railgauge::gpuio {

// `Service::queues` has an `NvmePair` for each warp.
class ProxyQueues {
 public:
  RAILGAUGE_DEVICE ProxyQueues(const Handle& io, const Service& service, u32 queue)
      : io_(io), saved_(static_cast<NvmePair*>(service.queues) + queue), pair_(*saved_) {}

  // The proxy takes an offset in place of a bus address, so it needs no PRP list.
  static RAILGAUGE_DEVICE Command command(const Handle& io, const Request& request) {
    constexpr u32 kNamespace = 1, kBlockShift = 9;
    if (request.opcode == Opcode::Flush) return Command::flush(request, kNamespace);
    u32 shift = io.line_shift - kBlockShift;
    return Command::transfer(request, kNamespace, request.address, 0, u64(request.block) << shift, 1 << shift);
  }

  // The proxy itself flushes each of the files.
  RAILGAUGE_DEVICE u32 flush_parts() const { return 1; }

  RAILGAUGE_DEVICE u32 post(u32 count, const Request& request) {
    if (lane_index() < count) pair_.put(lane_index(), command(io_, request));
    pair_.ring(count);
    return 1;
  }

  RAILGAUGE_DEVICE Reaped reap(u32 width) { return pair_.reap(width); }

  RAILGAUGE_DEVICE void save() const {
    if (lane_index() == 0) *saved_ = pair_;
  }

 private:
  const Handle& io_;
  NvmePair* saved_;
  NvmePair pair_;
};

}  // namespace railgauge::gpuio
