/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_SILENCE_H
#define NEXTHOP_SILENCE_H 1

/* The next hops of OVN's that do not answer ARP or neighbor solicitations.
 *
 * The main thread writes this, and any thread may read it. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct spillway_probe;

uint32_t nexthop_neighbor_id(const struct spillway_probe *);
bool nexthop_is_silent(uint32_t neighbor_id);
void nexthop_set_silent(const uint32_t neighbor_ids[], size_t n);

#endif /* nexthop/silence.h */
