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
    } passes[SPILLWAY_MAX_PASSES];

    /* For each ct action. */
    uint32_t entries[FASTPATH_MAX_CTS];
    uint8_t states[FASTPATH_MAX_CTS];
};

enum shortcut_op_type {
    SHORTCUT_FIND,              /* A ct action finds a connection. */
    SHORTCUT_FIND_NONE,         /* Or must find none. */
    SHORTCUT_TRANSLATE,         /* By the last one found. */
    SHORTCUT_HASH,
};

struct shortcut_op {
    uint8_t type;
    uint8_t n_cts;              /* The ct actions before it. */
    int8_t same_as;             /* An earlier one with this lookup, or -1. */
    bool is_wide;               /* It matches on more than the mark. */
    uint32_t signature;         /* Of the connection. */
    union {
        struct {
            conn_vector head;   /* A key with no addresses or ports. */
            union conn_fields mask, value;
        } find;
        struct {
            struct conn_tuple mask, value;      /* Of the result. */
        } translate;
        struct {
            uint32_t alg, basis;
            uint8_t mask, value;                /* Of the result. */
            uint16_t bucket;
            const struct fastpath_select *select;       /* May be null. */
            union fastpath_fields keep, set;    /* The rewrites before it. */
        } hash;
    };
};

struct shortcut {
    union fastpath_fields mask, value;  /* Of the key as it arrives. */
    union fastpath_fields keep, set;    /* All the rewrites but NAT's. */

    const struct fastpath_stage *stage; /* Null if no packet can take it. */
    const struct fastpath_action *action;       /* The last one. */
    struct fastpath_guard *tunnel;      /* May be null. */
    uint64_t generation;                /* The cache's, when last checked. */
    uint16_t max_ip_len;
    uint8_t n_ops, n_passes, n_cts;
    uint8_t looked_up;                  /* A bit for each ct action... */
    uint8_t counted;                    /* ...and those that find one. */
    bool translates;

    /* Packets that have failed this have gone on to need these. */
    uint16_t alternatives[SHORTCUT_ALTERNATIVES];

    /* What is yet to be credited. */
    ovs_be16 tcp_flags;
    uint32_t n_packets, n_bytes;
    uint32_t used;                      /* In conntrack's ticks. */
    uintptr_t credits[SPILLWAY_MAX_PASSES];

    union fastpath_addrs6 mask6, value6;
    uint64_t id;                        /* A hash of the walk. */
    uint32_t nodes[SPILLWAY_MAX_PASSES];
    uint8_t states[FASTPATH_MAX_CTS];

    struct shortcut_op ops[];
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

/* Returns what decides the state that a routine packet of 'entry' gets. */
static inline ALWAYS_INLINE uint32_t
shortcut_signature(const struct conn *conn, uint32_t entry, bool is_answered)
{
    return conn->traits << 2 | is_answered << 1 | conn_entry_is_reply(entry);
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
