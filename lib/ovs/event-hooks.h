/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_EVENT_HOOKS_H
#define OVS_EVENT_HOOKS_H 1

/* From netdev-dpdk, into lib/netdev-dpdk-events.c. */

#include <rte_ethdev.h>

int spillway_nic_defer_event(uint16_t port_id, enum rte_eth_event_type,
                             void *callback, void *details);

#endif /* ovs/event-hooks.h */
