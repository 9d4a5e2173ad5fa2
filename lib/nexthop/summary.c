/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/summary.h"

#include "nexthop/digest.h"
#include "nexthop/ovn.h"
#include "ofproto/ofproto-dpif.h"
#include "openvswitch/ofp-actions.h"
#include "ovs/nexthop-hooks.h"

/* Returns true if 'a' sends a packet on to another address. */
bool
spillway_action_redirects(const struct ofpact *a)
{
    if (a->type == OFPACT_CT) {
        const struct ofpact_conntrack *ct = ofpact_get_CT(a);
        const struct ofpact *b;

        OFPACT_FOR_EACH (b, ct->actions, ofpact_ct_get_action_len(ct)) {
            if (b->type == OFPACT_NAT
                && ofpact_get_NAT(b)->flags & NX_NAT_F_DST) {
                return true;
            }
        }
    } else if (a->type == OFPACT_SET_FIELD) {
        enum mf_field_id id = ofpact_get_SET_FIELD(a)->field->id;

        return id == MFF_IPV4_DST || id == MFF_IPV6_DST;
    }
    return a->type == OFPACT_SET_IPV4_DST;
}

static void
add_bucket(struct select_summary *summary, struct ofputil_bucket *bucket)
{
    const uint32_t words[] = { bucket->bucket_id, bucket->weight };
    ovs_u128 actions = digest_of_actions(bucket->ofpacts, bucket->ofpacts_len);
    const struct ofpact *a;

    summary->buckets[summary->n_buckets++] = bucket;
    summary->is_ovns &= nexthop_ovn_owns_bucket(bucket);
    summary->watches |= ofputil_bucket_has_liveness(bucket);
    OFPACT_FOR_EACH (a, bucket->ofpacts, bucket->ofpacts_len) {
        summary->balances_load |= spillway_action_redirects(a);
        summary->has_groups |= (a->type == OFPACT_GROUP
                                || a->type == OFPACT_CLONE);
    }
    digest_add(&summary->digest, words, sizeof words);
    digest_add(&summary->digest, &actions, sizeof actions);
}

const struct select_summary *
select_summary(struct group_dpif *group)
{
    struct select_summary *summary, *other = NULL;
    struct ofputil_bucket *bucket;

    atomic_read(&group->summary, &summary);
    if (summary) {
        return summary;
    }

    summary = xzalloc(sizeof *summary + ovs_list_size(&group->up.buckets)
                                        * sizeof(struct ofputil_bucket *));
    summary->is_ovns = true;
    digest_add(&summary->digest, &group->hash_mask, sizeof group->hash_mask);
    LIST_FOR_EACH (bucket, list_node, &group->up.buckets) {
        add_bucket(summary, bucket);
    }
    if (!atomic_compare_exchange_strong(&group->summary, &other, summary)) {
        free(summary);
        summary = other;
    }
    return summary;
}
