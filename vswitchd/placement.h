/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#ifndef VSWITCHD_PLACEMENT_H
#define VSWITCHD_PLACEMENT_H 1

/* pmd-cpu-auto.  Only the main thread may use this module. */

#include <stdint.h>

#include "cpus/cpus.h"

struct spillway_pmd;

enum placement_mode {
    PLACEMENT_DEFAULT,          /* Stock's: a PMD on each NUMA node. */
    PLACEMENT_MASK,
    PLACEMENT_AUTO,
};

struct placement {
    enum placement_mode mode;
    struct cpu_topology topology;
    struct cpu_demand demand;
    cpu_set_t cpuset;           /* The control group's. */
    cpu_set_t refused;          /* CPUs that a PMD could not be pinned to. */
    uint64_t n_repairs;
};

void placement_init(void);
void placement_configure(unsigned int n_pmds, const char *pmd_cpu_mask);
void placement_run(void);

const struct placement *placement_get(void);
const struct placement *placement_refresh(void);
bool placement_get_affinity(const struct spillway_pmd *, cpu_set_t *);

#endif /* vswitchd/placement.h */
