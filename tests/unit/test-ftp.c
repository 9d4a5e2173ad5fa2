/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* FTP's offers: by themselves, and through NAT. */

#include <config.h>
#include "test-spillway.h"

#include "check.h"
#include "conntrack/ftp.h"
#include "dp-packet.h"
#include "timeval.h"
#include "tracking.h"

static const struct line {
    bool ipv6;
    const char *text;
    const char *offer;          /* Null if it has none. */
} lines[] = {
    { false, "PORT 10,0,0,1,4,1\r\n", "10,0,0,1,4,1" },
    { false, "TYPE I\r\nport 10,0,0,1,4,1\r\n", "10,0,0,1,4,1" },
    { false, "227 Passive (10,0,0,2,255,255).\r\n", "10,0,0,2,255,255" },
    { false, "227 =10,0,0,2,0,1\n", "10,0,0,2,0,1" },
    { false, "EPRT |1|10.0.0.1|1025|\r\n", "10.0.0.1|1025" },
    { true, "EPRT !2!fd00::1!65535!\r\n", "fd00::1!65535" },
    { false, "229 Extended (|||1025|)\r\n", "1025" },
    { true, "229 Extended (|||1025|)\r\n", "1025" },

    { true, "PORT 10,0,0,1,4,1\r\n", NULL },
    { false, "PORT 10,0,0,1,4\r\n", NULL },
    { false, "PORT 10,0,0,1,4,256\r\n", NULL },
    { false, "PORT 10,0,0,1,4,4294967297\r\n", NULL },
    { false, "PORT 10,0,0,1,0,0\r\n", NULL },
    { false, "PORT 10,0,0,1,4,1", NULL },
    { false, "STOR PORT 10,0,0,1,4,1\r\n", NULL },
    { false, "EPRT |2|fd00::1|1025|\r\n", NULL },
    { false, "EPRT |1|10.0.0.1|65536|\r\n", NULL },
    { false, "229 Extended (||1025|)\r\n", NULL },
    { false, "229 Extended (1111025)\r\n", NULL },
};

/* No part of a line may offer anything else than the whole. */
static void
check_line(const struct line *line)
{
    size_t length = strlen(line->text);

    for (size_t size = 1; size <= length; size++) {
        char *data = xmemdup(line->text, size), text[FTP_MAX_OFFER];
        struct ftp_offer offer;

        if (ftp_find_offer(data, size, line->ipv6, &offer)) {
            size_t n = ftp_format_offer(&offer, line->ipv6, text);

            CHECK(line->offer && !strcmp(text, line->offer));
            CHECK_EQ(offer.end - offer.start, n);
            CHECK(!memcmp(data + offer.start, text, n));
        } else {
            CHECK(!line->offer || size < length);
        }
        free(data);
    }
}

/* What has become of a segment. */
struct result {
    uint8_t state;
    uint16_t dst_port;
    uint32_t seq, ack;
    char data[64];
};

static struct result
send_tcp(struct conntrack *ct, const char *odp_action,
         struct tracking_ends ends, uint16_t flags, uint32_t seq, uint32_t ack,
         const char *data)
{
    struct conn_action action = tracking_action(odp_action);
    const struct tcp_header *tcp;
    struct dp_packet *packet;
    struct result result;
    struct ofpbuf b;

    ofpbuf_init(&b, 0);
    tracking_put_tcp(&b, &ends, flags, seq, ack, data);
    packet = tracking_frame(b.data, b.size, ends.ipv6);
    tracking_repair(packet);
    CHECK(tracking_execute(ct, packet, &action, time_msec()));

    tcp = dp_packet_l4(packet);
    result = (struct result) {
        .state = packet->md.ct_state,
        .dst_port = ntohs(tcp->tcp_dst),
        .seq = ntohl(get_16aligned_be32(&tcp->tcp_seq)),
        .ack = ntohl(get_16aligned_be32(&tcp->tcp_ack)),
    };
    memcpy(result.data, tcp + 1, dp_packet_l4_size(packet) - sizeof *tcp);
    dp_packet_delete(packet);
    ofpbuf_uninit(&b);
    return result;
}

/* Host 1 is behind host 100, and offers port 1025 to host 2 in 'inside'. */
static void
check_session(struct conntrack *ct, bool ipv6, const char *inside,
              const char *outside, bool is_taken)
{
    const char *open = (ipv6 ? "ct(commit,helper=ftp,nat(src=fd00::64))"
                             : "ct(commit,helper=ftp,nat(src=10.0.0.100))");
    struct tracking_ends out = { ipv6, 1, 2, 4000, 21 };
    struct tracking_ends in = { ipv6, 2, 100, 21, 4000 };
    struct tracking_ends data = { ipv6, 2, 100, 20, 1025 };
    uint32_t n_inside = strlen(inside), n_outside = strlen(outside);
    struct result r;

    send_tcp(ct, open, out, TCP_SYN, 0, 0, "");
    send_tcp(ct, "ct(nat)", in, TCP_SYN | TCP_ACK, 500, 1, "");
    CHECK(!(send_tcp(ct, "ct", data, TCP_SYN, 0, 0, "").state & CS_RELATED));

    /* The second time, it is sent again. */
    for (int i = 0; i < 2; i++) {
        r = send_tcp(ct, "ct(nat)", out, TCP_ACK, 1, 501, inside);
        CHECK(r.seq == 1 && !strcmp(r.data, outside));
    }
    r = send_tcp(ct, "ct(nat)", in, TCP_ACK, 501, 1 + n_outside, "");
    CHECK_EQ(r.ack, 1 + n_inside);
    r = send_tcp(ct, "ct(nat)", out, TCP_ACK, 1 + n_inside, 501, "LIST\r\n");
    CHECK_EQ(r.seq, 1 + n_outside);

    /* An offer serves once. */
    r = send_tcp(ct, "ct(commit,nat)", data, TCP_SYN, 0, 0, "");
    CHECK_EQ(r.state & (CS_RELATED | CS_DST_NAT),
             is_taken ? CS_RELATED | CS_DST_NAT : 0);
    CHECK_EQ(r.dst_port, 1025);
    data.src_port++;
    CHECK(!(send_tcp(ct, "ct", data, TCP_SYN, 0, 0, "").state & CS_RELATED));
    conntrack_flush(ct, NULL);
}

void
test_ftp(void)
{
    struct conntrack *ct = conntrack_init();

    for (size_t i = 0; i < ARRAY_SIZE(lines); i++) {
        check_line(&lines[i]);
    }
    check_session(ct, false, "PORT 10,0,0,1,4,1\r\n",
                  "PORT 10,0,0,100,4,1\r\n", true);
    check_session(ct, false, "PORT 010,000,000,001,4,1\r\n",
                  "PORT 10,0,0,100,4,1\r\n", true);
    check_session(ct, false, "EPRT |1|10.0.0.1|1025|\r\n",
                  "EPRT |1|10.0.0.100|1025|\r\n", true);
    check_session(ct, true, "EPRT |2|fd00::1|1025|\r\n",
                  "EPRT |2|fd00::64|1025|\r\n", true);
    check_session(ct, false, "PORT 10,0,0,3,4,1\r\n", "PORT 10,0,0,3,4,1\r\n",
                  false);
    tracking_destroy(ct);
}
