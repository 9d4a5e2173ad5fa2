/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_CHECKSUM_H
#define FASTPATH_COMPILE_CHECKSUM_H 1

/* Checks and updates of the checksums of a TCP or UDP packet that
 * fastpath_parse() has accepted.  Sums are in the host's byte order, to which
 * one's complement addition is indifferent. */

#include "fastpath/compile/key.h"

static inline ALWAYS_INLINE uint64_t
fastpath_sum_add(uint64_t sum, uint64_t word)
{
    sum += word;
    return sum + (sum < word);
}

static inline ALWAYS_INLINE uint16_t
fastpath_sum_fold(uint64_t sum)
{
    uint32_t half = (sum + (sum << 32 | sum >> 32)) >> 32;

    return (half + (half << 16 | half >> 16)) >> 16;
}

#define FASTPATH_ONES_INVERSE UINT64_C(0xfffefffefffeffff)
BUILD_ASSERT_DECL(FASTPATH_ONES_INVERSE * UINT16_MAX == 1);

/* Returns true if 'sum', which is not 0, folds to all ones.  That is so of the
 * multiples of 0xffff, and one product tells those from other numbers. */
static inline ALWAYS_INLINE bool
fastpath_sum_is_right(uint64_t sum)
{
    return sum * FASTPATH_ONES_INVERSE <= UINT64_MAX / UINT16_MAX;
}

static inline ALWAYS_INLINE uint64_t
fastpath_load64(const void *p)
{
    uint64_t word;

    memcpy(&word, p, sizeof word);
    return word;
}

static inline ALWAYS_INLINE uint32_t
fastpath_load32(const void *p)
{
    uint32_t word;

    memcpy(&word, p, sizeof word);
    return word;
}

/* Adds to 'sum' the 'n' bytes at 'p', which are at least 8 and at most those
 * of an IP packet. */
static inline ALWAYS_INLINE uint64_t
fastpath_sum_bytes(uint64_t sum, const uint8_t *p, size_t n)
{
    const uint8_t *end = p + n;
    uint64_t last = fastpath_load64(end - 8);

    if (n >= 4 * sizeof(fastpath_u32x8)) {
        union {
            fastpath_u32x8 v;
            uint64_t u64[4];
        } sums = { .v = { 0 } };
        fastpath_u32x8 v;

        for (; p + sizeof v <= end; p += sizeof v) {
            memcpy(&v, p, sizeof v);
            sums.v += (v & UINT16_MAX) + (v >> 16);
        }
        sum = fastpath_sum_add(sum, (sums.u64[0] + sums.u64[1]
                                     + sums.u64[2] + sums.u64[3]));
    }
    for (; p + 8 <= end; p += 8) {
        sum = fastpath_sum_add(sum, fastpath_load64(p));
    }
#ifdef WORDS_BIGENDIAN
    return fastpath_sum_add(sum, last << 1 << (63 - n % 8 * 8));
#else
    return fastpath_sum_add(sum, last >> 1 >> (63 - n % 8 * 8));
#endif
}

static inline ALWAYS_INLINE uint8_t *
fastpath_l4(const struct fastpath_frame *frame, bool ipv6)
{
    return frame->l3 + (ipv6 ? IPV6_HEADER_LEN : IP_HEADER_LEN);
}

static inline ALWAYS_INLINE size_t
fastpath_l4_len(const struct fastpath_frame *frame, bool ipv6)
{
    return frame->ip_len - (ipv6 ? IPV6_HEADER_LEN : IP_HEADER_LEN);
}

/* Returns the source address, which the destination and the ports follow. */
static inline ALWAYS_INLINE uint8_t *
fastpath_tuple(const struct fastpath_frame *frame, bool ipv6)
{
    return fastpath_l4(frame, ipv6) - (ipv6 ? 32 : 8);
}

/* 'ip' and 'l4' are what a device has said of the checksums. */
static inline ALWAYS_INLINE bool
fastpath_is_intact__(const struct fastpath_frame *frame, uint8_t proto,
                     bool ipv6, enum spillway_checksum ip,
                     enum spillway_checksum l4)
{
    const void *header = fastpath_l4(frame, ipv6);
    size_t l4_len = fastpath_l4_len(frame, ipv6);
    const uint8_t *tuple = fastpath_tuple(frame, ipv6);
    uint64_t sum;

    if (!ipv6 && ip != SPILLWAY_CHECKSUM_GOOD) {
        sum = fastpath_sum_add(fastpath_load64(frame->l3),
                               fastpath_load64(tuple));
        sum = fastpath_sum_add(sum, fastpath_load32(frame->l3 + 8));
        if (OVS_UNLIKELY(ip == SPILLWAY_CHECKSUM_BAD
                         || !fastpath_sum_is_right(sum))) {
            return false;
        }
    }

    if (OVS_UNLIKELY(l4 == SPILLWAY_CHECKSUM_BAD)) {
        return false;
    }
    if (proto == IPPROTO_UDP) {
        const struct udp_header *udp = header;
        size_t udp_len = ntohs(udp->udp_len);

        if (OVS_UNLIKELY(udp_len < UDP_HEADER_LEN || udp_len > l4_len)) {
            return false;
        } else if (!udp->udp_csum) {
            return true;
        }
    } else if (OVS_UNLIKELY(proto != IPPROTO_TCP
                            || (((const struct tcp_header *) header)->tcp_csum
                                == OVS_BE16_MAX))) {
        return false;
    }
    if (l4 == SPILLWAY_CHECKSUM_GOOD) {
        return true;
    }

    /* To swap a word's bytes is to multiply it by 256, in this arithmetic. */
    sum = (proto + l4_len) * (OVS_FORCE uint16_t) htons(1);
    sum = fastpath_sum_bytes(sum, tuple, l4_len + (ipv6 ? 32 : 8));
    return fastpath_sum_is_right(sum);
}

/* Returns true if conntrack finds no fault in the lengths and checksums of
 * 'packet', and fastpath_rewrite_tuple() gives it the checksums that the stock
 * path's NAT would. */
static inline ALWAYS_INLINE bool
fastpath_is_intact(const struct dp_packet *packet,
                   const struct fastpath_frame *frame, uint8_t proto,
                   bool ipv6)
{
    return (spillway_packet_is_unmarked(packet)
            ? fastpath_is_intact__(frame, proto, ipv6,
                                   SPILLWAY_CHECKSUM_UNKNOWN,
                                   SPILLWAY_CHECKSUM_UNKNOWN)
            : fastpath_is_intact__(frame, proto, ipv6,
                                   spillway_packet_ip_checksum(packet),
                                   spillway_packet_l4_checksum(packet)));
}

/* RFC 1624, equation 3.  'change' is the sum of the new words and the
 * complements of the old. */
static inline ALWAYS_INLINE ovs_be16
fastpath_checksum_update(ovs_be16 checksum, uint64_t change)
{
    uint16_t old = ~(OVS_FORCE uint16_t) checksum;

    return (OVS_FORCE ovs_be16) ~fastpath_sum_fold(change + old);
}

/* Copies 'n' 32-bit words to 'dst', and returns the change that makes. */
static inline ALWAYS_INLINE uint64_t
fastpath_replace_words(uint8_t *dst, const void *src, size_t n)
{
    uint64_t change = 0;

    FASTPATH_UNROLL
    for (size_t i = 0; i < 4 * n; i += 4) {
        change += (uint32_t) ~fastpath_load32(dst + i);
        change += fastpath_load32((const uint8_t *) src + i);
    }
    memcpy(dst, src, 4 * n);
    return change;
}

/* Gives 'packet' the addresses and ports in 'key'. */
static inline ALWAYS_INLINE void
fastpath_rewrite_tuple(const struct dp_packet *packet,
                       const struct fastpath_frame *frame,
                       const struct fastpath_key *key, bool ipv6)
{
    uint8_t *tuple = fastpath_tuple(frame, ipv6);
    uint8_t *l4 = fastpath_l4(frame, ipv6);
    uint64_t change;

    if (ipv6) {
        change = fastpath_replace_words(tuple, &key->a6, 8);
    } else {
        struct ip_header *ip = ALIGNED_CAST(void *, frame->l3);

        change = fastpath_replace_words(tuple, &key->f.nw_src, 2);
        ip->ip_csum = fastpath_checksum_update(ip->ip_csum, change);
    }
    change += fastpath_replace_words(l4, &key->f.tp_src, 1);

    if (spillway_packet_defers_l4(packet, key->f.nw_proto)) {
        return;
    } else if (key->f.nw_proto == IPPROTO_TCP) {
        struct tcp_header *tcp = ALIGNED_CAST(void *, l4);

        tcp->tcp_csum = fastpath_checksum_update(tcp->tcp_csum, change);
    } else {
        struct udp_header *udp = ALIGNED_CAST(void *, l4);
        ovs_be16 checksum = fastpath_checksum_update(udp->udp_csum, change);

        if (udp->udp_csum) {
            udp->udp_csum = checksum ? checksum : OVS_BE16_MAX;
        }
    }
}

#endif /* fastpath/compile/checksum.h */
