/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Keeps PMDs on the CPUs that cpus/place.c chooses, and the daemon's
 * other threads off them.
 *
 * The kernel does not say when a cpuset changes, and may reset every thread's
 * affinity when one does.  So the main thread looks once a second.  It sets
 * affinities by thread id, which needs nothing from the threads themselves. */

#include <config.h>
#include "vswitchd/placement.h"

#include <dirent.h>
#include <errno.h>
#include <rte_ethdev.h>
#include <stdlib.h>

#include "coverage.h"
#include "cpus/sysfs.h"
#include "dpif-netdev-spillway.h"
#include "dpif-netdev.h"
#include "netdev-dpdk-rxqs.h"
#include "openvswitch/poll-loop.h"
#include "openvswitch/vlog.h"
#include "ovs/datapath.h"
#include "ovs/nic-hooks.h"
#include "timeval.h"

VLOG_DEFINE_THIS_MODULE(spillway_placement);

COVERAGE_DEFINE(pmd_pin_failed);
COVERAGE_DEFINE(pmd_pin_repaired);

#define INTERVAL_MS 1000

static struct vlog_rate_limit rl = VLOG_RATE_LIMIT_INIT(10, 20);

static struct placement placement;
static long long int next_look;

/* The daemon's affinity at its start, and whether that was narrower than the
 * kernel would have made it, as under taskset. */
static cpu_set_t given;
static bool confined;

/* Where other threads were last put, or empty. */
static cpu_set_t others;

/* The CPUs that Open vSwitch counted before any thread was moved, or 0. */
static int n_cpus_at_first;

/* With --dummy-numa the CPUs do not exist, and no thread is pinned. */
static bool real_cpus;

/* Call this after ovs_numa_init(), and before DPDK pins the main thread. */
void
placement_init(void)
{
    struct ovs_numa_dump *dump = ovs_numa_thread_getaffinity_dump();
    cpu_set_t withheld;

    real_cpus = dump && !sched_getaffinity(0, sizeof given, &given);
    ovs_numa_dump_destroy(dump);

    sysfs_set_root(getenv("SPILLWAY_SYSROOT"));
    cpu_topology_read(&placement.topology);
    cpus_read_cpuset(&placement.cpuset);

    withheld = placement.cpuset;
    cpus_subtract(&withheld, &placement.topology.isolated);
    cpus_subtract(&withheld, &given);
    confined = real_cpus && CPU_COUNT(&withheld);
}

static void
place_again(void)
{
    spillway_pmds_place_again();
    next_look = LLONG_MIN;
    poll_immediate_wake();
}

static void
narrow(cpu_set_t *set, const cpu_set_t *limit)
{
    cpu_set_t both;

    CPU_AND(&both, set, limit);
    if (CPU_COUNT(&both)) {
        *set = both;
    }
}

static void
log_cpuset_change(const cpu_set_t *new)
{
    char *before = cpus_to_list(&placement.cpuset);
    char *after = cpus_to_list(new);

    VLOG_WARN_RL(&rl, "The cpuset has changed from CPUs %s to %s; placing "
                 "PMDs again.", before, after);
    free(before);
    free(after);
}

/* Brings the set of allowed CPUs up to date. */
const struct placement *
placement_refresh(void)
{
    cpu_set_t *allowed = &placement.demand.allowed;
    cpu_set_t cpuset, usable;

    cpus_read_cpuset(&cpuset);
    if (!CPU_EQUAL(&cpuset, &placement.cpuset)) {
        if (placement.mode == PLACEMENT_AUTO) {
            log_cpuset_change(&cpuset);
            place_again();
        }
        placement.cpuset = cpuset;
        CPU_ZERO(&placement.refused);
        cpu_topology_read(&placement.topology);
    }

    /* Open vSwitch knows only the CPUs that were online at its start. */
    CPU_ZERO(allowed);
    CPUS_FOR_EACH (cpu, &cpuset) {
        if (ovs_numa_get_numa_id(cpu) != OVS_NUMA_UNSPEC) {
            CPU_SET(cpu, allowed);
        }
    }
    if (confined) {
        narrow(allowed, &given);
    }
    usable = *allowed;
    cpus_subtract(&usable, &placement.refused);
    narrow(allowed, &usable);
    return &placement;
}

const struct placement *
placement_get(void)
{
    return &placement;
}

void
placement_configure(unsigned int n_pmds, const char *pmd_cpu_mask)
{
    enum placement_mode mode = (pmd_cpu_mask && *pmd_cpu_mask ? PLACEMENT_MASK
                                : n_pmds ? PLACEMENT_AUTO
                                : PLACEMENT_DEFAULT);

    if (mode == placement.mode && n_pmds == placement.demand.n_pmds) {
        return;
    }
    if (mode == PLACEMENT_MASK && n_pmds) {
        VLOG_INFO("pmd-cpu-mask is set, so pmd-cpu-auto has no effect.");
    }
    placement_refresh();
    if (mode == PLACEMENT_AUTO || placement.mode == PLACEMENT_AUTO) {
        CPU_ZERO(&placement.refused);
        place_again();
    }
    placement.mode = mode;
    placement.demand.n_pmds = n_pmds;
}

/* Choosing, as a datapath is reconfigured. */

/* Returns true if a PMD of 'dp' predates a change that bears on placement. */
bool
spillway_placement_is_outdated(const struct dp_netdev *dp)
{
    const struct spillway_pmd *s;

    LIST_FOR_EACH (s, node, spillway_pmds()) {
        if (s->pmd->dp == dp && !spillway_pmd_is_placed(s)) {
            return true;
        }
    }
    return false;
}

/* The caller must go on to pass each port to spillway_placement_add_port(). */
void
spillway_placement_begin(void)
{
    memset(placement.demand.n_nics, 0, sizeof placement.demand.n_nics);
}

/* A vhost port does not count as a NIC.  Its node follows its guest, and PMDs
 * should not move whenever one starts. */
void
spillway_placement_add_port(const struct netdev *netdev)
{
    struct netdev_dpdk_info info;
    int node = -1;

    if (!netdev_dpdk_get_info(netdev, &info)) {
        node = netdev_is_pmd(netdev) ? netdev_get_numa_id(netdev) : -1;
    } else if (info.devargs) {
        /* The netdev itself does not know until it has been configured. */
        node = MAX(rte_eth_dev_socket_id(info.port_id), 0);
    }
    if (node >= 0 && node < MAX_NUMA_NODES) {
        placement.demand.n_nics[node]++;
    }
}

/* Returns the CPUs that should have PMDs, or null to leave that to stock. */
struct ovs_numa_dump *
spillway_placement_choose(void)
{
    static cpu_set_t last;
    static unsigned int last_n_pmds;

    unsigned int n_pmds = placement.demand.n_pmds;
    struct ovs_numa_dump *dump;
    cpu_set_t pmds;
    char *text;

    if (placement.mode != PLACEMENT_AUTO) {
        return NULL;
    }
    placement_refresh();
    cpus_place_pmds(&placement.topology, &placement.demand, &pmds);
    next_look = LLONG_MIN;

    if (!CPU_EQUAL(&pmds, &last) || n_pmds != last_n_pmds) {
        text = cpus_to_list(&pmds);
        if (CPU_COUNT(&pmds) < n_pmds) {
            VLOG_WARN("other_config:pmd-cpu-auto=%u, but only %d CPUs are "
                      "allowed; placing PMDs on all of them (%s).",
                      n_pmds, CPU_COUNT(&pmds), text);
        } else {
            VLOG_INFO("Placing PMDs on CPUs %s.", text);
        }
        free(text);
        last = pmds;
        last_n_pmds = n_pmds;
    }
    if (!CPU_COUNT(&pmds)) {
        return NULL;
    }

    text = cpus_to_mask(&pmds);
    dump = ovs_numa_dump_cores_with_cmask(text);
    free(text);
    return dump;
}

/* Call this once the PMDs have been started and stopped. */
void
spillway_placement_end(void)
{
    unsigned int n_pmds[MAX_NUMA_NODES] = { 0 };
    const struct spillway_pmd *s;

    LIST_FOR_EACH (s, node, spillway_pmds()) {
        if (placement.mode == PLACEMENT_AUTO
            && s->pmd->core_id != NON_PMD_CORE_ID
            && ovs_numa_numa_id_is_valid(s->pmd->numa_id)) {
            n_pmds[s->pmd->numa_id]++;
        }
    }
    auto_rxqs_set_pmds(n_pmds);
}

/* Pinning. */

/* Takes the place of count_cpu_cores() in choosing the number of upcall
 * threads.  That counts the main thread's CPUs, and a change in the number of
 * threads purges every megaflow. */
int
spillway_count_cpus(void)
{
    return n_cpus_at_first ? n_cpus_at_first : count_cpu_cores();
}

/* Returns 0 until the PMD has made its own attempt to pin itself. */
static pid_t
pmd_tid(const struct spillway_pmd *s)
{
    int tid;

    atomic_read(CONST_CAST(atomic_int *, &s->tid), &tid);
    return tid;
}

/* Stores the CPUs that a PMD can run on.  Returns false if that is unknown. */
bool
placement_get_affinity(const struct spillway_pmd *s, cpu_set_t *set)
{
    pid_t tid = pmd_tid(s);

    return real_cpus && tid && !sched_getaffinity(tid, sizeof *set, set);
}

static void
pin(const struct spillway_pmd *s)
{
    unsigned int cpu = s->pmd->core_id;
    cpu_set_t wanted, actual;

    CPU_ZERO(&wanted);
    CPU_SET(cpu, &wanted);
    if (!placement_get_affinity(s, &actual) || CPU_EQUAL(&actual, &wanted)) {
        return;
    }

    if (!sched_setaffinity(pmd_tid(s), sizeof wanted, &wanted)) {
        VLOG_WARN_RL(&rl, "The PMD for CPU %u had lost its pin, and is pinned "
                     "again.", cpu);
        COVERAGE_INC(pmd_pin_repaired);
        placement.n_repairs++;
    } else if (!CPU_ISSET(cpu, &placement.refused)) {
        VLOG_WARN("Cannot pin a PMD to CPU %u (%s); placing PMDs without it.",
                  cpu, ovs_strerror(errno));
        COVERAGE_INC(pmd_pin_failed);
        placement.n_repairs++;
        CPU_SET(cpu, &placement.refused);
        place_again();
    }
}

static bool
is_pmd(pid_t tid)
{
    const struct spillway_pmd *s;

    LIST_FOR_EACH (s, node, spillway_pmds()) {
        if (pmd_tid(s) == tid) {
            return true;
        }
    }
    return false;
}

/* Moves to 'target' each thread that is where we last put it, or that could
 * run on a CPU in 'pmds'.  One that somebody has pinned elsewhere stays. */
static void
move_others(const cpu_set_t *pmds, const cpu_set_t *target)
{
    static const char tasks[] = "/proc/self/task";
    DIR *dir = opendir(tasks);
    const struct dirent *entry;

    while (dir && (entry = readdir(dir))) {
        cpu_set_t actual, overlap;
        int tid;

        if (!str_to_int(entry->d_name, 10, &tid) || is_pmd(tid)
            || sched_getaffinity(tid, sizeof actual, &actual)) {
            continue;
        }
        CPU_AND(&overlap, &actual, pmds);
        if ((CPU_COUNT(&overlap) || CPU_EQUAL(&actual, &others))
            && !CPU_EQUAL(&actual, target)) {
            /* This fails if the thread has just ended, or the cpuset has just
             * changed, which the next look deals with. */
            sched_setaffinity(tid, sizeof *target, target);
        }
    }
    if (dir) {
        closedir(dir);
    }
}

/* Stores the CPUs of the running PMDs.  Returns false if one is so new that it
 * could be taken for another thread. */
static bool
collect_pmds(cpu_set_t *pmds)
{
    const struct spillway_pmd *s;

    CPU_ZERO(pmds);
    LIST_FOR_EACH (s, node, spillway_pmds()) {
        if (s->pmd->core_id != NON_PMD_CORE_ID) {
            if (!pmd_tid(s)) {
                return false;
            }
            CPU_SET(s->pmd->core_id, pmds);
        }
    }
    return true;
}

/* Returns false to be called again soon. */
static bool
look(void)
{
    const struct spillway_pmd *s;
    cpu_set_t pmds, target;

    placement_refresh();
    if (!real_cpus) {
        return true;
    }
    LIST_FOR_EACH (s, node, spillway_pmds()) {
        if (!spillway_pmd_is_placed(s)) {
            return false;
        }
    }
    if (!collect_pmds(&pmds)) {
        return false;
    }

    if (placement.mode != PLACEMENT_AUTO) {
        CPU_ZERO(&pmds);
        target = placement.cpuset;
        narrow(&target, &given);
        move_others(&pmds, &target);
        CPU_ZERO(&others);
        return true;
    }

    LIST_FOR_EACH (s, node, spillway_pmds()) {
        pin(s);
    }
    cpus_place_others(&placement.topology, &placement.demand.allowed, &pmds,
                      &target);
    n_cpus_at_first = spillway_count_cpus();
    move_others(&pmds, &target);
    others = target;
    return true;
}

/* Also arranges to be woken for its next run. */
void
placement_run(void)
{
    if (placement.mode == PLACEMENT_AUTO || CPU_COUNT(&others)) {
        if (time_msec() >= next_look) {
            next_look = time_msec() + (look() ? INTERVAL_MS : 10);
        }
        poll_timer_wait_until(next_look);
    }
}
