/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_INSIDE_MAP_H
#define NEXTHOP_INSIDE_MAP_H 1

/* Translates the groups of nexthop/map.h.  This needs what is private to
 * ofproto/ofproto-dpif-xlate.c.  Only nexthop/inside-select.h includes it. */

#include "nexthop/inside-probe.h"

/* Returns the next-hop map that translation has just recirculated for, or
 * null. */
static const struct nexthop_map *
spillway_resumed_nexthop_map(const struct xlate_ctx *ctx)
{
    const struct frozen_state *state = ctx->xin->frozen_state;

    return (SPILLWAY_JUST_RESUMED(ctx) && !ctx->select.picked
            ? spillway_nexthop_map_cast(state->userdata, state->userdata_len)
            : NULL);
}

/* Call this before 'state' gets its id.  Megaflows for the members of one
 * next-hop map are then never taken for those of another, or for slots. */
static void
spillway_freeze_nexthop_map(const struct xlate_ctx *ctx,
                            struct frozen_state *state)
{
    if (ctx->recirc_update_dp_hash && !ctx->pause
        && ctx->dp_hash_alg == SPILLWAY_HASH_NEXTHOP) {
        state->userdata = CONST_CAST(void *, select_key_find(
                                         ctx->dp_hash_basis,
                                         &state->userdata_len));
    } else if (!ctx->pause) {
        spillway_select_freeze(&ctx->select, ctx->xin, state);
    }
}

/* Returns the bucket of 'group' that 'dp_hash' names. */
static struct ofputil_bucket *
spillway_take_nexthop_map(struct xlate_ctx *ctx, struct group_dpif *group,
                          const struct nexthop_map *map,
                          uint32_t dp_hash)
{
    struct ofputil_bucket *bucket;

    LIST_FOR_EACH (bucket, list_node, &group->up.buckets) {
        if (ctx->xin->trace
            && spillway_nexthop_map_avoids(map, bucket->bucket_id)) {
            xlate_report(ctx, OFT_DETAIL, "bucket %"PRIu32" has no live way "
                         "out", bucket->bucket_id);
        }
    }

    ctx->select = (struct spillway_select) {
        .picked = true,
        .resubmits = ctx->resubmits,
        .group_id = group->up.group_id,
    };
    bucket = spillway_nexthop_map_bucket(map, group, dp_hash,
                                         ctx->xin->trace != NULL);

    /* The group may have changed since the megaflow that leads here. */
    return (bucket && bucket_is_alive(ctx, group, bucket, 0)
            ? bucket : group_first_live_bucket(ctx, group, 0));
}

/* Picks a bucket of 'group' after the recirculation for 'map'. */
static struct ofputil_bucket *
spillway_resume_nexthop_map(struct xlate_ctx *ctx, struct group_dpif *group,
                            const struct nexthop_map *map)
{
    struct spillway_survey *survey = ctx->xin->survey;
    struct ofputil_bucket *bucket;

    bucket = spillway_take_nexthop_map(ctx, group, map,
                                       ctx->xin->flow.dp_hash);
    if (survey && !survey->flow) {
        survey->picked = bucket;
    } else {
        ctx->wc->masks.dp_hash |= UINT8_MAX;
    }
    return bucket;
}

/* Returns the id of a next-hop map for 'group', or 0 if it cannot have one. */
static uint32_t
spillway_make_nexthop_map(struct xlate_ctx *ctx, struct group_dpif *group)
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
        id = spillway_nexthop_map_create(group, probes, n, alg, basis,
                                         &ctx->xout->recircs);
    }
    free(probes);
    return id;
}

/* If 'group' is mapped, stores its bucket in '*bucket', or null if that needs
 * a recirculation, and returns true. */
static bool
spillway_map_group(struct xlate_ctx *ctx, struct group_dpif *group,
                   struct ofputil_bucket **bucket)
{
    const struct nexthop_map *map = spillway_resumed_nexthop_map(ctx);
    uint32_t id, dp_hash;
    const void *key;
    size_t size;

    *bucket = NULL;
    if (ctx->probe && ctx->probe->looks_ahead) {
        spillway_probe_group(ctx, group);
        return true;
    } else if (map) {
        *bucket = spillway_resume_nexthop_map(ctx, group, map);
        return true;
    } else if (ctx->was_mpls || !spillway_group_is_mapped(group)
               || !(id = spillway_make_nexthop_map(ctx, group))) {
        return false;
    }

    /* A trace would stop at the recirculation, short of the same bucket. */
    key = select_key_find(id, &size);
    map = spillway_nexthop_map_cast(key, size);
    if (ctx->xin->trace
        && spillway_nexthop_map_foresee(map, &ctx->xin->flow,
                                        ctx->xin->packet, &dp_hash)) {
        *bucket = spillway_take_nexthop_map(ctx, group, map, dp_hash);
    } else {
        ctx_trigger_recirculate_with_hash(ctx, SPILLWAY_HASH_NEXTHOP, id);
    }
    return true;
}

#endif /* nexthop/inside-map.h */
