/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_TRANSLATION_H
#define NEXTHOP_TRANSLATION_H 1

/* The translation of a select group's buckets, which many routes share.
 *
 * Thousands of routes have the same few next hops.  What their buckets do
 * depends on where translation is as it comes to the group, which a digest
 * stands for, and on the fields of the packet that the buckets read, which are
 * a match as a megaflow's are.  A classifier lists each translation by those
 * two.  It holds until the next call for a revalidation.  The first route to
 * come after that translates the buckets again.  If they come out the same,
 * the old translation takes over the new one's rules, and no megaflow changes.
 *
 * A translation also has the counters of its buckets.  Each stands for a
 * megaflow that stock would have, and passes its packets on to rules and
 * groups as that one would.  But a route may have a group of its own, and
 * under OVN it has rules of its own for its next hops.  It then has its own
 * counters too, which credit those and then the translation.
 *
 *
 * Thread-safety
 * =============
 *
 * Any thread may call any function on a translation that it has a reference
 * on.  Members that are not marked never change once another thread can see
 * them. */

#include "classifier.h"
#include "nexthop/action.h"
#include "ofproto/ofproto-dpif-rid.h"
#include "ovs-thread.h"

struct select_translation {
    struct ovs_refcount refs;
    atomic_uint64_t stamp;      /* The latest that it is known to hold for. */
    size_t n_bytes;

    /* What looking ahead from the group found, if it is mapped.  With OVN's
     * rules, the map's ids of buckets are places among those rules. */
    struct nexthop_map *map;
    struct minimask *ahead_mask;

    /* What the recirculation must be like. */
    ovs_u128 resumed_digest;
    struct minimatch resumed;
    bool needs_cookie;
    ovs_be64 cookie;

    struct select_buckets *buckets;
    struct select_action *action;   /* Null if each route has its own. */

    /* Only translation.c uses the rest. */
    bool has_key;
    struct cls_rule key;
    struct ovs_list credit_node;
    atomic_bool has_credit;

    struct ovs_mutex mutex;
    struct recirc_refs recircs OVS_GUARDED;
    struct select_translation_bucket {
        struct xlate_cache *xcache;     /* Under 'mutex'. */
        struct dpif_flow_stats credit;  /* Likewise.  Not yet passed on. */
        int growth;                     /* Of a packet, by tunnels' headers. */
    } at[];
};

uint64_t select_translation_stamp(ovs_version_t);
struct select_translation *select_translation_find(const ovs_u128 *digest,
                                                   const struct flow *,
                                                   uint64_t stamp);
bool select_translations_are_full(void);

struct select_translation *select_translation_create(
    struct select_buckets *, struct xlate_cache *[], struct recirc_refs *,
    uint64_t stamp, bool has_action);
struct select_translation *select_translation_list(
    struct select_translation *, const ovs_u128 *digest, const struct flow *);
struct select_translation *select_translation_renew(
    struct select_translation *old, struct select_translation *new);
void select_translation_unref(struct select_translation *);

void select_translation_copy_refs(struct select_translation *,
                                  struct recirc_refs *);
void select_translation_credit(struct select_translation *,
                               const struct dpif_flow_stats[]);
void select_translation_credit_packet(struct select_translation *,
                                      size_t bucket,
                                      const struct dpif_flow_stats *);

#endif /* nexthop/translation.h */
