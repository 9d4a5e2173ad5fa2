/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_ACTION_H
#define NEXTHOP_ACTION_H 1

/* The datapath action that stands for a select group: "select".
 *
 * It takes the place of the recirculation after a hash action, and holds what
 * the megaflows of that recirculation would.  So it counts as a recirculation,
 * and is always the last action.  nexthop/inline.c makes it. */

#include "netlink.h"
#include "nexthop/group.h"
#include "ovs/flow-stats.h"

#define SELECT_MAX_BUCKETS FLOW_STATS_MAX_RUN

/* An attribute for each bucket follows the slots, with its list of actions. */
struct select_action {
    uint32_t stats;             /* For flow_stats_find(): one per bucket. */
    uint32_t nhg;               /* The buckets' next-hop group's id, or 0. */
    uint16_t n_buckets;
    uint16_t n_slots;           /* A power of 2, from 4 to SELECT_N_SLOTS. */
    uint8_t slots[];            /* The bucket for each value of dp_hash. */
};

/* Returns the bucket for 'dp_hash'.  'nhg' is what nexthop_group_find()
 * returns for 'select->nhg'. */
static inline size_t
select_action_pick(const struct select_action *select,
                   const struct nexthop_group *nhg, uint32_t dp_hash)
{
    size_t bucket = select->slots[dp_hash & (select->n_slots - 1)];

    return nexthop_group_pick(nhg, bucket, dp_hash);
}

/* Returns the attribute whose payload is the actions of bucket 'i'. */
static inline const struct nlattr *
select_action_bucket(const struct select_action *select, size_t i)
{
    const struct nlattr *bucket = (const void *) &select->slots[
        select->n_slots];

    while (i--) {
        bucket = nl_attr_next(bucket);
    }
    return bucket;
}

#endif /* nexthop/action.h */
