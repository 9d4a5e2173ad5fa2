/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_XLATE_H
#define OVS_INSIDE_XLATE_H 1

/* Functions of ours that need what is private to Open vSwitch's
 * ofproto/ofproto-dpif-xlate.c.  Only that file includes this. */

/* After NAT or a tunnel's push, a packet is not what translation takes it
 * for. */
static bool
spillway_flow_is_exact(const struct xlate_ctx *ctx)
{
    return (!ctx->was_mpls
            && !nl_attr_find(ctx->odp_actions, 0, OVS_ACTION_ATTR_CT)
            && !nl_attr_find(ctx->odp_actions, 0,
                             OVS_ACTION_ATTR_TUNNEL_PUSH));
}

/* Stands in for pick_select_group().  select/fields.c says why. */
static struct ofputil_bucket *
spillway_pick_bucket(struct xlate_ctx *ctx, struct group_dpif *group,
                     bool is_last_action)
{
    const struct flow *flow = &ctx->xin->flow;
    struct ofputil_bucket *bucket;
    uint32_t alg;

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

    alg = (is_last_action && !flow->dp_hash && spillway_flow_is_exact(ctx)
           ? spillway_select_fields_alg(group, flow, ctx->wc) : 0);
    if (!alg) {
        return pick_select_group(ctx, group);
    }
    ctx_trigger_recirculate_with_hash(
        ctx, alg, hash_uint64(group->up.props.selection_method_param));
    return NULL;
}

#endif /* ovs/inside-xlate.h */
