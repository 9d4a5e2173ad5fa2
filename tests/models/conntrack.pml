/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Two models of the connection tracker's lock-free parts, for Spin.  Define
 * INDEX for lib/conntrack/index.c, or TABLE for conn_publish().
 *
 * Each statement is one access to shared memory, in one order for all threads.
 * The only weaker order here is that of TABLE's stores to the index, which its
 * barrier is for.  So these do not check the code's acquires and releases.
 *
 * Each NO_* leaves a step out, and Spin must then find an error. */

#define BIT(N) (1 << (N))

#ifdef INDEX
/* Entries 1 to 3 have one hash, and a bucket has one slot, so that each entry
 * passes those before it.  The index moves from array 0 to array 1. */
#define N_BUCKETS 3
#define AT(ARRAY, I) ((ARRAY) * N_BUCKETS + (I))

bool tag[2 * N_BUCKETS];
byte passed[2 * N_BUCKETS];
byte slot[2 * N_BUCKETS];
byte newest, oldest;            /* The view. */

/* RCU, with a bit for each thread. */
byte reading, awaited;

/* What the contract speaks of. */
byte present;                   /* A bit for each entry that must be found. */
bool is_dead, is_freed;         /* Entry 1's record. */
bool is_unmapped;               /* Array 0. */

/* Starts a read-side section, and reads the view. */
inline begin() {
    d_step { reading = reading | BIT(_pid); a = newest; last = oldest }
}

inline quiesce() {
    atomic {
        reading = reading & ~BIT(_pid);
        awaited = awaited & ~BIT(_pid);
        a = 0; last = 0; i = 0; j = 0
    }
}

inline grace_period() {
    awaited = reading;
    !awaited
}

inline touch() {
    assert(a || !is_unmapped)
}

/* Adds CHANGE to the counts of the buckets before 'i'. */
inline count_passes(CHANGE) {
    do
    :: d_step {
           j < i -> touch();
           passed[AT(a, j)] = passed[AT(a, j)] + CHANGE;
           j++
       }
    :: j == i -> break
    od;
    j = 0
}

inline insert(ENTRY) {
    do
    :: d_step { tag[AT(a, i)] -> touch(); i++; assert(i < N_BUCKETS) }
#ifdef NO_CLAIM
    :: !tag[AT(a, i)] -> tag[AT(a, i)] = true; break
#else
    :: d_step { !tag[AT(a, i)] -> touch(); tag[AT(a, i)] = true }; break
#endif
    od;
#ifndef NO_PASS_COUNT
    count_passes(1);
#endif
    atomic { touch(); slot[AT(a, i)] = ENTRY; i = 0 }
}

/* conn_index_next() to its end.  If REMOVES, that is of entry 1. */
inline search(REMOVES) {
    do
    :: d_step { touch(); matches = tag[AT(a, i)]; goes_on = passed[AT(a, i)] };
       d_step {
           entry = (matches -> slot[AT(a, i)] : 0);
           found = (REMOVES -> 0 : found | BIT(entry))
       };
       if
       :: d_step {
              REMOVES && entry == 1 && slot[AT(a, i)] == 1 ->
              slot[AT(a, i)] = 0
          };
          tag[AT(a, i)] = false;
          count_passes(-1)
       :: d_step {
              !(REMOVES && entry == 1 && slot[AT(a, i)] == 1) ->
              assert(entry != 1 || !is_freed)
          }
       fi;
       atomic {
           matches = false; entry = 0;
           if
           :: goes_on && i < N_BUCKETS - 1 -> i++; goes_on = 0
           :: else ->
              i = 0; goes_on = 0;
              if
              :: a > last -> a--
              :: else -> break
              fi
           fi
       }
    od
}

#define LOCALS byte a, last, i, j, entry, found, goes_on; bool matches

/* Opens a connection, ends it, and opens another. */
active proctype reopener() {
    LOCALS;

    begin(); insert(1); present = present | BIT(1); quiesce();
    d_step {
        reading = reading | BIT(_pid); a = newest; last = oldest;
        present = present & ~BIT(1); is_dead = true
    };
    search(true); quiesce();
    begin(); insert(3); present = present | BIT(3); quiesce()
}

/* Opens a connection, and then looks for all. */
active proctype reader() {
    LOCALS;
    byte expected;

    begin(); insert(2); present = present | BIT(2); quiesce();
    atomic { begin(); expected = present };
    search(false);
    atomic {
        assert(!(expected & present & ~found));
        expected = 0; found = 0
    };
    quiesce()
}

/* May retire entry 1's record, at this point of a resize. */
inline sweep() {
    if
    :: is_dead && !is_freed ->
#ifndef NO_FINAL_REMOVAL
       d_step { a = newest; last = oldest };
       search(true);
#endif
#ifndef NO_GRACE_FOR_RECORD
       grace_period();
#endif
       is_freed = true
    :: skip
    fi
}

active proctype upkeep() {
    LOCALS;
    byte n_copied, copy;

    sweep();
    newest = 1;
#ifndef NO_GRACE_FOR_COPY
    grace_period();
#endif
    do
    :: n_copied < N_BUCKETS ->
       d_step { copy = slot[AT(0, n_copied)]; n_copied++; a = 1 };
       if
       :: copy -> insert(copy); copy = 0
       :: else
       fi;
       sweep()
    :: else -> break
    od;
    oldest = 1;
#ifndef NO_GRACE_FOR_ARRAY
    grace_period();
#endif
    is_unmapped = true;
    sweep();

    /* A removal leaves no trace. */
    timeout;
    d_step {
        for (i : 0 .. N_BUCKETS - 1) {
            a = AT(1, N_BUCKETS - 1 - i);
            assert(tag[a] == (slot[a] != 0) && passed[a] == j);
            j = j + tag[a];
            found = found | BIT(slot[a])
        };
        assert(!(present & ~found) && !(is_freed && found & BIT(1)))
    }
}
#endif /* INDEX */

#ifdef TABLE
/* Connections 0 and 1 are of one packet, with different NAT.  Connection 2 is
 * of another, and wants the port of connection 0. */
#define N_CONNS 3
#define TUPLE(ID, SIDE) ((SIDE) -> 2 + ((ID) == 1) : (ID) == 2)

mtype = { UNUSED, PENDING, LOST, LIVE, DEAD };
mtype status[N_CONNS] = UNUSED;
byte indexed[4];                /* For each tuple, a bit for each connection. */
bool has_expired;               /* Connection 0. */

inline store(SIDE) {
    indexed[TUPLE(_pid, SIDE)] = indexed[TUPLE(_pid, SIDE)] | BIT(_pid)
}

/* Makes this thread's stores visible. */
inline barrier() {
    store(0); store(1)
}

inline defeat() {
    if
#ifndef NO_DEFEAT
    :: d_step { status[rival] == PENDING -> status[rival] = LOST }
#else
    :: status[rival] == PENDING
#endif
    :: status[rival] != PENDING ->
       if
       :: status[rival] == LIVE ->
          if
          :: rival == 0 && has_expired ->
#ifndef NO_END_OF_EXPIRED
             status[0] = DEAD
#else
             skip
#endif
#ifndef NO_GIVING_WAY
          :: else -> goto lose
#else
          :: else
#endif
          fi
       :: else
       fi
    fi
}

active [N_CONNS] proctype publisher() {
    byte side, rival;

    status[_pid] = PENDING;
    for (side : 0 .. 1) {
        if
        :: store(side)
        :: skip                 /* It is still in the CPU's buffer. */
        fi
    };
#ifndef NO_BARRIER
    barrier();
#endif

    for (side : 0 .. 1) {
        for (rival : 0 .. N_CONNS - 1) {
            if
            :: rival != _pid && indexed[TUPLE(_pid, side)] & BIT(rival) ->
               defeat()
            :: else
            fi
        }
    };

    barrier();                  /* As any compare-and-swap is. */
    if
#ifndef NO_LAST_CHECK
    :: d_step { status[_pid] == PENDING -> status[_pid] = LIVE }; goto done
    :: status[_pid] != PENDING -> assert(status[_pid] == LOST)
#else
    :: status[_pid] = LIVE; goto done
#endif
    fi;

lose:
    assert(status[_pid] == PENDING || status[_pid] == LOST);
    for (side : 0 .. 1) {
        indexed[TUPLE(_pid, side)] = indexed[TUPLE(_pid, side)] & ~BIT(_pid)
    };
    status[_pid] = DEAD;
done:
    skip
}

/* Expires connection 0, or flushes it, or leaves it. */
active proctype time() {
    if
    :: status[0] == LIVE -> has_expired = true
    :: d_step { status[0] == LIVE -> status[0] = DEAD }
    :: skip
    fi
}

/* No two live connections share a tuple. */
active proctype contract() {
    assert(!(status[0] == LIVE && (status[1] == LIVE || status[2] == LIVE)))
}
#endif /* TABLE */
