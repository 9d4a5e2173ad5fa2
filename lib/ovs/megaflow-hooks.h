/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_MEGAFLOW_HOOKS_H
#define OVS_MEGAFLOW_HOOKS_H 1

/* The calls between Open vSwitch and lib/megaflows. */

#include "cmap.h"
#include "openvswitch/types.h"

struct dp_netdev;
struct dp_netdev_flow;
struct dp_netdev_pmd_thread;
struct dp_packet;
struct dpcls;
struct dpcls_rule;
struct dpif_flow;
struct dpif_flow_stats;
struct megaflow_use;
struct netdev_flow_key;

/* From dpif-netdev, with the PMD's 'flow_mutex'. */
void spillway_megaflow_added(struct dp_netdev_pmd_thread *,
                             struct dp_netdev_flow *);
void spillway_megaflow_changing(struct dp_netdev_pmd_thread *,
                                struct dp_netdev_flow *);
void spillway_megaflow_removing(struct dp_netdev_pmd_thread *,
                                struct dp_netdev_flow *);

/* From dpif-netdev, without it. */
void spillway_megaflows_changed(void);
bool spillway_megaflow_borrow(struct dp_netdev_pmd_thread *,
                              struct dp_packet *,
                              const struct netdev_flow_key *,
                              struct dpcls_rule **);
void spillway_megaflow_add_stats(const struct dp_netdev_flow *,
                                 struct dpif_flow_stats *);
void spillway_megaflow_free(struct dp_netdev_flow *);
size_t spillway_megaflows_count(const struct dp_netdev_pmd_thread *);

/* From a dump of megaflows, which has one of these, all zeros at first. */
#define SPILLWAY_DUMP_BATCH 50
struct spillway_dump {
    struct cmap_position owner;
    struct dp_netdev_pmd_thread *users[SPILLWAY_DUMP_BATCH];
};
struct cmap_node *spillway_dump_next(struct spillway_dump *,
                                     struct dp_netdev_pmd_thread *,
                                     struct cmap_position *, int i);
void spillway_dump_adjust(const struct spillway_dump *, int i,
                          const struct dp_netdev_flow *, struct dpif_flow *);

/* From ofproto-dpif-upcall. */
void spillway_dump_for_revalidator(void);
void spillway_revalidation_request(const char *datapath_type);
void spillway_revalidation_begin(const char *datapath_type,
                                 size_t n_megaflows);
void spillway_revalidation_end(const char *datapath_type);

/* From lib/megaflows to the fast path, with the PMD's 'flow_mutex'. */
void spillway_pmd_retire(struct dp_netdev_pmd_thread *, struct megaflow_use *);

/* Into dpif-netdev. */
struct cmap *dp_netdev_pmds(struct dp_netdev *);
struct dpcls *dp_netdev_classifier_create(odp_port_t in_port);
void dp_netdev_classifier_destroy(struct dpcls *);
void dp_netdev_classifier_insert(struct dpcls *, struct dpcls_rule *,
                                 const struct netdev_flow_key *mask);
void dp_netdev_classifier_remove(struct dpcls *, struct dpcls_rule *);
struct dp_netdev_flow *dp_netdev_pmd_lookup(struct dp_netdev_pmd_thread *,
                                            odp_port_t in_port,
                                            const struct netdev_flow_key *);
struct dp_netdev_flow *dp_netdev_pmd_add_copy(struct dp_netdev_pmd_thread *,
                                              const struct dp_netdev_flow *,
                                              const ovs_u128 *ufid);
void dp_netdev_pmd_remove(struct dp_netdev_pmd_thread *,
                          struct dp_netdev_flow *);
void dp_netdev_flow_copy_actions(struct dp_netdev_flow *dst,
                                 const struct dp_netdev_flow *src);
void dp_netdev_pmd_execute_flow(struct dp_netdev_pmd_thread *,
                                struct dp_packet *,
                                const struct dp_netdev_flow *);

#endif /* ovs/megaflow-hooks.h */
