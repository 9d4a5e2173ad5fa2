/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Makes a key of each packet, and sorts the packets by IP version. */

#include <config.h>
#include "fastpath/steps/steps.h"

#include "fastpath/batch/miss.h"

static inline ALWAYS_INLINE enum fastpath_miss
parse_resumed(const struct pipeline *p, struct packet_ctx *ctx)
{
    const struct dp_packet *packet = ctx->packet;
    struct tracking *t = ctx->tracking;
    enum fastpath_miss reason;

    if (OVS_UNLIKELY(spillway_packet_is_encapsulated(packet))) {
        return FASTPATH_MISS_OFFLOAD;
    }
    reason = fastpath_parse(packet, &ctx->key, &ctx->frame);
    ctx->key.f.dp_hash = packet->md.dp_hash;
    if (packet->md.ct_state) {
        conn_fields_load(&t->fields, &packet->md);
        t->entry = conn_entry_of(
            &packet->md, dp_netdev_pmd_conntrack(p->fp->pmd)->pool.all);
    }

    /* Conntrack can add reassembled packets to a batch. */
    return (OVS_LIKELY(fastpath_context_fits(&p->entry->context, &packet->md))
            ? reason : FASTPATH_MISS_FRAGMENT);
}

static inline ALWAYS_INLINE void
parse(struct pipeline *p, bool guarded, bool resumed)
{
    struct packet_ctx **ipv4 = p->families[0].at, **ipv6 = p->families[1].at;
    struct dp_packet *const *packets = p->packets;
    const size_t n = p->n_packets;
    bool offloads = false;

    for (size_t i = 0; !resumed && i < n; i++) {
        OVS_PREFETCH_WRITE(fastpath_packet_data(packets[i]));
    }
    for (size_t i = 0; i < n; i++) {
        struct packet_ctx *ctx = &p->contexts[i];
        struct dp_packet *packet = packets[i];
        enum fastpath_miss reason;

        ctx->packet = packet;
        offloads |= spillway_packet_wants_offload(packet);
        if (guarded) {
            ctx->tracking = &p->trackings[i];
            ctx->tracking->total = (struct tracking_totals) { .n_cts = 0 };
        }
        reason = (resumed ? parse_resumed(p, ctx)
                          : fastpath_parse(packet, &ctx->key, &ctx->frame));
        if (OVS_UNLIKELY(reason != FASTPATH_HIT)) {
            fastpath_miss_unparsed(p, ctx, reason);
        } else if (ctx->frame.ipv6) {
            *ipv6++ = ctx;
        } else {
            *ipv4++ = ctx;
        }
    }
    p->has_offloads = offloads;
    p->families[0].n = ipv4 - p->families[0].at;
    p->families[1].n = ipv6 - p->families[1].at;
}

void
VARIANT(parse)(struct pipeline *p)
{
    if (!p->guarded) {
        parse(p, false, false);
    } else if (!p->entry->context.start) {
        parse(p, true, false);
    } else {
        parse(p, true, true);
    }
}
