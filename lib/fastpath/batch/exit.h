/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_EXIT_H
#define FASTPATH_BATCH_EXIT_H 1

/* Sends the packets that have come to an exit, or has stock's actions go on
 * with them. */

#include "fastpath/batch/state.h"

void fastpath_exits_flush(struct fastpath *, struct fastpath_exits *);
void fastpath_exits_send_full(struct fastpath *, struct fastpath_exits *);
void fastpath_exits_send_to(struct fastpath *, struct fastpath_exits *,
                            struct fastpath_exit_spec);

#endif /* fastpath/batch/exit.h */
