/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* spillway/state-show, and the commands that save and restart. */

#include <config.h>
#include "vswitchd/report/report.h"

#include "conntrack/datapath.h"
#include "conntrack/tracker.h"
#include "openvswitch/dynamic-string.h"
#include "unixctl.h"
#include "vswitchd/restart.h"
#include "vswitchd/state.h"

static const char *const kinds[STATE_N_KINDS] = {
    [STATE_CONNECTIONS] = "connections", [STATE_FLOWS] = "flows",
    [STATE_GROUPS] = "groups", [STATE_METERS] = "meters",
    [STATE_MACS] = "macs", [STATE_NEIGHBORS] = "neighbors",
    [STATE_SESSIONS] = "sessions",
};

static const char *const fates[STATE_N_FATES] = {
    [STATE_RESTORED] = "restored", [STATE_EXPIRED] = "expired",
    [STATE_PORT_GONE] = "port gone", [STATE_ZONE_GONE] = "zone gone",
    [STATE_NO_ROOM] = "no room", [STATE_REFUSED] = "refused",
    [STATE_OUTDATED] = "outdated",
};

static void
put_restore(struct json *report, const struct state_status *status)
{
    struct json *json = add_object(report, "restore");

    put_integer(json, "age_ms", status->reader.age_ms);
    put_integer(json, "duration_ms", status->restore_ms);
    for (size_t i = 0; i < STATE_N_KINDS; i++) {
        struct json *counts = add_object(json, kinds[i]);

        for (size_t j = 0; j < STATE_N_FATES; j++) {
            put_integer(counts, fates[j], status->reader.counts[i][j]);
        }
    }
}

static void
put_save(struct json *report, const struct state_status *status)
{
    struct json *json = add_object(report, "last_save");

    put_integer(json, "at_ms", status->writer.saved_at_ms);
    put_integer(json, "duration_ms", status->save_ms);
    put_integer(json, "bytes", status->writer.n_bytes);
    for (size_t i = 0; i < STATE_N_KINDS; i++) {
        put_integer(json, kinds[i], status->writer.counts[i]);
    }
}

static uint64_t
count_translated(const struct conntrack *ct)
{
    struct conn_counters counters = conn_sum_counters(ct);

    return spillway_counter_read(&counters.n_translated);
}

static struct json *
state_report(void)
{
    const struct state_status *status = state_get_status();
    const struct conntrack *ct = conn_latest_tracker();
    struct json *json = json_object_create();

    report_put_text(json, "file", status->path);
    json_object_put(json, "off", json_boolean_create(status->is_off));
    json_object_put(json, "keeps_rules",
                    json_boolean_create(status->keeps_rules));
    json_object_put(json, "cold_bridges",
                    smap_to_json(&status->reader.cold_bridges));
    report_put_text(json, "cold_start", status->cold_start);
    report_put_text(json, "save_error", status->save_error);
    report_put_text(json, "restart_error", restart_error());
    put_integer(json, "saves", status->n_saves);
    put_integer(json, "failed_saves", status->n_failures);
    put_integer(json, "nat_connections", ct ? count_translated(ct) : 0);
    if (status->reader.size && !status->cold_start) {
        put_restore(json, status);
    }
    if (status->n_saves) {
        put_save(json, status);
    }
    peers_report(json);
    return json;
}

static void
format_cold_bridges(const struct json *bridges, struct ds *ds)
{
    const struct shash_node *node;

    SHASH_FOR_EACH (node, json_object(bridges)) {
        ds_put_cstr(ds, "no rules came back for bridge ");
        report_format_name(node->name, ds);
        report_format_text(bridges, node->name, ": ", "\n", ds);
    }
}

static void
format_file(const struct json *report, struct ds *ds)
{
    const struct json *restore = member(report, "restore");
    const struct json *save = member(report, "last_save");

    if (!*member_string(report, "file")) {
        ds_put_format(ds, "state-file: %s\n",
                      member_is(report, "off", JSON_TRUE) ? "off" : "not set");
        return;
    }
    report_format_text(report, "file", "state-file: ", "\n", ds);
    if (!member_is(report, "keeps_rules", JSON_TRUE)) {
        ds_put_cstr(ds, "rules are kept only by a hand-over\n");
    }
    report_format_text(report, "cold_start", "started cold: ", "\n", ds);
    format_cold_bridges(member(report, "cold_bridges"), ds);
    report_format_text(report, "restart_error", "the last restart failed: ",
                       "\n", ds);
    if (restore) {
        ds_put_format(ds, "restored in %"PRId64" ms, at an age of %"PRId64
                      " ms\n", member_integer(restore, "duration_ms"),
                      member_integer(restore, "age_ms"));
    }
    for (size_t i = 0; restore && i < STATE_N_KINDS; i++) {
        char *title = xasprintf("  %s:", kinds[i]);

        report_format_counts(member(restore, kinds[i]), title, ds);
        free(title);
    }

    ds_put_format(ds, "saves %"PRId64", failed %"PRId64"\n",
                  member_integer(report, "saves"),
                  member_integer(report, "failed_saves"));
    report_format_text(report, "save_error", "the last save failed: ", "\n",
                       ds);
    if (save) {
        ds_put_strftime_msec(ds, "saved at %Y-%m-%dT%H:%M:%S.###Z",
                             member_integer(save, "at_ms"), true);
        ds_put_format(ds, ", %"PRId64" bytes in %"PRId64" ms\n",
                      member_integer(save, "bytes"),
                      member_integer(save, "duration_ms"));
    }
    for (size_t i = 0; save && i < STATE_N_KINDS; i++) {
        ds_put_format(ds, "  %s: %"PRId64"\n", kinds[i],
                      member_integer(save, kinds[i]));
    }
}

static void
state_report_format(const struct json *report, struct ds *ds)
{
    format_file(report, ds);
    peers_report_format(report, ds);
}

static void
save(struct unixctl_conn *conn, int argc OVS_UNUSED,
     const char *argv[] OVS_UNUSED, void *aux OVS_UNUSED)
{
    const char *error = state_save();

    if (error) {
        unixctl_command_reply_error(conn, error);
    } else {
        unixctl_command_reply(conn, NULL);
    }
}

static void
restart(struct unixctl_conn *conn, int argc, const char *argv[],
        void *aux OVS_UNUSED)
{
    restart_begin(conn, argc > 1 ? argv[1] : NULL);
}

void
state_register_commands(void)
{
    static struct report_command show = {
        "spillway/state-show", state_report_format, state_report, NULL
    };

    report_register(&show);
    unixctl_command_register("spillway/state-save", "", 0, 0, save, NULL);
    unixctl_command_register("spillway/restart", "[PROGRAM]", 0, 1, restart,
                             NULL);
}
