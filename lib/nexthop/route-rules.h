/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_ROUTE_RULES_H
#define NEXTHOP_ROUTE_RULES_H 1

/* The rules that give one of OVN's routes its next hops.  nexthop/ovn.c says
 * how they work. */

#include <stdbool.h>
#include <stddef.h>

#include "openvswitch/types.h"

struct flow;
struct flow_wildcards;
struct group_dpif;
struct ofpact_resubmit;
struct ofproto_dpif;
struct spillway_probe;

struct route_rule {
    ovs_u128 digest;            /* The same in all routes with that hop. */
    struct rule_dpif *rule;
    struct ofputil_bucket *bucket;
};

bool route_rules_find(struct group_dpif *, struct ofputil_bucket *const[],
                      size_t n, uint64_t version, struct flow *,
                      struct flow_wildcards *, struct route_rule[],
                      ovs_u128 *digest);
void route_rules_watch_lookup(struct spillway_probe *, struct ofproto_dpif *,
                              uint64_t version, struct flow *,
                              struct flow_wildcards *,
                              const struct ofpact_resubmit *);

#endif /* nexthop/route-rules.h */
