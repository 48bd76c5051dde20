// Reads and writes of 4 KiB, each by one thread, at the blocks of a list.

#include "workload.cuh"

constexpr u32 kRequestBytes = 4096, kRequestQuads = kRequestBytes / sizeof(Quad);
// The tickets that an asynchronous thread keeps under way.
constexpr u32 kTickets = 4;

struct RandomArgs {
  u32* failure;
  const u32* blocks;
  // A checksum for each read.
  u32* sums;
  // Room for `kTickets` requests for each thread.
  Quad* buffers;
  u32 threads, requests, salt, reserved;
};

RAILGAUGE_DEVICE Quad* buffer_of(const RandomArgs& args, u32 ticket) {
  return args.buffers + (u64(thread_index()) * kTickets + ticket) * kRequestQuads;
}

RAILGAUGE_DEVICE u32 checksum(const Quad* buffer) {
  u32 sum = 0;
#pragma unroll 4
  for (u32 i = 0; i < kRequestQuads; i++) sum += weigh(buffer[i], i);
  return sum;
}

RAILGAUGE_DEVICE void compose(Quad* buffer, u32 block, u32 salt) {
  u32 first = block * 0x9e3779b9u + salt;
#pragma unroll 4
  for (u32 i = 0; i < kRequestQuads; i++) {
    u32 word = first + 4 * i;
    buffer[i] = {word, word + 1, word + 2, word + 3};
  }
}

template <bool kWrites, class Policy>
RAILGAUGE_DEVICE void one_by_one(Io<Policy>& io, const RandomArgs& args) {
  if (thread_index() >= args.threads) return;
  Quad* buffer = buffer_of(args, 0);
  for (u32 request = thread_index(); request < args.requests && io.status() == Status::Ok; request += args.threads) {
    u64 offset = u64(args.blocks[request]) * kRequestBytes;
    if (kWrites) {
      compose(buffer, args.blocks[request], args.salt);
      io.write(offset, buffer, kRequestBytes);
    } else {
      io.read(offset, buffer, kRequestBytes);
      args.sums[request] = checksum(buffer);
    }
  }
}

template <bool kWrites, class Policy>
RAILGAUGE_DEVICE void overlapped(Io<Policy>& io, const RandomArgs& args) {
  if (thread_index() >= args.threads) return;
  Ticket tickets[kTickets];
  u32 lag = kTickets * args.threads;
#pragma unroll 1
  for (u32 request = thread_index(), turn = 0; request < args.requests + lag; request += args.threads, turn++) {
    Ticket ticket = tickets[turn % kTickets];
    Quad* buffer = buffer_of(args, turn % kTickets);
    if (io.wait(ticket) != Status::Ok) return;
    if (!kWrites && turn >= kTickets) args.sums[request - lag] = checksum(buffer);
    if (request >= args.requests) continue;
    u64 offset = u64(args.blocks[request]) * kRequestBytes;
    if (kWrites) compose(buffer, args.blocks[request], args.salt);
    tickets[turn % kTickets] =
        kWrites ? io.write_async(offset, buffer, kRequestBytes) : io.read_async(offset, buffer, kRequestBytes);
  }
}

WITH_EACH_POLICY(random_read_sync, RandomArgs, one_by_one<false>)
WITH_EACH_POLICY(random_read_async, RandomArgs, overlapped<false>)
WITH_EACH_POLICY(random_write_sync, RandomArgs, one_by_one<true>)
WITH_EACH_POLICY(random_write_async, RandomArgs, overlapped<true>)

RAILGAUGE_KERNEL void random_flush(const Handle handle, const RandomArgs args) {
  Io<> io(handle);
  if (thread_index() == 0) io.flush();
  report(io, args.failure);
}
