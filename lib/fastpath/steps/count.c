/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Credits each megaflow and bucket with the packets that went through it. */

#include <config.h>
#include "fastpath/steps/steps.h"

/* Credits those of 'list' that took a shortcut, once for each shortcut, and
 * stores the others in 'rest'.  Returns their passes. */
static size_t
count_shortcuts(struct pipeline *p, const struct packet_list *list,
                struct packet_list *rest, long long int now)
{
    struct shortcut *taken[FASTPATH_BURST];
    size_t n_taken = 0, n_rest = 0, n_passes = 0, n_cts = 0;

    FOR_EACH_CTX (ctx, list) {
        struct shortcut *s = ctx->tracking->total.shortcut;

        n_cts += ctx->tracking->total.n_cts;
        if (s) {
            taken[n_taken] = s;
            n_taken += !s->n_packets++;
            s->n_bytes += ctx->frame.untagged_size;
            s->tcp_flags |= ctx->key.f.tcp_flags;
        } else {
            rest->at[n_rest++] = ctx;
        }
    }
    rest->n = n_rest;

    while (n_taken--) {
        struct shortcut *s = taken[n_taken];

        for (size_t i = 0; i < s->n_passes; i++) {
            add_credit(s->credits[i], s->n_packets, s->n_bytes,
                       TCP_FLAGS(s->tcp_flags), now);
        }
        n_passes += (size_t) s->n_passes * s->n_packets;
        s->n_packets = s->n_bytes = s->tcp_flags = 0;
    }
    spillway_counter_add(&p->fp->stats.tracked, n_cts);
    return n_passes;
}

/* Likewise for packets that took their passes one by one. */
static size_t
count_walks(const struct pipeline *p, const struct packet_list *list,
            long long int now)
{
    size_t n_passes = 0;

    /* A megaflow that most packets start with is credited only once. */
    uintptr_t usual = (p->entry->stages[p->ipv6]->doubt
                       ? 0 : list->at[0]->credits[0]);
    uint32_t n_usual = 0, usual_bytes = 0;
    uint16_t usual_flags = 0;

    FOR_EACH_CTX (ctx, list) {
        uint16_t tcp_flags = TCP_FLAGS(ctx->key.f.tcp_flags);
        uint32_t size = ctx->frame.untagged_size;
        uint32_t n = ctx->n_passes;

        n_passes += n;
        for (size_t i = n - 1; i; i--) {
            add_credit(ctx->credits[i], 1, size, tcp_flags, now);
        }
        if (ctx->credits[0] == usual) {
            n_usual++;
            usual_bytes += size;
            usual_flags |= tcp_flags;
        } else {
            add_credit(ctx->credits[0], 1, size, tcp_flags, now);
        }
    }
    if (usual) {
        add_credit(usual, n_usual, usual_bytes, usual_flags, now);
    }
    return n_passes;
}

void
VARIANT(count)(struct pipeline *p, const struct packet_list *list)
{
    long long int now = p->fp->pmd->ctx.now / 1000;
    struct packet_list rest;
    size_t n_passes = 0;

    if (p->tracker) {
        n_passes = count_shortcuts(p, list, &rest, now);
        list = &rest;
    }
    spillway_counter_add(&p->fp->stats.passes,
                         n_passes + (list->n ? count_walks(p, list, now) : 0));
}
