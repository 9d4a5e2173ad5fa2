/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/expect.h"

struct conn_expectations {
    struct ovs_mutex mutex;     /* Also for the helpers' lists of them. */
    struct cmap map;
};

void
conn_expectations_init(struct conntrack *ct)
{
    ct->expectations = xmalloc(sizeof *ct->expectations);
    ovs_mutex_init(&ct->expectations->mutex);
    cmap_init(&ct->expectations->map);
}

/* There must be none left. */
void
conn_expectations_destroy(struct conntrack *ct)
{
    cmap_destroy(&ct->expectations->map);
    ovs_mutex_destroy(&ct->expectations->mutex);
    free(ct->expectations);
}

/* Returns what expects a connection with 'tuple', or null. */
const struct conn_expectation *
conn_expectation_find(const struct conn_thread *t,
                      const struct conn_tuple *tuple)
{
    const struct conn_expectation *e;
    struct conn_tuple any = *tuple;

    any.key.src_port = 0;
    CMAP_FOR_EACH_WITH_HASH (e, node, conn_hash_of(t, &any),
                             &t->ct->expectations->map) {
        if (conn_tuple_equals(&e->tuple, &any)
            && conn_is_live(conn_at(t->all, e->via))
            && conn_is_current(t, e->via)) {
            return e;
        }
    }
    return NULL;
}

static void
drop(struct conn_thread *t, struct conn_expectation **slot)
{
    struct conn_expectation *e = *slot;

    if (e) {
        cmap_remove(&t->ct->expectations->map, &e->node,
                    conn_hash_of(t, &e->tuple));
        fetch_and(sub, &t->ct->n_expectations, 1);
        ovsrcu_postpone(free, e);
        *slot = NULL;
    }
}

/* Drops those of the connection that has 'entry': 'which', or else all. */
static void
drop_from(struct conn_thread *t, uint32_t entry,
          const struct conn_expectation *which)
{
    struct conn_helper *helper = conn_helper(t->all, conn_at(t->all, entry));

    ovs_mutex_lock(&t->ct->expectations->mutex);
    for (size_t i = 0; i < CONN_MAX_EXPECTATIONS; i++) {
        if (!which || helper->expectations[i] == which) {
            drop(t, &helper->expectations[i]);
        }
    }
    ovs_mutex_unlock(&t->ct->expectations->mutex);
}

void
conn_expectation_fulfil(struct conn_thread *t,
                        const struct conn_expectation *e)
{
    drop_from(t, e->via, e);
}

/* For a connection that has a helper, and is no longer live. */
void
conn_expectations_forget(struct conn_thread *t, uint32_t parent_id)
{
    drop_from(t, conn_entry(parent_id, false), NULL);
}

/* Expects a connection that goes the way of side 'via' of a helper's own, to
 * 'public_port', and that NAT is to send on to 'port'.  If another connection
 * expects that and 'may_move', takes a later public port.  Returns the one
 * that it has, or 0.  The oldest makes room if there are too many. */
ovs_be16
conn_expect(struct conn_thread *t, uint32_t via, ovs_be16 port,
            ovs_be16 public_port, bool may_move)
{
    enum { MAX_MOVES = 64 };
    struct conn_expectation new = { .port = port, .via = via };
    struct conn *parent = conn_at(t->all, via);
    struct conn_helper *helper = conn_helper(t->all, parent);
    ovs_be16 result = 0;

    conn_get_tuple(t->all, via, conn_key_is_ipv6(&parent->sides->key),
                   &new.tuple);
    new.tuple.key.src_port = 0;

    ovs_mutex_lock(&t->ct->expectations->mutex);
    for (int i = 0; i <= may_move * MAX_MOVES && !result
                    && conn_is_live(parent); i++) {
        const struct conn_expectation *old;

        new.tuple.key.dst_port = htons(ntohs(public_port) + i);
        if (!new.tuple.key.dst_port) {
            break;
        }
        old = conn_expectation_find(t, &new.tuple);
        if (old && old->via == via && old->port == port) {
            result = new.tuple.key.dst_port;
        } else if (!old || !may_move) {
            struct conn_expectation **slot = &helper->expectations[
                helper->n_expected++ % CONN_MAX_EXPECTATIONS];

            drop(t, slot);
            *slot = xmemdup(&new, sizeof new);
            cmap_insert(&t->ct->expectations->map, &(*slot)->node,
                        conn_hash_of(t, &new.tuple));
            fetch_and(add, &t->ct->n_expectations, 1);
            t->has_expectations = true;
            result = new.tuple.key.dst_port;
        }
    }
    ovs_mutex_unlock(&t->ct->expectations->mutex);
    return result;
}

/* Returns the next one, or null at the end.  '*position' starts at 0. */
const struct conn_expectation *
conn_expectation_next(const struct conntrack *ct, unsigned int *position)
{
    struct cmap_position at = {
        .bucket = *position >> 8,
        .entry = *position >> 5 & 7,
        .offset = *position & 31,
    };
    struct cmap_node *node = cmap_next_position(&ct->expectations->map, &at);

    *position = (at.bucket << 8 | at.entry << 5) + at.offset;
    return node ? CONTAINER_OF(node, struct conn_expectation, node) : NULL;
}
