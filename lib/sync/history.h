/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SYNC_HISTORY_H
#define SYNC_HISTORY_H 1

/* What this gateway and one peer have had from each other.
 *
 * When two meet again, one may lack a connection that the other has.  It may
 * never have heard of it, or have forgotten it in a restart or with a recycled
 * zone.  It must get it then.  But it may also have seen it end, and then the
 * other must end it too.  This tells those cases apart.
 *
 * Each restart of the peer, recycling of a zone and full copy takes the next
 * number of a count.  A connection's note has the count when it last came.
 * One that the peer has since forgotten is an "orphan". */

#include "sync/note.h"
#include "sync/zones.h"

struct sync_history {
    uint8_t origin;             /* For notes.  0 for a hand-over. */
    const struct sync_zones *zones;     /* Our own.  Null for a hand-over. */

    /* What it has sent. */
    uint64_t instance;
    uint32_t restarted_at;
    uint32_t *recycled_at;      /* By our zones. */

    /* We have had all of its connections from before that time, in those of
     * our zones whose epoch is lower. */
    long long int heard_until;
    uint32_t whole_epoch;

    /* That instance has had all of ours from before that time. */
    uint64_t told_instance;
    long long int told_until;
};

void sync_history_init(struct sync_history *, uint8_t origin,
                       const struct sync_zones *);
void sync_history_destroy(struct sync_history *);

uint32_t sync_history_count(void);
uint32_t sync_history_count_event(void);

bool sync_history_is_source(const struct sync_history *,
                            const struct conn_thread *, uint32_t id);
bool sync_history_has_told(const struct sync_history *, uint64_t instance,
                           const struct conn_thread *, uint32_t id);
bool sync_history_has_heard(const struct sync_history *, uint16_t zone,
                            long long int idle_ms, bool were_told);

#endif /* sync/history.h */
