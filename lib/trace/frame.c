/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "trace/frame.h"

#include "dp-packet.h"
#include "flow.h"
#include "openvswitch/dynamic-string.h"
#include "unaligned.h"

#define GENEVE_PORT 6081
#define VXLAN_PORT 4789

static uint16_t
read_16(const uint8_t *at)
{
    return at[0] << 8 | at[1];
}

/* Returns the offset of the Ethernet type that follows any VLAN tags. */
size_t
frame_type_offset(const uint8_t *frame, size_t size)
{
    size_t offset = offsetof(struct eth_header, eth_type);

    while (offset + VLAN_HEADER_LEN < size
           && eth_type_vlan(htons(read_16(&frame[offset])))) {
        offset += VLAN_HEADER_LEN;
    }
    return offset;
}

/* Returns the offset of the frame that Geneve or VXLAN carries, or 0. */
size_t
frame_inner_offset(const uint8_t *frame, size_t size)
{
    size_t l3 = frame_type_offset(frame, size) + 2, l4, inner;
    const uint8_t *ip = &frame[MIN(l3, size)];
    uint16_t type = l3 + IPV6_HEADER_LEN <= size ? read_16(ip - 2) : 0;
    uint16_t port;

    if (type == ETH_TYPE_IP && ip[9] == IPPROTO_UDP
        && !(read_16(&ip[6]) & IP_FRAG_OFF_MASK)) {
        l4 = l3 + (size_t) IP_IHL(ip[0]) * 4;
    } else if (type == ETH_TYPE_IPV6 && ip[6] == IPPROTO_UDP) {
        l4 = l3 + IPV6_HEADER_LEN;
    } else {
        return 0;
    }

    /* Each of the two has 8 bytes, and Geneve then has options. */
    inner = l4 + UDP_HEADER_LEN + 8;
    port = inner <= size ? read_16(&frame[l4 + 2]) : 0;
    if (port == GENEVE_PORT) {
        inner += (size_t) (frame[l4 + UDP_HEADER_LEN] & 0x3f) * 4;
    }
    return ((port == GENEVE_PORT || port == VXLAN_PORT)
            && inner + ETH_HEADER_LEN <= size ? inner : 0);
}

/* Appends 'address', and 'port' unless that is negative. */
void
frame_format_end(int family, const void *address, int port, struct ds *ds)
{
    bool has_brackets = family == AF_INET6 && port >= 0;
    char text[INET6_ADDRSTRLEN];

    ds_put_format(ds, has_brackets ? "[%s]" : "%s",
                  inet_ntop(family, address, text, sizeof text));
    if (port >= 0) {
        ds_put_format(ds, ":%d", port);
    }
}

/* Returns null for an IP protocol that is better known by its number. */
const char *
frame_protocol_name(uint8_t protocol)
{
    return (protocol == IPPROTO_TCP ? "tcp"
            : protocol == IPPROTO_UDP ? "udp"
            : protocol == IPPROTO_SCTP ? "sctp"
            : protocol == IPPROTO_ICMP ? "icmp"
            : protocol == IPPROTO_ICMPV6 ? "icmp6" : NULL);
}

static void
format_ip(const struct flow *flow, struct ds *ds)
{
    bool ipv6 = flow->dl_type == htons(ETH_TYPE_IPV6);
    int family = ipv6 ? AF_INET6 : AF_INET;
    const char *name = frame_protocol_name(flow->nw_proto);
    bool has_ports = (name && flow->nw_proto != IPPROTO_ICMP
                      && flow->nw_proto != IPPROTO_ICMPV6
                      && !(flow->nw_frag & FLOW_NW_FRAG_LATER));

    if (name) {
        ds_put_format(ds, "%s ", name);
    } else {
        ds_put_format(ds, "protocol %d ", flow->nw_proto);
    }
    frame_format_end(family,
                     ipv6 ? (const void *) &flow->ipv6_src : &flow->nw_src,
                     has_ports ? ntohs(flow->tp_src) : -1, ds);
    ds_put_cstr(ds, " > ");
    frame_format_end(family,
                     ipv6 ? (const void *) &flow->ipv6_dst : &flow->nw_dst,
                     has_ports ? ntohs(flow->tp_dst) : -1, ds);
}

/* Appends a text such as "udp 10.0.0.2:5000 > 20.0.0.1:53". */
void
frame_format_flow(const uint8_t *frame, size_t size, struct ds *ds)
{
    size_t inner = frame_inner_offset(frame, size);
    struct dp_packet *packet;
    struct flow flow;

    if (inner) {
        frame_format_flow(&frame[inner], size - inner, ds);
        ds_put_cstr(ds, " in ");
    }

    /* The headroom aligns the IP header. */
    packet = dp_packet_clone_data_with_headroom(frame, size, 2);
    flow_extract(packet, &flow);
    if (is_ip_any(&flow) && dp_packet_l4(packet)) {
        format_ip(&flow, ds);
    } else if (flow.dl_type == htons(ETH_TYPE_ARP)) {
        ds_put_format(ds, "arp "IP_FMT" > "IP_FMT, IP_ARGS(flow.nw_src),
                      IP_ARGS(flow.nw_dst));
    } else {
        ds_put_format(ds, "type 0x%04x "ETH_ADDR_FMT" > "ETH_ADDR_FMT,
                      ntohs(flow.dl_type), ETH_ADDR_ARGS(flow.dl_src),
                      ETH_ADDR_ARGS(flow.dl_dst));
    }
    dp_packet_delete(packet);
}

/* Returns the id in the outer VLAN tag, or 0. */
int
frame_vlan(const uint8_t *frame, size_t size)
{
    size_t type = offsetof(struct eth_header, eth_type);

    return (frame_type_offset(frame, size) > type
            ? read_16(&frame[type + 2]) & VLAN_VID_MASK : 0);
}
