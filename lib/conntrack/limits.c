/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/limits.h"

#define MAX_TALLY 64
#define NEAR (128 * MAX_TALLY)

/* Returns the limit in force for 'zone', or CONN_NO_LIMIT. */
int64_t
conn_limits_of_zone(const struct conn_limits *limits, uint16_t zone)
{
    int64_t own = read_relaxed(&limits->zones[zone].limit);
    uint32_t fallback = read_relaxed(&limits->default_zone_limit);
    int64_t limit = own ? own - 1 : fallback;

    return limit ? limit : CONN_NO_LIMIT;
}

/* Counts 'n' more connections in 'zone', or fewer, whatever the limits. */
void
conn_limits_add(struct conn_limits *limits, uint16_t zone, int n)
{
    fetch_and(add, &limits->zones[zone].count, n);
    fetch_and(add, &limits->count, n);
}

/* Adds 'tally' to the counts, and empties it. */
void
conn_limits_settle(struct conn_limits *limits, struct conn_tally *tally)
{
    if (tally->n) {
        for (size_t i = 0; i < ARRAY_SIZE(tally->zones); i++) {
            struct conn_zone_tally *z = &tally->zones[i];

            if (z->n) {
                fetch_and(add, &limits->zones[z->zone].count, z->n);
                z->n = 0;
            }
        }
        fetch_and(add, &limits->count, tally->n);
        tally->n = 0;
    }
}

static bool
count_below(atomic_int32_t *count, int64_t limit)
{
    int32_t n;

    do {
        n = read_relaxed(count);
    } while (n < limit && !compare_and_swap(count, n, n + 1));
    return n < limit;
}

/* Counts a new connection in 'zone', or says why there may be none. */
enum conn_refusal
conn_limits_admit(struct conn_limits *limits, struct conn_tally *tally,
                  uint16_t zone)
{
    struct conn_zone_tally *z = &tally->zones[zone % ARRAY_SIZE(tally->zones)];
    atomic_int32_t *zone_count = &limits->zones[zone].count;
    int64_t zone_limit = conn_limits_of_zone(limits, zone);
    int64_t limit = read_relaxed(&limits->limit);

    if (OVS_LIKELY(conn_limits_count(zone_count) < zone_limit - NEAR
                   && conn_limits_count(&limits->count) < limit - NEAR)) {
        if (OVS_UNLIKELY(tally->n == MAX_TALLY || (z->n && z->zone != zone))) {
            conn_limits_settle(limits, tally);
        }
        z->zone = zone;
        z->n++;
        tally->n++;
        return CONN_ADMITTED;
    }

    conn_limits_settle(limits, tally);
    if (conn_limits_count(zone_count) >= zone_limit) {
        return CONN_ZONE_FULL;
    } else if (!count_below(&limits->count, limit)) {
        return CONN_TABLE_FULL;
    } else if (!count_below(zone_count, zone_limit)) {
        fetch_and(sub, &limits->count, 1);
        return CONN_ZONE_FULL;
    }
    return CONN_ADMITTED;
}
