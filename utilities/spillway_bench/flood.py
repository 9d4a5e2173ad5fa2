# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What a flood of SYNs does to the connections that are open."""

import time

from spillway_rig.conversations import CLIENTS, PUBLIC
from spillway_rig.sandbox import Error, wait_until

from .callers import OvsCaller
from .translators import PATIENCE

N_OPEN = 4096
GROUP_SIZE = 32
OPEN_RATE = 200000              # Packets a second, of all open connections.
FLOOD_RATE = 1000000
NEARLY_FULL = 0.9               # Of the limit.


def _open(ovs: OvsCaller) -> int:
    """Starts the connections, and returns the number of their entries."""
    ovs.start_calls(N_OPEN, group_size=GROUP_SIZE, groups=N_OPEN // GROUP_SIZE,
                    rate=OPEN_RATE, flood_rate=FLOOD_RATE)
    # No connection is far ahead of the others.
    wait_until("the connections' data",
               lambda: ovs.switch.port_stats()["in"]["tx"] > 8 * N_OPEN)
    n = ovs.entries()
    if not n or n % N_OPEN or ovs.established() != n:
        raise Error(f"{N_OPEN} connections have made {n} entries, of which "
                    f"{ovs.established()} are established")
    return n


def _change_address(ovs: OvsCaller) -> None:
    """Gives new entries another public address.  An evicted connection could
    otherwise be picked up again unnoticed."""
    ovn = ovs.gateway.ovn
    for subnet in CLIENTS.subnets():
        ovn.nbctl("lr-nat-add", "gw", "snat", str(PUBLIC[2]), str(subnet))
    ovn.sync()


def flood(ovs: OvsCaller, scale: float, seconds: float) -> dict[str, float]:
    """Fills the share 'scale' of the table, which is then its limit, and goes
    on for 'seconds'."""
    switch = ovs.switch
    n_entries = _open(ovs)
    limit = max(round(scale * int(switch.appctl("dpctl/ct-get-maxconns"))),
                4 * n_entries)
    switch.appctl("dpctl/ct-set-maxconns", str(limit))
    _change_address(ovs)

    ovs.generator.start_flood()
    wait_until("the flood to fill the table",
               lambda: ovs.entries() >= NEARLY_FULL * limit, PATIENCE)
    time.sleep(seconds)
    result = ovs.generator.stop()

    missing = N_OPEN * (1 - ovs.established() / n_entries)
    syns = result["flood_offered"] / result["flood_seconds"]
    return {"packets lost": result["lost"],
            "packets lost at a full ring": result["refused"],
            "connections evicted": max(result["changed"], missing),
            "million SYNs a second": syns / 1e6}
