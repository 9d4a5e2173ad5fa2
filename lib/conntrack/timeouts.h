/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_TIMEOUTS_H
#define CONNTRACK_TIMEOUTS_H 1

/* How long idle connections last, and the policies that change that.
 *
 * A connection has the number of a set of timeouts.  A set never changes or
 * goes, and equal policies share one.  So a connection keeps its timeouts when
 * its policy is replaced, and any thread may read them.  Only the main thread
 * changes policies. */

#include "cmap.h"
#include "conntrack.h"
#include "conntrack/conn.h"

/* Each timeout, the policy's attribute that sets it, and its default in
 * seconds.  The TCP attributes mean what they do on stock. */
#define CONN_TIMEOUTS(X)                                                      \
    X(TCP_FIRST, TCP_SYN_SENT, 30)                                            \
    X(TCP_OPENING, TCP_SYN_RECV, 30)                                          \
    X(TCP_ESTABLISHED, TCP_ESTABLISHED, 24 * 60 * 60)                         \
    X(TCP_HALF_CLOSED, TCP_FIN_WAIT, 15 * 60)                                 \
    X(TCP_CLOSING, TCP_TIME_WAIT, 45)                                         \
    X(TCP_CLOSED, TCP_CLOSE, 30)                                              \
    X(TCP_MAYBE_RESET, TCP_UNACK, 300)                                        \
    X(UDP_FIRST, UDP_FIRST, 60)                                               \
    X(UDP_REPEATED, UDP_SINGLE, 60)                                           \
    X(UDP_DNS, UDP_MULTIPLE, 30)                                              \
    X(UDP_ANSWERED, UDP_MULTIPLE, 90)                                         \
    X(OTHER_ANSWERED, UDP_MULTIPLE, 600)                                      \
    X(SCTP_CHANGING, UDP_FIRST, 30)                                           \
    X(SCTP_ESTABLISHED, UDP_MULTIPLE, 210)                                    \
    X(SCTP_CLOSED, TCP_CLOSE, 10)                                             \
    X(UDP_STREAM, UDP_MULTIPLE, 120)                                          \
    X(ICMP_FIRST, ICMP_FIRST, 60)                                             \
    X(ICMP_ANSWERED, ICMP_REPLY, 30)

enum conn_timeout {
#define CONN_TIMEOUT(NAME, ATTRIBUTE, SECONDS) CONN_TIMEOUT_##NAME,
    CONN_TIMEOUTS(CONN_TIMEOUT)
#undef CONN_TIMEOUT
    CONN_N_TIMEOUTS
};

/* No timeout is shorter, in ticks. */
#define CONN_MIN_TIMEOUT (1000 / CONN_TICK_MS)

#define CONN_MAX_TIMEOUT_SETS 16384
BUILD_ASSERT_DECL(CONN_MAX_TIMEOUT_SETS <= CONN_IS_COUNTED);

struct conn_timeouts {
    struct cmap policies;
    struct ovs_mutex mutex;                 /* For adding a set. */
    size_t n_sets;
    uint32_t *sets[CONN_MAX_TIMEOUT_SETS];  /* In ticks.  0 is the default. */
};

void conn_timeouts_init(struct conn_timeouts *);
void conn_timeouts_destroy(struct conn_timeouts *);

int conn_timeouts_put_policy(struct conn_timeouts *,
                             const struct ct_dpif_timeout_policy *);
int conn_timeouts_delete_policy(struct conn_timeouts *, uint32_t id);
struct timeout_policy *conn_timeouts_get_policy(const struct conn_timeouts *,
                                                uint32_t id);
int conn_timeouts_add_set(struct conn_timeouts *,
                          const uint32_t ticks[CONN_N_TIMEOUTS],
                          size_t max_sets);
uint16_t conn_timeouts_set_of(const struct conn_timeouts *, uint32_t id);

#endif /* conntrack/timeouts.h */
