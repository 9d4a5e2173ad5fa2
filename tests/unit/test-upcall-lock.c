/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* A PMD drops its packets if it cannot have the lock on upcalls at once.  PMDs
 * that first use the lock together must not do that to each other. */

#include <config.h>
#include "test-spillway.h"

#include "check.h"
#include "fat-rwlock.h"
#include "ovs-atomic.h"
#include "ovs-thread.h"

enum { N_READERS = 2, N_LOCKS = 200, N_ROUNDS = 60 };

static struct fat_rwlock locks[N_LOCKS];
static atomic_count n_arrived;
static pthread_barrier_t done;

/* Spins, because a thread that slept would come too late for the others. */
static void
meet(unsigned int meeting)
{
    atomic_count_inc(&n_arrived);
    for (int i = 0; i < 100000; i++) {
        if (atomic_count_get(&n_arrived) >= (meeting + 1) * N_READERS) {
            return;
        }
    }
}

static void *
reader_main(void *aux OVS_UNUSED)
{
    for (unsigned int i = 0; i < N_LOCKS; i++) {
        int error;

        meet(i);
        error = fat_rwlock_tryrdlock(&locks[i]);
        if (!error) {
            fat_rwlock_unlock(&locks[i]);
        }
        CHECK(!error);
    }

    /* A thread that exits holds each lock's mutex, as a writer does. */
    pthread_barrier_wait(&done);
    return NULL;
}

void
test_upcall_lock(void)
{
    CHECK(!pthread_barrier_init(&done, NULL, N_READERS));
    for (int round = 0; round < N_ROUNDS; round++) {
        pthread_t readers[N_READERS];

        atomic_count_set(&n_arrived, 0);
        for (size_t i = 0; i < N_LOCKS; i++) {
            fat_rwlock_init(&locks[i]);
        }
        for (size_t i = 0; i < N_READERS; i++) {
            readers[i] = ovs_thread_create("reader", reader_main, NULL);
        }
        for (size_t i = 0; i < N_READERS; i++) {
            xpthread_join(readers[i], NULL);
        }
        for (size_t i = 0; i < N_LOCKS; i++) {
            fat_rwlock_destroy(&locks[i]);
        }
    }
    pthread_barrier_destroy(&done);
}
