/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FRAGMENTS_WHOLE_H
#define FRAGMENTS_WHOLE_H 1

/* Makes fragments match rules as their whole datagram would.
 *
 * The kernel's datapath carries a reassembled packet through the rest of the
 * tables, and OVN's rules rely on it.  Here the fragments go on as they are,
 * but all within one call, and meanwhile the thread's parser gives each the
 * ports of the first. */

#include <stdbool.h>

#include "openvswitch/types.h"

struct flow;

/* What the first fragment had, when it came back with 'recirc_id'. */
struct whole_ports {
    uint32_t recirc_id;
    ovs_be16 tp_src, tp_dst, ct_tp_src, ct_tp_dst, tcp_flags;
};

struct whole {
    struct whole *outer;        /* That of an earlier ct action. */
    bool applies;
    uint8_t proto;
    size_t n;
    struct whole_ports passes[16];
};

void whole_begin(struct whole *, const struct flow *);
void whole_end(struct whole *);
bool whole_is_running(void);

#endif /* fragments/whole.h */
