/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "test-spillway.h"

#include <math.h>

#include "check.h"
#include "hash.h"
#include "select/spread.h"
#include "util.h"

static struct select_spread *
make_spread(const struct select_member members[], size_t n)
{
    struct select_spread *spread = xzalloc(sizeof *spread
                                           + n * sizeof *members);

    spread->n = n;
    for (size_t i = 0; i < n; i++) {
        spread->members[i] = members[i];
        spread->weighted |= members[i].weight != members[0].weight;
    }
    return spread;
}

/* Shares follow the weights.  A member's death is the same as its removal, and
 * moves only its own slots. */
static void
check_members(size_t n, int max_weight)
{
    struct select_member members[8];
    struct select_spread *all, *fewer;
    double counts[8] = { 0 }, total = 0;

    memset(members, 0, sizeof members);
    for (size_t i = 0; i < n; i++) {
        members[i].name = random_uint32();
        members[i].weight = 10 + random_range(max_weight - 9);
        total += members[i].weight;
    }
    all = make_spread(members, n);
    fewer = make_spread(members, n - 1);

    for (uint32_t slot = 0; slot < SELECT_SPREAD_SLOTS; slot++) {
        size_t first = select_spread_score(all, slot, n);
        size_t second = select_spread_score(fewer, slot, n);

        CHECK(first < n);
        CHECK(first == second || first == n - 1);
        counts[first]++;

        atomic_store(&all->dead[n - 1], true);
        CHECK_EQ(select_spread_pick(all, first, slot), second);
        atomic_store(&all->dead[n - 1], false);
    }
    for (size_t i = 0; i < n; i++) {
        double share = SELECT_SPREAD_SLOTS * members[i].weight / total;

        CHECK(fabs(counts[i] - share) <= 5 * sqrt(share));
    }
    free(all);
    free(fewer);
}

/* An upgrade must not move flows. */
static void
check_known_values(void)
{
    static const struct select_member members[] = {
        { .name = 1, .weight = 100 }, { .name = 77, .weight = 100 },
        { .name = 0xfedcba98, .weight = 100 },
    };
    struct select_spread *spread = make_spread(members, ARRAY_SIZE(members));
    uint32_t hash = 0;

    for (uint32_t slot = 0; slot < SELECT_SPREAD_SLOTS; slot++) {
        hash = mhash_add(hash, select_spread_score(spread, slot, 0) + 1);
    }
    CHECK_EQ(hash, 0xdc85e973);
    free(spread);
}

void
test_spread(void)
{
    for (int i = 0; i < 40; i++) {
        check_members(2 + random_range(7), one_in(2) ? 10 : 50);
    }
    check_known_values();
}
