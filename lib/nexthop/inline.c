/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Makes a select group part of the megaflow that leads to it.
 *
 * Stock ends that megaflow in a hash and a recirculation, and has another for
 * each of the group's slots.  This takes stock's translation, and then makes
 * the one that an upcall after the recirculation would get, once for each
 * bucket.  The results go into a select action, and the megaflow's mask
 * becomes the union of them all.  So no rule is followed other than by stock's
 * own code, and a group that is not fit for this just stays as it was. */

#include <config.h>
#include "nexthop/inline.h"

#include "coverage.h"
#include "hash.h"
#include "mac-learning.h"
#include "nexthop/action.h"
#include "nexthop/ending.h"
#include "nexthop/fields.h"
#include "nexthop/map.h"
#include "nexthop/select.h"
#include "ofproto/ofproto-dpif-xlate-cache.h"
#include "ofproto/ofproto-dpif-xlate.h"
#include "ovs/hw-offload.h"
#include "ovs/nexthop-hooks.h"

COVERAGE_DEFINE(ecmp_group_inlined);
COVERAGE_DEFINE(ecmp_group_not_inlined);

/* Well within what one Netlink attribute holds. */
#define MAX_ACTIONS_SIZE 32768

/* To translation a dp_hash of 0 means "none". */
#define SLOT_HASH(SLOT) (0x80000000u | (SLOT))

struct inliner {
    const struct dpif_backer *backer;
    struct flow flow;           /* As it recirculates. */
    struct spillway_survey survey;
    const struct nexthop_map *map;              /* May be null. */
    bool was_inlined;           /* By the megaflow's last translation. */

    /* Results so far. */
    struct ofpbuf lists;        /* An attribute for each bucket. */
    struct flow_wildcards wc;
    struct recirc_refs recircs;
    uint8_t slots[SELECT_N_SLOTS];
    size_t n_slots, n_buckets;
    uint32_t dp_hashes[SELECT_MAX_BUCKETS];     /* One that leads to each. */
    struct xlate_cache *xcaches[SELECT_MAX_BUCKETS];
};
BUILD_ASSERT_DECL(ARRAY_SIZE(((struct spillway_survey *) 0)->buckets)
                  == SELECT_N_SLOTS);

/* Translates 'flow', which has recirculated, as a revalidator would.  Returns
 * true if the datapath can do all of the result.  Always sets '*xout'. */
bool
select_translate_bucket(const struct dpif_backer *backer,
                        const struct flow *flow,
                        struct spillway_survey *survey,
                        struct xlate_cache *xcache, struct flow_wildcards *wc,
                        struct ofpbuf *actions, struct xlate_out *xout)
{
    struct ofproto_dpif *ofproto;
    struct xlate_in xin;
    ofp_port_t in_port;

    if (xlate_lookup(backer, flow, &ofproto, NULL, NULL, NULL, &in_port,
                     NULL)) {
        memset(xout, 0, sizeof *xout);
        return false;
    }
    xlate_in_init(&xin, ofproto, ofproto_dpif_get_tables_version(ofproto),
                  flow, in_port, NULL, 0, NULL, wc, actions);
    xin.xcache = xcache;
    xin.survey = survey;
    return (xlate_actions(&xin, xout) == XLATE_OK && !xout->slow
            && !xout->avoid_caching);
}

/* Returns true if 'entry' would teach a bridge an address that it lacks. */
static bool
teaches_address(const struct xc_entry *entry)
{
    struct mac_learning *ml = entry->normal.ofproto->ml;
    bool teaches;

    ovs_rwlock_rdlock(&ml->rwlock);
    teaches = (mac_learning_may_learn(ml, entry->normal.dl_src,
                                      entry->normal.vlan)
               && !mac_learning_lookup(ml, entry->normal.dl_src,
                                       entry->normal.vlan));
    ovs_rwlock_unlock(&ml->rwlock);
    return teaches;
}

/* Returns true if all that a packet does to 'xcache' can wait for a
 * revalidator, and depends only on how many there were.  Learning an address
 * starts a revalidation, so a group that waits for that gets another try. */
static bool
only_counts(const struct inliner *in, const struct xlate_cache *xcache)
{
    struct ofpbuf entries = xcache->entries;
    const struct xc_entry *entry;

    XC_ENTRY_FOR_EACH (entry, &entries) {
        if (entry->type == XC_LEARN || entry->type == XC_FIN_TIMEOUT
            || entry->type == XC_NETFLOW
            || (entry->type == XC_NORMAL && !in->was_inlined
                && teaches_address(entry))) {
            return false;
        }
    }
    return true;
}

static void
move_refs(struct recirc_refs *to, struct recirc_refs *from)
{
    const uint32_t *ids = (from->n_recircs > ARRAY_SIZE(from->recirc)
                           ? from->recircs : from->recirc);

    for (size_t i = 0; i < from->n_recircs; i++) {
        ovs_assert(recirc_id_node_find_and_ref(ids[i]));
        recirc_refs_add(to, ids[i]);
    }
    recirc_refs_unref(from);
}

/* Adds the bucket that 'dp_hash' leads to, or returns false. */
static bool
add_bucket(struct inliner *in, uint32_t dp_hash)
{
    uint64_t stub[512 / 8];
    struct ofpbuf actions = OFPBUF_STUB_INITIALIZER(stub);
    struct xlate_cache *xcache = xlate_cache_new();
    struct flow_wildcards wc;
    struct xlate_out xout;
    bool ok;

    in->dp_hashes[in->n_buckets] = dp_hash;
    in->xcaches[in->n_buckets++] = xcache;
    in->flow.dp_hash = dp_hash;
    in->survey.picked = NULL;

    /* The mask has some of dp_hash if anything else looks at that. */
    ok = (select_translate_bucket(in->backer, &in->flow, &in->survey, xcache,
                                  &wc, &actions, &xout)
          && in->survey.picked && !wc.masks.dp_hash && only_counts(in, xcache)
          && in->lists.size + actions.size < MAX_ACTIONS_SIZE
          && select_actions_can_be_bucket(actions.data, actions.size));
    if (ok) {
        nl_msg_put_nested(&in->lists, 1, actions.data, actions.size);
        flow_wildcards_or(&in->wc, &in->wc, &wc);
        move_refs(&in->recircs, &xout.recircs);
    }
    xlate_out_uninit(&xout);
    ofpbuf_uninit(&actions);
    return ok;
}

/* Another bucket is picked if the group has changed since the first. */
static bool
add_slots_bucket(struct inliner *in, size_t slot)
{
    return (in->n_buckets < SELECT_MAX_BUCKETS
            && add_bucket(in, SLOT_HASH(slot))
            && in->survey.picked == in->survey.buckets[slot]);
}

static bool
add_slots(struct inliner *in)
{
    const struct ofputil_bucket *const *buckets = in->survey.buckets;

    /* The first translation also finds out which bucket each slot has. */
    in->slots[0] = 0;
    if (!add_slots_bucket(in, 0)) {
        return false;
    }
    in->n_slots = in->survey.n_slots;
    for (size_t slot = 1; slot < in->n_slots; slot++) {
        size_t i = 0;

        while (i < in->n_buckets
               && buckets[in->dp_hashes[i] % SELECT_N_SLOTS]
                  != buckets[slot]) {
            i++;
        }
        if (i == in->n_buckets && !add_slots_bucket(in, slot)) {
            return false;
        }
        in->slots[slot] = i;
    }
    return true;
}

static bool
add_members(struct inliner *in)
{
    const struct nexthop_map *map = in->map;
    bool ok = map->n_members <= SELECT_MAX_BUCKETS;

    in->n_slots = map->n_slots;
    memcpy(in->slots, nexthop_map_slots(map), in->n_slots);
    for (uint32_t i = 0; ok && i < map->n_members; i++) {
        ok = add_bucket(in, SELECT_PICKED | i);
    }
    return ok;
}

/* Makes 'in->flow', which is what the last commit left, the key that the
 * datapath would find after 'ending'.  Returns false if that is not sure. */
static bool
foresee_flow(struct inliner *in, const struct flow *key,
             const struct select_ending *ending)
{
    in->flow.tunnel = key->tunnel;
    in->flow.in_port = key->in_port;
    in->flow.actset_output = 0;
    in->flow.recirc_id = ending->recirc_id;
    if (ending->clears_ct) {
        flow_clear_conntrack(&in->flow);
    }

    /* A second tag would come to light, or hide the IP header. */
    return (is_ip_any(key) && key->packet_type == htonl(PT_ETH)
            && (!ending->changes_tag
                || (flow_vlan_limit == 1 && !in->flow.vlans[1].tci)));
}

/* Leaves in 'in->wc' what the megaflow, which has 'wc' so far, must also
 * match.  Returns false if it would then be for a single connection. */
static bool
trim_mask(struct inliner *in, const struct flow_wildcards *wc,
          const struct select_ending *ending)
{
    if (ending->clears_ct) {
        /* This says which of the addresses to clear. */
        in->wc.masks.dl_type = in->flow.dl_type;
        flow_clear_conntrack(&in->wc.masks);
    }
    if (ending->changes_tag) {
        memset(in->wc.masks.vlans, 0, sizeof in->wc.masks.vlans);
    }
    return (in->wc.masks.tp_src != OVS_BE16_MAX
            || wc->masks.tp_src == OVS_BE16_MAX);
}

/* Does for the packet of an upcall what a second upcall would, if it is
 * sure to need one.  Otherwise that is left to a revalidator. */
static void
credit_packet(struct inliner *in, const struct xlate_in *xin,
              struct select_inline *group)
{
    struct dpif_flow_stats stats = *xin->resubmit_stats;
    uint32_t dp_hash;

    if (select_ending_foresee(xin->odp_actions, xin->packet, &dp_hash,
                              &stats.n_bytes)) {
        size_t i = (in->map ? dp_hash & SELECT_LAST_BUCKET
                            : in->slots[dp_hash & (in->n_slots - 1)]);

        group->buckets[i].n_packets = stats.n_packets;
        group->buckets[i].n_bytes = stats.n_bytes;
        xlate_push_stats(in->xcaches[i], &stats, false);
    }
}

static struct ovs_action_hash *
hash_at(const struct xlate_in *xin, const struct select_ending *ending)
{
    return ofpbuf_at_assert(xin->odp_actions, ending->hash_ofs + NLA_HDRLEN,
                            sizeof(struct ovs_action_hash));
}

/* Puts the results in 'in' into the translation of 'xin', and into '*list'. */
static void
commit(struct inliner *in, const struct select_ending *ending,
       struct xlate_in *xin, struct xlate_out *xout,
       struct select_inline **list)
{
    uint32_t digest = hash_bytes(in->lists.data, in->lists.size,
                                 hash_bytes(in->slots, in->n_slots, 0));
    struct select_inline *group = select_inline_renew(list, &in->flow,
                                                      in->n_buckets, digest);
    const struct select_action header = {
        .stats = group->stats->id,
        .nhg = in->map ? in->map->nhg : 0,
        .n_buckets = in->n_buckets,
        .n_slots = in->n_slots,
    };
    uint64_t stub[1024 / 8];
    struct ofpbuf action = OFPBUF_STUB_INITIALIZER(stub);
    size_t ofs;

    if (xin->packet) {
        credit_packet(in, xin, group);
    }
    if (in->map) {
        *hash_at(xin, ending) = (struct ovs_action_hash) {
            in->map->alg, in->map->basis
        };
    }

    /* Most megaflows of a scan never see a second packet. */
    for (size_t i = 0; i < in->n_buckets; i++) {
        struct xlate_cache *old = group->buckets[i].xcache;

        group->buckets[i].dp_hash = in->dp_hashes[i];
        if (old) {
            group->buckets[i].xcache = in->xcaches[i];
            in->xcaches[i] = old;
        }
    }

    ofs = nl_msg_start_nested(&action, SPILLWAY_ACTION_SELECT);
    nl_msg_put(&action, &header, sizeof header);
    nl_msg_put(&action, in->slots, header.n_slots);
    nl_msg_put(&action, in->lists.data, in->lists.size);
    nl_msg_end_nested(&action, ofs);
    select_ending_replace(xin->odp_actions, ending, &action);
    ofpbuf_uninit(&action);

    flow_wildcards_or(xin->wc, xin->wc, &in->wc);
    move_refs(&xout->recircs, &in->recircs);
}

static bool
try_inline(struct inliner *in, struct xlate_in *xin, struct xlate_out *xout,
           struct select_inline **list)
{
    const struct ovs_action_hash *hash;
    struct select_ending ending;
    uint64_t stub[1024 / 8];
    bool ok;

    if (xin->odp_actions->size >= MAX_ACTIONS_SIZE / 2
        || !select_ending_find(xin->odp_actions, &ending)
        || ending.recirc_id != in->survey.recirc_id
        || !foresee_flow(in, xin->upcall_flow, &ending)) {
        return false;
    }
    hash = hash_at(xin, &ending);
    in->map = (hash->hash_alg == SPILLWAY_HASH_NEXTHOP
               ? nexthop_map_find(hash->hash_basis) : NULL);
    if (select_alg_is_fields(in->map ? in->map->alg
                                     : hash->hash_alg)) {
        return false;
    }

    in->survey.flow = NULL;
    in->survey.n_slots = 0;
    in->was_inlined = *list && !(*list)->retired;
    in->n_buckets = 0;
    ofpbuf_use_stub(&in->lists, stub, sizeof stub);
    flow_wildcards_init_catchall(&in->wc);
    recirc_refs_init(&in->recircs);

    ok = ((in->map ? add_members(in) : add_slots(in))
          && trim_mask(in, xin->wc, &ending));
    if (ok) {
        commit(in, &ending, xin, xout, list);
    }

    for (size_t i = 0; i < in->n_buckets; i++) {
        xlate_cache_delete(in->xcaches[i]);
    }
    recirc_refs_unref(&in->recircs);
    ofpbuf_uninit(&in->lists);
    return ok;
}

/* Like xlate_actions().  If 'list' is nonnull, the result is for a megaflow,
 * and '*list' is what its earlier translations have left there. */
int
spillway_inline_xlate(struct xlate_in *xin, struct xlate_out *xout,
                      struct select_inline **list)
{
    struct select_settings s = select_settings(xin->ofproto->backer->type);
    struct flow_wildcards *wc = xin->wc;
    struct inliner in;
    bool inlined = false;
    int error;

    in.backer = xin->ofproto->backer;
    in.survey.flow = &in.flow;
    in.survey.recirc_id = 0;
    if (list && wc && (s.fast || s.resilient || s.reroute)
        && !spillway_hw_offload_is_on()) {
        xin->survey = &in.survey;
    }
    error = xlate_actions(xin, xout);
    xin->survey = NULL;
    xin->wc = wc;               /* Output to a tunnel clears it. */

    if (!error && !xout->slow && in.survey.recirc_id
        && (s.fast || in.survey.mapped)) {
        inlined = try_inline(&in, xin, xout, list);
        COVERAGE_ADD(ecmp_group_inlined, inlined);
        COVERAGE_ADD(ecmp_group_not_inlined, !inlined);
    }
    if (list && !inlined) {
        select_inline_retire(*list);
    }
    return error;
}
