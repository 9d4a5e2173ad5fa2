/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_DATAPATH_H
#define OVS_DATAPATH_H 1

/* The internals of dpif-netdev: its PMDs and their megaflows. */

#include "dpif-netdev-private.h"
#include "ovs-features.h"
#include "ovs-rcu.h"
#include "ovs/spillway-hooks.h"

/* The most megaflows that stock takes a packet through. */
#define SPILLWAY_MAX_PASSES (OVS_MAX_RECIRC_DEPTH + 1)

/* The tunnel flag that stock's pop sets for IPv4's DF bit, if any. */
#define SPILLWAY_TUNNEL_DF (OVS_HAS_POPPED_DF ? FLOW_TNL_F_DONT_FRAGMENT : 0)

static inline struct dp_netdev_flow *
spillway_megaflow_lookup(struct dp_netdev_pmd_thread *pmd, odp_port_t in_port,
                         const struct netdev_flow_key *key)
{
    struct dpcls *cls = dp_netdev_pmd_lookup_dpcls(pmd, in_port);
    struct dpcls_rule *rule = NULL;

    if (cls) {
        dpcls_lookup(cls, &key, &rule, 1, NULL);
    }
    return rule ? CONTAINER_OF(rule, struct dp_netdev_flow, cr) : NULL;
}

static inline const struct dp_netdev_actions *
spillway_megaflow_actions(const struct dp_netdev_flow *flow)
{
    return ovsrcu_get(struct dp_netdev_actions *, &flow->actions);
}

static inline void
spillway_megaflow_read_stats(struct dp_netdev_flow *flow, uint64_t *n_packets,
                             uint64_t *n_bytes)
{
    unsigned long long int n;

    atomic_read_relaxed(&flow->stats.packet_count, &n);
    *n_packets = n;
    atomic_read_relaxed(&flow->stats.byte_count, &n);
    *n_bytes = n;
}

static inline ALWAYS_INLINE void
spillway_megaflow_prefetch_stats(struct dp_netdev_flow *flow)
{
    /* They can straddle two cache lines. */
    OVS_PREFETCH_WRITE(&flow->stats.used);
    OVS_PREFETCH_WRITE(&flow->stats.tcp_flags);
}

/* Only the PMD that owns 'flow' may call this. */
static inline ALWAYS_INLINE void
spillway_megaflow_credit(struct dp_netdev_flow *flow, uint32_t n_packets,
                         uint32_t n_bytes, uint16_t tcp_flags,
                         long long int now_ms)
{
    struct dp_netdev_flow_stats *stats = &flow->stats;
    unsigned long long int n;
    uint16_t flags;

    atomic_store_relaxed(&stats->used, now_ms);
    atomic_read_relaxed(&stats->packet_count, &n);
    atomic_store_relaxed(&stats->packet_count, n + n_packets);
    atomic_read_relaxed(&stats->byte_count, &n);
    atomic_store_relaxed(&stats->byte_count, n + n_bytes);
    atomic_read_relaxed(&stats->tcp_flags, &flags);
    if (OVS_UNLIKELY(tcp_flags & ~flags)) {
        atomic_store_relaxed(&stats->tcp_flags, flags | tcp_flags);
    }
}

#endif /* ovs/datapath.h */
