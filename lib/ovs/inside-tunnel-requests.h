/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_TUNNEL_REQUESTS_H
#define OVS_INSIDE_TUNNEL_REQUESTS_H 1

/* Bounds the ARP and ND requests for tunnels' next hops.  Only Open vSwitch's
 * ofproto/ofproto-dpif-xlate.c includes this.
 *
 * A request is translated on the spot, inside the translation that needs it.
 * If the underlay sends it to an unresolved tunnel, that makes another. */

#include "ovs-thread.h"

/* The first request, and all that it leads to.  A few are needed where one
 * tunnel runs inside another.  lib/tunnel-neighbors.c asks later for a next
 * hop that is left out. */
#define MAX_TUNNEL_REQUESTS 4

/* Since this thread began its outermost request, or 0 if it is in none. */
DEFINE_STATIC_PER_THREAD_DATA(unsigned int, n_tunnel_requests, 0);

static int compose_table_xlate(struct xlate_ctx *, const struct xport *,
                               struct dp_packet *);

static void
spillway_send_tunnel_request(struct xlate_ctx *ctx,
                             const struct xport *out_dev,
                             struct dp_packet *request)
{
    unsigned int *n = n_tunnel_requests_get();
    bool is_outermost = !*n;

    if (*n < MAX_TUNNEL_REQUESTS) {
        *n += 1;
        compose_table_xlate(ctx, out_dev, request);
    }
    if (is_outermost) {
        *n = 0;
    }
}

#endif /* ovs/inside-tunnel-requests.h */
