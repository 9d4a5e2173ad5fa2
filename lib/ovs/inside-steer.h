/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_STEER_H
#define OVS_INSIDE_STEER_H 1

/* Translates the groups of select/steer.h.  This needs what is private to
 * ofproto/ofproto-dpif-xlate.c, and only ovs/inside-xlate.h includes it. */

#include "ovs/inside-probe.h"

/* Returns the steering that translation has just recirculated for, or null. */
static const struct select_steering *
spillway_resumed_steering(const struct xlate_ctx *ctx)
{
    const struct frozen_state *state = ctx->xin->frozen_state;

    return (SPILLWAY_JUST_RESUMED(ctx) && !ctx->select.picked
            ? spillway_steering_cast(state->userdata, state->userdata_len)
            : NULL);
}

/* Call this before 'state' gets its id.  Megaflows for the members of one
 * steering are then never taken for those of another, or for slots. */
static void
spillway_freeze_steering(const struct xlate_ctx *ctx,
                         struct frozen_state *state)
{
    if (ctx->recirc_update_dp_hash && !ctx->pause
        && ctx->dp_hash_alg == SPILLWAY_HASH_STEERED) {
        state->userdata = CONST_CAST(void *, select_key_find(
                                         ctx->dp_hash_basis,
                                         &state->userdata_len));
    } else if (!ctx->pause) {
        spillway_select_freeze(&ctx->select, ctx->xin, state);
    }
}

/* Returns the bucket of 'group' that 'dp_hash' names. */
static struct ofputil_bucket *
spillway_take_steering(struct xlate_ctx *ctx, struct group_dpif *group,
                       const struct select_steering *steering,
                       uint32_t dp_hash)
{
    struct ofputil_bucket *bucket;

    LIST_FOR_EACH (bucket, list_node, &group->up.buckets) {
        if (ctx->xin->trace
            && spillway_steering_avoids(steering, bucket->bucket_id)) {
            xlate_report(ctx, OFT_DETAIL, "bucket %"PRIu32" has no live way "
                         "out", bucket->bucket_id);
        }
    }

    ctx->select = (struct spillway_select) {
        .picked = true,
        .resubmits = ctx->resubmits,
        .group_id = group->up.group_id,
    };
    bucket = spillway_steering_bucket(steering, group, dp_hash,
                                      ctx->xin->trace != NULL);

    /* The group may have changed since the megaflow that leads here. */
    return (bucket && bucket_is_alive(ctx, group, bucket, 0)
            ? bucket : group_first_live_bucket(ctx, group, 0));
}

/* Picks a bucket of 'group' after the recirculation for 'steering'. */
static struct ofputil_bucket *
spillway_resume_steering(struct xlate_ctx *ctx, struct group_dpif *group,
                         const struct select_steering *steering)
{
    struct spillway_survey *survey = ctx->xin->survey;
    struct ofputil_bucket *bucket;

    bucket = spillway_take_steering(ctx, group, steering,
                                    ctx->xin->flow.dp_hash);
    if (survey && !survey->flow) {
        survey->picked = bucket;
    } else {
        ctx->wc->masks.dp_hash |= UINT8_MAX;
    }
    return bucket;
}

/* Returns the id of a steering for 'group', or 0 if it cannot have one. */
static uint32_t
spillway_make_steering(struct xlate_ctx *ctx, struct group_dpif *group)
{
    uint32_t alg = group->hash_alg, basis = group->hash_basis, id = 0;
    const struct flow *flow = &ctx->xin->flow;
    struct spillway_probe *probes;
    struct ofputil_bucket *bucket;
    size_t n = 0;

    if (group->selection_method == SEL_METHOD_HASH) {
        alg = spillway_group_fields(group, flow, ctx->wc);
        basis = hash_uint64(group->up.props.selection_method_param);
        if (!alg) {
            return 0;
        }
    } else {
        spillway_select_choose_hash(&ctx->select, group, ctx->table_id,
                                    ctx->xin, ctx->resubmits, &alg, &basis);
    }

    probes = xcalloc(group->up.n_buckets, sizeof *probes);
    LIST_FOR_EACH (bucket, list_node, &group->up.buckets) {
        if (bucket_is_alive(ctx, group, bucket, 0)) {
            spillway_look_ahead(ctx, bucket, ctx->wc, &probes[n++]);
        }
    }

    /* A hash of fields names a bucket, and has no rule for one that is out. */
    if (n && (n == group->up.n_buckets
              || group->selection_method != SEL_METHOD_HASH)) {
        id = spillway_steering_create(group, probes, n, alg, basis,
                                      &ctx->xout->recircs);
    }
    free(probes);
    return id;
}

/* If 'group' is steered, stores its bucket in '*bucket', or null if that needs
 * a recirculation, and returns true. */
static bool
spillway_steer(struct xlate_ctx *ctx, struct group_dpif *group,
               struct ofputil_bucket **bucket)
{
    const struct select_steering *steering = spillway_resumed_steering(ctx);
    uint32_t id, dp_hash;
    const void *key;
    size_t size;

    *bucket = NULL;
    if (ctx->probe && ctx->probe->looks_ahead) {
        spillway_probe_group(ctx, group);
        return true;
    } else if (steering) {
        *bucket = spillway_resume_steering(ctx, group, steering);
        return true;
    } else if (ctx->was_mpls || !spillway_group_is_steered(group)
               || !(id = spillway_make_steering(ctx, group))) {
        return false;
    }

    /* A trace would stop at the recirculation, short of the same bucket. */
    key = select_key_find(id, &size);
    steering = spillway_steering_cast(key, size);
    if (ctx->xin->trace
        && spillway_steering_foresee(steering, &ctx->xin->flow,
                                     ctx->xin->packet, &dp_hash)) {
        *bucket = spillway_take_steering(ctx, group, steering, dp_hash);
    } else {
        ctx_trigger_recirculate_with_hash(ctx, SPILLWAY_HASH_STEERED, id);
    }
    return true;
}

#endif /* ovs/inside-steer.h */
