/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/compile/stage.h"

#include "fastpath/compile/share.h"

/* Tables. */

static void
table_put(struct fastpath_table *table, struct fastpath_cell cell)
{
    uint32_t i = cell.hash;

    while (table->cells[i & table->cell_mask].node != FASTPATH_NO_NODE) {
        i++;
    }
    table->cells[i & table->cell_mask] = cell;
}

/* Gives 'table' 'n' cells, which is 0 or a power of 2. */
static void
table_resize(struct fastpath_cache *cache, struct fastpath_table *table,
             uint32_t n)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_cell *old = table->cells;
    uint32_t n_old = old ? table->cell_mask + 1 : 0;

    table->cells = n ? fastpath_array_alloc(n * sizeof *old) : NULL;
    table->cell_mask = n - 1;
    for (uint32_t i = 0; n && i < n_old; i++) {
        if (old[i].node != FASTPATH_NO_NODE) {
            table_put(table, old[i]);
        }
    }
    if (old) {
        free_size_align(old);
    }
    cache->n_bytes += n * sizeof *old;
    cache->n_bytes -= n_old * sizeof *old;
}

static void
table_insert(struct fastpath_cache *cache, struct fastpath_table *table,
             uint32_t hash, uint32_t node)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    if (!table->cells) {
        table_resize(cache, table, 8);
    } else if (table->n_nodes * 4 > table->cell_mask) {
        table_resize(cache, table, (table->cell_mask + 1) * 2);
    }
    table_put(table, (struct fastpath_cell) { .hash = hash, .node = node });
    table->n_nodes++;
}

static void
table_remove(struct fastpath_cache *cache, struct fastpath_table *table,
             uint32_t hash, uint32_t node)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    const uint32_t mask = table->cell_mask;
    struct fastpath_cell *cells = table->cells;
    uint32_t i = hash;

    while (cells[i & mask].node != node) {
        i++;
    }
    memset(&cells[i & mask], 0, sizeof *cells);

    /* The rest of the run may have been reachable only across the gap. */
    while (cells[++i & mask].node != FASTPATH_NO_NODE) {
        struct fastpath_cell moved = cells[i & mask];

        memset(&cells[i & mask], 0, sizeof *cells);
        table_put(table, moved);
    }

    if (!--table->n_nodes) {
        table_resize(cache, table, 0);
    } else if (table->n_nodes * 32 <= mask) {
        table_resize(cache, table, (mask + 1) / 2);
    }
}

/* Replaces the size, 'old', that 'trie' has in the total of 'cache'. */
static void
count_trie(struct fastpath_cache *cache, const struct fastpath_trie *trie,
           size_t old)
{
    size_t total;

    atomic_read_relaxed(&cache->trie_bytes, &total);
    atomic_store_relaxed(&cache->trie_bytes,
                         total + fastpath_trie_size(trie) - old);
}

static void
table_teach(struct fastpath_cache *cache, struct fastpath_table *table,
            const struct fastpath_key *key, int length, bool ipv6)
{
    size_t old = fastpath_trie_size(table->trie);

    fastpath_trie_teach(table->trie, fastpath_destination(key, ipv6),
                        length);
    count_trie(cache, table->trie, old);
}

/* Returns the node with 'mask' in 'table' that 'key' and 'md' match, or else
 * FASTPATH_NO_NODE. */
static uint32_t
table_search(const struct fastpath_cache *cache,
             const struct fastpath_table *table,
             const struct fastpath_key *mask, const struct fastpath_key *key,
             struct fastpath_metadata md, bool ipv6)
{
    uint32_t hash = fastpath_table_hash(cache, key, mask, ipv6, table->shape,
                                        md);

    for (uint32_t j = hash; ; j++) {
        struct fastpath_cell b = table->cells[j & table->cell_mask];

        if (b.node == FASTPATH_NO_NODE
            || (b.hash == hash
                && fastpath_node_matches(cache, &cache->nodes[b.node], key,
                                         ipv6)
                && fastpath_guard_holds(cache->rests[b.node].guard, md))) {
            return b.node;
        }
    }
}

/* Like table_search() for all lengths.  Corrects the trie. */
static uint32_t
table_search_by_trie(struct fastpath_cache *cache,
                     struct fastpath_table *table,
                     const struct fastpath_key *key,
                     struct fastpath_metadata md, bool ipv6)
{
    const struct fastpath_trie *trie = table->trie;
    uint32_t index;

    index = table_search(
        cache, table,
        fastpath_trie_mask(trie, fastpath_destination(key, ipv6)), key, md,
        ipv6);
    for (int i = 0; index == FASTPATH_NO_NODE && i <= (ipv6 ? 128 : 32); i++) {
        if (trie->n_nodes[i]) {
            index = table_search(cache, table, trie->masks[i], key, md, ipv6);
            if (index != FASTPATH_NO_NODE) {
                table_teach(cache, table, key, i, ipv6);
            }
        }
    }
    return index;
}

/* Stages. */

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

/* Returns an empty table for the nodes that are like the one at 'index'. */
static struct fastpath_table
table_for(const struct fastpath_cache *cache, uint32_t index)
{
    const struct fastpath_guard *guard = cache->rests[index].guard;

    return (struct fastpath_table) {
        .mask = cache->nodes[index].mask,
        .shape = guard ? guard->shape : NULL,
    };
}

static struct fastpath_table *
stage_find_table(const struct fastpath_stage *stage,
                 const struct fastpath_table like)
{
    for (size_t i = 0; i < stage->n_tables; i++) {
        struct fastpath_table *table = &stage->tables[i];

        if (table->shape == like.shape
            && (table->mask == like.mask
                || fastpath_masks_are_akin(table->mask, like.mask,
                                           stage->context.ipv6))) {
            return table;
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
count_needs(struct fastpath_stage *stage, const struct fastpath_node *node,
            int n)
{
    for (int i = 0; i < FASTPATH_N_NEEDS; i++) {
        stage->needs->n_nodes[i] += node->action->needs & 1u << i ? n : 0;
    }
}

void
fastpath_stage_insert(struct fastpath_cache *cache,
                      struct fastpath_stage *stage, uint32_t index)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_table like = table_for(cache, index);
    struct fastpath_table *table = stage_find_table(stage, like);
    bool ipv6 = stage->context.ipv6;

    if (!table) {
        stage->tables = xrealloc(stage->tables,
                                 (stage->n_tables + 1) * sizeof *table);
        table = &stage->tables[stage->n_tables++];
        *table = like;
        cache->n_bytes += sizeof *table;
        stage_fit_slots(cache, stage);
    } else if (table->mask != like.mask && !table->trie) {
        table->trie = fastpath_trie_create(table->mask, table->n_nodes,
                                           ipv6);
        count_trie(cache, table->trie, 0);
    }
    if (table->trie) {
        const struct fastpath_key value = { cache->nodes[index].value,
                                            cache->rests[index].value };

        fastpath_trie_add(table->trie, like.mask, ipv6);
        table_teach(cache, table, &value,
                    fastpath_mask_length(like.mask, ipv6), ipv6);
    }
    table_insert(cache, table, cache->rests[index].hash, index);
    count_needs(stage, &cache->nodes[index], 1);
    stage->n_refs++;
}

void
fastpath_stage_remove(struct fastpath_cache *cache,
                      struct fastpath_stage *stage, uint32_t index)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_table *table;

    for (size_t i = 0; i <= stage->slot_mask; i++) {
        if (stage->slots[i] == index) {
            stage->slots[i] = FASTPATH_NO_NODE;
        }
    }

    table = stage_find_table(stage, table_for(cache, index));
    ovs_assert(table);
    table_remove(cache, table, cache->rests[index].hash, index);
    if (table->trie) {
        table->mask = fastpath_trie_remove(
            table->trie, cache->nodes[index].mask, stage->context.ipv6);
    }
    if (!table->n_nodes) {
        count_trie(cache, NULL, fastpath_trie_size(table->trie));
        fastpath_trie_destroy(table->trie);
        *table = stage->tables[--stage->n_tables];
        cache->n_bytes -= sizeof *table;
        stage_fit_slots(cache, stage);
    }
    count_needs(stage, &cache->nodes[index], -1);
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

/* Returns the node in 'stage' that 'key' and 'md' match, or else
 * FASTPATH_NO_NODE. */
uint32_t
fastpath_stage_search(struct fastpath_cache *cache,
                      struct fastpath_stage *stage,
                      const struct fastpath_key *key,
                      struct fastpath_metadata md)
{
    bool ipv6 = stage->context.ipv6;

    for (size_t i = 0; i < stage->n_tables; i++) {
        struct fastpath_table *table = &stage->tables[i];
        uint32_t index = (table->trie
                          ? table_search_by_trie(cache, table, key, md, ipv6)
                          : table_search(cache, table, table->mask, key, md,
                                         ipv6));

        if (index != FASTPATH_NO_NODE) {
            stage->slots[key->f.dp_hash & stage->slot_mask] = index;
            return index;
        }
    }
    return FASTPATH_NO_NODE;
}
