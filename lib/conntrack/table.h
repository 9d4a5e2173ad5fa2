/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_TABLE_H
#define CONNTRACK_TABLE_H 1

/* Finds, adds and ends connections, with no lock.
 *
 * The index has an entry for each side of a connection.  A tuple and its
 * reverse hash alike, so without NAT the two are the same, and it has one.
 *
 * No two live connections share a tuple.  That is also all that allocates NAT
 * ports.  A new connection is PENDING while its thread inserts its entries,
 * issues a full barrier, and looks for rivals.  Of two threads that add one
 * tuple at once, at least one thus sees the other's.  It gives way to a LIVE
 * rival, and makes a PENDING one LOST, so it never waits.  Last, it makes its
 * own connection LIVE, unless that has been made LOST.
 *
 *     UNUSED -> PENDING -> LIVE -> DEAD -> UNUSED
 *                  |                ^
 *                  +---> LOST ------+
 *
 * Any thread may end a LIVE connection.  Only its creator ends any other, and
 * only the upkeep thread makes a DEAD one UNUSED.  That thread removes its
 * entries for good, and frees the record after a grace period.
 *
 * tests/models/conntrack.pml is a model of this. */

#include "conntrack/events.h"
#include "conntrack/info.h"

uint32_t conn_find(const struct conn_thread *, const struct conn_tuple *);

uint32_t conn_create(struct conn_thread *, const struct conn_tuple[2],
                     uint8_t traits, uint16_t timeouts);
bool conn_add_extra(struct conn_thread *, uint32_t id);
struct conn_helper *conn_add_helper(struct conn_thread *, uint32_t id,
                                    enum conn_helper_type);
bool conn_set_label(struct conn_thread *, uint32_t id, ovs_u128 value,
                    ovs_u128 mask);
bool conn_publish(struct conn_thread *, uint32_t id);
void conn_discard(struct conn_thread *, uint32_t id);

enum conn_restoral { CONN_RESTORED, CONN_DUPLICATE, CONN_NO_ROOM };
enum conn_restoral conn_restore(struct conn_thread *,
                                const struct conn_info *);
enum conn_restoral conn_publish_copy(struct conn_thread *,
                                     const struct conn_info *, uint32_t *id);
bool conn_overwrite(struct conn_thread *, uint32_t id,
                    const struct conn_info *);

bool conn_end(struct conn_thread *, uint32_t id);
void conn_unindex(struct conn_thread *, uint32_t id);
void conn_remove(struct conn_thread *, uint32_t id);

uint32_t conn_next(const struct conn_thread *, const uint16_t *zone,
                   uint32_t id);

/* Returns true if 'entry', which may be stale or 0, is what conn_find() would
 * return for 'tuple'. */
static inline ALWAYS_INLINE bool
conn_is_for(const struct conn_thread *t, uint32_t entry,
            const struct conn_tuple *tuple, bool ipv6)
{
    return (OVS_LIKELY(conn_is_live(conn_at(t->all, entry)))
            && OVS_LIKELY(conn_has_tuple(t->all, conn_side_at(t->all, entry),
                                         tuple, ipv6))
            && conn_is_current(t, entry));
}

/* conn_find() in three stages, so that a batch's waits for memory overlap.
 * The caller keeps the view's first array at hand, which makes for short
 * loops. */
struct conn_lookup {
    struct conn_hash hash;
    uint32_t guess;             /* 0 if there is none for sure. */
};

struct conn_finder {
    struct conn_buckets newest;
    const struct conn_buckets *older;   /* Null if there is only one. */
    const struct conn_index *index;
    struct conn *all;
};

static inline ALWAYS_INLINE struct conn_finder
conn_finder(const struct conn_thread *t)
{
    const struct conn_index_view *view = conn_index_view(&t->ct->index);

    return (struct conn_finder) {
        view->arrays[0], view->n > 1 ? &view->arrays[1] : NULL, &t->ct->index,
        t->all,
    };
}

static inline ALWAYS_INLINE void
conn_lookup_start(const struct conn_finder *finder, struct conn_hash hash,
                  struct conn_lookup *lookup)
{
    lookup->hash = hash;
    OVS_PREFETCH(conn_bucket_of(&finder->newest, hash.value));
    if (OVS_UNLIKELY(finder->older)) {
        OVS_PREFETCH(conn_bucket_of(finder->older, hash.value));
    }
}

static inline ALWAYS_INLINE void
conn_lookup_guess(const struct conn_finder *finder, struct conn_lookup *lookup,
                  bool ipv6)
{
    uint32_t hash = lookup->hash.value, entry;

    if (OVS_UNLIKELY(!conn_bucket_find(conn_bucket_of(&finder->newest, hash),
                                       hash, &entry))
        || (!entry && OVS_UNLIKELY(finder->older))) {
        entry = conn_index_first(finder->index, hash);
    }
    lookup->guess = entry = entry ? entry ^ lookup->hash.order : 0;
    conn_prefetch(finder->all, entry);
    if (ipv6) {
        /* Its addresses are most often in the next record. */
        conn_prefetch(finder->all, entry + 2);
    }
}

static inline ALWAYS_INLINE uint32_t
conn_lookup_finish(const struct conn_thread *t,
                   const struct conn_lookup *lookup,
                   const struct conn_tuple *tuple, bool ipv6)
{
    struct conn_tuple copy;

    if (!lookup->guess || conn_is_for(t, lookup->guess, tuple, ipv6)) {
        return lookup->guess;
    }

    /* This lets 'tuple' stay in registers. */
    copy = *tuple;
    return conn_find(t, &copy);
}

/* Fetches the buckets that the two 'tuples' of a connection are in. */
static inline void
conn_prefetch_buckets(const struct conn_thread *t,
                      const struct conn_tuple tuples[2])
{
    const struct conn_finder finder = conn_finder(t);
    bool ipv6 = conn_key_is_ipv6(&tuples->key);

    for (int i = 0; i < 2; i++) {
        struct conn_lookup lookup;

        conn_lookup_start(&finder,
                          conn_tuple_hash(&tuples[i], ipv6, &t->secret),
                          &lookup);
    }
}

/* Returns the hash of 'tuple', of either IP version. */
static inline uint32_t
conn_hash_of(const struct conn_thread *t, const struct conn_tuple *tuple)
{
    return conn_tuple_hash(tuple, conn_key_is_ipv6(&tuple->key),
                           &t->secret).value;
}

#endif /* conntrack/table.h */
