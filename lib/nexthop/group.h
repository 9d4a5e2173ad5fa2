/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_GROUP_H
#define NEXTHOP_GROUP_H 1

/* A set of next hops, and which of them each hash value gets.
 *
 * All routes with the same next hops share one "next-hop group", whose
 * "members" are in the order of their names.  Each pair of a slot and a name
 * has a fixed, random-looking score, and a slot goes to the best member that
 * is not dead.  So a member that comes, goes or dies moves no slot between the
 * others, and nothing depends on what came before.  Running switches rely on
 * the scores across restarts and upgrades: do not change them.
 *
 * A failure only sets a flag, so its cost does not depend on the routes.  A
 * packet whose member is dead has the others scored there and then.
 *
 *
 * Thread-safety
 * =============
 *
 * Only the flags change, under the registry's mutex.  A reader may see any
 * mixture of old and new ones, and each gives some member. */

#include "nexthop/health.h"
#include "nexthop/registry.h"
#include "ovs-atomic.h"

/* Enough that each of 8 members is within 10% of its share, by five standard
 * deviations. */
#define NEXTHOP_GROUP_SLOTS 16384

#define SELECT_MAX_MEMBERS 256

/* Equal members have equal bytes. */
struct select_member {
    uint32_t name;
    uint32_t weight;
    uint32_t unresolved;        /* 0, or its id in nexthop/silence.h. */
    struct select_ports ports;
};

struct nexthop_group {
    /* Each slot's member while none is dead.  If this is null, the select
     * group's own slots say that. */
    uint8_t *slots;
    atomic_uint8_t dead[SELECT_MAX_MEMBERS];

    struct select_entry entry;
    struct ovs_refcount refs;
    bool reroutes;              /* If false, no member is ever dead. */
    bool weighted;              /* Not all weights are the same. */
    size_t n;
    struct select_member members[];
};

const struct nexthop_group *nexthop_group_get(const struct select_member[],
                                              size_t n, bool has_slots,
                                              bool reroutes,
                                              struct recirc_refs *);
const struct nexthop_group *nexthop_group_find(uint32_t id);
const struct nexthop_group *nexthop_group_ref(const struct nexthop_group *);
void nexthop_group_unref(const struct nexthop_group *);
size_t nexthop_group_score(const struct nexthop_group *, uint32_t hash,
                           size_t fallback);

void nexthop_groups_update(void);
void nexthop_groups_sweep(void);
size_t nexthop_groups_count(void);

/* Odd while flags are changing, and different afterwards. */
extern atomic_uint nexthop_groups_epoch;

static inline ALWAYS_INLINE bool
nexthop_group_is_dead(const struct nexthop_group *nhg, size_t member)
{
    uint8_t dead;

    atomic_read_relaxed(CONST_CAST(atomic_uint8_t *, &nhg->dead[member]),
                        &dead);
    return dead;
}

/* Returns the member for 'hash', to which the select group's own slots give
 * 'member'.  'nhg' may be null. */
static inline ALWAYS_INLINE size_t
nexthop_group_pick(const struct nexthop_group *nhg, size_t member,
                   uint32_t hash)
{
    if (nhg) {
        if (nhg->slots) {
            member = nhg->slots[hash % NEXTHOP_GROUP_SLOTS];
        }
        if (OVS_UNLIKELY(nexthop_group_is_dead(nhg, member))) {
            member = nexthop_group_score(nhg, hash, member);
        }
    }
    return member;
}

#endif /* nexthop/group.h */
