/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_PMD_H
#define OVS_INSIDE_PMD_H 1

/* Walks over what is private to Open vSwitch's lib/dpif-netdev.c, on behalf of
 * the hooks.  Only that file includes this, before the first of its uses. */

#include "ovs/spillway-hooks.h"

static void dp_netdev_rxq_add_cycles(struct dp_netdev_rxq *,
                                     enum rxq_cycles_counter_type,
                                     unsigned long long cycles);

static void
spillway_reconfigure_if_outdated(struct dp_netdev *dp)
{
    struct dp_netdev_pmd_thread *pmd;

    CMAP_FOR_EACH (pmd, node, &dp->poll_threads) {
        if (spillway_pmd_is_outdated(pmd)) {
            dp_netdev_request_reconfigure(dp);
        }
    }
}

static void
spillway_placement_add_ports(const struct dp_netdev *dp)
    OVS_REQ_RDLOCK(dp->port_rwlock)
{
    const struct dp_netdev_port *port;

    HMAP_FOR_EACH (port, node, &dp->ports) {
        spillway_placement_add_port(port->netdev);
    }
}

static void
spillway_pmd_add_rxqs(struct dp_netdev_pmd_thread *pmd)
    OVS_REQUIRES(pmd->port_mutex)
{
    struct rxq_poll *poll;

    HMAP_FOR_EACH (poll, node, &pmd->poll_list) {
        struct dp_netdev_rxq *rxq = poll->rxq;

        rxq->backlog = spillway_pmd_add_rxq(pmd, rxq->port->backlog, rxq->rx);
    }
}

/* Like netdev_rxq_recv(), but through the backlog of 'rxq' if it has one. */
static inline int
spillway_rxq_recv(const struct dp_netdev_pmd_thread *pmd,
                  struct dp_netdev_rxq *rxq, struct dp_packet_batch *batch,
                  int *qfill, uint64_t cycles)
{
    return (!spillway_pmd_may_poll(pmd, rxq->rx) ? EAGAIN
            : rxq->backlog ? backlog_recv(rxq->backlog, batch, qfill, cycles)
            : netdev_rxq_recv(rxq->rx, batch, qfill));
}

/* Charges 'cycles' to each of the 'n' 'rxqs' that is nonnull. */
static inline void
spillway_rxqs_add_cycles(struct dp_netdev_rxq *const rxqs[], int n,
                         uint64_t cycles)
{
    for (int i = 0; i < n;) {
        int run = spillway_batch_run_length(&rxqs[i], n - i);

        if (rxqs[i]) {
            dp_netdev_rxq_add_cycles(rxqs[i], RXQ_CYCLES_PROC_CURR,
                                     cycles * run);
        }
        i += run;
    }
}

/* Returns the backlog of the queue that 'pmd' last polled, or null. */
static inline struct backlog_rxq *
spillway_pmd_last_backlog(const struct dp_netdev_pmd_thread *pmd)
{
    return pmd->ctx.last_rxq ? pmd->ctx.last_rxq->backlog : NULL;
}

#endif /* ovs/inside-pmd.h */
