/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_SCTP_H
#define CONNTRACK_SCTP_H 1

/* SCTP, RFC 9260.  Each path of an association is a connection. */

#include "conntrack/protocol.h"

bool conn_sctp_chunks_fit(const void *l4, size_t size);

#endif /* conntrack/sctp.h */
