/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "nexthop/links.h"

#include "cmap.h"
#include "connectivity.h"
#include "dp-packet.h"
#include "hash.h"
#include "hmapx.h"
#include "latch.h"
#include "netdev.h"
#include "nexthop/group.h"
#include "nexthop/health.h"
#include "nexthop/hops.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/poll-loop.h"
#include "openvswitch/vlog.h"
#include "ovs-rcu.h"
#include "ovs-thread.h"
#include "ovs/nic-hooks.h"
#include "seq.h"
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
    struct select_link up;
    OVSRCU_TYPE(struct detour *) detour;

    /* Under 'mutex'. */
    struct netdev *netdev;      /* In 'netdevs'. */
    bool listed;                /* In the list that is being made. */
    bool may_enable;            /* As Open vSwitch sees it. */
    bool carrier;               /* As the driver does. */
    bool hashes;                /* Its bond spreads packets by their hash. */
    bool was_up;                /* Ever. */
    long long int held_until;
};

static struct ovs_mutex mutex = OVS_MUTEX_INITIALIZER;
static bool reroute OVS_GUARDED_BY(mutex);
static uint32_t hold_down_ms OVS_GUARDED_BY(mutex);
static bool changed OVS_GUARDED_BY(mutex);  /* Others have yet to follow. */
static atomic_bool has_detours;

/* The main thread's alone.  'netdevs' has a reference to that of each link,
 * and they are watched if 'watching'. */
static struct hmapx netdevs = HMAPX_INITIALIZER(&netdevs);
static bool watching;
static pthread_t watcher;
static struct latch watcher_exit;

static struct link *
link_find(odp_port_t port)
{
    struct select_link *up = select_link_find(port);

    return up ? CONTAINER_OF(up, struct link, up) : NULL;
}

static enum select_health
link_health(struct link *link)
{
    return select_link_health(&link->up);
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
    struct detour *detour = xzalloc(sizeof *detour + cmap_count(&select_links)
                                    * sizeof *detour->ports);
    enum select_health best = SELECT_HELD;
    struct link *other;

    CMAP_FOR_EACH (other, up.node, &select_links) {
        enum select_health health = link_health(other);

        if (health >= best
            && nullable_string_is_equal(other->up.bond, link->up.bond)) {
            detour->n = health > best ? 0 : detour->n;
            best = health;
            if (link->hashes || !detour->n) {
                detour->ports[detour->n++] = other->up.port;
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

    CMAP_FOR_EACH (link, up.node, &select_links) {
        struct detour *old = ovsrcu_get_protected(struct detour *,
                                                  &link->detour);
        struct detour *new = (reroute && link->up.bond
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
            VLOG_INFO_RL(&rl, "%s is now %s", link->up.name,
                         select_health_name(new));
        }
        atomic_store_relaxed(&link->up.since_ms, time_wall_msec());
        atomic_store_relaxed(&link->up.health, new);
        link->was_up = changed = true;
    }
}

static void
update_all(bool reads_carriers)
    OVS_REQUIRES(mutex)
{
    long long int now = time_msec();
    struct link *link;

    CMAP_FOR_EACH (link, up.node, &select_links) {
        if (reads_carriers) {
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

/* Brings all states up to date with what DPDK knows. */
void
select_links_poll(void)
{
    ovs_mutex_lock(&mutex);
    update_all(true);
    ovs_mutex_unlock(&mutex);
}

/* Has next-hop groups follow a change in nexthop/silence.h. */
void
select_links_update_groups(void)
{
    ovs_mutex_lock(&mutex);
    nexthop_groups_update();
    ovs_mutex_unlock(&mutex);
}

static void *
watcher_main(void *aux OVS_UNUSED)
{
    while (!latch_is_set(&watcher_exit)) {
        uint64_t seqno = seq_read(connectivity_seq_get());

        select_links_poll();
        seq_wait(connectivity_seq_get(), seqno);
        latch_wait(&watcher_exit);
        poll_timer_wait(POLL_MS);
        poll_block();
    }
    return NULL;
}

static void
watch_all(bool watched)
    OVS_EXCLUDED(mutex)
{
    struct hmapx_node *node;

    watching = watched;
    HMAPX_FOR_EACH (node, &netdevs) {
        netdev_dpdk_watch_link(node->data, watched);
    }
}

void
select_links_configure(bool new_reroute, uint32_t new_hold_down_ms)
{
    ovs_mutex_lock(&mutex);
    hold_down_ms = new_hold_down_ms;
    if (reroute != new_reroute) {
        reroute = new_reroute;
        changed = true;
        update_all(true);
    }
    ovs_mutex_unlock(&mutex);

    if (new_reroute && !watching) {
        watch_all(true);
        latch_init(&watcher_exit);
        watcher = ovs_thread_create("link_watch", watcher_main, NULL);
    } else if (!new_reroute && watching) {
        latch_set(&watcher_exit);
        xpthread_join(watcher, NULL);
        latch_destroy(&watcher_exit);
        watch_all(false);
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
    free(link->up.name);
    free(link->up.bond);
    free(link);
}

/* Makes the link of 'spec', in the place of 'old' if that is nonnull. */
static struct link *
link_create(const struct spillway_link_spec *spec, struct link *old)
    OVS_REQUIRES(mutex)
{
    struct link *link = xzalloc(sizeof *link);

    link->up.port = spec->port;
    link->up.name = xstrdup(netdev_get_name(spec->netdev));
    link->up.bond = nullable_xstrdup(spec->bond);
    link->netdev = spec->netdev;
    link->may_enable = spec->may_enable;
    link->carrier = true;
    atomic_init(&link->up.health, spec->may_enable ? SELECT_UP : SELECT_DOWN);
    atomic_init(&link->up.since_ms, time_wall_msec());
    link->was_up = spec->may_enable;

    if (old) {
        cmap_replace(&select_links, &old->up.node, &link->up.node,
                     odp_to_u32(spec->port));
        ovsrcu_postpone(link_free, old);
    } else {
        cmap_insert(&select_links, &link->up.node, odp_to_u32(spec->port));
    }
    changed = true;
    return link;
}

static void
update_list(const struct spillway_link_spec specs[], size_t n)
    OVS_REQUIRES(mutex)
{
    struct link *link;

    for (const struct spillway_link_spec *s = specs; s < specs + n; s++) {
        link = link_find(s->port);
        if (!link || link->netdev != s->netdev
            || !nullable_string_is_equal(link->up.bond, s->bond)) {
            link = link_create(s, link);
        }

        /* Without the thread, nothing else would take back its last word. */
        link->carrier |= !reroute && s->may_enable && !link->may_enable;
        link->may_enable = s->may_enable;
        changed |= link->hashes != s->hashes;
        link->hashes = s->hashes;
        link->listed = true;
    }

    CMAP_FOR_EACH (link, up.node, &select_links) {
        if (!link->listed) {
            cmap_remove(&select_links, &link->up.node,
                        odp_to_u32(link->up.port));
            ovsrcu_postpone(link_free, link);
            changed = true;
        }
        link->listed = false;
    }
    update_all(false);
}

/* Makes the 'n' 'specs' the list of links. */
void
spillway_links_set(const struct spillway_link_spec specs[], size_t n)
{
    struct hmapx old = HMAPX_INITIALIZER(&old);
    struct hmapx_node *node;

    hmapx_swap(&old, &netdevs);
    for (const struct spillway_link_spec *s = specs; s < specs + n; s++) {
        if (hmapx_add(&netdevs, s->netdev)
            && !hmapx_find_and_delete(&old, s->netdev)) {
            netdev_dpdk_watch_link(netdev_ref(s->netdev), watching);
        }
    }

    ovs_mutex_lock(&mutex);
    update_list(specs, n);
    ovs_mutex_unlock(&mutex);

    HMAPX_FOR_EACH (node, &old) {
        netdev_dpdk_watch_link(node->data, false);
        netdev_close(node->data);
    }
    hmapx_destroy(&old);
}
