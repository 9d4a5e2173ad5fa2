/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef TRACE_SAMPLES_H
#define TRACE_SAMPLES_H 1

/* A recent frame for each kind of loss, so that "top" can say whose it is.
 *
 * A device drops frames that nobody sees.  For those losses, there is a sample
 * of what the port has received, and of what it has been given to send.
 *
 * Each kind is sampled once in a round, which lasts a second or until the next
 * read.  Its other frames cost a hash and a comparison.
 *
 *
 * Thread-safety
 * =============
 *
 * Any thread may offer a frame, and none waits: it leaves the sample to a
 * later frame if the mutex is taken.  The rest is for the main thread. */

#include "hash.h"
#include "openvswitch/types.h"
#include "util/atomic-value.h"

struct netdev;

#define SAMPLES_N_MARKS 1024

struct sample {
    const char *place, *cause;  /* The cause is null if it was not lost. */
    char *port;                 /* If null, it came in by 'in_port'. */
    odp_port_t in_port;
    long long int at_ms;
    size_t size;
    uint8_t head[256];
};

odp_port_t samples_swap_in_port(odp_port_t);
void samples_run(void);
void samples_read(void (*)(const struct sample *, const char *flow, void *aux),
                  void *aux);

extern atomic_uint32_t samples_round, samples_marks[SAMPLES_N_MARKS];
void samples_take__(const char *place, const char *cause,
                    const struct netdev *, const void *frame, size_t size,
                    uint32_t mark);

/* 'place' and 'cause' are literals.  'netdev' is null for the datapath. */
static inline void
samples_offer(const char *place, const char *cause,
              const struct netdev *netdev, const void *frame, size_t size)
{
    uint32_t round = read_relaxed(&samples_round);
    uint64_t kind = (uintptr_t) netdev + (uintptr_t) (cause ? cause : place);

    /* Two kinds share a mark in one round, and seldom in the next. */
    uint32_t mark = kind * (round * UINT64_C(0x9e3779b97f4a7c15) | 1) >> 54;

    BUILD_ASSERT(SAMPLES_N_MARKS == 1 << (64 - 54));
    if (OVS_UNLIKELY(read_relaxed(&samples_marks[mark]) != round)) {
        samples_take__(place, cause, netdev, frame, size, mark);
    }
}

#endif /* trace/samples.h */
