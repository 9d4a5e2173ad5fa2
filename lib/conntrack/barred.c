/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/barred.h"

#include "ccmap.h"

/* A reply that one zone no longer translates goes on to the next. */
static uint32_t
hash_without_zone(const struct conn_thread *t, struct conn_tuple tuple)
{
    tuple.key.zone = 0;
    return conn_hash_of(t, &tuple);
}

/* Bars both tuples of connection 'id'. */
void
conn_bar(struct conn_thread *t, uint32_t id)
{
    struct ccmap *barred = ovsrcu_get_protected(struct ccmap *,
                                                &t->ct->barred);
    bool ipv6 = conn_key_is_ipv6(&t->all[id].sides->key);

    if (!barred) {
        barred = xmalloc(sizeof *barred);
        ccmap_init(barred);
        ovsrcu_set(&t->ct->barred, barred);
    }
    for (int reply = 0; reply < 2; reply++) {
        struct conn_tuple tuple;

        conn_get_tuple(t->all, conn_entry(id, reply), ipv6, &tuple);
        ccmap_inc(barred, hash_without_zone(t, tuple));
    }
}

static void
free_bars(struct ccmap *barred)
{
    ccmap_destroy(barred);
    free(barred);
}

void
conn_lift_bars(struct conntrack *ct)
{
    struct ccmap *barred = ovsrcu_get_protected(struct ccmap *, &ct->barred);

    if (barred) {
        ovsrcu_set(&ct->barred, NULL);
        ovsrcu_postpone(free_bars, barred);
    }
}

bool
conn_is_barred__(const struct conn_thread *t, const struct ccmap *barred,
                 const struct conn_tuple *tuple)
{
    return ccmap_find(barred, hash_without_zone(t, *tuple)) != 0;
}
