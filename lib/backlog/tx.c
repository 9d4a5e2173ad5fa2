/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Packets that a full transmit queue refuses wait here, in a queue for each
 * pair of PMD and device queue, and the PMD offers them again on each turn of
 * its loop.  Later packets for that device queue line up behind them.  They
 * have all passed the port's MTU check and egress policer already.
 *
 * A reload can change which device queue a PMD uses, so nothing is held across
 * one. */

#include <config.h>
#include "backlog/tx.h"

#include <rte_mbuf.h>

#include "dp-packet.h"
#include "ovs-thread.h"
#include "ovs/spillway-hooks.h"

/* The longest wait in a burst.  Under overload the delay target applies. */
#define MAX_WAIT_US 50000

/* One retry of a queue sends at most this many more packets than it has gained
 * since the last. */
#define MAX_CATCH_UP 512

/* A reload waits for as long as some device takes a packet this often. */
#define FLUSH_PATIENCE_NS 1000000

struct backlog_txq {
    struct backlog_queue queue;
    uint64_t busy_since;
    size_t n_gained;            /* Since the last retry. */
    size_t n_stranded;          /* Dropped by the last backlog_tx_stop(). */

    /* The first 'queue.n_aside' packets, ready to send, from 'start' on. */
    struct rte_mbuf *ready[NETDEV_MAX_BURST];
    size_t start;
    uint32_t ready_stamp;
};

/* Null unless this thread is a PMD whose transmit backlog is on. */
DEFINE_STATIC_PER_THREAD_DATA(struct backlog_tx *, current_tx, NULL)

static struct backlog_txq *
txq_at(const struct backlog_tx *tx, size_t i)
{
    return CONTAINER_OF(tx->budget.queues[i], struct backlog_txq, queue);
}

static struct backlog_txq *
txq_find(const struct backlog_tx *tx, const struct netdev *netdev, int qid)
{
    for (size_t i = 0; i < tx->budget.n_queues; i++) {
        struct backlog_txq *txq = txq_at(tx, i);

        if (txq->queue.netdev == netdev && txq->queue.queue_id == qid) {
            return txq;
        }
    }
    return NULL;
}

static void
count_absent(struct backlog_tx *tx)
{
    tx->budget.n_absent = tx->n_ports - MIN(tx->n_ports, tx->budget.n_queues);
}

static struct backlog_txq *
txq_create(struct backlog_tx *tx, struct netdev *netdev, int qid)
    OVS_EXCLUDED(tx->mutex)
{
    struct backlog_txq *txq = xzalloc_cacheline(sizeof *txq);
    struct netdev_dpdk_info info;

    netdev_dpdk_get_info(netdev, &info);
    txq->queue.netdev = netdev;
    txq->queue.mp = info.mempool;
    txq->queue.queue_id = qid;
    txq->queue.tx = true;

    ovs_mutex_lock(&tx->mutex);
    backlog_budget_join(&tx->budget, &txq->queue);
    ovs_mutex_unlock(&tx->mutex);
    count_absent(tx);
    return txq;
}

static void
txq_append(struct backlog_txq *txq, struct rte_mbuf **mbufs, size_t n)
{
    struct backlog_queue *queue = &txq->queue;
    uint64_t now = backlog_now();
    size_t n_fit = 0;

    if (!backlog_queue_depth(queue)) {
        txq->busy_since = now;
    }
    while (n_fit < n && backlog_queue_has_memory(queue)) {
        /* A push takes at most a batch, and a send can have several. */
        size_t room = backlog_queue_room(queue);
        size_t n_now = MIN(n - n_fit, MIN(room, NETDEV_MAX_BURST));

        if (!n_now) {
            break;
        }
        backlog_queue_push(queue, &mbufs[n_fit], n_now, false, now);
        n_fit += n_now;
    }
    txq->n_gained += n_fit;
    rte_pktmbuf_free_bulk(&mbufs[n_fit], n - n_fit);
    backlog_queue_count_drops(queue, BACKLOG_DROP_FULL, n - n_fit);
    backlog_queue_publish(queue);
}

static void
txq_drop_ready(struct backlog_txq *txq, enum backlog_drop reason)
{
    rte_pktmbuf_free_bulk(&txq->ready[txq->start], txq->queue.n_aside);
    backlog_queue_count_drops(&txq->queue, reason, txq->queue.n_aside);
    txq->queue.n_aside = 0;
}

static size_t
txq_retry(struct backlog_txq *txq, uint64_t now)
{
    struct backlog_queue *queue = &txq->queue;
    uint32_t max_wait = MAX_WAIT_US;
    size_t n_total = 0;

    if (now > txq->busy_since + BACKLOG_BURST_NS) {
        max_wait = MIN(max_wait, queue->budget->settings.target_us);
    }
    if ((int32_t) (backlog_stamp(now) - max_wait - txq->ready_stamp) > 0) {
        txq_drop_ready(txq, BACKLOG_DROP_EXPIRED);
    }
    backlog_queue_expire(queue, now, max_wait);

    while (n_total < txq->n_gained + MAX_CATCH_UP
           && backlog_queue_depth(queue)) {
        size_t n;

        if (!queue->n_aside) {
            txq->start = 0;
            txq->ready_stamp = backlog_ring_first_stamp(&queue->ring);
            queue->n_aside = backlog_queue_pop(queue, txq->ready,
                                               ARRAY_SIZE(txq->ready));
        }

        n = netdev_dpdk_try_send(queue->netdev, queue->queue_id,
                                 &txq->ready[txq->start], queue->n_aside);
        if (!n) {
            break;
        }
        backlog_queue_count_delay(queue, txq->ready_stamp, now, n);
        txq->start += n;
        queue->n_aside -= n;
        n_total += n;
    }
    txq->n_gained = 0;
    backlog_queue_publish(queue);
    return n_total;
}

/* Offers waiting packets to their devices.  Returns the number sent. */
size_t
backlog_tx_retry(struct backlog_tx *tx)
{
    uint64_t now = backlog_now();
    size_t n = 0;

    for (size_t i = 0; i < tx->budget.n_queues; i++) {
        if (backlog_queue_depth(tx->budget.queues[i])) {
            n += txq_retry(txq_at(tx, i), now);
        }
    }
    return n;
}

/* If earlier packets are waiting for queue 'qid' of 'netdev', takes the 'n' in
 * 'mbufs' and returns 'n'.  Otherwise returns 0. */
int
backlog_tx_defer(struct netdev *netdev, int qid, struct rte_mbuf **mbufs,
                 int n)
{
    struct backlog_tx *tx = *current_tx_get();

    if (OVS_UNLIKELY(tx && backlog_tx_holds(tx))) {
        struct backlog_txq *txq = txq_find(tx, netdev, qid);

        if (txq && backlog_queue_depth(&txq->queue)) {
            txq_append(txq, mbufs, n);
            return n;
        }
    }
    return 0;
}

/* If this thread has a transmit backlog, takes the 'n' packets in 'mbufs',
 * which queue 'qid' of 'netdev' has refused, and returns 'n'.  Otherwise
 * returns 0. */
int
backlog_tx_hold(struct netdev *netdev, int qid, struct rte_mbuf **mbufs, int n)
{
    struct backlog_tx *tx = n ? *current_tx_get() : NULL;
    struct backlog_txq *txq;

    if (OVS_LIKELY(!tx)) {
        return 0;
    }
    txq = txq_find(tx, netdev, qid);
    txq_append(txq ? txq : txq_create(tx, netdev, qid), mbufs, n);
    return n;
}

/* Sends what the devices will take, drops the rest, and holds no more. */
void
backlog_tx_stop(struct backlog_tx *tx)
{
    uint64_t last_progress = backlog_now();

    *current_tx_get() = NULL;
    while (backlog_tx_holds(tx)) {
        if (backlog_tx_retry(tx)) {
            last_progress = backlog_now();
        } else if (backlog_now() > last_progress + FLUSH_PATIENCE_NS) {
            break;
        }
    }

    for (size_t i = 0; i < tx->budget.n_queues; i++) {
        struct backlog_queue *queue = tx->budget.queues[i];

        txq_at(tx, i)->n_stranded = backlog_queue_depth(queue);
        txq_drop_ready(txq_at(tx, i), BACKLOG_DROP_RECONFIGURE);
        backlog_queue_count_drops(queue, BACKLOG_DROP_RECONFIGURE,
                                  backlog_ring_clear(&queue->ring));
        backlog_queue_publish(queue);
    }
}

/* Frees the queues, which must be empty, of ports that are not in 'keep'. */
static void
prune_queues(struct backlog_tx *tx, const struct hmapx *keep)
    OVS_EXCLUDED(tx->mutex)
{
    struct backlog_budget *budget = &tx->budget;
    size_t n = 0;

    ovs_mutex_lock(&tx->mutex);
    for (size_t i = 0; i < budget->n_queues; i++) {
        if (keep && hmapx_contains(keep, budget->queues[i]->netdev)) {
            budget->queues[n++] = budget->queues[i];
        } else {
            backlog_count_orphans(true, txq_at(tx, i)->n_stranded);
            free_cacheline(txq_at(tx, i));
        }
    }
    budget->n_queues = n;
    ovs_mutex_unlock(&tx->mutex);
}

/* Makes 'tx', which must be stopped, serve the calling PMD, which can send to
 * the DPDK ports in 'netdevs'. */
void
backlog_tx_start(struct backlog_tx *tx,
                 const struct backlog_settings *settings,
                 const struct hmapx *netdevs)
{
    struct hmapx_node *node;

    prune_queues(tx, settings->pool ? netdevs : NULL);
    tx->budget.settings = *settings;
    tx->n_ports = hmapx_count(netdevs);
    count_absent(tx);

    if (settings->pool) {
        *current_tx_get() = tx;
        HMAPX_FOR_EACH (node, netdevs) {
            /* Makes the counter appear in the interface's statistics. */
            netdev_dpdk_count_backlog_drops(node->data, true, 0);
        }
    }
}

void
backlog_tx_init(struct backlog_tx *tx)
{
    memset(tx, 0, sizeof *tx);
    ovs_mutex_init(&tx->mutex);
}

void
backlog_tx_uninit(struct backlog_tx *tx)
{
    prune_queues(tx, NULL);
    backlog_budget_uninit(&tx->budget);
    ovs_mutex_destroy(&tx->mutex);
}
