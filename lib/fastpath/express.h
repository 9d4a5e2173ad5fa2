/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_EXPRESS_H
#define FASTPATH_EXPRESS_H 1

/* Batches that are only routed.
 *
 * Once its node is known, such a packet is sure to leave, whichever way it
 * takes.  So the rest of its walk can wait for the last step, and share one
 * loop with the counting and the rewriting.  This is a header so that it is
 * compiled for each vector unit. */

#include "fastpath/hashing.h"

/* If the guesses for 'list' are right, and are all sure to lead out by one
 * hash or none, notes that in 'p' and returns true. */
static inline ALWAYS_INLINE bool
express_check(struct pipeline *p, const struct packet_list *list, bool ipv6,
              enum fastpath_isa isa)
{
    const struct fastpath_cache *cache = p->fp->cache;
    const struct fastpath_action *hasher = NULL;
    fastpath_u32x8 diff = { 0 };
    uint32_t longest = 0, sure = UINT16_MAX;
    uint64_t all = UINT64_MAX, any = 0;

    FOR_EACH_CTX (ctx, list) {
        const struct fastpath_node *node = ctx->node;
        const struct fastpath_action *action = node->action;

        fastpath_node_compare(cache, node, &ctx->key, ipv6, &diff);
        OVS_PREFETCH_WRITE(node->stats);
        OVS_PREFETCH_WRITE(node->next.stats);
        longest = MAX(longest, ctx->frame.ip_len);

        /* Without a branch, which would follow the order of the routes. */
        sure = MIN(sure, action->sure_ip_len);
        hasher = action->select ? action : hasher;
        all &= action->select ? hash_of(action) : UINT64_MAX;
        any |= action->select ? hash_of(action) : 0;
    }
    if (!fastpath_is_zero(&diff, isa) || longest > sure
        || (hasher && all != any)) {
        return false;
    }
    p->express[ipv6] = (struct express) { true, NULL, hasher };
    return true;
}

/* Like express_check(), for packet contexts that are all known to match 'node'
 * and to be at most 'longest'. */
static inline ALWAYS_INLINE bool
express_check_train(struct pipeline *p, const struct fastpath_node *node,
                    uint16_t longest, bool ipv6)
{
    const struct fastpath_action *action = node->action;

    if (longest > action->sure_ip_len) {
        return false;
    }
    p->express[ipv6] = (struct express) { true, node,
                                          action->select ? action : NULL };
    return true;
}

/* Stores in '*hashes' the hash of each of 'list', if any needs it.  No
 * action of theirs changes what a hash reads. */
static inline ALWAYS_INLINE void
express_hash(struct packet_list *list, const struct fastpath_action *hasher,
             bool ipv6, union words *hashes)
{
    if (hasher && fastpath_hash_has_vector(hasher->hash_alg)) {
        hash_alike(list, hasher, ipv6, hashes);
    } else if (hasher) {
        for (size_t i = 0; i < list->n; i++) {
            const struct packet_ctx *ctx = list->at[i];

            hashes->words[i] = fastpath_hash(ctx->packet, &ctx->key,
                                             &ctx->frame, ipv6,
                                             hasher->hash_alg,
                                             hasher->hash_basis);
        }
    }
}

/* Takes 'list' through their actions, credits and rewrites them, and adds
 * each to its exit.  They have the node 'train', unless that is null.  If
 * 'verifies', also notes their credits as the other passes would have.
 *
 * A load may have to wait until the addresses of all earlier stores are known.
 * So the first loop follows the pointers, and stores only to known places. */
static inline ALWAYS_INLINE void
express_finish(struct pipeline *p, struct packet_list *list,
               const struct fastpath_node *train, bool ipv6, bool verifies)
{
    long long int now = p->fp->pmd->ctx.now / 1000;
    struct flow_stats spare = { .id = 0 };
    struct {
        struct flow_stats *stats, *bucket_stats;
        struct fastpath_exit *exit;
        uint32_t bucket_size;
    } stops[FASTPATH_BURST];
    uint32_t n_buckets = 0, n_bytes = 0;
    size_t n = list->n;
    struct fastpath_node copy;
    ovs_be16 all_flags = 0;
    union words hashes;

    express_hash(list, p->express[ipv6].hasher, ipv6, &hashes);
    if (train) {
        copy = *train;
    }
    for (size_t i = 0; i < n; i++) {
        struct packet_ctx *ctx = list->at[i];
        const struct fastpath_node *node = train ? &copy : ctx->node;
        const struct fastpath_action *action = node->action;
        const struct fastpath_select *select = action->select;
        uint32_t size = ctx->frame.untagged_size;
        union fastpath_fields f = ctx->key.f;

        if (train) {
            n_bytes += size;
            all_flags |= ctx->key.f.tcp_flags;
        } else {
            stops[i].stats = node->stats;
        }
        fastpath_action_apply(action, &f);
        if (OVS_LIKELY(select)) {
            /* Where a node has a choice there is a hasher, and so a hash.
             * NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage) */
            size_t bucket = fastpath_select_pick(select, hashes.words[i]);

            stops[i].bucket_stats = &node->next.stats[bucket];
            stops[i].bucket_size = size + select->tag_size;
            action = select->buckets[bucket].action;
            fastpath_action_apply(action, &f);
            n_buckets++;
        } else {
            stops[i].bucket_stats = &spare;
            stops[i].bucket_size = 0;
        }
        stops[i].exit = action->exit;
        ctx->key.f = f;
        ctx->action = action;
        if (verifies) {
            ctx->n_passes = select ? 2 : 1;
            ctx->credits[0] = credit_for(node);
            ctx->credits[1] = ((uintptr_t) stops[i].bucket_stats
                               + (stops[i].bucket_size > size));
        }
    }

    for (size_t i = 0; i < n; i++) {
        struct packet_ctx *ctx = list->at[i];

        ctx_leave(p, ctx, stops[i].exit, ipv6, false);
        flow_stats_add(stops[i].bucket_stats, 1, stops[i].bucket_size, 0, now);
        if (!train) {
            flow_stats_add(stops[i].stats, 1,
                           (ctx->frame.untagged_size
                            + ctx->frame.tagged * VLAN_HEADER_LEN),
                           TCP_FLAGS(ctx->key.f.tcp_flags), now);
        }
    }
    if (train) {
        n_bytes += n * fastpath_fields_tagged(&copy.value) * VLAN_HEADER_LEN;
        flow_stats_add(copy.stats, n, n_bytes, TCP_FLAGS(all_flags), now);
    }
    spillway_counter_add(&p->fp->stats.passes, n + n_buckets);
}

#endif /* fastpath/express.h */
