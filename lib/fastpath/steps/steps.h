/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_STEPS_STEPS_H
#define FASTPATH_STEPS_STEPS_H 1

/* The steps of the pipeline, which fastpath/pipeline.c strings together.
 *
 * A step does one thing to each packet in a list.  Those of a list have the
 * IP version in the pipeline's 'ipv6', and keep their order.
 *
 * Each file here is compiled once for each variant of the CPU.  So all that it
 * exports must be named with VARIANT(), and it may keep no state. */

#include "fastpath/batch/context.h"

#ifndef FASTPATH_VARIANT
#define FASTPATH_VARIANT base
#endif
#define VARIANT(NAME) OVS_JOIN(fastpath_##NAME##_, FASTPATH_VARIANT)

/* Calls the inline function FUNC(P, ..., ipv6, FLAG), with constants for the
 * last two.  The compiler makes a loop for each case. */
#define SPECIALIZE(FUNC, FLAG, P, ...)                                        \
    (!(P)->ipv6 ? (!(FLAG) ? FUNC(P, __VA_ARGS__, false, false)               \
                           : FUNC(P, __VA_ARGS__, false, true))               \
                : (!(FLAG) ? FUNC(P, __VA_ARGS__, true, false)                \
                           : FUNC(P, __VA_ARGS__, true, true)))

/* The packets that need more after a pass, by what they need. */
struct pass_lists {
    struct packet_list lookup;  /* They recirculate. */
    struct packet_list select;  /* They have come to a select action. */
    struct packet_list stopped; /* To a ct action or a side action. */
};

/* A dp_hash for each packet of a list. */
union hashes {
    fastpath_u32x8 vectors[FASTPATH_BURST / FASTPATH_HASH_WIDTH];
    uint32_t words[FASTPATH_BURST];
};

void VARIANT(parse)(struct pipeline *);
void VARIANT(shortcut)(struct pipeline *, const struct packet_list *,
                       struct packet_list *rest);
void VARIANT(lookup_first)(struct pipeline *, const struct packet_list *);
void VARIANT(lookup_next)(struct pipeline *, const struct packet_list *);
bool VARIANT(route_check)(struct pipeline *, const struct packet_list *);
void VARIANT(hash)(struct pipeline *, struct packet_list *);
void VARIANT(hash_by)(struct pipeline *, struct packet_list *,
                      const struct fastpath_action *, union hashes *);
void VARIANT(apply_nodes)(struct pipeline *, const struct packet_list *,
                          int pass, struct pass_lists *);
void VARIANT(apply_buckets)(struct pipeline *, const struct packet_list *,
                            int pass, struct pass_lists *);
void VARIANT(side_actions)(struct pipeline *, struct pass_lists *);
void VARIANT(refund)(const struct pipeline *);
void VARIANT(conntrack)(struct pipeline *, struct pass_lists *);
void VARIANT(record)(struct pipeline *, const struct packet_list *);
void VARIANT(count)(struct pipeline *, const struct packet_list *);
void VARIANT(rewrite)(struct pipeline *, const struct packet_list *);
void VARIANT(route)(struct pipeline *, struct packet_list *);
void VARIANT(metadata)(struct pipeline *, const struct packet_list *);

/* The ends of a 'struct pass_lists', which a loop can keep in registers. */
struct ends {
    struct packet_ctx **lookup, **select, **stopped;
};

static inline ALWAYS_INLINE struct ends
ends_of(struct pass_lists *lists)
{
    return (struct ends) { &lists->lookup.at[lists->lookup.n],
                           &lists->select.at[lists->select.n],
                           &lists->stopped.at[lists->stopped.n] };
}

static inline ALWAYS_INLINE void
set_ends(struct pass_lists *lists, const struct ends *ends)
{
    lists->lookup.n = ends->lookup - lists->lookup.at;
    lists->select.n = ends->select - lists->select.at;
    lists->stopped.n = ends->stopped - lists->stopped.at;
}

/* Notes that 'ctx' has taken 'action', which leads to 'next', and adds it to
 * the list for what it needs then, if anything. */
static inline ALWAYS_INLINE void
ctx_go_on(struct packet_ctx *ctx, const struct fastpath_action *action,
          union fastpath_next next, struct ends *to, bool stateful)
{
    ctx->action = action;
    ctx->next = next;
    if (!next.stage) {
        if (stateful && action->then) {
            *to->stopped++ = ctx;
        }
    } else if (action->select) {
        OVS_PREFETCH_WRITE(next.stats);
        *to->select++ = ctx;
    } else {
        OVS_PREFETCH(next.stage);
        OVS_PREFETCH(next.stage->inline_slots);
        *to->lookup++ = ctx;
    }
}

/* Returns the algorithm and the basis of the hash in 'action'. */
static inline ALWAYS_INLINE uint64_t
hash_of(const struct fastpath_action *action)
{
    return fastpath_load64(&action->hash_alg);
}
BUILD_ASSERT_DECL(offsetof(struct fastpath_action, hash_basis)
                  == offsetof(struct fastpath_action, hash_alg) + 4);

/* Returns true if 'ctx' matches 'node'. */
static inline ALWAYS_INLINE bool
ctx_matches(const struct packet_ctx *ctx, const struct fastpath_cache *cache,
            const struct fastpath_node *node, bool ipv6, bool guarded)
{
    return (fastpath_node_matches(cache, node, &ctx->key, ipv6)
            && (!guarded
                || fastpath_guard_holds(
                    cache->rests[node - cache->nodes].guard,
                    ctx_metadata(ctx, true))));
}

/* Returns the bucket of 'select' for 'dp_hash', and stores in '*credit' which
 * of 'stats' are that bucket's. */
static inline ALWAYS_INLINE const struct fastpath_bucket *
pick_bucket(const struct fastpath_select *select, struct flow_stats *stats,
            uint32_t dp_hash, uintptr_t *credit)
{
    size_t i = fastpath_select_pick(select, dp_hash);

    *credit = (uintptr_t) &stats[i] + select->tagged;
    return &select->buckets[i];
}

/* Credits 'n' packets, which have 'n_bytes' without their tags. */
static inline ALWAYS_INLINE void
add_credit(uintptr_t credit, uint32_t n, uint32_t n_bytes, uint16_t tcp_flags,
           long long int now)
{
    flow_stats_add(credit_stats(credit), n,
                   n_bytes + n * credit_tag_size(credit), tcp_flags, now);
}

/* Writes back the key of 'ctx', but for its addresses and ports, and adds its
 * packet to the exit of 'action'. */
static inline ALWAYS_INLINE void
ctx_leave(struct pipeline *p, const struct packet_ctx *ctx,
          const struct fastpath_action *action, bool ipv6)
{
    struct fastpath_exit *exit = action->exit;
    struct dp_packet *packet = ctx->packet;

    /* This is all the metadata that sending a packet reads. */
    packet->md.skb_priority = action->skb_priority;
    fastpath_rewrite(packet, &ctx->frame, &ctx->key.f, ipv6);

    if (OVS_UNLIKELY(!exit->is_open)) {
        exit->is_open = true;
        p->exits->at[p->exits->n++] = exit;
        p->exits->traits |= exit->id.traits;
    }
    exit->packets[exit->n_packets++] = packet;
}

#endif /* fastpath/steps/steps.h */
