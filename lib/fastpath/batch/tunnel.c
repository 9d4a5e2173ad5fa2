/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/batch/tunnel.h"

#include "fastpath/batch/handoff.h"
#include "netlink.h"
#include "ovs/spillway-hooks.h"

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

/* Does to 'batch' what 'tail' would. */
void
fastpath_tunnel_run(struct fastpath *fp, struct dp_packet_batch *batch,
                    const struct fastpath_tail *tail)
{
    const struct nlattr *a = tail->actions;

    if (nl_attr_type(a) == OVS_ACTION_ATTR_TUNNEL_PUSH) {
        if (fastpath_tunnel_push(fp, batch, nl_attr_get(a))) {
            dp_netdev_pmd_execute(fp->pmd, batch, NULL, 0, nl_attr_next(a),
                                  tail->size - NLA_ALIGN(a->nla_len));
            return;
        }
    } else if (fastpath_tunnel_pop(fp, batch, nl_attr_get_odp_port(a),
                                   &tail->context)) {
        static const struct {
            struct nlattr header;
            uint32_t id;
        } recirc = { { sizeof recirc, OVS_ACTION_ATTR_RECIRC }, 0 };

        fastpath_execute(fp, batch, &tail->context, &recirc.header,
                         sizeof recirc);
        return;
    } else {
        struct dp_packet *packet;

        DP_PACKET_BATCH_FOR_EACH (i, packet, batch) {
            packet->md.in_port.odp_port = tail->context.in_port;
        }
    }
    fastpath_execute(fp, batch, &tail->context, a, tail->size);
}
