/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* What becomes of a packet whose compiled megaflow was not guessed, or is of
 * no use to it. */

#include <config.h>
#include "fastpath/walker.h"

/* Packets that look their megaflow up after one has found the wrong one in its
 * stage's slot.  That can cost a batch of searches, which this dilutes. */
#define DOUBT_PACKETS 4096

/* Ends the walk of 'walker' short of 'pass'.  Returns true for a miss. */
static bool
give_up(struct walk *w, struct walker *walker, int pass,
        enum fastpath_miss reason)
{
    if (reason == FASTPATH_MISS_NO_MEGAFLOW && w->entry->may_wait) {
        w->entry->cold[w->entry->n_cold++] = walker->packet;
    } else if (pass && !walker->action->choice && walker->next.stage->escape) {
        walker->action = walker->next.stage->escape;
        walker->n_passes = pass;
        return false;
    }
    fastpath_miss(w, walker, reason);
    return true;
}

/* Compiles the node for 'walker' in 'pass'. */
static uint32_t
learn_node(struct fastpath_cache *cache, struct walk *w,
           struct walker *walker, int pass)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_metadata md = walker_metadata(walker, w->stateful);
    struct fastpath_context context = w->entry->context;
    struct fastpath_stage *stage;
    uint32_t index;

    if (pass) {
        return fastpath_cache_learn(cache, walker->next.stage, &walker->key,
                                    md);
    }

    /* A stage where packets resume lasts only as long as its nodes. */
    context.ipv6 = walker->frame.ipv6;
    stage = fastpath_stage_ref(cache, &context);
    index = fastpath_cache_learn(cache, stage, &walker->key, md);
    if (index != FASTPATH_NO_NODE) {
        w->entry->stages[context.ipv6] = stage;
    }
    fastpath_stage_unref(cache, stage);
    return index;
}

static bool
translates(const struct fastpath_action *action)
{
    bool any = action->translates;

    for (size_t i = 0; action->choice && i < action->choice->n_ways; i++) {
        any |= action->choice->ways[i].action->translates;
    }
    return any;
}

/* Finds or compiles the node for 'walker' in 'pass', after a wrong guess.  On
 * failure, ends its walk and returns null. */
const struct fastpath_node *
fastpath_resolve(struct walk *w, struct walker *walker, int pass)
{
    struct fastpath_stage *stage
        = pass ? walker->next.stage : w->entry->stages[walker->frame.ipv6];
    struct fastpath_cache *cache = w->fp->cache;
    uint32_t index;

    stage->doubt = DOUBT_PACKETS;
    index = fastpath_stage_search(cache, stage, &walker->key,
                                  walker_metadata(walker, w->stateful));
    if (index == FASTPATH_NO_NODE) {
        if (fastpath_cache_is_full(cache)) {
            cache->wants_room = true;
            give_up(w, walker, pass, FASTPATH_MISS_FULL);
            return NULL;
        } else if (ovs_mutex_trylock(&cache->pmd->flow_mutex)) {
            give_up(w, walker, pass, FASTPATH_MISS_BUSY);
            return NULL;
        }
        index = learn_node(cache, w, walker, pass);
        ovs_mutex_unlock(&cache->pmd->flow_mutex);

        if (index == FASTPATH_NO_NODE) {
            give_up(w, walker, pass, FASTPATH_MISS_NO_MEGAFLOW);
            return NULL;
        } else if (cache->nodes[index].action->verdict
                   != FASTPATH_VERDICT_PUNT) {
            w->entry->learned = true;
        }
    }

    /* The next batch will have the loop that this node needs. */
    if (!w->stateful && translates(cache->nodes[index].action)) {
        give_up(w, walker, pass, FASTPATH_MISS_NO_MEGAFLOW);
        return NULL;
    }
    return &cache->nodes[index];
}

/* Ends the walk of 'walker', which cannot take 'action' in 'pass'. */
void
fastpath_refuse(struct walk *w, struct walker *walker, int pass,
                const struct fastpath_action *action)
{
    bool punt = action->verdict == FASTPATH_VERDICT_PUNT;
    int blocker = punt ? action->blocker : OVS_ACTION_ATTR_SET_MASKED;

    if (!punt && walker->frame.ip_len > action->max_ip_len) {
        give_up(w, walker, pass, FASTPATH_MISS_TOO_LONG);
    } else if (give_up(w, walker, pass, FASTPATH_MISS_ACTION)) {
        spillway_counter_add(&w->fp->stats.blockers[blocker], 1);
        w->entry->last_blocker = blocker;
    }
}
