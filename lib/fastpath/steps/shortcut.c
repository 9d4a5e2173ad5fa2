/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Ends the walks of the packets that repeat one which the PMD remembers.
 * fastpath/batch/shortcut.h has the rules. */

#include <config.h>
#include "fastpath/steps/steps.h"

#include "fastpath/batch/shortcut.h"
#include "fastpath/batch/tracker.h"

/* Hashes the key of 'ctx', and fetches the set that its shortcut is in. */
static inline ALWAYS_INLINE void
repeat_hash(const struct pipeline *p, struct packet_ctx *ctx, bool ipv6)
{
    const struct fastpath_cache *cache = p->fp->cache;
    const uint64_t *f = ctx->key.f.u64, *secret = cache->secret;
    uint64_t hash;

    hash = (conn_mix(f[0] ^ secret[0], f[1] ^ secret[1])
            ^ conn_mix(f[2] ^ secret[2], f[3] ^ secret[3]));
    if (ipv6) {
        f = ctx->key.a6.u64;
        hash ^= (conn_mix(f[0] ^ secret[4], f[1] ^ secret[5])
                 ^ conn_mix(f[2] ^ secret[6], f[3] ^ secret[7]));
    }
    hash = (hash + odp_to_u32(p->entry->context.in_port)) * secret[8] >> 32;
    ctx->tracking->shortcut_hash = hash;
    OVS_PREFETCH(shortcut_set(p->fp->shortcuts, hash));
}

/* Returns the shortcut that 'ctx' probably has, or null.  Marks 'ctx' to
 * be recorded if there is room, or if 'evicts'. */
static inline ALWAYS_INLINE struct shortcut *
repeat_guess(struct fastpath_shortcuts *shortcuts, struct packet_ctx *ctx,
             bool evicts, bool ipv6)
{
    struct tracking *t = ctx->tracking;
    const struct shortcut_set *set = shortcut_set(shortcuts, t->shortcut_hash);
    uint64_t matches;
    struct shortcut *s;

    matches = conn_tags_match(set->tags, conn_hash_tag(t->shortcut_hash));
    if (!matches) {
        t->total.records = (!shortcuts->pause
                            && (evicts || conn_tags_match(set->tags, 0)));
        return NULL;
    }

    s = shortcut_at(shortcuts, set, matches);
    OVS_PREFETCH(s);
    OVS_PREFETCH(&s->used);
    OVS_PREFETCH(&s->checks[2]);
    if (ipv6) {
        OVS_PREFETCH(&s->in6);
    }
    return s;
}

/* Returns true if the guess for 'ctx' is for its key, and then fetches what
 * the checks will read. */
static inline ALWAYS_INLINE bool
repeat_match(const struct pipeline *p, struct packet_ctx *ctx, bool ipv6)
{
    static const ATOMIC(uintptr_t) nowhere;

    struct tracking *t = ctx->tracking;
    const struct shortcut *s = t->shortcut;
    fastpath_u32x8 diff = ctx->key.f.v ^ s->in.v;
    bool tcp = ctx->key.f.nw_proto == IPPROTO_TCP;

    if (ipv6) {
        diff |= ctx->key.a6.v ^ s->in6.v;
    }
    if (OVS_UNLIKELY(!fastpath_is_zero(&diff) || s->ipv6 != ipv6
                     || s->in_port != p->entry->context.in_port)) {
        /* Another flow has this one's tag, and keeps it while in use. */
        t->total.records = shortcut_is_idle(s, p->tracker.now);
        return false;
    }

    for (size_t i = 0; i < s->n_checks; i++) {
        const struct shortcut_check *check = &s->checks[i];
        const struct conn_zone *zone = conn_table_zone(p->tracker.table,
                                                       check->zone);

        t->places[i] = (OVS_LIKELY(zone)
                        ? conn_zone_place(zone,
                                          (uint64_t) check->hash_hi << 32,
                                          check->place)
                        : &nowhere);
        OVS_PREFETCH(t->places[i]);
        spillway_conn_prefetch_state(conn_entry_conn(check->entry), tcp);
    }
    return true;
}

/* If the 'i'th check of the shortcut of 'ctx' holds, does to its connection
 * what the ct action would, and returns true. */
static inline ALWAYS_INLINE bool
repeat_check(struct pipeline *p, struct packet_ctx *ctx, size_t i)
{
    struct tracking *t = ctx->tracking;
    const struct shortcut_check *check = &t->shortcut->checks[i];
    struct conn *conn = conn_entry_conn(check->entry);
    struct tracker *tracker = &p->tracker;
    union conn_summary summary;

    if (conn && OVS_UNLIKELY(conn_entry_read(t->places[i]) != check->entry
                             || (tracker->now
                                 >= spillway_conn_expiration(conn)))) {
        return false;
    }
    if (OVS_UNLIKELY(tracker->verifies)) {
        fastpath_shortcut_snapshot(p, ctx, check);
    }
    if (!conn) {
        struct conn_zone *zone = conn_table_zone(tracker->table, check->zone);

        return (conn_zone_surely_lacks(zone, check->hash)
                && !(zone && conn_zone_has_helpers(zone)));
    }

    /* A summary can be newer than its sequence number, for a moment. */
    if (OVS_UNLIKELY(conn_get_seqno(conn) != check->seqno)) {
        return false;
    }
    summary = conn_get_summary(conn);
    return (OVS_LIKELY(summary.kind != CONN_NOT_OPEN)
            && track_keep_alive(tracker, t, check->entry ^ check->reversed,
                                summary));
}

/* Takes 'ctx' to the end of its shortcut, or returns false. */
static inline ALWAYS_INLINE bool
repeat_take(struct pipeline *p, struct packet_ctx *ctx, bool ipv6)
{
    struct tracking *t = ctx->tracking;
    struct shortcut *s = t->shortcut;

    if (OVS_UNLIKELY(ctx->frame.ip_len > s->max_ip_len)
        || OVS_UNLIKELY(!fastpath_is_intact(ctx->packet, &ctx->frame,
                                            ctx->key.f.nw_proto, ipv6))) {
        return false;
    }
    for (size_t i = 0; i < s->n_checks; i++) {
        if (OVS_UNLIKELY(!repeat_check(p, ctx, i))) {
            return false;
        }
    }

    /* A line that stays clean is cheaper to evict. */
    if (OVS_UNLIKELY((uint32_t) p->tracker.now - s->used >= 64)) {
        s->used = p->tracker.now;
    }
    ctx->key.f = s->out;
    if (ipv6) {
        ctx->key.a6 = s->out6;
    }
    ctx->action = s->action;
    ctx->n_passes = s->n_passes;
    memcpy(ctx->credits, shortcut_credits(s), 4 * sizeof *ctx->credits);
    for (size_t i = 4; i < s->n_passes; i++) {
        ctx->credits[i] = shortcut_credits(s)[i];
    }
    t->total.n_cts = s->n_cts;
    t->total.translated = s->translated;
    return true;
}

/* Ends the walks of those in 'family' that have a shortcut, and stores the
 * others in 'rest'. */
static inline ALWAYS_INLINE void
repeat_walks(struct pipeline *p, const struct packet_list *family,
             struct packet_list *rest, bool ipv6)
{
    struct fastpath_shortcuts *shortcuts = p->fp->shortcuts;
    const struct packet_ctx *evicts = &p->contexts[p->fp->n_batches
                                                   % p->n_packets];
    struct packet_ctx **others = rest->at, **next;
    struct packet_list hopeful;

    FOR_EACH_CTX (ctx, family) {
        repeat_hash(p, ctx, ipv6);
    }

    next = hopeful.at;
    FOR_EACH_CTX (ctx, family) {
        struct shortcut *s = repeat_guess(shortcuts, ctx, ctx == evicts,
                                          ipv6);

        ctx->tracking->shortcut = s;
        *next = *others = ctx;
        next += s != NULL;
        others += s == NULL;
    }
    hopeful.n = next - hopeful.at;
    shortcuts->pause -= shortcuts->pause != 0;

    if (hopeful.n) {
        track_open(p);
    }

    next = hopeful.at;
    FOR_EACH_CTX (ctx, &hopeful) {
        if (OVS_LIKELY(repeat_match(p, ctx, ipv6))) {
            *next++ = ctx;
        } else {
            *others++ = ctx;
        }
    }
    hopeful.n = next - hopeful.at;

    FOR_EACH_CTX (ctx, &hopeful) {
        if (OVS_UNLIKELY(!repeat_take(p, ctx, ipv6))) {
            ctx->tracking->total = (struct tracking_totals) {
                .records = true,
            };
            if (p->tracker.verifies) {
                ctx_snapshots(p, ctx)->n = 0;
            }
            *others++ = ctx;
        }
    }
    rest->n = others - rest->at;
    if (OVS_UNLIKELY(pipeline_needs(p, FASTPATH_NEEDS_SIDE_ACTIONS))) {
        /* Copies are sent in the order of the walk. */
        uint32_t bits = list_bits(p, rest);

        for (others = rest->at; bits; bits = zero_rightmost_1bit(bits)) {
            *others++ = &p->contexts[raw_ctz(bits)];
        }
    }
    spillway_counter_add(&p->fp->stats.shortcuts, family->n - rest->n);
}

void
VARIANT(shortcut)(struct pipeline *p, const struct packet_list *list,
                  struct packet_list *rest)
{
    if (p->ipv6) {
        repeat_walks(p, list, rest, true);
    } else {
        repeat_walks(p, list, rest, false);
    }
}
