/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_NAT_LOG_H
#define CONNTRACK_NAT_LOG_H 1

/* Sends an IPFIX record (RFC 7011) over UDP for each translation that begins
 * or ends, with the fields of RFC 8158's session events.
 *
 * These are for the main thread.  The state is under 'conn_events_mutex'. */

#include <sys/socket.h>

#define NAT_LOG_DEFAULT_PORT 4739

void nat_log_set_collector(const struct sockaddr_storage *);
int nat_log_last_error(void);

#endif /* conntrack/nat-log.h */
