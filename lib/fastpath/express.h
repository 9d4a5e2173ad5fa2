/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_EXPRESS_H
#define FASTPATH_EXPRESS_H 1

/* Batches that are only routed.
 *
 * Once its node is known, such a packet is sure to leave, whichever way it
 * takes.  So the rest of its walk can wait for the last step, and share one
 * loop with the counting and the rewriting.  This is a header so that it is
 * compiled for each vector unit. */

#include "fastpath/hashing.h"

/* If the guesses for 'walkers' are right, and are all sure to lead out by one
 * hash or none, notes that in 'w' and returns true. */
static inline ALWAYS_INLINE bool
express_check(struct walk *w, const struct walkers *walkers, bool ipv6,
              enum fastpath_isa isa)
{
    const struct fastpath_cache *cache = w->fp->cache;
    const struct fastpath_action *hasher = NULL;
    fastpath_u32x8 diff = { 0 };
    uint32_t longest = 0, sure = UINT16_MAX;
    uint64_t all = UINT64_MAX, any = 0;

    FOR_EACH_WALKER (walker, walkers) {
        const struct fastpath_node *node = walker->node;
        const struct fastpath_action *action = node->action;

        fastpath_node_compare(cache, node, &walker->key, ipv6, &diff);
        OVS_PREFETCH_WRITE(node->tally);
        OVS_PREFETCH_WRITE(node->next.tallies);
        longest = MAX(longest, walker->frame.ip_len);

        /* Without a branch, which would follow the order of the routes. */
        sure = MIN(sure, action->sure_ip_len);
        hasher = action->choice ? action : hasher;
        all &= action->choice ? hash_of(action) : UINT64_MAX;
        any |= action->choice ? hash_of(action) : 0;
    }
    if (!fastpath_is_zero(&diff, isa) || longest > sure
        || (hasher && all != any)) {
        return false;
    }
    w->express[ipv6] = (struct express) { true, NULL, hasher };
    return true;
}

/* Like express_check(), for walkers that are all known to match 'node' and to
 * be at most 'longest'. */
static inline ALWAYS_INLINE bool
express_check_train(struct walk *w, const struct fastpath_node *node,
                    uint16_t longest, bool ipv6)
{
    const struct fastpath_action *action = node->action;

    if (longest > action->sure_ip_len) {
        return false;
    }
    w->express[ipv6] = (struct express) { true, node,
                                          action->choice ? action : NULL };
    return true;
}

/* Stores in '*hashes' the hash of each of 'walkers', if any needs it.  No
 * action of theirs changes what a hash reads. */
static inline ALWAYS_INLINE void
express_hash(struct walkers *walkers, const struct fastpath_action *hasher,
             bool ipv6, union words *hashes)
{
    if (hasher && fastpath_hash_has_vector(hasher->hash_alg)) {
        hash_alike(walkers, hasher, ipv6, hashes);
    } else if (hasher) {
        for (size_t i = 0; i < walkers->n; i++) {
            const struct walker *walker = walkers->at[i];

            hashes->words[i] = fastpath_hash(walker->packet, &walker->key,
                                             &walker->frame, ipv6,
                                             hasher->hash_alg,
                                             hasher->hash_basis);
        }
    }
}

/* Takes 'walkers' through their actions, credits and rewrites them, and adds
 * each to its exit.  They have the node 'train', unless that is null.  If
 * 'verifies', also notes their credits as the other passes would have.
 *
 * A load may have to wait until the addresses of all earlier stores are known.
 * So the first loop follows the pointers, and stores only to known places. */
static inline ALWAYS_INLINE void
express_finish(struct walk *w, struct walkers *walkers,
               const struct fastpath_node *train, bool ipv6, bool verifies)
{
    long long int now = w->fp->pmd->ctx.now / 1000;
    struct spillway_tally spare = { .id = 0 };
    struct {
        struct spillway_tally *tally, *way_tally;
        struct fastpath_exit *exit;
        uint32_t way_size;
    } stops[FASTPATH_BURST];
    uint32_t n_ways = 0, n_bytes = 0;
    size_t n = walkers->n;
    struct fastpath_node copy;
    ovs_be16 all_flags = 0;
    union words hashes;

    express_hash(walkers, w->express[ipv6].hasher, ipv6, &hashes);
    if (train) {
        copy = *train;
    }
    for (size_t i = 0; i < n; i++) {
        struct walker *walker = walkers->at[i];
        const struct fastpath_node *node = train ? &copy : walker->node;
        const struct fastpath_action *action = node->action;
        const struct fastpath_choice *choice = action->choice;
        uint32_t size = walker->frame.untagged_size;
        union fastpath_fields f = walker->key.f;

        if (train) {
            n_bytes += size;
            all_flags |= walker->key.f.tcp_flags;
        } else {
            stops[i].tally = node->tally;
        }
        fastpath_action_apply(action, &f);
        if (OVS_LIKELY(choice)) {
            /* Where a node has a choice there is a hasher, and so a hash.
             * NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage) */
            size_t way = fastpath_choice_pick(choice, hashes.words[i]);

            stops[i].way_tally = &node->next.tallies[way];
            stops[i].way_size = size + choice->tag_size;
            action = choice->ways[way].action;
            fastpath_action_apply(action, &f);
            n_ways++;
        } else {
            stops[i].way_tally = &spare;
            stops[i].way_size = 0;
        }
        stops[i].exit = action->exit;
        walker->key.f = f;
        walker->action = action;
        if (verifies) {
            walker->n_passes = choice ? 2 : 1;
            walker->credits[0] = credit_for(node);
            walker->credits[1] = ((uintptr_t) stops[i].way_tally
                                  + (stops[i].way_size > size));
        }
    }

    for (size_t i = 0; i < n; i++) {
        struct walker *walker = walkers->at[i];

        walker_leave(w, walker, stops[i].exit, ipv6, false);
        spillway_tally_add(stops[i].way_tally, 1, stops[i].way_size, 0, now);
        if (!train) {
            spillway_tally_add(stops[i].tally, 1,
                               (walker->frame.untagged_size
                                + walker->frame.tagged * VLAN_HEADER_LEN),
                               TCP_FLAGS(walker->key.f.tcp_flags), now);
        }
    }
    if (train) {
        n_bytes += n * fastpath_fields_tagged(&copy.value) * VLAN_HEADER_LEN;
        spillway_tally_add(copy.tally, n, n_bytes, TCP_FLAGS(all_flags), now);
    }
    spillway_counter_add(&w->fp->stats.passes, n + n_ways);
}

#endif /* fastpath/express.h */
