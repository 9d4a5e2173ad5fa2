/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* How a PMD takes up its queues, ports and settings when it reloads. */

#include <config.h>
#include "dpif-netdev-spillway.h"

#include <unistd.h>

#include "dpif-netdev.h"
#include "netdev-dpdk-backlog.h"
#include "netdev-provider.h"
#include "ovs/datapath.h"

void
spillway_pmd_leave_loop(struct dp_netdev_pmd_thread *pmd)
{
    upcall_queue_drain(&pmd->spillway->upcalls);
}

void
spillway_pmd_unload(struct dp_netdev_pmd_thread *pmd)
{
    backlog_budget_dismiss(&pmd->spillway->rx);
    if (pmd->core_id != NON_PMD_CORE_ID) {
        backlog_tx_stop(&pmd->spillway->tx);
    }
}

struct backlog_rxq *
spillway_pmd_add_rxq(struct dp_netdev_pmd_thread *pmd,
                     struct backlog_port *port, struct netdev_rxq *rx)
{
    struct spillway_pmd *s = pmd->spillway;

    rx->backlog_port = port;
    s->rx.settings = s->next.rx;
    return backlog_attach(&s->rx, port, rx, pmd->core_id);
}

void
spillway_pmd_add_tx_port(struct dp_netdev_pmd_thread *pmd,
                         struct netdev *netdev, bool steers_by_hash)
{
    struct spillway_pmd *s = pmd->spillway;

    if (netdev_dpdk_get_info(netdev, NULL)) {
        hmapx_add(&s->tx_netdevs, netdev);
    }
    s->steers_by_hash = s->steers_by_hash || steers_by_hash;
}

void
spillway_pmd_load(struct dp_netdev_pmd_thread *pmd)
{
    struct spillway_pmd *s = pmd->spillway;

    if (pmd->core_id != NON_PMD_CORE_ID) {
        atomic_store(&s->tid, gettid());
    }
    fastpath_reload(&s->fp, s->next.fastpath_mode, s->steers_by_hash);
    backlog_tx_start(&s->tx, &s->next.tx, &s->tx_netdevs);
    hmapx_clear(&s->tx_netdevs);
    s->steers_by_hash = false;
}
