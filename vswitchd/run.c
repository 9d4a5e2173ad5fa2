/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* What Spillway does in each turn of ovs-vswitchd's main loop. */

#include <config.h>

#include "nexthop/neighbors.h"
#include "nexthop/watched.h"
#include "ovs/state-hooks.h"
#include "vswitchd/report/report.h"
#include "vswitchd/restart.h"
#include "vswitchd/settings.h"

void
spillway_bridge_run(struct ovsdb_idl *idl)
{
    static bool has_run;

    if (!has_run) {
        has_run = true;
        talkers_register_command(idl);
        trace_register_commands();
    }
    restart_run_with_state(idl);
    trace_commands_run();
    watched_hops_expire();
    nexthop_neighbors_run(spillway_config_value(KEY_ECMP_REROUTE));
}
