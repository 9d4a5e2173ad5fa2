/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef BACKLOG_COST_H
#define BACKLOG_COST_H 1

/* Whether draining a queue is any faster than forwarding its packets.
 *
 * Small frames are copied, which always is.  Large ones keep their mbufs, so
 * the driver must fill others that are in no cache.  That can take longer than
 * the fast path does, and then a drain loses more than it saves.  Which is so
 * depends on the driver and the machine, so each queue measures both.
 *
 * Times are in nanoseconds.  All-zero-bytes is a valid initial value. */

#include <stdbool.h>
#include <stdint.h>

#include "util.h"

/* A mean length below this has too few large frames to matter. */
#define BACKLOG_COST_MIN_LEN 160

/* Nothing is measured while there are no drains, so a verdict must lapse. */
#define BACKLOG_COST_LIFETIME UINT64_C(60000000000)

struct backlog_cost {
    uint32_t forward;           /* For each packet. */
    uint32_t drain;             /* For each packet, of mean length 'len'. */
    uint32_t len;
    uint64_t drained_at;
};

/* An interrupt or a cold cache only ever makes a sample too long. */
static inline void
backlog_cost_average(uint32_t *mean, uint64_t sample)
{
    sample = MIN(sample, *mean ? 2 * *mean + 8 : 100000);
    *mean = *mean ? (3 * *mean + MIN(sample, 100000)) / 4 : sample;
}

static inline void
backlog_cost_forwarded(struct backlog_cost *cost, uint64_t ns_per_packet)
{
    backlog_cost_average(&cost->forward, ns_per_packet);
}

static inline void
backlog_cost_drained(struct backlog_cost *cost, uint64_t ns_per_packet,
                     uint32_t mean_len, uint64_t now)
{
    if (mean_len >= BACKLOG_COST_MIN_LEN) {
        /* One sample alone never stops drains. */
        cost->drain = cost->drain ? cost->drain : cost->forward / 2 + 1;
        backlog_cost_average(&cost->drain, ns_per_packet);
        cost->len = mean_len;
        cost->drained_at = now;
    }
}

/* Returns true if some frames are known not to be worth draining.  A drain
 * must win by a margin, because it makes forwarding slower too. */
static inline bool
backlog_cost_is_high(const struct backlog_cost *cost, uint64_t now)
{
    return (cost->forward && cost->drain > cost->forward - cost->forward / 4
            && now < cost->drained_at + BACKLOG_COST_LIFETIME);
}

static inline bool
backlog_cost_is_futile(const struct backlog_cost *cost, uint32_t mean_len,
                       uint64_t now)
{
    return (backlog_cost_is_high(cost, now)
            && mean_len >= MAX(cost->len / 2, BACKLOG_COST_MIN_LEN));
}

#endif /* backlog/cost.h */
