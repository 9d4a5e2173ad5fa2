/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NIC_QUEUES_H
#define NIC_QUEUES_H 1

/* The model NIC's receive and transmit functions.  A queue belongs to one
 * thread at a time, and any may read its counters. */

#include <rte_mbuf.h>

#include "../registers.h"
#include "util/counter.h"

/* How the vector receive function of a real driver behaves. */
struct nic_model {
    const char *name;
    bool compresses;            /* A full batch is 0 to 3 frames short. */
    bool stops_at_end;          /* A batch does not wrap around the ring. */
    uint64_t (*checksum_flags)(enum nic_status);
};

const struct nic_model *nic_model_find(const char *name);

struct nic_queue {
    struct nic_ring *ring;
    const struct nic_model *model;
    struct rte_mempool *mp;     /* For receiving. */
    uintptr_t memory;           /* Where the device's offsets count from. */
    uint16_t port;
    bool rss, checksums;

    uint32_t size;
    uint32_t posted;            /* The queue holds the mbufs between these. */
    uint32_t reaped;
    uint32_t n_full_batches;
    uint64_t flags[NIC_N_STATUSES];

    struct spillway_counter packets, bytes, nombuf;
    struct rte_mbuf *mbufs[NIC_MAX_DESCRIPTORS];
};

void nic_queue_start(struct nic_queue *);
void nic_queue_stop(struct nic_queue *);
uint16_t nic_queue_receive(void *queue, struct rte_mbuf **, uint16_t n);
uint16_t nic_queue_transmit(void *queue, struct rte_mbuf **, uint16_t n);

#endif /* nic/driver/queues.h */
