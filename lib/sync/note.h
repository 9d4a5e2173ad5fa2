/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_NOTE_H
#define SYNC_NOTE_H 1

/* What a 'struct conn_note' says of its connection.
 *
 * Whoever has last seen a packet of a connection owns it, and tells the
 * others.  Theirs are copies, for as long as conn_is_restored() says so.
 *
 *     'origin'     The peer that has last sent it, or 0 if it has since been
 *                  sent from here.
 *     'stamp'      That peer's count of events when it did.  See
 *                  sync/history.h.
 *     'shared_at'  The tick at which it became SYNC_NOTE_SHARED.
 *     'sent_at'    The tick at which it was last sent from here, if ever.
 *     'digest'     A hash of what was sent then, but for times and windows. */

#include "conntrack/table.h"

enum {
    SYNC_NOTE_SHARED = 1 << 0,  /* A peer may have it. */
    SYNC_NOTE_URGENT = 1 << 1,  /* Send it, even if it is only a copy. */
    SYNC_NOTE_BLOCKER = 1 << 2, /* See sync/merge.c. */
    SYNC_NOTE_OWNED = 1 << 3,   /* It was ours before a hand-over. */
};

static inline struct conn_note *
sync_note(const struct conn_thread *t, uint32_t id)
{
    return conn_pool_note(&t->ct->pool, id);
}

static inline void
sync_note_share(const struct conn_thread *t, struct conn_note *note)
{
    if (!(note->flags & SYNC_NOTE_SHARED)) {
        note->flags |= SYNC_NOTE_SHARED;
        note->shared_at = t->now;
    }
}

static inline bool
sync_conn_is_copy(const struct conn_thread *t, uint32_t id)
{
    return (conn_is_restored(&t->all[id])
            && !(sync_note(t, id)->flags & SYNC_NOTE_OWNED));
}

static inline enum conn_timeout
sync_conn_state(const struct conn *conn)
{
    return conn_protocol_of(&conn->sides->key)->timeout(conn);
}

static inline bool
sync_conn_is_closed(const struct conn *conn)
{
    enum conn_timeout state = sync_conn_state(conn);

    return (state == CONN_TIMEOUT_TCP_CLOSED
            || state == CONN_TIMEOUT_SCTP_CLOSED);
}

static inline int32_t
sync_conn_idle_ticks(const struct conn_thread *t, const struct conn *conn)
{
    return MAX((int32_t) (t->now - conn_last_used(conn)), 0);
}

#endif /* sync/note.h */
