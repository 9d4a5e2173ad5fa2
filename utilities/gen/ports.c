/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "gen.h"

#include <rte_cycles.h>
#include <rte_errno.h>
#include <rte_ethdev.h>

#include "packets.h"
#include "util.h"

#define CONNECT_TIMEOUT_MS 20000

static void
check(int error, uint16_t port, const char *what)
{
    if (error < 0) {
        ovs_fatal(0, "port %"PRIu16": cannot %s (%s)",
                  port, what, rte_strerror(-error));
    }
}

static void
configure(struct gen_ports *ports, uint16_t port, unsigned int mtu,
          uint16_t n_descriptors, uint16_t n_queues)
{
    uint16_t n_rxd = n_descriptors, n_txd = n_descriptors;
    struct rte_eth_conf conf = { .rxmode.mtu = mtu };
    int socket = rte_eth_dev_socket_id(port);
    struct rte_eth_dev_info info;
    uint64_t rss;

    check(rte_eth_dev_info_get(port, &info), port, "get its capabilities");
    n_queues = ports->n_queues[port] = MAX(
        strcmp(info.driver_name, "net_memif") ? 1 : n_queues, ports->n_lcores);
    rss = (info.flow_type_rss_offloads
           & (RTE_ETH_RSS_IP | RTE_ETH_RSS_UDP | RTE_ETH_RSS_TCP));
    if (n_queues > 1 && rss) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf.rss_hf = rss;
    }
    if (ports->tso_size) {
        conf.txmode.offloads = (RTE_ETH_TX_OFFLOAD_TCP_TSO
                                | RTE_ETH_TX_OFFLOAD_TCP_CKSUM);
        conf.rxmode.offloads = (RTE_ETH_RX_OFFLOAD_TCP_LRO
                                | RTE_ETH_RX_OFFLOAD_TCP_CKSUM);
    }
    conf.rxmode.mtu = MIN(mtu, info.max_rx_pktlen - ETH_HEADER_LEN
                               - RTE_ETHER_CRC_LEN);
    check(rte_eth_dev_configure(port, n_queues, ports->n_lcores, &conf),
          port, "have these offloads, MTU and queues");
    check(rte_eth_dev_adjust_nb_rx_tx_desc(port, &n_rxd, &n_txd),
          port, "size its rings");
    for (uint16_t queue = 0; queue < n_queues; queue++) {
        check(rte_eth_rx_queue_setup(port, queue, n_rxd, socket, NULL,
                                     ports->mempool), port, "set up rx");
    }
    for (uint16_t queue = 0; queue < ports->n_lcores; queue++) {
        check(rte_eth_tx_queue_setup(port, queue, n_txd, socket, NULL),
              port, "set up tx");
    }
}

/* Configures every port that DPDK has found.  A memif port gets 'n_queues'
 * receive queues, since its peer picks the queue and has no way to ask. */
void
gen_ports_init(struct gen_ports *ports, unsigned int mtu,
               unsigned int n_descriptors, unsigned int n_queues)
{
    unsigned int n_mbufs;

    ports->n_ports = rte_eth_dev_count_avail();
    ports->n_lcores = rte_lcore_count();
    ports->max_len = mtu + ETH_HEADER_LEN + 2 * VLAN_HEADER_LEN;
    if (!ports->n_ports) {
        ovs_fatal(0, "DPDK found no port");
    }

    n_mbufs = (MAX(n_queues, ports->n_lcores)
               * (ports->n_ports * 2 * n_descriptors + 1024));
    ports->mempool = rte_pktmbuf_pool_create(
        "gen", n_mbufs, 256, 0,
        RTE_PKTMBUF_HEADROOM + ROUND_UP(ports->max_len + 64, 2048),
        rte_socket_id());
    if (!ports->mempool) {
        ovs_fatal(0, "cannot allocate %u mbufs (%s)",
                  n_mbufs, rte_strerror(rte_errno));
    }
    for (uint16_t port = 0; port < ports->n_ports; port++) {
        configure(ports, port, mtu, n_descriptors, n_queues);
    }
}

static bool
is_up(uint16_t port)
{
    struct rte_eth_link link;

    return !rte_eth_link_get_nowait(port, &link) && link.link_status;
}

/* Starts the ports and waits for their links.  Returns null, or an error
 * message that the caller must free. */
char *
gen_ports_connect(const struct gen_ports *ports)
{
    for (uint16_t port = 0; port < ports->n_ports; port++) {
        bool started = false;

        /* A memif client fails to start until its server is there. */
        for (int ms = 0; !started || !is_up(port); ms += 10) {
            if (ms >= CONNECT_TIMEOUT_MS) {
                return xasprintf("port %"PRIu16" has no link", port);
            }
            started = started || !rte_eth_dev_start(port);
            rte_delay_us_sleep(10000);
        }
        rte_eth_promiscuous_enable(port);
    }
    return NULL;
}

void
gen_ports_close(const struct gen_ports *ports)
{
    for (uint16_t port = 0; port < ports->n_ports; port++) {
        rte_eth_dev_stop(port);
        rte_eth_dev_close(port);
    }
}
