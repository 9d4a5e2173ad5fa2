/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_NEXTHOP_HOOKS_H
#define OVS_NEXTHOP_HOOKS_H 1

/* What the code inside Open vSwitch's translation, nexthop/inside-*.h and
 * ovs/inside-xlate.h, needs of the rest of lib/nexthop. */

#include <netinet/in.h>

#include "ovs/spillway-hooks.h"

struct recirc_refs;
struct nexthop_map;

/* The ports that a bucket's packets leave by.  Any one of them will do. */
struct select_ports {
    uint32_t n;                 /* 0 if they are not known. */
    odp_port_t at[16];          /* Ascending, then zeros. */
};

/* Where one bucket leads. */
struct spillway_probe {
    struct ofputil_bucket *bucket;
    struct select_ports ports;
    struct eth_addr dl_dst;     /* At the port, if the bucket has set it. */
    bool unsure;                /* 'ports' may not be all. */

    /* For a bucket of OVN's, the next hop and the router's port. */
    bool is_ovns;
    struct in6_addr address;
    struct eth_addr dl_src;
    ovs_be64 router;            /* OpenFlow's metadata. */

    /* On the way there. */
    bool looks_ahead;           /* Otherwise it follows a real translation. */
    bool lost;                  /* That translation has gone out of sight. */
    struct eth_addr old_dl_dst;
    int rank;                   /* Of 'ports'. */

    /* For nexthop/ovn.c. */
    int n_resubmits;
    uint32_t loaded[4];         /* The bits of 'address' that are known. */
    struct spillway_numbers {
        bool *are_read;         /* Null if nobody asks. */
        int n_actions;
        uint32_t value;         /* The route's and the bucket's, together. */
        uint32_t held;          /* The bits that may still have them. */
        uint32_t written;       /* By the last action. */
        bool may_be_cleared;    /* By the last action. */
        bool are_ignored;       /* By the last action's lookup. */
    } numbers;
};

struct spillway_link_spec {
    odp_port_t port;
    struct netdev *netdev;
    bool may_enable;            /* It has carrier, and any BFD, CFM or LACP. */
    const char *bond;           /* Null if it is in none. */
    bool hashes;                /* The bond is balance-tcp. */
};

void spillway_links_set(const struct spillway_link_spec[], size_t n);
void spillway_hop_note(const struct spillway_probe *, struct recirc_refs *);

bool spillway_action_redirects(const struct ofpact *);
bool spillway_group_is_mapped(struct group_dpif *);
bool spillway_group_is_watched(struct group_dpif *);
uint32_t spillway_group_fields(const struct group_dpif *, const struct flow *,
                               struct flow_wildcards *);

/* A hash action whose basis is the id of a next-hop map. */
#define SPILLWAY_HASH_NEXTHOP 0x200

uint32_t spillway_nexthop_map_create(struct group_dpif *,
                                     const struct spillway_probe[], size_t n,
                                     uint32_t alg, uint32_t basis,
                                     struct recirc_refs *);
const void *select_key_find(uint32_t id, size_t *size);
const struct nexthop_map *spillway_nexthop_map_cast(const void *, size_t);
struct ofputil_bucket *spillway_nexthop_map_bucket(const struct nexthop_map *,
                                                   struct group_dpif *,
                                                   uint32_t dp_hash,
                                                   bool any_hash);
bool spillway_nexthop_map_avoids(const struct nexthop_map *,
                                 uint32_t bucket_id);
bool spillway_nexthop_map_foresee(const struct nexthop_map *,
                                  const struct flow *,
                                  const struct dp_packet *, uint32_t *dp_hash);

#endif /* ovs/nexthop-hooks.h */
