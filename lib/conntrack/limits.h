/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_LIMITS_H
#define CONNTRACK_LIMITS_H 1

/* The number of connections, in all and in each zone, against their limits.
 *
 * Far from a limit, a thread keeps its own tally of the connections that it
 * admits, and adds that to the shared counts after each batch.  Near one it
 * counts each at once, so the limit is exact.  Only a thread that is stopped
 * in mid-batch while others admit thousands can pass it, by that batch.
 *
 * Any thread may call any of these. */

#include "util.h"
#include "util/atomic-value.h"

enum conn_refusal {
    CONN_TABLE_FULL,
    CONN_ZONE_FULL,
    CONN_NAT_EXHAUSTED,
    CONN_N_REFUSALS,
    CONN_ADMITTED = CONN_N_REFUSALS
};

/* A zone's limit of 0 means this too. */
#define CONN_NO_LIMIT INT64_MAX

/* A count can be below zero while a tally is out. */
struct conn_limits {
    atomic_uint32_t limit;
    atomic_uint32_t default_zone_limit;         /* 0 for none. */

    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) atomic_int32_t count;

    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) struct conn_zone {
        atomic_int32_t count;
        atomic_uint64_t limit;  /* One more than its own, or 0 for none. */
    } zones[UINT16_MAX + 1];
};

/* All-zero-bytes is empty. */
struct conn_tally {
    unsigned int n;
    struct conn_zone_tally {
        uint16_t zone;
        uint16_t n;
    } zones[8];
};

enum conn_refusal conn_limits_admit(struct conn_limits *, struct conn_tally *,
                                    uint16_t zone);
void conn_limits_add(struct conn_limits *, uint16_t zone, int n);
void conn_limits_settle(struct conn_limits *, struct conn_tally *);

int64_t conn_limits_of_zone(const struct conn_limits *, uint16_t zone);

static inline uint32_t
conn_limits_count(const atomic_int32_t *count)
{
    int32_t n = read_relaxed(count);

    return MAX(n, 0);
}

#endif /* conntrack/limits.h */
