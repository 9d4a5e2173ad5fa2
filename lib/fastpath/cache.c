/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/cache.h"

#include <sys/mman.h>

#include "coverage.h"
#include "hash.h"
#include "odp-util.h"
#include "ovs/datapath.h"
#include "random.h"

COVERAGE_DEFINE(ecmp_node_learn);
COVERAGE_DEFINE(ecmp_node_retire);

#define NODE_BYTES                                                            \
    (sizeof(struct fastpath_node) + sizeof(struct fastpath_node_rest))
#define HUGE_PAGE_BYTES (2u << 20)

/* Shared objects. */

/* Follows an object that is identified by its first 'id_size' bytes.  The
 * object comes first so that it starts a cache line. */
struct shared {
    struct hmap_node node;
    void *object;
    uint32_t id_size;
    uint32_t n_refs;
};

static struct shared *
shared_from_object(const void *object, size_t size)
{
    return ALIGNED_CAST(struct shared *, (char *) object + size);
}

/* Returns a reference on the 'size'-byte object that starts with the 'id_size'
 * bytes in 'id'.  In a new object the remaining bytes are zero. */
static void *
shared_ref(struct fastpath_cache *cache, const void *id, size_t id_size,
           size_t size)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    uint32_t hash = hash_bytes(id, id_size, 0);
    struct shared *shared;
    void *object;

    HMAP_FOR_EACH_WITH_HASH (shared, node, hash, &cache->shared) {
        if (shared->id_size == id_size
            && shared == shared_from_object(shared->object, size)
            && !memcmp(shared->object, id, id_size)) {
            shared->n_refs++;
            return shared->object;
        }
    }

    object = xzalloc_cacheline(size + sizeof *shared);
    memcpy(object, id, id_size);
    shared = shared_from_object(object, size);
    shared->object = object;
    shared->id_size = id_size;
    shared->n_refs = 1;
    hmap_insert(&cache->shared, &shared->node, hash);
    cache->n_bytes += size + sizeof *shared;
    return object;
}

static void
shared_unref(struct fastpath_cache *cache, const void *object, size_t size)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct shared *shared = shared_from_object(object, size);

    if (!--shared->n_refs) {
        hmap_remove(&cache->shared, &shared->node);
        cache->n_bytes -= size + sizeof *shared;
        free_cacheline(shared->object);
    }
}

/* Tables. */

static void
table_put(struct fastpath_table *table, struct fastpath_bucket bucket)
{
    uint32_t i = bucket.hash;

    while (table->buckets[i & table->bucket_mask].node != FASTPATH_NO_NODE) {
        i++;
    }
    table->buckets[i & table->bucket_mask] = bucket;
}

/* Gives 'table' 'n' buckets, which is 0 or a power of 2. */
static void
table_resize(struct fastpath_cache *cache, struct fastpath_table *table,
             uint32_t n)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_bucket *old = table->buckets;
    uint32_t n_old = old ? table->bucket_mask + 1 : 0;

    table->buckets = n ? xcalloc(n, sizeof *table->buckets) : NULL;
    table->bucket_mask = n - 1;
    for (uint32_t i = 0; n && i < n_old; i++) {
        if (old[i].node != FASTPATH_NO_NODE) {
            table_put(table, old[i]);
        }
    }
    free(old);
    cache->n_bytes += n * sizeof *old;
    cache->n_bytes -= n_old * sizeof *old;
}

static void
table_insert(struct fastpath_cache *cache, struct fastpath_table *table,
             uint32_t hash, uint32_t node)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    if (!table->buckets) {
        table_resize(cache, table, 8);
    } else if (table->n_nodes * 4 > table->bucket_mask) {
        table_resize(cache, table, (table->bucket_mask + 1) * 2);
    }
    table_put(table, (struct fastpath_bucket) { .hash = hash, .node = node });
    table->n_nodes++;
}

static void
table_remove(struct fastpath_cache *cache, struct fastpath_table *table,
             uint32_t hash, uint32_t node)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    const uint32_t mask = table->bucket_mask;
    struct fastpath_bucket *buckets = table->buckets;
    uint32_t i = hash;

    while (buckets[i & mask].node != node) {
        i++;
    }
    memset(&buckets[i & mask], 0, sizeof *buckets);

    /* The rest of the run may have been reachable only across the gap. */
    while (buckets[++i & mask].node != FASTPATH_NO_NODE) {
        struct fastpath_bucket moved = buckets[i & mask];

        memset(&buckets[i & mask], 0, sizeof *buckets);
        table_put(table, moved);
    }

    if (!--table->n_nodes) {
        table_resize(cache, table, 0);
    } else if (table->n_nodes * 32 <= mask) {
        table_resize(cache, table, (mask + 1) / 2);
    }
}

/* Stages. */

static uint32_t
hash_context(const struct fastpath_context *c)
{
    return hash_3words(odp_to_u32(c->in_port), c->recirc_id,
                       c->skb_priority * 31 + c->pkt_mark);
}

/* Returns the stage for 'context', or else the cache's 'no_stage'. */
struct fastpath_stage *
fastpath_stage_find(const struct fastpath_cache *cache,
                    const struct fastpath_context *context)
{
    struct fastpath_stage *stage;

    HMAP_FOR_EACH_WITH_HASH (stage, hmap_node, hash_context(context),
                             &cache->stages) {
        if (!memcmp(&stage->context, context, sizeof *context)) {
            return stage;
        }
    }
    return cache->no_stage;
}

struct fastpath_stage *
fastpath_stage_ref(struct fastpath_cache *cache,
                   const struct fastpath_context *context)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_stage *stage = fastpath_stage_find(cache, context);

    if (stage != cache->no_stage) {
        stage->n_refs++;
        return stage;
    }

    stage = xzalloc_cacheline(sizeof *stage);
    stage->slots = stage->inline_slots;
    stage->n_refs = 1;
    stage->context = *context;
    hmap_insert(&cache->stages, &stage->hmap_node, hash_context(context));
    cache->n_bytes += sizeof *stage;
    return stage;
}

/* Makes the slots of 'stage' tell apart the hash bits in 'mask', and no
 * others.  This forgets every guess. */
static void
stage_set_slots(struct fastpath_cache *cache, struct fastpath_stage *stage,
                uint8_t mask)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    const size_t size = (UINT8_MAX + 1) * sizeof *stage->slots;

    if (stage->slots != stage->inline_slots) {
        free(stage->slots);
        cache->n_bytes -= size;
    }
    if (mask < FASTPATH_INLINE_SLOTS) {
        stage->slots = stage->inline_slots;
        memset(stage->inline_slots, 0, sizeof stage->inline_slots);
    } else {
        stage->slots = xzalloc(size);
        cache->n_bytes += size;
    }
    stage->slot_mask = mask;
}

void
fastpath_stage_unref(struct fastpath_cache *cache,
                     struct fastpath_stage *stage)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    if (stage && !--stage->n_refs) {
        stage_set_slots(cache, stage, 0);
        hmap_remove(&cache->stages, &stage->hmap_node);
        cache->n_bytes -= sizeof *stage;
        free(stage->tables);
        free_cacheline(stage);
    }
}

static struct fastpath_table *
stage_find_table(const struct fastpath_stage *stage,
                 const struct fastpath_key *mask)
{
    for (size_t i = 0; i < stage->n_tables; i++) {
        if (stage->tables[i].mask == mask) {
            return &stage->tables[i];
        }
    }
    return NULL;
}

static void
stage_fit_slots(struct fastpath_cache *cache, struct fastpath_stage *stage)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    uint8_t mask = 0;

    for (size_t i = 0; i < stage->n_tables; i++) {
        mask |= stage->tables[i].mask->f.dp_hash;
    }
    if (mask != stage->slot_mask) {
        stage_set_slots(cache, stage, mask);
    }
}

static void
stage_insert(struct fastpath_cache *cache, struct fastpath_stage *stage,
             uint32_t index)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    const struct fastpath_key *mask = cache->nodes[index].mask;
    struct fastpath_table *table = stage_find_table(stage, mask);

    if (!table) {
        stage->tables = xrealloc(stage->tables,
                                 (stage->n_tables + 1) * sizeof *table);
        table = &stage->tables[stage->n_tables++];
        *table = (struct fastpath_table) { .mask = mask };
        cache->n_bytes += sizeof *table;
        stage_fit_slots(cache, stage);
    }
    table_insert(cache, table, cache->rests[index].hash, index);
    stage->n_refs++;
}

static void
stage_remove(struct fastpath_cache *cache, struct fastpath_stage *stage,
             uint32_t index)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_table *table;

    for (size_t i = 0; i <= stage->slot_mask; i++) {
        if (stage->slots[i] == index) {
            stage->slots[i] = FASTPATH_NO_NODE;
        }
    }

    table = stage_find_table(stage, cache->nodes[index].mask);
    ovs_assert(table);
    table_remove(cache, table, cache->rests[index].hash, index);
    if (!table->n_nodes) {
        *table = stage->tables[--stage->n_tables];
        cache->n_bytes -= sizeof *table;
        stage_fit_slots(cache, stage);
    }
    fastpath_stage_unref(cache, stage);
}

static int
compare_tables(const void *a_, const void *b_)
{
    const struct fastpath_table *a = a_;
    const struct fastpath_table *b = b_;

    return (a->n_hits < b->n_hits) - (a->n_hits > b->n_hits);
}

/* Puts first the tables of 'stage' that had most hits since the last call. */
void
fastpath_stage_sort(struct fastpath_stage *stage)
{
    if (stage->n_tables > 1) {
        qsort(stage->tables, stage->n_tables, sizeof *stage->tables,
              compare_tables);
    }
    for (size_t i = 0; i < stage->n_tables; i++) {
        stage->tables[i].n_hits = 0;
    }
}

/* Returns the node in 'stage' that 'key' and 'md' match, or FASTPATH_NO_NODE.
 * Adds to '*n_rivals' those that only their guards ruled out. */
uint32_t
fastpath_stage_search(const struct fastpath_cache *cache,
                      struct fastpath_stage *stage,
                      const struct fastpath_key *key,
                      const struct pkt_metadata *md, size_t *n_rivals)
{
    bool ipv6 = stage->context.ipv6;

    for (size_t i = 0; i < stage->n_tables; i++) {
        const struct fastpath_table *table = &stage->tables[i];
        uint32_t hash = fastpath_table_hash(cache, key, table->mask, ipv6);

        for (uint32_t j = hash; ; j++) {
            struct fastpath_bucket b = table->buckets[j & table->bucket_mask];

            if (b.node == FASTPATH_NO_NODE) {
                break;
            }
            if (b.hash != hash
                || !fastpath_node_matches(cache, &cache->nodes[b.node], key,
                                          ipv6, FASTPATH_ISA_BASE)) {
                continue;
            }
            if (!stage->context.start
                || fastpath_guard_holds(cache->rests[b.node].guard, md)) {
                stage->slots[key->f.dp_hash & stage->slot_mask] = b.node;
                return b.node;
            }
            *n_rivals += 1;
        }
    }
    return FASTPATH_NO_NODE;
}

/* Nodes. */

static struct dp_netdev_flow *
find_megaflow(struct dp_netdev_pmd_thread *pmd,
              const struct fastpath_context *context,
              const struct fastpath_key *key, struct dp_packet *packet)
{
    struct netdev_flow_key flow_key;
    struct flow flow;

    fastpath_key_to_flow(key, context->ipv6, &flow);
    flow.in_port.odp_port = context->in_port;
    flow.recirc_id = context->recirc_id;
    flow.skb_priority = context->skb_priority;
    flow.pkt_mark = context->pkt_mark;
    fastpath_guard_copy_fields(&flow, packet, context);

    miniflow_map_init(&flow_key.mf, &flow);
    miniflow_init(&flow_key.mf, &flow);
    return spillway_megaflow_lookup(pmd, context->in_port, &flow_key);
}

/* Returns a shared copy of the 'size' bytes in 'object', which it frees. */
static void *
share(struct fastpath_cache *cache, void *object, size_t size)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    void *copy = shared_ref(cache, object, size, size);

    free(object);
    return copy;
}

/* Returns the compiled actions of 'flow', for packets that arrive with
 * 'context'.  Updates that for the next pass.  With a nonzero 'blocker',
 * returns a punt. */
static const struct fastpath_action *
action_ref(struct fastpath_cache *cache, const struct dp_netdev_flow *flow,
           bool tagged, int blocker, struct fastpath_context *context)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    const struct dp_netdev_actions *list = spillway_megaflow_actions(flow);
    struct fastpath_exit_id id = { .start = context->start };
    struct fastpath_action action;
    struct fastpath_tail *tail;

    if (blocker) {
        fastpath_action_block(&action, blocker);
    } else if ((tail = fastpath_action_split(list->actions, list->size, tagged,
                                             context, &action))) {
        id.tail = share(cache, tail, fastpath_tail_size(tail));
        cache->n_tails++;
    } else {
        fastpath_action_compile(list->actions, list->size, tagged, context,
                                &action);
    }

    if (action.verdict == FASTPATH_VERDICT_EXIT) {
        id.spec = action.exit_spec;
        action.exit = shared_ref(cache, &id, sizeof id, sizeof *action.exit);
    }
    return shared_ref(cache, &action, sizeof action, sizeof action);
}

static void
action_unref(struct fastpath_cache *cache,
             const struct fastpath_action *action)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    if (action->exit) {
        const struct fastpath_tail *tail = action->exit->id.tail;

        if (tail) {
            shared_unref(cache, tail, fastpath_tail_size(tail));
            cache->n_tails--;
        }
        shared_unref(cache, action->exit, sizeof *action->exit);
    }
    shared_unref(cache, action, sizeof *action);
}

/* Compiles the megaflow that 'packet', whose headers have become 'key', meets
 * in 'stage'.  Returns the new node, or FASTPATH_NO_NODE if the datapath has
 * no such megaflow.  The cache must not be full. */
uint32_t
fastpath_cache_learn(struct fastpath_cache *cache,
                     struct fastpath_stage *stage,
                     const struct fastpath_key *key, struct dp_packet *packet)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_context context = stage->context;
    struct dp_netdev_flow *flow;
    struct fastpath_node_rest *rest;
    struct fastpath_guard *guard;
    struct fastpath_node *node;
    struct fastpath_key mask;
    struct flow masks;
    uint32_t index;
    int blocker;
    bool exact;

    flow = find_megaflow(cache->pmd, &context, key, packet);
    if (!flow) {
        return FASTPATH_NO_NODE;
    }

    /* What the actions compile to depends on whether there is a tag. */
    miniflow_expand(&flow->cr.mask->mf, &masks);
    masks.vlans[0].tci |= htons(VLAN_CFI);
    fastpath_key_from_flow(&mask, &masks, context.ipv6);

    guard = fastpath_guard_create(&masks, &packet->md, &context, &exact);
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
    node->mask = shared_ref(cache, &mask, sizeof mask, sizeof mask);
    node->action = action_ref(cache, flow, fastpath_fields_tagged(&key->f),
                              blocker, &context);
    node->next = (node->action->verdict == FASTPATH_VERDICT_RECIRC
                  ? fastpath_stage_ref(cache, &context) : NULL);
    node->flow = flow;

    rest->guard = guard ? share(cache, guard, fastpath_guard_size(guard))
                        : NULL;
    rest->stage = stage;
    rest->hash = fastpath_table_hash(cache, key, &mask, context.ipv6);
    rest->retired = false;
    rest->link = flow->fastpath_nodes;
    flow->fastpath_nodes = index;

    stage_insert(cache, stage, index);
    COVERAGE_INC(ecmp_node_learn);
    return index;
}

static void
node_free(struct fastpath_cache *cache, uint32_t index)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_node_rest *rest = &cache->rests[index];
    struct fastpath_node *node = &cache->nodes[index];

    stage_remove(cache, rest->stage, index);
    fastpath_stage_unref(cache, node->next);
    action_unref(cache, node->action);
    if (rest->guard) {
        shared_unref(cache, rest->guard, fastpath_guard_size(rest->guard));
    }
    shared_unref(cache, node->mask, sizeof *node->mask);

    rest->stage = NULL;
    rest->link = cache->free;
    cache->free = index;
    cache->n_nodes--;
    cache->n_bytes -= NODE_BYTES;
}

/* Withdraws the nodes of 'flow'.  Call this before the change to 'flow' is
 * visible. */
void
fastpath_cache_retire(struct fastpath_cache *cache,
                      struct dp_netdev_flow *flow)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    while (flow->fastpath_nodes != FASTPATH_NO_NODE) {
        uint32_t index = flow->fastpath_nodes;
        struct fastpath_node_rest *rest = &cache->rests[index];

        flow->fastpath_nodes = rest->link;
        rest->link = cache->retired;
        rest->retired = true;
        cache->retired = index;
        atomic_store_relaxed(&cache->stale, true);
        COVERAGE_INC(ecmp_node_retire);
    }
}

/* Frees some retired nodes, few enough that receive queues do not overflow
 * meanwhile.  Returns true if none is left. */
bool
fastpath_cache_reclaim(struct fastpath_cache *cache)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    for (int i = 0; i < 64 && cache->retired != FASTPATH_NO_NODE; i++) {
        uint32_t index = cache->retired;

        cache->retired = cache->rests[index].link;
        node_free(cache, index);
    }
    atomic_store_relaxed(&cache->stale, cache->retired != FASTPATH_NO_NODE);
    return cache->retired == FASTPATH_NO_NODE;
}

/* Returns memory that costs nothing until it is touched, and then few TLB
 * entries. */
static void *
reserve(size_t size)
{
    void *p = xmalloc_size_align(size, HUGE_PAGE_BYTES);

    ignore(madvise(p, size, MADV_HUGEPAGE));
    return p;
}

struct fastpath_cache *
fastpath_cache_create(struct dp_netdev_pmd_thread *pmd)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    static const struct fastpath_context nowhere = { .in_port = ODPP_NONE };
    static const struct fastpath_key no_mask;
    struct fastpath_cache *cache = xzalloc(sizeof *cache);

    cache->nodes = reserve(FASTPATH_MAX_NODES * sizeof *cache->nodes);
    cache->rests = reserve(FASTPATH_MAX_NODES * sizeof *cache->rests);
    cache->nodes[FASTPATH_NO_NODE] = (struct fastpath_node) {
        .value.u64[0] = 1,
        .mask = &no_mask,
    };
    memset(&cache->rests[FASTPATH_NO_NODE], 0, sizeof *cache->rests);
    cache->end = FASTPATH_NO_NODE + 1;

    random_bytes(cache->secret, sizeof cache->secret);
    atomic_init(&cache->stale, false);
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
                cache->nodes[i].flow->fastpath_nodes = FASTPATH_NO_NODE;
            }
            node_free(cache, i);
        }
    }
    fastpath_stage_unref(cache, cache->no_stage);
    ovs_assert(!cache->n_bytes);

    hmap_destroy(&cache->stages);
    hmap_destroy(&cache->shared);
    free_size_align(cache->nodes);
    free_size_align(cache->rests);
    free(cache);
}
