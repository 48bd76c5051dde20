// Takes the service kernel's place behind gpuio/tests/cpu/driver.cpp: one CPU thread that keeps every queue full
// of reads at random lines, and counts those that complete. The rings and the proxy are the product's.
#include <sched.h>

#include <cstdlib>
#include <vector>

#include "rings.cuh"

using namespace railgauge::gpuio;

void warps::run_grid(unsigned, const std::function<void()>& kernel) { kernel(); }

namespace {

// As many as a warp handles in a turn.
constexpr u32 kBatch = 32;

struct Ends {
  u32 tail = 0, head = 0, stale_phase = 0, in_flight = 0;
};

}  // namespace

extern "C" void railgauge_gpuio_service(const Handle io, const Rings rings) {
  const u32 entries = rings.depth + 1, shift = io.line_shift - kSectorShift;
  std::vector<Ends> queues(io.queue_count);
  u64 random = 1, completed = 0;
  auto submit = [&](u32 queue, u32 slot) {
    Ends& ends = queues[queue];
    random = random * 6364136223846793005ull + 1442695040888963407ull;
    u64 block = (random >> 32) * (io.bytes >> io.line_shift) >> 32;
    u64 address = u64(queue * rings.depth + slot) << io.line_shift;
    rings.submissions[queue * entries + ends.tail] = Command::make(Opcode::Read, slot, address, block << shift, 1 << shift);
    ends.tail = ends.tail + 1 == entries ? 0 : ends.tail + 1;
    ends.in_flight++;
  };
  auto ring = [&](u32 queue) { __atomic_store_n(&rings.doorbells[queue].submission_tail, queues[queue].tail, __ATOMIC_RELEASE); };

  for (u32 queue = 0; queue < io.queue_count; queue++) {
    for (u32 slot = 0; slot < rings.depth; slot++) submit(queue, slot);
    ring(queue);
    __atomic_store_n(&rings.doorbells[queue].resident, rings.serial, __ATOMIC_RELEASE);
  }
  for (bool is_busy = true; is_busy;) {
    bool goes_on = Order(__atomic_load_n(rings.order, __ATOMIC_ACQUIRE)) == Order::Serve;
    u64 before = completed;
    is_busy = false;
    for (u32 queue = 0; queue < io.queue_count; queue++) {
      Ends& ends = queues[queue];
      u32 reaped = 0;
      for (; reaped < kBatch; reaped++) {
        u32 last = __atomic_load_n(&rings.completions[queue * entries + ends.head].last, __ATOMIC_ACQUIRE);
        if ((last >> 16 & 1) == ends.stale_phase) break;
        if (last >> 17) abort();
        if (++ends.head == entries) ends.head = 0, ends.stale_phase ^= 1;
        ends.in_flight--;
        if (goes_on) submit(queue, last & 0xffff);
      }
      if (reaped) ring(queue);
      completed += reaped, is_busy |= ends.in_flight > 0;
    }
    // A GPU would leave this core to the kernel's own threads.
    if (completed == before) sched_yield();
  }
  io.queues[0].reads = completed;
}
