/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* The peers, in spillway/state-show. */

#include <config.h>
#include "vswitchd/report/report.h"

#include "openvswitch/dynamic-string.h"
#include "vswitchd/peers.h"

static const char *const states[] = {
    [SYNC_DOWN] = "down", [SYNC_FULL] = "no room", [SYNC_COPYING] = "copying",
    [SYNC_BEHIND] = "behind", [SYNC_SYNCED] = "synced", [SYNC_SELF] = "self",
};

void
peers_report(struct json *report)
{
    struct json *json = add_object(report, "sync");
    struct json *array = add_array(json, "peers");
    struct json *errors = add_array(json, "key_errors");
    struct peers_status status;

    peers_get_status(&status);
    report_put_text(json, "listen", status.listen);
    report_put_text(json, "listen_error", status.listen_error);
    for (size_t i = 0; i < ARRAY_SIZE(status.key_errors); i++) {
        if (status.key_errors[i]) {
            json_array_add(errors, json_string_create(status.key_errors[i]));
        }
    }
    report_put_text(json, "last_stranger", status.stranger);
    put_integer(json, "strangers", status.n_strangers);
    for (size_t i = 0; i < status.n_peers; i++) {
        struct sync_status *own = &status.peers[i].sync;
        struct json *peer = append_object(array);

        report_put_text(peer, "peer", status.peers[i].name);
        report_put_text(peer, "state",
                        states[MIN(own->sending, own->receiving)]);
        report_put_text(peer, "sending", states[own->sending]);
        report_put_text(peer, "receiving", states[own->receiving]);
        put_integer(peer, "lag_ms", own->lag_ms);
        report_put_text(peer, "error", own->error);
        put_integer(peer, "missing_zones", own->n_missing_zones);
        report_put_text(peer, "missing_zone", own->missing_zone);
        report_put_counters(peer, sync_counter_list(), &own->counters);
        free(own->missing_zone);
        free(own->error);
    }
}

void
peers_report_format(const struct json *report, struct ds *ds)
{
    const struct json *json = member(report, "sync");
    const struct counter_decl *decl;
    const struct json *peer, *error;

    FOR_EACH_ELEMENT (error, member(json, "key_errors")) {
        report_format_name(as_string(error), ds);
        ds_put_char(ds, '\n');
    }
    report_format_text(json, "listen", "state-sync-listen: ", "\n", ds);
    report_format_text(json, "listen_error", "  not listening: ", "\n", ds);
    report_format_text(json, "last_stranger", "  refused, since it is no "
                       "peer: ", "\n", ds);
    FOR_EACH_ELEMENT (peer, member(json, "peers")) {
        report_format_text(peer, "peer", "peer ", ": ", ds);
        if (!strcmp(member_string(peer, "state"), states[SYNC_SELF])) {
            ds_put_cstr(ds, "this gateway\n");
            continue;
        }
        ds_put_format(ds, "%s, lag %"PRId64" ms\n  to it: %s, from it: %s\n",
                      member_string(peer, "state"),
                      member_integer(peer, "lag_ms"),
                      member_string(peer, "sending"),
                      member_string(peer, "receiving"));
        report_format_text(peer, "error", "  last error: ", "\n", ds);
        report_format_text(peer, "missing_zone", "  a zone of its is missing "
                           "here: ", "\n", ds);
        COUNTER_FOR_EACH (decl, sync_counter_list()) {
            report_format_counter(peer, decl, 2, ds);
        }
    }
}
