/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_WITNESS_H
#define FASTPATH_WITNESS_H 1

/* ecmp-fastpath=verify's view of the connection table.
 *
 * A witness records one lookup of the fast path's, and the connection as the
 * fast path leaves it.  Stock then takes a copy of the packet through the same
 * table, and must leave each connection just so. */

#include "conntrack/open.h"
#include "fastpath/ct.h"

struct fastpath_witness {
    struct conn_key key;        /* Only its zone, for a witness by 'hash'. */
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
struct fastpath_witnesses {
    size_t n;
    struct fastpath_witness at[FASTPATH_MAX_CTS];
};

void fastpath_witnesses_add(struct fastpath_witnesses *,
                            const struct conn_key *, struct conn *,
                            long long int now);
void fastpath_witnesses_add_absent(struct fastpath_witnesses *, uint16_t zone,
                                   uint64_t hash);
void fastpath_witnesses_see(struct fastpath_witnesses *, struct conn *);
void fastpath_witnesses_complete(struct fastpath_witnesses *, size_t n_cts);

bool fastpath_witnesses_agree(const struct fastpath_witnesses *,
                              struct conntrack *, long long int now);
bool fastpath_witnesses_disturbed(const struct fastpath_witnesses *,
                                  struct conntrack *, long long int now);

#endif /* fastpath/witness.h */
