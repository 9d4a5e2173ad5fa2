/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_STAGE_H
#define FASTPATH_COMPILE_STAGE_H 1

/* The hash tables of a stage. */

#include "fastpath/compile/graph.h"

void fastpath_stage_insert(struct fastpath_cache *cache,
                           struct fastpath_stage *, uint32_t index)
    OVS_REQUIRES(cache->pmd->flow_mutex);
void fastpath_stage_remove(struct fastpath_cache *cache,
                           struct fastpath_stage *, uint32_t index)
    OVS_REQUIRES(cache->pmd->flow_mutex);

/* For the owner. */
void fastpath_stage_sort(struct fastpath_stage *);
uint32_t fastpath_stage_search(struct fastpath_cache *,
                               struct fastpath_stage *,
                               const struct fastpath_key *,
                               struct fastpath_metadata);

#endif /* fastpath/compile/stage.h */
