/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_EVENTS_H
#define CONNTRACK_EVENTS_H 1

/* News of connections that open or end, for one listener.
 *
 * Each thread puts its events in a ring of its own, and never waits for room.
 * A listener that falls behind is told so, and can start again from a walk of
 * the table.  Events from one thread keep their order.
 *
 * While nobody listens, an event costs a test of one flag. */

#include "conntrack/info.h"

#define CONN_EVENT_RING_SIZE 4096

struct conn_event {
    enum conn_event_type {
        CONN_EVENT_OPEN,
        CONN_EVENT_END,
    } type;
    struct conn_info info;
};

/* For the listener's thread. */
void conn_events_listen(struct conntrack *, bool);
bool conn_events_read(struct conntrack *,
                      void (*)(const struct conn_event *, void *aux),
                      void *aux);

__attribute__((cold)) void conn_event_post__(struct conn_thread *,
                                             enum conn_event_type,
                                             uint32_t id);

static inline ALWAYS_INLINE void
conn_event_post(struct conn_thread *t, enum conn_event_type type, uint32_t id)
{
    if (OVS_UNLIKELY(t->has_listener)) {
        conn_event_post__(t, type, id);
    }
}

#endif /* conntrack/events.h */
