/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/compile/cache.h"

#include "coverage.h"
#include "fastpath/compile/share.h"
#include "fastpath/compile/stage.h"
#include "megaflows/sharing.h"
#include "odp-util.h"
#include "random.h"

COVERAGE_DEFINE(ecmp_node_learn);
COVERAGE_DEFINE(ecmp_node_retire);

#define NODE_BYTES                                                            \
    (sizeof(struct fastpath_node) + sizeof(struct fastpath_node_rest))

/* How many nodes one batch's upkeep frees, and how many it looks at to find
 * those that have been idle for IDLE_MS. */
#define MAX_FREED 8
#define MAX_SWEPT 32
#define IDLE_MS 1000

static struct megaflow_use *
find_megaflow(struct dp_netdev_pmd_thread *pmd,
              const struct fastpath_context *context,
              const struct fastpath_key *key, struct fastpath_metadata md)
    OVS_REQUIRES(pmd->flow_mutex)
{
    struct netdev_flow_key flow_key;
    struct flow flow;

    fastpath_key_to_flow(key, context->ipv6, &flow);
    flow.in_port.odp_port = context->in_port;
    flow.recirc_id = context->recirc_id;
    flow.skb_priority = context->skb_priority;
    flow.pkt_mark = context->pkt_mark;
    fastpath_guard_copy_fields(&flow, md, context);

    miniflow_map_init(&flow_key.mf, &flow);
    miniflow_init(&flow_key.mf, &flow);
    return megaflow_find(pmd, context->in_port, &flow_key);
}

/* Compiles the megaflow that a packet with 'key' and 'md' meets in 'stage'.
 * Returns the new node, or FASTPATH_NO_NODE if the datapath has no such
 * megaflow.  The cache must not be full. */
uint32_t
fastpath_cache_learn(struct fastpath_cache *cache,
                     struct fastpath_stage *stage,
                     const struct fastpath_key *key,
                     struct fastpath_metadata md)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_context context = stage->context;
    const struct dp_netdev_actions *list;
    struct fastpath_node_rest *rest;
    struct fastpath_guard *guard;
    struct fastpath_node *node;
    struct megaflow_use *use;
    struct fastpath_key mask;
    struct flow masks;
    uint32_t index;
    int blocker;
    bool exact;

    use = find_megaflow(cache->pmd, &context, key, md);
    if (!use) {
        return FASTPATH_NO_NODE;
    }

    /* What the actions compile to depends on whether there is a tag. */
    miniflow_expand(&use->flow->cr.mask->mf, &masks);
    masks.vlans[0].tci |= htons(VLAN_CFI);
    masks.tcp_flags &= ~htons(FASTPATH_DEI);
    fastpath_key_from_flow(&mask, &masks, context.ipv6);

    guard = fastpath_guard_create(&masks, md, &context, &exact);
    blocker = (masks.dp_hash > UINT8_MAX ? FASTPATH_BLOCKER_WIDE_HASH
               : !exact ? FASTPATH_BLOCKER_METADATA : 0);

    if (cache->free != FASTPATH_NO_NODE) {
        index = cache->free;
        cache->free = cache->rests[index].link;
    } else {
        index = cache->end++;
    }
    cache->n_nodes++;
    cache->n_bytes += NODE_BYTES;

    node = &cache->nodes[index];
    rest = &cache->rests[index];
    node->value.v = key->f.v & mask.f.v;
    rest->value = mask.a6;
    if (context.ipv6) {
        rest->value.v &= key->a6.v;
    }
    node->mask = fastpath_share(cache, &mask, sizeof mask, sizeof mask);
    node->next.stage = NULL;
    list = spillway_megaflow_actions(use->flow);
    node->action = (blocker ? fastpath_punt_ref(cache, blocker)
                    : fastpath_action_ref(cache, list->actions, list->size,
                                          fastpath_fields_tagged(&key->f),
                                          &context, &node->next));
    node->stats = &use->stats;

    rest->guard = fastpath_guard_ref(cache, guard);
    rest->stage = stage;
    rest->hash = fastpath_table_hash(cache, key, &mask, context.ipv6,
                                     rest->guard, md);
    rest->retired = false;
    rest->link = use->nodes;
    use->nodes = index;

    fastpath_stage_insert(cache, stage, index);
    COVERAGE_INC(ecmp_node_learn);
    return index;
}

static void
node_free(struct fastpath_cache *cache, uint32_t index)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_node_rest *rest = &cache->rests[index];
    struct fastpath_node *node = &cache->nodes[index];

    fastpath_stage_remove(cache, rest->stage, index);
    fastpath_next_unref(cache, node->action, node->next);
    fastpath_action_unref(cache, node->action);
    fastpath_guard_unref(cache, rest->guard);
    fastpath_unshare(cache, node->mask, sizeof *node->mask);

    rest->stage = NULL;
    rest->link = cache->free;
    cache->free = index;
    cache->n_nodes--;
    cache->n_bytes -= NODE_BYTES;
}

/* Withdraws the nodes of 'use', which is that of the cache's PMD. */
void
fastpath_cache_retire(struct fastpath_cache *cache, struct megaflow_use *use)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    while (use->nodes != FASTPATH_NO_NODE) {
        uint32_t index = use->nodes;
        struct fastpath_node_rest *rest = &cache->rests[index];
        uint32_t head;

        use->nodes = rest->link;
        rest->retired = true;
        atomic_read_relaxed(&cache->retired, &head);
        do {
            rest->link = head;
        } while (!atomic_compare_exchange_weak(&cache->retired, &head, index));
        COVERAGE_INC(ecmp_node_retire);
    }
}

/* Stops the use of the nodes that have been retired. */
void
fastpath_cache_refresh(struct fastpath_cache *cache)
{
    uint32_t index = atomic_exchange(&cache->retired, FASTPATH_NO_NODE);

    /* The cache stays stale while next hops are changing. */
    atomic_read(&nexthop_groups_epoch, &cache->nexthop_epoch);
    cache->nexthop_epoch &= ~1u;
    cache->generation++;
    while (index != FASTPATH_NO_NODE) {
        uint32_t next = cache->rests[index].link;

        /* No mask has this bit. */
        cache->nodes[index].value.tcp_flags |= htons(FASTPATH_DEI);
        cache->rests[index].link = cache->dead;
        cache->retired_at[index] = cache->generation;
        cache->dead = index;
        index = next;
    }
}

/* Frees some dead nodes.  No packet may be waiting in an exit. */
void
fastpath_cache_reclaim(struct fastpath_cache *cache)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    for (int i = 0; i < MAX_FREED && cache->dead != FASTPATH_NO_NODE; i++) {
        uint32_t index = cache->dead;

        cache->dead = cache->rests[index].link;
        node_free(cache, index);
    }
}

/* Retires some megaflows that have been idle, and returns how many. */
size_t
fastpath_cache_make_room(struct fastpath_cache *cache, long long int now_ms)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    size_t n = 0;

    cache->wants_room = false;
    for (int i = 0; i < MAX_SWEPT && n < MAX_FREED; i++) {
        uint32_t index = cache->hand = (cache->hand + 1) % cache->end;
        const struct flow_stats *stats = cache->nodes[index].stats;
        struct dpif_flow_stats total = { .used = 0 };

        if (cache->rests[index].stage && !cache->rests[index].retired) {
            flow_stats_read(stats, &total);
            if (now_ms - total.used >= IDLE_MS) {
                fastpath_cache_retire(cache, megaflow_use_cast(stats));
                n++;
            }
        }
    }
    return n;
}

struct fastpath_cache *
fastpath_cache_create(struct dp_netdev_pmd_thread *pmd)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    static const struct fastpath_context nowhere = { .in_port = ODPP_NONE };
    static const struct fastpath_action no_action;
    static const struct fastpath_key no_mask;
    struct fastpath_cache *cache = xzalloc(sizeof *cache);

    cache->nodes = spillway_reserve(FASTPATH_MAX_NODES * sizeof *cache->nodes);
    cache->rests = spillway_reserve(FASTPATH_MAX_NODES * sizeof *cache->rests);
    cache->retired_at = xcalloc(FASTPATH_MAX_NODES, sizeof *cache->retired_at);
    cache->nodes[FASTPATH_NO_NODE] = (struct fastpath_node) {
        .value.u64[0] = 1,
        .mask = &no_mask,
        .action = &no_action,
    };
    memset(&cache->rests[FASTPATH_NO_NODE], 0, sizeof *cache->rests);
    cache->end = FASTPATH_NO_NODE + 1;

    random_bytes(cache->secret, sizeof cache->secret);
    cache->secret[8] |= 1;
    atomic_init(&cache->retired, FASTPATH_NO_NODE);
    atomic_init(&cache->trie_bytes, 0);
    cache->pmd = pmd;
    hmap_init(&cache->stages);
    hmap_init(&cache->shared);
    cache->no_stage = fastpath_stage_ref(cache, &nowhere);
    return cache;
}

/* The caller must hold the PMD's 'flow_mutex', and first release its
 * references on stages. */
void
fastpath_cache_destroy(struct fastpath_cache *cache)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    if (!cache) {
        return;
    }

    for (uint32_t i = 0; i < cache->end; i++) {
        if (cache->rests[i].stage) {
            if (!cache->rests[i].retired) {
                megaflow_use_cast(cache->nodes[i].stats)->nodes
                    = FASTPATH_NO_NODE;
            }
            node_free(cache, i);
        }
    }
    fastpath_stage_unref(cache, cache->no_stage);
    ovs_assert(!fastpath_cache_size(cache));

    hmap_destroy(&cache->stages);
    hmap_destroy(&cache->shared);
    free_size_align(cache->nodes);
    free_size_align(cache->rests);
    free(cache->retired_at);
    free(cache);
}
