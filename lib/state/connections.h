/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef STATE_CONNECTIONS_H
#define STATE_CONNECTIONS_H 1

/* Connections in the state file. */

#include "ovs/conn.h"
#include "state/file.h"

/* One that has been read, but for what is particular to a running switch. */
struct state_conn {
    struct state_connection head;
    struct conn_key keys[2];
    struct conn_key parent;
    struct spillway_tcp_peer peers[2];
    ovs_u128 label;
    struct state_helper helper;
};

void state_save_connections(struct state_writer *);

bool state_conn_parse(struct ofpbuf *record, struct state_conn *);
enum state_fate state_conn_restore(struct conntrack *,
                                   const struct state_conn *,
                                   long long int expiration, uint32_t policy);

#endif /* state/connections.h */
