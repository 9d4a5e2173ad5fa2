/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Backlogs that have not got the memory that was asked for. */

#include <config.h>
#include "check.h"

#include <stdlib.h>

#include "client.h"
#include "ovs/json-access.h"

static void
check_budget(struct check *c, const struct json *pmd, const char *direction,
             const char *key)
{
    const struct json *budget = member(pmd, direction);
    double asked = member_number(budget, "asked");
    double size = member_number(budget, "size");
    double numa = member_number(pmd, "numa");

    if (size < asked) {
        finding(c, WARNING, "backlog-memory",
                check_format(c, SET_ROOT "%s=%.0f", key, size),
                "on core %.0f, the ports leave memory for %.0f of the %.0f "
                "packets of %s.  Add hugepages, or ask for less.",
                member_number(pmd, "core"), size, asked, key);
    }
    if (is_number(member(budget, "memory_numa"))
        && member_number(budget, "memory_numa") != numa) {
        finding(c, WARNING, "backlog-remote",
                check_format(c, "echo PAGES > /sys/devices/system/node/"
                             "node%.0f/hugepages/hugepages-2048kB/"
                             "nr_hugepages", numa),
                "on core %.0f, %s uses the memory of NUMA node %.0f, because "
                "DPDK has none on node %.0f.  Add hugepages, and restart.",
                member_number(pmd, "core"), key,
                member_number(budget, "memory_numa"), numa);
    }
}

void
check_backlog(struct check *c)
{
    static const char command[] = "spillway/backlog-show --json";
    struct switch_error error = { .message = NULL };
    const struct json *pmd;
    struct json *report;

    report = c->cpu_report ? switch_show(c->options, command, &error) : NULL;
    FOR_EACH_ELEMENT (pmd, member(report, "pmds")) {
        check_budget(c, pmd, "rx", "pmd-backlog-size");
        check_budget(c, pmd, "tx", "pmd-tx-backlog-size");
    }
    json_destroy(report);
    free(error.message);
}
