/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "ovs/datapath.h"

/* Returns the statistics of 'flow', which last as long as it does.  Only its
 * PMD may call this. */
struct flow_stats *
megaflow_own_stats(struct dp_netdev_flow *flow)
{
    struct megaflow_stats *own = ovsrcu_get_protected(struct megaflow_stats *,
                                                      &flow->fast_stats);

    if (!own) {
        own = CONTAINER_OF(flow_stats_alloc_megaflow(), struct megaflow_stats,
                           stats);
        own->flow = flow;
        ovsrcu_set(&flow->fast_stats, own);
    }
    return &own->stats;
}

/* Adds to 'total' the packets of 'flow' that the fast path has taken. */
void
spillway_megaflow_add_stats(const struct dp_netdev_flow *flow,
                            struct dpif_flow_stats *total)
{
    const struct megaflow_stats *own = ovsrcu_get(struct megaflow_stats *,
                                                  &flow->fast_stats);

    if (own) {
        flow_stats_read(&own->stats, total);
    }
}

void
spillway_megaflow_free(struct dp_netdev_flow *flow)
{
    struct megaflow_stats *own = ovsrcu_get_protected(struct megaflow_stats *,
                                                      &flow->fast_stats);

    if (own) {
        flow_stats_free_megaflow(&own->stats);
    }
}
