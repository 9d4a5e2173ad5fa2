/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_TRACKER_H
#define FASTPATH_BATCH_TRACKER_H 1

/* What the steps that look at connections have in common. */

#include "conntrack/table.h"
#include "fastpath/batch/context.h"

void fastpath_tracker_open(struct tracker *, const struct fastpath *);
void fastpath_tracker_close(const struct tracker *);
bool fastpath_tracker_use_policy(struct tracker *, uint16_t policy);
void fastpath_track_refresh(const struct tracker *, struct conn *,
                            long long int expiration);

static inline ALWAYS_INLINE void
track_open(struct pipeline *p)
{
    if (!p->tracker.ct) {
        fastpath_tracker_open(&p->tracker, p->fp);
    }
}

/* Keeps the connection of 'entry' alive, or sees to it that
 * move_windows() will.  Returns false if only stock can. */
static inline ALWAYS_INLINE bool
track_keep_alive(struct tracker *tracker, struct tracking *t, uintptr_t entry,
                 union conn_summary summary)
{
    struct conn *conn = conn_entry_conn(entry);
    long long int expiration;

    if (OVS_UNLIKELY(summary.policy != tracker->policy)
        && !fastpath_tracker_use_policy(tracker, summary.policy)) {
        return false;
    }

    expiration = tracker->now + tracker->lifetimes[summary.kind];
    if (summary.kind == CONN_TCP_ESTABLISHED) {
        t->touches[t->total.n_touches++] = (struct touch) { entry,
                                                            expiration };
        tracker->has_touches = true;
    } else if (OVS_UNLIKELY(tracker->verifies)) {
        fastpath_track_refresh(tracker, conn, expiration);
    } else {
        conn_set_expiration(conn, expiration, tracker->thread);
    }
    return true;
}

#endif /* fastpath/batch/tracker.h */
