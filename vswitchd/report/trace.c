/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The commands behind "ovs-spillway trace".  That compiles the filter, since
 * pcap's compiler may look names up, and then reads until it has enough. */

#include <config.h>
#include "vswitchd/report/report.h"

#include <pcap/bpf.h>

#include "nexthop/hops.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/poll-loop.h"
#include "packets.h"
#include "timeval.h"
#include "trace/trace.h"
#include "unixctl.h"
#include "uuid.h"

#define MAX_INSTRUCTIONS 4096

/* A trace ends if nobody has read it for this long. */
#define LEASE_MS 10000

static char id[UUID_LEN + 1];   /* Empty while there is no trace. */
static long long int expires;

/* bpf_validate() passes codes on which bpf_filter() aborts, and jumps back,
 * which could keep a PMD for ever. */
static bool
is_safe(const struct bpf_insn *insn)
{
    static const uint8_t codes[] = {
        BPF_RET | BPF_K, BPF_RET | BPF_A, BPF_ST, BPF_STX,
        BPF_MISC | BPF_TAX, BPF_MISC | BPF_TXA, BPF_ALU | BPF_NEG,
        BPF_LD | BPF_ABS, BPF_LD | BPF_H | BPF_ABS, BPF_LD | BPF_B | BPF_ABS,
        BPF_LD | BPF_IND, BPF_LD | BPF_H | BPF_IND, BPF_LD | BPF_B | BPF_IND,
        BPF_LD | BPF_LEN, BPF_LD, BPF_LD | BPF_MEM,
        BPF_LDX | BPF_LEN, BPF_LDX, BPF_LDX | BPF_MEM,
        BPF_LDX | BPF_B | BPF_MSH,
    };
    int op = BPF_OP(insn->code);

    if (insn->code > UINT8_MAX) {
        return false;
    } else if (BPF_CLASS(insn->code) == BPF_JMP) {
        return (op == BPF_JA ? !BPF_SRC(insn->code)
                               && insn->k < MAX_INSTRUCTIONS
                : op <= BPF_JSET);
    }
    return (BPF_CLASS(insn->code) == BPF_ALU && op != BPF_NEG ? op <= BPF_XOR
            : memchr(codes, insn->code, sizeof codes) != NULL);
}

/* Parses 'text', which is as "tcpdump -ddd" prints it without the first line,
 * and with commas between the instructions.  Returns their number, or 0. */
static size_t
parse_filter(const char *text, struct bpf_insn filter[MAX_INSTRUCTIONS])
{
    size_t n = 0;

    for (int length; *text; text += length + (text[length] == ',')) {
        struct bpf_insn *insn = &filter[n];

        if (n++ == MAX_INSTRUCTIONS
            || !ovs_scan(text, "%"SCNu16" %"SCNu8" %"SCNu8" %"SCNu32"%n",
                         &insn->code, &insn->jt, &insn->jf, &insn->k,
                         &length)
            || !is_safe(insn)) {
            return 0;
        }
    }
    return bpf_validate(filter, n) ? n : 0;
}

static void
start_command(struct unixctl_conn *conn, int argc OVS_UNUSED,
              const char *argv[], void *aux OVS_UNUSED)
{
    struct bpf_insn *filter = xcalloc(MAX_INSTRUCTIONS + 1, sizeof *filter);
    size_t n = parse_filter(argv[2], filter);
    unsigned int count;
    struct uuid uuid;

    if (!str_to_uint(argv[1], 10, &count) || !count
        || count > TRACE_MAX_PACKETS) {
        unixctl_command_reply_error(conn, "the count is not from 1 to "
                                    OVS_STRINGIZE(TRACE_MAX_PACKETS));
    } else if (!n) {
        unixctl_command_reply_error(conn, "the filter is too long, loops, or "
                                    "is no BPF program");
    } else {
        uuid_generate(&uuid);
        snprintf(id, sizeof id, UUID_FMT, UUID_ARGS(&uuid));
        expires = time_msec() + LEASE_MS;
        trace_start(filter, n, count);
        unixctl_command_reply(conn, id);
    }
    free(filter);
}

/* Adds a step to 'steps' if the frame that 'send' has is for a next hop. */
static void
add_next_hop(struct json *steps, const struct json *send,
             const struct select_hop hops[], size_t n_hops)
{
    struct eth_addr mac;

    if (!ovs_scan(member_string(send, "frame"),
                  "%2"SCNx8"%2"SCNx8"%2"SCNx8"%2"SCNx8"%2"SCNx8"%2"SCNx8,
                  ETH_ADDR_SCAN_ARGS(mac))) {
        return;
    }
    for (const struct select_hop *hop = hops; hop < hops + n_hops; hop++) {
        struct ds text = DS_EMPTY_INITIALIZER;
        char address[INET6_ADDRSTRLEN];
        struct json *step;

        if (!eth_addr_equals(hop->key.mac, mac)
            || !ipv6_addr_is_set(&hop->key.address)) {
            continue;
        }

        /* One router can have an address of each version, or on each VLAN. */
        ipv6_string_mapped(address, &hop->key.address);
        step = element(steps, n_elements(steps) - 1);
        if (!strcmp(member_string(step, "step"), "next hop")) {
            ds_put_format(&text, "%s, ", member_string(step, "text"));
        } else {
            step = append_object(steps);
            json_object_put_string(step, "step", "next hop");
            ds_put_format(&text, ETH_ADDR_FMT", which is ",
                          ETH_ADDR_ARGS(mac));
        }
        json_object_put_format(step, "text", "%s%s", ds_cstr(&text), address);
        ds_destroy(&text);
    }
}

static void
name_next_hops(const struct json *packets)
{
    struct select_hop *hops;
    struct json *packet;
    size_t n_hops = 0;

    hops = n_elements(packets) ? select_hops_list(&n_hops) : NULL;
    FOR_EACH_ELEMENT (packet, packets) {
        struct json *old = take_member(packet, "steps"), *step;
        struct json *new = add_array(packet, "steps");

        FOR_EACH_ELEMENT (step, old) {
            if (!strcmp(member_string(step, "step"), "send")) {
                add_next_hop(new, step, hops, n_hops);
            }
            json_array_add(new, json_clone(step));
        }
        json_destroy(old);
    }
    free(hops);
}

static void
stop(void)
{
    trace_stop();
    *id = '\0';
}

static void
read_command(struct unixctl_conn *conn, int argc, const char *argv[],
             void *aux OVS_UNUSED)
{
    struct json *report;
    char *text;

    if (!*id || strcmp(argv[1], id) != 0) {
        unixctl_command_reply_error(conn, *id ? "another trace has taken over"
                                              : "the trace has ended");
        return;
    }

    report = json_object_create();
    json_object_put(report, "packets", trace_read());
    name_next_hops(member(report, "packets"));
    text = json_to_string(report, JSSF_SORT);
    unixctl_command_reply(conn, text);
    json_destroy(report);
    free(text);

    expires = time_msec() + LEASE_MS;
    if (argc > 2) {
        stop();
    }
}

void
trace_register_commands(void)
{
    unixctl_command_register("spillway/trace-start", "COUNT BPF", 2, 2,
                             start_command, NULL);
    unixctl_command_register("spillway/trace-read", "ID [stop]", 1, 2,
                             read_command, NULL);
}

void
trace_commands_run(void)
{
    if (*id && time_msec() >= expires) {
        stop();
    } else if (*id) {
        poll_timer_wait_until(expires);
    }
}
