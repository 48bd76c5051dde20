// The queues between a warp of the service kernel and NVMe drives. src/nvme/kernel_queues.rs sets them up.
#pragma once

#include "nvme.cuh"

namespace railgauge::gpuio {

struct DrivePair {
  NvmePair pair;
  u32 namespace_id, block_shift;
};

// `Service::queues` has this, and then for each warp a `DrivePair` on every drive.
struct Drives {
  // The bus address of the memory that the lines land in.
  u64 landing;
  // The bus address of a table whose nth entry points to page n + 1 of that memory. The PRP list of every line is a
  // part of this table, so no command has to build one.
  u64 page_table;
  u32 count, stripe_shift, page_shift, reserved;
};

static_assert(sizeof(DrivePair) == 56 && sizeof(Drives) == 32);

// A warp's lines may be on any drive, so it has a pair of queues on each. Their positions stay in GPU memory.
class DriveQueues {
 public:
  RAILGAUGE_DEVICE DriveQueues(const Handle& io, const Service& service, u32 queue)
      : io_(io), drives_(*static_cast<Drives*>(service.queues)) {
    pairs_ = reinterpret_cast<DrivePair*>(static_cast<Drives*>(service.queues) + 1) + queue * drives_.count;
  }

  RAILGAUGE_DEVICE u32 flush_parts() const { return drives_.count; }

  RAILGAUGE_DEVICE u32 post(u32 count, const Request& request) {
    bool is_mine = lane_index() < count;
    u32 own = request.opcode == Opcode::Flush ? request.block : stripe_of(request) % drives_.count;
    u32 doorbells = 0;
    for (u32 waiting = ballot(kAll, is_mine); waiting; doorbells++) {
      u32 drive = shuffle(kAll, own, lowest_bit(waiting));
      u32 lanes = ballot(kAll, is_mine && own == drive);
      NvmePair pair = pairs_[drive].pair;
      if (is_mine && own == drive) {
        pair.put(count_bits(lanes & ((1u << lane_index()) - 1)), command(pairs_[drive], request));
      }
      pair.ring(count_bits(lanes));
      if (lane_index() == 0) pairs_[drive].pair.tail = pair.tail;
      waiting &= ~lanes;
    }
    sync_lanes(kAll);
    return doorbells;
  }

  // The drives take turns, so that a busy one cannot starve the others. An error has the drive's number in its upper
  // half.
  RAILGAUGE_DEVICE Reaped reap(u32 width) {
    for (u32 polled = 0; polled < drives_.count; polled++) {
      u32 drive = next_;
      next_ = drive + 1 < drives_.count ? drive + 1 : 0;
      NvmePair pair = pairs_[drive].pair;
      if (pair.is_idle()) continue;
      Reaped reaped = pair.reap(width);
      if (reaped.count == 0) continue;
      sync_lanes(kAll);
      if (lane_index() == 0) pairs_[drive].pair.head = pair.head, pairs_[drive].pair.stale_phase = pair.stale_phase;
      sync_lanes(kAll);
      if (reaped.error) reaped.error |= drive << 16;
      return reaped;
    }
    return {};
  }

  RAILGAUGE_DEVICE void save() const {}

 private:
  RAILGAUGE_DEVICE u64 offset_of(const Request& request) const { return u64(request.block) << io_.line_shift; }

  // A stripe is at least a line, so its number fits where a block's does.
  RAILGAUGE_DEVICE u32 stripe_of(const Request& request) const { return u32(offset_of(request) >> drives_.stripe_shift); }

  RAILGAUGE_DEVICE Command command(const DrivePair& drive, const Request& request) const {
    if (request.opcode == Opcode::Flush) return Command::flush(request, drive.namespace_id);
    u64 within_stripe = offset_of(request) & ((1ull << drives_.stripe_shift) - 1);
    u64 on_drive = (u64(stripe_of(request) / drives_.count) << drives_.stripe_shift) + within_stripe;
    u64 data = drives_.landing + request.address;
    return Command::transfer(request, drive.namespace_id, data, more_data(request.address), on_drive >> drive.block_shift,
                             1 << (io_.line_shift - drive.block_shift));
  }

  // PRP2 is unused for one page, is the address of the second of two, and otherwise points to a list. A line is
  // aligned to its size, so it touches no more pages than it fills, and its list lies within one page of the table.
  RAILGAUGE_DEVICE u64 more_data(u64 address) const {
    if (io_.line_shift <= drives_.page_shift) return 0;
    if (io_.line_shift == drives_.page_shift + 1) return drives_.landing + address + (1u << drives_.page_shift);
    return drives_.page_table + (address >> drives_.page_shift) * sizeof(u64);
  }

  const Handle& io_;
  const Drives drives_;
  DrivePair* pairs_;
  // The drive that is polled first.
  u32 next_ = 0;
};

}  // namespace railgauge::gpuio
