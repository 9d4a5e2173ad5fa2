/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_DP_HASH8_H
#define FASTPATH_COMPILE_DP_HASH8_H 1

/* The hashes of fastpath/compile/dp-hash.h, for 8 packets at once. */

#include "fastpath/compile/dp-hash.h"

#define FASTPATH_HASH_WIDTH 8

/* hash.h has these same conditions for its CRC instructions.  A variant of
 * the pipeline is told, since its own macros are not those that hash.h saw. */
#ifndef FASTPATH_STOCK_IS_MURMUR
#if (defined(__SSE4_2__) && defined(__x86_64__)) \
    || (defined(__ARM_FEATURE_CRC32) && defined(__aarch64__))
#define FASTPATH_STOCK_IS_MURMUR false
#else
#define FASTPATH_STOCK_IS_MURMUR true
#endif
#endif

static inline bool
fastpath_hash_has_vector(uint32_t alg)
{
    return ((alg == OVS_HASH_ALG_SYM_L4 && FASTPATH_STOCK_IS_MURMUR)
            || fastpath_hash_is_ours(alg));
}

/* These equal mhash_add() and mhash_finish(), element by element. */
static inline ALWAYS_INLINE void
fastpath_murmur_add(fastpath_u32x8 *hash, const fastpath_u32x8 *word)
{
    fastpath_u32x8 x = *word * 0xcc9e2d51;

    x = *hash ^ (x << 15 | x >> 17) * 0x1b873593;
    x = x << 13 | x >> 19;
    *hash = (x << 2) + x + 0xe6546b64;
}

static inline ALWAYS_INLINE void
fastpath_murmur_finish(fastpath_u32x8 *hash)
{
    fastpath_u32x8 x = *hash;

    x = (x ^ x >> 16) * 0x85ebca6b;
    x = (x ^ x >> 13) * 0xc2b2ae35;
    *hash = x ^ x >> 16;
}

/* Stores in 'columns' the four words at offset 'ofs' in each of 'keys'. */
static inline ALWAYS_INLINE void
fastpath_gather(const struct fastpath_key *const keys[FASTPATH_HASH_WIDTH],
                size_t ofs, fastpath_u32x8 columns[4])
{
    fastpath_u32x4 rows[FASTPATH_HASH_WIDTH];

    FASTPATH_UNROLL
    for (int i = 0; i < FASTPATH_HASH_WIDTH; i++) {
        memcpy(&rows[i], (const char *) keys[i] + ofs, sizeof rows[i]);
    }
    fastpath_transpose(rows, columns);
}

/* Stores in '*hash' what fastpath_hash() gives for each of 'keys', whose TEIDs
 * are 'teids', which must be zeros except for SPILLWAY_HASH_TUNNEL.  Requires
 * fastpath_hash_has_vector(). */
static inline ALWAYS_INLINE void
fastpath_hash_vector(
    const struct fastpath_key *const keys[FASTPATH_HASH_WIDTH],
    const fastpath_u32x8 *teids, bool ipv6, uint32_t alg, uint32_t basis,
    fastpath_u32x8 *hash)
{
#ifdef WORDS_BIGENDIAN
    enum { PROTO_SHIFT = 16 };
#else
    enum { PROTO_SHIFT = 8 };
#endif
    fastpath_u32x8 src[4] = { { 0 } }, dst[4] = { { 0 } };
    fastpath_u32x8 f[4], proto, ports, word;
    bool ours = fastpath_hash_is_ours(alg);
    int n_words = ipv6 ? 4 : 1;

    fastpath_gather(keys, offsetof(struct fastpath_key, f.nw_ttl), f);
    proto = f[0] >> PROTO_SHIFT & UINT8_MAX;
    ports = (f[3] ^ f[3] >> 16) & UINT16_MAX;
    if (ipv6) {
        fastpath_gather(keys, offsetof(struct fastpath_key, a6.src), src);
        fastpath_gather(keys, offsetof(struct fastpath_key, a6.dst), dst);
    } else {
        src[0] = f[1];
        dst[0] = f[2];
    }

    *hash = (fastpath_u32x8) { 0 } + basis;
    FASTPATH_UNROLL
    for (int i = 0; i < n_words; i++) {
        word = src[i] ^ dst[i];
        fastpath_murmur_add(hash, &word);
        if (ours) {
            word = src[i] + dst[i];
            fastpath_murmur_add(hash, &word);
        }
    }

    /* 1 less than a byte has its top bit set only if the byte is 0. */
    if (ours) {
        word = ports | (f[3] + (f[3] >> 16)) << 16;
        word &= ((((proto ^ IPPROTO_ICMP) - 1)
                  | ((proto ^ IPPROTO_ICMPV6) - 1)) >> 31) - 1;
        if (alg == SPILLWAY_HASH_NO_UDP) {
            word &= (((proto ^ IPPROTO_UDP) - 1) >> 31) - 1;
        }
        fastpath_murmur_add(hash, &word);
        word = *teids + proto;
        fastpath_murmur_add(hash, &word);
        fastpath_murmur_finish(hash);
        *hash |= FASTPATH_HASH_NONZERO;
    } else {
        fastpath_u32x8 has_ports = -((((proto ^ IPPROTO_TCP) - 1)
                                      | ((proto ^ IPPROTO_SCTP) - 1)) >> 31);

        fastpath_murmur_add(hash, &proto);
        word = *hash;
        fastpath_murmur_add(&word, &ports);
        *hash = ((word & has_ports) | (*hash & ~has_ports)) ^ basis;
        fastpath_murmur_finish(hash);
    }
}

#endif /* fastpath/compile/dp-hash8.h */
