// The protocol of a cache line, from the application's side. Nothing here waits: an attempt that cannot go on
// releases all that it took, and returns what to wait for. tests/model/cache.pml is a model of this protocol.
#pragma once

#include "policy.cuh"
#include "waiting.cuh"

namespace railgauge::gpuio::detail {

enum class Need : u32 { Prefetch, Read, Write, Overwrite };

enum class Outcome : u32 {
  Pinned,     // The bytes are there, and stay until `release`.
  Blank,      // The line is the caller's to fill, until `release`.
  Cached,     // There is nothing to prefetch.
  InFlight,   // The service is moving the line.
  Contended,  // Another thread came first.
  Full,       // No line of the set can be evicted yet.
  Failed,
};

struct Attempt {
  Outcome outcome;
  u32 line;

  RAILGAUGE_DEVICE bool is_granted() const { return outcome == Outcome::Pinned || outcome == Outcome::Blank; }
};

constexpr u32 kNoLine = ~0u;

RAILGAUGE_DEVICE u32 block_of(u64 word) { return u32(word >> 32); }
RAILGAUGE_DEVICE bool holds(u64 word, u32 block) { return block_of(word) == block && word & line::kPresent; }

RAILGAUGE_DEVICE u8* bytes_of(const Handle& io, u32 line) { return io.data + (u64(line) << io.line_shift); }

// Maps a block to its set. Consecutive blocks fill the sets evenly. Each pass over the sets starts at a hashed
// offset, so that strided accesses spread evenly too.
RAILGAUGE_DEVICE u32 set_of(const Handle& io, u32 block) {
  u32 round = block / io.set_count;
  u32 set = block - round * io.set_count + u32(u64(round * 0x9e3779b9u) * io.set_count >> 32);
  return set < io.set_count ? set : set - io.set_count;
}

RAILGAUGE_DEVICE u32 queue_of(const Handle& io, u32 set) { return set % io.queue_count; }

// Hands a line that is loading or storing to the service.
RAILGAUGE_DEVICE void enqueue(const Handle& io, u32 queue, u32 line) {
  u32 place = add_relaxed(&io.queues[queue].backlog_tail, 1u) & (io.backlog_len - 1);
  store_release(io.backlogs + (queue * io.backlog_len + place), line + 1);
}

template <class Policy>
class Cache {
 public:
  RAILGAUGE_DEVICE Cache(const Handle& io, u32 block) : io_(io), block_(block), set_(set_of(io, block)) {}

  // `is_blocked` promises that the caller keeps trying, and does nothing else, until it has used the line.
  RAILGAUGE_DEVICE Attempt acquire(Need need, bool is_blocked) const {
    u32 found = kNoLine;
    u64 word = 0;
    for_each_word<4>([&](u32 way, u64 seen) {
      if (holds(seen, block_)) found = first() + way, word = seen;
    });
    Attempt attempt = found == kNoLine ? replace(need, is_blocked) : join(found, word, need, is_blocked);
    if (attempt.is_granted()) tally(&io_.queues[queue_of(io_, set_)].accesses, 1);
    return attempt;
  }

  // This needs nothing of the set, so no register holds that while the bytes are copied.
  static RAILGAUGE_DEVICE void release(const Handle& io, Attempt granted) {
    if (granted.outcome == Outcome::Blank) {
      xor_release(io.words + granted.line, line::kLoading | line::kDirty);
    } else {
      add_release(io.words + granted.line, 0 - line::kPin);
    }
  }

 private:
  // A newly loaded line is safe from eviction for this long, even if no thread is blocked on it. Otherwise a thread
  // that polls a ticket might never find its line.
  static constexpr u32 kGraceUs = 200;

  RAILGAUGE_DEVICE u32 first() const { return set_ * io_.ways; }

  // Calls `visit` with each way and its state word, of which `kTogether` are loaded at once. A way past the last looks
  // pinned and holds no block. The compiler's own unrolling would keep the bounds of a remainder loop in registers.
  template <u32 kTogether, class Visit>
  RAILGAUGE_DEVICE void for_each_word(Visit visit) const {
#pragma unroll 1
    for (u32 way = 0; way < io_.ways; way += kTogether) {
      const u64* at = io_.words + (first() + way);
      u64 words[kTogether];
      for (u32 i = 0; i < kTogether; i++) words[i] = way + i < io_.ways ? load_relaxed(at + i) : line::kPin;
      for (u32 i = 0; i < kTogether; i++) visit(way + i, words[i]);
    }
  }

  // Handles a block that already has a line. This is where the requests of different warps merge.
  RAILGAUGE_DEVICE Attempt join(u32 found, u64 word, Need need, bool is_blocked) const {
    u64* at = io_.words + found;
    if (need == Need::Prefetch) {
      Policy::touch(Set(io_, set_), found - first());
      return {Outcome::Cached, found};
    }
    if (word & line::kFailed) {
      bool is_ours = swap_acquire(at, word, word & line::kPins);
      return {is_ours && need != Need::Overwrite ? Outcome::Failed : Outcome::Contended, found};
    }
    if (word & line::kInFlight) {
      bool should_mark = is_blocked && (word & (line::kLoading | line::kAwaited)) == line::kLoading;
      if (should_mark && !swap_acquire(at, word, word | line::kAwaited)) return {Outcome::Contended, found};
      return {Outcome::InFlight, found};
    }
    // The pin is an atomic addition, because a compare-and-swap would keep failing on a popular line. If the line has
    // changed meanwhile, the pin is undone.
    word = add_consume(at, line::kPin);
    if (!holds(word, block_) || word & (line::kInFlight | line::kFailed)) {
      add_release(at, 0 - line::kPin);
      return {Outcome::Contended, found};
    }
    if (word & (line::kAwaited | line::kUnused)) and_relaxed(at, ~(line::kAwaited | line::kUnused));
    if (need != Need::Read && !(word & line::kDirty)) or_relaxed(at, line::kDirty);
    Policy::touch(Set(io_, set_), found - first());
    return {Outcome::Pinned, found};
  }

  static RAILGAUGE_DEVICE bool is_idle_line(u64 word) {
    return !(word & (line::kPins | line::kInFlight | line::kAwaited));
  }

  RAILGAUGE_DEVICE Attempt replace(Need need, bool is_blocked) const {
    u32* lock = &io_.sets[set_].version;
    u32 version = load_acquire(lock), empty = 0, unused = 0, clean = 0, dirty = 0, storing = 0;
    if (version & 1) return {Outcome::Contended, kNoLine};
    bool has_arrived = false;
    // A kernel needs the most registers here, so fewer words are loaded at once than for a hit.
    for_each_word<2>([&](u32 way, u64 word) {
      bool is_idle = is_idle_line(word);
      has_arrived |= holds(word, block_);
      storing += (word & line::kStoring) != 0;
      empty |= u32(word == 0) << way;
      unused |= u32(is_idle && word & line::kUnused) << way;
      dirty |= u32(is_idle && word & line::kDirty) << way;
      clean |= u32(is_idle && !(word & line::kDirty)) << way;
    });
    if (has_arrived) return {Outcome::Contended, kNoLine};
#pragma unroll 1
    for (; unused && !empty; unused &= unused - 1) {
      u32 way = lowest_bit(unused);
      if (now_us() - load_relaxed(io_.landed_at + (first() + way)) < kGraceUs) clean &= ~(1u << way);
    }
    // At most about a quarter of a set is written back at once. Otherwise a thread that keeps retrying would write
    // back all of it.
    if (storing > io_.ways / 4) dirty = 0;
    if (!(clean | dirty)) return {Outcome::Full, kNoLine};
    // An unchanged version proves that no line got a new block since the scan above, so no block ever has two lines.
    if (!swap_acquire(lock, version, version + 1)) return {Outcome::Contended, kNoLine};

    Attempt attempt = {Outcome::Full, kNoLine};
    u32 stored = kNoLine;
#pragma unroll 1
    for (u32 candidates = clean | dirty; candidates; candidates = clean) {
      u32 way = empty ? lowest_bit(empty) : Policy::victim(Set(io_, set_), candidates);
      u64* at = io_.words + (first() + way);
      u64 word = load_relaxed(at);
      if (dirty >> way & 1) {
        // A dirty victim is written back, so that a later attempt can evict it. This attempt goes on with a clean
        // line.
        bool is_still_dirty = word & line::kDirty && is_idle_line(word);
        if (is_still_dirty && swap_acquire(at, word, word | line::kStoring)) stored = first() + way;
        dirty = 0;
        continue;
      }
      u64 fresh = u64(block_) << 32 | line::kPresent | line::kLoading;
      if (need != Need::Overwrite) fresh |= line::kUnused | (is_blocked ? line::kAwaited : 0);
      attempt = {Outcome::Contended, kNoLine};
      if (!(word & line::kDirty) && is_idle_line(word) && swap_acquire(at, word, fresh)) {
        Policy::touch(Set(io_, set_), way);
        attempt = {need == Need::Overwrite ? Outcome::Blank : Outcome::InFlight, first() + way};
      }
      break;
    }
    store_release(lock, version + 2);
    if (attempt.outcome == Outcome::InFlight) enqueue(io_, queue_of(io_, set_), attempt.line);
    if (stored != kNoLine) enqueue(io_, queue_of(io_, set_), stored);
    return attempt;
  }

  const Handle& io_;
  u32 block_, set_;
};

}  // namespace railgauge::gpuio::detail
