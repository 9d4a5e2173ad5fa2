/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "fastpath/pipeline.h"

#include <sys/auxv.h>

#include "coverage.h"
#include "fastpath/batch/exit.h"
#include "fastpath/batch/miss.h"
#include "fastpath/compile/share.h"

COVERAGE_DEFINE(conntrack_prefetch);

#define TIMING_INTERVAL 64      /* Batches. */

/* SPILLWAY_ECMP_ISA=base in the environment rules out the others.
 * build-aux/spillway.mk has what each may use. */
void
fastpath_choose_variant(struct fastpath *fp)
{
    fp->run = fastpath_pipeline_base;
    if (nullable_string_is_equal(getenv("SPILLWAY_ECMP_ISA"), "base")) {
        return;
    }
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2")) {
        fp->run = fastpath_pipeline_avx2;
    }
#elif defined(__aarch64__)
    if (!(~getauxval(AT_HWCAP) & (HWCAP_ATOMICS | HWCAP_ASIMDRDM))) {
        fp->run = fastpath_pipeline_neoverse;
    }
#endif
}

/* Finds the stages of packets that have resumed.  Returns true if those must
 * be taken as stateful, whatever their nodes need. */
static bool
find_stages(const struct fastpath_cache *cache, struct fastpath_entry *entry)
{
    struct fastpath_context context = entry->context;

    entry->stages[0] = fastpath_stage_find(cache, &context);
    context.ipv6 = true;
    entry->stages[1] = fastpath_stage_find(cache, &context);
    return (context.flags & FASTPATH_TRACKED
            || (entry->stages[0] == cache->no_stage
                && entry->stages[1] == cache->no_stage));
}

/* Leaves in 'p->packets' those that miss or are put off. */
static void
run_once(struct pipeline *p)
{
    struct fastpath *fp = p->fp;
    struct pmd_perf_stats *perf = &fp->pmd->perf_stats;
    struct fastpath_stage **stages = p->entry->stages;
    bool resumed = p->entry->context.start;

    p->misses = p->unparsed = p->flowless = p->put_off = p->had_rss = 0;
    for (size_t i = 0; fp->verifies && i < p->n_packets; i++) {
        p->had_rss |= dp_packet_rss_valid(p->packets[i]) ? 1u << i : 0;
    }

    p->routes[0].applies = p->routes[0].took_passes = false;
    p->routes[1].applies = p->routes[1].took_passes = false;
    p->n_charges = p->n_copies = p->n_taken = p->n_lookups = 0;
    p->stopped = p->changed = p->followed = 0;
    p->meter_ran_dry = p->knows_flows = false;
    p->tracker = NULL;
    p->stateful = ((resumed && find_stages(fp->cache, p->entry))
                   || stages[0]->needs->n_nodes[FASTPATH_NEEDS_STATE]
                   || stages[1]->needs->n_nodes[FASTPATH_NEEDS_STATE]);
    p->guarded = p->stateful || resumed;

    if (resumed || OVS_LIKELY(fp->n_batches++ % TIMING_INTERVAL)) {
        fp->run(p);
    } else {
        uint64_t start = cycles_counter_update(perf);

        fp->run(p);
        spillway_counter_add(&fp->stats.timed_cycles,
                             cycles_counter_update(perf) - start);
        spillway_counter_add(&fp->stats.timed_packets, p->n_packets);
    }

    if (p->n_lookups) {
        COVERAGE_ADD(conntrack_prefetch, p->n_lookups);
    }
    p->n_rounds++;
    p->n_packets = 0;
    p->misses |= p->put_off;
    for (; p->misses; p->misses = zero_rightmost_1bit(p->misses)) {
        p->packets[p->n_packets++] = p->packets[raw_ctz(p->misses)];
    }
}

/* Moves to 'exits' those packets in 'batch' that the cache can handle.  The
 * others stay in 'batch', unchanged and in order.  The caller must flush
 * 'exits' before it does anything else with packets or with the cache. */
void
fastpath_run(struct fastpath *fp, struct fastpath_entry *entry,
             struct dp_packet_batch *batch, struct fastpath_exits *exits)
{
    struct pipeline p;

    p.fp = fp;
    p.entry = entry;
    p.exits = exits;
    p.packets = batch->packets;
    entry->n_cold = 0;
    for (size_t n_left = batch->count; ; fastpath_exits_flush(fp, exits)) {
        struct dp_packet **next;

        p.n_packets = MIN(n_left, FASTPATH_BURST);
        p.n_rounds = 0;
        n_left -= p.n_packets;
        next = p.packets + p.n_packets;
        for (run_once(&p); OVS_UNLIKELY(p.put_off); run_once(&p)) {
            fastpath_exits_flush(fp, exits);
        }

        batch->count = p.n_packets + n_left;
        if (OVS_LIKELY(p.packets == batch->packets && !n_left)) {
            return;
        }

        memmove(batch->packets, p.packets, p.n_packets * sizeof *next);
        if (p.n_packets || !n_left) {
            /* The later slices must not overtake a miss. */
            memmove(&batch->packets[p.n_packets], next, n_left * sizeof *next);
            fastpath_count_misses(&p, FASTPATH_MISS_ORDER, n_left);
            return;
        }
        p.packets = next;
    }
}
