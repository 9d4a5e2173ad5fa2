/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The parts of the ct action that are rare or take a lock. */

#include <config.h>
#include "fastpath/track.h"

#include "coverage.h"
#include "fastpath/witness.h"
#include "ovs-thread.h"

COVERAGE_DEFINE(conntrack_prefetch);

/* Conntrack sends the fragments that it holds along with the next batch that
 * comes by, so that batch must not skip it. */
void
fastpath_tracker_open(struct tracker *tracker, const struct fastpath *fp,
                      const struct dp_packet *first)
{
    struct conntrack *ct = dp_netdev_pmd_conntrack(fp->pmd);
    long long int now = fp->pmd->ctx.now / 1000;

    *tracker = (struct tracker) {
        .ct = ct,
        .table = ct->table,
        .now = now,
        .thread = ovsthread_id_self(),
        .usable = !ipf_has_output(ct->ipf, first, now),
        .checks_windows = conntrack_get_tcp_seq_chk(ct),
        .verifies = fp->mode == FASTPATH_VERIFY,
        .policy = UINT32_MAX,
    };
}

void
fastpath_tracker_close(const struct tracker *tracker)
{
    COVERAGE_ADD(conntrack_prefetch, tracker->n_lookups);
}

bool
fastpath_tracker_use_policy(struct tracker *tracker, uint16_t policy)
{
    if (!conn_get_lifetimes(tracker->ct, policy, tracker->lifetimes)) {
        return false;
    }
    tracker->policy = policy;
    return true;
}

static void
make_key(const struct walker *walker, struct conn_key *key)
{
    bool ipv6 = walker->frame.ipv6;
    size_t size = ipv6 ? sizeof(struct in6_addr) : sizeof(ovs_be32);
    struct track_ends ends = track_ends(walker, ipv6);

    memset(key, 0, sizeof *key);
    memcpy(&key->src.addr, ends.src, size);
    memcpy(&key->dst.addr, ends.dst, size);
    key->src.port = ends.src_port;
    key->dst.port = ends.dst_port;
    key->dl_type = htons(ipv6 ? ETH_TYPE_IPV6 : ETH_TYPE_IP);
    key->zone = walker->action->ct.zone;
    key->nw_proto = walker->key.f.nw_proto;
}

/* Like track_find(), after a wrong guess. */
uintptr_t
fastpath_track_search(const struct tracker *tracker,
                      const struct walker *walker)
{
    struct conn_key key;

    make_key(walker, &key);
    return conn_table_find(tracker->table, &key, walker->tracking.hash,
                           tracker->now);
}

struct track_marks
fastpath_track_marks(struct conn *conn)
{
    struct track_marks marks;

    ovs_mutex_lock(&conn->lock);
    marks = (struct track_marks) { conn->label, conn->mark };
    ovs_mutex_unlock(&conn->lock);
    return marks;
}

/* Only with the lock is a write sure to show in the connection's turn. */
void
fastpath_track_refresh(const struct tracker *tracker, struct conn *conn,
                       long long int expiration)
{
    ovs_mutex_lock(&conn->lock);
    conn_set_expiration(conn, expiration, tracker->thread);
    ovs_mutex_unlock(&conn->lock);
}

/* Notes that the next ct action of 'walker' has found 'entry'. */
void
fastpath_track_witness(struct walk *w, const struct walker *walker,
                       uintptr_t entry)
{
    struct conn_key key;

    if (walker->tracking.home) {
        make_key(walker, &key);
    } else {
        key = *conn_entry_key(entry);
    }
    fastpath_witnesses_add(walker_witnesses(w, walker), &key,
                           conn_entry_conn(entry), w->tracker.now);
}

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

/* Moves by 'segment' the windows of all the connections that 't' touches and
 * returns true, or else of none.  If there are 'witnesses', only shows them
 * the result, since stock is about to do the same.
 *
 * Stock holds one connection's lock at a time, so taking several by address
 * cannot deadlock. */
bool
fastpath_move_windows(const struct tracker *tracker, const struct tracking *t,
                      const struct conn_tcp_segment *segment,
                      struct fastpath_witnesses *witnesses)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct spillway_tcp_peer before[FASTPATH_MAX_CTS][2];
    struct conn *conns[FASTPATH_MAX_CTS];
    size_t n_conns = sort_connections(t, conns);
    size_t n;
    bool passed;

    for (size_t i = 0; i < n_conns; i++) {
        ovs_mutex_lock(&conns[i]->lock);
    }

    for (n = 0; n < t->total.n_touches; n++) {
        uintptr_t entry = t->touches[n].entry;
        struct conn *conn = conn_entry_conn(entry);
        struct spillway_tcp_peer *peers = spillway_conn_tcp_peers(conn);

        memcpy(before[n], peers, sizeof before[n]);
        if (tracker->now >= spillway_conn_expiration(conn)
            || !conn_tcp_advance(peers, conn_entry_is_reply(entry), segment,
                                 tracker->checks_windows)) {
            break;
        }
    }

    passed = n == t->total.n_touches;
    for (size_t i = 0; passed && i < n; i++) {
        struct conn *conn = conn_entry_conn(t->touches[i].entry);

        conn_note_writer(conn, tracker->thread);
        conn_set_expiration(conn, t->touches[i].expiration, tracker->thread);
        if (OVS_UNLIKELY(witnesses)) {
            fastpath_witnesses_see(witnesses, conn);
        }
    }
    while (OVS_UNLIKELY(!passed || witnesses) && n--) {
        memcpy(spillway_conn_tcp_peers(conn_entry_conn(t->touches[n].entry)),
               before[n], sizeof before[n]);
    }

    for (size_t i = 0; i < n_conns; i++) {
        ovs_mutex_unlock(&conns[i]->lock);
    }
    return passed;
}
