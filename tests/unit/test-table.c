/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The connection table: against a plain array, and among racing threads. */

#include <config.h>
#include "test-spillway.h"

#include "check.h"
#include "conntrack/track.h"
#include "ovs-rcu.h"
#include "ovs/conntrack-versions.h"
#include "timeval.h"
#include "tracking.h"

#define N_CONNS 160000          /* Enough to grow the index and the pool. */
#define N_ZONES 3
#define N_THREADS 4

/* Lets the tracker's own thread work until CONDITION holds. */
#define WAIT_UNTIL(CONDITION)                                   \
    for (int n_waits = 0; !(CONDITION); n_waits++) {            \
        CHECK(n_waits < 6000);                                  \
        xnanosleep(10 * 1000 * 1000);                           \
    }

static struct conn_tuple
make_tuple(uint16_t zone, bool ipv6, uint32_t client, uint32_t server)
{
    struct conn_tuple tuple;

    memset(&tuple, 0, sizeof tuple);
    tuple.key.words[0] = conn_key_head(zone, IPPROTO_UDP, ipv6);
    tuple.key.src_port = htons(5000);
    tuple.key.dst_port = htons(80);
    memcpy(conn_address(&tuple, true), &client, sizeof client);
    memcpy(conn_address(&tuple, false), &server, sizeof server);
    return tuple;
}

static uint32_t
count(const struct conntrack *ct)
{
    return conn_limits_count(&ct->limits, CONN_ALL_ZONES);
}

/* Returns the records that are neither free nor an idle thread's. */
static int64_t
records_in_use(const struct conntrack *ct)
{
    const struct conn_thread *t;
    int64_t n = 0;

    CONN_POOL_FOR_EACH_SLAB (id, &ct->pool) {
        n += count_1bits(~read_relaxed(&conn_pool_slab(&ct->pool, id)->free));
    }
    THREAD_SLOTS_FOR_EACH (t, &ct->threads) {
        n -= count_1bits(t->allocator.free);
    }
    return n;
}

static bool
index_is_empty(const struct conntrack *ct)
{
    const struct conn_index_view *view = conn_index_view(&ct->index);

    for (size_t i = 0; i <= view->arrays->mask; i++) {
        if (read_relaxed(&view->arrays->at[i].tags)) {
            return false;
        }
    }
    return view->n == 1;
}

/* Nothing may be left of the connections that there have been. */
static void
flush_all(struct conntrack *ct)
{
    conntrack_flush(ct, NULL);
    CHECK_EQ(count(ct), 0);
    for (size_t zone = 0; zone < N_ZONES; zone++) {
        CHECK_EQ(conn_limits_count(&ct->limits, zone), 0);
    }
    WAIT_UNTIL(!records_in_use(ct) && index_is_empty(ct));
}

/* The model. */

struct model {
    struct conntrack *ct;
    uint32_t ids[N_CONNS];      /* 0 where there is none. */
    size_t n;
};

/* Connection 'i' has its number for a mark.  Some are IPv6, some have a label,
 * and half have NAT. */
static struct conn_info
info_of(uint32_t i)
{
    struct conn_info info = {
        .ms_left = 3600 * 1000, .mark = i, .traits = i % 2 ? CONN_SNAT : 0,
        .label.u64.hi = i % 7 ? 0 : i, .progress.step = CONN_ANSWERED,
    };

    info.tuples[0] = make_tuple(i % N_ZONES, i % 5 == 0, i, UINT32_MAX);
    info.tuples[1] = make_tuple(i % N_ZONES, i % 5 == 0, i + i % 2 * N_CONNS,
                                UINT32_MAX);
    conn_tuple_reverse(&info.tuples[1]);
    return info;
}

static void
check_one(const struct model *m, const struct conn_thread *t, uint32_t i)
{
    struct conn_info info = info_of(i);
    uint32_t id = m->ids[i];

    for (int reply = 0; reply < 2; reply++) {
        const struct conn_tuple *tuple = &info.tuples[reply];
        const struct conn_finder finder = conn_finder(t);
        uint32_t entry = id ? conn_entry(id, reply) : 0;
        bool ipv6 = conn_key_is_ipv6(&tuple->key);
        struct conn_lookup lookup;

        CHECK_EQ(conn_find(t, tuple), entry);
        conn_lookup_start(&finder, conn_tuple_hash(tuple, ipv6, &t->secret),
                          &lookup);
        conn_lookup_guess(&finder, &lookup, ipv6);
        CHECK_EQ(conn_lookup_finish(t, &lookup, tuple, ipv6), entry);
    }
    CHECK(!id || ovs_u128_equals(conn_label(t->all, &t->all[id]), info.label));
}

static void
add(struct model *m, struct conn_thread *t, uint32_t i)
{
    struct conn_info info = info_of(i);

    CHECK_EQ(conn_restore(t, &info),
             m->ids[i] ? CONN_DUPLICATE : CONN_RESTORED);
    if (!m->ids[i]) {
        m->ids[i] = conn_entry_id(conn_find(t, info.tuples));
        CHECK(m->ids[i]);
        m->n++;
    }
}

static void
forget(struct model *m, uint32_t i)
{
    m->n -= m->ids[i] != 0;
    m->ids[i] = 0;
}

/* Makes 'n' changes, of which 'percent' add, and checks others between. */
static void
churn(struct model *m, size_t n, int percent)
{
    while (n--) {
        struct conn_thread *t = conn_begin(m->ct, time_msec());
        uint32_t i = random_range(N_CONNS);

        if (random_range(100) < percent) {
            add(m, t, i);
        } else if (m->ids[i]) {
            CHECK(conn_end(t, m->ids[i]));
            CHECK(!conn_end(t, m->ids[i]));
            if (one_in(2)) {
                conn_unindex(t, m->ids[i]);
            }
            forget(m, i);
        }
        check_one(m, t, random_range(N_CONNS));
        CHECK_EQ(count(m->ct), m->n);
        if (one_in(256)) {
            ovsrcu_quiesce();
        }
    }
}

static void
check_all(const struct model *m)
{
    const struct conn_thread *t = conn_begin(m->ct, time_msec());
    size_t n = 0;

    for (uint32_t i = 0; i < N_CONNS; i++) {
        check_one(m, t, i);
    }
    for (uint16_t zone = 0; zone < N_ZONES; zone++) {
        size_t before = n;

        for (uint32_t id = 0; (id = conn_next(t, &zone, id)); n++) {
            uint32_t i = read_relaxed(&t->all[id].mark);

            CHECK(m->ids[i] == id && i % N_ZONES == zone);
        }
        CHECK_EQ(conn_limits_count(&m->ct->limits, zone), n - before);
    }
    CHECK_EQ(n, m->n);
}

static void
flush_zone(struct model *m, uint16_t zone)
{
    conntrack_flush(m->ct, &zone);
    for (uint32_t i = zone; i < N_CONNS; i += N_ZONES) {
        forget(m, i);
    }
}

/* Fills the empty 'zone' with connections that are about to expire. */
static void
expire(struct model *m, uint16_t zone)
{
    struct conn_thread *t = conn_begin(m->ct, time_msec());

    for (uint32_t i = zone; i < N_CONNS / 10; i += N_ZONES) {
        struct conn_info info = info_of(i);

        info.ms_left = random_range(300);
        CHECK_EQ(conn_restore(t, &info), CONN_RESTORED);
    }
    WAIT_UNTIL(count(m->ct) == m->n);
}

/* A new connection meets one that is live, expired or pending. */
static void
check_rivals(struct conntrack *ct)
{
    struct conn_info info = info_of(1), other = info_of(7);
    struct conn_thread *t = conn_begin(ct, time_msec());
    uint32_t id;

    CHECK_EQ(conn_restore(t, &info), CONN_RESTORED);
    other.tuples[1] = info.tuples[1];
    CHECK_EQ(conn_restore(t, &other), CONN_DUPLICATE);
    other.tuples[1] = info.tuples[0];
    CHECK_EQ(conn_restore(t, &other), CONN_DUPLICATE);
    CHECK(!conn_find(t, other.tuples));

    t = conn_begin(ct, time_msec() + info.ms_left);
    CHECK(!conn_find(t, info.tuples));
    CHECK_EQ(conn_restore(t, &info), CONN_RESTORED);
    CHECK_EQ(count(ct), 1);

    /* As if its thread had stopped before its last step. */
    id = conn_entry_id(conn_find(t, info.tuples));
    atomic_store(&t->all[id].status, CONN_PENDING);
    conn_limits_add(&ct->limits, info.tuples->key.zone, -1);
    CHECK_EQ(conn_restore(t, &other), CONN_RESTORED);
    CHECK_EQ(read_relaxed(&t->all[id].status), CONN_LOST);
    conn_discard(t, id);
}

/* The index must not grow for dead connections that all have one hash. */
static void
check_one_hash(struct conntrack *ct)
{
    struct conn_thread *t = conn_begin(ct, time_msec());
    size_t index_bytes = conn_index_bytes(&ct->index);
    struct conn_info info = info_of(2);

    for (int i = 0; i < 2 * CONN_MAX_PROBES * CONN_BUCKET_SLOTS; i++) {
        if (conn_restore(t, &info) == CONN_RESTORED) {
            conn_end(t, conn_entry_id(conn_find(t, info.tuples)));
        }
    }
    CHECK_EQ(conn_index_bytes(&ct->index), index_bytes);
}

void
test_table(void)
{
    static struct model m;
    size_t index_bytes, pool_bytes;

    m.ct = conntrack_init();

    /* A lost race for a slab's time costs one interval. */
    conntrack_set_sweep_interval(m.ct, 5000);
    index_bytes = conn_index_bytes(&m.ct->index);

    churn(&m, 2 * N_CONNS, 90);
    WAIT_UNTIL(conn_index_bytes(&m.ct->index) > index_bytes);
    check_all(&m);
    WAIT_UNTIL(conn_index_view(&m.ct->index)->n == 1);
    pool_bytes = conn_pool_bytes(&m.ct->pool);

    flush_zone(&m, 1);
    expire(&m, 1);
    check_all(&m);

    flush_zone(&m, 0);
    flush_zone(&m, 2);
    churn(&m, N_CONNS / 50, 90);
    WAIT_UNTIL((churn(&m, 20, 50),
                conn_index_bytes(&m.ct->index) == index_bytes));
    check_all(&m);

    flush_all(m.ct);
    WAIT_UNTIL(conn_pool_bytes(&m.ct->pool) < pool_bytes);
    check_rivals(m.ct);
    check_one_hash(m.ct);
    flush_all(m.ct);
    tracking_destroy(m.ct);
}

/* Races. */

#define N_PORTS 64
#define ZONE_LIMIT 40

struct race {
    struct conntrack *ct;
    struct conn_action action;
    uint32_t n_clients, server;
    long long int now;
    struct ovs_barrier start;
    atomic_uint32_t *entries;   /* What each client was first given. */
};

/* Sends a packet from each client.  All threads must be given one entry. */
static void
open_all(struct race *r)
{
    for (uint32_t i = 0; i < r->n_clients; i++) {
        struct conn_thread *t = conn_begin(r->ct, r->now);
        struct conn_packet packet = {
            .tuple = make_tuple(r->action.zone, false, i, r->server),
        };
        union conn_fields fields = { .words = { 0 } };
        struct conn_pass pass = {
            &r->action, &fields, conn_find(t, &packet.tuple), false,
        };
        enum conn_refusal refusal;

        conn_track(t, &pass, &packet, true, &refusal);
        CHECK(!pass.entry || compare_and_swap(&r->entries[i], 0, pass.entry)
              || read_relaxed(&r->entries[i]) == pass.entry);
        if (i % 1024 == 1023) {
            ovsrcu_quiesce();
        }
    }
}

static void *
racer_main(void *r_)
{
    struct race *r = r_;

    ovs_barrier_block(&r->start);
    open_all(r);
    return NULL;
}

/* Of 'n_clients', 'n_places' must get a connection, or up to 'slack' more. */
static void
race(struct race *r, const char *action, uint32_t n_clients, uint32_t n_places,
     uint32_t slack)
{
    pthread_t threads[N_THREADS];
    const struct conn_thread *t;
    uint32_t n = 0;

    r->action = tracking_action(action);
    r->n_clients = n_clients;
    r->entries = xcalloc(n_clients, sizeof *r->entries);
    r->server--;
    r->now = MAX(r->now + CONN_TICK_MS, time_msec());   /* For NAT's credit. */

    ovs_barrier_init(&r->start, N_THREADS);
    for (size_t i = 0; i < N_THREADS; i++) {
        threads[i] = ovs_thread_create("racer", racer_main, r);
    }
    for (size_t i = 0; i < N_THREADS; i++) {
        xpthread_join(threads[i], NULL);
    }
    ovs_barrier_destroy(&r->start);

    /* A place that was held for the loser of a race can still be free. */
    CHECK(count(r->ct) >= n_places / 2);
    open_all(r);

    t = conn_begin(r->ct, r->now);
    for (uint32_t id = 0; (id = conn_next(t, NULL, id)); n++) {
        for (int reply = 0; reply < 2; reply++) {
            struct conn_tuple tuple;

            conn_get_tuple(t->all, conn_entry(id, reply), false, &tuple);
            CHECK_EQ(conn_find(t, &tuple), conn_entry(id, reply));
        }
    }
    CHECK(n >= n_places && n <= n_places + slack);
    CHECK_EQ(count(r->ct), n);
    CHECK_EQ(conn_limits_count(&r->ct->limits, r->action.zone), n);
    conntrack_flush(r->ct, NULL);
    free(r->entries);
}

void
test_races(void)
{
    struct race r = { .ct = conntrack_init() };

    conntrack_set_sweep_interval(r.ct, 1000);
    zone_limit_update(r.ct, 2, ZONE_LIMIT);
    for (int i = 0; i < 20; i++) {
        race(&r, "ct(commit,zone=1,nat(src=10.0.0.9:1000-1063))", 100,
             N_PORTS, 0);
        race(&r, "ct(commit,zone=2,label=0x1)", 100, ZONE_LIMIT, 0);
    }

    /* The index grows under these.  A thread that has long been stopped may
     * pass so high a limit. */
    conntrack_set_maxconns(r.ct, N_CONNS - 1000);
    race(&r, "ct(commit)", N_CONNS, N_CONNS - 1000, N_THREADS - 1);
    race(&r, "ct(commit,nat(src=10.0.0.9))", 20000, 20000, 0);

    flush_all(r.ct);
    tracking_destroy(r.ct);
}
