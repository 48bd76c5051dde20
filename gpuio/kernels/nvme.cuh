// NVMe's commands, completions and doorbells. Drives and the host's proxy both take them.
#pragma once

#include "service.cuh"

namespace railgauge::gpuio {

struct Command {
  Quad dwords[4];

  // `data` and `more_data` are NVMe's PRP1 and PRP2. `first` and `count` are in the namespace's logical blocks.
  static RAILGAUGE_DEVICE Command transfer(const Request& request, u32 namespace_id, u64 data, u64 more_data, u64 first,
                                           u32 count) {
    return {{{u32(request.opcode) | request.slot << 16, namespace_id, 0, 0},
             {0, 0, u32(data), u32(data >> 32)},
             {u32(more_data), u32(more_data >> 32), u32(first), u32(first >> 32)},
             {count - 1, 0, 0, 0}}};
  }

  static RAILGAUGE_DEVICE Command flush(const Request& request, u32 namespace_id) {
    return {{{u32(Opcode::Flush) | request.slot << 16, namespace_id, 0, 0}, {}, {}, {}}};
  }
};

struct Completion {
  u32 result, reserved, head_and_queue;
  // The slot in the lower half, then the phase bit, then the status.
  u32 last;
};

// A submission queue and its completion queue. Each lane has a copy, and all copies are the same.
//
// Both have one entry more than can be in flight. A controller fetches commands in order, so neither can overflow.
struct NvmePair {
  Command* submissions;
  Completion* completions;
  u32 *tail_doorbell, *head_doorbell;
  u32 entries, tail, head;
  // What the phase bit at the head is until the controller has written that entry.
  u32 stale_phase;

  RAILGAUGE_DEVICE u32 wrap(u32 index) const { return index < entries ? index : index - entries; }

  // Each command has one completion, so the head catches up with the tail when none is in flight.
  RAILGAUGE_DEVICE bool is_idle() const { return head == tail; }

  // Writes the `nth` command of the next `ring`.
  RAILGAUGE_DEVICE void put(u32 nth, const Command& command) const { submissions[wrap(tail + nth)] = command; }

  RAILGAUGE_DEVICE void ring(u32 count) {
    tail = wrap(tail + count);
    sync_lanes(kAll);
    if (lane_index() == 0) store_host_release(tail_doorbell, tail);
  }

  // The error of a completion is its status field.
  RAILGAUGE_DEVICE Reaped reap(u32 width) {
    u32 lane = lane_index(), last = 0;
    if (lane < width) last = load_host_consume(&completions[wrap(head + lane)].last);
    u32 count = leading(lane < width && (last >> 16 & 1) != (stale_phase ^ (head + lane >= entries)));
    if (count == 0) return {};
    stale_phase ^= head + count >= entries;
    head = wrap(head + count);
    if (lane == 0) store_host_relaxed(head_doorbell, head);
    return {count, last & 0xffff, last >> 17};
  }
};

static_assert(sizeof(Command) == 64 && sizeof(Completion) == 16 && sizeof(NvmePair) == 48);

}  // namespace railgauge::gpuio
