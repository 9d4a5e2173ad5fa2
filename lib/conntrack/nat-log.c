/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "conntrack/nat-log.h"

#include <errno.h>
#include <unistd.h>

#include "byte-order.h"
#include "conntrack/events.h"
#include "socket-util.h"
#include "timeval.h"
#include "unaligned.h"

/* This needs no fragments over IPv6, or through a tunnel. */
#define MAX_MESSAGE 1350

/* A collector that has just started can read nothing until they come. */
#define TEMPLATE_MS 1000

#define SEND_BUFFER (4 << 20)

enum {
    IPFIX_VERSION = 10,
    HEADER_LEN = 16,
    SET_HEADER_LEN = 4,
    TEMPLATE_SET = 2,
    FIRST_TEMPLATE = 256,       /* For IPv4.  That of IPv6 is the next. */
    RECORD_LEN = 22,            /* Without its four addresses. */
};

/* The values of natEvent for IPv4 and IPv6.  RFC 8158 has none for NAT66, so
 * that gets the older ones for any translation. */
static const uint8_t nat_events[2][2] = {
    { [CONN_EVENT_OPEN] = 4, [CONN_EVENT_END] = 5 },
    { [CONN_EVENT_OPEN] = 1, [CONN_EVENT_END] = 2 },
};

/* IANA's numbers for IPv4 and IPv6, in the order of take(). */
static const struct field {
    uint16_t ids[2];
    uint16_t size;              /* 0 for an address. */
} fields[] = {
    { { 323, 323 }, 8 },        /* observationTimeMilliseconds */
    { { 230, 230 }, 1 },        /* natEvent */
    { { 4, 4 }, 1 },            /* protocolIdentifier */
    { { 234, 234 }, 4 },        /* ingressVRFID */
    { { 7, 7 }, 2 },            /* sourceTransportPort */
    { { 11, 11 }, 2 },          /* destinationTransportPort */
    { { 227, 227 }, 2 },        /* postNAPTSourceTransportPort */
    { { 228, 228 }, 2 },        /* postNAPTDestinationTransportPort */
    { { 8, 27 }, 0 },           /* sourceIPv4Address */
    { { 12, 28 }, 0 },          /* destinationIPv4Address */
    { { 225, 281 }, 0 },        /* postNATSourceIPv4Address */
    { { 226, 282 }, 0 },        /* postNATDestinationIPv4Address */
};

static struct exporter {
    struct sockaddr_storage collector;
    int fd;                     /* -1 until there is a route to it. */
    int error;                  /* The last. */
    long long int next_templates;
    uint32_t sequence;
    uint32_t n_unconfirmed;     /* In the last message, if it went. */

    /* The message that is being made, if it has any records. */
    uint32_t n_records;
    long long int wall_offset;
    uint8_t *end, *set;
    bool set_is_ipv6;
    uint8_t message[MAX_MESSAGE];
} x OVS_GUARDED_BY(conn_events_mutex) = { .fd = -1 };

static inline ALWAYS_INLINE uint8_t *
put(uint8_t *at, const void *data, size_t size)
{
    memcpy(at, data, size);
    return at + size;
}

static inline ALWAYS_INLINE uint8_t *
put_16(uint8_t *at, uint16_t value)
{
    return put(at, &(ovs_be16) { htons(value) }, 2);
}

static inline ALWAYS_INLINE uint8_t *
put_32(uint8_t *at, uint32_t value)
{
    return put(at, &(ovs_be32) { htonl(value) }, 4);
}

static void
end_set(void)
    OVS_REQUIRES(conn_events_mutex)
{
    if (x.set) {
        put_16(x.set + 2, x.end - x.set);
    }
}

static void
begin_set(uint16_t id)
    OVS_REQUIRES(conn_events_mutex)
{
    end_set();
    x.set = x.end;
    x.end = put_16(put_16(x.end, id), 0);
}

static void
begin_message(void)
    OVS_REQUIRES(conn_events_mutex)
{
    long long int now = time_msec();

    x.wall_offset = (time_wall_usec() - time_usec() + 500) / 1000;
    x.end = &x.message[HEADER_LEN];
    x.set = NULL;
    if (now < x.next_templates) {
        return;
    }

    x.next_templates = now + TEMPLATE_MS;
    begin_set(TEMPLATE_SET);
    for (int ipv6 = 0; ipv6 < 2; ipv6++) {
        x.end = put_16(put_16(x.end, FIRST_TEMPLATE + ipv6),
                       ARRAY_SIZE(fields));
        for (size_t i = 0; i < ARRAY_SIZE(fields); i++) {
            x.end = put_16(put_16(x.end, fields[i].ids[ipv6]),
                           fields[i].size ? fields[i].size : ipv6 ? 16 : 4);
        }
    }
}

static void
note_failure(struct conn_thread *t, int error, uint32_t n_records)
    OVS_REQUIRES(conn_events_mutex)
{
    spillway_counter_add(&t->counters.n_unsent, n_records);
    x.error = error;
    x.next_templates = 0;
}

/* Counts the last message as sent, unless ICMP has brought 'error' since. */
static void
confirm(struct conn_thread *t, int error)
    OVS_REQUIRES(conn_events_mutex)
{
    if (error) {
        note_failure(t, error, x.n_unconfirmed);
    } else {
        spillway_counter_add(&t->counters.n_logged, x.n_unconfirmed);
    }
    x.n_unconfirmed = 0;
}

static int
open_socket(void)
    OVS_REQUIRES(conn_events_mutex)
{
    int size = SEND_BUFFER, error = 0;

    x.fd = socket(x.collector.ss_family,
                  SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (x.fd < 0) {
        return errno;
    }
    setsockopt(x.fd, SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    if (connect(x.fd, (const struct sockaddr *) &x.collector,
                ss_length(&x.collector))) {
        error = errno;
        close(x.fd);
        x.fd = -1;
    }
    return error;
}

static int
transmit(size_t size)
    OVS_REQUIRES(conn_events_mutex)
{
    return send(x.fd, x.message, size, 0) < 0 ? errno : 0;
}

static void
send_message(struct conn_thread *t)
    OVS_REQUIRES(conn_events_mutex)
{
    size_t size = x.end - x.message;
    int error = x.fd < 0 ? open_socket() : 0;

    end_set();
    put_32(put_32(put_32(put_16(put_16(x.message, IPFIX_VERSION), size),
                         time_wall()), x.sequence), 0);
    error = error ? error : transmit(size);
    if (error == ECONNREFUSED) {
        /* That was the answer to the last one. */
        confirm(t, error);
        error = transmit(size);
    }
    confirm(t, 0);
    if (error) {
        note_failure(t, error, x.n_records);
    } else {
        x.n_unconfirmed = x.n_records;
    }

    /* A gap in the numbers shows the collector what it has missed. */
    x.sequence += x.n_records;
    x.n_records = 0;
}

static void
take(struct conn_thread *t, const struct conn_event *event,
     const union conn_addrs6 a6[2])
    OVS_REQUIRES(conn_events_mutex)
{
    const union conn_key *key = &event->keys[0], *reply = &event->keys[1];
    bool ipv6 = conn_key_is_ipv6(key);
    size_t size = SET_HEADER_LEN + RECORD_LEN + 4 * (ipv6 ? 16 : 4);
    uint8_t *at;

    if (x.n_records && x.end - x.message + size > MAX_MESSAGE) {
        send_message(t);
    }
    if (!x.n_records) {
        begin_message();
    }
    if (!x.n_records++ || x.set_is_ipv6 != ipv6) {
        begin_set(FIRST_TEMPLATE + ipv6);
        x.set_is_ipv6 = ipv6;
    }

    at = put(x.end, &(ovs_be64) { htonll(event->at_ms + x.wall_offset) }, 8);
    *at++ = nat_events[ipv6][event->type];
    *at++ = key->proto;
    at = put_32(at, key->zone);
    at = put(put(at, &key->src_port, 2), &key->dst_port, 2);
    at = put(put(at, &reply->dst_port, 2), &reply->src_port, 2);
    if (ipv6) {
        at = put(put(at, &a6[0].src, 16), &a6[0].dst, 16);
        x.end = put(put(at, &a6[1].dst, 16), &a6[1].src, 16);
    } else {
        at = put(put(at, &key->src, 4), &key->dst, 4);
        x.end = put(put(at, &reply->dst, 4), &reply->src, 4);
    }
}

static void
flush(struct conn_thread *t)
    OVS_REQUIRES(conn_events_mutex)
{
    if (x.n_records) {
        send_message(t);
    } else if (x.n_unconfirmed) {
        socklen_t size = sizeof(int);
        int error = 0;

        getsockopt(x.fd, SOL_SOCKET, SO_ERROR, &error, &size);
        confirm(t, error);
    }
}

/* A null 'collector' ends the log. */
void
nat_log_set_collector(const struct sockaddr_storage *collector)
{
    static const struct conn_listener listener = { take, flush };

    ovs_mutex_lock(&conn_events_mutex);
    if (x.fd >= 0) {
        close(x.fd);
    }
    x = (struct exporter) { .fd = -1, .n_unconfirmed = x.n_unconfirmed };
    if (collector) {
        x.collector = *collector;
    }
    conn_events_listen(collector ? &listener : NULL);
    ovs_mutex_unlock(&conn_events_mutex);
}

/* Returns why a message to this collector last failed, or 0. */
int
nat_log_last_error(void)
{
    int error;

    ovs_mutex_lock(&conn_events_mutex);
    error = x.error;
    ovs_mutex_unlock(&conn_events_mutex);
    return error;
}
