/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Brings a batch's connections into the CPU's cache before conntrack runs.
 *
 * Conntrack takes one packet at a time, and waits for a bucket and then for
 * each line of a connection.  Here those waits overlap.  Nothing is written
 * and no connection is read, so a wrong guess only costs time. */

#include <config.h>
#include "ovs/conn-prefetch.h"

#include "bitmap.h"
#include "conntrack-private.h"
#include "coverage.h"
#include "hash.h"
#include "ovs-features.h"

COVERAGE_DEFINE(conntrack_prefetch);

/* With fewer connections than this, they stay in the cache by themselves. */
#define MIN_CONNECTIONS 256

/* From a table's node, this covers its connection and that one's protocol. */
#if OVS_HAS_CONN_KEY_NODES
#define BYTES_BEFORE_NODE offsetof(struct conn, key_node[CT_DIR_REV].cm_node)
#else
#define BYTES_BEFORE_NODE offsetof(struct conn, cm_node)
#endif
#define BYTES_FROM_NODE \
    (sizeof(struct conn) - BYTES_BEFORE_NODE + 2 * CACHE_LINE_SIZE)

#if OVS_HAS_CONN_ZONE_TABLES
#define CONN_TABLE(CT, ZONE) (&(CT)->conns[ZONE])
#else
#define CONN_TABLE(CT, ZONE) (&(CT)->conns)
#endif

static inline ALWAYS_INLINE uint32_t
hash_endpoint(uint32_t hash, const void *address, size_t n_words,
              ovs_be16 port)
{
    union {
        struct ct_endpoint endpoint;
        uint32_t words[sizeof(struct ct_endpoint) / sizeof(uint32_t)];
    } u = { .words = { 0 } };

    memcpy(&u.endpoint.addr, address, n_words * sizeof(uint32_t));
    u.endpoint.port = port;
#pragma GCC unroll 8
    for (size_t i = 0; i < ARRAY_SIZE(u.words); i++) {
        hash = hash_add(hash, u.words[i]);
    }
    return hash;
}

/* If 'packet' is TCP or UDP, stores the hash of its 'struct conn_key' in
 * '*hash' and returns true. */
static inline ALWAYS_INLINE bool
hash_packet(const struct dp_packet *packet, ovs_be16 dl_type, uint16_t zone,
            uint32_t basis, uint32_t *hash)
{
    const struct udp_header *l4 = dp_packet_l4(packet);
    const void *l3 = dp_packet_l3(packet);
    union {
        struct {
            ovs_be16 dl_type;
            uint16_t zone;
            uint8_t nw_proto;
        };
        uint32_t words[2];
    } rest = { .words = { 0 } };

    if (!l4 || dp_packet_l4_size(packet) < UDP_HEADER_LEN) {
        return false;
    }
    if (dl_type == htons(ETH_TYPE_IP)) {
        const struct ip_header *ip = l3;

        rest.nw_proto = ip->ip_proto;
        *hash = (hash_endpoint(basis, &ip->ip_src, 1, l4->udp_src)
                 ^ hash_endpoint(basis, &ip->ip_dst, 1, l4->udp_dst));
    } else if (dl_type == htons(ETH_TYPE_IPV6)
               && packet->l4_ofs - packet->l3_ofs >= IPV6_HEADER_LEN) {
        /* The batch may also hold an expired IPv4 fragment. */
        const struct ovs_16aligned_ip6_hdr *ip = l3;

        rest.nw_proto = ip->ip6_nxt;
        *hash = (hash_endpoint(basis, &ip->ip6_src, 4, l4->udp_src)
                 ^ hash_endpoint(basis, &ip->ip6_dst, 4, l4->udp_dst));
    } else {
        return false;
    }

    rest.dl_type = dl_type;
    rest.zone = zone;
    *hash = hash_words(rest.words, ARRAY_SIZE(rest.words), *hash);
    return rest.nw_proto == IPPROTO_TCP || rest.nw_proto == IPPROTO_UDP;
}

void
spillway_conntrack_prefetch(struct conntrack *ct,
                            const struct dp_packet_batch *batch,
                            ovs_be16 dl_type, uint16_t zone)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    const struct cmap_node *nodes[NETDEV_MAX_BURST];
    uint32_t hashes[NETDEV_MAX_BURST];
    unsigned long int map = 0;
    size_t i;

    if (batch->count < 2 || atomic_count_get(&ct->n_conn) < MIN_CONNECTIONS) {
        return;
    }

    for (i = 0; i < MIN(batch->count, ARRAY_SIZE(hashes)); i++) {
        const struct dp_packet *packet = batch->packets[i];

        /* A packet that has just been in this zone has warmed it. */
        if ((!packet->md.ct_state || packet->md.ct_zone != zone)
            && hash_packet(packet, dl_type, zone, ct->hash_basis,
                           &hashes[i])) {
            ULLONG_SET1(map, i);
        }
    }

    map = cmap_find_batch(CONN_TABLE(ct, zone), map, hashes, nodes);
    ULLONG_FOR_EACH_1 (i, map) {
        const char *node = (const char *) nodes[i];

        for (const char *p = node - BYTES_BEFORE_NODE;
             p < node + BYTES_FROM_NODE; p += CACHE_LINE_SIZE) {
            OVS_PREFETCH(p);
        }
    }
    COVERAGE_ADD(conntrack_prefetch, count_1bits(map));
}
