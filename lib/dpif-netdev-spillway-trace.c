/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Takes the packets that a trace asks for out of their batches.  See
 * trace/trace.h. */

#include <config.h>
#include "dpif-netdev-spillway.h"

#include "backlog/port.h"
#include "ovs/batch.h"
#include "trace/hooks.h"

static void
trace_backlog(const struct backlog_rxq *backlog)
{
    if (backlog && backlog->gave_own) {
        trace_step("backlog", "it has waited; the depth is now %"PRIu32,
                   (uint32_t) backlog_queue_depth(&backlog->queue));
    } else if (backlog) {
        trace_step("backlog", "no wait");
    }
}

static void
try_fast_path(struct fastpath *fp, struct dp_packet_batch *batch,
              odp_port_t in_port)
{
    bool is_traced = trace_is_following();
    uint64_t before[FASTPATH_N_MISSES];

    for (size_t i = 0; i < FASTPATH_N_MISSES; i++) {
        before[i] = spillway_counter_read(&fp->stats.misses[i]);
    }

    /* Verifying walks the megaflows of a hit, one action at a time. */
    fp->verifies |= is_traced;
    fastpath_input(fp, batch, in_port);
    fastpath_flush(fp);
    fp->verifies = fp->mode == FASTPATH_VERIFY;

    for (size_t i = 0; is_traced && i < FASTPATH_N_MISSES; i++) {
        if (spillway_counter_read(&fp->stats.misses[i]) > before[i]
            && !dp_packet_batch_is_empty(batch)) {
            trace_step("miss", "%s", fastpath_miss_key(i));
        }
    }
}

/* Takes the 'n' 'packets' as far as they can go now, out of their ports. */
static void
forward(struct dp_netdev_pmd_thread *pmd, struct dp_packet *const packets[],
        size_t n, odp_port_t in_port)
{
    struct fastpath *fp = &pmd->spillway->fp;
    struct dp_packet_batch batch;

    dp_packet_batch_init(&batch);
    for (size_t i = 0; i < n; i++) {
        dp_packet_batch_add(&batch, packets[i]);
    }
    if (n && fp->cache) {
        try_fast_path(fp, &batch, in_port);
    }
    if (!dp_packet_batch_is_empty(&batch)) {
        dp_netdev_pmd_input(pmd, &batch, in_port, 0);
    }
    dp_netdev_pmd_flush(pmd);
    spillway_batch_destroy(&batch);
}

/* Forwards the packets in 'batch' up to the last one that is to be traced, in
 * order, and leaves the rest. */
void
spillway_pmd_trace(struct dp_netdev_pmd_thread *pmd,
                   const struct netdev_rxq *rx,
                   const struct backlog_rxq *backlog,
                   struct dp_packet_batch *batch, odp_port_t in_port)
{
    struct dp_packet **packets = batch->packets;
    size_t n_done = 0;

    for (size_t i = 0; i < batch->count; i++) {
        struct trace *trace = trace_create(packets[i]);

        if (trace) {
            forward(pmd, &packets[n_done], i - n_done, in_port);
            trace_follow(trace);
            trace_receipt(rx, packets[i]);
            trace_backlog(backlog);
            forward(pmd, &packets[i], 1, in_port);
            trace_follow(NULL);
            trace_unref(trace);
            n_done = i + 1;
        }
    }
    batch->count -= n_done;
    memmove(packets, &packets[n_done],
            batch->count * sizeof(struct dp_packet *));
}
