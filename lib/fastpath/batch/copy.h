/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_COPY_H
#define FASTPATH_BATCH_COPY_H 1

/* The steps of a walk other than ct: meters, and copies for mirrors, floods
 * and samples.
 *
 * A packet may miss after such a step, and stock then takes it again.  So a
 * copy is only noted, with the key that the packet has at that point, and is
 * made when the walk is sure to hit.  A meter is charged at once, since its
 * verdict decides what follows, and refunded after a miss.
 *
 * The fast path only passes packets that a meter has room for.  The rest stop
 * at the meter's tail, so each drop is stock's own. */

#include "fastpath/batch/context.h"
#include "random.h"

/* Packets that would need more of either stop at the step's tail. */
#define MAX_SIDE_ACTIONS (8 * FASTPATH_BURST)

struct side_actions {
    struct side_copy {
        struct fastpath_key key;
        union fastpath_ct_fields fields;
        struct packet_ctx *ctx;
        const struct fastpath_copy *spec;
        uint32_t dp_hash;
        bool translated;
    } copies[MAX_SIDE_ACTIONS];

    struct side_charge {
        struct dp_meter *meter;
        uint32_t ctx_bit;
        uint32_t n_bytes;
    } charges[MAX_SIDE_ACTIONS];
};

/* meter.c. */
size_t fastpath_charge(struct pipeline *, struct packet_ctx *const[], size_t n,
                       bool ipv6);
void fastpath_refund_misses(const struct pipeline *);

/* copy.c. */
bool fastpath_action_is_copy(const struct nlattr *);
struct fastpath_tail *fastpath_copy_compile(const struct fastpath_tail *,
                                            struct fastpath_copy *);
struct dp_packet *fastpath_copy_make(const struct side_copy *);
bool fastpath_copies_are_alike(const struct pipeline *,
                               const struct packet_list *);
void fastpath_copies_send(struct pipeline *, const struct packet_list *);

/* Returns false if there is no room to note a copy for 'ctx'. */
static inline ALWAYS_INLINE bool
note_copy(struct pipeline *p, struct packet_ctx *ctx, bool ipv6)
{
    const struct fastpath_copy *spec = &ctx->action->copy;
    struct side_copy *copy;

    if (OVS_UNLIKELY(p->n_copies == MAX_SIDE_ACTIONS
                     || !ctx_can_step(ctx, ipv6))) {
        return false;
    } else if (spec->type == OVS_ACTION_ATTR_SAMPLE
               && random_uint32() >= spec->odds) {
        return true;
    }

    copy = &p->fp->sides->copies[p->n_copies++];
    copy->key.f = ctx->key.f;
    if (ipv6) {
        copy->key.a6 = ctx->key.a6;
    }
    if (spec->tail->context.flags & FASTPATH_TRACKED) {
        copy->fields = ctx->tracking->fields;
    }
    copy->ctx = ctx;
    copy->spec = spec;
    copy->dp_hash = ctx->dp_hash;
    copy->translated = ctx->tracking->total.translated;
    return true;
}

/* Takes 'list' through steps until all that are left in it are at a ct
 * action.  Adds to 'onward' those that need another pass. */
static inline ALWAYS_INLINE void
take_side_actions(struct pipeline *p, struct packet_list *list,
                  struct packet_list *onward, bool ipv6)
{
    struct list_ends ends = { .onward = &onward->at[onward->n] };
    size_t n_at_ct;

    do {
        size_t n_charged = 0;

        ends.again = list->at;
        n_at_ct = 0;
        for (size_t i = 0; i < list->n; i++) {
            struct packet_ctx *ctx = list->at[i];
            const struct fastpath_action *action = ctx->action;

            if (action->step == FASTPATH_STEP_CT) {
                *ends.again++ = ctx;
                n_at_ct++;
                continue;
            } else if (action->step == FASTPATH_STEP_COPY) {
                if (!note_copy(p, ctx, ipv6)) {
                    continue;
                }
            } else {
                if (!n_charged) {
                    n_charged = fastpath_charge(p, &list->at[i],
                                                list->n - i, ipv6);
                }
                if (!n_charged) {
                    continue;
                }
                n_charged--;
            }

            /* A shortcut would skip this step. */
            ctx->tracking->total.records = false;
            ctx_take(ctx, action->then, ipv6, true);
            ctx_advance(ctx, &ends);
        }
        list->n = ends.again - list->at;
    } while (list->n > n_at_ct);
    onward->n = ends.onward - onward->at;
}

#endif /* fastpath/batch/copy.h */
