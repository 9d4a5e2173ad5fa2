/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Decides, for each batch, whether the fast path is worth trying.  The steps
 * that it then takes are in fastpath/pipeline.c. */

#include <config.h>
#include "dpif-netdev-ecmp.h"

#include "fastpath/batch/copy.h"
#include "fastpath/batch/exit.h"
#include "fastpath/compile/cache.h"
#include "fastpath/compile/share.h"
#include "fastpath/compile/stage.h"
#include "fastpath/pipeline.h"
#include "megaflows/sharing.h"
#include "ovs/hw-offload.h"

/* Packets between two looks at a port's hit rate. */
#define WINDOW_PACKETS 128

/* A miss costs about an eighth of what a hit saves.  Below that hit rate a
 * port skips the fast path, for twice as many batches each time. */
#define MIN_HIT_RATIO 8
#define MIN_BACKOFF 4
#define MAX_BACKOFF 1024

#define SORT_INTERVAL_US 1000000

struct fastpath_port {
    struct hmap_node node;
    struct fastpath_entry entry;
    long long int next_sort;

    unsigned int n_packets;         /* In the current window. */
    unsigned int n_hits;
    unsigned int backoff;           /* Length of the last pause, in batches. */
    unsigned int skip;              /* Batches left in the current pause. */
};

static void
count_misses(struct fastpath *fp, enum fastpath_miss reason, unsigned int n)
{
    spillway_counter_add(&fp->stats.misses[reason], n);
}

/* Puts skipped packets down to the last miss before the pause.  Over many
 * pauses, that gives each cause its share. */
static void
count_backoff(struct fastpath *fp, const struct fastpath_entry *entry,
              unsigned int n)
{
    count_misses(fp, FASTPATH_MISS_BACKOFF, n);
    spillway_counter_add(&fp->stats.backoffs[entry->last_miss], n);
    if (entry->last_miss == FASTPATH_MISS_ACTION) {
        spillway_counter_add(&fp->stats.blockers[entry->last_blocker], n);
    }
}

/* Brings the cache up to date.  Returns the state of 'port_no', or null if
 * that cannot be created without waiting. */
static struct fastpath_port *
prepare_port(struct fastpath *fp, odp_port_t port_no)
{
    struct fastpath_cache *cache = fp->cache;
    struct fastpath_port *port = NULL;
    struct fastpath_port *iter;

    if (OVS_UNLIKELY(fastpath_cache_is_stale(cache))) {
        fastpath_cache_refresh(cache);
    }
    HMAP_FOR_EACH_WITH_HASH (iter, node, odp_to_u32(port_no), &fp->ports) {
        port = iter;
    }
    if (OVS_LIKELY(port && cache->dead == FASTPATH_NO_NODE
                   && !cache->wants_room
                   && fp->pmd->ctx.now < port->next_sort)) {
        return port;
    }

    fastpath_flush(fp);
    if (ovs_mutex_trylock(&cache->pmd->flow_mutex)) {
        return port;
    }
    if (!port) {
        port = xzalloc(sizeof *port);
        port->entry.context.in_port = port_no;
        for (size_t i = 0; i < ARRAY_SIZE(port->entry.stages); i++) {
            struct fastpath_context context = { .in_port = port_no,
                                                .ipv6 = i };

            port->entry.stages[i] = fastpath_stage_ref(cache, &context);
        }
        hmap_insert(&fp->ports, &port->node, odp_to_u32(port_no));
    }
    if (fp->pmd->ctx.now >= port->next_sort) {
        port->next_sort = fp->pmd->ctx.now + SORT_INTERVAL_US;
        for (size_t i = 0; i < ARRAY_SIZE(port->entry.stages); i++) {
            fastpath_stage_sort(port->entry.stages[i]);
        }
    }
    if (cache->wants_room && cache->dead == FASTPATH_NO_NODE) {
        size_t n = fastpath_cache_make_room(cache, fp->pmd->ctx.now / 1000);

        spillway_counter_add(&fp->stats.evictions, n);
        if (n) {
            fastpath_cache_refresh(cache);
        }
    }
    fastpath_cache_reclaim(cache);
    ovs_mutex_unlock(&cache->pmd->flow_mutex);
    return port;
}

static void
update_backoff(struct fastpath_port *port, size_t n_packets, size_t n_hits)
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

/* Returns the state of 'in_port' if 'n' packets from it are to be walked.
 * Otherwise counts them as misses. */
static struct fastpath_port *
enter_port(struct fastpath *fp, odp_port_t in_port, size_t n)
{
    struct fastpath_port *port;

    if (OVS_UNLIKELY(spillway_hw_offload_is_on())) {
        count_misses(fp, FASTPATH_MISS_HW_OFFLOAD, n);
        return NULL;
    }
    port = prepare_port(fp, in_port);
    if (OVS_UNLIKELY(!port)) {
        count_misses(fp, FASTPATH_MISS_BUSY, n);
    } else if (port->skip) {
        port->skip--;
        count_backoff(fp, &port->entry, n);
        return NULL;
    }
    return port;
}

/* Forwards those packets in 'batch', just received on 'in_port', that the
 * cache can handle, and takes those that are to wait for an upcall.  The
 * others stay in 'batch', unchanged and in order.  Some are held for the next
 * batch from 'in_port', or for fastpath_flush().  Returns true if the next
 * batch may follow at once. */
bool
fastpath_input(struct fastpath *fp, struct dp_packet_batch *batch,
               odp_port_t in_port)
{
    size_t n = dp_packet_batch_size(batch);
    struct fastpath_port *port = enter_port(fp, in_port, n);
    struct upcall_queue *upcalls = fp->upcalls;
    size_t n_hits;

    if (OVS_UNLIKELY(!port)) {
        if (!upcall_queue_is_empty(upcalls)) {
            upcall_queue_admit(upcalls, batch, NULL, 0, in_port, 0);
        }
        return false;
    }

    port->entry.may_wait = upcall_queue_is_open(upcalls);
    fastpath_run(fp, &port->entry, batch, &fp->exits);

    n_hits = n - dp_packet_batch_size(batch);
    spillway_counter_add(&fp->stats.hits, n_hits);
    pmd_perf_update_counter(&fp->pmd->perf_stats, PMD_STAT_RECV, n_hits);
    upcall_queue_note_hits(upcalls, n_hits, fp->pmd->ctx.now);
    if (OVS_UNLIKELY(n_hits < n)
        && (port->entry.n_cold || !upcall_queue_is_empty(upcalls))) {
        upcall_queue_admit(upcalls, batch, port->entry.cold,
                           port->entry.n_cold, in_port, 0);
    }
    update_backoff(port, n_hits + dp_packet_batch_size(batch), n_hits);

    if (OVS_UNLIKELY(fp->exits.traits & FASTPATH_EXIT_URGENT)) {
        fastpath_flush(fp);
        return false;
    }
    fastpath_exits_send_full(fp, &fp->exits);
    return dp_packet_batch_is_empty(batch);
}

/* Sends every packet that fastpath_input() has held back. */
void
fastpath_flush(struct fastpath *fp)
{
    fastpath_exits_flush(fp, &fp->exits);
}

static void
resume(struct fastpath *fp, struct dp_packet_batch *batch, uint32_t depth)
{
    size_t n = dp_packet_batch_size(batch);
    struct fastpath_exits exits;
    struct fastpath_entry entry;

    if (OVS_UNLIKELY(!n)) {
        return;
    } else if (OVS_UNLIKELY(batch->trunc)) {
        spillway_counter_add(&fp->stats.resume_misses[FASTPATH_MISS_ACTION],
                             n);
        return;
    } else if (OVS_UNLIKELY(fastpath_cache_is_stale(fp->cache))) {
        spillway_counter_add(&fp->stats.resume_misses[FASTPATH_MISS_BUSY], n);
        return;
    }

    exits.n = 0;
    exits.traits = 0;
    fastpath_context_resume(&entry.context, &batch->packets[0]->md, depth);

    /* A packet that has just left a tunnel is like one from a port. */
    entry.may_wait =
        !entry.context.recirc_id && upcall_queue_is_open(fp->upcalls);
    fastpath_run(fp, &entry, batch, &exits);
    spillway_counter_add(&fp->stats.resumed,
                         n - dp_packet_batch_size(batch));
    fastpath_exits_flush(fp, &exits);
    if (OVS_UNLIKELY(entry.n_cold)) {
        upcall_queue_admit(fp->upcalls, batch, entry.cold, entry.n_cold,
                           entry.context.in_port, depth);
    }
}

/* Like fastpath_input(), for packets at their 'depth'th recirculation.  Walks
 * only those that a tail or a tunnel has led there, and holds none back.  That
 * tail is in use, so this must free nothing. */
void
fastpath_resume(struct fastpath *fp, struct dp_packet_batch *batch,
                uint32_t depth)
{
    if (fp->n_tails_running) {
        resume(fp, batch, depth);
        if (!fp->n_handoffs_running) {
            spillway_counter_add(&fp->stats.partial,
                                 dp_packet_batch_size(batch));
        }
    }
    if (OVS_UNLIKELY(!upcall_queue_is_empty(fp->upcalls))
        && !dp_packet_batch_is_empty(batch)
        && !batch->packets[0]->md.recirc_id) {
        upcall_queue_admit(fp->upcalls, batch, NULL, 0,
                           batch->packets[0]->md.in_port.odp_port, depth);
    }
}

static void
forget_ports(struct fastpath *fp, struct fastpath_cache *cache)
{
    struct fastpath_port *port;

    ovs_mutex_lock(&cache->pmd->flow_mutex);
    HMAP_FOR_EACH_POP (port, node, &fp->ports) {
        for (size_t i = 0; i < ARRAY_SIZE(port->entry.stages); i++) {
            fastpath_stage_unref(cache, port->entry.stages[i]);
        }
        free(port);
    }
    ovs_mutex_unlock(&cache->pmd->flow_mutex);
}

/* Switches to 'mode' and forgets the ports, which may have changed. */
void
fastpath_reload(struct fastpath *fp, enum fastpath_mode mode, bool need_rss)
{
    fp->need_rss = need_rss;
    fp->n_reloads++;
    if (fp->cache) {
        forget_ports(fp, fp->cache);
    } else if (mode == FASTPATH_OFF) {
        return;
    }

    ovs_mutex_lock(&fp->pmd->flow_mutex);
    if (mode == FASTPATH_OFF) {
        fastpath_cache_destroy(fp->cache);
        fp->cache = NULL;
    } else if (!fp->cache) {
        fp->cache = fastpath_cache_create(fp->pmd);
    }
    fp->mode = mode;
    ovs_mutex_unlock(&fp->pmd->flow_mutex);
    megaflows_set_sharing(fp->pmd,
                          fp->cache && fp->pmd->core_id != NON_PMD_CORE_ID);

    if (!fp->cache) {
        shortcut_table_destroy(fp->shortcuts);
        fp->shortcuts = NULL;
    }
    if (fp->sides) {
        free_cacheline(fp->sides);
    }
    fp->sides = fp->cache ? xmalloc_cacheline(sizeof *fp->sides) : NULL;
    free(fp->ct_results);
    fp->ct_results = (fp->cache
                      ? xcalloc(FASTPATH_BURST, sizeof *fp->ct_results)
                      : NULL);
    fp->verifies = mode == FASTPATH_VERIFY;
}

void
fastpath_init(struct fastpath *fp, struct dp_netdev_pmd_thread *pmd,
              struct upcall_queue *upcalls)
{
    memset(fp, 0, sizeof *fp);
    fp->upcalls = upcalls;
    fp->pmd = pmd;
    fastpath_choose_variant(fp);
    hmap_init(&fp->ports);
}

void
fastpath_uninit(struct fastpath *fp)
{
    fastpath_reload(fp, FASTPATH_OFF, false);
    hmap_destroy(&fp->ports);
}
