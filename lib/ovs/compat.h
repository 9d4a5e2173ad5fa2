/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_COMPAT_H
#define OVS_COMPAT_H 1

/* Spillway's access to the internals of dpif-netdev.  Whatever differs between
 * versions of Open vSwitch belongs here. */

#include "dp-packet.h"
#include "dpif-netdev-private.h"
#include "ovs-rcu.h"
#include "ovs/spillway-hooks.h"

/* SPILLWAY_MAX_PASSES is one more than the recirculations that stock allows.
 * SPILLWAY_TX_OFFLOADS are the flags that ask a device for help.
 * SPILLWAY_CONN_NODE_OFFSET is that of a connection's last node in a table. */
#if SPILLWAY_OVS_SERIES < 305

#define SPILLWAY_MAX_PASSES 7
#define SPILLWAY_CONN_TABLE(CT, ZONE) (&(CT)->conns)
#define SPILLWAY_CONN_NODE_OFFSET offsetof(struct conn, cm_node)
#define SPILLWAY_TX_OFFLOADS \
    (DP_PACKET_OL_TX_TCP_SEG | DP_PACKET_OL_TX_L4_MASK)

static inline ALWAYS_INLINE bool
spillway_packet_is_partial(const struct dp_packet *packet OVS_UNUSED)
{
    return false;
}

static inline void
spillway_packet_complete(struct dp_packet *packet OVS_UNUSED)
{
}

static inline ALWAYS_INLINE bool
spillway_packet_can_resume(const struct dp_packet *packet)
{
    return !(*dp_packet_ol_flags_ptr(packet) & SPILLWAY_TX_OFFLOADS);
}

static inline ALWAYS_INLINE void
spillway_packet_mark_offloads(struct dp_packet *packet OVS_UNUSED,
                              bool ipv6 OVS_UNUSED, uint8_t proto OVS_UNUSED)
{
}

#else

#define SPILLWAY_MAX_PASSES 9
#define SPILLWAY_CONN_TABLE(CT, ZONE) (&(CT)->conns[ZONE])
#define SPILLWAY_CONN_NODE_OFFSET \
    offsetof(struct conn, key_node[CT_DIR_REV].cm_node)
#define SPILLWAY_TX_OFFLOADS \
    (DP_PACKET_OL_TX_TCP_SEG | DP_PACKET_OL_TX_ANY_CKSUM)

/* Returns true if the sender has left the L4 checksum unfinished, which the
 * stock parser turns into a request for offload.  Only the kernel says so
 * through 'csum_start', which in an mbuf can be left from its last use. */
static inline ALWAYS_INLINE bool
spillway_packet_is_partial(const struct dp_packet *packet)
{
    return (dp_packet_ol_l4_csum_partial(packet)
            || (packet->source != DPBUF_DPDK && packet->csum_start));
}

/* Where a device has vouched for a checksum, stock's actions only mark it as
 * out of date.  This computes those, as sending would.  The fast path updates
 * them at once instead, with the same result, so the marks stay true. */
static inline void
spillway_packet_complete(struct dp_packet *packet)
{
    dp_packet_ol_send_prepare(packet, 0);
}

/* Such marks are no obstacle in a packet that stock's actions have been run
 * on, unless they are about a header inside a tunnel. */
static inline ALWAYS_INLINE bool
spillway_packet_can_resume(const struct dp_packet *packet)
{
    return (!(*dp_packet_ol_flags_ptr(packet)
              & (DP_PACKET_OL_TX_TCP_SEG | DP_PACKET_OL_TX_OUTER_IP_CKSUM
                 | DP_PACKET_OL_TX_OUTER_UDP_CKSUM))
            && !dp_packet_hwol_is_tunnel(CONST_CAST(struct dp_packet *,
                                                    packet))
            && !spillway_packet_is_partial(packet));
}

/* Sets the flags that the stock parser would, which let stock's actions leave
 * a checksum for later. */
static inline ALWAYS_INLINE void
spillway_packet_mark_offloads(struct dp_packet *packet, bool ipv6,
                              uint8_t proto)
{
    if (ipv6) {
        dp_packet_hwol_set_tx_ipv6(packet);
    } else {
        dp_packet_hwol_set_tx_ipv4(packet);
        if (dp_packet_ip_checksum_good(packet)) {
            dp_packet_hwol_set_tx_ip_csum(packet);
        }
    }

    if (!dp_packet_l4_checksum_good(packet)) {
        return;
    } else if (proto == IPPROTO_TCP) {
        dp_packet_hwol_set_csum_tcp(packet);
    } else if (proto == IPPROTO_UDP) {
        dp_packet_hwol_set_csum_udp(packet);
    } else if (proto == IPPROTO_SCTP) {
        dp_packet_hwol_set_csum_sctp(packet);
    }
}

#endif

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

#endif /* ovs/compat.h */
