/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Next hops that are down. */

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
        double seconds = member_number(hop, "changed_ms_ago") / 1000;
        const char *cause = member_string(hop, "cause");

        if (!strcmp(cause, "bfd")) {
            finding(c, WARNING, "dead-next-hop", "ovn-sbctl list BFD",
                    "next hop %s is dead: its BFD session has been down for "
                    "%.0f s, so OVN has withdrawn its routes.", name, seconds);
        } else if (!strcmp(cause, "unresolved")) {
            finding(c, WARNING, "dead-next-hop", "ovn-sbctl list MAC_Binding",
                    "next hop %s is dead: it has not answered %s for %.0f s.  "
                    "Its flows take any others that are live.", name,
                    strchr(name, ':') ? "neighbor solicitations" : "ARP",
                    seconds);
        } else if (!strcmp(member_string(hop, "state"), "down")) {
            finding(c, reroutes ? WARNING : ERROR, "dead-next-hop",
                    reroutes ? "ovs-vsctl --columns=name,link_state,error "
                               "list Interface"
                             : SET_ROOT "ecmp-reroute=true",
                    "next hop %s is dead: port %s has been down for %.0f s.  "
                    "%s", *name ? name : port, port, seconds,
                    reroutes ? "Its flows take any others that are live."
                             : "Its share of the flows is lost.");
        }
    }
}
