/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Making and forgetting shortcuts.  A step takes them. */

#include <config.h>
#include "fastpath/batch/shortcut.h"

/* While megaflows keep changing, a shortcut would not last to be taken. */
#define PAUSE_BATCHES 256

void
fastpath_shortcuts_clear(struct fastpath_shortcuts *shortcuts)
{
    if (shortcuts && shortcuts->n) {
        memset(shortcuts->sets, 0, sizeof shortcuts->sets);
        shortcuts->pause = PAUSE_BATCHES;
        shortcuts->n = 0;
    }
}

/* Makes a check of the lookup for 'ctx' that has just found 'entry', before
 * its connection is looked at. */
void
fastpath_shortcut_note(const struct tracker *tracker, struct packet_ctx *ctx,
                       uintptr_t entry)
{
    uint16_t id = ctx->action->ct.zone;
    const struct conn_zone *zone = conn_table_zone(tracker->table, id);
    struct tracking *t = ctx->tracking;
    struct conn *conn = conn_entry_conn(entry);
    struct shortcut_check *check;

    /* A hash may read a TEID, which is not in the key. */
    t->total.records = !fastpath_is_gtpu(&ctx->key.f);
    if (!t->home) {
        return;
    }

    check = &t->checks[t->total.n_checks++];
    *check = (struct shortcut_check) {
        .entry = entry,
        .hash = t->hash,
        .hash_hi = t->hash >> 32,
        .zone = id,
        .reversed = t->reversed,
    };
    if (!entry) {
        t->total.records &= t->absent;
        return;
    }

    /* The sequence number does not follow a label. */
    check->seqno = conn_get_seqno(conn);
    check->place = zone ? conn_zone_locate(zone, entry, t->hash) : 0;
    t->total.records &= check->place && !conn_get_summary(conn).has_label;

    /* A second pass on a UDP connection does nothing, and the first's check
     * fails if this lookup would find another. */
    for (const struct shortcut_check *c = t->checks; c < check; c++) {
        if (conn_entry_conn(c->entry) == conn && c->seqno == check->seqno
            && ctx->key.f.nw_proto == IPPROTO_UDP
            && check->place
            && entry == conn_entry_read(conn_zone_place(zone, t->hash,
                                                        check->place))) {
            t->total.n_checks--;
            break;
        }
    }
}

/* Returns the shortcut to overwrite with one that has 'hash', or null. */
static struct shortcut *
make_room(struct fastpath_shortcuts *shortcuts, uint32_t hash, uint32_t now)
{
    struct shortcut_set *set = shortcut_set(shortcuts, hash);
    uint64_t tag = conn_hash_tag(hash);
    uint64_t ways = conn_tags_match(set->tags, tag);
    int shift;

    if (ways) {
        return shortcut_at(shortcuts, set, ways);
    }

    ways = conn_tags_match(set->tags, 0);
    if (ways) {
        set->indexes[raw_ctz(ways) / 8] = shortcuts->n++;
    } else {
        ways = UINT64_C(0x80) << 8 * ((now + hash) % SHORTCUT_WAYS);
        if (!shortcut_is_idle(shortcut_at(shortcuts, set, ways), now)) {
            return NULL;
        }
    }
    shift = ROUND_DOWN(raw_ctz(ways), 8);
    set->tags = (set->tags & ~((uint64_t) UINT8_MAX << shift)) | tag << shift;
    return shortcut_at(shortcuts, set, ways);
}

static void
record(struct pipeline *p, const struct packet_ctx *ctx, bool ipv6)
{
    const struct tracking *t = ctx->tracking;
    size_t checks_size = t->total.n_checks * sizeof *t->checks;
    size_t credits_size = ctx->n_passes * sizeof *ctx->credits;
    struct fastpath_frame frame;
    struct fastpath_key in;
    struct shortcut *s;

    if (checks_size + credits_size > sizeof s->checks
        || fastpath_parse(ctx->packet, &in, &frame) != FASTPATH_HIT) {
        return;
    }
    s = make_room(p->fp->shortcuts, t->shortcut_hash, p->tracker.now);
    if (!s) {
        return;
    }

    s->in = in.f;
    s->out = ctx->key.f;
    if (ipv6) {
        s->in6 = in.a6;
        s->out6 = ctx->key.a6;
    }
    s->action = ctx->action;
    s->in_port = p->entry->context.in_port;
    s->used = p->tracker.now;
    s->max_ip_len = ctx->frame.ip_len;
    s->n_passes = ctx->n_passes;
    s->n_cts = t->total.n_cts;
    s->n_checks = t->total.n_checks;
    s->ipv6 = ipv6;
    s->translated = t->total.translated;
    memcpy(s->checks, t->checks, checks_size);
    memcpy(shortcut_credits(s), ctx->credits, credits_size);
}

/* Remembers those of the finished walks in 'list' that can be repeated.
 * Their packets must be as they arrived. */
void
fastpath_shortcuts_record(struct pipeline *p, const struct packet_list *list)
{
    struct fastpath *fp = p->fp;

    FOR_EACH_CTX (ctx, list) {
        const struct tracking_totals *total = &ctx->tracking->total;

        if (!total->n_cts || p->misses & ctx_bit(p, ctx)
            || ctx->action->hands_off) {
            continue;
        } else if (!fp->shortcuts) {
            fp->shortcuts = spillway_reserve(sizeof *fp->shortcuts);
            memset(fp->shortcuts, 0,
                   offsetof(struct fastpath_shortcuts, at));
        } else if (total->records && !fastpath_is_gtpu(&ctx->key.f)) {
            record(p, ctx, p->ipv6);
        }
    }
}

void
fastpath_shortcut_snapshot(struct pipeline *p, const struct packet_ctx *ctx,
                           const struct shortcut_check *check)
{
    struct conn_snapshots *snapshots = ctx_snapshots(p, ctx);

    if (check->entry) {
        conn_snapshots_add(snapshots, conn_entry_key(check->entry),
                           conn_entry_conn(check->entry), p->tracker.now);
    } else {
        conn_snapshots_add_absent(snapshots, check->zone, check->hash);
    }
}
