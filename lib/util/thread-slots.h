/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef UTIL_THREAD_SLOTS_H
#define UTIL_THREAD_SLOTS_H 1

/* Gives each thread a structure of its own, which all threads can find.
 *
 * The structure's first member is a 'struct thread_slot'.  It has cache lines
 * to itself, and lasts as long as its set does.  When its thread ends, another
 * may take it over as it stands, so there are only as many as there have been
 * threads at once.
 *
 *
 * Thread-safety
 * =============
 *
 * Any thread may get its slot or walk the set, with no lock.  A walk meets
 * each slot that was there when it began, and no other.  A thread that takes a
 * slot over sees all that the last one wrote.  What else may be read in
 * another thread's slot is up to the client. */

#include "ovs-thread.h"
#include "util/atomic-value.h"

/* A walk reads no line that the slot's thread writes. */
struct thread_slot {
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) struct thread_slot *next;
    atomic_bool is_taken;
};

struct thread_slots {
    ovsthread_key_t key;
    ATOMIC(struct thread_slot *) first;
    size_t size;
    void (*init)(void *slot, void *aux);
    void *aux;
};

void thread_slots_init(struct thread_slots *, size_t size,
                       void (*init)(void *slot, void *aux), void *aux);
void thread_slots_destroy(struct thread_slots *);
void *thread_slots_take__(struct thread_slots *);

/* Returns the calling thread's structure. */
static inline void *
thread_slots_get(struct thread_slots *slots)
{
    void *slot = ovsthread_getspecific(slots->key);

    return OVS_LIKELY(slot) ? slot : thread_slots_take__(slots);
}

static inline void *
thread_slots_first(const struct thread_slots *slots)
{
    return read_acquire(&slots->first);
}

static inline void *
thread_slots_next(const void *slot)
{
    return ((const struct thread_slot *) slot)->next;
}

#define THREAD_SLOTS_FOR_EACH(SLOT, SLOTS)                      \
    for ((SLOT) = thread_slots_first(SLOTS); (SLOT);            \
         (SLOT) = thread_slots_next(SLOT))

#endif /* util/thread-slots.h */
