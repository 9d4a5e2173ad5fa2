/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* spillway/cpu-show. */

#include <config.h>
#include "vswitchd/report/report.h"

#include "cpus/sysfs.h"
#include "dpif-netdev-spillway.h"
#include "dpif-netdev.h"
#include "openvswitch/dynamic-string.h"
#include "ovs/datapath.h"
#include "vswitchd/placement.h"

static const char *const mode_names[] = {
    [PLACEMENT_DEFAULT] = "default",
    [PLACEMENT_MASK] = "pmd-cpu-mask",
    [PLACEMENT_AUTO] = "pmd-cpu-auto",
};

static void
put_list(struct json *json, const char *name, const cpu_set_t *set)
{
    json_object_put(json, name, json_string_create_nocopy(cpus_to_list(set)));
}

static struct json *
pmd_report(const struct placement *p, const struct spillway_pmd *s,
           const cpu_set_t *pmds)
{
    struct json *json = report_pmd_create(s->pmd);
    struct ds reason = DS_EMPTY_INITIALIZER;
    cpu_set_t affinity;

    cpus_explain(&p->topology, &p->demand, pmds, s->pmd->core_id, &reason);
    json_object_put(json, "reason",
                    json_string_create_nocopy(ds_steal_cstr(&reason)));

    if (placement_get_affinity(s, &affinity)) {
        put_list(json, "affinity", &affinity);
        json_object_put(json, "pinned", json_boolean_create(
                            CPU_COUNT(&affinity) == 1
                            && CPU_ISSET(s->pmd->core_id, &affinity)));
    } else {
        json_object_put(json, "affinity", json_null_create());
        json_object_put(json, "pinned", json_null_create());
    }
    return json;
}

/* Returns how often the control group has been stopped for its quota. */
static unsigned long long int
count_throttles(void)
{
    char *stat = sysfs_cgroup_text("cpu", "cpu.stat", "cpu.stat");
    const char *line = stat ? strstr(stat, "nr_throttled ") : NULL;
    unsigned long long int n = 0;

    if (line) {
        ovs_scan(line, "nr_throttled %llu", &n);
    }
    free(stat);
    return n;
}

struct json *
cpu_report(void)
{
    const struct placement *p = placement_refresh();
    struct json *json = json_object_create();
    struct json *array = add_array(json, "pmds");
    const struct spillway_pmd *s;
    cpu_set_t pmds, others;

    CPU_ZERO(&pmds);
    LIST_FOR_EACH (s, node, spillway_pmds()) {
        if (s->pmd->core_id < CPU_SETSIZE) {
            CPU_SET(s->pmd->core_id, &pmds);
        }
    }
    LIST_FOR_EACH (s, node, spillway_pmds()) {
        if (s->pmd->core_id < CPU_SETSIZE) {
            json_array_add(array, pmd_report(p, s, &pmds));
        }
    }

    CPU_ZERO(&others);
    sched_getaffinity(0, sizeof others, &others);

    json_object_put_string(json, "mode", mode_names[p->mode]);
    json_object_put(json, "mask",
                    json_string_create_nocopy(cpus_to_mask(&pmds)));
    put_list(json, "cpuset", &p->cpuset);
    put_list(json, "allowed", &p->demand.allowed);
    put_list(json, "refused", &p->refused);
    put_list(json, "other_threads", &others);
    put_integer(json, "repairs", p->n_repairs);
    put_integer(json, "throttled", count_throttles());
    return json;
}

void
cpu_report_format(const struct json *report, struct ds *ds)
{
    const struct json *pmd;

    ds_put_format(ds, "placement: %s, mask %s\n",
                  member_string(report, "mode"),
                  member_string(report, "mask"));
    ds_put_format(ds, "allowed CPUs: %s\n", member_string(report, "allowed"));
    report_format_text(report, "refused", "CPUs that refused a pin: ", "\n",
                       ds);
    ds_put_format(ds, "other threads: %s\nrepairs: %"PRId64"\n",
                  member_string(report, "other_threads"),
                  member_integer(report, "repairs"));
    if (member_integer(report, "throttled")) {
        ds_put_format(ds, "stopped for its CPU quota: %"PRId64" times\n",
                      member_integer(report, "throttled"));
    }

    FOR_EACH_ELEMENT (pmd, member(report, "pmds")) {
        report_pmd_format(pmd, ds);
        ds_put_format(ds, "  %s\n", member_string(pmd, "reason"));
        if (member_is(pmd, "pinned", JSON_FALSE)) {
            ds_put_format(ds, "  NOT PINNED: it runs on CPUs %s\n",
                          member_string(pmd, "affinity"));
        }
    }
}
