/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_NEIGHBORS_H
#define NEXTHOP_NEIGHBORS_H 1

/* Resolves the next hops of OVN's ECMP routes ahead of their traffic, and
 * takes flows off those that do not answer.
 *
 * OVN asks for an address only when a packet needs it, and loses that packet.
 * So the main thread finds the next hops in the rules, and gives OVN a packet
 * of its own for each that is unresolved, until it is resolved.  That packet
 * has no source and no payload, so a next hop that gets it will ignore it. */

#include <stdbool.h>

void nexthop_neighbors_run(bool enabled);

#endif /* nexthop/neighbors.h */
