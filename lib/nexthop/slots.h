/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_SLOTS_H
#define NEXTHOP_SLOTS_H 1

/* Which bucket of a select group each hash value, or "slot", gets. */

#include <stddef.h>
#include <stdint.h>

#include "hash.h"

/* The most that Open vSwitch gives a group.  The number cannot depend on the
 * buckets, since changing it would move every flow. */
#define SELECT_N_SLOTS 256

struct select_bucket {
    uint32_t id;
    uint16_t weight;
};

/* Uses murmur by name, because hash_int() differs from build to build. */
static inline uint32_t
select_slot_score(uint32_t id, uint32_t slot)
{
    return mhash_finish(mhash_add(mhash_add(0, id), slot));
}

void select_deal_slots(const struct select_bucket[], size_t n,
                       uint32_t indexes[SELECT_N_SLOTS]);

#endif /* nexthop/slots.h */
