/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_NIC_HOOKS_H
#define OVS_NIC_HOOKS_H 1

/* The calls between Open vSwitch and Spillway that set up a port of type
 * "dpdk", and follow its link. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct link_poller;
struct netdev;
struct ovs_mutex;
struct rte_eth_link;
struct rte_mempool;
struct shash;
struct smap;

/* Each "struct netdev_dpdk" has one of these, which starts as zeros.  Only the
 * main thread writes it. */
struct spillway_nic {
    /* For lib/netdev-dpdk-setup.c. */
    bool auto_lsc;              /* It has interrupts, and no option for it. */
    bool lsc_failed;            /* It has only come up without them. */

    /* For lib/netdev-dpdk-rxqs.c.  In a number, 0 stands for none yet. */
    bool auto_rxqs;             /* It has no n_rxq option. */
    int max_rxqs;               /* The most that its driver can spread over. */
    int n_pinned;               /* From pmd-rxq-affinity. */
    int n_wanted;               /* From those two, and the PMDs. */
    int n_possible;             /* Asking for more has failed. */
    int n_rxqs;                 /* What it was last set up for. */

    /* Other threads read these, under the device's mutex. */
    bool watched;               /* See netdev_dpdk_watch_link(). */
    bool interrupts;            /* DPDK has the link's state at hand. */
    struct link_poller *poller;
};

/* From netdev-dpdk, in the main thread. */
int spillway_nic_n_rxq(struct netdev *, const struct smap *args, int stock);
bool spillway_nic_configure(struct netdev *, const struct smap *args,
                            bool stock_lsc);
int spillway_nic_reconfigure(struct netdev *);
void *spillway_zmalloc(const char *type, size_t size, unsigned int align);
struct rte_mempool *spillway_mempool_create(const char *name, unsigned int n,
                                            unsigned int cache_size,
                                            uint16_t priv_size,
                                            uint16_t data_room_size,
                                            int socket_id);

/* From netdev-dpdk, with the device's mutex. */
bool spillway_nic_take_link(struct netdev *);
void spillway_nic_changing(struct spillway_nic *);

/* From dpif-netdev, in the main thread. */
void spillway_nic_set_affinity(struct netdev *, const char *affinity_list);
void spillway_placement_end(void);

/* In lib/netdev-dpdk-link.c. */
struct link_poller *link_poller_create(uint16_t port_id, struct ovs_mutex *);
uint16_t link_poller_port(const struct link_poller *);
void link_poller_stop(struct link_poller *);
void link_poller_destroy(struct link_poller *);
bool link_poller_get(struct link_poller *, struct rte_eth_link *);
bool link_has_interrupts(uint16_t port_id);

/* Into netdev-dpdk, from the main thread. */
struct netdev_dpdk_rings {
    uint16_t port_id;
    int numa_id;
    int n_rxq;
    int rxq_size, txq_size;     /* As requested. */

    /* Null if its mempool is its own, or is yet to be chosen. */
    const struct rte_mempool *shared_mempool;
    bool lacks_mbufs;           /* Its own is smaller than it asked for. */
};
struct spillway_nic *netdev_dpdk_nic(struct netdev *);
void netdev_dpdk_get_nics(struct shash *);
struct netdev_dpdk_rings netdev_dpdk_get_rings(const struct netdev *);
void netdev_dpdk_drop_mempool(struct netdev *);
int netdev_dpdk_try_reconfigure(struct netdev *);
void netdev_dpdk_watch_link(struct netdev *, bool watched);

#endif /* ovs/nic-hooks.h */
