/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_INFO_H
#define CONNTRACK_INFO_H 1

/* A copy of a connection, for whatever is not a packet. */

#include "conntrack/tracker.h"

struct conn_info {
    struct conn_tuple tuples[2];        /* The original, and the reply's. */
    uint64_t n_packets[2], n_bytes[2];
    long long int ms_left;
    ovs_u128 label;
    uint32_t mark;
    uint16_t timeouts;
    uint8_t traits;
    struct conn_progress progress;

    enum conn_helper_type helper;
    struct conn_tuple parent;           /* With CONN_RELATED. */
    int32_t skews[2];
};

void conn_get_info(const struct conn_thread *, uint32_t id,
                   struct conn_info *);

const char *conn_helper_name(enum conn_helper_type);
enum conn_helper_type conn_helper_from_name(const char *);

#endif /* conntrack/info.h */
