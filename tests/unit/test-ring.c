/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Runs each operation on a backlog ring and on an array, and compares them.
 *
 * The array does not know which frames the ring copied.  test_policy() checks
 * that choice, by counting the mbufs in use. */

#include <config.h>
#include "test-spillway.h"

#include "backlog/ring.h"
#include "check.h"
#include "dp-packet.h"
#include "mbufs.h"

#define N_STEPS 40000
#define N_QUEUES 3
#define N_MBUFS 511
#define MAX_FRAMES 2048         /* In one queue. */
#define BATCH NETDEV_MAX_BURST

struct entry {
    struct snapshot snapshot;
    uint64_t time;              /* The ring has only the low 32 bits. */
};

struct queue {
    struct backlog_ring ring;
    struct entry entries[MAX_FRAMES];   /* Circular. */
    size_t first, n;
    size_t uncopyable_bytes;
};

enum { MP_SMALL, MP_NORMAL, MP_JUMBO, N_MEMPOOLS };
static struct rte_mempool *mempools[N_MEMPOOLS];

enum { POOL_TIGHT, POOL_AMPLE, N_POOLS };
static struct backlog_pool *pools[N_POOLS];
static bool copy_large;

static struct queue queues[N_QUEUES];
static uint64_t now;

/* How often the random steps reached the rarer paths. */
static struct {
    size_t popped, too_big, starved, expired, spliced, no_chunks, strained;
} seen;

static struct entry *
model_at(struct queue *q, size_t i)
{
    return &q->entries[(q->first + i) % MAX_FRAMES];
}

static size_t
uncopyable_len(const struct entry *e)
{
    return e->snapshot.shape == SHAPE_PLAIN ? 0 : e->snapshot.len;
}

static void
model_append(struct queue *q, const struct entry *e)
{
    CHECK(q->n < MAX_FRAMES);
    *model_at(q, q->n++) = *e;
    q->uncopyable_bytes += uncopyable_len(e);
}

/* The entry returned is good until the next append. */
static const struct entry *
model_take(struct queue *q)
{
    const struct entry *e = model_at(q, 0);

    CHECK(q->n);
    q->first++;
    q->n--;
    q->uncopyable_bytes -= uncopyable_len(e);
    return e;
}

static void
compare(struct queue *q)
{
    CHECK_EQ(q->ring.n_packets, q->n);
    CHECK(q->ring.bulky_bytes >= q->uncopyable_bytes);
    CHECK(!q->ring.strained || q->ring.bulky_bytes);
    if (q->n) {
        CHECK_EQ(backlog_ring_first_stamp(&q->ring),
                 (uint32_t) model_at(q, 0)->time);
    } else {
        CHECK_EQ(q->ring.bulky_bytes, 0);
    }
}

/* A frame to push. */
struct spec {
    struct rte_mempool *mp;
    enum shape shape;
    size_t len;
    bool dynamic;
};

/* Pushes those of the 'n' frames in 'specs' for which there are mbufs, to be
 * popped into 'mp'.  Returns false if 'pool' has too few chunks. */
static bool
push(struct queue *q, struct backlog_pool *pool, struct rte_mempool *mp,
     const struct spec *specs, size_t n)
{
    size_t n_free = backlog_pool_n_free(pool);
    struct rte_mbuf *mbufs[BATCH];
    size_t n_mbufs = 0;

    if (n_free < backlog_ring_chunks_needed(mp, n)) {
        return false;
    }
    for (size_t i = 0; i < n && q->n < MAX_FRAMES; i++) {
        const struct spec *s = &specs[i];
        struct entry e = { .time = now };

        mbufs[n_mbufs] = mbuf_create(s->mp, s->shape, s->len, s->dynamic,
                                     &e.snapshot);
        if (mbufs[n_mbufs]) {
            model_append(q, &e);
            n_mbufs++;
        }
    }

    backlog_ring_push(&q->ring, pool, mp, mbufs, n_mbufs, copy_large, now);
    CHECK(n_free - backlog_pool_n_free(pool)
          <= backlog_ring_chunks_needed(mp, n_mbufs));
    compare(q);
    return true;
}

static void
push_alike(struct queue *q, struct backlog_pool *pool, struct spec spec,
           size_t n)
{
    struct spec specs[BATCH];

    for (size_t i = 0; i < n; i++) {
        specs[i] = spec;
    }
    CHECK(push(q, pool, spec.mp, specs, n));
}

static void
take_too_big(struct queue *q, struct rte_mempool *mp)
{
    const struct snapshot *s = &model_take(q)->snapshot;

    CHECK(s->shape == SHAPE_PLAIN && s->len > mempool_max_len(mp));
    seen.too_big++;
}

static size_t
pop(struct queue *q, struct rte_mempool *mp, size_t max)
{
    size_t n_free = rte_mempool_avail_count(mp);
    size_t n_before = q->n, n_too_big = 1;
    struct rte_mbuf *mbufs[BATCH];
    size_t n;

    /* The count of drops is added to, not set. */
    n = backlog_ring_pop(&q->ring, mp, mbufs, max, &n_too_big);
    n_too_big--;
    CHECK(n <= max);

    for (size_t i = 0; i < n; i++) {
        const struct snapshot *s;

        while (q->n && model_at(q, 0)->snapshot.mark
                       != mbufs[i]->hash.fdir.hi) {
            take_too_big(q, mp);
        }
        s = &model_take(q)->snapshot;
        CHECK(mbufs[i] == s->mbuf || mbufs[i]->pool == mp);
        mbuf_check_and_free(mbufs[i], s);
    }
    while (n_before - q->n < n + n_too_big) {
        take_too_big(q, mp);
    }
    compare(q);

    /* Only a want of mbufs excuses a short batch. */
    if (n < max && q->n) {
        CHECK(n_free < max);
        seen.starved++;
    }
    seen.popped += n;
    return n;
}

static void
expire(struct queue *q, uint64_t time, size_t max)
{
    size_t n = 0;

    while (n < max && q->n && model_at(q, 0)->time < time) {
        model_take(q);
        n++;
    }
    CHECK_EQ(backlog_ring_expire(&q->ring, time, max), n);
    compare(q);
    seen.expired += n;
}

static void
clear(struct queue *q)
{
    CHECK_EQ(backlog_ring_clear(&q->ring), q->n);
    q->n = q->uncopyable_bytes = 0;
    compare(q);
}

static void
splice_queues(struct queue *dst, struct queue *src)
{
    bool strained = dst->ring.strained || src->ring.strained;

    seen.spliced += dst->n && src->n;
    backlog_ring_splice(&dst->ring, &src->ring);
    while (src->n) {
        model_append(dst, model_take(src));
    }
    CHECK_EQ(dst->ring.strained, strained);
    compare(dst);
    compare(src);
}

/* Returns how many mbufs a ring keeps of a batch of 'len'-byte frames. */
static size_t
n_held(struct backlog_pool *pool, struct rte_mempool *mp, size_t len)
{
    size_t n = rte_mempool_avail_count(mp);

    push_alike(&queues[0], pool, (struct spec) { .mp = mp, .len = len },
               BATCH);
    n -= rte_mempool_avail_count(mp);
    CHECK_EQ(pop(&queues[0], mp, BATCH), BATCH);
    return n;
}

static void
test_policy(void)
{
    struct rte_mempool *mp = mempools[MP_JUMBO];
    struct backlog_pool *pool = pools[POOL_AMPLE];
    struct spec spec = { .mp = mp, .shape = SHAPE_EXTERNAL, .len = 100 };
    struct queue *q = &queues[1];

    /* Large frames are held only while their mempool is over half full. */
    CHECK_EQ(n_held(pool, mp, BACKLOG_COPY_MAX), 0);
    CHECK_EQ(n_held(pool, mp, BACKLOG_COPY_MAX + 1), BATCH);
    copy_large = true;
    CHECK_EQ(n_held(pool, mp, BACKLOG_COPY_MAX + 1), 0);
    copy_large = false;
    push_alike(q, pool, spec, 1);
    CHECK(!q->ring.strained);

    mempool_leave(mp, N_MBUFS / 2);
    CHECK_EQ(n_held(pool, mp, BACKLOG_COPY_MAX + 1), 0);
    CHECK_EQ(n_held(pool, mp, MAX_FRAME_LEN), 0);
    push_alike(q, pool, spec, 1);
    CHECK(q->ring.strained);
    clear(q);

    /* Small frames are held too once chunks are short. */
    spec = (struct spec) { .mp = mp, .len = MAX_FRAME_LEN };
    while (backlog_pool_n_free(pool) > backlog_pool_n_chunks(pool) / 4) {
        push_alike(q, pool, spec, 1);
    }
    mempool_leave(mp, N_MBUFS);
    CHECK_EQ(n_held(pool, mp, BACKLOG_COPY_MAX), BATCH);
    CHECK(!backlog_pool_try_destroy(pool));
    CHECK(!backlog_pool_grow(pool));

    /* Copies wait for an empty mempool to refill. */
    mempool_leave(mp, 0);
    CHECK_EQ(pop(q, mp, BATCH), 0);
    mempool_leave(mp, N_MBUFS);
    CHECK_EQ(pop(q, mp, BATCH), BATCH);

    /* They are dropped if they no longer fit. */
    CHECK_EQ(pop(q, mempools[MP_NORMAL], BATCH), 0);
    CHECK_EQ(q->n, 0);
}

/* Passes frames of every length through a ring, with 'n_free' mbufs to use. */
static void
test_lengths(size_t n_free)
{
    struct rte_mempool *mp = mempools[MP_JUMBO];
    struct queue *q = &queues[0];

    mempool_leave(mp, n_free);
    for (size_t len = 0; len <= MAX_FRAME_LEN; len++) {
        struct spec specs[] = {
            { .mp = mp, .len = len },
            { .mp = mp, .len = len, .dynamic = true },
        };

        CHECK(push(q, pools[POOL_AMPLE], mp, specs, ARRAY_SIZE(specs)));
        if (q->n >= BATCH || len == MAX_FRAME_LEN) {
            pop(q, mp, BATCH);
            CHECK_EQ(q->n, 0);
        }
    }
    mempool_leave(mp, N_MBUFS);
}

/* Pushes the batches that take the most chunks. */
static void
test_worst_case(struct rte_mempool *mp)
{
    struct spec spec = { mp, SHAPE_PLAIN, mempool_max_len(mp), true };

    mempool_leave(mp, N_MBUFS / 4);
    for (size_t n = 0; n <= BATCH; n++) {
        push_alike(&queues[0], pools[POOL_AMPLE], spec, n);
        push_alike(&queues[0], pools[POOL_AMPLE], spec, n);
        CHECK_EQ(pop(&queues[0], mp, n), n);
        clear(&queues[0]);
    }
    mempool_leave(mp, N_MBUFS);
}

static struct rte_mempool *
random_mempool(void)
{
    return mempools[random_range(N_MEMPOOLS)];
}

static size_t
random_len(void)
{
    switch (random_range(8)) {
    case 0:
        return random_range(MAX_FRAME_LEN + 1);
    case 1:
        return mempool_max_len(random_mempool()) - random_range(2);
    case 2:
        return mempool_max_len(mempools[random_range(MP_JUMBO)]) + 1;
    case 3:
        return random_range(66);
    default:
        return random_range(2 * BACKLOG_COPY_MAX);
    }
}

static void
random_push(struct queue *q, struct rte_mempool *mp)
{
    size_t n = one_in(2) ? BATCH : random_range(BATCH);
    bool mixed = one_in(4);
    struct spec specs[BATCH];

    for (size_t i = 0; i < n; i++) {
        specs[i].mp = mixed ? random_mempool() : mp;
        specs[i].shape = one_in(8) ? random_range(N_SHAPES) : SHAPE_PLAIN;
        specs[i].len = random_len();
        specs[i].dynamic = one_in(4);
    }
    copy_large = one_in(3);
    seen.no_chunks += !push(q, pools[random_range(N_POOLS)], mp, specs, n);
    seen.strained += q->ring.strained;
}

static void
random_step(bool filling)
{
    size_t i = random_range(N_QUEUES);
    struct rte_mempool *mp = (one_in(8) ? random_mempool()
                              : mempools[i % N_MEMPOOLS]);
    struct queue *other = &queues[random_range(N_QUEUES)];
    struct queue *q = &queues[i];
    int dice = random_range(100);

    if (dice < (filling ? 55 : 20)) {
        random_push(q, mp);
    } else if (dice < 90) {
        pop(q, mp, one_in(2) ? BATCH : random_range(BATCH));
    } else if (dice < 94) {
        uint64_t time = q->n ? model_at(q, random_range(q->n))->time : now;

        expire(q, time + random_range(3) - 1, random_range(2 * BATCH));
    } else if (dice < 96) {
        if (other != q && q->n + other->n <= MAX_FRAMES) {
            splice_queues(q, other);
        }
    } else if (dice < 99) {
        static const size_t levels[] = {
            0, BATCH / 2, N_MBUFS / 2, N_MBUFS, N_MBUFS, N_MBUFS,
        };

        mempool_leave(mp, levels[random_range(ARRAY_SIZE(levels))]);
    } else if (one_in(4)) {
        clear(q);
    }
}

static void
test_random(void)
{
    enum { EPOCH = 400 };

    memset(&seen, 0, sizeof seen);
    for (size_t step = 0; step < N_STEPS; step++) {
        /* Stamps cross a multiple of 2**31 while the rings fill. */
        if (step % EPOCH == 0) {
            for (size_t i = 0; i < N_QUEUES; i++) {
                clear(&queues[i]);
            }
            now = ((uint64_t) (step / EPOCH + 1) << 31) - EPOCH / 4;
        }
        now += random_range(3);
        random_step(step % EPOCH < EPOCH / 2);
    }

    CHECK(seen.popped > N_STEPS);
    CHECK(seen.too_big > 100);
    CHECK(seen.starved > 100);
    CHECK(seen.expired > 100);
    CHECK(seen.spliced > 100);
    CHECK(seen.no_chunks > 100);
    CHECK(seen.strained > 100);
}

/* A pool keeps the slabs that are in use, and its spare chunks. */
static void
test_shrink(void)
{
    struct backlog_pool *pool = backlog_pool_create(300, SOCKET_ID_ANY);
    struct backlog_chunk *chunks[300];
    size_t n = 0;

    for (int i = 0; i < 3000; i++) {
        size_t n_free = backlog_pool_n_free(pool);

        if (one_in(4)) {
            backlog_pool_shrink(pool);
        } else if (one_in(2)) {
            backlog_pool_grow(pool);
        }
        for (size_t j = MIN(n_free, BACKLOG_SPARE_CHUNKS); j; j--) {
            chunks[n] = backlog_pool_get(pool);
            chunks[n++]->data[0] = (uintptr_t) pool;
        }
        for (size_t j = random_range(one_in(8) ? n + 1 : MIN(n, 32) + 1); j;
             j--) {
            size_t k = random_range(n);

            CHECK_EQ(chunks[k]->data[0], (uintptr_t) pool);
            backlog_pool_put(chunks[k]);
            chunks[k] = chunks[--n];
        }
        CHECK_EQ(backlog_pool_n_free(pool) + n, backlog_pool_n_chunks(pool));
    }

    while (n) {
        backlog_pool_put(chunks[--n]);
    }
    backlog_pool_shrink(pool);
    CHECK_EQ(backlog_pool_n_chunks(pool), BACKLOG_SPARE_CHUNKS);
    CHECK(backlog_pool_try_destroy(pool));
}

void
test_ring(void)
{
    mbufs_init();
    test_shrink();
    mempools[MP_SMALL] = mempool_create(N_MBUFS, 0, 512);
    mempools[MP_NORMAL] = mempool_create(N_MBUFS, 32, 2048);
    mempools[MP_JUMBO] = mempool_create(N_MBUFS, 0, MAX_FRAME_LEN);
    pools[POOL_TIGHT] = backlog_pool_create(12, SOCKET_ID_ANY);
    pools[POOL_AMPLE] = backlog_pool_create(64, SOCKET_ID_ANY);
    CHECK(pools[POOL_TIGHT] && pools[POOL_AMPLE]);
    CHECK(backlog_pool_grow(pools[POOL_AMPLE]));
    CHECK(!backlog_pool_grow(pools[POOL_AMPLE]));

    test_policy();
    test_lengths(N_MBUFS);
    test_lengths(N_MBUFS / 4);
    for (size_t i = 0; i < N_MEMPOOLS; i++) {
        test_worst_case(mempools[i]);
    }
    test_random();

    for (size_t i = 0; i < N_QUEUES; i++) {
        clear(&queues[i]);
    }
    for (size_t i = 0; i < N_POOLS; i++) {
        CHECK_EQ(backlog_pool_n_free(pools[i]),
                 backlog_pool_n_chunks(pools[i]));
        CHECK(backlog_pool_try_destroy(pools[i]));
    }
    for (size_t i = 0; i < N_MEMPOOLS; i++) {
        mempool_destroy(mempools[i]);
    }
    mbufs_exit();
}
