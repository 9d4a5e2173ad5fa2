/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/batch/order.h"

#include "bitmap.h"
#include "fastpath/batch/copy.h"
#include "fastpath/batch/miss.h"

static bool
go_same_way(const struct pipeline *p, const struct packet_ctx *a,
            const struct packet_ctx *b)
{
    const struct fastpath_exit *exit = a->action->exit;
    uintptr_t diff = a->n_passes ^ b->n_passes;

    if (!exit->id.tail && !p->n_copies) {
        return !b->action->exit->id.tail;
    } else if (exit != b->action->exit) {
        return false;
    }
    for (size_t i = 0; !diff && i < a->n_passes; i++) {
        diff = a->credits[i] ^ b->credits[i];
    }
    return !diff;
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
    return ((src + dst) * odd + (src ^ dst)) * odd;
}

/* Exits are run one after another, and a tail can change the connection that
 * a later packet has been judged by.  Stock also takes one megaflow's packets
 * through their commits before it looks up the next one's.  Copies are sent
 * ahead of every exit.  So where a connection's packets part ways at a tail,
 * or beside copies, this puts off the later ones. */
void
fastpath_keep_connections_together(struct pipeline *p,
                                   const struct packet_list *family)
{
    enum { SLOT_BITS = 8, N_SLOTS = 1 << SLOT_BITS };
    uint8_t slots[N_SLOTS];     /* 0, or 1 + an index into 'family'. */
    uint64_t hashes[FASTPATH_BURST];
    bool at_risk = p->n_copies && !fastpath_copies_are_alike(p, family);

    FOR_EACH_CTX (ctx, family) {
        at_risk |= (!(p->misses && p->misses & ctx_bit(p, ctx))
                    && ctx->action->hands_off);
    }
    if (!at_risk || family->n < 2) {
        return;
    }

    memset(slots, 0, sizeof slots);
    for (size_t i = 0; i < family->n; i++) {
        const struct packet_ctx *ctx = family->at[i];
        size_t j;

        if (OVS_UNLIKELY(p->misses & ctx_bit(p, ctx))) {
            continue;
        }
        hashes[i] = hash_connection(p, ctx, p->ipv6);
        j = hashes[i] >> (64 - SLOT_BITS);
        while (OVS_UNLIKELY(slots[j]) && hashes[slots[j] - 1] != hashes[i]) {
            j = (j + 1) % N_SLOTS;
        }
        if (slots[j]) {
            const struct packet_ctx *last = family->at[slots[j] - 1];

            if (!go_same_way(p, last, ctx)
                || p->put_off & ctx_bit(p, last)) {
                p->put_off |= ctx_bit(p, ctx);
            }
        }
        slots[j] = i + 1;
    }
}

/* What was put off cannot wait for another walk once there is a miss. */
static void
miss_put_off(struct pipeline *p)
{
    for (; p->put_off; p->put_off = zero_rightmost_1bit(p->put_off)) {
        fastpath_miss(p, &p->contexts[raw_ctz(p->put_off)],
                      FASTPATH_MISS_ORDER);
    }
}

/* Hits are sent before the stock path sees the misses, so this makes a miss of
 * each packet that follows a miss of its flow.  Of a packet that could
 * not be parsed, such as a fragment, only the addresses are sure to be its
 * flow's. */
void
fastpath_keep_order(struct pipeline *p)
{
    enum { N_BITS = 2048 };
    unsigned long flows[BITMAP_N_LONGS(N_BITS)] = { 0 };
    unsigned long pairs[BITMAP_N_LONGS(N_BITS)] = { 0 };
    size_t n = p->n_packets;
    bool any_pair = false;
    uint32_t hits;

    miss_put_off(p);
    hits = ~p->misses & (UINT64_C(0xffffffff) >> (32 - n));
    for (size_t i = raw_ctz(p->misses); i < n && hits >> i; i++) {
        const struct packet_ctx *ctx = &p->contexts[i];
        uint32_t flow, pair;

        if (p->flowless & (1u << i)) {
            continue;
        } else if (p->unparsed & (1u << i)) {
            if (fastpath_host_pair(ctx->packet, &pair)) {
                bitmap_set1(pairs, pair % N_BITS);
                any_pair = true;
            }
            continue;
        }

        flow = (hash_connection(p, ctx, ctx->frame.ipv6) >> 32) % N_BITS;
        if (!(hits & (1u << i))) {
            bitmap_set1(flows, flow);
        } else if (bitmap_is_set(flows, flow)
                   || (any_pair && fastpath_host_pair(ctx->packet, &pair)
                       && bitmap_is_set(pairs, pair % N_BITS))) {
            fastpath_miss(p, ctx, FASTPATH_MISS_ORDER);
        }
    }
}

/* Like fastpath_miss(), when those before 'ctx' in its family can no longer
 * miss.  Takes the rest of its connection with it. */
void
fastpath_miss_late(struct pipeline *p, const struct packet_ctx *ctx,
                   enum fastpath_miss reason)
{
    bool ipv6 = ctx->frame.ipv6;

    miss_put_off(p);
    fastpath_miss(p, ctx, reason);
    FOR_EACH_CTX (later, &p->families[ipv6]) {
        if (later > ctx && !(p->misses & ctx_bit(p, later))
            && (hash_connection(p, later, ipv6)
                == hash_connection(p, ctx, ipv6))) {
            fastpath_miss(p, later, FASTPATH_MISS_ORDER);
        }
    }
}
