/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_TRIE_H
#define FASTPATH_COMPILE_TRIE_H 1

/* Guesses how long a prefix of its destination a packet's megaflow matches.
 *
 * Routes give megaflows whose masks differ only in that length.  With a trie
 * they share one hash table, and a lookup costs one probe, not one for each
 * length.
 *
 * The trie is a trie that takes a byte of the address at each level, and only
 * has to tell lengths apart.  So a leaf stands for any number of prefixes of
 * one length, and for the gaps between them.  It learns from its mistakes,
 * each of which corrects a leaf or splits it, and a removal costs it nothing.
 *
 * A trie is its cache's owner's alone. */

#include "fastpath/compile/key.h"

#define TRIE_N_LENGTHS 129
#define TRIE_ROOT 1

struct fastpath_trie {
    /* An entry is a length, or TRIE_N_LENGTHS plus the index of a block.  The
     * block before the root maps each length to itself. */
    uint16_t (*blocks)[256];
    uint32_t n_blocks, allocated;

    /* The table's nodes of each length.  Without any, the mask is of no use,
     * but is still valid. */
    const struct fastpath_key *masks[TRIE_N_LENGTHS];
    uint32_t n_nodes[TRIE_N_LENGTHS];
    uint32_t n_total;
};

int fastpath_mask_length(const struct fastpath_key *mask, bool ipv6);
bool fastpath_masks_are_akin(const struct fastpath_key *,
                             const struct fastpath_key *, bool ipv6);

struct fastpath_trie *fastpath_trie_create(const struct fastpath_key *mask,
                                           uint32_t n_nodes, bool ipv6);
void fastpath_trie_destroy(struct fastpath_trie *);
size_t fastpath_trie_size(const struct fastpath_trie *);
void fastpath_trie_add(struct fastpath_trie *,
                       const struct fastpath_key *mask, bool ipv6);
const struct fastpath_key *fastpath_trie_remove(struct fastpath_trie *,
                                                const struct fastpath_key *,
                                                bool ipv6);
void fastpath_trie_teach(struct fastpath_trie *, const uint8_t *destination,
                         int length);

void *fastpath_array_alloc(size_t);

static inline ALWAYS_INLINE const uint8_t *
fastpath_destination(const struct fastpath_key *key, bool ipv6)
{
    return ipv6 ? key->a6.dst.s6_addr : (const uint8_t *) &key->f.nw_dst;
}

static inline ALWAYS_INLINE bool
fastpath_trie_is_leaf(uint32_t entry)
{
    return entry < TRIE_N_LENGTHS;
}

/* Returns what follows 'entry' for 'byte', which for a leaf is itself.  This
 * has no branch, since that would be as random as the traffic. */
static inline ALWAYS_INLINE uint32_t
fastpath_trie_step(const struct fastpath_trie *trie, uint32_t entry,
                   uint8_t byte)
{
    const uint16_t *entries = (const uint16_t *) trie->blocks;
    uint32_t next = (entry - TRIE_N_LENGTHS) * 256 + byte;

    /* This keeps the compiler from computing 'next' only if it is needed. */
    asm("" : "+r" (next));
    return entries[fastpath_trie_is_leaf(entry) ? entry : next];
}

static inline ALWAYS_INLINE const struct fastpath_key *
fastpath_trie_mask(const struct fastpath_trie *trie,
                   const uint8_t *destination)
{
    uint32_t entry = trie->blocks[TRIE_ROOT][destination[0]];

    for (size_t i = 1; !fastpath_trie_is_leaf(entry); i++) {
        entry = trie->blocks[entry - TRIE_N_LENGTHS][destination[i]];
    }
    return trie->masks[entry];
}

#endif /* fastpath/compile/trie.h */
