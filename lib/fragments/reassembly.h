/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FRAGMENTS_REASSEMBLY_H
#define FRAGMENTS_REASSEMBLY_H 1

/* The datagrams that still lack a fragment.  Any thread may use a table. */

#include "fragments/fragment.h"

struct reassembly;

/* The counters of dpctl/ipf-get-status. */
enum fragment_event {
    FRAGMENTS_ACCEPTED,
    FRAGMENTS_COMPLETED,
    FRAGMENTS_EXPIRED,
    FRAGMENTS_TOO_SMALL,
    FRAGMENTS_OVERLAPPING,
    FRAGMENTS_PURGED,
    FRAGMENTS_N_EVENTS
};

bool reassembly_add(struct reassembly *, const struct datagram_key *,
                    struct fragment *, size_t limit, struct ovs_list *whole);
void reassembly_count(struct reassembly *, bool ipv6, enum fragment_event,
                      size_t n);
void reassembly_forget_port(struct reassembly *, odp_port_t, bool as_input);

#endif /* fragments/reassembly.h */
