/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef OVS_INSIDE_UKEYS_H
#define OVS_INSIDE_UKEYS_H 1

/* Finds the keys whose megaflows have gone.  Only Open vSwitch's
 * ofproto/ofproto-dpif-upcall.c includes this. */

/* A PMD makes a key first and its megaflow after, and a dump that is under way
 * may miss both.  So younger keys are not worth a lookup. */
#define SPILLWAY_UKEY_GRACE_MS 1000

/* Marks 'ukey' as evicted if the dump numbered 'dump_seq' has missed its
 * megaflow, and the datapath does not have that.  While the key lasts, its
 * packets cannot get a new one. */
static void
spillway_evict_if_gone(struct udpif *udpif, struct udpif_key *ukey,
                       uint64_t dump_seq)
    OVS_REQUIRES(ukey->mutex)
{
    struct dpif_flow flow;
    struct ofpbuf buffer;

    if (ukey->dump_seq == dump_seq
        || (ukey->state != UKEY_VISIBLE && ukey->state != UKEY_OPERATIONAL)
        || strcmp(udpif->backer->type, "netdev")
        || time_msec() < ukey->created + SPILLWAY_UKEY_GRACE_MS) {
        return;
    }

    ofpbuf_init(&buffer, DPIF_FLOW_BUFSIZE);
    if (dpif_flow_get(udpif->dpif, ukey->key, ukey->key_len, &ukey->ufid,
                      ukey->pmd_id, &buffer, &flow) == ENOENT) {
        transition_ukey(ukey, UKEY_EVICTING);
        transition_ukey(ukey, UKEY_EVICTED);
    }
    ofpbuf_uninit(&buffer);
}

#endif /* ovs/inside-ukeys.h */
