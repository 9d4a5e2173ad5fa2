/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/events.h"

/* It has one writer and one reader, and lasts as long as its tracker. */
struct conn_event_ring {
    atomic_uint32_t head;       /* Written so far. */
    atomic_bool has_lost;
    struct conn_event at[CONN_EVENT_RING_SIZE];
    atomic_uint32_t tail;       /* Read so far. */
};

/* Whichever of the listener and the thread comes first makes the ring. */
static struct conn_event_ring *
get_ring(struct conn_thread *t)
{
    if (!read_acquire(&t->events)) {
        struct conn_event_ring *ring = xmalloc(sizeof *ring);

        memset(ring, 0, sizeof *ring);
        if (!compare_and_swap(&t->events, NULL, ring)) {
            free(ring);
        }
    }
    return read_acquire(&t->events);
}

void
conn_event_post__(struct conn_thread *t, enum conn_event_type type,
                  uint32_t id)
{
    struct conn_event_ring *ring = get_ring(t);
    uint32_t head = read_relaxed(&ring->head);
    struct conn_event *event = &ring->at[head % CONN_EVENT_RING_SIZE];

    if (head - read_acquire(&ring->tail) == CONN_EVENT_RING_SIZE) {
        atomic_store_relaxed(&ring->has_lost, true);
        return;
    }
    event->type = type;
    conn_get_info(t, id, &event->info);
    atomic_store_explicit(&ring->head, head + 1, memory_order_release);
}

/* Passes each waiting event to 'take', which may be null.  Returns false if
 * some have been lost since the last call. */
bool
conn_events_read(struct conntrack *ct,
                 void (*take)(const struct conn_event *, void *aux), void *aux)
{
    bool is_complete = true;
    struct conn_thread *t;

    THREAD_SLOTS_FOR_EACH (t, &ct->threads) {
        struct conn_event_ring *ring = get_ring(t);
        uint32_t head = read_acquire(&ring->head);

        for (uint32_t i = read_relaxed(&ring->tail); take && i != head; i++) {
            take(&ring->at[i % CONN_EVENT_RING_SIZE], aux);
        }
        atomic_store_explicit(&ring->tail, head, memory_order_release);
        is_complete &= !atomic_exchange(&ring->has_lost, false);
    }
    return is_complete;
}

/* Each thread follows this from its next batch on. */
void
conn_events_listen(struct conntrack *ct, bool listens)
{
    if (listens) {
        conn_events_read(ct, NULL, NULL);
    }
    atomic_store(&ct->has_listener, listens);
}
