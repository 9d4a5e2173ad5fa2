/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "sync/sync.h"

#include <unistd.h>

#include "bitmap.h"
#include "conntrack/barred.h"
#include "conntrack/changes.h"
#include "conntrack/datapath.h"
#include "latch.h"
#include "openvswitch/poll-loop.h"
#include "openvswitch/vlog.h"
#include "ovs/state-hooks.h"
#include "random.h"
#include "seq.h"
#include "timeval.h"

VLOG_DEFINE_THIS_MODULE(state_sync);

/* A journal that is longer has a successor that is slow to start. */
#define MAX_JOURNAL_SIZE (UINT64_C(1) << 30)

/* By then a flushed zone is full again, or its router's rules have gone. */
#define BAR_MS (2 * SYNC_ZONE_PAUSE_MS)

struct sync {
    struct conntrack *ct;
    uint64_t secret;            /* Tells trackers apart. */
    uint64_t instance;
    pthread_t thread;
    struct latch exit;
    struct seq *seq;

    /* A thread takes 'turn' to wait for 'mutex', so neither starves. */
    struct ovs_mutex turn, mutex;
    struct sync_zones zones;
    struct sync_sender sender;
    struct sync_peer *peers[SYNC_MAX_PEERS];
    struct sync_counters journal_counters;
    uint32_t journal_started_at;
    long long int barred_until;
};

/* The main thread's. */
static struct sync *observer;
static bool flush_is_local;

static struct conn_thread *
lock(struct sync *sync)
    OVS_ACQUIRES(sync->mutex)
{
    ovs_mutex_lock(&sync->turn);
    ovs_mutex_lock(&sync->mutex);
    ovs_mutex_unlock(&sync->turn);
    return (sync_has_tracker(sync, conn_latest_tracker())
            ? conn_begin(sync->ct, time_msec()) : NULL);
}

static void
unlock(struct sync *sync)
    OVS_RELEASES(sync->mutex)
{
    ovs_mutex_unlock(&sync->mutex);
}

bool
sync_has_tracker(const struct sync *sync, const struct conntrack *ct)
{
    return ct && ct == sync->ct && ct->secret.words[0] == sync->secret;
}

static struct sync_link *
greet(const struct sync *sync, struct stream *stream, int fd)
{
    struct sync_link *link = sync_link_create(stream, fd);

    sync_link_greet(link, (struct sync_greeting) { sync->instance,
                                                   sync->zones.epoch });
    return link;
}

/* The thread. */

static bool
run_journal(struct sync *sync, struct sync_outlet *o, struct conn_thread *t)
{
    bool has_more = sync_outlet_run(o, t);

    if (o->link->n_written > MAX_JOURNAL_SIZE) {
        sync_link_fail(o->link, "it has grown to 1 GB");
    }
    if (o->link->error) {
        VLOG_WARN("The hand-over goes on without its journal: %s.",
                  o->link->error);
        sync_sender_set_outlet(&sync->sender, SYNC_JOURNAL, NULL);
    }
    return has_more;
}

/* Returns true if there is more to do at once. */
static bool
run(struct sync *sync, struct conn_thread *t)
{
    struct sync_outlet *o;
    bool has_more;

    sync_zones_run(&sync->zones, time_msec());
    if (time_msec() >= sync->barred_until) {
        conn_free_bars(t->ct);
    }
    SYNC_FOR_EACH_OUTLET (o, &sync->sender) {
        sync_outlet_tell_zones(o);
        sync_outlet_mark(o, sync->sender.sent_until);
    }
    has_more = sync_sender_run(&sync->sender, t);
    for (size_t i = 0; i < SYNC_MAX_PEERS; i++) {
        bool had_outlet = sync->sender.outlets[i] != NULL;

        has_more |= sync->peers[i] && sync_peer_run(sync->peers[i], t);
        if (had_outlet && !sync->sender.outlets[i]) {
            seq_change(sync->seq);
        }
    }
    o = sync->sender.outlets[SYNC_JOURNAL];
    return (o && run_journal(sync, o, t)) || has_more;
}

static void *
sync_main(void *sync_)
{
    struct sync *sync = sync_;

    while (!latch_is_set(&sync->exit)) {
        struct conn_thread *t = lock(sync);
        bool has_more = t && run(sync, t);
        long long int spent = time_msec() - sync->sender.started_at[0];

        for (size_t i = 0; t && !has_more && i < SYNC_MAX_PEERS; i++) {
            if (sync->peers[i]) {
                sync_peer_wait(sync->peers[i]);
            }
        }
        unlock(sync);

        if (has_more) {
            ovsrcu_quiesce();
        } else {
            poll_timer_wait(SYNC_ROUND_MS - spent % SYNC_ROUND_MS);
            latch_wait(&sync->exit);
            poll_block();
        }
    }
    return NULL;
}

/* Flushes. */

static void
tell_flush(struct sync *sync, uint16_t zone)
{
    struct sync_outlet *o;

    SYNC_FOR_EACH_OUTLET (o, &sync->sender) {
        if (!flush_is_local || !o->receiver) {
            sync_link_put_number(o->link, SYNC_FLUSH, zone);
        }
    }
}

/* Bars the translated connections in 'zone' that go on at a peer. */
static void
bar_survivors(struct sync *sync, struct conn_thread *t, uint16_t zone)
{
    const struct sync_outlet *o;
    bool has_peer = false;

    SYNC_FOR_EACH_OUTLET (o, &sync->sender) {
        has_peer |= o->receiver && o->is_open;
    }
    if (!has_peer || !conn_limits_count(&t->ct->limits, zone)) {
        return;
    }

    for (uint32_t id = 0; (id = conn_next(t, &zone, id));) {
        if (t->all[id].traits & CONN_REWRITES
            && sync_note(t, id)->flags & SYNC_NOTE_SHARED
            && !sync_conn_is_closed(&t->all[id])) {
            sync->barred_until = t->now_ms + BAR_MS;
            conn_bar(t, id, sync->barred_until);
        }
    }
}

static void
begin_flush(const uint16_t *zone, const struct conn_tuple *tuple)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct sync *sync = observer;
    struct conn_thread *t = sync ? lock(sync) : NULL;
    struct sync_outlet *o;

    if (!t) {
        return;
    } else if (tuple) {
        SYNC_FOR_EACH_OUTLET (o, &sync->sender) {
            sync_outlet_put_delete(o, t, tuple);
        }
    } else if (zone) {
        tell_flush(sync, *zone);
        if (flush_is_local) {
            bar_survivors(sync, t, *zone);
            sync_zones_note_flush(&sync->zones, *zone, time_msec());
        }
    } else {
        for (uint32_t i = 0; i < SYNC_N_ZONES; i++) {
            if (conn_limits_count(&t->ct->limits, i)) {
                tell_flush(sync, i);
            }
        }
    }
}

static void
end_flush(void)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    if (observer) {
        unlock(observer);
    }
}

void
spillway_set_flush_is_local(bool is_local)
{
    flush_is_local = is_local;
}

/* The main thread. */

/* There can be one at a time.  It idles once 'ct' is not the latest. */
struct sync *
sync_create(struct conntrack *ct)
{
    static const struct conn_flush_observer calls = { begin_flush, end_flush };
    struct sync *sync = xzalloc(sizeof *sync);

    sync->ct = ct;
    sync->secret = ct->secret.words[0];
    sync->instance = random_uint64() | 1;
    sync->seq = seq_create();
    latch_init(&sync->exit);
    ovs_mutex_init(&sync->turn);
    ovs_mutex_init(&sync->mutex);
    sync_zones_init(&sync->zones);

    observer = sync;
    ct->observer = &calls;
    conn_note_changes(ct, true);

    /* No full copy may start before each PMD marks its changes. */
    ovsrcu_synchronize();
    sync->thread = ovs_thread_create("ct_sync", sync_main, sync);
    return sync;
}

void
sync_destroy(struct sync *sync)
{
    if (!sync) {
        return;
    }
    latch_set(&sync->exit);
    xpthread_join(sync->thread, NULL);
    for (size_t i = 0; i < SYNC_MAX_PEERS; i++) {
        sync_remove_peer(sync, i);
    }
    if (sync_has_tracker(sync, conn_latest_tracker())) {
        conn_note_changes(sync->ct, false);
        conn_free_bars(sync->ct);
        sync->ct->observer = NULL;
    }

    /* A tracker that is no longer the latest goes on calling. */
    observer = NULL;

    sync_sender_destroy(&sync->sender);
    sync_zones_destroy(&sync->zones);
    ovs_mutex_destroy(&sync->turn);
    ovs_mutex_destroy(&sync->mutex);
    latch_destroy(&sync->exit);
    seq_destroy(sync->seq);
    free(sync);
}

/* Ends the peers' copies in 'zones'. */
static void
drop_copies(struct sync *sync, struct conn_thread *t,
            const unsigned long *zones)
{
    bool any = false;
    size_t zone;

    BITMAP_FOR_EACH_1 (zone, SYNC_N_ZONES, zones) {
        any |= conn_limits_count(&t->ct->limits, zone) != 0;
    }
    for (uint32_t id = 0; any && (id = conn_next(t, NULL, id));) {
        if (bitmap_is_set(zones, t->all[id].sides->key.zone)
            && conn_is_restored(&t->all[id]) && sync_note(t, id)->origin) {
            sync_sender_journal_end(&sync->sender, t, id);
            conn_end(t, id);
        }
    }
}

/* 'numbers' has the zone of each owner. */
void
sync_set_zone_owners(struct sync *sync, const struct simap *numbers)
{
    /* No other thread writes this. */
    if (!simap_equal(numbers, &sync->zones.numbers)) {
        unsigned long *emptied = bitmap_allocate(SYNC_N_ZONES);
        struct conn_thread *t = lock(sync);
        struct sync_outlet *o;

        sync_zones_set_owners(&sync->zones, numbers, emptied);
        if (t) {
            drop_copies(sync, t, emptied);
        }
        SYNC_FOR_EACH_OUTLET (o, &sync->sender) {
            sync_outlet_tell_zones(o);
        }
        unlock(sync);
        bitmap_free(emptied);
    }
}

void
sync_add_peer(struct sync *sync, size_t index, const char *name)
{
    lock(sync);
    sync->peers[index] = sync_peer_create(name, index, sync->instance,
                                          &sync->sender, &sync->zones);
    unlock(sync);
}

/* Its connections stay, until they expire. */
void
sync_remove_peer(struct sync *sync, size_t index)
{
    lock(sync);
    sync_peer_destroy(sync->peers[index]);
    sync->peers[index] = NULL;
    unlock(sync);
}

/* Takes 'stream', which is connected. */
void
sync_send_on(struct sync *sync, size_t index, struct stream *stream)
{
    struct sync_peer *peer = sync->peers[index];

    lock(sync);
    sync_sender_set_outlet(&sync->sender, index, sync_outlet_create(
                               greet(sync, stream, -1), &peer->counters,
                               &peer->receiver));
    unlock(sync);
}

/* Likewise. */
void
sync_receive_on(struct sync *sync, size_t index, struct stream *stream)
{
    lock(sync);
    sync_receiver_set_link(&sync->peers[index]->receiver,
                           greet(sync, stream, -1));
    unlock(sync);
}

struct seq *
sync_get_seq(const struct sync *sync)
{
    return sync->seq;
}

void
sync_get_status(struct sync *sync, size_t index, struct sync_status *status)
{
    lock(sync);
    sync_peer_get_status(sync->peers[index], status);
    unlock(sync);
}

/* Takes 'fd'. */
void
sync_start_journal(struct sync *sync, int fd)
{
    const struct conn_thread *t = lock(sync);
    struct sync_outlet *o = sync_outlet_create(greet(sync, NULL, fd),
                                               &sync->journal_counters, NULL);

    ovs_assert(t);
    sync_sender_set_outlet(&sync->sender, SYNC_JOURNAL, o);
    sync_outlet_open(o, t);
    sync->journal_started_at = t->now;
    unlock(sync);
}

bool
sync_journal_is_open(struct sync *sync)
{
    bool is_open;

    lock(sync);
    is_open = sync->sender.outlets[SYNC_JOURNAL] != NULL;
    unlock(sync);
    return is_open;
}

/* Call this once no more packets are tracked.  Returns true if the journal now
 * has all connections, and closes it. */
bool
sync_finish_journal(struct sync *sync)
{
    struct conn_thread *t = lock(sync);
    struct sync_outlet *o = sync->sender.outlets[SYNC_JOURNAL];
    bool ok = t && o && !o->is_full_copy;

    if (ok) {
        sync_outlet_mark(o, 0);
        sync_sender_finish(&sync->sender, t, o, sync->journal_started_at);
        sync_link_put(o->link, SYNC_END, NULL, 0, NULL, 0);
        SYNC_FOR_EACH_OUTLET (o, &sync->sender) {
            sync_link_send(o->link);
        }
        ok = !sync->sender.outlets[SYNC_JOURNAL]->link->error;
    }
    sync_sender_set_outlet(&sync->sender, SYNC_JOURNAL, NULL);
    unlock(sync);
    return ok;
}

void
sync_abandon_journal(struct sync *sync)
{
    lock(sync);
    sync_sender_set_outlet(&sync->sender, SYNC_JOURNAL, NULL);
    unlock(sync);
}
