/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/watched.h"

#include "dp-packet.h"
#include "flow.h"
#include "hash.h"
#include "ovs/nexthop-hooks.h"
#include "timeval.h"
#include "unaligned.h"

/* RFC 5880 and 5881. */
#define BFD_PORT 3784
#define BFD_LEN 24
#define BFD_STATE_UP 3
#define BFD_MIN_TX_OFS 12

/* A session that has sent nothing for this long has been deleted. */
#define BFD_MIN_MEMORY_MS 5000
#define BFD_MEMORY_INTERVALS 4

#define MAX_HOPS 16384

struct hmap watched_hops = HMAP_INITIALIZER(&watched_hops);

static uint32_t
hash_address(const struct in6_addr *address)
{
    return hash_bytes(address, sizeof *address, 0);
}

static struct watched_hop *
find(enum watched_kind kind, const struct in6_addr *address,
     struct eth_addr router)
{
    struct watched_hop *hop;

    HMAP_FOR_EACH_WITH_HASH (hop, node, hash_address(address), &watched_hops) {
        if (hop->kind == kind && ipv6_addr_equals(&hop->address, address)
            && eth_addr_equals(hop->router, router)) {
            return hop;
        }
    }
    return NULL;
}

/* 'expires' is as in time_msec(). */
void
watched_hop_note(enum watched_kind kind, const struct in6_addr *address,
                 struct eth_addr router, bool is_down, long long int expires)
{
    struct watched_hop *hop = find(kind, address, router);

    if (!hop) {
        if (hmap_count(&watched_hops) >= MAX_HOPS) {
            return;
        }
        hop = xmalloc(sizeof *hop);
        *hop = (struct watched_hop) {
            .kind = kind, .address = *address, .router = router,
        };
        hmap_insert(&watched_hops, &hop->node, hash_address(address));
    }
    if (hop->is_down != is_down || !hop->since_ms) {
        hop->is_down = is_down;
        hop->since_ms = time_wall_msec();
    }
    hop->expires = expires;
}

static void
forget(struct watched_hop *hop)
{
    if (hop) {
        hmap_remove(&watched_hops, &hop->node);
        free(hop->mac);
        free(hop->port);
        free(hop);
    }
}

void
watched_hops_forget(enum watched_kind kind, const struct in6_addr *address,
                    struct eth_addr router)
{
    forget(find(kind, address, router));
}

void
watched_hops_expire(void)
{
    long long int now = time_msec();
    struct watched_hop *hop;

    HMAP_FOR_EACH_SAFE (hop, node, &watched_hops) {
        if (now >= hop->expires) {
            forget(hop);
        }
    }
}

/* ovn-controller runs BFD for routes, and takes a next hop out of the rules
 * while its session is down.  Its packets say what it has decided. */
void
spillway_note_packet_out(const struct flow *flow,
                         const struct dp_packet *packet)
{
    const uint8_t *bfd;
    struct in6_addr address;
    long long int interval_ms;

    if (!is_ip_any(flow) || flow->nw_proto != IPPROTO_UDP
        || flow->tp_dst != htons(BFD_PORT) || flow->nw_ttl != UINT8_MAX
        || flow->in_port.ofp_port != OFPP_CONTROLLER
        || dp_packet_l4_size(packet) < UDP_HEADER_LEN + BFD_LEN) {
        return;
    }

    bfd = dp_packet_get_udp_payload(packet);
    address = (flow->dl_type == htons(ETH_TYPE_IP)
               ? in6_addr_mapped_ipv4(flow->nw_dst) : flow->ipv6_dst);
    interval_ms = ntohl(get_unaligned_be32(
        ALIGNED_CAST(const ovs_be32 *, &bfd[BFD_MIN_TX_OFS]))) / 1000;
    watched_hop_note(WATCHED_BFD, &address, flow->dl_src,
                     bfd[1] >> 6 != BFD_STATE_UP,
                     time_msec() + BFD_MIN_MEMORY_MS
                     + BFD_MEMORY_INTERVALS * interval_ms);
}
