/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Writes each key back into its packet, and adds the packet to its exit. */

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
                                  t ? &t->fields : NULL, t ? t->remembered : 0,
                                  ctx->dp_hash);
        }
    }
}

static inline ALWAYS_INLINE void
rewrite(struct pipeline *p, const struct packet_list *list, bool ipv6,
        bool stateful)
{
    FOR_EACH_CTX (ctx, list) {
        const struct fastpath_action *action = ctx->action;
        struct fastpath_exit *exit = action->exit;
        struct dp_packet *packet = ctx->packet;

        if (stateful && ctx->tracking->total.translated) {
            if (p->fp->need_rss || exit->id.traits & FASTPATH_EXIT_RSS) {
                ctx_keep_rss(ctx, ipv6);
            }
            fastpath_rewrite_tuple(packet, &ctx->frame, &ctx->key, ipv6);
        }

        /* This is all the metadata that sending a packet reads. */
        packet->md.skb_priority = action->skb_priority;
        fastpath_rewrite(packet, &ctx->frame, &ctx->key.f, ipv6);

        if (OVS_UNLIKELY(!exit->is_open)) {
            exit->is_open = true;
            p->exits->at[p->exits->n++] = exit;
            p->exits->traits |= exit->id.traits;
        }
        exit->packets[exit->n_packets++] = packet;
    }

    set_rss_hashes(p, list, ipv6);
    if (OVS_UNLIKELY(p->exits->traits & FASTPATH_EXIT_PARSED
                     || p->has_offloads)) {
        prepare_for_stock(p, list, ipv6, stateful);
    }
}

void
VARIANT(rewrite)(struct pipeline *p, const struct packet_list *list)
{
    SPECIALIZE(rewrite, p->stateful, p, list);
}
