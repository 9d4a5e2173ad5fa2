# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Packets that are waiting as a port goes, and another takes its number."""

import re

from spillway_rig import packets, services
from spillway_rig.generator import Generator
from spillway_rig.switch import NULL_PORT

from .backlog import depth, slow_sink
from .common import (NO_SHEDDING, assert_losses, each_mode, losses, numbered,
                     openflow_rig, wait_until)
from .datagrams import udp
from .scans import endless_scan
from .tunnels import add_underlay


def _number(switch, port):
    return re.search(rf"port (\d+): {port} ", switch.appctl("dpctl/show"))[1]


def _pass_number_on(switch, port, heir):
    """Removes 'port', and returns a recorder on br1 that has its number in the
    datapath."""
    number = _number(switch, port)
    switch.vsctl("del-port", port)
    recorder = switch.add_recorder("br1", heir)
    assert _number(switch, heir) == number
    return recorder


def fragments(box):
    rig = openflow_rig(box, "ab")
    switch = rig.switch
    switch.add_bridge("br1")
    switch.set_flows("br1", [])
    n = 0
    for _ in each_mode(switch):
        for ends, way in ((("10.0.0.2", "20.0.0.1"), "output:old"),
                          (("fd00::2", "fd00::3"),
                           "clone(dec_ttl,sample(probability=9,"
                           "collector_set_id=1),output:old),output:b")):
            def lead_to(way):
                switch.set_flows("br0", [
                    flow for ip in ("ip", "ipv6") for flow in (
                        f"{ip},dl_src={services.FAR_MAC},actions=ct(commit),b",
                        f"priority=1,{ip},actions=ct(commit),{way}")])

            n += 1
            datagram = udp(*ends, 1, 2, bytes(2000))
            lost = datagram.frames(1500, 2 * n)
            kept = datagram.frames(1500, 2 * n + 1, src_mac=services.FAR_MAC)
            switch.add_device("br0", "old", NULL_PORT)
            lead_to(way)
            rig.generator.play([lost[0], kept[0]])
            switch.wait_idle()
            lead_to("output:a")
            heir = _pass_number_on(switch, "old", f"heir{n}")
            rig.generator.play([lost[1], kept[1]])
            assert rig.output() == {"a": [], "b": kept} and not heir.read()
    assert_losses(switch, fragment_port_removed=n)


def fragment_input(box):
    """A fragment does not go on as if it had come from another bridge."""
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.add_bridge("br1")
    other = Generator(box, [switch.add_vhost("br0", "old")]).connect()
    switch.wait_vhost(["old"])
    switch.set_flows("br0", ["ip,actions=ct(table=1)", "table=1,actions=a"])
    first, last = udp("10.0.0.2", "20.0.0.1", 1, 2, bytes(2000)).frames(1500)
    other.play([first])
    switch.wait_idle()
    _pass_number_on(switch, "old", "heir")
    rig.generator.play([last])
    assert not rig.output()["a"]
    assert_losses(switch, fragment_port_removed=1)


def fragment_for_tunnel(box):
    """Another tunnel keeps the datapath's port."""
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.add_bridge("br1")
    add_underlay(rig, "br1")
    wire = switch.add_recorder("br1", "wire")
    for key in (1, 2):
        switch.add_port("br0", f"t{key}", "type=geneve", f"options:key={key}",
                        "options:remote_ip=192.0.2.2")
    first, last = udp("10.0.0.2", "20.0.0.1", 1, 2, bytes(2000)).frames(1300)
    for frame, key in ((first, 1), (last, 2)):
        switch.set_flows("br0", [f"ip,actions=ct(commit),t{key}"])
        rig.generator.play([frame])
        switch.wait_idle()
        switch.vsctl("--if-exists", "del-port", "t1")
    assert not [frame for frame in wire.read() if frame[23] == packets.UDP]
    wait_until("the count", lambda: losses(switch)["fragment_port_removed"])


def tunnel(box, gone):
    """Packets that wait for a neighbor go with their tunnel, or with the
    bridge that they were to enter."""
    rig = openflow_rig(box, "a")
    switch = rig.switch

    def add_tunnel(name, host):
        switch.add_port("br0", name, "type=geneve", f"options:key={name[1:]}",
                        f"options:remote_ip=192.0.2.{host}")

    def add_bridge(port):
        switch.add_bridge("br1")
        add_underlay(rig, "br1")
        return switch.add_recorder("br1", port)

    wire = add_bridge("wire")
    for name, host in (("t1", 7), ("t2", 7), ("t3", 8)):
        add_tunnel(name, host)
    switch.set_flows("br0", [f"ip,nw_dst=20.0.0.{i},actions=t{i}"
                             for i in (1, 2, 3)])
    for i in (1, 2, 3):
        rig.generator.play(numbered(1, dst=f"20.0.0.{i}"))
        switch.wait_idle()
    if gone == "tunnel":
        switch.vsctl("del-port", "t1")
    else:
        switch.vsctl("del-br", "br1")
        wire = add_bridge("new-wire")
    for host in (7, 8):
        switch.appctl("tnl/neigh/set", "br1", f"192.0.2.{host}",
                      services.FAR_MAC)
    switch.settle()

    keys = [frame[48] for frame in wire.read() if frame[23] == packets.UDP]
    assert keys == ([3] if gone == "tunnel" else []), keys
    wait_until("the count",
               lambda: losses(switch)["tunnel_unresolved"] == 3 - len(keys))


def _second_bridge(switch):
    """Adds br1, which sends whatever it receives to a port."""
    switch.add_bridge("br1")
    recorder = switch.add_recorder("br1", "witness")
    switch.set_flows("br1", ["actions=output:witness"])
    return recorder


def upcalls(box):
    switch = endless_scan(box, {})
    witness = _second_bridge(switch)
    wait_until("a full room", lambda: any(pmd["shed"] for pmd in switch.show(
        "ecmp", "--max-chains=0")["pmds"]))
    _pass_number_on(switch, "scan", "heir")
    switch.wait_idle()
    assert not witness.read()


def backlog(box):
    switch = slow_sink(box, NO_SHEDDING, cost=1000)
    witness = _second_bridge(switch)
    generator = Generator(box, [switch.add_vhost("br0", "in")]).connect()
    switch.wait_vhost(["in"])
    generator.play(numbered(60000))
    assert depth(switch)
    _pass_number_on(switch, "in", "heir")
    switch.wait_idle()
    assert not witness.read()
    assert switch.show("backlog")["removed_port_drops"]["rx"]
