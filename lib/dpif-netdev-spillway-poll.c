/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The hooks in a PMD's polling loop. */

#include <config.h>
#include "dpif-netdev-spillway.h"

#include "fastpath/compile/cache.h"
#include "netdev-dpdk-backlog.h"
#include "netdev-provider.h"
#include "ovs-thread.h"
#include "ovs/batch.h"
#include "ovs/datapath.h"
#include "trace/hooks.h"
#include "trace/samples.h"

/* These take the fast path about as long as one batch takes the stock path. */
#define MAX_BATCHES_PER_TURN 8

/* The least time between two drains within an upcall. */
#define UPCALL_DRAIN_NS 16000

struct upcall_drains {
    struct backlog_budget *budget;  /* Null outside a PMD's upcall. */
    uint64_t due;
};
DEFINE_STATIC_PER_THREAD_DATA(struct upcall_drains, upcall, { NULL, 0 })

/* Backlogs are closed so that they can empty, which a pause would put off. */
bool
spillway_pmd_may_poll(const struct dp_netdev_pmd_thread *pmd,
                      const struct netdev_rxq *rx)
{
    return (!spillway_intake_is_stopped()
            && (!upcall_queue_pauses(&pmd->spillway->upcalls, rx)
                || backlog_is_closed()));
}

/* Runs the fast path on 'batch', which came from 'rx' through 'backlog', if
 * that is nonnull.  Leaves in 'batch' what the stock path must process.
 *
 * While whole batches hit, this receives more, and returns how many packets
 * that added.  A turn of the PMD's loop has a fixed cost that is small beside
 * the stock path, but not beside this one. */
int
spillway_pmd_input(struct dp_netdev_pmd_thread *pmd, struct netdev_rxq *rx,
                   struct backlog_rxq *backlog, struct dp_packet_batch *batch,
                   odp_port_t in_port)
{
    struct fastpath *fp = &pmd->spillway->fp;
    const struct backlog_port *port = rx->backlog_port;
    bool is_tracing = trace_is_on();
    int n_more = 0;

    fp->upcalls->source = rx;
    fp->upcalls->may_shed = (!port || port->endless
                            || !backlog_port_is_patient(port));
    spillway_note_in_port(in_port);
    if (!dp_packet_batch_is_empty(batch)) {
        samples_offer("receive", NULL, rx->netdev,
                      dp_packet_data(batch->packets[0]),
                      dp_packet_size(batch->packets[0]));
    }
    if (is_tracing) {
        spillway_pmd_trace(pmd, rx, backlog, batch, in_port);
    }

    for (int i = 1; fp->cache && !dp_packet_batch_is_empty(batch); i++) {
        bool was_full = (spillway_batch_is_full(batch)
                         || spillway_poll_was_full(&rx->polls));

        fp->upcalls->pressed |= was_full;
        if (!fastpath_input(fp, batch, in_port) || !was_full
            || i == MAX_BATCHES_PER_TURN || is_tracing
            || upcall_queue_pauses(fp->upcalls, rx)) {
            break;
        }

        dp_packet_batch_init(batch);
        if (backlog) {
            backlog_recv_again(backlog, batch);
        } else {
            netdev_rxq_recv(rx, batch, NULL);
        }
        n_more += dp_packet_batch_size(batch);
    }
    if (fp->exits.n) {
        fastpath_flush(fp);
    }
    return n_more;
}

/* Returns true if a port's 'output' should go before it takes 'n_more'
 * packets, rather than grow with the batches that the fast path adds. */
bool
spillway_pmd_should_send(const struct dp_netdev_pmd_thread *pmd,
                         const struct dp_packet_batch *output, size_t n_more)
{
    size_t n = dp_packet_batch_size(output);

    return n && n + n_more > NETDEV_MAX_BURST && pmd->spillway->fp.cache;
}

/* Call this as 'batch' recirculates for the 'depth'th time.  Leaves in it what
 * the stock path must process. */
void
spillway_pmd_recirculate(struct dp_netdev_pmd_thread *pmd,
                         struct dp_packet_batch *batch, uint32_t depth)
{
    fastpath_resume(&pmd->spillway->fp, batch, depth);
}

/* Call this before an upcall, with its packet and the backlog of the queue
 * that it came from, if any, and after the upcall with null pointers. */
void
spillway_pmd_upcall(struct dp_netdev_pmd_thread *pmd, struct backlog_rxq *rxq,
                    const struct dp_packet *packet)
{
    struct backlog_budget *budget = &pmd->spillway->rx;

    if (rxq) {
        backlog_note_upcall(rxq, packet);
    }
    backlog_drain_all(budget);
    *upcall_get() = (struct upcall_drains) {
        .budget = packet && budget->n_queues ? budget : NULL,
        .due = backlog_now() + UPCALL_DRAIN_NS,
    };
}

/* Call this between the steps of a translation, in any thread.  With cold
 * caches, one upcall can take a PMD longer than a receive ring lasts. */
void
spillway_upcall_progress(void)
{
    struct upcall_drains *upcall = upcall_get();
    uint64_t start, end;

    if (upcall->budget && (start = backlog_now()) >= upcall->due) {
        backlog_drain_all(upcall->budget);

        /* With many queues, leave the upcall most of the time. */
        end = backlog_now();
        upcall->due = end + MAX(UPCALL_DRAIN_NS, 2 * (end - start));
    }
}

/* Makes waiting upcalls and transmissions, and adds what is sent to '*n_sent'.
 * Returns true if 'pmd' holds any packet, and so must not sleep. */
bool
spillway_pmd_end_iteration(struct dp_netdev_pmd_thread *pmd, uint64_t *n_sent)
{
    struct spillway_pmd *s = pmd->spillway;

    if (OVS_UNLIKELY(!upcall_queue_is_empty(&s->upcalls))) {
        *n_sent += upcall_queue_take_turn(&s->upcalls);
    }
    s->upcalls.pressed = false;

    if (OVS_UNLIKELY(backlog_tx_holds(&s->tx))) {
        *n_sent += backlog_tx_retry(&s->tx);
        return true;
    }
    return (spillway_gauge_level(&s->rx.depth) != 0
            || !upcall_queue_is_empty(&s->upcalls));
}

/* Stops 'pmd' from using its nodes of a megaflow.  Clang cannot tell that the
 * cache's PMD is 'pmd'. */
void
spillway_pmd_retire(struct dp_netdev_pmd_thread *pmd, struct megaflow_use *use)
    OVS_REQUIRES(pmd->flow_mutex) OVS_NO_THREAD_SAFETY_ANALYSIS
{
    if (use->nodes != FASTPATH_NO_NODE) {
        fastpath_cache_retire(pmd->spillway->fp.cache, use);
    }
}
