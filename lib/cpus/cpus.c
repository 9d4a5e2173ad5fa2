/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Sets of CPUs, and the topology. */

#include <config.h>
#include "cpus/cpus.h"

#include <stdlib.h>

#include "cpus/sysfs.h"
#include "openvswitch/dynamic-string.h"
#include "svec.h"
#include "util.h"

#define CPU_DIR "sys/devices/system/cpu"

/* Cores of one kind differ by a few percent, and kinds by a quarter or so. */
#define BIG_PERCENT 85

/* Parses a list such as "0-3,8".  Null is the empty list. */
bool
cpus_parse_list(const char *text, cpu_set_t *set)
{
    CPU_ZERO(set);
    for (int n = 0; text && text[n]; n += text[n] == ',') {
        unsigned int first, last;

        if (!ovs_scan_len(text, &n, "%u", &first)) {
            return false;
        }
        if (!ovs_scan_len(text, &n, "-%u", &last)) {
            last = first;
        }
        for (; first <= MIN(last, CPU_SETSIZE - 1); first++) {
            CPU_SET(first, set);
        }
    }
    return true;
}

/* Parses a value of pmd-cpu-mask.  Like Open vSwitch, takes a bad digit as 0,
 * but returns false if there is one. */
bool
cpus_parse_mask(const char *text, cpu_set_t *set)
{
    bool ok = true;
    size_t length;

    text += text[0] == '0' && (text[1] == 'x' || text[1] == 'X') ? 2 : 0;
    length = strlen(text);

    CPU_ZERO(set);
    for (size_t bit = 0; bit < MIN(4 * length, CPU_SETSIZE); bit++) {
        int digit = hexit_value(text[length - 1 - bit / 4]);

        if (digit < 0) {
            ok = false;
        } else if (digit & 1 << bit % 4) {
            CPU_SET(bit, set);
        }
    }
    return ok;
}

char *
cpus_to_list(const cpu_set_t *set)
{
    struct ds ds = DS_EMPTY_INITIALIZER;

    CPUS_FOR_EACH (cpu, set) {
        if (!cpu || !CPU_ISSET(cpu - 1, set)) {
            ds_put_format(&ds, "%s%d", ds.length ? "," : "", cpu);
        } else if (!CPU_ISSET(cpu + 1, set)) {
            ds_put_format(&ds, "-%d", cpu);
        }
    }
    return ds_steal_cstr(&ds);
}

char *
cpus_to_mask(const cpu_set_t *set)
{
    struct ds ds = DS_EMPTY_INITIALIZER;

    ds_put_cstr(&ds, "0x");
    for (int cpu = CPU_SETSIZE - 4; cpu >= 0; cpu -= 4) {
        unsigned int digit = 0;

        for (int i = 0; i < 4; i++) {
            digit |= CPU_ISSET(cpu + i, set) ? 1u << i : 0;
        }
        if (digit || ds.length > 2 || !cpu) {
            ds_put_format(&ds, "%x", digit);
        }
    }
    return ds_steal_cstr(&ds);
}

void
cpus_subtract(cpu_set_t *set, const cpu_set_t *other)
{
    cpu_set_t both;

    CPU_AND(&both, set, other);
    CPU_XOR(set, set, &both);
}

/* Returns the first CPU in 'set' after 'cpu', or -1. */
int
cpus_next(const cpu_set_t *set, int cpu)
{
    while (++cpu < CPU_SETSIZE) {
        if (CPU_ISSET(cpu, set)) {
            return cpu;
        }
    }
    return -1;
}

int
cpus_first(const cpu_set_t *set)
{
    return cpus_next(set, -1);
}

/* Frees 'text'. */
static void
take_list(char *text, cpu_set_t *set)
{
    cpus_parse_list(text, set);
    free(text);
}

/* Stores the online CPUs that this process's control group allows. */
void
cpus_read_cpuset(cpu_set_t *set)
{
    cpu_set_t group;

    take_list(sysfs_text(CPU_DIR "/online"), set);
    take_list(sysfs_cgroup_text("cpuset", "cpuset.effective_cpus",
                                "cpuset.cpus.effective"), &group);
    if (CPU_COUNT(&group)) {
        CPU_AND(set, set, &group);
    }
}

static void
read_numa_nodes(struct cpu_topology *t)
{
    struct svec names;
    const char *name;
    size_t i;

    sysfs_list(&names, "sys/devices/system/node");
    SVEC_FOR_EACH (i, name, &names) {
        unsigned int node;
        cpu_set_t cpus;

        if (ovs_scan(name, "node%u", &node) && node < MAX_NUMA_NODES) {
            take_list(sysfs_text("sys/devices/system/node/%s/cpulist", name),
                      &cpus);
            CPUS_FOR_EACH (cpu, &cpus) {
                t->numa[cpu] = node;
            }
        }
    }
    svec_destroy(&names);
}

static long long int
read_capacity(int cpu)
{
    return sysfs_number(0, CPU_DIR "/cpu%d/cpu_capacity", cpu);
}

void
cpu_topology_read(struct cpu_topology *t)
{
    long long int most = 0;

    memset(t, 0, sizeof *t);
    take_list(sysfs_text(CPU_DIR "/online"), &t->online);
    take_list(sysfs_text(CPU_DIR "/isolated"), &t->isolated);
    read_numa_nodes(t);

    /* Intel's hybrid processors need not report capacities. */
    take_list(sysfs_text("sys/devices/cpu_atom/cpus"), &t->little);
    CPUS_FOR_EACH (cpu, &t->online) {
        long long int capacity = read_capacity(cpu);

        most = MAX(most, capacity);
    }

    CPUS_FOR_EACH (cpu, &t->online) {
        cpu_set_t threads;

        if (100 * read_capacity(cpu) < BIG_PERCENT * most) {
            CPU_SET(cpu, &t->little);
        }
        take_list(sysfs_text(CPU_DIR "/cpu%d/topology/thread_siblings_list",
                             cpu), &threads);
        CPU_SET(cpu, &threads);
        t->core[cpu] = cpus_first(&threads);
    }
}

/* Returns another online CPU in 'set' that is on the same physical core as
 * 'cpu', or -1. */
int
cpu_topology_sibling(const struct cpu_topology *t, int cpu,
                     const cpu_set_t *set)
{
    CPUS_FOR_EACH (other, set) {
        if (other != cpu && t->core[other] == t->core[cpu]
            && CPU_ISSET(other, &t->online) && CPU_ISSET(cpu, &t->online)) {
            return other;
        }
    }
    return -1;
}
