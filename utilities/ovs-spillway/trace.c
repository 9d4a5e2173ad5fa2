/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* ovs-spillway trace. */

#include <config.h>

#include <pcap/pcap.h>
#include <signal.h>
#include <stdlib.h>

#include "client.h"
#include "fatal-signal.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/ofpbuf.h"
#include "options.h"
#include "ovs/json-access.h"
#include "pcapng.h"
#include "text.h"
#include "timeval.h"

#define POLL_MS 50

struct tracer {
    const struct options *options;
    struct pcapng pcapng;
    struct json *packets;       /* All so far. */
    int write_error;
};

static volatile sig_atomic_t is_interrupted;

static void
interrupt(int signal_number OVS_UNUSED)
{
    is_interrupted = true;
}

/* Returns 'filter' as spillway/trace-start takes it, or null after saying
 * why it is bad. */
static char *
compile(const char *filter)
{
    pcap_t *pcap = pcap_open_dead(DLT_EN10MB, UINT16_MAX);
    struct ds ds = DS_EMPTY_INITIALIZER;
    struct bpf_program program;

    if (pcap_compile(pcap, &program, filter, true, PCAP_NETMASK_UNKNOWN)) {
        char *message = xasprintf("\"%s\" is no pcap filter: %s", filter,
                                  pcap_geterr(pcap));
        char *printable = text_printable(message);

        ovs_error(0, "%s", printable);
        free(printable);
        free(message);
        pcap_close(pcap);
        return NULL;
    }
    for (size_t i = 0; i < program.bf_len; i++) {
        const struct bpf_insn *insn = &program.bf_insns[i];

        ds_put_format(&ds, "%s%d %d %d %"PRIu32, i ? "," : "", insn->code,
                      insn->jt, insn->jf, insn->k);
    }
    pcap_freecode(&program);
    pcap_close(pcap);
    return ds_steal_cstr(&ds);
}

static void
format_steps(const struct json *packet, struct ds *ds)
{
    const struct json *step;

    FOR_EACH_ELEMENT (step, member(packet, "steps")) {
        char *text = text_printable(member_string(step, "text"));

        ds_put_format(ds, "  %-10s %s\n", member_string(step, "step"), text);
        free(text);
    }
}

/* The frame as it came in has the steps for its comment. */
static void
write_frames(struct tracer *t, const struct json *packet, const char *steps)
{
    const struct json *step;

    FOR_EACH_ELEMENT (step, member(packet, "steps")) {
        bool is_sent = !strcmp(member_string(step, "step"), "send");
        struct ofpbuf frame;

        ofpbuf_init(&frame, 0);
        ofpbuf_put_hex(&frame, member_string(step, "frame"), NULL);
        if (frame.size && !t->write_error) {
            t->write_error = pcapng_write(
                &t->pcapng, member_string(step, "port"), is_sent,
                member_integer(packet, "time_us"), frame.data, frame.size,
                is_sent ? "" : steps);
        }
        ofpbuf_uninit(&frame);
    }
}

static void
take_packet(struct tracer *t, const struct json *packet)
{
    struct ds steps = DS_EMPTY_INITIALIZER;

    json_array_add(t->packets, json_clone(packet));
    format_steps(packet, &steps);
    if (t->options->write) {
        write_frames(t, packet, ds_cstr(&steps));
    }
    if (!t->options->json) {
        char *when = xastrftime_msec("%Y-%m-%dT%H:%M:%S.###Z",
                                     member_integer(packet, "time_us") / 1000,
                                     true);

        printf("Packet %"PRIuSIZE", %s\n%s\n", n_elements(t->packets), when,
               ds_cstr(&steps));
        fflush(stdout);
        free(when);
    }
    ds_destroy(&steps);
}

/* Reads the trace 'id' until it has enough packets, or must end. */
static void
follow(struct tracer *t, const char *id, struct switch_error *error)
{
    const struct options *options = t->options;
    long long int deadline = (options->duration_ms
                              ? time_msec() + options->duration_ms
                              : LLONG_MAX);
    bool is_last = false;

    while (!is_last) {
        const struct json *packet;
        struct json *report;
        char *command;

        is_last = (n_elements(t->packets) >= options->count || is_interrupted
                   || t->write_error || ferror(stdout)
                   || time_msec() >= deadline);
        if (!is_last) {
            xnanosleep(POLL_MS * UINT64_C(1000000));
        }
        command = xasprintf("spillway/trace-read %s%s", id,
                            is_last ? " stop" : "");
        report = switch_show(options, command, error);
        FOR_EACH_ELEMENT (packet, member(report, "packets")) {
            take_packet(t, packet);
        }
        is_last |= !report;
        json_destroy(report);
        free(command);
    }
}

static void
run(struct tracer *t, const char *program, struct switch_error *error)
{
    char *command = xasprintf("spillway/trace-start %u", t->options->count);
    char *id = switch_tell(t->options, command, program, error);

    if (id) {
        fprintf(stderr, "Waiting for %u packet%s.  Ctrl-C ends this.\n",
                t->options->count, t->options->count == 1 ? "" : "s");
        follow(t, id, error);
        if (t->options->json) {
            struct json *json = json_object_create();

            json_object_put(json, "packets", json_clone(t->packets));
            text_print_json(json);
            json_destroy(json);
        }
    }
    free(command);
    free(id);
}

enum status
trace_main(const struct options *options)
{
    struct switch_error error = { .message = NULL };
    struct tracer t = { .options = options };
    char *program = compile(options->filter);
    bool ok;

    if (!program) {
        return STATUS_USAGE;
    }

    /* Open vSwitch's own handlers would otherwise come later. */
    fatal_signal_init();
    signal(SIGINT, interrupt);
    signal(SIGTERM, interrupt);

    t.packets = json_array_create_empty();
    if (options->write) {
        t.write_error = pcapng_open(&t.pcapng, options->write);
    }
    if (!t.write_error) {
        run(&t, program, &error);
    }
    if (t.pcapng.file) {
        int status = pcapng_close(&t.pcapng);

        t.write_error = t.write_error ? t.write_error : status;
    }

    ok = !t.write_error && !error.message;
    if (t.write_error) {
        ovs_error(t.write_error, "cannot write %s", options->write);
    } else if (error.message) {
        ovs_error(0, "%s", error.message);
    }
    json_destroy(t.packets);
    free(error.message);
    free(program);
    return ok ? STATUS_OK : STATUS_UNAVAILABLE;
}
