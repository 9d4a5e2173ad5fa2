/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_PASSES_H
#define FASTPATH_PASSES_H 1

/* The step of the packet loop that takes packets through their megaflows.  It
 * is a header so that it is compiled for each vector unit. */

#include "fastpath/batch/copy.h"
#include "fastpath/express.h"
#include "fastpath/lookup.h"
#include "fastpath/repeat.h"
#include "fastpath/track.h"
#include "fastpath/batch/context.h"

/* Guessing that a packet repeats the last one's megaflow saves a table lookup.
 * A wrong guess costs this many times as much. */
#define TRAIN_RATIO 8

/* So few megaflows stay in the CPU's caches without prefetching. */
#define SMALL_CACHE_NODES 256

static inline ALWAYS_INLINE bool
guard_holds(const struct fastpath_cache *cache,
            const struct fastpath_node *node, const struct packet_ctx *ctx,
            bool stateful)
{
    return (!stateful
            || fastpath_guard_holds(cache->rests[node - cache->nodes].guard,
                                    ctx_metadata(ctx, stateful)));
}

static inline ALWAYS_INLINE uint32_t
probe(const struct fastpath_cache *cache, struct fastpath_stage *stage,
      const struct packet_ctx *ctx, bool ipv6, bool stateful)
{
    return fastpath_stage_probe(cache, stage, &ctx->key, ipv6, stateful,
                                ctx_metadata(ctx, stateful));
}

/* Guesses the first node of each of 'list'.  Returns how many differ from
 * the one before, or enough of them to rule out a train. */
static inline ALWAYS_INLINE size_t
guess_first(struct pipeline *p, const struct packet_list *list, bool ipv6,
            bool stateful)
{
    const struct fastpath_cache *cache = p->fp->cache;
    struct fastpath_stage *stage = p->entry->stages[ipv6];
    const struct fastpath_node *node = &cache->nodes[stage->slots[0]];
    size_t n_changes = 0;

    if (stateful && stage->slot_mask && !stage->doubt) {
        FOR_EACH_CTX (ctx, list) {
            ctx->node = &cache->nodes[stage->slots[ctx->key.f.dp_hash
                                                 & stage->slot_mask]];
        }
        return list->n;
    } else if (stage->in_trains) {
        FOR_EACH_CTX (ctx, list) {
            ctx->node = node;
        }
        return 0;
    } else if (stage->n_refs > SMALL_CACHE_NODES && stage->n_tables) {
        lookup_stage(cache, stage, list, ipv6, stateful);
        FOR_EACH_CTX (ctx, list) {
            n_changes += ctx->node != node;
            node = ctx->node;
            if (n_changes * TRAIN_RATIO > FASTPATH_BURST) {
                break;
            }
        }
        return n_changes;
    }

    FOR_EACH_CTX (ctx, list) {
        const struct fastpath_node *last = node;

        node = &cache->nodes[probe(cache, stage, ctx, ipv6, stateful)];
        n_changes += node != last;
        ctx->node = node;
        fastpath_node_prefetch(cache, node, ipv6 || stateful);
    }
    if (stateful) {
        stage->doubt -= MIN(stage->doubt, list->n);
    }
    return n_changes;
}

static inline ALWAYS_INLINE void
guess_next(const struct fastpath_cache *cache, struct packet_ctx *ctx,
           bool ipv6, bool stateful)
{
    struct fastpath_stage *stage = ctx->next.stage;
    uint32_t index;

    if (OVS_LIKELY(stateful ? !stage->doubt : stage->slot_mask != 0)) {
        index = stage->slots[ctx->key.f.dp_hash & stage->slot_mask];
    } else {
        index = probe(cache, stage, ctx, ipv6, stateful);
        stage->doubt -= stateful;
    }
    ctx->node = &cache->nodes[index];
    fastpath_node_prefetch(cache, &cache->nodes[index], ipv6 || stateful);
}

/* Runs the hash actions of the last pass, and guesses the next nodes. */
static inline ALWAYS_INLINE void
hash_and_guess(const struct fastpath_cache *cache, struct packet_list *list,
               enum likeness likeness, bool ipv6, bool stateful)
{
    if (can_hash_alike(list, likeness)) {
        union words hashes;
        const uint32_t *hash = hashes.words;
        const uint32_t *slots = list->at[0]->next.stage->slots;
        uint32_t slot_mask = list->at[0]->next.stage->slot_mask;
        const struct fastpath_node *nodes = cache->nodes;

        hash_alike(list, list->at[0]->action, ipv6, &hashes);
        if (likeness == SAME_NODE && slot_mask
            && !(stateful && list->at[0]->next.stage->doubt)) {
            /* One stage has few nodes, and they are in constant use. */
            FOR_EACH_CTX (ctx, list) {
                uint32_t dp_hash = *hash++;

                ctx->node = &nodes[slots[dp_hash & slot_mask]];
                set_hash(ctx, dp_hash);
            }
            return;
        }
        FOR_EACH_CTX (ctx, list) {
            set_hash(ctx, *hash++);
            guess_next(cache, ctx, ipv6, stateful);
        }
        return;
    }

    FOR_EACH_CTX (ctx, list) {
        hash_one(ctx, ipv6, stateful);
        guess_next(cache, ctx, ipv6, stateful);
    }
}

/* Where the packet contexts of a pass go on to. */
struct turnout {
    struct packet_ctx **looking; /* Those that need another lookup. */
    struct packet_ctx **choosing; /* Those that have come to a select
                                   * action. */
    struct packet_ctx **stepping; /* Those that have come to a step. */
    uint64_t all, any;          /* Of the first two kinds' hash actions. */
};

/* Takes 'ctx' through 'pass', which has 'action' and 'next'. */
static inline ALWAYS_INLINE void
take_action(struct pipeline *p, struct packet_ctx *ctx, int pass,
            const struct fastpath_action *action, union fastpath_next next,
            struct turnout *to, bool ipv6, bool stateful)
{
    if (OVS_UNLIKELY(!ctx_can_take(ctx, action, ipv6, stateful))) {
        fastpath_refuse(p, ctx, pass, action);
        return;
    }

    ctx_take(ctx, action, ipv6, stateful);
    ctx->action = action;
    if (next.stage) {
        ctx->next = next;
        if (action->select) {
            OVS_PREFETCH_WRITE(next.stats);
            *to->choosing++ = ctx;
        } else {
            OVS_PREFETCH(next.stage);
            OVS_PREFETCH(next.stage->inline_slots);
            *to->looking++ = ctx;
        }
        to->all &= hash_of(action);
        to->any |= hash_of(action);
    } else {
        ctx->n_passes = pass + 1;
        if (stateful && action->then) {
            *to->stepping++ = ctx;
        }
    }
}

/* Takes 'in' through 'pass' by the nodes that have been guessed for them.
 * Returns how many guesses were wrong. */
static inline ALWAYS_INLINE size_t
take_nodes(struct pipeline *p, const struct packet_list *in, int pass,
           struct turnout *to, bool ipv6, bool stateful, enum fastpath_isa isa)
{
    const struct fastpath_cache *cache = p->fp->cache;
    size_t n_wrong = 0;

    FOR_EACH_CTX (ctx, in) {
        const struct fastpath_node *node = ctx->node;

        if (OVS_UNLIKELY(
                !fastpath_node_matches(cache, node, &ctx->key, ipv6, isa)
                || !guard_holds(cache, node, ctx, stateful))) {
            n_wrong++;
            node = fastpath_resolve(p, ctx, pass);
            if (!node) {
                continue;
            }
        }
        OVS_PREFETCH_WRITE(node->stats);
        ctx->credits[pass] = credit_for(node);
        take_action(p, ctx, pass, node->action, node->next, to, ipv6,
                    stateful);
    }
    return n_wrong;
}

/* Takes 'in', which have come to select actions, through 'pass'. */
static inline ALWAYS_INLINE void
take_buckets(struct pipeline *p, struct packet_list *in,
             enum likeness likeness, int pass, struct turnout *to, bool ipv6,
             bool stateful)
{
    union words hashes;
    const uint32_t *hash = hashes.words;

    if (can_hash_alike(in, likeness)) {
        hash_alike(in, in->at[0]->action, ipv6, &hashes);
    } else {
        for (size_t i = 0; i < in->n; i++) {
            hash_one(in->at[i], ipv6, stateful);
            hashes.words[i] = in->at[i]->dp_hash;
        }
    }

    FOR_EACH_CTX (ctx, in) {
        const struct fastpath_select *select = ctx->action->select;
        uint32_t dp_hash = *hash++;
        size_t i = fastpath_select_pick(select, dp_hash);

        ctx->credits[pass] = ((uintptr_t) &ctx->next.stats[i]
                              + (select->tag_size != 0));
        take_action(p, ctx, pass, select->buckets[i].action,
                    (union fastpath_next){ select->buckets[i].next }, to, ipv6,
                    stateful);
        set_hash(ctx, dp_hash);
    }
}

/* Copies 'list' to the start of a list, and returns the end of that. */
static inline ALWAYS_INLINE struct packet_ctx **
copy_list(struct packet_ctx **start, const struct packet_list *list)
{
    memcpy(start, list->at, FASTPATH_BURST * sizeof(struct packet_ctx *));
    return start + list->n;
}

/* If all of 'in' repeat the first node of the last batch, takes them through
 * the first pass as take_nodes() would, and returns true.  The node then stays
 * in registers. */
static inline ALWAYS_INLINE bool
take_train(struct pipeline *p, const struct packet_list *in,
           struct turnout *to, bool ipv6, bool stateful, enum fastpath_isa isa)
{
    const struct fastpath_cache *cache = p->fp->cache;
    uint32_t index = p->entry->stages[ipv6]->slots[0];
    const struct fastpath_node *node = &cache->nodes[index];
    const struct fastpath_action *action = node->action;
    union fastpath_next next = node->next;
    fastpath_u32x8 diff = { 0 };
    uint16_t longest = 0;
    bool held = true;

    FOR_EACH_CTX (ctx, in) {
        fastpath_node_compare(cache, node, &ctx->key, ipv6, &diff);
        longest = MAX(longest, ctx->frame.ip_len);
        held &= guard_holds(cache, node, ctx, stateful);
    }
    if (!fastpath_is_zero(&diff, isa) || !held
        || longest > action->max_ip_len || (stateful && action->translates)) {
        return false;
    } else if (!stateful && express_check_train(p, node, longest, ipv6)) {
        return true;
    }

    const fastpath_u32x8 keep = action->keep.v, set = action->set.v;
    uintptr_t credit = credit_for(node);

    FOR_EACH_CTX (ctx, in) {
        ctx->key.f.v = (ctx->key.f.v & keep) | set;
        ctx->action = action;
        ctx->next = next;
        ctx->credits[0] = credit;
        ctx->n_passes = 1;
    }
    if (stateful && action->then) {
        to->stepping = copy_list(to->stepping, in);
    } else if (action->select) {
        to->choosing = copy_list(to->choosing, in);
    } else if (next.stage) {
        to->looking = copy_list(to->looking, in);
    }
    return true;
}

/* Takes the steps of 'stepping', which adds to 'looking' and 'choosing'.
 * Returns the likeness of those. */
static inline ALWAYS_INLINE enum likeness
take_steps(struct pipeline *p, struct packet_list *stepping,
           struct packet_list *looking, struct packet_list *choosing,
           bool ipv6)
{
    uint64_t all = UINT64_MAX, any = 0;
    size_t n_looking = 0;

    while (stepping->n) {
        if (p->fp->cache->n_side_actions) {
            take_side_actions(p, stepping, looking, ipv6);
        }
        if (!stepping->n) {
            break;
        }
        track_open(p);
        track(p, stepping, looking, ipv6);
    }

    FOR_EACH_CTX (ctx, choosing) {
        all &= hash_of(ctx->action);
        any |= hash_of(ctx->action);
    }
    FOR_EACH_CTX (ctx, looking) {
        all &= hash_of(ctx->action);
        any |= hash_of(ctx->action);
        if (ctx->action->select) {
            choosing->at[choosing->n++] = ctx;
        } else {
            looking->at[n_looking++] = ctx;
        }
    }
    looking->n = n_looking;
    return all == any ? SAME_HASH : UNLIKE;
}

/* Takes the packets of one family through their passes. */
static inline ALWAYS_INLINE void
take_passes(struct pipeline *p, bool ipv6, bool stateful,
            enum fastpath_isa isa)
{
    const struct packet_list *family = &p->families[ipv6];
    struct fastpath_stage **first = &p->entry->stages[ipv6];
    int max_passes = SPILLWAY_MAX_PASSES;
    struct packet_list looking, choosing, stepping, rest, saved, *buckets;
    const struct turnout start = { looking.at, choosing.at, stepping.at,
                                   UINT64_MAX, 0 };
    struct turnout to = start;
    enum likeness likeness = SAME_NODE;

    if (!family->n) {
        return;
    } else if (stateful && p->entry->context.start) {
        struct fastpath_context context = p->entry->context;

        context.ipv6 = ipv6;
        *first = fastpath_stage_find(p->fp->cache, &context);
        max_passes -= context.depth;
    } else if (stateful && p->fp->cache->shortcuts) {
        repeat_walks(p, family, &rest, ipv6, isa);
        if (!rest.n) {
            return;
        }
        family = &rest;
    }

    if (!(*first)->in_trains
        || !take_train(p, family, &to, ipv6, stateful, isa)) {
        size_t n_changes = guess_first(p, family, ipv6, stateful);

        if (stateful || !express_check(p, family, ipv6, isa)) {
            n_changes += take_nodes(p, family, 0, &to, ipv6, stateful, isa);
        }
        (*first)->in_trains = n_changes * TRAIN_RATIO <= family->n;
        likeness = to.all == to.any ? SAME_HASH : UNLIKE;
    }

    for (int pass = 1; ; pass++) {
        looking.n = to.looking - looking.at;
        choosing.n = to.choosing - choosing.at;
        stepping.n = to.stepping - stepping.at;
        if (stateful && stepping.n) {
            likeness = take_steps(p, &stepping, &looking, &choosing, ipv6);
        }
        if (!(looking.n | choosing.n) || pass >= max_passes) {
            break;
        }

        /* Each list is read before it is overwritten.  No way has a choice. */
        to = start;
        buckets = &choosing;
        if (choosing.n && looking.n) {
            saved = choosing;
            buckets = &saved;
        }
        if (looking.n) {
            hash_and_guess(p->fp->cache, &looking, likeness, ipv6, stateful);
            take_nodes(p, &looking, pass, &to, ipv6, stateful, isa);
        }
        if (buckets->n) {
            take_buckets(p, buckets, likeness, pass, &to, ipv6, stateful);
        }
        likeness = to.all == to.any ? SAME_HASH : UNLIKE;
    }
    FOR_EACH_CTX (ctx, &looking) {
        fastpath_miss(p, ctx, FASTPATH_MISS_TOO_DEEP);
    }
    FOR_EACH_CTX (ctx, &choosing) {
        fastpath_miss(p, ctx, FASTPATH_MISS_TOO_DEEP);
    }
    if (stateful && p->tracker.ct && !p->entry->context.start) {
        fastpath_shortcuts_record(p, family, ipv6);
    }
}

#endif /* fastpath/passes.h */
