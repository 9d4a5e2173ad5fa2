/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/events.h"

#include "ovs-thread.h"

#define PREFETCH_AHEAD 8

/* The addresses of an IPv6 event are in the place after it. */
union place {
    struct conn_event event;
    union conn_addrs6 a6[2];
};
BUILD_ASSERT_DECL(sizeof(union place) == 64);

/* It lasts as long as its tracker. */
struct conn_event_ring {
    union place at[CONN_EVENT_RING_SIZE];

    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) atomic_uint32_t head;      /* Written. */
    uint32_t known_tail;                                /* The writer's. */
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) atomic_uint32_t tail;      /* Read. */
};

struct ovs_mutex conn_events_mutex = OVS_MUTEX_INITIALIZER;
static const struct conn_listener *listener OVS_GUARDED_BY(conn_events_mutex);

/* Whichever of the reader and the thread comes first makes the ring. */
static struct conn_event_ring *
get_ring(struct conn_thread *t)
{
    if (OVS_UNLIKELY(!read_acquire(&t->events))) {
        struct conn_event_ring *ring = xzalloc_cacheline(sizeof *ring);

        if (!compare_and_swap(&t->events, NULL, ring)) {
            free_cacheline(ring);
        }
    }
    return read_acquire(&t->events);
}

static union place *
place_at(struct conn_event_ring *ring, uint32_t i)
{
    return &ring->at[i % CONN_EVENT_RING_SIZE];
}

/* Returns false if 'ring', which is that of 't', has no room for an event. */
static bool
make_room(struct conn_thread *t, struct conn_event_ring *ring, uint32_t head)
{
    if (OVS_LIKELY(head + 2 - ring->known_tail <= CONN_EVENT_RING_SIZE)) {
        return true;
    } else if (!thread_is_pmd()) {
        conn_events_deliver(t);
    }
    ring->known_tail = read_acquire(&ring->tail);
    return head + 2 - ring->known_tail <= CONN_EVENT_RING_SIZE;
}

void
conn_event_post__(struct conn_thread *t, enum conn_event_type type,
                  uint32_t id)
{
    struct conn_event_ring *ring = get_ring(t);
    uint32_t head = read_relaxed(&ring->head);
    const struct conn *conn = &t->all[id];

    /* A restored connection has opened elsewhere, or before a restart.  If it
     * is a copy of a peer's, its end is that peer's news too. */
    if (OVS_UNLIKELY(conn_is_restored(conn))
        && (type == CONN_EVENT_OPEN || t->notes_changes)) {
        return;
    } else if (!make_room(t, ring, head)) {
        spillway_counter_add(&t->counters.n_unsent, 1);
        return;
    }

    OVS_PREFETCH_WRITE(place_at(ring, head + PREFETCH_AHEAD));
    place_at(ring, head++)->event = (struct conn_event) {
        { conn->sides[0].key, conn->sides[1].key }, t->now_ms, type
    };
    if (conn_key_is_ipv6(&conn->sides->key)) {
        memcpy(place_at(ring, head++)->a6, conn_addrs6(t->all, conn->sides),
               sizeof ring->at->a6);
    }
    atomic_store_explicit(&ring->head, head, memory_order_release);
}

/* Has 't' pass the waiting events of all threads to the listener, if any. */
void
conn_events_deliver(struct conn_thread *t)
{
    struct conn_thread *writer;

    ovs_mutex_lock(&conn_events_mutex);
    THREAD_SLOTS_FOR_EACH (writer, &t->ct->threads) {
        struct conn_event_ring *ring = (listener ? get_ring(writer)
                                        : read_acquire(&writer->events));
        uint32_t head = ring ? read_acquire(&ring->head) : 0;
        uint32_t tail = ring ? read_relaxed(&ring->tail) : 0;

        while (tail != head) {
            const struct conn_event *event = &place_at(ring, tail++)->event;

            OVS_PREFETCH(place_at(ring, tail + PREFETCH_AHEAD));
            if (listener) {
                listener->take(t, event, place_at(ring, tail)->a6);
            }
            tail += conn_key_is_ipv6(event->keys);
            atomic_store_explicit(&ring->tail, tail, memory_order_release);
        }
    }
    if (listener) {
        listener->flush(t);
    }
    ovs_mutex_unlock(&conn_events_mutex);
}

/* 'new' may be null.  Each thread follows this from its next batch on. */
void
conn_events_listen(const struct conn_listener *new)
{
    listener = new;
    atomic_store(&conn_has_listener, new != NULL);
}
