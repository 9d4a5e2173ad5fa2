/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_VECTOR_H
#define FASTPATH_COMPILE_VECTOR_H 1

/* The fast path's vectors.
 *
 * Its code is written once, in the compiler's portable vector types, and
 * compiled once for each variant of the CPU.  The base variant is what
 * the whole build targets: SSE2 on x86-64, NEON on arm64, and plain integers
 * where there is no vector unit.  Vectors of 32 bytes are passed by address,
 * because their calling convention depends on the instruction set. */

#include <stdbool.h>
#include <stdint.h>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "openvswitch/compiler.h"
#include "util.h"

typedef uint32_t fastpath_u32x4 __attribute__((vector_size(16)));
typedef uint32_t fastpath_u32x8 __attribute__((vector_size(32), aligned(16)));

#define FASTPATH_UNROLL _Pragma("GCC unroll 8")

static inline ALWAYS_INLINE bool
fastpath_is_zero(const fastpath_u32x8 *v)
{
#ifdef __AVX2__
    return _mm256_testz_si256((__m256i) *v, (__m256i) *v);
#else
    const fastpath_u32x4 *halves = (const fastpath_u32x4 *) v;
    union {
        fastpath_u32x4 v;
        uint64_t u64[2];
    } u = { halves[0] | halves[1] };

    return !(u.u64[0] | u.u64[1]);
#endif
}

/* Returns the NH hash, as in UMAC, of the bits of 'words' that are in 'mask':
 * the sum of the products of each pair of words, once 'key' is added. */
static inline ALWAYS_INLINE uint64_t
fastpath_multiply_pairs(const fastpath_u32x8 *words,
                        const fastpath_u32x8 *mask, const uint64_t key[4])
{
    fastpath_u32x8 v;

    memcpy(&v, key, sizeof v);
    v += *words & *mask;
#ifdef __AVX2__
    __m256i four = _mm256_mul_epu32((__m256i) v,
                                    _mm256_srli_epi64((__m256i) v, 32));
    __m128i two = _mm_add_epi64(_mm256_castsi256_si128(four),
                                _mm256_extracti128_si256(four, 1));

    return _mm_add_epi64(two, _mm_unpackhi_epi64(two, two))[0];
#else
    return ((uint64_t) v[0] * v[1] + (uint64_t) v[2] * v[3]
            + (uint64_t) v[4] * v[5] + (uint64_t) v[6] * v[7]);
#endif
}

static inline ALWAYS_INLINE void
fastpath_join(fastpath_u32x4 low, fastpath_u32x4 high, fastpath_u32x8 *v)
{
#ifdef __aarch64__
    /* GCC would do a shuffle that is wider than a register word by word. */
    union {
        fastpath_u32x4 halves[2];
        fastpath_u32x8 v;
    } u = { { low, high } };

    *v = u.v;
#else
    *v = __builtin_shufflevector(low, high, 0, 1, 2, 3, 4, 5, 6, 7);
#endif
}

/* Makes element 'i' of 'columns[j]' equal to element 'j' of 'rows[i]'. */
static inline ALWAYS_INLINE void
fastpath_transpose(const fastpath_u32x4 rows[8], fastpath_u32x8 columns[4])
{
    fastpath_u32x4 out[2][4];

    FASTPATH_UNROLL
    for (size_t i = 0; i < 2; i++) {
        const fastpath_u32x4 *r = &rows[4 * i];
        fastpath_u32x4 a = __builtin_shufflevector(r[0], r[1], 0, 4, 1, 5);
        fastpath_u32x4 b = __builtin_shufflevector(r[0], r[1], 2, 6, 3, 7);
        fastpath_u32x4 c = __builtin_shufflevector(r[2], r[3], 0, 4, 1, 5);
        fastpath_u32x4 d = __builtin_shufflevector(r[2], r[3], 2, 6, 3, 7);

        out[i][0] = __builtin_shufflevector(a, c, 0, 1, 4, 5);
        out[i][1] = __builtin_shufflevector(a, c, 2, 3, 6, 7);
        out[i][2] = __builtin_shufflevector(b, d, 0, 1, 4, 5);
        out[i][3] = __builtin_shufflevector(b, d, 2, 3, 6, 7);
    }
    FASTPATH_UNROLL
    for (size_t j = 0; j < 4; j++) {
        fastpath_join(out[0][j], out[1][j], &columns[j]);
    }
}

#endif /* fastpath/compile/vector.h */
