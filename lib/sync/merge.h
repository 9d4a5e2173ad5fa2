/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_MERGE_H
#define SYNC_MERGE_H 1

/* Puts a peer's connection into the table, which may have its own idea of that
 * connection, or of its ports. */

#include "conntrack/info.h"

/* A connection that has been received. */
struct sync_conn {
    struct conn_info info;      /* With our own zone and timeouts. */
    int32_t idle_ticks;
    uint8_t flags;              /* SYNC_CONN_*. */
    uint8_t origin;             /* For its note.  0 in a hand-over. */
    uint32_t stamp;
};

enum sync_fate {
    SYNC_NO_ZONE,
    SYNC_NO_ROOM,
    SYNC_MALFORMED,
    SYNC_DISPUTED,              /* Two hosts had its port.  Neither has now. */
    SYNC_N_REFUSALS,
    SYNC_MERGED = SYNC_N_REFUSALS,      /* Or the table knew better. */
};

enum sync_fate sync_merge(struct conn_thread *, const struct sync_conn *);
enum sync_fate sync_replace(struct conn_thread *, const struct sync_conn *);

#endif /* sync/merge.h */
