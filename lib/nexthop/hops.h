/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_HOPS_H
#define NEXTHOP_HOPS_H 1

/* The next hops that megaflows lead to through select groups, for reports.
 * nexthop/registry.h has the rules for threads. */

#include <netinet/in.h>

#include "nexthop/health.h"
#include "nexthop/registry.h"

/* Equal next hops have equal bytes. */
struct select_hop_key {
    uint16_t kind;
    struct eth_addr mac;        /* Zero if the bucket sets none. */
    struct in6_addr address;    /* Zero outside OVN.  IPv4 is mapped. */
    struct eth_addr router;     /* That of its port, in OVN. */
    uint16_t zero;
    struct select_ports ports;
};

struct select_hop {
    struct select_entry entry;
    struct select_hop_key key;

    /* Under the registry's mutex. */
    enum select_health health;
    long long int since_ms;     /* By the wall clock. */
};

const struct select_hop *select_hop_get(const struct spillway_probe *,
                                        struct recirc_refs *);
struct select_hop *select_hops_list(size_t *n);
void select_hops_update(void);
void select_hops_sweep(void);

#endif /* nexthop/hops.h */
