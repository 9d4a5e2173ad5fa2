/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_TCP_H
#define CONNTRACK_TCP_H 1

/* TCP.
 *
 * Each side notes only what it has sent itself: a SYN, a FIN, a reset, and its
 * acknowledgments of the other's.  A connection's state follows from the two
 * sides' flags together.
 *
 * A segment must lie within the window that its receiver has granted, or at
 * most a window behind, and acknowledge about what that has sent.  This is the
 * part that every segment takes. */

#include "conntrack/protocol.h"
#include "unaligned.h"

/* A side's flags. */
enum {
    CONN_TCP_SHIFT = 0x0f,          /* For the windows that it sends. */
    CONN_TCP_ACKED = 1 << 5,        /* The other side's first segment. */
    CONN_TCP_FIN = 1 << 6,
    CONN_TCP_FIN_ACKED = 1 << 7,    /* The other side's FIN. */
    CONN_TCP_RESET = 1 << 8,
    CONN_TCP_SCALES = 1 << 9,       /* Its SYN offered a scale. */
    CONN_TCP_MIDSTREAM = 1 << 10,   /* Its SYN was not seen. */
    CONN_TCP_UNCHECKED = 1 << 11,   /* The checks have proved wrong. */
    CONN_TCP_MAYBE_RESET = 1 << 12, /* Its last segment was an inexact RST. */
    CONN_TCP_NEW_SYN = 1 << 13,     /* It has since sent another SYN. */

    /* The next good segment clears these. */
    CONN_TCP_DOUBTS = (CONN_TCP_MAYBE_RESET | CONN_TCP_NEW_SYN
                       | CONN_SIDE_STRAYS),
};
BUILD_ASSERT_DECL(CONN_TCP_ACKED == CONN_SIDE_SEEN << 1);
BUILD_ASSERT_DECL(CONN_TCP_FIN_ACKED == CONN_TCP_FIN << 1);

/* How far an acknowledgment may be from the data, before scaling. */
#define CONN_TCP_SLACK (UINT16_MAX + 1500)

struct conn_segment {
    uint32_t seq, ack;
    uint32_t length;            /* Of its data. */
    uint32_t window;            /* Not scaled. */
    uint32_t flags;
};

static inline ALWAYS_INLINE struct conn_segment
conn_tcp_segment(const struct conn_packet *packet)
{
    const struct tcp_header *tcp = packet->l4;

    return (struct conn_segment) {
        .seq = ntohl(get_16aligned_be32(&tcp->tcp_seq)),
        .ack = ntohl(get_16aligned_be32(&tcp->tcp_ack)),
        .length = packet->l4_size - TCP_OFFSET(tcp->tcp_ctl) * 4,
        .window = ntohs(tcp->tcp_winsz),
        .flags = TCP_FLAGS(tcp->tcp_ctl),
    };
}

/* Returns true if 's', from 'own' with 'own_flags', is within the windows. */
static inline ALWAYS_INLINE bool
conn_tcp_fits(const struct conn_side *own, uint32_t own_flags,
              const struct conn_side *peer, uint32_t peer_flags,
              const struct conn_segment *s)
{
    uint32_t window = read_relaxed(&peer->max_window);
    uint32_t oldest = (read_relaxed(&own->sent)
                       - (window << (peer_flags & CONN_TCP_SHIFT)));
    uint32_t room = read_relaxed(&peer->granted) - (s->seq + s->length);
    uint32_t unacked = read_relaxed(&peer->sent) - s->ack;

    return ((int32_t) (room | (s->seq - oldest)) >= 0
            && (unacked + CONN_TCP_SLACK
                <= CONN_TCP_SLACK + (CONN_TCP_SLACK
                                     << (own_flags & CONN_TCP_SHIFT))));
}

/* Notes that 'own' has sent 's', which has an acknowledgment.  Returns what
 * that makes of 'own_flags', for the caller to store.  A segment with nothing
 * in it does not move the end of the stream. */
static inline ALWAYS_INLINE uint32_t
conn_tcp_advance(struct conn_side *own, uint32_t own_flags,
                 uint32_t peer_flags, const struct conn_segment *s)
{
    uint32_t window = s->window << (own_flags & CONN_TCP_SHIFT);
    uint32_t granted = read_relaxed(&own->granted);
    uint32_t sent = read_relaxed(&own->sent);
    uint32_t fin = s->flags & TCP_FIN;
    uint32_t end = s->seq + s->length + fin;
    uint32_t edge = s->ack + MAX(window, 1);

    if (OVS_UNLIKELY(s->window > read_relaxed(&own->max_window))) {
        atomic_store_relaxed(&own->max_window, s->window);
    }
    end = end == s->seq ? sent : end;
    atomic_store_relaxed(&own->sent, INT_MOD_LT(end, sent) ? sent : end);
    atomic_store_relaxed(&own->granted,
                         INT_MOD_LT(edge, granted) ? granted : edge);
    return (own_flags | fin * CONN_TCP_FIN
            | (peer_flags & (CONN_SIDE_SEEN | CONN_TCP_FIN)) << 1);
}
BUILD_ASSERT_DECL(TCP_FIN == 1);

/* Returns true if a segment with 'flags' can be a connection's first. */
static inline ALWAYS_INLINE bool
conn_tcp_may_open(uint32_t flags)
{
    return (flags & TCP_SYN ? !(flags & (TCP_ACK | TCP_FIN | TCP_RST))
            : flags & TCP_ACK || (flags & (TCP_RST | TCP_FIN)) == TCP_RST);
}

#endif /* conntrack/tcp.h */
