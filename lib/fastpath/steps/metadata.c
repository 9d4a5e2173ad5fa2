/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Gives rewritten packets the metadata that their exits need. */

#include <config.h>
#include "fastpath/steps/steps.h"

#include "fastpath/batch/handoff.h"

/* Gives an RSS hash to the packets that need one.  Leaves in them what the
 * stock parser would, for stock's actions, a tunnel or an offload. */
static inline ALWAYS_INLINE void
metadata(struct pipeline *p, const struct packet_list *list, bool ipv6,
         bool stateful)
{
    const unsigned int always = ((p->fp->need_rss ? FASTPATH_EXIT_RSS : 0)
                                 | (p->has_offloads ? FASTPATH_EXIT_PARSED
                                                    : 0));

    FOR_EACH_CTX (ctx, list) {
        const struct fastpath_exit_id *id = &ctx->action->exit->id;
        unsigned int traits = id->traits | always;

        /* A translated packet has a hash by now. */
        if (traits & FASTPATH_EXIT_RSS) {
            fastpath_hash_rss(ctx->packet, &ctx->key, ipv6);
        }
        if (traits & FASTPATH_EXIT_PARSED) {
            fastpath_mark_parsed(ctx->packet, &ctx->frame, &ctx->key.f, ipv6);
        }
        if (id->tail) {
            const struct tracking *t = stateful ? ctx->tracking : NULL;

            fastpath_set_metadata(&ctx->packet->md, &id->tail->context,
                                  t ? &t->fields : NULL, p->tracker,
                                  t ? t->entry : 0, ctx->dp_hash);
        }
    }
}

void
VARIANT(metadata)(struct pipeline *p, const struct packet_list *list)
{
    SPECIALIZE(metadata, p->stateful, p, list);
}
