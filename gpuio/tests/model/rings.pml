/* One pair of rings: kernels/nvme.cuh at one end and src/proxy/rings.rs at the other, with one step for each
 * load and store of host memory. Each of REQUESTS commands has to complete once, in its own slot.
 *
 * These are wrong on purpose:
 *   NO_SPARE_ENTRY  a ring has only as many entries as there are slots
 *   KEEPS_PHASE     the proxy does not turn its phase when it wraps
 */

#ifdef NO_SPARE_ENTRY
#define ENTRIES DEPTH
#else
#define ENTRIES (DEPTH + 1)
#endif

byte submissions[ENTRIES], doorbell, completions[ENTRIES];
bit phases[ENTRIES];
/* What each slot asks for, and what the back end has put there. */
byte asked[DEPTH], staged[DEPTH];

active proctype service() {
  byte free_slots[DEPTH], free = DEPTH, tail, head, sent, reaped, slot;
  bit stale_phase;
  d_step { for (slot : 0 .. DEPTH - 1) { free_slots[slot] = slot }; slot = 0 }
  do
  :: free > 0 && sent < REQUESTS ->
    do
    :: d_step {
        free--; sent++;
        asked[free_slots[free]] = sent; submissions[tail] = free_slots[free];
        tail = (tail + 1) % ENTRIES
      }
      if
      :: free > 0 && sent < REQUESTS
      :: break
      fi
    od;
    doorbell = tail
  :: d_step { free < DEPTH && phases[head] != stale_phase; slot = completions[head] }
    d_step {
      assert(asked[slot] != 0 && staged[slot] == asked[slot]);
      asked[slot] = 0; free_slots[free] = slot; free++; reaped++; slot = 0;
      head = (head + 1) % ENTRIES; stale_phase = stale_phase ^ (head == 0)
    }
  :: reaped == REQUESTS -> break
  od
}

active proctype proxy() {
  byte head, seen_tail, tail, slot;
  bit phase = 1, is_started[DEPTH];
end:
  do
  :: d_step { head == seen_tail && doorbell != seen_tail; seen_tail = doorbell }
  :: d_step {
      head != seen_tail;
      assert(!is_started[submissions[head]]);
      is_started[submissions[head]] = true; head = (head + 1) % ENTRIES
    }
  :: atomic {
      if :: is_started[0] -> slot = 0 :: is_started[1] -> slot = 1 :: is_started[DEPTH - 1] -> slot = DEPTH - 1 fi;
      is_started[slot] = false; staged[slot] = asked[slot]
    }
    d_step {
      completions[tail] = slot; phases[tail] = phase; slot = 0;
      tail = (tail + 1) % ENTRIES;
#ifndef KEEPS_PHASE
      phase = phase ^ (tail == 0)
#endif
    }
  od
}
