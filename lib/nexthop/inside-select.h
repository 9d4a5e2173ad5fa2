/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_INSIDE_SELECT_H
#define NEXTHOP_INSIDE_SELECT_H 1

/* Picks a select group's bucket.  This needs what is private to Open vSwitch's
 * ofproto/ofproto-dpif-xlate.c.  Only that file includes this. */

#include "nexthop/inside-map.h"

/* Returns true if a recirculation here would change no choice and no count.
 * After NAT or a push, a packet is not what translation takes it for.  A tag
 * changes what the later rules count, and sFlow and NetFlow only see a
 * packet's first pass.  A bond's hash would be lost.  What a meter drops, the
 * later rules no longer count, but that is worth an upcall per connection. */
static bool
spillway_can_recirculate(const struct xlate_ctx *ctx)
{
    static const uint16_t obstacles[] = {
        OVS_ACTION_ATTR_CT, OVS_ACTION_ATTR_TUNNEL_PUSH,
        OVS_ACTION_ATTR_PUSH_VLAN, OVS_ACTION_ATTR_POP_VLAN,
        OVS_ACTION_ATTR_HASH,
    };
    const struct xlate_in *xin = ctx->xin;

    for (size_t i = 0; i < ARRAY_SIZE(obstacles); i++) {
        if (nl_attr_find(ctx->odp_actions, 0, obstacles[i])) {
            return false;
        }
    }
    return (!ctx->was_mpls && !xin->flow.dp_hash
            && !memcmp(xin->flow.vlans, ctx->base_flow.vlans,
                       sizeof xin->flow.vlans)
            && (xin->frozen_state || !(xin->ofproto->sflow
                                       || xin->ofproto->ipfix
                                       || xin->ofproto->netflow)));
}

/* Call this for each recirculation after a hash. */
static void
spillway_note_recirculation(const struct xlate_ctx *ctx, uint32_t recirc_id)
{
    struct spillway_survey *survey = ctx->xin->survey;

    if (survey && survey->flow) {
        *survey->flow = ctx->base_flow;
        survey->recirc_id = survey->query.recirc_id = recirc_id;
        survey->tables_version = ctx->xin->tables_version;
        survey->mapped = ctx->dp_hash_alg == SPILLWAY_HASH_NEXTHOP;
    }
}

/* Call this before looking a group up.  OVN's registers mean other routes in
 * another version of its tables, which may not even have the group. */
static void
spillway_keep_version(struct xlate_ctx *ctx)
{
    const struct spillway_survey *survey = ctx->xin->survey;

    if (survey && !survey->flow && SPILLWAY_JUST_RESUMED(ctx)) {
        ctx->xin->tables_version = survey->tables_version;
    }
}

/* Picks a bucket of 'group' by dp_hash, but leaves that out of the mask. */
static struct ofputil_bucket *
spillway_survey_group(struct xlate_ctx *ctx, struct group_dpif *group,
                      struct spillway_survey *survey)
{
    const struct spillway_select history = ctx->select;
    uint32_t *dp_hash = &ctx->xin->flow.dp_hash, own = *dp_hash;
    struct ofputil_bucket *bucket = pick_select_group(ctx, group);
    uint32_t mask = ctx->wc->masks.dp_hash;

    if (!bucket || mask >= ARRAY_SIZE(survey->buckets)) {
        return bucket;
    }
    for (; survey->n_slots <= mask; survey->n_slots++) {
        ctx->select = history;
        *dp_hash = (own & ~mask) | survey->n_slots;
        survey->buckets[survey->n_slots] = pick_select_group(ctx, group);
    }
    *dp_hash = own;

    ctx->wc->masks.dp_hash = 0;
    survey->picked = survey->n_slots == mask + 1 ? bucket : NULL;
    return bucket;
}

/* Stands in for pick_select_group().  nexthop/fields.c says why. */
static struct ofputil_bucket *
spillway_pick_bucket(struct xlate_ctx *ctx, struct group_dpif *group,
                     bool is_last_action)
{
    struct spillway_survey *survey = ctx->xin->survey;
    const struct flow *flow = &ctx->xin->flow;
    struct ofputil_bucket *bucket;
    uint32_t alg;

    /* Only the last group can be part of the megaflow. */
    if (survey && survey->flow) {
        select_query_close(&survey->query, &ctx->xout->recircs);
    }

    if (spillway_map_group(ctx, group, &bucket)) {
        return bucket;
    }
    if (survey && !survey->flow && SPILLWAY_JUST_RESUMED(ctx)
        && group->selection_method == SEL_METHOD_DP_HASH
        && !ctx->select.picked && !ctx->wc->masks.dp_hash) {
        return spillway_survey_group(ctx, group, survey);
    }

    /* A trace would stop at the recirculation, short of the same bucket. */
    if (group->selection_method != SEL_METHOD_HASH || ctx->xin->trace) {
        return pick_select_group(ctx, group);
    }
    LIST_FOR_EACH (bucket, list_node, &group->up.buckets) {
        if (!bucket_is_alive(ctx, group, bucket, 0)) {
            return pick_select_group(ctx, group);
        }
    }

    if (SPILLWAY_JUST_RESUMED(ctx)) {
        bucket = spillway_select_fields_bucket(&ctx->select, group,
                                               flow->dp_hash, ctx->wc);
        return bucket ? bucket : pick_select_group(ctx, group);
    }

    alg = (is_last_action && spillway_can_recirculate(ctx)
           ? spillway_select_fields_alg(group, flow, ctx->wc) : 0);
    if (!alg) {
        return pick_select_group(ctx, group);
    }
    ctx_trigger_recirculate_with_hash(
        ctx, alg, hash_uint64(group->up.props.selection_method_param));
    return NULL;
}

#endif /* nexthop/inside-select.h */
