// Warps on the CPU. Each is a thread, whose lanes are fibers that take turns. The build defines the two sizes.
#pragma once

#include <functional>

namespace warps {

constexpr unsigned kLanes = WARP_LANES;
// The rest of a grid waits until one of these warps has ended, as on a GPU that is full.
constexpr unsigned kResident = RESIDENT_WARPS;

void run_grid(unsigned threads, const std::function<void()>& kernel);

unsigned thread_index();
unsigned thread_count();
unsigned lane_index();
unsigned long long now_ns();
void sleep_ns(unsigned ns);
// Lets another lane run now and then, so that lanes meet at every point of the protocol.
void maybe_switch();

unsigned lanes_sharing(unsigned long long key);
unsigned ballot(unsigned lanes, bool vote);
unsigned long long shuffle(unsigned lanes, unsigned long long value, unsigned from);
void sync_lanes(unsigned lanes);

// What a lane did before it told a device, it did before any lane next hears from one.
void tell_device();
void hear_from_device();
// A store that may trap, and so is kept out of ThreadSanitizer's own code.
void store_doorbell(unsigned long long* at, unsigned long long value);

}  // namespace warps
