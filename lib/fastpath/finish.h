/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_FINISH_H
#define FASTPATH_FINISH_H 1

/* The last step of the packet loop, which is the only one to change anything.
 * It is a header so that it is compiled for each vector unit. */

#include "fastpath/batch/copy.h"
#include "fastpath/express.h"
#include "fastpath/batch/handoff.h"
#include "fastpath/verify.h"
#include "fastpath/batch/context.h"
#include "fastpath/batch/windows.h"

static inline ALWAYS_INLINE void
credit_megaflows(struct pipeline *p, const struct packet_list *list, bool ipv6,
                 bool stateful)
{
    long long int now = p->fp->pmd->ctx.now / 1000;
    size_t n_passes = 0, n_cts = 0;

    /* The packets of a train are credited to its megaflow all at once. */
    uintptr_t train = (p->entry->stages[ipv6]->in_trains
                       ? list->at[0]->credits[0] : 0);
    uint32_t train_packets = 0, train_bytes = 0;
    uint16_t train_flags = 0;

    FOR_EACH_CTX (ctx, list) {
        const uintptr_t *credit = ctx->credits;
        const uintptr_t *end = credit + ctx->n_passes;
        uint16_t tcp_flags = TCP_FLAGS(ctx->key.f.tcp_flags);
        uint32_t size = ctx->frame.untagged_size;

        n_passes += ctx->n_passes;
        n_cts += stateful ? ctx->tracking->total.n_cts : 0;
        if (*credit == train) {
            train_packets++;
            train_bytes += size;
            train_flags |= tcp_flags;
            credit++;
        }
        for (; credit < end; credit++) {
            flow_stats_add(credit_stats(*credit), 1,
                           size + credit_tag_size(*credit), tcp_flags,
                           now);
        }
    }
    if (train) {
        train_bytes += train_packets * credit_tag_size(train);
        flow_stats_add(credit_stats(train), train_packets, train_bytes,
                       train_flags, now);
    }
    spillway_counter_add(&p->fp->stats.passes, n_passes);
    if (stateful) {
        spillway_counter_add(&p->fp->stats.tracked, n_cts);
    }
}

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
prepare_for_exits(const struct pipeline *p, const struct packet_list *list,
                  bool ipv6, bool stateful)
{
    set_rss_hashes(p, list, ipv6);
    if (OVS_UNLIKELY(p->exits->traits & FASTPATH_EXIT_PARSED
                     || p->has_offloads)) {
        prepare_for_stock(p, list, ipv6, stateful);
    }
}

static inline ALWAYS_INLINE void
finish_list(struct pipeline *p, const struct packet_list *list, bool ipv6,
            bool stateful)
{
    credit_megaflows(p, list, ipv6, stateful);
    if (stateful && p->n_copies) {
        fastpath_copies_send(p, list);
    }
    FOR_EACH_CTX (ctx, list) {
        ctx_leave(p, ctx, ctx->action->exit, ipv6, stateful);
    }
    prepare_for_exits(p, list, ipv6, stateful);
}

/* Moves the TCP windows that 'ctx' has touched, or else makes it a miss.
 * Returns true if it is still a hit. */
static inline ALWAYS_INLINE bool
settle(struct pipeline *p, const struct packet_ctx *ctx, bool ipv6,
       struct conn_snapshots *snapshots)
{
    const struct tracking *t = ctx->tracking;

    if (OVS_UNLIKELY(p->misses && p->misses & ctx_bit(p, ctx))) {
        return false;
    } else if (t->total.n_touches) {
        struct conn_tcp_segment segment = read_segment(&ctx->frame, ipv6);

        if (OVS_UNLIKELY(snapshots
                         ? !fastpath_move_windows(&p->tracker, t, &segment,
                                                  snapshots)
                         : !move_windows(&p->tracker, t, &segment))) {
            fastpath_miss_late(p, ctx, FASTPATH_MISS_WINDOW);
            return false;
        }
    }
    return true;
}

static inline void
describe_walk(const struct packet_ctx *ctx, struct fastpath_outcome *outcome)
{
    const struct fastpath_exit_id *id = &ctx->action->exit->id;

    outcome->exit = ctx->action->exit_spec;
    outcome->tail = id->tail ? id->tail : id->tunnel;
    outcome->is_tunnel = id->tunnel != NULL;
    outcome->n_passes = ctx->n_passes;
    for (size_t i = 0; i < ctx->n_passes; i++) {
        outcome->passes[i] = (struct fastpath_pass) {
            .stats = credit_stats(ctx->credits[i]),
            .size = (ctx->frame.untagged_size
                     + credit_tag_size(ctx->credits[i])),
            .tcp_flags = TCP_FLAGS(ctx->key.f.tcp_flags),
        };
    }
}

/* Like finish_list(), but also compares each packet with what the stock
 * path makes of a copy. */
static __attribute__((noinline)) void
finish_and_verify(struct pipeline *p, struct packet_ctx *ctx, bool ipv6)
{
    struct dp_packet *original = dp_packet_clone(ctx->packet);
    struct fastpath_outcome_copy copies[MAX_SIDE_ACTIONS];
    struct fastpath_outcome outcome = {
        .packet = ctx->packet,
        .copies = copies,
        .snapshots = ctx_snapshots(p, ctx),
        .n_cts = p->stateful ? ctx->tracking->total.n_cts : 0,
    };
    bool touches = p->stateful && ctx->tracking->total.n_touches;
    struct packet_list one = { .n = 1, .at = { ctx } };
    struct conn_tcp_segment segment;

    if (!(p->had_rss & ctx_bit(p, ctx))) {
        spillway_packet_forget_rss(original);
    }
    if (touches) {
        segment = read_segment(&ctx->frame, ipv6);
    }
    for (size_t i = 0; i < p->n_copies; i++) {
        const struct side_copy *side = &p->fp->sides->copies[i];

        if (side->ctx == ctx
            && side->spec->type != OVS_ACTION_ATTR_SAMPLE) {
            copies[outcome.n_copies++] = (struct fastpath_outcome_copy) {
                fastpath_copy_make(side), side->spec->tail };
        }
    }

    if (p->express[ipv6].applies) {
        express_finish(p, &one, p->express[ipv6].train, ipv6, true);
        prepare_for_exits(p, &one, ipv6, false);
    } else {
        finish_list(p, &one, ipv6, p->stateful);
    }
    describe_walk(ctx, &outcome);
    if (!fastpath_verify(p->fp, original, &p->entry->context, &outcome)
        && touches) {
        fastpath_move_windows(&p->tracker, ctx->tracking, &segment, NULL);
    }

    dp_packet_delete(original);
    for (size_t i = 0; i < outcome.n_copies; i++) {
        dp_packet_delete(copies[i].packet);
    }
}

static inline ALWAYS_INLINE void
finish_family(struct pipeline *p, bool ipv6, bool stateful)
{
    const struct express *express = &p->express[ipv6];
    struct packet_list *family = &p->families[ipv6];

    if (!family->n) {
        return;
    } else if (OVS_UNLIKELY(p->fp->mode == FASTPATH_VERIFY)) {
        FOR_EACH_CTX (ctx, family) {
            if (!stateful
                || settle(p, ctx, ipv6, ctx_snapshots(p, ctx))) {
                finish_and_verify(p, ctx, ipv6);
            }
        }
        return;
    } else if (!stateful && express->applies) {
        if (express->train) {
            express_finish(p, family, express->train, ipv6, false);
        } else {
            express_finish(p, family, NULL, ipv6, false);
        }
        prepare_for_exits(p, family, ipv6, false);
        return;
    }

    if (stateful && p->tracker.has_touches) {
        bool all_hit = true;

        FOR_EACH_CTX (ctx, family) {
            all_hit &= settle(p, ctx, ipv6, NULL);
        }
        if (OVS_UNLIKELY(!all_hit)) {
            fastpath_forget_misses(p);
        }
    }
    if (family->n) {
        finish_list(p, family, ipv6, stateful);
    }
}

#endif /* fastpath/finish.h */
