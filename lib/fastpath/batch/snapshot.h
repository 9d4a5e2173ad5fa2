/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_SNAPSHOT_H
#define FASTPATH_BATCH_SNAPSHOT_H 1

/* ecmp-fastpath=verify's view of the connection table.
 *
 * A snapshot records one lookup of the fast path's, and the connection as the
 * fast path leaves it.  Stock then takes a copy of the packet through the same
 * table, and must leave each connection just so. */

#include "conntrack/open.h"
#include "fastpath/compile/ct.h"

struct conn_snapshot {
    struct conn_key key;        /* Only its zone, for a snapshot by 'hash'. */
    uint64_t hash;              /* Otherwise 0. */
    struct conn *conn;          /* Null if there was none. */
    uint32_t turn;              /* At the lookup. */
    ovs_u128 label;             /* Likewise. */
    bool was_right;             /* 'conn' had 'key', and had not expired. */

    bool has_state;
    struct fastpath_conn_state {
        long long int expiration;
        uint64_t summary;
        struct spillway_tcp_peer peers[2];
    } state;
};

/* Those of one packet.  The last can be of a ct action that it stopped at. */
struct conn_snapshots {
    size_t n;
    struct conn_snapshot at[FASTPATH_MAX_CTS];
};

void conn_snapshots_add(struct conn_snapshots *,
                        const struct conn_key *, struct conn *,
                        long long int now);
void conn_snapshots_add_absent(struct conn_snapshots *, uint16_t zone,
                               uint64_t hash);
void conn_snapshots_see(struct conn_snapshots *, struct conn *);
void conn_snapshots_complete(struct conn_snapshots *, size_t n_cts);

bool conn_snapshots_agree(const struct conn_snapshots *,
                          struct conntrack *, long long int now);
bool conn_snapshots_disturbed(const struct conn_snapshots *,
                              struct conntrack *, long long int now);

#endif /* fastpath/batch/snapshot.h */
