/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "sample.h"

#include <stdlib.h>

#include "client.h"
#include "ovs/json-access.h"
#include "sset.h"
#include "util.h"

const char *const loss_places[N_LOSS_PLACES] = {
    "before_dma", "no_descriptor", "no_mbuf", "backlog", "datapath",
    "transmit",
};

struct losses {
    struct json *array;
    struct shash index;         /* The elements of 'array'. */
};

/* Queues of one port add up. */
static void
add_loss(struct losses *losses, const char *place, const char *cause,
         const char *port, double packets)
{
    char *key = xasprintf("%s %s %s", place, cause, port ? port : "");
    struct json *loss = shash_find_data(&losses->index, key);

    if (!loss) {
        loss = append_object(losses->array);
        json_object_put_string(loss, "place", place);
        json_object_put_string(loss, "cause", cause);
        json_object_put(loss, "port", port ? json_string_create(port)
                                           : json_null_create());
        shash_add(&losses->index, key, loss);
    }
    put_number(loss, "packets", member_number(loss, "packets") + packets);
    free(key);
}

/* All the functions of a connector report what it discards.  'connectors' has
 * those that have been counted. */
static void
add_port_losses(struct losses *losses, const struct json *port,
                struct sset *connectors)
{
    static const struct {
        const char *counter, *place, *cause;
    } kinds[] = {
        { "before_dma", "before_dma", "nic_buffer_full" },
        { "rx_errors", "before_dma", "receive_error" },
        { "no_descriptor", "no_descriptor", "ring_full" },
        { "no_mbuf", "no_mbuf", "mempool_empty" },
        { "policer", "datapath", "policer" },
        { "tx_ring_full", "transmit", "ring_full" },
        { "tx_mtu", "transmit", "mtu" },
        { "tx_qos", "transmit", "qos" },
        { "tx_offload", "transmit", "offload" },
        { "tx_down", "transmit", "refused" },
    };
    const char *connector = member_string(port, "connector");
    bool repeated = *connector && !sset_add(connectors, connector);

    for (size_t i = 0; i < ARRAY_SIZE(kinds); i++) {
        add_loss(losses, kinds[i].place, kinds[i].cause,
                 member_string(port, "port"),
                 repeated && !strcmp(kinds[i].counter, "before_dma") ? 0
                 : member_number(member(port, "loss"), kinds[i].counter));
    }
}

static void
add_backlog_losses(struct losses *losses, const struct json *budget,
                   const char *place)
{
    static const char *const causes[] = {
        "full", "overload", "expired", "reconfigure",
    };
    const struct json *queue;

    FOR_EACH_ELEMENT (queue, member(budget, "queues")) {
        for (size_t i = 0; i < ARRAY_SIZE(causes); i++) {
            add_loss(losses, place, causes[i], member_string(queue, "port"),
                     member_number(member(queue, "drops"), causes[i]));
        }
    }
}

/* 'line' may be null. */
static double
total_of(const char *line)
{
    const char *total = line ? strstr(line, "total: ") : NULL;

    return total ? strtod(total + strlen("total: "), NULL) : 0;
}

/* Only coverage/show has the datapath's drops by cause.  It lists the counters
 * that are not zero, each on a line that ends in "total: N". */
static void
add_datapath_losses(struct losses *losses, char *coverage)
{
    /* A copy for a log that its meter drops is no loss.  Nor is a packet that
     * the controller, a collector or the switch itself has got. */
    const struct {
        const char *cause;
        double n;
    } harmless[] = {
        { "meter", total_of(strstr(coverage, "\ndatapath_copy_metered ")) },
        { "userspace_action_error",
          total_of(strstr(coverage, "\ndatapath_userspace_delivered ")) },
        { "of_pipeline",
          total_of(strstr(coverage, "\ndatapath_control_consumed ")) },
    };
    static const char *const always[] = {
        "conntrack_host_full", "conntrack_table_full", "conntrack_zone_full",
        "nat_ports_exhausted",
    };
    char *line;

    for (size_t i = 0; i < ARRAY_SIZE(always); i++) {
        add_loss(losses, "datapath", always[i], NULL, 0);
    }
    while ((line = strsep(&coverage, "\n"))) {
        char cause[64];

        if (ovs_scan(line, "datapath_drop_hw_post_process_consumed")) {
            /* The hardware has taken these, and not lost them. */
        } else if (ovs_scan(line, "datapath_drop_%63s", cause)
                   || ovs_scan(line, "drop_action_%63s", cause)) {
            double n = total_of(line);

            for (size_t i = 0; i < ARRAY_SIZE(harmless); i++) {
                if (!strcmp(cause, harmless[i].cause)) {
                    n -= MIN(n, harmless[i].n);
                }
            }
            add_loss(losses, "datapath",
                     strcmp(cause, "of_pipeline") ? cause : "openflow", NULL,
                     n);
        } else if (ovs_scan(line, "netdev_%63s", cause)
                   && string_ends_with(cause, "_drops")) {
            cause[strlen(cause) - strlen("_drops")] = '\0';
            add_loss(losses, "datapath", cause, NULL, total_of(line));
        }
    }
}

/* The daemon tells apart ends that it gives one name, such as drops for
 * different reasons.  Adds up those of 'pmd'. */
static void
merge_paths(struct json *pmd)
{
    struct shash index = SHASH_INITIALIZER(&index);
    struct json *paths = take_member(pmd, "paths");
    struct json *merged = paths ? add_array(pmd, "paths") : NULL;
    const struct json *path;

    FOR_EACH_ELEMENT (path, paths) {
        char *key = xasprintf("%s\n%s", member_string(path, "action"),
                              member_string(path, "port"));
        struct json *sum = shash_find_data(&index, key);

        if (!sum) {
            sum = append_object(merged);
            copy_member(sum, path, "action");
            copy_member(sum, path, "port");
            copy_member(sum, path, "pcie_domain");
            shash_add(&index, key, sum);
        }
        put_number(sum, "packets", (member_number(sum, "packets")
                                    + member_number(path, "packets")));
        free(key);
    }
    shash_destroy(&index);
    json_destroy(paths);
}

/* Returns a sample, or null after filling in '*error'. */
struct json *
sample_take(const struct options *options, struct switch_error *error)
{
    static const char *const reports[][2] = {
        { "stats", "spillway/stats-show --json" },
        { "backlog", "spillway/backlog-show --json" },
        { "ecmp", "spillway/ecmp-show --json --max-chains=0" },
        { "cpu", "spillway/cpu-show --json" },
        { "state", "spillway/state-show --json" },
    };
    struct json *sample = json_object_create();
    struct sset connectors = SSET_INITIALIZER(&connectors);
    const struct json *port, *removed;
    struct losses losses;
    struct json *pmd;
    char *coverage;

    for (size_t i = 0; i < ARRAY_SIZE(reports); i++) {
        struct json *report = switch_show(options, reports[i][1], error);

        if (!report) {
            json_destroy(sample);
            return NULL;
        }
        json_object_put(sample, reports[i][0], report);
    }
    coverage = switch_ask(options, "coverage/show", error);
    if (!coverage) {
        json_destroy(sample);
        return NULL;
    }

    FOR_EACH_ELEMENT (pmd, member(member(sample, "ecmp"), "pmds")) {
        merge_paths(pmd);
    }

    losses.array = add_array(sample, "losses");
    shash_init(&losses.index);
    FOR_EACH_ELEMENT (port, member(member(sample, "stats"), "ports")) {
        add_port_losses(&losses, port, &connectors);
    }
    sset_destroy(&connectors);
    removed = member(member(sample, "backlog"), "removed_port_drops");
    add_loss(&losses, "backlog", "port_removed", NULL,
             member_number(removed, "rx"));
    add_loss(&losses, "transmit", "port_removed", NULL,
             member_number(removed, "tx"));
    FOR_EACH_ELEMENT (pmd, member(member(sample, "backlog"), "pmds")) {
        add_backlog_losses(&losses, member(pmd, "rx"), "backlog");
        add_backlog_losses(&losses, member(pmd, "tx"), "transmit");
    }
    add_datapath_losses(&losses, coverage);
    shash_destroy(&losses.index);
    free(coverage);
    return sample;
}
