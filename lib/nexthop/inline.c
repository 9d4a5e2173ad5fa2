/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Makes a select group part of the megaflow that leads to it.
 *
 * Stock ends that megaflow in a hash and a recirculation, and has another for
 * each of the group's slots.  This takes stock's translation, and puts a
 * select action in the place of the recirculation.  The megaflow's mask takes
 * in all that any bucket looks at.  A group that is not fit for this just
 * stays as it was. */

#include <config.h>
#include "nexthop/inline.h"

#include "coverage.h"
#include "nexthop/buckets.h"
#include "nexthop/ending.h"
#include "nexthop/fields.h"
#include "nexthop/map.h"
#include "nexthop/select.h"
#include "ofproto/ofproto-dpif-xlate.h"
#include "ovs/hw-offload.h"

COVERAGE_DEFINE(ecmp_group_inlined);
COVERAGE_DEFINE(ecmp_group_not_inlined);

/* Makes 'flow', which is what the last commit left, the key that the datapath
 * would find after 'ending'.  Returns false if that is not sure. */
static bool
foresee_flow(struct flow *flow, const struct flow *key,
             const struct select_ending *ending)
{
    flow->tunnel = key->tunnel;
    flow->in_port = key->in_port;
    flow->actset_output = 0;
    flow->recirc_id = ending->recirc_id;
    if (ending->clears_ct) {
        flow_clear_conntrack(flow);
    }

    /* A second tag would come to light, or hide the IP header. */
    return (is_ip_any(key) && key->packet_type == htonl(PT_ETH)
            && (!ending->changes_tag
                || (flow_vlan_limit == 1 && !flow->vlans[1].tci)));
}

/* Adds to the megaflow's 'wc' what the buckets in 't' read of a packet with
 * 'dl_type'.  Returns false instead if it would be for a single connection. */
static bool
add_mask(struct flow_wildcards *wc, const struct select_translation *t,
         ovs_be16 dl_type, const struct select_ending *ending)
{
    struct flow_wildcards more;

    minimask_expand(t->resumed.mask, &more);
    if (ending->clears_ct) {
        /* This says which of the addresses to clear. */
        more.masks.dl_type = dl_type;
        flow_clear_conntrack(&more.masks);
    }
    if (ending->changes_tag) {
        memset(more.masks.vlans, 0, sizeof more.masks.vlans);
    }
    if (more.masks.tp_src == OVS_BE16_MAX
        && wc->masks.tp_src != OVS_BE16_MAX) {
        return false;
    }
    flow_wildcards_or(wc, wc, &more);
    return true;
}

/* Does for the packet of an upcall what a second upcall would, if it is
 * sure to need one.  Otherwise that is left to a revalidator. */
static void
credit_packet(const struct xlate_in *xin, bool is_mapped,
              struct select_inline *group)
{
    const struct select_buckets *buckets = group->translation->buckets;
    struct dpif_flow_stats stats = *xin->resubmit_stats;
    uint32_t dp_hash;

    if (select_ending_foresee(xin->odp_actions, xin->packet, &dp_hash,
                              &stats.n_bytes)) {
        select_inline_credit_packet(
            group, (is_mapped ? dp_hash & SELECT_LAST_BUCKET
                    : select_buckets_pick(buckets, NULL, dp_hash)), &stats);
    }
}

static bool
try_inline(struct select_resumption *r, struct xlate_in *xin,
           struct xlate_out *xout, struct select_inline **list)
{
    struct select_query *query = &r->survey->query;
    struct select_translation *t;
    struct ovs_action_hash *hash;
    struct select_ending ending;
    struct select_inline *group;

    if (!select_ending_find(xin->odp_actions, &ending)
        || ending.recirc_id != r->survey->recirc_id
        || !foresee_flow(&r->flow, xin->upcall_flow, &ending)) {
        return false;
    }
    hash = ofpbuf_at_assert(xin->odp_actions, ending.hash_ofs + NLA_HDRLEN,
                            sizeof *hash);
    r->map = (hash->hash_alg == SPILLWAY_HASH_NEXTHOP
              ? nexthop_map_find(hash->hash_basis) : NULL);
    if (select_alg_is_fields(r->map ? r->map->alg : hash->hash_alg)) {
        return false;
    }

    if (query->is_open && query->recirc_id != ending.recirc_id) {
        select_query_close(query, &xout->recircs);
    }
    r->previous = *list && !(*list)->retired ? (*list)->translation : NULL;
    t = select_translate_buckets(r);
    if (!t || !add_mask(xin->wc, t, r->flow.dl_type, &ending)) {
        select_translation_unref(t);
        return false;
    }

    group = select_inline_renew(list, t, query);
    if (xin->packet) {
        credit_packet(xin, r->map != NULL, group);
    }
    if (r->map) {
        *hash = (struct ovs_action_hash) { r->map->alg, r->map->basis };
    }
    select_ending_replace(xin->odp_actions, select_inline_action(group)->id);
    return true;
}

/* Like xlate_actions().  If 'list' is nonnull, the result is for a megaflow,
 * and '*list' is what its earlier translations have left there. */
int
spillway_inline_xlate(struct xlate_in *xin, struct xlate_out *xout,
                      struct select_inline **list)
{
    struct select_settings s = select_settings(xin->ofproto->backer->type);
    struct flow_wildcards *wc = xin->wc;
    struct spillway_survey survey;
    struct select_resumption r;
    bool inlined = false;
    int error;

    r.backer = xin->ofproto->backer;
    r.survey = &survey;
    survey.flow = &r.flow;
    survey.recirc_id = 0;
    survey.query.is_open = false;
    if (list && wc && (s.fast || s.resilient || s.reroute)
        && !spillway_hw_offload_is_on()) {
        xin->survey = &survey;
    }
    error = xlate_actions(xin, xout);
    xin->survey = NULL;
    xin->wc = wc;               /* Output to a tunnel clears it. */

    if (!error && !xout->slow && survey.recirc_id
        && (s.fast || survey.mapped)) {
        inlined = try_inline(&r, xin, xout, list);
        COVERAGE_ADD(ecmp_group_inlined, inlined);
        COVERAGE_ADD(ecmp_group_not_inlined, !inlined);
    }
    select_query_close(&survey.query, inlined ? NULL : &xout->recircs);
    if (list && !inlined) {
        select_inline_retire(*list);
    }
    return error;
}
