/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "gen.h"

#include <getopt.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_log.h>
#include <stdio.h>

#include "hosts.h"
#include "openvswitch/dynamic-string.h"
#include "ovs/json-access.h"
#include "packets.h"
#include "util.h"

static struct gen_frames frames;
static struct gen_ports ports;

static void
usage(void)
{
    printf("%s: sends captured frames from DPDK ports at an exact rate\n"
           "usage: %s EAL-OPTIONS -- [--mtu=BYTES] [--descriptors=N] "
           "[--memif-queues=N] [--tso=MSS]\n"
           "       [--nic=PORT:FILE]...\n\n"
           "Each lcore sends on a queue of its own.  Each line of input\n"
           "is a JSON request and gets a line of JSON in reply.  The manual's "
           "page on\nbenchmarking lists the requests.\n",
           program_name, program_name);
    exit(EXIT_SUCCESS);
}

/* Takes members out of a request, and remembers the first mistake. */
struct request {
    struct json *json;
    char *error;
};

static void
fail(struct request *r, char *error)
{
    if (r->error) {
        free(error);
    } else {
        r->error = error;
    }
}

static uint64_t
take_integer(struct request *r, const char *name, uint64_t fallback)
{
    struct json *json = take_member(r->json, name);
    uint64_t value = fallback;

    if (has_type(json, JSON_TRUE) || has_type(json, JSON_FALSE)) {
        value = has_type(json, JSON_TRUE);
    } else if (has_type(json, JSON_INTEGER) && as_integer(json) >= 0) {
        value = as_integer(json);
    } else if (json) {
        fail(r, xasprintf("\"%s\" must be a whole number", name));
    }
    json_destroy(json);
    return value;
}

/* The caller must free the result, which is null if there is no string. */
static char *
take_string(struct request *r, const char *name)
{
    struct json *json = take_member(r->json, name);
    char *value = NULL;

    if (has_type(json, JSON_STRING)) {
        value = xstrdup(as_string(json));
    } else if (json) {
        fail(r, xasprintf("\"%s\" must be a string", name));
    }
    json_destroy(json);
    return value;
}

/* Returns true if all of 'r' has been taken without a mistake. */
static bool
is_valid(struct request *r)
{
    const struct shash_node *left = shash_first(members(r->json));

    if (left) {
        fail(r, xasprintf("unknown member \"%s\"", left->name));
    }
    return !r->error;
}

static struct json *
do_load(struct request *r)
{
    struct json *reply = json_object_create();
    char *router = take_string(r, "router");
    char *file = take_string(r, "file");
    struct eth_addr mac;

    if (!file) {
        fail(r, xstrdup("\"file\" is missing"));
    } else if (router && !eth_addr_from_string(router, &mac)) {
        fail(r, xstrdup("\"router\" must be an Ethernet address"));
    } else if (is_valid(r)) {
        fail(r, gen_frames_load(&frames, file, ports.max_len,
                                router ? &mac : NULL));
        if (ports.n_nics) {
            gen_frames_parse(&frames);
        }
    }
    json_object_put(reply, "frames", json_integer_create(frames.n));
    json_object_put(reply, "skipped", json_integer_create(frames.n_skipped));
    json_object_put(reply, "cut", json_integer_create(frames.n_cut));
    free(router);
    free(file);
    return reply;
}

static struct json *
do_send(struct request *r)
{
    uint64_t control = take_integer(r, "control_port", GEN_NO_PORT);
    uint64_t port = take_integer(r, "port", 0);
    uint64_t odd_port = take_integer(r, "odd_port", port);
    struct gen_job job = {
        .ports = &ports,
        .frames = &frames,
        .port = port,
        .odd_port = odd_port,
        .control_port = control,
    };

    job.count = take_integer(r, "count", 0);
    job.duration_us = take_integer(r, "duration_us", 0);
    job.rate = take_integer(r, "rate", 0);
    job.patient = take_integer(r, "patient", false);
    job.stamp = take_integer(r, "stamp", false);
    job.lead_us = take_integer(r, "lead_us", 0);
    job.pause_us = take_integer(r, "pause_us", 0);
    job.warmup_us = take_integer(r, "warmup_us", 0);
    job.linger_us = take_integer(r, "linger_us", 0);

    if (port >= ports.n_ports || odd_port >= ports.n_ports
        || (control >= ports.n_ports && control != GEN_NO_PORT)) {
        fail(r, xasprintf("there are only %"PRIu16" ports", ports.n_ports));
    } else if (!frames.n) {
        fail(r, xstrdup("no frames are loaded"));
    } else if (job.stamp && frames.min_len < ETH_TOTAL_MIN) {
        fail(r, xstrdup("a frame is too short for a stamp"));
    } else if (control != GEN_NO_PORT && !job.stamp) {
        fail(r, xstrdup("\"control_port\" needs \"stamp\""));
    }
    return is_valid(r) ? gen_run(&job) : NULL;
}

static bool
has_tcp(const struct gen_call *calls, size_t n)
{
    for (size_t i = 0; i < n; i++) {
        if (calls[i].hosts->protocol == IPPROTO_TCP) {
            return true;
        }
    }
    return false;
}

static struct json *
do_converse(struct request *r)
{
    struct json *json = take_member(r->json, "calls");
    struct gen_converse_job job = { .ports = &ports };
    struct gen_call *calls;
    struct json *reply;

    fail(r, gen_calls_parse(json, &frames, ports.n_ports, &calls,
                            &job.n_calls));
    json_destroy(json);
    job.calls = calls;
    job.first = take_integer(r, "first", 0);
    job.count = take_integer(r, "count", 1);
    job.n_packets = take_integer(r, "packets", 0);
    job.group_size = take_integer(r, "group_size", GEN_BURST);
    job.n_groups = take_integer(r, "groups", 1);
    job.rate = take_integer(r, "rate", 0);
    job.flood_rate = take_integer(r, "flood_rate", 0);
    job.lead_us = take_integer(r, "lead_us", 0);

    if (!job.group_size || !job.n_groups
        || job.n_groups > GEN_MAX_RUNNING / job.group_size) {
        fail(r, xasprintf("the groups must hold 1 to %d connections",
                          GEN_MAX_RUNNING));
    } else if (job.n_packets && job.flood_rate) {
        fail(r, xstrdup("\"flood_rate\" and \"packets\" exclude each other"));
    } else if (!r->error && job.n_packets && has_tcp(calls, job.n_calls)
               && (job.n_packets < 6 || job.n_packets % 2)) {
        fail(r, xstrdup("for TCP, \"packets\" must be even and at least 6"));
    }
    reply = is_valid(r) ? gen_converse(&job) : NULL;
    gen_calls_destroy(calls, job.n_calls);
    return reply;
}

static void
do_plug(struct request *r)
{
    uint64_t port = take_integer(r, "port", 0);
    bool plugged = take_integer(r, "plugged", true);

    if (port >= ports.n_ports || !ports.ports[port].nic) {
        fail(r, xasprintf("port %"PRIu64" is no connected model NIC", port));
    } else if (is_valid(r)) {
        nic_device_plug(ports.ports[port].nic, plugged);
    }
}

static struct json *
handle(struct request *r, bool *connected)
{
    char *command = take_string(r, "command");
    struct json *reply = NULL;

    if (nullable_string_is_equal(command, "load")) {
        reply = do_load(r);
    } else if (nullable_string_is_equal(command, "connect")) {
        fail(r, is_valid(r) ? gen_ports_connect(&ports) : NULL);
        *connected = !r->error;
    } else if (nullable_string_is_equal(command, "send")) {
        fail(r, *connected ? NULL : xstrdup("the ports are not connected"));
        reply = do_send(r);
    } else if (nullable_string_is_equal(command, "converse")) {
        fail(r, *connected ? NULL : xstrdup("the ports are not connected"));
        reply = do_converse(r);
    } else if (nullable_string_is_equal(command, "plug")) {
        do_plug(r);
    } else {
        fail(r, xstrdup("\"command\" must be load, connect, send, converse "
                        "or plug"));
    }
    free(command);
    return reply;
}

static void
serve(void)
{
    struct ds line = DS_EMPTY_INITIALIZER;
    bool connected = false;

    /* A job polls the descriptor, so no input may hide in a buffer. */
    setvbuf(stdin, NULL, _IONBF, 0);

    while (!ds_get_line(&line, stdin)) {
        struct json *reply = NULL;
        struct request r;
        char *text;

        if (!line.length) {
            continue;
        }
        r = (struct request) { .json = json_from_string(ds_cstr(&line)) };
        if (has_type(r.json, JSON_OBJECT)) {
            reply = handle(&r, &connected);
        } else {
            fail(&r, xstrdup("a request must be a JSON object"));
        }

        reply = reply ? reply : json_object_create();
        if (r.error) {
            json_object_put(reply, "error",
                            json_string_create_nocopy(r.error));
        }
        text = json_to_string(reply, JSSF_SORT);
        puts(text);
        fflush(stdout);
        free(text);
        json_destroy(reply);
        json_destroy(r.json);
    }
    ds_destroy(&line);
}

static unsigned int
parse_number(const char *option, unsigned int min, unsigned int max)
{
    unsigned int value;

    if (!str_to_uint(optarg, 10, &value) || value < min || value > max) {
        ovs_fatal(0, "--%s must be from %u to %u", option, min, max);
    }
    return value;
}

static void
parse_nic(void)
{
    unsigned int port;
    int n = 0;

    if (!ovs_scan(optarg, "%u:%n", &port, &n) || !optarg[n]
        || port >= ARRAY_SIZE(ports.ports) || ports.ports[port].nic_file) {
        ovs_fatal(0, "--nic must be PORT:FILE, for a new port below %"PRIuSIZE,
                  ARRAY_SIZE(ports.ports));
    }
    ports.ports[port].nic_file = optarg + n;
    ports.n_nics++;
}

int
main(int argc, char *argv[])
{
    static const struct option options[] = {
        { "mtu", required_argument, NULL, 'm' },
        { "descriptors", required_argument, NULL, 'd' },
        { "memif-queues", required_argument, NULL, 'q' },
        { "tso", required_argument, NULL, 't' },
        { "nic", required_argument, NULL, 'n' },
        { NULL, 0, NULL, 0 },
    };
    unsigned int mtu = ETH_PAYLOAD_MAX, n_descriptors = 1024, n_queues = 1;
    int n, c;

    set_program_name(argv[0]);
    if (argc < 2 || !strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")) {
        usage();
    }

    rte_openlog_stream(stderr);
    n = rte_eal_init(argc, argv);
    if (n < 0) {
        ovs_fatal(0, "cannot start DPDK (%s)", rte_strerror(rte_errno));
    }
    while ((c = getopt_long(argc - n, argv + n, "", options, NULL)) != -1) {
        if (c == 'm') {
            mtu = parse_number("mtu", 68, 9710);
        } else if (c == 'd') {
            n_descriptors = parse_number("descriptors", 64, 32768);
        } else if (c == 'q') {
            n_queues = parse_number("memif-queues", 1, 256);
        } else if (c == 't') {
            ports.tso_size = parse_number("tso", 64, 9000);
        } else if (c == 'n') {
            parse_nic();
        } else {
            return EXIT_FAILURE;
        }
    }

    gen_ports_init(&ports, mtu, n_descriptors, n_queues);
    serve();
    gen_ports_close(&ports);
    gen_frames_clear(&frames);
    return EXIT_SUCCESS;
}
