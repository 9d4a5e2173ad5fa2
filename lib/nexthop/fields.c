/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Select groups that hash on fields, as a load balancer with OVN's
 * selection_fields does.
 *
 * Stock hashes while it translates, so each connection needs an upcall and a
 * megaflow.  Here the packet recirculates through a hash action that makes
 * stock's choice, and a megaflow for each bucket matches on the result.
 *
 * An action has no room for the buckets.  So this is only for groups like
 * OVN's, whose buckets are numbered from 0, weigh the same and are all
 * live. */

#include <config.h>
#include "nexthop/fields.h"

#include "bitmap.h"
#include "hash.h"
#include "nexthop/settings.h"
#include "ofproto/ofproto-dpif.h"
#include "ovs/nexthop-hooks.h"

/* Returns the dp_hash that 'alg' gives a packet whose fields have 'hash'. */
uint32_t
select_fields_pick(uint32_t alg, uint32_t hash)
{
    uint32_t best = 0;

    /* Of equal scores, stock takes the last. */
    for (uint32_t id = 0; id <= (alg & SELECT_LAST_BUCKET); id++) {
        best = MAX(best, (hash_int(id, hash) & UINT16_MAX) << 8 | id);
    }
    return SELECT_PICKED | (best & SELECT_LAST_BUCKET);
}

/* Stock hashes in the order of the ids, which these bits keep. */
static uint32_t
field_bit(enum mf_field_id id)
{
    static const uint16_t bits[MFF_N_IDS] = {
        [MFF_ETH_SRC] = SELECT_ETH_SRC, [MFF_ETH_DST] = SELECT_ETH_DST,
        [MFF_IPV4_SRC] = SELECT_IP_SRC, [MFF_IPV4_DST] = SELECT_IP_DST,
        [MFF_IPV6_SRC] = SELECT_IP_SRC, [MFF_IPV6_DST] = SELECT_IP_DST,
        [MFF_IP_PROTO] = SELECT_IP_PROTO,
        [MFF_TCP_SRC] = SELECT_TP_SRC, [MFF_TCP_DST] = SELECT_TP_DST,
        [MFF_UDP_SRC] = SELECT_TP_SRC, [MFF_UDP_DST] = SELECT_TP_DST,
        [MFF_SCTP_SRC] = SELECT_TP_SRC, [MFF_SCTP_DST] = SELECT_TP_DST,
    };

    return bits[id];
}

static bool
has_plain_buckets(const struct ofgroup *group)
{
    const struct ofputil_bucket *bucket;
    uint16_t weight = 0;
    uint32_t n = 0;

    LIST_FOR_EACH (bucket, list_node, &group->buckets) {
        weight = n ? weight : bucket->weight;
        if (bucket->bucket_id != n++ || bucket->weight != weight) {
            return false;
        }
    }
    return weight && n <= SELECT_LAST_BUCKET + 1;
}

/* Returns the algorithm that hashes the fields of 'group' for packets like
 * 'flow', or 0 if there is none.  Updates 'wc'.  It leaves out the ports of a
 * fragment, which stock does not. */
uint32_t
spillway_group_fields(const struct group_dpif *group, const struct flow *flow,
                      struct flow_wildcards *wc)
{
    const struct field_array *fields = &group->up.props.fields;
    uint32_t alg = SELECT_FIELDS | (group->up.n_buckets - 1);
    const uint8_t *mask = fields->values;
    size_t id;

    if (flow->packet_type != htonl(PT_ETH) || !is_ip_any(flow)
        || !has_plain_buckets(&group->up)) {
        return 0;
    }
    wc->masks.nw_frag |= FLOW_NW_FRAG_MASK;

    BITMAP_FOR_EACH_1 (id, MFF_N_IDS, fields->used.bm) {
        const struct mf_field *mf = mf_from_id(id);

        if (mf_are_prereqs_ok(mf, flow, wc)) {
            if (!field_bit(id) || !is_all_ones(mask, mf->n_bytes)) {
                return 0;
            }
            alg |= field_bit(id);
        }
        mask += mf->n_bytes;
    }
    return flow->nw_frag ? alg & ~(SELECT_TP_SRC | SELECT_TP_DST) : alg;
}

/* Returns the algorithm of the hash action that picks stock's bucket of
 * 'group' for packets like 'flow', or 0 if there is none.  Updates 'wc'. */
uint32_t
spillway_select_fields_alg(const struct group_dpif *group,
                           const struct flow *flow, struct flow_wildcards *wc)
{
    uint32_t alg = (spillway_select_is_fast(group->up.ofproto->type)
                    ? spillway_group_fields(group, flow, wc) : 0);

    return flow->nw_frag ? 0 : alg;
}

/* For a translation that has just resumed at 'group', returns the bucket that
 * 'dp_hash' names, if any.  Updates 'history' and 'wc'. */
struct ofputil_bucket *
spillway_select_fields_bucket(struct spillway_select *history,
                              struct group_dpif *group, uint32_t dp_hash,
                              struct flow_wildcards *wc)
{
    struct ofputil_bucket *bucket;

    if (history->picked || history->by_fields
        || !select_hash_is_pick(dp_hash)) {
        return NULL;
    }
    history->by_fields = true;
    wc->masks.dp_hash |= SELECT_LAST_BUCKET;
    LIST_FOR_EACH (bucket, list_node, &group->up.buckets) {
        if (bucket->bucket_id == (dp_hash & SELECT_LAST_BUCKET)) {
            return bucket;
        }
    }
    return NULL;
}
