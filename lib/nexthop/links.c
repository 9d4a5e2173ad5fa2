/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/links.h"

#include "cmap.h"
#include "dp-packet.h"
#include "hash.h"
#include "latch.h"
#include "netdev.h"
#include "nexthop/group.h"
#include "nexthop/hops.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/poll-loop.h"
#include "openvswitch/vlog.h"
#include "ovs-rcu.h"
#include "ovs-thread.h"
#include "timeval.h"

VLOG_DEFINE_THIS_MODULE(ecmp_links);

#define POLL_MS 10
#define SWEEP_MS 1000

/* The members that stand in for one of a bond that is down. */
struct detour {
    size_t n;
    odp_port_t ports[];
};

struct link {
    struct cmap_node node;
    odp_port_t port;
    char *name;
    char *bond;                 /* Null if it is in none. */

    atomic_uint health;         /* An 'enum select_health'. */
    atomic_llong since_ms;      /* By the wall clock. */
    OVSRCU_TYPE(struct detour *) detour;

    /* Under 'mutex'. */
    struct netdev *netdev;
    bool listed;                /* In the list that is being made. */
    bool may_enable;            /* As Open vSwitch sees it. */
    bool carrier;               /* As the driver does. */
    bool hashes;                /* Its bond spreads packets by their hash. */
    bool was_up;                /* Ever. */
    long long int held_until;
};

static struct ovs_mutex mutex = OVS_MUTEX_INITIALIZER;
static struct cmap links = CMAP_INITIALIZER;
static bool reroute OVS_GUARDED_BY(mutex);
static uint32_t hold_down_ms OVS_GUARDED_BY(mutex);
static bool changed OVS_GUARDED_BY(mutex);  /* Others have yet to follow. */
static atomic_bool has_detours;

/* The main thread's alone. */
static pthread_t watcher;
static struct latch watcher_exit;

static struct link *
link_find(odp_port_t port)
{
    const struct cmap_node *node = cmap_find(&links, odp_to_u32(port));

    return node ? CONTAINER_OF(node, struct link, node) : NULL;
}

static enum select_health
link_health(struct link *link)
{
    unsigned int health;

    atomic_read_relaxed(&link->health, &health);
    return health;
}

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
        struct link *link = link_find(ports->at[i]);
        enum select_health health = link ? link_health(link) : SELECT_DOWN;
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
        const struct link *link = link_find(ports->at[i]);
        const char *name = !link ? NULL : link->bond ? link->bond : link->name;

        if (!name || !nullable_string_is_equal(name, last)) {
            ds_put_cstr(ds, i ? "," : "");
            if (name) {
                ds_put_cstr(ds, name);
            } else {
                ds_put_format(ds, "#%"PRIu32, odp_to_u32(ports->at[i]));
            }
        }
        last = name;
    }
}

/* Bonds. */

/* Returns true if packets for 'port' are to leave by another. */
bool
spillway_has_detour(odp_port_t port)
{
    struct link *link;
    bool any;

    atomic_read_relaxed(&has_detours, &any);
    link = OVS_UNLIKELY(any) ? link_find(port) : NULL;
    return link && ovsrcu_get(struct detour *, &link->detour);
}

/* Returns the port that 'packet', which is for 'port', is to leave by. */
odp_port_t
spillway_detour(odp_port_t port, const struct dp_packet *packet)
{
    const struct detour *detour;
    struct link *link;
    uint32_t hash;

    link = spillway_has_detour(port) ? link_find(port) : NULL;
    detour = link ? ovsrcu_get(struct detour *, &link->detour) : NULL;
    if (!detour) {
        return port;
    }
    hash = dp_packet_rss_valid(packet) ? dp_packet_get_rss_hash(packet) : 0;
    return detour->ports[hash_int(hash, 0) % detour->n];
}

/* Returns the best of the other members in the bond of 'link', or null if none
 * is live.  A bond that does not hash keeps an address on one member. */
static struct detour *
detour_create(const struct link *link)
    OVS_REQUIRES(mutex)
{
    struct detour *detour = xzalloc(sizeof *detour + cmap_count(&links)
                                    * sizeof *detour->ports);
    enum select_health best = SELECT_HELD;
    struct link *other;

    CMAP_FOR_EACH (other, node, &links) {
        enum select_health health = link_health(other);

        if (health >= best
            && nullable_string_is_equal(other->bond, link->bond)) {
            detour->n = health > best ? 0 : detour->n;
            best = health;
            if (link->hashes || !detour->n) {
                detour->ports[detour->n++] = other->port;
            }
        }
    }
    if (!detour->n) {
        free(detour);
        return NULL;
    }
    return detour;
}

static void
update_detours(void)
    OVS_REQUIRES(mutex)
{
    struct link *link;
    bool any = false;

    CMAP_FOR_EACH (link, node, &links) {
        struct detour *old = ovsrcu_get_protected(struct detour *,
                                                  &link->detour);
        struct detour *new = (reroute && link->bond
                              && link_health(link) == SELECT_DOWN
                              ? detour_create(link) : NULL);

        ovsrcu_set(&link->detour, new);
        if (old) {
            ovsrcu_postpone(free, old);
        }
        any |= new != NULL;
    }
    atomic_store_relaxed(&has_detours, any);
}

/* States. */

static void
update_link(struct link *link, long long int now)
    OVS_REQUIRES(mutex)
{
    static struct vlog_rate_limit rl = VLOG_RATE_LIMIT_INIT(30, 60);
    enum select_health old = link_health(link), new = SELECT_DOWN;

    if (link->may_enable && link->carrier) {
        /* Links that come up for the first time do not wait, or the first of
         * them would get all flows for a moment. */
        if (old == SELECT_DOWN && link->was_up) {
            link->held_until = now + hold_down_ms;
        }
        new = (reroute && old != SELECT_UP && now < link->held_until
               ? SELECT_HELD : SELECT_UP);
    }
    if (new != old) {
        if (reroute && link->was_up) {
            VLOG_INFO_RL(&rl, "%s is now %s", link->name,
                         select_health_name(new));
        }
        atomic_store_relaxed(&link->since_ms, time_wall_msec());
        atomic_store_relaxed(&link->health, new);
        link->was_up = changed = true;
    }
}

static void
update_all(bool asks_drivers)
    OVS_REQUIRES(mutex)
{
    long long int now = time_msec();
    struct link *link;

    CMAP_FOR_EACH (link, node, &links) {
        if (asks_drivers) {
            netdev_dpdk_poll_carrier(link->netdev, &link->carrier);
        }
        update_link(link, now);
    }
    if (changed) {
        changed = false;
        update_detours();
        nexthop_groups_update();
        select_hops_update();
    }
}

/* Brings all states up to date with the drivers. */
void
select_links_poll(void)
{
    ovs_mutex_lock(&mutex);
    update_all(true);
    ovs_mutex_unlock(&mutex);
}

static void *
watcher_main(void *aux OVS_UNUSED)
{
    while (!latch_is_set(&watcher_exit)) {
        select_links_poll();
        latch_wait(&watcher_exit);
        poll_timer_wait(POLL_MS);
        poll_block();
    }
    return NULL;
}

void
select_links_configure(bool new_reroute, uint32_t new_hold_down_ms)
{
    bool toggled;

    ovs_mutex_lock(&mutex);
    toggled = reroute != new_reroute;
    reroute = new_reroute;
    hold_down_ms = new_hold_down_ms;
    if (toggled) {
        changed = true;
        update_all(true);
    }
    ovs_mutex_unlock(&mutex);

    if (toggled && new_reroute) {
        latch_init(&watcher_exit);
        watcher = ovs_thread_create("link_watch", watcher_main, NULL);
    } else if (toggled) {
        latch_set(&watcher_exit);
        xpthread_join(watcher, NULL);
        latch_destroy(&watcher_exit);
    }
}

/* Frees what no megaflow has a use for any more. */
void
select_links_run(void)
{
    static long long int next_sweep;

    if (time_msec() >= next_sweep) {
        next_sweep = time_msec() + SWEEP_MS;
        nexthop_groups_sweep();
        select_hops_sweep();
    }
}

/* The list. */

static void
link_free(struct link *link)
{
    free(ovsrcu_get_protected(struct detour *, &link->detour));
    free(link->name);
    free(link->bond);
    free(link);
}

/* Makes the link of 'spec', in the place of 'old' if that is nonnull. */
static struct link *
link_create(const struct spillway_link_spec *spec, struct link *old)
    OVS_REQUIRES(mutex)
{
    struct link *link = xzalloc(sizeof *link);

    link->port = spec->port;
    link->name = xstrdup(netdev_get_name(spec->netdev));
    link->bond = nullable_xstrdup(spec->bond);
    link->netdev = netdev_ref(spec->netdev);
    link->may_enable = spec->may_enable;
    link->carrier = true;
    atomic_init(&link->health, spec->may_enable ? SELECT_UP : SELECT_DOWN);
    atomic_init(&link->since_ms, time_wall_msec());
    link->was_up = spec->may_enable;

    if (old) {
        cmap_replace(&links, &old->node, &link->node, odp_to_u32(link->port));
        netdev_close(old->netdev);
        ovsrcu_postpone(link_free, old);
    } else {
        cmap_insert(&links, &link->node, odp_to_u32(link->port));
    }
    changed = true;
    return link;
}

/* Makes the 'n' 'specs' the list of links. */
void
spillway_links_set(const struct spillway_link_spec specs[], size_t n)
{
    struct link *link;

    ovs_mutex_lock(&mutex);
    for (const struct spillway_link_spec *s = specs; s < specs + n; s++) {
        link = link_find(s->port);
        if (!link || link->netdev != s->netdev
            || !nullable_string_is_equal(link->bond, s->bond)) {
            link = link_create(s, link);
        }

        /* Without the thread, nothing else would take back its last word. */
        link->carrier |= !reroute && s->may_enable && !link->may_enable;
        link->may_enable = s->may_enable;
        changed |= link->hashes != s->hashes;
        link->hashes = s->hashes;
        link->listed = true;
    }

    CMAP_FOR_EACH (link, node, &links) {
        if (!link->listed) {
            cmap_remove(&links, &link->node, odp_to_u32(link->port));
            netdev_close(link->netdev);
            ovsrcu_postpone(link_free, link);
            changed = true;
        }
        link->listed = false;
    }
    update_all(false);
    ovs_mutex_unlock(&mutex);
}
