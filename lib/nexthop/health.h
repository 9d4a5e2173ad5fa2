/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_HEALTH_H
#define NEXTHOP_HEALTH_H 1

/* Whether each port of the userspace datapath can carry packets.
 *
 * Only nexthop/links.c writes this.  Any thread may read it, under RCU. */

#include "cmap.h"
#include "flow.h"
#include "ovs/nexthop-hooks.h"

/* From worst to best. */
enum select_health {
    SELECT_DOWN,
    SELECT_HELD,                /* Up again, but not for long enough. */
    SELECT_UP,
};

struct select_link {
    struct cmap_node node;      /* In 'select_links'.  The hash is 'port'. */
    odp_port_t port;
    char *name;
    char *bond;                 /* Null if it is in none. */

    atomic_uint health;         /* An 'enum select_health'. */
    atomic_llong since_ms;      /* By the wall clock. */
};

extern struct cmap select_links;

static inline struct select_link *
select_link_find(odp_port_t port)
{
    const struct cmap_node *node = cmap_find(&select_links, odp_to_u32(port));

    return node ? CONTAINER_OF(node, struct select_link, node) : NULL;
}

static inline enum select_health
select_link_health(struct select_link *link)
{
    unsigned int health;

    atomic_read_relaxed(&link->health, &health);
    return health;
}

const char *select_health_name(enum select_health);
enum select_health select_ports_health(const struct select_ports *,
                                       long long int *since_ms);
void select_ports_format(const struct select_ports *, struct ds *);

#endif /* nexthop/health.h */
