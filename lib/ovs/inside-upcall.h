/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_UPCALL_H
#define OVS_INSIDE_UPCALL_H 1

/* Functions of ours that need what is private to Open vSwitch's
 * ofproto/ofproto-dpif-upcall.c.  Only that file includes this. */

#include "ovs-numa.h"

/* Returns true if 'wc', put as a datapath's mask for 'flow', has a bit that
 * the one of 'ukey', which is 'installed', lacks. */
static bool
spillway_mask_would_change(const struct udpif *udpif,
                           const struct udpif_key *ukey,
                           const struct flow *flow,
                           const struct flow_wildcards *installed,
                           const struct flow_wildcards *wc)
{
    struct ofpbuf key = ofpbuf_const_initializer(ukey->key, ukey->key_len);
    struct odp_flow_key_parms parms = {
        .flow = flow,
        .mask = &wc->masks,
        .support = udpif->backer->rt_support.odp,
        .key_buf = &key,
    };
    struct flow_wildcards wanted;
    struct odputil_keybuf stub;
    struct ofpbuf mask;

    ofpbuf_use_stack(&mask, &stub, sizeof stub);
    odp_flow_key_from_mask(&parms, &mask);
    return (odp_flow_key_to_mask(mask.data, mask.size, &wanted, flow, NULL)
            == ODP_FIT_ERROR
            || flow_wildcards_has_extra(installed, &wanted));
}

/* Pauses the revalidators and returns true, unless the user has done that. */
static inline bool
spillway_hold_revalidators(struct udpif *udpif)
{
    if (latch_is_set(&udpif->pause_latch)) {
        return false;
    }
    udpif_pause_revalidators(udpif);
    return true;
}

static struct udpif_key *ukey_lookup(struct udpif *, const ovs_u128 *ufid,
                                     const unsigned int pmd_id);

/* Like ukey_lookup(), but also for a megaflow that another PMD owns. */
static inline struct udpif_key *
spillway_find_ukey(struct udpif *udpif, const ovs_u128 *ufid,
                   unsigned int pmd_id)
{
    struct udpif_key *ukey = ukey_lookup(udpif, ufid, pmd_id);
    unsigned int last = ovs_numa_get_largest_core_id();

    for (unsigned int core = 0; !ukey && pmd_id <= last && core <= last;
         core++) {
        ukey = ukey_lookup(udpif, ufid, core);
    }
    return ukey;
}

#endif /* ovs/inside-upcall.h */
