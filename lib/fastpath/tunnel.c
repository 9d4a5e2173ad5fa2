/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/tunnel.h"

#include "fastpath/handoff.h"
#include "netdev-native-tnl.h"
#include "netlink.h"
#include "ovs/datapath.h"

/* Returns true if the 'len' bytes of 'actions' only tag and send. */
static bool
only_sends(const struct nlattr *actions, size_t len)
{
    const struct nlattr *a;
    unsigned int left;

    NL_ATTR_FOR_EACH_UNSAFE (a, left, actions, len) {
        int type = nl_attr_type(a);

        if (type == OVS_ACTION_ATTR_SET
            || type == OVS_ACTION_ATTR_SET_MASKED) {
            type = nl_attr_type(nl_attr_get(a));
            if (type != OVS_KEY_ATTR_PRIORITY
                && type != OVS_KEY_ATTR_SKB_MARK) {
                return false;
            }
        } else if (type != OVS_ACTION_ATTR_PUSH_VLAN
                   && type != OVS_ACTION_ATTR_OUTPUT
                   && type != OVS_ACTION_ATTR_LB_OUTPUT) {
            return false;
        }
    }
    return len > 0;
}

/* Returns true if fastpath_tunnel_run() can stand in for 'tail'. */
bool
fastpath_tail_is_tunnel(const struct fastpath_tail *tail)
{
    const struct nlattr *a = tail->actions;
    size_t rest = tail->size - NLA_ALIGN(a->nla_len);

    if (nl_attr_type(a) == OVS_ACTION_ATTR_TUNNEL_PUSH) {
        const struct ovs_action_push_tnl *push = nl_attr_get(a);

        return ((push->tnl_type == OVS_VPORT_TYPE_GENEVE
                 || push->tnl_type == OVS_VPORT_TYPE_VXLAN)
                && only_sends(nl_attr_next(a), rest));
    }
    return nl_attr_type(a) == OVS_ACTION_ATTR_TUNNEL_POP && !rest;
}

/* Returns the FASTPATH_EXIT_* for such a 'tail'.  The outer header has the
 * inner one's ECN bits, so a connection can have several exits.  It keeps its
 * order if only one of them is ever held back. */
uint16_t
fastpath_tunnel_traits(const struct fastpath_tail *tail)
{
    const struct ovs_action_push_tnl *push = nl_attr_get(tail->actions);
    const uint8_t *l3;
    uint8_t tos;

    if (nl_attr_type(tail->actions) == OVS_ACTION_ATTR_TUNNEL_POP) {
        return FASTPATH_EXIT_PARSED;
    }
    l3 = (const uint8_t *) push->header + ETH_HEADER_LEN;
    tos = IP_VER(l3[0]) == 6 ? l3[0] << 4 | l3[1] >> 4 : l3[1];
    return (FASTPATH_EXIT_PARSED | FASTPATH_EXIT_RSS
            | (tos ? FASTPATH_EXIT_URGENT : 0));
}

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

/* Marks the checksums of 'packet' that are right as a device would, so that
 * the pop need not add them up in its slower way. */
static inline ALWAYS_INLINE void
vouch(struct dp_packet *packet)
{
    uint64_t flags = spillway_packet_flags(packet);
    struct fastpath_frame frame = { .l3 = dp_packet_l3(packet) };
    const struct ip_header *ip = dp_packet_l3(packet);

    /* The pop's sum takes in any padding, and other headers than these. */
    frame.ip_len = dp_packet_size(packet) - ETH_HEADER_LEN;
    if (!(flags & (DP_PACKET_OL_RX_IP_CKSUM_MASK
                   | DP_PACKET_OL_RX_L4_CKSUM_MASK))
        && !spillway_packet_wants_offload(packet) && !packet->l2_pad_size
        && packet->l4_ofs == ETH_HEADER_LEN + IP_HEADER_LEN
        && ip->ip_proto == IPPROTO_UDP
        && fastpath_is_intact(packet, &frame, IPPROTO_UDP, false)) {
        *dp_packet_ol_flags_ptr(packet) |= (DP_PACKET_OL_RX_IP_CKSUM_GOOD
                                            | DP_PACKET_OL_RX_L4_CKSUM_GOOD);
    }
}

/* Does to 'batch' what 'tail' would.  Stock's push is the better one where a
 * device is to compute checksums. */
void
fastpath_tunnel_run(struct fastpath *fp, struct dp_packet_batch *batch,
                    const struct fastpath_tail *tail)
{
    const struct nlattr *a = tail->actions;
    const struct ovs_action_push_tnl *push = nl_attr_get(a);
    struct dp_packet *packet;

    if (nl_attr_type(a) == OVS_ACTION_ATTR_TUNNEL_POP) {
        DP_PACKET_BATCH_FOR_EACH (i, packet, batch) {
            packet->md.in_port.odp_port = tail->context.in_port;
            vouch(packet);
        }
        fastpath_execute_tail(fp, batch, tail);
    } else if (spillway_batch_has_offloads(batch)
               || !dp_netdev_pmd_tunnel(fp->pmd, push->tnl_port)) {
        fastpath_execute_tail(fp, batch, tail);
    } else {
        if (netdev_tnl_is_header_ipv6(push->header)) {
            push_headers(batch, push, true);
        } else {
            push_headers(batch, push, false);
        }
        dp_netdev_pmd_execute(fp->pmd, batch, NULL, 0, nl_attr_next(a),
                              tail->size - NLA_ALIGN(a->nla_len));
    }
}
