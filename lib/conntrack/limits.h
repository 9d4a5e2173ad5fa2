/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_LIMITS_H
#define CONNTRACK_LIMITS_H 1

/* The number of connections, in all and in each zone, against their limits.
 *
 * Each number is a shared count plus a small tally in each thread.  Far from
 * the limit, a thread changes only its tally, and moves that to the count when
 * it has grown.  Near the limit the tallies stand still, and each connection
 * changes the count at once, so the limit is exact.  Only a thread that is
 * stopped while others admit thousands can pass it, by one tally.
 *
 *
 * Thread-safety
 * =============
 *
 * Any thread may call any of these.  A tally has one writer.  A number that is
 * read while a tally moves can be off by that tally. */

#include "util/thread-slots.h"

enum conn_refusal {
    CONN_TABLE_FULL,
    CONN_ZONE_FULL,
    CONN_NAT_EXHAUSTED,
    CONN_HOST_FULL,
    CONN_FLUSHED,               /* See conntrack/barred.h. */
    CONN_N_REFUSALS,
    CONN_ADMITTED = CONN_N_REFUSALS
};

/* A zone's limit of 0 means this too. */
#define CONN_NO_LIMIT INT64_MAX

/* The numbers are those of the zones, and then that of the whole table. */
#define CONN_ALL_ZONES (UINT16_MAX + 1)

struct conn_limits {
    atomic_uint32_t limit;
    atomic_uint32_t default_zone_limit;         /* 0 for none. */
    struct thread_slots tallies;

    /* One more than a zone's own limit, or 0 if it has none. */
    atomic_uint64_t zone_limits[CONN_ALL_ZONES];

    OVS_ALIGNED_VAR(CACHE_LINE_SIZE)
    atomic_int32_t counts[CONN_ALL_ZONES + 1];
};

void conn_limits_init(struct conn_limits *);
void conn_limits_destroy(struct conn_limits *);

enum conn_refusal conn_limits_admit(struct conn_limits *, uint16_t zone);
void conn_limits_add(struct conn_limits *, uint16_t zone, int n);

int64_t conn_limits_of_zone(const struct conn_limits *, uint16_t zone);
uint32_t conn_limits_count(const struct conn_limits *, uint32_t zone);
bool conn_limits_table_is_full(const struct conn_limits *);

#endif /* conntrack/limits.h */
