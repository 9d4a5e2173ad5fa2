/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef DPIF_NETDEV_SPILLWAY_H
#define DPIF_NETDEV_SPILLWAY_H 1

/* Spillway's part of a PMD.
 *
 * The main thread allocates what the configuration calls for and leaves it in
 * 'next'.  The PMD takes that up when it reloads, so it never waits for an
 * allocation and its settings never change under it. */

#include "backlog/tx.h"
#include "dpif-netdev-ecmp.h"
#include "hmapx.h"
#include "openvswitch/list.h"

/* What the user has asked of every PMD. */
struct spillway_pmd_config {
    uint32_t fastpath_mode;     /* An 'enum fastpath_mode'. */
    uint32_t backlog_size;
    uint32_t backlog_target_us;
    uint32_t tx_backlog_size;
};

/* What one PMD has been given for that. */
struct spillway_pmd_settings {
    enum fastpath_mode fastpath_mode;
    struct backlog_settings rx;
    struct backlog_settings tx;
};

struct spillway_pmd {
    struct fastpath fp;
    struct upcall_queue upcalls;
    struct backlog_budget rx;
    struct backlog_tx tx;

    atomic_int tid;             /* Set by the PMD once it has tried its pin. */

    /* Gathered by the PMD during a reload. */
    struct hmapx tx_netdevs;
    bool steers_by_hash;

    /* Written by the main thread with the PMD's 'port_mutex'. */
    struct spillway_pmd_settings next;

    /* The main thread's alone. */
    struct dp_netdev_pmd_thread *pmd;
    struct ovs_list node;       /* In spillway_pmds(). */
    unsigned int generation;    /* Of the placement that it follows. */
};

/* For the main thread.  The list has the running PMDs of all datapaths, by
 * core. */
struct ovs_list *spillway_pmds(void);
void spillway_stop_intake(void);
void spillway_start_intake(void);
const struct spillway_pmd_config *spillway_pmds_config(void);
void spillway_pmds_configure(const struct spillway_pmd_config *);
void spillway_pmds_place_again(void);
bool spillway_pmd_is_placed(const struct spillway_pmd *);

/* For a PMD. */
void spillway_pmd_trace(struct dp_netdev_pmd_thread *,
                        const struct netdev_rxq *, const struct backlog_rxq *,
                        struct dp_packet_batch *, odp_port_t in_port);

/* For any thread. */
bool spillway_pmds_have_had_backlog(void);
uint64_t spillway_pmds_n_received(void);

#endif /* dpif-netdev-spillway.h */
