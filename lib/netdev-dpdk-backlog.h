/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NETDEV_DPDK_BACKLOG_H
#define NETDEV_DPDK_BACKLOG_H 1

/* The receive backlog's front door.  backlog/port.h gives the threading rules,
 * and ovs/spillway-hooks.h declares what Open vSwitch itself calls. */

#include "backlog/port.h"

struct dp_packet;
struct dp_packet_batch;

/* For any thread. */
bool backlog_rxq_is_protected(const struct backlog_rxq *, uint64_t now);
void backlog_set_closed(bool);
bool backlog_is_closed(void);

/* For the PMD that owns the budget. */
struct backlog_rxq *backlog_attach(struct backlog_budget *,
                                   struct backlog_port *, struct netdev_rxq *,
                                   unsigned int core_id);
void backlog_drain_all(struct backlog_budget *);
void backlog_recv_again(struct backlog_rxq *, struct dp_packet_batch *);
void backlog_note_upcall(struct backlog_rxq *, const struct dp_packet *);

#endif /* netdev-dpdk-backlog.h */
