/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Showing and clearing a PMD's statistics, in the main thread. */

#include <config.h>
#include "dpif-netdev-spillway-stats.h"

#include "dpif-netdev-spillway.h"
#include "netdev-dpdk-backlog.h"
#include "openvswitch/dynamic-string.h"
#include "ovs/datapath.h"

COUNTER_LIST_DEFINE(fastpath_counters, struct fastpath_stats,
                    FASTPATH_COUNTERS)
COUNTER_LIST_DEFINE(upcall_queue_counters, struct upcall_queue,
                    UPCALL_QUEUE_COUNTERS)
COUNTER_LIST_DEFINE(backlog_budget_counters, struct backlog_budget,
                    BACKLOG_BUDGET_COUNTERS)
COUNTER_LIST_DEFINE(backlog_queue_counters, struct backlog_queue,
                    BACKLOG_QUEUE_COUNTERS)
COUNTER_LIST_DEFINE(backlog_rxq_counters, struct backlog_rxq,
                    BACKLOG_RXQ_COUNTERS)

static void
format_budget(const struct backlog_budget *budget, const char *name,
              struct ds *ds)
{
    const struct counter_decl *decl;

    COUNTER_FOR_EACH (decl, backlog_budget_counters()) {
        if (decl->text && counter_decl_is_scalar(decl)) {
            ds_put_format(ds, "  %s %s: %"PRIu64"\n", name, decl->text,
                          counter_decl_read(decl, budget, 0));
        }
    }
}

/* Appends the lines that dpif-netdev/pmd-stats-show has for features that are
 * on. */
void
spillway_pmd_format_stats(const struct dp_netdev_pmd_thread *pmd,
                          struct ds *ds)
{
    const struct spillway_pmd_config *config = spillway_pmds_config();
    const struct spillway_pmd *s = pmd->spillway;
    const struct fastpath_stats *stats = &s->fp.stats;

    if (config->backlog_size) {
        format_budget(&s->rx, "backlog", ds);
    }
    if (config->tx_backlog_size) {
        format_budget(&s->tx.budget, "tx backlog", ds);
    }
    if (config->fastpath_mode != FASTPATH_OFF) {
        ds_put_format(ds, "  ecmp fastpath hits: %"PRIu64"\n",
                      spillway_counter_read(&stats->hits));
        ds_put_format(ds, "  ecmp fastpath misses: %"PRIu64"\n",
                      spillway_counter_sum(stats->misses, FASTPATH_N_MISSES));
    }
    if (config->fastpath_mode == FASTPATH_VERIFY) {
        ds_put_format(ds, "  ecmp fastpath verified: %"PRIu64"\n",
                      spillway_counter_read(&stats->verified));
        ds_put_format(ds, "  ecmp fastpath differences: %"PRIu64"\n",
                      spillway_counter_read(&stats->differences));
    }
}

void
spillway_pmd_clear_stats(struct dp_netdev_pmd_thread *pmd)
{
    struct spillway_pmd *s = pmd->spillway;
    struct backlog_port *port;

    counter_list_clear(fastpath_counters(), &s->fp.stats);
    counter_list_clear(upcall_queue_counters(), &s->upcalls);
    counter_list_clear(backlog_budget_counters(), &s->rx);
    counter_list_clear(backlog_budget_counters(), &s->tx.budget);

    ovs_mutex_lock(&s->tx.mutex);
    for (size_t i = 0; i < s->tx.budget.n_queues; i++) {
        counter_list_clear(backlog_queue_counters(), s->tx.budget.queues[i]);
    }
    ovs_mutex_unlock(&s->tx.mutex);

    LIST_FOR_EACH (port, node, backlog_ports()) {
        for (size_t i = 0; i < port->n_rxqs; i++) {
            struct backlog_rxq *rxq = port->rxqs[i];

            if (backlog_rxq_core(rxq) == pmd->core_id) {
                counter_list_clear(backlog_queue_counters(), &rxq->queue);
                counter_list_clear(backlog_rxq_counters(), rxq);
            }
        }
    }
}

/* Returns the number of megaflow hits that the fast path has stood in for. */
uint64_t
spillway_pmd_n_lookups(const struct dp_netdev_pmd_thread *pmd)
{
    return spillway_counter_read(&pmd->spillway->fp.stats.passes);
}
