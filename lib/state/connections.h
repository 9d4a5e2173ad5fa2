/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef STATE_CONNECTIONS_H
#define STATE_CONNECTIONS_H 1

/* Connections in the state file. */

#include "conntrack/info.h"
#include "state/file.h"

/* One that has been read, but for what is particular to a running switch. */
struct state_conn {
    struct state_connection head;
    struct conn_info info;
};

#define STATE_MAX_CONN_SIZE 256

void state_conn_encode(const struct conn_info *, struct ofpbuf *);
void state_save_connections(struct state_writer *);

void state_expect_connections(struct conntrack *, const struct state_reader *);
bool state_conn_parse(struct ofpbuf *record, struct state_conn *);
enum state_fate state_conn_restore(struct conntrack *, struct state_conn *,
                                   long long int now, long long int ms_left,
                                   uint32_t policy);

#endif /* state/connections.h */
