/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/open.h"

#include <rte_pause.h>
#include <sched.h>

#include "conntrack-tp.h"
#include "ovs-thread.h"

static enum conn_kind
kind_of(struct conn *conn)
    OVS_REQUIRES(conn->lock)
{
    uint8_t proto = spillway_conn_key(conn, false)->nw_proto;

    if (conn->alg || conn->alg_related || conn->tp_id > UINT16_MAX
        || conn->spillway.unheard) {
        return CONN_NOT_OPEN;
    } else if (proto == IPPROTO_TCP) {
        const struct spillway_tcp_peer *peers = spillway_conn_tcp_peers(conn);

        return (peers[0].state == CT_DPIF_TCPS_ESTABLISHED
                && peers[1].state == CT_DPIF_TCPS_ESTABLISHED
                ? CONN_TCP_ESTABLISHED : CONN_NOT_OPEN);
    } else if (proto == IPPROTO_UDP) {
        uint8_t state = *spillway_conn_progress(conn);

        return (state == SPILLWAY_UDP_ANSWERED ? CONN_UDP_ANSWERED
                : state == SPILLWAY_UDP_REPEATED ? CONN_UDP_UNANSWERED
                : CONN_NOT_OPEN);
    }
    return CONN_NOT_OPEN;
}

void
spillway_conn_changed(struct conn *conn)
    OVS_REQUIRES(conn->lock)
{
    union conn_summary summary = { .word = 0 };

    summary.kind = kind_of(conn);
    if (summary.kind != CONN_NOT_OPEN) {
        summary.mark = conn->mark;
        summary.policy = conn->tp_id;
        summary.nat = (conn->nat_action & NAT_ACTION_SRC
                       ? NAT_ACTION_SRC : conn->nat_action & NAT_ACTION_DST);
        summary.has_label = !ovs_u128_is_zero(conn->label);
    }
    if (summary.word != conn_get_summary(conn).word) {
        atomic_store_relaxed(&conn->spillway.summary, summary.word);
        conn_revise(conn);
    }
    conn_note_writer(conn, ovsthread_id_self());
}

/* Its holder can be the main thread, which need not be running. */
void
conn_window_lock(struct conn *conn)
{
    enum { SPINS_PER_YIELD = 256 };

    for (unsigned int i = 1; !conn_window_trylock(conn); i++) {
        if (i % SPINS_PER_YIELD) {
            rte_pause();
        } else {
            sched_yield();
        }
    }
}

/* The windows of a restored connection can be any distance behind.  So they
 * start afresh from each side's first plain segment, if that does not fit.
 * Conntrack trusts one as much when it has no connection at all.
 *
 * It may also have ended since it was saved.  If the client's first word is a
 * SYN, it has, and conntrack replaces one that both sides have closed. */
static void
catch_up(struct conn *conn, const struct dp_packet *packet, bool reply)
    OVS_REQUIRES(conn->lock)
{
    struct spillway_tcp_peer *peers = spillway_conn_tcp_peers(conn);
    struct spillway_tcp_peer *from = &peers[reply], *to = &peers[!reply];
    const struct tcp_header *tcp = dp_packet_l4(packet);
    struct conn_tcp_segment segment = {
        .seq = ntohl(get_16aligned_be32(&tcp->tcp_seq)),
        .ack = ntohl(get_16aligned_be32(&tcp->tcp_ack)),
        .length = dp_packet_get_tcp_payload_length(
            CONST_CAST(struct dp_packet *, packet)),
        .window = ntohs(tcp->tcp_winsz),
    };
    uint16_t flags = (TCP_FLAGS(tcp->tcp_ctl)
                      & (TCP_SYN | TCP_RST | TCP_ACK));

    if (flags == TCP_SYN && !reply
        && from->state >= CT_DPIF_TCPS_ESTABLISHED) {
        from->state = to->state = CT_DPIF_TCPS_TIME_WAIT;
    }
    if (flags != TCP_ACK) {
        return;
    }
    conn->spillway.unheard &= ~(1u << reply);

    /* One without data is let through wherever it claims to be. */
    if (conn_tcp_accepts(peers, reply, &segment, true)
        && INT_MOD_GEQ(from->seqhi, segment.seq)
        && INT_MOD_GEQ(segment.seq, from->seqlo)) {
        return;
    }
    if (from->state < CT_DPIF_TCPS_SYN_SENT
        || to->state < CT_DPIF_TCPS_SYN_SENT) {
        from->wscale = to->wscale = SPILLWAY_WSCALE_UNKNOWN;
    }
    from->max_win = to->max_win = UINT16_MAX;
    from->seqlo = segment.seq;
    from->seqhi = segment.seq + (UINT16_MAX << conn_tcp_shift(to, from));
    to->seqlo = segment.ack;
    to->seqhi = segment.ack + (UINT16_MAX << conn_tcp_shift(from, to));
}

void
spillway_conn_begin_update(struct conn *conn, const struct dp_packet *packet,
                           bool reply)
    OVS_REQUIRES(conn->lock)
{
    conn_window_lock(conn);
    if (OVS_UNLIKELY(conn->spillway.unheard & 1u << reply)) {
        catch_up(conn, packet, reply);
    }
}

void
spillway_conn_end_update(struct conn *conn)
    OVS_REQUIRES(conn->lock)
{
    spillway_conn_changed(conn);
    conn_window_unlock(conn);
}

/* Stores how long a packet keeps each kind of open connection alive under
 * timeout 'policy', or returns false if 'ct' has no such policy. */
bool
conn_get_lifetimes(struct conntrack *ct, uint16_t policy,
                   uint32_t msecs[CONN_N_KINDS])
{
    const struct timeout_policy *tp = timeout_policy_get(ct, policy);

    if (tp) {
        const uint32_t *seconds = tp->policy.attrs;

        msecs[CONN_UDP_UNANSWERED]
            = seconds[CT_DPIF_TP_ATTR_UDP_SINGLE] * 1000;
        msecs[CONN_UDP_ANSWERED]
            = seconds[CT_DPIF_TP_ATTR_UDP_MULTIPLE] * 1000;
        msecs[CONN_TCP_ESTABLISHED]
            = seconds[CT_DPIF_TP_ATTR_TCP_ESTABLISHED] * 1000;
    }
    return tp != NULL;
}
