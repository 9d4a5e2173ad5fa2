/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_WATCHED_H
#define NEXTHOP_WATCHED_H 1

/* What the main thread knows of OVN's next hops even while they have no
 * traffic: the state of BFD, and whether they answer ARP. */

#include <netinet/in.h>

#include "openvswitch/hmap.h"
#include "openvswitch/types.h"

enum watched_kind {
    WATCHED_BFD,
    WATCHED_NEIGHBOR,
};

struct watched_hop {
    struct hmap_node node;
    enum watched_kind kind;
    struct in6_addr address;    /* IPv4 is mapped. */
    struct eth_addr router;     /* That of the router's port. */

    bool is_down;
    long long int since_ms;     /* By the wall clock. */
    long long int expires;

    /* As a report last had them, so that its labels outlast its routes. */
    char *mac, *port;
};

extern struct hmap watched_hops;

void watched_hop_note(enum watched_kind, const struct in6_addr *,
                      struct eth_addr router, bool is_down,
                      long long int expires);
void watched_hops_forget(enum watched_kind, const struct in6_addr *,
                         struct eth_addr router);
void watched_hops_expire(void);

#endif /* nexthop/watched.h */
