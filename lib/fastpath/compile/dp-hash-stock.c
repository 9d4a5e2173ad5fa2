/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Runs and names our hash actions for the stock path. */

#include <config.h>
#include "fastpath/compile/dp-hash.h"

#include "flow.h"

/* Like fastpath_hash(), but takes any packet. */
uint32_t
fastpath_hash_slowly(struct dp_packet *packet, uint32_t alg, uint32_t basis)
{
    struct flow flow;
    uint32_t hash;

    flow_extract(packet, &flow);
    if (alg == SPILLWAY_HASH_NEXTHOP) {
        const struct nexthop_map *map = nexthop_map_find(basis);

        return (map ? fastpath_hash_nexthop_flow(map, &flow, packet)
                : SELECT_PICKED);
    }
    hash = fastpath_hash_from_flow(&flow, packet, alg, basis);
    return select_alg_is_fields(alg) ? select_fields_pick(alg, hash) : hash;
}

/* Runs a hash action on 'batch' and returns true, or returns false to leave it
 * to stock.  This takes over sym_l4 because stock parses each packet in full
 * for it. */
bool
spillway_execute_hash(struct dp_packet_batch *batch, uint32_t alg,
                      uint32_t basis)
{
    struct dp_packet *packet;

    if (alg == OVS_HASH_ALG_L4 || !fastpath_hash_is_known(alg)) {
        return false;
    }

    DP_PACKET_BATCH_FOR_EACH (i, packet, batch) {
        struct fastpath_frame frame;
        struct fastpath_key key;

        if (OVS_LIKELY(fastpath_parse(packet, &key, &frame) == FASTPATH_HIT)) {
            packet->md.dp_hash = fastpath_hash(packet, &key, &frame,
                                               frame.ipv6, alg, basis);
        } else {
            packet->md.dp_hash = fastpath_hash_slowly(packet, alg, basis);
        }
    }
    return true;
}

/* Returns the name of 'alg' in datapath actions, if it is one of ours. */
const char *
spillway_hash_name(uint32_t alg)
{
    return (alg == SPILLWAY_HASH_5TUPLE ? "5-tuple"
            : alg == SPILLWAY_HASH_TUNNEL ? "tunnel"
            : alg == SPILLWAY_HASH_NO_UDP ? "no-udp-ports"
            : alg == SPILLWAY_HASH_NEXTHOP ? "next-hop"
            : select_alg_is_fields(alg) ? "fields" : NULL);
}
