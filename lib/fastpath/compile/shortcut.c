/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/compile/shortcut.h"

#include "conntrack/track.h"
#include "fastpath/compile/dp-hash.h"
#include "random.h"

/* The slots that an id can have.  A shortcut in use keeps its own, so with
 * more walks than fit, the rest go pass by pass and nothing thrashes. */
#define WAYS 4
#define IDLE_TICKS (1000 / CONN_TICK_MS)

struct folder {
    const struct shortcut_source *source;
    struct shortcut *s;
    struct shortcut_lookup *lookup, *nat;       /* The latest of each. */
    struct shortcut_hash *hash;
    bool ok;
};

/* Adds to the 'size' bytes of 'mask_' and 'value_' the match on 'bits_' for
 * 'wanted_'.  A walk that has changed what it matched on cannot be folded. */
static void
require(struct folder *f, void *mask_, void *value_, const void *bits_,
        const void *wanted_, size_t size)
{
    const uint8_t *bits = bits_, *wanted = wanted_;
    uint8_t *mask = mask_, *value = value_;

    for (size_t i = 0; i < size; i++) {
        f->ok &= !((value[i] ^ wanted[i]) & mask[i] & bits[i]);
        mask[i] |= bits[i];
        value[i] |= wanted[i] & bits[i];
    }
}

#define REQUIRE(F, MASK, VALUE, BITS, WANTED) \
    require(F, &(MASK), &(VALUE), &(BITS), &(WANTED), sizeof (MASK))

static void
fold_guard(struct folder *f, const struct fastpath_guard *guard)
{
    struct shortcut_lookup *op = f->lookup;
    struct shortcut *s = f->s;

    if (op) {
        REQUIRE(f, op->mask.mark, op->value.mark,
                ((union conn_fields) { .words = { guard->mask } }).mark,
                ((union conn_fields) { .words = { guard->value } }).mark);
    }
    for (size_t i = 0; i < guard->n_words; i++) {
        const struct fastpath_guard_word *w = &guard->words[i];

        if (i >= guard->n_ct_words) {
            s->tunnel = fastpath_guard_add_word(s->tunnel, w);
        } else if (op) {
            REQUIRE(f, op->mask.words[w->offset / 8],
                    op->value.words[w->offset / 8], w->mask, w->value);
            op->is_wide = true;
        }
    }
}

/* What has been rewritten by now is the same for every packet. */
static void
fold_match(struct folder *f, const struct fastpath_node *node,
           const struct fastpath_node_rest *rest)
{
    struct shortcut_lookup *op = f->nat;
    union fastpath_fields bits = node->mask->f;
    struct shortcut *s = f->s;

    if (f->hash) {
        REQUIRE(f, f->hash->mask, f->hash->value, bits.dp_hash,
                node->value.dp_hash);
        bits.dp_hash = 0;
    }
    if (op) {
        fastpath_u32x4 tuple = (bits.halves[1]
                                & shortcut_tuple_bits(f->source->ipv6));

        REQUIRE(f, op->tuple_mask.key, op->tuple_value.key, tuple,
                node->value.halves[1]);
        bits.halves[1] ^= tuple;
    }
    if (f->source->ipv6) {
        require(f, op ? (void *) &op->tuple_mask.a6 : &s->mask6,
                op ? (void *) &op->tuple_value.a6 : &s->value6,
                &node->mask->a6, &rest->value, sizeof rest->value);
    }
    bits.v &= s->keep.v;
    REQUIRE(f, s->mask, s->value, bits, node->value);
    if (rest->guard) {
        fold_guard(f, rest->guard);
    }
}

static void
add_lookup(struct folder *f, uint16_t zone, uint32_t entry, uint8_t state)
{
    const struct shortcut_source *source = f->source;
    struct shortcut_lookup *op = f->lookup = f->s->end++;

    op->head[0] = conn_key_head(zone, source->proto, source->ipv6);
    op->ct = f->s->n_cts;
    op->same_as = -1;
    if (entry) {
        op->status = conn_live_status(conn_at(source->all, entry));
        op->side_offset = (conn_entry_is_reply(entry)
                           * sizeof(struct conn_side));
        op->is_answered = state & CS_ESTABLISHED;
        for (int i = 0; i < op->ct; i++) {
            if (f->s->counted & 1u << i && source->walk->entries[i] == entry) {
                op->same_as = i;
            }
        }
        f->s->counted |= 1u << op->ct;
    }
}

/* The action must set nothing new, and a connection must be found for it to
 * commit. */
static void
fold_ct(struct folder *f, const struct conn_action *action)
{
    const struct shortcut_walk *walk = f->source->walk;
    struct shortcut *s = f->s;
    uint32_t entry = walk->entries[s->n_cts];
    uint8_t state = walk->states[s->n_cts], old = 0;

    if (s->looked_up & 1u << s->n_cts) {
        add_lookup(f, action->zone, entry, state);
    } else {
        old = walk->states[s->n_cts - 1];
    }
    f->ok &= (entry ? !(action->force && conn_entry_is_reply(entry))
                    : !action->commit && !(state & CS_INVALID));

    if (entry) {
        union conn_fields *mask = &f->lookup->mask;
        union conn_fields *value = &f->lookup->value;
        uint32_t mark_bits = action->mark_mask | action->mark;
        ovs_u128 label_bits = action->label_mask;

        label_bits.u64.lo |= action->label.u64.lo;
        label_bits.u64.hi |= action->label.u64.hi;
        REQUIRE(f, mask->mark, value->mark, mark_bits, action->mark);
        REQUIRE(f, mask->label, value->label, label_bits, action->label);
        f->lookup->is_wide |= action->sets_label;
    }
    s->states[s->n_cts++] = state;

    if (state & ~old & CONN_STATE_NAT
        && conn_at(f->source->all, entry)->traits & CONN_REWRITES) {
        f->nat = f->lookup;
        f->nat->translates = s->translates = true;
    }
}

/* Folds 'action' and those that follow it, and returns the last. */
static const struct fastpath_action *
fold_actions(struct folder *f, const struct fastpath_action *action)
{
    struct shortcut *s = f->s;

    for (; ; action = action->then) {
        s->keep.v &= action->keep.v;
        fastpath_action_apply(action, &s->set);
        s->max_ip_len = MIN(s->max_ip_len, action->max_ip_len);
        f->ok &= !action->translates;
        if (!action->then) {
            break;
        } else if (action->step == FASTPATH_STEP_CT) {
            fold_ct(f, &action->ct);
        } else {
            f->ok = false;
        }
    }

    if (action->hash_alg != FASTPATH_NO_HASH) {
        struct shortcut_hash *op = f->hash = &s->hashes[s->n_hashes++];

        op->n_lookups = f->nat ? f->nat - s->lookups + 1 : 0;
        op->alg = action->hash_alg;
        op->basis = action->hash_basis;
        op->keep = s->keep;
        op->set = s->set;
        f->ok &= !(f->nat && fastpath_hash_reads_rss(op->alg, op->basis));
    }
    return action;
}

static bool
is_simple(const struct shortcut *s)
{
    bool simple = !s->tunnel;

    for (const struct shortcut_lookup *op = s->lookups; op < s->end; op++) {
        simple &= op->status && op->same_as < 0 && !op->is_wide;
    }
    for (size_t i = 0; i < s->n_hashes; i++) {
        uint32_t alg = fastpath_hash_source(s->hashes[i].alg,
                                            s->hashes[i].basis);

        simple &= (!s->hashes[i].n_lookups
                   && (alg == OVS_HASH_ALG_SYM_L4
                       || fastpath_hash_is_ours(alg)));
    }
    return simple;
}

static struct shortcut *
compile(const struct fastpath_cache *cache,
        const struct shortcut_source *source)
{
    struct shortcut *s = xzalloc_cacheline(
        sizeof *s + count_1bits(source->looked_up) * sizeof *s->lookups);
    struct folder f = { .source = source, .s = s, .ok = true };
    struct shortcut_hash hashes[FASTPATH_MAX_PASSES];
    const struct fastpath_action *action = NULL;

    s->end = s->lookups;
    s->hashes = memset(hashes, 0, sizeof hashes);
    memset(&s->keep, 0xff, sizeof s->keep);
    s->mask.nw_proto = UINT8_MAX;
    s->value.nw_proto = source->proto;
    s->max_ip_len = UINT16_MAX;
    s->looked_up = source->looked_up;
    s->n_passes = source->n_passes;
    s->generation = cache->generation;

    for (size_t i = 0; i < s->n_passes; i++) {
        union shortcut_pass pass = source->walk->passes[i];

        s->credits[i] = source->credits[i];
        if (!action || !action->select) {
            s->nodes[i] = pass.node - cache->nodes;
            fold_match(&f, pass.node, &cache->rests[s->nodes[i]]);
            action = fold_actions(&f, pass.node->action);
            continue;
        } else if (f.hash && !f.hash->select) {
            f.hash->select = action->select;
            f.hash->bucket = pass.bucket - action->select->buckets;
        } else {
            f.ok = false;
        }
        action = fold_actions(&f, pass.bucket->action);
    }
    s->action = action;
    s->stage = f.ok ? cache->rests[s->nodes[0]].stage : NULL;
    s->hashes = xmemdup(hashes, s->n_hashes * sizeof *hashes);
    s->is_simple = is_simple(s);
    return s;
}

static void
destroy(struct shortcut *s)
{
    if (s) {
        free(s->tunnel);
        free(s->hashes);
        free_cacheline(s);
    }
}

void
shortcut_table_destroy(struct shortcut_table *table)
{
    for (size_t i = 0; table && i < SHORTCUT_SLOTS; i++) {
        destroy(table->slots[i]);
    }
    free_cacheline(table);
}

/* Like shortcut_is_valid(), once the cache has been refreshed. */
bool
shortcut_revalidate(struct shortcut *s, const struct fastpath_cache *cache)
{
    for (size_t i = 0; i < s->n_passes; i++) {
        if (cache->retired_at[s->nodes[i]] > s->generation) {
            return false;
        }
    }
    s->generation = cache->generation;
    s->stamp += SHORTCUT_SLOTS;
    return true;
}

static uint64_t
identify(const struct fastpath_cache *cache,
         const struct shortcut_source *source)
{
    const struct shortcut_walk *walk = source->walk;
    uint64_t id = source->proto << 8 | source->looked_up;

    for (size_t i = 0; i < source->n_passes; i++) {
        id = conn_hash_mix(id ^ (uintptr_t) walk->passes[i].node,
                           cache->secret[8]);
    }
    for (size_t i = 0; i < source->n_cts; i++) {
        uint32_t entry = walk->entries[i];
        uint32_t traits = entry ? conn_at(source->all, entry)->traits + 1 : 0;

        id = conn_hash_mix(id ^ (traits << 8 | walk->states[i]),
                           cache->secret[8]);
    }
    return id;
}

/* Returns the slot of the shortcut for 'source', which this makes if need be.
 * Returns 0 if it can have none. */
uint16_t
shortcut_get(struct shortcut_table *table, const struct fastpath_cache *cache,
             const struct shortcut_source *source, uint32_t now)
{
    uint64_t id = identify(cache, source);
    size_t first = ROUND_DOWN(id % SHORTCUT_SLOTS, WAYS), vacant = 0;
    struct shortcut *s;

    for (size_t i = MAX(first, 1); i < first + WAYS; i++) {
        s = table->slots[i];
        if (s && !shortcut_is_valid(s, cache)) {
            destroy(s);
            s = table->slots[i] = NULL;
        }
        if (s && s->id == id) {
            s->used = now;
            return s->stage ? i : 0;
        } else if (!s || (!vacant && !s->n_packets
                          && now - s->used >= IDLE_TICKS)) {
            vacant = i;
        }
    }
    if (!vacant) {
        return 0;
    }

    destroy(table->slots[vacant]);
    table->slots[vacant] = s = compile(cache, source);
    s->id = id;
    s->stamp = random_uint32() * SHORTCUT_SLOTS + vacant;
    s->used = now;
    return s->stage ? vacant : 0;
}
