/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/batch/miss.h"

#include "fastpath/compile/cache.h"
#include "fastpath/compile/share.h"
#include "fastpath/compile/stage.h"

/* Packets that look their megaflow up after one has found the wrong one in its
 * stage's slot.  That can cost a batch of searches, which this dilutes. */
#define DOUBT_PACKETS 4096

void
fastpath_count_misses(const struct pipeline *p, enum fastpath_miss reason,
                      size_t n)
{
    struct fastpath_stats *stats = &p->fp->stats;

    spillway_counter_add(p->entry->context.start
                         ? &stats->resume_misses[reason]
                         : &stats->misses[reason], n);
}

void
fastpath_miss(struct pipeline *p, const struct packet_ctx *ctx,
              enum fastpath_miss reason)
{
    p->misses |= ctx_bit(p, ctx);
    fastpath_count_misses(p, reason, 1);
    if (reason != FASTPATH_MISS_ORDER) {
        p->entry->last_miss = reason;
    }
}

/* Like fastpath_miss(), for a packet that has no key. */
void
fastpath_miss_unparsed(struct pipeline *p, const struct packet_ctx *ctx,
                       enum fastpath_miss reason)
{
    *(reason == FASTPATH_MISS_PROTOCOL ? &p->flowless : &p->unparsed)
        |= ctx_bit(p, ctx);
    fastpath_miss(p, ctx, reason);
}

/* Leaves in the families only the packets that are to be finished. */
void
fastpath_forget_misses(struct pipeline *p)
{
    for (size_t i = 0; i < ARRAY_SIZE(p->families); i++) {
        struct packet_list *family = &p->families[i];
        size_t n_hits = 0;

        FOR_EACH_CTX (ctx, family) {
            if (!((p->misses | p->put_off) & ctx_bit(p, ctx))) {
                family->at[n_hits++] = ctx;
            } else if (p->tracker) {
                struct shortcut *s = ctx->tracking->total.shortcut;

                ctx_uncount(p, ctx,
                            s ? s->counted : ctx->tracking->total.counted);
                if (s) {
                    s->n_packets--;
                    s->n_bytes -= ctx->frame.untagged_size;
                }
            }
        }
        family->n = n_hits;
    }
}

/* Ends the walk of 'ctx' short of 'pass'.  Returns true for a miss. */
static bool
give_up(struct pipeline *p, struct packet_ctx *ctx, int pass,
        enum fastpath_miss reason)
{
    if (reason == FASTPATH_MISS_NO_MEGAFLOW && p->entry->may_wait
        && !(p->changed & ctx_bit(p, ctx))) {
        p->entry->cold[p->entry->n_cold++] = ctx->packet;
    } else if (pass && !ctx->action->select && ctx->next.stage->escape) {
        ctx->action = ctx->next.stage->escape;
        ctx->n_passes = pass;
        return false;
    }
    fastpath_miss(p, ctx, reason);
    return true;
}

/* Compiles the node for 'ctx' in 'pass'. */
static uint32_t
learn_node(struct fastpath_cache *cache, struct pipeline *p,
           struct packet_ctx *ctx, int pass)
    OVS_REQUIRES(cache->pmd->flow_mutex)
{
    struct fastpath_metadata md = ctx_metadata(ctx, p->guarded);
    struct fastpath_context context = p->entry->context;
    struct fastpath_stage *stage;
    uint32_t index;

    if (pass) {
        return fastpath_cache_learn(cache, ctx->next.stage, &ctx->key,
                                    md);
    }

    /* A stage where packets resume lasts only as long as its nodes. */
    context.ipv6 = ctx->frame.ipv6;
    stage = fastpath_stage_ref(cache, &context);
    index = fastpath_cache_learn(cache, stage, &ctx->key, md);
    if (index != FASTPATH_NO_NODE) {
        p->entry->stages[context.ipv6] = stage;
    }
    fastpath_stage_unref(cache, stage);
    return index;
}

/* Finds or compiles the node for 'ctx' in 'pass', after a wrong guess.  On
 * failure, ends its walk and returns null. */
const struct fastpath_node *
fastpath_resolve(struct pipeline *p, struct packet_ctx *ctx, int pass)
{
    struct fastpath_stage *stage
        = pass ? ctx->next.stage : p->entry->stages[ctx->frame.ipv6];
    struct fastpath_cache *cache = p->fp->cache;
    uint32_t index;

    stage->doubt = DOUBT_PACKETS;
    index = fastpath_stage_search(cache, stage, &ctx->key,
                                  ctx_metadata(ctx, p->guarded));
    if (index == FASTPATH_NO_NODE) {
        if (fastpath_cache_is_full(cache)) {
            cache->wants_room = true;
            give_up(p, ctx, pass, FASTPATH_MISS_FULL);
            return NULL;
        } else if (ovs_mutex_trylock(&cache->pmd->flow_mutex)) {
            give_up(p, ctx, pass, FASTPATH_MISS_BUSY);
            return NULL;
        }
        index = learn_node(cache, p, ctx, pass);
        ovs_mutex_unlock(&cache->pmd->flow_mutex);

        if (index == FASTPATH_NO_NODE) {
            give_up(p, ctx, pass, FASTPATH_MISS_NO_MEGAFLOW);
            return NULL;
        } else if (cache->nodes[index].action->verdict
                   != FASTPATH_VERDICT_PUNT) {
            p->entry->learned = true;
        }
    }

    /* The port's next batch will be stateful, as this node needs. */
    if (!p->stateful
        && cache->nodes[index].action->needs & 1u << FASTPATH_NEEDS_NAT) {
        give_up(p, ctx, pass, FASTPATH_MISS_NO_MEGAFLOW);
        return NULL;
    }
    return &cache->nodes[index];
}

/* Ends the walk of 'ctx', which cannot take 'action' in 'pass'. */
void
fastpath_refuse(struct pipeline *p, struct packet_ctx *ctx, int pass,
                const struct fastpath_action *action)
{
    bool punt = action->verdict == FASTPATH_VERDICT_PUNT;
    int blocker = punt ? action->blocker : OVS_ACTION_ATTR_SET_MASKED;

    if (!punt && ctx->frame.ip_len > action->max_ip_len) {
        give_up(p, ctx, pass, FASTPATH_MISS_TOO_LONG);
    } else if (give_up(p, ctx, pass, FASTPATH_MISS_ACTION)) {
        spillway_counter_add(&p->fp->stats.blockers[blocker], 1);
        p->entry->last_blocker = blocker;
    }
}
