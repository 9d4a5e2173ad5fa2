/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* What becomes of a packet that NAT cannot translate, and ICMP's ids.
 *
 * Stock sends every such packet on as it came.  We drop one whose connection
 * was refused, because it would carry an inside address out.
 *
 * An invalid packet is harder to judge.  OVN sends a router's own packets, and
 * the answers of hosts that were reached without NAT, through the same action
 * as those that it means to translate.  Conntrack calls many of them invalid,
 * and they work only because they leave unchanged.  So an invalid packet is
 * dropped only if no receiver could use it. */

#include <config.h>
#include "conntrack/nat.h"

#include "conntrack/fragment.h"
#include "conntrack/table.h"
#include "coverage.h"
#include "csum.h"
#include "dp-packet.h"
#include "flow.h"
#include "ipf.h"
#include "netlink.h"
#include "ovs-thread.h"
#include "timeval.h"

COVERAGE_DEFINE(datapath_drop_conntrack_table_full);
COVERAGE_DEFINE(datapath_drop_conntrack_zone_full);
COVERAGE_DEFINE(datapath_drop_nat_invalid);
COVERAGE_DEFINE(datapath_drop_nat_ports_exhausted);

/* No packet has all of these otherwise. */
#define REFUSED (CS_NEW | CS_ESTABLISHED | CS_RELATED | CS_INVALID)

/* A refusal, or CONN_N_REFUSALS for an invalid packet. */
DEFINE_STATIC_PER_THREAD_DATA(enum spillway_conn_refusal, last_cause, 0)

/* Counts 'n' more drops under the cause of this thread's last one. */
void
conn_nat_count_again(size_t n)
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
    case CONN_N_REFUSALS:
        COVERAGE_ADD(datapath_drop_nat_invalid, n);
        break;
    }
}

static void
count_drop(enum spillway_conn_refusal cause)
{
    *last_cause_get() = cause;
    conn_nat_count_again(1);
}

/* Returns true if 'nat', which may be null, gives a new address to the end or
 * ends in 'actions'.  OVN also commits with a NAT that only avoids clashes. */
static bool
sets_address(const struct nat_action_info_t *nat, uint16_t actions)
{
    return (nat && nat->nat_action & actions
            && !is_all_zeros(&nat->min_addr, sizeof nat->min_addr));
}

/* Returns true if the source of 'packet' is an address that 'nat' gives out,
 * as that of a router's own packets can be. */
static bool
has_nat_source(const struct dp_packet *packet,
               const struct nat_action_info_t *nat)
{
    const struct ovs_16aligned_ip6_hdr *ip6 = dp_packet_l3(packet);
    const struct ip_header *ip = dp_packet_l3(packet);
    bool is_ipv6 = IP_VER(ip->ip_ihl_ver) == 6;
    const void *source = is_ipv6 ? (const void *) &ip6->ip6_src : &ip->ip_src;
    size_t size = is_ipv6 ? sizeof ip6->ip6_src : sizeof ip->ip_src;

    return (sets_address(nat, NAT_ACTION_SRC)
            && memcmp(source, &nat->min_addr, size) >= 0
            && memcmp(source, &nat->max_addr, size) <= 0);
}

/* Counts a connection that could not be made for 'packet'.  If it needed that
 * to be translated, marks it for spillway_conn_drop_untranslated(). */
void
spillway_conn_refuse(struct conntrack *ct, enum spillway_conn_refusal reason,
                     struct dp_packet *packet,
                     const struct nat_action_info_t *nat)
    OVS_REQUIRES(ct->ct_lock)
{
    spillway_counter_add(&ct->table->refusals[reason], 1);
    if ((reason == CONN_NAT_EXHAUSTED
         || sets_address(nat, NAT_ACTION_SRC | NAT_ACTION_DST))
        && !has_nat_source(packet, nat)) {
        packet->md.ct_state = REFUSED;
        count_drop(reason);
    }
}

/* Returns true if 'flow' is of a TCP connection that has no NAT.  Conntrack
 * can lose track of its window while both ends are content. */
static bool
has_connection_without_nat(struct conntrack *ct, const struct flow *flow)
{
    struct conn_key key;
    struct conn *conn;

    memset(&key, 0, sizeof key);
    if (flow->dl_type == htons(ETH_TYPE_IP)) {
        key.src.addr.ipv4 = flow->nw_src;
        key.dst.addr.ipv4 = flow->nw_dst;
    } else {
        key.src.addr.ipv6 = flow->ipv6_src;
        key.dst.addr.ipv6 = flow->ipv6_dst;
    }
    key.src.port = flow->tp_src;
    key.dst.port = flow->tp_dst;
    key.dl_type = flow->dl_type;
    key.nw_proto = IPPROTO_TCP;
    key.zone = flow->ct_zone;
    return (spillway_conn_lookup(ct, &key, time_msec(), &conn, NULL)
            && !conn->nat_action);
}

/* Returns true if 'packet', which conntrack has found invalid and 'nat' has
 * left alone, can be part of an exchange all the same. */
static bool
is_usable(struct conntrack *ct, struct dp_packet *packet,
          const struct nat_action_info_t *nat)
{
    struct ipf_status reassembly;
    struct datagram_key datagram;
    struct fragment fragment;
    struct flow flow;
    bool is_ipv6;

    flow_extract(packet, &flow);
    is_ipv6 = flow.dl_type == htons(ETH_TYPE_IPV6);
    if (!is_ip_any(&flow)) {
        return true;
    }

    if (flow.nw_frag
        || fragment_parse(packet, is_ipv6, &fragment, &datagram)) {
        /* After an earlier ct action, 'flow' is that of its whole datagram.
         * With reassembly on, it contradicts the other fragments. */
        ipf_get_status(ct->ipf, &reassembly);
        return !(is_ipv6 ? reassembly.v6 : reassembly.v4).enabled;
    } else if (!dp_packet_l4(packet)) {
        return false;
    } else if (has_nat_source(packet, nat)
               || is_icmpv4(&flow, NULL) || is_icmpv6(&flow, NULL)) {
        /* Of ICMP, only a request can open a connection.  That leaves out
         * replies, errors, and neighbor, router and listener discovery. */
        return true;
    } else if (flow.nw_proto == IPPROTO_TCP) {
        uint16_t flags = ntohs(flow.tcp_flags) & (TCP_SYN | TCP_ACK | TCP_FIN
                                                  | TCP_RST);

        if (flags == (TCP_SYN | TCP_ACK)
            || has_connection_without_nat(ct, &flow)) {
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

/* Call this once 'batch' has been through 'ct'. */
void
spillway_conn_drop_untranslated(struct conntrack *ct,
                                struct dp_packet_batch *batch, bool commit,
                                const struct nat_action_info_t *nat)
{
    size_t i, n = dp_packet_batch_size(batch);
    struct dp_packet *packet;
    bool hides_source;

    if (!commit || !nat) {
        return;
    }
    hides_source = sets_address(nat, NAT_ACTION_SRC);
    DP_PACKET_BATCH_REFILL_FOR_EACH (i, n, packet, batch) {
        uint8_t state = packet->md.ct_state;

        if (OVS_UNLIKELY((state & REFUSED) == REFUSED)) {
            dp_packet_delete(packet);
        } else if (OVS_UNLIKELY(state & CS_INVALID) && hides_source
                   && !(state & (CS_SRC_NAT | CS_DST_NAT))
                   && !is_usable(ct, packet, nat)) {
            count_drop(CONN_N_REFUSALS);
            dp_packet_delete(packet);
        } else {
            dp_packet_batch_add(batch, packet);
        }
    }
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

/* Gives 'packet', if it is ICMP, the id that 'key' has. */
void
spillway_conn_set_icmp_id(struct dp_packet *packet, const struct conn_key *key)
{
    if (conn_key_is_icmp(key)) {
        /* These two fields are in the same places in ICMPv6. */
        struct icmp_header *icmp = dp_packet_l4(packet);
        ovs_be16 *id = &icmp->icmp_fields.echo.id;

        if (*id != key->src.icmp_id) {
            icmp->icmp_csum = recalc_csum16(icmp->icmp_csum, *id,
                                            key->src.icmp_id);
            *id = key->src.icmp_id;
        }
    }
}
