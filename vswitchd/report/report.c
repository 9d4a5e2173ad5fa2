/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>
#include "vswitchd/report/report.h"

#include <rte_cycles.h>

#include "dpdk.h"
#include "dpif-netdev.h"
#include "openvswitch/dynamic-string.h"
#include "ovs/datapath.h"

/* Returns an object that identifies 'pmd'.  The main thread has nulls. */
struct json *
report_pmd_create(const struct dp_netdev_pmd_thread *pmd)
{
    struct json *json = json_object_create();

    if (pmd->core_id == NON_PMD_CORE_ID) {
        json_object_put(json, "core", json_null_create());
        json_object_put(json, "numa", json_null_create());
    } else {
        put_integer(json, "core", pmd->core_id);
        put_integer(json, "numa", pmd->numa_id);
    }
    return json;
}

/* Appends the heading that dpif-netdev/pmd-stats-show has for a PMD. */
void
report_pmd_format(const struct json *pmd, struct ds *ds)
{
    if (member_is(pmd, "core", JSON_NULL)) {
        ds_put_cstr(ds, "main thread:\n");
    } else {
        ds_put_format(ds, "pmd thread numa_id %"PRId64" core_id %"PRId64":\n",
                      member_integer(pmd, "numa"),
                      member_integer(pmd, "core"));
    }
}

/* On arm64, the cycle counter is a timer that is far slower than the CPU. */
double
report_seconds(double cycles)
{
    uint64_t hz = dpdk_available() ? rte_get_tsc_hz() : 0;

    return hz ? cycles / hz : 0;
}

/* 'text' may be null. */
void
report_put_text(struct json *json, const char *name, const char *text)
{
    json_object_put(json, name, text ? json_string_create(text)
                                     : json_null_create());
}

/* Appends a port's name, with escapes for what a terminal would act on. */
void
report_format_name(const char *name, struct ds *ds)
{
    ds_put_printable(ds, name, strlen(name));
}

/* Appends the member 'name' of 'json' likewise, unless it is empty or null. */
void
report_format_text(const struct json *json, const char *name,
                   const char *before, const char *after, struct ds *ds)
{
    if (*member_string(json, name)) {
        ds_put_cstr(ds, before);
        report_format_name(member_string(json, name), ds);
        ds_put_cstr(ds, after);
    }
}

/* Appends a line with the members of 'counts' that are not zero, if any. */
void
report_format_counts(const struct json *counts, const char *title,
                     struct ds *ds)
{
    const struct shash *object = members(counts);
    const struct shash_node **nodes = shash_sort(object);
    bool any = false;

    for (size_t i = 0; i < shash_count(object); i++) {
        int64_t n = as_integer(nodes[i]->data);

        if (n) {
            ds_put_format(ds, "%s %s %"PRId64, any ? "," : title,
                          nodes[i]->name, n);
            any = true;
        }
    }
    ds_put_cstr(ds, any ? "\n" : "");
    free(nodes);
}

/* Returns the domain of the PCI address that starts DPDK's 'device_name', as a
 * string that the caller must free, or null if there is no such address. */
char *
report_pci_domain(const char *device_name)
{
    unsigned int domain;

    return (ovs_scan(device_name, "%x:%*x:%*x.%*x", &domain)
            ? xasprintf("%04x", domain) : NULL);
}
