/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef BACKLOG_POOL_H
#define BACKLOG_POOL_H 1

/* The chunks that rings are made of, in DPDK's memory.
 *
 * A pool gets its memory in slabs, and can give back those that are not in
 * use.  Chunks come from the first slab that has one, so that is most slabs.
 *
 *
 * Thread-safety
 * =============
 *
 * Any thread may return chunks to a pool, but only one may take them.  The
 * main thread may resize a pool meanwhile.  The taker can still rely on as
 * many as BACKLOG_SPARE_CHUNKS of what backlog_pool_n_free() last told it. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BACKLOG_CHUNK_SIZE (32 * 1024)

/* Enough for a batch of jumbo frames. */
#define BACKLOG_SPARE_CHUNKS 32

struct backlog_chunk {
    struct backlog_chunk *next;
    struct backlog_slab *slab;
    uint32_t start;             /* Offsets in 'data' of the records left. */
    uint32_t end;
    uint64_t data[];
};

struct backlog_pool *backlog_pool_create(size_t max_chunks, int numa_id);
bool backlog_pool_try_destroy(struct backlog_pool *);
bool backlog_pool_grow(struct backlog_pool *);
bool backlog_pool_shrink(struct backlog_pool *);
int backlog_pool_numa(const struct backlog_pool *);
size_t backlog_pool_n_chunks(const struct backlog_pool *);
size_t backlog_pool_n_free(const struct backlog_pool *);

struct backlog_chunk *backlog_pool_get(struct backlog_pool *);
void backlog_pool_put(struct backlog_chunk *);

#endif /* backlog/pool.h */
