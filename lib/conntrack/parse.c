/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/parse.h"

#include <netinet/ip6.h>

#include "conntrack/icmp.h"
#include "conntrack/sctp.h"
#include "coverage.h"
#include "crc32c.h"
#include "csum.h"
#include "dp-packet.h"
#include "ovs/offload.h"

COVERAGE_DEFINE(conntrack_l3csum_checked);
COVERAGE_DEFINE(conntrack_l3csum_err);
COVERAGE_DEFINE(conntrack_l4csum_checked);
COVERAGE_DEFINE(conntrack_l4csum_err);

/* All that an error is sure to quote after the IP header. */
#define QUOTED_L4_LEN 8

/* Each of these two reads the 'size' bytes at 'l3' into 'tuple', and returns
 * the size of the headers, or 0 if they are wrong.  A fragment is wrong, but
 * for a first one that 'is_quoted'. */

static size_t
parse_ipv4(const uint8_t *l3, size_t size, bool is_quoted,
           struct conn_tuple *tuple)
{
    const struct ip_header *ip = ALIGNED_CAST(const void *, l3);
    size_t length;

    if (size < IP_HEADER_LEN
        || (is_quoted ? ip->ip_frag_off & htons(IP_FRAG_OFF_MASK)
                      : IP_IS_FRAGMENT(ip->ip_frag_off))) {
        return 0;
    }
    tuple->key.proto = ip->ip_proto;
    tuple->key.src = get_16aligned_be32(&ip->ip_src);
    tuple->key.dst = get_16aligned_be32(&ip->ip_dst);
    length = IP_IHL(ip->ip_ihl_ver) * (size_t) 4;
    return length >= IP_HEADER_LEN && length <= size ? length : 0;
}

static size_t
parse_ipv6(const uint8_t *l3, size_t size, bool is_quoted,
           struct conn_tuple *tuple)
{
    const struct ovs_16aligned_ip6_hdr *ip = ALIGNED_CAST(const void *, l3);
    size_t length = IPV6_HEADER_LEN;
    uint8_t next;

    if (size < length) {
        return 0;
    }
    memcpy(&tuple->a6, &ip->ip6_src, sizeof tuple->a6);
    for (next = ip->ip6_nxt;
         (next == IPPROTO_HOPOPTS || next == IPPROTO_ROUTING
          || next == IPPROTO_DSTOPTS || next == IPPROTO_AH
          || next == IPPROTO_FRAGMENT); ) {
        const uint8_t *header = l3 + length;

        if (length + 8 > size) {
            return 0;
        } else if (next == IPPROTO_FRAGMENT) {
            const struct ovs_16aligned_ip6_frag *fragment
                = ALIGNED_CAST(const void *, header);

            if (fragment->ip6f_offlg
                & (IP6F_OFF_MASK | (is_quoted ? 0 : IP6F_MORE_FRAG))) {
                return 0;
            }
        }
        length += 8 + (next == IPPROTO_FRAGMENT ? 0
                       : header[1] * (next == IPPROTO_AH ? 4 : 8));
        next = header[0];
    }
    tuple->key.proto = next;
    return length <= size ? length : 0;
}

static size_t
parse_ip(const uint8_t *l3, size_t size, bool ipv6, bool is_quoted,
         uint16_t zone, struct conn_tuple *tuple)
{
    tuple->key = (union conn_key) { .zone = zone, .kind = ipv6 };
    return (ipv6 ? parse_ipv6 : parse_ipv4)(l3, size, is_quoted, tuple);
}

static bool
is_icmp(const union conn_key *key)
{
    return key->proto == conn_icmp_proto(conn_key_is_ipv6(key));
}

/* Adds to 'key' its ports, or an ICMP request's or reply's id. */
static bool
parse_ports(const uint8_t *l4, size_t size, union conn_key *key)
{
    if (conn_key_has_ports(key)) {
        if (size < QUOTED_L4_LEN) {
            return false;
        }
        memcpy(&key->src_port, l4, 2 * sizeof key->src_port);
        return key->src_port && key->dst_port;
    } else if (is_icmp(key)) {
        const struct icmp_header *icmp = ALIGNED_CAST(const void *, l4);

        if (size < ICMP_HEADER_LEN) {
            return false;
        }
        key->src_port = key->dst_port = icmp->icmp_fields.echo.id;
        return !icmp->icmp_code && conn_icmp_set_type(key, icmp->icmp_type);
    }
    return true;
}

static bool
lengths_fit(const struct conn_packet *p)
{
    const struct tcp_header *tcp = p->l4;
    const struct udp_header *udp = p->l4;

    switch (p->tuple.key.proto) {
    case IPPROTO_TCP:
        return (p->l4_size >= TCP_HEADER_LEN
                && TCP_OFFSET(tcp->tcp_ctl) * 4 >= TCP_HEADER_LEN
                && TCP_OFFSET(tcp->tcp_ctl) * 4 <= p->l4_size);
    case IPPROTO_UDP:
        return (p->l4_size >= UDP_HEADER_LEN
                && ntohs(udp->udp_len) >= UDP_HEADER_LEN
                && ntohs(udp->udp_len) <= p->l4_size);
    case IPPROTO_SCTP:
        return conn_sctp_chunks_fit(p->l4, p->l4_size);
    default:
        return !is_icmp(&p->tuple.key) || p->l4_size >= ICMP_HEADER_LEN;
    }
}

static bool
l4_sum_is_right(const struct conn_packet *p, const void *l3)
{
    const union conn_key *key = &p->tuple.key;

    if (key->proto == IPPROTO_SCTP) {
        struct sctp_header *sctp = CONST_CAST(void *, p->l4);
        ovs_be32 given = get_16aligned_be32(&sctp->sctp_csum), right;

        put_16aligned_be32(&sctp->sctp_csum, 0);
        right = crc32c(p->l4, p->l4_size);
        put_16aligned_be32(&sctp->sctp_csum, given);
        return given == right;
    } else if (conn_key_is_ipv6(key)) {
        return !packet_csum_upperlayer6(l3, p->l4, key->proto, p->l4_size);
    }
    return !csum_finish(csum_continue(
        is_icmp(key) ? 0 : packet_csum_pseudoheader(l3), p->l4, p->l4_size));
}

static bool
check_l4(const struct dp_packet *packet, const struct conn_packet *p)
{
    enum spillway_checksum said = spillway_packet_l4_checksum(packet);
    const union conn_key *key = &p->tuple.key;
    const struct udp_header *udp = p->l4;

    if (said != SPILLWAY_CHECKSUM_BAD) {
        if ((said == SPILLWAY_CHECKSUM_GOOD
             && !(SPILLWAY_ALWAYS_CHECKS_ICMP && is_icmp(key)))
            || !(is_icmp(key) || conn_key_has_ports(key))
            || (key->proto == IPPROTO_UDP && !udp->udp_csum)) {
            return true;
        }
        COVERAGE_INC(conntrack_l4csum_checked);
        if (l4_sum_is_right(p, dp_packet_l3(packet))) {
            return true;
        }
    }
    COVERAGE_INC(conntrack_l4csum_err);
    return false;
}

static bool
check_ipv4(const struct dp_packet *packet, size_t header_size)
{
    enum spillway_checksum said = spillway_packet_ip_checksum(packet);

    if (said == SPILLWAY_CHECKSUM_UNKNOWN) {
        COVERAGE_INC(conntrack_l3csum_checked);
        said = (csum(dp_packet_l3(packet), header_size)
                ? SPILLWAY_CHECKSUM_BAD : SPILLWAY_CHECKSUM_GOOD);
    }
    if (said == SPILLWAY_CHECKSUM_BAD) {
        COVERAGE_INC(conntrack_l3csum_err);
    }
    return said == SPILLWAY_CHECKSUM_GOOD;
}

/* An error must go to the sender of what it quotes. */
static bool
parse_error(struct conn_packet *p, struct conn_quote *quote)
{
    const uint8_t *l3 = (const uint8_t *) p->l4 + ICMP_HEADER_LEN;
    size_t size = p->l4_size - ICMP_HEADER_LEN;
    struct conn_tuple quoted;
    size_t length = parse_ip(l3, size, conn_key_is_ipv6(&p->tuple.key), true,
                             p->tuple.key.zone, &quoted);

    if (!length || !parse_ports(l3 + length, size - length, &quoted.key)
        || memcmp(conn_address(&quoted, true), conn_address(&p->tuple, false),
                  conn_address_size(&quoted)) != 0) {
        return false;
    }
    *quote = (struct conn_quote) { ICMP_HEADER_LEN, ICMP_HEADER_LEN + length };
    p->tuple = quoted;
    p->is_error = true;
    conn_tuple_reverse(&p->tuple);
    return true;
}

/* Describes 'packet' in '*p', and if it is an error in '*quote' too.  Returns
 * false if it cannot be tracked. */
bool
conn_parse(const struct dp_packet *packet, ovs_be16 dl_type, uint16_t zone,
           struct conn_packet *p, struct conn_quote *quote)
{
    bool is_checked = (packet->md.ct_state & (CS_TRACKED | CS_INVALID))
                      == CS_TRACKED;
    bool ipv6 = dl_type == htons(ETH_TYPE_IPV6);
    const uint8_t *l3 = dp_packet_l3(packet);
    size_t length;

    if (!dl_type_is_ip_any(dl_type) || !l3 || !dp_packet_l4(packet)) {
        return false;
    }

    p->size = dp_packet_l3_size(packet);
    p->is_error = false;
    length = parse_ip(l3, p->size, ipv6, false, zone, &p->tuple);
    p->l4 = l3 + length;
    p->l4_size = p->size - length;
    if (!length || p->l4 != dp_packet_l4(packet) || !lengths_fit(p)
        || (!is_checked && !((ipv6 || check_ipv4(packet, length))
                             && check_l4(packet, p)))) {
        return false;
    }
    return (is_icmp(&p->tuple.key) && conn_icmp_is_error(l3[length], ipv6)
            ? parse_error(p, quote)
            : parse_ports(p->l4, p->l4_size, &p->tuple.key));
}

/* Returns true if 'packet', which is IP, is a fragment or has headers that
 * cannot be read. */
bool
conn_is_fragment(const struct dp_packet *packet, bool ipv6)
{
    struct conn_tuple tuple;

    return !parse_ip(dp_packet_l3(packet), dp_packet_l3_size(packet), ipv6,
                     false, 0, &tuple);
}
