/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_GUARD_H
#define FASTPATH_COMPILE_GUARD_H 1

/* The part of a megaflow's match that is about conntrack or a tunnel.
 *
 * Those fields are wide, but a megaflow looks at few of them.  So they stay
 * out of the key, and a guard lists the words that matter. */

#include "fastpath/compile/action.h"

/* Where a packet has those fields. */
struct fastpath_metadata {
    const union conn_fields *ct;
    struct dp_packet *packet;           /* For its tunnel. */
};

struct fastpath_guard {
    const struct fastpath_guard *shape; /* The same with no values. */

    /* Of conntrack's first word, which is all that most guards look at. */
    uint64_t mask, value;

    uint32_t n_ct_words;                /* The rest are of the tunnel. */
    uint32_t n_words;
    struct fastpath_guard_word {
        uint64_t offset;                /* In bytes. */
        uint64_t mask;
        uint64_t value;
    } words[];
};

void fastpath_guard_copy_fields(struct flow *, struct fastpath_metadata,
                                const struct fastpath_context *);
struct fastpath_guard *fastpath_guard_create(const struct flow *masks,
                                             struct fastpath_metadata,
                                             const struct fastpath_context *,
                                             bool *exact);
struct fastpath_guard *fastpath_guard_add_word(
    struct fastpath_guard *, const struct fastpath_guard_word *);
struct fastpath_guard *fastpath_guard_shape(const struct fastpath_guard *);

static inline size_t
fastpath_guard_size(const struct fastpath_guard *guard)
{
    return sizeof *guard + guard->n_words * sizeof *guard->words;
}

static inline ALWAYS_INLINE uint64_t
fastpath_guard_read(const struct fastpath_guard_word *w, const void *fields)
{
    return fastpath_load64((const char *) fields + w->offset) & w->mask;
}

/* A null 'guard' always holds. */
static inline ALWAYS_INLINE bool
fastpath_guard_holds(const struct fastpath_guard *guard,
                     struct fastpath_metadata md)
{
    const struct fastpath_guard_word *w;
    uint64_t diff;

    if (!guard) {
        return true;
    }

    diff = (md.ct->words[0] & guard->mask) ^ guard->value;
    for (w = guard->words; w < &guard->words[guard->n_ct_words]; w++) {
        diff |= fastpath_guard_read(w, md.ct) ^ w->value;
    }
    for (; w < &guard->words[guard->n_words]; w++) {
        diff |= fastpath_guard_read(w, &md.packet->md.tunnel) ^ w->value;
    }
    return !diff;
}

/* Returns a hash of what 'guard' looks at in 'md'.  'secret' must be odd. */
static inline ALWAYS_INLINE uint64_t
fastpath_guard_hash(const struct fastpath_guard *guard,
                    struct fastpath_metadata md, uint64_t secret)
{
    uint64_t hash = (md.ct->words[0] & guard->mask) * secret;

    for (size_t i = 0; i < guard->n_words; i++) {
        const void *fields = (i < guard->n_ct_words ? (const void *) md.ct
                              : &md.packet->md.tunnel);

        hash ^= hash >> 32;
        hash = (hash ^ fastpath_guard_read(&guard->words[i], fields)) * secret;
    }
    return hash;
}

#endif /* fastpath/compile/guard.h */
