/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef BACKLOG_TX_H
#define BACKLOG_TX_H 1

/* The transmit backlog of one PMD.
 *
 * It all belongs to the PMD thread.  The main thread may walk
 * 'budget.queues' while it holds 'mutex', which the PMD takes to change
 * that array. */

#include "backlog/queue.h"
#include "hmapx.h"
#include "openvswitch/thread.h"

struct backlog_tx {
    struct backlog_budget budget;
    struct ovs_mutex mutex;
    size_t n_ports;             /* DPDK ports that the PMD can send to. */
};

void backlog_tx_init(struct backlog_tx *);
void backlog_tx_uninit(struct backlog_tx *);

void backlog_tx_start(struct backlog_tx *, const struct backlog_settings *,
                      const struct hmapx *netdevs);
void backlog_tx_stop(struct backlog_tx *);
size_t backlog_tx_retry(struct backlog_tx *);

static inline bool
backlog_tx_holds(const struct backlog_tx *tx)
{
    return spillway_gauge_level(&tx->budget.depth) != 0;
}

#endif /* backlog/tx.h */
