/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fragments/whole.h"

#include "dp-packet.h"
#include "flow.h"
#include "odp-util.h"
#include "ovs-thread.h"
#include "ovs/fragment-hooks.h"
#include "ovs/offload.h"
#include "tnl-ports.h"

DEFINE_STATIC_PER_THREAD_DATA(struct whole *, current, NULL)

/* Neighbor and listener discovery are parsed further, and must not come in
 * fragments. */
static bool
has_ports(const struct flow *flow)
{
    return (flow->nw_proto == IPPROTO_TCP || flow->nw_proto == IPPROTO_UDP
            || flow->nw_proto == IPPROTO_SCTP || is_icmpv4(flow, NULL)
            || (is_icmpv6(flow, NULL)
                && ntohs(flow->tp_src) <= ICMP6_ECHO_REPLY));
}

static struct whole_ports
ports_of(const struct flow *flow)
{
    return (struct whole_ports) {
        flow->recirc_id, flow->tp_src, flow->tp_dst, flow->ct_tp_src,
        flow->ct_tp_dst, flow->tcp_flags,
    };
}

/* Until whole_end(), this thread's fragments are those of 'flow'. */
void
whole_begin(struct whole *whole, const struct flow *flow)
{
    whole->outer = *current_get();
    whole->applies = has_ports(flow);
    whole->proto = flow->nw_proto;
    whole->passes[0] = ports_of(flow);
    whole->n = 1;
    *current_get() = whole;
}

void
whole_end(struct whole *whole)
{
    *current_get() = whole->outer;
}

bool
whole_is_running(void)
{
    return *current_get() != NULL;
}

static struct whole_ports *
find_pass(struct whole *whole, uint32_t recirc_id)
{
    for (size_t i = 1; i < whole->n; i++) {
        if (whole->passes[i].recirc_id == recirc_id) {
            return &whole->passes[i];
        }
    }
    return NULL;
}

/* Call this when a fragment has been parsed into 'key'. */
void
spillway_fragment_parsed(struct dp_packet *packet, struct miniflow *key)
{
    struct whole *whole = *current_get();
    struct whole_ports *ports;
    struct flow flow;
    bool later;

    spillway_packet_forget_l4_checksum(packet);
    if (!whole || !whole->applies) {
        return;
    }

    miniflow_expand(key, &flow);
    later = flow.nw_frag & FLOW_NW_FRAG_LATER;
    ports = find_pass(whole, flow.recirc_id);
    if (later) {
        ports = ports ? ports : &whole->passes[0];
        flow.nw_proto = whole->proto;
        flow.tp_src = ports->tp_src;
        flow.tp_dst = ports->tp_dst;
        flow.tcp_flags = ports->tcp_flags;
        if (flow.ct_nw_proto) {
            flow.ct_tp_src = ports->ct_tp_src;
            flow.ct_tp_dst = ports->ct_tp_dst;
        }

        /* An action that sets a port must not find a header here. */
        packet->l4_ofs = (dp_packet_size(packet)
                          - dp_packet_l2_pad_size(packet));
    } else if (ports || whole->n < ARRAY_SIZE(whole->passes)) {
        *(ports ? ports : &whole->passes[whole->n++]) = ports_of(&flow);
    }
    flow.nw_frag = 0;

    /* A tunnel cannot be popped from fragments. */
    if (tnl_port_map_lookup(&flow, NULL) == ODPP_NONE) {
        miniflow_map_init(key, &flow);
        miniflow_init(key, &flow);
    }
}
