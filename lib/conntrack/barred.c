/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/barred.h"

#include "cmap.h"

struct bar {
    struct cmap_node node;
    long long int until;
};

/* A reply that one zone no longer translates goes on to the next. */
static uint32_t
hash_without_zone(const struct conn_thread *t, struct conn_tuple tuple)
{
    tuple.key.zone = 0;
    return conn_hash_of(t, &tuple);
}

/* Bars both tuples of connection 'id'. */
void
conn_bar(struct conn_thread *t, uint32_t id, long long int until)
{
    struct cmap *barred = ovsrcu_get_protected(struct cmap *, &t->ct->barred);
    bool ipv6 = conn_key_is_ipv6(&t->all[id].sides->key);

    if (!barred) {
        barred = xmalloc(sizeof *barred);
        cmap_init(barred);
        ovsrcu_set(&t->ct->barred, barred);
    }
    for (int reply = 0; reply < 2; reply++) {
        struct bar *bar = xmalloc(sizeof *bar);
        struct conn_tuple tuple;

        bar->until = until;
        conn_get_tuple(t->all, conn_entry(id, reply), ipv6, &tuple);
        cmap_insert(barred, &bar->node, hash_without_zone(t, tuple));
    }
}

static void
free_bars(struct cmap *barred)
{
    struct bar *bar;

    CMAP_FOR_EACH (bar, node, barred) {
        free(bar);
    }
    cmap_destroy(barred);
    free(barred);
}

void
conn_free_bars(struct conntrack *ct)
{
    struct cmap *barred = ovsrcu_get_protected(struct cmap *, &ct->barred);

    if (barred) {
        ovsrcu_set(&ct->barred, NULL);
        ovsrcu_postpone(free_bars, barred);
    }
}

bool
conn_is_barred__(const struct conn_thread *t, const struct cmap *barred,
                 const struct conn_tuple *tuple)
{
    uint32_t hash = hash_without_zone(t, *tuple);
    const struct bar *bar;

    CMAP_FOR_EACH_WITH_HASH (bar, node, hash, barred) {
        if (t->now_ms < bar->until) {
            return true;
        }
    }
    return false;
}
