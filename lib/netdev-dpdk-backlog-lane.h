/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NETDEV_DPDK_BACKLOG_LANE_H
#define NETDEV_DPDK_BACKLOG_LANE_H 1

/* The control lanes, on which a few frames overtake a receive backlog. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct rte_mbuf;

/* Each class has its own lane, so that an ARP storm cannot break a bond. */
enum backlog_class {
    BACKLOG_LACP,
    BACKLOG_BFD,
    BACKLOG_NEIGHBOR,           /* ARP and IPv6 neighbor discovery. */
    BACKLOG_N_LANES,
    BACKLOG_DATA = BACKLOG_N_LANES
};

enum backlog_class backlog_classify(const void *frame, size_t size);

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

#endif /* netdev-dpdk-backlog-lane.h */
