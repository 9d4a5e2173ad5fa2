/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_PORT_HOOKS_H
#define OVS_PORT_HOOKS_H 1

/* The calls that patches/fixes makes to correct ports and their offloads.
 * Each release has only those that it needs. */

#include <stddef.h>

struct dp_packet;
struct dp_packet_batch;
struct rte_mbuf;

/* In lib/ovs/offload-fixes.c. */
size_t spillway_packet_segment_len(const struct dp_packet *);
void spillway_mbuf_limit_segments(struct rte_mbuf *, int mtu,
                                  const char *devargs);
void spillway_packet_complete_nested(struct dp_packet *);
void spillway_packet_complete_tunnel(struct dp_packet *);
size_t spillway_batch_drop_tunnel_tso(struct dp_packet_batch *);

#endif /* ovs/port-hooks.h */
