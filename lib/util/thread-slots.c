/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "util/thread-slots.h"

static void
leave_slot(void *slot_)
{
    struct thread_slot *slot = slot_;

    atomic_store(&slot->is_taken, false);
}

/* Each slot is 'size' bytes of zeros.  If 'init' is nonnull, that has it
 * before any other thread can find it. */
void
thread_slots_init(struct thread_slots *slots, size_t size,
                  void (*init)(void *slot, void *aux), void *aux)
{
    ovsthread_key_create(&slots->key, leave_slot);
    atomic_init(&slots->first, NULL);
    slots->size = size;
    slots->init = init;
    slots->aux = aux;
}

/* No thread may use 'slots' any more. */
void
thread_slots_destroy(struct thread_slots *slots)
{
    struct thread_slot *slot = thread_slots_first(slots), *next;

    ovsthread_key_delete(slots->key);
    for (; slot; slot = next) {
        next = slot->next;
        free_cacheline(slot);
    }
}

void *
thread_slots_take__(struct thread_slots *slots)
{
    struct thread_slot *slot = thread_slots_first(slots);

    while (slot && !compare_and_swap(&slot->is_taken, false, true)) {
        slot = slot->next;
    }
    if (!slot) {
        slot = xzalloc_cacheline(slots->size);
        atomic_init(&slot->is_taken, true);
        if (slots->init) {
            slots->init(slot, slots->aux);
        }
        do {
            slot->next = thread_slots_first(slots);
        } while (!compare_and_swap(&slots->first, slot->next, slot));
    }
    ovsthread_setspecific(slots->key, slot);
    return slot;
}
