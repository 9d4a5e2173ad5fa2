/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_UDP_H
#define CONNTRACK_UDP_H 1

/* UDP, and the protocols that the tracker knows nothing of. */

#include "conntrack/protocol.h"

/* These serve any protocol whose only state is who has spoken. */
void conn_udp_open(struct conn *, const struct conn_packet *);
enum conn_verdict conn_udp_update(struct conn *, bool reply,
                                  const struct conn_packet *,
                                  enum conn_checks);
void conn_udp_restore(struct conn *, const struct conn_progress *);

#endif /* conntrack/udp.h */
