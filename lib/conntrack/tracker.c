/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/tracker.h"

static const char *
conn_refusal_name(size_t refusal)
{
    static const char *const names[CONN_N_REFUSALS] = {
        [CONN_TABLE_FULL] = "table full",
        [CONN_ZONE_FULL] = "zone full",
        [CONN_NAT_EXHAUSTED] = "nat exhausted",
    };

    return names[refusal];
}

COUNTER_LIST_DEFINE(conn_counter_list, struct conn_counters, CONN_COUNTERS)

static void
leave_thread(void *t_)
{
    struct conn_thread *t = t_;

    atomic_store(&t->is_taken, false);
}

static struct conn_thread *
take_thread(struct conntrack *ct)
{
    struct conn_thread *t = read_acquire(&ct->threads);

    while (t && !compare_and_swap(&t->is_taken, false, true)) {
        t = t->next;
    }
    if (!t) {
        t = xzalloc_cacheline(sizeof *t);
        t->ct = ct;
        t->all = ct->pool.all;
        t->secret = ct->secret;
        atomic_init(&t->is_taken, true);
        do {
            t->next = read_acquire(&ct->threads);
        } while (!compare_and_swap(&ct->threads, t->next, t));
    }
    ovsthread_setspecific(ct->thread_key, t);
    return t;
}

struct conn_thread *
conn_begin(struct conntrack *ct, long long int now_ms)
{
    struct conn_thread *t = ovsthread_getspecific(ct->thread_key);
    uint32_t now = now_ms / CONN_TICK_MS;

    t = OVS_LIKELY(t) ? t : take_thread(ct);
    if (now != t->now) {
        t->now = now;
        t->allocator.hint = 0;
    }
    t->now_ms = now_ms;
    t->checks_windows = read_relaxed(&ct->checks_windows);
    t->has_listener = read_relaxed(&ct->has_listener);
    t->has_expectations = read_relaxed(&ct->n_expectations);
    return t;
}

void
conn_finish(struct conn_thread *t)
{
    conn_limits_settle(&t->ct->limits, &t->tally);
    if (t->n_translated) {
        spillway_counter_add_shared(&t->ct->counters.n_translated,
                                    t->n_translated);
        t->n_translated = 0;
    }
}

void
conn_threads_init(struct conntrack *ct)
{
    ovsthread_key_create(&ct->thread_key, leave_thread);
}

void
conn_threads_destroy(struct conntrack *ct)
{
    struct conn_thread *t = read_acquire(&ct->threads), *next;

    ovsthread_key_delete(ct->thread_key);
    for (; t; t = next) {
        next = t->next;
        free(read_acquire(&t->events));
        free_cacheline(t);
    }
}

/* Returns the ticks until 'conn' expires, which is negative once it has. */
int32_t
conn_ticks_left(const struct conn_thread *t, const struct conn *conn)
{
    const struct conn_protocol *protocol = conn_protocol_of(&conn->sides->key);
    const uint32_t *ticks = t->ct->timeouts.sets[conn->timeouts];

    return conn_last_used(conn) + ticks[protocol->timeout(conn)] - t->now;
}
