/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "sync/history.h"

#include "timeval.h"

/* A connection that has had packets for longer than this after a parting has
 * gone on here, whatever has become of it there. */
#define STRAGGLER_MS 5000

/* The age by which a peer has surely sent a connection. */
#define SENT_BY_MS 100

/* Notes outlast peers, so all share this. */
static uint32_t n_events;

uint32_t
sync_history_count(void)
{
    return n_events;
}

uint32_t
sync_history_count_event(void)
{
    return ++n_events;
}

void
sync_history_init(struct sync_history *h, uint8_t origin,
                  const struct sync_zones *zones)
{
    *h = (struct sync_history) {
        .origin = origin,
        .zones = zones,
        .restarted_at = sync_history_count_event(),
        .recycled_at = xcalloc(SYNC_N_ZONES, sizeof *h->recycled_at),
    };
}

void
sync_history_destroy(struct sync_history *h)
{
    free(h->recycled_at);
}

/* Returns true if connection 'id' is a copy from the peer, and no orphan. */
bool
sync_history_is_source(const struct sync_history *h,
                       const struct conn_thread *t, uint32_t id)
{
    const struct conn *conn = &t->all[id];
    const struct conn_note *note;

    if (!conn_is_restored(conn)) {
        return false;
    }
    note = sync_note(t, id);
    return (note->origin == h->origin && note->stamp >= h->restarted_at
            && note->stamp >= h->recycled_at[conn->sides->key.zone]);
}

/* Returns true if that 'instance' of the peer had connection 'id' when it last
 * confirmed anything, and that has hardly been used here since. */
bool
sync_history_has_told(const struct sync_history *h, uint64_t instance,
                      const struct conn_thread *t, uint32_t id)
{
    const struct conn_note *note = sync_note(t, id);
    uint32_t until = h->told_until / CONN_TICK_MS;

    return (instance == h->told_instance && note->flags & SYNC_NOTE_SHARED
            && INT_MOD_LT(note->shared_at, until)
            && INT_MOD_LT(conn_last_used(&t->all[id]),
                          until + STRAGGLER_MS / CONN_TICK_MS));
}

/* Returns true if we have had a connection in 'zone' that the peer now sends
 * again.  It has been idle for 'idle_ms', and the peer says if we 'were_told'
 * of it. */
bool
sync_history_has_heard(const struct sync_history *h, uint16_t zone,
                       long long int idle_ms, bool were_told)
{
    return (h->zones->at[zone].epoch < h->whole_epoch
            && (were_told
                || time_msec() - idle_ms + SENT_BY_MS < h->heard_until));
}
