/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_ORDER_H
#define FASTPATH_BATCH_ORDER_H 1

/* The packets that must stay behind a miss or a tail. */

#include "fastpath/batch/context.h"

void fastpath_find_flows(struct pipeline *);
void fastpath_keep_behind_unparsed(struct pipeline *);
void fastpath_keep_connections_together(struct pipeline *,
                                        const struct packet_list *);
void fastpath_keep_order(struct pipeline *);

/* Returns a bit for each earlier packet in the batch that has the addresses
 * and ports of 'ctx', either way round. */
static inline uint32_t
fastpath_earlier_of_flow(struct pipeline *p, const struct packet_ctx *ctx)
{
    if (!p->knows_flows) {
        fastpath_find_flows(p);
    }
    return p->earlier[ctx - p->contexts];
}

#endif /* fastpath/batch/order.h */
