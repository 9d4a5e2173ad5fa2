/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The fast path's packet loop.
 *
 * A batch goes through short loops, each of which does one step for all of its
 * packets and prefetches for the next:
 *
 *   1. Parse each packet into a key.
 *   2. For each pass that stock would make, guess the packet's compiled
 *      megaflow, check the guess, and apply the actions to the key.  That
 *      includes ct actions and meters.  A packet with a shortcut skips this.
 *   3. Give up on any packet that could overtake another of its flow.
 *   4. Move TCP's windows, credit the megaflows, send copies, write the
 *      keys back, and send.
 *
 * No packet changes before step 4, so it can miss at any earlier point and the
 * stock path finds it as it arrived.  A batch that is only routed leaves most
 * of step 2 to step 4: see fastpath/express.h.
 *
 * The loop is compiled twice.  The "stateful" one is for a cache that has
 * steps or NAT in it.  Only that does those, checks guards, and takes
 * "resumed" packets, which stock's actions have recirculated. */

#include <config.h>
#include "fastpath/walk.h"

#include "fastpath/finish.h"
#include "fastpath/passes.h"
#include "ovs/datapath.h"

#define TIMING_INTERVAL 64      /* Batches. */

static inline ALWAYS_INLINE enum fastpath_miss
parse_resumed(const struct pipeline *w, struct packet_ctx *ctx)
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
        fastpath_ct_fields_load(&t->fields, &packet->md);
        t->remembered = (packet->md.conn
                         ? (uintptr_t) packet->md.conn + packet->md.reply : 0);
    }

    /* Conntrack can add reassembled packets to a batch. */
    return (OVS_LIKELY(fastpath_context_fits(&w->entry->context, &packet->md))
            ? reason : FASTPATH_MISS_FRAGMENT);
}

static inline ALWAYS_INLINE void
parse_packets(struct pipeline *w, bool stateful, bool resumed)
{
    struct packet_ctx **ipv4 = w->families[0].at, **ipv6 = w->families[1].at;
    struct dp_packet *const *end = &w->packets[w->n_packets];
    struct packet_ctx *ctx = w->contexts;
    bool offloads = false;

    for (struct dp_packet *const *p = w->packets; !resumed && p < end; p++) {
        OVS_PREFETCH_WRITE(fastpath_packet_data(*p));
    }
    for (struct dp_packet *const *p = w->packets; p < end; p++, ctx++) {
        enum fastpath_miss reason;

        ctx->packet = *p;
        offloads |= spillway_packet_wants_offload(*p);
        if (stateful) {
            ctx->tracking = &w->trackings[p - w->packets];
            ctx->tracking->total = (struct tracking_totals) { .n_cts = 0 };
        }
        reason = (resumed ? parse_resumed(w, ctx)
                          : fastpath_parse(ctx->packet, &ctx->key,
                                           &ctx->frame));
        if (OVS_UNLIKELY(reason != FASTPATH_HIT)) {
            fastpath_miss_unparsed(w, ctx, reason);
        } else if (ctx->frame.ipv6) {
            *ipv6++ = ctx;
        } else {
            *ipv4++ = ctx;
        }
    }
    w->has_offloads = offloads;
    w->families[0].n = ipv4 - w->families[0].at;
    w->families[1].n = ipv6 - w->families[1].at;
}

/* Does everything but send. */
static inline ALWAYS_INLINE void
process(struct pipeline *w, bool stateful, enum fastpath_isa isa)
{
    if (stateful && w->entry->context.start) {
        parse_packets(w, true, true);
    } else {
        parse_packets(w, stateful, false);
    }
    if (OVS_UNLIKELY(!upcall_queue_is_empty(w->fp->upcalls))
        && !w->entry->context.recirc_id) {
        fastpath_keep_behind_upcalls(w, false);
        fastpath_keep_behind_upcalls(w, true);
    }
    take_passes(w, false, stateful, isa);
    take_passes(w, true, stateful, isa);
    if (w->fp->cache->n_tails) {
        fastpath_keep_connections_together(w, false);
        fastpath_keep_connections_together(w, true);
    }
    if (OVS_UNLIKELY(w->misses | w->put_off)) {
        if (w->misses) {
            fastpath_keep_order(w);
        }
        fastpath_forget_misses(w);
    }
    finish_family(w, false, stateful);
    finish_family(w, true, stateful);
    if (stateful && w->tracker.ct) {
        fastpath_tracker_close(&w->tracker);
    }
    if (stateful && OVS_UNLIKELY(w->misses | w->put_off)) {
        fastpath_refund_misses(w);
    }
}

static __attribute__((noinline)) void
lean_base(struct pipeline *w)
{
    process(w, false, FASTPATH_ISA_BASE);
}

static __attribute__((noinline)) void
stateful_base(struct pipeline *w)
{
    process(w, true, FASTPATH_ISA_BASE);
}

static __attribute__((noinline, flatten)) FASTPATH_TARGET_AVX2 void
lean_avx2(struct pipeline *w)
{
    process(w, false, FASTPATH_ISA_AVX2);
}

static __attribute__((noinline, flatten)) FASTPATH_TARGET_AVX2 void
stateful_avx2(struct pipeline *w)
{
    process(w, true, FASTPATH_ISA_AVX2);
}

/* SPILLWAY_ECMP_ISA=base in the environment rules out the others. */
enum fastpath_isa
fastpath_best_isa(void)
{
#ifdef __x86_64__
    if (!nullable_string_is_equal(getenv("SPILLWAY_ECMP_ISA"), "base")
        && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
        return FASTPATH_ISA_AVX2;
    }
#endif
    return FASTPATH_ISA_BASE;
}

/* Leaves in 'w->packets' those that miss or are put off. */
static void
walk_once(struct pipeline *w)
{
    struct fastpath *fp = w->fp;
    struct pmd_perf_stats *perf = &fp->pmd->perf_stats;
    bool avx2 = fp->isa == FASTPATH_ISA_AVX2;
    void (*loop)(struct pipeline *);

    w->misses = w->unparsed = w->flowless = w->put_off = w->had_rss = 0;
    for (size_t i = 0; fp->mode == FASTPATH_VERIFY && i < w->n_packets; i++) {
        fp->snapshots[i].n = 0;
        w->had_rss |= dp_packet_rss_valid(w->packets[i]) ? 1u << i : 0;
    }

    w->express[0].applies = w->express[1].applies = false;
    w->n_charges = w->n_copies = 0;
    w->meter_ran_dry = false;
    w->tracker.ct = NULL;
    w->tracker.has_touches = false;
    w->stateful = w->entry->context.start || fp->cache->n_stateful;
    loop = (w->stateful ? (avx2 ? stateful_avx2 : stateful_base)
                        : (avx2 ? lean_avx2 : lean_base));

    if (w->entry->context.start
        || OVS_LIKELY(fp->n_batches++ % TIMING_INTERVAL)) {
        loop(w);
    } else {
        uint64_t start = cycles_counter_update(perf);

        loop(w);
        spillway_counter_add(&fp->stats.timed_cycles,
                             cycles_counter_update(perf) - start);
        spillway_counter_add(&fp->stats.timed_packets, w->n_packets);
    }

    w->n_packets = 0;
    w->misses |= w->put_off;
    for (; w->misses; w->misses = zero_rightmost_1bit(w->misses)) {
        w->packets[w->n_packets++] = w->packets[raw_ctz(w->misses)];
    }
}

/* Moves to 'exits' those packets in 'batch' that the cache can handle.  The
 * others stay in 'batch', unchanged and in order.  The caller must flush
 * 'exits' before it does anything else with packets or with the cache. */
void
fastpath_walk(struct fastpath *fp, struct fastpath_entry *entry,
              struct dp_packet_batch *batch, struct fastpath_exits *exits)
{
    struct pipeline w;

    w.fp = fp;
    w.entry = entry;
    w.exits = exits;
    w.packets = batch->packets;
    entry->n_cold = 0;
    for (size_t n_left = batch->count; ; fastpath_exits_flush(fp, exits)) {
        struct dp_packet **next;

        w.n_packets = MIN(n_left, FASTPATH_BURST);
        n_left -= w.n_packets;
        next = w.packets + w.n_packets;
        for (walk_once(&w); OVS_UNLIKELY(w.put_off); walk_once(&w)) {
            fastpath_exits_flush(fp, exits);
        }

        batch->count = w.n_packets + n_left;
        if (OVS_LIKELY(w.packets == batch->packets && !n_left)) {
            return;
        }

        memmove(batch->packets, w.packets, w.n_packets * sizeof *next);
        if (w.n_packets || !n_left) {
            /* The later slices must not overtake a miss. */
            memmove(&batch->packets[w.n_packets], next, n_left * sizeof *next);
            fastpath_count_misses(&w, FASTPATH_MISS_ORDER, n_left);
            return;
        }
        w.packets = next;
    }
}
