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

/* A packet on its way through a shortcut. */
struct follower {
    struct packet_ctx *ctx;
    struct conn_thread *tracker;
    const struct conn_segment *segment; /* Null for UDP. */
    struct conn_tuple tuple;            /* With no head. */
    uint32_t entry;                     /* The last one found. */
    struct conn_side *link;             /* What guesses the next one. */
    union conn_fields *results;         /* Only when verifying. */
};

static __attribute__((noinline)) uint32_t
find_slowly(const struct conn_thread *tracker, struct conn_tuple tuple)
{
    return conn_find(tracker, &tuple);
}

static __attribute__((noinline)) bool
fields_match(const struct conn_thread *tracker, const struct shortcut_op *op,
             uint32_t entry, struct conn_tuple tuple,
             union conn_fields *results)
{
    union conn_fields fields = { .words = { 0 } };
    uint64_t diff = 0;

    conn_describe(tracker, entry, &tuple, conn_key_is_ipv6(&tuple.key),
                  &fields);
    for (size_t i = 0; i < ARRAY_SIZE(fields.words); i++) {
        diff |= ((fields.words[i] & op->find.mask.words[i])
                 ^ op->find.value.words[i]);
    }
    if (results) {
        fields.zone = tuple.key.zone;
        results[op->n_cts] = fields;
    }
    return !diff;
}

static inline ALWAYS_INLINE bool
find(struct follower *f, const struct shortcut_op *op, bool ipv6)
{
    struct tracking *t = f->ctx->tracking;
    struct conn_tuple tuple = f->tuple;
    struct conn *all = f->tracker->all;
    const struct conn *conn;
    uint32_t entry;

    tuple.key.v |= op->find.head;
    entry = (!f->link ? t->lookup.guess
             : op->same_as < 0 ? read_relaxed(&f->link->next_entry)
             : t->walk.entries[op->same_as]);
    if (OVS_UNLIKELY(!conn_is_for(f->tracker, entry, &tuple, ipv6))) {
        entry = find_slowly(f->tracker, tuple);
        if (!entry) {
            return false;
        } else if (f->link && op->same_as < 0) {
            atomic_store_relaxed(&f->link->next_entry, entry);
        }
    }

    conn = conn_at(all, entry);
    if (OVS_UNLIKELY(shortcut_signature(conn, entry,
                                        f->segment || conn_is_answered(conn))
                     != op->signature)
        || OVS_UNLIKELY(op->is_wide || f->results
                        ? !fields_match(f->tracker, op, entry, tuple,
                                        f->results)
                        : ((read_relaxed(&conn->mark) & op->find.mask.mark)
                           != op->find.value.mark))
        || !conn_update_routine(f->tracker, entry, f->segment,
                                f->ctx->frame.ip_len)) {
        return false;
    }
    t->walk.entries[op->n_cts] = f->entry = entry;
    f->link = op->same_as < 0 ? conn_side_at(all, entry) : f->link;
    return true;
}

static inline ALWAYS_INLINE bool
find_none(const struct follower *f, const struct shortcut_op *op)
{
    struct conn_tuple tuple = f->tuple;

    tuple.key.v |= op->find.head;
    f->ctx->tracking->walk.entries[op->n_cts] = 0;
    return (!find_slowly(f->tracker, tuple)
            && conn_is_stranger(f->tracker, &tuple, f->segment)
            && (!(op->is_wide || f->results)
                || fields_match(f->tracker, op, 0, tuple, f->results)));
}

static inline ALWAYS_INLINE bool
translate(struct follower *f, const struct shortcut_op *op, bool ipv6)
{
    const struct conn_tuple *mask = &op->translate.mask;
    const struct conn_tuple *value = &op->translate.value;
    conn_vector diff;

    conn_get_translation(f->tracker->all, f->entry, ipv6, &f->tuple);
    f->tuple.key.v &= shortcut_tuple_bits(ipv6);
    diff = (f->tuple.key.v & mask->key.v) ^ value->key.v;
    for (int i = 0; ipv6 && i < 2; i++) {
        diff |= (f->tuple.a6.v[i] & mask->a6.v[i]) ^ value->a6.v[i];
    }
    return conn_vector_is_zero(diff);
}

static inline ALWAYS_INLINE bool
hash(const struct follower *f, const struct shortcut_op *op, bool ipv6)
{
    struct packet_ctx *ctx = f->ctx;
    struct fastpath_key key;
    uint32_t dp_hash;

    key.f.v = (ctx->key.f.v & op->hash.keep.v) | op->hash.set.v;
    key_set_tuple(&key, &f->tuple, ipv6);
    dp_hash = fastpath_hash(ctx->packet, &key, &ctx->frame, ipv6, op->hash.alg,
                            op->hash.basis);
    return ((dp_hash & op->hash.mask) == op->hash.value
            && (!op->hash.select
                || (fastpath_select_pick(op->hash.select, dp_hash)
                    == op->hash.bucket)));
}

/* Returns true if 's', which may be null, is for packets like that of 'ctx'
 * before any conntrack. */
static inline ALWAYS_INLINE bool
starts_alike(const struct pipeline *p, const struct packet_ctx *ctx,
             struct shortcut *s, bool ipv6)
{
    const struct fastpath_cache *cache = p->fp->cache;
    fastpath_u32x8 diff;

    if (OVS_UNLIKELY(!s)) {
        return false;
    }
    diff = (ctx->key.f.v & s->mask.v) ^ s->value.v;
    if (ipv6) {
        diff |= (ctx->key.a6.v & s->mask6.v) ^ s->value6.v;
    }
    return (OVS_LIKELY(fastpath_is_zero(&diff)
                       && s->stage == p->entry->stages[ipv6]
                       && ctx->frame.ip_len <= s->max_ip_len)
            && (OVS_LIKELY(s->generation == cache->generation)
                || shortcut_revalidate(s, cache))
            && fastpath_guard_holds(s->tunnel, ctx_metadata(ctx, true)));
}

/* Completes what verifying reads, for the ct actions that needed no lookup. */
static __attribute__((noinline)) void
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
}

/* Takes 'ctx' to the end of 's', or returns false.  What it has then done to
 * connections is the start of what the passes will do again. */
static inline ALWAYS_INLINE bool
follow(struct pipeline *p, struct packet_ctx *ctx, struct shortcut *s,
       const struct conn_segment *segment, bool ipv6, bool verifies)
{
    const struct shortcut_op *end = &s->ops[s->n_ops];
    struct tracking *t = ctx->tracking;
    struct follower f = {
        .ctx = ctx,
        .tracker = p->tracker,
        .segment = segment,
        .results = verifies ? ctx_ct_results(p, ctx) : NULL,
    };

    key_get_tuple(&ctx->key, 0, ipv6, &f.tuple);
    for (const struct shortcut_op *op = s->ops; op < end; op++) {
        if (OVS_UNLIKELY(!(
                op->type == SHORTCUT_FIND ? find(&f, op, ipv6)
                : op->type == SHORTCUT_TRANSLATE ? translate(&f, op, ipv6)
                : op->type == SHORTCUT_HASH ? hash(&f, op, ipv6)
                : find_none(&f, op)))) {
            ctx_uncount(p, ctx, s->counted & ((1u << op->n_cts) - 1));
            return false;
        }
    }

    ctx->key.f.v = (ctx->key.f.v & s->keep.v) | s->set.v;
    key_set_tuple(&ctx->key, &f.tuple, ipv6);
    ctx->action = s->action;
    s->used = f.tracker->now;
    ctx->n_passes = s->n_passes;
    t->total.shortcut = s;
    t->total.n_cts = s->n_cts;
    t->total.counted = s->counted;
    t->total.translated = s->translates;
    if (verifies) {
        complete_results(t, s, f.results);
    }
    return true;
}

/* Tries the guess for 'ctx', and then its alternatives. */
static inline ALWAYS_INLINE bool
try_shortcuts(struct pipeline *p, struct packet_ctx *ctx,
              const struct conn_segment *segment, bool ipv6, bool verifies)
{
    struct shortcut *const *slots = p->fp->shortcuts->slots;
    struct tracking *t = ctx->tracking;
    struct shortcut *first = slots[t->total.guess];
    uint32_t slot = t->total.guess;

    for (size_t i = 0; ; slot = first->alternatives[i++]) {
        if (starts_alike(p, ctx, slots[slot], ipv6)
            && follow(p, ctx, slots[slot], segment, ipv6, verifies)) {
            struct conn_side *side = conn_side_at(p->tracker->all,
                                                  t->lookup.guess);

            atomic_store_relaxed(&side->shortcut, slot);
            return true;
        } else if (!first || i == SHORTCUT_ALTERNATIVES) {
            return false;
        }
    }
}

static inline ALWAYS_INLINE bool
take(struct pipeline *p, struct packet_ctx *ctx, bool ipv6, bool verifies)
{
    struct conn_packet packet;
    struct conn_segment segment;

    if (!ctx->tracking->lookup.guess || !ctx_is_intact(ctx, ipv6)) {
        return false;
    } else if (ctx->key.f.nw_proto != IPPROTO_TCP) {
        return try_shortcuts(p, ctx, NULL, ipv6, verifies);
    }
    ctx_get_packet(ctx, 0, ipv6, &packet);
    segment = conn_tcp_segment(&packet);
    return (!(segment.flags & (TCP_SYN | TCP_RST))
            && try_shortcuts(p, ctx, &segment, ipv6, verifies));
}

/* Guesses the connections and the shortcut of each of 'list', in stages that
 * each fetch for the next. */
static inline ALWAYS_INLINE void
guess(struct pipeline *p, const struct packet_list *list, bool ipv6)
{
    const struct fastpath_stage *stage = p->entry->stages[ipv6];
    const struct conn_thread *tracker = p->tracker;
    const struct conn_index_view *view = conn_index_view(&tracker->ct->index);
    struct conn *all = tracker->all;
    uint32_t links[FASTPATH_BURST];

    FOR_EACH_CTX (ctx, list) {
        struct shortcut_hint hint = stage->hint;
        struct conn_tuple tuple;

        if (stage->has_many_zones) {
            hint = p->fp->shortcuts->hints[ctx->node - p->fp->cache->nodes];
        }
        ctx->tracking->total.guess = hint.slot;
        key_get_tuple(&ctx->key,
                      conn_key_head(hint.zone, ctx->key.f.nw_proto, ipv6),
                      ipv6, &tuple);
        conn_lookup_start(tracker, view, &tuple, ipv6, &ctx->tracking->lookup);
    }
    FOR_EACH_CTX (ctx, list) {
        conn_lookup_guess(tracker, view, &ctx->tracking->lookup, ipv6);
    }
    for (size_t i = 0; i < list->n; i++) {
        struct tracking *t = list->at[i]->tracking;
        const struct conn_side *side = conn_side_at(all, t->lookup.guess);

        links[i] = 0;
        if (t->lookup.guess) {
            uint32_t slot = read_relaxed(&side->shortcut);

            t->total.guess = slot ? slot : t->total.guess;
            links[i] = read_relaxed(&side->next_entry);
            conn_prefetch(all, links[i]);
        }
    }
    for (size_t depth = 2; depth < stage->max_connections; depth++) {
        for (size_t i = 0; i < list->n; i++) {
            if (conn_is_live(conn_at(all, links[i]))) {
                const struct conn_side *side = conn_side_at(all, links[i]);

                links[i] = read_relaxed(&side->next_entry);
                conn_prefetch(all, links[i]);
            }
        }
    }
}

/* Returns true if one of the first 'n' in 'rest' has the hash of 'ctx'. */
static bool
is_behind(const struct packet_ctx *ctx, const struct packet_list *rest,
          size_t n)
{
    uint32_t value = ctx->tracking->lookup.hash.value;

    while (n && rest->at[n - 1]->tracking->lookup.hash.value != value) {
        n--;
    }
    return n;
}

static inline ALWAYS_INLINE void
shortcut(struct pipeline *p, const struct packet_list *list,
         struct packet_list *rest, bool ipv6, bool verifies)
{
    uint64_t failed = 0;        /* A bit for the hash of each in 'rest'. */
    size_t n = 0;

    guess(p, list, ipv6);
    FOR_EACH_CTX (ctx, list) {
        uint64_t bit = UINT64_C(1) << ctx->tracking->lookup.hash.value % 64;

        /* No packet may be judged ahead of an earlier one of its flow. */
        if ((OVS_UNLIKELY(failed & bit) && is_behind(ctx, rest, n))
            || !take(p, ctx, ipv6, verifies)) {
            rest->at[n++] = ctx;
            failed |= bit;
        }
    }
    rest->n = n;
    spillway_counter_add(&p->fp->stats.shortcuts, list->n - n);
}

/* Ends the walks of those in 'list' that have a shortcut, and stores the
 * others in 'rest'.  If their stage has many zones, their nodes must have been
 * guessed. */
void
VARIANT(shortcut)(struct pipeline *p, const struct packet_list *list,
                  struct packet_list *rest)
{
    pipeline_open_tracker(p);
    SPECIALIZE(shortcut, p->fp->mode == FASTPATH_VERIFY, p, list, rest);
}
