/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "backlog/pool.h"

#include <rte_malloc.h>

#include "openvswitch/thread.h"
#include "ovs-atomic.h"
#include "util.h"

#define MAX_SLABS 64
#define MIN_SLAB_CHUNKS 64

struct backlog_slab {
    struct backlog_pool *pool;
    size_t n_chunks;
    void *memory;               /* Null if it has none.  The main thread's. */

    /* Guarded by the pool's lock. */
    struct backlog_chunk *free; /* A stack, to reuse what is in the cache. */
    size_t n_free;
};

struct backlog_pool {
    struct ovs_spin lock;
    uint64_t nonempty OVS_GUARDED;  /* The slabs that have a free chunk. */
    atomic_size_t n_free;           /* These two are written with 'lock'. */
    atomic_size_t n_chunks;
    int numa_id;
    struct backlog_slab slabs[MAX_SLABS];
};

static size_t
read_count(const atomic_size_t *count)
{
    size_t n;

    atomic_read_relaxed(CONST_CAST(atomic_size_t *, count), &n);
    return n;
}

static void
add_to_count(atomic_size_t *count, ssize_t n)
{
    atomic_store_relaxed(count, read_count(count) + n);
}

static uint64_t
slab_bit(const struct backlog_slab *slab)
{
    return UINT64_C(1) << (slab - slab->pool->slabs);
}

static bool
fill_slab(struct backlog_slab *slab)
{
    size_t size = slab->n_chunks * BACKLOG_CHUNK_SIZE;
    struct backlog_pool *pool = slab->pool;
    struct backlog_chunk *first = NULL;

    slab->memory = rte_malloc_socket("backlog", size, CACHE_LINE_SIZE,
                                     pool->numa_id);
    if (!slab->memory) {
        return false;
    }

    /* Without hugepages, the first burst would otherwise take the faults. */
    memset(slab->memory, 0, size);
    while (size) {
        struct backlog_chunk *chunk;

        size -= BACKLOG_CHUNK_SIZE;
        chunk = ALIGNED_CAST(void *, (char *) slab->memory + size);
        chunk->slab = slab;
        chunk->next = first;
        first = chunk;
    }

    ovs_spin_lock(&pool->lock);
    slab->free = first;
    slab->n_free = slab->n_chunks;
    pool->nonempty |= slab_bit(slab);
    add_to_count(&pool->n_free, slab->n_chunks);
    add_to_count(&pool->n_chunks, slab->n_chunks);
    ovs_spin_unlock(&pool->lock);
    return true;
}

/* Frees the memory of 'slab' if none is in use, and if its pool would still
 * have 'n_left' free chunks. */
static bool
empty_slab(struct backlog_slab *slab, size_t n_left)
{
    struct backlog_pool *pool = slab->pool;
    bool idle;

    ovs_spin_lock(&pool->lock);
    idle = (slab->memory && slab->n_free == slab->n_chunks
            && read_count(&pool->n_free) >= slab->n_chunks + n_left);
    if (idle) {
        pool->nonempty &= ~slab_bit(slab);
        add_to_count(&pool->n_free, -(ssize_t) slab->n_chunks);
        add_to_count(&pool->n_chunks, -(ssize_t) slab->n_chunks);
    }
    ovs_spin_unlock(&pool->lock);

    if (idle) {
        rte_free(slab->memory);
        slab->memory = NULL;
    }
    return idle;
}

/* Returns a pool on 'numa_id' that can grow to 'max_chunks', and has its spare
 * chunks already.  Returns null if even those do not fit. */
struct backlog_pool *
backlog_pool_create(size_t max_chunks, int numa_id)
{
    size_t slab_chunks = MAX(DIV_ROUND_UP(max_chunks, MAX_SLABS - 1),
                             MIN_SLAB_CHUNKS);
    struct backlog_pool *pool = xzalloc_cacheline(sizeof *pool);

    ovs_spin_init(&pool->lock);
    pool->numa_id = numa_id;
    for (size_t i = 0; i < MAX_SLABS; i++) {
        struct backlog_slab *slab = &pool->slabs[i];

        slab->pool = pool;
        slab->n_chunks = MIN(i ? slab_chunks : BACKLOG_SPARE_CHUNKS,
                             max_chunks);
        max_chunks -= slab->n_chunks;
    }

    if (!backlog_pool_grow(pool)) {
        backlog_pool_try_destroy(pool);
        return NULL;
    }
    return pool;
}

/* Frees 'pool', from which no thread takes chunks any more, and returns true.
 * If some ring still has a chunk of it, frees only the idle slabs. */
bool
backlog_pool_try_destroy(struct backlog_pool *pool)
{
    for (size_t i = 0; i < MAX_SLABS; i++) {
        empty_slab(&pool->slabs[i], 0);
    }
    if (backlog_pool_n_chunks(pool)) {
        return false;
    }
    ovs_spin_destroy(&pool->lock);
    free_cacheline(pool);
    return true;
}

/* Adds a slab.  Returns false if 'pool' is whole, or there is no memory. */
bool
backlog_pool_grow(struct backlog_pool *pool)
{
    for (size_t i = 0; i < MAX_SLABS && pool->slabs[i].n_chunks; i++) {
        if (!pool->slabs[i].memory) {
            return fill_slab(&pool->slabs[i]);
        }
    }
    return false;
}

/* Frees all the slabs that 'pool' can do without.  Returns true if any. */
bool
backlog_pool_shrink(struct backlog_pool *pool)
{
    bool shrunk = false;

    for (size_t i = MAX_SLABS - 1; i > 0; i--) {
        shrunk |= empty_slab(&pool->slabs[i], BACKLOG_SPARE_CHUNKS);
    }
    return shrunk;
}

int
backlog_pool_numa(const struct backlog_pool *pool)
{
    return pool->numa_id;
}

size_t
backlog_pool_n_chunks(const struct backlog_pool *pool)
{
    return read_count(&pool->n_chunks);
}

size_t
backlog_pool_n_free(const struct backlog_pool *pool)
{
    return read_count(&pool->n_free);
}

/* 'pool' must have a free chunk. */
struct backlog_chunk *
backlog_pool_get(struct backlog_pool *pool)
{
    struct backlog_chunk *chunk;
    struct backlog_slab *slab;

    ovs_spin_lock(&pool->lock);
    ovs_assert(pool->nonempty);
    slab = &pool->slabs[raw_ctz(pool->nonempty)];
    chunk = slab->free;
    slab->free = chunk->next;
    if (!--slab->n_free) {
        pool->nonempty &= ~slab_bit(slab);
    }
    add_to_count(&pool->n_free, -1);
    ovs_spin_unlock(&pool->lock);

    chunk->next = NULL;
    chunk->start = chunk->end = 0;
    return chunk;
}

void
backlog_pool_put(struct backlog_chunk *chunk)
{
    struct backlog_slab *slab = chunk->slab;
    struct backlog_pool *pool = slab->pool;

    ovs_spin_lock(&pool->lock);
    chunk->next = slab->free;
    slab->free = chunk;
    slab->n_free++;
    pool->nonempty |= slab_bit(slab);
    add_to_count(&pool->n_free, 1);
    ovs_spin_unlock(&pool->lock);
}
