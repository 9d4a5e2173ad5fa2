/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_LOSSES_H
#define OVS_INSIDE_LOSSES_H 1

/* What keeps a translation's packets from being lost in silence.  Only Open
 * vSwitch's ofproto/ofproto-dpif-xlate.c includes this. */

#include "ovs-features.h"
#include "ovs/spillway-hooks.h"
#include "ovs/trace-hooks.h"

/* The kernel's datapath has its own ways, and Open vSwitch's tests expect the
 * dummy one's actions to the letter. */
static bool
spillway_is_userspace(const struct xlate_ctx *ctx)
{
    return !strcmp(ctx->xbridge->ofproto->backer->type, "netdev");
}

/* Stock leaves out the changes to the IP header of a packet whose protocol is
 * 0, as a malformed one's is.  Unless its megaflow matches on the protocol,
 * that leaves them out for the sound packets that follow, too. */
static void
spillway_match_protocol_zero(struct xlate_ctx *ctx)
{
    const struct flow *flow = &ctx->xin->flow;

    if (!flow->nw_proto && is_ip_any(flow) && !ctx->was_mpls
        && !ctx->pending_decap && spillway_is_userspace(ctx)) {
        ctx->wc->masks.nw_proto = UINT8_MAX;
    }
}

static bool
spillway_send_to_underlay(const struct spillway_tunnel_route *route,
                          struct dp_packet *packet)
{
    struct ofproto_dpif *ofproto = ofproto_dpif_lookup_by_name(route->bridge);
    struct ofpact_output output;
    struct flow flow;

    ofpact_init(&output.ofpact, OFPACT_OUTPUT, sizeof output);
    output.port = OFPP_TABLE;
    flow_extract(packet, &flow);
    flow.in_port.ofp_port = route->port;
    return ofproto && !ofproto_dpif_execute_actions(
        ofproto, ofproto_dpif_get_tables_version(ofproto), &flow, NULL,
        &output.ofpact, sizeof output, packet);
}

static void
spillway_solicit(const struct spillway_tunnel_route *route)
{
    struct dp_packet packet;

    dp_packet_init(&packet, 0);
    if (IN6_IS_ADDR_V4MAPPED(&route->next_hop)) {
        compose_arp(&packet, ARP_OP_REQUEST, route->local_mac, eth_addr_zero,
                    true, in6_addr_get_mapped_ipv4(&route->local_ip),
                    in6_addr_get_mapped_ipv4(&route->next_hop));
    } else {
#if OVS_HAS_UNICAST_SOLICITATIONS
        compose_nd_ns(&packet, true, route->local_mac, eth_addr_zero,
                      &route->local_ip, &route->next_hop);
#else
        compose_nd_ns(&packet, route->local_mac, &route->local_ip,
                      &route->next_hop);
#endif
    }
    spillway_send_to_underlay(route, &packet);
    dp_packet_uninit(&packet);
}

/* Adds the actions for output to 'tunnel' while 'next_hop', beyond 'out_dev',
 * is unresolved.  lib/tunnel-neighbors.c says what they do.  Returns false
 * if it adds none. */
static bool
spillway_hold_for_neighbor(struct xlate_ctx *ctx, const struct xport *tunnel,
                           odp_port_t tunnel_port, const struct flow *flow,
                           const struct xport *out_dev, struct eth_addr smac,
                           const struct in6_addr *source,
                           const struct in6_addr *next_hop)
{
    struct spillway_tunnel_route route = {
        .ends = { *source, flow_tnl_dst(&flow->tunnel) },
        .next_hop = *next_hop,
        .port = out_dev->ofp_port,
        .send = spillway_send_to_underlay,
        .solicit = spillway_solicit,
        .local_mac = smac,
        .tunnel = tunnel->ofport,
        .underlay = out_dev->ofport,
    };
    struct netdev_tnl_build_header_params params;
    struct ovs_action_push_tnl push;
    size_t offset;

    netdev_init_tnl_build_header_params(&params, flow, source, eth_addr_zero,
                                        smac);
    if (!spillway_is_userspace(ctx)
        || tnl_port_build_header(tunnel->ofport, &push, &params)) {
        return false;
    }
    ovs_strzcpy(route.bridge, out_dev->xbridge->name, sizeof route.bridge);
    if (ovs_router_get_netdev_source_address(
            next_hop, netdev_get_name(out_dev->netdev), &route.local_ip)) {
        route.local_ip = *source;
    }
    spillway_tunnel_unresolved(&route);

    push.tnl_port = tunnel_port;
    push.out_port = out_dev->odp_port;
    offset = nl_msg_start_nested(ctx->odp_actions, OVS_ACTION_ATTR_CLONE);
    odp_put_tnl_push_action(ctx->odp_actions, &push);
    nl_msg_put_odp_port(ctx->odp_actions, OVS_ACTION_ATTR_OUTPUT, tunnel_port);
    nl_msg_end_nested(ctx->odp_actions, offset);
    return true;
}

/* Call this when the translation's actions are final. */
static void
spillway_make_drops_explicit(const struct xlate_ctx *ctx)
{
    struct ofpbuf *actions = ctx->xin->odp_actions;
    uint64_t stub[1024 / 8];
    struct ofpbuf old = OFPBUF_STUB_INITIALIZER(stub);

    if (ctx->xin->packet
        && ctx->xout->slow & (SLOW_BFD | SLOW_CFM | SLOW_LACP | SLOW_LLDP
                              | SLOW_STP)) {
        spillway_note_consumed(ctx->xin->packet);
    }
    if (actions && actions->size && actions->size < UINT16_MAX / 2
        && !ctx->xout->slow && spillway_is_userspace(ctx)
        && ovs_explicit_drop_action_supported(ctx->xbridge->ofproto)) {
        ofpbuf_put(&old, actions->data, actions->size);
        ofpbuf_clear(actions);
        spillway_put_with_drops(actions, old.data, old.size);
        ofpbuf_uninit(&old);
    }
}

#endif /* ovs/inside-losses.h */
