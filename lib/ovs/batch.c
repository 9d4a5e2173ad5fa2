/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Stand-ins for three loops on Open vSwitch's send path.
 *
 * The originals update a counter in memory for each packet.  That is lost in
 * the cost of the stock path, but is a tenth of the fast path's. */

#include <config.h>

#include "ovs/offload.h"
#include "ovs/spillway-hooks.h"

/* Appends 'src' to 'dst', which must have room, and sets the new packets'
 * elements of 'rxqs' to 'rxq'. */
void
spillway_batch_append(struct dp_packet_batch *dst,
                      const struct dp_packet_batch *src,
                      struct dp_netdev_rxq *rxqs[], struct dp_netdev_rxq *rxq)
{
    size_t start = dst->count, n = src->count;

    dst->count = start + n;
    if (n == NETDEV_MAX_BURST) {
        /* The compiler makes vector stores of these. */
        memcpy(&dst->packets[start], src->packets,
               NETDEV_MAX_BURST * sizeof *dst->packets);
        for (size_t i = 0; i < NETDEV_MAX_BURST; i++) {
            rxqs[start + i] = rxq;
        }
        return;
    }
    for (size_t i = 0; i < n; i++) {
        dst->packets[start + i] = src->packets[i];
        rxqs[start + i] = rxq;
    }
}

/* Returns how many of the 'n' elements of 'rxqs' in a row equal the first. */
int
spillway_batch_run_length(struct dp_netdev_rxq *const rxqs[], int n)
{
    int i = 1;

    if (!memcmp(rxqs, rxqs + 1, (n - 1) * sizeof(struct dp_netdev_rxq *))) {
        return n;
    }
    while (i < n && rxqs[i] == rxqs[0]) {
        i++;
    }
    return i;
}

/* Returns true if any packet in 'batch' needs help from the device. */
bool
spillway_batch_has_offloads(const struct dp_packet_batch *batch)
{
    uint64_t flags = 0;

#pragma GCC unroll 4
    for (size_t i = 0; i < batch->count; i++) {
        flags |= spillway_packet_flags(batch->packets[i]);
    }
    return flags & SPILLWAY_TX_OFFLOADS;
}
