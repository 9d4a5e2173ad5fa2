/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_SURVEY_H
#define NEXTHOP_SURVEY_H 1

/* What the translation of a megaflow finds out about its select group, for
 * nexthop/inline.c.  It is the translating thread's alone. */

#include "flow.h"
#include "nexthop/action.h"
#include "nexthop/ovn.h"
#include "nexthop/route-rules.h"
#include "ofproto/ofproto-dpif-rid.h"

struct group_dpif;
struct nexthop_map;

/* The last mapped group that translation has come to. */
struct select_query {
    bool is_open;               /* If false, the rest means nothing. */
    uint32_t recirc_id;         /* That it has led to, or 0. */

    /* Where translation was, and when. */
    ovs_u128 digest;
    struct flow flow;
    uint64_t stamp;
    struct group_dpif *group;   /* A reference. */

    /* What is the route's own, and is left out of what it shares with others:
     * its group, and if that is OVN's, the rules that follow. */
    bool has_own_group;
    size_t n_rules;
    struct route_rule rules[SELECT_MAX_BUCKETS];
    bool reads_numbers;         /* What follows them differs by route. */

    /* A reference on an earlier route's translation, or else what looking
     * ahead has read, and keeps from expiring. */
    struct select_translation *known;
    struct flow_wildcards wc;
    struct recirc_refs recircs;
};

struct spillway_survey {
    /* The last recirculation for a hash, if 'flow' is nonnull. */
    struct flow *flow;
    uint32_t recirc_id;
    uint64_t tables_version;
    bool mapped;
    struct select_query query;

    /* Otherwise, the select group that translation resumes at. */
    const struct ofputil_bucket *picked;
    uint32_t n_slots;           /* If 0, it fills in this and 'buckets'. */
    const struct ofputil_bucket *buckets[SELECT_N_SLOTS];
};

uint32_t select_query_open(struct select_query *, struct group_dpif *,
                           struct ofputil_bucket *const live[], size_t n_live,
                           struct frozen_state *, const struct xlate_in *,
                           struct flow_wildcards *, uint32_t alg,
                           uint32_t basis, struct recirc_refs *);
void select_query_close(struct select_query *, struct recirc_refs *);
struct nexthop_map *select_query_generalize(const struct select_query *,
                                            const struct nexthop_map *);

#endif /* nexthop/survey.h */
