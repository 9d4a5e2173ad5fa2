/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_KEY_H
#define FASTPATH_COMPILE_KEY_H 1

/* The fast path's view of a packet.
 *
 * fastpath_parse() accepts a packet only if every field of the 'struct flow'
 * that the stock parser would extract is either in 'struct fastpath_key' or
 * the same for all accepted packets of its IP family.  Projecting a megaflow's
 * mask onto the key therefore loses nothing. */

#include <netinet/in.h>
#include <netinet/ip6.h>
#include <string.h>

#include "dp-packet.h"
#include "fastpath/compile/vector.h"
#include "ovs/offload.h"
#include "packets.h"
#include "unaligned.h"
#include "util.h"

struct flow;

/* Why a packet took the stock path: enumerator, name in reports. */
#define FASTPATH_MISS_REASONS                   \
    FASTPATH_MISS(NOT_IP, "not ip")             \
    FASTPATH_MISS(VLAN_STACK, "vlan stack")     \
    FASTPATH_MISS(MALFORMED, "malformed")       \
    FASTPATH_MISS(OPTIONS, "ip options")        \
    FASTPATH_MISS(FRAGMENT, "fragment")         \
    FASTPATH_MISS(PROTOCOL, "icmp or igmp")     \
    FASTPATH_MISS(OFFLOAD, "offload")           \
    FASTPATH_MISS(NO_MEGAFLOW, "no megaflow")   \
    FASTPATH_MISS(ACTION, "action")             \
    FASTPATH_MISS(TOO_LONG, "too long")         \
    FASTPATH_MISS(WINDOW, "tcp window")         \
    FASTPATH_MISS(TOO_DEEP, "too many passes")  \
    FASTPATH_MISS(ORDER, "behind a miss")       \
    FASTPATH_MISS(FULL, "cache full")           \
    FASTPATH_MISS(BUSY, "flow table busy")      \
    FASTPATH_MISS(BACKOFF, "backoff")           \
    FASTPATH_MISS(HW_OFFLOAD, "hw-offload")

enum fastpath_miss {
#define FASTPATH_MISS(ENUM, NAME) FASTPATH_MISS_##ENUM,
    FASTPATH_MISS_REASONS
#undef FASTPATH_MISS
    FASTPATH_N_MISSES,
    FASTPATH_HIT = FASTPATH_N_MISSES
};

/* OVS overwrites a tag's drop eligible bit with VLAN_CFI and never matches on
 * it.  A spare bit of 'tcp_flags' carries it until the tag is written back. */
#define FASTPATH_DEI VLAN_CFI

/* The fields that both families have, which are all that an IPv4 packet needs
 * and all that a compiled action can change.  The halves are laid out like
 * bytes 0 to 15 and 22 to 37 of an untagged IPv4 frame. */
union fastpath_fields {
    struct {
        struct eth_addr dl_dst;
        struct eth_addr dl_src;
        ovs_be16 vlan_tci;      /* Has VLAN_CFI set if and only if tagged. */
        uint8_t dp_hash;        /* Select groups and bonds use 8 bits. */
        uint8_t nw_tos;

        uint8_t nw_ttl;
        uint8_t nw_proto;
        ovs_be16 tcp_flags;     /* And FASTPATH_DEI. */
        union {
            ovs_be32 nw_src;
            ovs_be32 ipv6_label;
        };
        ovs_be32 nw_dst;
        ovs_be16 tp_src;        /* Or ICMP's type. */
        ovs_be16 tp_dst;        /* Or its code. */
    };
    uint64_t u64[4];
    fastpath_u32x4 halves[2];
    fastpath_u32x8 v;
};
BUILD_ASSERT_DECL(sizeof(union fastpath_fields) == 32);

union fastpath_addrs6 {
    struct {
        struct in6_addr src;
        struct in6_addr dst;
    };
    uint32_t u32[8];
    uint64_t u64[4];
    fastpath_u32x4 halves[2];
    fastpath_u32x8 v;
};
BUILD_ASSERT_DECL(sizeof(union fastpath_addrs6) == 32);

struct fastpath_key {
    union fastpath_fields f;
    union fastpath_addrs6 a6;   /* Indeterminate in an IPv4 packet's key. */
};

/* What the fast path needs of a packet that no megaflow can match on. */
struct fastpath_frame {
    uint8_t *l3;
    uint32_t untagged_size;     /* Frame size less any VLAN tag. */
    uint16_t ip_len;            /* From the IP header: excludes padding. */
    bool tagged;
    bool ipv6;
};

void fastpath_key_from_flow(struct fastpath_key *, const struct flow *,
                            bool ipv6);
void fastpath_key_to_flow(const struct fastpath_key *, bool ipv6,
                          struct flow *);
enum fastpath_miss fastpath_parse_other_l4(const uint8_t *l4, size_t l4_len,
                                           bool ipv6, union fastpath_fields *);
bool fastpath_host_pair(const struct dp_packet *, uint32_t *hash);
const char *fastpath_miss_name(enum fastpath_miss);

static inline bool
fastpath_fields_tagged(const union fastpath_fields *f)
{
    return (f->vlan_tci & htons(VLAN_CFI)) != 0;
}

static inline ALWAYS_INLINE bool
fastpath_fields_icmp(const union fastpath_fields *f)
{
    return f->nw_proto == IPPROTO_ICMP || f->nw_proto == IPPROTO_ICMPV6;
}

/* Equals dp_packet_data() for a packet that has any. */
static inline ALWAYS_INLINE uint8_t *
fastpath_packet_data(const struct dp_packet *packet)
{
    return (uint8_t *) dp_packet_base(packet) + __packet_data(packet);
}

/* Checks the 'len' bytes at 'l4'.  For TCP and UDP, returns FASTPATH_HIT and
 * adds any TCP flags to '*flags', or returns a miss.  For other protocols,
 * returns FASTPATH_MISS_PROTOCOL. */
static inline ALWAYS_INLINE enum fastpath_miss
fastpath_check_l4(const uint8_t *l4, size_t len, uint8_t proto,
                  ovs_be16 *flags)
{
    if (proto == IPPROTO_UDP) {
        return OVS_LIKELY(len >= UDP_HEADER_LEN) ? FASTPATH_HIT
                                                 : FASTPATH_MISS_MALFORMED;
    } else if (OVS_LIKELY(proto == IPPROTO_TCP)) {
        const struct tcp_header *tcp = ALIGNED_CAST(const void *, l4);
        size_t header_len;

        if (OVS_UNLIKELY(len < TCP_HEADER_LEN)) {
            return FASTPATH_MISS_MALFORMED;
        }
        header_len = TCP_OFFSET(tcp->tcp_ctl) * 4;
        if (OVS_UNLIKELY(header_len < TCP_HEADER_LEN || header_len > len)) {
            return FASTPATH_MISS_MALFORMED;
        }
        *flags |= TCP_FLAGS_BE16(tcp->tcp_ctl);
        return FASTPATH_HIT;
    }
    return FASTPATH_MISS_PROTOCOL;
}

static inline ALWAYS_INLINE enum fastpath_miss
fastpath_parse_ipv4(const uint8_t *l3, size_t size, ovs_be16 flags,
                    struct fastpath_key *key, struct fastpath_frame *frame)
{
    const struct ip_header *ip = ALIGNED_CAST(const void *, l3);
    size_t ip_len = ntohs(ip->ip_tot_len);
    size_t l4_len = ip_len - IP_HEADER_LEN;
    const uint8_t *l4 = l3 + IP_HEADER_LEN;
    enum fastpath_miss miss;

    if (OVS_UNLIKELY(ip->ip_ihl_ver != IP_IHL_VER(5, 4))) {
        return (IP_IHL(ip->ip_ihl_ver) > 5 ? FASTPATH_MISS_OPTIONS
                                           : FASTPATH_MISS_MALFORMED);
    }
    if (OVS_UNLIKELY(IP_IS_FRAGMENT(ip->ip_frag_off))) {
        return FASTPATH_MISS_FRAGMENT;
    }

    /* No sum yields 0xffff, and it is the one value for which a single
     * checksum update can differ from stock's series of them. */
    if (OVS_UNLIKELY(l4_len > size - IP_HEADER_LEN)
        || OVS_UNLIKELY(ip->ip_csum == OVS_BE16_MAX)) {
        return FASTPATH_MISS_MALFORMED;
    }

    frame->ip_len = ip_len;
    frame->ipv6 = false;
    miss = fastpath_check_l4(l4, l4_len, ip->ip_proto, &flags);
    if (OVS_LIKELY(miss == FASTPATH_HIT)) {
        memcpy(&key->f.halves[1], &ip->ip_ttl, sizeof key->f.halves[1]);
    } else if (miss == FASTPATH_MISS_PROTOCOL) {
        memcpy(&key->f.halves[1], &ip->ip_ttl,
               IP_HEADER_LEN - offsetof(struct ip_header, ip_ttl));
        miss = fastpath_parse_other_l4(l4, l4_len, false, &key->f);
    }
    key->f.tcp_flags = flags;
    return miss;
}

static inline ALWAYS_INLINE enum fastpath_miss
fastpath_parse_ipv6(const uint8_t *l3, size_t size, ovs_be16 flags,
                    struct fastpath_key *key, struct fastpath_frame *frame)
{
    const struct ovs_16aligned_ip6_hdr *ip = ALIGNED_CAST(const void *, l3);
    const uint8_t *l4 = l3 + IPV6_HEADER_LEN;
    size_t l4_len = ntohs(ip->ip6_plen);
    ovs_be32 tc_flow;
    enum fastpath_miss miss;

    if (OVS_UNLIKELY(l4_len + IPV6_HEADER_LEN > size)) {
        return FASTPATH_MISS_MALFORMED;
    }

    frame->ip_len = l4_len + IPV6_HEADER_LEN;
    frame->ipv6 = true;
    memcpy(&tc_flow, &ip->ip6_flow, sizeof tc_flow);
    memcpy(&key->a6, &ip->ip6_src, sizeof key->a6);
    key->f.ipv6_label = tc_flow & htonl(IPV6_LABEL_MASK);
    key->f.nw_dst = 0;
    key->f.nw_ttl = ip->ip6_hlim;
    key->f.nw_proto = ip->ip6_nxt;
    key->f.nw_tos = ntohl(tc_flow) >> 20;

    miss = fastpath_check_l4(l4, l4_len, key->f.nw_proto, &flags);
    if (OVS_LIKELY(miss == FASTPATH_HIT)) {
        memcpy(&key->f.tp_src, l4, 2 * sizeof key->f.tp_src);
    } else if (miss == FASTPATH_MISS_PROTOCOL) {
        miss = fastpath_parse_other_l4(l4, l4_len, true, &key->f);
    }
    key->f.tcp_flags = flags;
    return miss;
}

/* Parses the 'size'-byte frame at 'l2', which has a tag if 'tagged'. */
static inline ALWAYS_INLINE enum fastpath_miss
fastpath_parse_frame(uint8_t *l2, size_t size, bool tagged,
                     struct fastpath_key *key, struct fastpath_frame *frame)
{
    const struct vlan_eth_header *eth = ALIGNED_CAST(const void *, l2);
    uint8_t *l3 = l2 + (tagged ? VLAN_ETH_HEADER_LEN : ETH_HEADER_LEN);
    ovs_be16 type = tagged ? eth->veth_next_type : eth->veth_type;
    ovs_be16 dei = tagged ? eth->veth_tci & htons(FASTPATH_DEI) : 0;
    fastpath_u32x4 start;

    size -= tagged ? VLAN_HEADER_LEN : 0;
    frame->l3 = l3;
    frame->untagged_size = size;
    frame->tagged = tagged;

    memcpy(&start, l2, sizeof start);
    key->f.halves[0] = start & (fastpath_u32x4) {
        UINT32_MAX, UINT32_MAX, UINT32_MAX,
        (OVS_FORCE uint32_t) CONSTANT_HTONL(0xff)
    };
    if (tagged) {
        key->f.vlan_tci = eth->veth_tci | htons(VLAN_CFI);
        key->f.nw_tos = l3[offsetof(struct ip_header, ip_tos)];
    }

    if (OVS_LIKELY(type == htons(ETH_TYPE_IP))) {
        return fastpath_parse_ipv4(l3, size - ETH_HEADER_LEN, dei, key, frame);
    } else if (OVS_LIKELY(type == htons(ETH_TYPE_IPV6))) {
        return fastpath_parse_ipv6(l3, size - ETH_HEADER_LEN, dei, key, frame);
    }
    return eth_type_vlan(type) ? FASTPATH_MISS_VLAN_STACK
                               : FASTPATH_MISS_NOT_IP;
}

/* Fills in 'key' and 'frame' from 'packet' and returns FASTPATH_HIT, or
 * returns the reason to leave 'packet' to the stock path. */
static inline ALWAYS_INLINE enum fastpath_miss
fastpath_parse(const struct dp_packet *packet, struct fastpath_key *key,
               struct fastpath_frame *frame)
{
    enum { MIN_SIZE = VLAN_ETH_HEADER_LEN + IP_HEADER_LEN };
    uint8_t *l2 = fastpath_packet_data(packet);
    const struct eth_header *eth = ALIGNED_CAST(const void *, l2);
    size_t size = dp_packet_size(packet);

    if (OVS_UNLIKELY(size != packet->mbuf.data_len)) {
        return FASTPATH_MISS_OFFLOAD;
    }
    if (OVS_UNLIKELY(size < MIN_SIZE)
        || OVS_UNLIKELY(!dp_packet_is_eth(packet))) {
        return FASTPATH_MISS_NOT_IP;
    }

    if (OVS_LIKELY(eth->eth_type == htons(ETH_TYPE_IP))
        || eth->eth_type != htons(ETH_TYPE_VLAN_8021Q)) {
        return fastpath_parse_frame(l2, size, false, key, frame);
    }
    return fastpath_parse_frame(l2, size, true, key, frame);
}

#endif /* fastpath/compile/key.h */
