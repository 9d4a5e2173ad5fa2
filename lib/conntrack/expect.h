/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_EXPECT_H
#define CONNTRACK_EXPECT_H 1

/* The connections that helpers expect.
 *
 * Looking takes no lock.  Only the packets of helpers' own connections, and
 * the first of one that was expected, make changes.  A change takes the mutex
 * of the parent's helper, and within that the one of a shard of the table.
 *
 * The tracker's 'has_expectations' is set under the mutex of one shard, and
 * cleared under those of all. */

#include "conntrack/table.h"

struct conn_expectation {
    struct cmap_node node;
    struct conn_tuple tuple;    /* From any source port, which is 0 here. */
    ovs_be16 port;              /* What NAT makes of the destination's. */
    uint32_t via;               /* The parent's side that goes its way. */
};

void conn_expectations_init(struct conntrack *);
void conn_expectations_destroy(struct conntrack *);
void conn_expectations_run(struct conntrack *);

ovs_be16 conn_expect(struct conn_thread *, uint32_t via, ovs_be16 port,
                     ovs_be16 public_port, bool may_move);
const struct conn_expectation *conn_expectation_find(
    const struct conn_thread *, const struct conn_tuple *);
void conn_expectation_fulfil(struct conn_thread *,
                             const struct conn_expectation *);
void conn_expectations_forget(struct conn_thread *, uint32_t parent_id);

const struct conn_expectation *conn_expectation_next(const struct conntrack *,
                                                     unsigned int *position);

#endif /* conntrack/expect.h */
