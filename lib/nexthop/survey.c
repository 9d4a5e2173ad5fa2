/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/survey.h"

#include "nexthop/digest.h"
#include "nexthop/map.h"
#include "nexthop/summary.h"
#include "nexthop/translation.h"
#include "ofproto/ofproto-dpif-xlate.h"
#include "ovs/rules.h"

/* Adds to the digest what the 'n' 'live' buckets do, or returns false if no
 * other route can have their translation.  Takes the route's number out of
 * 'state'. */
static bool
add_group(struct select_query *query, struct ofputil_bucket *const live[],
          size_t n, struct frozen_state *state, ovs_version_t version,
          struct flow_wildcards *wc)
{
    struct group_dpif *group = query->group;
    const struct select_summary *summary = select_summary(group);

    if (summary->is_ovns) {
        query->has_own_group = true;
        query->n_rules = n;
        nexthop_ovn_forget_numbers(&state->metadata);
        return (nexthop_group_goes_by_address(group)
                && route_rules_find(group, live, n, version, &query->flow, wc,
                                    query->rules, &query->digest));
    }

    /* A group that many rules have is better off with one set of counters.
     * And the hash of a group in a bucket takes in this one's id. */
    query->has_own_group = (spillway_group_n_rules(group) <= 1
                            && !summary->has_groups);
    query->n_rules = 0;
    query->digest = summary->digest;
    if (!query->has_own_group) {
        digest_add(&query->digest, &group->up.group_id, sizeof(uint32_t));
    }
    for (size_t i = 0; n < summary->n_buckets && i < n; i++) {
        digest_add(&query->digest, &live[i]->bucket_id, sizeof(uint32_t));
    }
    return true;
}

/* Returns the id of the known translation's map, made to fit this route. */
static uint32_t
specialize_map(const struct select_query *query, struct recirc_refs *refs)
{
    size_t size = nexthop_map_size(query->known->map);
    struct nexthop_map *map = xmemdup(query->known->map, size);
    uint32_t id;

    for (size_t i = 0; i < query->n_rules; i++) {
        uint32_t place = map->bucket_ids[i];

        map->bucket_ids[i] = query->rules[place].bucket->bucket_id;
    }
    id = select_key_intern(map, size, refs);
    free(map);
    return id;
}

/* Returns a copy of 'map' that has a place among the rules of 'query', if
 * there are any, for each id of a bucket.  The caller must free it. */
struct nexthop_map *
select_query_generalize(const struct select_query *query,
                        const struct nexthop_map *map)
{
    struct nexthop_map *copy = xmemdup(map, nexthop_map_size(map));

    for (size_t i = 0; i < query->n_rules; i++) {
        for (size_t place = 0; place < query->n_rules; place++) {
            if (query->rules[place].bucket->bucket_id == map->bucket_ids[i]) {
                copy->bucket_ids[i] = place;
            }
        }
    }
    return copy;
}

/* Call this with a closed 'query' as 'xin', in 'state', comes to the mapped
 * 'group'.  That has 'n_live' buckets in 'live', and hashes by 'alg' and
 * 'basis'.
 *
 * If an earlier route has translated the same buckets, adds the fields that
 * they depend on to 'wc', and returns the id of a next-hop map that lasts as
 * 'refs' does.  Otherwise returns 0, and the caller must look ahead: into the
 * 'wc' and 'recircs' of 'query', if that is now open. */
uint32_t
select_query_open(struct select_query *query, struct group_dpif *group,
                  struct ofputil_bucket *const live[], size_t n_live,
                  struct frozen_state *state, const struct xlate_in *xin,
                  struct flow_wildcards *wc, uint32_t alg, uint32_t basis,
                  struct recirc_refs *refs)
{
    const struct flow *key = xin->upcall_flow;
    const uint32_t words[] = { alg, basis, odp_to_u32(key->in_port.odp_port) };
    struct flow_tnl tunnel;

    query->recirc_id = 0;
    query->digest = OVS_U128_ZERO;
    query->flow = xin->flow;
    query->stamp = select_translation_stamp(xin->tables_version);
    query->group = group;
    query->reads_numbers = false;
    if (n_live > SELECT_MAX_BUCKETS
        || !add_group(query, live, n_live, state, xin->tables_version, wc)
        || !ofproto_group_try_ref(&group->up)) {
        return 0;
    }

    /* The packet will recirculate with the tunnel that it came by. */
    if (flow_tnl_dst_is_set(&key->tunnel)) {
        memset(&tunnel, 0, sizeof tunnel);
        flow_tnl_copy__(&tunnel, &key->tunnel);
        tunnel.tp_src = 0;
        digest_add(&query->digest, &tunnel, sizeof tunnel);
    }
    digest_add(&query->digest, words, sizeof words);
    digest_add_state(&query->digest, state, &query->flow);

    query->is_open = true;
    recirc_refs_init(&query->recircs);
    flow_wildcards_init_catchall(&query->wc);
    query->known = select_translation_find(&query->digest, &query->flow,
                                           query->stamp);
    if (!query->known) {
        return 0;
    }
    minimask_expand(query->known->ahead_mask, &query->wc);
    flow_wildcards_or(wc, wc, &query->wc);
    return specialize_map(query, refs);
}

/* If 'refs' is nonnull, leaves there all that the group's next-hop map needs.
 * 'query' may be closed already. */
void
select_query_close(struct select_query *query, struct recirc_refs *refs)
{
    if (!query->is_open) {
        return;
    }
    if (refs) {
        select_refs_copy(refs, &query->recircs);
        if (query->known) {
            select_translation_copy_refs(query->known, refs);
        }
    }
    select_translation_unref(query->known);
    recirc_refs_unref(&query->recircs);
    ofproto_group_unref(&query->group->up);
    query->is_open = false;
}
