/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_SHORTCUT_H
#define FASTPATH_COMPILE_SHORTCUT_H 1

/* A whole walk through the nodes, compiled into one check.
 *
 * Many connections take the same megaflows.  A "shortcut" is what a packet
 * must be, to take those too: one masked comparison of its key, and a list of
 * operations for what depends on its connections and its hash.  It has nothing
 * of any one connection, and proves each packet by itself.  So a connection
 * needs to remember only a guess of its shortcut, and that may be stale, or
 * another PMD's.  A shortcut lasts until one of its own nodes is retired.
 *
 * One thing is taken on trust.  A hash of no more than the tuple that a packet
 * arrives with is the same for all its connection's packets.  So a guess that
 * has the shortcut's "stamp" spares them that.  The stamp changes whenever a
 * next hop may have.
 *
 * Shortcuts are the owner's alone. */

#include "fastpath/compile/graph.h"

/* A slot in the table.  0 is never used. */
#define SHORTCUT_SLOTS 32768
#define SHORTCUT_ALTERNATIVES 3

/* What a packet has met, which is all that its shortcut depends on. */
struct shortcut_walk {
    union shortcut_pass {
        const struct fastpath_node *node;
        const struct fastpath_bucket *bucket;   /* After a select action. */
    } passes[FASTPATH_MAX_PASSES];

    /* For each ct action. */
    uint32_t entries[FASTPATH_MAX_CTS];
    uint8_t states[FASTPATH_MAX_CTS];
};

/* A ct action's lookup, and what follows it until the next. */
struct shortcut_lookup {
    conn_vector head;           /* A key with no addresses or ports. */
    uint32_t status;            /* Of its connection, or 0 for none. */
    uint8_t side_offset;        /* In that connection. */
    bool is_answered;
    bool translates;
    uint8_t ct;                 /* The ct actions before it. */
    int8_t same_as;             /* An earlier one with this lookup, or -1. */
    bool is_wide;               /* It matches on more than the mark. */
    union conn_fields mask, value;
    struct conn_tuple tuple_mask, tuple_value;      /* After translation. */
};

struct shortcut_hash {
    union fastpath_fields keep, set;    /* The rewrites before it. */
    const struct fastpath_select *select;       /* May be null. */
    uint32_t alg, basis;
    uint16_t bucket;
    uint8_t mask, value;                /* Of the result. */
    uint8_t n_lookups;                  /* Up to the last NAT before it. */
};

struct shortcut {
    union fastpath_fields mask, value;  /* Of the key as it arrives. */
    union fastpath_fields keep, set;    /* All the rewrites but NAT's. */

    const struct fastpath_stage *stage; /* Null if no packet can take it. */
    const struct fastpath_action *action;       /* The last one. */
    uint64_t generation;                /* The cache's, when last checked. */
    struct shortcut_lookup *end;        /* Of 'lookups'. */
    uint32_t stamp;                     /* Its slot is in the low bits. */
    uint16_t max_ip_len;
    bool translates;

    /* If so, each lookup finds a connection of its own and is not wide, there
     * is no tunnel, and the stamp covers all the hashes. */
    bool is_simple;

    /* What is yet to be credited. */
    uint32_t n_packets, n_bytes;
    ovs_be16 tcp_flags;

    uint8_t n_passes, n_cts, n_hashes;
    uint8_t looked_up;                  /* A bit for each ct action... */
    uint8_t counted;                    /* ...and those that find one. */
    uint32_t used;                      /* In conntrack's ticks. */
    uintptr_t credits[FASTPATH_MAX_PASSES];

    /* Packets that have failed this have gone on to need these. */
    uint16_t alternatives[SHORTCUT_ALTERNATIVES];

    union fastpath_addrs6 mask6, value6;
    struct fastpath_guard *tunnel;      /* May be null. */
    struct shortcut_hash *hashes;
    uint64_t id;                        /* A hash of the walk. */
    uint32_t nodes[FASTPATH_MAX_PASSES];
    uint8_t states[FASTPATH_MAX_CTS];

    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) struct shortcut_lookup lookups[];
};

struct shortcut_table {
    struct shortcut *slots[SHORTCUT_SLOTS];

    /* For the first nodes in stages that have several zones. */
    struct shortcut_hint hints[FASTPATH_MAX_NODES];
};

/* A walk that has reached its exit, with its counts and its packet's type. */
struct shortcut_source {
    const struct shortcut_walk *walk;
    const uintptr_t *credits;
    struct conn *all;
    uint8_t n_passes, n_cts, looked_up, proto;
    bool ipv6;
};

uint16_t shortcut_get(struct shortcut_table *, const struct fastpath_cache *,
                      const struct shortcut_source *, uint32_t now);
bool shortcut_revalidate(struct shortcut *, const struct fastpath_cache *);
void shortcut_table_destroy(struct shortcut_table *);

/* Returns true if none of the nodes of 's' has been retired. */
static inline bool
shortcut_is_valid(struct shortcut *s, const struct fastpath_cache *cache)
{
    return s->generation == cache->generation || shortcut_revalidate(s, cache);
}

/* Returns the bits of a key's second half that a tuple has too. */
static inline ALWAYS_INLINE fastpath_u32x4
shortcut_tuple_bits(bool ipv6)
{
    uint32_t address = ipv6 ? 0 : UINT32_MAX;

    return (fastpath_u32x4) { 0, address, address, UINT32_MAX };
}
BUILD_ASSERT_DECL(offsetof(union fastpath_fields, nw_src)
                  == 16 + offsetof(union conn_key, src));

#endif /* fastpath/compile/shortcut.h */
