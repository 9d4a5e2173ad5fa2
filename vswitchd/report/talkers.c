/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* spillway/talkers-show, which is behind "ovs-spillway talkers". */

#include <config.h>
#include "vswitchd/report/report.h"

#include "conntrack/datapath.h"
#include "conntrack/talkers.h"
#include "openvswitch/dynamic-string.h"
#include "simap.h"
#include "state/snapshot.h"
#include "timeval.h"
#include "trace/frame.h"
#include "unixctl.h"

#define N_ZONES (UINT16_MAX + 1)

struct zones {
    struct simap numbers;
    const char *owners[N_ZONES];
    uint16_t firsts[N_ZONES];
};

/* ovn-controller gives a router the zones NAME_dnat and NAME_snat, and a port
 * one that has its name.  Returns the length of NAME, or 0 for a port. */
static size_t
router_length(const char *owner)
{
    return (string_ends_with(owner, "_dnat")
            || string_ends_with(owner, "_snat")
            ? strlen(owner) - strlen("_dnat") : 0);
}

static struct zones *
zones_create(const struct ovsdb_idl *idl)
{
    struct zones *z = xzalloc(sizeof *z);
    const struct simap_node *node;

    for (size_t i = 0; i < N_ZONES; i++) {
        z->firsts[i] = i;
    }
    simap_init(&z->numbers);
    state_get_zone_owners(idl, &z->numbers);
    SIMAP_FOR_EACH (node, &z->numbers) {
        z->owners[node->data] = node->name;
        if (string_ends_with(node->name, "_snat")) {
            char *name = xasprintf("%.*s_dnat",
                                   (int) router_length(node->name),
                                   node->name);
            const struct simap_node *twin = simap_find(&z->numbers, name);

            z->firsts[node->data] = twin ? twin->data : node->data;
            free(name);
        }
    }
    return z;
}

static void
put_end(struct json *json, const char *name, const struct conn_tuple *tuple,
        bool source, bool with_port)
{
    const union conn_key *key = &tuple->key;
    struct ds ds = DS_EMPTY_INITIALIZER;

    frame_format_end(conn_key_is_ipv6(key) ? AF_INET6 : AF_INET,
                     conn_address(tuple, source),
                     with_port && conn_key_has_ports(key)
                     ? ntohs(source ? key->src_port : key->dst_port) : -1,
                     &ds);
    json_object_put(json, name, json_string_create_nocopy(ds_steal_cstr(&ds)));
}

static struct json *
add_talker(struct json *array, const struct talker *talker,
           const struct zones *z)
{
    uint16_t zone = talker->tuples->key.zone;
    const char *owner = z->owners[zone];
    size_t length = owner ? router_length(owner) : 0;
    struct json *json = append_object(array);

    put_integer(json, "zone", zone);
    report_put_text(json, "port", length ? NULL : owner);
    json_object_put(json, "router",
                    length ? json_string_create_nocopy(xmemdup0(owner, length))
                           : json_null_create());
    put_integer(json, "bytes", talker->totals[TALKERS_BYTES]);
    put_integer(json, "packets", talker->totals[TALKERS_PACKETS]);
    return json;
}

static struct json *
talkers_report(const struct ovsdb_idl *idl, enum talkers_order order,
               size_t max)
{
    struct conntrack *ct = conn_latest_tracker();
    struct json *report = json_object_create();
    struct json *hosts = add_array(report, "hosts");
    struct json *conns = add_array(report, "connections");
    struct talkers talkers = { .n_hosts = 0 };
    struct zones *z = zones_create(idl);

    if (ct) {
        talkers_count(conn_begin(ct, time_msec()), z->firsts, order, max,
                      &talkers);
    }
    put_integer(report, "n_hosts", talkers.n_hosts);
    put_integer(report, "n_entries", talkers.n_entries);
    for (size_t i = 0; i < talkers.hosts.n; i++) {
        const struct talker *host = &talkers.hosts.at[i];
        struct json *json = add_talker(hosts, host, z);

        put_end(json, "address", host->tuples, true, false);
        put_integer(json, "entries", host->totals[TALKERS_ENTRIES]);
        put_integer(json, "unanswered", host->n_unanswered);
    }
    for (size_t i = 0; i < talkers.connections.n; i++) {
        const struct talker *conn = &talkers.connections.at[i];
        struct json *json = add_talker(conns, conn, z);

        put_integer(json, "protocol", conn->tuples->key.proto);
        put_end(json, "source", &conn->tuples[0], true, true);
        put_end(json, "destination", &conn->tuples[0], false, true);
        put_end(json, "nat_source", &conn->tuples[1], false, true);
        put_end(json, "nat_destination", &conn->tuples[1], true, true);
    }

    talkers_destroy(&talkers);
    simap_destroy(&z->numbers);
    free(z);
    return report;
}

static void
show(struct unixctl_conn *conn, int argc OVS_UNUSED, const char *argv[],
     void *idl)
{
    struct json *report;
    unsigned int max;
    size_t order = 0;
    char *text;

    while (order < TALKERS_N_ORDERS
           && strcmp(argv[1], talkers_orders[order]) != 0) {
        order++;
    }
    if (order == TALKERS_N_ORDERS) {
        unixctl_command_reply_error(conn, "the order is not bytes, packets or "
                                    "entries");
        return;
    } else if (!str_to_uint(argv[2], 10, &max) || !max || max > TALKERS_MAX) {
        unixctl_command_reply_error(conn, "the count is not from 1 to "
                                    OVS_STRINGIZE(TALKERS_MAX));
        return;
    }

    report = talkers_report(idl, order, max);
    text = json_to_string(report, JSSF_SORT);
    unixctl_command_reply(conn, text);
    json_destroy(report);
    free(text);
}

void
talkers_register_command(struct ovsdb_idl *idl)
{
    unixctl_command_register("spillway/talkers-show",
                             "bytes|packets|entries COUNT", 2, 2, show, idl);
}
