# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Gateways that disagree about a connection, since one has missed news."""

import time

from spillway_rig.packets import ACK, RST, SYN

from .common import wait_until
from .conversations import FIN
from .mesh import PUBLIC, Mesh, clients, is_synced, peers_of, table
from .restarts import restart, start_again
from .trio import set_timeouts


def _start(box, n=2):
    """The first gateway has connections from host 1, on ports 1000 to 1002.
    They go a second after they close."""
    mesh = Mesh(box, n)
    for gateway in mesh.gateways:
        set_timeouts(gateway.switch, [gateway.zone], {"tcp_close": 1})
        gateway.switch.configure({"state-file": "state",
                                  "state-checkpoint-ms": 0})
    mesh.join()
    for port in (1000, 1001, 1002):
        mesh.gateways[0].connect(1, port)
    time.sleep(0.3)
    mesh.settle()
    return mesh, *mesh.gateways


def _end_two_and_reuse_one(gateway):
    for port in (1000, 1001):
        gateway.request(1, port, RST | ACK)
    wait_until("their end", lambda: len(table(gateway.switch)) == 1)
    gateway.connect(2, 1000)


def _check_reuse(mesh):
    mesh.settle()
    lines = mesh.common_table()
    assert clients(lines) == [(1, 1002), (2, 1000)] and len(lines) == 2, lines


def after_partition(box):
    """One of them is busy until the cable is pulled."""
    mesh, a, b = _start(box)
    mesh.hub.shell("ip link set to1 nomaster")
    a.request(1, 1001, ACK)
    mesh.cut(1)
    _end_two_and_reuse_one(b)
    mesh.mend(1)
    _check_reuse(mesh)


def after_crash(box):
    mesh, a, b = _start(box)
    a.switch.appctl("spillway/state-save")
    a.switch.process.kill()
    _end_two_and_reuse_one(b)
    start_again(a.switch)
    _check_reuse(mesh)


def just_before_crash(box):
    """The checkpoint and the peer's copy are too close to tell by time."""
    mesh, a, _ = _start(box)
    a.request(1, 1000, ACK)
    a.switch.appctl("spillway/state-save")
    a.request(1, 1000, FIN | ACK)
    before = mesh.common_table()
    assert "".join(before).count("CLOSING") == 1, before
    a.switch.process.kill()
    start_again(a.switch)
    assert mesh.common_table() == before


def picked_up(box):
    """After a crash, a packet comes before the peer's copy, and then a reset.
    The peer must hear of that, though the new entry has never opened."""
    mesh, a, _ = _start(box)
    mesh.cut(1)
    a.switch.process.kill()
    start_again(a.switch)
    a.set_zone(a.zone)
    assert not table(a.switch)
    a.request(1, 1000, ACK)
    mesh.mend(1)
    a.request(1, 1000, RST)
    wait_until("its end", lambda: all(
        len(table(switch)) == 2 for switch in mesh.switches))


def third_gateway(box):
    """It meets the second again before it meets the first."""
    mesh, a, b, c = _start(box, 3)
    mesh.cut(3)
    a.flush(1, 1000)
    c.net.shell("ip route add blackhole 10.99.0.1")
    mesh.hub.shell("ip link set to3 master hub")
    wait_until("the second", lambda: is_synced(b.switch))
    c.net.shell("ip route del blackhole 10.99.0.1")
    assert clients(mesh.common_table()) == [(1, 1001), (1, 1002)]


def hearsay(box):
    """The third gateway's copy of a rival comes before the original."""
    mesh, a, b, _ = _start(box, 3)
    mesh.cut(1)
    a.connect(5, 2000)
    time.sleep(0.2)
    b.connect(6, 2000)
    a.net.shell("ip route add blackhole 10.99.0.2")
    a.switch.configure({"state-sync-peers": "tcp:10.99.0.3:1"})
    mesh.hub.shell("ip link set to1 master hub")
    wait_until("its copy",
               lambda: peers_of(a.switch)[0]["receiving"] == "synced")
    a.net.shell("ip route del blackhole 10.99.0.2")
    mesh.join()
    mesh.settle()
    assert not clients(mesh.common_table())[3:]


def handed_over(box):
    mesh, a, b = _start(box)
    mesh.cut(1)
    a.connect(5, 2000)
    a.connect(5, 2001)
    b.connect(6, 2000)
    restart(a.switch)
    mesh.mend(1)
    mesh.settle()
    assert clients(mesh.common_table())[3:] == [(5, 2001)]
    for gateway in (a, b):
        gateway.reply(2000, ACK)
        assert gateway.last_sent("in")[1] == (PUBLIC, 2000)


def forgotten(box):
    """The second host's packet takes the first's port, until that is back."""
    mesh, a, _ = _start(box)
    for host in (1, 2):
        a.request(host, 3000)
        a.reply(a.last_sent("out")[0][1])
    before = mesh.common_table()

    def takes_port():
        """Each flush keeps the zone empty, until the port's bar has ended."""
        a.flush_zone()
        a.request(2, 3000)
        return a.last_sent("out")[0] == (PUBLIC, 3000)

    wait_until("the port", takes_port)
    wait_until("their return", lambda: table(a.switch) == before)
    assert mesh.common_table() == before


def late_record(box):
    mesh, a, b = _start(box)
    mesh.hub.shell("ip link set to1 nomaster")
    a.request(1, 1000, FIN | ACK)
    time.sleep(0.4)
    b.switch.ofctl("mod-flows", "br0", "in_port=in,ip,actions=ct(commit,"
                   f"zone={b.zone},nat,exec(set_field:9->ct_mark))")
    b.request(1, 1000, ACK)
    mesh.hub.shell("ip link set to1 master hub")
    assert "mark=9" in mesh.common_table()[0]


def reopened(box, passes="1"):
    """All three packets come before the sender looks.  OVN takes two passes,
    of which the first ends the old connection and the second commits."""
    mesh, a, _ = _start(box)
    if passes == "2":
        a.switch.set_flows("br0", [
            f"in_port=in,ip,actions=ct(zone={a.zone},table=1)",
            f"table=1,ip,actions=ct(commit,zone={a.zone},nat(src={PUBLIC})),"
            "out"])
    a.request(1, 1000, RST | ACK, SYN, RST)
    wait_until("its end", lambda: all(
        len(table(switch)) == 2 for switch in mesh.switches))
