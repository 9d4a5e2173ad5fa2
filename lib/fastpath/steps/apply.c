/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Takes packets through one pass: applies the actions of a megaflow or of a
 * bucket to their keys, and notes what to credit. */

#include <config.h>
#include "fastpath/steps/steps.h"

#include "fastpath/batch/miss.h"

static inline ALWAYS_INLINE void
apply_action(struct pipeline *p, struct packet_ctx *ctx, int pass,
             const struct fastpath_action *action, union fastpath_next next,
             struct ends *to, bool ipv6, bool stateful)
{
    if (OVS_UNLIKELY(!ctx_can_take(ctx, action, ipv6, stateful))) {
        fastpath_refuse(p, ctx, pass, action);
        return;
    }

    ctx_take(ctx, action, ipv6, stateful);
    ctx->n_passes = pass + 1;
    ctx_go_on(ctx, action, next, to, stateful);
}

static inline ALWAYS_INLINE void
apply(struct pipeline *p, const struct packet_list *list, int pass,
      struct pass_lists *lists, bool buckets, bool ipv6, bool stateful)
{
    const struct fastpath_cache *cache = p->fp->cache;
    const bool guarded = stateful || p->guarded;
    struct ends to = ends_of(lists);

    FOR_EACH_CTX (ctx, list) {
        if (buckets) {
            const struct fastpath_bucket *bucket
                = pick_bucket(ctx->action->select, ctx->next.stats,
                              ctx->dp_hash, &ctx->credits[pass]);

            if (stateful) {
                ctx->tracking->walk.passes[pass].bucket = bucket;
            }
            apply_action(p, ctx, pass, bucket->action,
                         (union fastpath_next) { bucket->next }, &to, ipv6,
                         stateful);
        } else {
            const struct fastpath_node *node = ctx->node;

            if (OVS_LIKELY(ctx_matches(ctx, cache, node, ipv6, guarded))
                || (node = fastpath_resolve(p, ctx, pass))) {
                OVS_PREFETCH_WRITE(node->stats);
                ctx->credits[pass] = credit_for(node);
                if (stateful) {
                    ctx->tracking->walk.passes[pass].node = node;
                }
                apply_action(p, ctx, pass, node->action, node->next, &to, ipv6,
                             stateful);
            }
        }
    }
    set_ends(lists, &to);
}

/* For packets whose nodes have been guessed.  Adds to 'lists' those that need
 * more. */
void
VARIANT(apply_nodes)(struct pipeline *p, const struct packet_list *list,
                     int pass, struct pass_lists *lists)
{
    SPECIALIZE(apply, p->stateful, p, list, pass, lists, false);
}

/* Likewise, for hashed packets that have come to a select action. */
void
VARIANT(apply_buckets)(struct pipeline *p, const struct packet_list *list,
                       int pass, struct pass_lists *lists)
{
    SPECIALIZE(apply, p->stateful, p, list, pass, lists, true);
}
