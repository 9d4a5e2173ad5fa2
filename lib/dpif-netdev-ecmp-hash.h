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

/* The same hashes, for 8 packets at once. */

#define ECMP_HASH_WIDTH 8

/* hash.h has these same conditions for its CRC instructions. */
#if (defined(__SSE4_2__) && defined(__x86_64__)) \
    || (defined(__ARM_FEATURE_CRC32) && defined(__aarch64__))
#define ECMP_STOCK_IS_MURMUR false
#else
#define ECMP_STOCK_IS_MURMUR true
#endif

static inline bool
ecmp_hash_has_vector(uint32_t alg)
{
    return alg == OVS_HASH_ALG_SYM_L4 && ECMP_STOCK_IS_MURMUR;
}

/* These equal mhash_add() and mhash_finish(), element by element. */
static inline ALWAYS_INLINE void
ecmp_murmur_add(ecmp_u32x8 *hash, const ecmp_u32x8 *word)
{
    ecmp_u32x8 x = *word * 0xcc9e2d51;

    x = *hash ^ (x << 15 | x >> 17) * 0x1b873593;
    x = x << 13 | x >> 19;
    *hash = (x << 2) + x + 0xe6546b64;
}

static inline ALWAYS_INLINE void
ecmp_murmur_finish(ecmp_u32x8 *hash)
{
    ecmp_u32x8 x = *hash;

    x = (x ^ x >> 16) * 0x85ebca6b;
    x = (x ^ x >> 13) * 0xc2b2ae35;
    *hash = x ^ x >> 16;
}

/* Stores in '*hash' what ecmp_hash() gives for each of 'keys'.  Requires
 * ecmp_hash_has_vector(). */
static inline ALWAYS_INLINE void
ecmp_hash_vector(const struct ecmp_key *const keys[ECMP_HASH_WIDTH], bool ipv6,
                 uint32_t basis, ecmp_u32x8 *hash)
{
#ifdef WORDS_BIGENDIAN
    enum { PROTO_SHIFT = 16 };
#else
    enum { PROTO_SHIFT = 8 };
#endif
    ecmp_u32x4 rows[ECMP_HASH_WIDTH];
    ecmp_u32x8 f[4], proto, ports, has_ports, with_ports;

    ECMP_UNROLL
    for (int i = 0; i < ECMP_HASH_WIDTH; i++) {
        rows[i] = keys[i]->f.halves[1];
    }
    ecmp_transpose(rows, f);
    proto = f[0] >> PROTO_SHIFT & UINT8_MAX;
    ports = (f[3] ^ f[3] >> 16) & UINT16_MAX;

    *hash = (ecmp_u32x8) { 0 } + basis;
    if (ipv6) {
        ECMP_UNROLL
        for (int i = 0; i < ECMP_HASH_WIDTH; i++) {
            rows[i] = keys[i]->a6.halves[0] ^ keys[i]->a6.halves[1];
        }
        ecmp_transpose(rows, f);
        ECMP_UNROLL
        for (int i = 0; i < 4; i++) {
            ecmp_murmur_add(hash, &f[i]);
        }
    } else {
        f[1] ^= f[2];
        ecmp_murmur_add(hash, &f[1]);
    }
    ecmp_murmur_add(hash, &proto);

    /* A lane is 0 - 1 only where its protocol is equal. */
    has_ports = -((((proto ^ IPPROTO_TCP) - 1) | ((proto ^ IPPROTO_SCTP) - 1))
                  >> 31);
    with_ports = *hash;
    ecmp_murmur_add(&with_ports, &ports);
    *hash = ((with_ports & has_ports) | (*hash & ~has_ports)) ^ basis;
    ecmp_murmur_finish(hash);
}

#endif /* dpif-netdev-ecmp-hash.h */
