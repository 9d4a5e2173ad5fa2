/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Charges meters, and notes the copies to make.  fastpath/batch/copy.h has the
 * rules. */

#include <config.h>
#include "fastpath/steps/steps.h"

#include "fastpath/batch/copy.h"
#include "random.h"

/* Charges the meter that the first of the 'n' in 'list' is at, for that
 * packet and those behind it that are at the same one.  Returns their number,
 * or 0 if the first must stop. */
static size_t
charge(struct pipeline *p, struct packet_ctx *const list[], size_t n,
       bool ipv6)
{
    struct side_charge *charges = &p->fp->sides->charges[p->n_charges];
    uint32_t id = list[0]->action->meter_id, n_bytes = 0;
    struct dp_meter *meter;
    size_t i;

    /* Those that have stopped are to have the first claim on what is left. */
    if (p->meter_ran_dry) {
        return 0;
    }

    meter = dp_netdev_pmd_meter(p->fp->pmd, id);
    n = MIN(n, MAX_SIDE_ACTIONS - p->n_charges);
    for (i = 0; i < n; i++) {
        const struct packet_ctx *ctx = list[i];
        uint32_t size;

        if (ctx->action->step != FASTPATH_STEP_METER
            || ctx->action->meter_id != id
            || !ctx_can_step(ctx, ipv6)) {
            break;
        }
        size = (ctx->frame.untagged_size
                + fastpath_fields_tagged(&ctx->key.f) * VLAN_HEADER_LEN);
        charges[i] = (struct side_charge) { meter, ctx_bit(p, ctx),
                                            size };
        n_bytes += size;
    }

    if (meter && i) {
        if (!dp_meter_charge(meter, i, n_bytes)) {
            p->meter_ran_dry = true;
            return 0;
        }
        p->n_charges += i;
    }
    return i;
}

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

/* Takes the stopped packets in 'lists' on, until all that are still stopped
 * are at a ct action.  Moves to the other lists those that need another
 * pass. */
void
VARIANT(side_actions)(struct pipeline *p, struct pass_lists *lists)
{
    struct packet_list *list = &lists->stopped;
    const bool ipv6 = p->ipv6;
    struct ends ends = ends_of(lists);
    size_t n_at_ct;

    do {
        size_t n_charged = 0;

        ends.stopped = list->at;
        n_at_ct = 0;
        for (size_t i = 0; i < list->n; i++) {
            struct packet_ctx *ctx = list->at[i];
            const struct fastpath_action *action = ctx->action;

            if (action->step == FASTPATH_STEP_CT) {
                *ends.stopped++ = ctx;
                n_at_ct++;
                continue;
            } else if (action->step == FASTPATH_STEP_COPY) {
                if (!note_copy(p, ctx, ipv6)) {
                    continue;
                }
            } else {
                if (!n_charged) {
                    n_charged = charge(p, &list->at[i], list->n - i, ipv6);
                }
                if (!n_charged) {
                    continue;
                }
                n_charged--;
            }

            ctx_take(ctx, action->then, ipv6, true);
            ctx_go_on(ctx, action->then, action->next, &ends, true);
        }
        set_ends(lists, &ends);
    } while (list->n > n_at_ct);
}

/* Gives back what meters were charged for packets that are not hits. */
void
VARIANT(refund)(const struct pipeline *p)
{
    for (size_t i = 0; i < p->n_charges; i++) {
        const struct side_charge *charge = &p->fp->sides->charges[i];

        if (charge->ctx_bit & (p->misses | p->put_off)) {
            dp_meter_refund(charge->meter, charge->n_bytes);
        }
    }
}
