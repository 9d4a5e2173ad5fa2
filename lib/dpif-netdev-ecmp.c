/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Decides, for each batch, whether the fast path is worth trying.  The packet
 * loop itself is in fastpath/walk.c. */

#include <config.h>
#include "dpif-netdev-ecmp.h"

#include "fastpath/cache.h"
#include "fastpath/walk.h"
#include "netdev-offload.h"
#include "ovs/compat.h"

/* Packets between two looks at a port's hit rate. */
#define WINDOW_PACKETS 128

/* A miss costs about an eighth of what a hit saves.  Below that hit rate a
 * port skips the fast path, for twice as many batches each time. */
#define MIN_HIT_RATIO 8
#define MIN_BACKOFF 4
#define MAX_BACKOFF 1024

#define SORT_INTERVAL_US 1000000

struct ecmp_port {
    struct hmap_node node;
    struct ecmp_entry entry;
    long long int next_sort;

    unsigned int n_packets;         /* In the current window. */
    unsigned int n_hits;
    unsigned int backoff;           /* Length of the last pause, in batches. */
    unsigned int skip;              /* Batches left in the current pause. */
};

static void
count_misses(struct ecmp *ecmp, enum ecmp_miss reason, unsigned int n)
{
    spillway_counter_add(&ecmp->stats.misses[reason], n);
}

/* Returns the state of 'port_no', or null if the cache is out of date or the
 * state cannot be created without waiting. */
static struct ecmp_port *
prepare_port(struct ecmp *ecmp, odp_port_t port_no)
    OVS_NO_THREAD_SAFETY_ANALYSIS
{
    struct ecmp_port *port = NULL;
    struct ecmp_port *iter;
    bool fresh;

    HMAP_FOR_EACH_WITH_HASH (iter, node, odp_to_u32(port_no), &ecmp->ports) {
        port = iter;
    }
    if (OVS_LIKELY(port && !ecmp_cache_is_stale(ecmp->cache)
                   && ecmp->pmd->ctx.now < port->next_sort)) {
        return port;
    }

    ecmp_flush(ecmp);
    if (ovs_mutex_trylock(&ecmp->pmd->flow_mutex)) {
        return ecmp_cache_is_stale(ecmp->cache) ? NULL : port;
    }
    if (!port) {
        port = xzalloc(sizeof *port);
        port->entry.context.in_port = port_no;
        for (size_t i = 0; i < ARRAY_SIZE(port->entry.stages); i++) {
            struct ecmp_context context = { .in_port = port_no, .ipv6 = i };

            port->entry.stages[i] = ecmp_stage_ref(ecmp->cache, &context);
        }
        hmap_insert(&ecmp->ports, &port->node, odp_to_u32(port_no));
    }
    if (ecmp->pmd->ctx.now >= port->next_sort) {
        port->next_sort = ecmp->pmd->ctx.now + SORT_INTERVAL_US;
        for (size_t i = 0; i < ARRAY_SIZE(port->entry.stages); i++) {
            ecmp_stage_sort(port->entry.stages[i]);
        }
    }
    fresh = ecmp_cache_reclaim(ecmp->cache);
    ovs_mutex_unlock(&ecmp->pmd->flow_mutex);

    return fresh ? port : NULL;
}

static void
update_backoff(struct ecmp_port *port, size_t n_packets, size_t n_hits)
{
    port->n_packets += n_packets;
    port->n_hits += n_hits;
    if (port->n_packets < WINDOW_PACKETS) {
        return;
    }

    if (port->entry.learned
        || port->n_hits * MIN_HIT_RATIO >= port->n_packets) {
        port->backoff = 0;
    } else {
        port->backoff = MIN(MAX(port->backoff * 2, MIN_BACKOFF), MAX_BACKOFF);
    }
    port->skip = port->backoff;
    port->n_packets = port->n_hits = 0;
    port->entry.learned = false;
}

/* Forwards those packets in 'batch', just received on 'in_port', that the
 * cache can handle.  The others stay in 'batch', unchanged and in order.
 * Some wait for the next batch from 'in_port', or for ecmp_flush().  Returns
 * true if all of them went through compiled actions alone. */
bool
ecmp_input(struct ecmp *ecmp, struct dp_packet_batch *batch,
           odp_port_t in_port)
{
    size_t n = dp_packet_batch_size(batch);
    struct ecmp_port *port;
    size_t n_hits;

    if (OVS_UNLIKELY(netdev_is_flow_api_enabled())) {
        count_misses(ecmp, ECMP_MISS_HW_OFFLOAD, n);
        return false;
    }
    port = prepare_port(ecmp, in_port);
    if (OVS_UNLIKELY(!port)) {
        count_misses(ecmp, ECMP_MISS_BUSY, n);
        return false;
    }
    if (port->skip) {
        port->skip--;
        count_misses(ecmp, ECMP_MISS_BACKOFF, n);
        return false;
    }

    ecmp_walk(ecmp, &port->entry, batch, &ecmp->exits);

    n_hits = n - dp_packet_batch_size(batch);
    spillway_counter_add(&ecmp->stats.hits, n_hits);
    pmd_perf_update_counter(&ecmp->pmd->perf_stats, PMD_STAT_RECV, n_hits);
    update_backoff(port, n, n_hits);

    /* A connection can change tails, so holding one back could reorder it. */
    if (OVS_UNLIKELY(ecmp->exits.has_tails)) {
        ecmp_flush(ecmp);
        return false;
    }
    ecmp_exits_send_full(ecmp, &ecmp->exits);
    return n_hits == n;
}

/* Sends every packet that ecmp_input() has held back. */
void
ecmp_flush(struct ecmp *ecmp)
{
    ecmp_exits_flush(ecmp, &ecmp->exits);
}

/* Like ecmp_input(), for packets that a tail has led to their 'depth'th
 * recirculation.  Holds none back.  That tail is in use, so this must free
 * nothing. */
void
ecmp_resume(struct ecmp *ecmp, struct dp_packet_batch *batch, uint32_t depth)
{
    size_t n = dp_packet_batch_size(batch);
    struct ecmp_exits exits;
    struct ecmp_entry entry;

    if (OVS_UNLIKELY(!n)) {
        return;
    } else if (OVS_UNLIKELY(batch->trunc)) {
        spillway_counter_add(&ecmp->stats.resume_misses[ECMP_MISS_ACTION], n);
        return;
    } else if (OVS_UNLIKELY(ecmp_cache_is_stale(ecmp->cache))) {
        spillway_counter_add(&ecmp->stats.resume_misses[ECMP_MISS_BUSY], n);
        return;
    }

    exits.n = 0;
    exits.has_tails = false;
    ecmp_context_resume(&entry.context, &batch->packets[0]->md, depth);
    ecmp_walk(ecmp, &entry, batch, &exits);
    spillway_counter_add(&ecmp->stats.resumed,
                         n - dp_packet_batch_size(batch));
    ecmp_exits_flush(ecmp, &exits);
}

/* Switches to 'mode' and forgets the ports, which may have changed. */
void
ecmp_reload(struct ecmp *ecmp, enum ecmp_mode mode, bool need_rss)
{
    struct ecmp_port *port;

    ecmp->need_rss = need_rss;
    if (mode == ECMP_OFF && !ecmp->cache) {
        return;
    }

    ovs_mutex_lock(&ecmp->pmd->flow_mutex);
    HMAP_FOR_EACH_POP (port, node, &ecmp->ports) {
        for (size_t i = 0; i < ARRAY_SIZE(port->entry.stages); i++) {
            ecmp_stage_unref(ecmp->cache, port->entry.stages[i]);
        }
        free(port);
    }
    if (mode == ECMP_OFF) {
        ecmp_cache_destroy(ecmp->cache);
        ecmp->cache = NULL;
    } else if (!ecmp->cache) {
        ecmp->cache = ecmp_cache_create(ecmp->pmd);
    }
    ecmp->mode = mode;
    ovs_mutex_unlock(&ecmp->pmd->flow_mutex);
}

void
ecmp_init(struct ecmp *ecmp, struct dp_netdev_pmd_thread *pmd)
{
    memset(ecmp, 0, sizeof *ecmp);
    ecmp->pmd = pmd;
    ecmp->isa = ecmp_best_isa();
    hmap_init(&ecmp->ports);
}

void
ecmp_uninit(struct ecmp *ecmp)
{
    ecmp_reload(ecmp, ECMP_OFF, false);
    hmap_destroy(&ecmp->ports);
}

uint64_t
ecmp_stats_misses(const struct ecmp_stats *stats)
{
    uint64_t n = 0;

    for (size_t i = 0; i < ARRAY_SIZE(stats->misses); i++) {
        n += spillway_counter_read(&stats->misses[i]);
    }
    return n;
}

void
ecmp_stats_clear(struct ecmp_stats *stats)
{
    spillway_counter_clear(&stats->hits);
    spillway_counter_clear(&stats->passes);
    spillway_counter_clear(&stats->handoffs);
    spillway_counter_clear(&stats->resumed);
    spillway_counter_clear(&stats->verified);
    spillway_counter_clear(&stats->differences);
    spillway_counter_clear(&stats->timed_cycles);
    spillway_counter_clear(&stats->timed_packets);
    for (size_t i = 0; i < ARRAY_SIZE(stats->misses); i++) {
        spillway_counter_clear(&stats->misses[i]);
        spillway_counter_clear(&stats->resume_misses[i]);
    }
    for (size_t i = 0; i < ARRAY_SIZE(stats->blockers); i++) {
        spillway_counter_clear(&stats->blockers[i]);
    }
}
