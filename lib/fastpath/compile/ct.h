/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_COMPILE_CT_H
#define FASTPATH_COMPILE_CT_H 1

/* The fast path's view of conntrack: an action, and what it leaves in a
 * packet's metadata. */

#include "odp-netlink.h"
#include "packets.h"

struct nlattr;

/* The most ct actions that the fast path does for a packet in one walk. */
#define FASTPATH_MAX_CTS 8

struct fastpath_ct {
    uint16_t zone;
    bool first;                 /* Its packets are untracked. */
    bool commit, force, nat;
    bool sets_label;

    /* new value = (old value & ~mask) | value. */
    uint32_t mark, mark_mask;
    ovs_u128 label, label_mask;

    /* What NAT would try first for a new connection.  Only for prefetching. */
    struct in6_addr nat_address;    /* Or in its first 4 bytes, IPv4. */
    ovs_be16 nat_port;              /* 0 to keep the packet's. */
    bool nat_source, nat_destination;
};

bool fastpath_ct_parse(const struct nlattr *, struct fastpath_ct *);

/* The conntrack fields of 'struct pkt_metadata', close together. */
union fastpath_ct_fields {
    struct {
        uint8_t state;
        bool tuple_ipv6;
        uint16_t zone;
        uint32_t mark;
        ovs_u128 label;
        union {
            struct ovs_key_ct_tuple_ipv4 ipv4;
            struct ovs_key_ct_tuple_ipv6 ipv6;
        } tuple;
    };
    uint64_t words[8];
};
BUILD_ASSERT_DECL(sizeof(union fastpath_ct_fields) == 64);

static inline ALWAYS_INLINE void
fastpath_ct_fields_load(union fastpath_ct_fields *ct,
                        const struct pkt_metadata *md)
{
    ct->state = md->ct_state;
    ct->tuple_ipv6 = md->ct_orig_tuple_ipv6;
    ct->zone = md->ct_zone;
    ct->mark = md->ct_mark;
    ct->label = md->ct_label;
    memcpy(&ct->tuple, &md->ct_orig_tuple, sizeof ct->tuple);
}

static inline ALWAYS_INLINE void
fastpath_ct_fields_store(const union fastpath_ct_fields *ct,
                         struct pkt_metadata *md)
{
    md->ct_state = ct->state;
    md->ct_orig_tuple_ipv6 = ct->tuple_ipv6;
    md->ct_zone = ct->zone;
    md->ct_mark = ct->mark;
    md->ct_label = ct->label;
    memcpy(&md->ct_orig_tuple, &ct->tuple, sizeof ct->tuple);
}

#endif /* fastpath/compile/ct.h */
