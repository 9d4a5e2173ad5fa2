/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Stock sends on as it came each packet that NAT cannot translate.  We drop
 * one whose connection was refused, because it would carry an inside address
 * out.
 *
 * An invalid packet is harder to judge.  OVN sends a router's own packets, and
 * the answers of hosts that were reached without NAT, through the same action
 * as those that it means to translate.  Conntrack calls many of them invalid,
 * and they work only because they leave unchanged.  So an invalid packet is
 * dropped only if no receiver could use it. */

#include <config.h>
#include "conntrack/untranslated.h"

#include "conntrack/parse.h"
#include "conntrack/tracker.h"
#include "coverage.h"
#include "dp-packet.h"
#include "flow.h"
#include "netlink.h"
#include "ovs/fragment-hooks.h"
#include "ovs/spillway-hooks.h"

COVERAGE_DEFINE(datapath_drop_conntrack_flushed);
COVERAGE_DEFINE(datapath_drop_conntrack_host_full);
COVERAGE_DEFINE(datapath_drop_conntrack_table_full);
COVERAGE_DEFINE(datapath_drop_conntrack_zone_full);
COVERAGE_DEFINE(datapath_drop_nat_invalid);
COVERAGE_DEFINE(datapath_drop_nat_ports_exhausted);

/* A refusal, or CONN_N_REFUSALS for an invalid packet. */
DEFINE_STATIC_PER_THREAD_DATA(enum conn_refusal, last_cause, 0)

/* Counts 'n' more drops under the cause of this thread's last one. */
void
conn_count_drops_again(size_t n)
{
    switch (*last_cause_get()) {
    case CONN_TABLE_FULL:
        COVERAGE_ADD(datapath_drop_conntrack_table_full, n);
        break;
    case CONN_ZONE_FULL:
        COVERAGE_ADD(datapath_drop_conntrack_zone_full, n);
        break;
    case CONN_NAT_EXHAUSTED:
        COVERAGE_ADD(datapath_drop_nat_ports_exhausted, n);
        break;
    case CONN_HOST_FULL:
        COVERAGE_ADD(datapath_drop_conntrack_host_full, n);
        break;
    case CONN_FLUSHED:
        COVERAGE_ADD(datapath_drop_conntrack_flushed, n);
        break;
    case CONN_N_REFUSALS:
        COVERAGE_ADD(datapath_drop_nat_invalid, n);
        break;
    }
}

/* Returns the name of the cause of this thread's last drop. */
const char *
conn_last_drop_cause(void)
{
    static const char *const causes[CONN_N_REFUSALS + 1] = {
        [CONN_TABLE_FULL] = "conntrack_table_full",
        [CONN_ZONE_FULL] = "conntrack_zone_full",
        [CONN_NAT_EXHAUSTED] = "nat_ports_exhausted",
        [CONN_HOST_FULL] = "conntrack_host_full",
        [CONN_FLUSHED] = "conntrack_flushed",
        [CONN_N_REFUSALS] = "nat_invalid",
    };
    enum conn_refusal cause = *last_cause_get();

    return causes[cause];
}

/* Counts a drop unless 'passes', and returns that. */
static bool
decide(bool passes, enum conn_refusal cause)
{
    if (!passes) {
        *last_cause_get() = cause;
        conn_count_drops_again(1);
    }
    return passes;
}

/* OVN also commits with a source NAT that only avoids clashes. */
static bool
hides_source(const struct conn_action *action)
{
    return (action->commit && action->range.trait == CONN_SNAT
            && action->range.has_address);
}

/* Returns true if the source of 'packet' is an address that 'action' gives
 * out, as that of a router's own packets can be. */
static bool
has_nat_source(const struct dp_packet *packet,
               const struct conn_action *action)
{
    const struct ovs_16aligned_ip6_hdr *ip6 = dp_packet_l3(packet);
    const struct ip_header *ip = dp_packet_l3(packet);
    bool is_ipv6 = IP_VER(ip->ip_ihl_ver) == 6;
    const void *source = is_ipv6 ? (const void *) &ip6->ip6_src : &ip->ip_src;
    size_t size = is_ipv6 ? sizeof ip6->ip6_src : sizeof ip->ip_src;

    return (hides_source(action)
            && memcmp(source, &action->range.min_addr, size) >= 0
            && memcmp(source, &action->range.max_addr, size) <= 0);
}

/* For a packet that needed a connection to be translated, and has none. */
bool
conn_refused_may_pass(const struct conn_action *action,
                      const struct dp_packet *packet, enum conn_refusal cause)
{
    return decide(has_nat_source(packet, action), cause);
}

/* Returns true if 'packet' can be part of an exchange although invalid. */
static bool
is_usable(struct conntrack *ct, const struct conn_action *action,
          struct dp_packet *packet)
{
    struct flow flow;
    bool is_ipv6;

    flow_extract(packet, &flow);
    is_ipv6 = flow.dl_type == htons(ETH_TYPE_IPV6);
    if (!is_ip_any(&flow)) {
        return true;
    }

    if (flow.nw_frag
        || (dp_packet_l4(packet) && conn_is_fragment(packet, is_ipv6))) {
        /* After an earlier ct action, 'flow' is that of its whole datagram.
         * With reassembly on, it contradicts the other fragments. */
        return !ipf_get_settings(ct->ipf, is_ipv6).enabled;
    } else if (!dp_packet_l4(packet)) {
        return false;
    } else if (has_nat_source(packet, action)
               || is_icmpv4(&flow, NULL) || is_icmpv6(&flow, NULL)) {
        /* Of ICMP, only a request can open a connection.  That leaves out
         * replies, errors, and neighbor, router and listener discovery. */
        return true;
    } else if (flow.nw_proto == IPPROTO_TCP) {
        uint16_t flags = ntohs(flow.tcp_flags) & (TCP_SYN | TCP_ACK | TCP_FIN
                                                  | TCP_RST);

        if (flags == (TCP_SYN | TCP_ACK)) {
            return true;
        } else if (flags & (TCP_FIN | TCP_RST)) {
            return false;
        }
    }

    /* Conntrack rejects port 0, which UDP allows as a source.  It also checks
     * the checksum of a source-routed packet against the wrong address. */
    return ((flow.nw_proto == IPPROTO_UDP && !flow.tp_src && flow.tp_dst)
            || packet->l4_ofs - packet->l3_ofs > (is_ipv6 ? IPV6_HEADER_LEN
                                                          : IP_HEADER_LEN));
}

/* For an invalid packet that has no connection. */
bool
conn_invalid_may_pass(struct conntrack *ct, const struct conn_action *action,
                      struct dp_packet *packet)
{
    return decide(!hides_source(action) || is_usable(ct, action, packet),
                  CONN_N_REFUSALS);
}

bool
spillway_ends_in_ct(const struct nlattr *actions, size_t size)
{
    const struct nlattr *a;
    bool is_ct = false;
    size_t left;

    NL_ATTR_FOR_EACH_UNSAFE (a, left, actions, size) {
        is_ct = nl_attr_type(a) == OVS_ACTION_ATTR_CT;
    }
    return is_ct;
}
