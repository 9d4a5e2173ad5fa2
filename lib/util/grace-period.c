/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "util/grace-period.h"

#include "ovs-rcu.h"
#include "util.h"
#include "util/atomic-value.h"

struct grace_period {
    atomic_uint n_refs;         /* The caller's, and until it is over RCU's. */
};

struct grace_period *
grace_period_start(void)
{
    struct grace_period *period = xmalloc(sizeof *period);

    atomic_init(&period->n_refs, 2);
    ovsrcu_postpone(grace_period_destroy, period);
    return period;
}

bool
grace_period_is_over(const struct grace_period *period)
{
    return read_acquire(&period->n_refs) == 1;
}

void
grace_period_destroy(struct grace_period *period)
{
    if (period && fetch_and(sub, &period->n_refs, 1) == 1) {
        free(period);
    }
}
