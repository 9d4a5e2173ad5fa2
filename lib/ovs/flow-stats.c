/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "ovs/flow-stats.h"

#include <sys/mman.h>

#include "ovs-thread.h"

#define HUGE_PAGE_BYTES (2u << 20)
#define PER_PAGE (HUGE_PAGE_BYTES / sizeof(struct flow_stats))
#define PER_LINE (CACHE_LINE_SIZE / sizeof(struct flow_stats))
#define NO_ID UINT32_MAX

static struct ovs_mutex mutex = OVS_ADAPTIVE_MUTEX_INITIALIZER;

/* An entry is set before any of its ids is handed out, and never changes. */
static struct flow_stats *pages[NO_ID / PER_PAGE];
static uint32_t end OVS_GUARDED_BY(mutex);      /* First id never used. */

/* The free runs of each power of 2. */
static struct spares {
    uint32_t *ids;
    size_t n, allocated;
} spares[7];
BUILD_ASSERT_DECL(FLOW_STATS_MAX_RUN == 1 << (ARRAY_SIZE(spares) - 1));

/* Returns memory that costs nothing until it is touched, and then few TLB
 * entries.  free_size_align() frees it. */
void *
spillway_reserve(size_t size)
{
    void *p = xmalloc_size_align(size, HUGE_PAGE_BYTES);

    madvise(p, size, MADV_HUGEPAGE);
    return p;
}

static int
order_of(size_t n)
{
    return log_2_ceil(MAX(n, PER_LINE));
}

static struct flow_stats *
alloc_run(struct spares *s, uint32_t size)
    OVS_EXCLUDED(mutex)
{
    struct flow_stats *run;
    uint32_t id;

    ovs_mutex_lock(&mutex);
    if (s->n) {
        id = s->ids[--s->n];
    } else {
        id = end % PER_PAGE + size > PER_PAGE ? ROUND_UP(end, PER_PAGE) : end;
        end = id + size;
        ovs_assert(id / PER_PAGE < ARRAY_SIZE(pages));
        if (!pages[id / PER_PAGE]) {
            pages[id / PER_PAGE] = spillway_reserve(HUGE_PAGE_BYTES);
        }
    }
    ovs_mutex_unlock(&mutex);

    run = &pages[id / PER_PAGE][id % PER_PAGE];
    memset(run, 0, size * sizeof *run);
    run->id = id;
    return run;
}

static void
free_run(struct spares *s, const struct flow_stats *run)
    OVS_EXCLUDED(mutex)
{
    ovs_mutex_lock(&mutex);
    if (s->n == s->allocated) {
        s->ids = x2nrealloc(s->ids, &s->allocated, sizeof *s->ids);
    }
    s->ids[s->n++] = run->id;
    ovs_mutex_unlock(&mutex);
}

/* Returns a "run": an array of 'n' sets of statistics, all zero.  'n' is at
 * most FLOW_STATS_MAX_RUN. */
struct flow_stats *
flow_stats_alloc(size_t n)
{
    return alloc_run(&spares[order_of(n)], 1u << order_of(n));
}

/* The writer must be done with 'run', which has 'n' elements. */
void
flow_stats_free(struct flow_stats *run, size_t n)
{
    free_run(&spares[order_of(n)], run);
}

/* Returns the start of a cache line, for a 'struct megaflow_use'. */
struct flow_stats *
flow_stats_alloc_megaflow(void)
{
    struct flow_stats *stats = flow_stats_alloc(1);

    stats->is_megaflows = true;
    return stats;
}

/* Adds 'stats' to 'total'. */
void
flow_stats_read(const struct flow_stats *stats_,
                struct dpif_flow_stats *total)
{
    struct flow_stats *stats = CONST_CAST(struct flow_stats *, stats_);
    long long int used;
    uint16_t flags;
    uint64_t n;

    atomic_read_relaxed(&stats->n_packets, &n);
    total->n_packets += n;
    atomic_read_relaxed(&stats->n_bytes, &n);
    total->n_bytes += n;
    atomic_read_relaxed(&stats->used, &used);
    total->used = MAX(total->used, used);
    atomic_read_relaxed(&stats->tcp_flags, &flags);
    total->tcp_flags |= flags;
}
