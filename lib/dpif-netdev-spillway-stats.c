/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Showing and clearing a PMD's statistics, in the main thread. */

#include <config.h>
#include "dpif-netdev-spillway.h"

#include "netdev-dpdk-backlog.h"
#include "openvswitch/dynamic-string.h"
#include "ovs/datapath.h"

static void
format_budget(const struct backlog_budget *budget, const char *name,
              struct ds *ds)
{
    ds_put_format(ds, "  %s depth: %"PRIu32"\n",
                  name, spillway_gauge_level(&budget->depth));
    ds_put_format(ds, "  %s peak: %"PRIu32"\n",
                  name, spillway_gauge_peak(&budget->depth));
    ds_put_format(ds, "  %s drops: %"PRIu64"\n",
                  name, spillway_counter_read(&budget->drops));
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
                      fastpath_stats_misses(stats));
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

    fastpath_stats_clear(&s->fp.stats);
    spillway_counter_clear(&s->upcalls.n_waited);
    spillway_counter_clear(&s->upcalls.n_shed);
    backlog_budget_clear_stats(&s->rx);
    backlog_budget_clear_stats(&s->tx.budget);

    ovs_mutex_lock(&s->tx.mutex);
    for (size_t i = 0; i < s->tx.budget.n_queues; i++) {
        backlog_queue_clear_stats(s->tx.budget.queues[i]);
    }
    ovs_mutex_unlock(&s->tx.mutex);

    LIST_FOR_EACH (port, node, backlog_ports()) {
        for (size_t i = 0; i < port->n_rxqs; i++) {
            struct backlog_rxq *rxq = port->rxqs[i];

            if (backlog_rxq_core(rxq) == pmd->core_id) {
                backlog_queue_clear_stats(&rxq->queue);
                spillway_counter_clear(&rxq->n_control);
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
