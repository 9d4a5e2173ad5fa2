/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_EVENTS_H
#define CONNTRACK_EVENTS_H 1

/* News of the connections that NAT rewrites, as they open and end, for one
 * listener.
 *
 * Each thread puts its events in a ring of its own.  A PMD never waits for
 * room, but counts the event as unsent.  While nobody listens, an event costs
 * a test of one flag.
 *
 *
 * Thread-safety
 * =============
 *
 * A ring has one writer.  Its reader is whoever holds 'conn_events_mutex':
 * mostly the upkeep thread, but also any thread but a PMD whose own ring is
 * full.  Events from one thread keep their order. */

#include "conntrack/tracker.h"

#define CONN_EVENT_RING_SIZE 65536      /* IPv6 takes two places. */

struct conn_event {
    union conn_key keys[2];     /* Of the original direction, and replies. */
    long long int at_ms;        /* As in time_msec(). */
    enum conn_event_type {
        CONN_EVENT_OPEN,
        CONN_EVENT_END,
    } type;
};

/* These are called with the mutex. */
struct conn_listener {
    /* 'a6' has the addresses for 'keys', if those are IPv6. */
    void (*take)(struct conn_thread *, const struct conn_event *,
                 const union conn_addrs6 a6[2]);
    void (*flush)(struct conn_thread *);
};

extern struct ovs_mutex conn_events_mutex;

void conn_events_listen(const struct conn_listener *)
    OVS_REQUIRES(conn_events_mutex);
void conn_events_deliver(struct conn_thread *) OVS_EXCLUDED(conn_events_mutex);
void conn_event_post__(struct conn_thread *, enum conn_event_type,
                       uint32_t id);

static inline ALWAYS_INLINE void
conn_event_post(struct conn_thread *t, enum conn_event_type type, uint32_t id)
{
    if (OVS_UNLIKELY(t->has_listener) && t->all[id].traits & CONN_REWRITES) {
        conn_event_post__(t, type, id);
    }
}

#endif /* conntrack/events.h */
