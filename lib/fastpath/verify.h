/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_VERIFY_H
#define FASTPATH_VERIFY_H 1

#include "fastpath/action.h"
#include "ovs/compat.h"

struct ecmp;

/* A megaflow that a packet went through, and what it was credited with. */
struct ecmp_pass {
    const struct dp_netdev_flow *flow;
    uint32_t size;
    uint16_t tcp_flags;
};

/* What the fast path did with a packet. */
struct ecmp_outcome {
    const struct dp_packet *packet;     /* As it is about to be sent. */
    struct ecmp_exit_spec exit;
    const struct ecmp_tail *tail;       /* If nonnull, replaces 'exit'. */
    struct ecmp_pass passes[SPILLWAY_MAX_PASSES];
    int n_passes;
};

void ecmp_verify(struct ecmp *, struct dp_packet *original,
                 const struct ecmp_context *, const struct ecmp_outcome *);

#endif /* fastpath/verify.h */
