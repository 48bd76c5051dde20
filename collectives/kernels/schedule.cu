// Runs a rank's whole part of a call, from a program that src/executor/gpu/program.rs has written.
//
// The rank's first block goes through the phases. It sends and receives all messages, feeds the proxy, and calls on the
// other blocks for large copies and reductions. They wait only for it, so they end whenever it does.
#include "combine.cuh"
#include "layout.cuh"
#ifdef COLLECTIVES_PLATFORM
#include COLLECTIVES_PLATFORM
#else
#include "platform.cuh"
#endif
#include "pieces.cuh"
#include "messages.cuh"

constexpr u32 kWarp = 32;
// The assignment that ends a block.
constexpr u64 kDismissed = ~0ull;

HELPER const Task *tasks_of(const Phase &phase) { return (const Task *)(&phase + 1); }

// Splits the warps of a phase evenly among its tasks, so that the links to all peers work at once. Returns whether all
// of this thread's tasks succeeded.
template <typename Run> HELPER bool for_own_tasks(const Phase &phase, u32 block, Run run) {
  const u32 tasks = phase.tasks, warps = (u32)phase.blocks * block_threads() / kWarp;
  const u32 groups = tasks < warps ? tasks : warps, size = warps / groups * kWarp;
  const u32 thread = block * block_threads() + thread_index();
  if (thread / size >= groups) return true;
#pragma unroll 1
  for (u32 task = thread / size; task < tasks; task += groups) {
    if (!run(tasks_of(phase)[task], Group{thread % size, size})) return false;
  }
  return true;
}

HELPER void move_share(const Phase &phase, u32 block) {
  for_own_tasks(phase, block, [&](const Task &task, Group group) {
    if (phase.divisor) {
      divide_target(task, phase, group);
    } else {
      move(task, phase.reduction, group);
    }
    return true;
  });
}

HELPER void await_assignment(const u64 *assigned, bool is_busy) {
  while ((load_relaxed(assigned) != 0) != is_busy) relax();
  load_acquire(assigned);
}

HELPER void assign(State &state, u32 blocks, u64 assignment) {
  for (u32 block = 1 + thread_index(); block < blocks; block += block_threads()) store_release(&state.assigned[block], assignment);
}

HELPER bool exchange_messages(const Header &header, const Phase &phase) {
  const bool sends = phase.kind == SEND;
  const bool is_well = for_own_tasks(phase, 0, [&](const Task &task, Group group) {
    return sends ? send(header, phase, task, group) : receive(header, phase, task, group);
  });
  if (!all_in_block(is_well)) return false;
#pragma unroll 1
  for (u32 index = thread_index(); index < phase.tasks * kMaxOperands; index += block_threads()) {
    const Task &task = tasks_of(phase)[index / kMaxOperands];
    const u32 operand = index % kMaxOperands;
    if (sends && operand == 0) count_posted(link_at(task.to));
    if (task.messages >> operand & 1) count_taken(link_at(task.from[operand]));
  }
  return true;
}

// The proxy's queue holds the call's segments, which were built ahead. The kernel only moves its tail.
HELPER bool feed_proxy(const Header &header, const Phase &phase) {
  Mailbox &mailbox = mailbox_of(header);
  const u32 tail = ++state_of(header).segments;
  store_release(&mailbox.tail, phase.call << 32 | tail);
  for (Wait wait{header}; phase.kind == AWAIT_PROXY && load_acquire(&mailbox.head) != tail;) {
    if (!wait.goes_on()) return false;
  }
  return true;
}

HELPER void lead(const Header &header, u32 blocks) {
  State &state = state_of(header);
  const Phase *phase = (const Phase *)(&header + 1);
  // The vote is also the barrier between two phases.
  for (bool is_well = !load_relaxed(&state.has_failed); all_in_block(is_well) && phase->kind != END;) {
    if (phase->kind == MOVE) {
      assign(state, phase->blocks, (const char *)phase - (const char *)&header);
      move_share(*phase, 0);
      for (u32 block = 1 + thread_index(); block < phase->blocks; block += block_threads()) await_assignment(&state.assigned[block], false);
    } else if (phase->kind == SEND || phase->kind == RECEIVE) {
      is_well = exchange_messages(header, *phase);
    } else if (thread_index() == 0) {
      is_well = feed_proxy(header, *phase);
    }
    phase = (const Phase *)(tasks_of(*phase) + phase->tasks);
  }
  assign(state, blocks, kDismissed);
}

HELPER void follow(const Header &header, u32 block) {
  u64 *assigned = &state_of(header).assigned[block];
  for (u64 assignment = 0; assignment != kDismissed;) {
    if (thread_index() == 0) await_assignment(assigned, true);
    sync_block();
    assignment = load_relaxed(assigned);
    if (assignment != kDismissed) move_share(*(const Phase *)((const char *)&header + assignment), block);
    sync_block();
    if (thread_index() == 0) store_release(assigned, 0);
  }
}

// Each group of so many `blocks` is a rank, whose program lies `stride` bytes after that of the rank before. A
// communicator launches one rank. All of a grid's blocks have to fit the GPU at once.
KERNEL(kMaxThreads) void run_schedule(const char *programs, u64 stride, u64 blocks) {
  const Header &header = *(const Header *)(programs + block_index() / (u32)blocks * stride);
  const u32 block = block_index() % (u32)blocks;
  if (block == 0) {
    lead(header, blocks);
  } else {
    follow(header, block);
  }
}
