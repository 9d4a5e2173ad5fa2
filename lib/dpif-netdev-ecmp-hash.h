/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef DPIF_NETDEV_ECMP_HASH_H
#define DPIF_NETDEV_ECMP_HASH_H 1

/* The datapath's hashes, computed from a 'struct ecmp_key'.
 *
 * These must equal the stock ones bit for bit.  hash.h selects its function
 * from the compiler's target flags, so no Spillway file may be built with
 * flags that the rest of Open vSwitch lacks.  Use target attributes. */

#include "dpif-netdev-ecmp-key.h"
#include "hash.h"
#include "odp-netlink.h"

static inline bool
ecmp_hash_is_known(uint32_t alg)
{
    return alg == OVS_HASH_ALG_L4 || alg == OVS_HASH_ALG_SYM_L4;
}

/* Equals flow_hash_symmetric_l3l4(), without UDP ports. */
static inline ALWAYS_INLINE uint32_t
ecmp_hash_sym_l4(const struct ecmp_key *key, bool ipv6, uint32_t basis)
{
    const union ecmp_fields *f = &key->f;
    uint32_t hash = basis;

    if (ipv6) {
        hash = hash_add64(hash, key->a6.u64[0] ^ key->a6.u64[2]);
        hash = hash_add64(hash, key->a6.u64[1] ^ key->a6.u64[3]);
    } else {
        hash = hash_add(hash, (OVS_FORCE uint32_t) (f->nw_src ^ f->nw_dst));
    }
    hash = hash_add(hash, f->nw_proto);
    if (f->nw_proto == IPPROTO_TCP || f->nw_proto == IPPROTO_SCTP) {
        hash = hash_add(hash, (OVS_FORCE uint16_t) (f->tp_src ^ f->tp_dst));
    }
    return hash_finish(hash, basis);
}

/* Equals miniflow_hash_5tuple() with a basis of 0. */
static inline ALWAYS_INLINE uint32_t
ecmp_hash_5tuple(const struct ecmp_key *key, bool ipv6)
{
    const union ecmp_fields *f = &key->f;
    uint32_t hash = 0;

    if (ipv6) {
        for (size_t i = 0; i < ARRAY_SIZE(key->a6.u64); i++) {
            hash = hash_add64(hash, key->a6.u64[i]);
        }
    } else {
        hash = hash_add(hash, (OVS_FORCE uint32_t) f->nw_src);
        hash = hash_add(hash, (OVS_FORCE uint32_t) f->nw_dst);
    }
    hash = hash_add(hash, f->nw_proto);
    if (f->nw_proto == IPPROTO_TCP || f->nw_proto == IPPROTO_UDP
        || f->nw_proto == IPPROTO_SCTP) {
        uint32_t ports;

        memcpy(&ports, &f->tp_src, sizeof ports);
        hash = hash_add(hash, ports);
    }
    return hash_finish(hash, 42);
}

/* Returns the RSS hash of 'packet'.  If the device gave none, first stores the
 * one that the stock path would store. */
static inline ALWAYS_INLINE uint32_t
ecmp_hash_rss(struct dp_packet *packet, const struct ecmp_key *key, bool ipv6)
{
    if (!dp_packet_rss_valid(packet)) {
        dp_packet_set_rss_hash(packet, ecmp_hash_5tuple(key, ipv6));
    }
    return dp_packet_get_rss_hash(packet);
}

/* Returns the dp_hash that a hash action gives 'packet'. */
static inline ALWAYS_INLINE uint32_t
ecmp_hash(struct dp_packet *packet, const struct ecmp_key *key, bool ipv6,
          uint32_t alg, uint32_t basis)
{
    return (alg == OVS_HASH_ALG_SYM_L4
            ? ecmp_hash_sym_l4(key, ipv6, basis)
            : hash_int(ecmp_hash_rss(packet, key, ipv6), basis));
}

#endif /* dpif-netdev-ecmp-hash.h */
