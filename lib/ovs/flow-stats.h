/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_FLOW_STATS_H
#define OVS_FLOW_STATS_H 1

/* Packet counters that lie close together, on huge pages.
 *
 * A megaflow's own counters are in the heap, a page or so from the next one's.
 * With thousands in use, each packet would wait for a page table walk.
 *
 *
 * Thread-safety
 * =============
 *
 * A set of statistics has one writer, and any thread may read it.  Any thread
 * may allocate and free.  Runs do not share cache lines. */

#include "dpif.h"
#include "ovs-atomic.h"

#define FLOW_STATS_MAX_RUN 64

struct flow_stats {
    atomic_uint64_t n_packets;
    atomic_uint64_t n_bytes;
    atomic_llong used;
    atomic_uint16_t tcp_flags;
    bool is_megaflows;          /* It is in a 'struct megaflow_use'. */
    uint32_t id;                /* In the first of a run. */
};
BUILD_ASSERT_DECL(sizeof(struct flow_stats) == 32);

struct flow_stats *flow_stats_alloc(size_t n);
void flow_stats_free(struct flow_stats *, size_t n);
struct flow_stats *flow_stats_alloc_megaflow(void);
void flow_stats_read(const struct flow_stats *,
                     struct dpif_flow_stats *);

void *spillway_reserve(size_t);

static inline ALWAYS_INLINE void
flow_stats_add(struct flow_stats *stats, uint32_t n_packets,
               uint32_t n_bytes, uint16_t tcp_flags, long long int now_ms)
{
    uint16_t flags;
    uint64_t n;

    atomic_store_relaxed(&stats->used, now_ms);
    atomic_read_relaxed(&stats->n_packets, &n);
    atomic_store_relaxed(&stats->n_packets, n + n_packets);
    atomic_read_relaxed(&stats->n_bytes, &n);
    atomic_store_relaxed(&stats->n_bytes, n + n_bytes);
    if (!__builtin_constant_p(tcp_flags) || tcp_flags) {
        atomic_read_relaxed(&stats->tcp_flags, &flags);
        atomic_store_relaxed(&stats->tcp_flags, flags | tcp_flags);
    }
}

#endif /* ovs/flow-stats.h */
