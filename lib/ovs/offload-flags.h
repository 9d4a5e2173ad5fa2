/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_OFFLOAD_FLAGS_H
#define OVS_OFFLOAD_FLAGS_H 1

/* ovs/offload.h, for an Open vSwitch that keeps offloads in the mbuf's flags.
 * Only that file includes this. */

#if !OVS_HAS_CHECKSUM_OFFLOAD

#define SPILLWAY_TX_OFFLOADS \
    (DP_PACKET_OL_TX_TCP_SEG | DP_PACKET_OL_TX_L4_MASK)
#define SPILLWAY_IP_CHECKSUM_LATER 0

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
spillway_packet_is_encapsulated(const struct dp_packet *packet OVS_UNUSED)
{
    return false;
}

static inline ALWAYS_INLINE bool
spillway_packet_defers_l4(const struct dp_packet *packet OVS_UNUSED,
                          uint8_t proto OVS_UNUSED)
{
    return false;
}

static inline ALWAYS_INLINE void
spillway_packet_mark_offloads(struct dp_packet *packet OVS_UNUSED,
                              bool ipv6 OVS_UNUSED, uint8_t proto OVS_UNUSED)
{
}

#else

#define SPILLWAY_TX_OFFLOADS \
    (DP_PACKET_OL_TX_TCP_SEG | DP_PACKET_OL_TX_ANY_CKSUM)
#define SPILLWAY_IP_CHECKSUM_LATER DP_PACKET_OL_TX_IP_CKSUM

/* Returns true if the sender has left the L4 checksum unfinished, which the
 * stock parser turns into a request for offload.  Only the kernel says so
 * through 'csum_start', which in an mbuf can be left from its last use. */
static inline ALWAYS_INLINE bool
spillway_packet_is_partial(const struct dp_packet *packet)
{
    return (dp_packet_ol_l4_csum_partial(packet)
            || (packet->source != DPBUF_DPDK && packet->csum_start
                && packet->csum_offset));
}

static inline void
spillway_packet_complete(struct dp_packet *packet)
{
    dp_packet_ol_send_prepare(packet, 0);
}

static inline ALWAYS_INLINE bool
spillway_packet_is_encapsulated(const struct dp_packet *packet)
{
    return *dp_packet_ol_flags_ptr(packet) & (DP_PACKET_OL_TX_OUTER_IP_CKSUM
                                              | DP_PACKET_OL_TX_OUTER_UDP_CKSUM
                                              | RTE_MBUF_F_TX_TUNNEL_MASK);
}

static inline ALWAYS_INLINE bool
spillway_packet_defers_l4(const struct dp_packet *packet, uint8_t proto)
{
    return (spillway_packet_is_partial(packet)
            || (!dp_packet_l4_checksum_good(packet)
                && (proto == IPPROTO_TCP ? dp_packet_hwol_l4_is_tcp(packet)
                    : dp_packet_hwol_l4_is_udp(CONST_CAST(struct dp_packet *,
                                                          packet)))));
}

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

    if (proto != IPPROTO_TCP && proto != IPPROTO_UDP
        && proto != IPPROTO_SCTP) {
        return;
    } else if (spillway_packet_is_partial(packet)) {
        dp_packet_ol_set_l4_csum_partial(packet);
    } else if (!dp_packet_l4_checksum_good(packet)) {
        return;
    }
    *dp_packet_ol_flags_ptr(packet)
        |= (proto == IPPROTO_TCP ? DP_PACKET_OL_TX_TCP_CKSUM
            : proto == IPPROTO_UDP ? DP_PACKET_OL_TX_UDP_CKSUM
            : DP_PACKET_OL_TX_SCTP_CKSUM);
}

#endif

static inline ALWAYS_INLINE uint64_t
spillway_packet_flags(const struct dp_packet *packet)
{
    return *dp_packet_ol_flags_ptr(packet);
}

static inline ALWAYS_INLINE bool
spillway_packet_wants_offload(const struct dp_packet *packet)
{
    return (spillway_packet_flags(packet) & SPILLWAY_TX_OFFLOADS
            || spillway_packet_is_partial(packet));
}

static inline bool
spillway_packet_wants_segments(const struct dp_packet *packet)
{
    return dp_packet_hwol_is_tso(packet);
}

static inline ALWAYS_INLINE enum spillway_checksum
spillway_packet_ip_checksum(const struct dp_packet *packet)
{
    uint64_t flags = spillway_packet_flags(packet);
    uint64_t said = flags & DP_PACKET_OL_RX_IP_CKSUM_MASK;

    return (said == DP_PACKET_OL_RX_IP_CKSUM_BAD ? SPILLWAY_CHECKSUM_BAD
            : (said == DP_PACKET_OL_RX_IP_CKSUM_GOOD
               || flags & SPILLWAY_IP_CHECKSUM_LATER) ? SPILLWAY_CHECKSUM_GOOD
            : SPILLWAY_CHECKSUM_UNKNOWN);
}

static inline ALWAYS_INLINE enum spillway_checksum
spillway_packet_l4_checksum(const struct dp_packet *packet)
{
    uint64_t flags = spillway_packet_flags(packet);
    uint64_t said = flags & DP_PACKET_OL_RX_L4_CKSUM_MASK;

    return (said == DP_PACKET_OL_RX_L4_CKSUM_BAD ? SPILLWAY_CHECKSUM_BAD
            : (said == DP_PACKET_OL_RX_L4_CKSUM_GOOD
               || flags & DP_PACKET_OL_TX_L4_MASK
               || spillway_packet_is_partial(packet)) ? SPILLWAY_CHECKSUM_GOOD
            : SPILLWAY_CHECKSUM_UNKNOWN);
}

static inline ALWAYS_INLINE bool
spillway_packet_is_unmarked(const struct dp_packet *packet)
{
    return (!(spillway_packet_flags(packet)
              & (DP_PACKET_OL_RX_IP_CKSUM_MASK | DP_PACKET_OL_RX_L4_CKSUM_MASK
                 | SPILLWAY_TX_OFFLOADS | SPILLWAY_IP_CHECKSUM_LATER))
            && !spillway_packet_is_partial(packet));
}

static inline ALWAYS_INLINE bool
spillway_packet_lacks_l4_checksum(const struct dp_packet *packet)
{
    uint64_t flags = spillway_packet_flags(packet);

    return (spillway_packet_is_partial(packet)
            || (flags & DP_PACKET_OL_TX_L4_MASK
                && !(flags & DP_PACKET_OL_RX_L4_CKSUM_GOOD)));
}

static inline bool
spillway_packet_same_offloads(const struct dp_packet *a,
                              const struct dp_packet *b)
{
    return !((spillway_packet_flags(a) ^ spillway_packet_flags(b))
             & SPILLWAY_TX_OFFLOADS);
}

static inline void
spillway_packet_forget_l4_checksum(struct dp_packet *packet)
{
    if (!spillway_packet_lacks_l4_checksum(packet)) {
        *dp_packet_ol_flags_ptr(packet) &= ~(DP_PACKET_OL_RX_L4_CKSUM_MASK
                                             | DP_PACKET_OL_TX_L4_MASK);
    }
}

static inline void
spillway_packet_forget_rss(struct dp_packet *packet)
{
    *dp_packet_ol_flags_ptr(packet) &= ~DP_PACKET_OL_RSS_HASH;
}

static inline void
spillway_packet_vouch(struct dp_packet *packet, bool ip, bool l4)
{
    *dp_packet_ol_flags_ptr(packet)
        |= ((ip ? DP_PACKET_OL_RX_IP_CKSUM_GOOD : 0)
            | (l4 ? DP_PACKET_OL_RX_L4_CKSUM_GOOD : 0));
}

#endif /* ovs/offload-flags.h */
