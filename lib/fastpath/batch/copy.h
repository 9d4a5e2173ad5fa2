/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_COPY_H
#define FASTPATH_BATCH_COPY_H 1

/* Side actions, which leave the packet as it is: meters, and copies for
 * mirrors, floods and samples.
 *
 * A packet may miss after such a step, and stock then takes it again.  So a
 * copy is only noted, with the key that the packet has at that point, and is
 * made when the walk is sure to hit.  A meter is charged at once, since its
 * verdict decides what follows, and refunded after a miss.
 *
 * The fast path only passes packets that a meter has room for.  The rest stop
 * at the meter's tail, so each drop is stock's own. */

#include "fastpath/batch/context.h"

/* Packets that would need more of either stop at the step's tail. */
#define MAX_SIDE_ACTIONS (8 * FASTPATH_BURST)

struct side_actions {
    struct side_copy {
        struct fastpath_key key;
        union conn_fields fields;
        struct packet_ctx *ctx;
        const struct fastpath_copy *spec;
        uint32_t dp_hash;
        bool translated;
    } copies[MAX_SIDE_ACTIONS];

    struct side_charge {
        struct dp_meter *meter;
        uint32_t ctx_bit;
        uint32_t n_bytes;
    } charges[MAX_SIDE_ACTIONS];
};

struct dp_packet *fastpath_copy_make(const struct side_copy *);
bool fastpath_copies_are_alike(const struct pipeline *,
                               const struct packet_list *);
void fastpath_copies_send(struct pipeline *, const struct packet_list *);

#endif /* fastpath/batch/copy.h */
