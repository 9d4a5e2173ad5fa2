/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_TNL_NEIGH_H
#define OVS_INSIDE_TNL_NEIGH_H 1

/* What the state file needs of all that is private to Open vSwitch's
 * lib/tnl-neigh-cache.c.  Only that file includes this. */

#include "ovs/state-hooks.h"

void
tnl_neigh_list(void (*cb)(const struct spillway_neighbor *, void *), void *aux)
{
    struct tnl_neigh_entry *e;

    CMAP_FOR_EACH (e, cmap_node, &table) {
        struct spillway_neighbor neighbor = { e->br_name, e->ip, e->mac, 0 };

        atomic_read_relaxed(&e->expires, &neighbor.expires);
        cb(&neighbor, aux);
    }
}

void
tnl_neigh_restore(const struct spillway_neighbor *neighbor)
{
    char bridge[IFNAMSIZ];
    struct tnl_neigh_entry *e;

    ovs_strzcpy(bridge, neighbor->bridge, sizeof bridge);
    tnl_neigh_set(bridge, &neighbor->address, neighbor->mac);
    CMAP_FOR_EACH_WITH_HASH (e, cmap_node, tnl_neigh_hash(&neighbor->address),
                             &table) {
        if (ipv6_addr_equals(&e->ip, &neighbor->address)
            && !strcmp(e->br_name, bridge)) {
            atomic_store_relaxed(&e->expires, neighbor->expires);
        }
    }
}

#endif /* ovs/inside-tnl-neigh.h */
