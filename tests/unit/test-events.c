/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The events of connections, and the marks of their changes. */

#include <config.h>
#include "test-spillway.h"

#include "check.h"
#include "conntrack/changes.h"
#include "conntrack/table.h"
#include "dp-packet.h"
#include "openvswitch/dynamic-string.h"
#include "timeval.h"
#include "tracking.h"

#define SNAT "ct(commit,nat(src=30.0.0.1))"

static struct conntrack *ct;
static struct conn_event last;
static struct ds letters = DS_EMPTY_INITIALIZER;

static void
send_tcp(const char *odp_action, uint16_t port, bool reply, uint16_t flags,
         uint32_t seq, uint32_t ack)
{
    struct tracking_ends ends[2] = {
        { false, 1, 2, port, 80 }, { false, 2, 1, 80, port },
    };
    struct conn_action action = tracking_action(odp_action);
    struct dp_packet *packet;
    struct ofpbuf b;

    ofpbuf_init(&b, 0);
    tracking_put_tcp(&b, &ends[reply], flags, seq, ack, "");
    packet = tracking_frame(b.data, b.size, false);
    tracking_repair(packet);
    CHECK(tracking_execute(ct, packet, &action, time_msec()));
    CHECK(!(packet->md.ct_state & CS_INVALID));
    dp_packet_delete(packet);
    ofpbuf_uninit(&b);
}

static void
take(struct conn_thread *t OVS_UNUSED, const struct conn_event *event,
     const union conn_addrs6 a6[2] OVS_UNUSED)
{
    ds_put_char(&letters, "OE"[event->type]);
    last = *event;
}

static void
flush(struct conn_thread *t OVS_UNUSED)
{
}

static void
set_listening(bool listens)
{
    static const struct conn_listener listener = { take, flush };

    ovs_mutex_lock(&conn_events_mutex);
    conn_events_listen(listens ? &listener : NULL);
    ovs_mutex_unlock(&conn_events_mutex);
}

/* Checks that the events since the last call have these initials.  A "C" at
 * the end stands for a marked connection. */
static void
expect(const char *initials)
{
    conn_events_deliver(conn_begin(ct, time_msec()));
    CONN_POOL_FOR_EACH_SLAB (first, &ct->pool) {
        ds_put_char_multiple(&letters, 'C',
                             count_1bits(conn_take_changes(ct, first)));
    }
    if (strcmp(ds_cstr(&letters), initials) != 0) {
        ovs_abort(0, "events \"%s\", not \"%s\"", ds_cstr(&letters), initials);
    }
    ds_clear(&letters);
}

static void
check_life(void)
{
    send_tcp("ct(commit,mark=0x1/0xf)", 1, false, TCP_SYN, 100, 0);
    expect("C");
    send_tcp("ct", 1, true, TCP_SYN | TCP_ACK, 500, 101);
    expect("C");
    send_tcp("ct", 1, false, TCP_ACK, 101, 501);
    expect("C");

    send_tcp("ct(commit,mark=0x1/0xf)", 1, false, TCP_ACK, 101, 501);
    expect("");
    send_tcp("ct(commit,mark=0x2/0xf)", 1, false, TCP_ACK, 101, 501);
    expect("C");
    send_tcp("ct(commit,label=0x3)", 1, true, TCP_ACK, 501, 101);
    expect("C");

    send_tcp("ct", 1, false, TCP_RST, 101, 0);
    expect("C");
    send_tcp("ct(commit)", 1, false, TCP_SYN, 9000, 0);
    expect("C");

    /* Only what NAT rewrites has events. */
    send_tcp(SNAT, 2, false, TCP_SYN, 100, 0);
    expect("OC");
    CHECK(last.keys[0].src_port == htons(2));
    CHECK(last.keys[1].dst == htonl(0x1e000001));
    send_tcp(SNAT, 2, false, TCP_RST, 101, 0);
    expect("C");
    send_tcp(SNAT, 2, false, TCP_SYN, 9000, 0);
    expect("EOC");
    conntrack_flush(ct, NULL);
    expect("E");
}

/* A thread that is no PMD delivers events itself, and so loses none. */
static void
check_flood(void)
{
    enum { N = UINT16_MAX };
    struct conn_counters counters;

    for (size_t i = 1; i <= N; i++) {
        send_tcp(SNAT, i, false, TCP_SYN, 100, 0);
    }
    conntrack_flush(ct, NULL);
    conn_events_deliver(conn_begin(ct, time_msec()));
    CHECK_EQ(letters.length, 2 * (size_t) N);
    counters = conn_sum_counters(ct);
    CHECK(!spillway_counter_read(&counters.n_unsent));
    ds_clear(&letters);
}

void
test_events(void)
{
    ct = conntrack_init();
    send_tcp("ct(commit)", 1, false, TCP_SYN, 100, 0);
    conntrack_flush(ct, NULL);
    expect("");

    set_listening(true);
    conn_note_changes(ct, true);
    check_life();
    conn_note_changes(ct, false);
    check_flood();

    set_listening(false);
    send_tcp(SNAT, 1, false, TCP_SYN, 100, 0);
    conntrack_flush(ct, NULL);
    expect("");
    tracking_destroy(ct);
    ds_destroy(&letters);
}
