/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Changes how select groups hash, and which bucket each hash value gets.
 *
 * Stock hashes a packet once and lets every later group reuse the value, even
 * after NAT.  With a hash of ours, each group has the packet hashed afresh,
 * with a basis that follows from the group's place in the pipeline.  Without
 * OpenFlow's metadata, a packet's first group has no place.  The groups for a
 * connection's two directions then choose alike, which a pool of stateful
 * firewalls needs.
 *
 *
 * Thread-safety
 * =============
 *
 * A group's buckets never change once it is visible, so the first thread that
 * needs its slots deals them. */

#include <config.h>
#include "nexthop/select.h"

#include "hash.h"
#include "nexthop/fields.h"
#include "nexthop/summary.h"
#include "ofproto/ofproto-dpif-xlate.h"
#include "ofproto/ofproto-dpif.h"
#include "ovs/nexthop-hooks.h"

/* Returns true if 'dp_hash' is not the one for 'group'.  Ours is only if
 * translation has just resumed, after a recirculation, at this group action.
 * Stock's is, unless it only names the bucket of another group. */
bool
spillway_select_hash_is_stale(const struct spillway_select *history,
                              const struct group_dpif *group, uint32_t dp_hash,
                              bool just_resumed)
{
    return ((select_settings(group->up.ofproto->type).hash != SELECT_HASH_STOCK
             || select_hash_is_pick(dp_hash))
            && (!just_resumed || history->picked || history->by_fields));
}

/* The user data of a frozen state whose packets have met a group. */
static const uint8_t after_group[1];

/* Returns true if the packet of 'xin' has met a group in an earlier pass. */
static bool
resumes_after_group(const struct xlate_in *xin)
{
    const struct frozen_state *state = xin->frozen_state;

    return state && state->userdata_len == sizeof after_group;
}

/* Call this before 'state' gets its id, to pass on what 'history' says. */
void
spillway_select_freeze(const struct spillway_select *history,
                       const struct xlate_in *xin, struct frozen_state *state)
{
    if (((history->picked && !history->balances_load)
         || resumes_after_group(xin))
        && !xin->flow.metadata
        && select_settings(xin->ofproto->up.type).hash != SELECT_HASH_STOCK) {
        state->userdata = CONST_CAST(uint8_t *, after_group);
        state->userdata_len = sizeof after_group;
    }
}

/* Replaces stock's '*alg' and '*basis' for 'group', which 'xin' reaches from
 * 'table_id' after that many 'resubmits'. */
void
spillway_select_choose_hash(const struct spillway_select *history,
                            const struct group_dpif *group, uint8_t table_id,
                            const struct xlate_in *xin, int resubmits,
                            uint32_t *alg, uint32_t *basis)
{
    uint64_t metadata = ntohll(xin->flow.metadata);
    const struct ofproto *ofproto = group->up.ofproto;
    struct select_settings s = select_settings(ofproto->type);
    uint32_t hash = mhash_add(*basis, s.seed);

    if (s.hash == SELECT_HASH_STOCK) {
        *basis = s.seed ? mhash_finish(hash) : *basis;
        return;
    }

    /* In OVN, 'metadata' names the logical router.  The group's own id would
     * not do, because OVN gives a route a new one when it likes. */
    if (metadata || history->picked || resumes_after_group(xin)) {
        for (const char *c = ofproto->name; *c; c++) {
            hash = mhash_add(hash, (uint8_t) *c);
        }
        hash = mhash_add(hash, table_id);
        hash = mhash_add(hash, metadata);
        hash = mhash_add(hash, metadata >> 32);
    }

    /* A group in another's bucket has the same place as that one. */
    if (history->picked && history->resubmits == resubmits) {
        hash = mhash_add(hash, history->group_id);
    }
    *basis = mhash_finish(hash);
    *alg = (s.hash == SELECT_HASH_TUNNEL ? SPILLWAY_HASH_TUNNEL
                                         : SPILLWAY_HASH_5TUPLE);
}

static struct ofputil_bucket **
deal(const struct ofgroup *group)
{
    struct select_bucket *specs = xcalloc(group->n_buckets, sizeof *specs);
    struct ofputil_bucket **buckets, **slots;
    uint32_t indexes[SELECT_N_SLOTS];
    struct ofputil_bucket *bucket;
    size_t n = 0;

    buckets = xcalloc(group->n_buckets, sizeof(struct ofputil_bucket *));
    LIST_FOR_EACH (bucket, list_node, &group->buckets) {
        specs[n] = (struct select_bucket) { bucket->bucket_id,
                                            bucket->weight };
        buckets[n++] = bucket;
    }
    select_deal_slots(specs, n, indexes);

    slots = xcalloc(SELECT_N_SLOTS, sizeof(struct ofputil_bucket *));
    for (size_t i = 0; i < SELECT_N_SLOTS; i++) {
        slots[i] = buckets[indexes[i]];
    }
    free(buckets);
    free(specs);
    return slots;
}

/* Returns the bucket for each hash value of 'group', and stores their number,
 * less 1, in '*mask'.  Notes in 'history' that 'group' has picked one. */
struct ofputil_bucket **
spillway_select_slots(struct spillway_select *history,
                      struct group_dpif *group, int resubmits, uint32_t *mask)
{
    struct ofputil_bucket **slots, **other = NULL;

    *history = (struct spillway_select) {
        .picked = true,
        .balances_load = select_summary(group)->balances_load,
        .resubmits = resubmits,
        .group_id = group->up.group_id,
    };
    if (!select_settings(group->up.ofproto->type).resilient) {
        *mask = group->hash_mask;
        return group->hash_map;
    }

    *mask = SELECT_N_SLOTS - 1;
    atomic_read(&group->resilient_map, &slots);
    if (!slots) {
        slots = deal(&group->up);
        if (!atomic_compare_exchange_strong(&group->resilient_map, &other,
                                            slots)) {
            free(slots);
            slots = other;
        }
    }
    return slots;
}

/* Call this when no other thread can have 'group'. */
void
spillway_select_destroy(struct group_dpif *group)
{
    struct select_summary *summary;
    struct ofputil_bucket **slots;

    atomic_read(&group->resilient_map, &slots);
    free(slots);
    atomic_read(&group->summary, &summary);
    free(summary);
}
