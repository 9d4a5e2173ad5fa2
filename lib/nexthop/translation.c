/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/translation.h"

#include "megaflows/revalidation.h"
#include "nexthop/map.h"
#include "ofproto/ofproto-dpif-xlate-cache.h"
#include "ovs/rules.h"

/* For all translations.  A group that would need more recirculates instead, so
 * that the flow limit applies to it. */
#define MAX_BYTES (512u << 20)

static atomic_size_t total_bytes;

static struct ovs_mutex list_mutex = OVS_MUTEX_INITIALIZER;

/* The translations whose buckets may have packets to pass on. */
static struct ovs_mutex credit_mutex = OVS_MUTEX_INITIALIZER;
static struct ovs_list credited OVS_GUARDED_BY(credit_mutex)
    = OVS_LIST_INITIALIZER(&credited);

/* Passing packets on. */

static void
push(struct select_translation *t)
    OVS_REQUIRES(t->mutex)
{
    struct dpif_flow_stats news[SELECT_MAX_BUCKETS];

    if (t->action) {
        select_action_collect(t->action, news);
    }
    for (size_t i = 0; i < t->buckets->n_buckets; i++) {
        struct dpif_flow_stats *stats = (t->action ? &news[i]
                                                   : &t->at[i].credit);

        xlate_push_stats(t->at[i].xcache, stats, false);
        memset(stats, 0, sizeof *stats);
    }
}

/* Has the next spillway_inline_flush() pass on the packets of 't'.  If it has
 * no action, those are the 'news' for each bucket. */
void
select_translation_credit(struct select_translation *t,
                          const struct dpif_flow_stats news[])
    OVS_EXCLUDED(t->mutex, credit_mutex)
{
    bool has_credit;

    if (!t->action) {
        ovs_mutex_lock(&t->mutex);
        for (size_t i = 0; i < t->buckets->n_buckets; i++) {
            struct dpif_flow_stats *credit = &t->at[i].credit;

            credit->n_packets += news[i].n_packets;
            credit->n_bytes += news[i].n_bytes;
            credit->used = MAX(credit->used, news[i].used);
        }
        ovs_mutex_unlock(&t->mutex);
    }

    atomic_read(&t->has_credit, &has_credit);
    if (!has_credit && !atomic_exchange(&t->has_credit, true)) {
        ovs_refcount_ref(&t->refs);
        ovs_mutex_lock(&credit_mutex);
        ovs_list_push_back(&credited, &t->credit_node);
        ovs_mutex_unlock(&credit_mutex);
    }
}

/* Passes on the packets of all translations, each once for all its routes.
 * Call this after visiting or deleting megaflows. */
void
spillway_inline_flush(void)
    OVS_EXCLUDED(credit_mutex)
{
    for (;;) {
        struct select_translation *t = NULL;

        ovs_mutex_lock(&credit_mutex);
        if (!ovs_list_is_empty(&credited)) {
            ASSIGN_CONTAINER(t, ovs_list_pop_front(&credited), credit_node);
        }
        ovs_mutex_unlock(&credit_mutex);
        if (!t) {
            return;
        }

        atomic_store(&t->has_credit, false);
        ovs_mutex_lock(&t->mutex);
        push(t);
        ovs_mutex_unlock(&t->mutex);
        select_translation_unref(t);
    }
}

/* Passes on an upcall's packet, which is about to take 'bucket'. */
void
select_translation_credit_packet(struct select_translation *t, size_t bucket,
                                 const struct dpif_flow_stats *packet)
    OVS_EXCLUDED(t->mutex)
{
    struct dpif_flow_stats stats = *packet;

    ovs_mutex_lock(&t->mutex);
    if (t->action) {
        select_action_anticipate(t->action, bucket, packet);
    }
    xlate_push_stats(t->at[bucket].xcache, &stats, false);
    ovs_mutex_unlock(&t->mutex);
}

/* The list. */

static struct classifier *
translations(void)
{
    static struct ovsthread_once once = OVSTHREAD_ONCE_INITIALIZER;
    static struct classifier cls;

    if (ovsthread_once_start(&once)) {
        classifier_init(&cls, flow_segment_u64s);
        ovsthread_once_done(&once);
    }
    return &cls;
}

/* Returns what a translation that starts now, in 'version', holds for. */
uint64_t
select_translation_stamp(ovs_version_t version)
{
    return (uint64_t) revalidation_epoch() << 32 | (uint32_t) version;
}

static uint64_t
get_stamp(struct select_translation *t)
{
    uint64_t stamp;

    atomic_read(&t->stamp, &stamp);
    return stamp;
}

static bool
is_newer(struct select_translation *a, struct select_translation *b)
{
    return (int64_t) (get_stamp(a) - get_stamp(b)) > 0;
}

/* The digest covers the registers, so it can take their place. */
static void
make_key(const ovs_u128 *digest, const struct flow *flow, struct flow *key)
{
    *key = *flow;
    flow_set_xxreg(key, 0, *digest);
}

static struct select_translation *
lookup(struct flow *key)
{
    const struct cls_rule *rule = spillway_classifier_lookup(translations(),
                                                             key);

    return rule ? CONTAINER_OF(rule, struct select_translation, key) : NULL;
}

/* Returns a reference on the translation for 'digest' and 'flow', or null if
 * there is none that holds for 'stamp'. */
struct select_translation *
select_translation_find(const ovs_u128 *digest, const struct flow *flow,
                        uint64_t stamp)
{
    struct select_translation *t;
    struct flow key;

    make_key(digest, flow, &key);
    t = lookup(&key);
    return (t && get_stamp(t) == stamp && ovs_refcount_try_ref_rcu(&t->refs)
            ? t : NULL);
}

static bool
is_same(const struct select_translation *a, const struct select_translation *b)
{
    return (ovs_u128_equals(a->buckets->digest, b->buckets->digest)
            && !a->action == !b->action
            && nexthop_map_equals(a->map, b->map)
            && (!a->map || minimask_equal(a->ahead_mask, b->ahead_mask))
            && ovs_u128_equals(a->resumed_digest, b->resumed_digest)
            && minimatch_equal(&a->resumed, &b->resumed)
            && a->needs_cookie == b->needs_cookie
            && (!a->needs_cookie || a->cookie == b->cookie));
}

/* Makes 'old' credit the rules that 'new' has found, which no other thread
 * has.  Takes a reference on each, and returns that on 'old'. */
static struct select_translation *
take_over(struct select_translation *old, struct select_translation *new)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    ovs_mutex_lock(&old->mutex);
    if (!is_newer(old, new)) {
        push(old);
        for (size_t i = 0; i < old->buckets->n_buckets; i++) {
            struct xlate_cache *xcache = old->at[i].xcache;

            old->at[i].xcache = new->at[i].xcache;
            new->at[i].xcache = xcache;
        }
        recirc_refs_swap(&old->recircs, &new->recircs);
        atomic_store(&old->stamp, get_stamp(new));
    }
    ovs_mutex_unlock(&old->mutex);

    select_translation_unref(new);
    return old;
}

static void
set_key(struct select_translation *t, const struct flow *key)
{
    struct flow_wildcards wc;
    struct match match;

    /* The recirculation has its own values of these. */
    minimask_expand(t->resumed.mask, &wc);
    wc.masks.recirc_id = wc.masks.dp_hash = 0;
    if (t->map) {
        flow_union_with_miniflow(&wc.masks, &t->ahead_mask->masks);
    }

    /* And the digest covers these. */
    flow_wildcards_clear_non_packet_fields(&wc);
    memset(&wc.masks.tunnel, 0, sizeof wc.masks.tunnel);
    wc.masks.in_port.odp_port = 0;

    flow_wildcards_set_xxreg_mask(&wc, 0, OVS_U128_MAX);
    match_init(&match, key, &wc);
    cls_rule_init(&t->key, &match, 0);
    t->has_key = true;
}

/* Offers 'new' to the routes that come to their group with 'digest' and a flow
 * like 'flow'.  Takes the reference on 'new', and returns one on the
 * translation to use. */
struct select_translation *
select_translation_list(struct select_translation *new, const ovs_u128 *digest,
                        const struct flow *flow)
    OVS_EXCLUDED(list_mutex)
{
    struct select_translation *old;
    struct flow key;

    make_key(digest, flow, &key);

    ovs_mutex_lock(&list_mutex);
    while ((old = lookup(&key)) != NULL) {
        if (is_same(old, new)) {
            if (ovs_refcount_try_ref_rcu(&old->refs)) {
                ovs_mutex_unlock(&list_mutex);
                return take_over(old, new);
            }
        } else if (!is_newer(new, old)) {
            break;
        }
        classifier_remove_assert(translations(), &old->key);
    }
    if (!old) {
        set_key(new, &key);
        classifier_insert(translations(), &new->key, OVS_VERSION_MIN, NULL, 0);
    }
    ovs_mutex_unlock(&list_mutex);
    return new;
}

/* Like select_translation_list(), where 'new' is for one megaflow alone, which
 * has had 'old'.  That may be null. */
struct select_translation *
select_translation_renew(struct select_translation *old,
                         struct select_translation *new)
{
    if (!old || old->has_key || new->has_key || !is_same(old, new)) {
        return new;
    }
    ovs_refcount_ref(&old->refs);
    return take_over(old, new);
}

/* The life of a translation. */

bool
select_translations_are_full(void)
{
    size_t n;

    atomic_read_relaxed(&total_bytes, &n);
    return n >= MAX_BYTES;
}

static int
growth_of(const struct xlate_cache *xcache)
{
    struct ofpbuf entries = xcache->entries;
    const struct xc_entry *entry;
    int growth = 0;

    XC_ENTRY_FOR_EACH (entry, &entries) {
        if (entry->type == XC_TUNNEL_HEADER) {
            growth += (entry->tunnel_hdr.operation == ADD ? 1 : -1)
                      * entry->tunnel_hdr.hdr_size;
        }
    }
    return growth;
}

/* Takes 'buckets', the 'xcaches' of each, and 'recircs'.  The caller must fill
 * in the members before 'buckets'. */
struct select_translation *
select_translation_create(struct select_buckets *buckets,
                          struct xlate_cache *xcaches[],
                          struct recirc_refs *recircs, uint64_t stamp,
                          bool has_action)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    size_t size = (sizeof(struct select_translation) + buckets->n_buckets
                   * sizeof(struct select_translation_bucket));
    struct select_translation *t = xzalloc(size);
    size_t before;

    ovs_refcount_init(&t->refs);
    atomic_init(&t->stamp, stamp);
    t->buckets = buckets;
    t->action = has_action ? select_action_create(buckets) : NULL;
    ovs_mutex_init(&t->mutex);
    recirc_refs_swap(&t->recircs, recircs);

    for (size_t i = 0; i < buckets->n_buckets; i++) {
        ofpbuf_trim(&xcaches[i]->entries);
        size += xcaches[i]->entries.size + buckets->lists[i]->nla_len;
        t->at[i].growth = growth_of(xcaches[i]);
        t->at[i].xcache = xcaches[i];
        xcaches[i] = NULL;
    }
    t->n_bytes = size;
    atomic_add_relaxed(&total_bytes, size, &before);
    return t;
}

static void
translation_free(struct select_translation *t)
{
    if (t->has_key) {
        cls_rule_destroy(&t->key);
    }
    minimatch_destroy(&t->resumed);
    free(t->ahead_mask);
    free(t->map);
    select_buckets_destroy(t->buckets);
    ovs_mutex_destroy(&t->mutex);
    free(t);
}

void
select_translation_unref(struct select_translation *t)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    size_t before;

    if (!t || ovs_refcount_unref(&t->refs) != 1) {
        return;
    }

    if (t->has_key) {
        ovs_mutex_lock(&list_mutex);
        classifier_remove(translations(), &t->key);
        ovs_mutex_unlock(&list_mutex);
    }
    for (size_t i = 0; i < t->buckets->n_buckets; i++) {
        xlate_cache_delete(t->at[i].xcache);
    }
    recirc_refs_unref(&t->recircs);
    select_action_destroy(t->action);
    atomic_sub_relaxed(&total_bytes, t->n_bytes, &before);
    ovsrcu_postpone(translation_free, t);
}

/* Adds to 'refs' all that 't' keeps from expiring. */
void
select_translation_copy_refs(struct select_translation *t,
                             struct recirc_refs *refs)
    OVS_EXCLUDED(t->mutex)
{
    ovs_mutex_lock(&t->mutex);
    select_refs_copy(refs, &t->recircs);
    ovs_mutex_unlock(&t->mutex);
}
