/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* spillway/ecmp-show. */

#include <config.h>
#include "vswitchd/report/report.h"

#include "dpif-netdev-spillway.h"
#include "openvswitch/dynamic-string.h"
#include "vswitchd/settings.h"

static struct json *
reasons_report(const struct spillway_counter counters[FASTPATH_N_MISSES])
{
    struct json *json = json_object_create();

    for (size_t i = 0; i < FASTPATH_N_MISSES; i++) {
        report_put(json, fastpath_miss_name(i),
                   spillway_counter_read(&counters[i]));
    }
    return json;
}

static struct json *
pmd_report(struct fastpath *fp, size_t max_chains)
{
    const struct fastpath_stats *stats = &fp->stats;
    uint64_t n_timed = spillway_counter_read(&stats->timed_packets);
    double cycles = spillway_counter_read(&stats->timed_cycles);
    struct json *json = report_pmd_create(fp->pmd);
    struct json *actions;

    report_put(json, "hits", spillway_counter_read(&stats->hits));
    report_put(json, "misses", fastpath_stats_misses(stats));
    report_put(json, "verified", spillway_counter_read(&stats->verified));
    report_put(json, "differences",
               spillway_counter_read(&stats->differences));
    json_object_put(json, "cycles_per_packet",
                    json_real_create(n_timed ? cycles / n_timed : 0));

    json_object_put(json, "miss_reasons", reasons_report(stats->misses));
    report_put(json, "handoffs", spillway_counter_read(&stats->handoffs));
    report_put(json, "resumed", spillway_counter_read(&stats->resumed));
    json_object_put(json, "resume_miss_reasons",
                    reasons_report(stats->resume_misses));

    actions = report_add(json, "miss_actions", json_object_create());
    for (int i = 0; i < FASTPATH_N_BLOCKERS; i++) {
        uint64_t n = spillway_counter_read(&stats->blockers[i]);
        const char *name = fastpath_blocker_name(i);

        if (n) {
            n += report_get(actions, name) ? report_integer(actions, name) : 0;
            report_put(actions, name, n);
        }
    }

    fastpath_report_chains(fp, max_chains, json);
    return json;
}

struct json *
fastpath_report(size_t max_chains)
{
    struct json *json = json_object_create();
    struct json *pmds = report_add(json, "pmds", json_array_create_empty());
    struct spillway_pmd *s;

    json_object_put_string(json, "mode", spillway_config_fastpath_mode());
    LIST_FOR_EACH (s, node, spillway_pmds()) {
        json_array_add(pmds, pmd_report(&s->fp, max_chains));
    }
    return json;
}

static void
format_paths(const struct json *paths, struct ds *ds)
{
    const struct json *path;

    REPORT_FOR_EACH (path, paths) {
        const struct json *port = report_get(path, "port");
        const struct json *next_hop = report_get(path, "next_hop");
        const struct json *domain = report_get(path, "pcie_domain");

        ds_put_format(ds, "    %s", json_string(report_get(path, "action")));
        if (port->type == JSON_STRING) {
            ds_put_char(ds, ' ');
            report_format_name(json_string(port), ds);
        }
        if (domain->type == JSON_STRING) {
            ds_put_format(ds, " (PCIe domain %s)", json_string(domain));
        }
        if (next_hop->type == JSON_STRING) {
            ds_put_format(ds, " via %s", json_string(next_hop));
        }
        ds_put_format(ds, ": %"PRId64" packets (%.1f%%), "
                      "%"PRId64" bytes (%.1f%%)\n",
                      report_integer(path, "packets"),
                      100 * json_real(report_get(path, "packet_share")),
                      report_integer(path, "bytes"),
                      100 * json_real(report_get(path, "byte_share")));
    }
}

static void
format_pmd(const struct json *pmd, struct ds *ds)
{
    const struct json *chains = report_get(pmd, "chains");
    int64_t n_chains = report_integer(pmd, "n_chains");
    int64_t n_shown = json_array(chains)->n;
    const struct json *chain;

    report_pmd_format(pmd, ds);
    ds_put_format(ds, "  hits %"PRId64", misses %"PRId64", "
                  "%.1f cycles per packet\n",
                  report_integer(pmd, "hits"), report_integer(pmd, "misses"),
                  json_real(report_get(pmd, "cycles_per_packet")));
    if (report_integer(pmd, "verified")) {
        ds_put_format(ds, "  verified %"PRId64", differences %"PRId64"\n",
                      report_integer(pmd, "verified"),
                      report_integer(pmd, "differences"));
    }
    report_format_counts(report_get(pmd, "miss_reasons"),
                         "  misses by reason:", ds);
    if (report_integer(pmd, "handoffs")) {
        ds_put_format(ds, "  handed to conntrack or a tunnel %"PRId64", "
                      "resumed %"PRId64"\n", report_integer(pmd, "handoffs"),
                      report_integer(pmd, "resumed"));
        report_format_counts(report_get(pmd, "resume_miss_reasons"),
                             "  not resumed, by reason:", ds);
    }
    report_format_counts(report_get(pmd, "miss_actions"),
                         "  misses by action:", ds);
    ds_put_format(ds, "  chains %"PRId64", megaflows %"PRId64", "
                  "memory %"PRId64" kB\n", n_chains,
                  report_integer(pmd, "n_megaflows"),
                  report_integer(pmd, "memory_bytes") / 1024);

    if (n_chains > 1) {
        ds_put_cstr(ds, "  all chains:\n");
        format_paths(report_get(pmd, "paths"), ds);
    }
    REPORT_FOR_EACH (chain, chains) {
        ds_put_cstr(ds, "  from ");
        report_format_name(json_string(report_get(chain, "port")), ds);
        ds_put_format(ds, ", %s: %"PRId64" packets\n",
                      json_string(report_get(chain, "match")),
                      report_integer(chain, "packets"));
        format_paths(report_get(chain, "paths"), ds);
    }
    if (n_shown < n_chains) {
        ds_put_format(ds, "  %"PRId64" more chains; see --max-chains\n",
                      n_chains - n_shown);
    }
}

void
fastpath_report_format(const struct json *report, struct ds *ds)
{
    const char *mode = json_string(report_get(report, "mode"));
    const struct json *pmd;

    ds_put_format(ds, "ecmp-fastpath: %s\n", mode);
    if (strcmp(mode, "off") != 0) {
        REPORT_FOR_EACH (pmd, report_get(report, "pmds")) {
            format_pmd(pmd, ds);
        }
    }
}
