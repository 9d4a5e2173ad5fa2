/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The next hops in spillway/ecmp-show. */

#include <config.h>
#include "vswitchd/report/report.h"

#include "nexthop/action.h"
#include "nexthop/hops.h"
#include "nexthop/select.h"
#include "nexthop/watched.h"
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

/* 'cause' says why it is down, if it is. */
static void
put_state(struct json *json, enum select_health health, const char *cause,
          long long int since_ms)
{
    json_object_put_string(json, "state", select_health_name(health));
    report_put_text(json, "cause", health == SELECT_DOWN ? cause : NULL);
    put_integer(json, "changed_at_ms", since_ms);
    put_integer(json, "changed_ms_ago", MAX(time_wall_msec() - since_ms, 0));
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

    put_state(json, hop->health, "link", hop->since_ms);
    return json;
}

static void
remember(char **label, const struct json *json, const char *name)
{
    free(*label);
    *label = (*member_string(json, name) ? xstrdup(member_string(json, name))
                                         : NULL);
}

/* Brings what is known of 'watched' into 'array'.  The first 'n' there are
 * for 'hops'. */
static void
add_watched(struct json *array, const struct select_hop hops[], size_t n,
            struct watched_hop *watched)
{
    const char *cause = watched->kind == WATCHED_BFD ? "bfd" : "unresolved";
    char address[INET6_ADDRSTRLEN];
    bool is_listed = false;
    struct json *json;

    ipv6_string_mapped(address, &watched->address);
    for (size_t i = 0; (json = element(array, i)); i++) {
        if (strcmp(member_string(json, "address"), address) != 0
            || (i < n ? !eth_addr_equals(hops[i].key.router, watched->router)
                : !nullable_string_is_equal(watched->port ? watched->port : "",
                                            member_string(json, "port")))) {
            continue;
        }
        if (i < n) {
            remember(&watched->mac, json, "mac");
            remember(&watched->port, json, "port");
        }
        if (watched->is_down && !*member_string(json, "cause")) {
            put_state(json, SELECT_DOWN, cause, watched->since_ms);
        } else if (!strcmp(member_string(json, "state"), "up")
                   && watched->since_ms > member_integer(json,
                                                         "changed_at_ms")) {
            put_state(json, SELECT_UP, NULL, watched->since_ms);
        }
        is_listed = true;
    }

    if (!is_listed) {
        json = append_object(array);
        report_put_text(json, "address", address);
        report_put_text(json, "mac", watched->mac);
        report_put_text(json, "port", watched->port);
        put_state(json, watched->is_down ? SELECT_DOWN : SELECT_UP, cause,
                  watched->since_ms);
    }
}

/* Adds to 'report' the next hops, and what happens if one dies. */
void
next_hops_report(struct json *report)
{
    struct json *array = add_array(report, "next_hops");
    struct watched_hop *watched;
    struct select_hop *hops;
    size_t n;

    select_links_poll();
    hops = select_hops_list(&n);
    for (size_t i = 0; i < n; i++) {
        json_array_add(array, hop_report(&hops[i]));
    }
    HMAP_FOR_EACH (watched, node, &watched_hops) {
        add_watched(array, hops, n, watched);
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
        const char *port = member_string(hop, "port");
        const char *mac = member_string(hop, "mac");

        ds_put_format(ds, "  %s%s%s%s", address,
                      *address && *mac ? " at " : "", mac,
                      (*address || *mac) && *port ? " on " : "");
        report_format_name(port, ds);
        ds_put_format(ds, ": %s for %.1f s, since ",
                      member_string(hop, "state"),
                      member_number(hop, "changed_ms_ago") / 1000);
        ds_put_strftime_msec(ds, "%Y-%m-%dT%H:%M:%S.###Z",
                             member_integer(hop, "changed_at_ms"), true);
        report_format_text(hop, "cause", " (", ")", ds);
        ds_put_char(ds, '\n');
    }
}
