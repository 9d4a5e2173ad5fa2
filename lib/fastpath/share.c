/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/share.h"

#include "hash.h"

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
    return ALIGNED_CAST(struct shared *, (char *) object + size);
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

    object = xzalloc_cacheline(size + sizeof *shared);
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

/* Returns a shared copy of 'action', with its exit.  Frees any 'tail'. */
static const struct fastpath_action *
share_action(struct fastpath_cache *cache, struct fastpath_action *action,
             struct fastpath_tail *tail, uint8_t start)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_exit_id id = { .spec = action->exit_spec, .start = start };

    if (tail) {
        id.tail = share_and_free(cache, tail, fastpath_tail_size(tail));
        id.blocker = action->blocker;
        cache->n_tails++;
    }
    cache->n_stateful += action->ct.then || action->translates;
    if (action->verdict == FASTPATH_VERDICT_EXIT) {
        action->exit = fastpath_share(cache, &id, sizeof id,
                                      sizeof *action->exit);
    }
    return fastpath_share(cache, action, sizeof *action, sizeof *action);
}

/* 'n_cts' is the number of ct actions that came before 'actions'. */
static const struct fastpath_action *
action_ref(struct fastpath_cache *cache, const struct nlattr *actions,
           size_t len, bool tagged, struct fastpath_context *context,
           int n_cts)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    const struct fastpath_context before = *context;
    struct fastpath_ct ct = { .zone = 0 };
    struct fastpath_action action;
    struct fastpath_tail *tail;
    int blocker;

    fastpath_action_compile(actions, len, tagged, context, &action);
    if (action.verdict != FASTPATH_VERDICT_PUNT
        || (!n_cts && !fastpath_actions_allow_tail(actions, len))) {
        return share_action(cache, &action, NULL, before.start);
    }

    blocker = action.blocker;
    tail = fastpath_action_split(actions, len, &tagged, &before, &action);
    action.blocker = blocker;
    if (nl_attr_type(tail->actions) == OVS_ACTION_ATTR_CT
        && n_cts < FASTPATH_MAX_CTS && fastpath_ct_parse(tail->actions, &ct)) {
        struct fastpath_context after = tail->context;

        ct.first = !(after.flags & FASTPATH_TRACKED);
        after.flags |= FASTPATH_TRACKED | FASTPATH_AFTER_CT;
        ct.then = action_ref(cache, nl_attr_next(tail->actions),
                             tail->size - NLA_ALIGN(tail->actions->nla_len),
                             tagged, &after, n_cts + 1);
        if (ct.then->verdict == FASTPATH_VERDICT_RECIRC) {
            ct.next = fastpath_stage_ref(cache, &after);
        }
        action.ct = ct;
    }
    return share_action(cache, &action, tail, before.start);
}

/* Returns the compiled form of 'actions', for packets that arrive with
 * 'context'.  If that recirculates, updates 'context' for the next pass. */
const struct fastpath_action *
fastpath_action_ref(struct fastpath_cache *cache, const struct nlattr *actions,
                    size_t len, bool tagged, struct fastpath_context *context)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    return action_ref(cache, actions, len, tagged, context, 0);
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
const struct fastpath_action *
fastpath_escape_ref(struct fastpath_cache *cache,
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

    cache->n_stateful -= action->ct.then || action->translates;
    fastpath_stage_unref(cache, action->ct.next);
    fastpath_action_unref(cache, action->ct.then);
    if (action->exit) {
        const struct fastpath_tail *tail = action->exit->id.tail;

        if (tail) {
            fastpath_unshare(cache, tail, fastpath_tail_size(tail));
            cache->n_tails--;
        }
        fastpath_unshare(cache, action->exit, sizeof *action->exit);
    }
    fastpath_unshare(cache, action, sizeof *action);
}
