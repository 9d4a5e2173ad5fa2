/* Copyright (c) 2026 The Spillway Authors.
 * SPDX-License-Identifier: Apache-2.0 */

/* Peers that could not take over this gateway's connections, or give it
 * theirs. */

#include <config.h>
#include "check.h"

#include "ovs/json-access.h"

#define SHOW "ovs-appctl spillway/state-show"

static void
check_peer(struct check *c, const struct json *peer)
{
    const char *name = member_string(peer, "peer");
    const char *state = member_string(peer, "state");
    const char *error = member_string(peer, "error");
    double seconds = member_number(peer, "lag_ms") / 1000;

    if (!strcmp(member_string(peer, "sending"), "down")) {
        finding(c, WARNING, "peer-down", SHOW, "peer %s lacks the connections "
                "of the last %.0f s, which a switch-over would break: %s.",
                name, seconds, *error ? error : "it has not answered yet");
    } else if (!strcmp(state, "down")) {
        finding(c, WARNING, "peer-silent", SHOW, "peer %s does not send its "
                "connections.  Its state-sync-peers must have this gateway's "
                "state-sync-listen, and it must send from that address of its "
                "own.", name);
    } else if (!strcmp(state, "no room")) {
        bool is_ours = !strcmp(member_string(peer, "receiving"), state);

        finding(c, WARNING, "peer-no-room", "ovs-appctl dpctl/ct-get-limits",
                "some connections %s peer %s have found no room %s.  Raise "
                "conntrack-limit or their zone's limit.",
                is_ours ? "from" : "for", name, is_ours ? "here" : "there");
    } else if (!strcmp(state, "copying")) {
        finding(c, NOTE, "peer-copying", SHOW, "a full copy to or from peer "
                "%s is under way.  Wait for it before a switch-over.", name);
    } else if (!strcmp(state, "behind")) {
        finding(c, WARNING, "peer-lag", SHOW, "the connections to or from "
                "peer %s are over a second behind.  The link is too slow, or "
                "a ct_sync thread lacks a CPU.", name);
    }
    if (member_integer(peer, "missing_zones")) {
        finding(c, NOTE, "peer-zone", "ovn-nbctl list Gateway_Chassis",
                "peer %s has connections in %"PRId64" zones that this gateway "
                "lacks, such as that of %s.  This gateway cannot take over "
                "those routers or ports.", name,
                member_integer(peer, "missing_zones"),
                check_word(c, member_string(peer, "missing_zone")));
    }
}

/* 'report' is from spillway/state-show, and may be null. */
void
check_peers(struct check *c, const struct json *report)
{
    const struct json *sync = member(report, "sync");
    const char *listen = member_string(sync, "listen");
    size_t n_peers = n_elements(member(sync, "peers"));
    const struct json *peer, *error;

    FOR_EACH_ELEMENT (error, member(sync, "key_errors")) {
        finding(c, WARNING, "key-value",
                "ovs-vsctl get Open_vSwitch . other_config", "%s.",
                as_string(error));
    }
    if (n_peers == 1 && !strcmp(member_string(element(member(sync, "peers"),
                                                      0), "state"), "self")) {
        finding(c, WARNING, "peer-self", SET_ROOT "state-sync-peers=PEER",
                "the only peer is this gateway itself, so it has no standby.");
    }
    if (n_peers && !*listen) {
        finding(c, WARNING, "peer-listen",
                SET_ROOT "state-sync-listen=pssl:PORT", "this gateway has "
                "peers, but does not listen for their connections.");
    } else if (*member_string(sync, "listen_error")) {
        finding(c, WARNING, "peer-listen", SHOW, "cannot listen on %s: %s.",
                listen, member_string(sync, "listen_error"));
    }
    if (*member_string(sync, "last_stranger")) {
        finding(c, NOTE, "peer-stranger", SHOW, "%s has tried to send its "
                "connections, and is not in state-sync-peers.",
                member_string(sync, "last_stranger"));
    }
    FOR_EACH_ELEMENT (peer, member(sync, "peers")) {
        check_peer(c, peer);
    }
}
