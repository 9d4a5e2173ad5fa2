/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The ct action, for TCP and UDP.
 *
 * Unlike the other steps, this has its effect at once.  That is harmless for a
 * routine packet, as conntrack/track.h calls it, which can still miss and be
 * tracked again.  A packet that has changed a connection goes on from where it
 * is, by a tail if need be.  So it must be the first of its flow in the batch.
 * A later one stops at the tail that starts with the ct action, as does one
 * that needs a helper or may be dropped, and fastpath/batch/order.c then gives
 * it a walk of its own. */

#include <config.h>
#include "fastpath/steps/steps.h"

#include "conntrack/nat.h"
#include "fastpath/batch/miss.h"
#include "fastpath/batch/order.h"

/* After these walks of one batch, the tails take the rest of it in order. */
#define MAX_ROUNDS 3

/* Starts the lookup for 'ctx', or returns false if it is for the tail. */
static inline ALWAYS_INLINE bool
start(const struct conn_thread *tracker, const struct conn_finder *finder,
      struct packet_ctx *ctx, bool ipv6)
{
    const struct conn_action *action = &ctx->action->ct;
    struct tracking *t = ctx->tracking;
    uint8_t state;

    if (ctx->action->is_first_ct) {
        t->fields.words[0] = 0;
    }
    if (OVS_UNLIKELY(t->total.n_cts == FASTPATH_MAX_CTS
                     || !(t->total.is_intact || ctx_check(ctx, ipv6))
                     || !ctx->key.f.tp_src || !ctx->key.f.tp_dst
                     || !ctx_can_step(ctx, ipv6))) {
        return false;
    }

    state = conn_fields_state(&t->fields, action);
    t->is_cached = state && t->entry && !action->force;
    if (!t->is_cached) {
        conn_lookup_start(finder, key_hash(&ctx->key, action->zone, ipv6,
                                           &tracker->secret), &t->lookup);
    }
    return t->is_cached || !(state & CONN_STATE_NAT);
}

/* Fetches the connection of 'ctx', or what a commit will read. */
static inline ALWAYS_INLINE void
fetch(const struct conn_thread *tracker, const struct conn_finder *finder,
      struct packet_ctx *ctx, bool ipv6)
{
    const struct conn_action *action = &ctx->action->ct;
    struct conn_lookup *lookup = &ctx->tracking->lookup, next;
    struct conn_packet packet;
    struct conn_tuple reply;

    if (!ctx->tracking->is_cached) {
        conn_lookup_guess(finder, lookup, ipv6);
        if (!lookup->guess && action->range.has_address) {
            ctx_get_packet(ctx, action->zone, ipv6, &packet);
            conn_nat_prefer(tracker, &action->range, &packet.tuple, &reply);
            conn_lookup_start(finder, conn_tuple_hash(&reply, ipv6,
                                                      &tracker->secret),
                              &next);
        }
    }
}

/* For a packet that is not routine.  Returns false if it stops here. */
static __attribute__((noinline)) bool
change(struct pipeline *p, struct packet_ctx *ctx, struct conn_pass *pass)
{
    enum conn_outcome outcome;
    enum conn_refusal refusal;
    struct conn_packet packet;

    if (p->n_rounds >= MAX_ROUNDS || fastpath_earlier_of_flow(p, ctx)) {
        return false;
    }
    ctx_get_packet(ctx, pass->action->zone, p->ipv6, &packet);
    outcome = conn_track(p->tracker, pass, &packet, false, &refusal);
    if (outcome == CONN_DEFERRED_STRAY && !(p->changed & ctx_bit(p, ctx))) {
        fastpath_miss(p, ctx, FASTPATH_MISS_WINDOW);
    } else {
        p->changed |= ctx_bit(p, ctx);
    }
    return outcome == CONN_TRACKED;
}

/* Takes 'ctx' through its ct action, or returns false. */
static inline ALWAYS_INLINE bool
track(struct pipeline *p, struct packet_ctx *ctx, bool ipv6)
{
    struct conn_thread *tracker = p->tracker;
    struct tracking *t = ctx->tracking;
    struct conn_pass pass = { &ctx->action->ct, &t->fields, t->entry,
                              t->is_cached };
    uint8_t old = conn_fields_state(&t->fields, pass.action);
    size_t i = t->total.n_cts;
    struct conn_packet packet;

    ctx_get_packet(ctx, pass.action->zone, ipv6, &packet);
    if (!pass.is_cached) {
        pass.entry = conn_lookup_finish(tracker, &t->lookup, &packet.tuple,
                                        ipv6);
    }
    if (!conn_track_routine(tracker, &pass, &packet, ipv6)) {
        struct conn_pass copy = pass;

        if (!change(p, ctx, &copy)) {
            return false;
        }
        pass = copy;
    }

    t->walk.entries[i] = t->entry = pass.entry;
    t->walk.states[i] = t->fields.state;
    t->total.looked_up |= !pass.is_cached << i;
    t->total.counted |= (!pass.is_cached && pass.entry) << i;
    t->total.n_cts++;
    if (conn_pass_translates(tracker, &pass, old)) {
        conn_get_translation(tracker->all,
                             conn_side_at(tracker->all, pass.entry), ipv6,
                             &packet.tuple);
        key_set_tuple(&ctx->key, &packet.tuple, ipv6);
        t->total.translated = true;
    }
    return true;
}

static inline ALWAYS_INLINE void
conntrack(struct pipeline *p, struct pass_lists *lists, bool ipv6,
          bool verifies)
{
    const struct conn_thread *tracker = p->tracker;
    const struct conn_finder finder = conn_finder(tracker);
    struct packet_list *list = &lists->stopped;
    struct ends ends = ends_of(lists);
    size_t n = 0;

    FOR_EACH_CTX (ctx, list) {
        if (OVS_LIKELY(start(tracker, &finder, ctx, ipv6))) {
            list->at[n++] = ctx;
        } else {
            p->stopped |= ctx_bit(p, ctx);
        }
    }
    list->n = n;
    FOR_EACH_CTX (ctx, list) {
        fetch(tracker, &finder, ctx, ipv6);
    }

    ends.stopped = list->at;
    FOR_EACH_CTX (ctx, list) {
        struct tracking *t = ctx->tracking;

        if ((OVS_UNLIKELY(p->stopped)
             && p->stopped & fastpath_earlier_of_flow(p, ctx))
            || !track(p, ctx, ipv6)) {
            p->stopped |= ctx_bit(p, ctx);
            continue;
        } else if (verifies) {
            ctx_ct_results(p, ctx)[t->total.n_cts - 1] = t->fields;
        }
        ctx_take(ctx, ctx->action->then, ipv6, true);
        ctx_go_on(ctx, ctx->action->then, ctx->action->next, &ends, true);
    }
    set_ends(lists, &ends);
    p->n_lookups += n;
}

/* Takes the stopped packets in 'lists' through the ct actions that they are
 * at, and sorts them again. */
void
VARIANT(conntrack)(struct pipeline *p, struct pass_lists *lists)
{
    pipeline_open_tracker(p);
    SPECIALIZE(conntrack, p->fp->verifies, p, lists);
}
