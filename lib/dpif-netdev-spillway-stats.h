/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef DPIF_NETDEV_SPILLWAY_STATS_H
#define DPIF_NETDEV_SPILLWAY_STATS_H 1

/* The lists of the counters that a PMD has, for the reports and the metrics.
 * Each is declared beside its structure. */

#include "util/counter-list.h"

const struct counter_decl *fastpath_counters(void);
const struct counter_decl *upcall_queue_counters(void);
const struct counter_decl *backlog_budget_counters(void);
const struct counter_decl *backlog_queue_counters(void);
const struct counter_decl *backlog_rxq_counters(void);

#endif /* dpif-netdev-spillway-stats.h */
