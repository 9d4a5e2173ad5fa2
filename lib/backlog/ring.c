/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "backlog/ring.h"

#include <rte_mbuf.h>

#include "dp-packet.h"
#include "util.h"

/* A chunk in a ring always has at least one record left. */
#define CHUNK_CAPACITY (BACKLOG_CHUNK_SIZE - sizeof(struct backlog_chunk))

/* A record is one of these if 'len' is 0, otherwise a 'struct copy'. */
struct reference {
    uint16_t len;
    uint16_t bulky;
    uint32_t stamp;
    struct rte_mbuf *mbuf;
};

/* Followed by the frame, then by the mbuf's dynamic fields if 'ol_flags' has a
 * dynamic flag. */
struct copy {
    uint16_t len;
    uint16_t port;
    uint32_t stamp;
    uint64_t ol_flags;
    uint64_t tx_offload;
    uint32_t packet_type;
    uint32_t rss;
    uint32_t mark;
    uint16_t vlan_tci;
    uint16_t vlan_tci_outer;
};
BUILD_ASSERT_DECL(offsetof(struct copy, stamp)
                  == offsetof(struct reference, stamp));

#define DYNAMIC_FLAGS (2 * RTE_MBUF_F_LAST_FREE - RTE_MBUF_F_FIRST_FREE)
#define DYNAMIC_SIZE MEMBER_SIZEOF(struct rte_mbuf, dynfield1)

/* Shorter frames are padded, since a copy of constant size is fastest. */
#define MIN_COPY 64

/* How far ahead to prefetch, in bytes: a batch of minimum frames. */
#define LOOKAHEAD 3072

static inline size_t
padded_len(size_t len)
{
    return len <= MIN_COPY ? MIN_COPY : ROUND_UP(len, sizeof(uint64_t));
}

static inline size_t
copy_size(size_t len, uint64_t ol_flags)
{
    return (sizeof(struct copy) + padded_len(len)
            + (ol_flags & DYNAMIC_FLAGS
               ? ROUND_UP(DYNAMIC_SIZE, sizeof(uint64_t)) : 0));
}

static inline void
copy_frame(void *dst, const void *src, size_t len)
{
    if (len <= MIN_COPY) {
        memcpy(dst, src, MIN_COPY);
    } else {
        memcpy(dst, src, len);
    }
}

/* Returns the longest frame that an mbuf from 'mp' can take back. */
static size_t
max_copy_len(const struct rte_mempool *mp)
{
    size_t room = rte_pktmbuf_data_room_size(CONST_CAST(struct rte_mempool *,
                                                        mp));

    return MIN(room - RTE_PKTMBUF_HEADROOM, CHUNK_CAPACITY / 2);
}

/* Leaves out the lcores' caches, which rte_mempool_avail_count() is slow to
 * walk. */
static bool
has_spare_mbufs(const struct rte_mempool *mp)
{
    return rte_mempool_get_ops(mp->ops_index)->get_count(mp) > mp->size / 2;
}

static inline void *
ring_append(struct backlog_ring *ring, struct backlog_pool *pool, size_t size)
{
    struct backlog_chunk *chunk = ring->tail;
    char *record;

    if (OVS_UNLIKELY(!chunk || chunk->end + size > CHUNK_CAPACITY)) {
        chunk = backlog_pool_get(pool);
        *(ring->tail ? &ring->tail->next : &ring->head) = chunk;
        ring->tail = chunk;
    }
    record = (char *) chunk->data + chunk->end;
    chunk->end += size;
    OVS_PREFETCH_WRITE(record + LOOKAHEAD);
    OVS_PREFETCH_WRITE(record + LOOKAHEAD + CACHE_LINE_SIZE);
    return record;
}

static inline const void *
ring_first(const struct backlog_ring *ring)
{
    return (const char *) ring->head->data + ring->head->start;
}

static inline void
ring_advance(struct backlog_ring *ring, size_t size)
{
    struct backlog_chunk *chunk = ring->head;

    ring->n_packets--;
    chunk->start += size;
    if (OVS_UNLIKELY(chunk->start == chunk->end)) {
        ring->head = chunk->next;
        if (!ring->head) {
            ring->tail = NULL;
        }
        backlog_pool_put(chunk);
    }
}

static inline void
push_copy(struct backlog_ring *ring, struct backlog_pool *pool,
          const struct rte_mbuf *m, uint32_t stamp)
{
    size_t len = m->data_len;
    struct copy *copy = ring_append(ring, pool, copy_size(len, m->ol_flags));

    *copy = (struct copy) {
        .len = len,
        .port = m->port,
        .stamp = stamp,
        .ol_flags = m->ol_flags,
        .tx_offload = m->tx_offload,
        .packet_type = m->packet_type,
        .rss = m->hash.rss,
        .mark = m->hash.fdir.hi,
        .vlan_tci = m->vlan_tci,
        .vlan_tci_outer = m->vlan_tci_outer,
    };
    copy_frame(copy + 1, rte_pktmbuf_mtod(m, const void *), len);
    if (m->ol_flags & DYNAMIC_FLAGS) {
        memcpy((char *) (copy + 1) + padded_len(len), m->dynfield1,
               DYNAMIC_SIZE);
    }
}

static inline void
restore_copy(struct rte_mbuf *m, const struct copy *copy)
{
    size_t len = copy->len;

    m->data_off = RTE_PKTMBUF_HEADROOM;
    m->port = copy->port;
    m->ol_flags = copy->ol_flags;
    m->packet_type = copy->packet_type;
    m->pkt_len = m->data_len = len;
    m->vlan_tci = copy->vlan_tci;
    m->hash.rss = copy->rss;
    m->hash.fdir.hi = copy->mark;
    m->vlan_tci_outer = copy->vlan_tci_outer;
    m->tx_offload = copy->tx_offload;
    copy_frame((char *) m->buf_addr + RTE_PKTMBUF_HEADROOM, copy + 1, len);
    if (copy->ol_flags & DYNAMIC_FLAGS) {
        memcpy(m->dynfield1, (const char *) (copy + 1) + padded_len(len),
               DYNAMIC_SIZE);
    }
}

static inline struct rte_mbuf *
pop_reference(struct backlog_ring *ring)
{
    const struct reference *ref = ring_first(ring);
    struct rte_mbuf *m = ref->mbuf;

    if (OVS_UNLIKELY(ref->bulky)) {
        ring->bulky_bytes -= m->pkt_len + 1;
        ring->strained = ring->strained && ring->bulky_bytes;
    }
    ring_advance(ring, sizeof *ref);
    return m;
}

static void
discard_first(struct backlog_ring *ring)
{
    const struct copy *copy = ring_first(ring);

    if (copy->len) {
        ring_advance(ring, copy_size(copy->len, copy->ol_flags));
    } else {
        rte_pktmbuf_free(pop_reference(ring));
    }
}

/* Returns how many chunks a push of 'n' frames can take at worst. */
size_t
backlog_ring_chunks_needed(const struct rte_mempool *mp, size_t n)
{
    return DIV_ROUND_UP(n, CHUNK_CAPACITY / copy_size(max_copy_len(mp),
                                                      DYNAMIC_FLAGS));
}

/* The last quarter of the chunks is kept for references and for frames that
 * must be copied. */
bool
backlog_ring_may_copy(const struct backlog_pool *pool)
{
    return backlog_pool_n_free(pool) > backlog_pool_n_chunks(pool) / 4;
}

/* Appends the 'n' frames in 'mbufs', at most a batch, and takes ownership of
 * them.  'pool' must have backlog_ring_chunks_needed() free chunks.  'mp' is
 * the mempool that the caller expects to give to backlog_ring_pop(). */
void
backlog_ring_push(struct backlog_ring *ring, struct backlog_pool *pool,
                  const struct rte_mempool *mp, struct rte_mbuf **mbufs,
                  size_t n, bool copy_large, uint32_t stamp)
{
    size_t max_len = max_copy_len(mp);
    size_t small = (!backlog_ring_may_copy(pool) ? 0
                    : copy_large ? max_len : BACKLOG_COPY_MAX);

    void *copied[NETDEV_MAX_BURST];
    const struct rte_mempool *checked = NULL;
    size_t n_copied = 0;
    bool spare = false;

    for (size_t i = 0; i < n; i++) {
        struct rte_mbuf *m = mbufs[i];
        bool bulky = (m->nb_segs > 1 || !RTE_MBUF_DIRECT(m) || !m->data_len
                      || m->data_len > max_len
                      || m->data_off + MIN_COPY > m->buf_len);

        if (bulky || m->data_len > small) {
            if (m->pool != checked) {
                checked = m->pool;
                spare = has_spare_mbufs(checked);
            }
            if (bulky || spare) {
                struct reference *ref = ring_append(ring, pool, sizeof *ref);

                *ref = (struct reference) { 0, bulky, stamp, m };
                if (bulky) {
                    ring->bulky_bytes += m->pkt_len + 1;
                    ring->strained = ring->strained || !spare;
                }
                continue;
            }
        }
        push_copy(ring, pool, m, stamp);

        /* What is left of rte_pktmbuf_free() for an mbuf that is not bulky. */
        if (OVS_LIKELY(m->pool == mp && rte_mbuf_refcnt_read(m) == 1)) {
            copied[n_copied++] = m;
        } else {
            rte_pktmbuf_free(m);
        }
    }
    ring->n_packets += n;
    rte_mempool_put_bulk(CONST_CAST(struct rte_mempool *, mp), copied,
                         n_copied);
}

/* Moves the first frames, at most 'max' and at most a batch, to 'mbufs', and
 * returns their number.  Copies get mbufs from 'mp', and stay in the ring if
 * it has none.  Drops copies that are too big for 'mp', which can happen after
 * an MTU change, and adds their number to '*n_too_big'. */
size_t
backlog_ring_pop(struct backlog_ring *ring, struct rte_mempool *mp,
                 struct rte_mbuf **mbufs, size_t max, size_t *n_too_big)
{
    size_t max_len = max_copy_len(mp);
    void *fresh[NETDEV_MAX_BURST];
    size_t n_fresh = 0, n_used = 0;
    size_t n = 0;

    while (n < max && ring->n_packets) {
        const struct copy *copy = ring_first(ring);

        if (!copy->len) {
            mbufs[n] = pop_reference(ring);
            OVS_PREFETCH_WRITE(mbufs[n++]);
            continue;
        }
        if (OVS_UNLIKELY(copy->len > max_len)) {
            discard_first(ring);
            *n_too_big += 1;
            continue;
        }
        if (OVS_UNLIKELY(!n_fresh)) {
            n_fresh = MIN(max - n, ring->n_packets);
            if (rte_mempool_get_bulk(mp, fresh, n_fresh)) {
                return n;
            }
        }

        OVS_PREFETCH((const char *) copy + LOOKAHEAD);
        OVS_PREFETCH((const char *) copy + LOOKAHEAD + CACHE_LINE_SIZE);
        mbufs[n] = fresh[n_used++];
        restore_copy(mbufs[n++], copy);
        ring_advance(ring, copy_size(copy->len, copy->ol_flags));
    }

    if (n_used < n_fresh) {
        rte_mempool_put_bulk(mp, &fresh[n_used], n_fresh - n_used);
    }
    return n;
}

/* 'ring' must not be empty. */
uint32_t
backlog_ring_first_stamp(const struct backlog_ring *ring)
{
    const struct reference *record = ring_first(ring);

    return record->stamp;
}

/* Drops up to 'max' of the first frames whose stamps, which may wrap around,
 * are before 'stamp'.  Returns their number. */
size_t
backlog_ring_expire(struct backlog_ring *ring, uint32_t stamp, size_t max)
{
    size_t n = 0;

    while (n < max && ring->n_packets
           && (int32_t) (backlog_ring_first_stamp(ring) - stamp) < 0) {
        discard_first(ring);
        n++;
    }
    return n;
}

/* Drops every frame and returns their number. */
size_t
backlog_ring_clear(struct backlog_ring *ring)
{
    size_t n = ring->n_packets;

    while (ring->n_packets) {
        discard_first(ring);
    }
    return n;
}

/* Moves the frames of 'src' to the end of 'dst'. */
void
backlog_ring_splice(struct backlog_ring *dst, struct backlog_ring *src)
{
    if (src->head) {
        *(dst->tail ? &dst->tail->next : &dst->head) = src->head;
        dst->tail = src->tail;
        dst->n_packets += src->n_packets;
        dst->bulky_bytes += src->bulky_bytes;
        dst->strained = dst->strained || src->strained;
        memset(src, 0, sizeof *src);
    }
}
