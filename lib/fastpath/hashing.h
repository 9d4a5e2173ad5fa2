/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_HASHING_H
#define FASTPATH_HASHING_H 1

/* Runs the hash actions of a batch's walkers. */

#include "fastpath/walker.h"

static inline ALWAYS_INLINE void
set_hash(struct walker *walker, uint32_t dp_hash)
{
    walker->dp_hash = dp_hash;
    walker->key.f.dp_hash = dp_hash;
}

/* Returns the algorithm and the basis of the hash in 'action'. */
static inline ALWAYS_INLINE uint64_t
hash_of(const struct fastpath_action *action)
{
    return fastpath_load64(&action->hash_alg);
}
BUILD_ASSERT_DECL(offsetof(struct fastpath_action, hash_basis)
                  == offsetof(struct fastpath_action, hash_alg) + 4);

/* What the packets of a batch have had in common in their last pass. */
enum likeness {
    UNLIKE,
    SAME_HASH,                  /* The hash action. */
    SAME_NODE,
};

/* A word for each packet of a batch. */
union words {
    fastpath_u32x8 vectors[FASTPATH_BURST / FASTPATH_HASH_WIDTH];
    uint32_t words[FASTPATH_BURST];
};

/* Stores in '*hashes' what the hash in 'action' gives each of 'walkers'. */
static inline ALWAYS_INLINE void
hash_alike(struct walkers *walkers, const struct fastpath_action *action,
           bool ipv6, union words *hashes)
{
    bool has_teids = action->hash_alg == SPILLWAY_HASH_TUNNEL;
    size_t n = walkers->n;
    union words teids;

    for (; n % FASTPATH_HASH_WIDTH; n++) {
        walkers->at[n] = walkers->at[0];
    }

    /* A vector load stalls on words that have only just been stored. */
    for (size_t i = 0; has_teids && i < n; i++) {
        const struct walker *walker = walkers->at[i];

        teids.words[i] = fastpath_teid(&walker->key, &walker->frame, ipv6);
    }
    for (size_t i = 0; i * FASTPATH_HASH_WIDTH < n; i++) {
        struct walker *const *at = &walkers->at[i * FASTPATH_HASH_WIDTH];
        const struct fastpath_key *keys[FASTPATH_HASH_WIDTH];
        fastpath_u32x8 teid = { 0 };

        FASTPATH_UNROLL
        for (size_t j = 0; j < FASTPATH_HASH_WIDTH; j++) {
            keys[j] = &at[j]->key;
        }
        if (has_teids) {
            teid = teids.vectors[i];
        }
        fastpath_hash_vector(keys, &teid, ipv6, action->hash_alg,
                             action->hash_basis, &hashes->vectors[i]);
    }
}

/* Runs the hash action, if any, of the last pass of 'walker'. */
static inline ALWAYS_INLINE void
hash_one(struct walker *walker, bool ipv6, bool stateful)
{
    const struct fastpath_action *action = walker->action;

    if (action->hash_alg != FASTPATH_NO_HASH) {
        if (stateful
            && fastpath_hash_reads_rss(action->hash_alg, action->hash_basis)) {
            /* The device's hash is not in the key. */
            walker->tracking->total.records = false;
            walker_keep_rss(walker, ipv6);
        }
        set_hash(walker, fastpath_hash(walker->packet, &walker->key,
                                       &walker->frame, ipv6, action->hash_alg,
                                       action->hash_basis));
    }
}

static inline ALWAYS_INLINE bool
can_hash_alike(const struct walkers *walkers, enum likeness likeness)
{
    return (likeness != UNLIKE && walkers->n > 2
            && fastpath_hash_has_vector(walkers->at[0]->action->hash_alg));
}

#endif /* fastpath/hashing.h */
