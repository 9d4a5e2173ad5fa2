/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_STACK_H
#define OVS_INSIDE_STACK_H 1

/* Keeps translation and recirculation within their thread's stack.  Only Open
 * vSwitch's ofproto/ofproto-dpif-xlate.c and lib/dpif-netdev.c include
 * this. */

#include <pthread.h>

#include "ovs-thread.h"

/* For all that is called between two checks.  Open vSwitch gives a thread at
 * least twice this. */
#define SPILLWAY_STACK_RESERVE (256 * 1024)

/* The lowest address at which this thread may go deeper, or 0 before it first
 * does. */
DEFINE_STATIC_PER_THREAD_DATA(uintptr_t, spillway_stack_floor, 0);

static uintptr_t
spillway_find_stack_floor(void)
{
    uintptr_t lowest = 1;       /* No limit, if the stack is unknown. */
    pthread_attr_t attr;
    size_t size;
    void *start;

    if (!pthread_getattr_np(pthread_self(), &attr)) {
        if (!pthread_attr_getstack(&attr, &start, &size)) {
            lowest = (uintptr_t) start + MIN(SPILLWAY_STACK_RESERVE, size / 2);
        }
        pthread_attr_destroy(&attr);
    }
    return lowest;
}

static bool
spillway_stack_is_short(void)
{
    uintptr_t *lowest = spillway_stack_floor_get();
    const void *frame = __builtin_frame_address(0);

    if (OVS_UNLIKELY(!*lowest)) {
        *lowest = spillway_find_stack_floor();
    }
    return (uintptr_t) frame < *lowest;
}

#endif /* ovs/inside-stack.h */
