/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The life of an inlined group, and its counters. */

#include <config.h>
#include "nexthop/inline.h"

#include "ofproto/ofproto-dpif-xlate-cache.h"
#include "ofproto/ofproto-dpif-xlate.h"
#include "ovs-rcu.h"
#include "ovs/spillway-hooks.h"

static void
forget_flow(struct select_inline *group)
{
    if (group->flow) {
        recirc_free_id(MINIFLOW_GET_U32(group->flow, recirc_id));
        free(group->flow);
    }
}

static void
free_stats(struct select_inline *group)
{
    flow_stats_free(group->stats, group->n_buckets);
    free(group);
}

/* Frees 'list', which may be null. */
void
spillway_inline_destroy(struct select_inline *list)
{
    while (list) {
        struct select_inline *group = list;

        list = group->older;
        forget_flow(group);
        for (size_t i = 0; i < group->n_buckets; i++) {
            xlate_cache_delete(group->buckets[i].xcache);
        }
        ovsrcu_postpone(free_stats, group);
    }
}

void
select_inline_retire(struct select_inline *list)
{
    if (list) {
        list->retired = true;
    }
}

/* Returns the first of '*list', made fit for 'n_buckets' after a recirculation
 * of 'flow'.  The caller must hold a reference on that.
 *
 * While 'digest' stays the same, so do the statistics.  Their id is in the
 * megaflow's actions, which then outlast OVN's renumbering of its routes. */
struct select_inline *
select_inline_renew(struct select_inline **list, const struct flow *flow,
                    size_t n_buckets, uint32_t digest)
{
    struct select_inline *group = *list;

    if (!group || group->retired || group->n_buckets != n_buckets
        || group->digest != digest) {
        select_inline_retire(group);
        group = xzalloc(sizeof *group + n_buckets * sizeof *group->buckets);
        group->older = *list;
        group->digest = digest;
        group->stats = flow_stats_alloc(n_buckets);
        group->n_buckets = n_buckets;
        *list = group;
    }
    ovs_assert(recirc_id_node_find_and_ref(flow->recirc_id));
    forget_flow(group);
    group->flow = miniflow_create(flow);
    return group;
}

static void
push_bucket(const struct dpif_backer *backer, struct select_inline *group,
            size_t i)
{
    struct select_inline_bucket *bucket = &group->buckets[i];
    struct dpif_flow_stats stats = { .n_packets = 0 };

    /* The packet of the upcall is passed on before the PMD has counted it.
     * And the PMD may be between its updates of the two counts, so that bytes
     * come without their packets. */
    flow_stats_read(&group->stats[i], &stats);
    stats.n_packets -= MIN(stats.n_packets, bucket->n_packets);
    stats.n_bytes -= MIN(stats.n_bytes, bucket->n_bytes);
    if (!stats.n_packets && !stats.n_bytes) {
        return;
    }
    bucket->n_packets += stats.n_packets;
    bucket->n_bytes += stats.n_bytes;

    if (!bucket->xcache) {
        struct xlate_out xout;
        struct flow flow;

        miniflow_expand(group->flow, &flow);
        flow.dp_hash = bucket->dp_hash;
        bucket->xcache = xlate_cache_new();
        select_translate_bucket(backer, &flow, NULL, bucket->xcache, NULL,
                                NULL, &xout);
        xlate_out_uninit(&xout);
    }
    xlate_push_stats(bucket->xcache, &stats, false);
}

/* Passes on what the buckets in '*list' have counted since the last call.
 * Call this when the datapath has the actions of the latest translation, or no
 * longer has the megaflow. */
void
spillway_inline_push(const struct dpif_backer *backer,
                     struct select_inline **list)
{
    for (struct select_inline *group = *list; group; group = group->older) {
        for (size_t i = 0; i < group->n_buckets; i++) {
            push_bucket(backer, group, i);
        }
    }

    if (*list && !(*list)->retired) {
        list = &(*list)->older;
    }
    spillway_inline_destroy(*list);
    *list = NULL;
}
