// A warp of the service kernel. It owns its queues and the sets that map to them. Only that warp takes and frees the
// slots, and it never blocks on a single request. An application thread therefore can neither hold a slot nor starve
// another thread of one.
#pragma once

#include "service.cuh"

namespace railgauge::gpuio::detail {

// Every member has the same value in all lanes. service.cuh describes `Queues`.
template <class Queues>
class Server {
 public:
  RAILGAUGE_DEVICE Server(const Handle& io, const Service& service, u32 queue)
      : io_(io), service_(service), queue_(queue), lane_(lane_index()), state_(io.queues[queue]), queues_(io, service, queue) {
    backlog_head_ = state_.backlog_head;
    flushing_ = flushed_ = load_relaxed(&state_.flushed);
    free_ = service.depth;
    for (u32 slot = lane_; slot < service.depth; slot += kWarp) free_slots()[slot] = slot;
    sync_lanes(kAll);
  }

  RAILGAUGE_DEVICE void run() {
    constexpr u32 kTurnsPerCheck = 8, kStepNs = 64, kMaxNs = 1024;
    if (lane_ == 0) {
      store_relaxed(&io_.control->progress_at, now_ticks());
      store_host_release(service_.residents + queue_, service_.serial);
    }
    for (u32 turn = 0, idle = 0;; turn++) {
      u32 moved = reap(idle > 0);
      moved += submit();
      idle = moved ? 0 : idle + 1;
      if (moved && lane_ == 0) store_relaxed(&io_.control->progress_at, now_ticks());
      if (turn % kTurnsPerCheck == 0 && !check_control(idle > 0)) break;
      if (idle) sleep_ns(idle < kMaxNs / kStepNs ? idle * kStepNs : kMaxNs);
    }
    if (lane_ == 0) state_.backlog_head = backlog_head_;
    queues_.save();
  }

 private:
  enum class Flush : u32 { None, WritingBack, Syncing };

  RAILGAUGE_DEVICE u32* free_slots() const { return service_.free_slots + queue_ * service_.depth; }
  RAILGAUGE_DEVICE u32* slot_lines() const { return service_.slot_lines + queue_ * service_.depth; }
  RAILGAUGE_DEVICE u64 staging_offset(u32 slot) const { return u64(queue_ * service_.depth + slot) << io_.line_shift; }

  // A warp cannot serve its queues while it copies, so one turn reaps at most 32 KiB, or one line if that is larger.
  RAILGAUGE_DEVICE u32 max_per_turn(u32 available) const {
    u32 most = service_.staging ? ((32u << 10) - 1 >> io_.line_shift) + 1 : kWarp;
    return available < most ? available : most;
  }

  // Copies between the lines and the slots of the lanes for which `takes_part` is true. A load across PCIe takes
  // microseconds, so each lane has several under way, whatever the size of a line.
  template <bool kInwards>
  RAILGAUGE_DEVICE void stage(bool takes_part, u32 line, u32 slot) const {
    constexpr u32 kTogether = 8, kSectorShift = 9, kQuads = (1 << kSectorShift) / sizeof(Quad) / kWarp;
    u32 sectors = 1u << (io_.line_shift - kSectorShift), sector = 0;
    for (u32 lanes = ballot(kAll, takes_part); lanes;) {
      Quad quads[kTogether][kQuads];
      Quad* targets[kTogether];
#pragma unroll
      for (u32 i = 0; i < kTogether; i++) {
        targets[i] = nullptr;
        if (!lanes) continue;
        u64 pair = shuffle(kAll, u64(line) << 32 | slot, lowest_bit(lanes));
        u32 skip = (sector << kSectorShift) + lane_ * sizeof(Quad);
        Quad* cached = reinterpret_cast<Quad*>(bytes_of(io_, u32(pair >> 32)) + skip);
        Quad* staged = reinterpret_cast<Quad*>(service_.staging + staging_offset(u32(pair)) + skip);
        for (u32 q = 0; q < kQuads; q++) {
          quads[i][q] = kInwards ? load_host_payload(staged + q * kWarp) : load_payload(cached + q * kWarp);
        }
        targets[i] = kInwards ? cached : staged;
        if (++sector == sectors) sector = 0, lanes &= lanes - 1;
      }
#pragma unroll
      for (u32 i = 0; i < kTogether; i++) {
        for (u32 q = 0; q < kQuads && targets[i]; q++) targets[i][q * kWarp] = quads[i][q];
      }
    }
  }

  // Publishes the lines whose commands have completed, and frees their slots.
  RAILGAUGE_DEVICE u32 reap(bool was_idle) {
    // Each poll crosses PCIe. There is none while nothing is in flight, and after an idle turn only a few entries are
    // read.
    constexpr u32 kIdleWidth = 4;
    u32 width = max_per_turn(service_.depth - free_);
    if (width == 0) return 0;
    if (was_idle && width > kIdleWidth) width = kIdleWidth;
    Reaped reaped = queues_.reap(width);
    u32 count = reaped.count, slot = reaped.slot;
    if (count == 0) return 0;

    bool is_mine = lane_ < count, has_failed = is_mine && reaped.error;
    u32 index = is_mine ? slot_lines()[slot] : kNoLine;
    u64 word = index == kNoLine ? 0 : load_relaxed(io_.words + index);
    bool is_load = word & line::kLoading, is_store = word & line::kStoring, is_flush = is_mine && index == kNoLine;
    sync_lanes(kAll);
    if (service_.staging) stage<true>(is_load && !has_failed, index, slot);
    sync_lanes(kAll);

    if (has_failed) {
      u64 failure = u64(block_of(word)) << 32 | (is_flush ? Control::kFlushFailed : 0) | reaped.error;
      store_relaxed(is_load ? &io_.control->read_failure : &io_.control->write_failure, failure);
    }
    if (is_load) {
      store_relaxed(io_.landed_at + index, now_us());
      xor_release(io_.words + index, line::kLoading | (has_failed ? line::kFailed : 0));
    } else if (has_failed) {
      // The line stays in the cache, because after an eviction a later read would get the store's old bytes.
      raise(io_, Status::WriteFailed);
    } else if (is_store) {
      and_release(io_.words + index, ~(line::kStoring | line::kDirty | line::kOwed));
    }
    if (is_mine) free_slots()[free_ + lane_] = slot;
    free_ += count;

    owed_ -= count_bits(ballot(kAll, is_store && !has_failed && word & line::kOwed));
    is_unsynced_ |= ballot(kAll, is_store) != 0;
    if (u32 synced = count_bits(ballot(kAll, is_flush && !has_failed))) {
      parts_synced_ += synced;
      if (parts_synced_ == queues_.flush_parts()) finish_flush();
    }
    sync_lanes(kAll);
    return count;
  }

  // Gives slots to the lines at the front of the backlog, and posts them together.
  RAILGAUGE_DEVICE u32 submit() {
    if (free_ == 0) return 0;
    if (flush_ == Flush::WritingBack && owed_ == 0) return begin_sync(), 1;
    if (flush_ == Flush::Syncing && parts_posted_ < queues_.flush_parts()) return submit_flushes();
    u32* entry = io_.backlogs + u64(queue_) * io_.backlog_len + ((backlog_head_ + lane_) & (io_.backlog_len - 1));
    bool is_waiting = lane_ < free_ && lane_ < io_.backlog_len && load_relaxed(entry);
    u32 index = is_waiting ? load_acquire(entry) - 1 : 0;
    u64 word = is_waiting ? load_acquire(io_.words + index) : 0;
    // A write-back waits until its line is unpinned. A thread that pinned it before the flush began may still be
    // writing, but not for long.
    u32 count = leading(is_waiting && !(word & line::kStoring && word & line::kPins));
    if (count == 0) return 0;

    bool is_mine = lane_ < count, is_store = is_mine && word & line::kStoring;
    u32 stores = count_bits(ballot(kAll, is_store));
    // Only a stray write to the cache's state gets here. No host thread stands between it and a drive.
    if (stores && !io_.writable) return raise(io_, Status::WriteFailed), 0;
    u32 slot = is_mine ? free_slots()[free_ - 1 - lane_] : 0;
    sync_lanes(kAll);
    if (service_.staging) stage<false>(is_store, index, slot);
    if (is_mine) store_relaxed(entry, 0u), slot_lines()[slot] = index;
    if (lane_ == 0) tally(&state_.writes, stores), tally(&state_.reads, count - stores);
    backlog_head_ += count;
    u64 address = service_.staging ? staging_offset(slot) : u64(index) << io_.line_shift;
    return post(count, {is_store ? Opcode::Write : Opcode::Read, slot, block_of(word), address});
  }

  RAILGAUGE_DEVICE u32 post(u32 count, const Request& request) {
    free_ -= count;
    u32 doorbells = queues_.post(count, request);
    if (lane_ == 0) tally(&state_.doorbells, doorbells);
    return count;
  }

  // Starts to write back each dirty line of this queue's sets. Only this warp cleans them, so the count `owed_` stays
  // exact.
  RAILGAUGE_DEVICE void begin_flush(u32 number) {
    flushing_ = number, flush_ = Flush::WritingBack;
    u32 sets = io_.writable ? (io_.set_count + io_.queue_count - 1 - queue_) / io_.queue_count : 0;
    for (u32 done = 0; done < sets * io_.ways; done += kWarp) {
      u32 nth = done + lane_, index = (nth / io_.ways * io_.queue_count + queue_) * io_.ways + nth % io_.ways;
      bool is_dirty = nth < sets * io_.ways && load_relaxed(io_.words + index) & line::kDirty;
      if (is_dirty && !(or_relaxed(io_.words + index, line::kStoring | line::kOwed) & line::kStoring)) {
        enqueue(io_, queue_, index);
      }
      owed_ += count_bits(ballot(kAll, is_dirty));
    }
    sync_lanes(kAll);
  }

  // Follows the write-backs with flush requests, unless nothing was written since the last ones.
  RAILGAUGE_DEVICE void begin_sync() {
    if (!is_unsynced_) return finish_flush();
    is_unsynced_ = false, flush_ = Flush::Syncing;
    parts_posted_ = parts_synced_ = 0;
  }

  RAILGAUGE_DEVICE u32 submit_flushes() {
    u32 part = parts_posted_ + lane_;
    u32 count = leading(lane_ < free_ && part < queues_.flush_parts());
    u32 slot = lane_ < count ? free_slots()[free_ - 1 - lane_] : 0;
    if (lane_ < count) slot_lines()[slot] = kNoLine;
    parts_posted_ += count;
    return post(count, {Opcode::Flush, slot, part, 0});
  }

  RAILGAUGE_DEVICE void finish_flush() {
    flushed_ = flushing_, flush_ = Flush::None;
    if (lane_ == 0) store_release(&state_.flushed, flushed_);
  }

  // The first warp copies the host's mode into GPU memory, so that the others need not read it across PCIe.
  RAILGAUGE_DEVICE void relay_mode() {
    constexpr u32 kEveryUs = 50;
    if (now_us() - asked_at_ < kEveryUs || load_relaxed(&io_.control->closing) == service_.serial) return;
    asked_at_ = now_us();
    if (ServiceMode(load_host_consume(service_.mode)) == ServiceMode::Serve) return;
    ServiceMode mode = ServiceMode(load_host_acquire(service_.mode));
    if (mode == ServiceMode::Abort) raise(io_, Status::Stopped);
    if (mode != ServiceMode::Close) return;
    add_acq_rel(&io_.control->flushes_asked, 1u);
    store_release(&io_.control->closing, service_.serial);
  }

  // Checks for timeouts, closing and new flush requests. Returns whether to go on.
  RAILGAUGE_DEVICE bool check_control(bool is_idle) {
    Control* control = io_.control;
    bool is_busy = free_ < service_.depth || flush_ != Flush::None;
    u32 asked = flushing_, should_end = false;
    if (lane_ == 0) {
      if (queue_ == 0) relay_mode();
      u32 quiet = now_ticks() - load_relaxed(&control->progress_at);
      if (is_busy && int(quiet) > int(io_.timeout)) raise(io_, Status::TimedOut);
      if (!is_busy && is_idle && int(quiet) > int(service_.idle_timeout)) raise(io_, Status::Stopped);
      // An acquiring load invalidates L1, which the application shares. It is made only after a relaxed load has seen
      // a change.
      bool is_closing = load_relaxed(&control->closing) == service_.serial && load_acquire(&control->closing);
      if (load_relaxed(&control->flushes_asked) != asked) asked = load_acquire(&control->flushes_asked);
      bool is_drained = !is_busy && asked == flushed_ && load_relaxed(&state_.backlog_tail) == backlog_head_;
      should_end = load_relaxed(&control->fault) || (is_closing && is_drained);
    }
    if (shuffle(kAll, should_end, 0)) return false;
    asked = shuffle(kAll, asked, 0);
    if (flush_ == Flush::None && asked != flushed_) {
      sync_lanes(kAll);
      if (lane_ == 0) store_relaxed(&control->progress_at, now_ticks());
      begin_flush(asked);
    }
    return true;
  }

  const Handle& io_;
  const Service& service_;
  const u32 queue_, lane_;
  QueueState& state_;
  Queues queues_;
  u32 backlog_head_, free_;
  Flush flush_ = Flush::None;
  u32 flushing_, flushed_, owed_ = 0;
  // The flush requests of this flush that have been posted, and those that have succeeded.
  u32 parts_posted_ = 0, parts_synced_ = 0;
  // Whether a write has completed since the last flush command.
  bool is_unsynced_ = false;
  // When the host's mode was last read. Only the first lane uses it.
  u32 asked_at_ = 0;
};

}  // namespace railgauge::gpuio::detail
