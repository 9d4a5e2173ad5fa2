/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_TUNNEL_H
#define FASTPATH_BATCH_TUNNEL_H 1

/* The exits into and out of a tunnel.
 *
 * Their packets have no metadata other than a priority, and have offsets only
 * for a push.  One that leaves a tunnel resumes the fast path with its inner
 * headers. */

#include "fastpath/batch/state.h"
#include "odp-util.h"

bool fastpath_tunnel_push(const struct fastpath *, struct dp_packet_batch *,
                          const struct ovs_action_push_tnl *);
void fastpath_tunnel_pop(struct fastpath *, struct dp_packet_batch *,
                         const struct fastpath_tail *);

#endif /* fastpath/batch/tunnel.h */
