/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_NAT_H
#define CONNTRACK_NAT_H 1

/* Chooses the address and the ports that NAT gives a new connection. */

#include "conntrack/action.h"
#include "conntrack/table.h"

void conn_nat_prefer(const struct conn_thread *, const struct conn_nat_range *,
                     const struct conn_tuple *, struct conn_tuple *reply);
bool conn_nat_find_port(struct conn_thread *, const struct conn_nat_range *,
                        struct conn_tuple *reply);

#endif /* conntrack/nat.h */
