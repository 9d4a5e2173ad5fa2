/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_EXECUTE_H
#define CONNTRACK_EXECUTE_H 1

/* The ct action of the stock path, which takes any packet. */

#include "conntrack/action.h"

struct conn_thread;
struct dp_packet_batch;

void conn_execute(struct conntrack *, struct dp_packet_batch *,
                  ovs_be16 dl_type, const struct conn_action *,
                  long long int now);
bool conn_replay(const struct conn_thread *, struct dp_packet *,
                 ovs_be16 dl_type, const struct conn_action *, uint32_t entry,
                 const union conn_fields *);

#endif /* conntrack/execute.h */
