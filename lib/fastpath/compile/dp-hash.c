/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The hashes that are not inlined. */

#include <config.h>
#include "fastpath/compile/dp-hash.h"

#include "fragments/whole.h"
#include "flow.h"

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
uint32_t
fastpath_hash_from_flow(const struct flow *flow,
                        const struct dp_packet *packet,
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
