/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_PASSES_H
#define FASTPATH_PASSES_H 1

/* The step of the packet loop that takes packets through their megaflows.  It
 * is a header so that it is compiled for each vector unit. */

#include "fastpath/chores.h"
#include "fastpath/repeat.h"
#include "fastpath/track.h"
#include "fastpath/walker.h"

/* Guessing that a packet repeats the last one's megaflow saves a table lookup.
 * A wrong guess costs this many times as much. */
#define TRAIN_RATIO 8

/* So few megaflows stay in the CPU's caches without prefetching. */
#define SMALL_CACHE_NODES 256

static inline ALWAYS_INLINE bool
guard_holds(const struct fastpath_cache *cache,
            const struct fastpath_node *node, const struct walker *walker,
            bool stateful)
{
    return (!stateful
            || fastpath_guard_holds(cache->rests[node - cache->nodes].guard,
                                    walker_metadata(walker, stateful)));
}

static inline ALWAYS_INLINE uint32_t
probe(const struct fastpath_cache *cache, struct fastpath_stage *stage,
      const struct walker *walker, bool ipv6, bool stateful)
{
    return fastpath_stage_probe(cache, stage, &walker->key, ipv6, stateful,
                                walker_metadata(walker, stateful));
}

/* Guesses the first node of each of 'walkers'.  Returns how many differ from
 * the one before. */
static inline ALWAYS_INLINE size_t
guess_first(struct walk *w, const struct walkers *walkers, bool ipv6,
            bool stateful)
{
    const struct fastpath_cache *cache = w->fp->cache;
    struct fastpath_stage *stage = w->entry->stages[ipv6];
    const struct fastpath_node *node = &cache->nodes[stage->slots[0]];
    size_t n_changes = 0;

    if (stateful && stage->slot_mask && !stage->doubt) {
        FOR_EACH_WALKER (walker, walkers) {
            walker->node = &cache->nodes[stage->slots[walker->key.f.dp_hash
                                                    & stage->slot_mask]];
        }
        return walkers->n;
    } else if (stage->in_trains) {
        FOR_EACH_WALKER (walker, walkers) {
            walker->node = node;
        }
        return 0;
    }

    FOR_EACH_WALKER (walker, walkers) {
        const struct fastpath_node *last = node;

        node = &cache->nodes[probe(cache, stage, walker, ipv6, stateful)];
        n_changes += node != last;
        walker->node = node;
        fastpath_node_prefetch(cache, node, ipv6 || stateful);
    }
    if (stateful) {
        stage->doubt -= MIN(stage->doubt, walkers->n);
    }
    return n_changes;
}

static inline ALWAYS_INLINE void
set_hash(struct walker *walker, uint32_t dp_hash)
{
    walker->dp_hash = dp_hash;
    walker->key.f.dp_hash = dp_hash;
}

static inline ALWAYS_INLINE void
guess_next(const struct fastpath_cache *cache, struct walker *walker,
           bool ipv6, bool stateful)
{
    struct fastpath_stage *stage = walker->stage;
    uint32_t index;

    if (OVS_LIKELY(stateful ? !stage->doubt : stage->slot_mask != 0)) {
        index = stage->slots[walker->key.f.dp_hash & stage->slot_mask];
    } else {
        index = probe(cache, stage, walker, ipv6, stateful);
        stage->doubt -= stateful;
    }
    walker->node = &cache->nodes[index];
    fastpath_node_prefetch(cache, &cache->nodes[index], ipv6 || stateful);
}

/* What the packets of a batch have had in common in their last pass. */
enum likeness {
    UNLIKE,
    SAME_HASH,                  /* The hash action. */
    SAME_NODE,
};

/* A word for each packet of a batch. */
union words {
    fastpath_u32x8 vectors[FASTPATH_BURST / FASTPATH_HASH_WIDTH];
    uint32_t words[FASTPATH_BURST];
};

/* Runs the hash action that all of 'walkers' have. */
static inline ALWAYS_INLINE void
hash_alike(struct walkers *walkers, bool ipv6, union words *hashes)
{
    const struct fastpath_action *action = walkers->at[0]->action;
    bool has_teids = action->hash_alg == SPILLWAY_HASH_TUNNEL;
    size_t n = walkers->n;
    union words teids;

    for (; n % FASTPATH_HASH_WIDTH; n++) {
        walkers->at[n] = walkers->at[0];
    }

    /* A vector load stalls on words that have only just been stored. */
    for (size_t i = 0; has_teids && i < n; i++) {
        const struct walker *walker = walkers->at[i];

        teids.words[i] = fastpath_teid(&walker->key, &walker->frame, ipv6);
    }
    for (size_t i = 0; i * FASTPATH_HASH_WIDTH < n; i++) {
        struct walker *const *at = &walkers->at[i * FASTPATH_HASH_WIDTH];
        const struct fastpath_key *keys[FASTPATH_HASH_WIDTH];
        fastpath_u32x8 teid = { 0 };

        FASTPATH_UNROLL
        for (size_t j = 0; j < FASTPATH_HASH_WIDTH; j++) {
            keys[j] = &at[j]->key;
        }
        if (has_teids) {
            teid = teids.vectors[i];
        }
        fastpath_hash_vector(keys, &teid, ipv6, action->hash_alg,
                             action->hash_basis, &hashes->vectors[i]);
    }
}

/* Runs the hash actions of the last pass, and guesses the next nodes. */
static inline ALWAYS_INLINE void
hash_and_guess(const struct fastpath_cache *cache, struct walkers *walkers,
               enum likeness likeness, bool ipv6, bool stateful)
{
    const struct fastpath_action *action = walkers->at[0]->action;
    size_t n = walkers->n;

    if (likeness != UNLIKE && n > 2
        && fastpath_hash_has_vector(action->hash_alg)) {
        union words hashes;
        const uint32_t *hash = hashes.words;
        const uint32_t *slots = walkers->at[0]->stage->slots;
        uint32_t slot_mask = walkers->at[0]->stage->slot_mask;
        const struct fastpath_node *nodes = cache->nodes;

        hash_alike(walkers, ipv6, &hashes);
        if (likeness == SAME_NODE && slot_mask
            && !(stateful && walkers->at[0]->stage->doubt)) {
            /* One stage has few nodes, and they are in constant use. */
            FOR_EACH_WALKER (walker, walkers) {
                uint32_t dp_hash = *hash++;

                walker->node = &nodes[slots[dp_hash & slot_mask]];
                set_hash(walker, dp_hash);
            }
            return;
        }
        FOR_EACH_WALKER (walker, walkers) {
            set_hash(walker, *hash++);
            guess_next(cache, walker, ipv6, stateful);
        }
        return;
    }

    FOR_EACH_WALKER (walker, walkers) {
        action = walker->action;
        if (action->hash_alg != FASTPATH_NO_HASH) {
            if (stateful && action->hash_alg == OVS_HASH_ALG_L4) {
                /* The device's hash is not in the key. */
                walker->tracking->total.records = false;
                walker_keep_rss(walker, ipv6);
            }
            set_hash(walker, fastpath_hash(walker->packet, &walker->key,
                                           &walker->frame, ipv6,
                                           action->hash_alg,
                                           action->hash_basis));
        }
        guess_next(cache, walker, ipv6, stateful);
    }
}

/* Takes 'in' through 'pass'.  Stores in 'out', which may be 'in', those that
 * need another, and in 'stepping' those that have come to a step.  Adds
 * the wrong guesses to '*n_wrong'.  Returns the likeness of 'out'. */
static inline ALWAYS_INLINE enum likeness
take_pass(struct walk *w, const struct walkers *in, struct walkers *out,
          struct walkers *stepping, int pass, size_t *n_wrong, bool ipv6,
          bool stateful, enum fastpath_isa isa)
{
    const struct fastpath_cache *cache = w->fp->cache;
    bool is_large = cache->n_nodes > SMALL_CACHE_NODES;
    uint64_t all = UINT64_MAX, any = 0;
    struct walker **next = out->at, **next_step = stepping->at;

    FOR_EACH_WALKER (walker, in) {
        const struct fastpath_node *node = walker->node;
        const struct fastpath_action *action;
        struct fastpath_stage *stage;

        if (OVS_UNLIKELY(
                !fastpath_node_matches(cache, node, &walker->key, ipv6, isa)
                || !guard_holds(cache, node, walker, stateful))) {
            *n_wrong += 1;
            node = fastpath_resolve(w, walker, pass);
            if (!node) {
                continue;
            }
        }
        action = node->action;
        stage = node->next;
        if (is_large) {
            spillway_megaflow_prefetch_stats(node->flow);
        }
        walker->credits[pass] = credit_for(node);

        if (OVS_UNLIKELY(!walker_can_take(walker, action, ipv6, stateful))) {
            fastpath_refuse(w, walker, pass, action);
            continue;
        }

        walker_take(walker, action, ipv6, stateful);
        walker->action = action;
        if (stage) {
            uint64_t hash;

            OVS_PREFETCH(stage);
            OVS_PREFETCH(stage->inline_slots);
            walker->stage = stage;
            *next++ = walker;

            memcpy(&hash, &action->hash_alg, sizeof hash);
            all &= hash;
            any |= hash;
        } else {
            walker->n_passes = pass + 1;
            if (stateful && action->then) {
                *next_step++ = walker;
            }
        }
    }
    out->n = next - out->at;
    stepping->n = next_step - stepping->at;
    return all == any ? SAME_HASH : UNLIKE;
}
BUILD_ASSERT_DECL(offsetof(struct fastpath_action, hash_basis)
                  == offsetof(struct fastpath_action, hash_alg) + 4);

/* If all of 'in' repeat the first node of the last batch, takes them through
 * the first pass as take_pass() would, and returns true.  The node then stays
 * in registers. */
static inline ALWAYS_INLINE bool
take_train(const struct walk *w, const struct walkers *in, struct walkers *out,
           struct walkers *stepping, bool ipv6, bool stateful,
           enum fastpath_isa isa)
{
    const struct fastpath_cache *cache = w->fp->cache;
    uint32_t index = w->entry->stages[ipv6]->slots[0];
    const struct fastpath_node *node = &cache->nodes[index];
    const struct fastpath_action *action = node->action;
    struct fastpath_stage *stage = node->next;
    fastpath_u32x8 diff = { 0 };
    uint16_t longest = 0;
    bool held = true;

    FOR_EACH_WALKER (walker, in) {
        fastpath_node_compare(cache, node, &walker->key, ipv6, &diff);
        longest = MAX(longest, walker->frame.ip_len);
        held &= guard_holds(cache, node, walker, stateful);
    }
    if (!fastpath_is_zero(&diff, isa) || !held
        || longest > action->max_ip_len || (stateful && action->translates)) {
        return false;
    }

    const fastpath_u32x8 keep = action->keep.v, set = action->set.v;
    uintptr_t credit = credit_for(node);

    FOR_EACH_WALKER (walker, in) {
        walker->key.f.v = (walker->key.f.v & keep) | set;
        walker->action = action;
        walker->stage = stage;
        walker->credits[0] = credit;
        walker->n_passes = 1;
    }
    out->n = stepping->n = 0;
    if (stateful && action->then) {
        *stepping = *in;
    } else if (stage) {
        memcpy(out->at, in->at, FASTPATH_BURST * sizeof(struct walker *));
        out->n = in->n;
    }
    return true;
}

/* Takes the steps of 'stepping', which adds to 'pending'.  Returns the
 * likeness of that, which was 'likeness'. */
static inline ALWAYS_INLINE enum likeness
take_steps(struct walk *w, struct walkers *stepping, struct walkers *pending,
           enum likeness likeness, bool ipv6)
{
    const struct fastpath_action *first;
    uint32_t diff = 0;

    if (!stepping->n) {
        return likeness;
    }

    while (stepping->n) {
        if (w->fp->cache->n_chores) {
            take_chores(w, stepping, pending, ipv6);
        }
        if (!stepping->n || OVS_UNLIKELY(!track_open(w))) {
            break;
        }
        track(w, stepping, pending, ipv6);
    }

    first = pending->n ? pending->at[0]->action : NULL;
    if (!first || first->hash_alg == FASTPATH_NO_HASH) {
        return UNLIKE;
    }
    FOR_EACH_WALKER (walker, pending) {
        diff |= ((walker->action->hash_alg ^ first->hash_alg)
                 | (walker->action->hash_basis ^ first->hash_basis));
    }
    return diff ? UNLIKE : SAME_HASH;
}

/* Takes the packets of one family through their passes. */
static inline ALWAYS_INLINE void
take_passes(struct walk *w, bool ipv6, bool stateful, enum fastpath_isa isa)
{
    const struct walkers *family = &w->families[ipv6];
    struct fastpath_stage **first = &w->entry->stages[ipv6];
    int max_passes = SPILLWAY_MAX_PASSES;
    struct walkers pending, stepping, rest;
    size_t n_changes = 0;
    enum likeness likeness = SAME_NODE;

    if (!family->n) {
        return;
    } else if (stateful && w->entry->context.start) {
        struct fastpath_context context = w->entry->context;

        context.ipv6 = ipv6;
        *first = fastpath_stage_find(w->fp->cache, &context);
        max_passes -= context.depth;
    } else if (stateful && w->fp->cache->shortcuts) {
        repeat_walks(w, family, &rest, ipv6, isa);
        if (!rest.n) {
            return;
        }
        family = &rest;
    }

    if (!(*first)->in_trains
        || !take_train(w, family, &pending, &stepping, ipv6, stateful, isa)) {
        n_changes = guess_first(w, family, ipv6, stateful);
        likeness = take_pass(w, family, &pending, &stepping, 0, &n_changes,
                             ipv6, stateful, isa);
        (*first)->in_trains = n_changes * TRAIN_RATIO <= family->n;
    }

    for (int pass = 1; ; pass++) {
        if (stateful) {
            likeness = take_steps(w, &stepping, &pending, likeness, ipv6);
        }
        if (!pending.n || pass >= max_passes) {
            break;
        }
        hash_and_guess(w->fp->cache, &pending, likeness, ipv6, stateful);
        likeness = take_pass(w, &pending, &pending, &stepping, pass,
                             &n_changes, ipv6, stateful, isa);
    }
    FOR_EACH_WALKER (walker, &pending) {
        fastpath_miss(w, walker, FASTPATH_MISS_TOO_DEEP);
    }
    if (stateful && w->tracker.ct && !w->entry->context.start) {
        fastpath_shortcuts_record(w, family, ipv6);
    }
}

#endif /* fastpath/passes.h */
