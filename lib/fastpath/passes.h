/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_PASSES_H
#define FASTPATH_PASSES_H 1

/* The step of the packet loop that takes packets through their megaflows.  It
 * is a header so that it is compiled for each vector unit. */

#include "fastpath/chores.h"
#include "fastpath/express.h"
#include "fastpath/lookup.h"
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
 * the one before, or enough of them to rule out a train. */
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
    } else if (stage->n_refs > SMALL_CACHE_NODES && stage->n_tables) {
        lookup_stage(cache, stage, walkers, ipv6, stateful);
        FOR_EACH_WALKER (walker, walkers) {
            n_changes += walker->node != node;
            node = walker->node;
            if (n_changes * TRAIN_RATIO > FASTPATH_BURST) {
                break;
            }
        }
        return n_changes;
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
guess_next(const struct fastpath_cache *cache, struct walker *walker,
           bool ipv6, bool stateful)
{
    struct fastpath_stage *stage = walker->next.stage;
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

/* Runs the hash actions of the last pass, and guesses the next nodes. */
static inline ALWAYS_INLINE void
hash_and_guess(const struct fastpath_cache *cache, struct walkers *walkers,
               enum likeness likeness, bool ipv6, bool stateful)
{
    if (can_hash_alike(walkers, likeness)) {
        union words hashes;
        const uint32_t *hash = hashes.words;
        const uint32_t *slots = walkers->at[0]->next.stage->slots;
        uint32_t slot_mask = walkers->at[0]->next.stage->slot_mask;
        const struct fastpath_node *nodes = cache->nodes;

        hash_alike(walkers, walkers->at[0]->action, ipv6, &hashes);
        if (likeness == SAME_NODE && slot_mask
            && !(stateful && walkers->at[0]->next.stage->doubt)) {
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
        hash_one(walker, ipv6, stateful);
        guess_next(cache, walker, ipv6, stateful);
    }
}

/* Where the walkers of a pass go on to. */
struct turnout {
    struct walker **looking;    /* Those that need another lookup. */
    struct walker **choosing;   /* Those that have come to a select action. */
    struct walker **stepping;   /* Those that have come to a step. */
    uint64_t all, any;          /* Of the first two kinds' hash actions. */
};

/* Takes 'walker' through 'pass', which has 'action' and 'next'. */
static inline ALWAYS_INLINE void
take_action(struct walk *w, struct walker *walker, int pass,
            const struct fastpath_action *action, union fastpath_sequel next,
            struct turnout *to, bool ipv6, bool stateful)
{
    if (OVS_UNLIKELY(!walker_can_take(walker, action, ipv6, stateful))) {
        fastpath_refuse(w, walker, pass, action);
        return;
    }

    walker_take(walker, action, ipv6, stateful);
    walker->action = action;
    if (next.stage) {
        walker->next = next;
        if (action->choice) {
            OVS_PREFETCH_WRITE(next.tallies);
            *to->choosing++ = walker;
        } else {
            OVS_PREFETCH(next.stage);
            OVS_PREFETCH(next.stage->inline_slots);
            *to->looking++ = walker;
        }
        to->all &= hash_of(action);
        to->any |= hash_of(action);
    } else {
        walker->n_passes = pass + 1;
        if (stateful && action->then) {
            *to->stepping++ = walker;
        }
    }
}

/* Takes 'in' through 'pass' by the nodes that have been guessed for them.
 * Returns how many guesses were wrong. */
static inline ALWAYS_INLINE size_t
take_nodes(struct walk *w, const struct walkers *in, int pass,
           struct turnout *to, bool ipv6, bool stateful, enum fastpath_isa isa)
{
    const struct fastpath_cache *cache = w->fp->cache;
    size_t n_wrong = 0;

    FOR_EACH_WALKER (walker, in) {
        const struct fastpath_node *node = walker->node;

        if (OVS_UNLIKELY(
                !fastpath_node_matches(cache, node, &walker->key, ipv6, isa)
                || !guard_holds(cache, node, walker, stateful))) {
            n_wrong++;
            node = fastpath_resolve(w, walker, pass);
            if (!node) {
                continue;
            }
        }
        OVS_PREFETCH_WRITE(node->tally);
        walker->credits[pass] = credit_for(node);
        take_action(w, walker, pass, node->action, node->next, to, ipv6,
                    stateful);
    }
    return n_wrong;
}

/* Takes 'in', which have come to select actions, through 'pass'. */
static inline ALWAYS_INLINE void
take_ways(struct walk *w, struct walkers *in, enum likeness likeness, int pass,
          struct turnout *to, bool ipv6, bool stateful)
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

    FOR_EACH_WALKER (walker, in) {
        const struct fastpath_choice *choice = walker->action->choice;
        uint32_t dp_hash = *hash++;
        size_t i = fastpath_choice_pick(choice, dp_hash);

        walker->credits[pass] = ((uintptr_t) &walker->next.tallies[i]
                                 + (choice->tag_size != 0));
        take_action(w, walker, pass, choice->ways[i].action,
                    (union fastpath_sequel) { choice->ways[i].next }, to, ipv6,
                    stateful);
        set_hash(walker, dp_hash);
    }
}

/* Copies 'walkers' to the start of a list, and returns the end of that. */
static inline ALWAYS_INLINE struct walker **
copy_walkers(struct walker **start, const struct walkers *walkers)
{
    memcpy(start, walkers->at, FASTPATH_BURST * sizeof(struct walker *));
    return start + walkers->n;
}

/* If all of 'in' repeat the first node of the last batch, takes them through
 * the first pass as take_nodes() would, and returns true.  The node then stays
 * in registers. */
static inline ALWAYS_INLINE bool
take_train(struct walk *w, const struct walkers *in, struct turnout *to,
           bool ipv6, bool stateful, enum fastpath_isa isa)
{
    const struct fastpath_cache *cache = w->fp->cache;
    uint32_t index = w->entry->stages[ipv6]->slots[0];
    const struct fastpath_node *node = &cache->nodes[index];
    const struct fastpath_action *action = node->action;
    union fastpath_sequel next = node->next;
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
    } else if (!stateful && express_check_train(w, node, longest, ipv6)) {
        return true;
    }

    const fastpath_u32x8 keep = action->keep.v, set = action->set.v;
    uintptr_t credit = credit_for(node);

    FOR_EACH_WALKER (walker, in) {
        walker->key.f.v = (walker->key.f.v & keep) | set;
        walker->action = action;
        walker->next = next;
        walker->credits[0] = credit;
        walker->n_passes = 1;
    }
    if (stateful && action->then) {
        to->stepping = copy_walkers(to->stepping, in);
    } else if (action->choice) {
        to->choosing = copy_walkers(to->choosing, in);
    } else if (next.stage) {
        to->looking = copy_walkers(to->looking, in);
    }
    return true;
}

/* Takes the steps of 'stepping', which adds to 'looking' and 'choosing'.
 * Returns the likeness of those. */
static inline ALWAYS_INLINE enum likeness
take_steps(struct walk *w, struct walkers *stepping, struct walkers *looking,
           struct walkers *choosing, bool ipv6)
{
    uint64_t all = UINT64_MAX, any = 0;
    size_t n_looking = 0;

    while (stepping->n) {
        if (w->fp->cache->n_chores) {
            take_chores(w, stepping, looking, ipv6);
        }
        if (!stepping->n) {
            break;
        }
        track_open(w);
        track(w, stepping, looking, ipv6);
    }

    FOR_EACH_WALKER (walker, choosing) {
        all &= hash_of(walker->action);
        any |= hash_of(walker->action);
    }
    FOR_EACH_WALKER (walker, looking) {
        all &= hash_of(walker->action);
        any |= hash_of(walker->action);
        if (walker->action->choice) {
            choosing->at[choosing->n++] = walker;
        } else {
            looking->at[n_looking++] = walker;
        }
    }
    looking->n = n_looking;
    return all == any ? SAME_HASH : UNLIKE;
}

/* Takes the packets of one family through their passes. */
static inline ALWAYS_INLINE void
take_passes(struct walk *w, bool ipv6, bool stateful, enum fastpath_isa isa)
{
    const struct walkers *family = &w->families[ipv6];
    struct fastpath_stage **first = &w->entry->stages[ipv6];
    int max_passes = SPILLWAY_MAX_PASSES;
    struct walkers looking, choosing, stepping, rest, saved, *ways;
    const struct turnout start = { looking.at, choosing.at, stepping.at,
                                   UINT64_MAX, 0 };
    struct turnout to = start;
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
        || !take_train(w, family, &to, ipv6, stateful, isa)) {
        size_t n_changes = guess_first(w, family, ipv6, stateful);

        if (stateful || !express_check(w, family, ipv6, isa)) {
            n_changes += take_nodes(w, family, 0, &to, ipv6, stateful, isa);
        }
        (*first)->in_trains = n_changes * TRAIN_RATIO <= family->n;
        likeness = to.all == to.any ? SAME_HASH : UNLIKE;
    }

    for (int pass = 1; ; pass++) {
        looking.n = to.looking - looking.at;
        choosing.n = to.choosing - choosing.at;
        stepping.n = to.stepping - stepping.at;
        if (stateful && stepping.n) {
            likeness = take_steps(w, &stepping, &looking, &choosing, ipv6);
        }
        if (!(looking.n | choosing.n) || pass >= max_passes) {
            break;
        }

        /* Each list is read before it is overwritten.  No way has a choice. */
        to = start;
        ways = &choosing;
        if (choosing.n && looking.n) {
            saved = choosing;
            ways = &saved;
        }
        if (looking.n) {
            hash_and_guess(w->fp->cache, &looking, likeness, ipv6, stateful);
            take_nodes(w, &looking, pass, &to, ipv6, stateful, isa);
        }
        if (ways->n) {
            take_ways(w, ways, likeness, pass, &to, ipv6, stateful);
        }
        likeness = to.all == to.any ? SAME_HASH : UNLIKE;
    }
    FOR_EACH_WALKER (walker, &looking) {
        fastpath_miss(w, walker, FASTPATH_MISS_TOO_DEEP);
    }
    FOR_EACH_WALKER (walker, &choosing) {
        fastpath_miss(w, walker, FASTPATH_MISS_TOO_DEEP);
    }
    if (stateful && w->tracker.ct && !w->entry->context.start) {
        fastpath_shortcuts_record(w, family, ipv6);
    }
}

#endif /* fastpath/passes.h */
