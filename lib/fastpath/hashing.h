/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_HASHING_H
#define FASTPATH_HASHING_H 1

/* Runs the hash actions of a batch's packet contexts. */

#include "fastpath/batch/context.h"

static inline ALWAYS_INLINE void
set_hash(struct packet_ctx *ctx, uint32_t dp_hash)
{
    ctx->dp_hash = dp_hash;
    ctx->key.f.dp_hash = dp_hash;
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

/* Stores in '*hashes' what the hash in 'action' gives each of 'list'. */
static inline ALWAYS_INLINE void
hash_alike(struct packet_list *list, const struct fastpath_action *action,
           bool ipv6, union words *hashes)
{
    bool has_teids = action->hash_alg == SPILLWAY_HASH_TUNNEL;
    size_t n = list->n;
    union words teids;

    for (; n % FASTPATH_HASH_WIDTH; n++) {
        list->at[n] = list->at[0];
    }

    /* A vector load stalls on words that have only just been stored. */
    for (size_t i = 0; has_teids && i < n; i++) {
        const struct packet_ctx *ctx = list->at[i];

        teids.words[i] = fastpath_teid(&ctx->key, &ctx->frame, ipv6);
    }
    for (size_t i = 0; i * FASTPATH_HASH_WIDTH < n; i++) {
        struct packet_ctx *const *at = &list->at[i * FASTPATH_HASH_WIDTH];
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

/* Runs the hash action, if any, of the last pass of 'ctx'. */
static inline ALWAYS_INLINE void
hash_one(struct packet_ctx *ctx, bool ipv6, bool stateful)
{
    const struct fastpath_action *action = ctx->action;

    if (action->hash_alg != FASTPATH_NO_HASH) {
        if (stateful
            && fastpath_hash_reads_rss(action->hash_alg, action->hash_basis)) {
            /* The device's hash is not in the key. */
            ctx->tracking->total.records = false;
            ctx_keep_rss(ctx, ipv6);
        }
        set_hash(ctx, fastpath_hash(ctx->packet, &ctx->key,
                                    &ctx->frame, ipv6, action->hash_alg,
                                    action->hash_basis));
    }
}

static inline ALWAYS_INLINE bool
can_hash_alike(const struct packet_list *list, enum likeness likeness)
{
    return (likeness != UNLIKE && list->n > 2
            && fastpath_hash_has_vector(list->at[0]->action->hash_alg));
}

#endif /* fastpath/hashing.h */
