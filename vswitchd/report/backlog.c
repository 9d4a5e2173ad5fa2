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
    put_integer(json, "depth", spillway_gauge_level(depth));
    put_integer(json, "peak", spillway_gauge_peak(depth));
}

static struct json *
queue_report(const struct backlog_queue *queue)
{
    struct json *json = json_object_create();
    struct json *drops, *delays;

    json_object_put_string(json, "port", netdev_get_name(queue->netdev));
    put_integer(json, "queue", queue->queue_id);
    put_depth(json, &queue->depth);
    put_integer(json, "bursts", spillway_counter_read(&queue->bursts));

    drops = add_object(json, "drops");
    for (size_t i = 0; i < BACKLOG_N_DROPS; i++) {
        put_integer(drops, backlog_drop_name(i),
                    spillway_counter_read(&queue->drops[i]));
    }

    delays = add_array(json, "delays");
    for (size_t i = 0; i < BACKLOG_N_DELAYS; i++) {
        struct json *bucket = json_object_create();

        json_object_put(bucket, "below_us",
                        i < BACKLOG_N_DELAYS - 1
                        ? json_integer_create(backlog_delay_bound(i))
                        : json_null_create());
        put_integer(bucket, "packets",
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
    put_integer(json, "control", spillway_counter_read(&rxq->n_control));
    return json;
}

/* Adds a budget to 'pmd' as 'name'.  Returns its empty array of queues. */
static struct json *
add_budget(struct json *pmd, const char *name,
           const struct backlog_budget *budget,
           const struct backlog_settings *settings)
{
    struct json *json = add_object(pmd, name);
    const struct backlog_pool *pool = settings->pool;

    put_integer(json, "asked", settings->size);
    put_integer(json, "size", backlog_size(pool, settings->size));
    json_object_put(json, "memory_numa",
                    pool ? json_integer_create(backlog_pool_numa(pool))
                         : json_null_create());
    put_integer(json, "memory_bytes",
                pool ? backlog_pool_n_chunks(pool) * BACKLOG_CHUNK_SIZE : 0);
    put_depth(json, &budget->depth);
    put_integer(json, "drops", spillway_counter_read(&budget->drops));
    return add_array(json, "queues");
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
    struct json *pmds = add_array(json, "pmds");
    struct json *removed = add_object(json, "removed_port_drops");
    struct spillway_pmd *s;

    put_integer(removed, "rx", backlog_n_orphans(false));
    put_integer(removed, "tx", backlog_n_orphans(true));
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

    FOR_EACH_ELEMENT (bucket, delays) {
        const struct json *bound = member(bucket, "below_us");
        int64_t n = member_integer(bucket, "packets");
        bool last = has_type(bound, JSON_NULL);

        previous = last ? previous : as_integer(bound);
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
    report_format_name(member_string(queue, "port"), ds);
    ds_put_format(ds, " queue %"PRId64": depth %"PRId64", peak %"PRId64", "
                  "bursts absorbed %"PRId64,
                  member_integer(queue, "queue"),
                  member_integer(queue, "depth"),
                  member_integer(queue, "peak"),
                  member_integer(queue, "bursts"));
    if (member(queue, "enabled")) {
        ds_put_format(
            ds, ", control frames %"PRId64"%s%s%s",
            member_integer(queue, "control"),
            member_is(queue, "enabled", JSON_TRUE) ? "" : ", exempt",
            member_is(queue, "overloaded", JSON_TRUE) ? ", overloaded" : "",
            member_is(queue, "protected", JSON_TRUE) ? ", protected" : "");
    }
    ds_put_char(ds, '\n');
    report_format_counts(member(queue, "drops"), "      drops:", ds);
    format_delays(member(queue, "delays"), ds);
}

static void
format_budget(const struct json *pmd, const char *name, struct ds *ds)
{
    const struct json *budget = member(pmd, name);
    const struct json *queue;

    if (!member_integer(budget, "asked")) {
        ds_put_format(ds, "  %s backlog: off\n", name);
        return;
    }
    ds_put_format(ds, "  %s backlog: size %"PRId64" (%"PRId64" kB), "
                  "depth %"PRId64", peak %"PRId64", drops %"PRId64"\n",
                  name, member_integer(budget, "size"),
                  member_integer(budget, "memory_bytes") / 1024,
                  member_integer(budget, "depth"),
                  member_integer(budget, "peak"),
                  member_integer(budget, "drops"));
    if (member_integer(budget, "size") < member_integer(budget, "asked")) {
        ds_put_format(ds, "    cut down from %"PRId64" for lack of memory\n",
                      member_integer(budget, "asked"));
    }
    FOR_EACH_ELEMENT (queue, member(budget, "queues")) {
        format_queue(queue, ds);
    }
}

void
backlog_report_format(const struct json *report, struct ds *ds)
{
    const struct json *pmd;

    FOR_EACH_ELEMENT (pmd, member(report, "pmds")) {
        report_pmd_format(pmd, ds);
        format_budget(pmd, "rx", ds);
        format_budget(pmd, "tx", ds);
    }
    report_format_counts(member(report, "removed_port_drops"),
                         "dropped with their ports:", ds);
}
