/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "sync/receiver.h"

#include "bitmap.h"
#include "byte-order.h"
#include "ovs/spillway-hooks.h"
#include "state/connections.h"
#include "sync/note.h"
#include "timeval.h"
#include "unaligned.h"

/* Peers cannot use up the sets that our own policies need. */
#define MAX_TIMEOUT_SETS (CONN_MAX_TIMEOUT_SETS / 8)

/* Connections whose waits for memory overlap. */
struct batch {
    struct sync_conn at[16];
    size_t n;
};

/* Notes outlast receivers, so all share this. */
static uint32_t n_events;

static const char *
sync_refusal_name(size_t refusal)
{
    static const char *const names[SYNC_N_REFUSALS] = {
        [SYNC_NO_ZONE] = "no zone", [SYNC_NO_ROOM] = "no room",
        [SYNC_MALFORMED] = "malformed", [SYNC_DISPUTED] = "disputed",
    };

    return names[refusal];
}

COUNTER_LIST_DEFINE(sync_counter_list, struct sync_counters, SYNC_COUNTERS)

void
sync_receiver_init(struct sync_receiver *r, uint8_t origin,
                   const struct sync_zones *own,
                   struct sync_counters *counters)
{
    *r = (struct sync_receiver) {
        .origin = origin,
        .own_zones = own,
        .counters = counters,
        .timeouts = xcalloc(CONN_MAX_TIMEOUT_SETS, sizeof *r->timeouts),
        .flushed = bitmap_allocate(SYNC_N_ZONES),
        .restarted_at = ++n_events,
        .recycled_at = xcalloc(SYNC_N_ZONES, sizeof *r->recycled_at),
    };
    sync_zones_init(&r->zones);
}

void
sync_receiver_destroy(struct sync_receiver *r)
{
    sync_link_destroy(r->link);
    sync_zones_destroy(&r->zones);
    free(r->timeouts);
    bitmap_free(r->flushed);
    free(r->recycled_at);
}

/* Takes 'link', which may be null, in the place of the last. */
void
sync_receiver_set_link(struct sync_receiver *r, struct sync_link *link)
{
    sync_link_destroy(r->link);
    r->link = link;
    r->is_greeted = r->has_full_copy = r->has_ended = false;
    r->copy_started_at = 0;
    memset(r->timeouts, 0, CONN_MAX_TIMEOUT_SETS * sizeof *r->timeouts);
}

/* Returns true if connection 'id' is a copy from the peer, and no orphan. */
bool
sync_receiver_is_source(const struct sync_receiver *r,
                        const struct conn_thread *t, uint32_t id)
{
    const struct conn *conn = &t->all[id];
    const struct conn_note *note;

    if (!conn_is_restored(conn)) {
        return false;
    }
    note = sync_note(t, id);
    return (note->origin == r->origin && note->stamp >= r->restarted_at
            && note->stamp >= r->recycled_at[conn->sides->key.zone]);
}

/* Returns our zone for the peer's 'number', or -1. */
static int
match_zone(struct sync_receiver *r, uint16_t number)
{
    return (r->own_zones ? sync_zones_match(&r->zones, number, r->own_zones)
                         : number);
}

/* Connections. */

static void
count(struct sync_receiver *r, enum sync_fate fate)
{
    if (fate != SYNC_MERGED) {
        spillway_counter_add(&r->counters->refusals[fate], 1);
    }
}

static enum sync_fate
parse_conn(struct sync_receiver *r, struct ofpbuf *record, struct sync_conn *c)
{
    const struct sync_conn_head *head = ofpbuf_try_pull(record, sizeof *head);
    struct state_conn parsed;
    int zone;

    if (!head || ntohs(head->timeouts) >= CONN_MAX_TIMEOUT_SETS
        || !state_conn_parse(record, &parsed)) {
        return SYNC_MALFORMED;
    }
    zone = match_zone(r, ntohs(parsed.head.zone));
    if (zone < 0 || (r->own_zones && r->own_zones->at[zone].resume_at)) {
        return SYNC_NO_ZONE;
    }

    c->info = parsed.info;
    c->info.tuples[0].key.zone = c->info.tuples[1].key.zone = zone;
    c->info.parent.key.zone = zone;
    c->info.ms_left = ntohl(parsed.head.ms_left) - r->age_ms;
    c->info.timeouts = r->timeouts[ntohs(head->timeouts)];
    c->idle_ticks = (int32_t) (ntohl(head->idle_ms) / CONN_TICK_MS);
    c->flags = head->flags;
    c->origin = r->origin;
    c->stamp = n_events;
    return SYNC_MERGED;
}

static void
apply_batch(struct sync_receiver *r, struct conn_thread *t, struct batch *b)
{
    for (size_t i = 0; i < b->n; i++) {
        count(r, r->origin ? sync_merge(t, &b->at[i])
                           : sync_replace(t, &b->at[i]));
    }
    b->n = 0;
}

static void
take_connection(struct sync_receiver *r, struct conn_thread *t,
                struct ofpbuf *record, struct batch *b)
{
    enum sync_fate fate = parse_conn(r, record, &b->at[b->n]);

    spillway_counter_add(&r->counters->n_received, 1);
    count(r, fate);
    if (fate == SYNC_MERGED) {
        conn_prefetch_buckets(t, b->at[b->n++].info.tuples);
        if (b->n == ARRAY_SIZE(b->at)) {
            apply_batch(r, t, b);
        }
    }
}

static void
take_delete(struct sync_receiver *r, struct conn_thread *t,
            struct ofpbuf *record)
{
    struct sync_conn c;
    uint32_t entry;

    if (parse_conn(r, record, &c) == SYNC_MERGED
        && (entry = conn_find(t, c.info.tuples))) {
        spillway_zone_changing(&c.info.tuples->key.zone);
        conn_remove(t, conn_entry_id(entry));
    }
}

/* Flushes of many zones come in a row, and share a walk of the table. */
static void
take_flush(struct sync_receiver *r, uint32_t number)
{
    int zone = number < SYNC_N_ZONES ? match_zone(r, number) : -1;

    if (zone >= 0) {
        bitmap_set1(r->flushed, zone);
        r->has_flushed = true;
    }
}

static void
apply_flushes(struct sync_receiver *r, struct conn_thread *t)
{
    size_t zone;

    if (!r->has_flushed) {
        return;
    }
    BITMAP_FOR_EACH_1 (zone, SYNC_N_ZONES, r->flushed) {
        spillway_zone_changing(&(uint16_t) { zone });
    }
    for (uint32_t id = 0; (id = conn_next(t, NULL, id));) {
        if (bitmap_is_set(r->flushed, t->all[id].sides->key.zone)) {
            conn_end(t, id);
        }
    }
    memset(r->flushed, 0, bitmap_n_bytes(SYNC_N_ZONES));
    r->has_flushed = false;
}

static void
start_copy(struct sync_receiver *r, struct conn_thread *t, uint32_t n)
{
    uint32_t limit = read_relaxed(&t->ct->limits.limit);

    conn_index_reserve(&t->ct->index, 2 * (size_t) MIN(n, limit));
    r->copy_started_at = ++n_events;
}

static void
end_copy(struct sync_receiver *r, struct conn_thread *t)
{
    bool has_sent_before = r->origin && !r->is_new;

    for (uint32_t id = 0; has_sent_before && (id = conn_next(t, NULL, id));) {
        if (sync_receiver_is_source(r, t, id)
            && sync_note(t, id)->stamp < r->copy_started_at) {
            conn_end(t, id);
        }
    }
    r->has_full_copy = true;
}

/* The other records. */

static void
take_zone(struct sync_receiver *r, struct ofpbuf *record)
{
    const struct sync_zone_head *head = sync_link_pull(r->link, record,
                                                       sizeof *head);
    uint32_t number, epoch;
    int old, new;

    if (!head || !r->own_zones) {
        return;
    }
    number = ntohl(head->number);
    epoch = ntohl(head->epoch);
    if (number >= SYNC_N_ZONES || r->zones.at[number].epoch == epoch) {
        return;
    }

    old = match_zone(r, number);
    if (!sync_zones_set(&r->zones, number, epoch, record)) {
        sync_link_fail(r->link, "its zones' owners are malformed, or have "
                       "names of over 16 MB in all");
        return;
    }
    new = match_zone(r, number);
    if (old >= 0) {
        r->recycled_at[old] = ++n_events;
    }
    if (new >= 0 && r->recycled) {
        r->recycled(r, new, epoch);
    }
}

static void
take_timeouts(struct sync_receiver *r, struct conn_thread *t, uint32_t number,
              struct ofpbuf *record)
{
    struct conn_timeouts *timeouts = &t->ct->timeouts;
    uint32_t ticks[CONN_N_TIMEOUTS];
    int set;

    for (size_t i = 0; i < CONN_N_TIMEOUTS; i++) {
        const ovs_be32 *word = ofpbuf_try_pull(record, sizeof *word);

        ticks[i] = word ? ntohl(*word) : timeouts->sets[0][i];
    }
    if (number < CONN_MAX_TIMEOUT_SETS) {
        set = conn_timeouts_add_set(timeouts, ticks, MAX_TIMEOUT_SETS);
        r->timeouts[number] = MAX(set, 0);
    }
}

static void
take_mark(struct sync_receiver *r, struct ofpbuf *record)
{
    const struct sync_mark *mark = sync_link_pull(r->link, record,
                                                  sizeof *mark);
    uint64_t now, until;

    if (!mark) {
        return;
    }
    now = ntohll(get_32aligned_be64(&mark->now));
    until = ntohll(get_32aligned_be64(&mark->sent_until));
    if (r->origin) {
        sync_link_put(r->link, SYNC_ACK, mark, sizeof *mark, NULL, 0);
        r->lag_ms = until ? MIN(now - until, UINT32_MAX) : 0;
    } else {
        r->age_ms = (long long int) MIN(time_msec() - now, UINT32_MAX);
    }
}

static uint32_t
pull_number(struct sync_receiver *r, struct ofpbuf *record)
{
    const ovs_be32 *word = sync_link_pull(r->link, record, sizeof *word);

    return word ? ntohl(*word) : UINT32_MAX;
}

static void
take_record(struct sync_receiver *r, struct conn_thread *t,
            enum sync_type type, struct ofpbuf *record, struct batch *b)
{
    if (type != SYNC_CONNECTION) {
        apply_batch(r, t, b);
    }
    if (type != SYNC_FLUSH) {
        apply_flushes(r, t);
    }

    switch (type) {
    case SYNC_CONNECTION:
        take_connection(r, t, record, b);
        break;
    case SYNC_DELETE:
        take_delete(r, t, record);
        break;
    case SYNC_FLUSH:
        take_flush(r, pull_number(r, record));
        break;
    case SYNC_MARK:
        take_mark(r, record);
        break;
    case SYNC_ZONE:
        take_zone(r, record);
        break;
    case SYNC_TIMEOUTS:
        take_timeouts(r, t, pull_number(r, record), record);
        break;
    case SYNC_COPY_START:
        start_copy(r, t, pull_number(r, record));
        break;
    case SYNC_COPY_END:
        end_copy(r, t);
        break;
    case SYNC_END:
        r->has_ended = true;
        break;
    case SYNC_HELLO:
    case SYNC_ACK:
    default:
        break;
    }
}

static bool
take_greeting(struct sync_receiver *r)
{
    struct sync_greeting greeting;

    if (!sync_link_get_greeting(r->link, &greeting)) {
        return false;
    }
    r->is_new = greeting.instance != r->instance;
    if (r->is_new) {
        r->instance = greeting.instance;
        r->restarted_at = ++n_events;
        sync_zones_destroy(&r->zones);
        sync_zones_init(&r->zones);
    }
    r->is_greeted = true;
    return true;
}

/* Applies the records that the link has received. */
void
sync_receiver_run(struct sync_receiver *r, struct conn_thread *t)
{
    struct ofpbuf record;
    struct batch batch;
    uint8_t type;

    if (!r->is_greeted && !take_greeting(r)) {
        return;
    }
    batch.n = 0;
    while (sync_link_get(r->link, &type, &record)) {
        take_record(r, t, type, &record, &batch);
    }
    apply_batch(r, t, &batch);
    apply_flushes(r, t);
}
