/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_SENDER_H
#define SYNC_SENDER_H 1

/* Finds the connections that have news, and gives them to each outlet.
 *
 * It goes round the slabs.  A connection that was marked as changed is read a
 * round later.  By then the shortest have closed, and need not be sent at all.
 *
 * One that only carries traffic is sent again once in each of its refresh
 * periods, so that its copies do not expire.  Those periods are powers of 2
 * and start together within a slab, so a slab is read once for all of its
 * connections.
 *
 * While every outlet has a long queue, the round waits.  That loses nothing,
 * since the marks stay. */

#include "sync/outlet.h"

#define SYNC_MAX_PEERS 4
#define SYNC_JOURNAL SYNC_MAX_PEERS     /* The outlet for a hand-over. */
#define SYNC_ROUND_MS 10

struct sync_sender {
    struct sync_outlet *outlets[SYNC_JOURNAL + 1];      /* Any may be null. */

    struct sync_slab *slabs;
    size_t n_slabs;

    uint32_t cursor;            /* The next slab, or 0 between rounds. */
    long long int started_at[2];        /* This round, and the last. */
    long long int sent_until;
};

/* Returns the first open outlet from '*i' on, or null. */
static inline struct sync_outlet *
sync_sender_next(const struct sync_sender *s, size_t *i)
{
    while (*i < ARRAY_SIZE(s->outlets)) {
        struct sync_outlet *o = s->outlets[(*i)++];

        if (o && o->is_open) {
            return o;
        }
    }
    return NULL;
}

#define SYNC_FOR_EACH_OUTLET(OUTLET, SENDER)            \
    for (size_t i__ = 0;                                \
         ((OUTLET) = sync_sender_next(SENDER, &i__));)

/* All-zero-bytes is a sender with no outlet. */
void sync_sender_destroy(struct sync_sender *);
void sync_sender_set_outlet(struct sync_sender *, size_t index,
                            struct sync_outlet *);
void sync_sender_journal_end(struct sync_sender *, const struct conn_thread *,
                             uint32_t id);
bool sync_sender_run(struct sync_sender *, struct conn_thread *);
void sync_sender_finish(struct sync_sender *, struct conn_thread *,
                        struct sync_outlet *, uint32_t since);

#endif /* sync/sender.h */
