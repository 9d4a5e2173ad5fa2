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
#include "sync/wire.h"

/* The bytes that a TCP connection is taken to send between two records of it,
 * at most. */
#define MAX_ADVANCE (1u << 30)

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

/* 'origin' is 0 in a hand-over. */
static void
note_origin(struct conn_thread *t, uint32_t id, uint8_t origin,
            const struct sync_conn *c)
{
    struct conn_note *note = sync_note(t, id);

    note->origin = origin;
    note->stamp = sync_history_count();
    note->flags &= ~SYNC_NOTE_OWNED;
    if (!origin && !(c->flags & SYNC_CONN_COPY)) {
        note->flags |= SYNC_NOTE_OWNED;
    }
    if (c->flags & SYNC_CONN_BLOCKER) {
        note->flags |= SYNC_NOTE_BLOCKER;
    }
    sync_note_share(t, note);
    if (c->marks_change) {
        conn_note_change(t, id);
    }
}

static enum sync_fate
overwrite(struct conn_thread *t, uint32_t id, uint8_t origin,
          const struct sync_conn *c)
{
    note_origin(t, id, origin, c);
    return conn_overwrite(t, id, &c->info) ? SYNC_MERGED : SYNC_NO_ROOM;
}

/* Ends the connections of 'entries', which may be 0, and adds 'c'.  Stores its
 * id in '*id', or 0. */
static enum sync_fate
replace(struct conn_thread *t, const uint32_t entries[2], uint8_t origin,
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
    note_origin(t, *id, origin, c);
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
            ? overwrite(t, conn_entry_id(entries[0]), 0, c)
            : replace(t, entries, 0, c, &id));
}

/* Returns true if 'c' is TCP, and in a later state than connection 'id'.  An
 * earlier connection on the same ports has other sequence numbers. */
static bool
has_gone_further(const struct conn_thread *t, uint32_t id,
                 const struct sync_conn *c)
{
    struct conn_info info;
    bool differs = false;

    if (c->info.tuples->key.proto != IPPROTO_TCP) {
        return false;
    }
    conn_get_info(t, id, &info);
    for (int i = 0; i < 2; i++) {
        const struct conn_tcp_progress *ours = &info.progress.tcp[i];
        const struct conn_tcp_progress *theirs = &c->info.progress.tcp[i];

        if (theirs->state < ours->state
            || (ours->state != CT_DPIF_TCPS_CLOSED
                && theirs->sent - ours->sent > MAX_ADVANCE)) {
            return false;
        }
        differs |= theirs->state != ours->state;
    }
    return differs;
}

/* Returns true if 'c' is newer than connection 'id', which is the same. */
static bool
is_newer(const struct conn_thread *t, uint32_t id,
         const struct sync_history *h, const struct sync_conn *c)
{
    const struct conn *conn = &t->all[id];
    int32_t lead = sync_conn_idle_ticks(t, conn) - c->idle_ticks;

    /* Ticks are coarse, and the two clocks' are not in step. */
    if (c->flags & SYNC_CONN_COPY) {
        return ((lead > CONN_MIN_TIMEOUT && !(c->flags & SYNC_CONN_YOURS))
                || (sync_conn_is_copy(t, id) && has_gone_further(t, id, c)));
    } else if (conn_is_restored(conn)
               && sync_note(t, id)->origin == h->origin) {
        return true;
    }
    return lead ? lead > 0 : (c->flags & SYNC_CONN_CLOSED
                              || !sync_conn_is_closed(conn));
}

static enum sync_fate
update(struct conn_thread *t, uint32_t id, const struct sync_history *h,
       const struct sync_conn *c)
{
    if (is_newer(t, id, h, c)) {
        return overwrite(t, id, h->origin, c);
    } else if (sync_note(t, id)->origin == h->origin) {
        sync_note(t, id)->stamp = sync_history_count();
    } else if (!(sync_note(t, id)->flags & SYNC_NOTE_SHARED)) {
        /* The peer has a copy, so it must hear of ours even if that closes
         * without having opened. */
        sync_note_share(t, sync_note(t, id));
        conn_note_change(t, id);
    }
    return SYNC_MERGED;
}

static void
send_soon(struct conn_thread *t, uint32_t id)
{
    sync_note(t, id)->flags |= SYNC_NOTE_URGENT;
    conn_note_change(t, id);
}

/* Returns true if connection 'id' has ended, here or at the sender of 'c',
 * which has given one of its tuples to that. */
static bool
is_over(const struct conn_thread *t, uint32_t id, const struct sync_history *h,
        const struct sync_conn *c)
{
    const struct conn *conn = &t->all[id];

    return (sync_conn_is_closed(conn)
            || (uint32_t) sync_conn_idle_ticks(t, conn) > conn_timeout(t, conn)
            || (!(c->flags & SYNC_CONN_COPY)
                && (sync_history_is_source(h, t, id)
                    || (c->is_reunion
                        && sync_history_has_told(h, h->instance, t, id)))));
}

/* Returns true if two gateways have given the port of connection 'id' to two
 * hosts, that of 'c' being the other.
 *
 * A copy's original is for its owner to defend.  What has come from a state
 * file may have ended long ago.  And a peer that has forgotten a connection
 * may open another for a packet that was meant for it. */
static bool
is_disputed(const struct conn_thread *t, uint32_t id,
            const struct sync_history *h, const struct sync_conn *c)
{
    uint8_t origin = sync_note(t, id)->origin;

    return (t->all[id].traits & c->info.traits & CONN_REWRITES
            && !(c->flags & SYNC_CONN_COPY)
            && (!sync_conn_is_copy(t, id)
                || (origin && (origin != h->origin
                               || c->flags & SYNC_CONN_ANSWERED))));
}

/* Judges connection 'id', which has a tuple of 'c'.  If it 'shares_replies',
 * that is the tuple of the replies for both. */
static enum verdict
judge(struct conn_thread *t, uint32_t id, bool shares_replies,
      const struct sync_history *h, const struct sync_conn *c)
{
    const struct conn *rival = &t->all[id];
    bool is_answered = c->flags & SYNC_CONN_ANSWERED;
    bool is_blocker = c->flags & SYNC_CONN_BLOCKER;

    if (!is_blocker && sync_note(t, id)->flags & SYNC_NOTE_BLOCKER
        && !sync_history_is_source(h, t, id)) {
        send_soon(t, id);
        return STAYS;
    } else if (is_blocker || is_over(t, id, h, c)) {
        return YIELDS;
    } else if (c->flags & SYNC_CONN_CLOSED || c->info.ms_left <= 0) {
        return STAYS;
    } else if (shares_replies && is_disputed(t, id, h, c)) {
        return IS_DISPUTED;
    } else if (c->flags & SYNC_CONN_COPY && !sync_conn_is_copy(t, id)) {
        /* Its owner has yet to hear of ours, unless we were that. */
        return (c->flags & SYNC_CONN_ORPHAN && is_answered
                && !conn_is_answered(rival) ? YIELDS : STAYS);
    } else if (is_answered != conn_is_answered(rival)) {
        return is_answered ? YIELDS : STAYS;
    }
    return sync_conn_idle_ticks(t, rival) > c->idle_ticks ? YIELDS : STAYS;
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
        .flags = SYNC_CONN_BLOCKER,
    };
    uint32_t id;

    conn_tuple_reverse(&blocker.info.tuples[0]);
    replace(t, (const uint32_t[2]) { entry, 0 }, 0, &blocker, &id);
    if (id) {
        send_soon(t, id);
    }
    return SYNC_DISPUTED;
}

/* Returns true if we have had 'c', which we now lack.  Only where a connection
 * can close does that mean more than that its copy has expired. */
static bool
has_outlived(const struct sync_history *h, const struct sync_conn *c)
{
    const union conn_key *key = &c->info.tuples->key;

    return (c->is_reunion
            && (key->proto == IPPROTO_TCP || key->proto == IPPROTO_SCTP)
            && sync_history_has_heard(
                h, key->zone, c->idle_ticks * (long long int) CONN_TICK_MS,
                c->flags & SYNC_CONN_TOLD));
}

enum sync_fate
sync_merge(struct conn_thread *t, const struct sync_history *h,
           const struct sync_conn *c)
{
    uint32_t entries[2], id;

    find_entries(t, c, entries);
    if (is_same(t, entries, &c->info)) {
        return update(t, conn_entry_id(entries[0]), h, c);
    } else if (c->flags & SYNC_CONN_YOURS) {
        /* It has ended here, which our own full copy tells. */
        return SYNC_MERGED;
    } else if (has_outlived(h, c)) {
        return SYNC_HAS_ENDED;
    }

    /* Rivals for the replies come first, since only those can be disputed.  A
     * rival that has both tuples is the same two hosts'. */
    for (int i = 1; i >= 0; i--) {
        bool shares_replies = (i && conn_entry_is_reply(entries[1])
                               && entries[0] != (entries[1] ^ 1));
        enum verdict verdict = (!entries[i] ? YIELDS
                                : judge(t, conn_entry_id(entries[i]),
                                        shares_replies, h, c));

        if (verdict != YIELDS) {
            return verdict == STAYS ? SYNC_MERGED : block(t, entries[i], c);
        }
    }
    return replace(t, entries, h->origin, c, &id);
}
