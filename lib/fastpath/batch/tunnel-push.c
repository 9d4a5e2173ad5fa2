/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Puts on the outer headers of Geneve and VXLAN. */

#include <config.h>
#include "fastpath/batch/tunnel.h"

#include "netdev-native-tnl.h"
#include "ovs/datapath.h"

/* The template has no lengths and no source port.  Its UDP checksum is 0xffff
 * if one is wanted, which adds nothing to a sum. */
static inline ALWAYS_INLINE void
push_headers(struct dp_packet_batch *batch,
             const struct ovs_action_push_tnl *push, bool ipv6)
{
    const size_t udp_ofs = ETH_HEADER_LEN + (ipv6 ? IPV6_HEADER_LEN
                                                  : IP_HEADER_LEN);
    const size_t tuple_ofs = udp_ofs - (ipv6 ? 32 : 8);
    const uint8_t *template = (const uint8_t *) push->header;
    const struct udp_header *udp_template
        = ALIGNED_CAST(const void *, template + udp_ofs);
    const struct ip_header *ip_template
        = ALIGNED_CAST(const void *, template + ETH_HEADER_LEN);
    const size_t len = push->header_len;
    uint64_t ip_sum = 0, udp_sum;
    struct dp_packet *packet;

    udp_sum = fastpath_sum_fold(fastpath_sum_bytes(
        (OVS_FORCE uint16_t) htons(IPPROTO_UDP), template + tuple_ofs,
        len - tuple_ofs));
    if (!ipv6) {
        ip_sum = fastpath_sum_fold(fastpath_sum_bytes(
            (OVS_FORCE uint16_t) ~ip_template->ip_csum,
            template + ETH_HEADER_LEN, IP_HEADER_LEN));
    }

    DP_PACKET_BATCH_FOR_EACH (i, packet, batch) {
        size_t inner_size = dp_packet_size(packet);
        ovs_be16 udp_len = htons(len - udp_ofs + inner_size);
        ovs_be16 port = netdev_tnl_get_src_port(packet);
        uint8_t *header = dp_packet_push_uninit(packet, len);
        struct udp_header *udp = ALIGNED_CAST(void *, header + udp_ofs);

        memcpy(header, template, len);
        if (ipv6) {
            struct ovs_16aligned_ip6_hdr *ip
                = ALIGNED_CAST(void *, header + ETH_HEADER_LEN);

            ip->ip6_plen = udp_len;
        } else {
            struct ip_header *ip
                = ALIGNED_CAST(void *, header + ETH_HEADER_LEN);
            ovs_be16 ip_len = htons(len - ETH_HEADER_LEN + inner_size);

            ip->ip_tot_len = ip_len;
            ip->ip_csum = (OVS_FORCE ovs_be16) ~fastpath_sum_fold(
                ip_sum + (OVS_FORCE uint16_t) ip_len);
        }

        udp->udp_src = port;
        udp->udp_len = udp_len;
        if (udp_template->udp_csum) {
            uint64_t sum = (udp_sum + (OVS_FORCE uint16_t) port
                            + 2 * (uint64_t) (OVS_FORCE uint16_t) udp_len);
            uint16_t checksum = ~fastpath_sum_fold(
                fastpath_sum_bytes(sum, header + len, inner_size));

            udp->udp_csum = (checksum ? (OVS_FORCE ovs_be16) checksum
                                      : OVS_BE16_MAX);
        }

        packet->l2_pad_size = 0;
        packet->l3_ofs = ETH_HEADER_LEN;
        packet->l4_ofs = udp_ofs;
        packet->md.skb_priority = 0;
    }
}

/* Does 'push' to 'batch' and returns true, or returns false to leave it to
 * stock's, which knows how to ask a device for checksums. */
bool
fastpath_tunnel_push(const struct fastpath *fp, struct dp_packet_batch *batch,
                     const struct ovs_action_push_tnl *push)
{
    if (spillway_batch_has_offloads(batch)
        || !dp_netdev_pmd_tunnel(fp->pmd, push->tnl_port)) {
        return false;
    } else if (netdev_tnl_is_header_ipv6(push->header)) {
        push_headers(batch, push, true);
    } else {
        push_headers(batch, push, false);
    }
    return true;
}
