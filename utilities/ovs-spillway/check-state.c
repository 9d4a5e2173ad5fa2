/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* What a restart would lose. */

#include <config.h>
#include "check.h"

#include <stdlib.h>

#include "client.h"
#include "ovs/json-access.h"

void
check_state(struct check *c)
{
    struct switch_error error = { .message = NULL };
    struct json *report = (c->cpu_report
                           ? switch_show(c->options,
                                         "spillway/state-show --json", &error)
                           : NULL);

    if (*member_string(report, "save_error")
        && *member_string(report, "file")) {
        finding(c, WARNING, "state-unsaved", SET_ROOT "state-file=PATH",
                "the state is not being saved: %s.",
                check_word(c, member_string(report, "save_error")));
    } else if (member_integer(report, "nat_connections")
               && !*member_string(report, "file")) {
        finding(c, WARNING, "state-file", SET_ROOT "state-file=spillway.state",
                "NAT is in use, and there is no state file, so a restart "
                "would break its connections.");
    }
    check_peers(c, report);
    json_destroy(report);
    free(error.message);
}
