/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/compile/trie.h"

#include "ovs/flow-stats.h"

/* With this many, a trie stops splitting its leaves. */
#define MAX_BLOCKS (UINT16_MAX - TRIE_N_LENGTHS)

static const struct fastpath_key no_mask;

/* Returns 'size' bytes of zeros, for free_size_align(), in which random
 * accesses take few TLB entries. */
void *
fastpath_array_alloc(size_t size)
{
    enum { HUGE = 2 << 20 };

    return memset(size >= HUGE / 8 ? spillway_reserve(ROUND_UP(size, HUGE))
                                   : xmalloc_size_align(size, CACHE_LINE_SIZE),
                  0, size);
}

/* Returns the length of the prefix that 'mask' has of the destination, or -1
 * if that is not a prefix. */
int
fastpath_mask_length(const struct fastpath_key *mask, bool ipv6)
{
    if (ipv6) {
        return (ipv6_is_cidr(&mask->a6.dst)
                ? ipv6_count_cidr_bits(&mask->a6.dst) : -1);
    }
    return (ip_is_cidr(mask->f.nw_dst) ? ip_count_cidr_bits(mask->f.nw_dst)
                                       : -1);
}

/* Returns true if one trie can have both 'a' and 'b'. */
bool
fastpath_masks_are_akin(const struct fastpath_key *a,
                        const struct fastpath_key *b, bool ipv6)
{
    struct fastpath_key like_a = *b;

    if (ipv6) {
        like_a.a6.dst = a->a6.dst;
    } else {
        like_a.f.nw_dst = a->f.nw_dst;
    }
    return (!memcmp(like_a.f.u64, a->f.u64, sizeof a->f)
            && !memcmp(like_a.a6.u64, a->a6.u64, sizeof a->a6)
            && fastpath_mask_length(a, ipv6) >= 0
            && fastpath_mask_length(b, ipv6) >= 0);
}

/* Returns the entry for a new block, which has 'length' throughout. */
static uint16_t
add_block(struct fastpath_trie *trie, uint16_t length)
{
    if (trie->n_blocks == trie->allocated) {
        void *old = trie->blocks;

        trie->allocated = MAX(2 * trie->allocated, 4);
        trie->blocks = fastpath_array_alloc(trie->allocated
                                             * sizeof *trie->blocks);
        if (old) {
            memcpy(trie->blocks, old,
                   trie->n_blocks * sizeof *trie->blocks);
            free_size_align(old);
        }
    }
    for (size_t i = 0; i < ARRAY_SIZE(*trie->blocks); i++) {
        trie->blocks[trie->n_blocks][i] = length;
    }
    return TRIE_N_LENGTHS + trie->n_blocks++;
}

static void
add_root(struct fastpath_trie *trie, uint16_t length)
{
    add_block(trie, 0);
    for (int i = 0; i < TRIE_N_LENGTHS; i++) {
        trie->blocks[0][i] = i;
    }
    add_block(trie, length);
}

/* Returns a trie for a table that has 'n_nodes' with 'mask'. */
struct fastpath_trie *
fastpath_trie_create(const struct fastpath_key *mask, uint32_t n_nodes,
                     bool ipv6)
{
    struct fastpath_trie *trie = xzalloc(sizeof *trie);
    int length = fastpath_mask_length(mask, ipv6);

    for (int i = 0; i < TRIE_N_LENGTHS; i++) {
        trie->masks[i] = i == length ? mask : &no_mask;
    }
    trie->n_nodes[length] = trie->n_total = n_nodes;
    add_root(trie, length);
    return trie;
}

void
fastpath_trie_destroy(struct fastpath_trie *trie)
{
    if (trie) {
        free_size_align(trie->blocks);
        free(trie);
    }
}

size_t
fastpath_trie_size(const struct fastpath_trie *trie)
{
    return (trie ? sizeof *trie + trie->allocated * sizeof *trie->blocks
                 : 0);
}

/* Counts a node with 'mask', which must last until it is removed. */
void
fastpath_trie_add(struct fastpath_trie *trie,
                  const struct fastpath_key *mask, bool ipv6)
{
    int length = fastpath_mask_length(mask, ipv6);

    trie->masks[length] = mask;
    trie->n_nodes[length]++;
    trie->n_total++;
}

/* Takes away a node with 'mask'.  Returns the mask of some other, if any. */
const struct fastpath_key *
fastpath_trie_remove(struct fastpath_trie *trie,
                     const struct fastpath_key *mask, bool ipv6)
{
    int length = fastpath_mask_length(mask, ipv6);

    trie->n_total--;
    if (--trie->n_nodes[length]) {
        return mask;
    }
    trie->masks[length] = &no_mask;
    for (int i = 0; i < TRIE_N_LENGTHS; i++) {
        if (trie->n_nodes[i]) {
            return trie->masks[i];
        }
    }
    return NULL;
}

/* Makes 'trie' guess 'length' for 'destination'. */
void
fastpath_trie_teach(struct fastpath_trie *trie, const uint8_t *destination,
                    int length)
{
    uint32_t block = TRIE_ROOT, entry, span, first;
    int n_bytes = 1;            /* That lead to the leaf. */

    /* No prefix needs more than a block for each of its bytes, so most of
     * these are left from nodes that have gone. */
    if (trie->n_blocks > 64 + trie->n_total * DIV_ROUND_UP(MAX(length, 32),
                                                           8)) {
        free_size_align(trie->blocks);
        trie->blocks = NULL;
        trie->n_blocks = trie->allocated = 0;
        add_root(trie, length);
    }

    entry = trie->blocks[TRIE_ROOT][destination[0]];
    while (!fastpath_trie_is_leaf(entry)) {
        block = entry - TRIE_N_LENGTHS;
        entry = trie->blocks[block][destination[n_bytes++]];
    }
    if (entry == length) {
        return;
    }

    /* The leaf is wider than the prefix, so it may be right for others. */
    if (8 * n_bytes < length && trie->n_blocks < MAX_BLOCKS) {
        entry = add_block(trie, entry);
        trie->blocks[block][destination[n_bytes - 1]] = entry;
        block = entry - TRIE_N_LENGTHS;
        n_bytes++;
    }

    span = 1u << MIN(MAX(8 * n_bytes - length, 0), 8);
    first = ROUND_DOWN(destination[n_bytes - 1], span);
    for (uint32_t i = first; i < first + span; i++) {
        if (fastpath_trie_is_leaf(trie->blocks[block][i])) {
            trie->blocks[block][i] = length;
        }
    }
}
