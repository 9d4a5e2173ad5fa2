/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef BACKLOG_COST_H
#define BACKLOG_COST_H 1

/* What to do with large frames when a device is filling.
 *
 * Small frames are copied, which is always faster than forwarding them.  Large
 * ones can keep their mbufs, but then the driver must fill others that are in
 * no cache.  That costs a NIC's driver little, and one that copies more than a
 * second copy would.  Either way can also be slower than the fast path, and
 * then a drain loses more than it saves.  All this depends on the driver and
 * the machine, so each queue measures it.
 *
 * Times are in nanoseconds.  All-zero-bytes is a valid initial value. */

#include <stdint.h>

#include "util.h"

/* A mean length below this has too few large frames to matter. */
#define BACKLOG_COST_MIN_LEN 160

/* A way that is not in use is not measured, so its cost must lapse. */
#define BACKLOG_COST_LIFETIME UINT64_C(10000000000)

enum backlog_way {
    BACKLOG_HOLD,
    BACKLOG_COPY,
    BACKLOG_LEAVE               /* In the device. */
};

struct backlog_cost {
    /* For each packet, receiving it and storing it. */
    struct backlog_way_cost {
        uint32_t ns;
        uint32_t len;           /* The mean that 'ns' is for. */
        uint64_t lapses_at;
    } ways[BACKLOG_LEAVE];

    /* For each packet, forwarding it. */
    uint32_t direct;            /* From the device. */
    uint32_t released;          /* From the ring, or 0 if that is empty. */
};

/* An interrupt or a cold cache only ever makes a sample too long. */
static inline void
backlog_cost_average(uint32_t *mean, uint64_t sample)
{
    sample = MIN(MAX(sample, 1), 100000);
    *mean = *mean ? (3 * *mean + MIN(sample, 2 * *mean + 8) + 2) / 4 : sample;
}

/* Returns what forwarding would cost with no backlog, or less, or 0. */
static inline uint32_t
backlog_cost_forward(const struct backlog_cost *cost)
{
    return (cost->released && cost->released < cost->direct ? cost->released
            : cost->direct);
}

/* Until it is measured, a way is taken to be as cheap as it could be. */
static inline uint32_t
backlog_cost_of(const struct backlog_cost *cost, enum backlog_way way,
                uint32_t len, uint64_t now)
{
    const struct backlog_way_cost *known = &cost->ways[way];

    return (now < known->lapses_at && len > known->len / 2
            && len < known->len * 2 ? known->ns
            : way == BACKLOG_COPY ? 16 + len / 32 : 8);
}

static inline void
backlog_cost_stored(struct backlog_cost *cost, enum backlog_way way,
                    uint64_t ns_per_packet, uint32_t len, uint64_t now)
{
    if (len >= BACKLOG_COST_MIN_LEN) {
        struct backlog_way_cost *known = &cost->ways[way];

        known->ns = backlog_cost_of(cost, way, len, now);
        backlog_cost_average(&known->ns, ns_per_packet);
        known->len = len;
        known->lapses_at = now + BACKLOG_COST_LIFETIME;
    }
}

/* Returns the cheaper way to store frames whose mean length is 'len'.  Copies
 * use the pool up, so they must win by a margin. */
static inline enum backlog_way
backlog_cost_cheaper(const struct backlog_cost *cost, uint32_t len,
                     uint64_t now)
{
    uint32_t hold = backlog_cost_of(cost, BACKLOG_HOLD, len, now);
    uint32_t copy = backlog_cost_of(cost, BACKLOG_COPY, len, now);

    return (len >= BACKLOG_COST_MIN_LEN && copy < hold - hold / 4
            ? BACKLOG_COPY : BACKLOG_HOLD);
}

/* Like backlog_cost_cheaper(), but storing must also beat forwarding, and by a
 * margin, because it makes that slower.  A copy must also be copied back. */
static inline enum backlog_way
backlog_cost_choose(const struct backlog_cost *cost, uint32_t len,
                    uint64_t now)
{
    enum backlog_way way = backlog_cost_cheaper(cost, len, now);
    uint32_t forward = backlog_cost_forward(cost);
    uint32_t store = (backlog_cost_of(cost, way, len, now)
                      * (way == BACKLOG_COPY ? 2 : 1));

    return (len >= BACKLOG_COST_MIN_LEN && forward
            && store > forward - forward / 4 ? BACKLOG_LEAVE : way);
}

#endif /* backlog/cost.h */
