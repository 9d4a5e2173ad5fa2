/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Runs the hash actions, for eight packets at once if they have the same. */

#include <config.h>
#include "fastpath/steps/steps.h"

static inline ALWAYS_INLINE void
set_hash(struct packet_ctx *ctx, uint32_t dp_hash)
{
    ctx->dp_hash = dp_hash;
    ctx->key.f.dp_hash = dp_hash;
}

static inline ALWAYS_INLINE uint32_t
hash_one(struct packet_ctx *ctx, const struct fastpath_action *action,
         bool ipv6, bool stateful)
{
    if (stateful
        && fastpath_hash_reads_rss(action->hash_alg, action->hash_basis)) {
        ctx_keep_rss(ctx, ipv6);
    }
    return fastpath_hash(ctx->packet, &ctx->key, &ctx->frame, ipv6,
                         action->hash_alg, action->hash_basis);
}

static inline ALWAYS_INLINE void
hash_alike(struct packet_list *list, const struct fastpath_action *action,
           bool ipv6, union hashes *hashes)
{
    bool has_teids = action->hash_alg == SPILLWAY_HASH_TUNNEL;
    size_t n = list->n;
    union hashes teids;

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

static inline ALWAYS_INLINE void
hash_by(struct pipeline *p OVS_UNUSED, struct packet_list *list,
        const struct fastpath_action *action, union hashes *hashes, bool ipv6,
        bool stateful)
{
    if (list->n > 2 && fastpath_hash_has_vector(action->hash_alg)) {
        hash_alike(list, action, ipv6, hashes);
        return;
    }
    for (size_t i = 0; i < list->n; i++) {
        hashes->words[i] = hash_one(list->at[i], action, ipv6, stateful);
    }
}

/* Stores in '*hashes' what the hash in 'action' gives each of 'list'. */
void
VARIANT(hash_by)(struct pipeline *p, struct packet_list *list,
                 const struct fastpath_action *action, union hashes *hashes)
{
    SPECIALIZE(hash_by, p->stateful, p, list, action, hashes);
}

/* Gives each of 'list' the dp_hash, if any, that its last action asks for. */
void
VARIANT(hash)(struct pipeline *p, struct packet_list *list)
{
    const struct fastpath_action *first = list->at[0]->action;
    union hashes hashes;
    uint64_t diff = 0;

    FOR_EACH_CTX (ctx, list) {
        diff |= hash_of(ctx->action) ^ hash_of(first);
    }
    if (diff) {
        FOR_EACH_CTX (ctx, list) {
            if (ctx->action->hash_alg != FASTPATH_NO_HASH) {
                set_hash(ctx, hash_one(ctx, ctx->action, p->ipv6,
                                       p->stateful));
            }
        }
    } else if (first->hash_alg != FASTPATH_NO_HASH) {
        const uint32_t *hash = hashes.words;

        VARIANT(hash_by)(p, list, first, &hashes);
        FOR_EACH_CTX (ctx, list) {
            set_hash(ctx, *hash++);
        }
    }
}
