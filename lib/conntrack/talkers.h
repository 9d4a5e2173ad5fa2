/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_TALKERS_H
#define CONNTRACK_TALKERS_H 1

/* The hosts and connections that have the most bytes, packets or entries.
 *
 * A router of OVN's tracks one connection in two zones.  Such zones are
 * "twins": a host has the entries of both, and the traffic of the busier one.
 * Any thread may make a census, which it must then destroy. */

#include "conntrack/tracker.h"

#define TALKERS_MAX 100         /* In a list. */

enum talkers_order {
    TALKERS_BYTES,
    TALKERS_PACKETS,
    TALKERS_ENTRIES,
    TALKERS_N_ORDERS
};

extern const char *const talkers_orders[TALKERS_N_ORDERS];

struct talker {
    /* Of a host, only the zone and the source are set.  The zone is the first
     * of its twins. */
    struct conn_tuple tuples[2];
    bool has_nat;
    uint64_t totals[TALKERS_N_ORDERS];
    uint32_t n_unanswered;
};

struct talkers_list {
    struct talker *at;          /* The largest first. */
    size_t n;
};

struct talkers {
    struct talkers_list hosts, connections;
    size_t n_hosts, n_entries;  /* In all. */
};

/* 'firsts' has the first twin of each zone, which may be that zone. */
void talkers_count(const struct conn_thread *, const uint16_t firsts[],
                   enum talkers_order, size_t max, struct talkers *);
void talkers_destroy(struct talkers *);

#endif /* conntrack/talkers.h */
