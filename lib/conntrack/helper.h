/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_HELPER_H
#define CONNTRACK_HELPER_H 1

/* Reads the packets of a connection that has a helper, expects what they
 * announce, and rewrites that for NAT. */

#include "conntrack/expect.h"

struct dp_packet;

void conn_helper_run(struct conn_thread *, uint32_t entry, struct dp_packet *,
                     bool translates);

#endif /* conntrack/helper.h */
