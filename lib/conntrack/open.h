/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_OPEN_H
#define CONNTRACK_OPEN_H 1

/* Open connections: those on which an ordinary packet changes nothing but the
 * time of expiry and TCP's windows.
 *
 * Whoever changes a connection publishes a one-word "summary" of it before
 * unlocking it.  That tells a reader, with no lock, whether it is open and
 * what conntrack answers for it.  The summary of any other is 0.  Whatever
 * else a reader needs is immutable, atomic or read with the lock.
 *
 * TCP's windows are behind the connection's lock, a spinlock that costs a
 * fraction of the lock.  Stock takes it within the lock, one at a time.  The
 * fast path takes it alone, and waits for several only in order of address. */

#include "ovs/conn.h"

enum conn_kind {
    CONN_NOT_OPEN,
    CONN_UDP_UNANSWERED,        /* Open in the original direction only. */
    CONN_UDP_ANSWERED,
    CONN_TCP_ESTABLISHED,
    CONN_N_KINDS
};

union conn_summary {
    struct {
        uint32_t mark;
        uint16_t policy;        /* The timeout policy's id. */
        bool has_label;         /* Which only the lock lets one read. */
        uint8_t kind : 4;
        uint8_t nat : 4;        /* NAT_ACTION_SRC, NAT_ACTION_DST or 0. */
    };
    uint64_t word;
};
BUILD_ASSERT_DECL(sizeof(union conn_summary) == sizeof(uint64_t));
BUILD_ASSERT_DECL((NAT_ACTION_SRC | NAT_ACTION_DST) < 16);

bool conn_get_lifetimes(struct conntrack *, uint16_t policy,
                        uint32_t msecs[CONN_N_KINDS]);

void conn_window_lock(struct conn *);

static inline ALWAYS_INLINE bool
conn_window_trylock(struct conn *conn)
{
    return !atomic_flag_test_and_set_explicit(&conn->spillway.window_lock,
                                              memory_order_acquire);
}

static inline ALWAYS_INLINE void
conn_window_unlock(struct conn *conn)
{
    atomic_flag_clear_explicit(&conn->spillway.window_lock,
                               memory_order_release);
}

static inline ALWAYS_INLINE union conn_summary
conn_get_summary(struct conn *conn)
{
    union conn_summary summary;

    atomic_read_relaxed(&conn->spillway.summary, &summary.word);
    return summary;
}

/* A connection's "sequence number" changes after its summary does, and when a
 * newer connection takes over one of its keys.  It differs from that of any
 * connection that had its address before.  A summary that is read after this
 * is no older. */
static inline ALWAYS_INLINE uint64_t
conn_get_seqno(struct conn *conn)
{
    uint64_t seqno;

    atomic_read_explicit(&conn->spillway.seqno, &seqno,
                         memory_order_acquire);
    return seqno;
}

static inline void
conn_revise(struct conn *conn)
{
    uint64_t old;

    atomic_add_explicit(&conn->spillway.seqno, 1, &old,
                        memory_order_release);
}

/* A connection's "turn" has the thread that last wrote to it in its low half,
 * and counts in its high half how often that has been another.  It tells
 * ecmp-fastpath=verify whether some other thread has interfered. */
static inline ALWAYS_INLINE uint32_t
conn_get_turn(struct conn *conn)
{
    uint32_t turn;

    atomic_read_relaxed(&conn->spillway.turn, &turn);
    return turn;
}

static inline ALWAYS_INLINE uint32_t
conn_next_turn(uint32_t turn, uint16_t thread)
{
    return ((uint16_t) turn == thread ? turn
            : (turn | UINT16_MAX) + 1 + thread);
}

static inline ALWAYS_INLINE void
conn_note_writer(struct conn *conn, uint16_t thread)
{
    atomic_store_relaxed(&conn->spillway.turn,
                         conn_next_turn(conn_get_turn(conn), thread));
}

/* The two directions may be on two PMDs, so this writes only when the time
 * moves: at most once a millisecond. */
static inline ALWAYS_INLINE void
conn_set_expiration(struct conn *conn, long long int expiration,
                    uint16_t thread)
{
    if (spillway_conn_expiration(conn) != expiration) {
        conn_note_writer(conn, thread);
        atomic_store_relaxed(&conn->expiration, expiration);
    }
}

/* A TCP segment that has ACK, and none of SYN, FIN and RST. */
struct conn_tcp_segment {
    uint32_t seq, ack;
    uint32_t length;            /* Of its data. */
    uint32_t window;            /* Not scaled. */
};

/* Returns the shift for the windows that 'from' sends 'to'. */
static inline ALWAYS_INLINE unsigned int
conn_tcp_shift(const struct spillway_tcp_peer *from,
               const struct spillway_tcp_peer *to)
{
    unsigned int both = from->wscale & to->wscale;

    return (both & SPILLWAY_WSCALE_OFFERED
            ? from->wscale & SPILLWAY_WSCALE_SHIFT
            : both & SPILLWAY_WSCALE_UNKNOWN ? SPILLWAY_WSCALE_MAX : 0);
}

/* Returns true if 'peers' are established and conntrack's sequence checks pass
 * 'segment' from peers['reply'], or are not 'checked'. */
static inline ALWAYS_INLINE bool
conn_tcp_accepts(const struct spillway_tcp_peer peers[2], bool reply,
                 const struct conn_tcp_segment *segment, bool checked)
{
    /* How far an acknowledgment may be from the data, before scaling. */
    enum { ACK_SLACK = UINT16_MAX + 1500 };

    const struct spillway_tcp_peer *from = &peers[reply], *to = &peers[!reply];
    uint32_t start = segment->length ? segment->seq : from->seqlo;
    uint32_t oldest = from->seqlo - (to->max_win << conn_tcp_shift(to, from));
    int32_t unacked = to->seqlo - segment->ack;

    return (from->state == CT_DPIF_TCPS_ESTABLISHED
            && to->state == CT_DPIF_TCPS_ESTABLISHED
            && (OVS_LIKELY(INT_MOD_GEQ(from->seqhi, start + segment->length)
                           && INT_MOD_GEQ(start, oldest)
                           && unacked >= -ACK_SLACK
                           && unacked <= ACK_SLACK << conn_tcp_shift(from, to))
                || !checked));
}

/* Moves the windows of 'peers' as conntrack does for an accepted 'segment'. */
static inline ALWAYS_INLINE void
conn_tcp_advance(struct spillway_tcp_peer peers[2], bool reply,
                 const struct conn_tcp_segment *segment)
{
    struct spillway_tcp_peer *from = &peers[reply], *to = &peers[!reply];
    uint32_t window = segment->window << conn_tcp_shift(from, to);
    uint32_t end = segment->seq + segment->length;

    from->max_win = MAX(from->max_win, segment->window);
    if (segment->length && INT_MOD_GT(end, from->seqlo)) {
        from->seqlo = end;
    }
    if (INT_MOD_GEQ(segment->ack + window, to->seqhi)) {
        to->seqhi = segment->ack + MAX(window, 1);
    }
}

#endif /* conntrack/open.h */
