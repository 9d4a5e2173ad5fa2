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
configure(struct gen_ports *ports, struct gen_port *p, unsigned int mtu,
          uint16_t n_descriptors, uint16_t n_queues)
{
    uint16_t port = p->id;
    uint16_t n_rxd = n_descriptors, n_txd = n_descriptors;
    struct rte_eth_conf conf = { .rxmode.mtu = mtu };
    int socket = rte_eth_dev_socket_id(port);
    struct rte_eth_dev_info info;
    uint64_t rss;

    check(rte_eth_dev_info_get(port, &info), port, "get its capabilities");
    n_queues = p->n_queues = MAX(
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

/* Configures every port that DPDK has found, in the places that no model NIC
 * has.  A memif port gets 'n_queues' receive queues, since its peer picks the
 * queue and has no way to ask. */
void
gen_ports_init(struct gen_ports *ports, unsigned int mtu,
               unsigned int n_descriptors, unsigned int n_queues)
{
    unsigned int n_mbufs;

    ports->n_ports = rte_eth_dev_count_avail() + ports->n_nics;
    ports->n_lcores = rte_lcore_count();
    ports->max_len = mtu + ETH_HEADER_LEN + 2 * VLAN_HEADER_LEN;
    if (!ports->n_ports) {
        ovs_fatal(0, "DPDK found no port");
    } else if (ports->n_ports > ARRAY_SIZE(ports->ports)) {
        ovs_fatal(0, "there are too many ports");
    }
    for (size_t i = ports->n_ports; i < ARRAY_SIZE(ports->ports); i++) {
        if (ports->ports[i].nic_file) {
            ovs_fatal(0, "--nic leaves a gap before port %"PRIuSIZE, i);
        }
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
    for (uint16_t i = 0, id = 0; i < ports->n_ports; i++) {
        struct gen_port *port = &ports->ports[i];

        if (port->nic_file) {
            port->n_queues = 1;
        } else {
            port->id = id++;
            configure(ports, port, mtu, n_descriptors, n_queues);
        }
    }
}

/* A memif client fails to start until its server is there. */
static bool
start(struct gen_port *port)
{
    if (port->nic_file) {
        nic_device_close(port->nic);
        port->nic = nic_device_open(port->nic_file);
        return port->nic != NULL;
    }
    return !rte_eth_dev_start(port->id);
}

static bool
is_up(const struct gen_port *port)
{
    struct rte_eth_link link;

    return (port->nic ? nic_device_is_started(port->nic)
            : !rte_eth_link_get_nowait(port->id, &link) && link.link_status);
}

/* Starts the ports and waits for their links.  Returns null, or an error
 * message that the caller must free. */
char *
gen_ports_connect(struct gen_ports *ports)
{
    for (uint16_t i = 0; i < ports->n_ports; i++) {
        struct gen_port *port = &ports->ports[i];
        bool started = false;

        for (int ms = 0; !started || !is_up(port); ms += 10) {
            if (ms >= CONNECT_TIMEOUT_MS) {
                return xasprintf("port %"PRIu16" has no link", i);
            }
            started = started || start(port);
            rte_delay_us_sleep(10000);
        }
        if (!port->nic) {
            rte_eth_promiscuous_enable(port->id);
        }
    }
    return NULL;
}

void
gen_ports_close(const struct gen_ports *ports)
{
    for (uint16_t i = 0; i < ports->n_ports; i++) {
        const struct gen_port *port = &ports->ports[i];

        if (port->nic_file) {
            nic_device_close(port->nic);
        } else {
            rte_eth_dev_stop(port->id);
            rte_eth_dev_close(port->id);
        }
    }
}

uint16_t
gen_ports_receive(const struct gen_ports *ports, uint16_t i, uint16_t queue,
                  struct rte_mbuf **mbufs, uint16_t max)
{
    const struct gen_port *port = &ports->ports[i];

    return (port->nic ? nic_device_fetch(port->nic, ports->mempool, mbufs, max)
            : rte_eth_rx_burst(port->id, queue, mbufs, max));
}

/* Returns how many of 'mbufs' the port has taken.  A wire takes all of them,
 * unless it is asked to be 'patient'. */
uint16_t
gen_ports_send(const struct gen_ports *ports, uint16_t i, uint16_t queue,
               struct rte_mbuf **mbufs, uint16_t n, bool patient)
{
    const struct gen_port *port = &ports->ports[i];
    struct nic_frame frames[GEN_BURST];

    if (!port->nic) {
        return rte_eth_tx_burst(port->id, queue, mbufs, n);
    }
    for (uint16_t j = 0; j < n; j++) {
        frames[j].data = rte_pktmbuf_mtod(mbufs[j], void *);
        frames[j].verdict = nic_parse(frames[j].data, mbufs[j]->data_len);
    }
    n = nic_device_deliver(port->nic, frames, n, patient);
    rte_pktmbuf_free_bulk(mbufs, n);
    return n;
}
