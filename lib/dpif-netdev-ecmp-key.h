/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef DPIF_NETDEV_ECMP_KEY_H
#define DPIF_NETDEV_ECMP_KEY_H 1

/* The fast path's view of a packet.
 *
 * ecmp_parse() accepts a packet only if every field of the 'struct flow' that
 * the stock parser would extract is either in 'struct ecmp_key' or the same
 * for all accepted packets of its IP family.  Projecting a megaflow's mask
 * onto the key therefore loses nothing. */

#include <netinet/in.h>
#include <netinet/ip6.h>
#include <string.h>

#include "dp-packet.h"
#include "packets.h"
#include "unaligned.h"
#include "util.h"

struct flow;

/* Why a packet took the stock path: enumerator, name in reports. */
#define ECMP_MISS_REASONS                       \
    ECMP_MISS(NOT_IP, "not ip")                 \
    ECMP_MISS(VLAN_STACK, "vlan stack")         \
    ECMP_MISS(MALFORMED, "malformed")           \
    ECMP_MISS(OPTIONS, "ip options")            \
    ECMP_MISS(FRAGMENT, "fragment")             \
    ECMP_MISS(PROTOCOL, "icmp or igmp")         \
    ECMP_MISS(OFFLOAD, "offload")               \
    ECMP_MISS(NO_MEGAFLOW, "no megaflow")       \
    ECMP_MISS(ACTION, "action")                 \
    ECMP_MISS(TOO_LONG, "too long")             \
    ECMP_MISS(TOO_DEEP, "too many passes")      \
    ECMP_MISS(ORDER, "behind a miss")           \
    ECMP_MISS(FULL, "cache full")               \
    ECMP_MISS(BUSY, "flow table busy")          \
    ECMP_MISS(BACKOFF, "backoff")               \
    ECMP_MISS(HW_OFFLOAD, "hw-offload")

enum ecmp_miss {
#define ECMP_MISS(ENUM, NAME) ECMP_MISS_##ENUM,
    ECMP_MISS_REASONS
#undef ECMP_MISS
    ECMP_N_MISSES,
    ECMP_HIT = ECMP_N_MISSES
};

/* OVS overwrites a tag's drop eligible bit with VLAN_CFI and never matches on
 * it.  A spare bit of 'tcp_flags' carries it until the tag is written back. */
#define ECMP_DEI VLAN_CFI

typedef uint64_t ecmp_vector __attribute__((vector_size(16)));

/* The fields that both families have, which are all that an IPv4 packet needs
 * and all that a compiled action can change. */
union ecmp_fields {
    struct {
        struct eth_addr dl_dst;
        struct eth_addr dl_src;
        ovs_be16 vlan_tci;      /* Has VLAN_CFI set if and only if tagged. */
        ovs_be16 tcp_flags;     /* And ECMP_DEI. */
        union {
            ovs_be32 nw_src;
            ovs_be32 ipv6_label;
        };
        ovs_be32 nw_dst;
        ovs_be16 tp_src;
        ovs_be16 tp_dst;
        uint8_t nw_ttl;
        uint8_t nw_proto;
        uint8_t nw_tos;
        uint8_t dp_hash;        /* Select groups and bonds use 8 bits. */
    };
    uint64_t u64[4];
    ecmp_vector v[2];
};
BUILD_ASSERT_DECL(sizeof(union ecmp_fields) == 32);

union ecmp_addrs6 {
    struct {
        struct in6_addr src;
        struct in6_addr dst;
    };
    uint32_t u32[8];
    uint64_t u64[4];
    ecmp_vector v[2];
};
BUILD_ASSERT_DECL(sizeof(union ecmp_addrs6) == 32);

struct ecmp_key {
    union ecmp_fields f;
    union ecmp_addrs6 a6;       /* Indeterminate in an IPv4 packet's key. */
};

/* What the fast path needs of a packet that no megaflow can match on. */
struct ecmp_frame {
    uint8_t *l3;
    uint32_t untagged_size;     /* Frame size less any VLAN tag. */
    uint16_t ip_len;            /* From the IP header: excludes padding. */
    bool tagged;
    bool ipv6;
};

#define ECMP_TX_OFFLOADS (DP_PACKET_OL_TX_TCP_SEG | DP_PACKET_OL_TX_L4_MASK)

void ecmp_key_from_flow(struct ecmp_key *, const struct flow *, bool ipv6);
void ecmp_key_to_flow(const struct ecmp_key *, bool ipv6, struct flow *);
enum ecmp_miss ecmp_parse_other_l4(const uint8_t *l4, size_t l4_len, bool ipv6,
                                   union ecmp_fields *);
bool ecmp_host_pair(const struct dp_packet *, uint32_t *hash);
const char *ecmp_miss_name(enum ecmp_miss);

static inline bool
ecmp_fields_tagged(const union ecmp_fields *f)
{
    return (f->vlan_tci & htons(VLAN_CFI)) != 0;
}

static inline ALWAYS_INLINE enum ecmp_miss
ecmp_parse_l4(const uint8_t *l4, size_t l4_len, uint8_t proto, bool ipv6,
              union ecmp_fields *f)
{
    if (proto == IPPROTO_UDP) {
        if (OVS_UNLIKELY(l4_len < UDP_HEADER_LEN)) {
            return ECMP_MISS_MALFORMED;
        }
    } else if (OVS_LIKELY(proto == IPPROTO_TCP)) {
        const struct tcp_header *tcp = ALIGNED_CAST(const void *, l4);
        size_t header_len;

        if (OVS_UNLIKELY(l4_len < TCP_HEADER_LEN)) {
            return ECMP_MISS_MALFORMED;
        }
        header_len = TCP_OFFSET(tcp->tcp_ctl) * 4;
        if (OVS_UNLIKELY(header_len < TCP_HEADER_LEN || header_len > l4_len)) {
            return ECMP_MISS_MALFORMED;
        }
        f->tcp_flags |= TCP_FLAGS_BE16(tcp->tcp_ctl);
    } else {
        return ecmp_parse_other_l4(l4, l4_len, ipv6, f);
    }
    memcpy(&f->tp_src, l4, 2 * sizeof f->tp_src);
    return ECMP_HIT;
}

static inline ALWAYS_INLINE enum ecmp_miss
ecmp_parse_ipv4(const uint8_t *l3, size_t size, struct ecmp_key *key,
                struct ecmp_frame *frame)
{
    const struct ip_header *ip = ALIGNED_CAST(const void *, l3);
    size_t ip_len = ntohs(ip->ip_tot_len);
    uint8_t proto = ip->ip_proto;

    if (OVS_UNLIKELY(ip->ip_ihl_ver != IP_IHL_VER(5, 4))) {
        return (IP_IHL(ip->ip_ihl_ver) > 5 ? ECMP_MISS_OPTIONS
                                           : ECMP_MISS_MALFORMED);
    }
    if (OVS_UNLIKELY(IP_IS_FRAGMENT(ip->ip_frag_off))) {
        return ECMP_MISS_FRAGMENT;
    }

    /* No sum yields 0xffff, and it is the one value for which a single
     * checksum update can differ from stock's series of them. */
    if (OVS_UNLIKELY(ip_len > size || ip_len < IP_HEADER_LEN
                     || ip->ip_csum == OVS_BE16_MAX)) {
        return ECMP_MISS_MALFORMED;
    }

    frame->ip_len = ip_len;
    frame->ipv6 = false;
    memcpy(&key->f.nw_src, &ip->ip_src, 2 * sizeof key->f.nw_src);
    memcpy(&key->f.nw_ttl, &ip->ip_ttl, 2 * sizeof key->f.nw_ttl);
    key->f.nw_tos = ip->ip_tos;
    return ecmp_parse_l4(l3 + IP_HEADER_LEN, ip_len - IP_HEADER_LEN, proto,
                         false, &key->f);
}

static inline ALWAYS_INLINE enum ecmp_miss
ecmp_parse_ipv6(const uint8_t *l3, size_t size, struct ecmp_key *key,
                struct ecmp_frame *frame)
{
    const struct ovs_16aligned_ip6_hdr *ip = ALIGNED_CAST(const void *, l3);
    size_t l4_len = ntohs(ip->ip6_plen);
    ovs_be32 tc_flow = get_16aligned_be32(&ip->ip6_flow);
    uint8_t proto = ip->ip6_nxt;

    if (OVS_UNLIKELY(l4_len + IPV6_HEADER_LEN > size)) {
        return ECMP_MISS_MALFORMED;
    }

    frame->ip_len = l4_len + IPV6_HEADER_LEN;
    frame->ipv6 = true;
    memcpy(&key->a6, &ip->ip6_src, sizeof key->a6);
    key->f.ipv6_label = tc_flow & htonl(IPV6_LABEL_MASK);
    key->f.nw_dst = 0;
    key->f.nw_ttl = ip->ip6_hlim;
    key->f.nw_proto = proto;
    key->f.nw_tos = ntohl(tc_flow) >> 20;
    return ecmp_parse_l4(l3 + IPV6_HEADER_LEN, l4_len, proto, true, &key->f);
}

/* Fills in 'key' and 'frame' from 'packet' and returns ECMP_HIT, or returns
 * the reason to leave 'packet' to the stock path. */
static inline ALWAYS_INLINE enum ecmp_miss
ecmp_parse(const struct dp_packet *packet, struct ecmp_key *key,
           struct ecmp_frame *frame)
{
    enum { MIN_SIZE = VLAN_ETH_HEADER_LEN + IP_HEADER_LEN };
    uint8_t *l2 = (uint8_t *) dp_packet_base(packet) + __packet_data(packet);
    const struct vlan_eth_header *eth = ALIGNED_CAST(const void *, l2);
    uint8_t *l3 = l2 + ETH_HEADER_LEN;
    size_t size = dp_packet_size(packet);
    ovs_be16 type;

    if (OVS_UNLIKELY(*dp_packet_ol_flags_ptr(packet) & ECMP_TX_OFFLOADS
                     || size != packet->mbuf.data_len)) {
        return ECMP_MISS_OFFLOAD;
    }
    if (OVS_UNLIKELY(size < MIN_SIZE || !dp_packet_is_eth(packet))) {
        return ECMP_MISS_NOT_IP;
    }

    type = eth->veth_type;
    memcpy(&key->f.dl_dst, l2, 2 * ETH_ADDR_LEN);
    key->f.vlan_tci = key->f.tcp_flags = 0;
    key->f.dp_hash = 0;
    frame->tagged = false;
    if (type == htons(ETH_TYPE_VLAN_8021Q)) {
        key->f.vlan_tci = eth->veth_tci | htons(VLAN_CFI);
        key->f.tcp_flags = eth->veth_tci & htons(ECMP_DEI);
        frame->tagged = true;
        type = eth->veth_next_type;
        l3 += VLAN_HEADER_LEN;
        size -= VLAN_HEADER_LEN;
    }
    frame->l3 = l3;
    frame->untagged_size = size;

    if (OVS_LIKELY(type == htons(ETH_TYPE_IP))) {
        return ecmp_parse_ipv4(l3, size - ETH_HEADER_LEN, key, frame);
    } else if (OVS_LIKELY(type == htons(ETH_TYPE_IPV6))) {
        return ecmp_parse_ipv6(l3, size - ETH_HEADER_LEN, key, frame);
    }
    return eth_type_vlan(type) ? ECMP_MISS_VLAN_STACK : ECMP_MISS_NOT_IP;
}

#endif /* dpif-netdev-ecmp-key.h */
