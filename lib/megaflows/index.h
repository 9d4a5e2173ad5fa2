/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef MEGAFLOWS_INDEX_H
#define MEGAFLOWS_INDEX_H 1

/* The megaflows that PMDs share, in a stock classifier for each input port.
 *
 * A PMD looks here once for each megaflow that it comes to use, and before
 * each upcall.
 *
 *
 * Thread-safety
 * =============
 *
 * The caller of a change must hold the 'flow_mutex' of the megaflow's owner.
 * Any thread may look up, under RCU. */

#include "megaflows/megaflow.h"

void megaflow_index_insert(const struct dp_netdev *, struct megaflow *);
void megaflow_index_remove(const struct dp_netdev *, struct megaflow *);
struct dp_netdev_flow *megaflow_index_lookup(const struct dp_netdev *,
                                             odp_port_t in_port,
                                             const struct netdev_flow_key *);

static inline bool
megaflow_is_listed(const struct dp_netdev_flow *flow)
{
    bool is_listed;

    atomic_read(&flow->megaflow->is_listed, &is_listed);
    return is_listed;
}

#endif /* megaflows/index.h */
