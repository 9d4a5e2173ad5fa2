/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef MEGAFLOWS_MEGAFLOW_H
#define MEGAFLOWS_MEGAFLOW_H 1

/* One megaflow for all of a datapath's PMDs.
 *
 * On stock each PMD makes its own upcall for a route, and has its own megaflow
 * to be revalidated.  Here the first PMD to meet the route does that, and is
 * the megaflow's "owner".  It also lists it in an index (megaflows/index.h),
 * where the others look before they make an upcall.
 *
 * Each PMD that has packets for a megaflow, the owner too, has a "use" of it:
 * its own counters, and its compiled nodes.  So no packet writes to a line of
 * another PMD's.  Stock's path does write to the megaflow itself.  A PMD that
 * sends more than one packet that way therefore gets a "replica", which is a
 * stock megaflow of its own that no revalidator and no limit sees.
 *
 *
 * Thread-safety
 * =============
 *
 * A 'struct megaflow' and its uses last as long as their 'dp_netdev_flow'.
 * Only its PMD creates a use and counts in it.  Its 'nodes' and 'replica'
 * change under that PMD's 'flow_mutex'.  megaflows/sharing.c says how a change
 * to the megaflow reaches them. */

#include "ovs/datapath.h"
#include "ovs/flow-stats.h"
#include "util/per-pmd.h"

/* What a PMD keeps for this. */
struct pmd_megaflows {
    unsigned int index;         /* Small, and no other PMD's. */
    atomic_count n_owned;

    /* These change under its 'flow_mutex'. */
    bool shares;                /* Written by the PMD, or once it has ended. */
    bool is_replicating;        /* It is adding a replica right now. */
    atomic_count n_replicas;
    size_t n_listed;            /* Of those that it owns. */
};

/* A replica has none of these. */
struct megaflow {
    struct per_pmd uses;
    struct dp_netdev_flow *flow;
    atomic_bool is_listed;      /* In the index. */
    struct dpcls_rule rule;     /* For the index.  It must be last. */
};

struct megaflow_use {
    struct flow_stats stats;    /* But for what stock counts itself. */
    struct dp_netdev_flow *flow;
    uint32_t nodes;             /* The first in the PMD's fast path, or 0. */
    bool took_stock_path;       /* The PMD's alone. */

    /* Holds a reference, since a dead one's packets still count. */
    OVSRCU_TYPE(struct dp_netdev_flow *) replica;
};
BUILD_ASSERT_DECL(sizeof(struct megaflow_use) <= CACHE_LINE_SIZE);

void pmd_megaflows_create(struct dp_netdev_pmd_thread *);
void pmd_megaflows_destroy(struct dp_netdev_pmd_thread *);

struct megaflow *megaflow_create(struct dp_netdev_flow *);
struct megaflow_use *megaflow_use(struct dp_netdev_flow *,
                                  const struct dp_netdev_pmd_thread *);
struct dpif_flow_stats megaflow_pmd_stats(const struct dp_netdev_flow *,
                                          const struct dp_netdev_pmd_thread *);

/* Returns null if 'pmd' has had no packet for 'flow', or only as stock. */
static inline struct megaflow_use *
megaflow_find_use(const struct dp_netdev_flow *flow,
                  const struct dp_netdev_pmd_thread *pmd)
{
    return per_pmd_get(&flow->megaflow->uses, pmd->megaflows->index);
}

static inline struct dp_netdev_flow *
megaflow_use_replica(const struct megaflow_use *use)
{
    return ovsrcu_get(struct dp_netdev_flow *, &use->replica);
}

/* Returns null if 'stats' is a bucket's. */
static inline struct megaflow_use *
megaflow_use_cast(const struct flow_stats *stats)
{
    return (stats->is_megaflows
            ? CONTAINER_OF(stats, struct megaflow_use, stats) : NULL);
}

#endif /* megaflows/megaflow.h */
