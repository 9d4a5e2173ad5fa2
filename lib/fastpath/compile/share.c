/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/compile/share.h"

#include "fastpath/compile/tail.h"
#include "hash.h"

/* In one megaflow.  Each has a tail of all that follows it. */
#define MAX_STEPS 16

/* Follows an object that is identified by its first 'id_size' bytes.  The
 * object comes first so that it starts a cache line. */
struct shared {
    struct hmap_node node;
    void *object;
    uint32_t id_size;
    uint32_t n_refs;
};

static struct shared *
shared_from_object(const void *object, size_t size)
{
    return ALIGNED_CAST(struct shared *, (char *) object + ROUND_UP(size, 8));
}

/* Returns a reference on the 'size'-byte object that starts with the 'id_size'
 * bytes in 'id'.  In a new object the remaining bytes are zero. */
void *
fastpath_share(struct fastpath_cache *cache, const void *id, size_t id_size,
               size_t size)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    uint32_t hash = hash_bytes(id, id_size, 0);
    struct shared *shared;
    void *object;

    HMAP_FOR_EACH_WITH_HASH (shared, node, hash, &cache->shared) {
        if (shared->id_size == id_size
            && shared == shared_from_object(shared->object, size)
            && !memcmp(shared->object, id, id_size)) {
            shared->n_refs++;
            return shared->object;
        }
    }

    object = xzalloc_cacheline(ROUND_UP(size, 8) + sizeof *shared);
    memcpy(object, id, id_size);
    shared = shared_from_object(object, size);
    shared->object = object;
    shared->id_size = id_size;
    shared->n_refs = 1;
    hmap_insert(&cache->shared, &shared->node, hash);
    cache->n_bytes += size + sizeof *shared;
    return object;
}

void
fastpath_unshare(struct fastpath_cache *cache, const void *object, size_t size)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct shared *shared = shared_from_object(object, size);

    if (!--shared->n_refs) {
        hmap_remove(&cache->shared, &shared->node);
        cache->n_bytes -= size + sizeof *shared;
        free_cacheline(shared->object);
    }
}

/* Returns a shared copy of the 'size' bytes in 'object', which it frees. */
static void *
share_and_free(struct fastpath_cache *cache, void *object, size_t size)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    void *copy = fastpath_share(cache, object, size, size);

    free(object);
    return copy;
}

/* Returns a shared copy of 'guard', which it frees.  'guard' may be null. */
const struct fastpath_guard *
fastpath_guard_ref(struct fastpath_cache *cache, struct fastpath_guard *guard)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    if (guard) {
        size_t size = fastpath_guard_size(guard);

        guard->shape = share_and_free(cache, fastpath_guard_shape(guard),
                                      size);
        guard = share_and_free(cache, guard, size);
    }
    return guard;
}

void
fastpath_guard_unref(struct fastpath_cache *cache,
                     const struct fastpath_guard *guard)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    if (guard) {
        fastpath_unshare(cache, guard->shape, fastpath_guard_size(guard));
        fastpath_unshare(cache, guard, fastpath_guard_size(guard));
    }
}

static const struct fastpath_tail *
tail_ref(struct fastpath_cache *cache, struct fastpath_tail *tail)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    return share_and_free(cache, tail, fastpath_tail_size(tail));
}

static void
tail_unref(struct fastpath_cache *cache, const struct fastpath_tail *tail)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    if (tail) {
        fastpath_unshare(cache, tail, fastpath_tail_size(tail));
    }
}

/* Fills in what 'action' says of itself and all that follows it. */
static void
summarize(struct fastpath_action *action)
{
    const struct fastpath_select *select = action->select;
    const struct fastpath_action *then = action->then;
    uint16_t length = action->max_ip_len;

    action->needs = ((then || action->translates) << FASTPATH_NEEDS_STATE
                     | (then && action->step != FASTPATH_STEP_CT)
                       << FASTPATH_NEEDS_SIDE_ACTIONS
                     | action->hands_off << FASTPATH_NEEDS_ORDER
                     | action->translates << FASTPATH_NEEDS_NAT
                     | (then ? then->needs : 0));
    for (size_t i = 0; select && i < select->n_buckets; i++) {
        const struct fastpath_action *bucket = select->buckets[i].action;

        action->needs |= bucket->needs;
        length = bucket->select ? 0 : MIN(length, bucket->route_ip_len);
    }
    action->route_ip_len = (action->verdict == FASTPATH_VERDICT_RECIRC
                            || action->needs ? 0 : length);
}

/* Returns a shared copy of 'action', with its exit.  Frees any 'tail'. */
static const struct fastpath_action *
share_action(struct fastpath_cache *cache, struct fastpath_action *action,
             struct fastpath_tail *tail, uint8_t start)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_exit_id id = { .spec = action->exit_spec, .start = start };

    if (!tail) {
        id.traits = (id.spec.type == OVS_ACTION_ATTR_LB_OUTPUT
                     ? FASTPATH_EXIT_RSS : 0);
    } else if (fastpath_tail_is_tunnel(tail)) {
        id.tunnel = tail_ref(cache, tail);
        id.traits = fastpath_tunnel_traits(id.tunnel);
    } else {
        /* A connection can change tails, so holding one could reorder it. */
        id.traits = (FASTPATH_EXIT_RSS | FASTPATH_EXIT_PARSED
                     | FASTPATH_EXIT_URGENT);
        id.tail = tail_ref(cache, tail);
        id.blocker = action->blocker;
        action->hands_off = true;
    }
    if (action->verdict == FASTPATH_VERDICT_EXIT) {
        action->exit = fastpath_share(cache, &id, sizeof id,
                                      sizeof *action->exit);
    }
    summarize(action);
    return fastpath_share(cache, action, sizeof *action, sizeof *action);
}

/* If 'tail' starts with a step, describes that in 'action', updates 'after'
 * for what follows it, and returns true. */
static bool
compile_step(struct fastpath_cache *cache, const struct fastpath_tail *tail,
             struct fastpath_action *action, struct fastpath_context *after)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    const struct nlattr *a = tail->actions;
    struct fastpath_tail *copy;

    if (!tail->size) {
        return false;
    } else if (nl_attr_type(a) == OVS_ACTION_ATTR_CT) {
        if (!conn_action_parse(a, &action->ct)) {
            memset(&action->ct, 0, sizeof action->ct);
            return false;
        }
        action->step = FASTPATH_STEP_CT;
        action->is_first_ct = !(after->flags & FASTPATH_TRACKED);
        after->flags |= FASTPATH_TRACKED | FASTPATH_AFTER_CT;
    } else if (nl_attr_type(a) == OVS_ACTION_ATTR_METER) {
        action->step = FASTPATH_STEP_METER;
        action->meter_id = nl_attr_get_u32(a);
    } else if ((copy = fastpath_copy_compile(tail, &action->copy))) {
        action->step = FASTPATH_STEP_COPY;
        action->copy.tail = tail_ref(cache, copy);
    }
    return action->step != FASTPATH_STEP_NONE;
}

/* Finds what a select action's buckets have been compiled to, so that a route
 * with known next hops costs the same however many they are. */
struct fastpath_select_entry {
    struct select_id {
        ovs_u128 digest;
        struct fastpath_context context;
        uint32_t tagged;
    } id;
    struct fastpath_select *select;
};

static size_t
select_size(size_t n_buckets)
{
    return (sizeof(struct fastpath_select)
            + n_buckets * sizeof(struct fastpath_bucket));
}

static struct fastpath_select *
select_create(struct fastpath_cache *cache,
              const struct select_buckets *source, bool tagged,
              const struct fastpath_context *context)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    static const atomic_uint8_t none_dead[SELECT_MAX_BUCKETS];

    size_t size = select_size(source->n_buckets);
    struct fastpath_select *select = xzalloc_cacheline(size);
    const struct nexthop_group *nhg;

    select->nhg = nhg = nexthop_group_ref(nexthop_group_find(source->nhg));
    select->dead = nhg ? nhg->dead : none_dead;
    if (nhg && nhg->slots) {
        select->slots = nhg->slots;
        select->slot_mask = NEXTHOP_GROUP_SLOTS - 1;
    } else {
        select->slots = fastpath_share(cache, source->slots, source->n_slots,
                                       SELECT_N_SLOTS);
        select->slot_mask = source->n_slots - 1;
    }
    select->n_buckets = source->n_buckets;
    select->tagged = tagged;
    for (size_t i = 0; i < select->n_buckets; i++) {
        const struct nlattr *list = source->lists[i];
        union fastpath_next next;

        select->buckets[i].action = fastpath_action_ref(
            cache, nl_attr_get(list), nl_attr_get_size(list), tagged, context,
            &next);
        select->buckets[i].next = next.stage;
    }
    cache->n_bytes += size;
    return select;
}

static const struct fastpath_select *
select_ref(struct fastpath_cache *cache, const struct select_buckets *source,
           bool tagged, const struct fastpath_context *context)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    const struct select_id id = { source->digest, *context, tagged };
    struct fastpath_select_entry *entry;

    entry = fastpath_share(cache, &id, sizeof id, sizeof *entry);
    if (!entry->select) {
        entry->select = select_create(cache, source, tagged, context);
        entry->select->entry = entry;
    }
    return entry->select;
}

static void
select_unref(struct fastpath_cache *cache,
             const struct fastpath_select_entry *entry)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_select *select = entry->select;

    if (shared_from_object(entry, sizeof *entry)->n_refs == 1) {
        for (size_t i = 0; i < select->n_buckets; i++) {
            fastpath_stage_unref(cache, select->buckets[i].next);
            fastpath_action_unref(cache, select->buckets[i].action);
        }
        if (!select->nhg || !select->nhg->slots) {
            fastpath_unshare(cache, select->slots, SELECT_N_SLOTS);
        }
        nexthop_group_unref(select->nhg);
        cache->n_bytes -= select_size(select->n_buckets);
        free_cacheline(select);
    }
    fastpath_unshare(cache, entry, sizeof *entry);
}

/* 'n_steps' is the number of steps that came before 'actions'. */
static const struct fastpath_action *
action_ref(struct fastpath_cache *cache, const struct nlattr *actions,
           size_t len, bool tagged, const struct fastpath_context *before,
           int n_steps, union fastpath_next *next)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_context after = *before;
    struct select_action *select;
    struct fastpath_action action;
    const struct nlattr *source;
    struct fastpath_tail *tail;
    int blocker;

    source = fastpath_action_compile(actions, len, tagged, &after, &action);
    next->stage = (action.verdict == FASTPATH_VERDICT_RECIRC
                   ? fastpath_stage_ref(cache, &after) : NULL);
    if (source) {
        select = select_action_find(source);
        tagged = action.keep.vlan_tci ? tagged : action.set.vlan_tci != 0;
        action.select = select_ref(cache, select->buckets, tagged, &after);
        next->stats = select_action_stats(select, cache->pmd);
    }
    if (action.verdict != FASTPATH_VERDICT_PUNT
        || (!n_steps && !fastpath_actions_allow_tail(actions, len))) {
        return share_action(cache, &action, NULL, before->start);
    }

    blocker = action.blocker;
    tail = fastpath_action_split(actions, len, &tagged, before, &action);
    action.blocker = blocker;
    after = tail->context;
    if (n_steps < MAX_STEPS && compile_step(cache, tail, &action, &after)) {
        action.then = action_ref(
            cache, nl_attr_next(tail->actions),
            tail->size - NLA_ALIGN(tail->actions->nla_len), tagged, &after,
            n_steps + 1, &action.next);
    }
    return share_action(cache, &action, tail, before->start);
}

/* Returns the compiled form of 'actions', for packets that arrive with
 * 'context', and stores in '*next' where that leads, or null.  The caller must
 * release both. */
const struct fastpath_action *
fastpath_action_ref(struct fastpath_cache *cache, const struct nlattr *actions,
                    size_t len, bool tagged,
                    const struct fastpath_context *context,
                    union fastpath_next *next)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    return action_ref(cache, actions, len, tagged, context, 0, next);
}

/* Releases the 'next' that came with 'action'. */
void
fastpath_next_unref(struct fastpath_cache *cache,
                    const struct fastpath_action *action,
                    union fastpath_next next)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    if (action->verdict == FASTPATH_VERDICT_RECIRC) {
        fastpath_stage_unref(cache, next.stage);
    }
}

const struct fastpath_action *
fastpath_punt_ref(struct fastpath_cache *cache, int blocker)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_action action;

    fastpath_action_block(&action, blocker);
    return share_action(cache, &action, NULL, 0);
}

/* Returns an action that has stock recirculate a packet into 'context'. */
static const struct fastpath_action *
escape_ref(struct fastpath_cache *cache,
           const struct fastpath_context *context)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    const struct {
        struct nlattr header;
        uint32_t id;
    } recirc = { { sizeof recirc, OVS_ACTION_ATTR_RECIRC },
                 context->recirc_id };
    struct fastpath_action action;
    struct fastpath_tail *tail;
    bool tagged = false;

    tail = fastpath_action_split(&recirc.header, sizeof recirc, &tagged,
                                 context, &action);
    tail->context.depth--;
    action.blocker = OVS_ACTION_ATTR_RECIRC;
    return share_action(cache, &action, tail, context->start);
}

void
fastpath_action_unref(struct fastpath_cache *cache,
                      const struct fastpath_action *action)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    if (!action) {
        return;
    }

    if (action->then) {
        fastpath_next_unref(cache, action->then, action->next);
        fastpath_action_unref(cache, action->then);
    }
    if (action->select) {
        select_unref(cache, action->select->entry);
    }
    if (action->step == FASTPATH_STEP_COPY) {
        tail_unref(cache, action->copy.tail);
    }
    if (action->exit) {
        tail_unref(cache, action->exit->id.tail);
        tail_unref(cache, action->exit->id.tunnel);
        fastpath_unshare(cache, action->exit, sizeof *action->exit);
    }
    fastpath_unshare(cache, action, sizeof *action);
}

static uint32_t
hash_context(const struct fastpath_context *c)
{
    return hash_3words(odp_to_u32(c->in_port), c->recirc_id,
                       c->skb_priority * 31 + c->pkt_mark);
}

/* Returns the stage for 'context', or else the cache's 'no_stage'. */
struct fastpath_stage *
fastpath_stage_find(const struct fastpath_cache *cache,
                    const struct fastpath_context *context)
{
    struct fastpath_stage *stage;

    HMAP_FOR_EACH_WITH_HASH (stage, hmap_node, hash_context(context),
                             &cache->stages) {
        if (!memcmp(&stage->context, context, sizeof *context)) {
            return stage;
        }
    }
    return cache->no_stage;
}

struct fastpath_stage *
fastpath_stage_ref(struct fastpath_cache *cache,
                   const struct fastpath_context *context)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_stage *stage = fastpath_stage_find(cache, context);
    struct fastpath_needs_id id = { context->in_port, context->start };

    if (stage != cache->no_stage) {
        stage->n_refs++;
        return stage;
    }

    stage = xzalloc_cacheline(sizeof *stage);
    stage->slots = stage->inline_slots;
    stage->needs = fastpath_share(cache, &id, sizeof id, sizeof *stage->needs);
    stage->n_refs = 1;
    stage->context = *context;
    if (context->flags & FASTPATH_AFTER_CT) {
        stage->escape = escape_ref(cache, context);
    }
    hmap_insert(&cache->stages, &stage->hmap_node, hash_context(context));
    cache->n_bytes += sizeof *stage;
    return stage;
}

void
fastpath_stage_unref(struct fastpath_cache *cache,
                     struct fastpath_stage *stage)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    if (stage && !--stage->n_refs) {
        fastpath_action_unref(cache, stage->escape);
        fastpath_unshare(cache, stage->needs, sizeof *stage->needs);
        hmap_remove(&cache->stages, &stage->hmap_node);
        cache->n_bytes -= sizeof *stage;
        free(stage->tables);
        free_cacheline(stage);
    }
}
