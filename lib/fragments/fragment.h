/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FRAGMENTS_FRAGMENT_H
#define FRAGMENTS_FRAGMENT_H 1

/* IP fragments that wait for the rest of their datagram. */

#include "openvswitch/list.h"
#include "packets.h"

struct dp_packet;
struct nlattr;

/* What the fragments of a datagram share.  It has no padding. */
struct datagram_key {
    struct in6_addr src, dst;   /* IPv4's are mapped. */
    uint16_t zone;
    uint8_t proto;              /* 0 for IPv6. */
    bool ipv6;
    ovs_be32 id;                /* Last, since the rest picks its shard. */
};

struct fragment {
    struct ovs_list node;       /* In its datagram, by 'start'. */
    struct dp_packet *packet;

    uint32_t start, end;        /* Its place in the datagram's payload. */
    bool last;
    uint16_t payload_ofs;       /* In 'packet'. */
    uint16_t link_ofs;          /* Of what names IPv6's fragment header. */

    /* The ct action that it stopped at, and those after that. */
    struct nlattr *actions;
    size_t size;
};

static inline struct fragment *
fragment_at(const struct ovs_list *node)
{
    return CONTAINER_OF(node, struct fragment, node);
}

static inline bool
fragments_share_actions(const struct fragment *a, const struct fragment *b)
{
    return a->size == b->size && !memcmp(a->actions, b->actions, a->size);
}

bool fragment_parse(const struct dp_packet *, bool ipv6, struct fragment *,
                    struct datagram_key *);
bool fragment_names_port(const struct fragment *, odp_port_t, bool as_input);
void fragments_drop(struct ovs_list *);

/* A packet that goes through conntrack for a whole datagram. */
struct stand_in {
    struct dp_packet *packet;
    struct flow *flow;
    size_t size;                /* Of 'packet', as it was made. */
    size_t payload_ofs;
    size_t n_cut;               /* Bytes of the datagram that it lacks. */
};

bool stand_in_create(struct stand_in *, const struct ovs_list *fragments,
                     bool ipv6);
bool stand_in_apply(struct stand_in *, struct ovs_list *fragments, bool ipv6);

#endif /* fragments/fragment.h */
