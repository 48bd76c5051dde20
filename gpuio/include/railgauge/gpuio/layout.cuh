// What the application's threads, the service kernel and the host agree on. src/layout.rs mirrors it in Rust.
#pragma once

namespace railgauge::gpuio {

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;

struct alignas(16) Quad {
  u32 x, y, z, w;
};

constexpr u32 kVersion = 1;

enum class Status : u32 {
  Ok,
  // The ticket is not done yet.
  Pending,
  // The bytes reach past the end of the store or the array.
  OutOfRange,
  // The store was not opened for writing.
  ReadOnly,
  // The back end could not read the line. Asking again tries again.
  ReadFailed,
  // This status and those after it end the session. Every wait on every thread then returns it.
  WriteFailed,
  TimedOut,
  Stopped,
};

// A line's whole state is one word: its block in the upper half, then a count of pins, then these flags.
namespace line {
constexpr u64 kPresent = 1 << 0;  // The line is assigned to its block.
constexpr u64 kLoading = 1 << 1;  // Its bytes are on their way in.
constexpr u64 kStoring = 1 << 2;  // Its bytes are on their way out.
constexpr u64 kFailed = 1 << 3;   // The load failed, and no thread has been told yet.
constexpr u64 kDirty = 1 << 4;    // The store lacks some of its bytes. Set until the write-back completes.
constexpr u64 kOwed = 1 << 5;     // A flush waits for its write-back.
constexpr u64 kAwaited = 1 << 6;  // A thread is blocked on it, so it stays until some thread has used it.
constexpr u64 kUnused = 1 << 7;   // No thread has used it since it was loaded.
constexpr u64 kPin = 1 << 8;      // A thread is copying bytes in or out.
constexpr u64 kPins = 0xffffff00;
constexpr u64 kInFlight = kLoading | kStoring;
}  // namespace line

struct SetState {
  // Odd while a thread replaces a line.
  u32 version;
  // State that belongs to the replacement policy.
  u32 hand;
};

// The part of a queue that is in GPU memory.
struct alignas(128) QueueState {
  u64 accesses, reads, writes, doorbells;
  u32 backlog_tail;
  // The number of the last flush that is durable.
  u32 flushed;
  // The service kernel's position in the backlog, saved here between its launches.
  u32 backlog_head;
};

struct alignas(128) Control {
  // The `Status` that ended the session.
  u32 fault;
  u32 flushes_asked;
  // The `serial` of the launch of the service that is to end.
  u32 closing;
  // When the service last started, took a request or reaped a completion.
  u32 progress_at;
  // The last read that failed, and the last write or flush: its block in the upper half, then its queue's error code.
  u64 read_failure, write_failure;

  static constexpr u64 kFlushFailed = 1u << 31;
};

// What a kernel needs to use a session. The host makes it, and passes it by value.
struct Handle {
  u32 version;
  u32 writable;
  u64 bytes;
  u8* data;
  u64* words;
  u32* marks;
  u32* landed_at;
  SetState* sets;
  // For each queue, a ring of the lines that wait for a slot. A line is in it once at most, so it is never full.
  u32* backlogs;
  QueueState* queues;
  Control* control;
  u32 set_count, ways, line_shift, queue_count, backlog_len;
  // The timeout, in ticks of 2^20 ns like `progress_at`.
  u32 timeout;
};

static_assert(sizeof(Handle) == 104 && sizeof(QueueState) == 128 && sizeof(Control) == 128);

}  // namespace railgauge::gpuio

// Another processor can stand in for the GPU, with a header of its own that defines the same names.
#ifdef RAILGAUGE_GPUIO_PLATFORM
#include RAILGAUGE_GPUIO_PLATFORM
#else
#include "platform.cuh"
#endif
