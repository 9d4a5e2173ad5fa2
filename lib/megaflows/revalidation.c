/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "megaflows/revalidation.h"

#include <string.h>

#include "ovs-thread.h"
#include "ovs/megaflow-hooks.h"
#include "timeval.h"

static atomic_uint32_t epoch;

static struct ovs_mutex mutex = OVS_MUTEX_INITIALIZER;
static struct revalidation_times times OVS_GUARDED_BY(mutex);

/* When the oldest change came that waits for a round, and the oldest that this
 * round applies, or 0. */
static long long int waiting OVS_GUARDED_BY(mutex);
static long long int applying OVS_GUARDED_BY(mutex);

/* Without megaflows a change applies at once, even if no round is run. */
static bool had_megaflows OVS_GUARDED_BY(mutex);

static bool
is_ours(const char *datapath_type)
{
    return strcmp(datapath_type, "system") != 0;
}

/* Returns a number that rises before each call for a revalidation. */
uint32_t
revalidation_epoch(void)
{
    uint32_t value;

    atomic_read(&epoch, &value);
    return value;
}

void
spillway_revalidation_request(const char *datapath_type)
    OVS_EXCLUDED(mutex)
{
    uint32_t old;

    if (is_ours(datapath_type)) {
        atomic_add(&epoch, 1, &old);
        ovs_mutex_lock(&mutex);
        waiting = waiting ? waiting : time_usec();
        ovs_mutex_unlock(&mutex);
    }
}

void
spillway_revalidation_begin(const char *datapath_type, size_t n_megaflows)
    OVS_EXCLUDED(mutex)
{
    if (is_ours(datapath_type)) {
        ovs_mutex_lock(&mutex);
        had_megaflows = n_megaflows != 0;
        if (!applying && waiting) {
            applying = had_megaflows ? waiting : time_usec();
        }
        waiting = 0;
        ovs_mutex_unlock(&mutex);
    }
}

void
spillway_revalidation_end(const char *datapath_type)
    OVS_EXCLUDED(mutex)
{
    ovs_mutex_lock(&mutex);
    if (is_ours(datapath_type) && applying) {
        times.latest = time_usec() - applying;
        times.longest = MAX(times.longest, times.latest);
        applying = 0;
    }
    ovs_mutex_unlock(&mutex);
}

struct revalidation_times
revalidation_times(void)
    OVS_EXCLUDED(mutex)
{
    struct revalidation_times now;
    long long int oldest;

    ovs_mutex_lock(&mutex);
    now = times;
    oldest = applying ? applying : waiting;
    if (oldest && had_megaflows) {
        now.latest = MAX(now.latest, time_usec() - oldest);
        now.longest = MAX(now.longest, now.latest);
    }
    ovs_mutex_unlock(&mutex);
    return now;
}
