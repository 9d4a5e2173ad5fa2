/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "backlog/queue.h"

#include "coverage.h"
#include "dp-packet.h"
#include "ovs/spillway-hooks.h"

COVERAGE_DEFINE(backlog_rx_drop);
COVERAGE_DEFINE(backlog_tx_drop);

/* Three quarters of this hold a minimum frame and its record. */
#define BYTES_PER_PACKET 160

/* The share of a budget that is set aside, in equal parts, for its queues. */
#define RESERVE_DIVISOR 8

/* Bounds the work of one backlog_queue_expire(). */
#define MAX_EXPIRE 1024

uint64_t backlog_ns_per_cycle;

static atomic_uint64_t n_orphans[2];

/* DPDK must be initialized. */
void
backlog_clock_init(void)
{
    if (!backlog_ns_per_cycle) {
        backlog_ns_per_cycle = (UINT64_C(1000000000) << 32) / rte_get_tsc_hz();
    }
}

size_t
backlog_chunks_for_size(uint32_t size)
{
    return (DIV_ROUND_UP((size_t) size * BYTES_PER_PACKET, BACKLOG_CHUNK_SIZE)
            + BACKLOG_SPARE_CHUNKS);
}

/* Returns how many of the 'asked' packets 'pool', which may be null, is large
 * enough for. */
uint32_t
backlog_size(const struct backlog_pool *pool, uint32_t asked)
{
    size_t n = pool ? backlog_pool_n_chunks(pool) - BACKLOG_SPARE_CHUNKS : 0;

    return MIN(n * BACKLOG_CHUNK_SIZE / BYTES_PER_PACKET, asked);
}

static size_t
budget_size(const struct backlog_budget *budget)
{
    return backlog_size(budget->settings.pool, budget->settings.size);
}

/* Returns the delay, in microseconds, that those in 'bucket' are below. */
uint32_t
backlog_delay_bound(size_t bucket)
{
    static const uint32_t bounds[BACKLOG_N_DELAYS] = {
        1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10000, 20000,
        50000, 100000, 200000, 500000, 1000000, UINT32_MAX,
    };

    return bounds[bucket];
}

/* Returns the name of an 'enum backlog_drop'. */
const char *
backlog_drop_name(size_t reason)
{
    static const char *const names[BACKLOG_N_DROPS] = {
        [BACKLOG_DROP_FULL] = "full",
        [BACKLOG_DROP_OVERLOAD] = "overload",
        [BACKLOG_DROP_EXPIRED] = "expired",
        [BACKLOG_DROP_RECONFIGURE] = "reconfigure",
    };

    return names[reason];
}

/* Counts 'n' packets that were dropped as their queue, and so its counters,
 * went away.  Any thread may call this. */
void
backlog_count_orphans(bool tx, size_t n)
{
    uint64_t old;

    atomic_add_relaxed(&n_orphans[tx], n, &old);
}

uint64_t
backlog_n_orphans(bool tx)
{
    uint64_t n;

    atomic_read_relaxed(&n_orphans[tx], &n);
    return n;
}

/* Puts 'queue', with whatever it already holds, on 'budget'. */
void
backlog_budget_join(struct backlog_budget *budget, struct backlog_queue *queue)
{
    if (budget->n_queues == budget->allocated_queues) {
        budget->queues = x2nrealloc(budget->queues, &budget->allocated_queues,
                                    sizeof *budget->queues);
    }
    budget->queues[budget->n_queues++] = queue;
    queue->budget = budget;
    spillway_gauge_set(&budget->depth, spillway_gauge_level(&budget->depth)
                                       + backlog_queue_depth(queue));
}

/* Makes 'budget' forget its queues.  They keep their packets. */
void
backlog_budget_dismiss(struct backlog_budget *budget)
{
    while (budget->n_queues) {
        budget->queues[--budget->n_queues]->budget = NULL;
    }
    spillway_gauge_set(&budget->depth, 0);
}

void
backlog_budget_uninit(struct backlog_budget *budget)
{
    free(budget->queues);
}

/* Returns the number of packets that each queue can hold whatever the others
 * do. */
static size_t
guarantee(const struct backlog_budget *budget)
{
    return (budget_size(budget) / RESERVE_DIVISOR
            / (budget->n_queues + budget->n_absent));
}

/* Returns how many more packets the budget allows 'queue'. */
size_t
backlog_queue_room(const struct backlog_queue *queue)
{
    const struct backlog_budget *budget = queue->budget;
    size_t size = budget_size(budget);
    size_t guaranteed = guarantee(budget);
    size_t claimed = budget->n_absent * guaranteed;

    for (size_t i = 0; i < budget->n_queues; i++) {
        const struct backlog_queue *q = budget->queues[i];

        claimed += MAX(q->ring.n_packets, q == queue ? 0 : guaranteed);
    }
    return size - MIN(claimed, size);
}

/* Returns true if 'queue' can store one more batch, of any frames. */
bool
backlog_queue_has_memory(const struct backlog_queue *queue)
{
    const struct backlog_budget *budget = queue->budget;
    const struct backlog_pool *pool = budget->settings.pool;
    size_t n_chunks, needed;

    if (!pool || !queue->mp || queue->ring.strained) {
        return false;
    }

    n_chunks = backlog_pool_n_chunks(pool);
    if (OVS_UNLIKELY(queue->ring.bulky_bytes)) {
        /* External buffers come from DPDK's heap.  Hold no more of it that way
         * than the pool itself takes. */
        size_t bulky_bytes = 0;

        for (size_t i = 0; i < budget->n_queues; i++) {
            bulky_bytes += budget->queues[i]->ring.bulky_bytes;
        }
        if (bulky_bytes >= n_chunks * BACKLOG_CHUNK_SIZE) {
            return false;
        }
    }

    needed = backlog_ring_chunks_needed(queue->mp, NETDEV_MAX_BURST);
    if (budget->n_queues + budget->n_absent > 1
        && queue->ring.n_packets >= guarantee(budget)) {
        needed += n_chunks / RESERVE_DIVISOR;
    }
    return backlog_pool_n_free(pool) >= needed;
}

/* Returns true if 'queue' may copy frames that it could hold. */
bool
backlog_queue_has_plenty(const struct backlog_queue *queue)
{
    return backlog_ring_may_copy(queue->budget->settings.pool);
}

/* Requires backlog_queue_has_memory(). */
void
backlog_queue_push(struct backlog_queue *queue, struct rte_mbuf **mbufs,
                   size_t n, bool copy_large, uint64_t now)
{
    backlog_ring_push(&queue->ring, queue->budget->settings.pool, queue->mp,
                      mbufs, n, copy_large, backlog_stamp(now));
}

size_t
backlog_queue_pop(struct backlog_queue *queue, struct rte_mbuf **mbufs,
                  size_t max)
{
    size_t n_too_big = 0;
    size_t n;

    n = backlog_ring_pop(&queue->ring, queue->mp, mbufs, max, &n_too_big);
    backlog_queue_count_drops(queue, BACKLOG_DROP_RECONFIGURE, n_too_big);
    return n;
}

/* Records that 'n' packets leave at 'now', of which the first has 'stamp'. */
void
backlog_queue_count_delay(struct backlog_queue *queue, uint32_t stamp,
                          uint64_t now, size_t n)
{
    int32_t age = backlog_stamp(now) - stamp;
    uint32_t delay = MAX(age, 0);
    size_t i = 0;

    while (delay >= backlog_delay_bound(i)) {
        i++;
    }
    spillway_counter_add(&queue->delays[i], n);
}

void
backlog_queue_expire(struct backlog_queue *queue, uint64_t now,
                     uint32_t max_age_us)
{
    size_t n = backlog_ring_expire(&queue->ring,
                                   backlog_stamp(now) - max_age_us,
                                   MAX_EXPIRE);

    backlog_queue_count_drops(queue, BACKLOG_DROP_EXPIRED, n);
}

/* Accounts, everywhere, for 'n' packets that the caller has freed. */
void
backlog_queue_count_drops(struct backlog_queue *queue,
                          enum backlog_drop reason, size_t n)
{
    if (OVS_LIKELY(!n)) {
        return;
    }

    queue->spell_lossy = true;
    spillway_counter_add(&queue->drops[reason], n);
    if (queue->budget) {
        spillway_counter_add(&queue->budget->drops, n);
    }
    netdev_dpdk_count_backlog_drops(queue->netdev, queue->tx, n);
    if (queue->tx) {
        COVERAGE_ADD(backlog_tx_drop, n);
    } else {
        COVERAGE_ADD(backlog_rx_drop, n);
    }
}

/* Brings the gauges up to date.  Call this after changing what 'queue' holds,
 * before it can leave its budget. */
void
backlog_queue_publish(struct backlog_queue *queue)
{
    uint32_t old = spillway_gauge_level(&queue->depth);
    uint32_t depth = backlog_queue_depth(queue);
    struct backlog_budget *budget = queue->budget;

    spillway_gauge_set(&queue->depth, depth);
    if (budget) {
        spillway_gauge_set(&budget->depth,
                           spillway_gauge_level(&budget->depth) + depth - old);
    }

    queue->spell_peak = MAX(queue->spell_peak, depth);
    if (!depth) {
        if (queue->spell_peak > NETDEV_MAX_BURST && !queue->spell_lossy) {
            spillway_counter_add(&queue->bursts, 1);
        }
        queue->spell_peak = 0;
        queue->spell_lossy = false;
    }
}
