/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef TEST_SPILLWAY_H
#define TEST_SPILLWAY_H 1

#include <stdbool.h>

#include "random.h"

/* Each returns only if it passes. */
void test_cost(void);
void test_fastpath(void);
void test_trie(void);
void test_hash(void);
void test_lane(void);
void test_pci(void);
void test_ring(void);
void test_slots(void);
void test_nexthop_group(void);
void test_table(void);
void test_races(void);
void test_events(void);
void test_ftp(void);
void test_upcall_lock(void);

static inline bool
one_in(int n)
{
    return !random_range(n);
}

#endif /* test-spillway.h */
