/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Sets a port up with more than its options ask for: link interrupts, and a
 * receive queue for each PMD.  If that fails, it gives them up by steps, down
 * to one queue and no interrupts.  What an option asks for is never given
 * up. */

#include <config.h>

#include <rte_ethdev.h>

#include "netdev-dpdk-rxqs.h"
#include "netdev-provider.h"
#include "openvswitch/vlog.h"
#include "ovs/nic-hooks.h"
#include "ovs/spillway-hooks.h"
#include "smap.h"
#include "util.h"

VLOG_DEFINE_THIS_MODULE(netdev_dpdk_setup);

/* Takes note of the device that 'netdev' has, and of its options 'args'.
 * Returns whether to request link interrupts. */
bool
spillway_nic_configure(struct netdev *netdev, const struct smap *args,
                       bool stock_lsc)
{
    struct spillway_nic *nic = netdev_dpdk_nic(netdev);
    struct rte_eth_dev_info info;

    nic->auto_lsc = false;
    if (!rte_eth_dev_info_get(netdev_dpdk_get_rings(netdev).port_id, &info)) {
        auto_rxqs_set_driver(netdev, &info);
        nic->auto_lsc = (*info.dev_flags & RTE_ETH_DEV_INTR_LSC
                         && !smap_get(args, "dpdk-lsc-interrupt"));
    }
    return nic->auto_lsc ? !nic->lsc_failed : stock_lsc;
}

/* Returns 0 if 'netdev' has come up, with interrupts or without. */
static int
start(struct netdev *netdev)
{
    struct spillway_nic *nic = netdev_dpdk_nic(netdev);
    int error = netdev_dpdk_try_reconfigure(netdev);

    if (backlog_memory_should_retry(error)) {
        error = netdev_dpdk_try_reconfigure(netdev);
    }
    if (error && nic->auto_lsc && !nic->lsc_failed) {
        nic->lsc_failed = true;
        error = netdev_dpdk_try_reconfigure(netdev);
        if (error) {
            nic->lsc_failed = false;
        } else {
            VLOG_WARN("%s: The port only starts without link interrupts, so "
                      "its link is polled.", netdev_get_name(netdev));
        }
    }
    return error;
}

/* Takes the place of netdev_dpdk_reconfigure(). */
int
spillway_nic_reconfigure(struct netdev *netdev)
{
    struct spillway_nic *nic = netdev_dpdk_nic(netdev);
    int n = auto_rxqs_choose(netdev);
    int before = nic->n_rxqs;
    int error;

    /* Only a start shows the size of the mempool, and what the device has. */
    do {
        struct netdev_dpdk_rings rings;

        nic->n_rxqs = n;
        error = start(netdev);
        rings = netdev_dpdk_get_rings(netdev);
        if (n > 1 && (error || rings.lacks_mbufs)) {
            /* Some drivers take only a power of 2. */
            nic->n_possible = 1 << log_2_floor(n - 1);
        } else if (n > 1 && rings.n_rxq < n) {
            nic->n_possible = rings.n_rxq;
        }
        n = auto_rxqs_choose(netdev);
        if (n < nic->n_rxqs && rings.lacks_mbufs) {
            netdev_dpdk_drop_mempool(netdev);
        }
    } while (n < nic->n_rxqs);

    if (error) {
        nic->n_possible = 0;
        return error;
    }
    if (nic->auto_rxqs && nic->n_rxqs < nic->n_wanted
        && nic->n_rxqs != before) {
        VLOG_WARN("%s: %s allows only %d of %d receive queues.",
                  netdev_get_name(netdev),
                  nic->n_rxqs == nic->n_possible
                  ? "The device or DPDK's memory" : "The shared mempool",
                  nic->n_rxqs, nic->n_wanted);
    }
    auto_rxqs_update();
    return 0;
}
