/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Batches that are only routed.
 *
 * Each packet of such a batch has one megaflow, and perhaps one bucket, which
 * only rewrite and send.  Once its node is checked it cannot miss.  So it
 * needs no lists, and the parts of apply.c, count.c and rewrite.c can run in
 * the same loops.
 *
 * Against those steps, the benchmark's 1,000 routes are 11% faster for that.
 * One route is 23% faster, half of it by the case of one node for all. */

#include <config.h>
#include "fastpath/steps/steps.h"

static inline ALWAYS_INLINE bool
check(struct pipeline *p, const struct packet_list *list, bool same_node,
      bool ipv6, bool guarded)
{
    const struct fastpath_node *first = list->at[0]->node;
    const struct fastpath_cache *cache = p->fp->cache;
    const struct fastpath_action *hasher = NULL;

    FOR_EACH_CTX (ctx, list) {
        const struct fastpath_node *node = same_node ? first : ctx->node;
        const struct fastpath_action *action = node->action;

        if (OVS_UNLIKELY(!ctx_matches(ctx, cache, node, ipv6, guarded))
            || OVS_UNLIKELY(ctx->frame.ip_len > action->route_ip_len)) {
            return false;
        } else if (!same_node) {
            OVS_PREFETCH_WRITE(node->stats);
            OVS_PREFETCH_WRITE(node->next.stats);
            if (!hasher) {
                hasher = action->select ? action : NULL;
            } else if (OVS_UNLIKELY(hash_of(action) != hash_of(hasher))
                       && action->select) {
                return false;
            }
        }
    }
    p->routes[ipv6] = (struct route_only) {
        .applies = true,
        .node = same_node ? first : NULL,
        .hasher = same_node && first->action->select ? first->action : hasher,
    };
    return true;
}

/* Returns true if the guesses for 'list' are right, and its packets are only
 * routed, by one hash or none.  VARIANT(route)() must then finish them. */
bool
VARIANT(route_check)(struct pipeline *p, const struct packet_list *list)
{
    const struct fastpath_stage *stage = p->entry->stages[p->ipv6];

    /* A stage that is not in doubt has been seeing one node. */
    return (stage->doubt || stage->slot_mask
            ? SPECIALIZE(check, p->guarded, p, list, false)
            : SPECIALIZE(check, p->guarded, p, list, true));
}

static inline ALWAYS_INLINE void
route(struct pipeline *p, const struct packet_list *list,
      const union hashes *hashes, bool ipv6, bool same_node)
{
    const struct fastpath_node first = *(same_node ? p->routes[ipv6].node
                                                   : list->at[0]->node);
    long long int now = p->fp->pmd->ctx.now / 1000;
    size_t n = list->n, n_passes = n;
    uint32_t n_bytes = 0;
    ovs_be16 flags = 0;

    /* A load may have to wait until the addresses of all earlier stores are
     * known.  So this loop follows the pointers, and stores only to 'ctx'. */
    for (size_t i = 0; i < n; i++) {
        struct packet_ctx *ctx = list->at[i];
        const struct fastpath_node *node = same_node ? &first : ctx->node;
        const struct fastpath_action *action = node->action;
        union fastpath_fields f = ctx->key.f;
        uintptr_t credit = 0;

        fastpath_action_apply(action, &f);
        if (OVS_LIKELY(action->select)) {
            /* Where there is a select action there is a hash.
             * NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage) */
            action = pick_bucket(action->select, node->next.stats,
                                 hashes->words[i], &credit)->action;
            fastpath_action_apply(action, &f);
            n_passes++;
        }
        ctx->key.f = f;
        ctx->action = action;
        ctx->credits[1] = credit;
    }

    FOR_EACH_CTX (ctx, list) {
        struct flow_stats *stats = same_node ? NULL : ctx->node->stats;
        uint32_t size = ctx->frame.untagged_size;
        uintptr_t credit = ctx->credits[1];

        if (same_node) {
            n_bytes += size;
            flags |= ctx->key.f.tcp_flags;
        } else {
            flow_stats_add(stats, 1,
                           size + ctx->frame.tagged * VLAN_HEADER_LEN,
                           TCP_FLAGS(ctx->key.f.tcp_flags), now);
        }
        if (OVS_LIKELY(credit)) {
            add_credit(credit, 1, size, 0, now);
        }
        ctx_leave(p, ctx, ctx->action, ipv6);
    }

    if (same_node) {
        add_credit(credit_for(&first), n, n_bytes, TCP_FLAGS(flags), now);
    }
    spillway_counter_add(&p->fp->stats.passes, n_passes);
}

/* Returns true if 'action' sends packets on as they are. */
static inline ALWAYS_INLINE bool
only_sends(const struct fastpath_action *action)
{
    fastpath_u32x8 changed = ~action->keep.v | action->set.v;

    return !action->select && fastpath_is_zero(&changed);
}

/* Like route(), where all of 'list' have a 'node' that only sends.  This makes
 * the benchmark's way out of Geneve 4% faster. */
static inline ALWAYS_INLINE void
pass_on(struct pipeline *p, const struct packet_list *list,
        const struct fastpath_node *node)
{
    const struct fastpath_action *action = node->action;
    struct dp_packet **to = exit_extend(p, action->exit, list->n);
    uint32_t n_bytes = 0;
    ovs_be16 flags = 0;

    FOR_EACH_CTX (ctx, list) {
        n_bytes += ctx->frame.untagged_size;
        flags |= ctx->key.f.tcp_flags;
        ctx->action = action;
        ctx->credits[1] = 0;
        ctx->packet->md.skb_priority = action->skb_priority;
        *to++ = ctx->packet;
    }
    add_credit(credit_for(node), list->n, n_bytes, TCP_FLAGS(flags),
               p->fp->pmd->ctx.now / 1000);
    spillway_counter_add(&p->fp->stats.passes, list->n);
}

/* Applies the actions of 'list', credits them, and rewrites the packets. */
void
VARIANT(route)(struct pipeline *p, struct packet_list *list)
{
    const struct route_only *r = &p->routes[p->ipv6];
    union hashes hashes;

    /* No action before a select action changes what its hash reads. */
    if (r->hasher) {
        VARIANT(hash_by)(p, list, r->hasher, &hashes);
    }
    if (r->node && only_sends(r->node->action)) {
        pass_on(p, list, r->node);
    } else {
        SPECIALIZE(route, r->node, p, list, &hashes);
    }

    /* Verifying reads what apply.c would have noted. */
    if (OVS_UNLIKELY(p->fp->verifies)) {
        struct packet_ctx *ctx = list->at[0];

        ctx->n_passes = ctx->credits[1] ? 2 : 1;
        ctx->credits[0] = credit_for(r->node ? r->node : ctx->node);
    }
}
