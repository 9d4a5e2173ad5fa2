/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_CHANGES_H
#define CONNTRACK_CHANGES_H 1

/* Tells one thread which connections have opened or changed, so that it can
 * keep copies of them elsewhere.
 *
 * A change is one to the protocol's state, the mark or the label, or the first
 * packet after a restore.  It sets the connection's bit in its slab.  So there
 * is no queue to overflow, and many changes cost the reader no more than one.
 *
 * A packet's thread does not write a bit that it finds set, and has no barrier
 * before that test.  So the reader should let some time pass between taking
 * the bits and reading their connections. */

#include "conntrack/tracker.h"

/* Each thread follows this from its next batch on. */
static inline void
conn_note_changes(struct conntrack *ct, bool enable)
{
    atomic_store(&ct->notes_changes, enable);
}

static inline ALWAYS_INLINE void
conn_note_change(struct conn_thread *t, uint32_t id)
{
    if (OVS_UNLIKELY(t->notes_changes)) {
        struct conn_slab *slab = conn_pool_slab(&t->ct->pool, id);
        uint64_t bit = UINT64_C(1) << id % CONN_SLAB_RECORDS;

        if (!(read_relaxed(&slab->changes) & bit)) {
            fetch_and(or, &slab->changes, bit);
        }
    }
}

/* Returns and clears the bits of the slab that starts at 'first'.  Their
 * records may have been freed since. */
static inline uint64_t
conn_take_changes(struct conntrack *ct, uint32_t first)
{
    struct conn_slab *slab = conn_pool_slab(&ct->pool, first);

    return (read_relaxed(&slab->changes) ? atomic_exchange(&slab->changes, 0)
                                         : 0);
}

/* A flush sets no bits.  The main thread calls these around it instead. */
struct conn_flush_observer {
    /* A null 'zone' stands for all, and a null 'tuple' for the whole zone. */
    void (*begin)(const uint16_t *zone, const struct conn_tuple *tuple);
    void (*end)(void);
};

static inline void
conn_flush_begin(const struct conntrack *ct, const uint16_t *zone,
                 const struct conn_tuple *tuple)
{
    if (ct->observer) {
        ct->observer->begin(zone, tuple);
    }
}

static inline void
conn_flush_end(const struct conntrack *ct)
{
    if (ct->observer) {
        ct->observer->end();
    }
}

#endif /* conntrack/changes.h */
