/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The hash actions that are not inlined, and those of the stock path. */

#include <config.h>
#include "fastpath/dp-hash.h"

#include "flow.h"
#include "ovs/spillway-hooks.h"

/* Returns the dp_hash that 'alg', from select/fields.h, gives 'key'. */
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
    return select_fields_pick(alg, basis);
}

/* Like fastpath_hash() for all but OVS_HASH_ALG_L4, but takes any packet. */
uint32_t
fastpath_hash_slowly(struct dp_packet *packet, uint32_t alg, uint32_t basis)
{
    struct fastpath_key key;
    uint32_t teid = 0;
    struct flow flow;

    flow_extract(packet, &flow);
    if (alg == OVS_HASH_ALG_SYM_L4) {
        return flow_hash_symmetric_l3l4(&flow, basis, false);
    } else if (!is_ip_any(&flow)) {
        return flow_hash_symmetric_l2(&flow, basis) | FASTPATH_HASH_NONZERO;
    }

    fastpath_key_from_flow(&key, &flow, flow.dl_type == htons(ETH_TYPE_IPV6));
    if (select_alg_is_fields(alg)) {
        return fastpath_hash_fields(&key, flow.dl_type == htons(ETH_TYPE_IPV6),
                                    alg, basis);
    } else if (flow.nw_frag & FLOW_NW_FRAG_ANY) {
        /* Later IPv6 fragments do not even show the protocol. */
        key.f.nw_proto = 0;
    }
    if (key.f.nw_proto != IPPROTO_TCP && key.f.nw_proto != IPPROTO_UDP
        && key.f.nw_proto != IPPROTO_SCTP) {
        key.f.tp_src = key.f.tp_dst = 0;
    }
    if (alg == SPILLWAY_HASH_TUNNEL && fastpath_is_gtpu(&key.f)) {
        teid = fastpath_gtpu_teid(dp_packet_l4(packet),
                                  dp_packet_l4_size(packet));
    }
    return fastpath_hash_flow(&key, flow.dl_type == htons(ETH_TYPE_IPV6), teid,
                              basis);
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
            : select_alg_is_fields(alg) ? "fields" : NULL);
}
