/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Lays a view out as lines that fit a screen.
 *
 * Each place of loss always has a line.  The other tables share the rest of
 * the height, and one that does not fit shows its busiest rows. */

#include <config.h>
#include "view.h"

#include <stdio.h>
#include <stdlib.h>

#include "openvswitch/dynamic-string.h"
#include "ovs/json-access.h"
#include "sample.h"
#include "svec.h"
#include "text.h"
#include "util.h"

/* A name gets what the other columns leave of the width. */
#define MIN_WIDTH 80
#define MAX_WIDTH 120

struct cell {
    char s[16];
};

static struct cell
amount(double value)
{
    static const char units[] = "kMGTPE";
    struct cell cell;
    int unit = -1;

    while (value >= (unit < 0 ? 99999.5 : 999.95) && units[unit + 1]) {
        value /= 1000;
        unit++;
    }
    if (unit < 0) {
        snprintf(cell.s, sizeof cell.s, value > 0 && value < 1 ? "%.1f"
                                                               : "%.0f",
                 value);
    } else {
        snprintf(cell.s, sizeof cell.s, "%.1f%c", value, units[unit]);
    }
    return cell;
}

static struct cell
member_amount(const struct json *object, const char *name)
{
    return amount(member_number(object, name));
}

static struct cell
percentage(const struct json *object, const char *name)
{
    struct cell cell = { "-" };

    if (is_number(member(object, name))) {
        snprintf(cell.s, sizeof cell.s, "%.1f%%",
                 100 * member_number(object, name));
    }
    return cell;
}

/* Appends 'name' in exactly 'width' columns.  Names often differ only at
 * their ends, so a long one loses its middle. */
static void
put_name(struct ds *ds, const char *name, int width)
{
    char *text = text_printable(name);
    int length = strlen(text);

    if (length <= width) {
        ds_put_format(ds, "%-*s", width, text);
    } else {
        ds_put_format(ds, "%.*s~%s", width / 2, text,
                      text + length - (width - 1) / 2);
    }
    free(text);
}

static void
format_pmd(const struct json *pmd, int extra OVS_UNUSED, struct ds *ds)
{
    if (!pmd) {
        ds_put_cstr(ds, "PMD   NUMA    LOAD  PACKETS/S  UPCALLS/S  FAST PATH  "
                    "TO THE END  ELSE");
        return;
    }
    ds_put_format(ds, "%-5.0f %4.0f %7s %10s %10s %10s %11s  ",
                  member_number(pmd, "core"), member_number(pmd, "numa"),
                  percentage(pmd, "load").s,
                  member_amount(pmd, "packets_per_second").s,
                  member_amount(pmd, "upcalls_per_second").s,
                  percentage(pmd, "hit_rate").s,
                  percentage(pmd, "whole_rate").s);
    if (*member_string(pmd, "cause")) {
        put_name(ds, member_string(pmd, "cause"), 15);
    }
}

static void
format_queue(const struct json *queue, int extra, struct ds *ds)
{
    put_name(ds, queue ? member_string(queue, "port") : "BACKLOG", 22 + extra);
    if (!queue) {
        ds_put_cstr(ds, " QUEUE   PMD   DEPTH    PEAK    SIZE  BURSTS");
        return;
    }
    ds_put_format(ds, " %.2s %-3.0f %4.0f %7s %7s %7s %7s  %s",
                  strcmp(member_string(queue, "direction"), "rx") ? "tx"
                                                                  : "rx",
                  member_number(queue, "queue"), member_number(queue, "core"),
                  member_amount(queue, "depth").s,
                  member_amount(queue, "peak").s,
                  member_amount(queue, "size").s,
                  member_amount(queue, "bursts").s,
                  member_is(queue, "overloaded", JSON_TRUE) ? "overloaded"
                  : member_is(queue, "enabled", JSON_FALSE) ? "exempt"
                  : !member_number(queue, "size") ? "off" : "");
}

static void
format_path(const struct json *path, int extra, struct ds *ds)
{
    const char *port = member_string(path, "port");

    put_name(ds, !path ? "ECMP PATH"
                 : *port ? port : member_string(path, "action"), 30 + extra);
    if (!path) {
        ds_put_cstr(ds, "   SHARE  PACKETS/S  PCIE DOMAIN");
        return;
    }
    ds_put_format(ds, " %7s %10s  ", percentage(path, "share").s,
                  member_amount(path, "packets_per_second").s);
    put_name(ds, member_string(path, "pcie_domain"), 8);
}

static void
format_next_hop(const struct json *hop, int extra, struct ds *ds)
{
    const char *address = member_string(hop, "address");
    long long int age = member_number(hop, "changed_ms_ago") / 1000;

    put_name(ds, !hop ? "NEXT HOP"
                 : *address ? address : member_string(hop, "mac"), 26 + extra);
    ds_put_char(ds, ' ');
    put_name(ds, hop ? member_string(hop, "port") : "PORT", 15);
    ds_put_char(ds, ' ');
    put_name(ds, hop ? member_string(hop, "state") : "STATE", 9);
    if (hop) {
        ds_put_format(ds, " %4lld:%02lld:%02lld  ", age / 3600, age / 60 % 60,
                      age % 60);
        put_name(ds, member_string(hop, "cause"), 10);
    } else {
        ds_put_cstr(ds, "        FOR");
    }
}

static void
format_peer(const struct json *peer, int extra, struct ds *ds)
{
    put_name(ds, peer ? member_string(peer, "peer") : "PEER", 30 + extra);
    ds_put_char(ds, ' ');
    put_name(ds, peer ? member_string(peer, "state") : "STATE", 8);
    if (peer) {
        ds_put_format(ds, " %7s %8s %8s", member_amount(peer, "lag_ms").s,
                      member_amount(peer, "sent").s,
                      member_amount(peer, "received").s);
    } else {
        ds_put_cstr(ds, "  LAG MS     SENT RECEIVED");
    }
}

static void
format_loss(const struct json *loss, int extra, struct ds *ds)
{
    const struct json *recent = member(loss, "recent");
    char *flow = xasprintf("%s%s", member_is(recent, "lost", JSON_FALSE)
                                   ? "? " : "", member_string(recent, "flow"));

    put_name(ds, loss ? member_string(loss, "cause") : "CAUSE OF LOSS", 20);
    ds_put_char(ds, ' ');
    put_name(ds, !loss ? "PORT" : member_string(
                 member_is(recent, "port", JSON_STRING) ? recent : loss,
                 "port"), 8 + extra / 4);
    ds_put_char(ds, ' ');
    if (loss) {
        put_name(ds, flow, 50 + extra - extra / 4);
    } else {
        ds_put_cstr(ds, "A RECENT FLOW");
    }
    free(flow);
}

static bool
is_worse(const struct json *a, const struct json *b)
{
    double rate_a = member_number(a, "per_second");
    double rate_b = member_number(b, "per_second");

    return (rate_a != rate_b ? rate_a > rate_b
            : member_number(a, "packets") > member_number(b, "packets"));
}

/* Sums the losses at 'place', and explains the worst. */
static void
format_place(const struct json *view, const char *place, const char *title,
             int extra, struct ds *ds)
{
    const struct json *loss, *worst = NULL, *blind = NULL;
    double rate = 0, total = 0;

    FOR_EACH_ELEMENT (loss, member(view, "losses")) {
        if (!strcmp(member_string(loss, "place"), place)) {
            rate += member_number(loss, "per_second");
            total += member_number(loss, "packets");
            worst = is_worse(loss, worst) ? loss : worst;
        }
    }
    if (!rate && !strcmp(place, "no_descriptor")) {
        FOR_EACH_ELEMENT (loss, member(view, "uncounted")) {
            blind = !blind || is_worse(loss, blind) ? loss : blind;
        }
    }
    if (blind && (!total || member_number(blind, "per_second"))) {
        ds_put_format(ds, "%-13s %7s %7s  ", title, "?", "?");
        put_name(ds, member_string(blind, "port"), 17 + extra);
        ds_put_cstr(ds, " maybe: ring full; see sender");
        return;
    }

    ds_put_format(ds, "%-13s %7s %7s  ", title, amount(rate).s,
                  amount(total).s);
    if (worst) {
        put_name(ds, member_string(worst, "port"), 17 + extra);
        ds_put_cstr(ds, member_is(worst, "backlog_cures", JSON_TRUE)
                        ? " yes: " : " no: ");
        put_name(ds, member_string(worst, "advice"), 25);
    }
}

static void
add_line(struct svec *lines, struct ds *ds)
{
    while (ds_last(ds) == ' ') {
        ds_chomp(ds, ' ');
    }
    svec_add(lines, ds_cstr(ds));
    ds_clear(ds);
}

struct table {
    const char *name;
    const char *order;          /* The member that makes a row busy. */

    /* Formats a row, or with null the heading. */
    void (*format)(const struct json *, int extra, struct ds *);

    const struct json *rows;
    size_t n_rows;
    size_t n_lines;
};

/* A next hop has no such member, and is of interest if it is not up. */
static double
interest(const struct json *row, const char *order)
{
    return (order ? member_number(row, order)
                  : strcmp(member_string(row, "state"), "up") != 0);
}

/* Returns the number of 'rows' that are shown before row 'i' is. */
static size_t
rank(const struct json *rows, size_t i, const char *order)
{
    double own = interest(element(rows, i), order);
    size_t n = 0;

    for (size_t j = 0; j < n_elements(rows); j++) {
        double other = interest(element(rows, j), order);

        n += other > own || (other == own && j < i);
    }
    return n;
}

static void
add_table(const struct table *table, int extra, struct svec *lines)
{
    const struct json *rows = table->rows;
    struct ds ds = DS_EMPTY_INITIALIZER;

    svec_add(lines, "");
    table->format(NULL, extra, &ds);
    if (table->n_lines < table->n_rows) {
        ds_put_format(&ds, "  (%"PRIuSIZE" of %"PRIuSIZE")",
                      table->n_lines, table->n_rows);
    }
    add_line(lines, &ds);
    for (size_t i = 0; i < table->n_rows; i++) {
        if (table->n_lines == table->n_rows
            || rank(rows, i, table->order) < table->n_lines) {
            table->format(element(rows, i), extra, &ds);
            add_line(lines, &ds);
        }
    }
    ds_destroy(&ds);
}

/* Deals the 'left' lines to 'tables', one at a time. */
static void
share_lines(struct table tables[], size_t n, size_t left)
{
    for (bool more = true; more;) {
        more = false;
        for (size_t i = 0; i < n; i++) {
            size_t cost = tables[i].n_lines ? 1 : 3;

            if (tables[i].n_lines < tables[i].n_rows && cost <= left) {
                tables[i].n_lines++;
                left -= cost;
                more = true;
            }
        }
    }
}

static struct json *
losses_with_flows(const struct json *view)
{
    struct json *array = json_array_create_empty();
    const struct json *loss;

    FOR_EACH_ELEMENT (loss, member(view, "losses")) {
        if (member_is(loss, "recent", JSON_OBJECT)) {
            json_array_add(array, json_clone(loss));
        }
    }
    return array;
}

/* Appends printable ASCII to 'lines'.  It fits any screen from 80 by 9 up. */
void
view_format(const struct json *view, size_t height, size_t width,
            struct svec *lines)
{
    static const char *const titles[N_LOSS_PLACES] = {
        "before DMA", "no descriptor", "no mbuf", "backlog", "datapath",
        "transmit",
    };
    struct table tables[] = {
        { "pmds", "load", .format = format_pmd },
        { "losses", "per_second", .format = format_loss },
        { "queues", "peak", .format = format_queue },
        { "paths", "packets_per_second", .format = format_path },
        { "next_hops", .format = format_next_hop },
        { "peers", "lag_ms", .format = format_peer },
    };
    const struct json *connections = member(view, "connections");
    struct json *lost_flows = losses_with_flows(view);
    long long int uptime = member_number(view, "uptime_ms") / 1000;
    int extra = MIN(MAX(width, MIN_WIDTH), MAX_WIDTH) - MIN_WIDTH;
    struct ds ds = DS_EMPTY_INITIALIZER;

    ds_put_format(&ds, "Spillway: up %lld:%02lld:%02lld, rates over %.1f s, "
                  "fast path ", uptime / 3600, uptime / 60 % 60, uptime % 60,
                  member_number(view, "seconds"));
    put_name(&ds, member_string(view, "fastpath"), 8);
    add_line(lines, &ds);
    if (member_number(connections, "count")) {
        ds_put_format(&ds, "Connections: %s of %s",
                      member_amount(connections, "count").s,
                      member_amount(connections, "limit").s);
    }
    add_line(lines, &ds);

    ds_put_format(&ds, "LOSS            PER S   TOTAL  %-*s WOULD A LARGER "
                  "BACKLOG CURE IT", 17 + extra, "WORST PORT");
    add_line(lines, &ds);
    for (size_t i = 0; i < N_LOSS_PLACES; i++) {
        format_place(view, loss_places[i], titles[i], extra, &ds);
        add_line(lines, &ds);
    }
    ds_destroy(&ds);

    for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
        tables[i].rows = (tables[i].format == format_loss
                          ? lost_flows : member(view, tables[i].name));
        tables[i].n_rows = n_elements(tables[i].rows);
    }
    share_lines(tables, ARRAY_SIZE(tables), height - MIN(height, lines->n));
    for (size_t i = 0; i < ARRAY_SIZE(tables); i++) {
        if (tables[i].n_lines) {
            add_table(&tables[i], extra, lines);
        }
    }
    json_destroy(lost_flows);
}
