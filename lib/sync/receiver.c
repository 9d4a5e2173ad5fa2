/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "sync/receiver.h"

#include "bitmap.h"
#include "byte-order.h"
#include "ovs/spillway-hooks.h"
#include "state/connections.h"
#include "timeval.h"
#include "unaligned.h"

/* Peers cannot use up the sets that our own policies need. */
#define MAX_TIMEOUT_SETS (CONN_MAX_TIMEOUT_SETS / 8)

/* Connections whose waits for memory overlap. */
struct batch {
    struct sync_conn at[16];
    size_t n;
};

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
        .counters = counters,
        .timeouts = xcalloc(CONN_MAX_TIMEOUT_SETS, sizeof *r->timeouts),
        .flushed = bitmap_allocate(SYNC_N_ZONES),
    };
    sync_history_init(&r->history, origin, own);
    sync_zones_init(&r->zones);
}

void
sync_receiver_destroy(struct sync_receiver *r)
{
    sync_link_destroy(r->link);
    sync_zones_destroy(&r->zones);
    free(r->timeouts);
    bitmap_free(r->flushed);
    sync_history_destroy(&r->history);
}

/* Takes 'link', which may be null, in the place of the last. */
void
sync_receiver_set_link(struct sync_receiver *r, struct sync_link *link)
{
    sync_link_destroy(r->link);
    r->link = link;
    r->is_greeted = r->has_full_copy = r->has_ended = r->has_refused = false;
    r->copy_started_at = r->n_marks = 0;
    memset(r->timeouts, 0, CONN_MAX_TIMEOUT_SETS * sizeof *r->timeouts);
}

/* Ends connection 'id' at the peer's word.  The caller sees to the state
 * file. */
void
sync_receiver_end(struct sync_receiver *r, struct conn_thread *t, uint32_t id)
{
    if (r->hooks.ending) {
        r->hooks.ending(r, t, id);
    }
    conn_end(t, id);
}

/* Returns our zone for the peer's 'number', or -1. */
static int
match_zone(struct sync_receiver *r, uint16_t number)
{
    const struct sync_zones *own = r->history.zones;

    return own ? sync_zones_match(&r->zones, number, own) : number;
}

/* Connections. */

static void
count(struct sync_receiver *r, enum sync_fate fate)
{
    if (fate < SYNC_N_REFUSALS) {
        spillway_counter_add(&r->counters->refusals[fate], 1);
    }
}

static void
note_no_room(struct sync_receiver *r, const struct conn_thread *t,
             uint16_t zone)
{
    if (!r->has_refused) {
        sync_link_put(r->link, SYNC_TABLE_FULL, NULL, 0, NULL, 0);
    }
    r->has_refused = true;
    r->refused_zone = zone;
    r->refused_at = t->now;
    r->history.whole_epoch = 0;
}

/* Asks for a new full copy once there is room to spare. */
static void
retry_refused(struct sync_receiver *r, const struct conn_thread *t)
{
    const struct conn_limits *limits = &t->ct->limits;
    int64_t zone_limit = conn_limits_of_zone(limits, r->refused_zone);
    uint32_t limit = read_relaxed(&limits->limit);

    if (r->has_refused && r->has_full_copy && r->history.origin
        && t->now - r->refused_at > CONN_MIN_TIMEOUT
        && conn_limits_count(limits, CONN_ALL_ZONES) < limit - limit / 8
        && (conn_limits_count(limits, r->refused_zone)
            < zone_limit - zone_limit / 8)) {
        sync_link_fail(r->link, "its connections have room again, and need a "
                       "new full copy");
    }
}

/* Returns for how long at least the present record has been on its way. */
static uint32_t
get_delay_ms(const struct sync_receiver *r, const struct conn_thread *t)
{
    int32_t since_mark = (int32_t) (t->now_ms - r->offset - r->marked_at);

    return (r->n_marks && since_mark > SYNC_MARK_INTERVAL_MS
            ? since_mark - SYNC_MARK_INTERVAL_MS : 0);
}

static enum sync_fate
parse_conn(struct sync_receiver *r, const struct conn_thread *t,
           struct ofpbuf *record, struct sync_conn *c)
{
    const struct sync_zones *own = r->history.zones;
    long long int delay = get_delay_ms(r, t);
    const struct sync_conn_head *head;
    struct state_conn parsed;
    int zone;

    c->record = *record;
    head = ofpbuf_try_pull(record, sizeof *head);
    if (!head || ntohs(head->timeouts) >= CONN_MAX_TIMEOUT_SETS
        || !state_conn_parse(record, &parsed)) {
        return SYNC_MALFORMED;
    }
    zone = match_zone(r, ntohs(parsed.head.zone));
    r->zones.at[ntohs(parsed.head.zone)].is_used = true;
    if (zone < 0 || (own && own->at[zone].resume_at)) {
        return SYNC_NO_ZONE;
    }

    c->info = parsed.info;
    c->info.tuples[0].key.zone = c->info.tuples[1].key.zone = zone;
    c->info.parent.key.zone = zone;
    c->info.ms_left = ntohl(parsed.head.ms_left) - delay;
    c->info.timeouts = r->timeouts[ntohs(head->timeouts)];
    c->idle_ticks = (int32_t) ((ntohl(head->idle_ms) + delay) / CONN_TICK_MS);
    c->info.progress.has_closed = head->flags & SYNC_CONN_CLOSED;
    c->flags = head->flags;
    c->is_reunion = !r->has_full_copy;
    c->marks_change = r->marks_changes;
    return SYNC_MERGED;
}

static void
apply_batch(struct sync_receiver *r, struct conn_thread *t, struct batch *b)
{
    for (const struct sync_conn *c = b->at; c < &b->at[b->n]; c++) {
        enum sync_fate fate = (r->history.origin
                               ? sync_merge(t, &r->history, c)
                               : sync_replace(t, c));

        if (fate == SYNC_HAS_ENDED) {
            sync_link_put(r->link, SYNC_OUTLIVED, c->record.data,
                          c->record.size, NULL, 0);
        } else if (fate == SYNC_NO_ROOM) {
            note_no_room(r, t, c->info.tuples->key.zone);
        }
        count(r, fate);
    }
    b->n = 0;
}

static void
take_connection(struct sync_receiver *r, struct conn_thread *t,
                struct ofpbuf *record, struct batch *b)
{
    enum sync_fate fate = parse_conn(r, t, record, &b->at[b->n]);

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

    if (parse_conn(r, t, record, &c) == SYNC_MERGED
        && (entry = conn_find(t, c.info.tuples))) {
        sync_receiver_end(r, t, conn_entry_id(entry));
        spillway_zone_changing(&c.info.tuples->key.zone);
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
    for (uint32_t id = 0; (id = conn_next(t, NULL, id));) {
        if (bitmap_is_set(r->flushed, t->all[id].sides->key.zone)) {
            sync_receiver_end(r, t, id);
        }
    }

    /* This comes last, since a checkpoint may have begun meanwhile. */
    BITMAP_FOR_EACH_1 (zone, SYNC_N_ZONES, r->flushed) {
        spillway_zone_changing(&(uint16_t) { zone });
    }
    memset(r->flushed, 0, bitmap_n_bytes(SYNC_N_ZONES));
    r->has_flushed = false;
}

static void
start_copy(struct sync_receiver *r, struct conn_thread *t, uint32_t n)
{
    uint32_t limit = read_relaxed(&t->ct->limits.limit);

    conn_index_reserve(&t->ct->index, 2 * (size_t) MIN(n, limit));
    r->copy_started_at = sync_history_count_event();
}

static void
end_copy(struct sync_receiver *r, struct conn_thread *t)
{
    bool has_sent_before = r->history.origin && !r->is_new;

    for (uint32_t id = 0; has_sent_before && (id = conn_next(t, NULL, id));) {
        if (sync_history_is_source(&r->history, t, id)
            && sync_note(t, id)->stamp < r->copy_started_at) {
            sync_receiver_end(r, t, id);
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

    if (!head || !r->history.zones) {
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
        r->history.recycled_at[old] = sync_history_count_event();
    }
    if (r->hooks.recycled) {
        r->hooks.recycled(r, new, epoch);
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

/* The quickest mark tells how far apart the clocks are.  That estimate creeps
 * up by 200 ppm, in case they drift.  A journal's clock is ours. */
static void
note_clock(struct sync_receiver *r, uint64_t marked_at)
{
    enum { MARKS_PER_MS = 5000 / SYNC_MARK_INTERVAL_MS };
    uint64_t offset = r->history.origin ? time_msec() - marked_at : 0;

    r->marked_at = marked_at;
    r->offset += r->n_marks % MARKS_PER_MS == 0;
    if (!r->n_marks++ || (int64_t) (offset - r->offset) < 0) {
        r->offset = offset;
    }
}

static void
take_mark(struct sync_receiver *r, const struct conn_thread *t,
          struct ofpbuf *record)
{
    const struct sync_mark *mark = sync_link_pull(r->link, record,
                                                  sizeof *mark);
    struct sync_history *h = &r->history;
    uint64_t until;

    if (!mark) {
        return;
    }
    note_clock(r, ntohll(get_32aligned_be64(&mark->now)));
    if (h->origin) {
        sync_link_put(r->link, SYNC_ACK, mark, sizeof *mark, NULL, 0);
    }

    until = ntohll(get_32aligned_be64(&mark->sent_until));
    r->lag_ms = until ? MIN(r->marked_at - until, UINT32_MAX) : 0;
    if (until) {
        h->heard_until = time_msec() - get_delay_ms(r, t) - r->lag_ms;
        h->whole_epoch = r->has_refused ? 0 : ntohl(mark->epoch) + 1;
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
        take_mark(r, t, record);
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
    case SYNC_OUTLIVED:
    case SYNC_TABLE_FULL:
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
    r->is_new = greeting.instance != r->history.instance;
    if (r->is_new) {
        r->history.instance = greeting.instance;
        r->history.restarted_at = sync_history_count_event();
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
    retry_refused(r, t);
}
