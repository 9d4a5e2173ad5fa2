/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/batch/snapshot.h"

#include "conntrack/table.h"
#include "ovs-thread.h"

/* Needs the window lock. */
static void
read_state(struct conn *conn, struct fastpath_conn_state *state)
{
    memset(state, 0, sizeof *state);
    state->expiration = spillway_conn_expiration(conn);
    state->summary = conn_get_summary(conn).word;
    if (spillway_conn_key(conn, false)->nw_proto == IPPROTO_TCP) {
        memcpy(state->peers, spillway_conn_tcp_peers(conn),
               sizeof state->peers);
    }
}

/* Keeps out every other writer. */
static void
seize(struct conn *conn)
    OVS_ACQUIRES(conn->lock) OVS_NO_THREAD_SAFETY_ANALYSIS
{
    ovs_mutex_lock(&conn->lock);
    conn_window_lock(conn);
}

static void
let_go(struct conn *conn)
    OVS_RELEASES(conn->lock) OVS_NO_THREAD_SAFETY_ANALYSIS
{
    conn_window_unlock(conn);
    ovs_mutex_unlock(&conn->lock);
}

static uint32_t
seize_turn(struct conn *conn)
{
    uint32_t turn;

    seize(conn);
    turn = conn_get_turn(conn);
    let_go(conn);
    return turn;
}

/* Call this before reading anything that can change in 'conn'. */
void
conn_snapshots_add(struct conn_snapshots *all,
                   const struct conn_key *key, struct conn *conn,
                   long long int now)
{
    struct conn_snapshot *w = &all->at[all->n++];

    *w = (struct conn_snapshot) { .key = *key, .conn = conn };
    if (conn) {
        seize(conn);
        conn_note_writer(conn, ovsthread_id_self());
        w->turn = conn_get_turn(conn);
        w->label = conn->label;
        let_go(conn);

        /* An expiration of 0 is forced, maybe just now by another thread. */
        w->was_right = ((conn_keys_equal(key, spillway_conn_key(conn, false))
                         || conn_keys_equal(key,
                                            spillway_conn_key(conn, true)))
                        && (now < spillway_conn_expiration(conn)
                            || !spillway_conn_expiration(conn)));
    }
}

/* For a lookup that found nothing, of which only 'hash' is known. */
void
conn_snapshots_add_absent(struct conn_snapshots *all, uint16_t zone,
                          uint64_t hash)
{
    all->at[all->n++] = (struct conn_snapshot) { .key.zone = zone,
                                                 .hash = hash };
}

/* Has those of 'all' that found 'conn' record its state.  Needs the window
 * lock. */
void
conn_snapshots_see(struct conn_snapshots *all, struct conn *conn)
{
    for (struct conn_snapshot *w = all->at; w < &all->at[all->n]; w++) {
        if (w->conn == conn) {
            read_state(conn, &w->state);
            w->has_state = true;
        }
    }
}

/* Has the others record theirs, now that 'n_cts' ct actions are done. */
void
conn_snapshots_complete(struct conn_snapshots *all, size_t n_cts)
{
    all->n = MIN(all->n, n_cts);
    for (size_t i = 0; i < all->n; i++) {
        struct conn *conn = all->at[i].conn;

        if (conn && !all->at[i].has_state) {
            conn_window_lock(conn);
            read_state(conn, &all->at[i].state);
            conn_window_unlock(conn);
        }
    }
}

/* Returns true if 'ct' is as the snapshots have recorded it. */
bool
conn_snapshots_agree(const struct conn_snapshots *all,
                     struct conntrack *ct, long long int now)
{
    for (size_t i = 0; i < all->n; i++) {
        const struct conn_snapshot *w = &all->at[i];
        struct fastpath_conn_state state;
        struct conn *conn;

        spillway_conn_lookup(ct, &w->key, now, &conn, NULL);
        if (conn != w->conn) {
            return false;
        } else if (conn) {
            ovs_u128 label;

            seize(conn);
            read_state(conn, &state);
            label = conn->label;
            let_go(conn);
            if (memcmp(&state, &w->state, sizeof state) != 0
                || !ovs_u128_equals(label, w->label)) {
                return false;
            }
        }
    }
    return true;
}

static bool
is_disturbed(const struct conn_snapshot *w, struct conntrack *ct,
             long long int now)
{
    struct conn *conn;

    if (w->hash) {
        return !conn_zone_surely_lacks(conn_table_zone(ct->table, w->key.zone),
                                       w->hash);
    } else if (w->conn && !w->was_right) {
        return false;
    } else if (w->conn && seize_turn(w->conn) != w->turn) {
        return true;
    }

    spillway_conn_lookup(ct, &w->key, now, &conn, NULL);
    if (conn == w->conn) {
        return false;
    }

    /* A connection that is gone, and not by force, was flushed. */
    return ((w->conn && spillway_conn_expiration(w->conn))
            || !conn
            || (seize_turn(conn)
                != conn_next_turn(0, ovsthread_id_self())));
}

/* Returns true if another thread has changed, added or removed a connection
 * since a snapshot looked for it. */
bool
conn_snapshots_disturbed(const struct conn_snapshots *all,
                         struct conntrack *ct, long long int now)
{
    for (size_t i = 0; i < all->n; i++) {
        if (is_disturbed(&all->at[i], ct, now)) {
            return true;
        }
    }
    return false;
}
