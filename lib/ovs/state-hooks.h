/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_STATE_HOOKS_H
#define OVS_STATE_HOOKS_H 1

/* The calls between Open vSwitch and the state file, all in the main thread.
 * Times are by time_msec(). */

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>

#include "openvswitch/ofp-errors.h"
#include "openvswitch/types.h"

struct ofproto;
struct ofproto_dpif;
struct ofputil_group_mod;
struct mac_entry;
struct ofputil_meter_config;
struct ofputil_table_desc;
struct ofputil_table_mod;
struct ovsdb_idl;

/* From ovs-vswitchd. */
void spillway_restart_note_start(char *argv[]);
void spillway_restart_resume(void);
void spillway_bridge_run(struct ovsdb_idl *);
void spillway_state_begin_reconfigure(void);
void spillway_state_end_reconfigure(void (*run_bridges)(void));
void spillway_state_exit(bool cleanup);

/* From ofproto and the table of Ethernet addresses, in any thread. */
void spillway_bridge_learning(const char *name);
void spillway_mac_expiring(const struct mac_entry *);

/* From ofproto, around the flush with which a controller recycles a zone. */
void spillway_set_flush_is_local(bool);

/* Into daemon-unix. */
void daemon_stay_attached(void);

/* Into netdev-dpdk. */
struct spillway_mempool {
    int mtu, socket_id;
    unsigned int n_mbufs;
};
size_t netdev_dpdk_list_mempools(struct spillway_mempool[], size_t max);
void *netdev_dpdk_hold_mempool(struct spillway_mempool *,
                               unsigned int *n_missing);
void netdev_dpdk_release_mempool(void *);

/* Into ofproto. */
void ofproto_list_meters(struct ofproto *,
                         void (*)(const struct ofputil_meter_config *, void *),
                         void *aux);
enum ofperr ofproto_restore_meter(struct ofproto *,
                                  const struct ofputil_meter_config *);
enum ofperr ofproto_restore_group(struct ofproto *,
                                  struct ofputil_group_mod *);
void ofproto_describe_table(struct ofproto *, uint8_t id,
                            struct ofputil_table_desc *);
void ofproto_restore_table(struct ofproto *, const struct ofputil_table_mod *);
void ofproto_restore_port(struct ofproto *, ofp_port_t, uint32_t config);
void ofproto_restore_frags(struct ofproto *, uint8_t handling);
void ofproto_list_retired_ports(const struct ofproto *,
                                void (*)(ofp_port_t, void *), void *aux);
void ofproto_retire_port_number(struct ofproto *, ofp_port_t);
void ofproto_start_afresh(struct ofproto *);
void ofproto_dpif_note_carriers(struct ofproto_dpif *);
const char *ofproto_dpif_bundle_name(const void *bundle);
void *ofproto_dpif_bundle_by_name(const struct ofproto_dpif *, const char *);

/* Into the neighbor cache, LACP and BFD.  Each "restore" takes what "list"
 * gave in an earlier process, and returns false if it has no such session. */
struct spillway_neighbor {
    const char *bridge;
    struct in6_addr address;
    struct eth_addr mac;
    long long int expires;
};
void tnl_neigh_list(void (*)(const struct spillway_neighbor *, void *),
                    void *aux);
void tnl_neigh_restore(const struct spillway_neighbor *);

struct spillway_lacp {
    const char *name;
    uint8_t partner[15];
    bool gives_key;
    long long int expires;
};
void lacp_list(void (*)(const struct spillway_lacp *, void *), void *aux);
bool lacp_restore(const struct spillway_lacp *);

struct spillway_bfd {
    const char *name;
    uint32_t disc, rmt_disc;
    uint32_t rmt_min_tx, rmt_min_rx;
    uint16_t udp_src;
    uint8_t rmt_mult, rmt_diag;
    long long int expires;
};
void bfd_list(void (*)(const struct spillway_bfd *, void *), void *aux);
bool bfd_restore(const struct spillway_bfd *);

#endif /* ovs/state-hooks.h */
