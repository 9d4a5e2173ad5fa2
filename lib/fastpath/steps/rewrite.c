/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Writes each key back into its packet, and adds the packet to its exit. */

#include <config.h>
#include "fastpath/steps/steps.h"

static inline ALWAYS_INLINE void
rewrite(struct pipeline *p, const struct packet_list *list, bool ipv6,
        bool stateful)
{
    FOR_EACH_CTX (ctx, list) {
        const struct fastpath_action *action = ctx->action;

        if (stateful && ctx->tracking->total.translated) {
            if (p->fp->need_rss
                || action->exit->id.traits & FASTPATH_EXIT_RSS) {
                ctx_keep_rss(ctx, ipv6);
            }
            fastpath_rewrite_tuple(ctx->packet, &ctx->frame, &ctx->key, ipv6);
        }
        ctx_leave(p, ctx, action, ipv6);
    }
}

void
VARIANT(rewrite)(struct pipeline *p, const struct packet_list *list)
{
    SPECIALIZE(rewrite, p->stateful, p, list);
}
