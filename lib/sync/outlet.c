/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "sync/outlet.h"

#include "bitmap.h"
#include "byte-order.h"
#include "state/connections.h"
#include "timeval.h"
#include "unaligned.h"

/* A copy adds no more to a queue that is this long. */
#define COPY_QUEUE (256 * 1024)

#define CONNECTIONS_PER_RUN 2048

BUILD_ASSERT_DECL(sizeof ((struct sync_record *) 0)->stub
                  >= STATE_MAX_CONN_SIZE);

void
sync_record_init(struct sync_record *record, const struct conn_info *info)
{
    record->head = (struct sync_conn_head) {
        .timeouts = htons(info->timeouts)
    };
    ofpbuf_use_stack(&record->tail, record->stub, sizeof record->stub);
    state_conn_encode(info, &record->tail);
}

/* Makes a record for connection 'id', from its 'info'. */
void
sync_record_of(struct sync_record *record, const struct conn_thread *t,
               uint32_t id, const struct conn_info *info)
{
    const struct conn *conn = &t->all[id];
    uint64_t idle_ms = sync_conn_idle_ticks(t, conn) * (uint64_t) CONN_TICK_MS;

    sync_record_init(record, info);
    record->head.idle_ms = htonl(MIN(idle_ms, UINT32_MAX));
    record->head.flags = ((conn_is_answered(conn) ? SYNC_CONN_ANSWERED : 0)
                          | (sync_conn_is_closed(conn) ? SYNC_CONN_CLOSED : 0)
                          | (sync_conn_is_copy(t, id) ? SYNC_CONN_COPY : 0)
                          | (sync_note(t, id)->flags & SYNC_NOTE_BLOCKER
                             ? SYNC_CONN_BLOCKER : 0));
}

/* Takes 'link'. */
struct sync_outlet *
sync_outlet_create(struct sync_link *link, struct sync_counters *counters,
                   struct sync_receiver *receiver)
{
    struct sync_outlet *o = xmalloc(sizeof *o);

    *o = (struct sync_outlet) {
        .link = link,
        .counters = counters,
        .receiver = receiver,
        .told_timeouts = bitmap_allocate(CONN_MAX_TIMEOUT_SETS),
        .walked = bitmap_allocate(SYNC_N_ZONES),
        .wanted = bitmap_allocate(SYNC_N_ZONES),
    };
    return o;
}

void
sync_outlet_destroy(struct sync_outlet *o)
{
    if (o) {
        sync_link_destroy(o->link);
        bitmap_free(o->told_timeouts);
        bitmap_free(o->walked);
        bitmap_free(o->wanted);
        free(o);
    }
}

/* Call this after any change to the zones, before the next connection.  What
 * has been sent from one may have gone astray, and is sent again. */
void
sync_outlet_tell_zones(struct sync_outlet *o)
{
    const struct sync_zones *zones = o->receiver ? o->receiver->history.zones
                                                 : NULL;

    if (!zones || !o->is_open || o->epoch == zones->epoch) {
        return;
    }
    for (size_t i = 0; i < SYNC_N_ZONES; i++) {
        const struct sync_zone *zone = &zones->at[i];

        if (zone->epoch > o->epoch) {
            struct sync_zone_head head = { htonl(i), htonl(zone->epoch) };

            sync_link_put(o->link, SYNC_ZONE, &head, sizeof head,
                          zone->owners ? zone->owners->data : NULL,
                          zone->owners ? zone->owners->size : 0);
            if (o->cursor || !o->is_full_copy) {
                sync_outlet_copy_zone(o, i);
            }
        }
    }
    o->epoch = zones->epoch;
}

/* Starts the full copy. */
void
sync_outlet_open(struct sync_outlet *o, const struct conn_thread *t)
{
    o->is_open = o->is_walking = o->is_full_copy = true;
    o->asked_epoch = o->peer.epoch;
    sync_outlet_mark(o, 0);
    sync_outlet_tell_zones(o);
    sync_link_put_number(o->link, SYNC_COPY_START,
                         conn_limits_count(&t->ct->limits, CONN_ALL_ZONES));
    spillway_counter_add(&o->counters->n_copies, 1);
}

static void
tell_timeouts(struct sync_outlet *o, const struct conn_thread *t, uint16_t set)
{
    ovs_be32 words[1 + CONN_N_TIMEOUTS] = { htonl(set) };

    for (size_t i = 0; i < CONN_N_TIMEOUTS; i++) {
        words[1 + i] = htonl(t->ct->timeouts.sets[set][i]);
    }
    sync_link_put(o->link, SYNC_TIMEOUTS, words, sizeof words, NULL, 0);
    bitmap_set1(o->told_timeouts, set);
}

void
sync_outlet_put(struct sync_outlet *o, const struct conn_thread *t,
                enum sync_type type, const struct sync_record *record)
{
    uint16_t set = ntohs(record->head.timeouts);

    if (set && !bitmap_is_set(o->told_timeouts, set)) {
        tell_timeouts(o, t, set);
    }
    sync_link_put(o->link, type, &record->head, sizeof record->head,
                  record->tail.data, record->tail.size);
    spillway_counter_add(&o->counters->n_sent, type == SYNC_CONNECTION);
}

void
sync_outlet_put_delete(struct sync_outlet *o, const struct conn_thread *t,
                       const struct conn_tuple *tuple)
{
    struct conn_info info = { .tuples = { *tuple, *tuple } };
    struct sync_record record;

    conn_tuple_reverse(&info.tuples[1]);
    sync_record_init(&record, &info);
    sync_outlet_put(o, t, SYNC_DELETE, &record);
}

/* Has the connections of 'zone' sent again. */
void
sync_outlet_copy_zone(struct sync_outlet *o, uint16_t zone)
{
    bitmap_set1(o->wanted, zone);
    o->has_wanted = true;
}

/* Returns the flags for what the peer has had to do with connection 'id'. */
static uint8_t
recall(const struct sync_outlet *o, const struct conn_thread *t, uint32_t id)
{
    const struct sync_history *h = &o->receiver->history;
    uint64_t instance = o->peer.instance;

    if (sync_conn_is_copy(t, id) && sync_note(t, id)->origin == h->origin) {
        return (o->is_full_copy && h->instance == instance
                && sync_history_is_source(h, t, id)
                ? SYNC_CONN_YOURS : SYNC_CONN_ORPHAN);
    }
    return (o->is_full_copy && sync_history_has_told(h, instance, t, id)
            ? SYNC_CONN_TOLD : 0);
}

static void
copy_connection(struct sync_outlet *o, const struct conn_thread *t,
                uint32_t id)
{
    struct sync_record record;
    struct conn_info info;

    if (conn_ticks_left(t, &t->all[id]) < 0
        || (!sync_outlet_takes_all(o)
            && sync_conn_state(&t->all[id]) == CONN_TIMEOUT_TCP_FIRST)) {
        return;
    }
    conn_get_info(t, id, &info);
    sync_record_of(&record, t, id, &info);
    if (o->receiver) {
        record.head.flags |= recall(o, t, id);
    }
    sync_outlet_put(o, t, SYNC_CONNECTION, &record);
    sync_note_share(t, sync_note(t, id));
}

/* Starts a walk for the wanted zones, unless they are empty. */
static void
start_walk(struct sync_outlet *o, const struct conn_thread *t)
{
    size_t zone;

    memcpy(o->walked, o->wanted, bitmap_n_bytes(SYNC_N_ZONES));
    memset(o->wanted, 0, bitmap_n_bytes(SYNC_N_ZONES));
    o->has_wanted = false;
    BITMAP_FOR_EACH_1 (zone, SYNC_N_ZONES, o->walked) {
        o->is_walking |= conn_limits_count(&t->ct->limits, zone) != 0;
    }
}

static void
walk(struct sync_outlet *o, const struct conn_thread *t)
{
    for (size_t i = 0; i < CONNECTIONS_PER_RUN; i++) {
        o->cursor = conn_next(t, NULL, o->cursor);
        if (!o->cursor) {
            if (o->is_full_copy) {
                sync_link_put(o->link, SYNC_COPY_END, NULL, 0, NULL, 0);
            }
            o->is_walking = o->is_full_copy = false;
            return;
        } else if (o->is_full_copy
                   || bitmap_is_set(o->walked,
                                    t->all[o->cursor].sides->key.zone)) {
            copy_connection(o, t, o->cursor);
        }
    }
}

/* Call this before each batch of records, so that the receiver can tell their
 * age.  The outlet has been given each change before 'sent_until'. */
void
sync_outlet_mark(struct sync_outlet *o, long long int sent_until)
{
    struct sync_mark mark = { .epoch = htonl(o->filled_epoch) };
    long long int now = time_msec();

    if (now >= o->marked_at + SYNC_MARK_INTERVAL_MS) {
        put_32aligned_be64(&mark.now, htonll(now));
        put_32aligned_be64(&mark.sent_until,
                           htonll(o->is_full_copy ? 0 : sent_until));
        sync_link_put(o->link, SYNC_MARK, &mark, sizeof mark, NULL, 0);
        o->marked_at = now;
    }
}

static void
take_ack(struct sync_outlet *o, struct ofpbuf *record)
{
    const struct sync_mark *mark = sync_link_pull(o->link, record,
                                                  sizeof *mark);
    uint64_t until = mark ? ntohll(get_32aligned_be64(&mark->sent_until)) : 0;
    struct sync_history *h = &o->receiver->history;

    if (until) {
        o->synced_until = (long long int) MIN(until, (uint64_t) time_msec());
        h->told_instance = o->peer.instance;
        h->told_until = o->synced_until;
    }
}

/* Ends the connection in 'record', unless it has had a packet since that was
 * sent.  A copy from a third gateway is for that one to end. */
static void
take_outlived(struct sync_outlet *o, struct conn_thread *t,
              struct ofpbuf *record)
{
    const struct sync_conn_head *head = ofpbuf_try_pull(record, sizeof *head);
    struct state_conn c;
    uint32_t entry, id;

    if (!head || !state_conn_parse(record, &c)) {
        return;
    }
    entry = conn_find(t, &c.info.tuples[0]);
    id = conn_entry_id(entry);
    if (entry && conn_find(t, &c.info.tuples[1]) == (entry ^ 1)
        && !sync_note(t, id)->origin
        && (sync_conn_idle_ticks(t, &t->all[id])
            >= (int32_t) (ntohl(head->idle_ms) / CONN_TICK_MS))) {
        sync_receiver_end(o->receiver, t, id);
    }
}

/* Does some more for an open outlet.  Returns true if there is more to do at
 * once. */
bool
sync_outlet_run(struct sync_outlet *o, struct conn_thread *t)
{
    struct ofpbuf record;
    uint8_t type;

    while (o->receiver && sync_link_get(o->link, &type, &record)) {
        if (type == SYNC_ACK) {
            take_ack(o, &record);
        } else if (type == SYNC_OUTLIVED) {
            take_outlived(o, t, &record);
        } else if (type == SYNC_TABLE_FULL) {
            o->peer_is_full = true;
        }
    }

    if (!o->is_walking && o->has_wanted) {
        start_walk(o, t);
    }
    if (o->is_walking && o->link->out.size < COPY_QUEUE) {
        walk(o, t);
    }
    if (!o->is_walking && !o->has_wanted) {
        o->filled_epoch = o->asked_epoch;
    }
    sync_link_send(o->link);
    return ((o->is_walking || o->has_wanted) && !o->link->error
            && o->link->out.size < COPY_QUEUE);
}
