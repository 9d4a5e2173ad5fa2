/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The list of PMDs, and the settings and memory that each is given. */

#include <config.h>
#include "dpif-netdev-spillway.h"

#include "backlog/memory.h"
#include "dpdk.h"
#include "dpif-netdev.h"
#include "ovs-thread.h"
#include "ovs/datapath.h"

static atomic_bool has_had_backlog;

/* The main thread's alone. */
static struct spillway_pmd_config config;
static unsigned int generation;

/* The main thread changes the list with the mutex, and reads it without. */
static struct ovs_mutex all_pmds_mutex = OVS_MUTEX_INITIALIZER;
static struct ovs_list all_pmds OVS_GUARDED_BY(all_pmds_mutex)
    = OVS_LIST_INITIALIZER(&all_pmds);

struct ovs_list *
spillway_pmds(void)
{
    return &all_pmds;
}

bool
spillway_pmds_have_had_backlog(void)
{
    bool had;

    atomic_read_relaxed(&has_had_backlog, &had);
    return had;
}

/* Returns the number of packets in receive backlogs and queues of upcalls. */
uint64_t
spillway_pmds_n_received(void)
    OVS_EXCLUDED(all_pmds_mutex)
{
    const struct spillway_pmd *s;
    uint64_t n = 0;

    ovs_mutex_lock(&all_pmds_mutex);
    LIST_FOR_EACH (s, node, &all_pmds) {
        n += spillway_gauge_level(&s->rx.depth);
        n += spillway_gauge_level(&s->upcalls.depth);
    }
    ovs_mutex_unlock(&all_pmds_mutex);
    return n;
}

/* Returns that of the userspace datapath, or null.  Main thread only. */
struct conntrack *
spillway_conntrack(void)
{
    const struct spillway_pmd *s;

    LIST_FOR_EACH (s, node, spillway_pmds()) {
        return dp_netdev_pmd_conntrack(s->pmd);
    }
    return NULL;
}

/* Configuration, in the main thread. */

const struct spillway_pmd_config *
spillway_pmds_config(void)
{
    return &config;
}

/* Sets what spillway_pmd_is_outdated() compares each PMD with. */
void
spillway_pmds_configure(const struct spillway_pmd_config *new)
{
    config = *new;
}

/* Makes spillway_pmd_is_placed() false for every PMD, until its datapath has
 * been reconfigured. */
void
spillway_pmds_place_again(void)
{
    generation++;
}

bool
spillway_pmd_is_placed(const struct spillway_pmd *s)
{
    return s->generation == generation;
}

static void
give_up_pool(struct backlog_settings *settings)
{
    backlog_memory_release(settings->pool);
    settings->pool = NULL;
    settings->size = 0;
}

/* Gives 'settings' a pool for the 'size' that 'key' asks for, unless it has
 * been given one, or has been refused. */
static void
claim_pool(const struct dp_netdev_pmd_thread *pmd, const char *key,
           uint32_t size, struct backlog_settings *settings)
{
    if (size && size != settings->size) {
        atomic_store_relaxed(&has_had_backlog, true);
        backlog_clock_init();
        settings->pool = backlog_memory_claim(key, size, pmd->core_id,
                                              pmd->numa_id);
    }
    settings->size = size;
}

/* Returns the size that 'pmd' should try for if 'size' is configured. */
static uint32_t
size_for_pmd(const struct dp_netdev_pmd_thread *pmd, uint32_t size)
{
    return (size && pmd->core_id != NON_PMD_CORE_ID && dpdk_available()
            ? size : 0);
}

/* Returns true if the datapath must be reconfigured to bring 'pmd' in line
 * with the configuration. */
bool
spillway_pmd_is_outdated(const struct dp_netdev_pmd_thread *pmd)
{
    const struct spillway_pmd *s = pmd->spillway;

    return (s->next.fastpath_mode != config.fastpath_mode
            || s->next.rx.target_us != config.backlog_target_us
            || s->next.rx.size != size_for_pmd(pmd, config.backlog_size)
            || s->next.tx.size != size_for_pmd(pmd, config.tx_backlog_size));
}

/* Takes away the pools that have the wrong size, so that their memory can go
 * into new ones.  The caller must reload 'pmd', if it is marked for that,
 * before it calls spillway_pmd_end_reconfigure() or spillway_run(). */
void
spillway_pmd_begin_reconfigure(struct dp_netdev_pmd_thread *pmd)
    OVS_EXCLUDED(pmd->port_mutex)
{
    struct spillway_pmd *s = pmd->spillway;

    ovs_mutex_lock(&pmd->port_mutex);
    if (s->next.rx.pool && s->next.rx.size != config.backlog_size) {
        give_up_pool(&s->next.rx);
        pmd->need_reload = true;
    }
    if (s->next.tx.pool && s->next.tx.size != config.tx_backlog_size) {
        give_up_pool(&s->next.tx);
        pmd->need_reload = true;
    }
    ovs_mutex_unlock(&pmd->port_mutex);
}

/* Call this when a port has failed with 'error', between the two steps of a
 * reconfiguration.  If it lacked memory, takes their pools from all the PMDs
 * of 'dp', has 'reload' reload them, and returns true.  They claim new pools
 * from what the port leaves. */
bool
spillway_pmds_give_up_memory(struct dp_netdev *dp, int error,
                             void (*reload)(struct dp_netdev *))
{
    struct spillway_pmd *s;
    bool any = false;

    if (!backlog_memory_is_shortage(error)) {
        return false;
    }
    LIST_FOR_EACH (s, node, spillway_pmds()) {
        if (s->pmd->dp == dp && (s->next.rx.pool || s->next.tx.pool)) {
            ovs_mutex_lock(&s->pmd->port_mutex);
            give_up_pool(&s->next.rx);
            give_up_pool(&s->next.tx);
            ovs_mutex_unlock(&s->pmd->port_mutex);
            s->pmd->need_reload = any = true;
        }
    }
    if (any) {
        reload(dp);
        backlog_memory_collect();
    }
    return any;
}

/* Prepares the settings that 'pmd' should have.  This comes after the ports
 * are reconfigured, so that their mempools have first call on memory. */
void
spillway_pmd_end_reconfigure(struct dp_netdev_pmd_thread *pmd)
    OVS_EXCLUDED(pmd->port_mutex)
{
    uint32_t rx_size = size_for_pmd(pmd, config.backlog_size);
    uint32_t tx_size = size_for_pmd(pmd, config.tx_backlog_size);
    struct spillway_pmd *s = pmd->spillway;
    struct spillway_pmd_settings next = s->next;

    s->generation = generation;
    if (!spillway_pmd_is_outdated(pmd)) {
        return;
    }

    claim_pool(pmd, "pmd-backlog-size", rx_size, &next.rx);
    claim_pool(pmd, "pmd-tx-backlog-size", tx_size, &next.tx);
    next.rx.target_us = next.tx.target_us = config.backlog_target_us;
    next.fastpath_mode = config.fastpath_mode;

    ovs_mutex_lock(&pmd->port_mutex);
    s->next = next;
    ovs_mutex_unlock(&pmd->port_mutex);
    pmd->need_reload = true;

    /* The last PMD's claims are in, so each can have its share. */
    LIST_FOR_EACH (s, node, spillway_pmds()) {
        if (spillway_pmd_is_outdated(s->pmd)) {
            return;
        }
    }
    backlog_memory_run();
}

void
spillway_pmd_create(struct dp_netdev_pmd_thread *pmd)
{
    struct spillway_pmd *s = xzalloc_cacheline(sizeof *s);
    struct ovs_list *before;

    pmd_megaflows_create(pmd);
    upcall_queue_init(&s->upcalls, pmd);
    fastpath_init(&s->fp, pmd, &s->upcalls);
    backlog_tx_init(&s->tx);
    hmapx_init(&s->tx_netdevs);
    s->next.rx.target_us = config.backlog_target_us;
    s->next.tx.target_us = s->next.rx.target_us;
    s->pmd = pmd;
    pmd->spillway = s;

    ovs_mutex_lock(&all_pmds_mutex);
    before = all_pmds.next;
    while (before != &all_pmds
           && CONTAINER_OF(before, struct spillway_pmd,
                           node)->pmd->core_id < pmd->core_id) {
        before = before->next;
    }
    ovs_list_insert(before, &s->node);
    ovs_mutex_unlock(&all_pmds_mutex);
}

/* Call this once 'pmd' has processed its last packet. */
void
spillway_pmd_stopped(struct dp_netdev_pmd_thread *pmd)
{
    struct spillway_pmd *s = pmd->spillway;

    /* No change to a megaflow will reach it once it has left the datapath. */
    fastpath_reload(&s->fp, FASTPATH_OFF, false);

    give_up_pool(&s->next.rx);
    give_up_pool(&s->next.tx);
    ovs_mutex_lock(&all_pmds_mutex);
    ovs_list_remove(&s->node);
    ovs_mutex_unlock(&all_pmds_mutex);

    /* Once the last datapath has gone, nothing else would. */
    backlog_memory_run();
}

void
spillway_pmd_destroy(struct dp_netdev_pmd_thread *pmd)
{
    struct spillway_pmd *s = pmd->spillway;

    fastpath_uninit(&s->fp);
    upcall_queue_uninit(&s->upcalls);
    backlog_budget_uninit(&s->rx);
    backlog_tx_uninit(&s->tx);
    hmapx_destroy(&s->tx_netdevs);
    free_cacheline(s);
    pmd_megaflows_destroy(pmd);
}
