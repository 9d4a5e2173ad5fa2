/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_OFFLOAD_STATES_H
#define OVS_OFFLOAD_STATES_H 1

/* ovs/offload.h, for an Open vSwitch in which each checksum is unknown, bad,
 * good or partial.  Only that file includes this. */

#define SPILLWAY_SEGMENT_SIZE_SHIFT 32
#define SPILLWAY_SEGMENT_SIZE (UINT64_MAX << SPILLWAY_SEGMENT_SIZE_SHIFT)

/* A partial checksum has both the good and the bad bit.  To test only the
 * latter is quicker, and costs a bad packet no more than some time. */
#define SPILLWAY_TX_OFFLOADS                                                \
    (SPILLWAY_SEGMENT_SIZE | DP_PACKET_OL_TUNNEL_MASK                       \
     | DP_PACKET_OL_IP_CKSUM_BAD | DP_PACKET_OL_INNER_IP_CKSUM_BAD          \
     | DP_PACKET_OL_L4_CKSUM_BAD | DP_PACKET_OL_INNER_L4_CKSUM_BAD)

static inline ALWAYS_INLINE enum spillway_checksum
spillway_packet_ip_checksum(const struct dp_packet *packet)
{
    return (dp_packet_ip_checksum_valid(packet) ? SPILLWAY_CHECKSUM_GOOD
            : dp_packet_ip_checksum_bad(packet) ? SPILLWAY_CHECKSUM_BAD
            : SPILLWAY_CHECKSUM_UNKNOWN);
}

static inline ALWAYS_INLINE enum spillway_checksum
spillway_packet_l4_checksum(const struct dp_packet *packet)
{
    return (dp_packet_l4_checksum_valid(packet) ? SPILLWAY_CHECKSUM_GOOD
            : dp_packet_l4_checksum_bad(packet) ? SPILLWAY_CHECKSUM_BAD
            : SPILLWAY_CHECKSUM_UNKNOWN);
}

static inline ALWAYS_INLINE bool
spillway_packet_is_unmarked(const struct dp_packet *packet)
{
    return !(packet->offloads & (DP_PACKET_OL_IP_CKSUM_MASK
                                 | DP_PACKET_OL_L4_CKSUM_MASK));
}

static inline ALWAYS_INLINE uint64_t
spillway_packet_flags(const struct dp_packet *packet)
{
    uint64_t segment_size = dp_packet_get_tso_segsz(packet);

    return segment_size << SPILLWAY_SEGMENT_SIZE_SHIFT | packet->offloads;
}

static inline ALWAYS_INLINE bool
spillway_packet_wants_offload(const struct dp_packet *packet)
{
    return spillway_packet_flags(packet) & SPILLWAY_TX_OFFLOADS;
}

static inline bool
spillway_packet_wants_segments(const struct dp_packet *packet)
{
    return dp_packet_get_tso_segsz(packet);
}

static inline ALWAYS_INLINE bool
spillway_packet_is_encapsulated(const struct dp_packet *packet)
{
    return dp_packet_tunnel(packet);
}

static inline ALWAYS_INLINE bool
spillway_packet_lacks_l4_checksum(const struct dp_packet *packet)
{
    return dp_packet_l4_checksum_partial(packet);
}

static inline ALWAYS_INLINE bool
spillway_packet_defers_l4(const struct dp_packet *packet,
                          uint8_t proto OVS_UNUSED)
{
    return spillway_packet_lacks_l4_checksum(packet);
}

/* The states may differ: stock's conntrack notes what it has verified, and its
 * rewrites make a good checksum partial. */
static inline bool
spillway_packet_same_offloads(const struct dp_packet *a,
                              const struct dp_packet *b)
{
    return !((spillway_packet_flags(a) ^ spillway_packet_flags(b))
             & (SPILLWAY_SEGMENT_SIZE | DP_PACKET_OL_TUNNEL_MASK
                | DP_PACKET_OL_L4_PROTO_MASK));
}

static inline ALWAYS_INLINE void
spillway_packet_mark_offloads(struct dp_packet *packet, bool ipv6 OVS_UNUSED,
                              uint8_t proto)
{
    if (proto == IPPROTO_TCP) {
        dp_packet_l4_proto_set_tcp(packet);
    } else if (proto == IPPROTO_UDP) {
        dp_packet_l4_proto_set_udp(packet);
    } else if (proto == IPPROTO_SCTP) {
        dp_packet_l4_proto_set_sctp(packet);
    }
}

static inline void
spillway_packet_complete(struct dp_packet *packet)
{
    dp_packet_ol_send_prepare(packet, 0);
}

static inline void
spillway_packet_vouch(struct dp_packet *packet, bool ip, bool l4)
{
    if (ip) {
        dp_packet_ip_checksum_set_good(packet);
    }
    if (l4) {
        dp_packet_l4_checksum_set_good(packet);
    }
}

static inline void
spillway_packet_forget_l4_checksum(struct dp_packet *packet)
{
    if (!dp_packet_l4_checksum_partial(packet)) {
        dp_packet_l4_checksum_set_unknown(packet);
    }
}

static inline void
spillway_packet_forget_rss(struct dp_packet *packet)
{
    packet->has_hash = false;
}

#endif /* ovs/offload-states.h */
