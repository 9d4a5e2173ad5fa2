/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The hash action that picks a member of a next-hop map (nexthop/map.h). */

#include <config.h>
#include "fastpath/compile/dp-hash.h"

/* Returns the dp_hash that the next-hop map with 'id' gives a packet. */
uint32_t
fastpath_hash_nexthop(struct dp_packet *packet, const struct fastpath_key *key,
                      const struct fastpath_frame *frame, bool ipv6,
                      uint32_t id)
{
    const struct nexthop_map *map = nexthop_map_find(id);
    uint32_t hash;

    if (!map) {
        return SELECT_PICKED;
    }
    hash = (select_alg_is_fields(map->alg)
            ? fastpath_hash_fields(key, ipv6, map->alg, map->basis)
            : fastpath_hash(packet, key, frame, ipv6, map->alg, map->basis));
    return SELECT_PICKED | nexthop_map_pick(map, hash);
}

/* Returns the dp_hash that 'map' gives 'packet', which has 'flow'. */
uint32_t
fastpath_hash_nexthop_flow(const struct nexthop_map *map,
                           const struct flow *flow,
                           const struct dp_packet *packet)
{
    uint32_t hash = fastpath_hash_from_flow(flow, packet, map->alg,
                                            map->basis);

    return SELECT_PICKED | nexthop_map_pick(map, hash);
}

/* Stores in '*dp_hash' what 'map' would give a packet that has 'flow' by
 * then.  That is 'packet', if it is nonnull.  Returns false if a NIC has a
 * say. */
bool
spillway_nexthop_map_foresee(const struct nexthop_map *map,
                             const struct flow *flow,
                             const struct dp_packet *packet, uint32_t *dp_hash)
{
    if (map->alg != OVS_HASH_ALG_L4) {
        *dp_hash = fastpath_hash_nexthop_flow(map, flow, packet);
    }
    return map->alg != OVS_HASH_ALG_L4;
}
