/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_WALK_H
#define FASTPATH_WALK_H 1

#include "fastpath/batch/state.h"

/* Where the packets of a batch enter the cache. */
struct fastpath_entry {
    struct fastpath_context context; /* Except for 'ipv6'. */
    struct fastpath_stage *stages[2]; /* For IPv4 and IPv6.  If the packets are
                                     * resumed, fastpath_walk() finds these. */
    enum fastpath_miss last_miss;   /* The latest miss's reason, and... */
    uint8_t last_blocker;           /* ...for FASTPATH_MISS_ACTION, more. */
    bool learned;                   /* Set when a megaflow is compiled. */

    /* If 'may_wait', the misses that only lack a megaflow. */
    bool may_wait;
    size_t n_cold;
    struct dp_packet *cold[FASTPATH_BURST];
};

enum fastpath_isa fastpath_best_isa(void);
void fastpath_walk(struct fastpath *, struct fastpath_entry *,
                   struct dp_packet_batch *, struct fastpath_exits *);

void fastpath_exits_flush(struct fastpath *, struct fastpath_exits *);
void fastpath_exits_send_full(struct fastpath *, struct fastpath_exits *);
void fastpath_exits_send_to(struct fastpath *, struct fastpath_exits *,
                            struct fastpath_exit_spec);

#endif /* fastpath/walk.h */
