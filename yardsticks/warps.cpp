// This file is never instrumented. It tells ThreadSanitizer that each lane is a thread of its own, and that
// only `sync_lanes` orders them.
#include "warps.h"

#include <time.h>
#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <random>
#include <thread>
#include <utility>
#include <vector>

extern "C" {
__attribute__((weak)) void* __tsan_get_current_fiber();
__attribute__((weak)) void* __tsan_create_fiber(unsigned);
__attribute__((weak)) void __tsan_destroy_fiber(void*);
__attribute__((weak)) void __tsan_switch_to_fiber(void*, unsigned);
__attribute__((weak)) void __tsan_acquire(void*);
__attribute__((weak)) void __tsan_release(void*);
}

namespace warps {
namespace {

using u64 = unsigned long long;
constexpr size_t kStack = 128 << 10;

struct Fiber {
  ucontext_t context;
  void* sanitized = nullptr;
};

struct Lane : Fiber {
  std::unique_ptr<char[]> stack{new char[kStack]};
  bool is_new = false, is_done = true;
  // The collective that it waits in, what it brought, and what all did.
  unsigned awaited = 0;
  u64 offered = 0, received[kLanes] = {};
  // Where it holds a group open, and the group that it is in.
  void* open_at = nullptr;
  u64 key = 0;
  unsigned group = 0, joined = 0;
  char order = 0;
};

struct Warp {
  const std::function<void()>& kernel;
  unsigned threads, first = 0, current = 0;
  bool has_slept = false, has_moved = false;
  std::minstd_rand random{1};
  Fiber scheduler{};
  Lane lanes[kLanes]{};
};

thread_local Warp* warp;

Lane& self() { return warp->lanes[warp->current]; }

void transfer(Fiber& from, Fiber& to, bool orders) {
  if (__tsan_switch_to_fiber) __tsan_switch_to_fiber(to.sanitized, orders ? 0 : 1);
  swapcontext(&from.context, &to.context);
}

void pause() { transfer(self(), warp->scheduler, false); }

void lane_main() {
  for (;;) {
    warp->kernel();
    self().is_done = true;
    transfer(self(), warp->scheduler, true);
  }
}

void run_warp() {
  for (Lane& lane : warp->lanes) lane.is_new = true, lane.is_done = false;
  for (unsigned sleepy_rounds = 0, running = kLanes; running;) {
    warp->has_slept = warp->has_moved = false, running = 0;
    for (warp->current = 0; warp->current < kLanes; warp->current++) {
      if (self().is_done) continue;
      running++;
      if (!self().awaited) transfer(warp->scheduler, self(), std::exchange(self().is_new, false));
    }
    if (warp->has_slept && (!warp->has_moved || ++sleepy_rounds % 64 == 0)) {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }
}

void run_resident(unsigned threads, const std::function<void()>& kernel, std::atomic<unsigned>& next) {
  Warp own{kernel, threads};
  warp = &own;
  if (__tsan_get_current_fiber) own.scheduler.sanitized = __tsan_get_current_fiber();
  for (Lane& lane : own.lanes) {
    getcontext(&lane.context);
    lane.context.uc_stack = {lane.stack.get(), 0, kStack};
    makecontext(&lane.context, lane_main, 0);
    if (__tsan_create_fiber) lane.sanitized = __tsan_create_fiber(0);
  }
  while ((own.first = next.fetch_add(kLanes)) < threads) run_warp();
  for (Lane& lane : own.lanes) {
    if (__tsan_destroy_fiber) __tsan_destroy_fiber(lane.sanitized);
  }
}

template <class Visit>
void for_each_lane(unsigned lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) visit(warp->lanes[__builtin_ctz(lanes)], __builtin_ctz(lanes));
}

// Returns when all of `lanes` are here, with the value of each.
const u64* exchange(unsigned lanes, u64 value) {
  Lane& own = self();
  bool are_all_here = true;
  own.awaited = lanes, own.offered = value, warp->has_moved = true;
  for_each_lane(lanes, [&](Lane& lane, unsigned) {
    if (!(lanes >> warp->current & 1) || lane.is_done) fputs("a warp operation has the wrong lanes\n", stderr), abort();
    are_all_here &= lane.awaited == lanes;
  });
  if (!are_all_here) return pause(), own.received;
  for_each_lane(lanes, [&](Lane& lane, unsigned) {
    for_each_lane(lanes, [&](Lane& other, unsigned index) { lane.received[index] = other.offered; });
    lane.awaited = 0;
  });
  return own.received;
}

}  // namespace

void run_grid(unsigned threads, const std::function<void()>& kernel) {
  std::atomic<unsigned> next{0};
  std::vector<std::thread> residents;
  while (residents.size() < std::min(kResident, threads / kLanes)) {
    residents.emplace_back([&] { run_resident(threads, kernel, next); });
  }
  for (std::thread& resident : residents) resident.join();
}

unsigned thread_index() { return warp->first + warp->current; }
unsigned thread_count() { return warp->threads; }
unsigned lane_index() { return warp->current; }

u64 now_ns() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ull + now.tv_nsec;
}

void sleep_ns(unsigned) { warp->has_slept = true, pause(); }

void maybe_switch() {
  if (warp->random() % 16 == 0) warp->has_moved = true, pause();
}

// The first lane to come waits one round for others that come to the same instruction.
unsigned lanes_sharing(u64 key) {
  Lane& own = self();
  void* here = __builtin_return_address(0);
  warp->has_moved = true, own.joined = 0;
  for (Lane& opener : warp->lanes) {
    if (opener.open_at != here || opener.key != key) continue;
    for (opener.group |= 1 << warp->current; !own.joined;) pause();
    return own.joined;
  }
  own.open_at = here, own.key = key, own.group = 1 << warp->current;
  pause();
  own.open_at = nullptr;
  for_each_lane(own.group, [&](Lane& lane, unsigned) { lane.joined = own.group; });
  return own.group;
}

unsigned ballot(unsigned lanes, bool vote) {
  const u64* votes = exchange(lanes, vote);
  unsigned ayes = 0;
  for_each_lane(lanes, [&](Lane&, unsigned index) { ayes |= votes[index] << index; });
  return ayes;
}

u64 shuffle(unsigned lanes, u64 value, unsigned from) { return exchange(lanes, value)[from]; }

void sync_lanes(unsigned lanes) {
  if (__tsan_release) __tsan_release(&self().order);
  exchange(lanes, 0);
  if (!__tsan_acquire) return;
  for_each_lane(lanes, [](Lane& lane, unsigned) { __tsan_acquire(&lane.order); });
  // Or a lane that ran ahead could release again before a slow one had acquired.
  exchange(lanes, 0);
}

static char device;

void tell_device() { if (__tsan_release) __tsan_release(&device); }
void hear_from_device() { if (__tsan_acquire) __tsan_acquire(&device); }
void store_doorbell(u64* at, u64 value) { maybe_switch(), __atomic_store_n(at, value, __ATOMIC_RELEASE); }

}  // namespace warps
