/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef DPIF_NETDEV_ECMP_H
#define DPIF_NETDEV_ECMP_H 1

/* The fast path's front door.  fastpath/cache.h says who the "owner" is. */

#include "fastpath/fastpath.h"

void ecmp_init(struct ecmp *, struct dp_netdev_pmd_thread *);
void ecmp_uninit(struct ecmp *);

/* For the owner. */
void ecmp_reload(struct ecmp *, enum ecmp_mode, bool need_rss);
bool ecmp_input(struct ecmp *, struct dp_packet_batch *, odp_port_t in_port);
void ecmp_resume(struct ecmp *, struct dp_packet_batch *, uint32_t depth);
void ecmp_flush(struct ecmp *);

/* For the main thread. */
uint64_t ecmp_stats_misses(const struct ecmp_stats *);
void ecmp_stats_clear(struct ecmp_stats *);

#endif /* dpif-netdev-ecmp.h */
