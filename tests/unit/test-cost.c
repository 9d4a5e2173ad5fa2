/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "test-spillway.h"

#include "backlog/cost.h"
#include "check.h"

static void
measure(struct backlog_cost *cost, int n, uint64_t forward, uint64_t drain,
        uint32_t len)
{
    for (int i = 0; i < n; i++) {
        backlog_cost_forwarded(cost, forward);
        backlog_cost_drained(cost, drain, len, 1);
    }
}

void
test_cost(void)
{
    struct backlog_cost cost = { .forward = 0 };

    /* Small frames are always drained, and so are any before a slow path. */
    measure(&cost, 20, 50, 500, 64);
    CHECK(!backlog_cost_is_futile(&cost, 1518, 1));
    measure(&cost, 20, 1000, 200, 1518);
    CHECK(!backlog_cost_is_futile(&cost, 1518, 1));

    /* Being descheduled once changes nothing. */
    measure(&cost, 1, 1000, 1000000, 1518);
    CHECK(!backlog_cost_is_futile(&cost, 1518, 1));

    measure(&cost, 20, 100, 400, 1518);
    CHECK(backlog_cost_is_futile(&cost, 1518, 1));
    CHECK(!backlog_cost_is_futile(&cost, 64, 1));
    CHECK(!backlog_cost_is_futile(&cost, 1518, 1 + BACKLOG_COST_LIFETIME));

    /* Drains resume as soon as forwarding slows down. */
    for (int i = 0; i < 10; i++) {
        backlog_cost_forwarded(&cost, 2000);
    }
    CHECK(!backlog_cost_is_futile(&cost, 1518, 1));
}
