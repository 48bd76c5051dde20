// The queues between the service kernel and the host. Entries, phase bits and doorbells are laid out as NVMe's
// are, so that a controller could take the proxy's place. src/proxy/rings.rs is the other end.
#pragma once

#include <railgauge/gpuio.cuh>

namespace railgauge::gpuio {

enum class Opcode : u32 { Flush = 0, Write = 1, Read = 2 };

constexpr u32 kSectorShift = 9;

struct Command {
  Quad dwords[4];

  // `address` is where NVMe has PRP1. Here it counts from the start of the memory that the back end reaches.
  static RAILGAUGE_DEVICE Command make(Opcode opcode, u32 slot, u64 address, u64 sector, u32 sectors) {
    constexpr u32 kNamespace = 1;
    return {{{u32(opcode) | slot << 16, kNamespace, 0, 0},
             {0, 0, u32(address), u32(address >> 32)},
             {0, 0, u32(sector), u32(sector >> 32)},
             {sectors - 1, 0, 0, 0}}};
  }
};

struct Completion {
  u32 result, reserved, head_and_queue;
  // The slot in the lower half, then the phase bit, then the status.
  u32 last;
};

struct alignas(64) Doorbells {
  u32 submission_tail, completion_head;
  // The `serial` of the last launch whose warp for this queue has started.
  u32 resident;
};

// What the host wants the service kernel to do.
enum class ServiceMode : u32 { Serve, Close, Abort };

struct Rings {
  // In host memory. A ring has `depth + 1` entries, since one always stays empty.
  Command* submissions;
  Completion* completions;
  Doorbells* doorbells;
  u32* mode;
  // A staging buffer of one line for each slot. It is null if the back end reaches the cache directly.
  u8* staging;
  // In GPU memory: the line of each slot that is in use, and a stack of those that are not.
  u32* slot_lines;
  u32* free_slots;
  u32 depth, serial, idle_timeout, reserved;
};

static_assert(sizeof(Command) == 64 && sizeof(Completion) == 16 && sizeof(Rings) == 72);

}  // namespace railgauge::gpuio
