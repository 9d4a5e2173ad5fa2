/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "dpif-netdev-spillway.h"

#include <unistd.h>

#include "backlog/memory.h"
#include "dpdk.h"
#include "dpif-netdev.h"
#include "fastpath/compile/cache.h"
#include "netdev-dpdk-backlog.h"
#include "netdev-provider.h"
#include "openvswitch/dynamic-string.h"
#include "openvswitch/vlog.h"
#include "ovs-thread.h"
#include "ovs/batch.h"
#include "ovs/datapath.h"
#include "timeval.h"

VLOG_DEFINE_THIS_MODULE(dpif_netdev_spillway);

/* These take the fast path about as long as one batch takes the stock path. */
#define MAX_BATCHES_PER_TURN 8

/* How long the backlogs may delay the daemon's end. */
#define FLUSH_MS 5000

/* The least time between two drains within an upcall. */
#define UPCALL_DRAIN_NS 16000

struct upcall_drains {
    struct backlog_budget *budget;  /* Null outside a PMD's upcall. */
    uint64_t due;
};
DEFINE_STATIC_PER_THREAD_DATA(struct upcall_drains, upcall, { NULL, 0 })

static atomic_bool has_had_backlog;
static atomic_bool intake_stopped;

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

/* Ending, in any thread. */

static uint64_t
count_received_packets(void)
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

/* Lets the PMDs forward what they hold, before the daemon ends.
 *
 * This waits for the receive backlogs to be empty for some time.  That covers
 * a drain that has yet to publish its depth, and is as long as a transmit
 * backlog keeps a packet. */
void
spillway_flush(void)
{
    enum { STEP_MS = 10, N_CALM_STEPS = 6 };
    long long int deadline = time_msec() + FLUSH_MS;
    uint64_t n_held;
    bool needed;

    atomic_read_relaxed(&has_had_backlog, &needed);
    if (!needed || spillway_intake_is_stopped()) {
        return;
    }

    backlog_set_closed(true);
    VLOG_INFO("Flushing %"PRIu64" packets from the backlogs.",
              count_received_packets());
    for (int n_calm = 0; n_calm < N_CALM_STEPS;) {
        xnanosleep_no_quiesce(STEP_MS * UINT64_C(1000000));
        n_held = count_received_packets();
        n_calm = n_held ? 0 : n_calm + 1;
        if (n_held && time_msec() > deadline) {
            VLOG_WARN("Giving up on %"PRIu64" packets.", n_held);
            break;
        }
    }
}

bool
spillway_intake_is_stopped(void)
{
    bool stopped;

    atomic_read_explicit(&intake_stopped, &stopped, memory_order_acquire);
    return stopped;
}

/* In the main thread, leaves new packets in their devices, and waits for the
 * PMDs to be done with all others.  A transmit backlog has only a few turns,
 * because its consumer may have stalled. */
void
spillway_stop_intake(void)
{
    enum { MAX_TURNS = 20 };
    const struct spillway_pmd *s;
    uint64_t n_held = !ovs_list_is_empty(spillway_pmds());

    spillway_flush();
    atomic_store(&intake_stopped, true);
    for (int i = 0; n_held && i < MAX_TURNS; i++) {
        ovsrcu_synchronize();
        n_held = count_received_packets();
        LIST_FOR_EACH (s, node, spillway_pmds()) {
            n_held += spillway_gauge_level(&s->tx.budget.depth);
        }
    }
}

void
spillway_start_intake(void)
{
    backlog_set_closed(false);
    atomic_store(&intake_stopped, false);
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
}

/* Reloading. */

void
spillway_pmd_leave_loop(struct dp_netdev_pmd_thread *pmd)
{
    upcall_queue_drain(&pmd->spillway->upcalls);
}

void
spillway_pmd_unload(struct dp_netdev_pmd_thread *pmd)
{
    backlog_budget_dismiss(&pmd->spillway->rx);
    if (pmd->core_id != NON_PMD_CORE_ID) {
        backlog_tx_stop(&pmd->spillway->tx);
    }
}

struct backlog_rxq *
spillway_pmd_add_rxq(struct dp_netdev_pmd_thread *pmd,
                     struct backlog_port *port, struct netdev_rxq *rx)
{
    struct spillway_pmd *s = pmd->spillway;

    rx->backlog_port = port;
    s->rx.settings = s->next.rx;
    return backlog_attach(&s->rx, port, rx, pmd->core_id);
}

void
spillway_pmd_add_tx_port(struct dp_netdev_pmd_thread *pmd,
                         struct netdev *netdev, bool steers_by_hash)
{
    struct spillway_pmd *s = pmd->spillway;

    if (netdev_dpdk_get_info(netdev, NULL)) {
        hmapx_add(&s->tx_netdevs, netdev);
    }
    s->steers_by_hash = s->steers_by_hash || steers_by_hash;
}

void
spillway_pmd_load(struct dp_netdev_pmd_thread *pmd)
{
    struct spillway_pmd *s = pmd->spillway;

    if (pmd->core_id != NON_PMD_CORE_ID) {
        atomic_store(&s->tid, gettid());
    }
    fastpath_reload(&s->fp, s->next.fastpath_mode, s->steers_by_hash);
    backlog_tx_start(&s->tx, &s->next.tx, &s->tx_netdevs);
    hmapx_clear(&s->tx_netdevs);
    s->steers_by_hash = false;
}

/* Polling. */

/* Runs the fast path on 'batch', which came from 'rx' through 'backlog', if
 * that is nonnull.  Leaves in 'batch' what the stock path must process.
 *
 * While whole batches hit, this receives more, and returns how many packets
 * that added.  A turn of the PMD's loop has a fixed cost that is small beside
 * the stock path, but not beside this one. */
int
spillway_pmd_input(struct dp_netdev_pmd_thread *pmd, struct netdev_rxq *rx,
                   struct backlog_rxq *backlog, struct dp_packet_batch *batch,
                   odp_port_t in_port)
{
    struct fastpath *fp = &pmd->spillway->fp;
    const struct backlog_port *port = rx->backlog_port;
    int n_more = 0;

    fp->upcalls->may_shed = (!port || port->endless
                            || !backlog_port_is_patient(port));
    for (int i = 1; fp->cache && !dp_packet_batch_is_empty(batch); i++) {
        bool was_full = (spillway_batch_is_full(batch)
                         || spillway_poll_was_full(&rx->polls));

        fp->upcalls->pressed |= was_full;
        if (!fastpath_input(fp, batch, in_port) || !was_full
            || i == MAX_BATCHES_PER_TURN) {
            break;
        }

        dp_packet_batch_init(batch);
        if (backlog) {
            backlog_recv_again(backlog, batch);
        } else {
            netdev_rxq_recv(rx, batch, NULL);
        }
        n_more += dp_packet_batch_size(batch);
    }
    if (fp->exits.n) {
        fastpath_flush(fp);
    }
    return n_more;
}

/* Returns true if a port's 'output' should go before it takes 'n_more'
 * packets, rather than grow with the batches that the fast path adds. */
bool
spillway_pmd_should_send(const struct dp_netdev_pmd_thread *pmd,
                         const struct dp_packet_batch *output, size_t n_more)
{
    size_t n = dp_packet_batch_size(output);

    return n && n + n_more > NETDEV_MAX_BURST && pmd->spillway->fp.cache;
}

/* Call this as 'batch' recirculates for the 'depth'th time.  Leaves in it what
 * the stock path must process. */
void
spillway_pmd_recirculate(struct dp_netdev_pmd_thread *pmd,
                         struct dp_packet_batch *batch, uint32_t depth)
{
    fastpath_resume(&pmd->spillway->fp, batch, depth);
}

/* Call this before an upcall, with its packet and the backlog of the queue
 * that it came from, if any, and after the upcall with null pointers. */
void
spillway_pmd_upcall(struct dp_netdev_pmd_thread *pmd, struct backlog_rxq *rxq,
                    const struct dp_packet *packet)
{
    struct backlog_budget *budget = &pmd->spillway->rx;

    if (rxq) {
        backlog_note_upcall(rxq, packet);
    }
    backlog_drain_all(budget);
    *upcall_get() = (struct upcall_drains) {
        .budget = packet && budget->n_queues ? budget : NULL,
        .due = backlog_now() + UPCALL_DRAIN_NS,
    };
}

/* Call this between the steps of a translation, in any thread.  With cold
 * caches, one upcall can take a PMD longer than a receive ring lasts. */
void
spillway_upcall_progress(void)
{
    struct upcall_drains *upcall = upcall_get();
    uint64_t start, end;

    if (upcall->budget && (start = backlog_now()) >= upcall->due) {
        backlog_drain_all(upcall->budget);

        /* With many queues, leave the upcall most of the time. */
        end = backlog_now();
        upcall->due = end + MAX(UPCALL_DRAIN_NS, 2 * (end - start));
    }
}

/* Makes waiting upcalls and transmissions, and adds what is sent to '*n_sent'.
 * Returns true if 'pmd' holds any packet, and so must not sleep. */
bool
spillway_pmd_end_iteration(struct dp_netdev_pmd_thread *pmd, uint64_t *n_sent)
{
    struct spillway_pmd *s = pmd->spillway;

    if (OVS_UNLIKELY(!upcall_queue_is_empty(&s->upcalls))) {
        *n_sent += upcall_queue_take_turn(&s->upcalls);
    }
    s->upcalls.pressed = false;

    if (OVS_UNLIKELY(backlog_tx_holds(&s->tx))) {
        *n_sent += backlog_tx_retry(&s->tx);
        return true;
    }
    return (spillway_gauge_level(&s->rx.depth) != 0
            || !upcall_queue_is_empty(&s->upcalls));
}

/* Call this before 'flow' is removed or given new actions.  Clang cannot tell
 * that the cache's PMD is 'pmd'. */
void
spillway_pmd_flow_changing(struct dp_netdev_pmd_thread *pmd,
                           struct dp_netdev_flow *flow)
    OVS_REQUIRES(pmd->flow_mutex) OVS_NO_THREAD_SAFETY_ANALYSIS
{
    if (flow->fastpath_nodes != FASTPATH_NO_NODE) {
        fastpath_cache_retire(pmd->spillway->fp.cache, flow);
    }
}

/* Statistics, in the main thread. */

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
    const struct spillway_pmd *s = pmd->spillway;
    const struct fastpath_stats *stats = &s->fp.stats;

    if (config.backlog_size) {
        format_budget(&s->rx, "backlog", ds);
    }
    if (config.tx_backlog_size) {
        format_budget(&s->tx.budget, "tx backlog", ds);
    }
    if (config.fastpath_mode != FASTPATH_OFF) {
        ds_put_format(ds, "  ecmp fastpath hits: %"PRIu64"\n",
                      spillway_counter_read(&stats->hits));
        ds_put_format(ds, "  ecmp fastpath misses: %"PRIu64"\n",
                      fastpath_stats_misses(stats));
    }
    if (config.fastpath_mode == FASTPATH_VERIFY) {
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
