/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Keeps translations away from OVS's copy of the kernel's routes while that is
 * being made again.
 *
 * At any change to a route, an address or a link, the main thread empties the
 * copy and reads the kernel's tables anew.  A translation that came between
 * the two would find no route for a tunnel and no address to end one at, and
 * its megaflow would drop packets until the next revalidation. */

#include <config.h>

#include <pthread.h>
#include <time.h>

#include "ovs-atomic.h"
#include "ovs/spillway-hooks.h"
#include "timeval.h"

/* From the start of the reading.  A host with so many routes that it takes
 * longer is better served by a PMD that goes on with its other traffic. */
#define MAX_WAIT_MS 250

static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
static atomic_llong deadline_ms;    /* By the wall clock. */

void
spillway_routes_begin_reading(void)
{
    atomic_store(&deadline_ms, time_wall_msec() + MAX_WAIT_MS);
    pthread_rwlock_wrlock(&rwlock);
}

/* Call this before a lookup.  If it returns true, the copy is whole until
 * spillway_routes_release(). */
bool
spillway_routes_hold(void)
{
    struct timespec deadline;
    long long int ms;

    if (!pthread_rwlock_tryrdlock(&rwlock)) {
        return true;
    }
    atomic_read(&deadline_ms, &ms);
    nsec_to_timespec(ms * 1000000, &deadline);
    return !pthread_rwlock_timedrdlock(&rwlock, &deadline);
}

/* Ends a reading, or a hold that has returned 'held'. */
void
spillway_routes_release(bool held)
{
    if (held) {
        pthread_rwlock_unlock(&rwlock);
    }
}
