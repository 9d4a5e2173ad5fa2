/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_POOL_H
#define CONNTRACK_POOL_H 1

/* The records of a tracker: one array, which has memory only where it is used.
 *
 * The array is made of "blocks" of one huge page, and those of "slabs" of 64
 * records.  A thread takes all the free records of a slab at once, the lowest
 * slab first, so that high blocks drain and can be given back.  The first slab
 * of a block holds the others' headers, after one record that stays zero.
 *
 * The tracker's own thread keeps a reserve of blocks ready.  Only a burst that
 * outruns it makes another thread ask the kernel for one.
 *
 *
 * Thread-safety
 * =============
 *
 * A free record belongs to whoever takes its bit from the slab's 'free', which
 * is one exchange.  Nobody waits.  One thread at a time may call
 * conn_pool_balance(), and any may call the rest. */

#include "conntrack/conn.h"
#include "util/huge-pages.h"

#define CONN_SLAB_RECORDS 64
#define CONN_BLOCK_RECORDS (HUGE_PAGE_SIZE / sizeof(struct conn))
#define CONN_BLOCK_SLABS (CONN_BLOCK_RECORDS / CONN_SLAB_RECORDS)
#define CONN_MAX_BLOCKS 8192

struct conn_slab {
    atomic_uint64_t free;       /* A bit for each record. */
    atomic_uint64_t changes;    /* Likewise: see conntrack/changes.h. */
    atomic_uint32_t zones;      /* At least conn_zone_bit() of each in use. */
    atomic_uint32_t due;        /* The tick by which to sweep it. */
};
BUILD_ASSERT_DECL(CONN_BLOCK_SLABS * sizeof(struct conn_slab)
                  <= (CONN_SLAB_RECORDS - 1) * sizeof(struct conn));

/* What the thread that copies connections to other gateways remembers of one.
 * It is zeros for a new connection.  sync/note.h says what is in it. */
struct conn_note {
    uint32_t digest, sent_at, shared_at, stamp;
    uint8_t origin, flags;
};

struct conn_pool {
    struct conn *all;
    ATOMIC(struct conn_note *) notes[CONN_MAX_BLOCKS];  /* Made on demand. */

    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) atomic_uint32_t n_taken;   /* These */
    atomic_uint32_t n_given;                                    /* wrap. */
    atomic_uint32_t n_blocks;   /* With memory. */
    atomic_uint32_t max_blocks;
    atomic_uint32_t end;        /* No block from here on has had any. */
    atomic_uint8_t blocks[CONN_MAX_BLOCKS];

    /* A bit for each slab that may have a free record. */
    atomic_uint64_t vacancies[CONN_MAX_BLOCKS * CONN_BLOCK_SLABS / 64];
};

/* The records that one thread has taken.  All-zero-bytes has none. */
struct conn_allocator {
    uint64_t free;
    uint32_t first_id;
    uint32_t hint;              /* Where in 'vacancies' to look next. */
};

void conn_pool_init(struct conn_pool *);
void conn_pool_set_limit(struct conn_pool *, uint32_t n_connections);
void conn_pool_destroy(struct conn_pool *);

bool conn_pool_take(struct conn_pool *, struct conn_allocator *);
bool conn_pool_grow(struct conn_pool *);
void conn_pool_free(struct conn_pool *, uint32_t id);
bool conn_pool_balance(struct conn_pool *, size_t reserve, bool may_shrink);

struct conn_note *conn_pool_note(struct conn_pool *, uint32_t id);
uint32_t conn_pool_next_slab(const struct conn_pool *, uint32_t id);

/* Sets ID to that of the first record in each slab that has memory. */
#define CONN_POOL_FOR_EACH_SLAB(ID, POOL)                       \
    for (uint32_t ID = conn_pool_next_slab(POOL, 0); ID;        \
         (ID) = conn_pool_next_slab(POOL, (ID) + CONN_SLAB_RECORDS))

static inline struct conn_slab *
conn_pool_slab(const struct conn_pool *pool, uint32_t id)
{
    struct conn *block = &pool->all[ROUND_DOWN(id, CONN_BLOCK_RECORDS)];

    return ((struct conn_slab *) (block + 1)
            + id / CONN_SLAB_RECORDS % CONN_BLOCK_SLABS);
}

static inline size_t
conn_pool_bytes(const struct conn_pool *pool)
{
    return read_relaxed(&pool->n_blocks) * HUGE_PAGE_SIZE;
}

static inline uint32_t
conn_zone_bit(uint16_t zone)
{
    return UINT32_C(1) << zone % 32;
}

/* If two threads race here, the sweep is only late by its interval. */
static inline void
conn_slab_sweep_by(struct conn_slab *slab, uint32_t tick)
{
    uint32_t due = read_relaxed(&slab->due);

    if (INT_MOD_LT(tick, due)) {
        atomic_store_relaxed(&slab->due, tick);
    }
}

#endif /* conntrack/pool.h */
