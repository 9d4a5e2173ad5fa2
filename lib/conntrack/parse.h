/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_PARSE_H
#define CONNTRACK_PARSE_H 1

/* Checks a packet, and finds its tuple. */

#include "conntrack/protocol.h"

struct dp_packet;

/* Where an ICMP error has the packet that it is about. */
struct conn_quote {
    size_t l3_ofs, l4_ofs;      /* From the ICMP header. */
};

bool conn_parse(const struct dp_packet *, ovs_be16 dl_type, uint16_t zone,
                struct conn_packet *, struct conn_quote *);
bool conn_is_fragment(const struct dp_packet *, bool ipv6);

#endif /* conntrack/parse.h */
