/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_LINKS_H
#define NEXTHOP_LINKS_H 1

/* Whether each port of the userspace datapath can carry packets.
 *
 * Open vSwitch's main thread knows that, but looks at a DPDK port only every
 * few seconds, and may be busy for longer.  So with ecmp-reroute a thread of
 * our own asks the drivers, and has next hops and bonds follow at once.
 *
 *
 * Thread-safety
 * =============
 *
 * The main thread keeps the list of links.  It and that thread update their
 * states, under one mutex.  Any thread may read them, under RCU, and no reader
 * ever waits for a driver. */

#include "ovs/nexthop-hooks.h"

/* From worst to best. */
enum select_health {
    SELECT_DOWN,
    SELECT_HELD,                /* Up again, but not for long enough. */
    SELECT_UP,
};

#define SELECT_DEFAULT_HOLD_DOWN_MS 2000

const char *select_health_name(enum select_health);
enum select_health select_ports_health(const struct select_ports *,
                                       long long int *since_ms);
void select_ports_format(const struct select_ports *, struct ds *);

/* For the main thread. */
void select_links_configure(bool reroute, uint32_t hold_down_ms);
void select_links_poll(void);
void select_links_run(void);

#endif /* nexthop/links.h */
