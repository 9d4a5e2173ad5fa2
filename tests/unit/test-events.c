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

static struct conntrack *ct;
static struct conn_info last;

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
take(const struct conn_event *event, void *letters)
{
    ds_put_char(letters, "OE"[event->type]);
    last = event->info;
}

/* Checks that the events since the last call have these initials.  A "C" at
 * the end stands for a marked connection. */
static void
expect(const char *initials)
{
    struct ds letters = DS_EMPTY_INITIALIZER;

    CHECK(conn_events_read(ct, take, &letters));
    CONN_POOL_FOR_EACH_SLAB (first, &ct->pool) {
        ds_put_char_multiple(&letters, 'C',
                             count_1bits(conn_take_changes(ct, first)));
    }
    if (strcmp(ds_cstr(&letters), initials) != 0) {
        ovs_abort(0, "events \"%s\", not \"%s\"", ds_cstr(&letters), initials);
    }
    ds_destroy(&letters);
}

static void
check_life(void)
{
    send_tcp("ct(commit,mark=0x1/0xf)", 1, false, TCP_SYN, 100, 0);
    expect("OC");
    CHECK(last.mark == 1 && last.tuples[0].key.src_port == htons(1));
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
    expect("EOC");
    conntrack_flush(ct, NULL);
    expect("E");
    CHECK(last.n_packets[0] == 1 && last.n_bytes[0] == 40);
}

static void
check_loss(void)
{
    struct ds letters = DS_EMPTY_INITIALIZER;

    for (size_t i = 1; i <= CONN_EVENT_RING_SIZE + 1; i++) {
        send_tcp("ct(commit)", i, false, TCP_SYN, 100, 0);
    }
    CHECK(!conn_events_read(ct, take, &letters));
    CHECK_EQ(letters.length, CONN_EVENT_RING_SIZE);
    CHECK_EQ(ntohs(last.tuples[0].key.src_port), CONN_EVENT_RING_SIZE);
    ds_destroy(&letters);

    send_tcp("ct(commit)", CONN_EVENT_RING_SIZE + 2, false, TCP_SYN, 100, 0);
    expect("O");
}

void
test_events(void)
{
    ct = conntrack_init();
    send_tcp("ct(commit)", 1, false, TCP_SYN, 100, 0);
    conntrack_flush(ct, NULL);
    expect("");

    conn_events_listen(ct, true);
    conn_note_changes(ct, true);
    check_life();
    conn_note_changes(ct, false);
    check_loss();

    conn_events_listen(ct, false);
    conntrack_flush(ct, NULL);
    expect("");
    tracking_destroy(ct);
}
