/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Two gateways that cannot hear each other may give one port to two hosts.
 * Nobody can tell then whom the server's packets are for, so both connections
 * end.  A "blocker" takes their place: a connection without NAT that has the
 * replies' tuple.  It takes in the replies, which thus reach no inside host,
 * and makes each host's next packet get another port. */

#include <config.h>
#include "sync/merge.h"

#include "conntrack/changes.h"
#include "sync/note.h"
#include "sync/wire.h"

/* What is to become of a connection that has a tuple of the new one. */
enum verdict { YIELDS, STAYS, IS_DISPUTED };

/* Returns true if 'entries' are the two sides of the connection in 'info'. */
static bool
is_same(const struct conn_thread *t, const uint32_t entries[2],
        const struct conn_info *info)
{
    const struct conn *conn = conn_at(t->all, entries[0]);
    const struct conn_helper *helper;

    if (!entries[0] || conn_entry_is_reply(entries[0])
        || entries[1] != entries[0] + 1) {
        return false;
    }
    helper = conn_helper(t->all, conn);
    return ((conn->traits & ~CONN_HELPED) == info->traits
            && (helper ? helper->type : CONN_HELPER_NONE) == info->helper);
}

static void
note_origin(const struct conn_thread *t, uint32_t id,
            const struct sync_conn *c)
{
    if (c->origin) {
        struct conn_note *note = sync_note(t, id);

        note->origin = c->origin;
        note->stamp = c->stamp;
        note->flags |= (SYNC_NOTE_SHARED
                        | (c->flags & SYNC_CONN_BLOCKER ? SYNC_NOTE_BLOCKER
                                                        : 0));
    }
}

static enum sync_fate
overwrite(struct conn_thread *t, uint32_t id, const struct sync_conn *c)
{
    note_origin(t, id, c);
    return conn_overwrite(t, id, &c->info) ? SYNC_MERGED : SYNC_NO_ROOM;
}

/* Ends the connections of 'entries', which may be 0, and adds 'c'.  Stores its
 * id in '*id', or 0. */
static enum sync_fate
replace(struct conn_thread *t, const uint32_t entries[2],
        const struct sync_conn *c, uint32_t *id)
{
    uint16_t zone = c->info.tuples->key.zone;
    enum conn_restoral result;

    *id = 0;
    for (int i = 0; i < 2; i++) {
        if (entries[i]) {
            conn_remove(t, conn_entry_id(entries[i]));
        }
    }
    if (conn_limits_admit(&t->ct->limits, zone) != CONN_ADMITTED) {
        return SYNC_NO_ROOM;
    }
    result = conn_publish_copy(t, &c->info, id);
    if (result != CONN_RESTORED) {
        /* If a packet has just taken a tuple, the peer will hear of that. */
        conn_limits_add(&t->ct->limits, zone, -1);
        *id = 0;
        return result == CONN_NO_ROOM ? SYNC_NO_ROOM : SYNC_MERGED;
    }
    note_origin(t, *id, c);
    return SYNC_MERGED;
}

static void
find_entries(const struct conn_thread *t, const struct sync_conn *c,
             uint32_t entries[2])
{
    for (int i = 0; i < 2; i++) {
        entries[i] = conn_find(t, &c->info.tuples[i]);
    }
}

/* Makes the table have 'c', whatever it had. */
enum sync_fate
sync_replace(struct conn_thread *t, const struct sync_conn *c)
{
    uint32_t entries[2], id;

    find_entries(t, c, entries);
    return (is_same(t, entries, &c->info)
            ? overwrite(t, conn_entry_id(entries[0]), c)
            : replace(t, entries, c, &id));
}

/* Returns true if connection 'id' is just what the sender of 'c' said last. */
static bool
is_senders(const struct conn_thread *t, uint32_t id, const struct sync_conn *c)
{
    return (conn_is_restored(&t->all[id])
            && sync_note(t, id)->origin == c->origin);
}

static enum sync_fate
update(struct conn_thread *t, uint32_t id, const struct sync_conn *c)
{
    int32_t lead = sync_conn_idle_ticks(t, &t->all[id]) - c->idle_ticks;
    bool is_copy = c->flags & SYNC_CONN_COPY;

    /* Ticks are coarse, and the two clocks' are not in step. */
    if (is_copy ? lead > CONN_MIN_TIMEOUT && !(c->flags & SYNC_CONN_YOURS)
                : lead >= 0 || is_senders(t, id, c)) {
        return overwrite(t, id, c);
    } else if (sync_note(t, id)->origin == c->origin) {
        sync_note(t, id)->stamp = c->stamp;
    }
    return SYNC_MERGED;
}

static void
send_soon(struct conn_thread *t, uint32_t id)
{
    sync_note(t, id)->flags |= SYNC_NOTE_URGENT;
    conn_note_change(t, id);
}

/* Judges the connection of 'entry', which has the tuple of the 'reply' or the
 * original side of 'c'. */
static enum verdict
judge(struct conn_thread *t, uint32_t entry, bool reply,
      const struct sync_conn *c)
{
    uint32_t id = conn_entry_id(entry);
    const struct conn_note *note = sync_note(t, id);
    const struct conn *rival = &t->all[id];
    int32_t idle = sync_conn_idle_ticks(t, rival);
    bool is_answered = c->flags & SYNC_CONN_ANSWERED;
    bool is_copy = c->flags & SYNC_CONN_COPY;

    if (c->flags & SYNC_CONN_BLOCKER) {
        return YIELDS;
    } else if (note->flags & SYNC_NOTE_BLOCKER && !is_senders(t, id, c)) {
        send_soon(t, id);
        return STAYS;
    } else if (is_senders(t, id, c) || sync_conn_is_closed(rival)
               || (uint32_t) idle > conn_timeout(t, rival)) {
        return YIELDS;
    } else if (c->flags & SYNC_CONN_CLOSED || !c->info.ms_left) {
        return STAYS;
    } else if (reply && conn_entry_is_reply(entry)
               && rival->traits & c->info.traits & CONN_REWRITES) {
        /* What has come from a state file may have ended long ago. */
        return (is_copy ? STAYS
                : conn_is_restored(rival) && !note->origin ? YIELDS
                : IS_DISPUTED);
    } else if (is_answered != conn_is_answered(rival)) {
        return is_answered ? YIELDS : STAYS;
    }
    return idle > c->idle_ticks ? YIELDS : STAYS;
}

/* Puts a blocker in the place of 'c', and of the connection of 'entry'. */
static enum sync_fate
block(struct conn_thread *t, uint32_t entry, const struct sync_conn *c)
{
    const struct conn_tuple *reply = &c->info.tuples[1];
    struct sync_conn blocker = {
        .info = {
            .tuples = { *reply, *reply },
            .ms_left = UINT32_MAX,
            .timeouts = c->info.timeouts,
            .progress = c->info.progress,
        },
    };
    uint32_t id;

    conn_tuple_reverse(&blocker.info.tuples[0]);
    replace(t, (const uint32_t[2]) { entry, 0 }, &blocker, &id);
    if (id) {
        sync_note(t, id)->flags |= SYNC_NOTE_BLOCKER;
        send_soon(t, id);
    }
    return SYNC_DISPUTED;
}

enum sync_fate
sync_merge(struct conn_thread *t, const struct sync_conn *c)
{
    uint32_t entries[2], id;

    find_entries(t, c, entries);
    if (is_same(t, entries, &c->info)) {
        return update(t, conn_entry_id(entries[0]), c);
    } else if (c->flags & SYNC_CONN_YOURS) {
        /* It has ended here. */
        return SYNC_MERGED;
    }

    /* Rivals for the replies come first, since only those can be disputed.  A
     * rival that has both tuples is the same two hosts'. */
    for (int i = 1; i >= 0; i--) {
        bool has_both = entries[0] == (entries[1] ^ 1);
        enum verdict verdict = (entries[i]
                                ? judge(t, entries[i], i && !has_both, c)
                                : YIELDS);

        if (verdict != YIELDS) {
            return verdict == STAYS ? SYNC_MERGED : block(t, entries[i], c);
        }
    }
    return replace(t, entries, c, &id);
}
