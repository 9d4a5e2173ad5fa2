/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* What only running traffic shows: data that crosses the kernel, packets that
 * need too many passes or leave the fast path, megaflows that find no room,
 * and PMDs that have no work.
 *
 * The main thread polls kernel-backed ports, one system call at a time, and a
 * PMD that sends to one makes a system call too. */

#include <config.h>
#include "check.h"

#include <stdlib.h>

#include "client.h"
#include "cpus/sysfs.h"
#include "options.h"
#include "ovs/json-access.h"
#include "util.h"
#include "view.h"

/* Health probes, ARP and routing protocols stay far below these. */
#define DATA_PACKETS_PER_SECOND 500
#define DATA_BYTES_PER_SECOND 500000

#define NEARLY_FULL 0.9
#define MOSTLY 0.9

/* Coverage counters. */
#define AT_LIMIT "upcall_flow_limit_hit"

#define SLOW_CHANGE_SECONDS 2

static const char *
traffic_fix(struct check *c, const struct iface *iface)
{
    const char *name = check_word(c, iface->name);
    char *device = sysfs_link_name("sys/class/net/%s/device", iface->name);
    const char *fix;

    if (!strcmp(iface->name, iface->bridge)) {
        fix = check_format(c, "ovs-appctl fdb/add %s PORT VLAN MAC", name);
    } else if (device) {
        fix = check_format(c, "ovs-vsctl set Interface %s type=dpdk "
                           "options:dpdk-devargs=%s", name,
                           check_word(c, device));
    } else {
        fix = check_format(c, "ovs-vsctl set Interface %s "
                           "type=dpdkvhostuserclient "
                           "options:vhost-server-path=SOCKET", name);
    }
    free(device);
    return fix;
}

static const struct json *
find_port(const struct json *stats, const char *name)
{
    const struct json *port;

    FOR_EACH_ELEMENT (port, member(stats, "ports")) {
        if (!strcmp(member_string(port, "port"), name)) {
            return port;
        }
    }
    return NULL;
}

/* A port that is down counts what it is sent as loss. */
static double
packets(const struct json *port)
{
    return (member_number(port, "rx_packets")
            + member_number(port, "tx_packets")
            + member_number(member(port, "loss"), "tx_other"));
}

static double
bytes(const struct json *port)
{
    return member_number(port, "rx_bytes") + member_number(port, "tx_bytes");
}

static void
compare(struct check *c, const struct json *before, const struct json *after)
{
    double seconds = MAX(member_number(after, "uptime_ms")
                         - member_number(before, "uptime_ms"), 1) / 1000;
    const struct iface *iface;

    SETUP_FOR_EACH_IFACE (iface, &c->setup) {
        const struct json *old = find_port(before, iface->name);
        const struct json *new = find_port(after, iface->name);
        double packet_rate = (packets(new) - packets(old)) / seconds;
        double byte_rate = (bytes(new) - bytes(old)) / seconds;

        if (old && member_is(new, "kernel", JSON_TRUE)
            && (packet_rate >= DATA_PACKETS_PER_SECOND
                || byte_rate >= DATA_BYTES_PER_SECOND)) {
            finding(c, WARNING, "kernel-traffic", traffic_fix(c, iface),
                    "port %s goes through the kernel and carries %.0f packets "
                    "a second (%.1f Mb/s), far more than health probes.%s",
                    check_word(c, iface->name), packet_rate,
                    byte_rate * 8 / 1e6,
                    !strcmp(iface->name, iface->bridge)
                    ? "  A bridge floods to its own port what it has not "
                      "learned the way for." : "");
        }
    }
}

static double
read_coverage(struct check *c, const char *name)
{
    struct switch_error error = { .message = NULL };
    char *text = switch_ask(
        c->options, check_format(c, "coverage/read-counter %s", name), &error);
    double n = text ? strtod(text, NULL) : 0;

    free(text);
    free(error.message);
    return n;
}

/* A loop ends in the datapath if it recirculates, and else in translation. */
static double
count_too_deep(struct check *c)
{
    return (read_coverage(c, "datapath_drop_recirc_error")
            + read_coverage(c, "drop_action_recursion_too_deep")
            + read_coverage(c, "drop_action_too_many_resubmit"));
}

static void
explain_too_deep(struct check *c, double n_drops)
{
    if (n_drops > 0) {
        finding(c, WARNING, "recirculation", "ovs-spillway top",
                "the switch has just dropped %.0f packets whose path was too "
                "long.  Their routes or rules probably loop.  Give "
                "the flow that \"top\" shows to \"ovs-spillway trace\".",
                n_drops);
    }
}

static struct json *
ask_fastpath(struct check *c)
{
    struct switch_error error = { .message = NULL };
    struct json *report = switch_show(
        c->options, "spillway/ecmp-show --json --max-chains=0", &error);

    free(error.message);
    return report;
}

/* 'old' and 'new' are of one PMD. */
static void
explain_room(struct check *c, const struct json *old, const struct json *new)
{
    double n_left_out = growth(member(old, "miss_reasons"),
                               member(new, "miss_reasons"), "cache full");
    double core = member_number(new, "core");

    if (n_left_out > 0) {
        finding(c, WARNING, "cache-full", "ovs-appctl spillway/ecmp-show",
                "on core %.0f, the fast path's cache is full, with %.0f "
                "megaflows.  It keeps the busy ones, and has just left %.0f "
                "packets of others to the stock path.  Spread the traffic "
                "over more PMDs.", core, member_number(new, "n_megaflows"),
                n_left_out);
    }
    if (growth(old, new, "shed") > 0) {
        finding(c, WARNING, "upcalls-shed", "ovs-appctl upcall/show",
                "on core %.0f, new flows come faster than upcalls can set "
                "them up, and %.0f of their packets have just been shed to "
                "protect the others.  Unless this is a scan or a start, add "
                "PMDs or raise pmd-upcall-share.", core,
                growth(old, new, "shed"));
    }
}

static void
explain_flow_limit(struct check *c, double n)
{
    if (n > 0) {
        finding(c, WARNING, "flow-limit", "ovs-vsctl set Open_vSwitch . "
                "other_config:flow-limit=NUMBER",
                "the datapath is at its limit of megaflows.  The busy ones "
                "stay, and each packet of the others needs an upcall.  "
                "\"ovs-appctl upcall/show\" has the limit.");
    }
}

/* 'changes' has the times that changes to the rules have taken. */
static void
explain_rule_changes(struct check *c, const struct json *changes)
{
    double latest = member_number(changes, "latest_seconds");
    double longest = member_number(changes, "longest_seconds");

    if (longest >= SLOW_CHANGE_SECONDS) {
        finding(c, latest >= SLOW_CHANGE_SECONDS ? WARNING : NOTE,
                "slow-rule-change", "ovs-appctl upcall/show",
                "a change to the rules has taken %.1f s to reach every "
                "packet, and the latest took %.1f s.  That grows with the "
                "number of megaflows.  Give the revalidators more CPUs, or "
                "lower flow-limit.", longest, latest);
    }
}

static void
explain_fastpath(struct check *c, const struct json *before,
                 const struct json *after)
{
    const struct json *pmds = member(after, "pmds");

    for (size_t i = 0; i < n_elements(pmds); i++) {
        const struct json *old = element(member(before, "pmds"), i);
        const struct json *new = element(pmds, i);
        double n = growth(old, new, "hits") + growth(old, new, "misses");
        struct json *shares;

        if (!is_number(member(old, "core")) || growth(old, new, "core")) {
            continue;
        }
        explain_room(c, old, new);
        shares = json_object_create();
        view_put_shares(shares, old, new);
        if (n * 1000 / c->options->interval_ms >= DATA_PACKETS_PER_SECOND
            && member_number(shares, "whole_rate") < MOSTLY) {
            finding(c, NOTE, "fastpath-share", "ovs-appctl spillway/ecmp-show",
                    "on core %.0f, %.0f%% of the packets stay in the fast "
                    "path to their end.  Most others leave it for: %s.",
                    member_number(new, "core"),
                    100 * member_number(shares, "whole_rate"),
                    member_string(shares, "cause"));
        }
        json_destroy(shares);
    }
}

/* 'before' and 'after' have the load of each PMD. */
static void
explain_idle(struct check *c, const struct json *before,
             const struct json *after)
{
    cpu_set_t full, idle;

    CPU_ZERO(&full);
    CPU_ZERO(&idle);
    for (size_t i = 0; i < n_elements(after); i++) {
        const struct json *old = element(before, i), *new = element(after, i);
        double busy = growth(old, new, "busy_cycles");
        double n = growth(old, new, "packets");
        int core = member_integer(new, "core");

        /* The PMDs have changed, or their counters have been cleared. */
        if (!old || growth(old, new, "core") || n < 0) {
            return;
        } else if (n * 1000 / c->options->interval_ms
                   < DATA_PACKETS_PER_SECOND) {
            CPU_SET(core, &idle);
        } else if (busy >= NEARLY_FULL * (busy + growth(old, new,
                                                        "idle_cycles"))) {
            CPU_SET(core, &full);
        }
    }
    if (CPU_COUNT(&full) && CPU_COUNT(&idle)) {
        finding(c, WARNING, "pmd-idle",
                check_format(c, "ovs-vsctl set Interface PORT "
                             "options:n_rxq=%"PRIuSIZE, n_elements(after)),
                "the PMDs on CPUs %s have no work, while those on %s are "
                "full.  \"ovs-appctl dpif-netdev/pmd-rxq-show\" names the "
                "busy ports.  Give them more receive queues.",
                check_keep(c, cpus_to_list(&idle)),
                check_keep(c, cpus_to_list(&full)));
    }
}

void
check_traffic(struct check *c)
{
    static const char command[] = "spillway/stats-show --json";
    struct switch_error error = { .message = NULL };
    struct json *fastpath[2] = { NULL, NULL };
    struct json *before, *after = NULL;
    double too_deep = 0, at_limit = 0;

    if (!c->cpu_report) {
        return;
    }
    before = switch_show(c->options, command, &error);
    if (before) {
        too_deep = count_too_deep(c);
        at_limit = read_coverage(c, AT_LIMIT);
        fastpath[0] = ask_fastpath(c);
        xnanosleep(c->options->interval_ms * UINT64_C(1000000));
        fastpath[1] = ask_fastpath(c);
        after = switch_show(c->options, command, &error);
    }

    if (after && !strcmp(member_string(before, "instance"),
                         member_string(after, "instance"))) {
        compare(c, before, after);
        explain_too_deep(c, count_too_deep(c) - too_deep);
        explain_flow_limit(c, read_coverage(c, AT_LIMIT) - at_limit);
        explain_rule_changes(c, member(after, "rule_changes"));
        check_connections(c, member(before, "connections"),
                          member(after, "connections"));
        explain_idle(c, member(before, "pmds"), member(after, "pmds"));
        explain_fastpath(c, fastpath[0], fastpath[1]);
        check_next_hops(c, fastpath[1]);
    } else {
        finding(c, ERROR, "switch-failing", "ovs-spillway check", "%s during "
                "the check, so traffic is not checked.",
                after ? "ovs-vswitchd restarted" : error.message);
    }
    json_destroy(fastpath[0]);
    json_destroy(fastpath[1]);
    json_destroy(before);
    json_destroy(after);
    free(error.message);
}
