// What the service kernel is launched with, and what it asks of a kind of queue. src/layout.rs mirrors it in Rust.
//
// A kind of queue is a class with the members below. All lanes of the warp make each call together, and at most
// `Service::depth` requests are in flight.
//
//   Queues(io, service, queue)  takes up the queues of one warp, from `service.queues`.
//   flush_parts()               how many flush requests make every completed write durable.
//   post(count, request)        starts the requests of the first `count` lanes, and returns the doorbells that it rang.
//                               What any lane wrote before the call is visible to the device.
//   reap(width)                 takes up to `width` completions, in any order. Their bytes have landed.
//   save()                      keeps the positions in the queues for the next launch.
#pragma once

#include <railgauge/gpuio.cuh>

namespace railgauge::gpuio {

// What the host wants the service kernel to do.
enum class ServiceMode : u32 { Serve, Close, Abort };

struct Service {
  // In GPU memory: the description of the queues, whose form depends on their kind.
  void* queues;
  // In host memory: the `ServiceMode`, and for each warp the `serial` of the last launch in which it has started.
  u32* mode;
  u32* residents;
  // A staging buffer of one line for each slot. It is null if the back end reaches the cache directly.
  u8* staging;
  // In GPU memory: the line of each slot that is in use, and a stack of those that are not.
  u32* slot_lines;
  u32* free_slots;
  u32 depth, serial, idle_timeout, reserved;
};

static_assert(sizeof(Service) == 64);

// The numbers are those of NVMe.
enum class Opcode : u32 { Flush = 0, Write = 1, Read = 2 };

struct Request {
  Opcode opcode;
  u32 slot;
  // The line-sized block of the store. For a flush it is the number of the part.
  u32 block;
  // The line's offset in the memory that the back end reaches: the staging buffers, or else the cache.
  u64 address;
};

// Each of the first `count` lanes has one completion.
struct Reaped {
  u32 count, slot;
  // It is 0 after a success. Otherwise it is a code of up to 31 bits, which the host explains.
  u32 error;
};

constexpr u32 kAll = ~0u >> (32 - kWarp);

// How many lanes vote yes before the first that does not.
RAILGAUGE_DEVICE u32 leading(bool vote) {
  u32 dissent = ~ballot(kAll, vote) & kAll;
  return dissent ? lowest_bit(dissent) : kWarp;
}

}  // namespace railgauge::gpuio
