/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The entry point for libFuzzer, for the connection tracker.
 *
 * An input is a list of steps, each after a SEPARATOR, so that a mutation of
 * one leaves the others whole.  A step is a byte of flags, a byte that chooses
 * a ct action, and an IP packet or a connection of the state file. */

#include <config.h>

#include "check.h"
#include "conntrack/table.h"
#include "dp-packet.h"
#include "ovs-rcu.h"
#include "state/connections.h"
#include "timeval.h"
#include "tracking.h"

#define SEPARATOR "\xfe\xed\xfa\xce"
#define SEPARATOR_LEN 4
#define MAX_STEP_LEN 2000

enum {
    STEP_IPV6 = 1 << 0,
    STEP_RAW = 1 << 1,          /* Its lengths and checksums stay wrong. */
    STEP_QUOTES = 1 << 2,       /* The last valid packet is appended. */
    STEP_TWICE = 1 << 3,        /* The next action follows its own. */
    STEP_LATER = 1 << 4,        /* It comes after 20 seconds. */
    STEP_FIXED = 1 << 5,        /* Its buffer cannot grow. */
    STEP_RESTORES = 1 << 6,
};

enum { LOOK, SNAT, FTP, TFTP, DNAT, DNAT_FTP, RELATED };

/* For IPv4, and for IPv6 where that differs. */
static const char *const action_texts[][2] = {
    [LOOK] = { "ct(nat)" },
    [SNAT] = { "ct(commit,nat(src=10.0.0.100:4000-4001))",
               "ct(commit,nat(src=[fd00::64]:4000-4001))" },
    [FTP] = { "ct(commit,helper=ftp,nat(src=10.0.0.100))",
              "ct(commit,helper=ftp,nat(src=fd00::64))" },
    [TFTP] = { "ct(commit,helper=tftp,nat(src=10.0.0.100))",
               "ct(commit,helper=tftp,nat(src=fd00::64))" },
    [DNAT] = { "ct(commit,nat(dst=10.0.0.2-10.0.0.3:80-81))",
               "ct(commit,nat(dst=[fd00::2]-[fd00::3]:80-81))" },
    [DNAT_FTP] = { "ct(commit,helper=ftp,nat(dst=10.0.0.2))",
                   "ct(commit,helper=ftp,nat(dst=fd00::2))" },
    [RELATED] = { "ct(commit,nat)" },
    { "ct" },
    { "ct(commit,helper=ftp,mark=0x1/0x3)" },
    { "ct(force_commit,label=0x5)" },
    { "ct(commit,zone=1,nat(src))" },
};
#define N_ACTIONS ARRAY_SIZE(action_texts)

static struct conn_action actions[N_ACTIONS][2];
static struct conntrack *ct;

#define MAX_SEEDS 32
static struct ofpbuf seeds[MAX_SEEDS];
static size_t n_seeds;

int LLVMFuzzerInitialize(int *, char **[]);
int LLVMFuzzerTestOneInput(const uint8_t *, size_t);
size_t LLVMFuzzerCustomMutator(uint8_t *, size_t, size_t, unsigned int);
size_t LLVMFuzzerMutate(uint8_t *, size_t, size_t);

static void
restore(const uint8_t *data, size_t size, long long int now)
{
    void *copy = xmemdup(data, size);
    struct ofpbuf record = ofpbuf_const_initializer(copy, size);
    struct state_conn c;

    if (state_conn_parse(&record, &c)) {
        state_conn_restore(ct, &c, now, ntohl(c.head.ms_left), 0);
    }
    free(copy);
}

/* Leaves in 'last' the packet that comes out, if that is valid. */
static void
track(uint8_t flags, uint8_t action, const uint8_t *data, size_t size,
      long long int now, struct ofpbuf *last)
{
    bool ipv6 = flags & STEP_IPV6;
    struct dp_packet *packet;
    void *buffer = NULL;
    struct ofpbuf b;

    ofpbuf_init(&b, size + 1);
    ofpbuf_put(&b, data, size);
    if (flags & STEP_QUOTES) {
        ofpbuf_put(&b, last->data, MIN(last->size, MAX_STEP_LEN));
    }
    packet = tracking_frame(b.data, b.size, ipv6);
    ofpbuf_uninit(&b);
    if (!(flags & STEP_RAW)) {
        tracking_repair(packet);
    }
    if (flags & STEP_FIXED) {
        buffer = dp_packet_base(packet);
        packet->source = DPBUF_STACK;
    }

    if (tracking_execute(ct, packet, &actions[action % N_ACTIONS][ipv6], now)
        && (!(flags & STEP_TWICE)
            || tracking_execute(ct, packet,
                                &actions[(action + 1) % N_ACTIONS][ipv6],
                                now))) {
        if (!(packet->md.ct_state & CS_INVALID)) {
            ofpbuf_clear(last);
            ofpbuf_put(last, dp_packet_l3(packet), dp_packet_l3_size(packet));
        }
        dp_packet_delete(packet);
    }
    free(buffer);
}

/* Dumps the table, and leaves nothing for the next input to find. */
static void
empty_table(void)
{
    struct conntrack_dump dump;
    struct ct_dpif_entry entry;
    struct conn_thread *t;
    uint32_t id = 0;
    int n_buckets;

    conntrack_dump_start(ct, &dump, NULL, &n_buckets);
    while (!conntrack_dump_next(&dump, &entry)) {
        ct_dpif_entry_uninit(&entry);
    }
    conntrack_dump_done(&dump);

    t = conn_begin(ct, time_msec());
    while ((id = conn_next(t, NULL, id))) {
        conn_end(t, id);
        conn_unindex(t, id);
    }
    ovsrcu_quiesce();
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *end = data + size, *next;
    long long int now = time_msec();
    struct ofpbuf last;

    ofpbuf_init(&last, 1);
    for (; data < end; data = next ? next + SEPARATOR_LEN : end) {
        next = memmem(data, end - data, SEPARATOR, SEPARATOR_LEN);
        size = MIN((next ? next : end) - data, MAX_STEP_LEN);
        if (size < 2) {
            continue;
        }
        now += data[0] & STEP_LATER ? 20 * 1000 : 0;
        if (data[0] & STEP_RESTORES) {
            restore(data + 2, size - 2, now);
        } else {
            track(data[0], data[1], data + 2, size - 2, now, &last);
        }
    }
    ofpbuf_uninit(&last);
    empty_table();
    return 0;
}

/* Blind mutation would not find a whole exchange, so one mutation in 16 adds
 * one of the seeds. */
size_t
LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size,
                        unsigned int random)
{
    const struct ofpbuf *seed = &seeds[random / 32 % n_seeds];
    size_t start = random % 2 ? size : 0;

    if (random % 32 < 2 && start + seed->size <= max_size) {
        memcpy(data + start, seed->data, seed->size);
        return start + seed->size;
    }
    return LLVMFuzzerMutate(data, size, max_size);
}

/* Seeds.  Host 1 is behind host 100, and host 2 is outside. */

static struct ofpbuf *
new_seed(void)
{
    CHECK(n_seeds < MAX_SEEDS);
    ofpbuf_init(&seeds[n_seeds], 0);
    return &seeds[n_seeds++];
}

/* Starts a step in 'b', and returns that. */
static struct ofpbuf *
step(struct ofpbuf *b, uint8_t flags, uint8_t action)
{
    ofpbuf_put(b, SEPARATOR, SEPARATOR_LEN);
    ofpbuf_put(b, &flags, 1);
    ofpbuf_put(b, &action, 1);
    return b;
}

/* Puts an ICMP error from host 2 about the last packet. */
static void
put_error(struct ofpbuf *b, bool ipv6)
{
    const struct tracking_ends in = { ipv6, 2, 100, ipv6 ? 0x200 : 0x304, 0 };

    tracking_put_ports(step(b, ipv6 | STEP_QUOTES, LOOK), &in,
                       ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP, ICMP_HEADER_LEN);
}

static void
seed_ftp(bool ipv6, const char *offer)
{
    static const uint8_t sack[12] = { 1, 1, 5, 10, 0, 0, 0, 5, 0, 0, 0, 9 };
    const struct tracking_ends out = { ipv6, 1, 2, 4000, 21 };
    const struct tracking_ends in = { ipv6, 2, 100, 21, 4000 };
    const struct tracking_ends data = { ipv6, 2, 100, 20, 1025 };
    uint32_t seq = 1 + strlen(offer);
    struct ofpbuf *b = new_seed();
    uint8_t *tcp;

    tracking_put_tcp(step(b, ipv6, FTP), &out, TCP_SYN, 0, 0, "");
    tracking_put_tcp(step(b, ipv6, LOOK), &in, TCP_SYN | TCP_ACK, 0, 1, "");
    tracking_put_tcp(step(b, ipv6 | STEP_FIXED, LOOK), &out, TCP_ACK, 1, 1,
                     offer);
    tracking_put_tcp(step(b, ipv6, LOOK), &out, TCP_ACK, 1, 1, offer);
    put_error(b, ipv6);
    tracking_put_tcp(step(b, ipv6, LOOK), &in, TCP_ACK, 1, 1, "");
    tcp = ofpbuf_at(b, b->size - TCP_HEADER_LEN, TCP_HEADER_LEN);
    tcp[offsetof(struct tcp_header, tcp_ctl)] += sizeof sack / 4 << 4;
    ofpbuf_put(b, sack, sizeof sack);
    tracking_put_tcp(step(b, ipv6, RELATED), &data, TCP_SYN, 0, 0, "");
    tracking_put_tcp(step(b, ipv6, LOOK), &out, TCP_FIN | TCP_ACK, seq, 1, "");
    tracking_put_tcp(step(b, ipv6, LOOK), &in, TCP_RST, 1, 0, "");
}

static void
seed_tftp(bool ipv6)
{
    const struct tracking_ends out = { ipv6, 1, 2, 4000, 69 };
    const struct tracking_ends in = { ipv6, 2, 100, 5000, 4000 };
    struct ofpbuf *b = new_seed();

    tracking_put_ports(step(b, ipv6, TFTP), &out, IPPROTO_UDP, 12);
    put_error(b, ipv6);
    tracking_put_ports(step(b, ipv6, RELATED), &in, IPPROTO_UDP, 12);
}

static void
seed_echo(bool ipv6)
{
    const struct tracking_ends out = { ipv6, 1, 2, ipv6 ? 0x8000 : 0x800, 0 };
    struct ofpbuf *b = new_seed();

    tracking_put_ports(step(b, ipv6, SNAT), &out,
                       ipv6 ? IPPROTO_ICMPV6 : IPPROTO_ICMP, ICMP_HEADER_LEN);
    put_error(b, ipv6);
}

static void
seed_sctp(bool ipv6)
{
    static const uint8_t types[] = { 1, 2, 10, 11, 7, 8, 14 };
    const struct tracking_ends ends[2] = {
        { ipv6, 1, 100, 4000, 2905 }, { ipv6, 2, 1, 2905, 4000 },
    };
    struct ofpbuf *b = new_seed();

    for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
        const uint8_t chunk[8] = { types[i], 0, 0, sizeof chunk };

        tracking_put_ports(step(b, ipv6, i ? LOOK : DNAT_FTP), &ends[i % 2],
                           IPPROTO_SCTP, SCTP_HEADER_LEN);
        ofpbuf_put(b, chunk, sizeof chunk);
    }
    tracking_put_ports(step(b, ipv6, DNAT), &ends[1], IPPROTO_SCTP,
                       SCTP_HEADER_LEN);
}

/* Restores an FTP connection that has every option, and then uses it. */
static void
seed_state(void)
{
    static const uint8_t tuples[2][16] = {
        { 10, 0, 0, 1, 15, 160, 0, 0, 10, 0, 0, 2, 0, 21 },
        { 10, 0, 0, 2, 0, 21, 0, 0, 10, 0, 0, 100, 15, 160 },
    };
    const struct tracking_ends out = { false, 1, 2, 4000, 21 };
    const struct state_tcp tcp = { .state = CT_DPIF_TCPS_ESTABLISHED };
    const struct state_helper helper = { .skew = htonl(2), .name = "ftp" };

    for (int is_related = 0; is_related < 2; is_related++) {
        const struct state_connection head = {
            .ms_left = htonl(60 * 1000), .protocol = IPPROTO_TCP, .nat = 1,
            .flags = (STATE_CONN_LABEL | STATE_CONN_HELPER
                      | is_related * STATE_CONN_RELATED),
        };
        struct ofpbuf *b = new_seed();

        ofpbuf_put(step(b, STEP_RESTORES, 0), &head, sizeof head);
        ofpbuf_put(b, tuples, sizeof tuples);
        ofpbuf_put(b, &tcp, sizeof tcp);
        ofpbuf_put(b, &tcp, sizeof tcp);
        ofpbuf_put_zeros(b, sizeof(ovs_be128));
        ofpbuf_put(b, tuples, is_related * (sizeof *tuples + 4));
        ofpbuf_put(b, &helper, sizeof helper);
        tracking_put_tcp(step(b, 0, LOOK), &out, TCP_ACK, 1, 1,
                         "PORT 10,0,0,1,4,1\r\n");
    }
}

static void
finish(void)
{
    tracking_destroy(ct);
}

int
LLVMFuzzerInitialize(int *argc OVS_UNUSED, char **argv[] OVS_UNUSED)
{
    set_program_name("fuzz-tracker");
    for (int ipv6 = 0; ipv6 < 2; ipv6++) {
        for (size_t i = 0; i < N_ACTIONS; i++) {
            const char *const *texts = action_texts[i];

            actions[i][ipv6] = tracking_action(texts[ipv6 && texts[1]]);
        }
        seed_ftp(ipv6, ipv6 ? "EPRT |2|fd00::1|1025|\r\n"
                            : "EPRT |1|10.0.0.1|1025|\r\n");
        seed_ftp(ipv6, "229 (|||1025|)\r\n");
        seed_tftp(ipv6);
        seed_echo(ipv6);
        seed_sctp(ipv6);
    }
    seed_ftp(false, "PORT 10,0,0,1,4,1\r\n");
    seed_ftp(false, "227 (10,0,0,1,4,1)\r\n");
    seed_state();

    ct = conntrack_init();
    atexit(finish);
    return 0;
}
