/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_CONN_PREFETCH_H
#define OVS_CONN_PREFETCH_H 1

#include "openvswitch/types.h"

struct conntrack;
struct dp_packet_batch;

void spillway_conntrack_prefetch(struct conntrack *,
                                 const struct dp_packet_batch *,
                                 ovs_be16 dl_type, uint16_t zone);

#endif /* ovs/conn-prefetch.h */
