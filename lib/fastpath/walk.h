/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_WALK_H
#define FASTPATH_WALK_H 1

#include "fastpath/fastpath.h"

/* Where the packets of a batch enter the cache. */
struct ecmp_entry {
    struct ecmp_context context;    /* Except for 'ipv6'. */
    struct ecmp_stage *stages[2];   /* For IPv4 and IPv6.  If the packets are
                                     * resumed, ecmp_walk() finds these. */
    bool learned;                   /* Set when a megaflow is compiled. */
};

enum ecmp_isa ecmp_best_isa(void);
void ecmp_walk(struct ecmp *, struct ecmp_entry *, struct dp_packet_batch *,
               struct ecmp_exits *);

void ecmp_exits_flush(struct ecmp *, struct ecmp_exits *);
void ecmp_exits_send_full(struct ecmp *, struct ecmp_exits *);

#endif /* fastpath/walk.h */
