/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef GEN_HOSTS_H
#define GEN_HOSTS_H 1

/* The clients and servers of connections, and the frames that they send.
 *
 * A host is given as one of its frames: TCP or UDP over IPv4, untagged and
 * without options, perhaps inside Geneve.  It sends copies of that frame with
 * other ports, flags and sequence numbers.  A segment without data has the
 * frame's data as padding, so that all have one length. */

#include <rte_geneve.h>

#include "gen.h"
#include "packets.h"

struct gen_host {
    const uint8_t *frame;
    ovs_be32 src, dst;
    uint16_t len;
    uint16_t l3_ofs;            /* The inner header's, in a tunnel. */
    uint16_t data_len;
    uint16_t port;              /* The generator's. */
    ovs_be16 dst_port;
    uint8_t protocol;

    /* One's complement sums of the fields that never change. */
    uint16_t ip_sum, l4_sum, data_sum;
};

/* A client, and the servers of which the switch may choose one. */
struct gen_call {
    struct gen_host *hosts;     /* The client first. */
    size_t n_hosts;
};

/* What differs between the frames of a host. */
struct gen_segment {
    ovs_be16 id;                /* IP's. */
    ovs_be16 src_port, dst_port;

    /* For TCP only. */
    uint16_t flags;
    uint32_t seq, ack;
    bool has_data;
};

char *gen_calls_parse(const struct json *, const struct gen_frames *,
                      uint16_t n_ports, struct gen_call **, size_t *n);
void gen_calls_destroy(struct gen_call *, size_t n);

/* Returns the IP header of 'frame', the inner one if it is Geneve.  Returns
 * null unless that is followed by the whole of a TCP or UDP packet. */
static inline const struct ip_header *
gen_find_ip(const uint8_t *frame, size_t len)
{
    for (size_t ofs = 0; ;) {
        const struct eth_header *eth = (const void *) (frame + ofs);
        const struct ip_header *ip = (const void *) (eth + 1);
        const struct udp_header *udp = (const void *) (ip + 1);
        const struct genevehdr *geneve = (const void *) (udp + 1);
        size_t min_len = IP_HEADER_LEN + UDP_HEADER_LEN;

        if (len < ofs + ETH_HEADER_LEN + min_len + sizeof *geneve
            || eth->eth_type != htons(ETH_TYPE_IP)
            || ip->ip_ihl_ver != IP_IHL_VER(5, 4)
            || (ip->ip_proto != IPPROTO_TCP && ip->ip_proto != IPPROTO_UDP)) {
            return NULL;
        } else if (ip->ip_proto == IPPROTO_TCP) {
            min_len = IP_HEADER_LEN + TCP_HEADER_LEN;
        } else if (!ofs && udp->udp_dst == htons(RTE_GENEVE_DEFAULT_PORT)
                   && geneve->proto_type == htons(ETH_TYPE_TEB)) {
            ofs = (const uint8_t *) (geneve + 1) - frame + 4 * geneve->opt_len;
            continue;
        }
        return (ntohs(ip->ip_tot_len) >= min_len
                && ofs + ETH_HEADER_LEN + ntohs(ip->ip_tot_len) <= len
                ? ip : NULL);
    }
}

bool gen_has_good_checksums(const struct ip_header *);
void gen_host_fill(const struct gen_host *, const struct gen_segment *,
                   struct rte_mbuf *);

#endif /* hosts.h */
