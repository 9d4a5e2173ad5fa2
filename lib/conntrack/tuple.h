/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_TUPLE_H
#define CONNTRACK_TUPLE_H 1

/* What identifies one direction of a connection. */

#include <netinet/in.h>

#include "openvswitch/compiler.h"
#include "openvswitch/types.h"
#include "util.h"

typedef uint32_t conn_vector __attribute__((vector_size(16), aligned(8)));

/* The bits of a key's 'kind'. */
enum {
    CONN_KIND_IPV6 = 1 << 0,
    CONN_KIND_ICMP_REPLY = 1 << 1,
    CONN_KIND_ICMP = 7 << 2,    /* Which type of request: see icmp.c. */
};

/* All of an IPv4 tuple.  From 'src' on, it is laid out as in a packet. */
union conn_key {
    struct {
        uint16_t zone;
        uint8_t proto;
        uint8_t kind;
        ovs_be32 src, dst;              /* Zero for IPv6. */
        ovs_be16 src_port, dst_port;    /* For ICMP, each is the id. */
    };
    uint32_t words[4];
    conn_vector v;
};
BUILD_ASSERT_DECL(sizeof(union conn_key) == 16);

union conn_addrs6 {
    struct {
        struct in6_addr src, dst;
    };
    uint64_t u64[4];
    conn_vector v[2];
};

struct conn_tuple {
    union conn_key key;
    union conn_addrs6 a6;       /* Indeterminate for IPv4. */
};

/* Keys the hash function. */
struct conn_secret {
    uint64_t words[5];
};

/* A tuple and its reverse have the same 'value', and opposite 'order'. */
struct conn_hash {
    uint32_t value;
    uint32_t order;             /* 0 or 1. */
};

static inline ALWAYS_INLINE bool
conn_key_is_ipv6(const union conn_key *key)
{
    return key->kind & CONN_KIND_IPV6;
}

static inline ALWAYS_INLINE bool
conn_key_is_icmp(const union conn_key *key)
{
    return key->kind & CONN_KIND_ICMP;
}

/* Returns the first word of a key that is not ICMP's. */
static inline ALWAYS_INLINE uint32_t
conn_key_head(uint16_t zone, uint8_t proto, bool ipv6)
{
    union conn_key key = { .zone = zone, .proto = proto, .kind = ipv6 };

    return key.words[0];
}

static inline ALWAYS_INLINE bool
conn_vector_is_zero(conn_vector v)
{
    typedef uint64_t halves __attribute__((vector_size(16)));

    return !(((halves) v)[0] | ((halves) v)[1]);
}

static inline size_t
conn_address_size(const struct conn_tuple *tuple)
{
    return (conn_key_is_ipv6(&tuple->key) ? sizeof tuple->a6.src
                                          : sizeof tuple->key.src);
}

/* Returns the source address of 'tuple', or else its destination. */
static inline void *
conn_address(const struct conn_tuple *tuple, bool source)
{
    struct conn_tuple *t = CONST_CAST(struct conn_tuple *, tuple);

    return (conn_key_is_ipv6(&t->key)
            ? (void *) (source ? &t->a6.src : &t->a6.dst)
            : (void *) (source ? &t->key.src : &t->key.dst));
}

static inline bool
conn_tuple_equals(const struct conn_tuple *a, const struct conn_tuple *b)
{
    return (conn_vector_is_zero(a->key.v ^ b->key.v)
            && (!conn_key_is_ipv6(&a->key)
                || conn_vector_is_zero((a->a6.v[0] ^ b->a6.v[0])
                                       | (a->a6.v[1] ^ b->a6.v[1]))));
}

/* Swaps the addresses and the ports of 'tuple'. */
static inline ALWAYS_INLINE void
conn_tuple_swap(struct conn_tuple *tuple, bool ipv6)
{
    typedef uint16_t shorts __attribute__((vector_size(16)));

    shorts v = (shorts) tuple->key.v;

    tuple->key.v = (conn_vector) __builtin_shufflevector(v, v, 0, 1, 4, 5,
                                                         2, 3, 7, 6);
    if (ipv6) {
        conn_vector src = tuple->a6.v[0];

        tuple->a6.v[0] = tuple->a6.v[1];
        tuple->a6.v[1] = src;
    }
}

/* Makes 'tuple' that of an answer to it. */
static inline void
conn_tuple_reverse(struct conn_tuple *tuple)
{
    conn_tuple_swap(tuple, conn_key_is_ipv6(&tuple->key));
    if (conn_key_is_icmp(&tuple->key)) {
        tuple->key.kind ^= CONN_KIND_ICMP_REPLY;
    }
}

static inline ALWAYS_INLINE uint64_t
conn_hash_mix(uint64_t a, uint64_t b)
{
    unsigned __int128 product = (unsigned __int128) a * b;

    return product ^ product >> 64;
}

static inline ALWAYS_INLINE struct conn_hash
conn_tuple_hash(const struct conn_tuple *tuple, bool ipv6,
                const struct conn_secret *secret)
{
    const union conn_key *key = &tuple->key;
    const uint64_t *s = secret->words, *a6 = tuple->a6.u64;
    uint64_t src = (OVS_FORCE uint64_t) key->src_port << 32;
    uint64_t dst = (OVS_FORCE uint64_t) key->dst_port << 32;
    uint64_t hash;

    if (ipv6) {
        src ^= conn_hash_mix(a6[0] ^ s[3], a6[1] ^ s[4]);
        dst ^= conn_hash_mix(a6[2] ^ s[3], a6[3] ^ s[4]);
    } else {
        src |= (OVS_FORCE uint32_t) key->src;
        dst |= (OVS_FORCE uint32_t) key->dst;
    }
    hash = conn_hash_mix(MIN(src, dst) ^ s[0] ^ (uint64_t) key->zone << 48,
                         MAX(src, dst) ^ s[1] ^ (uint64_t) key->proto << 48);
    return (struct conn_hash) { hash * s[2] >> 32, src > dst };
}

#endif /* conntrack/tuple.h */
