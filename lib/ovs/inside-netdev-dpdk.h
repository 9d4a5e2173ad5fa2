/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_NETDEV_DPDK_H
#define OVS_INSIDE_NETDEV_DPDK_H 1

/* Functions of ours that need what is private to Open vSwitch's
 * lib/netdev-dpdk.c.  Only that file includes this, near its end. */

#include "ovs-features.h"
#include "ovs/nic-hooks.h"
#include "ovs/state-hooks.h"

static const struct netdev_class dpdk_class;

/* Makes packets of the mbufs in 'batch', as receiving them does. */
void
netdev_dpdk_init_received(struct dp_packet_batch *batch)
{
#if OVS_HAS_CHECKSUM_STATES
    netdev_dpdk_batch_init_packet_fields(batch);
#else
    dp_packet_batch_init_packet_fields(batch);
#endif
}

/* Sends packets that have been through netdev_dpdk_common_send().  Returns the
 * number sent.  The caller keeps the rest. */
int
netdev_dpdk_try_send(struct netdev *netdev, int qid, struct rte_mbuf **pkts,
                     int cnt)
{
    struct netdev_dpdk *dev = netdev_dpdk_cast(netdev);
    bool vhost = dev->type == DPDK_DEV_VHOST;
    int vid = vhost ? netdev_dpdk_get_vid(dev) : 0;

    qid = vhost ? dev->tx_q[qid % netdev->n_txq].map : qid;
    if (vid < 0 || qid < 0 || (vhost && !dev->vhost_reconfigured)
        || !(dev->flags & NETDEV_UP)) {
        return 0;
    }

    rte_spinlock_lock(&dev->tx_q[qid].tx_lock);
    if (vhost) {
        cnt = rte_vhost_enqueue_burst(vid, qid * VIRTIO_QNUM + VIRTIO_RXQ,
                                      pkts, cnt);
        rte_pktmbuf_free_bulk(pkts, cnt);
    } else {
        cnt = rte_eth_tx_burst(dev->port_id, qid, pkts, cnt);
    }
    rte_spinlock_unlock(&dev->tx_q[qid].tx_lock);
    return cnt;
}

void
netdev_dpdk_count_backlog_drops(struct netdev *netdev, bool tx, uint64_t n)
{
    struct netdev_dpdk *dev = netdev_dpdk_cast(netdev);

    rte_spinlock_lock(&dev->stats_lock);
    *(tx ? &dev->stats.tx_dropped : &dev->stats.rx_dropped) += n;
    dev->backlog_stats.drops[tx] += n;
    dev->backlog_stats.shown[tx] = true;
    rte_spinlock_unlock(&dev->stats_lock);
}

/* Returns null unless 'netdev' is of type "dpdk". */
struct spillway_nic *
netdev_dpdk_nic(struct netdev *netdev)
{
    return (netdev->netdev_class == &dpdk_class
            ? &netdev_dpdk_cast(netdev)->nic : NULL);
}

/* Does netdev_get_devices() for the type "dpdk". */
void
netdev_dpdk_get_nics(struct shash *netdevs)
{
    netdev_get_devices(&dpdk_class, netdevs);
}

struct netdev_dpdk_rings
netdev_dpdk_get_rings(const struct netdev *netdev)
{
    struct netdev_dpdk *dev = netdev_dpdk_cast(netdev);
    const struct rte_mempool *mp = NULL;

    if (dev->dpdk_mp && dev->mtu == dev->requested_mtu) {
        mp = dev->dpdk_mp->mp;
    }
    return (struct netdev_dpdk_rings) {
        .port_id = dev->port_id,
        .numa_id = dev->requested_socket_id,
        .n_rxq = netdev->n_rxq,
        .rxq_size = dev->requested_rxq_size,
        .txq_size = dev->requested_txq_size,
        .shared_mempool = per_port_memory ? NULL : mp,
        .lacks_mbufs = (per_port_memory && mp
                        && mp->size < dpdk_calculate_mbufs(dev, dev->mtu)),
    };
}

/* Lets the next reconfiguration, which must follow at once, free the port's
 * own mempool before it makes another.  Stock would need room for both. */
void
netdev_dpdk_drop_mempool(struct netdev *netdev)
{
    struct netdev_dpdk *dev = netdev_dpdk_cast(netdev);

    ovs_mutex_lock(&dev->mutex);
    dpdk_mp_put(dev->dpdk_mp);
    dev->dpdk_mp = NULL;
    dev->started = false;
    ovs_mutex_unlock(&dev->mutex);
}

/* Gives the port a poller if and only if it needs one.  A device that has been
 * probed again may have another id. */
static void
netdev_dpdk_update_poller(struct netdev_dpdk *dev)
    OVS_EXCLUDED(dev->mutex)
{
    struct spillway_nic *nic = &dev->nic;
    struct link_poller *poller = nic->poller;
    bool needed = nic->watched && !nic->interrupts;

    if (poller && (!needed || link_poller_port(poller) != dev->port_id)) {
        /* Until its last query has ended, no other thread may make one. */
        link_poller_stop(poller);
        ovs_mutex_lock(&dev->mutex);
        nic->poller = NULL;
        ovs_mutex_unlock(&dev->mutex);
        link_poller_destroy(poller);
    }
    if (needed && !nic->poller) {
        ovs_mutex_lock(&dev->mutex);
        nic->poller = link_poller_create(dev->port_id, &dev->mutex);
        ovs_mutex_unlock(&dev->mutex);
    }
}

/* Reconfigures 'netdev' as stock does, with what its "struct spillway_nic" has
 * for the options that are not set. */
int
netdev_dpdk_try_reconfigure(struct netdev *netdev)
{
    static const struct smap no_options = SMAP_INITIALIZER(&no_options);
    struct netdev_dpdk *dev = netdev_dpdk_cast(netdev);
    struct spillway_nic *nic = &dev->nic;
    int error;

    ovs_mutex_lock(&dev->mutex);
    if (nic->auto_rxqs) {
        dpdk_set_rxq_config(dev, &no_options);
    }
    if (nic->auto_lsc) {
        dev->requested_lsc_interrupt_mode = !nic->lsc_failed;
    }
    nic->interrupts = false;
    ovs_mutex_unlock(&dev->mutex);

    netdev->last_reconfigure_seq = seq_read(netdev->reconfigure_seq);
    error = netdev_dpdk_reconfigure__(netdev);

    ovs_mutex_lock(&dev->mutex);
    nic->interrupts = dev->started && link_has_interrupts(dev->port_id);
    ovs_mutex_unlock(&dev->mutex);
    netdev_dpdk_update_poller(dev);
    return error;
}

static int
netdev_dpdk_reconfigure(struct netdev *netdev)
{
    return spillway_nic_reconfigure(netdev);
}

/* While 'netdev' is 'watched', no thread but its poller waits for its driver
 * to tell the state of its link.  The caller must hold a reference for as
 * long.  Ending that waits for a query in flight. */
void
netdev_dpdk_watch_link(struct netdev *netdev, bool watched)
{
    if (netdev_dpdk_nic(netdev)) {
        struct netdev_dpdk *dev = netdev_dpdk_cast(netdev);

        ovs_mutex_lock(&dev->mutex);
        dev->nic.watched = watched;
        ovs_mutex_unlock(&dev->mutex);
        netdev_dpdk_update_poller(dev);
    }
}

/* Does the work of check_link_status() with the poller's answer.  Returns
 * false if that should ask DPDK instead. */
bool
spillway_nic_take_link(struct netdev *netdev)
{
    struct netdev_dpdk *dev = netdev_dpdk_cast(netdev);
    struct spillway_nic *nic = &dev->nic;
    struct rte_eth_link link;

    if (!nic->poller) {
        return nic->watched && !nic->interrupts;
    }
    if (link_poller_get(nic->poller, &link)
        && link.link_status != dev->link.link_status) {
        dev->link = link;
        dev->link_reset_cnt++;
        netdev_change_seq_changed(netdev);
    }
    return true;
}

/* If 'netdev' is a DPDK port, and is not being reconfigured, stores in
 * '*carrier' whether it can send.  The main thread hears of a change.  This
 * does not block if 'netdev' is watched. */
void
netdev_dpdk_poll_carrier(struct netdev *netdev, bool *carrier)
{
    struct netdev_dpdk *dev;

    if (!is_dpdk_class(netdev->netdev_class)) {
        return;
    }
    dev = netdev_dpdk_cast(netdev);
    if (ovs_mutex_trylock(&dev->mutex)) {
        return;
    }
    if (dev->type == DPDK_DEV_VHOST) {
        *carrier = is_vhost_running(dev);
    } else {
        check_link_status(dev);
        *carrier = dev->link.link_status;
    }
    ovs_mutex_unlock(&dev->mutex);
}

/* Describes up to 'max' of the mempools that ports share, and returns how
 * many. */
size_t
netdev_dpdk_list_mempools(struct spillway_mempool pools[], size_t max)
{
    const struct dpdk_mp *dmp;
    size_t n = 0;

    ovs_mutex_lock(&dpdk_mp_mutex);
    LIST_FOR_EACH (dmp, list_node, &dpdk_mp_list) {
        if (!per_port_memory && dmp->refcount && n < max) {
            pools[n++] = (struct spillway_mempool) { dmp->mtu, dmp->socket_id,
                                                     dmp->mp->size };
        }
    }
    ovs_mutex_unlock(&dpdk_mp_mutex);
    return n;
}

/* Makes 'pool' before any port asks for it.  Returns a reference, or null, and
 * stores how many of its mbufs did not fit.  If 'pool' names no number of
 * those, it gets the usual one. */
void *
netdev_dpdk_hold_mempool(struct spillway_mempool *pool,
                         unsigned int *n_missing)
{
    struct netdev_dpdk *dev = xzalloc_cacheline(sizeof *dev);
    struct dpdk_mp *dmp;

    dev->up.name = "restart";
    dev->requested_mtu = pool->mtu;
    dev->requested_socket_id = pool->socket_id;
    dmp = per_port_memory ? NULL : dpdk_mp_get(dev, pool->mtu);
    if (!pool->n_mbufs) {
        pool->n_mbufs = dpdk_calculate_mbufs(dev, pool->mtu);
    }
    *n_missing = (per_port_memory ? 0 : !dmp ? pool->n_mbufs
                  : pool->n_mbufs - MIN(pool->n_mbufs, dmp->mp->size));
    free_cacheline(dev);
    return dmp;
}

/* Returns true if a port of the switch has DPDK's port 'port_id'. */
bool
netdev_dpdk_uses_port(uint16_t port_id)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    return netdev_dpdk_lookup_by_port_id(port_id) != NULL;
}

void
netdev_dpdk_release_mempool(void *dmp)
{
    dpdk_mp_put(dmp);
}

/* Returns false if 'netdev' is not a DPDK port.  'info' may be null. */
bool
netdev_dpdk_get_info(const struct netdev *netdev,
                     struct netdev_dpdk_info *info)
{
    if (!is_dpdk_class(netdev->netdev_class)) {
        return false;
    }
    if (info) {
        struct netdev_dpdk *dev = netdev_dpdk_cast(netdev);

        info->mempool = dev->dpdk_mp ? dev->dpdk_mp->mp : NULL;
        info->devargs = dev->type == DPDK_DEV_ETH ? dev->devargs : NULL;
        info->port_id = dev->port_id;
        info->sends_pause = (dev->fc_conf.mode == RTE_ETH_FC_TX_PAUSE
                             || dev->fc_conf.mode == RTE_ETH_FC_FULL);
        info->full_rings = atomic_count_get(&dev->full_rings);
        rte_spinlock_lock(&dev->stats_lock);
        info->tx_dropped = dev->stats.tx_dropped;
        rte_spinlock_unlock(&dev->stats_lock);
    }
    return true;
}

#endif /* ovs/inside-netdev-dpdk.h */
