/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Takes fragments out of the ct action, in place of Open vSwitch's ipf.
 *
 * Each is held with the actions that it had left.  The thread that completes a
 * datagram takes a stand-in for it through the first fragment's ct action, and
 * then runs each fragment's own actions at once. */

#include <config.h>

#include "conntrack/tracker.h"
#include "conntrack/untranslated.h"
#include "coverage.h"
#include "fragments/reassembly.h"
#include "fragments/whole.h"
#include "netlink.h"
#include "ovs/batch.h"
#include "ovs/fragment-hooks.h"
#include "ovs/spillway-hooks.h"

COVERAGE_DEFINE(datapath_drop_fragment_invalid);

/* Returns the bytes from 'a' to the end of its list, which is 'actions' or is
 * nested in them. */
static size_t
bytes_left(const struct nlattr *a, const struct nlattr *actions, size_t size)
{
    const struct nlattr *b;
    size_t left;

    NL_ATTR_FOR_EACH_UNSAFE (b, left, actions, size) {
        if (b == a) {
            return left;
        } else if (a < nl_attr_next(b)) {
            return bytes_left(a, nl_attr_get(b), nl_attr_get_size(b));
        }
    }
    OVS_NOT_REACHED();
}

static bool
same_way(const struct fragment *a, const struct fragment *b)
{
    return (a->packet->md.in_port.odp_port == b->packet->md.in_port.odp_port
            && fragments_share_actions(a, b));
}

/* Runs the actions after ct, on as many fragments at a time as have the same
 * ones and came the same way. */
static void
send_on(struct dp_netdev_pmd_thread *pmd, struct ovs_list *fragments,
        const struct flow *flow, uint32_t depth)
{
    struct dp_packet_batch batch;
    struct fragment *f;

    dp_packet_batch_init(&batch);
    LIST_FOR_EACH (f, node, fragments) {
        dp_packet_batch_add(&batch, f->packet);
        if (f->node.next == fragments || spillway_batch_is_full(&batch)
            || !same_way(f, fragment_at(f->node.next))) {
            dp_netdev_pmd_execute(pmd, &batch, flow, depth,
                                  nl_attr_next(f->actions),
                                  f->size - NLA_ALIGN(f->actions->nla_len));
            spillway_batch_destroy(&batch);
            dp_packet_batch_init(&batch);
        }
        f->packet = NULL;
    }
}

static void
complete(struct dp_netdev_pmd_thread *pmd, struct ovs_list *fragments,
         bool ipv6, uint32_t depth)
{
    struct ipf *ipf = dp_netdev_pmd_conntrack(pmd)->ipf;
    size_t n = ovs_list_size(fragments);
    const struct fragment *first;
    struct dp_packet_batch batch;
    struct flow flow;
    struct stand_in s = { .flow = &flow };

    if (!stand_in_create(&s, fragments, ipv6)) {
        COVERAGE_ADD(datapath_drop_fragment_invalid, n);
        return;
    }

    first = fragment_at(ovs_list_front(fragments));
    dp_packet_batch_init_packet(&batch, s.packet);
    dp_netdev_pmd_execute_one(pmd, &batch, &flow, first->actions);
    if (dp_packet_batch_is_empty(&batch)) {
        conn_count_drops_again(n - 1);
    } else if (!stand_in_apply(&s, fragments, ipv6)) {
        COVERAGE_ADD(datapath_drop_fragment_invalid, n);
    } else {
        struct whole whole;

        reassembly_count(ipf_reassembly(ipf), ipv6, FRAGMENTS_COMPLETED, n);
        whole_begin(&whole, &flow);
        send_on(pmd, fragments, &flow, depth);
        whole_end(&whole);
    }
    spillway_batch_destroy(&batch);
}

/* Holds a copy of 'packet', which 'parsed' describes, and returns true, unless
 * it is not acceptable.  Moves a datagram that is complete to 'whole'. */
static bool
hold(struct ipf *ipf, const struct dp_packet *packet,
     const struct fragment *parsed, const struct datagram_key *key,
     struct ovs_list *whole)
{
    struct ipf_settings settings = ipf_get_settings(ipf, key->ipv6);
    struct reassembly *r = ipf_reassembly(ipf);
    struct fragment *f;

    if (!settings.enabled || !settings.nfrag_max) {
        return false;
    } else if (!parsed->last
               && dp_packet_l3_size(packet) < settings.min_frag_size) {
        reassembly_count(r, key->ipv6, FRAGMENTS_TOO_SMALL, 1);
        return false;
    }

    /* A copy leaves the mbuf to its port, and outlives any connection. */
    f = xmemdup(parsed, sizeof *f);
    f->actions = xmemdup(parsed->actions, parsed->size);
    f->packet = dp_packet_clone(packet);
    pkt_metadata_init_conn(&f->packet->md);

    if (!reassembly_add(r, key, f, settings.nfrag_max, whole)) {
        ovs_list_push_back(whole, &f->node);
        fragments_drop(whole);
        return false;
    }
    return true;
}

/* Call this before 'batch' takes the ct action 'a', which is within the 'size'
 * bytes of 'actions'.  Conntrack finds the fragments that are left invalid. */
void
spillway_take_fragments(struct dp_netdev_pmd_thread *pmd,
                        struct dp_packet_batch *batch, const struct flow *flow,
                        uint32_t depth, const struct nlattr *a,
                        const struct nlattr *actions, size_t size)
{
    bool ipv6 = flow->dl_type == htons(ETH_TYPE_IPV6);
    size_t i, n = dp_packet_batch_size(batch);
    struct dp_packet *packet;

    if (!is_ip_any(flow)) {
        return;
    }
    DP_PACKET_BATCH_REFILL_FOR_EACH (i, n, packet, batch) {
        struct ovs_list whole = OVS_LIST_INITIALIZER(&whole);
        struct datagram_key key;
        struct fragment f;

        if (OVS_UNLIKELY(fragment_parse(packet, ipv6, &f, &key))) {
            const struct nlattr *zone = nl_attr_find_nested(a,
                                                            OVS_CT_ATTR_ZONE);

            key.zone = zone ? nl_attr_get_u16(zone) : 0;
            f.actions = CONST_CAST(struct nlattr *, a);
            f.size = bytes_left(a, actions, size);
            if (hold(dp_netdev_pmd_conntrack(pmd)->ipf, packet, &f, &key,
                     &whole)) {
                dp_packet_delete(packet);
                if (!ovs_list_is_empty(&whole)) {
                    complete(pmd, &whole, ipv6, depth);
                    fragments_drop(&whole);
                }
                continue;
            }
        }
        dp_packet_batch_add(batch, packet);
    }
}

/* Call this once no PMD has datapath port 'port' any more, and again before
 * its number is reused: until they are revalidated, megaflows can still have
 * fragments held for it. */
void
spillway_drop_fragments_of_port(struct conntrack *ct, odp_port_t port)
{
    reassembly_forget_port(ipf_reassembly(ct->ipf), port, true);
}

/* Call this when a tunnel goes, though others keep its datapath 'port'.  'ct'
 * may be null. */
void
spillway_drop_fragments_for_tunnel(struct conntrack *ct, odp_port_t port)
{
    if (ct) {
        reassembly_forget_port(ipf_reassembly(ct->ipf), port, false);
    }
}
