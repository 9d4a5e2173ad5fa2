/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "backlog/lane.h"

#include <netinet/icmp6.h>
#include <netinet/ip6.h>

#include "util.h"

/* A control frame costs an upcall, which is the work of hundreds of data
 * packets, so a lane admits one per this time, after a lane's worth. */
#define LANE_NS_PER_FRAME 400000

/* Returns the next 'n' of the '*size' bytes at '*p' and steps over them, or
 * returns null if there are too few. */
static inline const void *
pull(const uint8_t **p, size_t *size, size_t n)
{
    const uint8_t *start = *p;

    if (OVS_UNLIKELY(*size < n)) {
        return NULL;
    }
    *p += n;
    *size -= n;
    return start;
}

/* Steps over an Ethernet header with up to two tags.  Returns its type, or 0
 * if it is cut short. */
static inline uint16_t
pull_ethernet(const uint8_t **p, size_t *size)
{
    const struct eth_header *eth = pull(p, size, sizeof *eth);
    ovs_be16 type = eth ? eth->eth_type : 0;

    for (int i = 0; i < 2 && eth_type_vlan(type); i++) {
        const struct vlan_header *vlan = pull(p, size, sizeof *vlan);

        type = vlan ? vlan->vlan_next_type : 0;
    }
    return ntohs(type);
}

/* Steps over an IP header.  Returns the protocol that follows, or
 * IPPROTO_NONE. */
static inline uint8_t
pull_ip(const uint8_t **p, size_t *size, uint16_t type)
{
    if (type == ETH_TYPE_IP) {
        const struct ip_header *ip = pull(p, size, sizeof *ip);

        if (ip && !IP_IS_FRAGMENT(ip->ip_frag_off)
            && IP_IHL(ip->ip_ihl_ver) >= 5
            && pull(p, size, IP_IHL(ip->ip_ihl_ver) * 4 - sizeof *ip)) {
            return ip->ip_proto;
        }
    } else if (type == ETH_TYPE_IPV6) {
        const struct ovs_16aligned_ip6_hdr *ip = pull(p, size, sizeof *ip);

        if (ip) {
            return ip->ip6_nxt;
        }
    }
    return IPPROTO_NONE;
}

/* Inside Geneve only BFD counts as control traffic: the rest belongs to
 * tenants. */
enum backlog_class
backlog_classify__(const void *frame, size_t size)
{
    const uint8_t *p = frame;

    for (bool outer = true; ; outer = false) {
        uint16_t type = pull_ethernet(&p, &size);
        uint8_t proto = pull_ip(&p, &size, type);
        const struct genevehdr *geneve;
        const struct udp_header *udp;

        if (proto != IPPROTO_UDP) {
            if (!outer) {
                return BACKLOG_DATA;
            } else if (type == ETH_TYPE_LACP) {
                return BACKLOG_LACP;
            } else if (type == ETH_TYPE_ARP
                       || (type == ETH_TYPE_IPV6 && proto == IPPROTO_ICMPV6
                           && size && *p >= ND_ROUTER_SOLICIT
                           && *p <= ND_REDIRECT)) {
                return BACKLOG_NEIGHBOR;
            }
            return BACKLOG_DATA;
        }

        udp = pull(&p, &size, sizeof *udp);
        if (udp && backlog_is_bfd_port(ntohs(udp->udp_dst))) {
            return BACKLOG_BFD;
        } else if (!udp || !outer
                   || udp->udp_dst != htons(BACKLOG_GENEVE_PORT)) {
            return BACKLOG_DATA;
        }

        geneve = pull(&p, &size, sizeof *geneve);
        if (!geneve || geneve->proto_type != htons(ETH_TYPE_TEB)
            || !pull(&p, &size, geneve->opt_len * sizeof(uint32_t))) {
            return BACKLOG_DATA;
        }
    }
}

/* Takes 'mbuf' and returns true, unless 'lane' is full or over its rate. */
bool
backlog_lane_push(struct backlog_lane *lane, struct rte_mbuf *mbuf,
                  uint64_t now)
{
    const uint64_t credit = (uint64_t) BACKLOG_LANE_SIZE * LANE_NS_PER_FRAME;

    if (lane->tail - lane->head == BACKLOG_LANE_SIZE
        || lane->paid_until >= now + credit) {
        return false;
    }
    lane->paid_until = MAX(lane->paid_until, now) + LANE_NS_PER_FRAME;
    lane->mbufs[lane->tail++ % BACKLOG_LANE_SIZE] = mbuf;
    return true;
}

size_t
backlog_lane_pop(struct backlog_lane *lane, struct rte_mbuf **mbufs,
                 size_t max)
{
    size_t n = 0;

    while (n < max && lane->head != lane->tail) {
        mbufs[n++] = lane->mbufs[lane->head++ % BACKLOG_LANE_SIZE];
    }
    return n;
}
