/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NIC_REGISTERS_H
#define NIC_REGISTERS_H 1

/* A model of a NIC, for tests and benchmarks.
 *
 * It has two halves in two processes.  The driver, in the switch, posts mbufs
 * to rings.  The device, in the generator, maps the switch's DPDK memory and
 * reads and writes those mbufs itself, as DMA would.  So the switch pays for
 * descriptors and cache misses but not for copies, and a frame that finds no
 * descriptor is lost whatever the switch is doing.
 *
 * This is the file that they share.
 *
 *
 * Thread-safety
 * =============
 *
 * Each index and completion has one writer, which publishes with a release.
 * The device holds 'lock' whenever it touches an mbuf, and the driver whenever
 * it starts or stops.  Either process may die at any time. */

#include <errno.h>
#include <pthread.h>
#include <stdint.h>

#include "ovs-atomic.h"
#include "util.h"

#define NIC_MAX_QUEUES 16
#define NIC_MAX_DESCRIPTORS 4096

/* Reaches another process's memory file, given its pid and descriptor. */
#define NIC_FD_PATH "/proc/%ld/fd/%d"

/* A descriptor has an offset in the switch's memory and, to send, a length. */
#define NIC_LEN_SHIFT 48

/* What the device's parser has found. */
enum nic_status {
    NIC_IP = 1 << 0,            /* IPv4 or IPv6, and so there is a hash. */
    NIC_IP_BAD = 1 << 1,        /* The IPv4 header's checksum is wrong. */
    NIC_L4 = 1 << 2,            /* TCP or UDP, and no fragment. */
    NIC_L4_BAD = 1 << 3,
    NIC_N_STATUSES = 1 << 4
};

struct nic_verdict {
    uint32_t hash;
    uint32_t packet_type;
    uint16_t len;
    uint16_t status;
};

struct nic_completion {
    struct nic_verdict verdict;
    atomic_uint32_t number;     /* One more than the frame's index. */
};
BUILD_ASSERT_DECL(sizeof(struct nic_completion) == 16);

/* Indexes run freely, from 0 at each start.  The driver keeps no more
 * descriptors posted than its queue was given. */
struct nic_ring {
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) atomic_uint32_t posted;
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) atomic_uint32_t used;
    uint32_t posted_seen;       /* The device's copy. */
    uint32_t mask;
    OVS_ALIGNED_VAR(CACHE_LINE_SIZE) uint64_t descriptors[NIC_MAX_DESCRIPTORS];
    struct nic_completion completions[NIC_MAX_DESCRIPTORS];     /* Receive. */
};

struct nic_registers {
    pthread_mutex_t lock;
    uint32_t n_starts;
    uint16_t n_rxqs, n_txqs;    /* Both 0 while the port is stopped. */
    uint16_t max_len;

    /* The switch's DPDK memory. */
    pid_t pid;
    int memory_fd;
    uint64_t memory_size;

    /* Unlike a real NIC's, this also has the frames that a stop loses, so that
     * tests can account for all. */
    uint64_t imissed;
    uint64_t ierrors;
    bool unplugged;

    struct nic_ring rx[NIC_MAX_QUEUES];
    struct nic_ring tx[NIC_MAX_QUEUES];
};

static inline void
nic_lock(struct nic_registers *registers)
{
    if (pthread_mutex_lock(&registers->lock) == EOWNERDEAD) {
        pthread_mutex_consistent(&registers->lock);
    }
}

static inline void
nic_unlock(struct nic_registers *registers)
{
    pthread_mutex_unlock(&registers->lock);
}

static inline uint32_t
nic_acquire(atomic_uint32_t *index)
{
    uint32_t value;

    atomic_read_explicit(index, &value, memory_order_acquire);
    return value;
}

static inline void
nic_release(atomic_uint32_t *index, uint32_t value)
{
    atomic_store_explicit(index, value, memory_order_release);
}

#endif /* nic/registers.h */
