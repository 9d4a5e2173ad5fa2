/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The entry point for libFuzzer, for the records that peers send.
 *
 * An input is a list of records, each after a SEPARATOR, so that a mutation of
 * one leaves the others whole.  Each starts with a byte that chooses a peer
 * and an event, and a byte for its type.  Whatever the table then has must
 * keep to the limits, and make records that another gateway takes. */

#include <config.h>

#include <sys/mman.h>
#include <unistd.h>

#include "bitmap.h"
#include "byte-order.h"
#include "check.h"
#include "openvswitch/vlog.h"
#include "state/connections.h"
#include "sync/outlet.h"
#include "timeval.h"
#include "tracking.h"

#define SEPARATOR "\xfe\xed\xfa\xce"
#define SEPARATOR_LEN 4

#define LIMIT 6
#define ZONE 7
#define ZONE_LIMIT 4

enum {
    STEP_PEER = 3,              /* The last is a hand-over. */
    STEP_RAW = 1 << 2,          /* It frames itself. */
    STEP_RECONNECTS = 1 << 3,
    STEP_USES = 1 << 4,         /* Each connection has a packet first. */
};

static struct conntrack *ct;
static struct sync_zones zones;
static struct sync_counters counters;
static struct sync_receiver receivers[STEP_PEER + 1];
static struct ofpbuf seed;

int LLVMFuzzerInitialize(int *, char **[]);
int LLVMFuzzerTestOneInput(const uint8_t *, size_t);
size_t LLVMFuzzerCustomMutator(uint8_t *, size_t, size_t, unsigned int);
size_t LLVMFuzzerMutate(uint8_t *, size_t, size_t);

/* The link's file is a loop: what is sent to it comes back. */
static void
reconnect(struct sync_receiver *r, uint64_t instance)
{
    int fd = memfd_create("stream", 0);

    CHECK(fd >= 0);
    sync_receiver_set_link(r, sync_link_create(NULL, fd));
    sync_link_greet(r->link, (struct sync_greeting) { instance, 0 });
}

static void
deliver(struct sync_receiver *r, struct conn_thread *t)
{
    off_t start = lseek(r->link->fd, 0, SEEK_CUR);

    sync_link_send(r->link);
    lseek(r->link->fd, start, SEEK_SET);
    while (sync_link_receive(r->link)) {
        sync_receiver_run(r, t);
    }
    ofpbuf_clear(&r->link->out);
}

static void
use_all(const struct conn_thread *t)
{
    for (uint32_t id = 0; (id = conn_next(t, NULL, id));) {
        fetch_and(and, &t->all[id].sides[0].flags, CONN_SIDE_STRAY - 1);
    }
}

static void
check_and_empty(struct conn_thread *t)
{
    size_t n = 0, n_in_zone = 0;

    for (uint32_t id = 0; (id = conn_next(t, NULL, id)); n++) {
        struct sync_record record;
        struct state_conn parsed;
        struct conn_info info;

        conn_get_info(t, id, &info);
        sync_record_of(&record, t, id, &info);
        CHECK(state_conn_parse(&record.tail, &parsed));
        n_in_zone += info.tuples->key.zone == ZONE;
        conn_remove(t, id);
    }
    CHECK(n <= LIMIT && n_in_zone <= ZONE_LIMIT);
    CHECK_EQ(conn_limits_count(&ct->limits, CONN_ALL_ZONES), 0);
}

int
LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct conn_thread *t = conn_begin(ct, time_msec());
    const uint8_t *end = data + size, *next;

    for (; data < end; data = next ? next + SEPARATOR_LEN : end) {
        struct sync_receiver *r = &receivers[data[0] & STEP_PEER];

        next = memmem(data, end - data, SEPARATOR, SEPARATOR_LEN);
        size = (next ? next : end) - data;
        if (size < 2) {
            continue;
        } else if (r->link->error || data[0] & STEP_RECONNECTS) {
            reconnect(r, data[0] >> 7);
        }
        if (data[0] & STEP_USES) {
            use_all(t);
        }
        if (data[0] & STEP_RAW) {
            ofpbuf_put(&r->link->out, data + 1, size - 1);
            deliver(r, t);
            sync_link_fail(r->link, "its records may be out of step");
        } else {
            sync_link_put(r->link, data[1], data + 2, size - 2, NULL, 0);
            deliver(r, t);
        }
    }
    check_and_empty(t);
    ovsrcu_quiesce();
    return 0;
}

/* Blind mutation would take long to find a connection. */
size_t
LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size,
                        unsigned int random)
{
    if (random % 32 == 0 && seed.size <= max_size) {
        memcpy(data, seed.data, seed.size);
        return seed.size;
    }
    return LLVMFuzzerMutate(data, size, max_size);
}

static void
put_step(uint8_t flags, enum sync_type type, const void *data, size_t size)
{
    ofpbuf_put(&seed, SEPARATOR, SEPARATOR_LEN);
    ofpbuf_put(&seed, (uint8_t[]) { flags, type }, 2);
    ofpbuf_put(&seed, data, size);
}

/* Hosts that all claim one port. */
static void
put_connection(uint8_t peer, enum sync_type type, uint8_t proto, bool ipv6)
{
    const union conn_key key = {
        .zone = 1, .proto = proto, .kind = ipv6, .src = htonl(!ipv6 * peer),
        .src_port = htons(1000 + peer), .dst_port = htons(21),
    };
    struct conn_info info = {
        .tuples = { { .key = key }, { .key = key } },
        .ms_left = 60000, .traits = CONN_SNAT,
        .label.u32[0] = ipv6, .helper = ipv6 ? CONN_HELPER_FTP : 0,
        .progress.step = CONN_ANSWERED,
    };
    struct sync_record record;

    conn_tuple_reverse(&info.tuples[1]);
    info.tuples[1].key.dst = 0;
    info.tuples[1].key.dst_port = htons(7);
    sync_record_init(&record, &info);
    put_step(peer, type, &record.head, sizeof record.head);
    ofpbuf_put(&seed, record.tail.data, record.tail.size);
}

static void
make_seed(void)
{
    static const char zone[] = "\0\0\0\1\0\0\0\1router";
    static const uint8_t words[20] = { 0, 0, 0, 1, 0, 0, 1, 0 };

    for (int peer = 0; peer <= STEP_PEER; peer++) {
        put_step(peer, SYNC_ZONE, zone, sizeof zone);
        put_connection(peer, SYNC_CONNECTION, IPPROTO_UDP, false);
        put_connection(peer, SYNC_CONNECTION, IPPROTO_TCP, peer >= 2);
    }
    put_connection(0, SYNC_DELETE, IPPROTO_UDP, false);
    for (enum sync_type type = SYNC_MARK; type <= SYNC_END; type++) {
        put_step(type == SYNC_MARK ? STEP_RECONNECTS : 0, type, words,
                 sizeof words);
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
    struct simap owners = SIMAP_INITIALIZER(&owners);
    unsigned long *emptied = bitmap_allocate(SYNC_N_ZONES);

    set_program_name("fuzz-stream");
    vlog_set_levels(NULL, VLF_ANY_DESTINATION, VLL_WARN);
    ct = conntrack_init();
    conntrack_set_maxconns(ct, LIMIT);
    zone_limit_update(ct, ZONE, ZONE_LIMIT);
    atexit(finish);

    simap_put(&owners, "router", ZONE);
    sync_zones_init(&zones);
    sync_zones_set_owners(&zones, &owners, emptied);
    simap_destroy(&owners);
    bitmap_free(emptied);

    for (size_t i = 0; i <= STEP_PEER; i++) {
        sync_receiver_init(&receivers[i], i == STEP_PEER ? 0 : i + 1,
                           i == STEP_PEER ? NULL : &zones, &counters);
        reconnect(&receivers[i], 0);
    }
    make_seed();
    return 0;
}
