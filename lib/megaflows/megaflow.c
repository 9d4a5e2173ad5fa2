/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "megaflows/megaflow.h"

#include "id-pool.h"
#include "ovs-thread.h"

static struct ovs_mutex mutex = OVS_MUTEX_INITIALIZER;
static struct id_pool *indexes OVS_GUARDED_BY(mutex);

/* A PMD that gets the index of one that has ended takes over its uses. */
void
pmd_megaflows_create(struct dp_netdev_pmd_thread *pmd)
    OVS_EXCLUDED(mutex)
{
    pmd->megaflows = xzalloc_cacheline(sizeof *pmd->megaflows);

    ovs_mutex_lock(&mutex);
    if (!indexes) {
        indexes = id_pool_create(0, UINT16_MAX);
    }
    ovs_assert(id_pool_alloc_id(indexes, &pmd->megaflows->index));
    ovs_mutex_unlock(&mutex);
}

void
pmd_megaflows_destroy(struct dp_netdev_pmd_thread *pmd)
    OVS_EXCLUDED(mutex)
{
    ovs_mutex_lock(&mutex);
    id_pool_free_id(indexes, pmd->megaflows->index);
    ovs_mutex_unlock(&mutex);
    free_cacheline(pmd->megaflows);
}

/* Returns how many megaflows of 'pmd' count against the flow limit. */
size_t
spillway_megaflows_count(const struct dp_netdev_pmd_thread *pmd)
{
    return atomic_count_get(&pmd->megaflows->n_owned);
}

struct megaflow *
megaflow_create(struct dp_netdev_flow *flow)
{
    const struct netdev_flow_key *key = &flow->cr.flow;
    size_t key_size = offsetof(struct netdev_flow_key, mf) + key->len;
    struct megaflow *megaflow;

    megaflow = xzalloc(offsetof(struct megaflow, rule.flow) + key_size);
    megaflow->flow = flow;
    memcpy(&megaflow->rule.flow, key, key_size);
    return megaflow;
}

void
spillway_megaflow_free(struct dp_netdev_flow *flow)
{
    struct megaflow_use *use;

    if (!flow->megaflow) {
        return;
    }
    PER_PMD_FOR_EACH (use, &flow->megaflow->uses) {
        if (megaflow_use_replica(use)) {
            dp_netdev_flow_unref(megaflow_use_replica(use));
        }
        flow_stats_free(&use->stats, 1);
    }
    per_pmd_destroy(&flow->megaflow->uses);
    free(flow->megaflow);
}

/* Returns the use that 'pmd' has of 'flow'.  Only 'pmd' may call this. */
struct megaflow_use *
megaflow_use(struct dp_netdev_flow *flow,
             const struct dp_netdev_pmd_thread *pmd)
{
    struct megaflow_use *use = megaflow_find_use(flow, pmd);

    if (!use) {
        use = megaflow_use_cast(flow_stats_alloc_megaflow());
        use->flow = flow;
        per_pmd_set(&flow->megaflow->uses, pmd->megaflows->index, use);
    }
    return use;
}

static void
add_use_stats(const struct megaflow_use *use, struct dpif_flow_stats *total)
{
    flow_stats_read(&use->stats, total);
    if (megaflow_use_replica(use)) {
        dp_netdev_flow_read_stats(megaflow_use_replica(use), total);
    }
}

/* Adds to 'total' the packets of 'flow' that stock has not counted in it. */
void
spillway_megaflow_add_stats(const struct dp_netdev_flow *flow,
                            struct dpif_flow_stats *total)
{
    const struct megaflow_use *use;

    if (flow->megaflow) {
        PER_PMD_FOR_EACH (use, &flow->megaflow->uses) {
            add_use_stats(use, total);
        }
    }
}

/* Returns what 'pmd' alone has counted for 'flow'. */
struct dpif_flow_stats
megaflow_pmd_stats(const struct dp_netdev_flow *flow,
                   const struct dp_netdev_pmd_thread *pmd)
{
    const struct megaflow_use *use = megaflow_find_use(flow, pmd);
    struct dpif_flow_stats total = { .n_packets = 0 };

    if (flow->pmd_id == pmd->core_id) {
        dp_netdev_flow_read_stats(flow, &total);
    }
    if (use) {
        add_use_stats(use, &total);
    }
    return total;
}
