/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_PIPELINE_H
#define FASTPATH_PIPELINE_H 1

#include "fastpath/batch/context.h"

/* run.c, which feeds batches to the pipeline. */
void fastpath_choose_variant(struct fastpath *);
void fastpath_run(struct fastpath *, struct fastpath_entry *,
                  struct dp_packet_batch *, struct fastpath_exits *);

/* One function, compiled for each variant of the CPU.  Each architecture has
 * the first, and its own. */
void fastpath_pipeline_base(struct pipeline *);
void fastpath_pipeline_avx2(struct pipeline *);
void fastpath_pipeline_neoverse(struct pipeline *);

#endif /* fastpath/pipeline.h */
