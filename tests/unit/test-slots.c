/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "test-spillway.h"

#include "check.h"
#include "hash.h"
#include "nexthop/slots.h"

#define MAX_BUCKETS 300

/* Stores the id that each slot gets. */
static void
deal(const struct select_bucket buckets[], size_t n,
     uint32_t ids[SELECT_N_SLOTS])
{
    select_deal_slots(buckets, n, ids);
    for (size_t i = 0; i < SELECT_N_SLOTS; i++) {
        CHECK(ids[i] < n);
        ids[i] = buckets[ids[i]].id;
    }
}

static size_t
count(const uint32_t ids[SELECT_N_SLOTS], uint32_t id)
{
    size_t n = 0;

    for (size_t i = 0; i < SELECT_N_SLOTS; i++) {
        n += ids[i] == id;
    }
    return n;
}

/* Each bucket gets its share to within a slot, whatever the order. */
static void
check_shares(size_t n)
{
    uint32_t ids[SELECT_N_SLOTS], reversed_ids[SELECT_N_SLOTS];
    struct select_bucket buckets[MAX_BUCKETS], reversed[MAX_BUCKETS];
    int max_weight = one_in(2) ? 4 : UINT16_MAX;
    uint64_t total = 0;

    for (size_t i = 0; i < n; i++) {
        buckets[i].id = random_uint16() * MAX_BUCKETS + i;
        buckets[i].weight = i ? random_range(max_weight) : 1;
        reversed[n - 1 - i] = buckets[i];
        total += buckets[i].weight;
    }
    deal(buckets, n, ids);
    deal(reversed, n, reversed_ids);
    CHECK(!memcmp(ids, reversed_ids, sizeof ids));

    for (size_t i = 0; i < n; i++) {
        uint64_t share = (uint64_t) buckets[i].weight * SELECT_N_SLOTS;

        CHECK(count(ids, buckets[i].id) >= share / total);
        CHECK(count(ids, buckets[i].id) <= DIV_ROUND_UP(share, total));
    }
}

/* Removing any of buckets 0...n-1, or adding it back, moves few slots. */
static void
check_resilience(size_t n)
{
    uint32_t before[SELECT_N_SLOTS], after[SELECT_N_SLOTS];
    struct select_bucket buckets[MAX_BUCKETS];

    for (size_t gone = 0; gone < n; gone++) {
        size_t n_moved = 0;

        for (size_t i = 0; i < n; i++) {
            buckets[i] = (struct select_bucket) { (gone + 1 + i) % n, 100 };
        }
        deal(buckets, n, before);
        deal(buckets, n - 1, after);
        for (size_t i = 0; i < SELECT_N_SLOTS; i++) {
            n_moved += before[i] != after[i];
        }
        CHECK(2 * n_moved <= 3 * count(before, gone));
    }
}

/* An upgrade must not move flows. */
static void
check_known_values(void)
{
    static const struct select_bucket buckets[] = {
        { 0, 1 }, { 1, 1 }, { 7, 3 }, { 1000, 2 }, { 12, 1 }, { 13, 1 },
    };
    uint32_t ids[SELECT_N_SLOTS];
    uint32_t hash = 0;

    deal(buckets, ARRAY_SIZE(buckets), ids);
    for (size_t i = 0; i < SELECT_N_SLOTS; i++) {
        hash = mhash_add(hash, ids[i]);
    }
    CHECK_EQ(hash, 0x5365e62b);
}

void
test_slots(void)
{
    for (int i = 0; i < 100; i++) {
        check_shares(1 + random_range(20));
    }
    check_shares(MAX_BUCKETS);
    for (size_t n = 2; n <= 10; n++) {
        check_resilience(n);
    }
    check_known_values();
}
