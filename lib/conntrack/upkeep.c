/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* No packet's thread wakes this one, since that would take a system call.  So
 * it polls, and more often while connections are being made.
 *
 * Each slab has a time by which it is due: when its first connection would
 * expire, or after the sweep interval, in case a timeout has been cut.  A
 * sweep reads only those slabs. */

#include <config.h>
#include "conntrack/upkeep.h"

#include "conntrack/expect.h"
#include "conntrack/hosts.h"
#include "latch.h"
#include "openvswitch/poll-loop.h"
#include "timeval.h"
#include "util/grace-period.h"

#define BUSY_POLL_MS 1
#define POLL_MS 10
#define EMPTY_POLL_MS 100
#define SWEEP_MS 200

/* The reserve lasts this long at the recent rate, within these bounds. */
#define RESERVE_MS 250
#define MIN_RESERVE (3 * CONN_BLOCK_RECORDS)
#define MAX_RESERVE (32 * CONN_BLOCK_RECORDS)

/* Spare memory waits this long for the next burst. */
#define KEEP_MS 3000

#define SLABS_PER_RUN 64        /* To sweep, before the rest has a turn. */

/* Records that are out of the index. */
struct retired {
    uint32_t *ids;
    size_t n, allocated;
};

struct conn_upkeep {
    struct conntrack *ct;
    pthread_t thread;
    struct latch exit;

    long long int needed_at;    /* When there was last no memory to spare. */
    long long int measured_at;
    uint32_t n_taken;           /* From the pool, by then. */
    size_t reserve;

    long long int next_sweep;
    uint32_t cursor;            /* The next slab, or 0 between sweeps. */
    bool has_host_limit;        /* As of the last sweep's start. */
    bool reads_all;             /* This sweep counts older connections. */

    struct retired recent, waiting;
    struct grace_period *grace; /* For 'waiting'. */
};

static void
retire(struct conn_upkeep *u, struct conn_thread *t, uint32_t id)
{
    struct retired *r = &u->recent;

    conn_unindex(t, id);
    conn_host_uncount(t, id);
    if (t->all[id].traits & CONN_HELPED) {
        conn_expectations_forget(t, id);
    }
    atomic_store_relaxed(&t->all[id].status, CONN_UNUSED);
    if (r->n == r->allocated) {
        r->ids = x2nrealloc(r->ids, &r->allocated, sizeof *r->ids);
    }
    r->ids[r->n++] = id;
}

static void
free_retired(struct conn_pool *pool, struct retired *r)
{
    for (size_t i = 0; i < r->n; i++) {
        const struct conn *conn = &pool->all[r->ids[i]];
        struct conn_helper *helper = conn_helper(pool->all, conn);
        uint32_t extra = read_relaxed(&conn->extra);

        if (helper) {
            ovs_mutex_destroy(&helper->mutex);
            free(helper);
        }
        if (extra) {
            conn_pool_free(pool, extra);
        }
        conn_pool_free(pool, r->ids[i]);
    }
    free(r->ids);
    *r = (struct retired) { .n = 0 };
}

static void
prefetch_buckets(const struct conn_thread *t, uint32_t id)
{
    bool ipv6 = conn_key_is_ipv6(&t->all[id].sides->key);
    struct conn_tuple tuples[2];

    for (int i = 0; i < 2; i++) {
        conn_get_tuple(t->all, conn_entry(id, i), ipv6, &tuples[i]);
    }
    conn_prefetch_buckets(t, tuples);
}

/* Sweeps the slab that starts at 'first'.  If 'all', each has expired. */
static void
sweep_slab(struct conn_upkeep *u, struct conn_thread *t, uint32_t first,
           bool all)
{
    struct conn_slab *slab = conn_pool_slab(&u->ct->pool, first);
    uint32_t interval = read_relaxed(&u->ct->sweep_ms) / CONN_TICK_MS;
    int32_t soonest = interval;
    uint64_t dead = 0;

    atomic_store(&slab->due, t->now + interval);
    for (uint64_t used = ~read_relaxed(&slab->free); used;
         used = zero_rightmost_1bit(used)) {
        uint32_t id = first + raw_ctz(used);
        const struct conn *conn = &t->all[id];

        if (conn_is_live(conn)) {
            int32_t left = all ? -1 : conn_ticks_left(t, conn);

            if (left >= 0) {
                soonest = MIN(soonest, left + 1);
                if (OVS_UNLIKELY(t->host_limit)) {
                    conn_host_count(t, id);
                }
                continue;
            }
            conn_end(t, id);
        }
        if (read_acquire(&conn->status) == CONN_DEAD) {
            dead |= rightmost_1bit(used);
            prefetch_buckets(t, id);
        }
    }
    conn_slab_sweep_by(slab, t->now + soonest);
    for (; dead; dead = zero_rightmost_1bit(dead)) {
        retire(u, t, first + raw_ctz(dead));
    }
}

/* Sweeps some more.  Returns true if there are slabs left. */
static bool
sweep(struct conn_upkeep *u, struct conn_thread *t)
{
    const struct conn_pool *pool = &u->ct->pool;
    size_t n = 0;

    while (n < SLABS_PER_RUN
           && (u->cursor = conn_pool_next_slab(pool, u->cursor))) {
        uint32_t due = read_relaxed(&conn_pool_slab(pool, u->cursor)->due);

        if (INT_MOD_LEQ(due, t->now) || u->reads_all) {
            sweep_slab(u, t, u->cursor, false);
            n++;
        }
        u->cursor += CONN_SLAB_RECORDS;
    }
    return u->cursor != 0;
}

static void
free_in_time(struct conn_upkeep *u)
{
    if (u->grace && grace_period_is_over(u->grace)) {
        grace_period_destroy(u->grace);
        u->grace = NULL;
        free_retired(&u->ct->pool, &u->waiting);
    }
    if (!u->grace && u->recent.n) {
        u->waiting = u->recent;
        u->recent = (struct retired) { .n = 0 };
        u->grace = grace_period_start();
    }
}

/* The reserve rises at once with the rate, and halves in about a second. */
static void
size_reserve(struct conn_upkeep *u, long long int now)
{
    uint32_t n_taken = read_relaxed(&u->ct->pool.n_taken);
    long long int elapsed = now - u->measured_at;

    if (elapsed >= POLL_MS) {
        size_t need = (n_taken - u->n_taken) * (size_t) RESERVE_MS / elapsed;

        u->reserve -= u->reserve * MIN(elapsed, 1500) / 1500;
        u->reserve = MIN(MAX(MAX(u->reserve, need), MIN_RESERVE), MAX_RESERVE);
        u->measured_at = now;
        u->n_taken = n_taken;
    }
}

/* Returns how long to wait before the next call. */
static int
run(struct conn_upkeep *u)
{
    struct conntrack *ct = u->ct;
    long long int now = time_msec();
    struct conn_thread *t = conn_begin(ct, now);
    bool starts_sweep = !u->cursor && now >= u->next_sweep;
    bool has_more;

    size_reserve(u, now);
    if (!conn_pool_balance(&ct->pool, u->reserve,
                           starts_sweep && now >= u->needed_at + KEEP_MS)) {
        u->needed_at = now;
    }
    if (starts_sweep) {
        /* Giving back a block takes its records, but not for connections. */
        u->n_taken = read_relaxed(&ct->pool.n_taken);
        u->next_sweep = now + SWEEP_MS;
        u->reads_all = t->host_limit && !u->has_host_limit;
        u->has_host_limit = t->host_limit;
        conn_expectations_run(ct);
    }
    has_more = conn_index_run(&ct->index, now);
    has_more |= (starts_sweep || u->cursor) && sweep(u, t);
    has_more |= conn_hosts_run(t, now);
    conn_events_deliver(t);
    free_in_time(u);

    return (has_more ? 0
            : u->reserve > MIN_RESERVE ? BUSY_POLL_MS
            : (u->grace || t->has_listener
               || conn_limits_count(&ct->limits, CONN_ALL_ZONES))
            ? POLL_MS : EMPTY_POLL_MS);
}

static void *
upkeep_main(void *u_)
{
    struct conn_upkeep *u = u_;

    while (!latch_is_set(&u->exit)) {
        int wait = run(u);

        if (wait) {
            poll_timer_wait(wait);
            latch_wait(&u->exit);
            poll_block();
        } else {
            ovsrcu_quiesce();
        }
    }
    return NULL;
}

struct conn_upkeep *
conn_upkeep_start(struct conntrack *ct)
{
    struct conn_upkeep *u = xzalloc(sizeof *u);

    u->ct = ct;
    u->reserve = MIN_RESERVE;
    conn_pool_balance(&ct->pool, MIN_RESERVE, false);
    latch_init(&u->exit);
    u->thread = ovs_thread_create("ct_clean", upkeep_main, u);
    return u;
}

/* Ends the thread, and then all connections.  Call conn_upkeep_destroy() after
 * a grace period. */
void
conn_upkeep_stop(struct conn_upkeep *u)
{
    struct conn_thread *t;

    latch_set(&u->exit);
    pthread_join(u->thread, NULL);
    latch_destroy(&u->exit);

    t = conn_begin(u->ct, time_msec());
    CONN_POOL_FOR_EACH_SLAB (first, &u->ct->pool) {
        sweep_slab(u, t, first, true);
    }
    conn_events_deliver(t);
}

void
conn_upkeep_destroy(struct conn_upkeep *u)
{
    free_retired(&u->ct->pool, &u->waiting);
    free_retired(&u->ct->pool, &u->recent);
    grace_period_destroy(u->grace);
    free(u);
}
