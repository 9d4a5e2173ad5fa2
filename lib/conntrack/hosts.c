/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/hosts.h"

#include "random.h"

#define N_COUNTERS (1u << 20)   /* In each of two rows. */

#define N_VICTIMS 1024          /* Of one survey, in the queue at once. */
#define MAX_TRIES 8

#define MAX_SAMPLES 8192
#define HEAVY_BITS 16384
#define SLABS_PER_RUN 256

/* Scores.  An IPv6 prefix is heavier than all of its addresses only if none of
 * them has a quarter of its connections. */
#define ADDRESS_SCORE 4
#define PREFIX_SCORE 1

/* No host is heavy with fewer unanswered entries, or with a smaller part of
 * all.  Those may be streams that need no answer. */
#define MIN_CONNECTIONS 16
#define MIN_SHARE 16

/* A survey and the search that follows may read the whole table. */
#define MIN_SURVEY_MS 100
#define ENTRIES_PER_MS 3000

struct conn_hosts {
    ATOMIC(atomic_uint32_t *) counters;     /* Null until there is a limit. */

    atomic_uint64_t heaviest;               /* A host's hash, or 0. */
    atomic_uint64_t heavy[HEAVY_BITS / 64];
    atomic_uint32_t victims[2 * N_VICTIMS];
    atomic_uint32_t head, tail;

    /* The upkeep thread's. */
    long long int next_survey;
    uint32_t first_victim;      /* The place of this survey's. */
    uint32_t cursor;            /* The next slab to search, or 0. */
};

/* These are equal for IPv4, and never 0. */
struct host {
    uint64_t address, prefix;
};

static struct host
host_of_tuple(const struct conn_thread *t, const struct conn_tuple *tuple)
{
    const uint64_t *s = t->secret.words;
    bool ipv6 = conn_key_is_ipv6(&tuple->key);
    uint64_t high = ipv6 ? tuple->a6.u64[0] : (OVS_FORCE uint32_t)
                                              tuple->key.src;
    uint64_t prefix = conn_hash_mix(high ^ s[0],
                                    (2 * tuple->key.zone + ipv6) ^ s[1]);
    uint64_t address = (ipv6 ? conn_hash_mix(prefix ^ s[3],
                                             tuple->a6.u64[1] ^ s[4])
                        : prefix);

    return (struct host) { conn_hash_mix(address, s[2]) | 1,
                           conn_hash_mix(prefix, s[2]) | 1 };
}

static struct host
host_of(const struct conn_thread *t, uint32_t id)
{
    struct conn_tuple tuple = { .key.zone = 0 };

    conn_get_tuple(t->all, conn_entry(id, false),
                   conn_key_is_ipv6(&t->all[id].sides->key), &tuple);
    return host_of_tuple(t, &tuple);
}

void
conn_hosts_init(struct conntrack *ct)
{
    ct->hosts = xzalloc(sizeof *ct->hosts);
}

void
conn_hosts_destroy(struct conntrack *ct)
{
    free(read_acquire(&ct->hosts->counters));
    free(ct->hosts);
}

/* The hard limit. */

/* For the main thread. */
void
conn_hosts_set_limit(struct conntrack *ct, uint32_t limit)
{
    if (limit && !read_acquire(&ct->hosts->counters)) {
        atomic_uint32_t *counters = xmalloc(sizeof *counters * N_COUNTERS * 2);

        /* No PMD is to wait for a page. */
        explicit_bzero(counters, sizeof *counters * N_COUNTERS * 2);
        atomic_store(&ct->hosts->counters, counters);
    }
    atomic_store(&ct->host_limit, limit);
}

static atomic_uint32_t *
counter_of(const struct conn_thread *t, struct host host, uint32_t row)
{
    atomic_uint32_t *counters = read_acquire(&t->ct->hosts->counters);

    return &counters[row * N_COUNTERS
                     + (uint32_t) (host.prefix >> (4 + 32 * row))
                       % N_COUNTERS];
}

/* 't' must have a limit. */
bool
conn_host_is_full(const struct conn_thread *t, const struct conn_tuple *tuple)
{
    struct host host = host_of_tuple(t, tuple);

    for (uint32_t row = 0; row < 2; row++) {
        const atomic_uint32_t *counter = counter_of(t, host, row);

        if (read_relaxed(counter) < t->host_limit) {
            return false;
        }
    }
    return true;
}

/* Counts connection 'id' against its host, if it has not been.  Returns false
 * if that takes the host past the limit, which 't' must have. */
bool
conn_host_count(struct conn_thread *t, uint32_t id)
{
    uint16_t timeouts = read_relaxed(&t->all[id].timeouts);
    bool fits = false;
    struct host host;

    if (timeouts & CONN_IS_COUNTED) {
        return true;
    }
    atomic_store_relaxed(&t->all[id].timeouts, timeouts | CONN_IS_COUNTED);
    host = host_of(t, id);
    for (uint32_t row = 0; row < 2; row++) {
        atomic_uint32_t *counter = counter_of(t, host, row);

        fits |= fetch_and(add, counter, 1) < t->host_limit;
    }
    return fits;
}

void
conn_host_uncount(struct conn_thread *t, uint32_t id)
{
    if (OVS_UNLIKELY(read_relaxed(&t->all[id].timeouts) & CONN_IS_COUNTED)) {
        struct host host = host_of(t, id);

        for (uint32_t row = 0; row < 2; row++) {
            atomic_uint32_t *counter = counter_of(t, host, row);

            fetch_and(sub, counter, 1);
        }
    }
}

/* Eviction. */

static uint32_t
heavy_bit(uint64_t hash)
{
    return (hash >> 8) % HEAVY_BITS;
}

static bool
is_heavy(const struct conn_hosts *h, uint64_t hash)
{
    uint32_t bit = heavy_bit(hash);

    return read_relaxed(&h->heavy[bit / 64]) >> bit % 64 & 1;
}

static bool
is_unanswered(const struct conn_thread *t, uint32_t id)
{
    return conn_is_live(&t->all[id]) && !conn_is_answered(&t->all[id]);
}

static bool
is_victim(const struct conn_thread *t, uint32_t id)
{
    uint64_t heaviest = read_relaxed(&t->ct->hosts->heaviest);
    struct host host;

    if (!is_unanswered(t, id)) {
        return false;
    }
    host = host_of(t, id);
    return host.address == heaviest || host.prefix == heaviest;
}

/* Returns the id of a connection that may give way to 'newcomer', or 0. */
uint32_t
conn_hosts_pick_victim(struct conn_thread *t,
                       const struct conn_tuple *newcomer)
{
    struct host host = host_of_tuple(t, newcomer);
    struct conn_hosts *h = t->ct->hosts;

    if (is_heavy(h, host.address) || is_heavy(h, host.prefix)) {
        return 0;
    }
    for (int i = 0; i < MAX_TRIES; i++) {
        uint32_t tail = read_acquire(&h->tail), id;

        if (tail == read_acquire(&h->head)) {
            break;
        }
        id = read_relaxed(&h->victims[tail % ARRAY_SIZE(h->victims)]);
        if (compare_and_swap(&h->tail, tail, tail + 1) && is_victim(t, id)) {
            return id;
        }
    }
    return 0;
}

/* Each sample can add two hosts, so half of the slots stay free. */
struct scores {
    struct score {
        uint64_t hash;
        uint32_t score;
    } slots[4 * MAX_SAMPLES], *best;
};

static void
add_score(struct scores *s, uint64_t hash, uint32_t n)
{
    size_t i = (hash >> 32) % ARRAY_SIZE(s->slots);

    while (s->slots[i].hash && s->slots[i].hash != hash) {
        i = (i + 1) % ARRAY_SIZE(s->slots);
    }
    s->slots[i].hash = hash;
    s->slots[i].score += n;
    if (s->slots[i].score > s->best->score) {
        s->best = &s->slots[i];
    }
}

/* Scores about one in 'stride' of the records that are in use.  The gaps vary,
 * since a connection's entries in its zones come in a fixed order. */
static void
sample(const struct conn_thread *t, uint32_t stride, struct scores *s)
{
    const struct conn_pool *pool = &t->ct->pool;
    uint32_t gap = 0, n_samples = 0;

    CONN_POOL_FOR_EACH_SLAB (first, pool) {
        uint64_t used = ~read_relaxed(&conn_pool_slab(pool, first)->free);

        while (gap < count_1bits(used) && n_samples < MAX_SAMPLES) {
            uint32_t id;

            for (; gap; gap--) {
                used = zero_rightmost_1bit(used);
            }
            id = first + raw_ctz(used);
            gap = 1 + random_range(2 * stride - 1);
            if (is_unanswered(t, id)) {
                struct host host = host_of(t, id);

                add_score(s, host.address, ADDRESS_SCORE);
                if (host.prefix != host.address) {
                    add_score(s, host.prefix, PREFIX_SCORE);
                }
                n_samples++;
            }
        }
        gap -= MIN(gap, count_1bits(used));
    }
}

/* A host is heavy if it has over half the score of the heaviest. */
static void
survey(const struct conn_thread *t, uint32_t n_entries)
{
    uint32_t stride = 1 + n_entries / (MAX_SAMPLES * 3 / 4);
    uint64_t heavy[HEAVY_BITS / 64] = { 0 };
    struct scores *s = xzalloc(sizeof *s);
    struct conn_hosts *h = t->ct->hosts;
    uint32_t n_best;
    bool has_heavy;

    s->best = s->slots;
    sample(t, stride, s);
    n_best = s->best->score / ADDRESS_SCORE;
    has_heavy = n_best * stride >= MAX(MIN_CONNECTIONS, n_entries / MIN_SHARE);
    for (size_t i = 0; has_heavy && i < ARRAY_SIZE(s->slots); i++) {
        if (2 * s->slots[i].score > s->best->score) {
            uint32_t bit = heavy_bit(s->slots[i].hash);

            heavy[bit / 64] |= UINT64_C(1) << bit % 64;
        }
    }

    for (size_t i = 0; i < ARRAY_SIZE(heavy); i++) {
        atomic_store_relaxed(&h->heavy[i], heavy[i]);
    }
    atomic_store_relaxed(&h->heaviest, has_heavy ? s->best->hash : 0);
    h->cursor = has_heavy ? conn_pool_next_slab(&t->ct->pool, 0) : 0;
    h->first_victim = read_relaxed(&h->head);
    free(s);
}

/* Returns true if the queue has room for a slab's worth more. */
static bool
wants_victims(const struct conn_hosts *h)
{
    uint32_t head = read_relaxed(&h->head), tail = read_acquire(&h->tail);

    return (MIN(head - tail, head - h->first_victim) + CONN_SLAB_RECORDS
            <= N_VICTIMS
            && head - tail + CONN_SLAB_RECORDS <= ARRAY_SIZE(h->victims));
}

static void
search(const struct conn_thread *t)
{
    struct conn_hosts *h = t->ct->hosts;
    uint32_t head = read_relaxed(&h->head), tail;

    for (int i = 0; i < SLABS_PER_RUN && h->cursor && wants_victims(h); i++) {
        uint32_t end = h->cursor + CONN_SLAB_RECORDS;

        for (uint32_t id = h->cursor; id < end; id++) {
            if (is_victim(t, id)) {
                uint32_t place = head++ % ARRAY_SIZE(h->victims);

                atomic_store_relaxed(&h->victims[place], id);
            }
        }
        atomic_store(&h->head, head);
        h->cursor = conn_pool_next_slab(&t->ct->pool, end);
    }

    /* The last survey's victims stay until there are new ones. */
    do {
        tail = read_acquire(&h->tail);
    } while (head != h->first_victim && INT_MOD_LT(tail, h->first_victim)
             && !compare_and_swap(&h->tail, tail, h->first_victim));
}

/* For the upkeep thread.  Returns true if there is more to do at once. */
bool
conn_hosts_run(struct conn_thread *t, long long int now)
{
    uint32_t n = conn_limits_count(&t->ct->limits, CONN_ALL_ZONES);
    uint32_t limit = read_relaxed(&t->ct->limits.limit);
    struct conn_hosts *h = t->ct->hosts;

    if (n < MAX(limit - limit / 8, MIN_CONNECTIONS)) {
        return false;
    } else if (now >= h->next_survey && !(h->cursor && wants_victims(h))) {
        h->next_survey = now + MAX(MIN_SURVEY_MS, n / ENTRIES_PER_MS);
        survey(t, n);
    }
    search(t);
    return h->cursor && wants_victims(h);
}
