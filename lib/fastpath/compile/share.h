/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_SHARE_H
#define FASTPATH_COMPILE_SHARE_H 1

/* The objects that a cache's nodes have in common.  Each exists once, so that
 * equal ones have equal addresses. */

#include "fastpath/compile/graph.h"

void *fastpath_share(struct fastpath_cache *cache, const void *id,
                     size_t id_size, size_t size)
    OVS_REQUIRES(cache->pmd->flow_mutex);
void fastpath_unshare(struct fastpath_cache *cache, const void *, size_t size)
    OVS_REQUIRES(cache->pmd->flow_mutex);

struct fastpath_stage *fastpath_stage_ref(struct fastpath_cache *cache,
                                          const struct fastpath_context *)
    OVS_REQUIRES(cache->pmd->flow_mutex);
void fastpath_stage_unref(struct fastpath_cache *cache,
                          struct fastpath_stage *)
    OVS_REQUIRES(cache->pmd->flow_mutex);
struct fastpath_stage *fastpath_stage_find(const struct fastpath_cache *,
                                           const struct fastpath_context *);

const struct fastpath_guard *fastpath_guard_ref(struct fastpath_cache *cache,
                                                struct fastpath_guard *)
    OVS_REQUIRES(cache->pmd->flow_mutex);
void fastpath_guard_unref(struct fastpath_cache *cache,
                          const struct fastpath_guard *)
    OVS_REQUIRES(cache->pmd->flow_mutex);

const struct fastpath_action *fastpath_action_ref(
    struct fastpath_cache *cache, const struct nlattr *, size_t len,
    bool tagged, const struct fastpath_context *, union fastpath_next *next)
    OVS_REQUIRES(cache->pmd->flow_mutex);
void fastpath_next_unref(struct fastpath_cache *cache,
                         const struct fastpath_action *,
                         union fastpath_next)
    OVS_REQUIRES(cache->pmd->flow_mutex);
const struct fastpath_action *fastpath_punt_ref(struct fastpath_cache *cache,
                                                int blocker)
    OVS_REQUIRES(cache->pmd->flow_mutex);
void fastpath_action_unref(struct fastpath_cache *cache,
                           const struct fastpath_action *)
    OVS_REQUIRES(cache->pmd->flow_mutex);

#endif /* fastpath/compile/share.h */
