/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/limits.h"

#define MAX_TALLY 64
#define NEAR (128 * MAX_TALLY)

struct tallies {
    struct thread_slot slot;
    atomic_int8_t of[CONN_ALL_ZONES + 1];
};

/* 'limits' must be all zeros. */
void
conn_limits_init(struct conn_limits *limits)
{
    thread_slots_init(&limits->tallies, sizeof(struct tallies), NULL, NULL);
}

void
conn_limits_destroy(struct conn_limits *limits)
{
    thread_slots_destroy(&limits->tallies);
}

/* Returns the limit in force for 'zone', or CONN_NO_LIMIT. */
int64_t
conn_limits_of_zone(const struct conn_limits *limits, uint16_t zone)
{
    int64_t own = read_relaxed(&limits->zone_limits[zone]);
    uint32_t fallback = read_relaxed(&limits->default_zone_limit);
    int64_t limit = own ? own - 1 : fallback;

    return limit ? limit : CONN_NO_LIMIT;
}

static int64_t
limit_of(const struct conn_limits *limits, uint32_t zone)
{
    return (zone == CONN_ALL_ZONES ? read_relaxed(&limits->limit)
                                   : conn_limits_of_zone(limits, zone));
}

/* With no limit, this does not read a line that other threads write. */
static inline bool
is_near(const struct conn_limits *limits, uint32_t zone)
{
    int64_t limit = limit_of(limits, zone);

    return (limit != CONN_NO_LIMIT
            && OVS_UNLIKELY(read_relaxed(&limits->counts[zone])
                            >= limit - NEAR));
}

static int32_t
sum_tallies(const struct conn_limits *limits, uint32_t zone)
{
    const struct tallies *tallies;
    int32_t sum = 0;

    THREAD_SLOTS_FOR_EACH (tallies, &limits->tallies) {
        sum += read_relaxed(&tallies->of[zone]);
    }
    return sum;
}

/* Returns the number of connections in 'zone', which may be CONN_ALL_ZONES. */
uint32_t
conn_limits_count(const struct conn_limits *limits, uint32_t zone)
{
    int32_t sum = sum_tallies(limits, zone);

    sum += read_relaxed(&limits->counts[zone]);
    return MAX(sum, 0);
}

static inline bool
is_full(const struct conn_limits *limits, uint32_t zone)
{
    return (is_near(limits, zone)
            && conn_limits_count(limits, zone) >= limit_of(limits, zone));
}

bool
conn_limits_table_is_full(const struct conn_limits *limits)
{
    return is_full(limits, CONN_ALL_ZONES);
}

static inline void
add_to_tally(struct conn_limits *limits, struct tallies *own, uint32_t zone,
             int n)
{
    n += read_relaxed(&own->of[zone]);
    if (OVS_UNLIKELY(n <= -MAX_TALLY || n >= MAX_TALLY)) {
        fetch_and(add, &limits->counts[zone], n);
        n = 0;
    }
    atomic_store_relaxed(&own->of[zone], n);
}

static inline void
add(struct conn_limits *limits, struct tallies *own, uint32_t zone, int n)
{
    if (is_near(limits, zone)) {
        fetch_and(add, &limits->counts[zone], n);
    } else {
        add_to_tally(limits, own, zone, n);
    }
}

/* Adds 1 and returns true, unless that would pass the limit. */
static inline bool
add_if_room(struct conn_limits *limits, struct tallies *own, uint32_t zone)
{
    atomic_int32_t *count = &limits->counts[zone];
    int64_t bound;
    int32_t n;

    if (!is_near(limits, zone)) {
        add_to_tally(limits, own, zone, 1);
        return true;
    }

    /* The limit may just have been lifted, so keep this from overflowing. */
    bound = limit_of(limits, zone);
    bound = MIN(bound, UINT32_MAX) - sum_tallies(limits, zone);
    do {
        n = read_relaxed(count);
    } while (n < bound && !compare_and_swap(count, n, n + 1));
    return n < bound;
}

/* Counts 'n' more connections in 'zone', or fewer, whatever the limits. */
void
conn_limits_add(struct conn_limits *limits, uint16_t zone, int n)
{
    struct tallies *own = thread_slots_get(&limits->tallies);

    add(limits, own, zone, n);
    add(limits, own, CONN_ALL_ZONES, n);
}

/* Counts a new connection in 'zone', or says why there may be none. */
enum conn_refusal
conn_limits_admit(struct conn_limits *limits, uint16_t zone)
{
    struct tallies *own = thread_slots_get(&limits->tallies);

    if (is_full(limits, zone)) {
        return CONN_ZONE_FULL;
    } else if (!add_if_room(limits, own, CONN_ALL_ZONES)) {
        return CONN_TABLE_FULL;
    } else if (!add_if_room(limits, own, zone)) {
        add(limits, own, CONN_ALL_ZONES, -1);
        return CONN_ZONE_FULL;
    }
    return CONN_ADMITTED;
}
