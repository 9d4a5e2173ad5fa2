/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Feeds random frames, sound and damaged, to the differential check. */

#include <config.h>
#include "test-spillway.h"

#include <netinet/ip6.h>

#include "actions.h"
#include "check.h"
#include "differential.h"
#include "fastpath/compile/key.h"
#include "frames.h"

#define N_ROUNDS 20000
#define MAX_L4_LEN 1500

static size_t outcomes[N_OUTCOMES];

static enum outcome
check(const void *frame, size_t size)
{
    uint8_t bytes[256];
    struct choices choices = { bytes, sizeof bytes };

    random_bytes(bytes, sizeof bytes);
    return differential_check(frame, size, &choices);
}

/* Wrong checksums must stay wrong in the same way as in stock.  These are the
 * ones near a carry, or near one of the two forms of zero. */
static ovs_be16
random_checksum(void)
{
    static const uint16_t edges[] = {
        0x0000, 0x0001, 0x00ff, 0x0100, 0xfeff, 0xff00, 0xfffe,
    };

    return htons(one_in(2) ? edges[random_range(ARRAY_SIZE(edges))]
                           : random_range(UINT16_MAX));
}

/* Makes 'b' a frame that the fast path must accept, and returns the offset of
 * its IP header. */
static size_t
make_frame(struct ofpbuf *b)
{
    static const struct {
        uint8_t proto;
        uint8_t min_len;
    } protos[] = {
        { IPPROTO_TCP, TCP_HEADER_LEN }, { IPPROTO_TCP, TCP_HEADER_LEN },
        { IPPROTO_UDP, UDP_HEADER_LEN }, { IPPROTO_UDP, UDP_HEADER_LEN },
        { IPPROTO_SCTP, SCTP_HEADER_LEN }, { IPPROTO_GRE, 4 },
        { IPPROTO_ESP, 8 }, { IPPROTO_ICMP, ICMP_HEADER_LEN },
    };
    size_t i = random_range(ARRAY_SIZE(protos));
    size_t l4_len = protos[i].min_len;
    uint8_t proto = protos[i].proto;
    bool ipv6 = one_in(2);
    size_t l3_ofs;
    void *l4;

    if (!one_in(4)) {
        l4_len += random_range(one_in(16) ? MAX_L4_LEN - l4_len : 48);
    }

    ofpbuf_clear(b);
    frame_put_macs(b);
    if (one_in(2)) {
        frame_put_tag(b, ETH_TYPE_VLAN_8021Q);
    }
    l3_ofs = b->size + sizeof(ovs_be16);
    if (ipv6) {
        frame_put_ipv6(b, proto == IPPROTO_ICMP ? IPPROTO_ICMPV6 : proto,
                       l4_len);
    } else {
        struct ip_header *ip = frame_put_ipv4(b, proto, 0, l4_len);

        if (one_in(2)) {
            ip->ip_csum = random_checksum();
        }
    }

    l4 = frame_put_random(b, l4_len);
    if (proto == IPPROTO_ICMP) {
        *(uint8_t *) l4 = ipv6 ? 128 + one_in(2) : 8 * one_in(2);
    }
    if (proto == IPPROTO_TCP) {
        size_t n_words = 5 + random_range(MIN(l4_len / 4, 15) - 4);
        struct tcp_header *tcp = l4;

        tcp->tcp_ctl = htons(n_words << 12 | random_range(1 << 12));
    }

    /* Ethernet padding. */
    if (one_in(4)) {
        frame_put_random(b, random_range(one_in(8) ? 300 : 20));
    }
    return l3_ofs;
}

static void
store_be16(uint8_t *p, uint16_t value)
{
    p[0] = value >> 8;
    p[1] = value;
}

/* Changes something in the frame in 'b' that a parser has to look at. */
static void
damage(struct ofpbuf *b, size_t l3_ofs)
{
    static const uint16_t types[] = {
        ETH_TYPE_IP, ETH_TYPE_IPV6, ETH_TYPE_VLAN_8021Q, ETH_TYPE_VLAN_8021AD,
        ETH_TYPE_ARP, ETH_TYPE_MPLS, 100,
    };
    uint16_t type = types[random_range(ARRAY_SIZE(types))];
    uint8_t *l2 = b->data, *l3 = l2 + l3_ofs;
    bool ipv6 = l3[0] >> 4 == 6;
    uint8_t *len = l3 + (ipv6 ? 4 : 2);

    switch (random_range(8)) {
    case 0:
        store_be16(one_in(2) ? l2 + 2 * ETH_ADDR_LEN : l3 - 2, type);
        break;
    case 1:
        /* Protocol. */
        l3[ipv6 ? 6 : 9] = random_range(one_in(4) ? 256 : 64);
        break;
    case 2:
        store_be16(len, (len[0] << 8 | len[1]) + random_range(9) - 4);
        break;
    case 3:
        store_be16(len, random_range(48));
        break;
    case 4:
        /* An IPv4 checksum that no sum yields. */
        store_be16(l3 + 10, UINT16_MAX);
        break;
    case 5:
        /* Version, header length and fragment offset are all in here. */
        l3[random_range(8)] ^= 1 << random_range(8);
        break;
    default:
        l2[random_range(MIN(b->size, l3_ofs + 60))] = random_uint32();
        break;
    }
}

/* The fast path must leave alone a good frame in an mbuf that needs more than
 * a rewrite. */
static void
test_refusals(struct ofpbuf *b)
{
    struct fastpath_frame frame;
    struct dp_packet packet;
    struct fastpath_key key;

    make_frame(b);
    dp_packet_use_const(&packet, b->data, b->size);
    CHECK_EQ(fastpath_parse(&packet, &key, &frame), FASTPATH_HIT);

    packet.mbuf.data_len--;
    CHECK_EQ(fastpath_parse(&packet, &key, &frame), FASTPATH_MISS_OFFLOAD);

    dp_packet_use_const(&packet, b->data, b->size);
    packet.packet_type = htonl(PT_IPV4);
    CHECK_EQ(fastpath_parse(&packet, &key, &frame), FASTPATH_MISS_NOT_IP);
}

static uint32_t
host_pair(const struct ofpbuf *b)
{
    struct dp_packet packet;
    uint32_t hash;

    dp_packet_use_const(&packet, b->data, b->size);
    CHECK(fastpath_host_pair(&packet, &hash));
    return hash;
}

/* The hash of a host pair must depend on the addresses and nothing else. */
static void
test_host_pair(struct ofpbuf *b, bool ipv6)
{
    size_t len = ipv6 ? 2 * sizeof(struct in6_addr) : 2 * sizeof(ovs_be32);
    uint8_t addrs[2 * sizeof(struct in6_addr)];
    uint32_t first = 0;

    random_bytes(addrs, len);
    for (int n_tags = 0; n_tags < 4; n_tags++) {
        uint8_t *p;

        ofpbuf_clear(b);
        frame_put_macs(b);
        for (int i = 0; i < n_tags; i++) {
            frame_put_tag(b, i ? ETH_TYPE_VLAN_8021Q : ETH_TYPE_VLAN_8021AD);
        }
        if (ipv6) {
            frame_put_ipv6(b, random_uint32(), 0);
        } else {
            frame_put_ipv4(b, random_uint32(), 0, 0);
        }
        p = memcpy((char *) ofpbuf_tail(b) - len, addrs, len);
        first = n_tags ? first : host_pair(b);
        CHECK_EQ(host_pair(b), first);

        for (size_t i = 0; i < len; i++) {
            p[i] ^= 1;
            CHECK(host_pair(b) != first);
            p[i] ^= 1;
        }
        for (size_t size = 0; size <= b->size; size++) {
            check(b->data, size);
        }
    }
}

void
test_fastpath(void)
{
    size_t n_damaged_accepted = 0;
    struct ofpbuf b;

    ofpbuf_init(&b, 2 * MAX_L4_LEN);
    test_refusals(&b);
    test_host_pair(&b, false);
    test_host_pair(&b, true);

    for (int i = 0; i < N_ROUNDS; i++) {
        size_t l3_ofs = make_frame(&b);

        outcomes[check(b.data, b.size)]++;
        check(b.data, random_range(b.size));
        do {
            damage(&b, l3_ofs);
        } while (one_in(4));
        n_damaged_accepted += check(b.data, b.size) != OUTCOME_REFUSED;
    }
    ofpbuf_uninit(&b);

    /* Refusing everything would agree with stock too. */
    CHECK_EQ(outcomes[OUTCOME_REFUSED], 0);
    CHECK(outcomes[OUTCOME_SENT] > N_ROUNDS / 4);
    for (int i = OUTCOME_PUNTED; i < N_OUTCOMES; i++) {
        CHECK(outcomes[i] > N_ROUNDS / 40);
    }
    CHECK(n_damaged_accepted > N_ROUNDS / 4);
    CHECK(n_damaged_accepted < N_ROUNDS * 3 / 4);
}
