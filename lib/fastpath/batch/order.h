/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_ORDER_H
#define FASTPATH_BATCH_ORDER_H 1

/* The packets that must stay behind a miss or a tail. */

#include "fastpath/batch/context.h"

void fastpath_keep_connections_together(struct pipeline *,
                                        const struct packet_list *);
void fastpath_keep_order(struct pipeline *);
void fastpath_miss_late(struct pipeline *, const struct packet_ctx *,
                        enum fastpath_miss);

#endif /* fastpath/batch/order.h */
