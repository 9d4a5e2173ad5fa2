/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/neighbors.h"

#include "csum.h"
#include "dp-packet.h"
#include "nexthop/links.h"
#include "nexthop/ovn.h"
#include "nexthop/silence.h"
#include "nexthop/watched.h"
#include "ofproto/ofproto-dpif-xlate.h"
#include "ofproto/ofproto-dpif.h"
#include "openvswitch/poll-loop.h"
#include "openvswitch/vlog.h"
#include "ovs/nexthop-hooks.h"
#include "sset.h"
#include "timeval.h"

VLOG_DEFINE_THIS_MODULE(ecmp_neighbors);

#define RUN_MS 1000

/* A next hop is silent after this many requests, and then gets every other. */
#define PATIENCE 3

/* Reading the rules takes at most this part of the main thread's time. */
#define SCAN_SHARE 100

#define MAX_NEIGHBORS 4096

struct neighbor {
    struct hmap_node node;      /* The hash is nexthop_neighbor_id(). */
    struct in6_addr address;
    struct eth_addr router;
    bool is_listed;             /* In the scan that is under way. */
    unsigned int n_runs;        /* For which it has been unresolved. */
    bool is_resolved;
    bool is_watched;            /* It has been silent. */

    /* A rule that leads to it. */
    char *bridge;
    struct flow flow;
    struct ofpbuf actions;
};

static struct hmap neighbors = HMAP_INITIALIZER(&neighbors);
static bool has_changed;        /* The set of those that are silent. */

static bool
is_silent(const struct neighbor *n)
{
    return n->n_runs > PATIENCE;
}

static void
forget(struct neighbor *n)
{
    if (n->is_watched) {
        watched_hops_forget(WATCHED_NEIGHBOR, &n->address, n->router);
    }
    has_changed |= is_silent(n);
    hmap_remove(&neighbors, &n->node);
    ofpbuf_uninit(&n->actions);
    free(n->bridge);
    free(n);
}

/* Finding them. */

static struct neighbor *
get_neighbor(const struct spillway_probe *probe)
{
    uint32_t id = nexthop_neighbor_id(probe);
    struct neighbor *n;

    HMAP_FOR_EACH_WITH_HASH (n, node, id, &neighbors) {
        if (ipv6_addr_equals(&n->address, &probe->address)
            && eth_addr_equals(n->router, probe->dl_src)
            && n->flow.metadata == probe->router) {
            return n;
        }
    }
    if (hmap_count(&neighbors) >= MAX_NEIGHBORS) {
        return NULL;
    }

    n = xzalloc(sizeof *n);
    n->address = probe->address;
    n->router = probe->dl_src;
    ofpbuf_init(&n->actions, 0);
    hmap_insert(&neighbors, &n->node, id);
    return n;
}

static void
scan_table(const struct ofproto *ofproto, uint8_t table_id)
{
    const struct rule *rule;

    CLS_FOR_EACH (rule, cr, &ofproto->tables[table_id].cls) {
        const struct rule_actions *actions = rule_get_actions(rule);
        struct spillway_probe probe;
        struct neighbor *n;

        if (nexthop_ovn_read_rule(&rule->cr.match, actions->ofpacts,
                                  actions->ofpacts_len, &probe)
            && (n = get_neighbor(&probe)) && !n->is_listed) {
            n->is_listed = true;
            n->is_resolved = false;
            free(n->bridge);
            n->bridge = xstrdup(ofproto->name);
            miniflow_expand(rule->cr.match.flow, &n->flow);
            ofpbuf_clear(&n->actions);
            ofpbuf_put(&n->actions, actions->ofpacts, actions->ofpacts_len);
        }
    }
}

static void
scan_bridge(const struct ofproto *ofproto)
{
    bool scanned[UINT8_MAX + 1] = { false };
    const struct ofgroup *group;

    CMAP_FOR_EACH (group, cmap_node, &ofproto->groups) {
        const struct ofputil_bucket *bucket;

        bucket = (group->type == OFPGT11_SELECT && group->n_buckets
                  ? ofputil_bucket_list_front(&group->buckets) : NULL);
        if (bucket && nexthop_ovn_owns_bucket(bucket)) {
            uint8_t id = ofpact_get_RESUBMIT(
                ofpact_next(bucket->ofpacts))->table_id;

            if (!scanned[id] && id < ofproto->n_tables) {
                scanned[id] = true;
                scan_table(ofproto, id);
            }
        }
    }
}

/* Lists the next hops in 'bridges' if their rules have changed. */
static void
scan(const struct sset *bridges)
{
    static uint64_t scanned_versions;
    static long long int next_scan;

    long long int start = time_usec();
    uint64_t versions = 0;
    struct neighbor *n;
    const char *name;

    SSET_FOR_EACH (name, bridges) {
        struct ofproto_dpif *ofproto = ofproto_dpif_lookup_by_name(name);

        versions += (ofproto_dpif_get_tables_version(ofproto)
                     + uuid_hash(&ofproto->uuid));
    }
    if (versions == scanned_versions || start < next_scan) {
        return;
    }
    scanned_versions = versions;

    SSET_FOR_EACH (name, bridges) {
        scan_bridge(&ofproto_dpif_lookup_by_name(name)->up);
    }
    HMAP_FOR_EACH_SAFE (n, node, &neighbors) {
        if (n->is_listed) {
            n->is_listed = false;
        } else {
            forget(n);
        }
    }
    next_scan = start + (time_usec() - start) * SCAN_SHARE;
}

/* Asking for them. */

/* Makes the packet for 'n', and its 'flow' as it comes to the rule. */
static void
compose(const struct neighbor *n, struct dp_packet *packet, struct flow *flow)
{
    ovs_be32 ipv4 = in6_addr_get_mapped_ipv4(&n->address);

    *flow = n->flow;
    flow->in_port.ofp_port = OFPP_CONTROLLER;
    flow->dl_src = flow->dl_dst = n->router;
    flow->dl_type = htons(ipv4 ? ETH_TYPE_IP : ETH_TYPE_IPV6);
    flow->nw_dst = ipv4;
    flow->ipv6_dst = ipv4 ? in6addr_any : n->address;
    flow->nw_proto = IPPROTO_NONE;
    flow->nw_ttl = 2;

    dp_packet_init(packet, 0);
    if (ipv4) {
        struct ip_header *ip = eth_compose(packet, n->router, n->router,
                                           ETH_TYPE_IP, sizeof *ip);

        ip->ip_ihl_ver = IP_IHL_VER(5, IP_VERSION);
        ip->ip_tot_len = htons(sizeof *ip);
        ip->ip_ttl = flow->nw_ttl;
        ip->ip_proto = flow->nw_proto;
        put_16aligned_be32(&ip->ip_dst, ipv4);
        ip->ip_csum = csum(ip, sizeof *ip);
    } else {
        struct ovs_16aligned_ip6_hdr *ip;

        ip = eth_compose(packet, n->router, n->router, ETH_TYPE_IPV6,
                         sizeof *ip);
        ip->ip6_vfc = 0x60;
        ip->ip6_hlim = flow->nw_ttl;
        ip->ip6_nxt = flow->nw_proto;
        memcpy(&ip->ip6_dst, &n->address, sizeof n->address);
    }
}

/* A router of OVN's leaves the Ethernet address zero if it does not know it,
 * and gives the packet to ovn-controller. */
static bool
is_unresolved(const struct neighbor *n, struct ofproto_dpif *ofproto,
              const struct flow *flow)
{
    struct xlate_out xout;
    struct xlate_in xin;
    bool ok;

    xlate_in_init(&xin, ofproto, ofproto_dpif_get_tables_version(ofproto),
                  flow, OFPP_CONTROLLER, NULL, 0, NULL, NULL, NULL);
    xin.ofpacts = n->actions.data;
    xin.ofpacts_len = n->actions.size;
    ok = xlate_actions(&xin, &xout) == XLATE_OK;
    xlate_out_uninit(&xout);
    return ok && eth_addr_is_zero(xin.flow.dl_dst);
}

static void
note_change(struct neighbor *n, bool is_down)
{
    static struct vlog_rate_limit rl = VLOG_RATE_LIMIT_INIT(30, 60);
    char text[INET6_ADDRSTRLEN];

    ipv6_string_mapped(text, &n->address);
    VLOG_INFO_RL(&rl, "next hop %s %s", text,
                 is_down ? "does not answer" : "is resolved");
    watched_hop_note(WATCHED_NEIGHBOR, &n->address, n->router, is_down,
                     LLONG_MAX);
    n->is_watched = has_changed = true;
}

static void
ask(struct neighbor *n)
{
    struct ofproto_dpif *ofproto = ofproto_dpif_lookup_by_name(n->bridge);
    struct dp_packet packet;
    struct flow flow;

    compose(n, &packet, &flow);
    n->is_resolved = !ofproto || !is_unresolved(n, ofproto, &flow);
    if (n->is_resolved) {
        if (is_silent(n)) {
            note_change(n, false);
        }
        n->n_runs = 0;
    } else {
        if (n->n_runs++ == PATIENCE) {
            note_change(n, true);
        }
        if (!is_silent(n) || n->n_runs % 2) {
            ofproto_dpif_execute_actions(
                ofproto, ofproto_dpif_get_tables_version(ofproto), &flow, NULL,
                n->actions.data, n->actions.size, &packet);
        }
    }
    dp_packet_uninit(&packet);
}

static void
publish(void)
{
    uint32_t *ids = xcalloc(hmap_count(&neighbors), sizeof *ids);
    const struct neighbor *n;
    size_t n_ids = 0;

    HMAP_FOR_EACH (n, node, &neighbors) {
        if (is_silent(n)) {
            ids[n_ids++] = n->node.hash;
        }
    }
    nexthop_set_silent(ids, n_ids);
    select_links_update_groups();
    has_changed = false;
    free(ids);
}

/* Call this in each turn of the main loop. */
void
nexthop_neighbors_run(bool enabled)
{
    static long long int next_run;

    if (time_msec() >= next_run) {
        struct sset bridges = SSET_INITIALIZER(&bridges);
        struct neighbor *n;

        next_run = time_msec() + RUN_MS;
        if (enabled) {
            ofproto_enumerate_names("netdev", &bridges);
        }
        scan(&bridges);
        sset_destroy(&bridges);

        HMAP_FOR_EACH (n, node, &neighbors) {
            if (!n->is_resolved) {
                ask(n);
            }
        }
        if (has_changed) {
            publish();
        }
    }
    if (enabled || !hmap_is_empty(&neighbors)) {
        poll_timer_wait_until(next_run);
    }
}
