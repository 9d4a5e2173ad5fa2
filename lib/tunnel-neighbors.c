/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Holds a tunnel's packets while its next hop's address is resolved.
 *
 * Translation leaves the outer destination MAC at zero, and outputs to the
 * tunnel's own port, which cannot send.  The packet waits here under its outer
 * addresses, which both bear on the route.  Once the neighbor is known, the
 * main thread fills in its MAC and gives it to the bridge that translation
 * would have.  It goes as plain bytes, so one that is yet to be segmented
 * cannot wait.
 *
 * Translation asks for the neighbor once, and one translation may serve every
 * route.  So the main thread asks again each second for which packets wait.
 *
 * Any thread may translate or output. */

#include <config.h>
#include "tunnel-neighbors.h"

#include "coverage.h"
#include "dp-packet.h"
#include "hash.h"
#include "odp-util.h"
#include "openvswitch/hmap.h"
#include "openvswitch/poll-loop.h"
#include "ovs/offload.h"
#include "ovs/spillway-hooks.h"
#include "seq.h"
#include "timeval.h"
#include "trace/hooks.h"

COVERAGE_DEFINE(datapath_drop_tunnel_unresolved);

#define MAX_PEER_PACKETS 32
#define MAX_PACKETS 1024
#define MAX_PEERS 4096
#define MAX_WAIT_MS 3000
#define SOLICIT_INTERVAL_MS 1000

/* A megaflow may lead to a peer for as long as it is unresolved, so only a
 * full table or the removal of a port forgets one. */
struct peer {
    struct hmap_node node;      /* In 'peers'. */
    struct ovs_list age_node;   /* In 'by_age'. */
    struct spillway_tunnel_route route;
    bool is_shared;             /* By tunnels besides that of 'route'. */
    long long int next_solicit;

    struct ovs_list waiting_node;   /* In 'waiting', if it has packets. */
    long long int since;
    size_t n;
    struct dp_packet *packets[MAX_PEER_PACKETS];
};

static struct ovs_mutex mutex = OVS_MUTEX_INITIALIZER;
static struct hmap peers OVS_GUARDED_BY(mutex) = HMAP_INITIALIZER(&peers);
static struct ovs_list by_age OVS_GUARDED_BY(mutex)
    = OVS_LIST_INITIALIZER(&by_age);
static struct ovs_list waiting OVS_GUARDED_BY(mutex)
    = OVS_LIST_INITIALIZER(&waiting);
static size_t n_packets OVS_GUARDED_BY(mutex);

/* Changes when a peer starts to wait. */
static struct seq *
waiting_seq(void)
{
    static struct ovsthread_once once = OVSTHREAD_ONCE_INITIALIZER;
    static struct seq *seq;

    if (ovsthread_once_start(&once)) {
        seq = seq_create();
        ovsthread_once_done(&once);
    }
    return seq;
}

static uint32_t
hash_ends(const struct spillway_tunnel_ends *ends)
{
    return hash_bytes(ends, sizeof *ends, 0);
}

static struct peer *
find_peer(const struct spillway_tunnel_ends *ends)
    OVS_REQUIRES(mutex)
{
    struct peer *peer;

    HMAP_FOR_EACH_WITH_HASH (peer, node, hash_ends(ends), &peers) {
        if (ipv6_addr_equals(&peer->route.ends.src, &ends->src)
            && ipv6_addr_equals(&peer->route.ends.dst, &ends->dst)) {
            return peer;
        }
    }
    return NULL;
}

/* Leaves the packets of 'peer' to the caller, and returns their number. */
static size_t
take_packets(struct peer *peer)
    OVS_REQUIRES(mutex)
{
    size_t n = peer->n;

    if (n) {
        ovs_list_remove(&peer->waiting_node);
        n_packets -= n;
        peer->n = 0;
    }
    return n;
}

static void
drop_packets(struct peer *peer)
    OVS_REQUIRES(mutex)
{
    size_t n = take_packets(peer);

    COVERAGE_ADD(datapath_drop_tunnel_unresolved, n);
    while (n--) {
        spillway_note_drop("tunnel_unresolved", peer->packets[n]);
        dp_packet_delete(peer->packets[n]);
    }
}

static void
forget_peer(struct peer *peer)
    OVS_REQUIRES(mutex)
{
    drop_packets(peer);
    hmap_remove(&peers, &peer->node);
    ovs_list_remove(&peer->age_node);
    free(peer);
}

/* Call this when translation finds the next hop of 'route' unresolved. */
void
spillway_tunnel_unresolved(const struct spillway_tunnel_route *route)
{
    struct peer *peer;

    ovs_mutex_lock(&mutex);
    peer = find_peer(&route->ends);
    if (peer) {
        peer->is_shared |= peer->route.tunnel != route->tunnel;
        ovs_list_remove(&peer->age_node);
    } else {
        if (hmap_count(&peers) >= MAX_PEERS) {
            forget_peer(CONTAINER_OF(ovs_list_front(&by_age), struct peer,
                                     age_node));
        }
        peer = xzalloc(sizeof *peer);
        hmap_insert(&peers, &peer->node, hash_ends(&route->ends));
    }
    peer->route = *route;
    peer->next_solicit = time_msec() + SOLICIT_INTERVAL_MS;
    ovs_list_push_back(&by_age, &peer->age_node);
    ovs_mutex_unlock(&mutex);
}

/* Call this once no translation can see 'port' any more.  A packet does not
 * say which tunnel it took, so a peer that tunnels share goes with any of
 * them.  The revalidation that follows brings back a peer that is in use. */
void
spillway_tunnel_port_removed(const struct ofport_dpif *port, bool is_tunnel)
{
    struct peer *peer;

    ovs_mutex_lock(&mutex);
    HMAP_FOR_EACH_SAFE (peer, node, &peers) {
        if (peer->route.tunnel == port || peer->route.underlay == port
            || (peer->is_shared && is_tunnel)) {
            forget_peer(peer);
        }
    }
    ovs_mutex_unlock(&mutex);
}

/* Returns true if 'packet' is as translation leaves it for want of a neighbor,
 * and stores its outer addresses. */
static bool
awaits_neighbor(const struct dp_packet *packet,
                struct spillway_tunnel_ends *ends)
{
    const struct eth_header *eth = dp_packet_at(
        packet, 0, ETH_HEADER_LEN + IP_HEADER_LEN);

    if (!eth || !eth_addr_is_zero(eth->eth_dst)) {
        return false;
    } else if (eth->eth_type == htons(ETH_TYPE_IP)) {
        const struct ip_header *ip = (const void *) (eth + 1);

        ends->src = in6_addr_mapped_ipv4(get_16aligned_be32(&ip->ip_src));
        ends->dst = in6_addr_mapped_ipv4(get_16aligned_be32(&ip->ip_dst));
        return true;
    } else if (eth->eth_type == htons(ETH_TYPE_IPV6)
               && dp_packet_size(packet) >= ETH_HEADER_LEN + IPV6_HEADER_LEN) {
        const struct ovs_16aligned_ip6_hdr *ip = (const void *) (eth + 1);

        memcpy(&ends->src, &ip->ip6_src, sizeof ends->src);
        memcpy(&ends->dst, &ip->ip6_dst, sizeof ends->dst);
        return true;
    }
    return false;
}

/* Call this for output to a tunnel's port.  Takes care of 'batch' and returns
 * true if it is of packets that wait for a neighbor. */
bool
spillway_await_neighbor(struct dp_packet_batch *batch, bool should_steal)
{
    struct spillway_tunnel_ends ends;
    struct dp_packet *packet;
    bool wake = false;

    if (dp_packet_batch_is_empty(batch)
        || !awaits_neighbor(batch->packets[0], &ends)) {
        return false;
    }

    ovs_mutex_lock(&mutex);
    DP_PACKET_BATCH_FOR_EACH (i, packet, batch) {
        struct peer *peer = (awaits_neighbor(packet, &ends)
                             ? find_peer(&ends) : NULL);

        if (!peer || peer->n == MAX_PEER_PACKETS || n_packets == MAX_PACKETS
            || spillway_packet_wants_segments(packet)) {
            spillway_note_drop("tunnel_unresolved", packet);
            COVERAGE_INC(datapath_drop_tunnel_unresolved);
            continue;
        } else if (!peer->n) {
            peer->since = time_msec();
            ovs_list_push_back(&waiting, &peer->waiting_node);
            wake = true;
        }
        peer->packets[peer->n++] = dp_packet_clone(packet);
        n_packets++;
        if (trace_is_following()) {
            trace_step("wait", "for the tunnel's next hop to be resolved");
        }
    }
    ovs_mutex_unlock(&mutex);

    if (wake) {
        seq_change(waiting_seq());
    }
    dp_packet_delete_batch(batch, should_steal);
    return true;
}

static void
send_packets(const struct peer *peer, struct eth_addr mac)
{
    for (size_t i = 0; i < peer->n; i++) {
        struct dp_packet *held = peer->packets[i], *packet;
        struct eth_header *eth = dp_packet_data(held);

        /* The marks of a tunnel would not survive being parsed again. */
        eth->eth_dst = mac;
        spillway_packet_complete(held);
        packet = dp_packet_clone_data(eth, dp_packet_size(held));
        if (dp_packet_rss_valid(held)) {
            dp_packet_set_rss_hash(packet, dp_packet_get_rss_hash(held));
        }
        pkt_metadata_init(&packet->md, ODPP_NONE);
        packet->md.pkt_mark = held->md.pkt_mark;
        packet->md.skb_priority = held->md.skb_priority;
        dp_packet_delete(held);

        if (!peer->route.send(&peer->route, packet)) {
            COVERAGE_INC(datapath_drop_tunnel_unresolved);
        }
        dp_packet_delete(packet);
    }
}

/* Copies to '*ready' one peer that is resolved, with its packets, or one that
 * is to be asked for again, with none, and returns true.  Drops the packets on
 * the way that have waited too long. */
static bool
take_ready(struct peer *ready, struct eth_addr *mac)
    OVS_EXCLUDED(mutex)
{
    long long int now = time_msec();
    bool found = false;
    struct peer *peer;

    ovs_mutex_lock(&mutex);
    LIST_FOR_EACH_SAFE (peer, waiting_node, &waiting) {
        if (tnl_neigh_find(peer->route.bridge, &peer->route.next_hop, mac)) {
            *ready = *peer;
            take_packets(peer);
            found = true;
            break;
        } else if (now >= peer->since + MAX_WAIT_MS) {
            drop_packets(peer);
        } else if (now >= peer->next_solicit) {
            peer->next_solicit = now + SOLICIT_INTERVAL_MS;
            *ready = (struct peer) { .route = peer->route };
            found = true;
            break;
        } else {
            poll_timer_wait_until(MIN(peer->since + MAX_WAIT_MS,
                                      peer->next_solicit));
        }
    }
    ovs_mutex_unlock(&mutex);
    return found;
}

/* For the main thread, which a new neighbor wakes. */
void
tunnel_neighbors_run(void)
{
    struct eth_addr mac;
    struct peer ready;

    seq_wait(waiting_seq(), seq_read(waiting_seq()));

    /* Traffic may go on arriving until the megaflows are revalidated. */
    for (int i = 0; take_ready(&ready, &mac); i++) {
        if (ready.n) {
            send_packets(&ready, mac);
        } else {
            ready.route.solicit(&ready.route);
        }
        if (i == MAX_PACKETS / MAX_PEER_PACKETS) {
            poll_immediate_wake();
            break;
        }
    }
}
