/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_DATAPATH_H
#define CONNTRACK_DATAPATH_H 1

/* A datapath's tracker from start to end.  The rest of this module's functions
 * are in Open vSwitch's conntrack.h. */

#include <stdint.h>

struct conntrack;

#define CONN_DEFAULT_LIMIT 3000000

void conn_configure_limit(struct conntrack *, uint32_t);
void conn_configure_host_limit(struct conntrack *, uint32_t limit);
struct conntrack *conn_latest_tracker(void);
struct conntrack *conn_next_tracker(void);

#endif /* conntrack/datapath.h */
