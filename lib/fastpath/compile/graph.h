/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_GRAPH_H
#define FASTPATH_COMPILE_GRAPH_H 1

/* One PMD's compiled megaflows.
 *
 *
 * Structure
 * =========
 *
 * A "node" is one megaflow in one cache line: its match, projected onto
 * 'struct fastpath_key', and its compiled actions.  A "stage" holds the nodes
 * that a packet can meet in one pass, that is, those of one 'struct
 * fastpath_context', in a hash table for each mask.  Masks that differ only in
 * the destination's prefix length share a table, which then has a trie of
 * those lengths.  A node that recirculates points to the next stage, so the
 * nodes form a graph that is no larger than the megaflows themselves.  A node
 * that ends in a select action has its buckets' actions too.
 *
 * A stage also remembers the node that it last found, for each dp_hash if its
 * nodes match on that.  That "slot" is only a guess, which the packet is
 * compared with, so a slot may stand for any number of nodes, and groups of
 * different widths may share a stage.
 *
 * A node whose actions cannot all be compiled exits into a "tail" of them for
 * the stock executor.  When those recirculate, the packet resumes in a stage
 * that no node points to.  If the tail starts with a step that the fast
 * path can take for a packet, that packet goes on with the actions after it,
 * and to the stage that those point to.  After conntrack or a tunnel, each
 * node also has a "guard", and a stage has a table for each mask and guard's
 * shape.
 *
 * Masks, guards, actions, tails and exits are shared among the nodes that use
 * them.  So all routes together fill one batch for each next hop, where stock
 * has one for each route and slot.
 *
 *
 * Thread-safety
 * =============
 *
 * The owner is the PMD thread, or for the non-PMD instance the holder of the
 * datapath's 'non_pmd_mutex'.  Only the owner changes the graph, and only
 * while holding the PMD's 'flow_mutex'.  The owner reads it without a lock,
 * other threads with 'flow_mutex'.  Slots, tries, hit counts and exit batches
 * are the owner's alone.
 *
 * A thread that modifies or removes a megaflow calls fastpath_cache_retire()
 * for each PMD that uses it, with that PMD's 'flow_mutex'.  That hands the
 * megaflow's nodes to the owner, on the list 'retired'.  The owner takes that
 * list before each batch and makes its nodes match nothing, which needs no
 * lock.  A change thus takes effect with the next batch, as in stock, and
 * holds up no other node.  The owner frees them later, a few at a time.
 *
 * Nodes need no reference on their megaflows or statistics.  Those are freed
 * only after the owner has quiesced, which happens between batches and orders
 * the owner after the store to 'retired'. */

#include "fastpath/compile/guard.h"
#include "fastpath/compile/trie.h"
#include "megaflows/megaflow.h"
#include "openvswitch/hmap.h"
#include "ovs-atomic.h"

/* The packets that are walked together.  A longer batch goes in slices. */
#define FASTPATH_BURST 32
BUILD_ASSERT_DECL(FASTPATH_BURST <= NETDEV_MAX_BURST);

/* At either limit, a cache learns only in the place of idle nodes. */
#define FASTPATH_MAX_NODES (1u << 18)
#define FASTPATH_MAX_BYTES (96u << 20)

/* Index of a node that matches nothing. */
#define FASTPATH_NO_NODE 0

struct fastpath_node {
    union fastpath_fields value; /* Already masked. */
    const struct fastpath_key *mask;
    const struct fastpath_action *action;
    union fastpath_next next;
    struct flow_stats *stats; /* Those of the PMD's use of its megaflow. */
};
BUILD_ASSERT_DECL(sizeof(struct fastpath_node) == 64);

/* The rest of a node, which lookups of received IPv4 do not touch. */
struct fastpath_node_rest {
    union fastpath_addrs6 value;
    const struct fastpath_guard *guard;
    struct fastpath_stage *stage; /* Null in a free node. */
    uint32_t hash;
    uint32_t link;              /* Next node of the same megaflow, or on the
                                 * retired, dead or free list. */
    bool retired;               /* If true, its statistics may be another's. */
};

struct fastpath_cell {
    uint32_t hash;
    uint32_t node;
};

/* Open addressing with linear probing, at most a quarter full. */
struct fastpath_table {
    const struct fastpath_key *mask; /* With a trie, that of some node. */
    const struct fastpath_guard *shape;
    struct fastpath_trie *trie;
    struct fastpath_cell *cells;
    uint32_t cell_mask;
    uint32_t n_nodes;
    uint64_t n_hits;            /* Since the stage's tables were sorted. */
};

#define FASTPATH_INLINE_SLOTS 16

/* How many of the nodes that one input port's packets can meet need each of
 * the pipeline's optional steps. */
struct fastpath_needs {
    struct fastpath_needs_id {
        odp_port_t in_port;
        uint32_t start;         /* As in 'struct fastpath_context'. */
    } id;
    uint32_t n_nodes[FASTPATH_N_NEEDS];
};

/* Where to start looking for a packet's shortcut. */
struct shortcut_hint {
    uint16_t slot;              /* Of the last one made, or 0. */
    uint16_t zone;              /* Of that one's first connection. */
};

struct fastpath_stage {
    uint32_t *slots;            /* Node indexes. */
    struct fastpath_table *tables; /* Busiest first. */
    uint32_t n_tables;
    uint32_t slot_mask;         /* 0 if no node matches on dp_hash. */

    /* The owner's alone. */
    uint16_t doubt;             /* Packets for which not to trust 'slots'. */
    struct shortcut_hint hint;
    bool has_many_zones;        /* If so, each node has its own hint. */
    uint8_t max_connections;    /* That one of its shortcuts finds. */

    /* For a packet that finds no way on from here.  Null if the packet has
     * had no ct action, and so loses little by missing. */
    const struct fastpath_action *escape;

    struct fastpath_needs *needs;
    uint32_t n_refs;            /* Nodes in it, and pointers to it. */
    struct fastpath_context context;
    struct hmap_node hmap_node;

    OVS_ALIGNED_VAR(CACHE_LINE_SIZE)
        uint32_t inline_slots[FASTPATH_INLINE_SLOTS];
};

/* What an exit asks of the pipeline. */
enum {
    FASTPATH_EXIT_RSS = 1 << 0,         /* It reads the RSS hash. */
    FASTPATH_EXIT_PARSED = 1 << 1,      /* Or what stock's parser notes. */
    FASTPATH_EXIT_URGENT = 1 << 2,      /* Do not wait for another batch. */
};

/* Collects the packets of one turn that end with the same action. */
struct fastpath_exit {
    struct fastpath_exit_id {
        struct fastpath_exit_spec spec;
        const struct fastpath_tail *tail; /* If nonnull, runs instead. */
        const struct fastpath_tail *tunnel; /* Or this:
                                             * fastpath/batch/tunnel.h. */
        uint16_t blocker;       /* Why there is a tail. */
        uint16_t traits;        /* FASTPATH_EXIT_*. */
        uint32_t start;         /* Keeps apart the walks that a tail nests. */
    } id;
    uint32_t n_packets;
    bool is_open;               /* In some 'struct fastpath_exits'. */
    struct tx_port *tx_port;    /* That of an output, if it has one... */
    uint64_t reload;            /* ...as of this reload of the PMD. */
    struct dp_packet *packets[2 * FASTPATH_BURST];
};

struct fastpath_cache {
    struct fastpath_node *nodes;    /* All there can be, touched on demand. */
    struct fastpath_node_rest *rests; /* Parallel to 'nodes'. */
    uint64_t secret[9];             /* Keys the tables' hash function. */
    atomic_uint32_t retired;
    unsigned int nexthop_epoch;     /* The last that the owner has seen. */
    uint32_t dead;                  /* Retired nodes that match nothing. */
    uint64_t generation;            /* Rises with each refresh. */
    uint64_t *retired_at;           /* Each node's place's last, or 0. */
    bool wants_room;                /* A packet has found the cache full. */

    struct dp_netdev_pmd_thread *pmd;
    struct hmap stages;
    struct fastpath_stage *no_stage; /* Always empty. */
    struct hmap shared OVS_GUARDED;
    uint32_t n_nodes;               /* In use or retired. */
    uint32_t end OVS_GUARDED;       /* First index that was never used. */
    uint32_t free OVS_GUARDED;
    uint32_t hand OVS_GUARDED;      /* The last node seen in making room. */
    size_t n_bytes;
    atomic_size_t trie_bytes;       /* Apart, since no lock covers tries. */
};

static inline size_t
fastpath_cache_size(const struct fastpath_cache *cache)
{
    size_t n;

    atomic_read_relaxed(CONST_CAST(atomic_size_t *, &cache->trie_bytes), &n);
    return cache->n_bytes + n;
}

static inline bool
fastpath_cache_is_full(const struct fastpath_cache *cache)
{
    return (cache->n_nodes >= FASTPATH_MAX_NODES - 1
            || fastpath_cache_size(cache) >= FASTPATH_MAX_BYTES);
}

/* Returns true if the owner must call fastpath_cache_refresh(). */
static inline bool
fastpath_cache_is_stale(struct fastpath_cache *cache)
{
    unsigned int epoch;
    uint32_t retired;

    atomic_read_relaxed(&cache->retired, &retired);
    atomic_read_relaxed(&nexthop_groups_epoch, &epoch);
    return retired != FASTPATH_NO_NODE || epoch != cache->nexthop_epoch;
}

static inline ALWAYS_INLINE uint32_t
fastpath_table_hash(const struct fastpath_cache *cache,
                    const struct fastpath_key *key,
                    const struct fastpath_key *mask, bool ipv6,
                    const struct fastpath_guard *shape,
                    struct fastpath_metadata md)
{
    const uint64_t *secret = cache->secret;
    uint64_t hash = fastpath_multiply_pairs(&key->f.v, &mask->f.v, &secret[0]);

    if (ipv6) {
        hash += fastpath_multiply_pairs(&key->a6.v, &mask->a6.v, &secret[4]);
    }
    if (shape) {
        hash += fastpath_guard_hash(shape, md, secret[8]);
    }
    return hash * secret[8] >> 32;
}

static inline ALWAYS_INLINE bool
fastpath_node_matches(const struct fastpath_cache *cache,
                      const struct fastpath_node *node,
                      const struct fastpath_key *key, bool ipv6)
{
    const struct fastpath_key *mask = node->mask;
    fastpath_u32x8 diff = (key->f.v & mask->f.v) ^ node->value.v;

    if (ipv6) {
        diff |= ((key->a6.v & mask->a6.v)
                 ^ cache->rests[node - cache->nodes].value.v);
    }
    return fastpath_is_zero(&diff);
}

static inline ALWAYS_INLINE void
fastpath_node_prefetch(const struct fastpath_cache *cache,
                       const struct fastpath_node *node, bool ipv6)
{
    OVS_PREFETCH(node);
    if (ipv6) {
        OVS_PREFETCH(&cache->rests[node - cache->nodes]);
    }
}

/* Returns the first node in 'table' that has 'hash', or FASTPATH_NO_NODE. */
static inline ALWAYS_INLINE uint32_t
fastpath_table_probe(const struct fastpath_table *table, uint32_t hash)
{
    /* A branch on the first collision would often be mispredicted. */
    const struct fastpath_cell *b = &table->cells[hash
                                                  & table->cell_mask];

    for (uint32_t j = hash + (b->hash != hash); ; j++) {
        b = &table->cells[j & table->cell_mask];
        if (OVS_LIKELY(b->hash == hash) || b->node == FASTPATH_NO_NODE) {
            return b->node;
        }
    }
}

/* Returns the node that 'key' probably matches in 'stage', without touching
 * that node.  If the guess is wrong, fastpath_stage_search() has the answer.
 * 'guarded' may be false if the stage has no guards. */
static inline ALWAYS_INLINE uint32_t
fastpath_stage_probe(const struct fastpath_cache *cache,
                     struct fastpath_stage *stage,
                     const struct fastpath_key *key, bool ipv6, bool guarded,
                     struct fastpath_metadata md)
{
    for (size_t i = 0; i < stage->n_tables; i++) {
        struct fastpath_table *table = &stage->tables[i];
        const struct fastpath_key *mask = table->mask;
        uint32_t index;

        if (OVS_UNLIKELY(table->trie)) {
            mask = fastpath_trie_mask(table->trie,
                                      fastpath_destination(key, ipv6));
        }
        index = fastpath_table_probe(
            table, fastpath_table_hash(cache, key, mask, ipv6,
                                       guarded ? table->shape : NULL, md));
        if (index != FASTPATH_NO_NODE) {
            table->n_hits++;
            return index;
        }
    }
    return FASTPATH_NO_NODE;
}

#endif /* fastpath/compile/graph.h */
