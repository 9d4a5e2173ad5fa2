/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/tracker.h"

atomic_bool conn_has_listener;

const char *
conn_refusal_name(size_t refusal)
{
    static const char *const names[CONN_N_REFUSALS] = {
        [CONN_TABLE_FULL] = "table full",
        [CONN_ZONE_FULL] = "zone full",
        [CONN_NAT_EXHAUSTED] = "nat exhausted",
        [CONN_HOST_FULL] = "host full",
        [CONN_FLUSHED] = "flushed",
    };

    return names[refusal];
}

COUNTER_LIST_DEFINE(conn_counter_list, struct conn_counters, CONN_COUNTERS)

struct conn_counters
conn_sum_counters(const struct conntrack *ct)
{
    const struct conn_thread *t;
    struct conn_counters sum;

    memset(&sum, 0, sizeof sum);
    THREAD_SLOTS_FOR_EACH (t, &ct->threads) {
        counter_list_add(conn_counter_list(), &sum, &t->counters);
    }
    return sum;
}

struct conn_thread *
conn_begin(struct conntrack *ct, long long int now_ms)
{
    struct conn_thread *t = thread_slots_get(&ct->threads);
    uint32_t now = now_ms / CONN_TICK_MS;

    if (now != t->now) {
        t->now = now;
        t->allocator.hint = 0;
    }
    t->now_ms = now_ms;
    t->checks_windows = read_relaxed(&ct->checks_windows);
    t->has_listener = read_relaxed(&conn_has_listener);
    t->host_limit = read_acquire(&ct->host_limit);
    t->notes_changes = read_relaxed(&ct->notes_changes);
    t->has_expectations = read_relaxed(&ct->has_expectations);
    return t;
}

static void
init_thread(void *t_, void *ct_)
{
    struct conn_thread *t = t_;
    struct conntrack *ct = ct_;

    t->ct = ct;
    t->all = ct->pool.all;
    t->secret = ct->secret;
}

void
conn_threads_init(struct conntrack *ct)
{
    thread_slots_init(&ct->threads, sizeof(struct conn_thread), init_thread,
                      ct);
}

void
conn_threads_destroy(struct conntrack *ct)
{
    struct conn_thread *t;

    THREAD_SLOTS_FOR_EACH (t, &ct->threads) {
        free_cacheline(read_acquire(&t->events));
    }
    thread_slots_destroy(&ct->threads);
}

/* Returns how many ticks 'conn' may be idle in its present state. */
uint32_t
conn_timeout(const struct conn_thread *t, const struct conn *conn)
{
    const struct conn_protocol *protocol = conn_protocol_of(&conn->sides->key);
    const uint32_t *set = t->ct->timeouts.sets[conn_timeout_set(conn)];

    return set[protocol->timeout(conn)];
}

/* Returns the ticks until 'conn' expires, which is negative once it has.
 *
 * A restored connection is a copy, and its original may have had packets that
 * the copy has yet to hear of.  So it waits for one more refresh. */
int32_t
conn_ticks_left(const struct conn_thread *t, const struct conn *conn)
{
    uint32_t timeout = conn_timeout(t, conn);

    if (OVS_UNLIKELY(conn_is_restored(conn))) {
        timeout += conn_refresh_ticks(timeout) + CONN_MIN_TIMEOUT;
    }
    return conn_last_used(conn) + timeout - t->now;
}
