/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/pool.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

#define POOL_BYTES (CONN_MAX_BLOCKS * HUGE_PAGE_SIZE)
#define USABLE_RECORDS (CONN_BLOCK_RECORDS - CONN_SLAB_RECORDS)
#define WORDS_PER_BLOCK (CONN_BLOCK_SLABS / 64)

enum block_state { BLOCK_ABSENT, BLOCK_CHANGING, BLOCK_PRESENT };

void
conn_pool_init(struct conn_pool *pool)
{
    pool->all = huge_pages_map(POOL_BYTES);
    conn_pool_set_limit(pool, 0);

    /* Entry 0, which is none, can be read like any other. */
    if (!pool->all || !conn_pool_grow(pool)) {
        out_of_memory();
    }
#ifdef __SANITIZE_ADDRESS__
    /* Only the records point to their helpers, which have not leaked. */
    __lsan_register_root_region(pool->all, POOL_BYTES);
#endif
}

/* A connection can take two records, and as many again can be on their way to
 * being freed.  Without a bound those could take all memory, under a flood
 * that reopens connections while some thread holds up RCU. */
void
conn_pool_set_limit(struct conn_pool *pool, uint32_t n_connections)
{
    enum { SPARE_BLOCKS = 128 };
    size_t n = 4 * (size_t) n_connections / USABLE_RECORDS + SPARE_BLOCKS;

    atomic_store_relaxed(&pool->max_blocks, MIN(n, CONN_MAX_BLOCKS));
}

void
conn_pool_destroy(struct conn_pool *pool)
{
    for (size_t i = 0; i < CONN_MAX_BLOCKS; i++) {
        free(read_relaxed(&pool->notes[i]));
    }
#ifdef __SANITIZE_ADDRESS__
    __lsan_unregister_root_region(pool->all, POOL_BYTES);
#endif
    huge_pages_unmap(pool->all, POOL_BYTES);
}

/* Frees the 'records' of the slab that has 'id'. */
static void
give(struct conn_pool *pool, uint32_t id, uint64_t records)
{
    size_t slab = id / CONN_SLAB_RECORDS;

    fetch_and(add, &pool->n_given, count_1bits(records));
    if (!fetch_and(or, &conn_pool_slab(pool, id)->free, records)) {
        fetch_and(or, &pool->vacancies[slab / 64], UINT64_C(1) << slab % 64);
    }
}

/* Returns the free records of the slab that has 'id'. */
static uint64_t
take(struct conn_pool *pool, uint32_t id)
{
    size_t slab = id / CONN_SLAB_RECORDS;
    uint64_t bit = UINT64_C(1) << slab % 64;
    uint64_t records;

    if (!(fetch_and(and, &pool->vacancies[slab / 64], ~bit) & bit)) {
        return 0;
    }
    records = atomic_exchange(&conn_pool_slab(pool, id)->free, 0);
    fetch_and(add, &pool->n_taken, count_1bits(records));
    return records;
}

/* Record 'id' must be CONN_UNUSED. */
void
conn_pool_free(struct conn_pool *pool, uint32_t id)
{
    struct conn_note *notes
        = read_acquire(&pool->notes[id / CONN_BLOCK_RECORDS]);

    if (notes) {
        notes[id % CONN_BLOCK_RECORDS] = (struct conn_note) { .flags = 0 };
    }
    give(pool, id, UINT64_C(1) << id % CONN_SLAB_RECORDS);
}

/* The caller must have found connection 'id' live since it last quiesced.  One
 * thread at a time may use notes. */
struct conn_note *
conn_pool_note(struct conn_pool *pool, uint32_t id)
{
    size_t block = id / CONN_BLOCK_RECORDS;
    struct conn_note *notes = read_acquire(&pool->notes[block]);

    if (OVS_UNLIKELY(!notes)) {
        notes = xcalloc(CONN_BLOCK_RECORDS, sizeof *notes);
        atomic_store(&pool->notes[block], notes);
    }
    return &notes[id % CONN_BLOCK_RECORDS];
}

static bool
take_from(struct conn_pool *pool, struct conn_allocator *a, size_t word)
{
    size_t end = read_relaxed(&pool->end) * WORDS_PER_BLOCK;

    for (; word < end; word++) {
        uint64_t slabs;

        while ((slabs = read_relaxed(&pool->vacancies[word]))) {
            a->first_id = (word * 64 + raw_ctz(slabs)) * CONN_SLAB_RECORDS;
            a->free = take(pool, a->first_id);
            if (a->free == UINT64_MAX) {
                atomic_store_relaxed(&conn_pool_slab(pool, a->first_id)->zones,
                                     0);
            }
            if (a->free) {
                a->hint = word;
                return true;
            }
        }
    }
    return false;
}

/* Gives 'a', which has run out, more records, or returns false. */
bool
conn_pool_take(struct conn_pool *pool, struct conn_allocator *a)
{
    return take_from(pool, a, a->hint) || (a->hint && take_from(pool, a, 0));
}

/* Adds a block, or returns false.  This makes system calls. */
bool
conn_pool_grow(struct conn_pool *pool)
{
    uint32_t max = read_relaxed(&pool->max_blocks);
    uint32_t i = 0, end, first;

    while (read_relaxed(&pool->blocks[i]) != BLOCK_ABSENT
           || !compare_and_swap(&pool->blocks[i], BLOCK_ABSENT,
                                BLOCK_CHANGING)) {
        if (++i >= max) {
            return false;
        }
    }

    first = i * CONN_BLOCK_RECORDS;
    if (!huge_pages_acquire(&pool->all[first], HUGE_PAGE_SIZE)) {
        atomic_store(&pool->blocks[i], BLOCK_ABSENT);
        return false;
    }
    atomic_store(&pool->blocks[i], BLOCK_PRESENT);
    fetch_and(add, &pool->n_blocks, 1);
    do {
        end = read_relaxed(&pool->end);
    } while (end <= i && !compare_and_swap(&pool->end, end, i + 1));

    for (size_t j = 1; j < CONN_BLOCK_SLABS; j++) {
        give(pool, first + j * CONN_SLAB_RECORDS, UINT64_MAX);
    }
    return true;
}

/* Gives back the memory of 'block', if none of it is in use. */
static void
try_release(struct conn_pool *pool, uint32_t block)
{
    uint32_t first = block * CONN_BLOCK_RECORDS;
    uint64_t taken[CONN_BLOCK_SLABS];
    bool has_all = true;

    for (size_t i = 1; i < CONN_BLOCK_SLABS; i++) {
        if (read_relaxed(&conn_pool_slab(pool, first)[i].free) != UINT64_MAX) {
            return;
        }
    }
    for (size_t i = 1; i < CONN_BLOCK_SLABS; i++) {
        taken[i] = take(pool, first + i * CONN_SLAB_RECORDS);
        has_all &= taken[i] == UINT64_MAX;
    }
    if (has_all) {
        atomic_store(&pool->blocks[block], BLOCK_CHANGING);
        free(atomic_exchange(&pool->notes[block], NULL));
        huge_pages_release(&pool->all[first], HUGE_PAGE_SIZE);
        fetch_and(sub, &pool->n_blocks, 1);
        atomic_store(&pool->blocks[block], BLOCK_ABSENT);
        return;
    }
    for (size_t i = 1; i < CONN_BLOCK_SLABS; i++) {
        if (taken[i]) {
            give(pool, first + i * CONN_SLAB_RECORDS, taken[i]);
        }
    }
}

static size_t
count_free(const struct conn_pool *pool)
{
    uint32_t n_taken = read_acquire(&pool->n_taken);

    return read_relaxed(&pool->n_given) - n_taken;
}

/* Keeps at least 'reserve' records free.  If 'may_shrink', gives back the
 * empty blocks beyond that.  Returns true if there is a block to spare, which
 * giving back always leaves. */
bool
conn_pool_balance(struct conn_pool *pool, size_t reserve, bool may_shrink)
{
    size_t plenty = reserve + 2 * USABLE_RECORDS;

    for (size_t n = count_free(pool); n < reserve && conn_pool_grow(pool);) {
        n += USABLE_RECORDS;
    }
    for (uint32_t i = read_relaxed(&pool->end) - 1;
         may_shrink && i && count_free(pool) >= plenty; i--) {
        if (read_acquire(&pool->blocks[i]) == BLOCK_PRESENT) {
            try_release(pool, i);
        }
    }
    return count_free(pool) >= reserve + USABLE_RECORDS;
}

/* Returns the first id from 'id' on that can be a connection's, or 0. */
uint32_t
conn_pool_next_slab(const struct conn_pool *pool, uint32_t id)
{
    uint32_t end = read_relaxed(&pool->end);

    for (uint32_t i = id / CONN_BLOCK_RECORDS; i < end; i++) {
        if (read_acquire(&pool->blocks[i]) == BLOCK_PRESENT) {
            return MAX(id, i * CONN_BLOCK_RECORDS + CONN_SLAB_RECORDS);
        }
    }
    return 0;
}
