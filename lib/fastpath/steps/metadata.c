/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Gives rewritten packets the metadata that their exits need. */

#include <config.h>
#include "fastpath/steps/steps.h"

#include "fastpath/batch/handoff.h"

/* Gives an RSS hash to the packets of 'list' whose exits need one. */
static inline ALWAYS_INLINE void
set_rss_hashes(const struct pipeline *p, const struct packet_list *list,
               bool ipv6)
{
    if (OVS_LIKELY(!p->fp->need_rss
                   && !(p->exits->traits & FASTPATH_EXIT_RSS))) {
        return;
    }
    FOR_EACH_CTX (ctx, list) {
        /* A translated packet has one by now. */
        if (p->fp->need_rss
            || ctx->action->exit->id.traits & FASTPATH_EXIT_RSS) {
            fastpath_hash_rss(ctx->packet, &ctx->key, ipv6);
        }
    }
}

/* Leaves in the packets of 'list' what the stock parser would, where that
 * is needed: by stock's actions, by a tunnel, or for an offload. */
static inline ALWAYS_INLINE void
prepare_for_stock(const struct pipeline *p, const struct packet_list *list,
                  bool ipv6, bool stateful)
{
    FOR_EACH_CTX (ctx, list) {
        const struct fastpath_exit_id *id = &ctx->action->exit->id;

        if (id->traits & FASTPATH_EXIT_PARSED || p->has_offloads) {
            fastpath_mark_parsed(ctx->packet, &ctx->frame,
                                 &ctx->key.f, ipv6);
        }
        if (id->tail) {
            const struct tracking *t = stateful ? ctx->tracking : NULL;

            fastpath_set_metadata(&ctx->packet->md, &id->tail->context,
                                  t ? &t->fields : NULL, p->tracker,
                                  t ? t->entry : 0, ctx->dp_hash);
        }
    }
}

static inline ALWAYS_INLINE void
metadata(struct pipeline *p, const struct packet_list *list, bool ipv6,
         bool stateful)
{
    set_rss_hashes(p, list, ipv6);
    if (p->exits->traits & FASTPATH_EXIT_PARSED || p->has_offloads) {
        prepare_for_stock(p, list, ipv6, stateful);
    }
}

void
VARIANT(metadata)(struct pipeline *p, const struct packet_list *list)
{
    SPECIALIZE(metadata, p->stateful, p, list);
}
