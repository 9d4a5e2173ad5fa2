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

struct ecmp_guard {
    uint64_t n_words;
    struct ecmp_guard_word {
        uint64_t offset;        /* In bytes, into 'struct pkt_metadata'. */
        uint64_t mask;
        uint64_t value;
    } words[];
};

void ecmp_guard_copy_fields(struct flow *, struct dp_packet *,
                            const struct ecmp_context *);
struct ecmp_guard *ecmp_guard_create(const struct flow *masks,
                                     const struct pkt_metadata *,
                                     const struct ecmp_context *, bool *exact);

static inline size_t
ecmp_guard_size(const struct ecmp_guard *guard)
{
    return sizeof *guard + guard->n_words * sizeof *guard->words;
}

/* A null 'guard' always holds. */
static inline ALWAYS_INLINE bool
ecmp_guard_holds(const struct ecmp_guard *guard, const struct pkt_metadata *md)
{
    uint64_t diff = 0;

    for (size_t i = 0; guard && i < guard->n_words; i++) {
        const struct ecmp_guard_word *w = &guard->words[i];
        uint64_t word;

        memcpy(&word, (const char *) md + w->offset, sizeof word);
        diff |= (word & w->mask) ^ w->value;
    }
    return !diff;
}

#endif /* fastpath/guard.h */
