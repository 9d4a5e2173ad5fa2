# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""A standby for the how-to's gateway, whose table must follow that one's."""

import collections
import re

from .common import bridge
from .edge import Namespace
from .mesh import PORT, peers_of, settle, zones_of
from .restarts import start_again

# The standby's number for a zone that has an owner is this much higher.
SKEW = 1000

# TCP that is opening or has closed has at most this many seconds left.  So has
# a copy that outlives its original.
FLEETING = 45

LINE = re.compile(r"^(.*,reply=\(.*?\))(?:,zone=(\d+))?(?:,timeout=(\d+))?"
                  r"(.*)", re.M)

Entry = collections.namedtuple("Entry", "state seconds_left")


def _dump(switch, zones=None):
    """Returns the entries by their tuples and zone, which 'zones' may map."""
    text = switch.sandbox.run(switch.dir, "ovs-appctl", "-t",
                              f"{switch.dir}/vswitchd.ctl",
                              "dpctl/dump-conntrack", "-s")
    return {(tuples, (zones or {}).get(zone, zone)): Entry(state, int(left))
            for tuples, zone, left, state in (
                found.groups("0") for found in LINE.finditer(
                    re.sub(r",packets=\d+,bytes=\d+", "", text)))}


class Standby:
    """It has no traffic and no state file, so all that it knows is from the
    gateway.  It has no ovn-controller either, and is told the zones once."""

    def __init__(self, edge):
        self._gateway = edge.gateway
        net, active = Namespace(edge.box), edge.nets["gateway"]
        active.shell(f"ip link add admin type veth peer admin netns {net.pid}")
        self.switch = bridge(edge.box, wrapper=net.enter, dpdk=False)
        self.n_compared = 0

        self._zones = {}
        for owner, zone in zones_of(edge.gateway).items():
            own = str(int(zone) + SKEW)
            self._zones[own] = zone
            self.switch.vsctl("br-set-external-id", "br0", f"ct-zone-{owner}",
                              own)
        for n, (end, switch) in enumerate(((active, edge.gateway),
                                           (net, self.switch)), 1):
            end.shell(f"ip address add 10.99.0.{n}/24 dev admin;"
                      "ip link set admin up")
            switch.configure({
                "state-sync-listen": f"ptcp:{PORT}",
                "state-sync-peers": f"tcp:10.99.0.{3 - n}:{PORT}"})

    def crash_and_restart(self):
        self.switch.process.kill()
        start_again(self.switch)

    def _differences(self):
        """Traffic goes on, so this judges what is the same on the gateway
        before and after it reads the standby."""
        before = _dump(self._gateway)
        settle([self._gateway, self.switch])
        copies = _dump(self.switch, self._zones)
        after = _dump(self._gateway)

        wrong = {}
        for key in before.keys() | copies.keys():
            old, copy, new = before.get(key), copies.get(key), after.get(key)
            if (old and old.state) != (new and new.state):
                continue
            if not new or (key[0].startswith("tcp")
                           and old.seconds_left <= FLEETING):
                # This need not have been sent, but its copy must not last.
                agrees = not copy or copy.seconds_left <= FLEETING or (
                    new and new.state == copy.state)
            else:
                agrees = copy and copy.state == new.state
                self.n_compared += 1
            if not agrees:
                wrong[key] = new, copy
        return wrong

    def check(self):
        """Waits for the standby to catch up, and compares the two tables."""
        n_compared = self.n_compared
        if first := self._differences():
            # A connection whose ports were used again just then seems to have
            # stood still.  That does not happen to one twice in a row.
            wrong = [(key, *states) for key, states
                     in self._differences().items() if key in first]
            assert not wrong, (len(wrong), wrong[:5], peers_of(self.switch))
        assert self.n_compared > n_compared
