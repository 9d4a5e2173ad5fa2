/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The hashes that are not inlined, and those that the stock path runs. */

#include <config.h>
#include "fastpath/compile/dp-hash.h"

#include "fragments/whole.h"
#include "flow.h"
#include "ovs/spillway-hooks.h"

/* Returns the hash of the fields that 'alg', from nexthop/fields.h, names. */
uint32_t
fastpath_hash_fields(const struct fastpath_key *key, bool ipv6, uint32_t alg,
                     uint32_t basis)
{
    const union fastpath_fields *f = &key->f;
    size_t ip_size = ipv6 ? sizeof key->a6.src : sizeof f->nw_src;
    const struct {
        uint32_t bit;
        const void *value;
        size_t size;
    } fields[] = {
        { SELECT_ETH_SRC, &f->dl_src, sizeof f->dl_src },
        { SELECT_ETH_DST, &f->dl_dst, sizeof f->dl_dst },
        { SELECT_IP_SRC, ipv6 ? (const void *) &key->a6.src : &f->nw_src,
          ip_size },
        { SELECT_IP_DST, ipv6 ? (const void *) &key->a6.dst : &f->nw_dst,
          ip_size },
        { SELECT_IP_PROTO, &f->nw_proto, sizeof f->nw_proto },
        { SELECT_TP_SRC, &f->tp_src, sizeof f->tp_src },
        { SELECT_TP_DST, &f->tp_dst, sizeof f->tp_dst },
    };

    for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
        if (alg & fields[i].bit) {
            basis = hash_bytes(fields[i].value, fields[i].size, basis);
        }
    }
    return basis;
}

/* Returns the hash of 'flow' by 'alg', which is not that of a next-hop map.
 * Only a TEID or an RSS hash comes from 'packet', which may otherwise be
 * null. */
static uint32_t
hash_flow(const struct flow *flow, const struct dp_packet *packet,
          uint32_t alg, uint32_t basis)
{
    bool ipv6 = flow->dl_type == htons(ETH_TYPE_IPV6);
    struct fastpath_key key;
    uint32_t teid = 0;

    if (alg == OVS_HASH_ALG_L4) {
        return (dp_packet_rss_valid(packet)
                ? hash_int(dp_packet_get_rss_hash(packet), basis)
                : flow_hash_5tuple(flow, basis));
    } else if (alg == OVS_HASH_ALG_SYM_L4) {
        return flow_hash_symmetric_l3l4(flow, basis, false);
    } else if (!is_ip_any(flow)) {
        return flow_hash_symmetric_l2(flow, basis) | FASTPATH_HASH_NONZERO;
    }

    fastpath_key_from_flow(&key, flow, ipv6);
    if (select_alg_is_fields(alg)) {
        return fastpath_hash_fields(&key, ipv6, alg, basis);
    } else if (flow->nw_frag & FLOW_NW_FRAG_ANY) {
        /* Later IPv6 fragments do not even show the protocol. */
        key.f.nw_proto = 0;
    }
    if (key.f.nw_proto != IPPROTO_TCP && key.f.nw_proto != IPPROTO_UDP
        && key.f.nw_proto != IPPROTO_SCTP) {
        key.f.tp_src = key.f.tp_dst = 0;
    }
    if (alg == SPILLWAY_HASH_TUNNEL && fastpath_is_gtpu(&key.f) && packet
        && !whole_is_running()) {
        teid = fastpath_gtpu_teid(dp_packet_l4(packet),
                                  dp_packet_l4_size(packet));
    }
    return fastpath_hash_flow(&key, ipv6, alg, teid, basis);
}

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
static uint32_t
pick_for_flow(const struct nexthop_map *map, const struct flow *flow,
              const struct dp_packet *packet)
{
    uint32_t hash = hash_flow(flow, packet, map->alg, map->basis);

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
        *dp_hash = pick_for_flow(map, flow, packet);
    }
    return map->alg != OVS_HASH_ALG_L4;
}

/* Like fastpath_hash(), but takes any packet. */
uint32_t
fastpath_hash_slowly(struct dp_packet *packet, uint32_t alg, uint32_t basis)
{
    struct flow flow;
    uint32_t hash;

    flow_extract(packet, &flow);
    if (alg == SPILLWAY_HASH_NEXTHOP) {
        const struct nexthop_map *map = nexthop_map_find(basis);

        return map ? pick_for_flow(map, &flow, packet) : SELECT_PICKED;
    }
    hash = hash_flow(&flow, packet, alg, basis);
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

    spillway_batch_complete_hidden(batch);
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
