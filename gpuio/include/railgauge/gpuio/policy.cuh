// Replacement policies. A policy is a type with these two functions:
//
//   touch(set, way)          the line was asked for. Many threads may be here at once.
//   victim(set, candidates)  the way to evict, of those whose bits are set. One thread at a time for each set.
//
// Neither may wait.
#pragma once

#include "layout.cuh"

namespace railgauge::gpuio {

// What a policy remembers: a word for each line of a set, and one for the set. All start at 0.
class Set {
 public:
  RAILGAUGE_DEVICE Set(const Handle& io, u32 set)
      : marks_(io.marks + set * io.ways), hand_(&io.sets[set].hand), ways_(io.ways) {}

  RAILGAUGE_DEVICE u32 ways() const { return ways_; }
  RAILGAUGE_DEVICE u32 mark(u32 way) const { return load_relaxed(marks_ + way); }
  RAILGAUGE_DEVICE void set_mark(u32 way, u32 mark) const { store_relaxed(marks_ + way, mark); }
  RAILGAUGE_DEVICE u32 hand() const { return load_relaxed(hand_); }
  RAILGAUGE_DEVICE void set_hand(u32 hand) const { store_relaxed(hand_, hand); }
  // Adds 1 to the hand, and returns the sum.
  RAILGAUGE_DEVICE u32 advance_hand() const { return add_relaxed(hand_, 1u) + 1; }

 private:
  u32 *marks_, *hand_;
  u32 ways_;
};

// The clock policy: a line that was touched since the hand last passed gets a second chance.
struct Clock {
  static RAILGAUGE_DEVICE void touch(Set set, u32 way) { set.set_mark(way, 1); }

  static RAILGAUGE_DEVICE u32 victim(Set set, u32 candidates) {
    for (u32 way = set.hand() % set.ways(), steps = 0;; way = way + 1 < set.ways() ? way + 1 : 0, steps++) {
      if (!(candidates >> way & 1)) continue;
      // The search ends after one full turn, even if other threads mark the lines again behind the hand.
      if (steps >= set.ways() || !set.mark(way)) {
        set.set_hand(way + 1);
        return way;
      }
      set.set_mark(way, 0);
    }
  }
};

// The LRU policy: it evicts the line of the set that was touched longest ago.
struct Lru {
  static RAILGAUGE_DEVICE void touch(Set set, u32 way) { set.set_mark(way, set.advance_hand()); }

  static RAILGAUGE_DEVICE u32 victim(Set set, u32 candidates) {
    u32 now = set.hand(), oldest = lowest_bit(candidates);
    int greatest_age = 0;
    for (; candidates; candidates &= candidates - 1) {
      int age = int(now - set.mark(lowest_bit(candidates)));
      if (age > greatest_age) oldest = lowest_bit(candidates), greatest_age = age;
    }
    return oldest;
  }
};

}  // namespace railgauge::gpuio
