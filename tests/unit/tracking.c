/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "tracking.h"

#include "check.h"
#include "conntrack/execute.h"
#include "crc32c.h"
#include "csum.h"
#include "dp-packet.h"
#include "flow.h"
#include "odp-util.h"
#include "ovs-rcu.h"
#include "test-packet.h"

struct conn_action
tracking_action(const char *odp_action)
{
    struct conn_action action;
    struct ofpbuf b;

    memset(&action, 0, sizeof action);
    ofpbuf_init(&b, 0);
    CHECK(!odp_actions_from_string(odp_action, NULL, &b));
    CHECK(conn_action_parse(b.data, &action));
    ofpbuf_uninit(&b);
    return action;
}

void
tracking_put_ip(struct ofpbuf *b, const struct tracking_ends *ends,
                uint8_t proto)
{
    const uint8_t ipv4[IP_HEADER_LEN] = {
        0x45, [8] = 64, proto, [12] = 10, 0, 0, ends->src, 10, 0, 0, ends->dst,
    };
    const uint8_t ipv6[IPV6_HEADER_LEN] = {
        0x60, [6] = proto, 64, 0xfd, [23] = ends->src, 0xfd, [39] = ends->dst,
    };

    ofpbuf_put(b, ends->ipv6 ? ipv6 : ipv4,
               ends->ipv6 ? sizeof ipv6 : sizeof ipv4);
}

/* Puts an IP header, and one that has only the ports. */
void
tracking_put_ports(struct ofpbuf *b, const struct tracking_ends *ends,
                   uint8_t proto, size_t header_size)
{
    const ovs_be16 ports[2] = { htons(ends->src_port), htons(ends->dst_port) };

    tracking_put_ip(b, ends, proto);
    memcpy(ofpbuf_put_zeros(b, header_size), ports, sizeof ports);
}

void
tracking_put_tcp(struct ofpbuf *b, const struct tracking_ends *ends,
                 uint16_t flags, uint32_t seq, uint32_t ack, const char *data)
{
    struct tcp_header tcp = {
        .tcp_src = htons(ends->src_port),
        .tcp_dst = htons(ends->dst_port),
        .tcp_ctl = TCP_CTL(flags, 5),
        .tcp_winsz = htons(8192),
    };

    put_16aligned_be32(&tcp.tcp_seq, htonl(seq));
    put_16aligned_be32(&tcp.tcp_ack, htonl(ack));
    tracking_put_ip(b, ends, IPPROTO_TCP);
    ofpbuf_put(b, &tcp, sizeof tcp);
    ofpbuf_put(b, data, strlen(data));
}

/* The frame fills its buffer, so that a sanitizer sees any access past it. */
struct dp_packet *
tracking_frame(const void *datagram, size_t size, bool ipv6)
{
    struct dp_packet *packet = test_packet_new(ETH_HEADER_LEN + size);
    struct eth_header *eth = dp_packet_put_zeros(packet, sizeof *eth);

    eth->eth_type = htons(ipv6 ? ETH_TYPE_IPV6 : ETH_TYPE_IP);
    dp_packet_put(packet, datagram, size);
    pkt_metadata_init(&packet->md, 0);
    return packet;
}

/* Returns where the Internet checksum of 'flow' is, or null. */
static ovs_be16 *
l4_checksum(const struct dp_packet *packet, const struct flow *flow)
{
    size_t size = dp_packet_l4_size(packet);
    struct icmp_header *icmp = dp_packet_l4(packet);
    struct tcp_header *tcp = dp_packet_l4(packet);
    struct udp_header *udp = dp_packet_l4(packet);

    return (flow->nw_proto == IPPROTO_TCP && size >= sizeof *tcp
            ? &tcp->tcp_csum
            : flow->nw_proto == IPPROTO_UDP && size >= sizeof *udp
            ? &udp->udp_csum
            : ((is_icmpv4(flow, NULL) || is_icmpv6(flow, NULL))
               && size >= sizeof *icmp) ? &icmp->icmp_csum : NULL);
}

/* Returns 0 if that checksum is right. */
static ovs_be16
l4_sum(const struct dp_packet *packet, const struct flow *flow)
{
    const void *l3 = dp_packet_l3(packet), *l4 = dp_packet_l4(packet);
    size_t size = dp_packet_l4_size(packet);

    if (flow->dl_type == htons(ETH_TYPE_IPV6)) {
        return packet_csum_upperlayer6(l3, l4, flow->nw_proto, size);
    }
    return csum_finish(csum_continue(
        is_icmpv4(flow, NULL) ? 0 : packet_csum_pseudoheader(l3), l4, size));
}

/* Corrects SCTP's checksum, and returns true if it was right. */
static bool
set_crc(struct dp_packet *packet)
{
    struct sctp_header *sctp = dp_packet_l4(packet);
    ovs_be32 old = get_16aligned_be32(&sctp->sctp_csum), new;

    put_16aligned_be32(&sctp->sctp_csum, 0);
    new = crc32c(dp_packet_l4(packet), dp_packet_l4_size(packet));
    put_16aligned_be32(&sctp->sctp_csum, new);
    return old == new;
}

/* Makes the lengths and checksums of 'packet' right, as far as it has them. */
void
tracking_repair(struct dp_packet *packet)
{
    struct eth_header *eth = dp_packet_data(packet);
    size_t size = dp_packet_size(packet) - sizeof *eth;
    void *l3 = eth + 1;
    struct ovs_16aligned_ip6_hdr *ip6 = l3;
    struct ip_header *ip = l3;
    struct flow flow;
    ovs_be16 *sum;

    if (eth->eth_type == htons(ETH_TYPE_IPV6) && size >= sizeof *ip6) {
        ip6->ip6_plen = htons(size - sizeof *ip6);
    } else if (eth->eth_type == htons(ETH_TYPE_IP) && size >= sizeof *ip) {
        ip->ip_tot_len = htons(size);
        ip->ip_csum = 0;
        ip->ip_csum = csum(ip, MIN(IP_IHL(ip->ip_ihl_ver) * 4, size));
    }

    flow_extract(packet, &flow);
    if (!dp_packet_l4(packet)) {
        return;
    } else if ((sum = l4_checksum(packet, &flow))) {
        struct udp_header *udp = dp_packet_l4(packet);

        if (flow.nw_proto == IPPROTO_UDP) {
            udp->udp_len = htons(dp_packet_l4_size(packet));
        }
        *sum = 0;
        *sum = l4_sum(packet, &flow);
        *sum = *sum ? *sum : OVS_BE16_MAX;
    } else if (flow.nw_proto == IPPROTO_SCTP
               && dp_packet_l4_size(packet) >= SCTP_HEADER_LEN) {
        set_crc(packet);
    }
}

static void
check_sums(struct dp_packet *packet)
{
    size_t size = dp_packet_l3_size(packet);
    const ovs_be16 *sum;
    struct flow flow;

    flow_extract(packet, &flow);
    CHECK(dp_packet_l4(packet));
    CHECK_EQ(dp_packet_l3_size(packet), size);
    CHECK(flow.dl_type != htons(ETH_TYPE_IP)
          || !csum(dp_packet_l3(packet), packet->l4_ofs - packet->l3_ofs));
    sum = l4_checksum(packet, &flow);
    CHECK(!sum || (flow.nw_proto == IPPROTO_UDP && !*sum)
          || !l4_sum(packet, &flow));
    CHECK(flow.nw_proto != IPPROTO_SCTP || set_crc(packet));
}

/* Returns the sum of the IPv4 header that an ICMP error would quote. */
static uint16_t
quoted_sum(const struct dp_packet *packet, const struct flow *flow)
{
    const struct icmp_header *icmp = dp_packet_l4(packet);

    return (icmp && is_icmpv4(flow, NULL)
            && dp_packet_l4_size(packet) >= sizeof *icmp + IP_HEADER_LEN
            ? ntohs(csum(icmp + 1, IP_HEADER_LEN)) % UINT16_MAX : 0);
}

/* Takes 'packet' through 'action', or returns false if that frees it.  Checks
 * the lengths and checksums of one that comes out valid. */
bool
tracking_execute(struct conntrack *ct, struct dp_packet *packet,
                 const struct conn_action *action, long long int now)
{
    struct dp_packet_batch batch;
    struct flow flow;
    uint16_t quoted;

    flow_extract(packet, &flow);
    quoted = quoted_sum(packet, &flow);
    dp_packet_batch_init_packet(&batch, packet);
    conn_execute(ct, &batch, flow.dl_type, action, now);
    if (dp_packet_batch_is_empty(&batch)) {
        return false;
    }
    CHECK(packet->md.ct_state & CS_TRACKED);
    if (!(packet->md.ct_state & CS_INVALID)) {
        check_sums(packet);
        CHECK_EQ(quoted_sum(packet, &flow), quoted);
    }
    return true;
}

/* Frees all of 'ct' before it returns, for LeakSanitizer, and ends RCU. */
void
tracking_destroy(struct conntrack *ct)
{
    conntrack_destroy(ct);
    ovsrcu_exit();
}
