/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/compile/key.h"

#include <netinet/icmp6.h>

#include "flow.h"
#include "hash.h"

/* Review fastpath_parse()'s guarantee whenever 'struct flow' changes. */
BUILD_ASSERT_DECL(FLOW_WC_SEQ == 42 || FLOW_WC_SEQ == 43);

const char *
fastpath_miss_name(enum fastpath_miss reason)
{
    static const char *const names[FASTPATH_N_MISSES] = {
#define FASTPATH_MISS(ENUM, NAME) NAME,
        FASTPATH_MISS_REASONS
#undef FASTPATH_MISS
    };

    return names[reason];
}

/* Projects 'flow', which may also be a mask, onto 'key'. */
void
fastpath_key_from_flow(struct fastpath_key *key, const struct flow *flow,
                       bool ipv6)
{
    memset(key, 0, sizeof *key);
    key->f.dl_dst = flow->dl_dst;
    key->f.dl_src = flow->dl_src;
    key->f.vlan_tci = flow->vlans[0].tci;
    key->f.tcp_flags = TCP_FLAGS_BE16(flow->tcp_flags);
    key->f.tp_src = flow->tp_src;
    key->f.tp_dst = flow->tp_dst;
    key->f.nw_ttl = flow->nw_ttl;
    key->f.nw_proto = flow->nw_proto;
    key->f.nw_tos = flow->nw_tos;
    key->f.dp_hash = flow->dp_hash;
    if (ipv6) {
        key->f.ipv6_label = flow->ipv6_label;
        key->a6.src = flow->ipv6_src;
        key->a6.dst = flow->ipv6_dst;
    } else {
        key->f.nw_src = flow->nw_src;
        key->f.nw_dst = flow->nw_dst;
    }
}

/* Initializes 'flow' as the stock parser would for a packet that has 'key' and
 * no metadata other than its dp_hash. */
void
fastpath_key_to_flow(const struct fastpath_key *key, bool ipv6,
                     struct flow *flow)
{
    memset(flow, 0, sizeof *flow);
    flow->packet_type = htonl(PT_ETH);
    flow->dl_dst = key->f.dl_dst;
    flow->dl_src = key->f.dl_src;
    if (fastpath_fields_tagged(&key->f)) {
        flow->vlans[0].tpid = htons(ETH_TYPE_VLAN_8021Q);
        flow->vlans[0].tci = key->f.vlan_tci;
    }
    flow->tcp_flags = TCP_FLAGS_BE16(key->f.tcp_flags);
    flow->tp_src = key->f.tp_src;
    flow->tp_dst = key->f.tp_dst;
    flow->nw_ttl = key->f.nw_ttl;
    flow->nw_proto = key->f.nw_proto;
    flow->nw_tos = key->f.nw_tos;
    flow->dp_hash = key->f.dp_hash;
    if (ipv6) {
        flow->dl_type = htons(ETH_TYPE_IPV6);
        flow->ipv6_label = key->f.ipv6_label;
        flow->ipv6_src = key->a6.src;
        flow->ipv6_dst = key->a6.dst;
    } else {
        flow->dl_type = htons(ETH_TYPE_IP);
        flow->nw_src = key->f.nw_src;
        flow->nw_dst = key->f.nw_dst;
    }
}

static bool
is_echo(uint8_t proto, uint8_t type, bool ipv6)
{
    return (ipv6 ? (proto == IPPROTO_ICMPV6 && (type == ICMP6_ECHO_REQUEST
                                                || type == ICMP6_ECHO_REPLY))
                 : (proto == IPPROTO_ICMP && (type == ICMP4_ECHO_REQUEST
                                              || type == ICMP4_ECHO_REPLY)));
}

/* The part of fastpath_parse() for protocols other than TCP and UDP. */
enum fastpath_miss
fastpath_parse_other_l4(const uint8_t *l4, size_t l4_len, bool ipv6,
                        union fastpath_fields *f)
{
    f->tp_src = f->tp_dst = 0;

    switch (f->nw_proto) {
    case IPPROTO_SCTP:
        if (l4_len < SCTP_HEADER_LEN) {
            return FASTPATH_MISS_MALFORMED;
        }
        memcpy(&f->tp_src, l4, 2 * sizeof f->tp_src);
        return FASTPATH_HIT;

    case IPPROTO_ICMP:
    case IPPROTO_ICMPV6:
        if (l4_len < ICMP_HEADER_LEN || !is_echo(f->nw_proto, l4[0], ipv6)) {
            return FASTPATH_MISS_PROTOCOL;
        }
        f->tp_src = htons(l4[0]);
        f->tp_dst = htons(l4[1]);
        return FASTPATH_HIT;

    case IPPROTO_IGMP:
        return FASTPATH_MISS_PROTOCOL;

    case IPPROTO_FRAGMENT:
        return ipv6 ? FASTPATH_MISS_FRAGMENT : FASTPATH_HIT;

    case IPPROTO_HOPOPTS:
    case IPPROTO_ROUTING:
    case IPPROTO_DSTOPTS:
    case IPPROTO_AH:
        return ipv6 ? FASTPATH_MISS_OPTIONS : FASTPATH_HIT;

    default:
        return FASTPATH_HIT;
    }
}

/* If 'packet' has IP addresses, whether or not fastpath_parse() accepts it,
 * stores a hash of them in '*hash' and returns true. */
bool
fastpath_host_pair(const struct dp_packet *packet, uint32_t *hash)
{
    const uint8_t *data = dp_packet_data(packet);
    size_t size = packet->mbuf.data_len;
    size_t ofs = 2 * ETH_ADDR_LEN;
    size_t len;
    ovs_be16 type;

    do {
        if (ofs + sizeof type > size) {
            return false;
        }
        memcpy(&type, data + ofs, sizeof type);
        ofs += eth_type_vlan(type) ? VLAN_HEADER_LEN : sizeof type;
    } while (eth_type_vlan(type));

    if (type == htons(ETH_TYPE_IP)) {
        ofs += offsetof(struct ip_header, ip_src);
        len = 2 * sizeof(ovs_be32);
    } else if (type == htons(ETH_TYPE_IPV6)) {
        ofs += offsetof(struct ovs_16aligned_ip6_hdr, ip6_src);
        len = 2 * sizeof(struct in6_addr);
    } else {
        return false;
    }
    if (ofs + len > size) {
        return false;
    }

    uint64_t sum = 0;
    for (size_t i = 0; i < len; i += sizeof sum) {
        uint64_t word;

        memcpy(&word, data + ofs + i, sizeof word);
        sum = (sum + word) * UINT64_C(0x9e3779b97f4a7c15);
    }
    *hash = sum >> 32;
    return true;
}
