/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Makes shortcuts of finished walks, and leaves guesses of them. */

#include <config.h>
#include "fastpath/steps/steps.h"

/* Makes 'slot' the first alternative of 's', which may be null. */
static void
add_alternative(struct shortcut *s, uint16_t slot)
{
    size_t i = 0;

    if (s) {
        while (i < SHORTCUT_ALTERNATIVES - 1 && s->alternatives[i] != slot) {
            i++;
        }
        memmove(&s->alternatives[1], s->alternatives, i * sizeof slot);
        s->alternatives[0] = slot;
    }
}

static void
record(struct pipeline *p, const struct packet_ctx *ctx)
{
    struct shortcut_table *table = p->fp->shortcuts;
    const struct fastpath_cache *cache = p->fp->cache;
    const struct tracking *t = ctx->tracking;
    const struct shortcut_source source = {
        &t->walk, ctx->credits, p->tracker->all, ctx->n_passes, t->total.n_cts,
        t->total.looked_up, ctx->key.f.nw_proto, p->ipv6,
    };
    uint32_t entry = t->walk.entries[raw_ctz(t->total.counted)];
    struct conn_side *side = conn_side_at(source.all, entry);
    size_t node = t->walk.passes[0].node - cache->nodes;
    struct fastpath_stage *stage = cache->rests[node].stage;
    struct shortcut_hint hint = {
        .slot = shortcut_get(table, cache, &source, p->tracker->now),
        .zone = side->key.zone,
    };

    if (!hint.slot) {
        return;
    } else if (hint.slot != t->total.guess) {
        add_alternative(table->slots[t->total.guess], hint.slot);
    }
    atomic_store_relaxed(&side->shortcut,
                         ctx_stamp(ctx, table->slots[hint.slot]));
    stage->has_many_zones |= stage->hint.slot && stage->hint.zone != hint.zone;
    stage->max_connections = MAX(stage->max_connections,
                                 count_1bits(t->total.counted));
    stage->hint = table->hints[node] = hint;
}

/* A walk that has changed a connection is not like the next packet's, but for
 * that of a handshake's answer. */
void
VARIANT(record)(struct pipeline *p, const struct packet_list *list)
{
    const ovs_be16 syn_ack = htons(TCP_SYN | TCP_ACK);

    FOR_EACH_CTX (ctx, list) {
        const struct tracking_totals *total = &ctx->tracking->total;

        if (total->counted && !(p->misses & ctx_bit(p, ctx))
            && !ctx->action->hands_off
            && (!(p->changed & ctx_bit(p, ctx))
                || (ctx->key.f.tcp_flags & syn_ack) == syn_ack)) {
            if (!p->fp->shortcuts) {
                p->fp->shortcuts = xzalloc_cacheline(sizeof *p->fp->shortcuts);
            }
            record(p, ctx);
        }
    }
}
