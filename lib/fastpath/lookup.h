/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_LOOKUP_H
#define FASTPATH_LOOKUP_H 1

/* Looks up a batch in one large stage, a step at a time, so that the waits for
 * memory overlap.  It is a header so that it is compiled for each vector
 * unit. */

#include "fastpath/walker.h"

/* Stores in 'lengths' the guess of 'guide' for each of 'walkers'. */
static inline ALWAYS_INLINE void
lookup_lengths(const struct fastpath_guide *guide,
               const struct walkers *walkers, uint32_t lengths[], bool ipv6)
{
    uint32_t highest = 0;

    for (size_t i = 0; i < walkers->n; i++) {
        const uint8_t *dst = fastpath_destination(&walkers->at[i]->key, ipv6);
        uint32_t entry = guide->blocks[0][dst[0]];

        entry = fastpath_guide_step(guide, entry, dst[1]);
        lengths[i] = fastpath_guide_step(guide, entry, dst[2]);
        highest = MAX(highest, lengths[i]);
    }
    for (size_t level = 3; !fastpath_guide_is_leaf(highest); level++) {
        highest = 0;
        for (size_t i = 0; i < walkers->n; i++) {
            lengths[i] = fastpath_guide_step(
                guide, lengths[i],
                fastpath_destination(&walkers->at[i]->key, ipv6)[level]);
            highest = MAX(highest, lengths[i]);
        }
    }
}

/* Guesses in 'table' the node of each of 'in'.  Stores in 'out', which may be
 * 'in', those that have none. */
static inline ALWAYS_INLINE void
lookup_table(const struct fastpath_cache *cache, struct fastpath_table *table,
             const struct walkers *in, struct walkers *out, bool ipv6,
             bool stateful)
{
    const struct fastpath_guide *guide = table->guide;
    const struct fastpath_node *nodes = cache->nodes;
    const struct fastpath_table copy = *table;
    uint32_t words[FASTPATH_BURST];
    size_t n = in->n, n_out = 0;

    if (guide) {
        lookup_lengths(guide, in, words, ipv6);
    }
    for (size_t i = 0; i < n; i++) {
        const struct walker *walker = in->at[i];

        words[i] = fastpath_table_hash(
            cache, &walker->key, guide ? guide->masks[words[i]] : copy.mask,
            ipv6, stateful ? copy.shape : NULL,
            walker_metadata(walker, stateful));
        OVS_PREFETCH(&copy.buckets[words[i] & copy.bucket_mask]);
    }
    for (size_t i = 0; i < n; i++) {
        uint32_t index = fastpath_table_probe(&copy, words[i]);
        struct walker *walker = in->at[i];

        walker->node = &nodes[index];
        fastpath_node_prefetch(cache, &nodes[index], ipv6 || stateful);
        if (OVS_UNLIKELY(index == FASTPATH_NO_NODE)) {
            out->at[n_out++] = walker;
        }
    }
    table->n_hits += n - n_out;
    out->n = n_out;
}

/* Guesses in 'stage', which has some table, the node of each of 'walkers'. */
static inline ALWAYS_INLINE void
lookup_stage(const struct fastpath_cache *cache, struct fastpath_stage *stage,
             const struct walkers *walkers, bool ipv6, bool stateful)
{
    struct walkers rest;

    for (size_t i = 0; i < stage->n_tables && walkers->n; i++) {
        lookup_table(cache, &stage->tables[i], walkers, &rest, ipv6, stateful);
        walkers = &rest;
    }
}

#endif /* fastpath/lookup.h */
