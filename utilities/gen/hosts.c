/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "hosts.h"

#include <rte_ip.h>
#include <rte_mbuf.h>

#include "ovs/json-access.h"
#include "unaligned.h"
#include "util.h"

static uint16_t
fold(uint64_t sum)
{
    sum = (sum & UINT32_MAX) + (sum >> 32);
    sum = (sum & UINT16_MAX) + (sum >> 16);
    sum = (sum & UINT16_MAX) + (sum >> 16);
    return sum + (sum >> 16);
}

/* Never returns zero, which to UDP means no checksum. */
static ovs_be16
finish(uint64_t sum)
{
    uint16_t folded = fold(sum);

    return (OVS_FORCE ovs_be16) (folded == UINT16_MAX ? folded : ~folded);
}

#define SUM16(FIELD) ((uint64_t) (OVS_FORCE uint16_t) (FIELD))
#define SUM32(FIELD) ((uint64_t) (OVS_FORCE uint32_t) (FIELD))

/* Leaves out the length. */
static uint64_t
sum_pseudo_header(const struct ip_header *ip)
{
    return (SUM32(get_16aligned_be32(&ip->ip_src))
            + SUM32(get_16aligned_be32(&ip->ip_dst))
            + SUM16(htons(ip->ip_proto)));
}

static uint64_t
sum_l4(const struct ip_header *ip)
{
    uint16_t len = ntohs(ip->ip_tot_len) - IP_HEADER_LEN;

    return (sum_pseudo_header(ip) + SUM16(htons(len))
            + rte_raw_cksum(ip + 1, len));
}

/* 'ip' is from gen_find_ip(). */
bool
gen_has_good_checksums(const struct ip_header *ip)
{
    return (rte_raw_cksum(ip, IP_HEADER_LEN) == UINT16_MAX
            && fold(sum_l4(ip)) == UINT16_MAX);
}

static bool
host_init(struct gen_host *host, const uint8_t *frame, size_t len,
          uint16_t port)
{
    const struct ip_header *ip = gen_find_ip(frame, len);
    const struct ip_header *outer = (const void *) (frame + ETH_HEADER_LEN);
    const struct tcp_header *tcp;
    struct ip_header fixed;
    size_t l4_len;

    if (!ip
        || (ip != outer && ntohs(outer->ip_tot_len) != len - ETH_HEADER_LEN)) {
        return false;
    }
    tcp = (const void *) (ip + 1);
    l4_len = ip->ip_proto == IPPROTO_TCP ? TCP_HEADER_LEN : UDP_HEADER_LEN;
    fixed = *ip;
    fixed.ip_tot_len = fixed.ip_id = fixed.ip_csum = 0;

    *host = (struct gen_host) {
        .frame = frame,
        .src = get_16aligned_be32(&ip->ip_src),
        .dst = get_16aligned_be32(&ip->ip_dst),
        .len = len,
        .l3_ofs = (const uint8_t *) ip - frame,
        .data_len = ntohs(ip->ip_tot_len) - IP_HEADER_LEN - l4_len,
        .port = port,
        .dst_port = tcp->tcp_dst,
        .protocol = ip->ip_proto,
        .ip_sum = rte_raw_cksum(&fixed, sizeof fixed),
        .l4_sum = fold(sum_pseudo_header(ip)
                       + (ip->ip_proto == IPPROTO_TCP
                          ? SUM16(tcp->tcp_winsz) + SUM16(tcp->tcp_urg) : 0)),
    };
    host->data_sum = rte_raw_cksum((const uint8_t *) tcp + l4_len,
                                   host->data_len);
    return true;
}

/* Makes 'm' a frame from 'host'. */
void
gen_host_fill(const struct gen_host *host, const struct gen_segment *segment,
              struct rte_mbuf *m)
{
    uint8_t *data = rte_pktmbuf_mtod(m, uint8_t *);
    struct ip_header *ip = (void *) (data + host->l3_ofs);
    uint64_t sum = (host->l4_sum + SUM16(segment->src_port)
                    + SUM16(segment->dst_port));
    uint16_t l4_len;

    m->pkt_len = m->data_len = host->len;
    if (host->len <= CACHE_LINE_SIZE) {
        memcpy(data, host->frame, CACHE_LINE_SIZE);
    } else {
        memcpy(data, host->frame, host->len);
    }

    if (host->protocol == IPPROTO_TCP) {
        ovs_be32 seq = htonl(segment->seq), ack = htonl(segment->ack);
        struct tcp_header *tcp = (void *) (ip + 1);

        l4_len = TCP_HEADER_LEN + (segment->has_data ? host->data_len : 0);
        tcp->tcp_src = segment->src_port;
        tcp->tcp_dst = segment->dst_port;
        put_16aligned_be32(&tcp->tcp_seq, seq);
        put_16aligned_be32(&tcp->tcp_ack, ack);
        tcp->tcp_ctl = TCP_CTL(segment->flags, 5);
        tcp->tcp_csum = finish(sum + SUM16(htons(l4_len)) + SUM32(seq)
                               + SUM32(ack) + SUM16(tcp->tcp_ctl)
                               + (segment->has_data ? host->data_sum : 0));
    } else {
        struct udp_header *udp = (void *) (ip + 1);

        l4_len = UDP_HEADER_LEN + host->data_len;
        udp->udp_src = segment->src_port;
        udp->udp_dst = segment->dst_port;
        udp->udp_len = htons(l4_len);
        udp->udp_csum = finish(sum + 2 * SUM16(udp->udp_len) + host->data_sum);
    }
    ip->ip_tot_len = htons(IP_HEADER_LEN + l4_len);
    ip->ip_id = segment->id;
    ip->ip_csum = (OVS_FORCE ovs_be16) ~fold(
        host->ip_sum + SUM16(ip->ip_tot_len) + SUM16(segment->id));

    if (host->l3_ofs != ETH_HEADER_LEN) {
        struct ip_header *outer = (void *) (data + ETH_HEADER_LEN);
        struct udp_header *udp = (void *) (outer + 1);

        udp->udp_csum = 0;
        udp->udp_csum = finish(sum_l4(outer));
    }
}

static char *
call_init(struct gen_call *call, const struct json *json,
          const struct gen_frames *frames, size_t first, uint16_t n_ports)
{
    call->n_hosts = n_elements(json);
    call->hosts = xcalloc(call->n_hosts, sizeof *call->hosts);
    if (call->n_hosts < 2) {
        return xstrdup("a call needs the ports of a client and a server");
    } else if (first + call->n_hosts > frames->n) {
        return xstrdup("\"calls\" has more hosts than there are frames");
    }

    for (size_t i = 0; i < call->n_hosts; i++) {
        const size_t *offset = &frames->offsets[first + i];
        const struct json *port = element(json, i);

        if (!has_type(port, JSON_INTEGER) || as_integer(port) < 0
            || as_integer(port) >= n_ports) {
            return xasprintf("there are only %"PRIu16" ports", n_ports);
        } else if (offset[0] % 2
                   || !host_init(&call->hosts[i], frames->data + offset[0],
                                 offset[1] - offset[0], as_integer(port))
                   || call->hosts[i].protocol != call->hosts[0].protocol) {
            return xasprintf("frame %"PRIuSIZE" does not suit a call",
                             first + i + 1);
        }
    }
    return NULL;
}

/* 'json' is an array of calls, each an array of its hosts' ports.  'frames'
 * has a frame for each host in turn, and must outlast the result.
 *
 * Returns null, or an error message that the caller must free.  Either way,
 * the caller must pass '*calls' and '*n' to gen_calls_destroy(). */
char *
gen_calls_parse(const struct json *json, const struct gen_frames *frames,
                uint16_t n_ports, struct gen_call **calls, size_t *n)
{
    char *error = NULL;
    size_t first = 0;

    *n = n_elements(json);
    *calls = xcalloc(*n, sizeof **calls);
    for (size_t i = 0; i < *n && !error; i++) {
        error = call_init(&(*calls)[i], element(json, i), frames, first,
                          n_ports);
        first += (*calls)[i].n_hosts;
    }
    return *n ? error : xstrdup("\"calls\" must be an array of calls");
}

void
gen_calls_destroy(struct gen_call *calls, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        free(calls[i].hosts);
    }
    free(calls);
}
