/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef BACKLOG_RING_H
#define BACKLOG_RING_H 1

/* A first-in, first-out queue of frames.
 *
 * Small frames are copied, back to back, and their mbufs freed at once.
 * Holding the mbufs instead would make the driver receive into ever new ones
 * that are in no cache, which slows it just when it must be fast.  Large
 * frames can cost more to copy than that, so the ring may hold a pointer to
 * them, in the same sequence, until their mempool is half empty.
 *
 * The records live in a list of chunks that come from a pool.
 *
 *
 * Thread-safety
 * =============
 *
 * A ring belongs to one thread at a time.  A chunk always returns to the pool
 * that it came from, so a ring can move to another thread, and draw on another
 * pool, without being emptied. */

#include "backlog/pool.h"

struct rte_mbuf;
struct rte_mempool;

/* Frames up to this size are copied while memory is plentiful. */
#define BACKLOG_COPY_MAX 256

/* All-zero-bytes is an empty ring. */
struct backlog_ring {
    struct backlog_chunk *head;
    struct backlog_chunk *tail;
    uint32_t n_packets;

    /* Of the frames that have external or chained buffers, and so cannot be
     * copied. */
    size_t bulky_bytes;
    bool strained;              /* One is from a half empty mempool. */
};

size_t backlog_ring_chunks_needed(const struct rte_mempool *, size_t n);
bool backlog_ring_may_copy(const struct backlog_pool *);
void backlog_ring_push(struct backlog_ring *, struct backlog_pool *,
                       const struct rte_mempool *, struct rte_mbuf **,
                       size_t n, bool copy_large, uint32_t stamp);
size_t backlog_ring_pop(struct backlog_ring *, struct rte_mempool *,
                        struct rte_mbuf **, size_t max, size_t *n_too_big);
uint32_t backlog_ring_first_stamp(const struct backlog_ring *);
size_t backlog_ring_expire(struct backlog_ring *, uint32_t stamp, size_t max);
size_t backlog_ring_clear(struct backlog_ring *);
void backlog_ring_splice(struct backlog_ring *dst, struct backlog_ring *src);

#endif /* backlog/ring.h */
