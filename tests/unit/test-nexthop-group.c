/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "test-spillway.h"

#include <math.h>

#include "check.h"
#include "hash.h"
#include "nexthop/group.h"
#include "util.h"

static struct nexthop_group *
make_nexthop_group(const struct select_member members[], size_t n)
{
    struct nexthop_group *nhg = xzalloc(sizeof *nhg
                                        + n * sizeof *members);

    nhg->n = n;
    for (size_t i = 0; i < n; i++) {
        nhg->members[i] = members[i];
        nhg->weighted |= members[i].weight != members[0].weight;
    }
    return nhg;
}

/* Shares follow the weights.  A member's death is the same as its removal, and
 * moves only its own slots. */
static void
check_members(size_t n, int max_weight)
{
    struct select_member members[8];
    struct nexthop_group *all, *fewer;
    double counts[8] = { 0 }, total = 0;

    memset(members, 0, sizeof members);
    for (size_t i = 0; i < n; i++) {
        members[i].name = random_uint32();
        members[i].weight = 10 + random_range(max_weight - 9);
        total += members[i].weight;
    }
    all = make_nexthop_group(members, n);
    fewer = make_nexthop_group(members, n - 1);

    for (uint32_t slot = 0; slot < NEXTHOP_GROUP_SLOTS; slot++) {
        size_t first = nexthop_group_score(all, slot, n);
        size_t second = nexthop_group_score(fewer, slot, n);

        CHECK(first < n);
        CHECK(first == second || first == n - 1);
        counts[first]++;

        atomic_store(&all->dead[n - 1], true);
        CHECK_EQ(nexthop_group_pick(all, first, slot), second);
        atomic_store(&all->dead[n - 1], false);
    }
    for (size_t i = 0; i < n; i++) {
        double share = NEXTHOP_GROUP_SLOTS * members[i].weight / total;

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
    struct nexthop_group *nhg =
        make_nexthop_group(members, ARRAY_SIZE(members));
    uint32_t hash = 0;

    for (uint32_t slot = 0; slot < NEXTHOP_GROUP_SLOTS; slot++) {
        hash = mhash_add(hash, nexthop_group_score(nhg, slot, 0) + 1);
    }
    CHECK_EQ(hash, 0xdc85e973);
    free(nhg);
}

void
test_nexthop_group(void)
{
    for (int i = 0; i < 40; i++) {
        check_members(2 + random_range(7), one_in(2) ? 10 : 50);
    }
    check_known_values();
}
