/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Chooses CPUs for PMDs, one at a time, each the best that is left.  The
 * result depends on nothing but the arguments, so a restart keeps it. */

#include <config.h>
#include "cpus/cpus.h"

#include "openvswitch/dynamic-string.h"
#include "util.h"

/* Reasons to avoid a CPU, the weightiest first. */
enum drawback {
    FIRST_CPU,                  /* Other threads need somewhere to run. */
    NO_NIC,                     /* On a NUMA node that has no NIC. */
    NODE_SERVED,                /* Its node has a PMD and another has none. */
    LITTLE,
    NOT_ISOLATED,
    SHARES_CORE,                /* 2 with a PMD, 1 with the first CPU. */
    NODE_LOAD,                  /* PMDs for each NIC of its node. */
    N_DRAWBACKS
};

static bool
has_nics(const struct cpu_demand *demand)
{
    return !is_all_zeros(demand->n_nics, sizeof demand->n_nics);
}

static void
rate(const struct cpu_topology *t, const struct cpu_demand *demand,
     const cpu_set_t *pmds, int cpu, unsigned int drawbacks[N_DRAWBACKS])
{
    unsigned int n_nics = demand->n_nics[t->numa[cpu]];
    int first = cpus_first(&demand->allowed);
    unsigned int n_on_node = 0;

    CPUS_FOR_EACH (pmd, pmds) {
        n_on_node += t->numa[pmd] == t->numa[cpu];
    }
    drawbacks[FIRST_CPU] = cpu == first;
    drawbacks[NO_NIC] = !n_nics;
    drawbacks[NODE_SERVED] = n_nics && n_on_node;
    drawbacks[LITTLE] = CPU_ISSET(cpu, &t->little) != 0;
    drawbacks[NOT_ISOLATED] = !CPU_ISSET(cpu, &t->isolated);
    drawbacks[SHARES_CORE] = (cpu_topology_sibling(t, cpu, pmds) >= 0 ? 2
                              : t->core[cpu] == t->core[first]);
    drawbacks[NODE_LOAD] = n_nics ? 1024 * n_on_node / n_nics : 0;
}

static bool
is_better(const unsigned int a[N_DRAWBACKS], const unsigned int b[N_DRAWBACKS])
{
    for (size_t i = 0; i < N_DRAWBACKS; i++) {
        if (a[i] != b[i]) {
            return a[i] < b[i];
        }
    }
    return false;
}

/* Stores as many CPUs in 'pmds' as 'demand' asks for, or all that it has. */
void
cpus_place_pmds(const struct cpu_topology *t, const struct cpu_demand *demand,
                cpu_set_t *pmds)
{
    cpu_set_t left = demand->allowed;

    CPU_ZERO(pmds);
    for (unsigned int i = 0; i < demand->n_pmds && CPU_COUNT(&left); i++) {
        unsigned int least[N_DRAWBACKS] = { UINT_MAX };
        int best = 0;

        CPUS_FOR_EACH (cpu, &left) {
            unsigned int drawbacks[N_DRAWBACKS];

            rate(t, demand, pmds, cpu, drawbacks);
            if (is_better(drawbacks, least)) {
                memcpy(least, drawbacks, sizeof least);
                best = cpu;
            }
        }
        CPU_SET(best, pmds);
        CPU_CLR(best, &left);
    }
}

static void
avoid(cpu_set_t *set, const cpu_set_t *unwanted)
{
    cpu_set_t rest = *set;

    cpus_subtract(&rest, unwanted);
    if (CPU_COUNT(&rest)) {
        *set = rest;
    }
}

/* Stores in 'others' the CPUs for threads that are not PMDs. */
void
cpus_place_others(const struct cpu_topology *t, const cpu_set_t *allowed,
                  const cpu_set_t *pmds, cpu_set_t *others)
{
    cpu_set_t siblings;

    CPU_ZERO(&siblings);
    CPUS_FOR_EACH (cpu, allowed) {
        if (cpu_topology_sibling(t, cpu, pmds) >= 0) {
            CPU_SET(cpu, &siblings);
        }
    }

    *others = *allowed;
    avoid(others, pmds);
    avoid(others, &t->isolated);
    avoid(others, &siblings);
}

/* Appends what speaks for and against 'cpu', which is one of 'pmds'. */
void
cpus_explain(const struct cpu_topology *t, const struct cpu_demand *demand,
             const cpu_set_t *pmds, int cpu, struct ds *ds)
{
    int sibling = cpu_topology_sibling(t, cpu, pmds);

    if (has_nics(demand)) {
        ds_put_format(ds, "%s on its NUMA node, ",
                      demand->n_nics[t->numa[cpu]] ? "a NIC" : "no NIC");
    }
    if (CPU_COUNT(&t->little)) {
        ds_put_format(ds, "%s core, ",
                      CPU_ISSET(cpu, &t->little) ? "little" : "big");
    }
    if (CPU_COUNT(&t->isolated)) {
        ds_put_format(ds, "%sisolated, ",
                      CPU_ISSET(cpu, &t->isolated) ? "" : "not ");
    }
    if (sibling >= 0) {
        ds_put_format(ds, "shares a core with the PMD on CPU %d", sibling);
    } else {
        ds_put_cstr(ds, "the only PMD on its core");
    }
    if (!CPU_ISSET(cpu, &demand->allowed)) {
        ds_put_cstr(ds, ", not an allowed CPU");
    } else if (cpu == cpus_first(&demand->allowed)) {
        ds_put_cstr(ds, ", the first allowed CPU");
    }
}
