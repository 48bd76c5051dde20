/* One set of the cache, its backlog and its queue's slots: include/railgauge/gpuio/cache.cuh and
 * kernels/server.cuh, with one step for each atomic operation. rings.pml has the rings under the slots.
 *
 * Where the code tries again until a word changes, the model blocks until then, so a deadlock is an invalid
 * end state. Each write sets a bit of its own in its block, so a lost update is a missing bit.
 *
 * WAYS and DEPTH are 1 or 2. THREADS is 2 or 3, with the calls CALLS_0 and so on. FAILURES reads may fail.
 *
 * These are wrong on purpose:
 *   HOLDS_SLOT    the thread that asked for a line frees the slot, once its own wait is over
 *   IGNORES_PINS  a write-back does not wait for the threads that are in the line
 *   NO_VERSION    a replacement does not prove that the set is as it was when it looked
 *   NO_SYNC       a flush ends with its write-backs
 */

#define BLOCKS 3
#define NONE 255

#define PRESENT 1
#define LOADING 2
#define STORING 4
#define FAILED 8
#define DIRTY 16
#define OWED 32
#define AWAITED 64
#define IN_FLIGHT (LOADING | STORING)

/* A line's word is its flags, its block and its pins, which change together. */
byte flags[WAYS], block[WAYS], pins[WAYS];
#define word(w) (flags[w] | block[w] << 7 | pins[w] << 9)
#define holds(w, b) (block[w] == b && flags[w] & PRESENT)
#define is_idle(w) (pins[w] == 0 && !(flags[w] & (IN_FLIGHT | AWAITED)))
#define LAST (WAYS - 1)
#define is_cached(b) (holds(0, b) || holds(LAST, b))
#define is_storing (flags[0] & STORING || flags[LAST] & STORING)
#define can_go(w) (is_idle(w) && !(flags[w] & DIRTY && is_storing))

byte version;
byte backlog[WAYS], backlog_head, backlog_tail;
byte flushes_asked, flushed;

/* Bytes: in a line, with the block that they are of; in the drive's own cache; on its medium. */
byte data[WAYS], data_block[WAYS], stored[BLOCKS], durable[BLOCKS];
/* The writes that have returned. */
byte written[BLOCKS];

mtype = { Free, Sent, Done, Broken, Held, Prefetch, Read, Write, Overwrite };
mtype slot[DEPTH] = Free;
byte slot_line[DEPTH], staged[DEPTH], failures_left = FAILURES;
#define has_free_slot (slot[0] == Free || slot[DEPTH - 1] == Free)
#ifdef HOLDS_SLOT
byte asker[WAYS], holder[DEPTH];
#endif

inline enqueue(line) {
  d_step { place = backlog_tail; backlog_tail = (backlog_tail + 1) % WAYS }
  d_step { assert(backlog[place] == 0); backlog[place] = line + 1; place = 0 }
}

inline use(need, b) {
  d_step {
    if
    :: need == Overwrite -> data[way] = 255; data_block[way] = b
    :: need == Write -> assert(data_block[way] == b); data[way] = data[way] | 1 << (2 * _pid + calls % 2)
    :: else -> assert(data_block[way] == b && (data[way] & expected) == expected)
    fi
  }
}

inline finish(need, b) {
  if
  :: need == Overwrite -> written[b] = 255
  :: need == Write -> written[b] = written[b] | 1 << (2 * _pid + calls % 2)
  :: else
  fi;
  is_done = true
}

inline join(need, b) {
  if
  :: need == Prefetch -> is_done = true
  :: need != Prefetch && seen & FAILED ->
    d_step {
      if
      :: word(way) == seen -> flags[way] = 0; block[way] = 0; is_done = (need != Overwrite)
      :: else
      fi
    }
  :: need != Prefetch && !(seen & FAILED) && seen & IN_FLIGHT ->
    d_step {
      if
      :: (seen & (LOADING | AWAITED)) != LOADING -> waits = true
      :: else ->
        if
        :: word(way) == seen -> flags[way] = flags[way] | AWAITED; waits = true
        :: else
        fi
      fi
    }
  :: else ->
    d_step { seen = word(way); pins[way]++ }
    if
    :: (seen >> 7 & 3) != b || (seen & (PRESENT | IN_FLIGHT | FAILED)) != PRESENT -> pins[way]--
    :: else ->
      d_step { flags[way] = flags[way] & ~(seen & AWAITED) }
      d_step { flags[way] = flags[way] | (need != Read && !(seen & DIRTY) -> DIRTY : 0) }
      use(need, b);
      d_step { pins[way]--; finish(need, b) }
    fi
  fi
}

inline replace(need, b) {
  d_step { version % 2 == 0; seen_version = version }
  do
  :: d_step {
      i < WAYS;
      has_arrived = has_arrived || holds(i, b);
      storing = storing || flags[i] & STORING;
      dirty = dirty | (is_idle(i) && flags[i] & DIRTY) << i;
      clean = clean | (is_idle(i) && !(flags[i] & DIRTY)) << i;
      i++
    }
  :: d_step { i == WAYS; i = 0; dirty = (storing -> 0 : dirty); storing = false }; break
  od;
  if
  :: has_arrived
  :: !has_arrived && !(clean | dirty) -> is_full = true
  :: else ->
    if
#ifdef NO_VERSION
    :: d_step { version % 2 == 0; version++ }
#else
    :: version != seen_version
    :: d_step { version == seen_version; version++ }
#endif
      /* Any policy: each candidate may be the victim. */
      if
      :: atomic {
          dirty;
          if :: dirty & 1 -> way = 0 :: dirty >> LAST & 1 -> way = LAST fi;
          if
          :: flags[way] & DIRTY && is_idle(way) -> flags[way] = flags[way] | STORING; victim = way
          :: else
          fi;
          way = NONE; is_full = !clean
        }
      :: clean
      fi;
      atomic {
        if :: clean & 1 -> way = 0 :: clean >> LAST & 1 -> way = LAST :: else fi;
        if
        :: way != NONE && !(flags[way] & DIRTY) && is_idle(way) ->
          assert(!is_cached(b));
          block[way] = b;
          flags[way] = PRESENT | LOADING | (need == Read || need == Write -> AWAITED : 0);
#ifdef HOLDS_SLOT
          asker[way] = _pid
#endif
        :: else -> way = NONE
        fi;
        clean = 0; dirty = 0; seen_version = 0
      }
      version++;
      if
      :: way != NONE && need != Overwrite -> enqueue(way); waits = true
      :: else
      fi;
      if
      :: victim != NONE -> enqueue(victim)
      :: else
      fi;
      if
      :: way != NONE && need == Overwrite ->
        use(need, b);
        d_step { flags[way] = flags[way] ^ (LOADING | DIRTY); finish(need, b) }
      :: else
      fi
    fi
  fi
}

inline access(need, b) {
  d_step { expected = (need == Read -> written[b] : 0) }
  do
  :: do
    :: d_step { i < WAYS; if :: holds(i, b) -> way = i; seen = word(i) :: else fi; i++ }
    :: d_step { i == WAYS; i = 0 }; break
    od;
    if
    :: way != NONE -> join(need, b)
    :: else -> replace(need, b)
    fi;
    atomic {
      is_done = is_done || need == Prefetch && (waits || is_full);
      seen = 0; seen_version = 0; clean = 0; dirty = 0; has_arrived = false; victim = NONE;
      is_done || (waits -> !(holds(way, b) && flags[way] & IN_FLIGHT)
                         : !is_full || is_cached(b) || can_go(0) || can_go(LAST));
      way = NONE; waits = false; is_full = false;
      if
      :: is_done -> is_done = false; expected = 0; calls++; break
      :: else
      fi
    }
  od;
#ifdef HOLDS_SLOT
  atomic {
    for (i : 0 .. DEPTH - 1) {
      if :: need != Prefetch && holder[i] == _pid + 1 -> slot[i] = Free; holder[i] = 0 :: else fi
    }
    i = 0
  }
#endif
  skip
}

inline flush() {
  d_step { flushes_asked++; i = flushes_asked; owed_0 = written[0]; owed_1 = written[1]; owed_2 = written[2] }
  d_step {
    flushed >= i;
    assert((durable[0] & owed_0) == owed_0 && (durable[1] & owed_1) == owed_1 && (durable[2] & owed_2) == owed_2);
    i = 0; owed_0 = 0; owed_1 = 0; owed_2 = 0
  }
}

#define prefetch(b) access(Prefetch, b)
#define read(b) access(Read, b)
#define write(b) access(Write, b)
#define overwrite(b) access(Overwrite, b)

byte ended;

active [THREADS] proctype thread() {
  short seen;
  byte way = NONE, victim = NONE, i, place, seen_version, clean, dirty, expected, calls, owed_0, owed_1, owed_2;
  bool is_done, waits, is_full, has_arrived, storing;
  if
  :: _pid == 0 -> CALLS_0
  :: _pid == 1 -> CALLS_1
#if THREADS > 2
  :: _pid == 2 -> CALLS_2
#endif
  fi;
  /* The last to end closes the session, which flushes. */
  atomic { ended++; if :: ended < THREADS -> goto over :: else fi }
  flush();
over:
}

#define front (backlog[backlog_head] - 1)
#ifdef IGNORES_PINS
#define is_front_ready (backlog[backlog_head] != 0)
#else
#define is_front_ready (backlog[backlog_head] != 0 && !(flags[front] & STORING && pins[front]))
#endif

inline take_slot(line) {
  s = (slot[0] == Free -> 0 : DEPTH - 1);
  slot[s] = Sent; slot_line[s] = line
}

inline reap(s) {
  d_step {
    slot[s] == Done || slot[s] == Broken;
    i = slot_line[s];
#ifdef HOLDS_SLOT
    if :: i != NONE && flags[i] & LOADING -> holder[s] = asker[i] + 1 :: else fi;
#endif
    if
    :: i == NONE -> flushed = flushing; is_syncing = false
    :: i != NONE && flags[i] & LOADING ->
      data[i] = staged[s]; data_block[i] = (slot[s] == Done -> block[i] : NONE);
      flags[i] = flags[i] ^ (LOADING | (slot[s] == Broken -> FAILED : 0))
    :: else ->
      owed = owed - (flags[i] & OWED -> 1 : 0); is_unsynced = true;
      flags[i] = flags[i] & ~(STORING | DIRTY | OWED)
    fi;
    slot[s] = Free;
#ifdef HOLDS_SLOT
    slot[s] = (holder[s] -> Held : Free);
#endif
    slot_line[s] = 0; staged[s] = 0; i = 0
  }
}

active proctype service() {
  byte s, i, place, flushing, owed;
  bool is_unsynced, is_syncing, was_storing;
end:
  do
  :: reap(0)
  :: reap(DEPTH - 1)
  :: d_step { has_free_slot && is_front_ready; i = front }
    d_step {
      backlog[backlog_head] = 0; backlog_head = (backlog_head + 1) % WAYS;
      take_slot(i);
      staged[s] = (flags[i] & STORING -> data[i] : 0); s = 0; i = 0
    }
  :: d_step { flushing == flushed && flushes_asked != flushed; flushing = flushes_asked }
    for (i : 0 .. LAST) {
      if
      :: flags[i] & DIRTY ->
        d_step { was_storing = (flags[i] & STORING) != 0; flags[i] = flags[i] | STORING | OWED; owed++ }
        if :: !was_storing -> enqueue(i) :: else -> was_storing = false fi
      :: else
      fi
    }
    i = 0
  :: d_step {
      has_free_slot && flushing != flushed && !is_syncing && owed == 0;
#ifdef NO_SYNC
      is_unsynced = false;
#endif
      if
      :: is_unsynced -> is_unsynced = false; is_syncing = true; take_slot(NONE); s = 0
      :: else -> flushed = flushing
      fi
    }
  od
}

/* The back end, which completes commands in any order, and may fail a read. */
inline carry(s) {
  atomic {
    slot[s] == Sent;
    slot[s] = Done;
    if
    :: slot_line[s] == NONE -> durable[0] = stored[0]; durable[1] = stored[1]; durable[2] = stored[2]
    :: slot_line[s] != NONE && flags[slot_line[s]] & STORING -> stored[block[slot_line[s]]] = staged[s]
    :: slot_line[s] != NONE && flags[slot_line[s]] & LOADING ->
      if
      :: staged[s] = stored[block[slot_line[s]]]
      :: failures_left -> failures_left--; slot[s] = Broken
      fi
    fi
  }
}

active proctype proxy() {
end:
  do
  :: carry(0)
  :: carry(DEPTH - 1)
  od
}
