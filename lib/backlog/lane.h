/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef BACKLOG_LANE_H
#define BACKLOG_LANE_H 1

/* The control lanes, on which a few frames overtake a receive backlog. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "packets.h"

struct rte_mbuf;

/* Each class has its own lane, so that an ARP storm cannot break a bond. */
enum backlog_class {
    BACKLOG_LACP,
    BACKLOG_BFD,
    BACKLOG_NEIGHBOR,           /* ARP and IPv6 neighbor discovery. */
    BACKLOG_N_LANES,
    BACKLOG_DATA = BACKLOG_N_LANES
};

#define BACKLOG_GENEVE_PORT 6081

static inline bool
backlog_is_bfd_port(uint16_t port)
{
    /* Single hop, echo, multihop, and on bond members: RFC 5881, 5883 and
     * 7130. */
    return port == 3784 || port == 3785 || port == 4784 || port == 6784;
}

enum backlog_class backlog_classify__(const void *frame, size_t size);

/* Classifies the 'size'-byte Ethernet 'frame'. */
static inline enum backlog_class
backlog_classify(const void *frame, size_t size)
{
    const struct eth_header *eth = frame;
    const struct ip_header *ip = (const void *) (eth + 1);
    const struct udp_header *udp = (const void *) (ip + 1);

    /* Plain IPv4 is settled here, since a drain has no time for a call. */
    if (OVS_LIKELY(size >= ETH_HEADER_LEN + IP_HEADER_LEN + UDP_HEADER_LEN
                   && eth->eth_type == htons(ETH_TYPE_IP)
                   && ip->ip_ihl_ver == IP_IHL_VER(5, 4))
        && (ip->ip_proto != IPPROTO_UDP
            || (!backlog_is_bfd_port(ntohs(udp->udp_dst))
                && udp->udp_dst != htons(BACKLOG_GENEVE_PORT)))) {
        return BACKLOG_DATA;
    }
    return backlog_classify__(frame, size);
}

/* A link is declared down if frames of these classes stop arriving. */
static inline bool
backlog_is_keepalive(enum backlog_class class)
{
    return class == BACKLOG_LACP || class == BACKLOG_BFD;
}

#define BACKLOG_LANE_SIZE 64

/* All-zero-bytes is an empty lane. */
struct backlog_lane {
    struct rte_mbuf *mbufs[BACKLOG_LANE_SIZE];
    uint32_t head, tail;
    uint64_t paid_until;        /* For the rate limit, in nanoseconds. */
    uint64_t refused_at;        /* When a frame last went to the ring. */
};

bool backlog_lane_push(struct backlog_lane *, struct rte_mbuf *, uint64_t now);
size_t backlog_lane_pop(struct backlog_lane *, struct rte_mbuf **, size_t max);

#endif /* backlog/lane.h */
