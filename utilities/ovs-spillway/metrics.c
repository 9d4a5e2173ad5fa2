/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* ovs-spillway metrics.
 *
 * Metrics are gathered as JSON, an object with a member for each family, and
 * Prometheus's text is made from that. */

#include <config.h>
#include "metrics.h"

#include <stdio.h>
#include <stdlib.h>

#include "client.h"
#include "conntrack/tracker.h"
#include "dpif-netdev-spillway-stats.h"
#include "openvswitch/dynamic-string.h"
#include "options.h"
#include "ovs/json-access.h"
#include "sample.h"
#include "sync/receiver.h"
#include "text.h"
#include "util.h"

/* A family, whose type follows from its name, and the member of a report that
 * has its value. */
struct family {
    const char *name;
    const char *source;
    const char *help;
};

static struct json *
copy_labels(const struct json *labels)
{
    return labels ? json_deep_clone(labels) : json_object_create();
}

static void
put_sample(struct json *metrics, const struct family *family,
           const char *suffix, const struct json *labels, double value)
{
    char *name = xasprintf("spillway_%s", family->name);
    struct json *json = member(metrics, name);
    struct json *sample;

    if (!json) {
        json = json_object_create();
        json_object_put(metrics, name, json);
        json_object_put_string(json, "help", family->help);
        json_object_put_string(json, "type",
                               *suffix ? "histogram"
                               : string_ends_with(name, "_total") ? "counter"
                               : "gauge");
        add_array(json, "samples");
    }
    sample = append_object(member(json, "samples"));
    json_object_put_format(sample, "name", "%s%s", name, suffix);
    json_object_put(sample, "labels", copy_labels(labels));
    put_number(sample, "value", value);
    free(name);
}

static void
put_value(struct json *metrics, const char *name, const char *help,
          const struct json *labels, double value)
{
    put_sample(metrics, &(struct family) { name, NULL, help }, "", labels,
               value);
}

/* Adds a sample to each of the 'n' 'families' that 'source' has a value
 * for. */
static void
put_samples(struct json *metrics, const struct family families[], size_t n,
            const struct json *labels, const struct json *source)
{
    for (size_t i = 0; i < n; i++) {
        const struct json *value = member(source, families[i].source);

        if (value && !has_type(value, JSON_NULL)) {
            put_sample(metrics, &families[i], "", labels,
                       has_type(value, JSON_TRUE) ? 1 : as_number(value));
        }
    }
}

/* Makes the member 'name' of 'source' a label, unless it is null. */
static struct json *
label(struct json *labels, const struct json *source, const char *name)
{
    const struct json *value = member(source, name);

    if (is_number(value)) {
        json_object_put_format(labels, name, "%.0f", as_number(value));
    } else if (*as_string(value)) {
        json_object_put_string(labels, name, as_string(value));
    }
    return labels;
}

/* Adds 'families' for each object in 'array', with the labels 'keys'. */
static void
put_array(struct json *metrics, const struct family families[], size_t n,
          const struct json *array, const char *const keys[])
{
    const struct json *source;

    FOR_EACH_ELEMENT (source, array) {
        struct json *labels = json_object_create();

        for (size_t i = 0; keys[i]; i++) {
            label(labels, source, keys[i]);
        }
        put_samples(metrics, families, n, labels, source);
        json_destroy(labels);
    }
}

/* The daemon keeps no sum of the times, so a histogram has none. */
static void
put_histogram(struct json *metrics, const struct family *family,
              const struct json *labels, const struct json *buckets)
{
    struct json *own = copy_labels(labels);
    const struct json *bucket;
    double count = 0;

    FOR_EACH_ELEMENT (bucket, buckets) {
        if (is_number(member(bucket, "below_us"))) {
            json_object_put_format(own, "le", "%g",
                                   member_number(bucket, "below_us") / 1e6);
        } else {
            json_object_put_string(own, "le", "+Inf");
        }
        count += member_number(bucket, "packets");
        put_sample(metrics, family, "_bucket", own, count);
    }
    put_sample(metrics, family, "_count", labels, count);
    json_destroy(own);
}

/* Adds the counters in 'list' that have a metric, from 'source'. */
static void
put_counters(struct json *metrics, const struct counter_decl *list,
             const struct json *labels, const struct json *source)
{
    const struct counter_decl *decl;
    const struct shash_node *node;

    COUNTER_FOR_EACH (decl, list) {
        struct family family = { decl->metric, decl->name, decl->help };

        if (decl->metric && decl->key) {
            struct json *own = copy_labels(labels);

            SHASH_FOR_EACH (node, members(member(source, decl->name))) {
                json_object_put_string(own, decl->label, node->name);
                put_sample(metrics, &family, "", own, as_number(node->data));
            }
            json_destroy(own);
        } else if (decl->metric && decl->bound) {
            put_histogram(metrics, &family, labels,
                          member(source, decl->name));
        } else if (decl->metric) {
            put_samples(metrics, &family, 1, labels, source);
        }
    }
}

static void
put_stats(struct json *metrics, const struct json *sample)
{
    static const struct family pmd[] = {
        { "pmd_packets_total", "packets", "Packets received." },
        { "pmd_upcalls_total", "upcalls", "Packets that had no megaflow." },
        { "pmd_busy_cycles_total", "busy_cycles", "Cycles with packets." },
        { "pmd_idle_cycles_total", "idle_cycles", "Cycles idle or asleep." },
        { "pmd_busy_seconds_total", "busy_seconds", "Time with packets." },
        { "pmd_idle_seconds_total", "idle_seconds", "Time idle or asleep." },
    };
    static const struct family port[] = {
        { "port_rx_packets_total", "rx_packets", "Packets received." },
        { "port_rx_bytes_total", "rx_bytes", "Bytes received." },
        { "port_tx_packets_total", "tx_packets", "Packets sent." },
        { "port_tx_bytes_total", "tx_bytes", "Bytes sent." },
        { "port_kernel", "kernel", "1 if the kernel carries its packets." },
        { "port_counts_missed", "counts_missed",
          "0 if its driver does not count the frames that find no room." },
        { "port_full_rings_total", "full_rings",
          "Times that a receive ring may have been full." },
        { "port_failed_allocations_total", "failed_allocations",
          "Mbufs that its driver asked for in vain." },
    };
    static const struct family connections[] = {
        { "connections", "count", "Entries in the connection table." },
        { "connections_limit", "limit", "Entries that the table may have." },
        { "connections_memory_bytes", "memory_bytes", "Memory of the table." },
    };
    static const struct family changes[] = {
        { "rule_change_seconds", "latest_seconds",
          "Time that the latest change of rules took to reach every packet." },
        { "rule_change_longest_seconds", "longest_seconds",
          "The longest such time since ovs-vswitchd started." },
    };
    static const struct family lost = {
        "lost_packets_total", "packets", "Packets lost, by place and cause."
    };
    static const struct family pinned = {
        "pmd_pinned", "pinned", "1 if the PMD runs on its own CPU alone."
    };
    static const struct family repairs = {
        "pmd_pin_repairs_total", "repairs", "Pins that failed or were lost."
    };
    static const char *const by_core[] = { "core", NULL };
    static const char *const by_port[] = { "port", NULL };
    static const char *const by_loss[] = { "place", "cause", "port", NULL };

    const struct json *stats = member(sample, "stats");
    const struct json *cpu = member(sample, "cpu");

    put_value(metrics, "uptime_seconds", "Time since ovs-vswitchd started.",
              NULL, member_number(stats, "uptime_ms") / 1000);
    put_array(metrics, pmd, ARRAY_SIZE(pmd), member(stats, "pmds"), by_core);
    put_array(metrics, port, ARRAY_SIZE(port), member(stats, "ports"),
              by_port);
    put_samples(metrics, connections, ARRAY_SIZE(connections), NULL,
                member(stats, "connections"));
    put_counters(metrics, conn_counter_list(), NULL,
                 member(stats, "connections"));
    put_samples(metrics, changes, ARRAY_SIZE(changes), NULL,
                member(stats, "rule_changes"));
    put_array(metrics, &lost, 1, member(sample, "losses"), by_loss);
    put_array(metrics, &pinned, 1, member(cpu, "pmds"), by_core);
    put_samples(metrics, &repairs, 1, NULL, cpu);
}

static void
put_backlog(struct json *metrics, const struct json *pmd,
            const char *direction)
{
    static const struct family size = {
        "backlog_size_packets", "size", "Packets that the PMD may hold."
    };
    static const struct family overloaded = {
        "backlog_overloaded", "overloaded", "1 in lasting overload."
    };
    struct json *labels = label(json_object_create(), pmd, "core");
    const struct json *budget = member(pmd, direction);
    const struct json *queue;

    json_object_put_string(labels, "direction", direction);
    put_samples(metrics, &size, 1, labels, budget);
    put_counters(metrics, backlog_budget_counters(), labels, budget);
    if (member_number(budget, "size")) {
        FOR_EACH_ELEMENT (queue, member(budget, "queues")) {
            label(label(labels, queue, "port"), queue, "queue");
            put_samples(metrics, &overloaded, 1, labels, queue);
            put_counters(metrics, backlog_queue_counters(), labels, queue);
            put_counters(metrics, backlog_rxq_counters(), labels, queue);
        }
    }
    json_destroy(labels);
}

static void
put_fastpath(struct json *metrics, const struct json *pmd)
{
    static const struct family path_packets = {
        "fastpath_path_packets", "packets",
        "Packets counted by the megaflows that now end in this path."
    };
    struct json *labels = label(json_object_create(), pmd, "core");
    const struct json *path;

    put_counters(metrics, fastpath_counters(), labels, pmd);
    put_counters(metrics, upcall_queue_counters(), labels, pmd);
    FOR_EACH_ELEMENT (path, member(pmd, "paths")) {
        struct json *own = label(json_deep_clone(labels), path, "action");

        label(label(own, path, "port"), path, "pcie_domain");
        put_samples(metrics, &path_packets, 1, own, path);
        json_destroy(own);
    }
    json_destroy(labels);
}

static void
put_next_hop(struct json *metrics, const struct json *hop)
{
    struct json *labels = label(json_object_create(), hop, "address");
    const char *state = member_string(hop, "state");

    label(label(labels, hop, "mac"), hop, "port");
    put_value(metrics, "next_hop_up", "1 unless it is known to be down.",
              labels, strcmp(state, "down") != 0);
    put_value(metrics, "next_hop_held_down", "1 if it waits to be used again.",
              labels, !strcmp(state, "hold-down"));
    put_value(metrics, "next_hop_last_change_timestamp_seconds",
              "When its state last changed.", labels,
              member_number(hop, "changed_at_ms") / 1000);
    json_destroy(labels);
}

static void
put_peer(struct json *metrics, const struct json *peer)
{
    struct json *labels = label(json_object_create(), peer, "peer");
    const char *state = member_string(peer, "state");

    if (strcmp(state, "self") != 0) {
        put_value(metrics, "sync_peer_up",
                  "1 if it and this gateway have each other's connections.",
                  labels, !strcmp(state, "synced"));
        put_value(metrics, "sync_lag_seconds",
                  "The age of the oldest change that it may lack.", labels,
                  member_number(peer, "lag_ms") / 1000);
        put_counters(metrics, sync_counter_list(), labels, peer);
    }
    json_destroy(labels);
}

/* If the switch cannot be asked, fills in '*error' and returns only
 * spillway_up.  Otherwise makes 'error->message' null. */
struct json *
metrics_collect(const struct options *options, struct switch_error *error)
{
    struct json *metrics = json_object_create();
    const struct json *pmd, *hop, *peer;
    struct json *sample;

    error->message = NULL;
    sample = sample_take(options, error);
    put_value(metrics, "up", "1 if Spillway's ovs-vswitchd answered.", NULL,
              sample != NULL);
    if (sample) {
        put_stats(metrics, sample);
        FOR_EACH_ELEMENT (pmd, member(member(sample, "backlog"), "pmds")) {
            put_backlog(metrics, pmd, "rx");
            put_backlog(metrics, pmd, "tx");
        }
        FOR_EACH_ELEMENT (pmd, member(member(sample, "ecmp"), "pmds")) {
            if (is_number(member(pmd, "core"))) {
                put_fastpath(metrics, pmd);
            }
        }
        FOR_EACH_ELEMENT (hop, member(member(sample, "ecmp"), "next_hops")) {
            put_next_hop(metrics, hop);
        }
        FOR_EACH_ELEMENT (peer, member(member(member(sample, "state"), "sync"),
                                       "peers")) {
            put_peer(metrics, peer);
        }
        json_destroy(sample);
    }
    return metrics;
}

/* The format has escapes for only three characters.  Other control characters
 * become octal text, as does a backslash, so that names stay distinct. */
static void
format_label_value(const char *value, struct ds *ds)
{
    for (const unsigned char *c = (const unsigned char *) value; *c; c++) {
        if (*c == '"') {
            ds_put_cstr(ds, "\\\"");
        } else if (c[0] == 0xc2 && c[1] >= 0x80 && c[1] < 0xa0) {
            ds_put_format(ds, "\\\\302\\\\%03o", *++c);
        } else if (*c < 0x20 || *c == 0x7f || *c == '\\') {
            ds_put_format(ds, "\\\\%03o", *c);
        } else {
            ds_put_char(ds, *c);
        }
    }
}

static void
format_sample(const struct json *sample, struct ds *ds)
{
    const struct shash *labels = members(member(sample, "labels"));
    const struct shash_node **nodes = shash_sort(labels);

    ds_put_cstr(ds, member_string(sample, "name"));
    for (size_t i = 0; i < shash_count(labels); i++) {
        ds_put_format(ds, "%c%s=\"", i ? ',' : '{', nodes[i]->name);
        format_label_value(as_string(nodes[i]->data), ds);
        ds_put_char(ds, '"');
    }
    ds_put_cstr(ds, shash_count(labels) ? "} " : " ");
    json_to_ds(member(sample, "value"), 0, ds);
    ds_put_char(ds, '\n');
    free(nodes);
}

char *
metrics_to_text(const struct json *metrics)
{
    const struct shash_node **nodes = shash_sort(members(metrics));
    struct ds ds = DS_EMPTY_INITIALIZER;

    for (size_t i = 0; i < shash_count(members(metrics)); i++) {
        const struct json *family = nodes[i]->data;
        const struct json *sample;

        ds_put_format(&ds, "# HELP %s %s\n# TYPE %s %s\n",
                      nodes[i]->name, member_string(family, "help"),
                      nodes[i]->name, member_string(family, "type"));
        FOR_EACH_ELEMENT (sample, member(family, "samples")) {
            format_sample(sample, &ds);
        }
    }
    free(nodes);
    return ds_steal_cstr(&ds);
}

enum status
metrics_main(const struct options *options)
{
    struct switch_error error;
    struct json *metrics = metrics_collect(options, &error);

    if (options->json) {
        text_print_json(metrics);
    } else {
        char *text = metrics_to_text(metrics);

        fputs(text, stdout);
        free(text);
    }
    json_destroy(metrics);

    if (error.message) {
        ovs_error(0, "%s", error.message);
        free(error.message);
        return STATUS_UNAVAILABLE;
    }
    return STATUS_OK;
}
