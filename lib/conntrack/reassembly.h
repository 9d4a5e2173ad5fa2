/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_REASSEMBLY_H
#define CONNTRACK_REASSEMBLY_H 1

/* The datagrams that still lack a fragment.  Any thread may use a table. */

#include "conntrack/fragment.h"

struct reassembly;

bool reassembly_add(struct reassembly *, const struct datagram_key *,
                    struct fragment *, size_t limit, struct ovs_list *whole);
void reassembly_forget_port(struct reassembly *, odp_port_t, bool as_input);

#endif /* conntrack/reassembly.h */
