/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/pool.h"

#include <string.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(P, SIZE) ((void) 0)
#define ASAN_UNPOISON_MEMORY_REGION(P, SIZE) ((void) 0)
#endif

#define BLOCK_BYTES ((size_t) 2 << 20)

/* Starts a block, which is aligned to its size. */
struct block {
    struct ovs_list node;       /* In the pool's 'roomy', unless it is full. */
    void *free;                 /* Each freed object points to the next. */
    size_t end;                 /* Offset of what has never been used. */
    size_t n_used;
};
BUILD_ASSERT_DECL(sizeof(struct block) <= CACHE_LINE_SIZE);

/* posix_memalign() would keep the slack, which mlockall() makes resident. */
static struct block *
block_create(void)
{
    char *map = mmap(NULL, 2 * BLOCK_BYTES, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    size_t head = -(uintptr_t) map % BLOCK_BYTES;
    struct block *block;

    if (map == MAP_FAILED) {
        out_of_memory();
    }
    block = ALIGNED_CAST(struct block *, map + head);
    if (head) {
        munmap(map, head);
    }
    munmap(map + head + BLOCK_BYTES, BLOCK_BYTES - head);
    ignore(madvise(block, BLOCK_BYTES, MADV_HUGEPAGE));
    if (mprotect(block, BLOCK_BYTES, PROT_READ | PROT_WRITE)) {
        out_of_memory();
    }

    block->end = CACHE_LINE_SIZE;
    return block;
}

static bool
block_is_full(const struct block *block, size_t size)
{
    return !block->free && block->end + size > BLOCK_BYTES;
}

void *
conn_pool_zalloc(struct conn_pool *pool)
{
    struct block *block;
    void *object;
    bool reused;

    ovs_mutex_lock(&pool->mutex);
    if (ovs_list_is_empty(&pool->roomy)) {
        ovs_list_push_back(&pool->roomy, &block_create()->node);
        pool->n_blocks++;
    }
    block = CONTAINER_OF(ovs_list_front(&pool->roomy), struct block, node);

    reused = block->free != NULL;
    if (reused) {
        object = block->free;
        ASAN_UNPOISON_MEMORY_REGION(object, pool->size);
        block->free = *(void **) object;
    } else {
        object = (char *) block + block->end;
        block->end += pool->size;
    }
    block->n_used++;
    if (block_is_full(block, pool->size)) {
        ovs_list_remove(&block->node);
    }
    ovs_mutex_unlock(&pool->mutex);

    return reused ? memset(object, 0, pool->size) : object;
}

/* Gives a block that becomes empty back to the system, unless it is all the
 * room that there is. */
void
conn_pool_free(struct conn_pool *pool, void *object)
{
    size_t offset = (uintptr_t) object % BLOCK_BYTES;
    struct block *block = ALIGNED_CAST(void *, (char *) object - offset);
    bool spare;

    ovs_mutex_lock(&pool->mutex);
    if (block_is_full(block, pool->size)) {
        ovs_list_push_back(&pool->roomy, &block->node);
    }
    *(void **) object = block->free;
    block->free = object;
    ASAN_POISON_MEMORY_REGION(object, pool->size);

    spare = !--block->n_used && !ovs_list_is_singleton(&pool->roomy);
    if (spare) {
        ovs_list_remove(&block->node);
        pool->n_blocks--;
    }
    ovs_mutex_unlock(&pool->mutex);

    if (spare) {
        ASAN_UNPOISON_MEMORY_REGION(block, BLOCK_BYTES);
        munmap(block, BLOCK_BYTES);
    }
}

size_t
conn_pool_bytes(struct conn_pool *pool)
{
    size_t n_blocks;

    ovs_mutex_lock(&pool->mutex);
    n_blocks = pool->n_blocks;
    ovs_mutex_unlock(&pool->mutex);
    return n_blocks * BLOCK_BYTES;
}
