/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The meter action.  fastpath/batch/copy.h has the rules. */

#include <config.h>
#include "fastpath/batch/copy.h"

#include "coverage.h"

COVERAGE_DEFINE(datapath_copy_metered);

/* Charges the meter that the first of the 'n' in 'list' is at, for that
 * packet and those behind it that are at the same one.  Returns their number,
 * or 0 if the first must stop. */
size_t
fastpath_charge(struct pipeline *p, struct packet_ctx *const list[], size_t n,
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

void
fastpath_refund_misses(const struct pipeline *p)
{
    for (size_t i = 0; i < p->n_charges; i++) {
        const struct side_charge *charge = &p->fp->sides->charges[i];

        if (charge->ctx_bit & (p->misses | p->put_off)) {
            dp_meter_refund(charge->meter, charge->n_bytes);
        }
    }
}

/* Call this when a sample's 'actions' have run on a 'batch' of one copy.  The
 * meter of a log stands first among them, and what it drops is no loss. */
void
spillway_copy_executed(const struct dp_packet_batch *batch,
                       const struct nlattr *actions)
{
    if (dp_packet_batch_is_empty(batch)
        && nl_attr_type(actions) == OVS_ACTION_ATTR_METER) {
        COVERAGE_INC(datapath_copy_metered);
    }
}
