/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_MAP_H
#define NEXTHOP_MAP_H 1

/* Select groups whose bucket depends on where the buckets lead.
 *
 * Translation follows each bucket of such a group (nexthop/inside-probe.h),
 * and makes a next-hop group (nexthop/group.h) of the next hops that it finds.
 * It then recirculates after a hash action that picks one of them, and so
 * takes account of the links as they are when the packet comes.
 * nexthop/inline.c usually makes one select action of all that.
 *
 * A "next-hop map" ties the select group to its next-hop group: it says how to
 * hash, and which bucket each member is.  It never changes.  The hash action
 * names it by its id, and the recirculation has a copy. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct group_dpif;

struct nexthop_map {
    uint16_t kind;
    uint16_t n_members;
    uint32_t nhg;               /* The id of its next-hop group. */
    uint32_t alg, basis;        /* Of the hash that it starts from. */
    uint32_t n_slots;           /* A power of 2, from 4 to SELECT_N_SLOTS. */

    /* The member of each of the select group's own slots follows these. */
    uint32_t bucket_ids[];
};

bool nexthop_group_goes_by_address(struct group_dpif *);

bool nexthop_map_equals(const struct nexthop_map *,
                        const struct nexthop_map *);
const struct nexthop_map *nexthop_map_find(uint32_t id);
size_t nexthop_map_pick(const struct nexthop_map *, uint32_t hash);

static inline size_t
nexthop_map_size(const struct nexthop_map *map)
{
    return (sizeof *map + map->n_members * sizeof *map->bucket_ids
            + map->n_slots);
}

static inline const uint8_t *
nexthop_map_slots(const struct nexthop_map *map)
{
    return (const uint8_t *) &map->bucket_ids[map->n_members];
}

#endif /* nexthop/map.h */
