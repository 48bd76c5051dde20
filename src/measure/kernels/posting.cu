// The kernels of `--post gpu`. src/measure/gpu_posting has their host code.
//
// Every argument has 64 bits. The structures lie in GPU memory, and the host writes them as 64-bit words.

#include <railgauge/rdma.cuh>

using namespace railgauge::rdma;
using namespace railgauge::gpuio;
namespace rdma = railgauge::rdma;

enum Operation : u64 { kWrite, kRead, kFetchAdd, kCompareSwap };

// What the threads of `lat` and `bw` post.
struct Messages {
  Local local;
  Remote remote, signals;
  u64 operation, bytes, expected, operand;
  u64 threads, queues, chain;
  // Each queue pair has `slots` places for a message to land. Two threads start `spacing` places apart.
  u64 slots, stride, spacing;
};

// What one thread has done. The times are those of the GPU's timer.
struct Span {
  u64 start_ns, end_ns, cycles, count;
};

// Each thread has a cache line: the counter that its peer adds to, and how much of that it has seen.
struct Signal {
  u64 count, seen, unused[6];
};

// The addend that ends a round of echoes.
constexpr u64 kOver = 1ull << 40;
// A thread compares its clock with the timer for at least this long.
constexpr u64 kCalibrationNs = 100000;

// The timer moves in steps of up to a microsecond, so it is exact only just after one.
RAILGAUGE_DEVICE u64 next_step_ns() {
  u64 before = now_ns(), now;
  while ((now = now_ns()) == before) {}
  return now;
}

// One thread's way through its queue pairs and their slots. Neighbouring threads share a pair, and a thread that has
// several takes them in turn.
class Route {
 public:
  RAILGAUGE_DEVICE Route(const Messages& with, u32 thread) : slot_(thread * u32(with.spacing)) {
    u32 queues = with.queues, threads = with.threads, end = (thread + 1) * queues / threads;
    queue = first = thread * queues / threads;
    last = end > first ? end - 1 : first;
  }

  RAILGAUGE_DEVICE Request request(const Messages& with, u32 nth) const {
    u32 slots = with.slots;
    u64 offset = (queue * slots + (slot_ + nth) % slots) * with.stride;
    switch (with.operation) {
      case kWrite: return Request::write(with.local, with.remote + offset, with.bytes);
      case kRead: return Request::read(with.local + offset, with.remote, with.bytes);
      case kFetchAdd: return Request::fetch_add(with.local + offset, with.remote + offset, with.operand);
      default: return Request::compare_swap(with.local + offset, with.remote + offset, with.expected, with.operand);
    }
  }

  RAILGAUGE_DEVICE void advance(u32 messages) {
    if (queue++ == last) queue = first, slot_ += messages;
  }

  u32 first, last, queue;

 private:
  u32 slot_;
};

// Each thread posts `least` to `most` messages, for as long as the time allows, and waits for them.
RAILGAUGE_KERNEL void post_messages(QueuePair* queues, const Messages* given, Span* spans, u64 least, u64 most, u64 duration_ns) {
  const Messages with = *given;
  u32 thread = thread_index();
  if (thread >= with.threads) return;
  Route route(with, thread);
  u64 start = now_ns(), sent = 0;
  while (sent < most && (sent < least || now_ns() - start < duration_ns)) {
    u32 count = most - sent < with.chain ? most - sent : with.chain;
    if (!post(queues[route.queue], count, [&](u32 nth) { return route.request(with, nth); }).is_posted) return;
    route.advance(count);
    sent += count;
  }
  for (u32 queue = route.first; queue <= route.last; queue++) wait_for_all(queues[queue]);
  spans[thread] = {start, next_step_ns(), 0, sent};
}

// Sends one thread's messages, one at a time.
class Sender {
 public:
  // A write is followed by a signal, since a kernel cannot tell from its bytes that all of them have landed.
  RAILGAUGE_DEVICE bool send(QueuePair& queue, const Messages& with, const Route& route) {
    Remote signal = with.signals + thread_index() * sizeof(Signal);
    auto request = [&](u32 nth) { return nth ? Request::signal(queue, signal, 1) : route.request(with, 0); };
    Ticket ticket = post(queue, with.operation == kWrite ? 2 : 1, request);
    // The completion of a write is taken while the next is under way, so that it delays no answer.
    bool is_deferred = with.operation == kWrite && last_queue_ && ticket.is_posted;
    rdma::Status status = wait(is_deferred ? *last_queue_ : queue, is_deferred ? last_ticket_ : ticket);
    last_queue_ = &queue, last_ticket_ = ticket;
    return status == rdma::Status::Ok;
  }

 private:
  QueuePair* last_queue_ = nullptr;
  Ticket last_ticket_{};
};

// As `post_messages`, one round trip at a time. It leaves the cycles of each in `samples`, which has `most` for each
// thread. The first trip is not timed, since the peer's kernel may not be running yet.
RAILGAUGE_KERNEL void time_round_trips(QueuePair* queues, const Messages* given, Span* spans, u64 least, u64 most,
                                       u64 duration_ns, Signal* signals, u64* samples) {
  const Messages with = *given;
  u32 thread = thread_index();
  if (thread >= with.threads) return;
  Route route(with, thread);
  Signal& signal = signals[thread];
  u64 seen = signal.seen;
  Sender sender;
  auto round_trip = [&] {
    QueuePair& queue = queues[route.queue];
    if (!sender.send(queue, with, route)) return false;
    route.advance(1);
    return with.operation != kWrite || wait_for_signal(queue, &signal.count, ++seen) == rdma::Status::Ok;
  };
  if (!round_trip()) return;

  u64 start = next_step_ns(), first_cycle = now_cycles(), trips = 0;
  for (; trips < most && (trips < least || now_ns() - start < duration_ns); trips++) {
    u64 before = now_cycles();
    if (!round_trip()) return;
    samples[thread * most + trips] = now_cycles() - before;
  }
  u64 end;
  while ((end = next_step_ns()) - start < kCalibrationNs) {}
  spans[thread] = {start, end, now_cycles() - first_cycle, trips};
  if (with.operation != kWrite) return;
  signal.seen = seen;
  QueuePair& queue = queues[route.queue];
  wait(queue, post(queue, Request::signal(queue, with.signals + thread * sizeof(Signal), kOver)));
}

// Answers each write of `time_round_trips` with one of its own.
RAILGAUGE_KERNEL void echo_messages(QueuePair* queues, const Messages* given, Signal* signals) {
  const Messages with = *given;
  u32 thread = thread_index();
  if (thread >= with.threads) return;
  Signal& signal = signals[thread];
  u64 seen = signal.seen;
  Sender sender;
  for (Route route(with, thread);; route.advance(1), seen++) {
    QueuePair& queue = queues[route.queue];
    if (wait_for_signal(queue, &signal.count, seen + 1) != rdma::Status::Ok) return;
    if (load_host_consume(&signal.count) - seen >= kOver) break;
    if (!sender.send(queue, with, route)) return;
  }
  signal.seen = seen + kOver;
}

// ---- `experts`

struct Token {
  u64 from, to;
};

// Another rank, with the range of the tokens that go to it. Its queue pair has the same index.
struct Peer {
  Remote landing, counters;
  u64 first, end;
};

struct Exchange {
  Local source;
  u64 bytes, peers;
};

// A rank counts its peers' signals in two counters. Neither can be raised for the next call before it is full for this
// one, since that takes this rank's signal to the other.
enum Counter : u32 { kReady, kDelivered };
constexpr u32 kCounterWords = 8;
constexpr u32 kWholeWarp = ~0u >> (32 - kWarp);

// Makes `count` calls after the `done` ones, each after a barrier. A warp takes every so many peers, and all warps have
// to be resident at once. It leaves each warp's start and end of each call in `times`.
RAILGAUGE_KERNEL void exchange_tokens(QueuePair* queues, const Exchange* given, const Peer* peers, const Token* tokens,
                                      const u64* counters, u64 done, u64 count, u64* times) {
  const Exchange with = *given;
  u32 warp = thread_index() / kWarp, warps = thread_count() / kWarp;
  bool is_leader = lane_index() == 0;
  auto signal = [&](u32 peer, Counter counter) {
    post(queues[peer], Request::signal(queues[peer], peers[peer].counters + counter * kCounterWords * 8, 1));
  };
  auto has_heard_from_all = [&](Counter counter, u64 call) {
    const u64* word = counters + counter * kCounterWords;
    bool has_failed = is_leader && wait_for_signal(queues[warp], word, (done + call + 1) * with.peers) != rdma::Status::Ok;
    return !ballot(kWholeWarp, has_failed);
  };

  for (u64 call = 0; call < count; call++) {
    for (u32 peer = warp; is_leader && peer < with.peers; peer += warps) signal(peer, kReady);
    if (!has_heard_from_all(kReady, call)) return;
    u64 start = now_ns();
    for (u32 peer = warp; peer < with.peers; peer += warps) {
      const Peer to = peers[peer];
      for (u64 index = to.first + lane_index(); index < to.end; index += kWarp) {
        write(queues[peer], with.source + tokens[index].from, to.landing + tokens[index].to, with.bytes);
      }
      sync_lanes(kWholeWarp);
      if (is_leader) signal(peer, kDelivered);
    }
    bool has_failed = false;
    for (u32 peer = warp; is_leader && peer < with.peers; peer += warps) has_failed |= wait_for_all(queues[peer]) != rdma::Status::Ok;
    if (ballot(kWholeWarp, has_failed) || !has_heard_from_all(kDelivered, call)) return;
    u64* own = times + 2 * (call * warps + warp);
    if (is_leader) own[0] = start, own[1] = now_ns();
  }
}
