/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_MAP_H
#define NEXTHOP_MAP_H 1

/* Select groups whose bucket depends on where the buckets lead.
 *
 * Translation looks down each bucket of such a group (ovs/inside-probe.h), and
 * what it finds makes a next-hop group (nexthop/group.h).  It then
 * recirculates after a hash action that picks a member of that next-hop group,
 * and so takes account of the links as they are when the packet comes.
 * nexthop/inline.c usually makes one select action of all that.
 *
 * A "next-hop map" is what else that hash action needs.  It never changes.
 * The recirculation has a copy, to tell which bucket a member is. */

#include <stddef.h>
#include <stdint.h>

struct nexthop_map {
    uint16_t kind;
    uint16_t n_members;
    uint32_t nhg;               /* An id. */
    uint32_t alg, basis;        /* Of the hash that it starts from. */
    uint32_t n_slots;           /* A power of 2, from 4 to SELECT_N_SLOTS. */

    /* The member of each of the group's own slots follows these. */
    uint32_t bucket_ids[];
};

const struct nexthop_map *nexthop_map_find(uint32_t id);
size_t nexthop_map_pick(const struct nexthop_map *, uint32_t hash);

static inline const uint8_t *
nexthop_map_slots(const struct nexthop_map *map)
{
    return (const uint8_t *) &map->bucket_ids[map->n_members];
}

#endif /* nexthop/map.h */
