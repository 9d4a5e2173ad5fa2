/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The next hops in spillway/ecmp-show. */

#include <config.h>
#include "vswitchd/report/report.h"

#include "nexthop/action.h"
#include "nexthop/hops.h"
#include "nexthop/select.h"
#include "openvswitch/dynamic-string.h"
#include "packets.h"
#include "timeval.h"

static struct json *
text_or_null(struct ds *ds)
{
    struct json *json = (ds->length ? json_string_create(ds_cstr(ds))
                                    : json_null_create());

    ds_clear(ds);
    return json;
}

static struct json *
hop_report(const struct select_hop *hop)
{
    struct json *json = json_object_create();
    struct ds ds = DS_EMPTY_INITIALIZER;

    if (ipv6_addr_is_set(&hop->key.address)) {
        ipv6_format_mapped(&hop->key.address, &ds);
    }
    json_object_put(json, "address", text_or_null(&ds));
    if (!eth_addr_is_zero(hop->key.mac)) {
        ds_put_format(&ds, ETH_ADDR_FMT, ETH_ADDR_ARGS(hop->key.mac));
    }
    json_object_put(json, "mac", text_or_null(&ds));
    select_ports_format(&hop->key.ports, &ds);
    json_object_put(json, "port", text_or_null(&ds));
    ds_destroy(&ds);

    json_object_put_string(json, "state", select_health_name(hop->health));
    put_integer(json, "changed_at_ms", hop->since_ms);
    put_integer(json, "changed_ms_ago",
                MAX(time_wall_msec() - hop->since_ms, 0));
    return json;
}

/* Adds to 'report' the next hops, and what happens if one dies. */
void
next_hops_report(struct json *report)
{
    struct json *array = add_array(report, "next_hops");
    struct select_hop *hops;
    size_t n;

    select_links_poll();
    hops = select_hops_list(&n);
    for (size_t i = 0; i < n; i++) {
        json_array_add(array, hop_report(&hops[i]));
    }
    free(hops);

    nexthop_groups_sweep();
    put_integer(report, "n_next_hop_sets", nexthop_groups_count());
    put_integer(report, "n_group_translations", select_buckets_count());
    json_object_put(report, "reroute",
                    json_boolean_create(select_settings("netdev").reroute));
}

void
next_hops_report_format(const struct json *report, struct ds *ds)
{
    const struct json *hop;

    if (n_elements(member(report, "next_hops"))) {
        ds_put_format(ds, "next hops, with ecmp-reroute=%s:\n",
                      member_is(report, "reroute", JSON_TRUE) ? "true"
                                                              : "false");
    }
    FOR_EACH_ELEMENT (hop, member(report, "next_hops")) {
        const char *address = member_string(hop, "address");
        const char *mac = member_string(hop, "mac");

        ds_put_format(ds, "  %s%s%s%s", address,
                      *address && *mac ? " at " : "", mac,
                      *address || *mac ? " on " : "");
        report_format_name(member_string(hop, "port"), ds);
        ds_put_format(ds, ": %s for %.1f s, since ",
                      member_string(hop, "state"),
                      member_number(hop, "changed_ms_ago") / 1000);
        ds_put_strftime_msec(ds, "%Y-%m-%dT%H:%M:%S.###Z\n",
                             member_integer(hop, "changed_at_ms"), true);
    }
}
