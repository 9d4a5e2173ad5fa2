/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_INLINE_H
#define NEXTHOP_INLINE_H 1

/* A select group that is part of a megaflow, as the revalidators know it.
 *
 *
 * Thread-safety
 * =============
 *
 * The megaflow's "ukey" has a list of these, under its mutex.  All but the
 * first are retired, and that one may be: the datapath's actions no longer
 * name them, or will not by the time the ukey is next visited. */

#include "nexthop/survey.h"
#include "nexthop/translation.h"

struct select_inline {
    struct select_inline *older;
    bool retired;
    struct select_translation *translation;     /* A reference. */

    /* If the translation has no action.  This has a reference on each. */
    struct select_action *action;
    struct group_dpif *group;
    struct select_inline_member {
        struct rule_dpif *rule;         /* Null outside OVN. */
        struct ofputil_bucket *bucket;
    } members[];
};

struct select_inline *select_inline_renew(struct select_inline **list,
                                          struct select_translation *,
                                          const struct select_query *);
void select_inline_retire(struct select_inline *list);
void select_inline_credit_packet(struct select_inline *, size_t bucket,
                                 const struct dpif_flow_stats *);

static inline const struct select_action *
select_inline_action(const struct select_inline *group)
{
    return group->action ? group->action : group->translation->action;
}

#endif /* nexthop/inline.h */
