/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* ovs-spillway restart.  The daemon does the work: see vswitchd/keeper.h. */

#include <config.h>

#include <stdio.h>
#include <stdlib.h>

#include "client.h"
#include "options.h"
#include "ovs/json-access.h"
#include "text.h"
#include "timeval.h"
#include "util.h"
#include "vswitchd/keeper.h"

#define POLL_MS 50

/* Returns spillway/state-show's report from the next daemon to be up. */
static struct json *
await_daemon(const struct options *options, struct switch_error *error)
{
    long long int deadline = time_msec() + 2LL * KEEPER_PATIENCE_MS;

    for (;;) {
        struct json *report;

        xnanosleep(POLL_MS * UINT64_C(1000000));
        report = switch_show(options, "spillway/state-show --json", error);
        if (member(report, "restore") || *member_string(report, "cold_start")
            || (!report && time_msec() > deadline)) {
            return report;
        } else if (!report) {
            free(error->message);
        }
        json_destroy(report);
    }
}

static void
complain(const char *title, const char *text)
{
    char *printable = text_printable(text);

    ovs_error(0, "%s: %s", title, printable);
    free(printable);
}

/* Returns true if there is any. */
static bool
complain_of_cold_bridges(const struct json *bridges)
{
    const struct shash_node *node;

    if (!bridges) {
        return false;
    }
    SHASH_FOR_EACH (node, json_object(bridges)) {
        char *text = xasprintf("%s: %s", node->name,
                               member_string(bridges, node->name));

        complain("a bridge has lost its rules", text);
        free(text);
    }
    return !shash_is_empty(json_object(bridges));
}

enum status
restart_main(const struct options *options)
{
    char *program = (options->program ? abs_file_name(NULL, options->program)
                                      : NULL);
    struct options patient = *options;
    struct json *report = NULL;
    struct switch_error error;
    const struct json *restore;
    bool ok;
    char *reply;

    patient.timeout_ms += KEEPER_PATIENCE_MS;
    reply = switch_tell(&patient, "spillway/restart", program, &error);
    free(program);
    if (!reply || !(report = await_daemon(options, &error))) {
        complain(reply ? "no daemon has come up" : "nothing has changed",
                 error.message);
        free(error.message);
        free(reply);
        return STATUS_UNAVAILABLE;
    }

    restore = member(report, "restore");
    ok = !*member_string(report, "restart_error");
    if (!ok) {
        complain("the old program runs again",
                 member_string(report, "restart_error"));
    }
    ok &= !complain_of_cold_bridges(member(report, "cold_bridges"));
    if (options->json) {
        text_print_json(report);
    } else if (ok) {
        printf("Restarted, with %"PRId64" connections and %"PRId64" flows.\n",
               member_integer(member(restore, "connections"), "restored"),
               member_integer(member(restore, "flows"), "restored"));
    }
    json_destroy(report);
    free(reply);
    return ok ? STATUS_OK : STATUS_UNAVAILABLE;
}
