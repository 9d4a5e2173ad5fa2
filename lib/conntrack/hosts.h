/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_HOSTS_H
#define CONNTRACK_HOSTS_H 1

/* Keeps one host from taking the table from the others.
 *
 * A connection's host is the one that opened it, within the connection's zone.
 *
 * The hard limit is checked against a count-min sketch: each host adds to two
 * counters that others may share, and the lower one counts.  That needs no
 * memory for each host and no lock.  It can only overstate, by about one in a
 * million of the table's entries.
 *
 * Once the table is nearly full, the upkeep thread samples it for the hosts
 * with the most unanswered connections, and queues some of the heaviest one's.
 * A packet that finds no room evicts one of those, unless its own host is
 * heavy too.  So it costs a PMD no search.
 *
 *
 * Thread-safety
 * =============
 *
 * A connection's creator counts it before it is published.  From then on only
 * the upkeep thread counts or uncounts it.
 *
 * The queue has one writer, and readers that claim an id by compare-and-swap.
 * Its record may have been reused since, so a reader checks it again. */

#include "conntrack/tracker.h"

void conn_hosts_init(struct conntrack *);
void conn_hosts_destroy(struct conntrack *);

/* The hard limit.  0 is none. */
void conn_hosts_set_limit(struct conntrack *, uint32_t);
bool conn_host_is_full(const struct conn_thread *, const struct conn_tuple *);
bool conn_host_count(struct conn_thread *, uint32_t id);
void conn_host_uncount(struct conn_thread *, uint32_t id);

/* Eviction. */
bool conn_hosts_run(struct conn_thread *, long long int now);
uint32_t conn_hosts_pick_victim(struct conn_thread *,
                                const struct conn_tuple *newcomer);

#endif /* conntrack/hosts.h */
