/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Ends the walks of the packets that are only routed.
 *
 * Such a packet has one megaflow, and perhaps one bucket, which only rewrite
 * and send.  This does for it in one loop what apply.c would in two passes,
 * and so makes plain routing XX% faster. */

#include <config.h>
#include "fastpath/steps/steps.h"

/* Returns the first select action that is guessed for 'list', or null. */
static inline ALWAYS_INLINE const struct fastpath_action *
first_select(const struct packet_list *list)
{
    FOR_EACH_CTX (ctx, list) {
        const struct fastpath_action *action = ctx->node->action;

        if (action->select && action->route_ip_len) {
            return action;
        }
    }
    return NULL;
}

static inline ALWAYS_INLINE void
route_only(struct pipeline *p, struct packet_list *list,
           struct packet_list *rest, bool ipv6, bool guarded)
{
    const struct fastpath_action *hasher = first_select(list);
    const struct fastpath_cache *cache = p->fp->cache;
    uint64_t hash = hasher ? hash_of(hasher) : 0;
    size_t n = list->n, n_rest = 0;
    union hashes hashes;

    /* No action before a select action changes what its hash reads. */
    if (hasher) {
        VARIANT(hash_by)(p, list, hasher, &hashes);
    }
    for (size_t i = 0; i < n; i++) {
        struct packet_ctx *ctx = list->at[i];
        const struct fastpath_node *node = ctx->node;
        const struct fastpath_action *action = node->action;
        const struct fastpath_select *select = action->select;
        uintptr_t credit = credit_for(node), bucket_credit = 0;
        union fastpath_fields f = ctx->key.f;

        if (OVS_UNLIKELY(!ctx_matches(ctx, cache, node, ipv6, guarded))
            || OVS_UNLIKELY(ctx->frame.ip_len > action->route_ip_len)
            || OVS_UNLIKELY(select && hash_of(action) != hash)) {
            rest->at[n_rest++] = ctx;
            continue;
        }

        OVS_PREFETCH_WRITE(node->stats);
        fastpath_action_apply(action, &f);
        if (select) {
            /* There is then a hasher, and so a hash.
             * NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage) */
            action = pick_bucket(select, node->next.stats, hashes.words[i],
                                 &bucket_credit)->action;
            OVS_PREFETCH_WRITE(credit_stats(bucket_credit));
            fastpath_action_apply(action, &f);
        }
        ctx->key.f = f;
        ctx->action = action;
        ctx->n_passes = select ? 2 : 1;
        ctx->credits[0] = credit;
        ctx->credits[1] = bucket_credit;
    }
    rest->n = n_rest;
}

/* For packets whose first nodes have been guessed.  Stores in 'rest' those
 * that it leaves as they are. */
void
VARIANT(route_only)(struct pipeline *p, struct packet_list *list,
                    struct packet_list *rest)
{
    SPECIALIZE(route_only, p->guarded, p, list, rest);
}
