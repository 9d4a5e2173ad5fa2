/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NIC_FAULTS_H
#define NIC_FAULTS_H 1

/* What a test can make a model NIC's driver do wrong.
 *
 * This is the file MODEL_NAME.faults in the working directory, if that exists
 * when the port is added.  All zeros is a driver without faults.
 * tests/scenarios/faulty.py has the same layout.
 *
 *
 * Thread-safety
 * =============
 *
 * Each member is a lone atomic value, which a test may change at any time. */

#include "ovs-atomic.h"

enum nic_interrupts {
    NIC_INTERRUPTS_WORK,
    NIC_INTERRUPTS_ABSENT,
    NIC_INTERRUPTS_FAIL_CONFIGURE,
    NIC_INTERRUPTS_FAIL_START,
    NIC_INTERRUPTS_DROPPED,     /* mlx5 can start without those asked for. */
};

struct nic_faults {
    atomic_count interrupts;    /* An 'enum nic_interrupts'. */
    atomic_count no_rss;
    atomic_count max_rxqs;      /* If nonzero, a start with more fails. */

    /* For queries of the link.  DPDK makes none while it has interrupts. */
    atomic_count stalls;        /* They wait, as mlx5's do for RTNL. */
    atomic_count n_failures;    /* So many read as down, as on ice. */

    /* From the driver. */
    atomic_count n_queries;
    atomic_count n_in_flight;
    atomic_count n_starts;
};

struct nic_faults *nic_faults_open(const char *name);
bool nic_faults_query_link(struct nic_faults *);
void nic_faults_assert_no_query(struct nic_faults *);

#endif /* nic/driver/faults.h */
