/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_WIRE_H
#define SYNC_WIRE_H 1

/* The stream of connections, which Documentation/state-format.rst describes.
 *
 * Records are framed as in the state file.  A reader skips the types that it
 * does not know, so a later release may add some.  Any other change needs a
 * new version. */

#include "state/format.h"

#define SYNC_MAGIC "SPILLSYN"
#define SYNC_VERSION 1

/* The most that a record may have after its first word. */
#define SYNC_MAX_RECORD 65532

/* SYNC_ACK and the last two go from the receiver to the sender. */
enum sync_type {
    SYNC_HELLO = 1,
    SYNC_ACK,                   /* A mark that has been passed. */
    SYNC_MARK,
    SYNC_ZONE,                  /* A 'struct sync_zone_head', and names. */
    SYNC_TIMEOUTS,              /* A number, and a time for each state. */
    SYNC_COPY_START,            /* About how many connections there are. */
    SYNC_COPY_END,
    SYNC_CONNECTION,            /* A 'struct sync_conn_head', and the record
                                 * that the state file would have. */
    SYNC_DELETE,                /* Likewise.  Only its first tuple counts. */
    SYNC_FLUSH,                 /* A zone. */
    SYNC_END,                   /* Of a hand-over. */
    SYNC_OUTLIVED,              /* A SYNC_CONNECTION's contents.  The receiver
                                 * has seen that one end. */
    SYNC_TABLE_FULL,            /* The receiver has had no room for one. */
};

struct sync_hello {
    char magic[8];
    ovs_be32 version;
    ovs_32aligned_be64 instance;        /* Random, for each table. */
    ovs_be32 epoch;                     /* The latest of any zone. */
};
BUILD_ASSERT_DECL(sizeof(struct sync_hello) == 24);

/* Times are in milliseconds, by the sender's monotonic clock. */
struct sync_mark {
    ovs_32aligned_be64 now;
    ovs_32aligned_be64 sent_until;      /* No earlier change is yet to come.
                                         * 0 during a full copy. */
    ovs_be32 epoch;             /* The receiver's zones up to this have been
                                 * filled again. */
};
BUILD_ASSERT_DECL(sizeof(struct sync_mark) == 20);

#define SYNC_MARK_INTERVAL_MS 50

struct sync_zone_head {
    ovs_be32 number;
    ovs_be32 epoch;             /* Rises when the zone is recycled. */
};
BUILD_ASSERT_DECL(sizeof(struct sync_zone_head) == 8);

struct sync_conn_head {
    ovs_be32 idle_ms;
    ovs_be16 timeouts;          /* From a SYNC_TIMEOUTS, or 0. */
    uint8_t flags;              /* SYNC_CONN_*. */
    uint8_t zero;
};
BUILD_ASSERT_DECL(sizeof(struct sync_conn_head) == 8);

enum {
    SYNC_CONN_ANSWERED = 1 << 0,
    SYNC_CONN_CLOSED = 1 << 1,
    SYNC_CONN_COPY = 1 << 2,        /* The sender has only a copy itself, */
    SYNC_CONN_YOURS = 1 << 3,       /* and that is from the receiver. */
    SYNC_CONN_BLOCKER = 1 << 4,     /* It keeps a disputed port out of use. */
    SYNC_CONN_TOLD = 1 << 5,        /* The receiver has had it before. */
    SYNC_CONN_ORPHAN = 1 << 6,      /* It has sent it, and then forgotten. */
};

#endif /* sync/wire.h */
