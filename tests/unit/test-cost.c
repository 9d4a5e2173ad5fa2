/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "test-spillway.h"

#include "backlog/cost.h"
#include "check.h"

/* Returns the way that a queue settles on, given the true costs. */
static enum backlog_way
settle(struct backlog_cost *cost, uint32_t len, uint64_t forward,
       uint64_t hold, uint64_t copy)
{
    for (int i = 0; i < 40; i++) {
        enum backlog_way way = backlog_cost_choose(cost, len, 1);

        backlog_cost_average(&cost->direct, forward);
        if (way != BACKLOG_LEAVE) {
            backlog_cost_stored(cost, way, way == BACKLOG_HOLD ? hold : copy,
                                len, 1);
        }
    }
    return backlog_cost_choose(cost, len, 1);
}

void
test_cost(void)
{
    static const struct {
        uint32_t len, forward, hold, copy;
        enum backlog_way way;
    } cases[] = {
        { 64, 50, 500, 500, BACKLOG_HOLD },     /* The ring copies these. */
        { 1518, 300, 25, 150, BACKLOG_HOLD },   /* A NIC. */
        { 512, 300, 330, 70, BACKLOG_COPY },    /* A driver that copies. */
        { 512, 300, 100, 95, BACKLOG_HOLD },
        { 1518, 300, 400, 150, BACKLOG_LEAVE }, /* Copied in, and out. */
        { 1518, 100, 400, 200, BACKLOG_LEAVE },
    };
    struct backlog_cost cost;

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        memset(&cost, 0, sizeof cost);
        CHECK_EQ(settle(&cost, cases[i].len, cases[i].forward, cases[i].hold,
                        cases[i].copy), cases[i].way);
    }

    /* A verdict is for one size of frame, and for a while. */
    CHECK(backlog_cost_choose(&cost, 400, 1) != BACKLOG_LEAVE);
    CHECK(backlog_cost_choose(&cost, 1518, 1 + BACKLOG_COST_LIFETIME)
          != BACKLOG_LEAVE);

    /* Drains resume as soon as forwarding slows down. */
    CHECK_EQ(settle(&cost, 1518, 1000, 400, 200), BACKLOG_COPY);

    /* Being descheduled once does not stop them. */
    backlog_cost_stored(&cost, BACKLOG_COPY, 1000000, 1518, 1);
    CHECK(backlog_cost_of(&cost, BACKLOG_COPY, 1518, 1) < 300);
    CHECK_EQ(settle(&cost, 1518, 1000, 400, 200), BACKLOG_COPY);

    /* The first batches of a burst are slow, and must not keep drains on. */
    cost.released = 100;
    CHECK_EQ(backlog_cost_choose(&cost, 1518, 1), BACKLOG_LEAVE);
}
