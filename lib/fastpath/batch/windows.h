/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef FASTPATH_BATCH_WINDOWS_H
#define FASTPATH_BATCH_WINDOWS_H 1

/* TCP's sequence checks, for a packet that is otherwise sure to be a hit. */

#include "conntrack/table.h"
#include "fastpath/batch/context.h"

bool fastpath_move_windows(const struct tracker *, const struct tracking *,
                           const struct conn_tcp_segment *,
                           struct conn_snapshots *);

static inline ALWAYS_INLINE struct conn_tcp_segment
read_segment(const struct fastpath_frame *frame, bool ipv6)
{
    const struct tcp_header *tcp
        = ALIGNED_CAST(const void *, fastpath_l4(frame, ipv6));

    return (struct conn_tcp_segment) {
        .seq = ntohl(get_16aligned_be32(&tcp->tcp_seq)),
        .ack = ntohl(get_16aligned_be32(&tcp->tcp_ack)),
        .length = fastpath_l4_len(frame, ipv6) - TCP_OFFSET(tcp->tcp_ctl) * 4,
        .window = ntohs(tcp->tcp_winsz),
    };
}

/* Each of these three needs the connection's window lock. */

static inline ALWAYS_INLINE bool
touch_accepts(const struct tracker *tracker, const struct touch *touch,
              const struct conn_tcp_segment *segment)
{
    struct conn *conn = conn_entry_conn(touch->entry);

    return (tracker->now < spillway_conn_expiration(conn)
            && conn_tcp_accepts(spillway_conn_tcp_peers(conn),
                                conn_entry_is_reply(touch->entry), segment,
                                tracker->checks_windows));
}

static inline ALWAYS_INLINE void
touch_advance(const struct touch *touch,
              const struct conn_tcp_segment *segment)
{
    conn_tcp_advance(spillway_conn_tcp_peers(conn_entry_conn(touch->entry)),
                     conn_entry_is_reply(touch->entry), segment);
}

static inline ALWAYS_INLINE void
touch_refresh(const struct tracker *tracker, const struct touch *touch)
{
    struct conn *conn = conn_entry_conn(touch->entry);

    conn_note_writer(conn, tracker->thread);
    atomic_store_relaxed(&conn->expiration, touch->expiration);
}

#endif /* fastpath/batch/windows.h */
