/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/batch/order.h"

#include "fastpath/batch/copy.h"
#include "fastpath/batch/miss.h"

static bool
go_same_way(const struct pipeline *p, const struct packet_ctx *a,
            const struct packet_ctx *b)
{
    const struct fastpath_exit *exit = a->action->exit;
    size_t n_a, n_b;
    const uintptr_t *a_credits = ctx_credits(p, a, &n_a);
    const uintptr_t *b_credits = ctx_credits(p, b, &n_b);

    if (!exit->id.tail && !p->n_copies) {
        return !b->action->exit->id.tail;
    }
    return (exit == b->action->exit && n_a == n_b
            && !memcmp(a_credits, b_credits, n_a * sizeof *a_credits));
}

/* Returns the same for both directions. */
static uint64_t
hash_connection(const struct pipeline *p, const struct packet_ctx *ctx,
                bool ipv6)
{
    const uint64_t odd = UINT64_C(0x9e3779b97f4a7c15);
    const struct fastpath_key *key = &ctx->key;
    struct fastpath_key arrival;
    uint64_t src, dst;

    if (p->stateful && ctx->tracking->total.translated) {
        ctx_arrival(ctx, ipv6, &arrival);
        key = &arrival;
    }
    src = ipv6 ? key->a6.u64[1] * odd : (OVS_FORCE uint32_t) key->f.nw_src;
    dst = ipv6 ? key->a6.u64[3] * odd : (OVS_FORCE uint32_t) key->f.nw_dst;
    src += (OVS_FORCE uint64_t) key->f.tp_src << 32;
    dst += (OVS_FORCE uint64_t) key->f.tp_dst << 32;
    return ((src + dst) * odd + (src ^ dst) + ipv6) * odd;
}

/* Fills in 'p->earlier'. */
void
fastpath_find_flows(struct pipeline *p)
{
    enum { SLOT_BITS = 8, N_SLOTS = 1 << SLOT_BITS };
    uint8_t slots[N_SLOTS] = { 0 };     /* 0, or 1 + a packet's index. */
    uint64_t hashes[FASTPATH_BURST];

    p->knows_flows = true;
    for (size_t i = 0; i < p->n_packets; i++) {
        const struct packet_ctx *ctx = &p->contexts[i];
        size_t j;

        p->earlier[i] = 0;
        if (OVS_UNLIKELY((p->unparsed | p->flowless) & 1u << i)) {
            continue;
        }
        hashes[i] = hash_connection(p, ctx, ctx->frame.ipv6);
        for (j = hashes[i] >> (64 - SLOT_BITS); OVS_UNLIKELY(slots[j]);
             j = (j + 1) % N_SLOTS) {
            if (hashes[slots[j] - 1] == hashes[i]) {
                p->earlier[i] = (p->earlier[slots[j] - 1]
                                 | 1u << (slots[j] - 1));
                p->followed |= p->earlier[i];
                break;
            }
        }
        slots[j] = i + 1;
    }
}

/* Hits are sent before the stock path sees the misses.  Of a packet that could
 * not be parsed, such as a fragment, only the addresses are sure to be its
 * flow's.  So this makes a miss of each later one between the same hosts. */
void
fastpath_keep_behind_unparsed(struct pipeline *p)
{
    uint32_t pairs[FASTPATH_BURST], pair;
    size_t n = 0;

    for (size_t i = raw_ctz(p->unparsed); i < p->n_packets; i++) {
        const struct packet_ctx *ctx = &p->contexts[i];

        if (p->unparsed & 1u << i) {
            n += fastpath_host_pair(ctx->packet, &pairs[n]);
        } else if (n && !(p->misses & 1u << i)
                   && fastpath_host_pair(ctx->packet, &pair)) {
            for (size_t j = 0; j < n; j++) {
                if (pairs[j] == pair) {
                    fastpath_miss(p, ctx, FASTPATH_MISS_ORDER);
                    break;
                }
            }
        }
    }
}

/* Exits are run one after another, and a tail can change the connection that
 * a later packet has been judged by.  Stock also takes one megaflow's packets
 * through their commits before it looks up the next one's.  Copies are sent
 * ahead of every exit.  So where a connection's packets part ways at a tail,
 * or beside copies, or where the first has changed the connection, this puts
 * off the later ones. */
void
fastpath_keep_connections_together(struct pipeline *p,
                                   const struct packet_list *family)
{
    bool at_risk = (p->changed & p->followed
                    || (p->n_copies && !fastpath_copies_are_alike(p, family)));

    FOR_EACH_CTX (ctx, family) {
        at_risk |= (!(p->misses && p->misses & ctx_bit(p, ctx))
                    && ctx->action->hands_off);
    }
    if (!at_risk || family->n < 2) {
        return;
    }

    FOR_EACH_CTX (ctx, family) {
        uint32_t earlier = fastpath_earlier_of_flow(p, ctx);

        if (earlier && !(p->misses & (earlier | ctx_bit(p, ctx)))
            && ((p->put_off | p->changed) & earlier
                || !go_same_way(p, &p->contexts[log_2_floor(earlier)], ctx))) {
            p->put_off |= ctx_bit(p, ctx);
        }
    }
}

/* Makes a miss of each packet that follows a miss of its flow, and of what was
 * put off, which cannot wait for another walk any more. */
void
fastpath_keep_order(struct pipeline *p)
{
    if (!(p->misses & ~(p->unparsed | p->flowless)) && !p->put_off) {
        return;
    }
    for (size_t i = 0; i < p->n_packets; i++) {
        const struct packet_ctx *ctx = &p->contexts[i];

        if (!(p->misses & 1u << i)
            && (p->put_off & 1u << i
                || p->misses & fastpath_earlier_of_flow(p, ctx))) {
            fastpath_miss(p, ctx, FASTPATH_MISS_ORDER);
        }
    }
    p->put_off = 0;
}
