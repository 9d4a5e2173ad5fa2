/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/guide.h"

#include "ovs/tally.h"

/* With this many, a guide stops splitting its leaves. */
#define MAX_BLOCKS (UINT16_MAX - GUIDE_N_LENGTHS)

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

/* Returns true if one guide can have both 'a' and 'b'. */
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
add_block(struct fastpath_guide *guide, uint16_t length)
{
    if (guide->n_blocks == guide->allocated) {
        void *old = guide->blocks;

        guide->allocated = MAX(2 * guide->allocated, 4);
        guide->blocks = fastpath_array_alloc(guide->allocated
                                             * sizeof *guide->blocks);
        if (old) {
            memcpy(guide->blocks, old,
                   guide->n_blocks * sizeof *guide->blocks);
            free_size_align(old);
        }
    }
    for (size_t i = 0; i < ARRAY_SIZE(*guide->blocks); i++) {
        guide->blocks[guide->n_blocks][i] = length;
    }
    return GUIDE_N_LENGTHS + guide->n_blocks++;
}

/* Returns a guide for a table that has 'n_nodes' with 'mask'. */
struct fastpath_guide *
fastpath_guide_create(const struct fastpath_key *mask, uint32_t n_nodes,
                      bool ipv6)
{
    struct fastpath_guide *guide = xzalloc(sizeof *guide);
    int length = fastpath_mask_length(mask, ipv6);

    for (int i = 0; i < GUIDE_N_LENGTHS; i++) {
        guide->masks[i] = i == length ? mask : &no_mask;
    }
    guide->n_nodes[length] = guide->n_total = n_nodes;
    add_block(guide, length);
    return guide;
}

void
fastpath_guide_destroy(struct fastpath_guide *guide)
{
    if (guide) {
        free_size_align(guide->blocks);
        free(guide);
    }
}

size_t
fastpath_guide_size(const struct fastpath_guide *guide)
{
    return (guide ? sizeof *guide + guide->allocated * sizeof *guide->blocks
                  : 0);
}

/* Counts a node with 'mask', which must last until it is removed. */
void
fastpath_guide_add(struct fastpath_guide *guide,
                   const struct fastpath_key *mask, bool ipv6)
{
    int length = fastpath_mask_length(mask, ipv6);

    guide->masks[length] = mask;
    guide->n_nodes[length]++;
    guide->n_total++;
}

/* Takes away a node with 'mask'.  Returns the mask of some other, if any. */
const struct fastpath_key *
fastpath_guide_remove(struct fastpath_guide *guide,
                      const struct fastpath_key *mask, bool ipv6)
{
    int length = fastpath_mask_length(mask, ipv6);

    guide->n_total--;
    if (--guide->n_nodes[length]) {
        return mask;
    }
    guide->masks[length] = &no_mask;
    for (int i = 0; i < GUIDE_N_LENGTHS; i++) {
        if (guide->n_nodes[i]) {
            return guide->masks[i];
        }
    }
    return NULL;
}

/* Makes 'guide' guess 'length' for 'destination'. */
void
fastpath_guide_teach(struct fastpath_guide *guide, const uint8_t *destination,
                     int length)
{
    uint32_t block = 0, entry, span, first;
    int n_bytes = 1;            /* That lead to the leaf. */

    /* No prefix needs more than a block for each of its bytes, so most of
     * these are left from nodes that have gone. */
    if (guide->n_blocks > 64 + guide->n_total * DIV_ROUND_UP(MAX(length, 32),
                                                             8)) {
        free_size_align(guide->blocks);
        guide->blocks = NULL;
        guide->n_blocks = guide->allocated = 0;
        add_block(guide, length);
    }

    entry = guide->blocks[0][destination[0]];
    while (!fastpath_guide_is_leaf(entry)) {
        block = entry - GUIDE_N_LENGTHS;
        entry = guide->blocks[block][destination[n_bytes++]];
    }
    if (entry == length) {
        return;
    }

    /* The leaf is wider than the prefix, so it may be right for others. */
    if (8 * n_bytes < length && guide->n_blocks < MAX_BLOCKS) {
        entry = add_block(guide, entry);
        guide->blocks[block][destination[n_bytes - 1]] = entry;
        block = entry - GUIDE_N_LENGTHS;
        n_bytes++;
    }

    span = 1u << MIN(MAX(8 * n_bytes - length, 0), 8);
    first = ROUND_DOWN(destination[n_bytes - 1], span);
    for (uint32_t i = first; i < first + span; i++) {
        if (fastpath_guide_is_leaf(guide->blocks[block][i])) {
            guide->blocks[block][i] = length;
        }
    }
}
