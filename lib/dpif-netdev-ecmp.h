/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef DPIF_NETDEV_ECMP_H
#define DPIF_NETDEV_ECMP_H 1

/* The fast path's front door.  fastpath/compile/cache.h says who the "owner"
 * is. */

#include "fastpath/batch/state.h"
#include "fastpath/upcall-queue.h"

void fastpath_init(struct fastpath *, struct dp_netdev_pmd_thread *,
                   struct upcall_queue *);
void fastpath_uninit(struct fastpath *);

/* For the owner. */
void fastpath_reload(struct fastpath *, enum fastpath_mode, bool need_rss);
bool fastpath_input(struct fastpath *, struct dp_packet_batch *,
                    odp_port_t in_port);
void fastpath_resume(struct fastpath *, struct dp_packet_batch *,
                     uint32_t depth);
void fastpath_flush(struct fastpath *);

#endif /* dpif-netdev-ecmp.h */
