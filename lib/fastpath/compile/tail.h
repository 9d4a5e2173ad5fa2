/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_TAIL_H
#define FASTPATH_COMPILE_TAIL_H 1

/* The tails that the fast path can run by itself, in part or whole: those that
 * start with a copy of the packet, and those of tunnels. */

#include "fastpath/compile/graph.h"

bool fastpath_action_is_copy(const struct nlattr *);
struct fastpath_tail *fastpath_copy_compile(const struct fastpath_tail *,
                                            struct fastpath_copy *);
bool fastpath_tail_is_tunnel(const struct fastpath_tail *);
uint16_t fastpath_tunnel_traits(const struct fastpath_tail *);

#endif /* fastpath/compile/tail.h */
