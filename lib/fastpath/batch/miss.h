/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_MISS_H
#define FASTPATH_BATCH_MISS_H 1

/* The packets that leave the pipeline for the stock path. */

#include "fastpath/batch/context.h"

#define FASTPATH_COLD __attribute__((noinline, cold))

void fastpath_count_misses(const struct pipeline *, enum fastpath_miss,
                           size_t n);
FASTPATH_COLD void fastpath_miss(struct pipeline *, const struct packet_ctx *,
                                 enum fastpath_miss);
FASTPATH_COLD void fastpath_miss_unparsed(struct pipeline *,
                                          const struct packet_ctx *,
                                          enum fastpath_miss);
void fastpath_forget_misses(struct pipeline *);

const struct fastpath_node *fastpath_resolve(struct pipeline *,
                                             struct packet_ctx *, int pass);
FASTPATH_COLD void fastpath_refuse(struct pipeline *, struct packet_ctx *,
                                   int pass, const struct fastpath_action *);

#endif /* fastpath/batch/miss.h */
