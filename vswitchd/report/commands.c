/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

#include <config.h>

#include <string.h>

#include "openvswitch/dynamic-string.h"
#include "unixctl.h"
#include "util.h"
#include "vswitchd/report/report.h"

#define DEFAULT_MAX_CHAINS 20

/* Parses options into '*json' and, if it is nonnull, '*max_chains'.  On error,
 * replies to 'conn' and returns false. */
static bool
parse_options(struct unixctl_conn *conn, int argc, const char *argv[],
              bool *json, unsigned int *max_chains)
{
    static const char max_option[] = "--max-chains=";

    *json = false;
    for (int i = 1; i < argc; i++) {
        char *error = NULL;

        if (!strcmp(argv[i], "--json")) {
            *json = true;
        } else if (!max_chains
                   || strncmp(argv[i], max_option, strlen(max_option)) != 0) {
            error = xasprintf("unknown option \"%s\"", argv[i]);
        } else if (!str_to_uint(argv[i] + strlen(max_option), 10,
                                max_chains)) {
            error = xasprintf("\"%s\" needs a whole number", argv[i]);
        }
        if (error) {
            unixctl_command_reply_error(conn, error);
            free(error);
            return false;
        }
    }
    return true;
}

/* Replies with 'report', as it is or through 'format', and frees it. */
static void
reply(struct unixctl_conn *conn, struct json *report, bool json,
      void (*format)(const struct json *, struct ds *))
{
    struct ds ds = DS_EMPTY_INITIALIZER;

    if (json) {
        json_to_ds(report, JSSF_SORT, &ds);
        ds_put_char(&ds, '\n');
    } else {
        format(report, &ds);
    }
    unixctl_command_reply(conn, ds_cstr(&ds));
    ds_destroy(&ds);
    json_destroy(report);
}

static void
show(struct unixctl_conn *conn, int argc, const char *argv[], void *command_)
{
    const struct report_command *command = command_;
    bool json;

    if (parse_options(conn, argc, argv, &json, NULL)) {
        reply(conn, command->report(), json, command->format);
    }
}

void
report_register(struct report_command *command)
{
    unixctl_command_register(command->name, "[--json]", 0, 1, show, command);
}

static void
ecmp_show(struct unixctl_conn *conn, int argc, const char *argv[],
          void *aux OVS_UNUSED)
{
    unsigned int max_chains = DEFAULT_MAX_CHAINS;
    bool json;

    if (parse_options(conn, argc, argv, &json, &max_chains)) {
        reply(conn, fastpath_report(max_chains), json, fastpath_report_format);
    }
}

void
spillway_unixctl_register(void)
{
    static struct report_command commands[] = {
        { "spillway/backlog-show", backlog_report, backlog_report_format },
        { "spillway/cpu-show", cpu_report, cpu_report_format },
        { "spillway/stats-show", stats_report, stats_report_format },
    };

    for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
        report_register(&commands[i]);
    }
    unixctl_command_register("spillway/ecmp-show", "[--json] [--max-chains=N]",
                             0, 2, ecmp_show, NULL);
}
