/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_RUN_H
#define FASTPATH_RUN_H 1

/* Feeds batches to the pipeline. */

#include "fastpath/batch/context.h"

void fastpath_choose_variant(struct fastpath *);
void fastpath_run(struct fastpath *, struct fastpath_entry *,
                  struct dp_packet_batch *, struct fastpath_exits *);

#endif /* fastpath/run.h */
