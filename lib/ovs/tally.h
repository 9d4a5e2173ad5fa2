/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_TALLY_H
#define OVS_TALLY_H 1

/* Packet counters that lie close together, on huge pages.
 *
 * A megaflow's own counters are in the heap, a page or so from the next one's.
 * With thousands in use, each packet would wait for a page table walk.
 *
 *
 * Thread-safety
 * =============
 *
 * A tally has one writer, and any thread may read it.  Any thread may allocate
 * and free.  Runs do not share cache lines, and their memory never goes to
 * another use, so a stale id can at worst spoil a count. */

#include "dpif.h"
#include "ovs-atomic.h"

#define SPILLWAY_TALLY_MAX_RUN 64

struct spillway_tally {
    atomic_uint64_t n_packets;
    atomic_uint64_t n_bytes;
    atomic_llong used;
    atomic_uint16_t tcp_flags;
    bool is_megaflows;          /* It is in a 'struct megaflow_tally'. */
    uint32_t id;                /* In the first of a run. */
};
BUILD_ASSERT_DECL(sizeof(struct spillway_tally) == 32);

struct spillway_tally *spillway_tally_alloc(size_t n);
void spillway_tally_free(struct spillway_tally *, size_t n);
struct spillway_tally *spillway_tally_find(uint32_t id);
void spillway_tally_read(const struct spillway_tally *,
                         struct dpif_flow_stats *);

void *spillway_reserve(size_t);

static inline ALWAYS_INLINE void
spillway_tally_add(struct spillway_tally *tally, uint32_t n_packets,
                   uint32_t n_bytes, uint16_t tcp_flags, long long int now_ms)
{
    uint16_t flags;
    uint64_t n;

    atomic_store_relaxed(&tally->used, now_ms);
    atomic_read_relaxed(&tally->n_packets, &n);
    atomic_store_relaxed(&tally->n_packets, n + n_packets);
    atomic_read_relaxed(&tally->n_bytes, &n);
    atomic_store_relaxed(&tally->n_bytes, n + n_bytes);
    if (!__builtin_constant_p(tcp_flags) || tcp_flags) {
        atomic_read_relaxed(&tally->tcp_flags, &flags);
        atomic_store_relaxed(&tally->tcp_flags, flags | tcp_flags);
    }
}

#endif /* ovs/tally.h */
