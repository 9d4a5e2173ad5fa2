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

/* Like select_query_open(), for where 'ctx' is. */
static uint32_t
spillway_ask(struct xlate_ctx *ctx, struct select_query *query,
             struct group_dpif *group, struct ofputil_bucket *const live[],
             size_t n, uint32_t alg, uint32_t basis)
{
    struct frozen_state state = {
        .table_id = ctx->table_id,
        .ofproto_uuid = ctx->xbridge->ofproto->uuid,
        .stack = ctx->stack.data,
        .stack_size = ctx->stack.size,
        .mirrors = ctx->mirrors,
        .conntracked = ctx->conntracked,
        .xport_uuid = ctx->xin->xport_uuid,
        .action_set = ctx->action_set.data,
        .action_set_len = ctx->action_set.size,
    };

    frozen_metadata_from_flow(&state.metadata, &ctx->xin->flow);
    return select_query_open(query, group, live, n, &state, ctx->xin, ctx->wc,
                             alg, basis, &ctx->xout->recircs);
}

/* Returns the id of a next-hop map for the 'n' 'live' buckets of 'group'.
 * 'query' may be null. */
static uint32_t
spillway_map_buckets(struct xlate_ctx *ctx, struct select_query *query,
                     struct group_dpif *group,
                     struct ofputil_bucket *const live[], size_t n,
                     uint32_t alg, uint32_t basis)
{
    struct spillway_probe *probes = xcalloc(n, sizeof *probes);
    uint32_t id;

    for (size_t i = 0; i < n; i++) {
        spillway_look_ahead(ctx, live[i], query ? &query->wc : ctx->wc,
                            query && query->n_rules ? query : NULL,
                            &probes[i]);
    }
    id = spillway_nexthop_map_create(group, probes, n, alg, basis,
                                     query ? &query->recircs
                                           : &ctx->xout->recircs);
    if (query) {
        flow_wildcards_or(ctx->wc, ctx->wc, &query->wc);
    }
    free(probes);
    return id;
}

/* Returns the id of a next-hop map for 'group', or 0 if it cannot have one. */
static uint32_t
spillway_make_nexthop_map(struct xlate_ctx *ctx, struct group_dpif *group)
{
    uint32_t alg = group->hash_alg, basis = group->hash_basis, id;
    const struct select_summary *summary = select_summary(group);
    struct ofputil_bucket *live[SELECT_MAX_MEMBERS];
    struct spillway_survey *survey = ctx->xin->survey;
    struct select_query *query;
    size_t n = 0;

    for (size_t i = 0; i < summary->n_buckets; i++) {
        live[n] = summary->buckets[i];
        n += !summary->watches || bucket_is_alive(ctx, group, live[n], 0);
    }
    if (!n) {
        return 0;
    } else if (group->selection_method == SEL_METHOD_HASH) {
        /* A hash of fields names a bucket, and has no rule for one that is
         * out. */
        alg = spillway_group_fields(group, &ctx->xin->flow, ctx->wc);
        basis = hash_uint64(group->up.props.selection_method_param);
        return (alg && n == group->up.n_buckets
                ? spillway_map_buckets(ctx, NULL, group, live, n, alg, basis)
                : 0);
    }

    spillway_select_choose_hash(&ctx->select, group, ctx->table_id, ctx->xin,
                                ctx->resubmits, &alg, &basis);
    query = survey && survey->flow ? &survey->query : NULL;
    id = query ? spillway_ask(ctx, query, group, live, n, alg, basis) : 0;
    return id ? id : spillway_map_buckets(
        ctx, query && query->is_open ? query : NULL, group, live, n, alg,
        basis);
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
