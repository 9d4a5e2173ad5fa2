/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* spillway/backlog-show. */

#include <config.h>
#include "vswitchd/report/report.h"

#include "dpif-netdev-spillway.h"
#include "dpif-netdev.h"
#include "netdev-dpdk-backlog.h"
#include "openvswitch/dynamic-string.h"
#include "ovs/datapath.h"

static void
put_depth(struct json *json, const struct spillway_gauge *depth)
{
    report_put(json, "depth", spillway_gauge_level(depth));
    report_put(json, "peak", spillway_gauge_peak(depth));
}

static struct json *
queue_report(const struct backlog_queue *queue)
{
    struct json *json = json_object_create();
    struct json *drops, *delays;

    json_object_put_string(json, "port", netdev_get_name(queue->netdev));
    report_put(json, "queue", queue->queue_id);
    put_depth(json, &queue->depth);
    report_put(json, "bursts", spillway_counter_read(&queue->bursts));

    drops = report_add(json, "drops", json_object_create());
    for (size_t i = 0; i < BACKLOG_N_DROPS; i++) {
        report_put(drops, backlog_drop_name(i),
                   spillway_counter_read(&queue->drops[i]));
    }

    delays = report_add(json, "delays", json_array_create_empty());
    for (size_t i = 0; i < BACKLOG_N_DELAYS; i++) {
        struct json *bucket = json_object_create();

        json_object_put(bucket, "below_us",
                        i < BACKLOG_N_DELAYS - 1
                        ? json_integer_create(backlog_delay_bound(i))
                        : json_null_create());
        report_put(bucket, "packets",
                   spillway_counter_read(&queue->delays[i]));
        json_array_add(delays, bucket);
    }
    return json;
}

static struct json *
rxq_report(struct backlog_rxq *rxq)
{
    struct json *json = queue_report(&rxq->queue);
    bool enabled, overloaded;

    atomic_read_relaxed(&rxq->port->enabled, &enabled);
    atomic_read_relaxed(&rxq->overloaded, &overloaded);
    json_object_put(json, "enabled", json_boolean_create(enabled));
    json_object_put(json, "overloaded", json_boolean_create(overloaded));
    json_object_put(json, "protected", json_boolean_create(
                        backlog_rxq_is_protected(rxq, backlog_now())));
    report_put(json, "control", spillway_counter_read(&rxq->n_control));
    return json;
}

/* Adds a budget to 'pmd' as 'name'.  Returns its empty array of queues. */
static struct json *
add_budget(struct json *pmd, const char *name,
           const struct backlog_budget *budget,
           const struct backlog_settings *settings)
{
    struct json *json = report_add(pmd, name, json_object_create());
    const struct backlog_pool *pool = settings->pool;

    report_put(json, "size", settings->size);
    report_put(json, "memory_bytes",
               pool ? backlog_pool_n_chunks(pool) * BACKLOG_CHUNK_SIZE : 0);
    put_depth(json, &budget->depth);
    report_put(json, "drops", spillway_counter_read(&budget->drops));
    return report_add(json, "queues", json_array_create_empty());
}

static struct json *
pmd_report(struct spillway_pmd *s)
{
    struct json *json = report_pmd_create(s->pmd);
    struct backlog_port *port;
    struct json *queues;

    queues = add_budget(json, "rx", &s->rx, &s->next.rx);
    LIST_FOR_EACH (port, node, backlog_ports()) {
        for (size_t i = 0; i < port->n_rxqs; i++) {
            if (backlog_rxq_core(port->rxqs[i]) == s->pmd->core_id) {
                json_array_add(queues, rxq_report(port->rxqs[i]));
            }
        }
    }

    queues = add_budget(json, "tx", &s->tx.budget, &s->next.tx);
    ovs_mutex_lock(&s->tx.mutex);
    for (size_t i = 0; i < s->tx.budget.n_queues; i++) {
        json_array_add(queues, queue_report(s->tx.budget.queues[i]));
    }
    ovs_mutex_unlock(&s->tx.mutex);
    return json;
}

struct json *
backlog_report(void)
{
    struct json *json = json_object_create();
    struct json *pmds = report_add(json, "pmds", json_array_create_empty());
    struct spillway_pmd *s;

    LIST_FOR_EACH (s, node, spillway_pmds()) {
        if (s->pmd->core_id != NON_PMD_CORE_ID) {
            json_array_add(pmds, pmd_report(s));
        }
    }
    return json;
}

static void
format_delays(const struct json *delays, struct ds *ds)
{
    const struct json *bucket;
    int64_t previous = 0;
    bool any = false;

    REPORT_FOR_EACH (bucket, delays) {
        const struct json *bound = report_get(bucket, "below_us");
        int64_t n = report_integer(bucket, "packets");
        bool last = bound->type == JSON_NULL;

        previous = last ? previous : json_integer(bound);
        if (n) {
            ds_put_format(ds, "%s      %s %7"PRId64" us: %"PRId64"\n",
                          any ? "" : "      delay:\n", last ? "  >=" : "  < ",
                          previous, n);
            any = true;
        }
    }
}

static void
format_queue(const struct json *queue, struct ds *ds)
{
    ds_put_cstr(ds, "    ");
    report_format_name(json_string(report_get(queue, "port")), ds);
    ds_put_format(ds, " queue %"PRId64": depth %"PRId64", peak %"PRId64", "
                  "bursts absorbed %"PRId64,
                  report_integer(queue, "queue"),
                  report_integer(queue, "depth"),
                  report_integer(queue, "peak"),
                  report_integer(queue, "bursts"));
    if (report_get(queue, "enabled")) {
        ds_put_format(
            ds, ", control frames %"PRId64"%s%s%s",
            report_integer(queue, "control"),
            json_boolean(report_get(queue, "enabled")) ? "" : ", exempt",
            json_boolean(report_get(queue, "overloaded")) ? ", overloaded"
                                                          : "",
            json_boolean(report_get(queue, "protected")) ? ", protected" : "");
    }
    ds_put_char(ds, '\n');
    report_format_counts(report_get(queue, "drops"), "      drops:", ds);
    format_delays(report_get(queue, "delays"), ds);
}

static void
format_budget(const struct json *pmd, const char *name, struct ds *ds)
{
    const struct json *budget = report_get(pmd, name);
    const struct json *queue;

    if (!report_integer(budget, "size")) {
        ds_put_format(ds, "  %s backlog: off\n", name);
        return;
    }
    ds_put_format(ds, "  %s backlog: size %"PRId64" (%"PRId64" kB), "
                  "depth %"PRId64", peak %"PRId64", drops %"PRId64"\n",
                  name, report_integer(budget, "size"),
                  report_integer(budget, "memory_bytes") / 1024,
                  report_integer(budget, "depth"),
                  report_integer(budget, "peak"),
                  report_integer(budget, "drops"));
    REPORT_FOR_EACH (queue, report_get(budget, "queues")) {
        format_queue(queue, ds);
    }
}

void
backlog_report_format(const struct json *report, struct ds *ds)
{
    const struct json *pmd;

    REPORT_FOR_EACH (pmd, report_get(report, "pmds")) {
        report_pmd_format(pmd, ds);
        format_budget(pmd, "rx", ds);
        format_budget(pmd, "tx", ds);
    }
}
