/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CONNTRACK_PROTOCOL_H
#define CONNTRACK_PROTOCOL_H 1

/* What the tracker asks of each IP protocol. */

#include "conntrack/timeouts.h"
#include "packets.h"

/* A packet whose lengths and checksums are right. */
struct conn_packet {
    struct conn_tuple tuple;
    const void *l4;
    uint32_t l4_size;
    uint32_t size;              /* From the IP header on. */
    bool is_error;              /* If so, it is ICMP, and 'tuple' is that of an
                                 * answer to the packet that it quotes. */
};

enum conn_verdict {
    CONN_STILL_NEW,             /* It passes, and has had no answer. */
    CONN_ESTABLISHED,
    CONN_IGNORED,               /* Likewise, but keeps nothing alive. */
    CONN_INVALID,
    CONN_STRAY,                 /* Invalid, unless the checks are wrong. */
    CONN_REOPENS,               /* It starts another with the same tuple. */
};

enum conn_checks {
    CONN_CHECK,
    CONN_PICK_UP,               /* Take a stray for the truth. */
    CONN_NO_CHECKS,             /* dpctl/ct-disable-tcp-seq-chk. */
};

/* A protocol's state, in the terms of the state file and of dpctl. */
struct conn_progress {
    enum { CONN_FIRST, CONN_REPEATED, CONN_ANSWERED } step;     /* Not TCP. */

    struct conn_tcp_progress {
        uint32_t sent, may_send;
        uint16_t max_window;
        uint8_t scale;          /* A shift, and CONN_SCALE_*. */
        uint8_t state;          /* One of CT_DPIF_TCPS_*. */
    } tcp[2];

    uint8_t sctp_state;         /* One of CT_DPIF_SCTP_STATE_*. */
    uint32_t sctp_tags[2];
    bool has_closed;            /* SCTP, and only for a restore. */
};

enum {
    CONN_SCALE_SHIFT = 0x0f,
    CONN_SCALE_UNKNOWN = 0x40,  /* The handshake was not seen. */
    CONN_SCALE_OFFERED = 0x80,
    CONN_SCALE_MAX = 14,
};

struct conn_protocol {
    /* Returns true if a packet can be a connection's first. */
    bool (*may_open)(const struct conn_packet *);

    /* Sets the state of a connection that is yet to be published. */
    void (*open)(struct conn *, const struct conn_packet *);

    /* Judges a later packet.  Changes the connection only for the first three
     * verdicts. */
    enum conn_verdict (*update)(struct conn *, bool reply,
                                const struct conn_packet *, enum conn_checks);

    enum conn_timeout (*timeout)(const struct conn *);

    void (*save)(const struct conn *, struct conn_progress *);
    void (*restore)(struct conn *, const struct conn_progress *);
};

extern const struct conn_protocol conn_icmp, conn_sctp, conn_tcp, conn_udp;

/* Protocols with no file of their own are like UDP without ports. */
static inline const struct conn_protocol *
conn_protocol_of(const union conn_key *key)
{
    return (key->proto == IPPROTO_TCP ? &conn_tcp
            : key->proto == IPPROTO_SCTP ? &conn_sctp
            : conn_key_is_icmp(key) ? &conn_icmp : &conn_udp);
}

static inline bool
conn_key_has_ports(const union conn_key *key)
{
    return (key->proto == IPPROTO_TCP || key->proto == IPPROTO_UDP
            || key->proto == IPPROTO_SCTP);
}

#endif /* conntrack/protocol.h */
