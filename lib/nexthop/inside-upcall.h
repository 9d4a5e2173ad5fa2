/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef NEXTHOP_INSIDE_UPCALL_H
#define NEXTHOP_INSIDE_UPCALL_H 1

/* Decides which megaflows hold their select groups, and which stay.  This
 * needs what is private to Open vSwitch's ofproto/ofproto-dpif-upcall.c.  Only
 * that file includes this. */

/* Returns true if the result of 'upcall' is likely to become a megaflow. */
static bool
spillway_will_install(struct udpif *udpif, const struct upcall *upcall)
{
    unsigned int limit;

    atomic_read_relaxed(&udpif->flow_limit, &limit);
    return upcall->type == MISS_UPCALL && udpif_get_n_flows(udpif) < limit;
}

/* Returns the flow limit to use, where stock would use 'limit'.
 *
 * Stock lowers it when revalidation is slow, and deletes megaflows to meet it.
 * A PMD then spends its time on making them again. */
static unsigned int
spillway_flow_limit(const struct udpif *udpif, unsigned int limit)
{
    return (spillway_select_is_fast(udpif->backer->type) ? ofproto_flow_limit
                                                         : limit);
}

/* Call this before deciding what becomes of 'ukey', which has 'stats' now. */
static void
spillway_visit_ukey(const struct udpif *udpif, struct udpif_key *ukey,
                    const struct dpif_flow_stats *stats)
    OVS_REQUIRES(ukey->mutex)
{
    spillway_inline_push(&ukey->inlined);

    /* Slow revalidators delete a quiet megaflow instead of checking it, unless
     * they have yet to see it used.  Leave them only those without a hit. */
    if (stats->n_packets && spillway_select_is_fast(udpif->backer->type)) {
        ukey->stats.used = 0;
    }
}

#endif /* nexthop/inside-upcall.h */
