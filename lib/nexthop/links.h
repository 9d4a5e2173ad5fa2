/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_LINKS_H
#define NEXTHOP_LINKS_H 1

/* Keeps nexthop/health.h up to date with which ports can carry packets.
 *
 * Open vSwitch's main thread knows that, but looks at a DPDK port only every
 * few seconds, and may be busy for longer.  So with ecmp-reroute a thread of
 * our own reads each port's carrier, and has next hops and bonds follow at
 * once.  The carrier comes from a link interrupt, or from the port's poller in
 * netdev-dpdk-link.c.
 *
 *
 * Thread-safety
 * =============
 *
 * The main thread keeps the list of links.  It and that thread update their
 * states, under one mutex.  Any thread may read them, under RCU, and no reader
 * ever waits for a driver.  While that thread runs, neither does the holder of
 * the mutex. */

#include <stdbool.h>
#include <stdint.h>

#define SELECT_DEFAULT_HOLD_DOWN_MS 2000

/* For the main thread. */
void select_links_configure(bool reroute, uint32_t hold_down_ms);
void select_links_poll(void);
void select_links_update_groups(void);
void select_links_run(void);

#endif /* nexthop/links.h */
