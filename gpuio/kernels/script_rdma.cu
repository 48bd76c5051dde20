// The kernels of the tests of rdma.cuh. tests/session/posting.rs checks what they leave behind.

#include <railgauge/rdma.cuh>

namespace railgauge::rdma {

struct Exercise {
  QueuePair* queues;
  // The kernel's own view of `local`.
  u64* words;
  Local local;
  Remote remote;
  u32 queue_count, rounds;
};

// Each thread has this many words at both ends, after as many that all threads share.
constexpr u32 kWords = 16, kPayloadWords = 4;
// The shared words. The first three are the peer's, and the last is local.
enum : u32 { kSignals, kTickets, kSwapped, kArrivals };
// A thread's own words.
enum : u32 { kSent = 0, kReadBack = 4, kOld = 8, kSumOfTickets, kStatus, kWrongWords, kValue };

RAILGAUGE_DEVICE u64 pattern(u32 thread, u32 round, u32 word) { return u64(thread + 1) << 40 | u64(round) << 8 | word; }

// Adds 1 to a remote word by compare-and-swap.
RAILGAUGE_DEVICE Status increment(QueuePair& queue, Local old, u64* old_word, Remote at) {
  for (u64 expected = 0;; expected = *old_word) {
    Status status = wait(queue, compare_swap(queue, old, at, expected, expected + 1));
    if (status != Status::Ok || *old_word == expected) return status;
  }
}

// Every operation, from lanes that go together and from lanes that do not.
RAILGAUGE_KERNEL void rdma_every_operation(const Exercise with) {
  u32 thread = gpuio::thread_index();
  QueuePair& queue = with.queues[thread / 3 % with.queue_count];
  u64 offset = (1 + thread) * kWords * 8;
  u64* own = with.words + offset / 8;
  Local local = with.local + offset;
  Remote remote = with.remote + offset;
  Status status = Status::Ok;
  for (u32 round = 0; round < with.rounds && status == Status::Ok; round++) {
    for (u32 word = 0; word < kPayloadWords; word++) own[kSent + word] = pattern(thread, round, word);
    if ((thread + round) % 2) {
      write_with_signal(queue, local, remote, kPayloadWords * 8, with.remote + kSignals * 8, 1);
    } else {
      post(queue, kPayloadWords + 2, [&](u32 nth) {
        if (nth > kPayloadWords) return Request::signal(queue, with.remote + kSignals * 8, 1);
        return Request::write(local + nth * 8, remote + nth * 8, nth < kPayloadWords ? 8 : 0);
      });
    }
    post(queue, Request::write_value(pattern(thread, round, kValue), remote + kValue * 8));
    read(queue, local + kReadBack * 8, remote, kPayloadWords * 8);
    Ticket last = fetch_add(queue, local + kOld * 8, with.remote + kTickets * 8, 1);
    while (thread % 4 == 0 && test(queue, last) == Status::Pending) gpuio::sleep_ns(64);
    status = wait(queue, last);
    for (u32 word = 0; word < kPayloadWords; word++) own[kWrongWords] += own[kReadBack + word] != pattern(thread, round, word);
    own[kSumOfTickets] += own[kOld];
  }
  if (status == Status::Ok && thread % 16 == 0) status = increment(queue, local + kOld * 8, own + kOld, with.remote + kSwapped * 8);
  own[kStatus] = u64(status);
}

// Each thread posts batches of 3 values, and waits only for room.
RAILGAUGE_KERNEL void rdma_many_writes(const Exercise with) {
  u32 thread = gpuio::thread_index();
  u64 offset = (1 + thread) * kWords * 8;
  Ticket last{};
  for (u32 round = 0; round < with.rounds; round++) {
    last = post(*with.queues, 3, [&](u32 word) { return Request::write_value(pattern(thread, round, word), with.remote + offset + word * 8); });
  }
  with.words[offset / 8 + kStatus] = u64(wait(*with.queues, last));
}

// `remote` is `local` here. Each thread writes for the thread a warp further on, and waits until all have signalled.
RAILGAUGE_KERNEL void rdma_pass_on(const Exercise with) {
  u32 thread = gpuio::thread_index(), threads = gpuio::thread_count(), next = (thread + gpuio::kWarp) % threads;
  QueuePair& queue = with.queues[thread % with.queue_count];
  u64* own = with.words + (1 + thread) * kWords;
  for (u32 word = 0; word < kPayloadWords; word++) own[kSent + word] = pattern(next, 0, word);
  Remote inbox = with.remote + ((1 + next) * kWords + kReadBack) * 8;
  write_with_signal(queue, with.local + (1 + thread) * kWords * 8, inbox, kPayloadWords * 8, with.remote + kArrivals * 8, 1);
  own[kStatus] = u64(wait_for_signal(queue, with.words + kArrivals, u64(threads) * with.rounds));
  for (u32 word = 0; word < kPayloadWords; word++) own[kWrongWords] += own[kReadBack + word] != pattern(thread, 0, word);
}

// One thread posts `rounds` requests at once.
RAILGAUGE_KERNEL void rdma_one_batch(const Exercise with) {
  if (gpuio::thread_index() != 0) return;
  Ticket ticket = post(*with.queues, with.rounds, [&](u32 nth) { return Request::write_value(nth, with.remote + kWords * 8); });
  with.words[kWords + kStatus] = u64(wait(*with.queues, ticket));
}

}  // namespace railgauge::rdma
