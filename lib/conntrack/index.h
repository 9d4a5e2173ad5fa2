/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_INDEX_H
#define CONNTRACK_INDEX_H 1

/* A multimap from 32-bit hashes to nonzero 32-bit entries, with no lock.
 *
 *
 * Structure
 * =========
 *
 * A "bucket" is one cache line: seven slots, and a word with a tag from the
 * hash in each.  An entry whose bucket is full goes in the next one that has
 * room, and those that it passes count it.  So a lookup nearly always reads
 * one line, and a removal leaves no trace.
 *
 * To resize, a new array of buckets is put in front of the old ones.  New
 * entries go in the first array, and lookups try all.  After a grace period
 * nobody is still adding to the old ones, so conn_index_run() copies their
 * entries and drops them.  The list of arrays is a "view", which never changes
 * but is replaced as a whole.
 *
 *
 * Thread-safety
 * =============
 *
 * Any thread that RCU knows of may look up, insert and remove.  None waits for
 * another.  A slot is claimed by a compare-and-swap of the tags, then filled,
 * and emptied in the opposite order.
 *
 * A lookup finds each entry that was inserted before it began and has not been
 * removed.  It may find one twice.  A copy can bring back an entry that
 * another thread is removing, so only a removal by the one thread that calls
 * conn_index_run() is final.
 *
 * tests/models/conntrack.pml is a model of this. */

#include "util.h"
#include "util/atomic-value.h"

#define CONN_BUCKET_SLOTS 7

/* An array in which an entry would go further from its bucket is full. */
#define CONN_MAX_PROBES 32

struct conn_bucket {
    atomic_uint64_t tags;       /* 0 for a free slot.  The top byte counts the
                                 * entries that have passed, up to 255. */
    atomic_uint64_t slots[CONN_BUCKET_SLOTS];   /* A hash, then an entry. */
};

struct conn_buckets {
    struct conn_bucket *at;
    uint32_t mask;
};

struct conn_index_view {
    size_t n;
    struct conn_buckets arrays[];       /* Newest first. */
};

struct conn_index {
    ATOMIC(struct conn_index_view *) view;

    /* These belong to conn_index_run(). */
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) struct grace_period *grace;
    size_t n_old;               /* The last arrays, which 'grace' is for. */
    size_t n_copied;            /* Buckets of the very last. */
    long long int needed_at;    /* When it last was not too large. */
    struct conn_buckets next;   /* If it is making a larger array... */
    size_t n_ready;             /* ...the buckets that have memory. */
};

void conn_index_init(struct conn_index *);
void conn_index_destroy(struct conn_index *);

bool conn_index_insert(struct conn_index *, uint32_t hash, uint32_t entry,
                       bool *stalled);
uint32_t conn_index_first(const struct conn_index *, uint32_t hash);
void conn_index_remove(struct conn_index *, uint32_t hash, uint32_t entry);

void conn_index_reserve(struct conn_index *, size_t n_entries);
bool conn_index_run(struct conn_index *, long long int now);
size_t conn_index_bytes(const struct conn_index *);

static inline ALWAYS_INLINE const struct conn_index_view *
conn_index_view(const struct conn_index *index)
{
    return read_acquire(&index->view);
}

static inline ALWAYS_INLINE struct conn_bucket *
conn_bucket_of(const struct conn_buckets *buckets, uint32_t hash)
{
    return &buckets->at[hash & buckets->mask];
}

static inline ALWAYS_INLINE uint8_t
conn_tag_of(uint32_t hash)
{
    return hash >> 25 | 0x80;
}

/* Returns a word with the top bit of byte 'i' set if slot 'i' has 'tag'. */
static inline ALWAYS_INLINE uint64_t
conn_tags_match(uint64_t tags, uint8_t tag)
{
    const uint64_t ones = UINT64_C(0x01010101010101);
    uint64_t diff = tags ^ tag * ones;

    return ~(((diff & 0x7f * ones) + 0x7f * ones) | diff) & 0x80 * ones;
}

static inline ALWAYS_INLINE uint8_t
conn_tags_passed(uint64_t tags)
{
    return tags >> 56;
}

/* Stores in '*entry' the first with 'hash' in the array of 'bucket', or 0.
 * Returns false if that takes more than one look. */
static inline ALWAYS_INLINE bool
conn_bucket_find(const struct conn_bucket *bucket, uint32_t hash,
                 uint32_t *entry)
{
    uint64_t tags = read_acquire(&bucket->tags);
    uint64_t matches = conn_tags_match(tags, conn_tag_of(hash)), slot;

    if (!matches) {
        *entry = 0;
        return !conn_tags_passed(tags);
    }
    slot = read_acquire(&bucket->slots[(unsigned int) raw_ctz(matches) / 8]);
    *entry = slot;
    return slot >> 32 == hash && *entry;
}

/* A search for all the entries with one hash. */
struct conn_index_cursor {
    const struct conn_buckets *array, *end;
    struct conn_bucket *bucket;
    uint64_t matches;           /* Those of 'bucket' that are left. */
    uint32_t hash;
    uint32_t n_probes;          /* In 'array'. */
    bool is_last;               /* Of the buckets to try in 'array'. */
    int slot;                   /* Of the last entry returned. */
};

static inline ALWAYS_INLINE struct conn_index_cursor
conn_index_search(const struct conn_index *index, uint32_t hash)
{
    const struct conn_index_view *view = conn_index_view(index);

    return (struct conn_index_cursor) {
        .array = view->arrays, .end = &view->arrays[view->n], .hash = hash,
    };
}

/* Returns the next entry, or 0 at the end. */
static inline ALWAYS_INLINE uint32_t
conn_index_next(struct conn_index_cursor *c)
{
    for (;;) {
        uint64_t word;

        while (c->matches) {
            c->slot = raw_ctz(c->matches) / 8;
            c->matches = zero_rightmost_1bit(c->matches);
            word = read_acquire(&c->bucket->slots[c->slot]);
            if (word >> 32 == c->hash && (uint32_t) word) {
                return word;
            }
        }
        if (c->is_last) {
            if (++c->array == c->end) {
                return 0;
            }
            c->n_probes = 0;
        }
        c->bucket = conn_bucket_of(c->array, c->hash + c->n_probes++);
        word = read_acquire(&c->bucket->tags);
        c->matches = conn_tags_match(word, conn_tag_of(c->hash));
        c->is_last = !conn_tags_passed(word) || c->n_probes == CONN_MAX_PROBES;
    }
}

#endif /* conntrack/index.h */
