/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_DATAPATH_H
#define OVS_DATAPATH_H 1

/* The internals of dpif-netdev: its PMDs and their megaflows. */

#include "ovs-features.h"

#if OVS_HAS_PRIVATE_HEADERS
#include "dpif-netdev-private.h"
#else
#include "dpif-netdev-thread.h"
#endif

#include "odp-execute.h"
#include "ovs-rcu.h"
#include "ovs/spillway-hooks.h"
#include "ovs/flow-stats.h"

/* The most megaflows that stock takes a packet through. */
#define SPILLWAY_MAX_PASSES (OVS_MAX_RECIRC_DEPTH + 1)

/* The tunnel flag that stock's pop sets for IPv4's DF bit, if any. */
#define SPILLWAY_TUNNEL_DF (OVS_HAS_POPPED_DF ? FLOW_TNL_F_DONT_FRAGMENT : 0)

/* For a program that runs actions without a bridge. */
static inline void
spillway_actions_init(void)
{
#if OVS_HAS_ACTION_VARIANTS
    odp_execute_init();
#endif
}

static inline const struct dp_netdev_actions *
spillway_megaflow_actions(const struct dp_netdev_flow *flow)
{
    return ovsrcu_get(struct dp_netdev_actions *, &flow->actions);
}

/* Stock counts the packets that it handles, and the fast path its own here. */
struct megaflow_stats {
    struct flow_stats stats;
    struct dp_netdev_flow *flow;
};
BUILD_ASSERT_DECL(sizeof(struct megaflow_stats) <= CACHE_LINE_SIZE);

struct flow_stats *megaflow_own_stats(struct dp_netdev_flow *);

/* Returns null if 'stats' is a bucket's. */
static inline struct dp_netdev_flow *
flow_stats_megaflow(const struct flow_stats *stats)
{
    return (stats->is_megaflows
            ? CONTAINER_OF(stats, struct megaflow_stats, stats)->flow : NULL);
}

static inline struct dpif_flow_stats
spillway_megaflow_stats(struct dp_netdev_flow *flow)
{
    struct dpif_flow_stats stats = { .n_packets = 0 };
    unsigned long long int n;

    atomic_read_relaxed(&flow->stats.packet_count, &n);
    stats.n_packets = n;
    atomic_read_relaxed(&flow->stats.byte_count, &n);
    stats.n_bytes = n;
    spillway_megaflow_add_stats(flow, &stats);
    return stats;
}

struct tx_port *dp_netdev_pmd_tx_port(const struct dp_netdev_pmd_thread *,
                                      odp_port_t);
bool dp_netdev_pmd_send(struct dp_netdev_pmd_thread *, struct tx_port *,
                        struct dp_packet_batch *);

#endif /* ovs/datapath.h */
