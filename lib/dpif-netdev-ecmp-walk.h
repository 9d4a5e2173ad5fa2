/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef DPIF_NETDEV_ECMP_WALK_H
#define DPIF_NETDEV_ECMP_WALK_H 1

#include "dpif-netdev-ecmp.h"

/* Where the packets of one port enter the cache.  Arrays have an element for
 * IPv4 and one for IPv6. */
struct ecmp_entry {
    odp_port_t port_no;
    struct ecmp_stage *stages[2];
    bool in_trains[2];          /* Packets mostly repeat the last megaflow. */
    bool learned;               /* Set when a megaflow has been compiled. */
};

enum ecmp_isa ecmp_best_isa(void);
void ecmp_walk(struct ecmp *, struct ecmp_entry *, struct dp_packet_batch *);
void ecmp_send_full_batches(struct ecmp *);

#endif /* dpif-netdev-ecmp-walk.h */
