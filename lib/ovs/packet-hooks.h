/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_PACKET_HOOKS_H
#define OVS_PACKET_HOOKS_H 1

/* The call from Open vSwitch's lib/dp-packet.c, which lib/mbuf-headroom.c
 * defines. */

#include <stdbool.h>
#include <stddef.h>

struct dp_packet;

bool spillway_mbuf_grow_headroom(struct dp_packet *, size_t size);

#endif /* ovs/packet-hooks.h */
