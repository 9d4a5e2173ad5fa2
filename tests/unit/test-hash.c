/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "test-spillway.h"

#include "check.h"
#include "fastpath/compile/dp-hash8.h"

#define N_ROUNDS 5000

struct sample {
    struct fastpath_key keys[FASTPATH_HASH_WIDTH];
    fastpath_u32x8 teids;
    bool ipv6;
    uint32_t alg, basis;
};

static inline ALWAYS_INLINE void
check_vectors(const struct sample *s)
{
    const struct fastpath_key *keys[FASTPATH_HASH_WIDTH];
    fastpath_u32x8 hashes, one_bit = { 0 };

    for (int i = 0; i < FASTPATH_HASH_WIDTH; i++) {
        keys[i] = &s->keys[i];
    }
    fastpath_hash_vector(keys, &s->teids, s->ipv6, s->alg, s->basis, &hashes);
    for (int i = 0; i < FASTPATH_HASH_WIDTH; i++) {
        CHECK_EQ(hashes[i],
                 fastpath_hash_is_ours(s->alg)
                 ? fastpath_hash_flow(keys[i], s->ipv6, s->alg, s->teids[i],
                                      s->basis)
                 : fastpath_hash_sym_l4(keys[i], s->ipv6, s->basis));
    }

    CHECK(fastpath_is_zero(&one_bit));
    one_bit[random_range(FASTPATH_HASH_WIDTH)] = 1u << random_range(32);
    CHECK(!fastpath_is_zero(&one_bit));
}

#ifdef __x86_64__
static __attribute__((target("avx2"))) void
check_vectors_avx2(const struct sample *s)
{
    check_vectors(s);
}
#endif

static void
check_symmetry(const struct fastpath_key *key, bool ipv6)
{
    struct fastpath_key reply = *key;

    reply.f.nw_src = key->f.nw_dst;
    reply.f.nw_dst = key->f.nw_src;
    reply.f.tp_src = key->f.tp_dst;
    reply.f.tp_dst = key->f.tp_src;
    reply.a6.src = key->a6.dst;
    reply.a6.dst = key->a6.src;
    CHECK_EQ(fastpath_hash_flow(key, ipv6, SPILLWAY_HASH_5TUPLE, 0, 1),
             fastpath_hash_flow(&reply, ipv6, SPILLWAY_HASH_5TUPLE, 0, 1));
}

/* An upgrade must not move flows. */
static void
check_known_values(void)
{
    struct fastpath_key key;

    for (size_t i = 0; i < sizeof key; i++) {
        ((uint8_t *) &key)[i] = i * 37;
    }
#ifndef WORDS_BIGENDIAN
    CHECK_EQ(fastpath_hash_flow(&key, false, SPILLWAY_HASH_5TUPLE, 0, 7),
             0xcaac7009);
    CHECK_EQ(fastpath_hash_flow(&key, true, SPILLWAY_HASH_TUNNEL, 99, 7),
             0xd0ab421e);
#endif
}

void
test_hash(void)
{
    static const uint8_t protos[] = {
        IPPROTO_TCP, IPPROTO_UDP, IPPROTO_SCTP, IPPROTO_ICMP, IPPROTO_ICMPV6,
    };
    static const uint32_t algs[] = {
        OVS_HASH_ALG_SYM_L4, SPILLWAY_HASH_5TUPLE, SPILLWAY_HASH_TUNNEL,
        SPILLWAY_HASH_NO_UDP,
    };

    for (int round = 0; round < N_ROUNDS; round++) {
        struct sample s = {
            .ipv6 = one_in(2),
            .alg = algs[random_range(ARRAY_SIZE(algs))],
            .basis = one_in(2) ? 0 : random_uint32(),
        };

        random_bytes(s.keys, sizeof s.keys);
        for (int i = 0; i < FASTPATH_HASH_WIDTH; i++) {
            if (!one_in(4)) {
                s.keys[i].f.nw_proto = protos[random_range(sizeof protos)];
            }
            s.teids[i] = s.alg == SPILLWAY_HASH_TUNNEL ? random_uint32() : 0;
        }

        check_symmetry(&s.keys[0], s.ipv6);
        if (fastpath_hash_has_vector(s.alg)) {
            check_vectors(&s);
#ifdef __x86_64__
            if (__builtin_cpu_supports("avx2")) {
                check_vectors_avx2(&s);
            }
#endif
        }
    }
    check_known_values();
}
