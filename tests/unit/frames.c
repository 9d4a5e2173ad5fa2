/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "frames.h"

#include <netinet/ip6.h>

#include "check.h"
#include "csum.h"
#include "random.h"

void *
frame_put_random(struct ofpbuf *b, size_t n)
{
    void *p;

    CHECK(n <= ofpbuf_tailroom(b));
    p = ofpbuf_put_uninit(b, n);
    random_bytes(p, n);
    return p;
}

void
frame_put_macs(struct ofpbuf *b)
{
    frame_put_random(b, 2 * ETH_ADDR_LEN);
}

void
frame_put_tag(struct ofpbuf *b, uint16_t tpid)
{
    frame_put_type(b, tpid);
    frame_put_random(b, sizeof(ovs_be16));
}

void
frame_put_type(struct ofpbuf *b, uint16_t type)
{
    ovs_be16 *field = frame_put_random(b, sizeof *field);

    *field = htons(type);
}

struct ip_header *
frame_put_ipv4(struct ofpbuf *b, uint8_t proto, size_t n_option_words,
               size_t l4_len)
{
    size_t len = IP_HEADER_LEN + 4 * n_option_words;
    struct ip_header *ip;

    frame_put_type(b, ETH_TYPE_IP);
    ip = frame_put_random(b, len);
    ip->ip_ihl_ver = IP_IHL_VER(len / 4, 4);
    ip->ip_tot_len = htons(len + l4_len);
    ip->ip_frag_off &= htons(IP_DONT_FRAGMENT);
    ip->ip_proto = proto;
    ip->ip_csum = 0;
    ip->ip_csum = csum(ip, len);
    return ip;
}

struct ovs_16aligned_ip6_hdr *
frame_put_ipv6(struct ofpbuf *b, uint8_t proto, size_t l4_len)
{
    struct ovs_16aligned_ip6_hdr *ip;

    frame_put_type(b, ETH_TYPE_IPV6);
    ip = frame_put_random(b, sizeof *ip);
    ip->ip6_vfc = 0x60 | (ip->ip6_vfc & 0x0f);
    ip->ip6_plen = htons(l4_len);
    ip->ip6_nxt = proto;
    return ip;
}
