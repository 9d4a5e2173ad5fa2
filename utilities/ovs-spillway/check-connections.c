/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Connections that find no room, and NAT's log. */

#include <config.h>
#include "check.h"

#include <stdlib.h>

#include "ovs/json-access.h"
#include "talkers.h"

#define NEARLY_FULL 0.9

/* A host with this part of the entries is to blame for a full table. */
#define BLAMEWORTHY 0.25

struct heaviest {
    const char *text;           /* A sentence, or empty. */
    double n_entries;
};

static struct heaviest
find_heaviest(struct check *c)
{
    struct switch_error error = { .message = NULL };
    struct json *report = talkers_ask(c->options, "entries", 1, &error);
    const struct json *host = element(member(report, "hosts"), 0);
    struct heaviest heaviest = { "", member_number(host, "entries") };

    if (host) {
        heaviest.text = check_format(
            c, "  The heaviest host is %s, at %s.  It has %.0f entries, "
            "one for each connection and zone, and %.0f of those have had no "
            "answer.",
            member_string(host, "address"), check_keep(c, talkers_place(host)),
            heaviest.n_entries, member_number(host, "unanswered"));
    }
    json_destroy(report);
    free(error.message);
    return heaviest;
}

static void
explain_table(struct check *c, const struct json *table, double n_refused)
{
    double count = member_number(table, "count");
    double limit = member_number(table, "limit");
    struct heaviest heaviest;
    const char *fix;

    if (n_refused <= 0 && !(count > 0 && count >= NEARLY_FULL * limit)) {
        return;
    }

    heaviest = find_heaviest(c);
    if (heaviest.n_entries > 1 && heaviest.n_entries >= BLAMEWORTHY * count) {
        fix = check_format(c, SET_ROOT "conntrack-host-limit=%.0f",
                           MAX(limit / 10, 1));
    } else {
        fix = check_format(c, "ovs-appctl dpctl/ct-set-maxconns %.0f",
                           MIN(2 * MAX(MAX(count, limit), 1), UINT32_MAX));
    }
    finding(c, n_refused > 0 ? ERROR : WARNING, "conntrack-full", fix,
            "the connection table has %.0f entries of %.0f.%s%s", count, limit,
            n_refused > 0 ? check_format(c, "  %.0f packets have just found "
                                         "no room.", n_refused) : "",
            heaviest.text);
}

/* 'before' and 'after' are the connections of spillway/stats-show. */
void
check_connections(struct check *c, const struct json *before,
                  const struct json *after)
{
    const struct json *old = member(before, "refused");
    const struct json *new = member(after, "refused");
    double n;

    explain_table(c, after, growth(old, new, "table full"));
    n = growth(old, new, "host full");
    if (n > 0) {
        finding(c, WARNING, "conntrack-host",
                "ovs-spillway talkers --by=entries",
                "%.0f packets have just found their host at "
                "conntrack-host-limit.%s", n, find_heaviest(c).text);
    }
    n = growth(old, new, "zone full");
    if (n > 0) {
        finding(c, WARNING, "conntrack-zone",
                "ovs-appctl dpctl/ct-get-limits",
                "%.0f packets have just found their zone at its limit.", n);
    }
    n = growth(old, new, "nat exhausted");
    if (n > 0) {
        finding(c, ERROR, "nat-exhausted",
                "ovs-appctl dpctl/dump-flows | grep 'nat(src='",
                "NAT has just found no free port for %.0f packets.  Widen its "
                "range of ports, or add an address.", n);
    }

    n = growth(before, after, "nat_log_unsent");
    if (member_number(after, "nat_log_unsent") > 0
        && *member_string(after, "nat_log_collector")) {
        const char *error = member_string(after, "nat_log_error");

        finding(c, n > 0 ? ERROR : NOTE, "nat-log",
                "ovs-appctl spillway/stats-show",
                "the NAT log to %s lacks %.0f events%s: %s.",
                check_word(c, member_string(after, "nat_log_collector")),
                member_number(after, "nat_log_unsent"),
                n > 0 ? ", and is losing more" : "",
                *error ? error : "they came too fast, or were for an earlier "
                                 "collector");
    }
}
