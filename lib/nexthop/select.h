/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_SELECT_H
#define NEXTHOP_SELECT_H 1

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "hash.h"

/* The values of other_config:ecmp-hash. */
enum select_hash {
    SELECT_HASH_STOCK,
    SELECT_HASH_5TUPLE,
    SELECT_HASH_TUNNEL,
};

/* The algorithms of our hash actions, far above the OVS_HASH_ALG_* of any
 * version. */
enum {
    SPILLWAY_HASH_5TUPLE = 0x100,
    SPILLWAY_HASH_TUNNEL,
    SPILLWAY_HASH_NO_UDP,       /* The fields of stock's sym_l4. */
};

struct select_settings {
    enum select_hash hash;
    uint32_t seed;
    bool resilient;
    bool reroute;
    bool fast;                  /* The fast path is on. */
};

struct select_settings select_settings(const char *datapath_type);
void select_allow_extra_depth(void);

/* For the main thread. */
void spillway_select_configure(const struct select_settings *);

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

#endif /* nexthop/select.h */
