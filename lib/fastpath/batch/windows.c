/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/batch/windows.h"

/* Stores the connections that 't' touches, each once, in order of address.
 * Returns how many there are. */
static size_t
sort_connections(const struct tracking *t, struct conn *conns[])
{
    size_t n = 0;

    for (size_t i = 0; i < t->total.n_touches; i++) {
        struct conn *conn = conn_entry_conn(t->touches[i].entry);
        size_t j;

        for (j = 0; j < n && conn != conns[j]; j++) {
            struct conn *lower = MIN(conn, conns[j]);

            conn = MAX(conn, conns[j]);
            conns[j] = lower;
        }
        if (j == n) {
            conns[n++] = conn;
        }
    }
    return n;
}

/* Like the step's move_windows(), but waits for locks, and copes with a
 * connection that is touched twice.  If there are 'snapshots', only shows them
 * the result, since stock is about to do the same. */
bool
fastpath_move_windows(const struct tracker *tracker, const struct tracking *t,
                      const struct conn_tcp_segment *segment,
                      struct conn_snapshots *snapshots)
{
    struct spillway_tcp_peer before[FASTPATH_MAX_CTS][2];
    struct conn *conns[FASTPATH_MAX_CTS];
    size_t n_conns = sort_connections(t, conns);
    size_t n;
    bool passed;

    for (size_t i = 0; i < n_conns; i++) {
        conn_window_lock(conns[i]);
    }

    for (n = 0; (n < t->total.n_touches
                 && touch_accepts(tracker, &t->touches[n], segment)); n++) {
        struct conn *conn = conn_entry_conn(t->touches[n].entry);

        memcpy(before[n], spillway_conn_tcp_peers(conn), sizeof before[n]);
        touch_advance(&t->touches[n], segment);
    }

    passed = n == t->total.n_touches;
    for (size_t i = 0; passed && i < n; i++) {
        touch_refresh(tracker, &t->touches[i]);
        if (snapshots) {
            conn_snapshots_see(snapshots,
                               conn_entry_conn(t->touches[i].entry));
        }
    }
    while ((!passed || snapshots) && n--) {
        struct conn *conn = conn_entry_conn(t->touches[n].entry);

        /* Others read the states without the window lock. */
        for (size_t i = 0; i < ARRAY_SIZE(before[n]); i++) {
            memcpy(&spillway_conn_tcp_peers(conn)[i], &before[n][i],
                   offsetof(struct spillway_tcp_peer, wscale));
        }
    }

    for (size_t i = 0; i < n_conns; i++) {
        conn_window_unlock(conns[i]);
    }
    return passed;
}
