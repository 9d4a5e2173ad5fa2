/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_SUMMARY_H
#define NEXTHOP_SUMMARY_H 1

/* What translation needs to know of a select group, so that it need not read
 * each bucket for each route.
 *
 * A group's buckets never change once it is visible, so the first thread that
 * asks reads them for all.  The summary lasts as long as the group. */

#include <stdbool.h>
#include <stddef.h>

#include "openvswitch/types.h"

struct group_dpif;

struct select_summary {
    bool is_ovns;               /* All of its buckets are. */
    bool balances_load;
    bool watches;               /* Some bucket may not be live. */
    bool has_groups;            /* Some bucket leads straight to another. */
    ovs_u128 digest;            /* Of all but its id. */

    size_t n_buckets;
    struct ofputil_bucket *buckets[];
};

const struct select_summary *select_summary(struct group_dpif *);

#endif /* nexthop/summary.h */
