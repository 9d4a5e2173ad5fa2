/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "sync/sender.h"

#include "conntrack/changes.h"
#include "hash.h"
#include "timeval.h"

#define LONG_QUEUE (1024 * 1024)
#define CONNECTIONS_PER_RUN 2048

/* If a connection's packets come to two gateways at once, each takes it back
 * only this often. */
#define TAKEOVER_TICKS CONN_MIN_TIMEOUT

/* For sending the latest windows in a hand-over, while traffic waits. */
#define FINISH_US 3000

struct sync_slab {
    uint64_t changes;           /* Taken in the last round. */
    uint32_t due;               /* When to read all of it. */
};

void
sync_sender_destroy(struct sync_sender *s)
{
    for (size_t i = 0; i < ARRAY_SIZE(s->outlets); i++) {
        sync_outlet_destroy(s->outlets[i]);
    }
    free(s->slabs);
}

/* Takes 'outlet', which may be null, in the place of the last. */
void
sync_sender_set_outlet(struct sync_sender *s, size_t index,
                       struct sync_outlet *outlet)
{
    sync_outlet_destroy(s->outlets[index]);
    s->outlets[index] = outlet;
}

/* For a connection that ends with no flush here. */
void
sync_sender_journal_end(struct sync_sender *s, const struct conn_thread *t,
                        uint32_t id)
{
    struct sync_outlet *o = s->outlets[SYNC_JOURNAL];
    struct conn_tuple tuple;

    if (o) {
        conn_get_tuple(t->all, conn_entry(id, false),
                       conn_key_is_ipv6(&t->all[id].sides->key), &tuple);
        sync_outlet_put_delete(o, t, &tuple);
    }
}

static uint32_t
digest(const struct conn *conn, const struct conn_info *info)
{
    const struct conn_tcp_progress *tcp = info->progress.tcp;
    uint32_t words[] = {
        sync_conn_state(conn) << 8 | conn_is_answered(conn),
        tcp[0].state << 24 | tcp[1].state << 16 | tcp[0].scale << 8
        | tcp[1].scale,
        info->mark, info->label.u32[0], info->label.u32[1], info->label.u32[2],
        info->label.u32[3], info->skews[0], info->skews[1],
    };

    return hash_words(words, ARRAY_SIZE(words), 0) | 1;
}

/* Returns the tick at which the current 'period' of connection 'id' began. */
static uint32_t
period_start(const struct conn_thread *t, uint32_t id, uint32_t period)
{
    return t->now - ((t->now + id / CONN_SLAB_RECORDS) & (period - 1));
}

static bool
is_worth_sending(const struct sync_sender *s, const struct conn *conn,
                 const struct conn_note *note)
{
    return (note->flags & SYNC_NOTE_SHARED || s->outlets[SYNC_JOURNAL]
            || conn_is_reopened(conn)
            || (sync_conn_state(conn) != CONN_TIMEOUT_TCP_FIRST
                && !sync_conn_is_closed(conn)));
}

static void
send_connection(struct sync_sender *s, const struct conn_thread *t,
                uint32_t id, const struct conn_info *info)
{
    struct sync_record record;
    struct sync_outlet *o;

    sync_record_of(&record, t, id, info);
    SYNC_FOR_EACH_OUTLET (o, s) {
        sync_outlet_put(o, t, SYNC_CONNECTION, &record);
    }
}

static void
send_to(struct sync_outlet *o, const struct conn_thread *t, uint32_t id)
{
    struct sync_record record;
    struct conn_info info;

    conn_get_info(t, id, &info);
    sync_record_of(&record, t, id, &info);
    sync_outlet_put(o, t, SYNC_CONNECTION, &record);
}

/* Sends connection 'id' if it has news.  Returns the tick by which to read it
 * again, unless it is marked before. */
static uint32_t
examine(struct sync_sender *s, const struct conn_thread *t, uint32_t id,
        bool is_marked)
{
    uint32_t never = t->now + CONN_MAX_REFRESH_TICKS;
    const struct conn *conn = &t->all[id];
    uint32_t period, start, hash;
    bool is_stale, is_urgent;
    struct conn_note *note;
    struct conn_info info;

    if (!conn_is_live(conn) || (!is_marked && conn_is_restored(conn))) {
        return never;
    }
    note = sync_note(t, id);
    is_urgent = note->flags & SYNC_NOTE_URGENT;
    if (!is_urgent && conn_is_restored(conn)) {
        /* A peer has changed it, and tells the other peers itself. */
        if (s->outlets[SYNC_JOURNAL]) {
            send_to(s->outlets[SYNC_JOURNAL], t, id);
        }
        return never;
    } else if (!is_urgent && !is_worth_sending(s, conn, note)) {
        return never;
    }

    period = conn_refresh_ticks(conn_timeout(t, conn));
    start = period_start(t, id, period);
    is_stale = (!note->digest
                || (INT_MOD_GT(conn_last_used(conn), note->sent_at)
                    && INT_MOD_LT(note->sent_at, start)));
    if (!is_stale && !is_marked && !note->origin) {
        return start + period;
    }

    conn_get_info(t, id, &info);
    hash = digest(conn, &info);
    if (!is_stale && !is_urgent && hash == note->digest) {
        if (!note->origin) {
            return start + period;
        } else if (t->now - note->sent_at < TAKEOVER_TICKS) {
            return note->sent_at + MIN(TAKEOVER_TICKS, period);
        }
    }

    send_connection(s, t, id, &info);
    note->digest = hash;
    note->sent_at = t->now;
    note->origin = 0;
    note->flags &= ~SYNC_NOTE_URGENT;
    sync_note_share(t, note);
    return start + period;
}

static struct sync_slab *
get_slab(struct sync_sender *s, const struct conn_thread *t, uint32_t first)
{
    size_t i = first / CONN_SLAB_RECORDS;

    if (i >= s->n_slabs) {
        size_t n = ROUND_UP(i + 1, CONN_BLOCK_SLABS);

        s->slabs = xrealloc(s->slabs, n * sizeof *s->slabs);
        for (; s->n_slabs < n; s->n_slabs++) {
            s->slabs[s->n_slabs] = (struct sync_slab) { .due = t->now };
        }
    }
    return &s->slabs[i];
}

/* Returns how many records it has read. */
static size_t
visit_slab(struct sync_sender *s, struct conn_thread *t, uint32_t first)
{
    struct sync_slab *slab = get_slab(s, t, first);
    uint64_t marked = slab->changes, all = marked;

    slab->changes = conn_take_changes(t->ct, first);
    if (INT_MOD_LEQ(slab->due, t->now)) {
        slab->due = period_start(t, first, CONN_MAX_REFRESH_TICKS)
                    + CONN_MAX_REFRESH_TICKS;
        all |= ~read_relaxed(&conn_pool_slab(&t->ct->pool, first)->free);

        /* The next round will have those that have only just changed. */
        all &= marked | ~slab->changes;
    }

    for (uint64_t bits = all; bits; bits = zero_rightmost_1bit(bits)) {
        OVS_PREFETCH(&t->all[first + raw_ctz(bits)].sides[0]);
        OVS_PREFETCH(&t->all[first + raw_ctz(bits)].sides[1]);
    }
    for (uint64_t bits = all; bits; bits = zero_rightmost_1bit(bits)) {
        uint32_t due = examine(s, t, first + raw_ctz(bits),
                               marked & rightmost_1bit(bits));

        slab->due = INT_MOD_MIN(slab->due, due);
    }
    return count_1bits(all);
}

static bool
must_wait(const struct sync_sender *s)
{
    const struct sync_outlet *o;
    bool any = false;

    SYNC_FOR_EACH_OUTLET (o, s) {
        if (o->link->out.size < LONG_QUEUE) {
            return false;
        }
        any = true;
    }
    return any;
}

/* Goes on with the round, or starts one if it is time.  Returns true if there
 * is more to do at once. */
bool
sync_sender_run(struct sync_sender *s, struct conn_thread *t)
{
    size_t n = 0;

    if (must_wait(s)) {
        return false;
    } else if (!s->cursor) {
        long long int now = time_msec();

        if (now < s->started_at[0] + SYNC_ROUND_MS) {
            return false;
        }
        s->started_at[1] = s->started_at[0];
        s->started_at[0] = now;
    }

    while (n < CONNECTIONS_PER_RUN
           && (s->cursor = conn_pool_next_slab(&t->ct->pool, s->cursor))) {
        n += visit_slab(s, t, s->cursor);
        s->cursor += CONN_SLAB_RECORDS;
    }
    if (!s->cursor) {
        s->sent_until = s->started_at[1];
    }
    return s->cursor != 0;
}

/* Sends every change, once no more packets are tracked.  Then gives 'o' the
 * connections that have had packets 'since' that tick, for as long as traffic
 * can wait.  Their TCP windows can then go on being checked. */
void
sync_sender_finish(struct sync_sender *s, struct conn_thread *t,
                   struct sync_outlet *o, uint32_t since)
{
    long long int deadline;

    CONN_POOL_FOR_EACH_SLAB (first, &t->ct->pool) {
        struct sync_slab *slab = get_slab(s, t, first);

        slab->changes |= conn_take_changes(t->ct, first);
        if (slab->changes) {
            visit_slab(s, t, first);
        }
        if (o->link->out.size >= LONG_QUEUE) {
            sync_link_send(o->link);
        }
    }

    deadline = time_usec() + FINISH_US;
    for (uint32_t id = 0, n = 1; (id = conn_next(t, NULL, id)); n++) {
        const struct conn *conn = &t->all[id];

        if (INT_MOD_GEQ(conn_last_used(conn), since)
            && !conn_is_restored(conn)) {
            send_to(o, t, id);
        }
        if (!(n % 1024) && time_usec() > deadline) {
            break;
        }
    }
}
