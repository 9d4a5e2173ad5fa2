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
#include "ovs/flow-stats.h"
#include "ovs/megaflow-hooks.h"
#include "ovs/spillway-hooks.h"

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

/* Adds to 'total' what the stock path has counted in 'flow'. */
static inline void
dp_netdev_flow_read_stats(const struct dp_netdev_flow *flow,
                          struct dpif_flow_stats *total)
{
    struct dp_netdev_flow_stats *stats;
    unsigned long long int n;
    long long int used;
    uint16_t flags;

    stats = CONST_CAST(struct dp_netdev_flow_stats *, &flow->stats);
    atomic_read_relaxed(&stats->packet_count, &n);
    total->n_packets += n;
    atomic_read_relaxed(&stats->byte_count, &n);
    total->n_bytes += n;
    atomic_read_relaxed(&stats->used, &used);
    total->used = MAX(total->used, used);
    atomic_read_relaxed(&stats->tcp_flags, &flags);
    total->tcp_flags |= flags;
}

/* Only the PMD that has both may call this. */
static inline void
dp_netdev_flow_copy_stats(struct dp_netdev_flow *dst,
                          const struct dp_netdev_flow *src)
{
    struct dpif_flow_stats stats = { .n_packets = 0 };

    dp_netdev_flow_read_stats(src, &stats);
    atomic_store_relaxed(&dst->stats.packet_count, stats.n_packets);
    atomic_store_relaxed(&dst->stats.byte_count, stats.n_bytes);
    atomic_store_relaxed(&dst->stats.used, stats.used);
    atomic_store_relaxed(&dst->stats.tcp_flags, stats.tcp_flags);
}

struct tx_port *dp_netdev_pmd_tx_port(const struct dp_netdev_pmd_thread *,
                                      odp_port_t);
bool dp_netdev_pmd_send(struct dp_netdev_pmd_thread *, struct tx_port *,
                        struct dp_packet_batch *);

#endif /* ovs/datapath.h */
