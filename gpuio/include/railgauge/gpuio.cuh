// Asynchronous I/O from inside a kernel, through a cache in GPU memory. This is the header to include.
//
//   extern "C" __global__ void sum(railgauge::gpuio::Handle handle, float* out) {
//     railgauge::gpuio::Io<> io(handle);
//     auto values = io.array<float>(0, 1 << 30);
//     values.prefetch(next);
//     out[threadIdx.x] = values[current];
//   }
//
// Any thread may make any call, with or without the rest of its warp. The rules for two threads and one byte
// are those of global memory: if one of them writes, order them.
#pragma once

#include "gpuio/cache.cuh"

namespace railgauge::gpuio {

template <class T, class Policy>
class Array;

// A read or a write in progress. A ticket holds no cache line and no queue slot, so it may be dropped. Bytes move
// between the cache and the buffer only inside the calls that take the ticket.
class Ticket {
 public:
  // `Pending` until `test` or `wait` has found it done.
  RAILGAUGE_DEVICE Status status() const { return status_; }

 private:
  template <class>
  friend class Io;

  u64 offset_ = 0;
  u8* buffer_ = nullptr;
  u32 left_ = 0, since_ = 0;
  Status status_ = Status::Ok;
  bool is_write_ = false;
};

namespace detail {

template <class Unit>
RAILGAUGE_DEVICE void copy_units(u8* to, const u8* from, u32 bytes, bool is_from_cache) {
  constexpr u32 kTogether = 4;
  Unit* target = reinterpret_cast<Unit*>(to);
  const Unit* source = reinterpret_cast<const Unit*>(from);
  u32 count = bytes / sizeof(Unit), done = 0;
#pragma unroll 1
  for (; sizeof(Unit) == sizeof(Quad) && done + kTogether <= count; done += kTogether) {
    Unit units[kTogether];
    for (u32 i = 0; i < kTogether; i++) units[i] = is_from_cache ? load_payload(source + done + i) : source[done + i];
    for (u32 i = 0; i < kTogether; i++) target[done + i] = units[i];
  }
#pragma unroll 1
  for (; done < count; done++) target[done] = is_from_cache ? load_payload(source + done) : source[done];
}

RAILGAUGE_DEVICE void copy(u8* to, const u8* from, u32 bytes, bool is_from_cache) {
  u64 alignment = reinterpret_cast<u64>(to) | reinterpret_cast<u64>(from) | bytes;
  if (alignment % sizeof(Quad) == 0) {
    copy_units<Quad>(to, from, bytes, is_from_cache);
  } else if (alignment % sizeof(u32) == 0) {
    copy_units<u32>(to, from, bytes, is_from_cache);
  } else {
    copy_units<u8>(to, from, bytes, is_from_cache);
  }
}

template <class Unit, class T>
RAILGAUGE_DEVICE void load_units(T& value, const u8* from) {
  Unit units[sizeof(T) / sizeof(Unit)];
  for (u32 i = 0; i < sizeof(T) / sizeof(Unit); i++) units[i] = load_payload(reinterpret_cast<const Unit*>(from) + i);
  memcpy(&value, units, sizeof(T));
}

}  // namespace detail

// One thread's access to the store. Offsets and sizes are in bytes, and need no alignment.
template <class Policy = Clock>
class Io {
 public:
  // The handle has to outlive this object. A handle from a library with another layout version traps the kernel.
  RAILGAUGE_DEVICE explicit Io(const Handle& handle) : io_(handle) {
    if (handle.version != kVersion) trap();
  }

  RAILGAUGE_DEVICE u64 size() const { return io_.bytes; }
  RAILGAUGE_DEVICE u32 line_size() const { return 1u << io_.line_shift; }

  // The first error of any call on this object or its arrays.
  RAILGAUGE_DEVICE Status status() const { return status_; }

  // Starts to load the lines, and waits for no I/O. A line that finds no room, or is past the end, is left out.
  RAILGAUGE_DEVICE void prefetch(u64 offset, u64 bytes = 1) {
    if (offset >= io_.bytes || bytes == 0) return;
    u64 end = bytes < io_.bytes - offset ? offset + bytes : io_.bytes;
    u32 last = u32((end - 1) >> io_.line_shift);
#pragma unroll 1
    for (u32 block = u32(offset >> io_.line_shift);; block++) {
      access(block, detail::Need::Prefetch, false, [](u8*) {});
      if (block == last) return;
    }
  }

  // Starts a read. Do not touch the buffer until the ticket is done.
  RAILGAUGE_DEVICE Ticket read_async(u64 offset, void* buffer, u32 bytes) {
    Ticket ticket = make_ticket(offset, buffer, bytes, false);
    if (ticket.status_ == Status::Pending) prefetch(offset, bytes);
    return ticket;
  }

  // Starts a write, which is done once the cache has the bytes. A write to part of a line has to load that line
  // first.
  RAILGAUGE_DEVICE Ticket write_async(u64 offset, const void* buffer, u32 bytes) {
    Ticket ticket = make_ticket(offset, const_cast<void*>(buffer), bytes, true);
    if (!test(ticket) && (offset + bytes) % line_size()) prefetch(offset + bytes - 1);
    return ticket;
  }

  // Copies the bytes that are available now. Returns true once the ticket is done, whether it succeeded or failed.
  RAILGAUGE_DEVICE bool test(Ticket& ticket) { return advance(ticket, false) != Status::Pending; }

  RAILGAUGE_DEVICE Status wait(Ticket& ticket) { return advance(ticket, true); }

  // The synchronous mode: the thread waits for each line before it asks for the next.
  RAILGAUGE_DEVICE Status read(u64 offset, void* buffer, u32 bytes) {
    Ticket ticket = make_ticket(offset, buffer, bytes, false);
    return wait(ticket);
  }

  RAILGAUGE_DEVICE Status write(u64 offset, const void* buffer, u32 bytes) {
    Ticket ticket = make_ticket(offset, const_cast<void*>(buffer), bytes, true);
    return wait(ticket);
  }

  // Returns once every write that was done before the call is durable. Flushes of many threads merge.
  RAILGAUGE_DEVICE Status flush() {
    u32 number = add_acq_rel(&io_.control->flushes_asked, 1u) + 1;
    detail::Waiter waiter;
    for (u32 queue = 0; queue < io_.queue_count; queue++) {
      while (detail::is_after(number, load_acquire(&io_.queues[queue].flushed))) {
        if (Status end = waiter.pause(io_); end != Status::Pending) return note(end);
      }
    }
    return Status::Ok;
  }

  // A view of `count` values from `offset`, which has to be a multiple of their size.
  template <class T>
  RAILGAUGE_DEVICE Array<T, Policy> array(u64 offset, u64 count) {
    bool fits = offset % sizeof(T) == 0 && offset <= io_.bytes && count <= (io_.bytes - offset) / sizeof(T);
    if (!fits) note(Status::OutOfRange);
    return Array<T, Policy>(*this, offset, fits ? count : 0);
  }

 private:
  template <class, class>
  friend class Array;

  RAILGAUGE_DEVICE Status note(Status status) {
    if (status_ == Status::Ok && status != Status::Pending) status_ = status;
    return status;
  }

  RAILGAUGE_DEVICE Ticket make_ticket(u64 offset, void* buffer, u32 bytes, bool is_write) {
    Ticket ticket;
    ticket.offset_ = offset;
    ticket.buffer_ = static_cast<u8*>(buffer);
    ticket.left_ = bytes;
    ticket.since_ = detail::now_ticks();
    ticket.is_write_ = is_write;
    ticket.status_ = note(offset > io_.bytes || bytes > io_.bytes - offset ? Status::OutOfRange
                          : is_write && !io_.writable                      ? Status::ReadOnly
                          : bytes                                          ? Status::Pending
                                                                           : Status::Ok);
    return ticket;
  }

  RAILGAUGE_DEVICE Status advance(Ticket& ticket, bool is_blocked) {
    using detail::Need;
#pragma unroll 1
    while (ticket.status_ == Status::Pending) {
      u32 skip = u32(ticket.offset_) & (line_size() - 1);
      u32 bytes = ticket.left_ < line_size() - skip ? ticket.left_ : line_size() - skip;
      Need need = !ticket.is_write_ ? Need::Read : bytes == line_size() ? Need::Overwrite : Need::Write;
      Status status = access(u32(ticket.offset_ >> io_.line_shift), need, is_blocked, [&](u8* line) {
        if (ticket.is_write_) {
          detail::copy(line + skip, ticket.buffer_, bytes, false);
        } else {
          detail::copy(ticket.buffer_, line + skip, bytes, true);
        }
      });
      if (status != Status::Ok) {
        // A blocked access is never left pending. Saying so frees the register of `since_`.
        bool is_pending = !is_blocked && status == Status::Pending;
        return ticket.status_ = note(is_pending ? detail::wait_status(io_, ticket.since_) : status);
      }
      ticket.offset_ += bytes, ticket.buffer_ += bytes, ticket.left_ -= bytes;
      if (ticket.left_ == 0) ticket.status_ = Status::Ok;
    }
    return ticket.status_;
  }

  // Calls `use` with the block's bytes. Lanes that want the same block share one attempt, which the lowest of them
  // makes.
  template <class Use>
  RAILGAUGE_DEVICE Status access(u32 block, detail::Need need, bool is_blocked, Use use) {
    using namespace detail;
    Waiter waiter;
#pragma unroll 1
    for (;;) {
      u32 lanes = lanes_sharing(u64(block) << 32 | u32(need) << 1 | is_blocked), leader = lowest_bit(lanes);
      Attempt attempt = {};
      if (lane_index() == leader) attempt = Cache<Policy>(io_, block).acquire(need, is_blocked);
      u64 packed = shuffle(lanes, u64(attempt.line) << 32 | u32(attempt.outcome), leader);
      attempt = {Outcome(u32(packed)), u32(packed >> 32)};

      if (need != Need::Prefetch && attempt.is_granted()) {
        sync_lanes(lanes);
        use(bytes_of(io_, attempt.line));
        sync_lanes(lanes);
        if (lane_index() == leader) Cache<Policy>::release(io_, attempt);
        // A lane's flush must come after the release, which is what makes a blank line dirty.
        if (need == Need::Overwrite) sync_lanes(lanes);
        return Status::Ok;
      }
      if (attempt.outcome == Outcome::Failed) return Status::ReadFailed;
      if (!is_blocked && attempt.outcome != Outcome::Contended) return Status::Pending;
      // The line's state word tells when its transfer is done, so only that is polled, and the set is not searched
      // again.
      for (bool is_moving = true; is_moving;) {
        if (Status end = waiter.pause(io_); end != Status::Pending) return end;
        u64 word = attempt.outcome == Outcome::InFlight ? load_relaxed(io_.words + attempt.line) : 0;
        is_moving = holds(word, block) && word & line::kInFlight;
      }
    }
  }

  const Handle& io_;
  Status status_ = Status::Ok;
};

// Values in the store, read and written through the cache. Make one with `Io::array`.
template <class T, class Policy = Clock>
class Array {
  static_assert((sizeof(T) & (sizeof(T) - 1)) == 0 && sizeof(T) <= 512,
                "a value must not straddle lines: pad it to a power of two, or use Io::read");

 public:
  RAILGAUGE_DEVICE u64 size() const { return count_; }

  RAILGAUGE_DEVICE void prefetch(u64 index, u64 count = 1) const {
    if (index >= count_) return;
    io_.prefetch(offset_ + index * sizeof(T), (count < count_ - index ? count : count_ - index) * sizeof(T));
  }

  RAILGAUGE_DEVICE Status get(u64 index, T& value) const {
    return visit(index, detail::Need::Read, [&](const u8* at) {
      if constexpr (sizeof(T) >= sizeof(Quad)) {
        detail::load_units<Quad>(value, at);
      } else if constexpr (sizeof(T) >= sizeof(u32)) {
        detail::load_units<u32>(value, at);
      } else {
        detail::load_units<u8>(value, at);
      }
    });
  }

  RAILGAUGE_DEVICE Status set(u64 index, const T& value) const {
    if (!io_.io_.writable) return io_.note(Status::ReadOnly);
    return visit(index, detail::Need::Write, [&](u8* at) { *reinterpret_cast<T*>(at) = value; });
  }

  // After an error the value is `T{}`, and `Io::status` tells which.
  RAILGAUGE_DEVICE T operator[](u64 index) const {
    T value{};
    get(index, value);
    return value;
  }

 private:
  friend class Io<Policy>;

  RAILGAUGE_DEVICE Array(Io<Policy>& io, u64 offset, u64 count) : io_(io), offset_(offset), count_(count) {}

  template <class Use>
  RAILGAUGE_DEVICE Status visit(u64 index, detail::Need need, Use use) const {
    if (index >= count_) return io_.note(Status::OutOfRange);
    u64 offset = offset_ + index * sizeof(T);
    u32 block = u32(offset >> io_.io_.line_shift), skip = u32(offset) & (io_.line_size() - 1);
    return io_.note(io_.access(block, need, true, [&](u8* line) { use(line + skip); }));
  }

  Io<Policy>& io_;
  u64 offset_, count_;
};

}  // namespace railgauge::gpuio
