/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef UTIL_COUNTER_H
#define UTIL_COUNTER_H 1

#include <stdint.h>

#include "ovs-atomic.h"
#include "util.h"

/* A statistic that one thread at a time increases and the main thread reads
 * and clears.  Clearing moves the reader's origin, so the writer needs no
 * locked instruction.  All-zero-bytes is a valid initial value. */
struct spillway_counter {
    atomic_uint64_t total;
    atomic_uint64_t origin;     /* Written by the main thread. */
};

static inline uint64_t
spillway_counter_total(const struct spillway_counter *counter)
{
    uint64_t total;

    atomic_read_relaxed(CONST_CAST(atomic_uint64_t *, &counter->total),
                        &total);
    return total;
}

static inline void
spillway_counter_add(struct spillway_counter *counter, uint64_t n)
{
    atomic_store_relaxed(&counter->total, spillway_counter_total(counter) + n);
}

static inline uint64_t
spillway_counter_read(const struct spillway_counter *counter)
{
    uint64_t origin;

    atomic_read_relaxed(CONST_CAST(atomic_uint64_t *, &counter->origin),
                        &origin);
    return spillway_counter_total(counter) - origin;
}

static inline uint64_t
spillway_counter_sum(const struct spillway_counter counters[], size_t n)
{
    uint64_t sum = 0;

    for (size_t i = 0; i < n; i++) {
        sum += spillway_counter_read(&counters[i]);
    }
    return sum;
}

static inline void
spillway_counter_clear(struct spillway_counter *counter)
{
    atomic_store_relaxed(&counter->origin, spillway_counter_total(counter));
}

/* A level and the highest value that it has had, under the same rules.  The
 * main thread clears the peak by asking the writer to. */
struct spillway_gauge {
    atomic_uint32_t level;
    atomic_uint32_t peak;
    atomic_bool clear;
};

static inline uint32_t
spillway_gauge_level(const struct spillway_gauge *gauge)
{
    uint32_t level;

    atomic_read_relaxed(CONST_CAST(atomic_uint32_t *, &gauge->level), &level);
    return level;
}

static inline uint32_t
spillway_gauge_peak(const struct spillway_gauge *gauge_)
{
    struct spillway_gauge *gauge = CONST_CAST(struct spillway_gauge *, gauge_);
    uint32_t peak;
    bool clear;

    atomic_read_explicit(&gauge->clear, &clear, memory_order_acquire);
    atomic_read_relaxed(&gauge->peak, &peak);
    return clear ? spillway_gauge_level(gauge) : peak;
}

static inline void
spillway_gauge_set(struct spillway_gauge *gauge, uint32_t level)
{
    uint32_t peak;
    bool clear;

    atomic_read_relaxed(&gauge->clear, &clear);
    if (OVS_UNLIKELY(clear)) {
        atomic_store_relaxed(&gauge->peak, spillway_gauge_level(gauge));
        atomic_store_explicit(&gauge->clear, false, memory_order_release);
    }
    atomic_read_relaxed(&gauge->peak, &peak);
    atomic_store_relaxed(&gauge->peak, MAX(peak, level));
    atomic_store_relaxed(&gauge->level, level);
}

static inline void
spillway_gauge_clear(struct spillway_gauge *gauge)
{
    atomic_store_relaxed(&gauge->clear, true);
}

#endif /* util/counter.h */
