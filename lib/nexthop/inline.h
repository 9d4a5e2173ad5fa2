/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_INLINE_H
#define NEXTHOP_INLINE_H 1

/* A select group that is part of a megaflow, as the revalidators know it.
 *
 * Each bucket stands for a megaflow that stock would have, and passes its
 * packets on to rules and groups as that one would.
 *
 *
 * Thread-safety
 * =============
 *
 * The megaflow's "ukey" has a list of these, under its mutex.  All but the
 * first are retired, and that one may be: the datapath's actions no longer
 * name them, or will not by the time the ukey is next visited.  Only the
 * megaflow's PMD writes the statistics, which are freed through RCU. */

#include "ovs/flow-stats.h"

struct dpif_backer;
struct flow;
struct flow_wildcards;
struct ofpbuf;
struct spillway_survey;
struct xlate_cache;
struct xlate_out;

struct select_inline {
    struct select_inline *older;
    bool retired;
    uint32_t digest;            /* Of the slots and the buckets' actions. */

    struct miniflow *flow;      /* As it would recirculate.  Holds a reference
                                 * on its 'recirc_id'. */
    struct flow_stats *stats;
    size_t n_buckets;
    struct select_inline_bucket {
        uint32_t dp_hash;       /* One that leads here. */
        uint64_t n_packets;     /* Passed on so far. */
        uint64_t n_bytes;
        struct xlate_cache *xcache;     /* Null until there is traffic. */
    } buckets[];
};

struct select_inline *select_inline_renew(struct select_inline **list,
                                          const struct flow *,
                                          size_t n_buckets, uint32_t digest);
void select_inline_retire(struct select_inline *list);
bool select_translate_bucket(const struct dpif_backer *, const struct flow *,
                             struct spillway_survey *, struct xlate_cache *,
                             struct flow_wildcards *, struct ofpbuf *actions,
                             struct xlate_out *);

#endif /* nexthop/inline.h */
