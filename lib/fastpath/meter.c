/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The meter action.  fastpath/chores.h has the rules. */

#include <config.h>
#include "fastpath/chores.h"

#include "coverage.h"

COVERAGE_DEFINE(datapath_copy_metered);

/* Charges the meter that the first of the 'n' in 'walkers' is at, for that
 * packet and those behind it that are at the same one.  Returns their number,
 * or 0 if the first must stop. */
size_t
fastpath_charge(struct walk *w, struct walker *const walkers[], size_t n,
                bool ipv6)
{
    struct chore_charge *charges = &w->fp->chores->charges[w->n_charges];
    uint32_t id = walkers[0]->action->meter_id, n_bytes = 0;
    struct dp_meter *meter;
    size_t i;

    /* Those that have stopped are to have the first claim on what is left. */
    if (w->meter_ran_dry) {
        return 0;
    }

    meter = dp_netdev_pmd_meter(w->fp->pmd, id);
    n = MIN(n, FASTPATH_MAX_CHORES - w->n_charges);
    for (i = 0; i < n; i++) {
        const struct walker *walker = walkers[i];
        uint32_t size;

        if (walker->action->step != FASTPATH_STEP_METER
            || walker->action->meter_id != id
            || !walker_can_step(walker, ipv6)) {
            break;
        }
        size = (walker->frame.untagged_size
                + fastpath_fields_tagged(&walker->key.f) * VLAN_HEADER_LEN);
        charges[i] = (struct chore_charge) { meter, walker_bit(w, walker),
                                             size };
        n_bytes += size;
    }

    if (meter && i) {
        if (!dp_meter_charge(meter, i, n_bytes)) {
            w->meter_ran_dry = true;
            return 0;
        }
        w->n_charges += i;
    }
    return i;
}

void
fastpath_refund_misses(const struct walk *w)
{
    for (size_t i = 0; i < w->n_charges; i++) {
        const struct chore_charge *charge = &w->fp->chores->charges[i];

        if (charge->walker_bit & (w->misses | w->put_off)) {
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
