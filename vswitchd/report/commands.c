/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>

#include <string.h>

#include "openvswitch/dynamic-string.h"
#include "unixctl.h"
#include "util.h"
#include "vswitchd/report/report.h"

#define DEFAULT_MAX_CHAINS 20

/* Parses 'option' into '*json' or, if it is nonnull, '*max_chains'.  Returns
 * null, or an error that the caller must free. */
static char *
parse_option(const char *option, bool *json, unsigned int *max_chains)
{
    static const char name[] = "--max-chains=";

    if (!strcmp(option, "--json")) {
        *json = true;
    } else if (!max_chains || strncmp(option, name, strlen(name)) != 0) {
        return xasprintf("unknown option \"%s\"", option);
    } else if (!str_to_uint(option + strlen(name), 10, max_chains)) {
        return xasprintf("\"%s\" needs a whole number", option);
    }
    return NULL;
}

static void
show(struct unixctl_conn *conn, int argc, const char *argv[], void *command_)
{
    const struct report_command *c = command_;
    unsigned int max_chains = DEFAULT_MAX_CHAINS;
    struct ds ds = DS_EMPTY_INITIALIZER;
    struct json *report;
    bool json = false;

    for (int i = 1; i < argc; i++) {
        char *error = parse_option(argv[i], &json,
                                   c->report ? NULL : &max_chains);

        if (error) {
            unixctl_command_reply_error(conn, error);
            free(error);
            return;
        }
    }

    report = c->report ? c->report() : c->report_chains(max_chains);
    if (json) {
        json_to_ds(report, JSSF_SORT, &ds);
        ds_put_char(&ds, '\n');
    } else {
        c->format(report, &ds);
    }
    unixctl_command_reply(conn, ds_cstr(&ds));
    ds_destroy(&ds);
    json_destroy(report);
}

void
report_register(struct report_command *c)
{
    unixctl_command_register(
        c->name, c->report ? "[--json]" : "[--json] [--max-chains=N]", 0,
        c->report ? 1 : 2, show, c);
}

void
spillway_unixctl_register(void)
{
    static struct report_command all[] = {
        { "spillway/backlog-show", backlog_report_format, backlog_report,
          NULL },
        { "spillway/cpu-show", cpu_report_format, cpu_report, NULL },
        { "spillway/ecmp-show", fastpath_report_format, NULL,
          fastpath_report },
        { "spillway/stats-show", stats_report_format, stats_report, NULL },
    };

    for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
        report_register(&all[i]);
    }
}
