/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_POLLS_H
#define OVS_POLLS_H 1

/* What the last polls of a DPDK receive queue say about its device.
 *
 * The size of a batch does not.  An ingress policer shrinks it, mlx5's vector
 * function leaves up to three frames behind, and Intel's stop at the end of
 * the ring.  This belongs to the thread that polls the queue. */

#include <stdbool.h>
#include <stdint.h>

/* A driver that gives this many frames has more. */
#define SPILLWAY_FULL_POLL 29

/* What the smallest usual ring holds when a refill is nearly due. */
#define SPILLWAY_MIN_RING 192

struct spillway_polls {
    uint64_t n_since_dry;       /* Frames since the device was last empty. */
    uint32_t n_last;            /* Frames from the driver in the last poll. */
};

static inline bool
spillway_poll_was_full(const struct spillway_polls *polls)
{
    return polls->n_last >= SPILLWAY_FULL_POLL;
}

/* Records that the driver gave 'n' frames.  Returns true if that is the first
 * sign, since it was last empty, that its ring may have been full. */
static inline bool
spillway_polls_add(struct spillway_polls *polls, uint32_t n)
{
    uint64_t before = polls->n_since_dry;

    /* One short batch after a full one may only be the end of the ring. */
    polls->n_since_dry = (n >= SPILLWAY_FULL_POLL
                          || (n && spillway_poll_was_full(polls))
                          ? before + n : 0);
    polls->n_last = n;
    return (before < SPILLWAY_MIN_RING
            && polls->n_since_dry >= SPILLWAY_MIN_RING);
}

#endif /* ovs/polls.h */
