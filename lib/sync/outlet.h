/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_OUTLET_H
#define SYNC_OUTLET_H 1

/* The records that go to one peer, or to the successor in a hand-over.
 *
 * An outlet starts with a full copy, which waits for room on its link.  The
 * changes that sync/sender.h finds go in between. */

#include "sync/receiver.h"

struct sync_outlet {
    struct sync_link *link;
    struct sync_counters *counters;
    struct sync_receiver *receiver;     /* The same peer's, if any. */

    bool is_open;               /* It has been greeted, and takes records. */
    struct sync_greeting peer;
    uint32_t epoch;             /* The latest that it has been told of. */
    unsigned long *told_timeouts;

    /* A walk of the table, for all zones or else for 'walked'. */
    bool is_walking, is_full_copy;
    uint32_t cursor;
    unsigned long *walked, *wanted;
    bool has_wanted;
    uint32_t asked_epoch;       /* The peer's latest that has wanted any. */
    uint32_t filled_epoch;      /* Likewise, of those that are done. */

    bool peer_is_full;
    long long int marked_at;
    long long int synced_until; /* By its last acknowledgment, or 0. */
};

/* A record that any outlet can take. */
struct sync_record {
    struct sync_conn_head head;
    struct ofpbuf tail;
    uint64_t stub[256 / 8];
};
void sync_record_init(struct sync_record *, const struct conn_info *);
void sync_record_of(struct sync_record *, const struct conn_thread *,
                    uint32_t id, const struct conn_info *);

struct sync_outlet *sync_outlet_create(struct sync_link *,
                                       struct sync_counters *,
                                       struct sync_receiver *);
void sync_outlet_destroy(struct sync_outlet *);
void sync_outlet_open(struct sync_outlet *, const struct conn_thread *);
void sync_outlet_mark(struct sync_outlet *, long long int sent_until);
bool sync_outlet_run(struct sync_outlet *, struct conn_thread *);
void sync_outlet_tell_zones(struct sync_outlet *);

void sync_outlet_put(struct sync_outlet *, const struct conn_thread *,
                     enum sync_type, const struct sync_record *);
void sync_outlet_copy_zone(struct sync_outlet *, uint16_t zone);
void sync_outlet_put_delete(struct sync_outlet *, const struct conn_thread *,
                            const struct conn_tuple *);

/* A peer needs no connection that has only sent a SYN: its client will send
 * that again, and a flood of them is better not copied. */
static inline bool
sync_outlet_takes_all(const struct sync_outlet *outlet)
{
    return !outlet->receiver;
}

#endif /* sync/outlet.h */
