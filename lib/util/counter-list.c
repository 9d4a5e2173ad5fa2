/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "util/counter-list.h"

static void *
member_of(const void *owner, const struct counter_decl *decl)
{
    return CONST_CAST(char *, (const char *) owner) + decl->offset;
}

/* Returns the value of 'decl'.  'i' selects one counter of an ARRAY or a
 * HISTOGRAM, and is otherwise 0. */
uint64_t
counter_decl_read(const struct counter_decl *decl, const void *owner, size_t i)
{
    const void *member = member_of(owner, decl);

    switch (decl->kind) {
    case COUNTER_KIND_COUNTER:
    case COUNTER_KIND_ARRAY:
    case COUNTER_KIND_HISTOGRAM:
        return spillway_counter_read((const struct spillway_counter *) member
                                     + i);
    case COUNTER_KIND_SUM:
        return spillway_counter_sum(member, decl->n);
    case COUNTER_KIND_GAUGE:
        return spillway_gauge_level(member);
    case COUNTER_KIND_PEAK:
        return spillway_gauge_peak(member);
    }
    OVS_NOT_REACHED();
}

/* Adds the counters of 'owner', but no gauge, to those of 'sum'. */
void
counter_list_add(const struct counter_decl *list, void *sum, const void *owner)
{
    const struct counter_decl *decl;

    COUNTER_FOR_EACH (decl, list) {
        struct spillway_counter *counters = member_of(sum, decl);

        for (size_t i = 0; decl->kind != COUNTER_KIND_SUM && i < decl->n;
             i++) {
            spillway_counter_add(&counters[i],
                                 counter_decl_read(decl, owner, i));
        }
    }
}

/* Clears the counters and the peaks.  A gauge keeps its level. */
void
counter_list_clear(const struct counter_decl *list, void *owner)
{
    const struct counter_decl *decl;

    COUNTER_FOR_EACH (decl, list) {
        struct spillway_counter *counters = member_of(owner, decl);

        if (decl->kind == COUNTER_KIND_PEAK) {
            spillway_gauge_clear(member_of(owner, decl));
        }
        for (size_t i = 0; i < decl->n; i++) {
            spillway_counter_clear(&counters[i]);
        }
    }
}
