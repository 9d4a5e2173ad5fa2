/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "device.h"

#include <fcntl.h>
#include <rte_mbuf.h>
#include <sys/mman.h>
#include <unistd.h>

/* Entries in the table from a hash to a queue, which deals them in turn. */
#define RETA_SIZE 512

struct nic_device {
    struct nic_registers *registers;

    /* These are guarded by the registers' lock. */
    uint32_t n_starts;          /* The one that 'memory' is for. */
    uint8_t *memory;
    size_t memory_size;
    uint8_t reta[RETA_SIZE];
    uint16_t next_txq;
};

static void *
map_file(const char *file_name, size_t size)
{
    int fd = open(file_name, O_RDWR);
    void *memory;

    if (fd < 0) {
        return NULL;
    }
    memory = mmap(NULL, size, PROT_READ | PROT_WRITE,
                  MAP_SHARED | MAP_NORESERVE, fd, 0);
    close(fd);
    return memory == MAP_FAILED ? NULL : memory;
}

/* Returns null if the driver has yet to make 'file_name'. */
struct nic_device *
nic_device_open(const char *file_name)
{
    struct nic_registers *registers = map_file(file_name, sizeof *registers);
    struct nic_device *device = NULL;

    if (registers) {
        device = xzalloc(sizeof *device);
        device->registers = registers;
    }
    return device;
}

static void
unmap_memory(struct nic_device *device)
{
    if (device->memory) {
        munmap(device->memory, device->memory_size);
    }
}

void
nic_device_close(struct nic_device *device)
{
    if (device) {
        unmap_memory(device);
        munmap(device->registers, sizeof *device->registers);
        free(device);
    }
}

/* Takes the lock, and returns true if the port is started. */
static bool
enter(struct nic_device *device)
{
    struct nic_registers *registers = device->registers;

    nic_lock(registers);
    if (OVS_UNLIKELY(device->n_starts != registers->n_starts)
        && registers->n_rxqs) {
        char *name = xasprintf(NIC_FD_PATH, (long int) registers->pid,
                               registers->memory_fd);

        unmap_memory(device);
        device->n_starts = registers->n_starts;
        device->memory_size = registers->memory_size;
        device->memory = map_file(name, device->memory_size);
        free(name);

        for (size_t i = 0; i < RETA_SIZE; i++) {
            device->reta[i] = i % registers->n_rxqs;
        }
    }
    return registers->n_rxqs && device->memory;
}

bool
nic_device_is_started(struct nic_device *device)
{
    bool started = enter(device);

    nic_unlock(device->registers);
    return started;
}

void
nic_device_plug(struct nic_device *device, bool plugged)
{
    nic_lock(device->registers);
    device->registers->unplugged = !plugged;
    nic_unlock(device->registers);
}

/* Takes a descriptor of 'ring' into '*index', if there is one. */
static inline bool
claim(struct nic_ring *ring, uint32_t *index)
{
    atomic_read_relaxed(&ring->used, index);
    if (*index == ring->posted_seen) {
        ring->posted_seen = nic_acquire(&ring->posted);
        if (*index == ring->posted_seen) {
            return false;
        }
    }
    atomic_store_relaxed(&ring->used, *index + 1);
    return true;
}

/* Takes 'n' frames, at most NIC_MAX_BURST, from the wire, and returns 'n'.  If
 * 'patient', stops instead at the first that would be missed, and returns how
 * many came before it. */
size_t
nic_device_deliver(struct nic_device *device, const struct nic_frame frames[],
                   size_t n, bool patient)
{
    struct nic_registers *registers = device->registers;
    struct {
        const struct nic_frame *frame;
        struct nic_completion *completion;
        uint8_t *buffer;
        uint32_t index;
    } writes[NIC_MAX_BURST], *w = writes;
    size_t i;

    if (!enter(device) || registers->unplugged) {
        registers->imissed += patient || registers->unplugged ? 0 : n;
        nic_unlock(registers);
        return patient ? 0 : n;
    }

    for (i = 0; i < n; i++) {
        const struct nic_verdict *verdict = &frames[i].verdict;
        struct nic_ring *ring;

        ring = &registers->rx[device->reta[verdict->hash % RETA_SIZE]];
        if (OVS_UNLIKELY(verdict->len > registers->max_len)) {
            registers->ierrors++;
        } else if (claim(ring, &w->index)) {
            uint32_t slot = w->index & ring->mask;

            w->frame = &frames[i];
            w->completion = &ring->completions[slot];
            w->buffer = device->memory + ring->descriptors[slot];
            for (size_t at = 0; at < verdict->len; at += CACHE_LINE_SIZE) {
                OVS_PREFETCH_WRITE(w->buffer + at);
            }
            OVS_PREFETCH(&ring->descriptors[(slot + 32) & ring->mask]);
            w++;
        } else if (patient) {
            break;
        } else {
            registers->imissed++;
        }
    }

    for (size_t j = 0; &writes[j] < w; j++) {
        const struct nic_frame *frame = writes[j].frame;

        if (frame->verdict.len <= CACHE_LINE_SIZE) {
            memcpy(writes[j].buffer, frame->data, CACHE_LINE_SIZE);
        } else {
            memcpy(writes[j].buffer, frame->data, frame->verdict.len);
        }
    }
    for (size_t j = 0; &writes[j] < w; j++) {
        writes[j].completion->verdict = writes[j].frame->verdict;
        nic_release(&writes[j].completion->number, writes[j].index + 1);
    }
    nic_unlock(registers);
    return i;
}

static size_t
fetch_from(struct nic_device *device, struct nic_ring *ring,
           struct rte_mempool *mp, struct rte_mbuf *mbufs[], size_t max)
{
    uint32_t posted = nic_acquire(&ring->posted);
    uint32_t used = nic_acquire(&ring->used);
    size_t n = 0;

    for (; used != posted && n < max; used++) {
        uint64_t descriptor = ring->descriptors[used & ring->mask];
        uint64_t offset = descriptor & ((UINT64_C(1) << NIC_LEN_SHIFT) - 1);
        uint16_t len = descriptor >> NIC_LEN_SHIFT;
        struct rte_mbuf *m = rte_pktmbuf_alloc(mp);
        void *data;

        if (!m) {
            break;
        }
        data = rte_pktmbuf_append(m, len);
        if (data && !device->registers->unplugged) {
            memcpy(data, device->memory + offset, len);
            mbufs[n++] = m;
        } else {
            rte_pktmbuf_free(m);
        }
    }
    nic_release(&ring->used, used);
    return n;
}

/* Copies up to 'max' frames that the switch has sent into mbufs from 'mp'.
 * Returns their number. */
size_t
nic_device_fetch(struct nic_device *device, struct rte_mempool *mp,
                 struct rte_mbuf *mbufs[], size_t max)
{
    struct nic_registers *registers = device->registers;
    size_t n = 0;

    if (enter(device)) {
        for (size_t i = 0; !n && i < registers->n_txqs; i++) {
            if (++device->next_txq >= registers->n_txqs) {
                device->next_txq = 0;
            }
            n = fetch_from(device, &registers->tx[device->next_txq], mp, mbufs,
                           max);
        }
    }
    nic_unlock(registers);
    return n;
}
