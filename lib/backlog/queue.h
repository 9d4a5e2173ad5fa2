/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef BACKLOG_QUEUE_H
#define BACKLOG_QUEUE_H 1

/* What the receive and transmit backlogs have in common: a ring with its
 * statistics, and the budget that a PMD shares among its rings.
 *
 * A budget and the queues that have joined it belong to one PMD.  The main
 * thread may read their counters and gauges at any time. */

#include <rte_cycles.h>

#include "backlog/ring.h"
#include "util/counter-list.h"

struct netdev;

/* A queue that stays busy for this long is overloaded, not in a burst. */
#define BACKLOG_BURST_NS (100 * 1000 * 1000)

enum backlog_drop {
    BACKLOG_DROP_FULL,          /* The budget had no room. */
    BACKLOG_DROP_OVERLOAD,      /* It would have waited beyond the target. */
    BACKLOG_DROP_EXPIRED,       /* It had waited too long. */
    BACKLOG_DROP_RECONFIGURE,   /* Its port changed or went away. */
    BACKLOG_N_DROPS
};

/* Delays fall below 1, 2, 5, 10, 20, ... 1,000,000 microseconds, or not. */
#define BACKLOG_N_DELAYS 20

#define BACKLOG_QUEUE_COUNTERS(X)                                             \
    X(GAUGE, depth, "depth", "Packets held.",                                 \
      .text = "depth", .metric = "backlog_depth_packets")                     \
    X(PEAK, depth, "peak", "The most packets ever held.",                     \
      .text = "peak", .metric = "backlog_peak_packets")                       \
    X(COUNTER, bursts, "bursts", "Bursts absorbed whole.",                    \
      .note = "The queue grew past one batch and emptied again, without a "   \
              "drop and without overload.",                                   \
      .text = "bursts absorbed", .metric = "backlog_bursts_total")            \
    X(ARRAY, drops, BACKLOG_N_DROPS, backlog_drop_name, "drops",              \
      "Packets dropped, by cause.",                                           \
      .note = "``full``: no room. ``overload``: it would have missed the "    \
              "delay target. ``expired``: it had waited too long. "           \
              "``reconfigure``: its port changed.",                           \
      .text = "drops")                                                        \
    X(HISTOGRAM, delays, BACKLOG_N_DELAYS, backlog_delay_bound, "delays",     \
      "Time that packets waited.",                                            \
      .note = "This histogram has ``packets`` for each ``below_us``, which "  \
              "is null in the last bucket. A batch is counted at the age "    \
              "of its oldest packet.",                                        \
      .text = "delay", .metric = "backlog_delay_seconds")

struct backlog_queue {
    struct backlog_ring ring;
    uint32_t n_aside;           /* Packets that the owner holds elsewhere. */
    struct backlog_budget *budget;  /* Null unless a PMD has the queue. */
    struct netdev *netdev;
    struct rte_mempool *mp;     /* The netdev's.  Null if it has none yet. */
    int queue_id;
    bool tx;

    /* About the time since the queue was last empty. */
    uint32_t spell_peak;
    bool spell_lossy;

    COUNTER_MEMBERS(BACKLOG_QUEUE_COUNTERS)
};

/* What the main thread gives a PMD for one direction. */
struct backlog_settings {
    struct backlog_pool *pool;  /* Null if the backlog is off. */
    uint32_t size;              /* Packets, if the pool is whole. */
    uint32_t target_us;
};

#define BACKLOG_BUDGET_COUNTERS(X)                                            \
    X(GAUGE, depth, "depth", "Packets held now.", .text = "depth")            \
    X(PEAK, depth, "peak", "The most packets ever held.", .text = "peak")     \
    X(COUNTER, drops, "drops", "Packets dropped.", .text = "drops")

struct backlog_budget {
    struct backlog_settings settings;
    struct backlog_queue **queues;
    size_t n_queues, allocated_queues;
    size_t n_absent;            /* Queues that may yet join. */
    uint64_t drain_ns;          /* Time spent in drains. */
    uint64_t shed_ns;           /* In those that shed packets. */

    COUNTER_MEMBERS(BACKLOG_BUDGET_COUNTERS)
};

void backlog_clock_init(void);
size_t backlog_chunks_for_size(uint32_t size);
uint32_t backlog_size(const struct backlog_pool *, uint32_t asked);
uint32_t backlog_delay_bound(size_t bucket);
const char *backlog_drop_name(size_t reason);

void backlog_count_orphans(bool tx, size_t n);
uint64_t backlog_n_orphans(bool tx);

void backlog_budget_join(struct backlog_budget *, struct backlog_queue *);
void backlog_budget_dismiss(struct backlog_budget *);
void backlog_budget_uninit(struct backlog_budget *);

size_t backlog_queue_room(const struct backlog_queue *);
bool backlog_queue_has_memory(const struct backlog_queue *);
bool backlog_queue_has_plenty(const struct backlog_queue *);
void backlog_queue_push(struct backlog_queue *, struct rte_mbuf **, size_t n,
                        bool copy_large, uint64_t now);
size_t backlog_queue_pop(struct backlog_queue *, struct rte_mbuf **,
                         size_t max);
void backlog_queue_count_delay(struct backlog_queue *, uint32_t stamp,
                               uint64_t now, size_t n);
void backlog_queue_expire(struct backlog_queue *, uint64_t now,
                          uint32_t max_age_us);
void backlog_queue_count_drops(struct backlog_queue *, enum backlog_drop,
                               size_t n);
void backlog_queue_publish(struct backlog_queue *);

static inline uint32_t
backlog_queue_depth(const struct backlog_queue *queue)
{
    return queue->ring.n_packets + queue->n_aside;
}

/* Has 32 fraction bits.  Set before the first pool exists. */
extern uint64_t backlog_ns_per_cycle;

/* Times are in nanoseconds, from the cycle counter. */
static inline uint64_t
backlog_time(uint64_t cycles)
{
    return ((unsigned __int128) cycles * backlog_ns_per_cycle) >> 32;
}

static inline uint64_t
backlog_now(void)
{
    return backlog_time(rte_get_tsc_cycles());
}

/* Stamps are in microseconds and wrap around. */
static inline uint32_t
backlog_stamp(uint64_t now)
{
    return now / 1000;
}

#endif /* backlog/queue.h */
