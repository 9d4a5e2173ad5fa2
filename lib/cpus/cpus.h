/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef CPUS_CPUS_H
#define CPUS_CPUS_H 1

/* A machine's CPUs, and which of them suit a PMD. */

#include <sched.h>
#include <stdbool.h>
#include <stddef.h>

#include "ovs-numa.h"

struct ds;

#define CPUS_FOR_EACH(CPU, SET)                         \
    for (int CPU = cpus_next(SET, -1); (CPU) >= 0;      \
         (CPU) = cpus_next(SET, CPU))

bool cpus_parse_list(const char *, cpu_set_t *);
bool cpus_parse_mask(const char *, cpu_set_t *);
char *cpus_to_list(const cpu_set_t *);
char *cpus_to_mask(const cpu_set_t *);
void cpus_subtract(cpu_set_t *, const cpu_set_t *);
int cpus_next(const cpu_set_t *, int cpu);
int cpus_first(const cpu_set_t *);
void cpus_read_cpuset(cpu_set_t *);

struct cpu_topology {
    cpu_set_t online;
    cpu_set_t isolated;
    cpu_set_t little;
    int numa[CPU_SETSIZE];
    int core[CPU_SETSIZE];      /* The first CPU of the same physical core. */
};

void cpu_topology_read(struct cpu_topology *);
int cpu_topology_sibling(const struct cpu_topology *, int cpu,
                         const cpu_set_t *);

/* What a placement depends on, beside the topology. */
struct cpu_demand {
    unsigned int n_pmds;
    cpu_set_t allowed;
    unsigned int n_nics[MAX_NUMA_NODES];
};

void cpus_place_pmds(const struct cpu_topology *, const struct cpu_demand *,
                     cpu_set_t *pmds);
void cpus_place_others(const struct cpu_topology *, const cpu_set_t *allowed,
                       const cpu_set_t *pmds, cpu_set_t *others);
void cpus_explain(const struct cpu_topology *, const struct cpu_demand *,
                  const cpu_set_t *pmds, int cpu, struct ds *);

#endif /* cpus/cpus.h */
