/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_ICMP_H
#define CONNTRACK_ICMP_H 1

/* ICMP and ICMPv6.  A request and its replies are a connection. */

#include "conntrack/protocol.h"

bool conn_icmp_set_type(union conn_key *, uint8_t type);
uint8_t conn_icmp_type(const union conn_key *);
bool conn_icmp_is_error(uint8_t type, bool ipv6);

static inline uint8_t
conn_icmp_proto(bool ipv6)
{
    return ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP;
}

#endif /* conntrack/icmp.h */
