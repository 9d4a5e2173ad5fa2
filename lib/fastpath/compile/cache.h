/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_CACHE_H
#define FASTPATH_COMPILE_CACHE_H 1

/* Adds megaflows to a PMD's cache, and removes them.  fastpath/compile/graph.h
 * has the structure and the rules for threads. */

#include "fastpath/compile/graph.h"

struct fastpath_cache *fastpath_cache_create(struct dp_netdev_pmd_thread *);
void fastpath_cache_destroy(struct fastpath_cache *);

void fastpath_cache_retire(struct fastpath_cache *cache,
                           struct megaflow_use *)
    OVS_REQUIRES(cache->pmd->flow_mutex);
size_t fastpath_cache_make_room(struct fastpath_cache *cache,
                                long long int now_ms)
    OVS_REQUIRES(cache->pmd->flow_mutex);
void fastpath_cache_reclaim(struct fastpath_cache *cache)
    OVS_REQUIRES(cache->pmd->flow_mutex);
uint32_t fastpath_cache_learn(struct fastpath_cache *cache,
                              struct fastpath_stage *,
                              const struct fastpath_key *,
                              struct fastpath_metadata)
    OVS_REQUIRES(cache->pmd->flow_mutex);

/* For the owner. */
void fastpath_cache_refresh(struct fastpath_cache *);

#endif /* fastpath/compile/cache.h */
