/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/expect.h"

#define SHARD_BITS 6
#define N_SHARDS (1u << SHARD_BITS)
#define SHARD_SHIFT (32 - SHARD_BITS)   /* In a hash, and in a position. */

struct shard {
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) struct ovs_mutex mutex;
    struct cmap map;
};

struct conn_expectations {
    struct shard shards[N_SHARDS];
};

static struct shard *
shard_of(const struct conntrack *ct, uint32_t hash)
{
    return &ct->expectations->shards[hash >> SHARD_SHIFT];
}

void
conn_expectations_init(struct conntrack *ct)
{
    ct->expectations = xmalloc_cacheline(sizeof *ct->expectations);
    for (size_t i = 0; i < N_SHARDS; i++) {
        ovs_mutex_init(&ct->expectations->shards[i].mutex);
        cmap_init(&ct->expectations->shards[i].map);
    }
}

/* There must be none left. */
void
conn_expectations_destroy(struct conntrack *ct)
{
    for (size_t i = 0; i < N_SHARDS; i++) {
        cmap_destroy(&ct->expectations->shards[i].map);
        ovs_mutex_destroy(&ct->expectations->shards[i].mutex);
    }
    free_cacheline(ct->expectations);
}

/* Spares new connections the lookup, if there is nothing to find. */
void
conn_expectations_run(struct conntrack *ct)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct shard *shards = ct->expectations->shards;
    bool is_empty = read_relaxed(&ct->has_expectations);
    size_t n = 0;

    for (; is_empty && n < N_SHARDS; n++) {
        ovs_mutex_lock(&shards[n].mutex);
        is_empty = cmap_is_empty(&shards[n].map);
    }
    if (is_empty) {
        atomic_store_relaxed(&ct->has_expectations, false);
    }
    while (n--) {
        ovs_mutex_unlock(&shards[n].mutex);
    }
}

/* Returns what expects a connection with 'tuple', or null. */
const struct conn_expectation *
conn_expectation_find(const struct conn_thread *t,
                      const struct conn_tuple *tuple)
{
    const struct conn_expectation *e;
    struct conn_tuple any = *tuple;
    uint32_t hash;

    any.key.src_port = 0;
    hash = conn_hash_of(t, &any);
    CMAP_FOR_EACH_WITH_HASH (e, node, hash, &shard_of(t->ct, hash)->map) {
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
        uint32_t hash = conn_hash_of(t, &e->tuple);
        struct shard *shard = shard_of(t->ct, hash);

        ovs_mutex_lock(&shard->mutex);
        cmap_remove(&shard->map, &e->node, hash);
        ovs_mutex_unlock(&shard->mutex);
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

    ovs_mutex_lock(&helper->mutex);
    for (size_t i = 0; i < CONN_MAX_EXPECTATIONS; i++) {
        if (!which || helper->expectations[i] == which) {
            drop(t, &helper->expectations[i]);
        }
    }
    ovs_mutex_unlock(&helper->mutex);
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

    ovs_mutex_lock(&helper->mutex);
    for (int i = 0; i <= may_move * MAX_MOVES && !result
                    && conn_is_live(parent); i++) {
        const struct conn_expectation *old;
        struct conn_expectation *e = NULL;
        struct shard *shard;
        uint32_t hash;

        new.tuple.key.dst_port = htons(ntohs(public_port) + i);
        if (!new.tuple.key.dst_port) {
            break;
        }
        hash = conn_hash_of(t, &new.tuple);
        shard = shard_of(t->ct, hash);

        ovs_mutex_lock(&shard->mutex);
        old = conn_expectation_find(t, &new.tuple);
        if (old && old->via == via && old->port == port) {
            result = new.tuple.key.dst_port;
        } else if (!old || !may_move) {
            e = xmemdup(&new, sizeof new);
            cmap_insert(&shard->map, &e->node, hash);
            if (!read_relaxed(&t->ct->has_expectations)) {
                atomic_store_relaxed(&t->ct->has_expectations, true);
            }
            t->has_expectations = true;
            result = new.tuple.key.dst_port;
        }
        ovs_mutex_unlock(&shard->mutex);

        if (e) {
            struct conn_expectation **slot = &helper->expectations[
                helper->n_expected++ % CONN_MAX_EXPECTATIONS];

            drop(t, slot);
            *slot = e;
        }
    }
    ovs_mutex_unlock(&helper->mutex);
    return result;
}

/* Returns the next one, or null at the end.  '*position' starts at 0. */
const struct conn_expectation *
conn_expectation_next(const struct conntrack *ct, unsigned int *position)
{
    struct cmap_position at = {
        .bucket = *position % (1u << SHARD_SHIFT) >> 8,
        .entry = *position >> 5 & 7,
        .offset = *position & 31,
    };

    /* The end of a shard puts 'at' back at the start. */
    for (uint32_t i = *position >> SHARD_SHIFT; i < N_SHARDS; i++) {
        struct cmap_node *node = cmap_next_position(
            &ct->expectations->shards[i].map, &at);

        if (node) {
            *position = ((i << SHARD_SHIFT | at.bucket << 8 | at.entry << 5)
                         + at.offset);
            return CONTAINER_OF(node, struct conn_expectation, node);
        }
    }
    return NULL;
}
