/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/action.h"

#include "megaflows/megaflow.h"
#include "nexthop/digest.h"
#include "odp-util.h"
#include "openvswitch/dynamic-string.h"
#include "ovs/batch.h"
#include "trace/hooks.h"

static struct ovs_mutex mutex = OVS_ADAPTIVE_MUTEX_INITIALIZER;
static struct cmap actions = CMAP_INITIALIZER;  /* Their hashes are the ids. */
static uint32_t last_id OVS_GUARDED_BY(mutex);

static atomic_count n_bucket_lists;

/* 'lists' has an attribute for each of the 'n_buckets'. */
struct select_buckets *
select_buckets_create(uint32_t nhg, const uint8_t slots[], size_t n_slots,
                      const struct ofpbuf *lists, size_t n_buckets)
{
    size_t size = (sizeof(struct select_buckets)
                   + n_buckets * sizeof(const struct nlattr *));
    struct select_buckets *buckets = xzalloc(size + lists->size);
    const struct nlattr *list = memcpy((char *) buckets + size, lists->data,
                                       lists->size);

    ovs_refcount_init(&buckets->refs);
    buckets->nhg = nhg;
    buckets->n_buckets = n_buckets;
    buckets->n_slots = n_slots;
    memcpy(buckets->slots, slots, n_slots);
    for (size_t i = 0; i < n_buckets; i++, list = nl_attr_next(list)) {
        buckets->lists[i] = list;
    }

    digest_add(&buckets->digest, &nhg, sizeof nhg);
    digest_add(&buckets->digest, slots, n_slots);
    digest_add(&buckets->digest, lists->data, lists->size);
    atomic_count_inc(&n_bucket_lists);
    return buckets;
}

static void
select_buckets_unref(struct select_buckets *buckets)
{
    if (ovs_refcount_unref(&buckets->refs) == 1) {
        free(buckets);
    }
}

/* A dead megaflow can keep 'buckets' for as long as it is in an exact-match
 * cache, but they no longer count. */
void
select_buckets_destroy(struct select_buckets *buckets)
{
    atomic_count_dec(&n_bucket_lists);
    select_buckets_unref(buckets);
}

/* Returns how many there are, which is one for each translation of a group. */
size_t
select_buckets_count(void)
{
    return atomic_count_get(&n_bucket_lists);
}

/* The life of an action. */

struct select_action *
select_action_create(struct select_buckets *buckets)
    OVS_EXCLUDED(mutex)
{
    struct select_action *action;

    action = xzalloc(sizeof *action
                     + buckets->n_buckets * sizeof *action->collected);
    ovs_refcount_init(&action->refs);
    ovs_refcount_ref(&buckets->refs);
    action->buckets = buckets;

    ovs_mutex_lock(&mutex);
    do {
        action->id = ++last_id;
    } while (cmap_find(&actions, action->id));
    cmap_insert(&actions, &action->node, action->id);
    ovs_mutex_unlock(&mutex);
    return action;
}

static void
action_free(struct select_action *action)
{
    struct flow_stats *stats;

    PER_PMD_FOR_EACH (stats, &action->stats) {
        flow_stats_free(stats, action->buckets->n_buckets);
    }
    per_pmd_destroy(&action->stats);
    select_buckets_unref(action->buckets);
    free(action);
}

static void
action_unref(struct select_action *action)
    OVS_EXCLUDED(mutex)
{
    if (ovs_refcount_unref(&action->refs) == 1) {
        ovs_mutex_lock(&mutex);
        cmap_remove(&actions, &action->node, action->id);
        ovs_mutex_unlock(&mutex);
        ovsrcu_postpone(action_free, action);
    }
}

/* For the creator.  An upcall that has 'action' in its result can still run
 * it, and make a megaflow of it. */
void
select_action_destroy(struct select_action *action)
{
    if (action) {
        ovsrcu_postpone(action_unref, action);
    }
}

/* Returns what 'a' names, if that is among an upcall's actions or a
 * megaflow's.  Otherwise it may return null. */
struct select_action *
select_action_find(const struct nlattr *a)
{
    const struct cmap_node *node = cmap_find(&actions, nl_attr_get_u32(a));

    return node ? CONTAINER_OF(node, struct select_action, node) : NULL;
}

/* Returns the select action that the 'size' bytes in 'list' end in, or null.
 * nexthop/ending.c has the places where it can be. */
static struct select_action *
find_in_list(const struct nlattr *list, size_t size)
{
    const struct nlattr *a, *last = NULL;
    unsigned int left;

    NL_ATTR_FOR_EACH_UNSAFE (a, left, list, size) {
        last = a;
    }
    switch (last ? nl_attr_type(last) : OVS_ACTION_ATTR_UNSPEC) {
    case SPILLWAY_ACTION_SELECT:
        return select_action_find(last);

    case OVS_ACTION_ATTR_CHECK_PKT_LEN:
        last = nl_attr_find_nested(
            last, OVS_CHECK_PKT_LEN_ATTR_ACTIONS_IF_LESS_EQUAL);
        /* fall through */
    case OVS_ACTION_ATTR_CLONE:
        return (last ? find_in_list(nl_attr_get(last), nl_attr_get_size(last))
                     : NULL);

    default:
        return NULL;
    }
}

/* Call this for a megaflow's new 'list' of actions.  It can outlast the
 * revalidators' record of it, which holds the creator's reference. */
void
spillway_actions_hold(const struct nlattr *list, size_t size)
{
    struct select_action *action = find_in_list(list, size);

    if (action) {
        ovs_refcount_ref(&action->refs);
    }
}

void
spillway_actions_release(const struct nlattr *list, size_t size)
{
    struct select_action *action = find_in_list(list, size);

    if (action) {
        action_unref(action);
    }
}

/* Counting. */

/* Returns the statistics that 'pmd' has for the buckets of 'action'.  Only
 * 'pmd' may call this. */
struct flow_stats *
select_action_stats(struct select_action *action,
                    const struct dp_netdev_pmd_thread *pmd)
{
    unsigned int index = pmd->megaflows->index;
    struct flow_stats *stats = per_pmd_get(&action->stats, index);

    if (!stats) {
        stats = flow_stats_alloc(action->buckets->n_buckets);
        per_pmd_set(&action->stats, index, stats);
    }
    return stats;
}

/* Stores in 'news' what each bucket has counted since the last call.  A PMD
 * may be between its updates, so that bytes come without their packets. */
void
select_action_collect(struct select_action *action,
                      struct dpif_flow_stats news[])
{
    size_t n = action->buckets->n_buckets;
    const struct flow_stats *stats;

    memset(news, 0, n * sizeof *news);
    PER_PMD_FOR_EACH (stats, &action->stats) {
        for (size_t i = 0; i < n; i++) {
            flow_stats_read(&stats[i], &news[i]);
        }
    }
    for (size_t i = 0; i < n; i++) {
        const struct select_collected *old = &action->collected[i];

        news[i].n_packets -= MIN(news[i].n_packets, old->n_packets);
        news[i].n_bytes -= MIN(news[i].n_bytes, old->n_bytes);
        select_action_anticipate(action, i, &news[i]);
    }
}

/* Takes 'stats' for collected from 'bucket', before a PMD counts it there. */
void
select_action_anticipate(struct select_action *action, size_t bucket,
                         const struct dpif_flow_stats *stats)
{
    action->collected[bucket].n_packets += stats->n_packets;
    action->collected[bucket].n_bytes += stats->n_bytes;
}

/* Showing and running. */

/* Appends "select(slots=16,bucket(slots=8,actions(2)),...)".  A next-hop
 * group's slots take too long to count. */
void
spillway_select_format(struct ds *ds, const struct nlattr *a,
                       const struct hmap *portno_names)
{
    const struct select_action *action = select_action_find(a);
    const struct select_buckets *buckets;
    const struct nexthop_group *nhg;
    bool counts;

    if (!action) {
        ds_put_cstr(ds, "select(expired)");
        return;
    }
    buckets = action->buckets;
    nhg = nexthop_group_find(buckets->nhg);
    counts = !nhg || !nhg->slots;

    ds_put_format(ds, "select(slots=%d",
                  counts ? buckets->n_slots : NEXTHOP_GROUP_SLOTS);
    for (size_t i = 0; i < buckets->n_buckets; i++) {
        const struct nlattr *list = buckets->lists[i];
        int n_slots = 0;

        ds_put_cstr(ds, ",bucket(");
        if (counts) {
            for (size_t j = 0; j < buckets->n_slots; j++) {
                n_slots += buckets->slots[j] == i;
            }
            ds_put_format(ds, "slots=%d,", n_slots);
        }
        if (nhg && nexthop_group_is_dead(nhg, i)) {
            ds_put_cstr(ds, "dead,");
        }
        ds_put_cstr(ds, "actions(");
        format_odp_actions(ds, nl_attr_get(list), nl_attr_get_size(list),
                           portno_names);
        ds_put_cstr(ds, "))");
    }
    ds_put_char(ds, ')');
}

/* Runs 'a' on 'packets', which it takes.  They have recirculated 'depth'
 * times, this one included, and 'flow' is their megaflow's. */
void
spillway_select_execute(struct dp_netdev_pmd_thread *pmd,
                        struct dp_packet_batch *packets,
                        const struct flow *flow, uint32_t depth,
                        const struct nlattr *a, long long int now_ms)
{
    struct select_action *action = select_action_find(a);
    const struct select_buckets *buckets = action->buckets;
    const struct nexthop_group *nhg = nexthop_group_find(buckets->nhg);
    struct flow_stats *stats = select_action_stats(action, pmd);

    while (!dp_packet_batch_is_empty(packets)) {
        size_t pick = select_buckets_pick(buckets, nhg,
                                          packets->packets[0]->md.dp_hash);
        const struct nlattr *list = buckets->lists[pick];
        size_t i, n = dp_packet_batch_size(packets);
        struct dp_packet_batch batch;
        struct dp_packet *packet;
        uint32_t n_bytes = 0;

        /* The first packet's pick may change if it is made again. */
        dp_packet_batch_init(&batch);
        DP_PACKET_BATCH_REFILL_FOR_EACH (i, n, packet, packets) {
            if (!i || select_buckets_pick(buckets, nhg,
                                          packet->md.dp_hash) == pick) {
                dp_packet_batch_add(&batch, packet);
                n_bytes += dp_packet_size(packet);
            } else {
                dp_packet_batch_add(packets, packet);
            }
        }
        trace_bucket(pick, buckets->n_buckets);
        flow_stats_add(&stats[pick], dp_packet_batch_size(&batch),
                       n_bytes, 0, now_ms);
        dp_netdev_pmd_execute(pmd, &batch, flow, depth, nl_attr_get(list),
                              nl_attr_get_size(list));
        spillway_batch_destroy(&batch);
    }
}
