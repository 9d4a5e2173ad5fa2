/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Credits each megaflow and bucket with the packets that went through it. */

#include <config.h>
#include "fastpath/steps/steps.h"

/* Credits the packets that have taken shortcuts, once for each shortcut. */
void
VARIANT(count_shortcuts)(struct pipeline *p)
{
    long long int now = p->fp->pmd->ctx.now / 1000;
    size_t n_passes = 0, n_cts = 0;

    for (size_t i = 0; i < p->n_taken; i++) {
        OVS_PREFETCH(p->taken[i]->credits);
    }
    while (p->n_taken) {
        struct shortcut *s = p->taken[--p->n_taken];
        uint32_t n_packets = s->n_packets, n_bytes = s->n_bytes;
        uint16_t tcp_flags = TCP_FLAGS(s->tcp_flags);
        size_t n = n_packets ? s->n_passes : 0;

        for (size_t i = 0; i < n; i++) {
            add_credit(s->credits[i], n_packets, n_bytes, tcp_flags, now);
        }
        n_passes += n * n_packets;
        n_cts += (size_t) s->n_cts * n_packets;
        s->n_packets = s->n_bytes = s->tcp_flags = 0;
        s->used = p->tracker->now;
    }
    spillway_counter_add(&p->fp->stats.passes, n_passes);
    spillway_counter_add(&p->fp->stats.tracked, n_cts);
}

/* Returns the number of passes. */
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

/* Credits those in 'list' that have taken their passes one by one. */
void
VARIANT(count)(struct pipeline *p, const struct packet_list *list)
{
    long long int now = p->fp->pmd->ctx.now / 1000;
    struct packet_list rest;

    if (p->tracker) {
        size_t n = 0, n_cts = 0;

        FOR_EACH_CTX (ctx, list) {
            const struct tracking_totals *total = &ctx->tracking->total;

            rest.at[n] = ctx;
            n += !total->shortcut;
            n_cts += total->shortcut ? 0 : total->n_cts;
        }
        spillway_counter_add(&p->fp->stats.tracked, n_cts);
        rest.n = n;
        list = &rest;
    }
    if (list->n) {
        spillway_counter_add(&p->fp->stats.passes, count_walks(p, list, now));
    }
}
