/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef TRACE_HOOKS_H
#define TRACE_HOOKS_H 1

/* Steps that both the fast path and the stock path report. */

#include <stddef.h>

#include "ovs/trace-hooks.h"
#include "trace/trace.h"

struct netdev_rxq;

void trace_megaflow(const struct dp_netdev_flow *, const char *path);
void trace_bucket(size_t bucket, size_t n_buckets);
void trace_drop(const char *cause);
void trace_receipt(const struct netdev_rxq *, const struct dp_packet *);
void trace_shed(const struct netdev_rxq *, struct dp_packet *const[], size_t n,
                const char *cause);

#endif /* trace/hooks.h */
