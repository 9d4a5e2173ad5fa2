/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_VERIFY_H
#define FASTPATH_VERIFY_H 1

#include "fastpath/compile/action.h"
#include "ovs/datapath.h"

struct fastpath;
struct conn_snapshots;

/* A megaflow or a bucket that a packet went through, and what it was credited
 * with. */
struct fastpath_pass {
    const struct flow_stats *stats;
    uint32_t size;
    uint16_t tcp_flags;
};

/* A copy of it that was not left to chance. */
struct fastpath_outcome_copy {
    struct dp_packet *packet;
    const struct fastpath_tail *tail;
};

/* What the fast path did with a packet. */
struct fastpath_outcome {
    const struct dp_packet *packet;     /* As it is about to be sent. */
    struct fastpath_exit_spec exit;
    const struct fastpath_tail *tail;   /* If nonnull, replaces 'exit'. */
    bool is_tunnel;                     /* If so, 'tail' needs no metadata. */
    struct fastpath_pass passes[SPILLWAY_MAX_PASSES];
    int n_passes;
    struct conn_snapshots *snapshots;
    int n_cts;
    const struct fastpath_outcome_copy *copies;
    size_t n_copies;
};

bool fastpath_verify(struct fastpath *, struct dp_packet *original,
                     const struct fastpath_context *,
                     const struct fastpath_outcome *);

#endif /* fastpath/verify.h */
