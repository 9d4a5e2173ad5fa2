/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_UPKEEP_H
#define CONNTRACK_UPKEEP_H 1

/* The tracker's own thread.  It keeps memory ready for new connections, sizes
 * the index, ends the connections that have expired, and frees them all. */

#include "conntrack/tracker.h"

struct conn_upkeep *conn_upkeep_start(struct conntrack *);
void conn_upkeep_stop(struct conn_upkeep *);
void conn_upkeep_destroy(struct conn_upkeep *);

#endif /* conntrack/upkeep.h */
