/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Takes packets through a shortcut, in place of the steps of each pass.
 * fastpath/compile/shortcut.h says what that is.
 *
 * The first connection that a packet meets has a guess of its shortcut, and
 * each has a guess of the next connection.  So a packet looks in the index
 * once, however many zones it crosses.  One whose connection has no guess yet
 * tries the shortcut that its stage last had. */

#include <config.h>
#include "fastpath/steps/steps.h"

#include "fastpath/batch/order.h"

/* What a packet's way through a shortcut is compiled for.  Against the general
 * case alone, the quick one makes the benchmark's SNAT a third faster. */
enum mode {
    QUICK,      /* Only for a simple shortcut, where all is as guessed. */
    GENERAL,
    VERIFY,
};

static __attribute__((noinline)) bool
fields_match(const struct conn_thread *tracker,
             const struct shortcut_lookup *op, uint32_t entry,
             const struct conn_tuple *tuple, union conn_fields *results)
{
    union conn_fields fields = { .words = { 0 } };
    uint64_t diff = 0;

    conn_describe(tracker, entry, tuple, conn_key_is_ipv6(&tuple->key),
                  &fields);
    for (size_t i = 0; i < ARRAY_SIZE(fields.words); i++) {
        diff |= (fields.words[i] & op->mask.words[i]) ^ op->value.words[i];
    }
    if (results) {
        fields.zone = tuple->key.zone;
        results[op->ct] = fields;
    }
    return !diff;
}

/* Returns true if 'side', which may be of any record, is for 'tuple' and is as
 * 'op' wants it. */
static inline ALWAYS_INLINE bool
side_fits(struct conn *all, const struct shortcut_lookup *op,
          const struct conn_side *side, const struct conn_tuple *tuple,
          bool is_tcp, bool ipv6)
{
    const struct conn *conn = conn_of_side(side);

    return (OVS_LIKELY(read_acquire(&conn->status) == op->status)
            && OVS_LIKELY(conn_has_tuple(all, side, tuple, ipv6))
            && OVS_LIKELY((uintptr_t) side % sizeof *conn == op->side_offset)
            && OVS_LIKELY(is_tcp || conn_is_answered(conn) == op->is_answered)
            && OVS_LIKELY((read_relaxed(&conn->mark) & op->mask.mark)
                          == op->value.mark));
}

/* Gives 'tuple', which has no head, what NAT makes of it.  Returns true if the
 * passes that follow match that. */
static inline ALWAYS_INLINE bool
translate(struct conn *all, const struct shortcut_lookup *op,
          const struct conn_side *side, struct conn_tuple *tuple, bool ipv6)
{
    conn_vector diff;

    conn_get_translation(all, side, ipv6, tuple);
    tuple->key.v &= shortcut_tuple_bits(ipv6);
    diff = (tuple->key.v & op->tuple_mask.key.v) ^ op->tuple_value.key.v;
    for (int i = 0; ipv6 && i < 2; i++) {
        diff |= ((tuple->a6.v[i] & op->tuple_mask.a6.v[i])
                 ^ op->tuple_value.a6.v[i]);
    }
    return conn_vector_is_zero(diff);
}

/* Returns true if the hashes that see the tuple after 'n_lookups' of 's',
 * which is 'tuple', go its way. */
static inline ALWAYS_INLINE bool
hashes_fit(struct packet_ctx *ctx, const struct shortcut *s, size_t n_lookups,
           const struct conn_tuple *tuple, bool ipv6)
{
    for (const struct shortcut_hash *op = s->hashes;
         op < &s->hashes[s->n_hashes]; op++) {
        struct fastpath_key key;
        uint32_t hash;

        if (op->n_lookups != n_lookups) {
            continue;
        }
        key.f.v = (ctx->key.f.v & op->keep.v) | op->set.v;
        key_set_tuple(&key, tuple, ipv6);
        hash = fastpath_hash(ctx->packet, &key, &ctx->frame, ipv6, op->alg,
                             op->basis);
        if ((hash & op->mask) != op->value
            || (op->select
                && fastpath_select_pick(op->select, hash) != op->bucket)) {
            return false;
        }
    }
    return true;
}

/* Does lookup 'op' for a packet with 'tuple'.  '*entry' is the guess, and then
 * the result.  Returns false unless that is as 'op' wants it. */
static inline ALWAYS_INLINE bool
look_up(struct conn_thread *tracker, const struct shortcut_lookup *op,
        struct conn_tuple tuple, const struct conn_segment *segment,
        uint32_t *entry, union conn_fields *results, bool ipv6)
{
    struct conn *all = tracker->all;

    if (!op->status || !conn_is_for(tracker, *entry, &tuple, ipv6)) {
        *entry = conn_find(tracker, &tuple);
    }
    return ((op->status
             ? side_fits(all, op, conn_side_at(all, *entry), &tuple, segment,
                         ipv6)
             : !*entry && conn_is_stranger(tracker, &tuple, segment))
            && (!(op->is_wide || results)
                || fields_match(tracker, op, *entry, &tuple, results)));
}

/* Returns true if 's' is for packets that arrive like that of 'ctx'. */
static inline ALWAYS_INLINE bool
starts_alike(const struct pipeline *p, const struct packet_ctx *ctx,
             const struct shortcut *s, bool ipv6)
{
    fastpath_u32x8 diff = (ctx->key.f.v & s->mask.v) ^ s->value.v;

    if (ipv6) {
        diff |= (ctx->key.a6.v & s->mask6.v) ^ s->value6.v;
    }
    return (OVS_LIKELY(fastpath_is_zero(&diff))
            && OVS_LIKELY(s->stage == p->entry->stages[ipv6])
            && OVS_LIKELY(ctx->frame.ip_len <= s->max_ip_len));
}

/* Completes what verifying reads, for the ct actions that needed no lookup. */
static void
complete_results(struct tracking *t, const struct shortcut *s,
                 union conn_fields *results)
{
    for (size_t i = 0; i < s->n_cts; i++) {
        if (!(s->looked_up & 1u << i)) {
            results[i] = results[i - 1];
            t->walk.entries[i] = t->walk.entries[i - 1];
        }
        results[i].state = s->states[i];
    }
    t->total.n_cts = s->n_cts;
}

/* Takes 'ctx', which starts like 's' and whose first connection may be
 * 'guess', to the end of 's', or returns false.  What it has then done to
 * connections is the start of what the passes will do again.
 *
 * A segment that fits one connection's windows is trusted in the
 * others. */
static inline ALWAYS_INLINE bool
follow(struct pipeline *p, struct packet_ctx *ctx, struct shortcut *s,
       uint32_t guess, const struct conn_segment *segment, bool ipv6,
       enum mode mode)
{
    union conn_fields *results = (mode == VERIFY ? ctx_ct_results(p, ctx)
                                                 : NULL);
    const struct shortcut_lookup *op = s->lookups;
    struct conn_thread *tracker = p->tracker;
    struct tracking *t = ctx->tracking;
    struct conn *all = tracker->all;
    struct conn_side *link = NULL;      /* What has made 'guess'. */
    struct conn_tuple tuple = { .key.zone = 0 };
    bool is_trusted = false;

    key_get_tuple(&ctx->key, 0, ipv6, &tuple);
    if (mode != QUICK && !hashes_fit(ctx, s, 0, &tuple, ipv6)) {
        return false;
    }

    do {
        bool is_linked = mode == QUICK || (op->status && op->same_as < 0);
        uint32_t entry = (is_linked ? guess
                          : op->status ? t->walk.entries[op->same_as] : 0);
        struct conn_side *side = conn_side_at(all, entry);
        struct conn_tuple wanted = tuple;
        bool ok;

        wanted.key.v |= op->head;
        if (mode == QUICK) {
            ok = (side_fits(all, op, side, &wanted, segment, ipv6)
                  && conn_side_is_fresh(side, tracker->now));
        } else {
            ok = look_up(tracker, op, wanted, segment, &entry, results, ipv6);
            side = conn_side_at(all, entry);
        }
        if (OVS_UNLIKELY(
                !ok
                || (op->translates
                    && !(translate(all, op, side, &tuple, ipv6)
                         && (mode == QUICK
                             || hashes_fit(ctx, s, op - s->lookups + 1, &tuple,
                                           ipv6))))
                || ((mode == QUICK || entry)
                    && !conn_update_routine(tracker, side, segment,
                                            &is_trusted,
                                            ctx->frame.ip_len)))) {
            ctx_uncount(p, ctx, s->counted & ((1u << op->ct) - 1));
            return false;
        }
        t->walk.entries[op->ct] = entry;
        if (is_linked) {
            if (mode != QUICK && link && entry != guess) {
                atomic_store_relaxed(&link->next_entry, entry);
            }
            link = side;
            guess = read_relaxed(&link->next_entry);
        }
    } while (++op < s->end);

    if (mode == VERIFY) {
        complete_results(t, s, results);
    }
    p->taken[p->n_taken] = t->total.shortcut = s;
    p->n_taken += !s->n_packets++;
    s->n_bytes += ctx->frame.untagged_size;
    s->tcp_flags |= ctx->key.f.tcp_flags;

    ctx->key.f.v = (ctx->key.f.v & s->keep.v) | s->set.v;
    key_set_tuple(&ctx->key, &tuple, ipv6);
    ctx->action = s->action;
    t->total.translated = s->translates;
    return true;
}

/* Like follow(), for TCP or UDP. */
static inline ALWAYS_INLINE bool
take(struct pipeline *p, struct packet_ctx *ctx, struct shortcut *s,
     uint32_t guess, bool ipv6, enum mode mode)
{
    struct conn_packet packet;
    struct conn_segment segment;

    if (ctx->key.f.nw_proto != IPPROTO_TCP) {
        return follow(p, ctx, s, guess, NULL, ipv6, mode);
    }
    ctx_get_packet(ctx, 0, ipv6, &packet);
    segment = conn_tcp_segment(&packet);
    return (OVS_LIKELY(conn_segment_is_plain(&segment))
            && follow(p, ctx, s, guess, &segment, ipv6, mode));
}

static inline ALWAYS_INLINE struct shortcut_hint
hint_for(const struct pipeline *p, const struct packet_ctx *ctx, bool ipv6)
{
    const struct fastpath_stage *stage = p->entry->stages[ipv6];

    return (stage->has_many_zones
            ? p->fp->shortcuts->hints[ctx->node - p->fp->cache->nodes]
            : stage->hint);
}

/* Tries the shortcut that the connection of 'entry' guesses, or else the one
 * that its stage does, and then the alternatives. */
static inline ALWAYS_INLINE bool
search(struct pipeline *p, struct packet_ctx *ctx, uint32_t entry, bool ipv6,
       bool verifies)
{
    struct conn_side *side = conn_side_at(p->tracker->all, entry);
    uint32_t slot = read_relaxed(&side->shortcut) % SHORTCUT_SLOTS;
    struct shortcut *const *slots = p->fp->shortcuts->slots;
    const struct shortcut *first;

    slot = slots[slot] ? slot : hint_for(p, ctx, ipv6).slot;
    first = slots[slot];
    ctx->tracking->total.guess = slot;
    for (size_t i = 0; first; slot = first->alternatives[i++]) {
        struct shortcut *s = slots[slot];

        if (s && starts_alike(p, ctx, s, ipv6)
            && shortcut_is_valid(s, p->fp->cache)
            && fastpath_guard_holds(s->tunnel, ctx_metadata(ctx, true))
            && take(p, ctx, s, entry, ipv6, verifies ? VERIFY : GENERAL)) {
            /* The guess may have been another connection with this hash. */
            entry = ctx->tracking->walk.entries[raw_ctz(s->counted)];
            side = conn_side_at(p->tracker->all, entry);
            atomic_store_relaxed(&side->shortcut, ctx_stamp(ctx, s));
            return true;
        } else if (i == SHORTCUT_ALTERNATIVES) {
            break;
        }
    }
    return false;
}

static __attribute__((noinline)) bool
search_slowly(struct pipeline *p, struct packet_ctx *ctx, uint32_t entry)
{
    return SPECIALIZE(search, p->fp->verifies, p, ctx, entry);
}

/* The first connection that a packet will probably meet. */
struct guess {
    struct conn_lookup lookup;  /* It finds none for a packet with a fault. */
    struct shortcut *quick;     /* If nonnull, the one to try in that mode. */
};

/* Makes a guess for each of 'list', in stages that each fetch for the next. */
static inline ALWAYS_INLINE void
guess(const struct pipeline *p, const struct packet_list *list,
      struct guess guesses[], bool ipv6, bool has_many_zones)
{
    const struct fastpath_stage *stage = p->entry->stages[ipv6];
    const struct conn_finder finder = conn_finder(p->tracker);
    const struct conn_secret secret = p->tracker->secret;
    const uint16_t zone = stage->hint.zone;
    struct shortcut *const *slots = p->fp->shortcuts->slots;
    const uint64_t generation = p->fp->cache->generation;
    uint32_t links[FASTPATH_BURST], faulty = 0;
    const size_t n = list->n;

    for (size_t i = 0; i < n; i++) {
        const struct packet_ctx *ctx = list->at[i];

        conn_lookup_start(&finder, key_hash(&ctx->key,
                                            has_many_zones
                                            ? hint_for(p, ctx, ipv6).zone
                                            : zone, ipv6, &secret),
                          &guesses[i].lookup);
    }

    /* The checksums pass the time until the first buckets come. */
    for (size_t i = 0; i < n; i++) {
        if (OVS_UNLIKELY(!ctx_check(list->at[i], ipv6))) {
            faulty |= 1u << i;
        }
    }
    for (size_t i = 0; i < n; i++) {
        conn_lookup_guess(&finder, &guesses[i].lookup, ipv6);
    }
    for (; faulty; faulty = zero_rightmost_1bit(faulty)) {
        guesses[raw_ctz(faulty)].lookup.guess = 0;
    }
    for (size_t i = 0; i < n; i++) {
        const struct conn_side *side = conn_side_at(finder.all,
                                                    guesses[i].lookup.guess);
        uint32_t stamp = read_relaxed(&side->shortcut);
        struct shortcut *s = slots[stamp % SHORTCUT_SLOTS];

        links[i] = read_relaxed(&side->next_entry);
        conn_prefetch(finder.all, links[i]);
        guesses[i].quick = (OVS_LIKELY(s && s->stamp == stamp && s->is_simple
                                       && s->generation == generation)
                            && starts_alike(p, list->at[i], s, ipv6)
                            ? s : NULL);
    }
    for (size_t depth = 2; depth < stage->max_connections; depth++) {
        for (size_t i = 0; i < n; i++) {
            const struct conn_side *side = conn_side_at(finder.all, links[i]);

            if (conn_is_live(conn_at(finder.all, links[i]))) {
                links[i] = read_relaxed(&side->next_entry);
                conn_prefetch(finder.all, links[i]);
            }
        }
    }
}

static __attribute__((noinline)) void
guess_all(const struct pipeline *p, const struct packet_list *list,
          struct guess guesses[])
{
    SPECIALIZE(guess, p->entry->stages[p->ipv6]->has_many_zones, p, list,
               guesses);
}

static inline ALWAYS_INLINE void
shortcut(struct pipeline *p, const struct packet_list *list,
         struct packet_list *rest, bool ipv6, bool verifies)
{
    struct guess guesses[FASTPATH_BURST], *g = guesses;
    uint32_t failed = 0;

    guess_all(p, list, guesses);
    rest->n = 0;
    FOR_EACH_CTX (ctx, list) {
        uint32_t entry = g->lookup.guess;
        struct shortcut *s = g++->quick;

        /* No packet may be judged ahead of an earlier one of its flow. */
        if ((OVS_UNLIKELY(failed) && entry
             && failed & fastpath_earlier_of_flow(p, ctx))
            || !(OVS_LIKELY(!verifies && s
                            && take(p, ctx, s, entry, ipv6, QUICK))
                 || (entry && search_slowly(p, ctx, entry)))) {
            failed |= ctx_bit(p, ctx);
            rest->at[rest->n++] = ctx;
        }
    }
    spillway_counter_add(&p->fp->stats.shortcuts, list->n - rest->n);
}

/* Ends the walks of those in 'list' that have a shortcut, and stores the
 * others in 'rest'.  If their stage has many zones, their nodes must have been
 * guessed. */
void
VARIANT(shortcut)(struct pipeline *p, const struct packet_list *list,
                  struct packet_list *rest)
{
    pipeline_open_tracker(p);
    SPECIALIZE(shortcut, p->fp->verifies, p, list, rest);
}
