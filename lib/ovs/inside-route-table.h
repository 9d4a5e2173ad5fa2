/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_ROUTE_TABLE_H
#define OVS_INSIDE_ROUTE_TABLE_H 1

/* Reads the kernel's multipath routes, and those of its other tables.  Only
 * lib/route-table.c of Open vSwitch before 3.5 includes this. */

#include "netdev-provider.h"

/* Adding a port changes its link, so the routes are then read again. */
static bool
spillway_is_port(const char *name)
{
    struct netdev *netdev = netdev_from_name(name);
    bool is_port = netdev && !netdev->auto_classified;

    netdev_close(netdev);
    return is_port;
}

/* Returns true if the route 'rtm' is in none of the local, main and default
 * tables, and its device 'name' is not one of the switch's ports.  Later
 * releases ignore those of its ports too, but an underlay in a VRF needs
 * them. */
static inline bool
spillway_route_is_foreign(const struct rtmsg *rtm, const char *name)
{
    /* A number that does not fit shows as RT_TABLE_COMPAT, which is less. */
    return rtm->rtm_table < RT_TABLE_DEFAULT && !spillway_is_port(name);
}

/* Stores 'hop' in 'rd' and returns true, unless it is dead, is not behind one
 * of the switch's ports, or is of a kind that 'rd' cannot hold, as an IPv6
 * gateway for IPv4 is. */
static bool
spillway_take_next_hop(const struct rtnexthop *hop, bool ipv4,
                       struct route_data *rd)
{
    const struct nlattr *attrs = (const void *) (hop + 1), *gateway;
    size_t size = hop->rtnh_len - sizeof *hop;
    char name[IFNAMSIZ];

    gateway = nl_attr_find__(attrs, size, RTA_GATEWAY);
    if (hop->rtnh_flags & RTNH_F_DEAD
        || (gateway ? nl_attr_get_size(gateway) != (ipv4 ? 4 : 16) : size > 0)
        || !if_indextoname(hop->rtnh_ifindex, name)
        || !spillway_is_port(name)) {
        return false;
    }
    ovs_strlcpy(rd->ifname, name, sizeof rd->ifname);
    if (gateway) {
        rd->rta_gw = (ipv4 ? in6_addr_mapped_ipv4(nl_attr_get_be32(gateway))
                      : nl_attr_get_in6_addr(gateway));
    }
    return true;
}

/* If the route in 'msg' has several next hops, stores in 'rd' the first that
 * is of use. */
static void
spillway_parse_multipath(const struct ofpbuf *msg, bool ipv4,
                         struct route_data *rd)
{
    const struct nlattr *hops = nl_attr_find(
        msg, NLMSG_HDRLEN + sizeof(struct rtmsg), RTA_MULTIPATH);
    const struct rtnexthop *hop;
    struct ofpbuf rest;

    if (!hops) {
        return;
    }
    ofpbuf_use_const(&rest, nl_attr_get(hops), nl_attr_get_size(hops));
    do {
        hop = ofpbuf_at(&rest, 0, sizeof *hop);
    } while (hop && hop->rtnh_len >= sizeof *hop
             && ofpbuf_try_pull(&rest, RTNH_ALIGN(hop->rtnh_len))
             && !spillway_take_next_hop(hop, ipv4, rd));
}

#endif /* ovs/inside-route-table.h */
