/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "queues.h"

/* Both drivers wait for this many free descriptors, and then refill them
 * before they look for frames. */
#define REFILL_BATCH 64

/* Sent mbufs are freed once there are this many. */
#define FREE_BATCH 32

/* mlx5 never calls a checksum bad. */
static uint64_t
mlx5_checksum_flags(enum nic_status status)
{
    return (((status & (NIC_IP | NIC_IP_BAD)) == NIC_IP
             ? RTE_MBUF_F_RX_IP_CKSUM_GOOD : 0)
            | ((status & (NIC_L4 | NIC_L4_BAD)) == NIC_L4
               ? RTE_MBUF_F_RX_L4_CKSUM_GOOD : 0));
}

/* ice calls good whatever it has not found bad, even in ICMP or a fragment. */
static uint64_t
ice_checksum_flags(enum nic_status status)
{
    if (!(status & NIC_IP)) {
        return 0;
    }
    return ((status & NIC_IP_BAD ? RTE_MBUF_F_RX_IP_CKSUM_BAD
             : RTE_MBUF_F_RX_IP_CKSUM_GOOD)
            | (status & NIC_L4_BAD ? RTE_MBUF_F_RX_L4_CKSUM_BAD
               : RTE_MBUF_F_RX_L4_CKSUM_GOOD)
            | RTE_MBUF_F_RX_OUTER_L4_CKSUM_GOOD);
}

/* Returns the model whose name 'name' starts with, or null. */
const struct nic_model *
nic_model_find(const char *name)
{
    static const struct nic_model models[] = {
        { "mlx5", true, false, mlx5_checksum_flags },
        { "ice", false, true, ice_checksum_flags },
    };

    for (size_t i = 0; i < ARRAY_SIZE(models); i++) {
        if (!strncmp(name, models[i].name, strlen(models[i].name))) {
            return &models[i];
        }
    }
    return NULL;
}

static void
refill(struct nic_queue *q)
{
    uint32_t n = MIN(REFILL_BATCH, q->size / 4);
    uint32_t posted = q->posted;

    while (q->size - (q->posted - q->reaped) >= n) {
        uint32_t slot = q->posted & (q->size - 1);

        if (rte_mempool_get_bulk(q->mp, (void **) &q->mbufs[slot], n)) {
            spillway_counter_add(&q->nombuf, n);
            break;
        }
        for (uint32_t i = slot; i < slot + n; i++) {
            q->ring->descriptors[i] = ((uintptr_t) q->mbufs[i]->buf_addr
                                       + RTE_PKTMBUF_HEADROOM - q->memory);
        }
        q->posted += n;
    }
    if (q->posted != posted) {
        nic_release(&q->ring->posted, q->posted);
    }
}

void
nic_queue_start(struct nic_queue *q)
{
    memset(q->ring, 0, sizeof *q->ring);
    q->ring->mask = q->size - 1;
    q->posted = q->reaped = 0;
    if (q->mp) {
        for (size_t i = 0; i < NIC_N_STATUSES; i++) {
            q->flags[i] = ((q->rss && i & NIC_IP ? RTE_MBUF_F_RX_RSS_HASH : 0)
                           | (q->checksums ? q->model->checksum_flags(i) : 0));
        }
        refill(q);
    }
}

static void
free_until(struct nic_queue *q, uint32_t end)
{
    for (; q->reaped != end; q->reaped++) {
        rte_pktmbuf_free(q->mbufs[q->reaped & (q->size - 1)]);
    }
}

void
nic_queue_stop(struct nic_queue *q)
{
    free_until(q, q->posted);
}

static bool
is_complete(const struct nic_queue *q, uint32_t index)
{
    struct nic_completion *c = &q->ring->completions[index & (q->size - 1)];

    return nic_acquire(&c->number) == index + 1;
}

uint16_t
nic_queue_receive(void *q_, struct rte_mbuf **mbufs, uint16_t max)
{
    struct nic_queue *q = q_;
    uint32_t mask = q->size - 1;
    uint32_t n_bytes = 0;
    uint16_t n = 0;

    refill(q);
    if (q->model->stops_at_end) {
        max = MIN(max, q->size - (q->reaped & mask));
    }
    while (n < max && is_complete(q, q->reaped + n)) {
        n++;
    }
    if (!n) {
        return 0;
    } else if (n == max && n > 4 && q->model->compresses) {
        n -= q->n_full_batches++ % 4;
    }

    for (uint16_t i = 0; i < n; i++) {
        uint32_t slot = (q->reaped + i) & mask;
        struct nic_verdict verdict = q->ring->completions[slot].verdict;
        struct rte_mbuf *m = mbufs[i] = q->mbufs[slot];

        m->data_off = RTE_PKTMBUF_HEADROOM;
        m->port = q->port;
        m->ol_flags = q->flags[verdict.status];
        m->packet_type = verdict.packet_type;
        m->pkt_len = m->data_len = verdict.len;
        m->vlan_tci = 0;
        m->hash.rss = verdict.hash;
        n_bytes += verdict.len;
    }
    q->reaped += n;
    spillway_counter_add(&q->packets, n);
    spillway_counter_add(&q->bytes, n_bytes);
    return n;
}

uint16_t
nic_queue_transmit(void *q_, struct rte_mbuf **mbufs, uint16_t n)
{
    struct nic_queue *q = q_;
    uint32_t n_bytes = 0;

    if (q->posted - q->reaped >= MIN(FREE_BATCH, q->size)) {
        free_until(q, nic_acquire(&q->ring->used));
    }
    n = MIN(n, q->size - (q->posted - q->reaped));
    for (uint16_t i = 0; i < n; i++) {
        uint32_t slot = q->posted++ & (q->size - 1);
        struct rte_mbuf *m = q->mbufs[slot] = mbufs[i];

        q->ring->descriptors[slot]
            = ((rte_pktmbuf_mtod(m, uintptr_t) - q->memory)
               | (uint64_t) m->data_len << NIC_LEN_SHIFT);
        n_bytes += m->data_len;
    }
    nic_release(&q->ring->posted, q->posted);
    spillway_counter_add(&q->packets, n);
    spillway_counter_add(&q->bytes, n_bytes);
    return n;
}
