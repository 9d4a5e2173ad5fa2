/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Tests the control lanes: which frames take them, and how many. */

#include <config.h>
#include "test-spillway.h"

#include <netinet/icmp6.h>
#include <stdio.h>

#include "backlog/lane.h"
#include "check.h"
#include "frames.h"

#define GENEVE_PORT 6081
#define VXLAN_PORT 4789
#define BFD_PORT 3784
#define PAYLOAD_LEN 24

/* The lanes' sustained rate is 2,500 frames a second. */
#define NS_PER_SECOND UINT64_C(1000000000)
#define NS_PER_FRAME (NS_PER_SECOND / 2500)

static struct ofpbuf frame;

static void
describe(void)
{
    ovs_hex_dump(stderr, frame.data, frame.size, 0, false);
}

/* 'frame' must end with the last header that its class depends on.  Checks
 * that it has 'class' with any length of payload, and that it is data when cut
 * anywhere before that. */
static void
expect(enum backlog_class class)
{
    size_t needed = frame.size;

    frame_put_random(&frame, PAYLOAD_LEN);
    for (size_t size = 0; size <= frame.size; size++) {
        void *exact = xmemdup(frame.data, size);

        CHECK_EQ(backlog_classify(exact, size),
                 size < needed ? BACKLOG_DATA : class);
        free(exact);
    }
}

/* Appends addresses and 'n_tags' VLAN tags. */
static void
put_l2(int n_tags)
{
    frame_put_macs(&frame);
    while (n_tags--) {
        frame_put_tag(&frame, n_tags ? ETH_TYPE_VLAN_8021AD
                                     : ETH_TYPE_VLAN_8021Q);
    }
}

static void
start(int n_tags)
{
    ofpbuf_clear(&frame);
    put_l2(n_tags);
}

static void
put_ip(bool ipv6, uint8_t proto)
{
    if (ipv6) {
        frame_put_ipv6(&frame, proto, PAYLOAD_LEN);
    } else {
        frame_put_ipv4(&frame, proto, 0, PAYLOAD_LEN);
    }
}

static void
put_ports(uint16_t src, uint16_t dst)
{
    struct udp_header *udp = frame_put_random(&frame, sizeof *udp);

    udp->udp_src = htons(src);
    udp->udp_dst = htons(dst);
}

static void
put_udp(bool ipv6, uint16_t dst)
{
    put_ip(ipv6, IPPROTO_UDP);
    put_ports(49152, dst);
}

static void
put_icmp(bool ipv6, uint8_t proto, uint8_t type)
{
    put_ip(ipv6, proto);
    ofpbuf_put(&frame, &type, sizeof type);
}

static void
put_geneve(bool ipv6, uint16_t port, size_t n_option_words, uint16_t type)
{
    struct genevehdr *geneve;

    put_udp(ipv6, port);
    geneve = ofpbuf_put_zeros(&frame, sizeof *geneve);
    geneve->opt_len = n_option_words;
    geneve->proto_type = htons(type);
    frame_put_random(&frame, 4 * n_option_words);
}

static void
test_ethernet_types(int n_tags)
{
    static const struct {
        uint16_t type;
        enum backlog_class class;
    } cases[] = {
        { ETH_TYPE_LACP, BACKLOG_LACP },
        { ETH_TYPE_ARP, BACKLOG_NEIGHBOR },
        { ETH_TYPE_RARP, BACKLOG_DATA },
        { ETH_TYPE_MPLS, BACKLOG_DATA },
        { 0x0988, BACKLOG_DATA },       /* LACP, byte-swapped. */
        { 0x0608, BACKLOG_DATA },       /* ARP, byte-swapped. */
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        start(n_tags);
        frame_put_type(&frame, cases[i].type);
        expect(cases[i].class);
    }
}

static void
test_icmp(int n_tags)
{
    for (int type = 0; type <= UINT8_MAX; type++) {
        start(n_tags);
        put_icmp(true, IPPROTO_ICMPV6, type);
        expect(type >= 133 && type <= 137 ? BACKLOG_NEIGHBOR : BACKLOG_DATA);
    }

    start(n_tags);
    put_icmp(false, IPPROTO_ICMPV6, ND_NEIGHBOR_SOLICIT);
    expect(BACKLOG_DATA);

    start(n_tags);
    put_icmp(true, IPPROTO_ICMP, ND_NEIGHBOR_SOLICIT);
    expect(BACKLOG_DATA);
}

static void
test_bfd(int n_tags, bool ipv6)
{
    static const uint16_t bfd[] = { 3784, 3785, 4784, 6784 };
    static const uint16_t other[] = { 0, 3783, 3786, 4785, 6783, 0xc80e };

    for (size_t i = 0; i < ARRAY_SIZE(bfd); i++) {
        start(n_tags);
        put_udp(ipv6, bfd[i]);
        expect(BACKLOG_BFD);

        start(n_tags);
        put_ip(ipv6, IPPROTO_TCP);
        put_ports(49152, bfd[i]);
        expect(BACKLOG_DATA);
    }
    for (size_t i = 0; i < ARRAY_SIZE(other); i++) {
        start(n_tags);
        put_ip(ipv6, IPPROTO_UDP);
        put_ports(BFD_PORT, other[i]);
        expect(BACKLOG_DATA);
    }
}

/* Expects 'class' for IPv4 with the given header, followed by BFD's ports. */
static void
expect_ipv4(int n_tags, int ihl, uint16_t frag_off, enum backlog_class class)
{
    struct ip_header *ip;

    start(n_tags);
    ip = frame_put_ipv4(&frame, IPPROTO_UDP, MAX(ihl - 5, 0), PAYLOAD_LEN);
    ip->ip_ihl_ver = IP_IHL_VER(ihl, 4);
    ip->ip_frag_off = htons(frag_off);
    put_ports(BFD_PORT, BFD_PORT);
    expect(class);
}

static void
test_ipv4_header(int n_tags)
{
    for (int ihl = 0; ihl < 16; ihl++) {
        expect_ipv4(n_tags, ihl, IP_DONT_FRAGMENT,
                    ihl < 5 ? BACKLOG_DATA : BACKLOG_BFD);
    }
    expect_ipv4(n_tags, 5, IP_MORE_FRAGMENTS, BACKLOG_DATA);
    expect_ipv4(n_tags, 5, 1, BACKLOG_DATA);
}

static void
start_tunnel(int n_tags, bool ipv6, size_t n_option_words)
{
    start(n_tags);
    put_geneve(ipv6, GENEVE_PORT, n_option_words, ETH_TYPE_TEB);
    put_l2(n_tags);
}

static void
test_geneve(int n_tags, bool ipv6)
{
    for (size_t n_words = 0; n_words < 64; n_words++) {
        start_tunnel(n_tags, ipv6, n_words);
        put_udp(n_words % 2, BFD_PORT);
        expect(BACKLOG_BFD);
    }

    /* All else in a tunnel belongs to a tenant. */
    start_tunnel(n_tags, ipv6, 2);
    put_udp(false, 53);
    expect(BACKLOG_DATA);

    start_tunnel(n_tags, ipv6, 2);
    frame_put_type(&frame, ETH_TYPE_LACP);
    expect(BACKLOG_DATA);

    start_tunnel(n_tags, ipv6, 2);
    frame_put_type(&frame, ETH_TYPE_ARP);
    expect(BACKLOG_DATA);

    start_tunnel(n_tags, ipv6, 2);
    put_icmp(true, IPPROTO_ICMPV6, ND_NEIGHBOR_SOLICIT);
    expect(BACKLOG_DATA);

    start_tunnel(n_tags, ipv6, 2);
    put_geneve(ipv6, GENEVE_PORT, 0, ETH_TYPE_TEB);
    put_l2(0);
    put_udp(false, BFD_PORT);
    expect(BACKLOG_DATA);

    /* The same bytes, but not Ethernet in Geneve. */
    start(n_tags);
    put_geneve(ipv6, GENEVE_PORT, 0, ETH_TYPE_IP);
    put_l2(0);
    put_udp(false, BFD_PORT);
    expect(BACKLOG_DATA);

    start(n_tags);
    put_geneve(ipv6, VXLAN_PORT, 0, ETH_TYPE_TEB);
    put_l2(0);
    put_udp(false, BFD_PORT);
    expect(BACKLOG_DATA);
}

static void
test_classify(void)
{
    ofpbuf_init(&frame, 1024);
    check_describe = describe;
    for (int n_tags = 0; n_tags <= 2; n_tags++) {
        test_ethernet_types(n_tags);
        test_icmp(n_tags);
        test_ipv4_header(n_tags);
        for (int ipv6 = 0; ipv6 <= 1; ipv6++) {
            test_bfd(n_tags, ipv6);
            test_geneve(n_tags, ipv6);
        }
    }

    start(3);
    frame_put_type(&frame, ETH_TYPE_ARP);
    expect(BACKLOG_DATA);

    check_describe = NULL;
    ofpbuf_uninit(&frame);
}

/* A lane never looks into an mbuf, so any distinct pointers will do. */
static struct rte_mbuf *
token(size_t i)
{
    return (struct rte_mbuf *) (uintptr_t) ((i + 1) * CACHE_LINE_SIZE);
}

/* Checks order and capacity at a rate below the limit, with the lane's indexes
 * starting from 'first'. */
static void
test_bound(uint32_t first)
{
    struct backlog_lane lane = { .head = first, .tail = first };
    struct rte_mbuf *mbufs[BACKLOG_LANE_SIZE + 1];
    size_t n_in = 0, n_out = 0;
    uint64_t now = 0;

    for (size_t max = 0; max <= ARRAY_SIZE(mbufs); max++) {
        size_t n;

        while (n_in - n_out < BACKLOG_LANE_SIZE) {
            now += NS_PER_SECOND;
            CHECK(backlog_lane_push(&lane, token(n_in++), now));
        }
        CHECK(!backlog_lane_push(&lane, NULL, now));

        n = backlog_lane_pop(&lane, mbufs, max);
        CHECK_EQ(n, MIN(max, BACKLOG_LANE_SIZE));
        for (size_t i = 0; i < n; i++) {
            CHECK(mbufs[i] == token(n_out++));
        }
    }
    CHECK_EQ(backlog_lane_pop(&lane, mbufs, 1), 0);
}

/* Offers 'n' frames, 'gap' ns apart from 'now' on, to a lane that is emptied
 * at once.  Returns how many it admits. */
static size_t
offer(struct backlog_lane *lane, size_t n, uint64_t now, uint64_t gap)
{
    size_t n_admitted = 0;

    for (size_t i = 0; i < n; i++) {
        bool admitted = backlog_lane_push(lane, token(i), now + i * gap);
        struct rte_mbuf *mbuf;

        CHECK_EQ(backlog_lane_pop(lane, &mbuf, 1), admitted);
        n_admitted += admitted;
    }
    return n_admitted;
}

static void
test_rate(uint64_t now)
{
    struct backlog_lane lane = { .head = 0 };

    /* A burst gets a lane's worth, and a storm after it the sustained rate. */
    CHECK_EQ(offer(&lane, 1000, now, 0), BACKLOG_LANE_SIZE);
    CHECK_EQ(offer(&lane, 10000, now, NS_PER_FRAME / 10), 1000);

    /* A long silence earns one burst and no more. */
    now += 3600 * NS_PER_SECOND;
    CHECK_EQ(offer(&lane, 1000, now, 0), BACKLOG_LANE_SIZE);

    /* Frames at the sustained rate all pass, even straight after a burst. */
    CHECK_EQ(offer(&lane, 1000, now + NS_PER_FRAME, NS_PER_FRAME), 1000);
}

void
test_lane(void)
{
    test_classify();
    test_bound(0);
    test_bound(UINT32_MAX - BACKLOG_LANE_SIZE / 2);
    test_rate(0);
    test_rate(1000000 * NS_PER_SECOND);
}
