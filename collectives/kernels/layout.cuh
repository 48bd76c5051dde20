// The memory that schedule.cu shares with src/executor/gpu. Every field is a word of 64 bits.
#pragma once

constexpr u32 kMaxThreads = 512;
constexpr u32 kMaxBlocks = 64;
constexpr u32 kMaxOperands = 8;
// These three are those of src/thresholds.rs.
constexpr u32 kSlots = 8;
constexpr u32 kCreditEvery = 4;
constexpr u32 kMaxEagerLen = 4096;

// ---- A rank's program, which is a header and then its phases, each followed by its tasks.

struct Header {
  u64 state;
  u64 mailbox;
  u64 timeout_ns;
};

enum Kind : u64 { END, SEND, RECEIVE, MOVE, FEED_PROXY, AWAIT_PROXY };

// The tasks of a phase are independent, and use a link at most once.
struct Phase {
  Kind kind;
  u64 tasks;
  u64 blocks;
  // The call's number, by which the proxy finds it.
  u64 call;
  // What the call's messages carry. It has 32 bits, and is never 0.
  u64 stamp;
  // The index of the datatype times three, plus that of the operator.
  u64 reduction;
  // If this is not 0, the phase moves nothing, and divides its targets by it.
  u64 divisor;
};

// Combines the operands in their order. A message without bytes is a signal.
struct Task {
  // An address. In a phase that sends, it is a link's.
  u64 to;
  u64 len;
  u64 operands;
  // A bit for each operand whose address is a link's.
  u64 messages;
  u64 from[kMaxOperands];
};

// ---- What lasts from one call to the next, in the rank's GPU.

struct State {
  // The links are out of step after a failure, so no later call may run.
  u64 has_failed;
  // How many segments the proxy has been given.
  u64 segments;
  // For each block, the offset of the phase that it is to work on, or 0 when it has finished.
  u64 assigned[kMaxBlocks];
};

// Each word holds the stamp above four bytes of payload, so that both arrive in one store. It is 0 once it is taken.
struct Slot {
  u64 low[kMaxEagerLen / 8];
  u64 high[kMaxEagerLen / 8];
};

// One end of a link to a GPU of the same node.
struct Link {
  u64 peer;
  // The address of the other end.
  u64 remote;
  u64 posted;
  u64 taken;
  // The last value of `credit` that was acquired.
  u64 credited;
  u64 unused[26];
  // The peer writes the rest. This is the number of messages that it has taken.
  u64 credit;
  Slot slots[kSlots];
};

// ---- Pinned host memory, which the kernel shares with the proxy.

enum Failure : u64 { TIMED_OUT = 1, OTHER_CALL = 2 };

struct Mailbox {
  // The call's number, above the low 32 bits of `State::segments`.
  u64 tail;
  // A `Failure`, above the rank that was awaited.
  u64 failure;
  u64 unused[14];
  // The host writes the rest. This is the low 32 bits of the number of segments that the proxy has finished.
  u64 head;
  u64 is_cancelled;
};
