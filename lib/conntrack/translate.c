/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/translate.h"

#include "conntrack/icmp.h"
#include "csum.h"
#include "dp-packet.h"

static void
set_address(struct dp_packet *packet, uint8_t proto,
            const struct conn_tuple *to, bool source)
{
    if (conn_key_is_ipv6(&to->key)) {
        struct ovs_16aligned_ip6_hdr *ip = dp_packet_l3(packet);

        packet_set_ipv6_addr(packet, proto,
                             source ? ip->ip6_src.be32 : ip->ip6_dst.be32,
                             conn_address(to, source), true);
    } else {
        struct ip_header *ip = dp_packet_l3(packet);

        packet_set_ipv4_addr(packet, source ? &ip->ip_src : &ip->ip_dst,
                             source ? to->key.src : to->key.dst);
    }
}

/* Copies 'size' bytes to 'field', and corrects the checksums at 'a' and 'b',
 * either of which may be null. */
static void
replace(void *field_, const void *value, size_t size, ovs_be16 *a, ovs_be16 *b)
{
    ovs_be16 *field = field_;

    ovs_assert(field);
    for (size_t i = 0; i < size / sizeof *field; i++) {
        ovs_be16 new = ((const ovs_be16 *) value)[i];

        if (a && new != field[i]) {
            *a = recalc_csum16(*a, field[i], new);
        }
        if (b && new != field[i]) {
            *b = recalc_csum16(*b, field[i], new);
        }
        field[i] = new;
    }
}

/* Returns the checksum among the 'size' quoted bytes at 'l4', or null. */
static ovs_be16 *
quoted_checksum(const union conn_key *key, void *l4, size_t size)
{
    struct icmp_header *icmp = l4;
    struct tcp_header *tcp = l4;
    struct udp_header *udp = l4;

    return (conn_key_is_icmp(key) ? &icmp->icmp_csum
            : key->proto == IPPROTO_UDP && udp->udp_csum ? &udp->udp_csum
            : (key->proto == IPPROTO_TCP
               && size >= OFFSETOFEND(struct tcp_header, tcp_csum))
            ? &tcp->tcp_csum : NULL);
}

/* Gives 'to' to the packet that an ICMP error quotes. */
static void
translate_quote(struct dp_packet *packet, const struct conn_packet *p,
                const struct conn_quote *quote, const struct conn_tuple *to)
{
    struct icmp_header *icmp = dp_packet_l4(packet);
    void *l3 = (char *) icmp + quote->l3_ofs;
    void *l4 = (char *) icmp + quote->l4_ofs;
    ovs_be16 *sum = quoted_checksum(&to->key, l4, p->l4_size - quote->l4_ofs);
    bool is_icmp = conn_key_is_icmp(&to->key);
    bool ipv6 = conn_key_is_ipv6(&to->key);

    if (ipv6) {
        struct ovs_16aligned_ip6_hdr *ip = l3;

        replace(&ip->ip6_src, &to->a6, sizeof to->a6, sum, NULL);
    } else {
        struct ip_header *ip = l3;

        replace(&ip->ip_src, &to->key.src, 2 * sizeof to->key.src,
                is_icmp ? NULL : sum, &ip->ip_csum);
    }
    if (is_icmp) {
        replace(&((struct icmp_header *) l4)->icmp_fields, &to->key.src_port,
                sizeof to->key.src_port, sum, NULL);
    } else if (conn_key_has_ports(&to->key)) {
        replace(l4, &to->key.src_port, 2 * sizeof to->key.src_port, sum, NULL);
    }
    if (sum && !*sum && to->key.proto == IPPROTO_UDP) {
        *sum = OVS_BE16_MAX;
    }

    icmp->icmp_csum = 0;
    icmp->icmp_csum = (ipv6 ? packet_csum_upperlayer6(dp_packet_l3(packet),
                                                      icmp, IPPROTO_ICMPV6,
                                                      p->l4_size)
                            : csum(icmp, p->l4_size));
}

/* Translates 'packet', which 'p' and 'quote' describe, and whose answers will
 * have tuple 'other'.  That changes its source address or else the other. */
void
conn_translate(struct dp_packet *packet, const struct conn_packet *p,
               const struct conn_quote *quote, const struct conn_tuple *other,
               bool source)
{
    bool ipv6 = conn_key_is_ipv6(&other->key);
    struct conn_tuple to = *other;
    const union conn_key *key = &to.key;

    conn_tuple_reverse(&to);
    set_address(packet, p->is_error ? conn_icmp_proto(ipv6) : key->proto, &to,
                source);
    if (p->is_error) {
        translate_quote(packet, p, quote, other);
    } else if (conn_key_is_icmp(key)) {
        struct icmp_header *icmp = dp_packet_l4(packet);

        replace(&icmp->icmp_fields, &key->src_port, sizeof key->src_port,
                &icmp->icmp_csum, NULL);
    } else if (key->words[3] == p->tuple.key.words[3]) {
        /* The ports stay. */
    } else if (key->proto == IPPROTO_TCP) {
        packet_set_tcp_port(packet, key->src_port, key->dst_port);
    } else if (key->proto == IPPROTO_UDP) {
        packet_set_udp_port(packet, key->src_port, key->dst_port);
    } else if (key->proto == IPPROTO_SCTP) {
        packet_set_sctp_port(packet, key->src_port, key->dst_port);
    }
}
