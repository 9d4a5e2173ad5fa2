/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_WALKER_H
#define FASTPATH_WALKER_H 1

/* The state of one batch in the packet loop.  Private to that loop. */

#include "fastpath/cache.h"
#include "fastpath/dp-hash8.h"
#include "fastpath/walk.h"

/* One packet. */
struct walker {
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) struct fastpath_key key;
    struct fastpath_frame frame;
    struct dp_packet *packet;
    struct fastpath_stage *stage;       /* Of the next pass. */
    const struct fastpath_action *action; /* Of the last pass so far. */
    const struct fastpath_node *node;   /* The guess for the next pass. */
    uint32_t n_passes;                  /* Set at the exit. */
    uint32_t dp_hash;                   /* All of the last hash, if any. */

    /* Each pass's megaflow, plus 1 if the packet enters it with a tag. */
    uintptr_t credits[SPILLWAY_MAX_PASSES];
};

/* Some of a batch's packets, in order. */
struct walkers {
    size_t n;
    struct walker *at[FASTPATH_BURST + FASTPATH_HASH_WIDTH];
};

struct walk {
    struct walker walkers[FASTPATH_BURST];
    struct walkers families[2];         /* IPv4 and IPv6. */
    uint32_t misses;                    /* A bit for each of 'walkers'. */
    uint32_t put_off;                   /* Likewise; for another walk. */
    uint32_t had_rss;                   /* Likewise, when verifying. */

    struct dp_packet **packets;         /* A slice of a batch. */
    size_t n_packets;

    struct fastpath *fp;
    struct fastpath_entry *entry;
    struct fastpath_exits *exits;
};
BUILD_ASSERT_DECL(FASTPATH_BURST <= 32);

#define FOR_EACH_WALKER(WALKER, WALKERS)                                \
    for (struct walker *const *at__ = (WALKERS)->at,                    \
         *const *end__ = at__ + (WALKERS)->n, *WALKER;                  \
         at__ < end__ && ((WALKER) = *at__, true); at__++)

static inline ALWAYS_INLINE uintptr_t
credit_for(const struct fastpath_node *node)
{
    return (uintptr_t) node->flow + fastpath_fields_tagged(&node->value);
}

static inline ALWAYS_INLINE struct dp_netdev_flow *
credit_flow(uintptr_t credit)
{
    return (struct dp_netdev_flow *) (credit & ~(uintptr_t) 1);
}

static inline ALWAYS_INLINE uint32_t
credit_tag_size(uintptr_t credit)
{
    return (credit & 1) * VLAN_HEADER_LEN;
}

#endif /* fastpath/walker.h */
