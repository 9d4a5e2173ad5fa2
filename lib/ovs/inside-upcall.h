/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_UPCALL_H
#define OVS_INSIDE_UPCALL_H 1

/* Functions of ours that need what is private to Open vSwitch's
 * ofproto/ofproto-dpif-upcall.c.  Only that file includes this. */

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

#endif /* ovs/inside-upcall.h */
