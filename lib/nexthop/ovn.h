/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_OVN_H
#define NEXTHOP_OVN_H 1

/* Recognizes the next hops of OVN's routes. */

#include <stdbool.h>
#include <stddef.h>

#include "openvswitch/types.h"

struct flow;
struct flow_wildcards;
struct frozen_metadata;
struct minimatch;
struct ofpact;
struct ofputil_bucket;
struct spillway_probe;

#define OVN_NUMBERS_REG 8       /* Has the route's number and the bucket's. */
#define OVN_N_BUCKET_ACTIONS 2

bool nexthop_ovn_owns_bucket(const struct ofputil_bucket *);
void nexthop_ovn_follow(struct spillway_probe *, struct flow *,
                        const struct ofpact *);
bool nexthop_ovn_is_unresolved(struct eth_addr);
bool nexthop_ovn_read_rule(const struct minimatch *, const struct ofpact *,
                           size_t size, struct spillway_probe *);

void nexthop_ovn_forget_numbers(struct frozen_metadata *);
void nexthop_ovn_watch_numbers(struct spillway_probe *, const struct flow *,
                               struct flow_wildcards *, const struct ofpact *);

#endif /* nexthop/ovn.h */
