/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/udp.h"

/* It had sent more than one packet before it was restored. */
#define SIDE_REPEATED 1

/* One that is in use for longer is more than a question and its answer. */
#define STREAM_TICKS (2000 / CONN_TICK_MS)

#define DNS_PORT 53

static bool
may_open(const struct conn_packet *packet OVS_UNUSED)
{
    return true;
}

void
conn_udp_open(struct conn *conn, const struct conn_packet *packet OVS_UNUSED)
{
    atomic_store_relaxed(&conn->sides[0].flags, CONN_SIDE_SEEN);
    atomic_store_relaxed(&conn->sides[0].opened, conn_last_used(conn));
}

enum conn_verdict
conn_udp_update(struct conn *conn, bool reply,
                const struct conn_packet *packet OVS_UNUSED,
                enum conn_checks checks OVS_UNUSED)
{
    struct conn_side *side = &conn->sides[reply];

    atomic_store_relaxed(&side->flags, ((read_relaxed(&side->flags)
                                         & SIDE_REPEATED) | CONN_SIDE_SEEN));
    return conn_is_answered(conn) ? CONN_ESTABLISHED : CONN_STILL_NEW;
}

static bool
is_repeated(const struct conn *conn)
{
    return (read_relaxed(&conn->sides[0].n_packets) > 1
            || read_relaxed(&conn->sides[0].flags) & SIDE_REPEATED);
}

static enum conn_timeout
timeout(const struct conn *conn)
{
    const struct conn_side *client = &conn->sides[0];

    if (!conn_is_answered(conn)) {
        return (is_repeated(conn) ? CONN_TIMEOUT_UDP_REPEATED
                                  : CONN_TIMEOUT_UDP_FIRST);
    } else if (client->key.proto != IPPROTO_UDP) {
        return CONN_TIMEOUT_OTHER_ANSWERED;
    } else if (conn_last_used(conn) - read_relaxed(&client->opened)
               > STREAM_TICKS) {
        return CONN_TIMEOUT_UDP_STREAM;
    }
    return (client->key.dst_port == htons(DNS_PORT)
            ? CONN_TIMEOUT_UDP_DNS : CONN_TIMEOUT_UDP_ANSWERED);
}

static void
save(const struct conn *conn, struct conn_progress *progress)
{
    progress->step = (conn_is_answered(conn) ? CONN_ANSWERED
                      : is_repeated(conn) ? CONN_REPEATED : CONN_FIRST);
}

/* Whatever is worth restoring is taken for a stream. */
void
conn_udp_restore(struct conn *conn, const struct conn_progress *progress)
{
    atomic_store_relaxed(&conn->sides[0].flags,
                         CONN_SIDE_RESTORED | (progress->step ? SIDE_REPEATED
                                                              : 0));
    atomic_store_relaxed(&conn->sides[1].flags,
                         (progress->step == CONN_ANSWERED ? CONN_SIDE_RESTORED
                                                          : 0));
    atomic_store_relaxed(&conn->sides[0].opened,
                         conn_last_used(conn) - INT32_MAX);
}

const struct conn_protocol conn_udp = {
    .may_open = may_open,
    .open = conn_udp_open,
    .update = conn_udp_update,
    .timeout = timeout,
    .save = save,
    .restore = conn_udp_restore,
};
