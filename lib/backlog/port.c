/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The life cycle of a port's receive backlogs, in the main thread. */

#include <config.h>
#include "backlog/port.h"

#include <rte_ethdev.h>

#include "backlog/memory.h"
#include "dp-packet.h"
#include "netdev.h"
#include "openvswitch/vlog.h"
#include "ovs/spillway-hooks.h"

VLOG_DEFINE_THIS_MODULE(netdev_dpdk_backlog);

static struct ovs_list all_ports = OVS_LIST_INITIALIZER(&all_ports);

struct ovs_list *
backlog_ports(void)
{
    return &all_ports;
}

/* Frees the last queue of 'port'.  Its data moves to 'heir' if that is
 * nonnull.  Returns the number of packets dropped. */
static size_t
remove_rxq(struct backlog_port *port, struct backlog_rxq *heir)
{
    struct backlog_rxq *rxq = port->rxqs[--port->n_rxqs];
    struct backlog_queue *queue = &rxq->queue;
    size_t n_dropped;

    if (heir) {
        backlog_ring_splice(&heir->queue.ring, &queue->ring);
        backlog_queue_publish(&heir->queue);
    }

    n_dropped = backlog_ring_clear(&queue->ring) + queue->n_aside;
    for (size_t i = 0; i < BACKLOG_N_LANES; i++) {
        struct rte_mbuf *m;

        while (backlog_lane_pop(&rxq->lanes[i], &m, 1)) {
            rte_pktmbuf_free(m);
        }
    }
    backlog_queue_count_drops(heir ? &heir->queue : queue,
                              BACKLOG_DROP_RECONFIGURE, n_dropped);
    free_cacheline(rxq);
    return n_dropped;
}

/* A driver that cannot tell has a ring of its peer's choosing. */
static uint32_t
ring_size(uint16_t port_id, uint16_t queue_id)
{
    struct rte_eth_rxq_info info;

    return (rte_eth_dev_is_valid_port(port_id)
            && !rte_eth_rx_queue_info_get(port_id, queue_id, &info)
            && info.nb_desc ? info.nb_desc : 256);
}

static bool
has_word(const struct netdev_dpdk_info *info, const char *word)
{
    return info->devargs && strstr(info->devargs, word);
}

static bool
is_vhost_or_file(const struct netdev_dpdk_info *info)
{
    return !info->devargs || has_word(info, "rx_pcap=");
}

/* Finds out whether the source of 'port' waits for room.  A peer that shares
 * its ring with us sees that fill up, a NIC can send pause frames, and a
 * capture file does not go away. */
void
backlog_port_update_source(struct backlog_port *port)
{
    struct netdev_dpdk_info info;

    netdev_dpdk_get_info(port->netdev, &info);
    atomic_store_relaxed(&port->patient,
                         is_vhost_or_file(&info) || info.sends_pause
                         || has_word(&info, "net_memif")
                         || has_word(&info, "virtio_user")
                         || has_word(&info, "_vhost"));
}

/* Creates '*portp' or brings it up to date with 'netdev', which no PMD may be
 * polling.  Leaves it null if 'netdev' is not a DPDK port. */
void
backlog_port_reconfigure(struct backlog_port **portp, struct netdev *netdev)
{
    size_t n_rxqs = netdev_n_rxq(netdev);
    struct backlog_port *port = *portp;
    struct netdev_dpdk_info info;

    if (!netdev_dpdk_get_info(netdev, &info)) {
        return;
    }
    backlog_memory_ports_changed();
    if (!port) {
        port = *portp = xzalloc(sizeof *port);
        port->netdev = netdev;
        atomic_init(&port->enabled, true);
        ovs_list_push_back(&all_ports, &port->node);
    }

    backlog_port_update_source(port);
    port->endless = has_word(&info, "infinite_rx=1");

    while (port->n_rxqs > n_rxqs) {
        remove_rxq(port, n_rxqs ? port->rxqs[0] : NULL);
    }
    port->rxqs = xrealloc(port->rxqs, n_rxqs * sizeof *port->rxqs);
    for (; port->n_rxqs < n_rxqs; port->n_rxqs++) {
        struct backlog_rxq *rxq = xzalloc_cacheline(sizeof *rxq);

        rxq->port = port;
        rxq->step = NETDEV_MAX_BURST;
        rxq->queue.netdev = netdev;
        rxq->queue.queue_id = port->n_rxqs;
        atomic_init(&rxq->core_id, UINT_MAX);
        port->rxqs[port->n_rxqs] = rxq;
    }
    for (size_t i = 0; i < n_rxqs; i++) {
        port->rxqs[i]->queue.mp = info.mempool;
        port->rxqs[i]->ring_size = (is_vhost_or_file(&info) ? UINT32_MAX
                                    : ring_size(info.port_id, i));
    }
}

void
backlog_port_destroy(struct backlog_port *port)
{
    size_t n_dropped = 0;

    if (!port) {
        return;
    }

    while (port->n_rxqs) {
        n_dropped += remove_rxq(port, NULL);
    }
    if (n_dropped) {
        backlog_count_orphans(false, n_dropped);
        VLOG_INFO("%s: dropped %"PRIuSIZE" packets that were in the backlog "
                  "when the port was removed",
                  netdev_get_name(port->netdev), n_dropped);
    }
    ovs_list_remove(&port->node);
    free(port->bad_enable);
    free(port->rxqs);
    free(port);
}

/* Adds the backlog's counters to those for an Interface's statistics. */
void
backlog_append_netdev_stats(const struct backlog_netdev_stats *stats,
                            struct netdev_custom_stats *custom)
{
    for (size_t tx = 0; tx < ARRAY_SIZE(stats->drops); tx++) {
        if (stats->shown[tx]) {
            struct netdev_custom_counter *counter;

            custom->counters = xrealloc(custom->counters,
                                        (custom->size + 1) * sizeof *counter);
            counter = &custom->counters[custom->size++];
            counter->value = stats->drops[tx];
            snprintf(counter->name, sizeof counter->name,
                     "ovs_%s_backlog_drops", tx ? "tx" : "rx");
        }
    }
}
