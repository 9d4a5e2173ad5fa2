/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/icmp.h"

#include <netinet/icmp6.h>

#include "conntrack/udp.h"

#define KIND_SHIFT 2
BUILD_ASSERT_DECL(CONN_KIND_ICMP == 7 << KIND_SHIFT);

/* A key's kind has an index into this, plus 1. */
static const struct {
    bool ipv6;
    uint8_t types[2];           /* Of a request and of its reply. */
} exchanges[] = {
    { false, { ICMP4_ECHO_REQUEST, ICMP4_ECHO_REPLY } },
    { false, { ICMP4_TIMESTAMP, ICMP4_TIMESTAMPREPLY } },
    { false, { ICMP4_INFOREQUEST, ICMP4_INFOREPLY } },
    { false, { 17, 18 } },      /* Address mask, RFC 950. */
    { true, { ICMP6_ECHO_REQUEST, ICMP6_ECHO_REPLY } },
};

/* Adds 'type' to 'key', which has its IP version.  Returns false if no
 * connection can have that type. */
bool
conn_icmp_set_type(union conn_key *key, uint8_t type)
{
    for (size_t i = 0; i < ARRAY_SIZE(exchanges); i++) {
        bool is_reply = type == exchanges[i].types[1];

        if (exchanges[i].ipv6 == conn_key_is_ipv6(key)
            && (is_reply || type == exchanges[i].types[0])) {
            key->kind |= ((i + 1) << KIND_SHIFT
                          | (is_reply ? CONN_KIND_ICMP_REPLY : 0));
            return true;
        }
    }
    return false;
}

uint8_t
conn_icmp_type(const union conn_key *key)
{
    size_t i = ((key->kind & CONN_KIND_ICMP) >> KIND_SHIFT) - 1;

    return exchanges[i].types[(key->kind & CONN_KIND_ICMP_REPLY) != 0];
}

/* Returns true if messages of 'type' quote the packet that caused them. */
bool
conn_icmp_is_error(uint8_t type, bool ipv6)
{
    return (ipv6 ? type >= ICMP6_DST_UNREACH && type <= ICMP6_PARAM_PROB
            : (type == ICMP4_DST_UNREACH || type == ICMP4_SOURCEQUENCH
               || type == ICMP4_REDIRECT || type == ICMP4_TIME_EXCEEDED
               || type == ICMP4_PARAM_PROB));
}

static bool
may_open(const struct conn_packet *packet)
{
    return !(packet->tuple.key.kind & CONN_KIND_ICMP_REPLY);
}

static enum conn_timeout
timeout(const struct conn *conn)
{
    return (conn_is_answered(conn) ? CONN_TIMEOUT_ICMP_ANSWERED
                                   : CONN_TIMEOUT_ICMP_FIRST);
}

static void
save(const struct conn *conn, struct conn_progress *progress)
{
    progress->step = conn_is_answered(conn) ? CONN_ANSWERED : CONN_FIRST;
}

const struct conn_protocol conn_icmp = {
    .may_open = may_open,
    .open = conn_udp_open,
    .update = conn_udp_update,
    .timeout = timeout,
    .save = save,
    .restore = conn_udp_restore,
};
