// The service kernel, once for each kind of queue. src/queues.rs chooses between them.

#include "adapter_queues.cuh"
#include "drive_queues.cuh"
#include "proxy_queues.cuh"
#include "server.cuh"

namespace railgauge::gpuio {

using namespace detail;

template <class Queues>
RAILGAUGE_DEVICE void serve(const Handle& io, const Service& service) {
  u32 queue = thread_index() / kWarp;
  if (queue < io.queue_count) Server<Queues>(io, service, queue).run();
}

RAILGAUGE_KERNEL void railgauge_gpuio_serve_proxy(const Handle io, const Service service) { serve<ProxyQueues>(io, service); }
RAILGAUGE_KERNEL void railgauge_gpuio_serve_drives(const Handle io, const Service service) { serve<DriveQueues>(io, service); }
RAILGAUGE_KERNEL void railgauge_gpuio_serve_adapter(const Handle io, const Service service) { serve<AdapterQueues>(io, service); }

struct Meeting {
  // The number of launches that have arrived, and then the number that have given up.
  u32* counts;
  u32 timeout, reserved;
};

// Two launches of this, on two streams, wait for each other. The first gives up if the second cannot start meanwhile.
RAILGAUGE_KERNEL void railgauge_gpuio_meet(const Handle, const Meeting meeting) {
  if (thread_index() != 0) return;
  add_relaxed(meeting.counts, 1u);
  for (u32 since = now_ticks(); load_relaxed(meeting.counts) < 2; sleep_ns(1024)) {
    if (now_ticks() - since > meeting.timeout) return store_relaxed(meeting.counts + 1, 1u);
  }
}

}  // namespace railgauge::gpuio
