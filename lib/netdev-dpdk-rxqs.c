/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* With pmd-cpu-auto, a NIC wants a receive queue for each PMD on its NUMA
 * node.
 *
 * Each queue keeps a ring full of mbufs, and puts a PMD to work that then
 * fills a transmit ring on every port.  A shared mempool does not grow for
 * that, so the NICs on one have a common cap: the highest at which all rings
 * fit.  To change its queues a port must restart, so it does that unasked only
 * if it wants another number or is over the cap, and not if the cap rises. */

#include <config.h>
#include "netdev-dpdk-rxqs.h"

#include <rte_bus.h>
#include <rte_dev.h>
#include <rte_ethdev.h>

#include "bitmap.h"
#include "netdev-provider.h"
#include "openvswitch/ofp-parse.h"
#include "openvswitch/shash.h"
#include "ovs/nic-hooks.h"
#include "smap.h"
#include "util.h"

/* The rings' share of a mempool.  The rest is for the PMDs' caches, packets
 * that wait, and those from vhost and kernel ports. */
#define RINGS_PERCENT 75

/* All zeros without pmd-cpu-auto. */
static unsigned int pmds_on_node[MAX_NUMA_NODES];
static unsigned int total_pmds;

void
auto_rxqs_set_pmds(const unsigned int n_pmds[MAX_NUMA_NODES])
{
    total_pmds = 0;
    for (size_t i = 0; i < MAX_NUMA_NODES; i++) {
        pmds_on_node[i] = n_pmds[i];
        total_pmds += n_pmds[i];
    }
    auto_rxqs_update();
}

/* A virtual device has the queues that its arguments or its peer give it,
 * whatever it claims.  A representor gets few packets, and there are many. */
void
auto_rxqs_set_driver(struct netdev *netdev,
                     const struct rte_eth_dev_info *info)
{
    const char *bus = rte_bus_name(rte_dev_bus(info->device));
    bool spreads = (info->flow_type_rss_offloads & RTE_ETH_RSS_IP
                    && !(*info->dev_flags & RTE_ETH_DEV_REPRESENTOR)
                    && strcmp(bus, "vdev") != 0);

    netdev_dpdk_nic(netdev)->max_rxqs = spreads ? info->max_rx_queues : 1;
}

/* Returns the number of queues to request, for the options 'args' that ask
 * stock for 'stock'. */
int
spillway_nic_n_rxq(struct netdev *netdev, const struct smap *args, int stock)
{
    struct spillway_nic *nic = netdev_dpdk_nic(netdev);
    bool was_auto = nic->auto_rxqs;

    nic->auto_rxqs = !smap_get(args, "n_rxq");
    if (nic->auto_rxqs && !was_auto && nic->n_wanted > 1) {
        netdev_request_reconfigure(netdev);
    }
    return nic->auto_rxqs ? MAX(nic->n_rxqs, 1) : stock;
}

/* Returns how many queues in a row, from 0, 'affinity_list' names. */
static int
count_pinned(const char *affinity_list)
{
    unsigned long int *named = bitmap_allocate(RTE_MAX_QUEUES_PER_PORT);
    char *copy = xstrdup(affinity_list), *rest = copy;
    char *key, *value;
    int n;

    while (ofputil_parse_key_value(&rest, &key, &value)) {
        if (str_to_int(key, 0, &n) && n >= 0 && n < RTE_MAX_QUEUES_PER_PORT) {
            bitmap_set1(named, n);
        }
    }
    n = bitmap_scan(named, false, 0, RTE_MAX_QUEUES_PER_PORT);
    bitmap_free(named);
    free(copy);
    return n;
}

/* A queue that pmd-rxq-affinity leaves out would take packets to another PMD
 * or, if all are isolated, to none.  So the port gets no such queue. */
void
spillway_nic_set_affinity(struct netdev *netdev, const char *affinity_list)
{
    struct spillway_nic *nic = netdev_dpdk_nic(netdev);
    int n_pinned = 0;

    if (nic && affinity_list && *affinity_list) {
        n_pinned = count_pinned(affinity_list);
        n_pinned = MAX(n_pinned, 1);
    }
    if (nic && n_pinned != nic->n_pinned) {
        nic->n_pinned = n_pinned;
        auto_rxqs_update();
    }
}

static void
update_wanted(struct netdev *netdev)
{
    struct spillway_nic *nic = netdev_dpdk_nic(netdev);
    int node = netdev_dpdk_get_rings(netdev).numa_id;
    int n = node >= 0 && node < MAX_NUMA_NODES ? pmds_on_node[node] : 0;

    n = MIN(n, nic->max_rxqs);
    n = nic->n_pinned ? MIN(n, nic->n_pinned) : n;
    n = MAX(n, 1);
    if (n != MAX(nic->n_wanted, 1)) {
        nic->n_possible = 0;
        if (nic->auto_rxqs) {
            netdev_request_reconfigure(netdev);
        }
    }
    nic->n_wanted = n;
}

/* Returns the number of queues that 'nic' would have with mbufs to spare. */
static int
uncapped(const struct spillway_nic *nic)
{
    return nic->n_possible ? nic->n_possible : MAX(nic->n_wanted, 1);
}

/* Returns true if 'mp' can fill the rings of those 'netdevs' that use it, if
 * no automatic number of queues is over 'cap'. */
static bool
rings_fit(const struct rte_mempool *mp, const struct shash *netdevs, int cap)
{
    uint64_t n_rxqs = 0, rx_mbufs = 0, tx_mbufs_per_pmd = 0;
    const struct shash_node *node;

    SHASH_FOR_EACH (node, netdevs) {
        struct netdev_dpdk_rings rings = netdev_dpdk_get_rings(node->data);
        const struct spillway_nic *nic = netdev_dpdk_nic(node->data);

        if (rings.shared_mempool == mp) {
            uint64_t n_queues = (nic->auto_rxqs ? MIN(uncapped(nic), cap)
                                 : rings.n_rxq);

            n_rxqs += n_queues;
            rx_mbufs += n_queues * rings.rxq_size;
            tx_mbufs_per_pmd += rings.txq_size;
        }
    }
    return (rx_mbufs + MIN(n_rxqs, total_pmds) * tx_mbufs_per_pmd
            <= (uint64_t) mp->size * RINGS_PERCENT / 100);
}

static int
choose(struct netdev *netdev, const struct shash *netdevs)
{
    const struct rte_mempool *mp;
    int cap;

    if (!netdev_dpdk_nic(netdev)->auto_rxqs) {
        return 1;
    }
    mp = netdev_dpdk_get_rings(netdev).shared_mempool;
    cap = uncapped(netdev_dpdk_nic(netdev));
    while (cap > 1 && mp && !rings_fit(mp, netdevs, cap)) {
        cap--;
    }
    return cap;
}

static void
close_all(struct shash *netdevs)
{
    const struct shash_node *node;

    SHASH_FOR_EACH (node, netdevs) {
        netdev_close(node->data);
    }
    shash_destroy(netdevs);
}

/* Returns the number of queues for 'netdev', or 1 if it has n_rxq. */
int
auto_rxqs_choose(struct netdev *netdev)
{
    struct shash netdevs = SHASH_INITIALIZER(&netdevs);
    int n_rxqs;

    update_wanted(netdev);
    netdev_dpdk_get_nics(&netdevs);
    n_rxqs = choose(netdev, &netdevs);
    close_all(&netdevs);
    return n_rxqs;
}

/* Requests the reconfiguration of each port whose queues must change. */
void
auto_rxqs_update(void)
{
    struct shash netdevs = SHASH_INITIALIZER(&netdevs);
    const struct shash_node *node;

    netdev_dpdk_get_nics(&netdevs);
    SHASH_FOR_EACH (node, &netdevs) {
        update_wanted(node->data);
    }
    SHASH_FOR_EACH (node, &netdevs) {
        const struct spillway_nic *nic = netdev_dpdk_nic(node->data);

        if (nic->auto_rxqs && choose(node->data, &netdevs) < nic->n_rxqs) {
            netdev_request_reconfigure(node->data);
        }
    }
    close_all(&netdevs);
}
