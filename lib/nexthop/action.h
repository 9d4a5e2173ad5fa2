/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_ACTION_H
#define NEXTHOP_ACTION_H 1

/* The datapath action that stands for a select group: "select".
 *
 * It takes the place of the recirculation after a hash action, and does what
 * the megaflows of that recirculation would.  So it counts as a recirculation,
 * and is always the last action.  nexthop/inline.c makes it.
 *
 * Its attribute holds only the id of a 'struct select_action', so a megaflow
 * is the same size however many buckets it has.
 *
 *
 * Thread-safety
 * =============
 *
 * Any thread may find an action, under RCU.  Each PMD counts in statistics of
 * its own.  The action's creator collects them, in one thread at a time. */

#include "cmap.h"
#include "netlink.h"
#include "nexthop/group.h"
#include "nexthop/slots.h"
#include "ovs/flow-stats.h"
#include "util/per-pmd.h"

#define SELECT_MAX_BUCKETS FLOW_STATS_MAX_RUN

/* What a select action does.  This never changes. */
struct select_buckets {
    struct ovs_refcount refs;
    ovs_u128 digest;            /* Of all that follows. */

    uint32_t nhg;               /* The buckets' next-hop group's id, or 0. */
    uint16_t n_buckets;
    uint16_t n_slots;           /* A power of 2, from 4 to SELECT_N_SLOTS. */
    uint8_t slots[SELECT_N_SLOTS];  /* The bucket for each value of dp_hash. */
    const struct nlattr *lists[];   /* Each has a bucket's actions inside. */
};

struct select_buckets *select_buckets_create(uint32_t nhg,
                                             const uint8_t slots[],
                                             size_t n_slots,
                                             const struct ofpbuf *lists,
                                             size_t n_buckets);
void select_buckets_destroy(struct select_buckets *);
size_t select_buckets_count(void);

/* Returns the bucket for 'dp_hash'.  'nhg' is what nexthop_group_find()
 * returns for 'buckets->nhg'. */
static inline size_t
select_buckets_pick(const struct select_buckets *buckets,
                    const struct nexthop_group *nhg, uint32_t dp_hash)
{
    size_t bucket = buckets->slots[dp_hash & (buckets->n_slots - 1)];

    return nexthop_group_pick(nhg, bucket, dp_hash);
}

/* Buckets, and where their packets are counted. */
struct select_action {
    struct cmap_node node;
    uint32_t id;
    struct ovs_refcount refs;   /* Its creator's, and its megaflows'. */
    struct select_buckets *buckets;
    struct per_pmd stats;       /* Runs of 'struct flow_stats'. */

    struct select_collected {
        uint64_t n_packets, n_bytes;
    } collected[];
};

struct select_action *select_action_create(struct select_buckets *);
void select_action_destroy(struct select_action *);
struct select_action *select_action_find(const struct nlattr *);
struct flow_stats *select_action_stats(struct select_action *,
                                       const struct dp_netdev_pmd_thread *);
void select_action_collect(struct select_action *, struct dpif_flow_stats[]);
void select_action_anticipate(struct select_action *, size_t bucket,
                              const struct dpif_flow_stats *);

#endif /* nexthop/action.h */
