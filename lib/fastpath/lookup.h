/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_LOOKUP_H
#define FASTPATH_LOOKUP_H 1

/* Looks up a batch in one large stage, a step at a time, so that the waits for
 * memory overlap.  It is a header so that it is compiled for each vector
 * unit. */

#include "fastpath/batch/context.h"

/* Stores in 'lengths' the guess of 'trie' for each of 'list'. */
static inline ALWAYS_INLINE void
lookup_lengths(const struct fastpath_trie *trie,
               const struct packet_list *list, uint32_t lengths[], bool ipv6)
{
    uint32_t highest = 0;

    for (size_t i = 0; i < list->n; i++) {
        const uint8_t *dst = fastpath_destination(&list->at[i]->key, ipv6);
        uint32_t entry = trie->blocks[0][dst[0]];

        entry = fastpath_trie_step(trie, entry, dst[1]);
        lengths[i] = fastpath_trie_step(trie, entry, dst[2]);
        highest = MAX(highest, lengths[i]);
    }
    for (size_t level = 3; !fastpath_trie_is_leaf(highest); level++) {
        highest = 0;
        for (size_t i = 0; i < list->n; i++) {
            lengths[i] = fastpath_trie_step(
                trie, lengths[i],
                fastpath_destination(&list->at[i]->key, ipv6)[level]);
            highest = MAX(highest, lengths[i]);
        }
    }
}

/* Guesses in 'table' the node of each of 'in'.  Stores in 'out', which may be
 * 'in', those that have none. */
static inline ALWAYS_INLINE void
lookup_table(const struct fastpath_cache *cache, struct fastpath_table *table,
             const struct packet_list *in, struct packet_list *out, bool ipv6,
             bool stateful)
{
    const struct fastpath_trie *trie = table->trie;
    const struct fastpath_node *nodes = cache->nodes;
    const struct fastpath_table copy = *table;
    uint32_t words[FASTPATH_BURST];
    size_t n = in->n, n_out = 0;

    if (trie) {
        lookup_lengths(trie, in, words, ipv6);
    }
    for (size_t i = 0; i < n; i++) {
        const struct packet_ctx *ctx = in->at[i];

        words[i] = fastpath_table_hash(
            cache, &ctx->key, trie ? trie->masks[words[i]] : copy.mask,
            ipv6, stateful ? copy.shape : NULL,
            ctx_metadata(ctx, stateful));
        OVS_PREFETCH(&copy.cells[words[i] & copy.cell_mask]);
    }
    for (size_t i = 0; i < n; i++) {
        uint32_t index = fastpath_table_probe(&copy, words[i]);
        struct packet_ctx *ctx = in->at[i];

        ctx->node = &nodes[index];
        fastpath_node_prefetch(cache, &nodes[index], ipv6 || stateful);
        if (OVS_UNLIKELY(index == FASTPATH_NO_NODE)) {
            out->at[n_out++] = ctx;
        }
    }
    table->n_hits += n - n_out;
    out->n = n_out;
}

/* Guesses in 'stage', which has some table, the node of each of 'list'. */
static inline ALWAYS_INLINE void
lookup_stage(const struct fastpath_cache *cache, struct fastpath_stage *stage,
             const struct packet_list *list, bool ipv6, bool stateful)
{
    struct packet_list rest;

    for (size_t i = 0; i < stage->n_tables && list->n; i++) {
        lookup_table(cache, &stage->tables[i], list, &rest, ipv6, stateful);
        list = &rest;
    }
}

#endif /* fastpath/lookup.h */
