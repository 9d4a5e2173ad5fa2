/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Next hops whose ports are down. */

#include <config.h>
#include "check.h"

#include "ovs/json-access.h"

/* 'report' is from spillway/ecmp-show, and may be null. */
void
check_next_hops(struct check *c, const struct json *report)
{
    bool reroutes = member_is(report, "reroute", JSON_TRUE);
    const struct json *hop;

    FOR_EACH_ELEMENT (hop, member(report, "next_hops")) {
        const char *name = member_string(hop, *member_string(hop, "address")
                                              ? "address" : "mac");
        const char *port = check_word(c, member_string(hop, "port"));

        if (!strcmp(member_string(hop, "state"), "down")) {
            finding(c, reroutes ? WARNING : ERROR, "dead-next-hop",
                    reroutes ? "ovs-vsctl --columns=name,link_state,error "
                               "list Interface"
                             : SET_ROOT "ecmp-reroute=true",
                    "next hop %s is dead: port %s has been down for %.0f s.  "
                    "%s", *name ? name : port, port,
                    member_number(hop, "changed_ms_ago") / 1000,
                    reroutes ? "Its flows take any others that are live."
                             : "Its share of the flows is lost.");
        }
    }
}
