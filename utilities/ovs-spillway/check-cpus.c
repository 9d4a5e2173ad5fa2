/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Where the PMDs are, or would be. */

#include <config.h>
#include "check.h"

#include <stdlib.h>

#include "ovs/json-access.h"
#include "util.h"

/* The PMDs of a placement that are badly placed. */
struct flaws {
    cpu_set_t little;
    cpu_set_t siblings;
    cpu_set_t remote;
    bool crowded;               /* Other threads have no CPU of their own. */
};

static const char *
list(struct check *c, const cpu_set_t *set)
{
    return check_keep(c, cpus_to_list(set));
}

static bool
in_pod(void)
{
    return getenv("KUBERNETES_SERVICE_HOST") != NULL;
}

/* Returns true if there is any. */
static bool
find_flaws(const struct check *c, const struct cpu_demand *demand,
           const cpu_set_t *pmds, struct flaws *flaws)
{
    bool has_nics = !is_all_zeros(demand->n_nics, sizeof demand->n_nics);
    const struct cpu_topology *t = &c->topology;
    cpu_set_t rest = demand->allowed;

    memset(flaws, 0, sizeof *flaws);
    CPU_AND(&flaws->little, pmds, &t->little);
    CPUS_FOR_EACH (cpu, pmds) {
        bool is_remote = has_nics && !demand->n_nics[t->numa[cpu]];

        if (cpu_topology_sibling(t, cpu, pmds) >= 0) {
            CPU_SET(cpu, &flaws->siblings);
        }
        if (is_remote) {
            CPU_SET(cpu, &flaws->remote);
        }
    }
    cpus_subtract(&rest, pmds);
    flaws->crowded = CPU_COUNT(pmds) && !CPU_COUNT(&rest);
    return (CPU_COUNT(&flaws->little) || CPU_COUNT(&flaws->siblings)
            || CPU_COUNT(&flaws->remote) || flaws->crowded);
}

/* Returns a command that places as many PMDs as can be placed well, up to the
 * number that 'demand' has. */
static const char *
placement_fix(struct check *c, struct cpu_demand demand)
{
    const char *online = list(c, &c->topology.online);
    bool confined = !CPU_EQUAL(&demand.allowed, &c->topology.online);
    struct flaws flaws;
    cpu_set_t pmds;

    demand.n_pmds = MAX(MIN(demand.n_pmds, CPU_COUNT(&demand.allowed)), 1);
    for (;; demand.n_pmds--) {
        cpus_place_pmds(&c->topology, &demand, &pmds);
        if (!find_flaws(c, &demand, &pmds, &flaws)) {
            break;
        } else if (demand.n_pmds == 1) {
            if (!confined) {
                break;
            }
            return check_format(c, "systemctl set-property "
                                "ovs-vswitchd.service AllowedCPUs=%s", online);
        }
    }
    return check_format(c, SET_ROOT "pmd-cpu-auto=%u -- remove Open_vSwitch . "
                        "other_config pmd-cpu-mask", demand.n_pmds);
}

static void
report_flaws(struct check *c, const struct cpu_demand *demand, const char *fix)
{
    const char *lcores = smap_get(&c->setup.other_config, "dpdk-lcore-mask");
    const struct iface *iface;
    bool has_guests = false;
    struct flaws flaws;
    cpu_set_t overlap;

    SETUP_FOR_EACH_IFACE (iface, &c->setup) {
        has_guests = has_guests || iface_is_vhost(iface);
    }
    find_flaws(c, demand, &c->pmds, &flaws);

    if (CPU_COUNT(&flaws.little) && in_pod()) {
        const char *little = list(c, &c->topology.little);

        finding(c, WARNING, "pmd-little",
                check_format(c, "# In the kubelet's configuration: "
                             "reservedSystemCPUs: %s", little),
                "the pod has been given little cores, and the PMDs on CPUs %s "
                "are on them.", list(c, &flaws.little));
    } else if (CPU_COUNT(&flaws.little)) {
        finding(c, WARNING, "pmd-little", fix, "the PMDs on CPUs %s are on "
                "little cores.", list(c, &flaws.little));
    }
    if (CPU_COUNT(&flaws.siblings)) {
        finding(c, WARNING, "pmd-shared", fix, "the PMDs on CPUs %s share "
                "physical cores.", list(c, &flaws.siblings));
    }
    if (flaws.crowded) {
        finding(c, WARNING, "pmd-shared", fix, "every allowed CPU (%s) has a "
                "PMD, so the daemon's other threads interrupt them.",
                list(c, &demand->allowed));
    }
    if (CPU_COUNT(&flaws.remote)) {
        finding(c, has_guests ? NOTE : WARNING, "pmd-remote", fix, "the PMDs "
                "on CPUs %s are on a NUMA node that has no NIC in use.",
                list(c, &flaws.remote));
    }

    cpus_parse_mask(lcores ? lcores : "", &overlap);
    CPU_AND(&overlap, &overlap, &c->pmds);
    if (CPU_COUNT(&overlap)) {
        finding(c, WARNING, "pmd-shared", "ovs-vsctl remove Open_vSwitch . "
                "other_config dpdk-lcore-mask", "dpdk-lcore-mask puts other "
                "threads on the PMDs' CPUs %s, from the daemon's start.",
                list(c, &overlap));
    }
}

static void
check_nodes(struct check *c, const struct cpu_demand *demand, const char *fix)
{
    bool served[MAX_NUMA_NODES] = { false };

    CPUS_FOR_EACH (cpu, &c->pmds) {
        served[c->topology.numa[cpu]] = true;
    }
    for (int node = 0; node < MAX_NUMA_NODES; node++) {
        if (demand->n_nics[node] && !served[node] && CPU_COUNT(&c->pmds)) {
            finding(c, WARNING, "pmd-remote", fix, "NUMA node %d has a NIC "
                    "but no PMD, so it is polled from another.", node);
        }
    }
}

static void
check_pins(struct check *c, const char *fix)
{
    const struct json *pmd;

    FOR_EACH_ELEMENT (pmd, member(c->cpu_report, "pmds")) {
        if (member_is(pmd, "pinned", JSON_FALSE)) {
            finding(c, ERROR, "pmd-unpinned", fix, "the PMD for CPU %.0f is "
                    "not pinned: it runs on CPUs %s.",
                    member_number(pmd, "core"),
                    member_string(pmd, "affinity"));
        }
    }
}

static void
check_quota(struct check *c)
{
    double n = member_number(c->cpu_report, "throttled");

    if (n > 0) {
        finding(c, WARNING, "cpu-throttled",
                in_pod() ? "# Give vswitchd whole CPUs, one more than its "
                "PMDs, and the kubelet cpuManagerPolicy: static"
                : "systemctl set-property ovs-vswitchd.service CPUQuota=",
                "the daemon's control group has been stopped %.0f times for "
                "its CPU quota, and the PMDs with it.", n);
    }
}

/* Sets 'c->pmds' too. */
void
check_cpus(struct check *c)
{
    const char *mask = smap_get_def(&c->setup.other_config, "pmd-cpu-mask",
                                    "");
    struct cpu_demand demand = { .n_pmds = check_key(c, KEY_PMD_CPU_AUTO) };
    cpu_set_t cpuset, outside, live;
    unsigned int n_nodes = 0;
    const struct nic *nic;
    const char *fix;
    bool valid;

    NICS_FOR_EACH (nic, &c->nics) {
        if (nic->iface) {
            n_nodes += !demand.n_nics[nic->numa]++;
        }
    }
    cpus_read_cpuset(&cpuset);
    demand.allowed = cpuset;
    if (c->cpu_report) {
        cpus_parse_list(member_string(c->cpu_report, "cpuset"), &cpuset);
        cpus_parse_list(member_string(c->cpu_report, "allowed"),
                        &demand.allowed);
    }

    valid = cpus_parse_mask(mask, &c->pmds);
    outside = c->pmds;
    cpus_subtract(&outside, &cpuset);
    if (*mask) {
        demand.n_pmds = CPU_COUNT(&c->pmds);
        CPU_AND(&c->pmds, &c->pmds, &c->topology.online);
        demand.allowed = cpuset;
    } else {
        cpus_place_pmds(&c->topology, &demand, &c->pmds);
    }
    cpus_parse_mask(member_string(c->cpu_report, "mask"), &live);
    c->pmds = CPU_COUNT(&live) ? live : c->pmds;

    if (!*mask && !demand.n_pmds && check_uses_dpdk(c)) {
        demand.n_pmds = n_nodes;
        finding(c, NOTE, "pmd-default", placement_fix(c, demand), "neither "
                "pmd-cpu-auto nor pmd-cpu-mask is set, so each NUMA node gets "
                "one PMD, on any of its CPUs.");
    }

    demand.n_pmds = MAX(demand.n_pmds, n_nodes);
    fix = placement_fix(c, demand);
    if (*mask && (!valid || (!CPU_COUNT(&c->pmds) && !CPU_COUNT(&outside)))) {
        finding(c, ERROR, "pmd-mask", fix, "pmd-cpu-mask=%s is not a "
                "hexadecimal mask with a CPU in it.", check_word(c, mask));
    } else if (CPU_COUNT(&outside)) {
        finding(c, ERROR, "pmd-cpuset", fix, "pmd-cpu-mask has CPUs %s, but "
                "only %s are online and in the cpuset.", list(c, &outside),
                list(c, &cpuset));
    }
    report_flaws(c, &demand, fix);
    check_nodes(c, &demand, fix);
    check_pins(c, fix);
    check_quota(c);
}
