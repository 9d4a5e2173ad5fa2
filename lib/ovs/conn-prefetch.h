/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SPILLWAY_CONNTRACK_H
#define SPILLWAY_CONNTRACK_H 1

#include "openvswitch/types.h"

struct conntrack;
struct dp_packet_batch;

void spillway_conntrack_prefetch(struct conntrack *,
                                 const struct dp_packet_batch *,
                                 ovs_be16 dl_type, uint16_t zone);

#endif /* spillway-conntrack.h */
