/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_CONN_H
#define OVS_CONN_H 1

/* The insides of conntrack's connections. */

#include "conntrack-private.h"
#include "ovs-features.h"
#include "ovs/conntrack-hooks.h"

/* Enough for a connection of any protocol. */
#define SPILLWAY_CONN_SIZE \
    (sizeof(struct conn) + 2 * sizeof(struct spillway_tcp_peer))

/* Returns the key that packets of 'conn' arrive with, in one direction. */
static inline ALWAYS_INLINE const struct conn_key *
spillway_conn_key(const struct conn *conn, bool reply)
{
#if OVS_HAS_CONN_KEY_NODES
    return &conn->key_node[reply ? CT_DIR_REV : CT_DIR_FWD].key;
#else
    return reply ? &conn->rev_key : &conn->key;
#endif
}

/* Both ends of such a key have the id, where the port would be. */
static inline bool
conn_key_is_icmp(const struct conn_key *key)
{
    return (key->nw_proto == (key->dl_type == htons(ETH_TYPE_IP)
                              ? IPPROTO_ICMP : IPPROTO_ICMPV6));
}

static inline ALWAYS_INLINE long long int
spillway_conn_expiration(const struct conn *conn)
{
    long long int expiration;

    atomic_read_relaxed(&CONST_CAST(struct conn *, conn)->expiration,
                        &expiration);
    return expiration;
}

/* Fetches what a packet of an open connection writes.  'conn' starts a cache
 * line, or is no connection at all. */
static inline ALWAYS_INLINE void
spillway_conn_prefetch_state(const struct conn *conn, bool tcp)
{
    uintptr_t base = (uintptr_t) conn;

    OVS_PREFETCH_WRITE((void *) (base + offsetof(struct conn, spillway)));
    if (tcp) {
        OVS_PREFETCH_WRITE((void *) (base + SPILLWAY_CONN_SIZE - 1));
    }
}

static inline ALWAYS_INLINE void
spillway_conn_prefetch(const struct conn *conn, bool tcp)
{
    OVS_PREFETCH(spillway_conn_key(conn, false));
    OVS_PREFETCH(&spillway_conn_key(conn, true)->nw_proto);
    spillway_conn_prefetch_state(conn, tcp);
}

/* Returns the original sender of a TCP connection, and after it the other. */
static inline ALWAYS_INLINE struct spillway_tcp_peer *
spillway_conn_tcp_peers(struct conn *conn)
{
    return (struct spillway_tcp_peer *) (conn + 1);
}

/* Returns the state of a connection other than TCP's. */
static inline uint8_t *
spillway_conn_progress(struct conn *conn)
    OVS_REQUIRES(conn->lock)
{
    return (uint8_t *) (conn + 1);
}

/* Returns a connection that is in no table, with the original and the reply
 * 'keys'. */
static inline struct conn *
spillway_conn_create(const struct conn_key keys[2])
{
    struct conn *conn = spillway_conn_alloc(SPILLWAY_CONN_SIZE);

    for (int i = 0; i < 2; i++) {
        memcpy(CONST_CAST(struct conn_key *, spillway_conn_key(conn, i)),
               &keys[i], sizeof *keys);
#if OVS_HAS_CONN_KEY_NODES
        conn->key_node[i].dir = i ? CT_DIR_REV : CT_DIR_FWD;
#endif
    }
    ovs_mutex_init_adaptive(&conn->lock);
    atomic_flag_clear(&conn->reclaimed);
    return conn;
}

#endif /* ovs/conn.h */
