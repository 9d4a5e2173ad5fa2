/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Takes off the outer headers of Geneve and VXLAN. */

#include <config.h>
#include "fastpath/batch/tunnel.h"

#include "fastpath/batch/handoff.h"
#include "netdev.h"
#include "ovs/datapath.h"

BUILD_ASSERT_DECL(sizeof(struct genevehdr) == sizeof(struct vxlanhdr));

static inline ALWAYS_INLINE size_t
udp_offset(bool ipv6)
{
    return ETH_HEADER_LEN + (ipv6 ? IPV6_HEADER_LEN : IP_HEADER_LEN);
}

/* Returns the length of the outer headers of 'packet', or 0 if there is
 * anything odd about them. */
static inline ALWAYS_INLINE size_t
check(const struct dp_packet *packet, bool geneve, bool ipv6)
{
    size_t len = udp_offset(ipv6) + UDP_HEADER_LEN + sizeof(struct genevehdr);
    size_t size = dp_packet_size(packet);
    uint8_t *l2 = fastpath_packet_data(packet);
    const struct fastpath_frame frame = { .l3 = l2 + ETH_HEADER_LEN,
                                          .ip_len = size - ETH_HEADER_LEN };
    const void *header = l2 + udp_offset(ipv6) + UDP_HEADER_LEN;
    uint8_t proto = frame.l3[ipv6 ? offsetof(struct ip6_hdr, ip6_nxt)
                                  : offsetof(struct ip_header, ip_proto)];
    const struct eth_header *eth = ALIGNED_CAST(const void *, l2);
    const ovs_be16 *words = ALIGNED_CAST(const void *, frame.l3);
    size_t ip_len = ipv6 ? IPV6_HEADER_LEN + ntohs(words[2]) : ntohs(words[1]);

    if (OVS_UNLIKELY(eth->eth_type == htons(ETH_TYPE_VLAN_8021Q)
                     || (ipv6 && IP_VER(frame.l3[0]) != 6)
                     || ip_len != size - ETH_HEADER_LEN
                     || proto != IPPROTO_UDP || size < len
                     || spillway_packet_lacks_l4_checksum(packet)
                     || !fastpath_is_intact(packet, &frame, proto, ipv6))) {
        return 0;
    } else if (geneve) {
        const struct genevehdr *h = header;

        len += h->opt_len * 4;
        return (!h->ver && h->proto_type == htons(ETH_TYPE_TEB) && len < size
                ? len : 0);
    } else {
        const struct vxlanhdr *h = header;

        return (get_16aligned_be32(&h->vx_flags) == htonl(VXLAN_FLAGS)
                && !(get_16aligned_be32(&h->vx_vni) & htonl(0xff))
                && len < size ? len : 0);
    }
}

/* One memset() of this size compiles to a slow string instruction. */
static inline ALWAYS_INLINE void
clear_tunnel(struct flow_tnl *tnl)
{
    memset(tnl, 0, offsetof(struct flow_tnl, tun_id));
    memset(&tnl->tun_id, 0, (offsetof(struct flow_tnl, metadata.opts)
                             - offsetof(struct flow_tnl, tun_id)));
}

static inline ALWAYS_INLINE void
extract(struct flow_tnl *tnl, const uint8_t *l2, bool geneve, bool ipv6)
{
    const struct udp_header *udp = ALIGNED_CAST(const void *,
                                                l2 + udp_offset(ipv6));
    const struct genevehdr *h = ALIGNED_CAST(const void *, udp + 1);
    const void *l3 = l2 + ETH_HEADER_LEN;
    uint16_t flags = FLOW_TNL_F_KEY | (udp->udp_csum ? FLOW_TNL_F_CSUM : 0);

    if (ipv6) {
        const struct ovs_16aligned_ip6_hdr *ip = l3;

        memcpy(&tnl->ipv6_src, &ip->ip6_src, sizeof tnl->ipv6_src);
        memcpy(&tnl->ipv6_dst, &ip->ip6_dst, sizeof tnl->ipv6_dst);
        tnl->ip_tos = ntohl(get_16aligned_be32(&ip->ip6_flow)) >> 20;
        tnl->ip_ttl = ip->ip6_hlim;
    } else {
        const struct ip_header *ip = l3;

        tnl->ip_src = get_16aligned_be32(&ip->ip_src);
        tnl->ip_dst = get_16aligned_be32(&ip->ip_dst);
        tnl->ip_tos = ip->ip_tos;
        tnl->ip_ttl = ip->ip_ttl;
        flags |= ip->ip_frag_off & htons(IP_DF) ? SPILLWAY_TUNNEL_DF : 0;
    }
    tnl->tp_src = udp->udp_src;
    tnl->tp_dst = udp->udp_dst;

    /* VXLAN has its VNI in the same place. */
    tnl->tun_id = htonll(ntohl(get_16aligned_be32(&h->vni)) >> 8);
    if (geneve) {
        enum { OVN_OPTION_LEN = 8 };
        size_t len = h->opt_len * 4;

        if (OVS_LIKELY(len == OVN_OPTION_LEN)) {
            memcpy(tnl->metadata.opts.gnv, h->options, OVN_OPTION_LEN);
        } else {
            memcpy(tnl->metadata.opts.gnv, h->options, len);
        }
        tnl->metadata.present.len = len;
        flags |= FLOW_TNL_F_UDPIF | (h->oam ? FLOW_TNL_F_OAM : 0);
    }
    tnl->flags = flags;
}

static inline ALWAYS_INLINE bool
pop(struct dp_packet_batch *batch, odp_port_t from, odp_port_t to, bool geneve,
    bool ipv6)
{
    uint16_t lengths[FASTPATH_BURST];
    struct dp_packet *packet;

    DP_PACKET_BATCH_FOR_EACH (i, packet, batch) {
        lengths[i] = check(packet, geneve, ipv6);
        if (OVS_UNLIKELY(!lengths[i])) {
            return false;
        }
    }
    DP_PACKET_BATCH_FOR_EACH (i, packet, batch) {
        pkt_metadata_init(&packet->md, to);
        packet->md.orig_in_port = from;
        clear_tunnel(&packet->md.tunnel);
        extract(&packet->md.tunnel, fastpath_packet_data(packet), geneve,
                ipv6);
        dp_packet_reset_packet(packet, lengths[i]);
        dp_packet_reset_offload(packet);
    }
    return true;
}

/* Does to 'batch' what 'tail', which is one pop, would.  If any packet is odd,
 * leaves them all to stock, which drops what is wrong. */
void
fastpath_tunnel_pop(struct fastpath *fp, struct dp_packet_batch *batch,
                    const struct fastpath_tail *tail)
{
    static const struct {
        struct nlattr header;
        uint32_t id;
    } recirc = { { sizeof recirc, OVS_ACTION_ATTR_RECIRC }, 0 };
    const struct fastpath_context *context = &tail->context;
    odp_port_t to = nl_attr_get_odp_port(tail->actions);
    const struct netdev *netdev = dp_netdev_pmd_tunnel(fp->pmd, to);
    const char *type = netdev ? netdev_get_type(netdev) : "";
    bool geneve = !strcmp(type, "geneve");
    struct dp_packet *packet;

    if ((geneve || !strcmp(type, "vxlan"))
        && (context->ipv6 ? pop(batch, context->in_port, to, geneve, true)
                          : pop(batch, context->in_port, to, geneve, false))) {
        fastpath_execute(fp, batch, context, &recirc.header, sizeof recirc);
        return;
    }
    DP_PACKET_BATCH_FOR_EACH (i, packet, batch) {
        const struct eth_header *eth = dp_packet_data(packet);
        struct fastpath_frame frame = { .ip_len = 0 };
        struct fastpath_key key = { .f.nw_proto = 0 };

        /* The pipeline has accepted these headers, so this cannot miss. */
        fastpath_parse_frame(dp_packet_data(packet), dp_packet_size(packet),
                             eth_type_vlan(eth->eth_type), &key, &frame);
        fastpath_mark_parsed(packet, &frame, &key.f, context->ipv6);
        packet->md.in_port.odp_port = context->in_port;
    }
    fastpath_execute(fp, batch, context, tail->actions, tail->size);
}
