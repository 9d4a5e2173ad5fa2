/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The bytes of fragments: what their headers say, the one packet that stands
 * in for all of them in conntrack, and what that does to them. */

#include <config.h>
#include "fragments/fragment.h"

#include "csum.h"
#include "dp-packet.h"
#include "flow.h"
#include "netlink.h"
#include "ovs/offload.h"

/* With DPDK a packet cannot be as long as the longest datagram, and a helper
 * may want to add to it. */
#define MAX_STAND_IN 65000

#define FRAG_HEADER_LEN sizeof(struct ovs_16aligned_ip6_frag)

static bool
parse_ipv4(const struct dp_packet *packet, struct fragment *f,
           struct datagram_key *key)
{
    enum spillway_checksum said = spillway_packet_ip_checksum(packet);
    const struct ip_header *ip = dp_packet_l3(packet);
    size_t size = dp_packet_l3_size(packet);
    size_t header_len;

    if (size < IP_HEADER_LEN || !IP_IS_FRAGMENT(ip->ip_frag_off)) {
        return false;
    }
    header_len = (size_t) IP_IHL(ip->ip_ihl_ver) * 4;
    if (header_len < IP_HEADER_LEN || header_len >= size
        || ntohs(ip->ip_tot_len) != size || said == SPILLWAY_CHECKSUM_BAD
        || (said == SPILLWAY_CHECKSUM_UNKNOWN && csum(ip, header_len))) {
        return false;
    }

    f->start = (ntohs(ip->ip_frag_off) & IP_FRAG_OFF_MASK) * 8;
    f->end = f->start + size - header_len;
    f->last = !(ip->ip_frag_off & htons(IP_MORE_FRAGMENTS));
    f->payload_ofs = packet->l3_ofs + header_len;
    *key = (struct datagram_key) {
        .src = in6_addr_mapped_ipv4(get_16aligned_be32(&ip->ip_src)),
        .dst = in6_addr_mapped_ipv4(get_16aligned_be32(&ip->ip_dst)),
        .id = htonl(ntohs(ip->ip_id)),
        .proto = ip->ip_proto,
    };
    return true;
}

static bool
parse_ipv6(const struct dp_packet *packet, struct fragment *f,
           struct datagram_key *key)
{
    const struct ovs_16aligned_ip6_hdr *ip = dp_packet_l3(packet);
    size_t link = offsetof(struct ovs_16aligned_ip6_hdr, ip6_nxt);
    size_t size = dp_packet_l3_size(packet);
    const struct ovs_16aligned_ip6_frag *header;
    const uint8_t *l3 = (const uint8_t *) ip;
    size_t at = IPV6_HEADER_LEN;

    /* Open vSwitch's parser does not say which header names this one. */
    while (at + FRAG_HEADER_LEN <= size && l3[link] != IPPROTO_FRAGMENT) {
        size_t len = l3[at + 1];

        if (l3[link] == IPPROTO_AH) {
            len = (len + 2) * 4;
        } else if (l3[link] == IPPROTO_HOPOPTS || l3[link] == IPPROTO_ROUTING
                   || l3[link] == IPPROTO_DSTOPTS) {
            len = (len + 1) * 8;
        } else {
            return false;
        }
        link = at;
        at += len;
    }
    if (at + FRAG_HEADER_LEN > size) {
        return false;
    }

    header = ALIGNED_CAST(const void *, l3 + at);
    at += FRAG_HEADER_LEN;
    if (!(header->ip6f_offlg & (IP6F_OFF_MASK | IP6F_MORE_FRAG))
        || at == size || ntohs(ip->ip6_plen) != size - IPV6_HEADER_LEN) {
        return false;
    }

    f->start = ntohs(header->ip6f_offlg & IP6F_OFF_MASK);
    f->end = f->start + size - at;
    f->last = !(header->ip6f_offlg & IP6F_MORE_FRAG);
    f->payload_ofs = packet->l3_ofs + at;
    f->link_ofs = packet->l3_ofs + link;
    *key = (struct datagram_key) {
        .id = get_16aligned_be32(&header->ip6f_ident),
        .ipv6 = true,
    };
    memcpy(&key->src, &ip->ip6_src, sizeof key->src);
    memcpy(&key->dst, &ip->ip6_dst, sizeof key->dst);
    return true;
}

/* Returns true if 'packet' is a well-formed fragment.  Then fills in all of
 * 'key' but the zone, and the members of 'f' that its headers give. */
bool
fragment_parse(const struct dp_packet *packet, bool ipv6, struct fragment *f,
               struct datagram_key *key)
{
    return (dp_packet_eth(packet) && dp_packet_l3(packet)
            && (ipv6 ? parse_ipv6 : parse_ipv4)(packet, f, key));
}

static bool nested_actions_name_port(const struct nlattr *, odp_port_t);

static bool
action_names_port(const struct nlattr *a, odp_port_t port)
{
    const struct ovs_action_push_tnl *push = nl_attr_get(a);

    switch (nl_attr_type(a)) {
    case OVS_ACTION_ATTR_OUTPUT:
    case OVS_ACTION_ATTR_TUNNEL_POP:
        return nl_attr_get_odp_port(a) == port;

    case OVS_ACTION_ATTR_TUNNEL_PUSH:
        return push->tnl_port == port || push->out_port == port;

    case OVS_ACTION_ATTR_CLONE:
        return nested_actions_name_port(a, port);

    case OVS_ACTION_ATTR_SAMPLE:
        return nested_actions_name_port(
            nl_attr_find_nested(a, OVS_SAMPLE_ATTR_ACTIONS), port);

    case OVS_ACTION_ATTR_CHECK_PKT_LEN:
        return (nested_actions_name_port(nl_attr_find_nested(
                    a, OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_GREATER), port)
                || nested_actions_name_port(nl_attr_find_nested(
                    a, OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_LESS_EQUAL), port));

    default:
        return false;
    }
}

static bool
actions_name_port(const struct nlattr *actions, size_t size, odp_port_t port)
{
    const struct nlattr *a;
    size_t left;

    NL_ATTR_FOR_EACH_UNSAFE (a, left, actions, size) {
        if (action_names_port(a, port)) {
            return true;
        }
    }
    return false;
}

/* 'a' may be null. */
static bool
nested_actions_name_port(const struct nlattr *a, odp_port_t port)
{
    return a && actions_name_port(nl_attr_get(a), nl_attr_get_size(a), port);
}

/* Returns true if 'f' is to go to datapath port 'port' or, with 'as_input',
 * came from there. */
bool
fragment_names_port(const struct fragment *f, odp_port_t port, bool as_input)
{
    return ((as_input && f->packet->md.in_port.odp_port == port)
            || actions_name_port(f->actions, f->size, port));
}

/* Frees 'fragments', and the packets that they still have. */
void
fragments_drop(struct ovs_list *fragments)
{
    struct fragment *f;

    LIST_FOR_EACH_SAFE (f, node, fragments) {
        dp_packet_delete(f->packet);
        free(f->actions);
        free(f);
    }
    ovs_list_init(fragments);
}

static uint8_t *
payload_of(const struct fragment *f)
{
    return (uint8_t *) dp_packet_data(f->packet) + f->payload_ofs;
}

static void
finish_ipv4(struct ip_header *ip)
{
    ip->ip_csum = 0;
    ip->ip_csum = csum(ip, (size_t) IP_IHL(ip->ip_ihl_ver) * 4);
}

static void
add_to_udp_length(const struct stand_in *s, int n)
{
    struct udp_header *udp = dp_packet_l4(s->packet);

    if (s->flow->nw_proto == IPPROTO_UDP
        && dp_packet_get_udp_payload(s->packet)) {
        udp->udp_len = htons(ntohs(udp->udp_len) + n);
    }
}

/* Changes the last word of 's' so that its checksum is as right or wrong as
 * that of the datagram, whose other bytes add up to 'sum'. */
static void
make_up_for_cut(const struct stand_in *s, uint32_t sum)
{
    ovs_be16 *word = ALIGNED_CAST(ovs_be16 *, dp_packet_tail(s->packet)) - 1;
    uint8_t proto = s->flow->nw_proto;
    int n_lengths = proto == IPPROTO_UDP ? 2 : proto != IPPROTO_ICMP;

    add_to_udp_length(s, -(int) s->n_cut);
    while (n_lengths--) {
        sum = csum_add16(sum, htons(s->n_cut));
    }
    *word = ~csum_finish(csum_add16(sum, *word));
}

/* Returns the bytes without which the parser finds no ports in 's'. */
static size_t
l4_header_len(const struct stand_in *s)
{
    const struct tcp_header *tcp = dp_packet_l4(s->packet);

    if (s->flow->nw_proto != IPPROTO_TCP) {
        return (s->flow->nw_proto == IPPROTO_SCTP ? SCTP_HEADER_LEN
                : UDP_HEADER_LEN);
    }
    return (dp_packet_l4_size(s->packet) < TCP_HEADER_LEN ? TCP_HEADER_LEN
            : MAX(TCP_OFFSET(tcp->tcp_ctl) * 4, TCP_HEADER_LEN));
}

/* Makes a packet of 'fragments', which are a whole datagram, and parses it
 * into 's->flow'.  Returns false if the datagram is not legal. */
bool
stand_in_create(struct stand_in *s, const struct ovs_list *fragments,
                bool ipv6)
{
    const struct fragment *first, *last, *f;
    size_t l3_ofs, n_kept, l4_ofs;
    uint32_t sum = 0;
    uint8_t *frame;

    first = fragment_at(ovs_list_front(fragments));
    last = fragment_at(ovs_list_back(fragments));
    l3_ofs = first->packet->l3_ofs;
    s->payload_ofs = first->payload_ofs - (ipv6 ? FRAG_HEADER_LEN : 0);
    if (s->payload_ofs > MAX_STAND_IN / 2
        || (s->payload_ofs - l3_ofs + last->end
            > UINT16_MAX + (ipv6 ? IPV6_HEADER_LEN : 0))) {
        return false;
    }

    n_kept = MIN(last->end, ROUND_DOWN(MAX_STAND_IN - s->payload_ofs, 8));
    s->n_cut = last->end - n_kept;
    s->size = s->payload_ofs + n_kept;
    s->packet = dp_packet_new(s->size);
    s->packet->md = first->packet->md;
    frame = dp_packet_put(s->packet, dp_packet_data(first->packet),
                          s->payload_ofs);
    LIST_FOR_EACH (f, node, fragments) {
        size_t n = MIN(f->end, n_kept) - MIN(f->start, n_kept);

        dp_packet_put(s->packet, payload_of(f), n);
        sum = csum_continue(sum, payload_of(f) + n, f->end - f->start - n);
    }

    if (ipv6) {
        struct ovs_16aligned_ip6_hdr *ip = ALIGNED_CAST(void *,
                                                        frame + l3_ofs);

        ip->ip6_plen = htons(s->size - l3_ofs - IPV6_HEADER_LEN);
        frame[first->link_ofs] = *(payload_of(first) - FRAG_HEADER_LEN);
    } else {
        struct ip_header *ip = ALIGNED_CAST(void *, frame + l3_ofs);

        ip->ip_tot_len = htons(s->size - l3_ofs);
        ip->ip_frag_off &= ~htons(IP_MORE_FRAGMENTS);
        finish_ipv4(ip);
    }
    flow_extract(s->packet, s->flow);

    /* No rule could tell the ports from the first fragment otherwise.  Nor may
     * a fragment hide within a datagram. */
    l4_ofs = s->packet->l4_ofs;
    if (s->flow->nw_frag || l4_ofs == UINT16_MAX
        || l4_ofs + l4_header_len(s) > s->payload_ofs + first->end) {
        dp_packet_delete(s->packet);
        return false;
    }
    if (s->n_cut) {
        make_up_for_cut(s, sum);
    }
    return true;
}

static void
copy_addresses(struct dp_packet *to, const struct dp_packet *from, bool ipv6)
{
    if (ipv6) {
        const struct ovs_16aligned_ip6_hdr *whole = dp_packet_l3(from);
        struct ovs_16aligned_ip6_hdr *ip = dp_packet_l3(to);

        ip->ip6_src = whole->ip6_src;
        ip->ip6_dst = whole->ip6_dst;
    } else {
        const struct ip_header *whole = dp_packet_l3(from);
        struct ip_header *ip = dp_packet_l3(to);

        ip->ip_src = whole->ip_src;
        ip->ip_dst = whole->ip_dst;
        finish_ipv4(ip);
    }
}

static void
copy_ct_metadata(struct pkt_metadata *to, const struct pkt_metadata *from)
{
    to->ct_state = from->ct_state;
    to->ct_zone = from->ct_zone;
    to->ct_mark = from->ct_mark;
    to->ct_label = from->ct_label;
    to->ct_orig_tuple_ipv6 = from->ct_orig_tuple_ipv6;
    to->ct_orig_tuple = from->ct_orig_tuple;
}

/* Does to 'fragments' what conntrack has done to 's', brings 's->flow' up to
 * date, and frees the packet.  Returns false if that cannot be done, because
 * a helper has changed its length. */
bool
stand_in_apply(struct stand_in *s, struct ovs_list *fragments, bool ipv6)
{
    size_t n_bytes = s->size - s->payload_ofs - (s->n_cut ? 2 : 0);
    bool fits = dp_packet_size(s->packet) == s->size;
    const struct dp_packet *first = NULL;
    const uint8_t *payload;
    struct fragment *f;

    spillway_packet_complete(s->packet);
    flow_extract(s->packet, s->flow);
    add_to_udp_length(s, s->n_cut);
    payload = (uint8_t *) dp_packet_data(s->packet) + s->payload_ofs;

    LIST_FOR_EACH (f, node, fragments) {
        if (fits && f->start < n_bytes) {
            memcpy(payload_of(f), payload + f->start,
                   MIN(f->end, n_bytes) - f->start);
        }
        copy_addresses(f->packet, s->packet, ipv6);
        copy_ct_metadata(&f->packet->md, &s->packet->md);

        /* No device can finish a fragment's checksum.  And they must all go
         * the same way, to meet at the next ct action. */
        uint32_t hash = dp_packet_get_rss_hash(first ? first : f->packet);
        dp_packet_reset_offload(f->packet);
        dp_packet_set_rss_hash(f->packet, hash);
        first = first ? first : f->packet;
    }
    dp_packet_delete(s->packet);
    return fits;
}
