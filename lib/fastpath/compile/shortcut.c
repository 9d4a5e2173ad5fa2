/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/compile/shortcut.h"

#include "conntrack/track.h"
#include "fastpath/compile/dp-hash.h"

/* The slots that an id can have.  A shortcut in use keeps its own, so with
 * more walks than fit, the rest go pass by pass and nothing thrashes. */
#define WAYS 4
#define IDLE_TICKS (1000 / CONN_TICK_MS)

#define MAX_OPS (2 * FASTPATH_MAX_CTS + SPILLWAY_MAX_PASSES)

struct folder {
    const struct shortcut_source *source;
    struct shortcut *s;
    struct shortcut_op *find, *translate, *hash;    /* The latest of each. */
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

static struct shortcut_op *
add_op(struct folder *f, enum shortcut_op_type type)
{
    struct shortcut_op *op = &f->s->ops[f->s->n_ops++];

    op->type = type;
    op->n_cts = f->s->n_cts;
    return op;
}

static void
fold_guard(struct folder *f, const struct fastpath_guard *guard)
{
    struct shortcut_op *op = f->find;
    struct shortcut *s = f->s;

    if (op) {
        REQUIRE(f, op->find.mask.mark, op->find.value.mark,
                ((union conn_fields) { .words = { guard->mask } }).mark,
                ((union conn_fields) { .words = { guard->value } }).mark);
    }
    for (size_t i = 0; i < guard->n_words; i++) {
        const struct fastpath_guard_word *w = &guard->words[i];

        if (i >= guard->n_ct_words) {
            s->tunnel = fastpath_guard_add_word(s->tunnel, w);
        } else if (op) {
            REQUIRE(f, op->find.mask.words[w->offset / 8],
                    op->find.value.words[w->offset / 8], w->mask, w->value);
            op->is_wide = true;
        }
    }
}

/* What has been rewritten by now is the same for every packet. */
static void
fold_match(struct folder *f, const struct fastpath_node *node,
           const struct fastpath_node_rest *rest)
{
    struct shortcut_op *op = f->translate;
    union fastpath_fields bits = node->mask->f;
    struct shortcut *s = f->s;

    if (f->hash) {
        REQUIRE(f, f->hash->hash.mask, f->hash->hash.value, bits.dp_hash,
                node->value.dp_hash);
        bits.dp_hash = 0;
    }
    if (op) {
        fastpath_u32x4 tuple = (bits.halves[1]
                                & shortcut_tuple_bits(f->source->ipv6));

        REQUIRE(f, op->translate.mask.key, op->translate.value.key, tuple,
                node->value.halves[1]);
        bits.halves[1] ^= tuple;
    }
    if (f->source->ipv6) {
        require(f, op ? (void *) &op->translate.mask.a6 : &s->mask6,
                op ? (void *) &op->translate.value.a6 : &s->value6,
                &node->mask->a6, &rest->value, sizeof rest->value);
    }
    bits.v &= s->keep.v;
    REQUIRE(f, s->mask, s->value, bits, node->value);
    if (rest->guard) {
        fold_guard(f, rest->guard);
    }
}

static void
add_find(struct folder *f, uint16_t zone, uint32_t entry, uint8_t state)
{
    const struct shortcut_source *source = f->source;
    struct shortcut_op *op;

    f->find = op = add_op(f, entry ? SHORTCUT_FIND : SHORTCUT_FIND_NONE);
    op->find.head[0] = conn_key_head(zone, source->proto, source->ipv6);
    op->same_as = -1;
    if (entry) {
        op->signature = shortcut_signature(conn_at(source->all, entry), entry,
                                           state & CS_ESTABLISHED);
        for (int i = 0; i < op->n_cts; i++) {
            if (f->s->counted & 1u << i && source->walk->entries[i] == entry) {
                op->same_as = i;
            }
        }
        f->s->counted |= 1u << op->n_cts;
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
        add_find(f, action->zone, entry, state);
    } else {
        old = walk->states[s->n_cts - 1];
    }
    f->ok &= (entry ? !(action->force && conn_entry_is_reply(entry))
                    : !action->commit);

    if (entry) {
        union conn_fields *mask = &f->find->find.mask;
        union conn_fields *value = &f->find->find.value;
        uint32_t mark_bits = action->mark_mask | action->mark;
        ovs_u128 label_bits = action->label_mask;

        label_bits.u64.lo |= action->label.u64.lo;
        label_bits.u64.hi |= action->label.u64.hi;
        REQUIRE(f, mask->mark, value->mark, mark_bits, action->mark);
        REQUIRE(f, mask->label, value->label, label_bits, action->label);
        f->find->is_wide |= action->sets_label;
    }
    s->states[s->n_cts++] = state;

    if (state & ~old & CONN_STATE_NAT
        && conn_at(f->source->all, entry)->traits & CONN_REWRITES) {
        f->translate = add_op(f, SHORTCUT_TRANSLATE);
        s->translates = true;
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
        struct shortcut_op *op = f->hash = add_op(f, SHORTCUT_HASH);

        op->hash.alg = action->hash_alg;
        op->hash.basis = action->hash_basis;
        op->hash.keep = s->keep;
        op->hash.set = s->set;
        f->ok &= !(s->translates && fastpath_hash_reads_rss(op->hash.alg,
                                                            op->hash.basis));
    }
    return action;
}

static struct shortcut *
compile(const struct fastpath_cache *cache,
        const struct shortcut_source *source)
{
    struct {
        struct shortcut s;
        struct shortcut_op ops[MAX_OPS];
    } draft;
    struct folder f = { .source = source, .s = &draft.s, .ok = true };
    const struct fastpath_action *action = NULL;
    struct shortcut *s = &draft.s;
    size_t size;

    memset(&draft, 0, sizeof draft);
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
        } else if (f.hash && !f.hash->hash.select) {
            f.hash->hash.select = action->select;
            f.hash->hash.bucket = pass.bucket - action->select->buckets;
        } else {
            f.ok = false;
        }
        action = fold_actions(&f, pass.bucket->action);
    }
    s->action = action;
    s->stage = f.ok ? cache->rests[s->nodes[0]].stage : NULL;

    size = sizeof *s + (f.ok ? s->n_ops : 0) * sizeof *s->ops;
    return memcpy(xmalloc_cacheline(size), &draft, size);
}

static void
destroy(struct shortcut *s)
{
    if (s) {
        free(s->tunnel);
        free_cacheline(s);
    }
}

void
shortcut_table_destroy(struct shortcut_table *table)
{
    for (size_t i = 0; table && i < SHORTCUT_SLOTS; i++) {
        destroy(table->slots[i]);
    }
    free(table);
}

/* Returns true if none of the nodes of 's' has been retired.  Call this when
 * its generation is not that of 'cache'. */
bool
shortcut_revalidate(struct shortcut *s, const struct fastpath_cache *cache)
{
    for (size_t i = 0; i < s->n_passes; i++) {
        if (cache->retired_at[s->nodes[i]] > s->generation) {
            return false;
        }
    }
    s->generation = cache->generation;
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
        if (s && s->generation != cache->generation
            && !shortcut_revalidate(s, cache)) {
            destroy(s);
            s = table->slots[i] = NULL;
        }
        if (s && s->id == id) {
            s->used = now;
            return s->stage ? i : 0;
        } else if (!s || (!vacant && now - s->used >= IDLE_TICKS)) {
            vacant = i;
        }
    }
    if (!vacant) {
        return 0;
    }

    destroy(table->slots[vacant]);
    table->slots[vacant] = s = compile(cache, source);
    s->id = id;
    s->used = now;
    return s->stage ? vacant : 0;
}
