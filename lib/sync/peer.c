/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "sync/peer.h"

#include "openvswitch/vlog.h"
#include "timeval.h"

VLOG_DEFINE_THIS_MODULE(sync_peer);

/* Marks and their acknowledgments come far more often than these. */
#define SILENCE_MS 3000
#define BEHIND_MS 1000

/* A full copy that has begun since needs no repeating, unless it has taken the
 * zone's connections for the peer's own. */
static void
zone_recycled(struct sync_receiver *r, int zone, uint32_t epoch)
{
    struct sync_peer *peer = CONTAINER_OF(r, struct sync_peer, receiver);
    struct sync_outlet *o = peer->sender->outlets[peer->index];

    if (o && o->is_open && (epoch > o->peer.epoch || !r->is_new)) {
        o->asked_epoch = MAX(o->asked_epoch, epoch);
        if (zone >= 0) {
            sync_outlet_copy_zone(o, zone);
        }
    }
}

static void
conn_ending(struct sync_receiver *r, struct conn_thread *t, uint32_t id)
{
    struct sync_peer *peer = CONTAINER_OF(r, struct sync_peer, receiver);

    sync_sender_journal_end(peer->sender, t, id);
}

struct sync_peer *
sync_peer_create(const char *name, size_t index, uint64_t own_instance,
                 struct sync_sender *sender, const struct sync_zones *own)
{
    struct sync_peer *peer = xzalloc(sizeof *peer);

    peer->name = xstrdup(name);
    peer->index = index;
    peer->sender = sender;
    peer->own_instance = own_instance;
    peer->synced_until = time_msec();
    sync_receiver_init(&peer->receiver, index + 1, own, &peer->counters);
    peer->receiver.hooks.recycled = zone_recycled;
    peer->receiver.hooks.ending = conn_ending;
    return peer;
}

void
sync_peer_destroy(struct sync_peer *peer)
{
    if (peer) {
        sync_sender_set_outlet(peer->sender, peer->index, NULL);
        sync_receiver_destroy(&peer->receiver);
        free(peer->error);
        free(peer->name);
        free(peer);
    }
}

/* Returns true if 'link', which is of 'peer', has ended. */
static bool
has_ended(struct sync_peer *peer, struct sync_link *link)
{
    static struct vlog_rate_limit rl = VLOG_RATE_LIMIT_INIT(5, 10);

    if (link->error && !peer->is_self
        && !nullable_string_is_equal(link->error, peer->error)) {
        VLOG_WARN_RL(&rl, "%s: %s.", peer->name, link->error);
        free(peer->error);
        peer->error = xstrdup(link->error);
    }
    return link->error != NULL;
}

/* Returns true if something has come. */
static bool
receive(struct sync_link *link)
{
    bool has_come = sync_link_receive(link);

    if (!has_come && time_msec() > link->heard_at + SILENCE_MS) {
        sync_link_fail(link, "it has been silent for %d s", SILENCE_MS / 1000);
    }
    return has_come;
}

static bool
run_receiver(struct sync_peer *peer, struct conn_thread *t)
{
    struct sync_receiver *r = &peer->receiver;
    bool has_more = receive(r->link);

    r->marks_changes = peer->sender->outlets[SYNC_JOURNAL] != NULL;

    /* The answer to the greeting goes first, so that a refusal has a cause. */
    sync_link_send(r->link);
    sync_receiver_run(r, t);
    sync_link_send(r->link);
    if (has_ended(peer, r->link)) {
        sync_receiver_set_link(r, NULL);
    }
    return has_more;
}

static bool
run_outlet(struct sync_peer *peer, struct sync_outlet *o,
           struct conn_thread *t)
{
    bool has_more = receive(o->link);

    if (!o->is_open && sync_link_get_greeting(o->link, &o->peer)) {
        peer->is_self = o->peer.instance == peer->own_instance;
        if (peer->is_self) {
            sync_link_fail(o->link, "it is this gateway");
        } else {
            sync_outlet_open(o, t);
        }
    }
    if (o->is_open) {
        has_more |= sync_outlet_run(o, t);
    } else {
        sync_link_send(o->link);
    }

    if (o->synced_until) {
        peer->synced_until = o->synced_until;
    }
    if (!o->is_open && o->link->error && !o->link->in.size
        && !o->peer.instance) {
        char *error = o->link->error;

        o->link->error = xasprintf("%s; it may not have this gateway's source "
                                   "address as a peer, or only one end uses "
                                   "TLS", error);
        free(error);
    }
    if (has_ended(peer, o->link)) {
        sync_sender_set_outlet(peer->sender, peer->index, NULL);
    } else if (o->synced_until && peer->receiver.has_full_copy) {
        free(peer->error);
        peer->error = NULL;
    }
    return has_more;
}

/* Returns true if there is more to do at once. */
bool
sync_peer_run(struct sync_peer *peer, struct conn_thread *t)
{
    struct sync_outlet *o = peer->sender->outlets[peer->index];
    bool has_more = peer->receiver.link && run_receiver(peer, t);

    return (o && run_outlet(peer, o, t)) || has_more;
}

void
sync_peer_wait(struct sync_peer *peer)
{
    struct sync_outlet *o = peer->sender->outlets[peer->index];

    sync_link_wait(peer->receiver.link);
    sync_link_wait(o ? o->link : NULL);
}

static enum sync_state
state_as_of(long long int when)
{
    return time_msec() - when > BEHIND_MS ? SYNC_BEHIND : SYNC_SYNCED;
}

void
sync_peer_get_status(struct sync_peer *peer, struct sync_status *status)
{
    struct sync_receiver *r = &peer->receiver;
    const struct sync_outlet *o = peer->sender->outlets[peer->index];

    *status = (struct sync_status) {
        .sending = (peer->is_self ? SYNC_SELF
                    : !o || !o->is_open ? SYNC_DOWN
                    : o->peer_is_full ? SYNC_FULL
                    : !o->synced_until ? SYNC_COPYING
                    : state_as_of(o->synced_until)),
        .receiving = (peer->is_self ? SYNC_SELF
                      : !r->is_greeted ? SYNC_DOWN
                      : r->has_refused ? SYNC_FULL
                      : !r->has_full_copy ? SYNC_COPYING
                      : state_as_of(r->link->heard_at - r->lag_ms)),
        .has_stream = o != NULL,
        .lag_ms = peer->is_self ? 0 : time_msec() - peer->synced_until,
        .error = peer->is_self ? NULL : nullable_xstrdup(peer->error),
    };
    status->n_missing_zones = sync_zones_count_missing(
        &r->zones, r->history.zones, &status->missing_zone);
    counter_list_add(sync_counter_list(), &status->counters, &peer->counters);
}
