/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/batch/tunnel.h"

#include "fastpath/batch/handoff.h"
#include "netlink.h"
#include "ovs/spillway-hooks.h"

/* Does to 'batch' what 'tail' would, and returns ODPP_NONE.  Or, if 'tail'
 * ends in a plain output, does the rest and returns that port. */
odp_port_t
fastpath_tunnel_run(struct fastpath *fp, struct dp_packet_batch *batch,
                    const struct fastpath_tail *tail)
{
    const struct nlattr *a = tail->actions;

    if (nl_attr_type(a) == OVS_ACTION_ATTR_TUNNEL_PUSH) {
        if (fastpath_tunnel_push(fp, batch, nl_attr_get(a))) {
            size_t size = tail->size - NLA_ALIGN(a->nla_len);

            a = nl_attr_next(a);
            if (nl_attr_type(a) == OVS_ACTION_ATTR_OUTPUT
                && a->nla_len == size) {
                return nl_attr_get_odp_port(a);
            }
            dp_netdev_pmd_execute(fp->pmd, batch, NULL, 0, a, size);
            return ODPP_NONE;
        }
    } else if (fastpath_tunnel_pop(fp, batch, nl_attr_get_odp_port(a),
                                   &tail->context)) {
        static const struct {
            struct nlattr header;
            uint32_t id;
        } recirc = { { sizeof recirc, OVS_ACTION_ATTR_RECIRC }, 0 };

        fastpath_execute(fp, batch, &tail->context, &recirc.header,
                         sizeof recirc);
        return ODPP_NONE;
    } else {
        struct dp_packet *packet;

        DP_PACKET_BATCH_FOR_EACH (i, packet, batch) {
            packet->md.in_port.odp_port = tail->context.in_port;
        }
    }
    fastpath_execute(fp, batch, &tail->context, a, tail->size);
    return ODPP_NONE;
}
