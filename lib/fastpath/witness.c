/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/witness.h"

#include "ovs-thread.h"

static void
read_state(struct conn *conn, struct fastpath_conn_state *state)
    OVS_REQUIRES(conn->lock)
{
    memset(state, 0, sizeof *state);
    state->expiration = spillway_conn_expiration(conn);
    state->summary = conn_get_summary(conn).word;
    state->label = conn->label;
    if (spillway_conn_key(conn, false)->nw_proto == IPPROTO_TCP) {
        memcpy(state->peers, spillway_conn_tcp_peers(conn),
               sizeof state->peers);
    }
}

static void
lock_and_read_state(struct conn *conn, struct fastpath_conn_state *state)
{
    ovs_mutex_lock(&conn->lock);
    read_state(conn, state);
    ovs_mutex_unlock(&conn->lock);
}

/* Call this before reading anything that can change in 'conn'. */
void
fastpath_witness_init(struct fastpath_witness *w, const struct conn_key *key,
                      struct conn *conn)
{
    *w = (struct fastpath_witness) { .key = *key, .conn = conn };
    if (conn) {
        ovs_mutex_lock(&conn->lock);
        conn_note_writer(conn, ovsthread_id_self());
        w->turn = conn_get_turn(conn);
        ovs_mutex_unlock(&conn->lock);
    }
}

/* Has those of the first 'n' of 'all' that found 'conn' record its state. */
void
fastpath_witnesses_see(struct fastpath_witnesses *all, size_t n,
                       struct conn *conn)
    OVS_REQUIRES(conn->lock)
{
    for (struct fastpath_witness *w = all->at; w < &all->at[n]; w++) {
        if (w->conn == conn) {
            read_state(conn, &w->state);
            w->has_state = true;
        }
    }
}

/* Has the others record theirs. */
void
fastpath_witnesses_complete(struct fastpath_witnesses *all, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        if (all->at[i].conn && !all->at[i].has_state) {
            lock_and_read_state(all->at[i].conn, &all->at[i].state);
        }
    }
}

/* Returns true if 'ct' is as the witnesses have recorded it. */
bool
fastpath_witnesses_agree(const struct fastpath_witnesses *all, size_t n,
                         struct conntrack *ct, long long int now)
{
    for (size_t i = 0; i < n; i++) {
        const struct fastpath_witness *w = &all->at[i];
        struct fastpath_conn_state state;
        struct conn *conn;

        spillway_conn_lookup(ct, &w->key, now, &conn, NULL);
        if (conn != w->conn) {
            return false;
        } else if (conn) {
            lock_and_read_state(conn, &state);
            if (memcmp(&state, &w->state, sizeof state) != 0) {
                return false;
            }
        }
    }
    return true;
}

/* Returns true if another thread has changed, added or removed a connection
 * since a witness looked for it. */
bool
fastpath_witnesses_disturbed(const struct fastpath_witnesses *all, size_t n,
                             struct conntrack *ct, long long int now)
{
    uint16_t self = ovsthread_id_self();

    for (size_t i = 0; i < n; i++) {
        const struct fastpath_witness *w = &all->at[i];
        struct conn *conn;
        uint32_t turn;

        spillway_conn_lookup(ct, &w->key, now, &conn, NULL);
        if (w->conn && conn != w->conn) {
            return true;
        } else if (conn) {
            ovs_mutex_lock(&conn->lock);
            turn = conn_get_turn(conn);
            ovs_mutex_unlock(&conn->lock);

            if (turn != (w->conn ? w->turn : conn_next_turn(0, self))) {
                return true;
            }
        }
    }
    return false;
}
