// For tests only: each thread runs a list of calls that the host has written. See tests/session/script.rs.

#include "workload.cuh"

enum class Call : u32 { Read, Write, ReadLater, WriteLater, ReadPolling, WritePolling, Get, Set, Prefetch, Flush };

struct Step {
  Call call;
  u32 bytes;
  u64 offset;
  u32 buffer;
  Status status;
};

struct ScriptArgs {
  u32* failure;
  Step* steps;
  u8* buffers;
  u32 threads, steps_each;
};
static_assert(sizeof(ScriptArgs) == 32, "tests/session/script.rs has this size as ARGS_LEN");

// A policy of the user's own: the line that was touched last goes first.
struct Mru {
  static RAILGAUGE_DEVICE void touch(Set set, u32 way) { set.set_hand(way); }
  static RAILGAUGE_DEVICE u32 victim(Set set, u32 candidates) {
    u32 last = set.hand();
    return candidates >> last & 1 ? last : lowest_bit(candidates);
  }
};

// The ticket of a `Later` call is left alone until the next step is done.
template <class Policy>
RAILGAUGE_DEVICE void script(Io<Policy>& io, const ScriptArgs& args) {
  if (thread_index() >= args.threads) return;
  auto words = io.template array<u32>(0, io.size() / 4);
  Step *step = args.steps + thread_index() * args.steps_each, *end = step + args.steps_each, *owner = nullptr;
  Ticket held;
#pragma unroll 1
  for (; step < end || owner; step++) {
    Ticket ticket;
    bool is_later = false;
    if (step < end) {
      u8* buffer = args.buffers + step->buffer;
      Call call = step->call;
      if (call == Call::Read) step->status = io.read(step->offset, buffer, step->bytes);
      if (call == Call::Write) step->status = io.write(step->offset, buffer, step->bytes);
      if (call == Call::Get) step->status = words.get(step->offset / 4, *reinterpret_cast<u32*>(buffer));
      if (call == Call::Set) step->status = words.set(step->offset / 4, *reinterpret_cast<u32*>(buffer));
      if (call == Call::Prefetch) io.prefetch(step->offset, step->bytes), step->status = Status::Ok;
      if (call == Call::Flush) step->status = io.flush();
      if (call == Call::ReadLater || call == Call::ReadPolling) ticket = io.read_async(step->offset, buffer, step->bytes);
      if (call == Call::WriteLater || call == Call::WritePolling) ticket = io.write_async(step->offset, buffer, step->bytes);
      if (call == Call::ReadPolling || call == Call::WritePolling) {
        while (!io.test(ticket)) sleep_ns(1000);
        step->status = ticket.status();
      }
      is_later = call == Call::ReadLater || call == Call::WriteLater;
    }
    if (owner) owner->status = io.wait(held);
    owner = is_later ? step : nullptr, held = ticket;
  }
}

WITH_EACH_POLICY(script, ScriptArgs, script)
WITH_POLICY(script_mru, Mru, ScriptArgs, script)
