/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NETDEV_DPDK_RXQS_H
#define NETDEV_DPDK_RXQS_H 1

/* The number of receive queues of a NIC that has no n_rxq.  Only the main
 * thread may use this module. */

#include "ovs-numa.h"

struct netdev;
struct rte_eth_dev_info;

void auto_rxqs_set_pmds(const unsigned int n_pmds[MAX_NUMA_NODES]);
void auto_rxqs_set_driver(struct netdev *, const struct rte_eth_dev_info *);
void auto_rxqs_update(void);
int auto_rxqs_choose(struct netdev *);

#endif /* netdev-dpdk-rxqs.h */
