/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* spillway/backlog-show. */

#include <config.h>
#include "vswitchd/report/report.h"

#include "dpif-netdev-spillway-stats.h"
#include "dpif-netdev-spillway.h"
#include "dpif-netdev.h"
#include "netdev-dpdk-backlog.h"
#include "openvswitch/dynamic-string.h"
#include "ovs/datapath.h"
#include "util/atomic-value.h"

static struct json *
queue_report(const struct backlog_queue *queue)
{
    struct json *json = json_object_create();

    json_object_put_string(json, "port", netdev_get_name(queue->netdev));
    put_integer(json, "queue", queue->queue_id);
    report_put_counters(json, backlog_queue_counters(), queue);
    return json;
}

static struct json *
rxq_report(struct backlog_rxq *rxq)
{
    struct json *json = queue_report(&rxq->queue);
    bool enabled = read_relaxed(&rxq->port->enabled);
    bool overloaded = read_relaxed(&rxq->overloaded);

    json_object_put(json, "enabled", json_boolean_create(enabled));
    json_object_put(json, "overloaded", json_boolean_create(overloaded));
    json_object_put(json, "protected", json_boolean_create(
                        backlog_rxq_is_protected(rxq, backlog_now())));
    report_put_counters(json, backlog_rxq_counters(), rxq);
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
    report_put_counters(json, backlog_budget_counters(), budget);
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

/* Appends to the current line the single numbers in 'list', zeros included,
 * with 'separator' before the first. */
static void
format_numbers(const struct json *json, const struct counter_decl *list,
               char separator, struct ds *ds)
{
    const struct counter_decl *decl;

    COUNTER_FOR_EACH (decl, list) {
        if (decl->text && counter_decl_is_scalar(decl)) {
            ds_put_format(ds, "%c %s %"PRId64, separator, decl->text,
                          member_integer(json, decl->name));
            separator = ',';
        }
    }
}

static void
format_queue(const struct json *queue, struct ds *ds)
{
    const struct counter_decl *decl;

    ds_put_cstr(ds, "    ");
    report_format_name(member_string(queue, "port"), ds);
    ds_put_format(ds, " queue %"PRId64, member_integer(queue, "queue"));
    format_numbers(queue, backlog_queue_counters(), ':', ds);
    if (member(queue, "enabled")) {
        format_numbers(queue, backlog_rxq_counters(), ',', ds);
    }
    ds_put_format(
        ds, "%s%s%s\n",
        member_is(queue, "enabled", JSON_FALSE) ? ", exempt" : "",
        member_is(queue, "overloaded", JSON_TRUE) ? ", overloaded" : "",
        member_is(queue, "protected", JSON_TRUE) ? ", protected" : "");
    COUNTER_FOR_EACH (decl, backlog_queue_counters()) {
        if (!counter_decl_is_scalar(decl)) {
            report_format_counter(queue, decl, 6, ds);
        }
    }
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
    ds_put_format(ds, "  %s backlog: size %"PRId64" (%"PRId64" kB)",
                  name, member_integer(budget, "size"),
                  member_integer(budget, "memory_bytes") / 1024);
    format_numbers(budget, backlog_budget_counters(), ',', ds);
    ds_put_char(ds, '\n');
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
