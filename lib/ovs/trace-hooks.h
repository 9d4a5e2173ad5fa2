/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_TRACE_HOOKS_H
#define OVS_TRACE_HOOKS_H 1

/* The calls from the patched Open vSwitch to lib/trace. */

#include <stdbool.h>

#include "openvswitch/types.h"

struct dp_netdev_flow;
struct dp_netdev_pmd_thread;
struct dp_packet;
struct dp_packet_batch;
struct match;
struct netdev;

/* The calling thread's next packets have come in by this port. */
void spillway_note_in_port(odp_port_t);

/* From wherever the datapath is about to drop packets.  'cause' is a literal,
 * as in the name of the coverage counter. */
void spillway_note_drop(const char *cause, const struct dp_packet *);
void spillway_note_drops(const char *cause, const struct dp_packet_batch *);
void spillway_note_drop_action(unsigned int xlate_error,
                               const struct dp_packet_batch *);
void spillway_note_oversized(const struct netdev *, const struct dp_packet *);

/* From a translation whose packet is for the switch itself, as LACP is.  Its
 * actions drop it. */
void spillway_note_consumed(const struct dp_packet *);

/* From dpif-netdev and netdev. */
void spillway_note_megaflow(const struct dp_netdev_flow *);
void spillway_note_upcall(const struct match *, const ovs_u128 *ufid);
void spillway_note_userspace(const struct dp_packet *, int error,
                             bool should_steal);
void spillway_note_send(const struct netdev *, const struct dp_packet_batch *);

/* Into dpif-netdev. */
void dp_netdev_pmd_flush(struct dp_netdev_pmd_thread *);

#endif /* ovs/trace-hooks.h */
