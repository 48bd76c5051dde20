/* The shared send queue of include/railgauge/rdma/queue.cuh, with one step for each atomic access, and an adapter.
 * Each of WARPS warps posts BATCHES batches of one or two requests, and waits for its last. Every request has to run
 * once, in order, as it was written. A wait may end only when its batch has run.
 *
 * These are wrong on purpose:
 *   NO_ROOM_CHECK    a warp fills its places without waiting until they are free
 *   NO_SECOND_LOOK   the warp at the doorbell leaves without looking for marks that came meanwhile
 *   ALL_RING         every warp rings, whether or not another is at the doorbell
 *   KEEPS_CQ_RECORD  the adapter is never told which CQEs have been taken
 */

#define BLOCKS 2
#define ENTRIES 2

/* GPU memory. `taken` and `completed` are the two halves of `progress`. */
byte reserved, rung, unserved, taken, completed, marks[BLOCKS];
/* Host memory. A WQE holds its index plus 1, and a CQE the end of its batch and the pass on which it was written. */
byte ring[BLOCKS], record, completion_record, cqe_end[ENTRIES], cqe_pass[ENTRIES];
bit is_signalled[BLOCKS];
/* The adapter. */
byte announced, done, produced;

/* Takes completions until `goal` requests have completed. The guard stands for polling in vain. */
inline await(goal) {
  do
  :: completed >= goal -> break
  :: d_step {
      completed < goal && cqe_pass[taken % ENTRIES] == 1 + taken / ENTRIES;
      seen = taken
    }
    d_step { mark = cqe_end[seen % ENTRIES] }
    d_step {
      if
      :: taken == seen -> taken++; completed = mark
      :: else
      fi;
      seen = 0; mark = 0
    }
  od;
  skip
}

inline ring_doorbell() {
  d_step { seen = rung; mark = seen }
  do
  :: d_step { marks[mark % BLOCKS] > mark; mark = marks[mark % BLOCKS] }
  :: marks[mark % BLOCKS] <= mark -> break
  od;
  if
  :: mark != seen ->
    rung = mark;
#ifndef KEEPS_CQ_RECORD
    seen = taken;
    completion_record = seen;
#endif
    d_step { assert(mark > record); record = mark }
    announced = record
  :: else
  fi;
  atomic { seen = 0; mark = 0 }
}

active [WARPS] proctype warp() {
  byte batch, first, end, seen, mark, served;
  do
  :: batch < BATCHES ->
    atomic {
      first = reserved;
      if :: end = first + 1 :: end = first + 2 fi;
      reserved = end; batch++
    }
#ifndef NO_ROOM_CHECK
    await(end - BLOCKS);
#endif
    d_step { ring[first % BLOCKS] = first + 1; is_signalled[first % BLOCKS] = (first + 1 == end) }
    d_step { ring[(end - 1) % BLOCKS] = end; is_signalled[(end - 1) % BLOCKS] = true }
    d_step { marks[first % BLOCKS] = end; first = 0 }
#ifdef ALL_RING
    ring_doorbell()
#else
    d_step { served = (unserved == 0); unserved++ }
    do
    :: served == 0 -> break
    :: else ->
      ring_doorbell();
#ifdef NO_SECOND_LOOK
      d_step { unserved = 0; served = 0 }
#else
      d_step { unserved = unserved - served; served = unserved }
#endif
    od
#endif
  :: else -> break
  od;
  await(end);
  assert(done >= end)
}

/* It runs what a doorbell has announced, and now and then what is only in the record. */
active proctype adapter() {
end:
  do
  :: d_step {
      done < record && (done < announced || produced % 2 == 1);
      assert(ring[done % BLOCKS] == done + 1);
      if
      :: is_signalled[done % BLOCKS] ->
        assert(produced - completion_record < ENTRIES);
        cqe_end[produced % ENTRIES] = done + 1; cqe_pass[produced % ENTRIES] = 1 + produced / ENTRIES; produced++
      :: else
      fi;
      done++
    }
  od
}
