/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_DP_HASH8_H
#define FASTPATH_DP_HASH8_H 1

/* The hashes of fastpath/dp-hash.h, for 8 packets at once. */

#include "fastpath/dp-hash.h"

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
    return ((alg == OVS_HASH_ALG_SYM_L4 && ECMP_STOCK_IS_MURMUR)
            || ecmp_hash_is_ours(alg));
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

/* Stores in 'columns' the four words at offset 'ofs' in each of 'keys'. */
static inline ALWAYS_INLINE void
ecmp_gather(const struct ecmp_key *const keys[ECMP_HASH_WIDTH], size_t ofs,
            ecmp_u32x8 columns[4])
{
    ecmp_u32x4 rows[ECMP_HASH_WIDTH];

    ECMP_UNROLL
    for (int i = 0; i < ECMP_HASH_WIDTH; i++) {
        memcpy(&rows[i], (const char *) keys[i] + ofs, sizeof rows[i]);
    }
    ecmp_transpose(rows, columns);
}

/* Stores in '*hash' what ecmp_hash() gives for each of 'keys', whose TEIDs are
 * 'teids', which must be zeros except for SPILLWAY_HASH_TUNNEL.  Requires
 * ecmp_hash_has_vector(). */
static inline ALWAYS_INLINE void
ecmp_hash_vector(const struct ecmp_key *const keys[ECMP_HASH_WIDTH],
                 const ecmp_u32x8 *teids, bool ipv6, uint32_t alg,
                 uint32_t basis, ecmp_u32x8 *hash)
{
#ifdef WORDS_BIGENDIAN
    enum { PROTO_SHIFT = 16 };
#else
    enum { PROTO_SHIFT = 8 };
#endif
    ecmp_u32x8 f[4], src[4], dst[4], proto, ports, word;
    bool ours = ecmp_hash_is_ours(alg);
    int n_words = ipv6 ? 4 : 1;

    ecmp_gather(keys, offsetof(struct ecmp_key, f.nw_ttl), f);
    proto = f[0] >> PROTO_SHIFT & UINT8_MAX;
    ports = (f[3] ^ f[3] >> 16) & UINT16_MAX;
    if (ipv6) {
        ecmp_gather(keys, offsetof(struct ecmp_key, a6.src), src);
        ecmp_gather(keys, offsetof(struct ecmp_key, a6.dst), dst);
    } else {
        src[0] = f[1];
        dst[0] = f[2];
    }

    *hash = (ecmp_u32x8) { 0 } + basis;
    ECMP_UNROLL
    for (int i = 0; i < n_words; i++) {
        word = src[i] ^ dst[i];
        ecmp_murmur_add(hash, &word);
        if (ours) {
            word = src[i] + dst[i];
            ecmp_murmur_add(hash, &word);
        }
    }

    if (ours) {
        word = ports | (f[3] + (f[3] >> 16)) << 16;
        ecmp_murmur_add(hash, &word);
        word = *teids + proto;
        ecmp_murmur_add(hash, &word);
        ecmp_murmur_finish(hash);
        *hash |= ECMP_HASH_NONZERO;
    } else {
        /* 1 less than a byte has its top bit set only if the byte is 0. */
        ecmp_u32x8 has_ports = -((((proto ^ IPPROTO_TCP) - 1)
                                  | ((proto ^ IPPROTO_SCTP) - 1)) >> 31);

        ecmp_murmur_add(hash, &proto);
        word = *hash;
        ecmp_murmur_add(&word, &ports);
        *hash = ((word & has_ports) | (*hash & ~has_ports)) ^ basis;
        ecmp_murmur_finish(hash);
    }
}

#endif /* fastpath/dp-hash8.h */
