/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The segments that open, reset or restart a connection, and those that do not
 * fit.
 *
 * A handshake's answer also writes to the other side, whose sender is waiting
 * for it and sends nothing but the same SYN. */

#include <config.h>
#include "conntrack/tcp.h"

#include <netinet/tcp.h>

#include "coverage.h"

COVERAGE_DEFINE(conntrack_invalid_tcp_flags);
COVERAGE_DEFINE(conntrack_tcp_seq_chk_bypass);

#define UNKNOWN_SCALE (CONN_TCP_MIDSTREAM | CONN_SCALE_MAX)

static uint32_t
flags_of(const struct conn *conn, bool reply)
{
    return read_relaxed(&conn->sides[reply].flags);
}

/* Returns the state of one side, as BSD names it. */
static enum ct_dpif_tcp_state
state_of(uint32_t own, uint32_t peer)
{
    if ((own | peer) & CONN_TCP_RESET) {
        return CT_DPIF_TCPS_TIME_WAIT;
    } else if (own & CONN_TCP_FIN) {
        return (peer & CONN_TCP_FIN_ACKED ? CT_DPIF_TCPS_FIN_WAIT_2
                                          : CT_DPIF_TCPS_CLOSING);
    } else if (own & CONN_SIDE_SEEN) {
        return (peer & CONN_TCP_ACKED ? CT_DPIF_TCPS_ESTABLISHED
                                      : CT_DPIF_TCPS_SYN_SENT);
    }
    return CT_DPIF_TCPS_CLOSED;
}

static bool
is_closed(uint32_t a, uint32_t b)
{
    return (a | b) & CONN_TCP_RESET || a & b & CONN_TCP_FIN_ACKED;
}

/* Returns the flags for a side whose SYN is 'packet'. */
static uint32_t
read_scale(const struct conn_packet *packet)
{
    const struct tcp_header *tcp = packet->l4;
    size_t end = TCP_OFFSET(tcp->tcp_ctl) * (size_t) 4;
    const uint8_t *bytes = packet->l4;

    for (size_t i = TCP_HEADER_LEN;
         i + TCPOLEN_WINDOW <= end && bytes[i] != TCPOPT_EOL;
         i += bytes[i] == TCPOPT_NOP ? 1 : MAX(bytes[i + 1], 2)) {
        if (bytes[i] == TCPOPT_WINDOW) {
            return CONN_TCP_SCALES | MIN(bytes[i + 2], CONN_SCALE_MAX);
        }
    }
    return 0;
}

/* Starts 'side' afresh from its segment 's', with 'flags' for its scale.  A
 * SYN's window is not scaled. */
static void
start_side(struct conn_side *side, const struct conn_segment *s,
           uint32_t flags)
{
    bool syn = s->flags & TCP_SYN;
    uint32_t shift = flags & CONN_TCP_SHIFT;
    uint32_t window = DIV_ROUND_UP(MAX(s->window, 1), 1u << (syn ? shift : 0));

    atomic_store_relaxed(&side->sent, s->seq + s->length + syn);
    atomic_store_relaxed(&side->granted, s->ack + (window << shift));
    atomic_store_relaxed(&side->max_window, window);
    atomic_store_relaxed(&side->flags, flags | CONN_SIDE_SEEN);
}

/* Starts the side that has sent 'packet', which is the first to answer the
 * other.  Only now does that side's window have a place, and a known scale. */
static void
answer(struct conn *conn, bool reply, const struct conn_packet *packet,
       const struct conn_segment *s, uint32_t peer_flags)
{
    struct conn_side *own = &conn->sides[reply], *peer = &conn->sides[!reply];
    uint32_t window = read_relaxed(&peer->max_window);
    uint32_t flags = s->flags & TCP_SYN ? read_scale(packet) : UNKNOWN_SCALE;

    if ((flags | peer_flags) & CONN_TCP_MIDSTREAM) {
        flags = UNKNOWN_SCALE;
        peer_flags &= ~(CONN_TCP_SCALES | CONN_TCP_SHIFT);
        peer_flags |= flags;
    } else if (!(flags & peer_flags & CONN_TCP_SCALES)) {
        window = MIN(window << (peer_flags & CONN_TCP_SHIFT), UINT16_MAX);
        peer_flags &= ~(CONN_TCP_SCALES | CONN_TCP_SHIFT);
        flags = 0;
    }
    if (s->flags & TCP_ACK) {
        flags |= CONN_TCP_ACKED;
    }

    atomic_store_relaxed(&peer->max_window, window);
    atomic_store_relaxed(&peer->granted,
                         (s->seq + s->length + !!(s->flags & TCP_SYN)
                          + (window << (peer_flags & CONN_TCP_SHIFT))));
    atomic_store_relaxed(&peer->flags, peer_flags);
    start_side(own, s, flags);
    if (!(s->flags & TCP_ACK)) {
        atomic_store_relaxed(&own->granted,
                             read_relaxed(&peer->sent) + s->window);
    }
}

static bool
may_open(const struct conn_packet *packet)
{
    return conn_tcp_may_open(conn_tcp_segment(packet).flags);
}

static void
open_side(struct conn *conn, const struct conn_packet *packet)
{
    struct conn_segment s = conn_tcp_segment(packet);

    start_side(&conn->sides[0], &s,
               s.flags & TCP_SYN ? read_scale(packet) : UNKNOWN_SCALE);
}

static bool
is_near(uint32_t a, uint32_t b, uint32_t distance)
{
    return a - b + distance <= 2 * distance;
}

static enum conn_verdict
update_by_syn(struct conn *conn, bool reply, const struct conn_packet *packet,
              const struct conn_segment *s)
{
    uint32_t own = flags_of(conn, reply), peer = flags_of(conn, !reply);
    struct conn_side *side = &conn->sides[reply];

    if (is_closed(own, peer)) {
        return CONN_REOPENS;
    } else if (!(peer & CONN_SIDE_SEEN)) {
        open_side(conn, packet);
        return CONN_STILL_NEW;
    } else if (!(own & CONN_SIDE_SEEN)) {
        answer(conn, reply, packet, s, peer);
        return CONN_ESTABLISHED;
    } else if (s->seq + s->length + 1 == read_relaxed(&side->sent)
               && !(own & CONN_TCP_ACKED)) {
        return CONN_ESTABLISHED;
    }

    /* Its sender may have lost the connection.  The other end knows. */
    atomic_store_relaxed(&side->new_syn, s->seq);
    atomic_store_relaxed(&side->flags, own | CONN_TCP_NEW_SYN);
    return CONN_IGNORED;
}

/* For the first segment from the other end, but for a lone SYN. */
static enum conn_verdict
update_by_answer(struct conn *conn, const struct conn_packet *packet,
                 const struct conn_segment *s)
{
    struct conn_side *side = &conn->sides[1];
    uint32_t peer = flags_of(conn, false);
    uint32_t flags;

    /* This is about an older connection, which the client will now reset. */
    if (!(peer & CONN_TCP_MIDSTREAM) && !(s->flags & (TCP_SYN | TCP_RST))
        && s->ack != read_relaxed(&conn->sides[0].sent)) {
        return CONN_IGNORED;
    }

    if (s->flags & TCP_RST) {
        atomic_store_relaxed(&side->sent, s->seq);
        flags = CONN_SIDE_SEEN | CONN_TCP_RESET | (peer & CONN_TCP_MIDSTREAM);
    } else {
        answer(conn, true, packet, s, peer);
        flags = flags_of(conn, true);
        if (!(s->flags & TCP_SYN)) {
            flags = conn_tcp_advance(side, flags, peer, s);
        }
    }
    atomic_store_relaxed(&side->flags, flags);
    return CONN_ESTABLISHED;
}

/* For a client that has had no answer, perhaps since those go another way. */
static enum conn_verdict
update_unanswered(struct conn *conn, const struct conn_segment *s)
{
    struct conn_side *side = &conn->sides[0];
    uint32_t flags = flags_of(conn, false) & ~CONN_TCP_DOUBTS;

    atomic_store_relaxed(&side->flags,
                         s->flags & TCP_RST ? flags | CONN_TCP_RESET
                         : conn_tcp_advance(side, flags, 0, s));
    return CONN_ESTABLISHED;
}

/* For a segment between two sides that have both been seen. */
static enum conn_verdict
update_open(struct conn *conn, bool reply, struct conn_segment *s,
            enum conn_checks checks)
{
    struct conn_side *side = &conn->sides[reply];
    const struct conn_side *other = &conn->sides[!reply];
    uint32_t own = flags_of(conn, reply), peer = flags_of(conn, !reply);
    uint32_t sent = read_relaxed(&side->sent);
    bool reset = s->flags & TCP_RST;
    struct conn_segment eased;

    if (!(s->flags & TCP_ACK) || (reset && !s->ack)) {
        s->ack = read_relaxed(&other->sent);
    }

    /* A segment with nothing in it passes wherever it claims to be, and a SYN
     * that is sent again is one byte behind. */
    eased = *s;
    if (!s->length && !(s->flags & (TCP_FIN | TCP_RST | TCP_SYN))) {
        eased.seq = sent;
    }

    if (conn_tcp_fits(side, own, other, peer, s)) {
        own &= ~CONN_TCP_DOUBTS;
        eased = *s;
    } else if (checks == CONN_NO_CHECKS) {
        COVERAGE_INC(conntrack_tcp_seq_chk_bypass);
        own &= ~CONN_SIDE_STRAYS;
    } else if (checks == CONN_PICK_UP || (own | peer) & CONN_TCP_UNCHECKED) {
        own = (own & ~CONN_TCP_DOUBTS) | CONN_TCP_UNCHECKED;
        if (!reset) {
            atomic_store_relaxed(&side->sent, s->seq);
        }
        eased = *s;
    } else if (!conn_tcp_fits(side, own, other, peer, &eased)) {
        bool is_ending = (own | peer) & (CONN_TCP_RESET | CONN_TCP_FIN_ACKED);

        return (is_ending && is_near(eased.seq, sent, CONN_TCP_SLACK)
                ? CONN_IGNORED : CONN_STRAY);
    }

    /* The receiver of an inexact reset may well go on.  Once the checks have
     * ended, anyone could have made one look exact. */
    if (!reset) {
        own = conn_tcp_advance(side, own, peer, &eased);
    } else if ((is_near(s->seq, sent, 1) && !(own & CONN_TCP_UNCHECKED))
               || checks == CONN_NO_CHECKS || (own | peer) & CONN_TCP_FIN
               || !(own & peer & CONN_TCP_ACKED)) {
        own |= CONN_TCP_RESET;
    } else {
        own |= CONN_TCP_MAYBE_RESET;
    }
    atomic_store_relaxed(&side->flags, own);
    return CONN_ESTABLISHED;
}

static enum conn_verdict
update(struct conn *conn, bool reply, const struct conn_packet *packet,
       enum conn_checks checks)
{
    uint32_t own = flags_of(conn, reply), peer = flags_of(conn, !reply);
    struct conn_segment s = conn_tcp_segment(packet);
    bool syn = s.flags & TCP_SYN;

    if (!conn_tcp_may_open(syn ? s.flags & ~TCP_ACK : s.flags)) {
        COVERAGE_INC(conntrack_invalid_tcp_flags);
        return CONN_INVALID;
    } else if (syn && !(s.flags & TCP_ACK)) {
        return update_by_syn(conn, reply, packet, &s);
    } else if (!(own & CONN_SIDE_SEEN)) {
        return update_by_answer(conn, packet, &s);
    } else if (!(peer & CONN_SIDE_SEEN)) {
        return update_unanswered(conn, &s);
    } else if (syn && peer & CONN_TCP_NEW_SYN
               && s.ack - 1 == read_relaxed(&conn->sides[!reply].new_syn)) {
        /* The same host is likely to offer the same scale. */
        uint32_t scale = (peer & CONN_TCP_SCALES ? peer & CONN_TCP_SHIFT
                                                 : CONN_SCALE_MAX);

        atomic_store_relaxed(&conn->sides[!reply].sent, s.ack);
        answer(conn, reply, packet, &s,
               CONN_SIDE_SEEN | CONN_TCP_SCALES | scale);
        return CONN_ESTABLISHED;
    } else if (syn && !(peer & CONN_TCP_ACKED) && own & CONN_TCP_ACKED
               && !((own | peer) & (CONN_TCP_FIN | CONN_TCP_RESET
                                    | CONN_TCP_MIDSTREAM))
               && s.ack == read_relaxed(&conn->sides[!reply].sent)) {
        /* A SYN cookie can differ from one answer to the next. */
        answer(conn, reply, packet, &s, peer);
        return CONN_ESTABLISHED;
    } else if (syn) {
        s.window >>= own & CONN_TCP_SHIFT;
    }
    return update_open(conn, reply, &s, checks);
}

static enum conn_timeout
timeout(const struct conn *conn)
{
    uint32_t a = flags_of(conn, false), b = flags_of(conn, true);

    if (is_closed(a, b)) {
        return CONN_TIMEOUT_TCP_CLOSED;
    } else if (a & b & CONN_TCP_FIN) {
        return CONN_TIMEOUT_TCP_CLOSING;
    } else if (!(b & CONN_SIDE_SEEN)
               && (!(a & CONN_TCP_MIDSTREAM)
                   || read_relaxed(&conn->sides[0].n_packets) <= 1)) {
        return CONN_TIMEOUT_TCP_FIRST;
    } else if (MIN(state_of(a, b), state_of(b, a))
               < CT_DPIF_TCPS_ESTABLISHED) {
        return CONN_TIMEOUT_TCP_OPENING;
    } else if ((a | b) & CONN_TCP_MAYBE_RESET) {
        return CONN_TIMEOUT_TCP_MAYBE_RESET;
    }
    return ((a | b) & CONN_TCP_FIN ? CONN_TIMEOUT_TCP_HALF_CLOSED
                                   : CONN_TIMEOUT_TCP_ESTABLISHED);
}

static void
save(const struct conn *conn, struct conn_progress *progress)
{
    for (int i = 0; i < 2; i++) {
        uint32_t own = flags_of(conn, i), peer = flags_of(conn, !i);
        bool midstream = (own | peer) & CONN_TCP_MIDSTREAM;

        progress->tcp[i] = (struct conn_tcp_progress) {
            .sent = read_relaxed(&conn->sides[i].sent),
            .may_send = read_relaxed(&conn->sides[!i].granted),
            .max_window = read_relaxed(&conn->sides[i].max_window),
            .scale = (midstream ? CONN_SCALE_UNKNOWN
                      : own & CONN_TCP_SCALES
                      ? CONN_SCALE_OFFERED | (own & CONN_TCP_SHIFT) : 0),
            .state = state_of(own, peer),
        };
    }
}

/* The windows can be any distance behind by now.  So unless a side's first
 * segment fits, it ends the checks. */
static void
restore(struct conn *conn, const struct conn_progress *progress)
{
    for (int i = 0; i < 2; i++) {
        const struct conn_tcp_progress *own = &progress->tcp[i];
        const struct conn_tcp_progress *peer = &progress->tcp[!i];
        struct conn_side *side = &conn->sides[i];
        uint32_t flags = 0;

        if (!i || own->state >= CT_DPIF_TCPS_SYN_SENT) {
            flags = (CONN_SIDE_RESTORED
                     | (own->scale & CONN_SCALE_UNKNOWN ? UNKNOWN_SCALE
                        : own->scale & CONN_SCALE_OFFERED
                        ? CONN_TCP_SCALES | (own->scale & CONN_SCALE_SHIFT)
                        : 0));
            flags |= (peer->state >= CT_DPIF_TCPS_ESTABLISHED
                      ? CONN_TCP_ACKED : 0);
            flags |= (own->state == CT_DPIF_TCPS_TIME_WAIT ? CONN_TCP_RESET
                      : own->state >= CT_DPIF_TCPS_CLOSING ? CONN_TCP_FIN : 0);
            flags |= (peer->state == CT_DPIF_TCPS_FIN_WAIT_2
                      ? CONN_TCP_FIN_ACKED : 0);
        }
        atomic_store_relaxed(&side->flags, flags);
        atomic_store_relaxed(&side->sent, own->sent);
        atomic_store_relaxed(&side->granted, peer->may_send);
        atomic_store_relaxed(&side->max_window, own->max_window);
    }
}

const struct conn_protocol conn_tcp = {
    .may_open = may_open,
    .open = open_side,
    .update = update,
    .timeout = timeout,
    .save = save,
    .restore = restore,
};
