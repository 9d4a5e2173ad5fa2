/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_TRACKER_H
#define CONNTRACK_TRACKER_H 1

/* A datapath's connection tracker, in place of Open vSwitch's own.
 * Documentation/architecture.rst says what each file here is for.
 *
 * A thread that has packets to track starts each batch with conn_begin(), and
 * does not quiesce until the batch's end. */

#include "conntrack/index.h"
#include "conntrack/limits.h"
#include "conntrack/pool.h"
#include "conntrack/protocol.h"
#include "ovs-rcu.h"
#include "util/counter-list.h"
#include "util/thread-slots.h"

/* util/counter-list.h explains the entries. */
#define CONN_COUNTERS(X)                                                      \
    X(ARRAY, refusals, CONN_N_REFUSALS, conn_refusal_name, "refused",         \
      "Packets that could not make a connection.",                            \
      .note = "The reasons are ``table full``, ``zone full``, "               \
              "``nat exhausted``, ``host full`` and ``flushed``.",            \
      .text = "refused",                                                      \
      .metric = "connections_refused_total", .label = "reason")               \
    X(COUNTER, stalls, "stalls",                                              \
      "Times that a packet's thread had to wait for the table to grow.",      \
      .note = "Another thread grows it ahead of need, so this counts only "   \
              "when that thread has been kept from running.",                 \
      .text = "stalls", .metric = "connections_stalls_total")                 \
    X(COUNTER, n_evicted, "evicted",                                          \
      "Unanswered entries of the heaviest host that made room for others.",   \
      .text = "evicted", .metric = "connections_evicted_total")               \
    X(COUNTER, n_logged, "nat_log_sent", "Events sent to the NAT log.",       \
      .text = "NAT log events sent", .metric = "nat_log_sent_total")          \
    X(COUNTER, n_unsent, "nat_log_unsent",                                    \
      "Events that could not be sent to the NAT log.",                        \
      .note = "Those that the collector's host refuses count here too.",      \
      .text = "NAT log events unsent", .metric = "nat_log_unsent_total")      \
    X(COUNTER, n_translated, NULL, "Connections ever made with NAT.")

#define CONN_MAX_REFRESH_TICKS 512

/* Each thread has its own.  conn_sum_counters() adds them up. */
struct conn_counters {
    COUNTER_MEMBERS(CONN_COUNTERS)
};

struct conntrack {
    struct conn_secret secret;
    atomic_bool checks_windows;
    atomic_uint32_t host_limit;         /* See conntrack/hosts.h. */
    atomic_bool notes_changes;          /* See conntrack/changes.h. */
    atomic_bool has_expectations;       /* See conntrack/expect.h. */
    atomic_uint32_t sweep_ms;
    struct ipf *ipf;                    /* Has the settings for fragments. */
    struct conn_expectations *expectations;
    struct conn_hosts *hosts;
    OVSRCU_TYPE(struct cmap *) barred;  /* See conntrack/barred.h. */
    const struct conn_flush_observer *observer; /* The main thread's. */

    struct thread_slots threads;        /* Of 'struct conn_thread'. */

    struct conn_upkeep *upkeep;

    struct conn_index index;
    struct conn_pool pool;
    struct conn_limits limits;
    struct conn_timeouts timeouts;
};

/* What one thread keeps.  When that ends, another may take it over. */
struct conn_thread {
    struct thread_slot slot;
    struct conntrack *ct;
    struct conn *all;                   /* Those of 'ct->pool'. */
    struct conn_secret secret;

    /* As of conn_begin(). */
    uint32_t now;                       /* In ticks. */
    uint32_t host_limit;
    long long int now_ms;
    bool checks_windows;
    bool has_listener;
    bool notes_changes;
    bool has_expectations;

    struct conn_allocator allocator;
    struct conn_counters counters;
    uint32_t search_credit, search_tick;    /* See nat.c. */
    uint32_t full_ranges[64];               /* Likewise. */
    uint32_t strays[128];                   /* See track.c. */

    ATOMIC(struct conn_event_ring *) events;
};

/* See conntrack/events.h. */
extern atomic_bool conn_has_listener;

struct conn_thread *conn_begin(struct conntrack *, long long int now_ms);

void conn_threads_init(struct conntrack *);
void conn_threads_destroy(struct conntrack *);

uint32_t conn_timeout(const struct conn_thread *, const struct conn *);
int32_t conn_ticks_left(const struct conn_thread *, const struct conn *);

const char *conn_refusal_name(size_t);
const struct counter_decl *conn_counter_list(void);
struct conn_counters conn_sum_counters(const struct conntrack *);

/* A copy of a connection can be this many ticks out of date, if 'timeout' is
 * the connection's.  It is a power of 2. */
static inline uint32_t
conn_refresh_ticks(uint32_t timeout)
{
    return MIN(1u << (log_2_floor(timeout) - 2), CONN_MAX_REFRESH_TICKS);
}

/* Returns true if 'side' has sent too lately to have expired by 'now'. */
static inline ALWAYS_INLINE bool
conn_side_is_fresh(const struct conn_side *side, uint32_t now)
{
    return now - read_relaxed(&side->used) <= CONN_MIN_TIMEOUT;
}

/* Returns true if the live connection of 'entry' has not expired. */
static inline ALWAYS_INLINE bool
conn_is_current(const struct conn_thread *t, uint32_t entry)
{
    return (OVS_LIKELY(conn_side_is_fresh(conn_side_at(t->all, entry), t->now))
            || conn_ticks_left(t, conn_at(t->all, entry)) >= 0);
}

#endif /* conntrack/tracker.h */
