/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/health.h"

#include "odp-util.h"
#include "openvswitch/dynamic-string.h"
#include "util.h"

struct cmap select_links = CMAP_INITIALIZER;

const char *
select_health_name(enum select_health health)
{
    return (health == SELECT_UP ? "up"
            : health == SELECT_HELD ? "hold-down" : "down");
}

/* Returns the health of the best of 'ports'.  If 'since_ms' is nonnull, stores
 * there when the last of those that have it came to have it, or 0. */
enum select_health
select_ports_health(const struct select_ports *ports, long long int *since_ms)
{
    enum select_health best = ports->n ? SELECT_DOWN : SELECT_UP;
    long long int latest = 0;

    for (size_t i = 0; i < ports->n; i++) {
        struct select_link *link = select_link_find(ports->at[i]);
        enum select_health health = (link ? select_link_health(link)
                                     : SELECT_DOWN);
        long long int since;

        if (link && health >= best) {
            atomic_read_relaxed(&link->since_ms, &since);
            latest = health > best ? since : MAX(latest, since);
            best = health;
        }
    }
    if (since_ms) {
        *since_ms = latest;
    }
    return best;
}

/* Appends the names of 'ports', with a bond's in place of its members'. */
void
select_ports_format(const struct select_ports *ports, struct ds *ds)
{
    const char *last = NULL;

    for (size_t i = 0; i < ports->n; i++) {
        const struct select_link *link = select_link_find(ports->at[i]);
        const char *name = !link ? NULL : link->bond ? link->bond : link->name;

        if (!name || !nullable_string_is_equal(name, last)) {
            ds_put_cstr(ds, i ? "," : "");
            if (name || ports->at[i] == ODPP_NONE) {
                ds_put_cstr(ds, name ? name : "(removed)");
            } else {
                ds_put_format(ds, "#%"PRIu32, odp_to_u32(ports->at[i]));
            }
        }
        last = name;
    }
}
