/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef SPILLWAY_HOOKS_H
#define SPILLWAY_HOOKS_H 1

/* Every call between the patched Open vSwitch and Spillway, but for those in
 * the other ovs/X-hooks.h.  Open vSwitch includes only those headers of ours,
 * and the inside-X.h.  They define few types, so that a change to Spillway
 * rarely rebuilds Open vSwitch. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "openvswitch/meta-flow.h"
#include "openvswitch/types.h"
#include "ovs-atomic.h"

struct backlog_port;
struct backlog_rxq;
struct classifier;
struct conntrack;
struct dp_meter;
struct dp_netdev;
struct dp_netdev_pmd_thread;
struct dp_netdev_port;
struct dp_netdev_rxq;
struct dp_packet;
struct dp_packet_batch;
struct ds;
struct flow;
struct flow_wildcards;
struct frozen_state;
struct group_dpif;
struct hmap;
struct minimask;
struct netdev;
struct netdev_custom_stats;
struct netdev_rxq;
struct nlattr;
struct ofpact;
struct ofpbuf;
struct ofport_dpif;
struct ofproto;
struct ofproto_table_settings;
struct ofputil_bucket;
struct ovs_numa_dump;
struct pmd_perf_stats;
struct rte_mbuf;
struct rte_mempool;
struct rule;
struct select_inline;
struct smap;
struct xbundle;
struct xlate_cfg;
struct xlate_ctx;
struct xlate_in;
struct xlate_out;
struct xport;

/* From ovs-vswitchd's main thread. */
void spillway_print_version(void);
void spillway_init(void);
void spillway_flush(void);
int spillway_count_cpus(void);
void spillway_config_update(const struct smap *other_config);
void spillway_prefix_adjust(
    struct ofproto *, int table_id, struct ofproto_table_settings *,
    bool is_default,
    void (*configure)(struct ofproto *, int table_id,
                      const struct ofproto_table_settings *));

/* From ofproto and the classifier, in any thread. */
bool spillway_prefix_only_adds(const struct classifier *,
                               const enum mf_field_id[], size_t n);
unsigned int spillway_prefix_len(const struct minimask *,
                                 const struct mf_field *);

/* From dpif-netdev, in the main thread. */
void spillway_run(void);
void spillway_pmd_create(struct dp_netdev_pmd_thread *);
bool spillway_pmd_is_outdated(const struct dp_netdev_pmd_thread *);
void spillway_pmd_begin_reconfigure(struct dp_netdev_pmd_thread *);
bool spillway_pmds_give_up_memory(struct dp_netdev *, int error,
                                  void (*reload)(struct dp_netdev *));
void spillway_pmd_end_reconfigure(struct dp_netdev_pmd_thread *);
void spillway_pmd_stopped(struct dp_netdev_pmd_thread *);
void spillway_pmd_format_stats(const struct dp_netdev_pmd_thread *,
                               struct ds *);
void spillway_perf_format(struct pmd_perf_stats *, struct ds *);
void spillway_pmd_clear_stats(struct dp_netdev_pmd_thread *);
uint64_t spillway_pmd_n_lookups(const struct dp_netdev_pmd_thread *);
bool spillway_placement_is_outdated(const struct dp_netdev *);
void spillway_placement_begin(void);
void spillway_placement_add_port(const struct netdev *);
struct ovs_numa_dump *spillway_placement_choose(void);
void backlog_port_reconfigure(struct backlog_port **, struct netdev *);
void backlog_port_set_config(struct backlog_port *, const struct smap *);
void backlog_port_destroy(struct backlog_port *);

/* From dpif-netdev, in any thread. */
void spillway_pmd_destroy(struct dp_netdev_pmd_thread *);

/* From a PMD as it reloads, in this order. */
void spillway_pmd_leave_loop(struct dp_netdev_pmd_thread *);
void spillway_pmd_unload(struct dp_netdev_pmd_thread *);
struct backlog_rxq *spillway_pmd_add_rxq(struct dp_netdev_pmd_thread *,
                                         struct backlog_port *,
                                         struct netdev_rxq *);
void spillway_pmd_add_tx_port(struct dp_netdev_pmd_thread *, struct netdev *,
                              bool steers_by_hash);
void spillway_pmd_load(struct dp_netdev_pmd_thread *);

/* From a PMD as it polls. */
bool spillway_intake_is_stopped(void);
bool spillway_pmd_may_poll(const struct dp_netdev_pmd_thread *,
                           const struct netdev_rxq *);
bool backlog_rxq_holds(const struct backlog_rxq *);
int backlog_recv(struct backlog_rxq *, struct dp_packet_batch *, int *qfill,
                 uint64_t cycles);
int spillway_pmd_input(struct dp_netdev_pmd_thread *, struct netdev_rxq *,
                       struct backlog_rxq *, struct dp_packet_batch *,
                       odp_port_t in_port);
void spillway_pmd_recirculate(struct dp_netdev_pmd_thread *,
                              struct dp_packet_batch *, uint32_t depth);
void spillway_pmd_upcall(struct dp_netdev_pmd_thread *, struct backlog_rxq *,
                         const struct dp_packet *);
bool spillway_pmd_end_iteration(struct dp_netdev_pmd_thread *,
                                uint64_t *n_sent);

/* From any thread that sends. */
bool spillway_pmd_should_send(const struct dp_netdev_pmd_thread *,
                              const struct dp_packet_batch *, size_t n_more);
void spillway_batch_append(struct dp_packet_batch *dst,
                           const struct dp_packet_batch *src,
                           struct dp_netdev_rxq *rxqs[],
                           struct dp_netdev_rxq *);
int spillway_batch_run_length(struct dp_netdev_rxq *const rxqs[], int n);
bool spillway_batch_has_offloads(const struct dp_packet_batch *);
void spillway_batch_complete_hidden(struct dp_packet_batch *);
void spillway_count_unsent(size_t n);

/* From netdev-dpdk, in any thread that sends. */
int backlog_tx_defer(struct netdev *, int qid, struct rte_mbuf **, int n);
int backlog_tx_hold(struct netdev *, int qid, struct rte_mbuf **, int n);

/* From netdev-dpdk, which keeps one of these for each port. */
struct backlog_netdev_stats {
    uint64_t drops[2];          /* Receive, transmit. */
    bool shown[2];              /* Whether that backlog was ever on. */
};
void backlog_append_netdev_stats(const struct backlog_netdev_stats *,
                                 struct netdev_custom_stats *);

/* From the main thread, with the outcome of setting a port up. */
bool backlog_memory_should_retry(int error);

/* From ofproto-dpif. */
void spillway_note_packet_out(const struct flow *, const struct dp_packet *);

struct spillway_select {        /* The last select group of a translation. */
    bool picked;                /* False if there has been none. */
    bool by_fields;             /* One has used up the datapath's pick. */
    bool balances_load;         /* Later packets may not meet this one. */
    int resubmits;
    uint32_t group_id;
};

/* Whether translation is at the action that it recirculated for. */
#define SPILLWAY_JUST_RESUMED(CTX)                                      \
    ((CTX)->xin->frozen_state && (CTX)->xin->frozen_state->ofpacts_len  \
     && !(CTX)->resubmits)

bool spillway_select_take_change(const char *datapath_type);
bool spillway_select_hash_is_stale(const struct spillway_select *,
                                   const struct group_dpif *, uint32_t dp_hash,
                                   bool just_resumed);
void spillway_select_freeze(const struct spillway_select *,
                            const struct xlate_in *, struct frozen_state *);
void spillway_select_choose_hash(const struct spillway_select *,
                                 const struct group_dpif *, uint8_t table_id,
                                 const struct xlate_in *, int resubmits,
                                 uint32_t *alg, uint32_t *basis);
struct ofputil_bucket **spillway_select_slots(struct spillway_select *,
                                              struct group_dpif *,
                                              int resubmits, uint32_t *mask);
void spillway_select_destroy(struct group_dpif *);
uint32_t spillway_select_fields_alg(const struct group_dpif *,
                                    const struct flow *,
                                    struct flow_wildcards *);
struct ofputil_bucket *spillway_select_fields_bucket(struct spillway_select *,
                                                     struct group_dpif *,
                                                     uint32_t dp_hash,
                                                     struct flow_wildcards *);

/* Within ofproto-dpif-xlate, for the inside-*.h that it includes. */
void spillway_list_links(const struct xlate_cfg *);
bool spillway_probe_action(struct xlate_ctx *, const struct ofpact *);
bool spillway_probe_bond(struct xlate_ctx *, const struct xbundle *);
bool spillway_probe_output(struct xlate_ctx *, const struct xport *,
                           bool check_stp);
bool spillway_probe_sidetrack(struct xlate_ctx *);

/* From ofproto-dpif-xlate, for a tunnel.  IPv4 addresses are mapped. */
struct spillway_tunnel_route {
    struct spillway_tunnel_ends {
        struct in6_addr src, dst;
    } ends;
    struct in6_addr next_hop;
    char bridge[16];
    ofp_port_t port;            /* Where its packets enter 'bridge'. */
    bool (*send)(const struct spillway_tunnel_route *, struct dp_packet *);

    /* Sends an ARP request or a solicitation from these two addresses. */
    void (*solicit)(const struct spillway_tunnel_route *);
    struct eth_addr local_mac;
    struct in6_addr local_ip;

    /* The tunnel's port, and 'port'.  These are only compared. */
    const struct ofport_dpif *tunnel, *underlay;
};
void spillway_tunnel_unresolved(const struct spillway_tunnel_route *);
void spillway_tunnel_port_removed(const struct ofport_dpif *, bool is_tunnel);

/* From route-table, and from ofproto-dpif-xlate as it uses those routes. */
void spillway_routes_begin_reading(void);
bool spillway_routes_hold(void);
void spillway_routes_release(bool held);

/* From ofproto-dpif-xlate, when its actions are final. */
void spillway_put_with_drops(struct ofpbuf *, const struct nlattr *actions,
                             size_t size);

/* From ofproto-dpif-xlate, and our own parts of a translation. */
void spillway_upcall_progress(void);

/* From wherever a part of the state file becomes untrue.  See
 * state/marks.h. */
void spillway_bridge_changing(const char *name);
void spillway_rule_refreshing(struct rule *);
void spillway_zone_changing(const uint16_t *zone);

/* From dpif-netdev and netdev-dpdk, as a port is added. */
bool dp_netdev_prepare_port(struct dp_netdev *, struct dp_netdev_port *);
void spillway_release_device(const char *devargs, uint16_t port_id);
int spillway_probe_device(const char *devargs);

/* From ofproto-dpif-upcall. */
bool spillway_select_is_fast(const char *datapath_type);
int spillway_inline_xlate(struct xlate_in *, struct xlate_out *,
                          struct select_inline **);
void spillway_inline_push(struct select_inline **);
void spillway_inline_flush(void);
void spillway_inline_destroy(struct select_inline *);

/* For datapath actions. */
#define SPILLWAY_ACTION_SELECT 0x3f00   /* Far above OVS_ACTION_ATTR_MAX. */

void spillway_actions_hold(const struct nlattr *, size_t size);
void spillway_actions_release(const struct nlattr *, size_t size);
void spillway_select_format(struct ds *, const struct nlattr *,
                            const struct hmap *portno_names);
void spillway_select_execute(struct dp_netdev_pmd_thread *,
                             struct dp_packet_batch *, const struct flow *,
                             uint32_t depth, const struct nlattr *,
                             long long int now_ms);
bool spillway_execute_hash(struct dp_packet_batch *, uint32_t alg,
                           uint32_t basis);
const char *spillway_hash_name(uint32_t alg);
void spillway_drop_fragments_of_port(struct conntrack *, odp_port_t);
void spillway_drop_fragments_for_tunnel(struct conntrack *, odp_port_t);
struct conntrack *spillway_conntrack(void);
bool spillway_ends_in_ct(const struct nlattr *actions, size_t size);
void spillway_take_fragments(struct dp_netdev_pmd_thread *,
                             struct dp_packet_batch *, const struct flow *,
                             uint32_t depth, const struct nlattr *ct,
                             const struct nlattr *actions, size_t size);
bool spillway_await_neighbor(struct dp_packet_batch *, bool should_steal);
bool spillway_may_recirculate(const struct dp_packet_batch *, uint32_t depth);
void spillway_copy_executed(const struct dp_packet_batch *,
                            const struct nlattr *actions);
bool spillway_has_detour(odp_port_t);
odp_port_t spillway_detour(odp_port_t, const struct dp_packet *);

/* Into dpif-netdev. */
void dp_execute_detour(struct dp_netdev_pmd_thread *, struct dp_packet_batch *,
                       bool should_steal, const struct nlattr *output);
void dp_execute_select(struct dp_netdev_pmd_thread *, struct dp_packet_batch *,
                       bool should_steal, const struct flow *,
                       const struct nlattr *);
void dp_netdev_pmd_execute(struct dp_netdev_pmd_thread *,
                           struct dp_packet_batch *, const struct flow *,
                           uint32_t depth, const struct nlattr *actions,
                           size_t actions_len);
void dp_netdev_pmd_execute_one(struct dp_netdev_pmd_thread *,
                               struct dp_packet_batch *, const struct flow *,
                               const struct nlattr *action);
int dp_netdev_pmd_input(struct dp_netdev_pmd_thread *,
                        struct dp_packet_batch *, odp_port_t in_port,
                        uint32_t depth);
struct conntrack *dp_netdev_pmd_conntrack(const struct dp_netdev_pmd_thread *);
struct netdev *dp_netdev_pmd_ref_netdev(struct dp_netdev_pmd_thread *,
                                        odp_port_t);
struct netdev *dp_netdev_pmd_tunnel(const struct dp_netdev_pmd_thread *,
                                    odp_port_t);
struct dp_meter *dp_netdev_pmd_meter(struct dp_netdev_pmd_thread *,
                                     uint32_t id);
bool dp_meter_charge(struct dp_meter *, uint32_t n_packets, uint32_t n_bytes);
void dp_meter_refund(struct dp_meter *, uint32_t n_bytes);

/* Into netdev-dpdk. */
struct netdev_dpdk_info {
    struct rte_mempool *mempool;    /* Good until the port is reconfigured. */
    const char *devargs;            /* Null for vhost.  Main thread only. */
    uint16_t port_id;               /* DPDK's, if 'devargs' is nonnull. */
    bool sends_pause;               /* Main thread only. */
    uint64_t tx_dropped;            /* Also while vhost has no peer. */
    unsigned int full_rings;
};
bool netdev_dpdk_get_info(const struct netdev *, struct netdev_dpdk_info *);
bool netdev_dpdk_uses_port(uint16_t port_id);   /* With dpdk_mutex. */
void netdev_dpdk_poll_carrier(struct netdev *, bool *carrier);
void netdev_dpdk_init_received(struct dp_packet_batch *);
int netdev_dpdk_try_send(struct netdev *, int qid, struct rte_mbuf **, int n);
void netdev_dpdk_count_backlog_drops(struct netdev *, bool tx, uint64_t n);

/* In lib/tnl-neigh-cache.c. */
bool tnl_neigh_find(const char *bridge, const struct in6_addr *,
                    struct eth_addr *);

#endif /* ovs/spillway-hooks.h */
