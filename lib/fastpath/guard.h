/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_GUARD_H
#define FASTPATH_GUARD_H 1

/* The part of a megaflow's match that is about conntrack or a tunnel.
 *
 * Those fields are wide, but a megaflow looks at few of them and compiled
 * actions change none.  So they stay out of the key, and are compared where
 * they are, in the packet's metadata. */

#include "fastpath/action.h"

struct fastpath_guard {
    uint64_t n_words;
    struct fastpath_guard_word {
        uint64_t offset;        /* In bytes, into 'struct pkt_metadata'. */
        uint64_t mask;
        uint64_t value;
    } words[];
};

void fastpath_guard_copy_fields(struct flow *, struct dp_packet *,
                                const struct fastpath_context *);
struct fastpath_guard *fastpath_guard_create(const struct flow *masks,
                                             const struct pkt_metadata *,
                                             const struct fastpath_context *,
                                             bool *exact);

static inline size_t
fastpath_guard_size(const struct fastpath_guard *guard)
{
    return sizeof *guard + guard->n_words * sizeof *guard->words;
}

/* A null 'guard' always holds. */
static inline ALWAYS_INLINE bool
fastpath_guard_holds(const struct fastpath_guard *guard,
                     const struct pkt_metadata *md)
{
    uint64_t diff = 0;

    for (size_t i = 0; guard && i < guard->n_words; i++) {
        const struct fastpath_guard_word *w = &guard->words[i];
        uint64_t word;

        memcpy(&word, (const char *) md + w->offset, sizeof word);
        diff |= (word & w->mask) ^ w->value;
    }
    return !diff;
}

#endif /* fastpath/guard.h */
