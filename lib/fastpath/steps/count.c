/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Credits each megaflow and bucket with the packets that went through it. */

#include <config.h>
#include "fastpath/steps/steps.h"

void
VARIANT(count)(struct pipeline *p, const struct packet_list *list)
{
    long long int now = p->fp->pmd->ctx.now / 1000;
    size_t n_passes = 0, n_cts = 0;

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
    spillway_counter_add(&p->fp->stats.passes, n_passes);

    if (p->tracker.ct) {
        FOR_EACH_CTX (ctx, list) {
            n_cts += ctx->tracking->total.n_cts;
        }
        spillway_counter_add(&p->fp->stats.tracked, n_cts);
    }
}
