/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* spillway/ecmp-show. */

#include <config.h>
#include "vswitchd/report/report.h"

#include "dpif-netdev-spillway-stats.h"
#include "dpif-netdev-spillway.h"
#include "openvswitch/dynamic-string.h"
#include "vswitchd/settings.h"

static struct json *
pmd_report(struct fastpath *fp, size_t max_chains)
{
    const struct fastpath_stats *stats = &fp->stats;
    uint64_t n_timed = spillway_counter_read(&stats->timed_packets);
    double cycles = spillway_counter_read(&stats->timed_cycles);
    struct json *json = report_pmd_create(fp->pmd);

    report_put_counters(json, fastpath_counters(), stats);
    report_put_counters(json, upcall_queue_counters(), fp->upcalls);
    cycles = n_timed ? cycles / n_timed : 0;
    json_object_put(json, "cycles_per_packet", json_real_create(cycles));
    put_number(json, "ns_per_packet", report_seconds(cycles) * 1e9);
    fastpath_report_chains(fp, max_chains, json);
    return json;
}

struct json *
fastpath_report(size_t max_chains)
{
    struct json *json = json_object_create();
    struct json *pmds = add_array(json, "pmds");
    struct spillway_pmd *s;

    json_object_put_string(json, "mode", spillway_config_fastpath_mode());
    LIST_FOR_EACH (s, node, spillway_pmds()) {
        json_array_add(pmds, pmd_report(&s->fp, max_chains));
    }
    next_hops_report(json);
    return json;
}

static void
format_paths(const struct json *paths, struct ds *ds)
{
    const struct json *path;

    FOR_EACH_ELEMENT (path, paths) {
        ds_put_format(ds, "    %s", member_string(path, "action"));
        report_format_text(path, "port", " ", "", ds);
        report_format_text(path, "pcie_domain", " (PCIe domain ", ")", ds);
        report_format_text(path, "next_hop", " via ", "", ds);
        ds_put_format(ds, ": %"PRId64" packets (%.1f%%), "
                      "%"PRId64" bytes (%.1f%%)\n",
                      member_integer(path, "packets"),
                      100 * member_number(path, "packet_share"),
                      member_integer(path, "bytes"),
                      100 * member_number(path, "byte_share"));
    }
}

static void
format_pmd(const struct json *pmd, struct ds *ds)
{
    const struct json *chains = member(pmd, "chains");
    int64_t n_chains = member_integer(pmd, "n_chains");
    int64_t n_shown = n_elements(chains);
    const struct counter_decl *decl, *upcall;
    const struct json *chain;

    report_pmd_format(pmd, ds);
    ds_put_format(ds, "  hits %"PRId64", misses %"PRId64", "
                  "%.1f cycles per packet, or %.1f ns\n",
                  member_integer(pmd, "hits"), member_integer(pmd, "misses"),
                  member_number(pmd, "cycles_per_packet"),
                  member_number(pmd, "ns_per_packet"));
    COUNTER_FOR_EACH (decl, fastpath_counters()) {
        report_format_counter(pmd, decl, 2, ds);

        /* What became of the misses follows their reasons. */
        if (decl->offset == offsetof(struct fastpath_stats, backoffs)) {
            COUNTER_FOR_EACH (upcall, upcall_queue_counters()) {
                report_format_counter(pmd, upcall, 2, ds);
            }
        }
    }
    ds_put_format(ds, "  chains %"PRId64", megaflows %"PRId64", "
                  "memory %"PRId64" kB\n", n_chains,
                  member_integer(pmd, "n_megaflows"),
                  member_integer(pmd, "memory_bytes") / 1024);

    if (n_chains > 1) {
        ds_put_cstr(ds, "  all chains:\n");
        format_paths(member(pmd, "paths"), ds);
    }
    FOR_EACH_ELEMENT (chain, chains) {
        ds_put_cstr(ds, "  from ");
        report_format_name(member_string(chain, "port"), ds);
        ds_put_format(ds, ", %s: %"PRId64" packets\n",
                      member_string(chain, "match"),
                      member_integer(chain, "packets"));
        format_paths(member(chain, "paths"), ds);
    }
    if (n_shown < n_chains) {
        ds_put_format(ds, "  %"PRId64" more chains; see --max-chains\n",
                      n_chains - n_shown);
    }
}

void
fastpath_report_format(const struct json *report, struct ds *ds)
{
    const char *mode = member_string(report, "mode");
    const struct json *pmd;

    ds_put_format(ds, "ecmp-fastpath: %s\n", mode);
    if (strcmp(mode, "off") != 0) {
        FOR_EACH_ELEMENT (pmd, member(report, "pmds")) {
            format_pmd(pmd, ds);
        }
    }
    next_hops_report_format(report, ds);
}
