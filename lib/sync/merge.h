/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_MERGE_H
#define SYNC_MERGE_H 1

/* Puts a peer's connection into the table, which may have its own idea of that
 * connection, or of its ports. */

#include "sync/history.h"

/* A connection that has been received. */
struct sync_conn {
    struct conn_info info;      /* With our own zone and timeouts. */
    int32_t idle_ticks;
    uint8_t flags;              /* SYNC_CONN_*. */
    bool is_reunion;            /* It is part of a full copy, or beside one. */
    bool marks_change;          /* For a hand-over's journal. */
    struct ofpbuf record;       /* As it came. */
};

enum sync_fate {
    SYNC_NO_ZONE,
    SYNC_NO_ROOM,
    SYNC_MALFORMED,
    SYNC_DISPUTED,              /* Two hosts had its port.  Neither has now. */
    SYNC_N_REFUSALS,
    SYNC_MERGED = SYNC_N_REFUSALS,      /* Or the table knew better. */
    SYNC_HAS_ENDED,             /* Here, and the peer has not heard. */
};

enum sync_fate sync_merge(struct conn_thread *, const struct sync_history *,
                          const struct sync_conn *);
enum sync_fate sync_replace(struct conn_thread *, const struct sync_conn *);

#endif /* sync/merge.h */
