/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_REPEAT_H
#define FASTPATH_REPEAT_H 1

/* The step of the packet loop that takes shortcuts.  It is a header so that it
 * is compiled for each vector unit. */

#include "fastpath/shortcut.h"
#include "fastpath/track.h"

/* Hashes the key of 'walker', and fetches the set that its shortcut is in. */
static inline ALWAYS_INLINE void
repeat_hash(const struct walk *w, struct walker *walker, bool ipv6)
{
    const struct fastpath_cache *cache = w->fp->cache;
    const uint64_t *f = walker->key.f.u64, *secret = cache->secret;
    uint64_t hash;

    hash = (conn_mix(f[0] ^ secret[0], f[1] ^ secret[1])
            ^ conn_mix(f[2] ^ secret[2], f[3] ^ secret[3]));
    if (ipv6) {
        f = walker->key.a6.u64;
        hash ^= (conn_mix(f[0] ^ secret[4], f[1] ^ secret[5])
                 ^ conn_mix(f[2] ^ secret[6], f[3] ^ secret[7]));
    }
    hash = (hash + odp_to_u32(w->entry->context.in_port)) * secret[8] >> 32;
    walker->tracking->shortcut_hash = hash;
    OVS_PREFETCH(shortcut_set(cache->shortcuts, hash));
}

/* Returns the shortcut that 'walker' probably has, or null.  Marks 'walker' to
 * be recorded if there is room, or if 'evicts'. */
static inline ALWAYS_INLINE struct shortcut *
repeat_guess(struct fastpath_shortcuts *shortcuts, struct walker *walker,
             bool evicts, bool ipv6)
{
    struct tracking *t = walker->tracking;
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

/* Returns true if the guess for 'walker' is for its key, and then fetches what
 * the checks will read. */
static inline ALWAYS_INLINE bool
repeat_match(const struct walk *w, struct walker *walker, bool ipv6,
             enum fastpath_isa isa)
{
    static const ATOMIC(uintptr_t) nowhere;

    struct tracking *t = walker->tracking;
    const struct shortcut *s = t->shortcut;
    fastpath_u32x8 diff = walker->key.f.v ^ s->in.v;
    bool tcp = walker->key.f.nw_proto == IPPROTO_TCP;

    if (ipv6) {
        diff |= walker->key.a6.v ^ s->in6.v;
    }
    if (OVS_UNLIKELY(!fastpath_is_zero(&diff, isa) || s->ipv6 != ipv6
                     || s->in_port != w->entry->context.in_port)) {
        /* Another flow has this one's tag, and keeps it while in use. */
        t->total.records = shortcut_is_idle(s, w->tracker.now);
        return false;
    }

    for (size_t i = 0; i < s->n_checks; i++) {
        const struct shortcut_check *check = &s->checks[i];
        const struct conn_zone *zone = conn_table_zone(w->tracker.table,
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

/* If the 'i'th check of the shortcut of 'walker' holds, does to its connection
 * what the ct action would, and returns true. */
static inline ALWAYS_INLINE bool
repeat_check(struct walk *w, struct walker *walker, size_t i)
{
    struct tracking *t = walker->tracking;
    const struct shortcut_check *check = &t->shortcut->checks[i];
    struct conn *conn = conn_entry_conn(check->entry);
    struct tracker *tracker = &w->tracker;
    union conn_summary summary;

    if (conn && OVS_UNLIKELY(conn_entry_read(t->places[i]) != check->entry
                             || (tracker->now
                                 >= spillway_conn_expiration(conn)))) {
        return false;
    }
    if (OVS_UNLIKELY(tracker->verifies)) {
        fastpath_shortcut_witness(w, walker, check);
    }
    if (!conn) {
        struct conn_zone *zone = conn_table_zone(tracker->table, check->zone);

        return (conn_zone_surely_lacks(zone, check->hash)
                && !(zone && conn_zone_has_helpers(zone)));
    }

    /* A summary can be newer than its edition, for a moment. */
    if (OVS_UNLIKELY(conn_get_edition(conn) != check->edition)) {
        return false;
    }
    summary = conn_get_summary(conn);
    return (OVS_LIKELY(summary.kind != CONN_NOT_OPEN)
            && track_keep_alive(tracker, t, check->entry ^ check->reversed,
                                summary));
}

/* Takes 'walker' to the end of its shortcut, or returns false. */
static inline ALWAYS_INLINE bool
repeat_take(struct walk *w, struct walker *walker, bool ipv6)
{
    struct tracking *t = walker->tracking;
    struct shortcut *s = t->shortcut;

    if (OVS_UNLIKELY(walker->frame.ip_len > s->max_ip_len)
        || OVS_UNLIKELY(!fastpath_is_intact(walker->packet, &walker->frame,
                                            walker->key.f.nw_proto, ipv6))) {
        return false;
    }
    for (size_t i = 0; i < s->n_checks; i++) {
        if (OVS_UNLIKELY(!repeat_check(w, walker, i))) {
            return false;
        }
    }

    /* A line that stays clean is cheaper to evict. */
    if (OVS_UNLIKELY((uint32_t) w->tracker.now - s->used >= 64)) {
        s->used = w->tracker.now;
    }
    walker->key.f = s->out;
    if (ipv6) {
        walker->key.a6 = s->out6;
    }
    walker->action = s->action;
    walker->n_passes = s->n_passes;
    memcpy(walker->credits, shortcut_credits(s), 4 * sizeof *walker->credits);
    for (size_t i = 4; i < s->n_passes; i++) {
        walker->credits[i] = shortcut_credits(s)[i];
    }
    t->total.n_cts = s->n_cts;
    t->total.translated = s->translated;
    return true;
}

/* Ends the walks of those in 'family' that have a shortcut, and stores the
 * others in 'rest'. */
static inline ALWAYS_INLINE void
repeat_walks(struct walk *w, const struct walkers *family,
             struct walkers *rest, bool ipv6, enum fastpath_isa isa)
{
    struct fastpath_shortcuts *shortcuts = w->fp->cache->shortcuts;
    const struct walker *evicts = &w->walkers[w->fp->n_batches
                                              % w->n_packets];
    struct walker **others = rest->at, **next;
    struct walkers hopeful;

    FOR_EACH_WALKER (walker, family) {
        repeat_hash(w, walker, ipv6);
    }

    next = hopeful.at;
    FOR_EACH_WALKER (walker, family) {
        struct shortcut *s = repeat_guess(shortcuts, walker, walker == evicts,
                                          ipv6);

        walker->tracking->shortcut = s;
        *next = *others = walker;
        next += s != NULL;
        others += s == NULL;
    }
    hopeful.n = next - hopeful.at;
    shortcuts->pause -= shortcuts->pause != 0;

    if (hopeful.n) {
        track_open(w);
    }

    next = hopeful.at;
    FOR_EACH_WALKER (walker, &hopeful) {
        if (OVS_LIKELY(repeat_match(w, walker, ipv6, isa))) {
            *next++ = walker;
        } else {
            *others++ = walker;
        }
    }
    hopeful.n = next - hopeful.at;

    FOR_EACH_WALKER (walker, &hopeful) {
        if (OVS_UNLIKELY(!repeat_take(w, walker, ipv6))) {
            walker->tracking->total = (struct tracking_totals) {
                .records = true,
            };
            if (w->tracker.verifies) {
                walker_witnesses(w, walker)->n = 0;
            }
            *others++ = walker;
        }
    }
    rest->n = others - rest->at;
    if (OVS_UNLIKELY(w->fp->cache->n_chores)) {
        /* Copies are sent in the order of the walk. */
        uint32_t bits = walkers_bits(w, rest);

        for (others = rest->at; bits; bits = zero_rightmost_1bit(bits)) {
            *others++ = &w->walkers[raw_ctz(bits)];
        }
    }
    spillway_counter_add(&w->fp->stats.shortcuts, family->n - rest->n);
}

#endif /* fastpath/repeat.h */
