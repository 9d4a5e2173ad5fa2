/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_RECIRCULATION_H
#define OVS_INSIDE_RECIRCULATION_H 1

/* The limit on recirculation, in place of stock's.
 *
 * Each ct action, select group, bond and tunnel pop can take a recirculation.
 * A first packet between two OVN tenants needs about 11, and stock allows 6 or
 * 8.  But rules that loop and also copy the packet do work that is exponential
 * in the limit.  So the recirculations that stock would refuse come out of a
 * budget, which a thread fills whenever a batch starts to recirculate.  A loop
 * that makes no copies takes too little of it to harm the rest of the batch.
 *
 * Only lib/dpif-netdev.c includes this. */

#include "ovs/inside-stack.h"

/* The most times that a packet may recirculate. */
#define RECIRC_LIMIT 32

/* Enough for a flood to hundreds of ports that have stateful ACLs, or for all
 * the fragments that a datagram's last one releases. */
#define RECIRC_BUDGET_PER_PACKET 2048

DEFINE_STATIC_PER_THREAD_DATA(size_t, recirc_budget, 0)

static inline void
recirc_budget_fill(const struct dp_packet_batch *batch)
{
    *recirc_budget_get() =
        dp_packet_batch_size(batch) * RECIRC_BUDGET_PER_PACKET;
}

/* Returns true if 'batch', which has recirculated 'depth' times, may do so
 * once more. */
bool
spillway_may_recirculate(const struct dp_packet_batch *batch, uint32_t depth)
{
    static struct vlog_rate_limit limit = VLOG_RATE_LIMIT_INIT(1, 5);
    size_t n = dp_packet_batch_size(batch);

    if (!depth) {
        recirc_budget_fill(batch);
    } else if (depth >= MAX_RECIRC_DEPTH) {
        if (depth >= RECIRC_LIMIT || n > *recirc_budget_get()
            || spillway_stack_is_short()) {
            VLOG_WARN_RL(&limit, "Packet dropped. Max recirculation depth "
                         "exceeded.");
            return false;
        }
        *recirc_budget_get() -= n;
    }
    return true;
}

#endif /* ovs/inside-recirculation.h */
