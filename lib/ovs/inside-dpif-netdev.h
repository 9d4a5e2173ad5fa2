/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_DPIF_NETDEV_H
#define OVS_INSIDE_DPIF_NETDEV_H 1

/* Functions of ours that need what is private to Open vSwitch's
 * lib/dpif-netdev.c.  Only that file includes this, near its end. */

void
dp_netdev_pmd_execute(struct dp_netdev_pmd_thread *pmd,
                      struct dp_packet_batch *packets, const struct flow *flow,
                      uint32_t depth, const struct nlattr *actions,
                      size_t actions_len)
{
    uint32_t *current = recirc_depth_get();
    uint32_t outer = *current;

    *current = depth;
    dp_netdev_execute_actions(pmd, packets, true, flow, actions, actions_len);
    *current = outer;
}

/* Runs 'action' on 'packets', which stay the caller's. */
void
dp_netdev_pmd_execute_one(struct dp_netdev_pmd_thread *pmd,
                          struct dp_packet_batch *packets,
                          const struct flow *flow, const struct nlattr *action)
{
    dp_netdev_execute_actions(pmd, packets, false, flow, action,
                              NLA_ALIGN(action->nla_len));
}

struct conntrack *
dp_netdev_pmd_conntrack(const struct dp_netdev_pmd_thread *pmd)
{
    return pmd->dp->conntrack;
}

struct netdev *
dp_netdev_pmd_ref_netdev(struct dp_netdev_pmd_thread *pmd, odp_port_t port_no)
{
    struct dp_netdev_port *port;
    struct netdev *netdev;

    ovs_rwlock_rdlock(&pmd->dp->port_rwlock);
    port = dp_netdev_lookup_port(pmd->dp, port_no);
    netdev = port ? netdev_ref(port->netdev) : NULL;
    ovs_rwlock_unlock(&pmd->dp->port_rwlock);
    return netdev;
}

/* Returns null if 'port_no' is not a tunnel. */
struct netdev *
dp_netdev_pmd_tunnel(const struct dp_netdev_pmd_thread *pmd,
                     odp_port_t port_no)
{
    struct tx_port *p = pmd_tnl_port_cache_lookup(pmd, port_no);

    return p ? p->port->netdev : NULL;
}

#include "ovs/inside-meters.h"

#endif /* ovs/inside-dpif-netdev.h */
