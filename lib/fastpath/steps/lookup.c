/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Guesses each packet's node, and fetches it.  The step that applies the node
 * checks the guess.
 *
 * A stage's slots are the cheapest guess.  They are right while a port's
 * packets keep to one megaflow, or to one for each hash value.  After a wrong
 * guess the stage is in doubt for a while, and its tables are asked. */

#include <config.h>
#include "fastpath/steps/steps.h"

/* Stores in 'lengths' the guess of 'trie' for each of 'list'. */
static inline ALWAYS_INLINE void
lookup_lengths(const struct fastpath_trie *trie,
               const struct packet_list *list, uint32_t lengths[], bool ipv6)
{
    uint32_t highest = 0;

    for (size_t i = 0; i < list->n; i++) {
        const uint8_t *dst = fastpath_destination(&list->at[i]->key, ipv6);
        uint32_t entry = trie->blocks[TRIE_ROOT][dst[0]];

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
             bool guarded)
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
            ipv6, guarded ? copy.shape : NULL,
            ctx_metadata(ctx, guarded));
        OVS_PREFETCH(&copy.cells[words[i] & copy.cell_mask]);
    }
    for (size_t i = 0; i < n; i++) {
        uint32_t index = fastpath_table_probe(&copy, words[i]);
        struct packet_ctx *ctx = in->at[i];

        ctx->node = &nodes[index];
        fastpath_node_prefetch(cache, &nodes[index], ipv6 || guarded);
        if (OVS_UNLIKELY(index == FASTPATH_NO_NODE)) {
            out->at[n_out++] = ctx;
        }
    }
    table->n_hits += n - n_out;
    out->n = n_out;
}

static inline ALWAYS_INLINE const struct fastpath_node *
slot_node(const struct fastpath_cache *cache,
          const struct fastpath_stage *stage, const struct packet_ctx *ctx)
{
    return &cache->nodes[stage->slots[ctx->key.f.dp_hash & stage->slot_mask]];
}

/* All of 'list' are at one stage, which may be large.  So this takes them
 * through each part of the lookup together, and the waits for memory
 * overlap. */
static inline ALWAYS_INLINE void
lookup_first(struct pipeline *p, const struct packet_list *list, bool ipv6,
             bool guarded)
{
    const struct fastpath_cache *cache = p->fp->cache;
    struct fastpath_stage *stage = p->entry->stages[ipv6];
    const struct packet_list *in = list;
    struct packet_list rest;

    if (stage->doubt && stage->n_tables) {
        for (size_t i = 0; i < stage->n_tables && in->n; i++, in = &rest) {
            lookup_table(cache, &stage->tables[i], in, &rest, ipv6, guarded);
        }
        if (stage->slot_mask
            || list->at[0]->node == list->at[list->n - 1]->node) {
            stage->doubt -= MIN(stage->doubt, list->n);
        }
    } else if (stage->slot_mask) {
        FOR_EACH_CTX (ctx, list) {
            ctx->node = slot_node(cache, stage, ctx);
        }
    } else {
        const struct fastpath_node *node = &cache->nodes[stage->slots[0]];

        FOR_EACH_CTX (ctx, list) {
            ctx->node = node;
        }
    }
}

static inline ALWAYS_INLINE void
lookup_next(struct pipeline *p, const struct packet_list *list, bool ipv6,
            bool guarded)
{
    const struct fastpath_cache *cache = p->fp->cache;

    FOR_EACH_CTX (ctx, list) {
        struct fastpath_stage *stage = ctx->next.stage;

        if (OVS_LIKELY(!stage->doubt)) {
            ctx->node = slot_node(cache, stage, ctx);
        } else {
            ctx->node = &cache->nodes[fastpath_stage_probe(
                cache, stage, &ctx->key, ipv6, guarded,
                ctx_metadata(ctx, guarded))];
            stage->doubt--;
        }
        fastpath_node_prefetch(cache, ctx->node, ipv6 || guarded);
    }
}

/* For packets that have just entered. */
void
VARIANT(lookup_first)(struct pipeline *p, const struct packet_list *list)
{
    SPECIALIZE(lookup_first, p->guarded, p, list);
}

/* For packets that recirculate. */
void
VARIANT(lookup_next)(struct pipeline *p, const struct packet_list *list)
{
    SPECIALIZE(lookup_next, p->guarded, p, list);
}
