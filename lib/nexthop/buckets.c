/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/buckets.h"

#include "coverage.h"
#include "mac-learning.h"
#include "nexthop/digest.h"
#include "nexthop/ending.h"
#include "nexthop/fields.h"
#include "nexthop/map.h"
#include "nexthop/survey.h"
#include "ofproto/ofproto-dpif-xlate-cache.h"
#include "ofproto/ofproto-dpif-xlate.h"

COVERAGE_DEFINE(ecmp_group_translated);

#define MAX_ACTIONS_SIZE 32768

/* To translation a dp_hash of 0 means "none". */
#define SLOT_HASH(SLOT) (0x80000000u | (SLOT))

/* What tells a recirculation from others, beside its flow. */
struct identity {
    ovs_u128 digest;
    ovs_be64 cookie;            /* Of the rule that has the group. */
    bool is_apart;              /* It leaves out what is the route's own. */
};

/* The results so far. */
struct builder {
    struct select_resumption *r;
    struct ofpbuf lists;        /* An attribute for each bucket. */
    struct flow_wildcards wc;
    struct recirc_refs recircs;
    uint8_t slots[SELECT_N_SLOTS];
    size_t n_slots, n_buckets;
    uint32_t dp_hashes[SELECT_MAX_BUCKETS];     /* One that leads to each. */
    struct xlate_cache *xcaches[SELECT_MAX_BUCKETS];
};

/* Translates the flow, which has recirculated, as a revalidator would.
 * Returns true if the datapath can do all of the result.  Sets '*xout'. */
static bool
translate(const struct select_resumption *r, struct xlate_cache *xcache,
          struct flow_wildcards *wc, struct ofpbuf *actions,
          struct xlate_out *xout)
{
    struct ofproto_dpif *ofproto;
    struct xlate_in xin;
    ofp_port_t in_port;

    if (xlate_lookup(r->backer, &r->flow, &ofproto, NULL, NULL, NULL, &in_port,
                     NULL)) {
        memset(xout, 0, sizeof *xout);
        return false;
    }
    xlate_in_init(&xin, ofproto, ofproto_dpif_get_tables_version(ofproto),
                  &r->flow, in_port, NULL, 0, NULL, wc, actions);
    xin.xcache = xcache;
    xin.survey = r->survey;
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
only_counts(const struct select_resumption *r,
            const struct xlate_cache *xcache)
{
    struct ofpbuf entries = xcache->entries;
    const struct xc_entry *entry;

    XC_ENTRY_FOR_EACH (entry, &entries) {
        if (entry->type == XC_LEARN || entry->type == XC_FIN_TIMEOUT
            || entry->type == XC_NETFLOW
            || (entry->type == XC_NORMAL && !r->previous
                && teaches_address(entry))) {
            return false;
        }
    }
    return true;
}

/* Adds the bucket that 'dp_hash' leads to, or returns false. */
static bool
add_bucket(struct builder *b, uint32_t dp_hash)
{
    uint64_t stub[512 / 8];
    struct ofpbuf actions = OFPBUF_STUB_INITIALIZER(stub);
    struct xlate_cache *xcache = xlate_cache_new();
    struct select_resumption *r = b->r;
    struct flow_wildcards wc;
    struct xlate_out xout;
    bool ok;

    b->dp_hashes[b->n_buckets] = dp_hash;
    b->xcaches[b->n_buckets++] = xcache;
    r->flow.dp_hash = dp_hash;
    r->survey->picked = NULL;

    /* The mask has some of dp_hash if anything else looks at that. */
    ok = (translate(r, xcache, &wc, &actions, &xout)
          && r->survey->picked && !wc.masks.dp_hash && only_counts(r, xcache)
          && b->lists.size + actions.size < MAX_ACTIONS_SIZE
          && select_actions_can_be_bucket(actions.data, actions.size));
    if (ok) {
        nl_msg_put_nested(&b->lists, 1, actions.data, actions.size);
        flow_wildcards_or(&b->wc, &b->wc, &wc);
        select_refs_copy(&b->recircs, &xout.recircs);
    }
    xlate_out_uninit(&xout);
    ofpbuf_uninit(&actions);
    return ok;
}

/* Another bucket is picked if the group has changed since the first. */
static bool
add_slots_bucket(struct builder *b, size_t slot)
{
    const struct spillway_survey *survey = b->r->survey;

    return (b->n_buckets < SELECT_MAX_BUCKETS
            && add_bucket(b, SLOT_HASH(slot))
            && survey->picked == survey->buckets[slot]);
}

static bool
add_slots(struct builder *b)
{
    const struct ofputil_bucket *const *buckets = b->r->survey->buckets;

    /* The first translation also finds out which bucket each slot has. */
    b->slots[0] = 0;
    if (!add_slots_bucket(b, 0)) {
        return false;
    }
    b->n_slots = b->r->survey->n_slots;
    for (size_t slot = 1; slot < b->n_slots; slot++) {
        size_t i = 0;

        while (i < b->n_buckets
               && buckets[b->dp_hashes[i] % SELECT_N_SLOTS] != buckets[slot]) {
            i++;
        }
        if (i == b->n_buckets && !add_slots_bucket(b, slot)) {
            return false;
        }
        b->slots[slot] = i;
    }
    return true;
}

static bool
add_members(struct builder *b)
{
    const struct nexthop_map *map = b->r->map;
    bool ok = map->n_members <= SELECT_MAX_BUCKETS;

    b->n_slots = map->n_slots;
    memcpy(b->slots, nexthop_map_slots(map), b->n_slots);
    for (uint32_t i = 0; ok && i < map->n_members; i++) {
        ok = add_bucket(b, SELECT_PICKED | i);
    }
    return ok;
}

/* Takes out of 'xcache' what credits the route's own 'group', and 'rule' if
 * that is nonnull. */
static void
leave_to_route(struct xlate_cache *xcache, const struct group_dpif *group,
               const struct rule_dpif *rule)
{
    struct xc_entry *entries = xcache->entries.data;
    size_t n = xcache->entries.size / sizeof *entries, n_left = 0;

    for (size_t i = 0; i < n; i++) {
        struct xc_entry *entry = &entries[i];

        if ((entry->type == XC_RULE && entry->rule == rule)
            || (entry->type == XC_GROUP && entry->group.group == group)) {
            xlate_cache_clear_entry(entry);
        } else {
            entries[n_left++] = *entry;
        }
    }
    xcache->entries.size = n_left * sizeof *entries;
}

/* Makes a translation of the results in 'b'.  If 'is_apart', it leaves out
 * what the query has found to be the route's own. */
static struct select_translation *
build(struct builder *b, const struct identity *id, uint64_t stamp,
      bool is_apart)
{
    const struct select_resumption *r = b->r;
    struct select_query *query = &r->survey->query;
    bool has_rules = is_apart && query->n_rules;
    bool needs_cookie = !has_rules && b->recircs.n_recircs;
    struct select_translation *t;
    struct nexthop_map *map = NULL;
    struct match match;

    if (query->is_open) {
        map = (has_rules ? select_query_generalize(query, r->map)
                         : xmemdup(r->map, nexthop_map_size(r->map)));
        select_refs_copy(&b->recircs, &query->recircs);
        if (query->known) {
            select_translation_copy_refs(query->known, &b->recircs);
        }
    }
    for (size_t i = 0; map && is_apart && i < b->n_buckets; i++) {
        leave_to_route(b->xcaches[i], query->group,
                       has_rules ? query->rules[map->bucket_ids[i]].rule
                                 : NULL);
    }

    t = select_translation_create(
        select_buckets_create(r->map ? r->map->nhg : 0, b->slots, b->n_slots,
                              &b->lists, b->n_buckets),
        b->xcaches, &b->recircs, stamp, !is_apart);
    t->map = map;
    t->ahead_mask = map ? minimask_create(&query->wc) : NULL;
    t->resumed_digest = id->digest;
    t->needs_cookie = needs_cookie;
    t->cookie = id->cookie;

    b->wc.masks.recirc_id = 0;
    match_init(&match, &r->flow, &b->wc);
    minimatch_init(&t->resumed, &match);
    return t;
}

/* A bucket passes a cookie on only through a frozen state, so the digest does
 * without it.  It also leaves out what is the route's own. */
static struct identity
identify(const struct select_resumption *r)
{
    const struct select_query *query = &r->survey->query;
    struct frozen_state state = recirc_id_node_find(r->flow.recirc_id)->state;
    const struct ofpact *end = ofpact_end(state.ofpacts, state.ofpacts_len);
    const struct ofpact *a = state.ofpacts;
    struct identity id = { .cookie = 0 };

    if (a < end && a->type == OFPACT_UNROLL_XLATE) {
        const struct ofpact_unroll_xlate *unroll = ofpact_get_UNROLL_XLATE(a);

        digest_add(&id.digest, &unroll->rule_table_id,
                   sizeof unroll->rule_table_id);
        id.cookie = unroll->rule_cookie;
        a = ofpact_next(a);
    }

    /* An action after the group would have the route's number back. */
    id.is_apart = (query->is_open && query->has_own_group && a < end
                   && ofpact_next(a) == end);
    if (!id.is_apart) {
        digest_add(&id.digest, a, (const char *) end - (const char *) a);
        digest_add(&id.digest, state.userdata, state.userdata_len);
    } else if (query->n_rules) {
        nexthop_ovn_forget_numbers(&state.metadata);
    }
    digest_add_state(&id.digest, &state, &r->flow);
    return id;
}

static bool
fits(const struct select_translation *t, const struct identity *id,
     const struct flow *flow)
{
    return (t && ovs_u128_equals(t->resumed_digest, id->digest)
            && (!t->needs_cookie || t->cookie == id->cookie)
            && minimatch_matches_flow(&t->resumed, flow));
}

static struct select_translation *
translate_afresh(struct select_resumption *r, const struct identity *id,
                 uint64_t stamp)
{
    struct select_query *query = &r->survey->query;
    struct select_translation *t = NULL;
    uint64_t stub[1024 / 8];
    struct builder b;

    b.r = r;
    b.n_buckets = 0;
    ofpbuf_use_stub(&b.lists, stub, sizeof stub);
    flow_wildcards_init_catchall(&b.wc);
    recirc_refs_init(&b.recircs);
    r->survey->flow = NULL;
    r->survey->n_slots = 0;

    COVERAGE_INC(ecmp_group_translated);
    if (r->map ? add_members(&b) : add_slots(&b)) {
        t = build(&b, id, stamp, id->is_apart && !query->reads_numbers);
    }

    for (size_t i = 0; i < b.n_buckets; i++) {
        xlate_cache_delete(b.xcaches[i]);
    }
    recirc_refs_unref(&b.recircs);
    ofpbuf_uninit(&b.lists);
    return t;
}

/* Returns a reference on a translation for 'r', or null if its group cannot be
 * part of a megaflow.  The query of 'r' must be closed, unless it is for that
 * group. */
struct select_translation *
select_translate_buckets(struct select_resumption *r)
{
    struct select_query *query = &r->survey->query;
    struct identity id = identify(r);
    uint64_t stamp = select_translation_stamp(r->survey->tables_version);
    struct select_translation *t = NULL;
    ovs_u128 digest = id.digest;

    /* A group that is not mapped has had no need to ask before. */
    if (query->is_open) {
        stamp = query->stamp;
        if (fits(query->known, &id, &r->flow)) {
            ovs_refcount_ref(&query->known->refs);
            return query->known;
        }
    } else if (!r->map) {
        digest_add(&digest, &r->flow.in_port, sizeof r->flow.in_port);
        t = select_translation_find(&digest, &r->flow, stamp);
        if (fits(t, &id, &r->flow)) {
            return t;
        }
        select_translation_unref(t);
    }

    t = (r->previous || !select_translations_are_full()
         ? translate_afresh(r, &id, stamp) : NULL);
    if (!t) {
        return NULL;
    } else if (!r->map) {
        t = select_translation_list(t, &digest, &r->flow);
    } else if (query->is_open && !query->known
               && (!query->has_own_group || !t->action)) {
        t = select_translation_list(t, &query->digest, &query->flow);
    }
    return select_translation_renew(r->previous, t);
}
