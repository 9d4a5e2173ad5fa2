/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef TRACKING_H
#define TRACKING_H 1

/* Actions and packets for the connection tracker.  A "datagram" here is a
 * packet from its IP header on. */

#include "conntrack/action.h"
#include "openvswitch/ofpbuf.h"

struct dp_packet;

/* The ends of a connection.  Host N is 10.0.0.N or fd00::N. */
struct tracking_ends {
    bool ipv6;
    uint8_t src, dst;
    uint16_t src_port, dst_port;
};

struct conn_action tracking_action(const char *odp_action);

/* These leave lengths and checksums to tracking_repair(). */
void tracking_put_ip(struct ofpbuf *, const struct tracking_ends *,
                     uint8_t proto);
void tracking_put_ports(struct ofpbuf *, const struct tracking_ends *,
                        uint8_t proto, size_t header_size);
void tracking_put_tcp(struct ofpbuf *, const struct tracking_ends *,
                      uint16_t flags, uint32_t seq, uint32_t ack,
                      const char *data);

struct dp_packet *tracking_frame(const void *datagram, size_t, bool ipv6);
void tracking_repair(struct dp_packet *);
bool tracking_execute(struct conntrack *, struct dp_packet *,
                      const struct conn_action *, long long int now);

void tracking_destroy(struct conntrack *);

#endif /* tracking.h */
