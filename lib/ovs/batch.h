/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_BATCH_H
#define OVS_BATCH_H 1

/* Batches of packets.
 *
 * A device gives or takes at most NETDEV_MAX_BURST packets at once.  A batch
 * that actions have worked on may hold more, and its 'packets' may be a
 * pointer, which has no use before dp_packet_batch_init(). */

#include "dp-packet.h"
#include "ovs-features.h"

/* Returns true if 'batch' has as many packets as a poll asks for. */
static inline bool
spillway_batch_is_full(const struct dp_packet_batch *batch)
{
    return dp_packet_batch_size(batch) >= NETDEV_MAX_BURST;
}

/* Call this once actions have run on a batch that the caller initialized. */
static inline void
spillway_batch_destroy(struct dp_packet_batch *batch OVS_UNUSED)
{
#if OVS_HAS_GROWING_BATCHES
    dp_packet_batch_destroy(batch);
#endif
}

#endif /* ovs/batch.h */
