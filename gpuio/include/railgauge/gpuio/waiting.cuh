// Waits with a timeout. They back off, to leave memory bandwidth to the threads that have work.
#pragma once

#include "layout.cuh"

namespace railgauge::gpuio::detail {

RAILGAUGE_DEVICE u32 now_ticks() { return u32(now_ns() >> 20); }
RAILGAUGE_DEVICE u32 now_us() { return u32(now_ns() >> 10); }

// Compares two values of a counter that wraps around.
RAILGAUGE_DEVICE bool is_after(u32 later, u32 earlier) { return int(later - earlier) > 0; }

// Ends the session, and returns the first cause that anyone gave.
RAILGAUGE_DEVICE Status raise(const Handle& io, Status fault) {
  swap_relaxed(&io.control->fault, 0u, u32(fault));
  return Status(load_relaxed(&io.control->fault));
}

// Returns `Pending` while a wait that began at `since` may go on, and otherwise the fault. Any thread's progress
// restarts the timeout, because a long queue is not a fault.
RAILGAUGE_DEVICE Status wait_status(const Handle& io, u32 since) {
  if (u32 fault = load_relaxed(&io.control->fault)) return Status(fault);
  u32 limit = now_ticks() - io.timeout;
  bool is_stuck = is_after(limit, since) && is_after(limit, load_relaxed(&io.control->progress_at));
  return is_stuck ? raise(io, Status::TimedOut) : Status::Pending;
}

class Waiter {
 public:
  // Sleeps for a fraction of the time waited so far. Returns `Pending`, or why the wait is over.
  RAILGAUGE_DEVICE Status pause(const Handle& io) {
    constexpr u32 kStepNs = 128, kMaxNs = 8192, kPausesPerCheck = 16;
    if (pauses_ == 0) since_ = now_ticks();
    pauses_++;
    sleep_ns(pauses_ < kMaxNs / kStepNs ? pauses_ * kStepNs : kMaxNs);
    return pauses_ % kPausesPerCheck == 2 ? wait_status(io, since_) : Status::Pending;
  }

 private:
  u32 pauses_ = 0, since_ = 0;
};

}  // namespace railgauge::gpuio::detail
