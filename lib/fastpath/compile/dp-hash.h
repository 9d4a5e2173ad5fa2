/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_DP_HASH_H
#define FASTPATH_COMPILE_DP_HASH_H 1

/* The datapath's hashes, computed from a 'struct fastpath_key'.
 *
 * Stock's must come out bit for bit the same.  hash.h selects its function
 * from the compiler's target flags, so build-aux/spillway.mk hides from it
 * those that only a variant of the pipeline has.
 *
 * Ours use murmur on every build.  Flows rely on them to stay in place across
 * an upgrade: do not change them. */

#include "fastpath/compile/key.h"
#include "hash.h"
#include "nexthop/fields.h"
#include "nexthop/map.h"
#include "nexthop/select.h"
#include "odp-netlink.h"
#include "ovs/nexthop-hooks.h"

/* To translation a dp_hash of 0 means "none", so ours have this bit. */
#define FASTPATH_HASH_NONZERO 0x80000000u

static inline bool
fastpath_hash_is_ours(uint32_t alg)
{
    return alg >= SPILLWAY_HASH_5TUPLE && alg <= SPILLWAY_HASH_NO_UDP;
}

static inline bool
fastpath_hash_is_known(uint32_t alg)
{
    return (alg == OVS_HASH_ALG_L4 || alg == OVS_HASH_ALG_SYM_L4
            || fastpath_hash_is_ours(alg) || select_alg_is_fields(alg)
            || alg == SPILLWAY_HASH_NEXTHOP);
}

/* Returns the algorithm that reads the packet, for a hash action. */
static inline uint32_t
fastpath_hash_source(uint32_t alg, uint32_t basis)
{
    const struct nexthop_map *map
        = alg == SPILLWAY_HASH_NEXTHOP ? nexthop_map_find(basis) : NULL;

    return map ? map->alg : alg;
}

static inline bool
fastpath_hash_reads_rss(uint32_t alg, uint32_t basis)
{
    return fastpath_hash_source(alg, basis) == OVS_HASH_ALG_L4;
}

static inline bool
fastpath_is_gtpu(const union fastpath_fields *f)
{
    return f->tp_dst == htons(2152) && f->nw_proto == IPPROTO_UDP;
}

/* Returns the TEID in the 'len'-byte UDP datagram at 'udp', or 0 if that does
 * not start with a header of GTP version 1. */
static inline uint32_t
fastpath_gtpu_teid(const uint8_t *udp, size_t len)
{
    uint32_t teid = 0;

    if (len >= UDP_HEADER_LEN + sizeof(struct gtpuhdr)
        && (udp[UDP_HEADER_LEN] & 0xf0) == 0x30) {
        memcpy(&teid, udp + UDP_HEADER_LEN + offsetof(struct gtpuhdr, teid),
               sizeof teid);
    }
    return teid;
}

/* Returns the TEID that SPILLWAY_HASH_TUNNEL takes from a packet, or 0. */
static inline ALWAYS_INLINE uint32_t
fastpath_teid(const struct fastpath_key *key,
              const struct fastpath_frame *frame, bool ipv6)
{
    size_t ofs = ipv6 ? IPV6_HEADER_LEN : IP_HEADER_LEN;

    return (fastpath_is_gtpu(&key->f)
            ? fastpath_gtpu_teid(frame->l3 + ofs, frame->ip_len - ofs) : 0);
}

/* All of our hashes.  They are symmetric, like sym_l4, but take the sum of
 * each pair of fields as well as its XOR, which alone is often constant. */
static inline ALWAYS_INLINE uint32_t
fastpath_hash_flow(const struct fastpath_key *key, bool ipv6, uint32_t alg,
                   uint32_t teid, uint32_t basis)
{
    bool skip = (fastpath_fields_icmp(&key->f)
                 || (alg == SPILLWAY_HASH_NO_UDP
                     && key->f.nw_proto == IPPROTO_UDP));
    uint32_t src_port = skip ? 0 : (OVS_FORCE uint16_t) key->f.tp_src;
    uint32_t dst_port = skip ? 0 : (OVS_FORCE uint16_t) key->f.tp_dst;
    uint32_t hash = basis;

    for (int i = 0; i < (ipv6 ? 4 : 1); i++) {
        uint32_t src = ipv6 ? key->a6.u32[i]
                            : (OVS_FORCE uint32_t) key->f.nw_src;
        uint32_t dst = ipv6 ? key->a6.u32[i + 4]
                            : (OVS_FORCE uint32_t) key->f.nw_dst;

        hash = mhash_add(mhash_add(hash, src ^ dst), src + dst);
    }
    hash = mhash_add(hash,
                     (src_port ^ dst_port) | (src_port + dst_port) << 16);
    hash = mhash_add(hash, teid + key->f.nw_proto);
    return mhash_finish(hash) | FASTPATH_HASH_NONZERO;
}

/* Equals flow_hash_symmetric_l3l4(), without UDP ports. */
static inline ALWAYS_INLINE uint32_t
fastpath_hash_sym_l4(const struct fastpath_key *key, bool ipv6, uint32_t basis)
{
    const union fastpath_fields *f = &key->f;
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
fastpath_hash_5tuple(const struct fastpath_key *key, bool ipv6)
{
    const union fastpath_fields *f = &key->f;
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
        || f->nw_proto == IPPROTO_SCTP || fastpath_fields_icmp(f)) {
        uint32_t ports;

        memcpy(&ports, &f->tp_src, sizeof ports);
        hash = hash_add(hash, ports);
    }
    return hash_finish(hash, 42);
}

/* Returns the RSS hash of 'packet'.  If the device gave none, first stores the
 * one that the stock path would store. */
static inline ALWAYS_INLINE uint32_t
fastpath_hash_rss(struct dp_packet *packet, const struct fastpath_key *key,
                  bool ipv6)
{
    if (!dp_packet_rss_valid(packet)) {
        dp_packet_set_rss_hash(packet, fastpath_hash_5tuple(key, ipv6));
    }
    return dp_packet_get_rss_hash(packet);
}

uint32_t fastpath_hash_fields(const struct fastpath_key *, bool ipv6,
                              uint32_t alg, uint32_t basis);
uint32_t fastpath_hash_nexthop(struct dp_packet *, const struct fastpath_key *,
                               const struct fastpath_frame *, bool ipv6,
                               uint32_t id);

/* Returns the dp_hash that a hash action gives 'packet'. */
static inline ALWAYS_INLINE uint32_t
fastpath_hash(struct dp_packet *packet, const struct fastpath_key *key,
              const struct fastpath_frame *frame, bool ipv6, uint32_t alg,
              uint32_t basis)
{
    if (alg == OVS_HASH_ALG_SYM_L4) {
        return fastpath_hash_sym_l4(key, ipv6, basis);
    } else if (alg == OVS_HASH_ALG_L4) {
        return hash_int(fastpath_hash_rss(packet, key, ipv6), basis);
    } else if (select_alg_is_fields(alg)) {
        return select_fields_pick(alg, fastpath_hash_fields(key, ipv6, alg,
                                                            basis));
    } else if (alg == SPILLWAY_HASH_NEXTHOP) {
        return fastpath_hash_nexthop(packet, key, frame, ipv6, basis);
    }
    return fastpath_hash_flow(
        key, ipv6, alg,
        alg == SPILLWAY_HASH_TUNNEL ? fastpath_teid(key, frame, ipv6) : 0,
        basis);
}

/* For packets that have no 'struct fastpath_key'. */
uint32_t fastpath_hash_slowly(struct dp_packet *, uint32_t alg,
                              uint32_t basis);

#endif /* fastpath/compile/dp-hash.h */
