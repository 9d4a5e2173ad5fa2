/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* ovs-spillway talkers. */

#include <config.h>
#include "talkers.h"

#include <stdio.h>
#include <stdlib.h>

#include "options.h"
#include "ovs/json-access.h"
#include "routers.h"
#include "text.h"
#include "trace/frame.h"

/* Returns the report, or null after filling in '*error'. */
struct json *
talkers_ask(const struct options *options, const char *order,
            unsigned int count, struct switch_error *error)
{
    char *command = xasprintf("spillway/talkers-show %s %u", order, count);
    struct json *report = switch_show(options, command, error);

    routers_name(options, report);
    free(command);
    return report;
}

/* Returns a printable name for where 'row' is.  The caller must free it. */
char *
talkers_place(const struct json *row)
{
    const char *kind = *member_string(row, "router") ? "router" : "port";
    char *name = text_printable(member_string(row, kind));
    char *place = (*name ? xasprintf("%s %s", kind, name)
                   : xasprintf("zone %"PRId64, member_integer(row, "zone")));

    free(name);
    return place;
}

static void
print_hosts(const struct json *hosts)
{
    const struct json *host;

    printf("\n%15s %12s %9s %10s  HOST\n", "BYTES", "PACKETS", "ENTRIES",
           "UNANSWERED");
    FOR_EACH_ELEMENT (host, hosts) {
        char *place = talkers_place(host);

        printf("%15"PRId64" %12"PRId64" %9"PRId64" %10"PRId64"  %s, %s\n",
               member_integer(host, "bytes"), member_integer(host, "packets"),
               member_integer(host, "entries"),
               member_integer(host, "unanswered"),
               member_string(host, "address"), place);
        free(place);
    }
}

/* Prints the member 'name' of 'conn', and what NAT makes of it. */
static void
print_end(const struct json *conn, const char *name, const char *translated)
{
    fputs(member_string(conn, name), stdout);
    if (strcmp(member_string(conn, name),
               member_string(conn, translated)) != 0) {
        printf(" (as %s)", member_string(conn, translated));
    }
}

static void
print_connections(const struct json *conns)
{
    const struct json *conn;

    printf("\n%15s %12s  CONNECTION\n", "BYTES", "PACKETS");
    FOR_EACH_ELEMENT (conn, conns) {
        int protocol = member_integer(conn, "protocol");
        const char *name = frame_protocol_name(protocol);
        char *place = talkers_place(conn);

        printf("%15"PRId64" %12"PRId64"  ", member_integer(conn, "bytes"),
               member_integer(conn, "packets"));
        if (name) {
            printf("%s ", name);
        } else {
            printf("protocol %d ", protocol);
        }
        print_end(conn, "source", "nat_source");
        fputs(" > ", stdout);
        print_end(conn, "destination", "nat_destination");
        printf(", %s\n", place);
        free(place);
    }
}

enum status
talkers_main(const struct options *options)
{
    struct switch_error error = { .message = NULL };
    struct json *report = talkers_ask(options, options->by, options->count,
                                      &error);

    if (!report) {
        ovs_error(0, "%s", error.message);
        free(error.message);
        return STATUS_UNAVAILABLE;
    }

    if (options->json) {
        text_print_json(report);
    } else {
        printf("Hosts: %"PRId64", entries: %"PRId64"\n",
               member_integer(report, "n_hosts"),
               member_integer(report, "n_entries"));
        print_hosts(member(report, "hosts"));
        print_connections(member(report, "connections"));
    }
    json_destroy(report);
    return STATUS_OK;
}
