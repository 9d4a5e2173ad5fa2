/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Deals a select group's slots so that few change hands when buckets do.
 *
 * Each pair of a slot and a bucket id has a fixed, random-looking cost.
 * Giving each slot to its cheapest bucket is rendezvous hashing.  That moves
 * the fewest slots possible, but with only 256 of them it leaves some buckets
 * twice as busy as others.  So this finds the cheapest assignment in which
 * each bucket has exactly its share.  It starts from the rendezvous one and
 * passes surplus slots along shortest paths, as in any minimum-cost flow.
 *
 * The result depends only on the set of ids and weights.  Running switches
 * rely on that across restarts and upgrades: do not change it. */

#include <config.h>
#include "nexthop/slots.h"

#include <stdlib.h>

#include "util.h"

struct player {
    size_t index;               /* In the caller's array. */
    int surplus;                /* Slots held, less its quota. */
    uint32_t costs[SELECT_N_SLOTS];

    /* The cheapest way found to pass it a surplus slot. */
    int64_t distance;
    int via_slot;
};

struct claim {
    size_t index;
    uint32_t id;
    uint64_t remainder;
    int quota;
};

static int
compare_claims(const void *a_, const void *b_)
{
    const struct claim *a = a_;
    const struct claim *b = b_;

    if (a->remainder != b->remainder) {
        return a->remainder > b->remainder ? -1 : 1;
    }
    return (a->id > b->id) - (a->id < b->id);
}

/* Returns the buckets that get any slot, in an order that does not depend on
 * the order of 'buckets', and stores their number in '*n_players'. */
static struct player *
make_players(const struct select_bucket buckets[], size_t n, size_t *n_players)
{
    struct player *players = xmalloc(MIN(n, SELECT_N_SLOTS) * sizeof *players);
    struct claim *claims = xmalloc(n * sizeof *claims);
    size_t n_spare = SELECT_N_SLOTS;
    uint64_t total = 0;

    for (size_t i = 0; i < n; i++) {
        total += buckets[i].weight;
    }
    ovs_assert(total);
    for (size_t i = 0; i < n; i++) {
        uint64_t share = (uint64_t) buckets[i].weight * SELECT_N_SLOTS;

        claims[i] = (struct claim) { i, buckets[i].id, share % total,
                                     share / total };
        n_spare -= claims[i].quota;
    }
    qsort(claims, n, sizeof *claims, compare_claims);

    *n_players = 0;
    for (size_t i = 0; i < n; i++) {
        int quota = claims[i].quota + (i < n_spare);

        if (quota) {
            struct player *p = &players[(*n_players)++];

            p->index = claims[i].index;
            p->surplus = -quota;
            for (size_t slot = 0; slot < SELECT_N_SLOTS; slot++) {
                p->costs[slot] = select_slot_score(claims[i].id, slot);
            }
        }
    }
    free(claims);
    return players;
}

/* Finds each player's distance from those with a surplus (Bellman-Ford).
 * Returns the nearest one that lacks a slot, or null if none does. */
static struct player *
find_paths(struct player players[], size_t n,
           struct player *const owners[SELECT_N_SLOTS])
{
    struct player *nearest = NULL;
    bool changed = true;

    for (struct player *p = players; p < players + n; p++) {
        p->distance = p->surplus > 0 ? 0 : INT64_MAX;
        p->via_slot = -1;
    }
    while (changed) {
        changed = false;
        for (int slot = 0; slot < SELECT_N_SLOTS; slot++) {
            const struct player *from = owners[slot];

            for (struct player *p = players;
                 from->distance != INT64_MAX && p < players + n; p++) {
                int64_t distance = (from->distance + p->costs[slot]
                                    - from->costs[slot]);

                if (distance < p->distance) {
                    p->distance = distance;
                    p->via_slot = slot;
                    changed = true;
                }
            }
        }
    }
    for (struct player *p = players; p < players + n; p++) {
        if (p->surplus < 0 && (!nearest || p->distance < nearest->distance)) {
            nearest = p;
        }
    }
    return nearest;
}

/* Stores in 'indexes' the bucket of each slot.  The 'n' 'buckets' must have
 * distinct ids, and some weight between them. */
void
select_deal_slots(const struct select_bucket buckets[], size_t n,
                  uint32_t indexes[SELECT_N_SLOTS])
{
    struct player *players = make_players(buckets, n, &n);
    struct player *owners[SELECT_N_SLOTS];
    struct player *p;

    for (size_t slot = 0; slot < SELECT_N_SLOTS; slot++) {
        owners[slot] = players;
        for (p = players; p < players + n; p++) {
            if (p->costs[slot] < owners[slot]->costs[slot]) {
                owners[slot] = p;
            }
        }
        owners[slot]->surplus++;
    }

    while ((p = find_paths(players, n, owners))) {
        p->surplus++;
        while (p->via_slot >= 0) {
            struct player *from = owners[p->via_slot];

            owners[p->via_slot] = p;
            p = from;
        }
        p->surplus--;
    }

    for (size_t slot = 0; slot < SELECT_N_SLOTS; slot++) {
        indexes[slot] = owners[slot]->index;
    }
    free(players);
}
