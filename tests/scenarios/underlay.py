# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""How a tunnel finds its route, its source address and its next hop."""

import ipaddress
import re

from spillway_rig import packets, sandbox, services

from .common import base_version, numbered, openflow_rig, wait_until
from .tunnels import add_underlay

GATEWAY_MACS = ["02:00:00:00:0f:0a", "02:00:00:00:0f:0b"]
# The prefix of the underlay, and that of a network beyond its gateways.
NETWORKS = {"4": ("192.0.2.", "198.51.100.", 24),
            "6": ("fd00:f::", "fd00:e::", 64)}


def _ip(switch, *commands, family="4"):
    """Runs commands of "ip" in the daemon's network namespace."""
    switch.sandbox.run(switch.dir, "nsenter", f"-t{switch.process.pid}", "-n",
                       sandbox.program("ip"), f"-{family}", "-batch", "-",
                       stdin="".join(f"{line}\n" for line in commands))
    switch.sync()


def _rig(box):
    """br0 has the generator.  br1 is the underlay, and records on "wire"."""
    rig = openflow_rig(box, "")
    rig.switch.add_bridge("br1")
    rig.recorders["wire"] = rig.switch.add_recorder("br1", "wire")
    add_underlay(rig, "br1")
    rig.switch.set_flows("br1", [f"{kind},actions=output:wire"
                                 for kind in ("arp", "udp", "udp6")])
    rig.output()        # What the kernel sent before those flows.
    return rig


def _add_tunnel(switch, remote, *options):
    switch.add_port("br0", "t", "type=geneve", f"options:remote_ip={remote}",
                    *options)
    switch.set_flows("br0", ["in_port=in,actions=output:t"])


def _add_gateways(switch, near):
    for i, mac in enumerate(GATEWAY_MACS):
        switch.appctl("tnl/neigh/set", "br1", f"{near}1{i}", mac)


def _send(rig, count=10):
    """Returns what 'count' packets from the generator put on the wire."""
    rig.switch.settle()
    rig.output()
    rig.generator.play(numbered(count))
    return rig.output()["wire"]


def _assert_sent_to(rig, mac):
    macs = [frame[:6].hex(":") for frame in _send(rig)]
    assert macs == [mac] * 10, macs


def _is_early_release(switch):
    return bool(re.search(r"\) 3\.(1\.[0-4]|3\.0)\b",
                          switch.appctl("version")))


def other_tables(box, family):
    """A table that no rule leads to has a longer prefix for the far end, by a
    device that is not the switch's."""
    near, far, length = NETWORKS[family]
    rig = _rig(box)
    _add_gateways(rig.switch, near)
    _add_tunnel(rig.switch, f"{far}2")
    _ip(rig.switch, f"route add {far}0/{length} via {near}10", family=family)
    _assert_sent_to(rig, GATEWAY_MACS[0])

    other = {"4": "203.0.113.", "6": "fd00:d::"}[family]
    _ip(rig.switch, "link add other type veth peer other-end",
        "link set other up", "link set other-end up")
    box.run(box.dir, "nsenter", f"-t{rig.switch.process.pid}", "-n", "tee",
            "/proc/sys/net/ipv6/conf/other/disable_ipv6", stdin="0")
    _ip(rig.switch, f"address add {other}1/{length} dev other"
        + " nodad" * (family == "6"), family=family)

    # The low byte of the second number is that of the main table.
    for table in (100, 256 + 254):
        _ip(rig.switch, f"route add {far}2 via {other}2 table {table}",
            family=family)
        _assert_sent_to(rig, GATEWAY_MACS[0])

    # Nor do they count when the main table is read again.
    _ip(rig.switch, f"route replace {far}0/{length} via {near}11",
        family=family)
    _assert_sent_to(rig, GATEWAY_MACS[1])


def own_table(box):
    """The underlay's only route to the far end is in a table of its own.
    Stock takes that before 3.1.5 and 3.3.1, and after those ignores it."""
    rig = _rig(box)
    _add_gateways(rig.switch, "192.0.2.")
    _add_tunnel(rig.switch, "198.51.100.2")
    _ip(rig.switch, "route add default via 192.0.2.11",
        "route add 198.51.100.0/24 via 192.0.2.10 table 100")
    takes_it = _is_early_release(rig.switch)
    _assert_sent_to(rig, GATEWAY_MACS[not takes_it])


def foreign_source(box):
    """Those releases also send with a local_ip that is not the host's."""
    rig = _rig(box)
    _add_gateways(rig.switch, "fd00:f::")
    _add_tunnel(rig.switch, "fd00:f::10", 'options:local_ip="fd00:f::77"')
    assert len(_send(rig)) == 10 * _is_early_release(rig.switch)


def multipath(box, family):
    """The far end is beyond two gateways, and a third has the default."""
    near, far, length = NETWORKS[family]
    rig = _rig(box)
    _add_gateways(rig.switch, near)
    rig.switch.appctl("tnl/neigh/set", "br1", f"{near}2", services.FAR_MAC)
    _add_tunnel(rig.switch, f"{far}2")
    _ip(rig.switch, f"route add default via {near}2", family=family)
    _assert_sent_to(rig, services.FAR_MAC)

    _ip(rig.switch, f"route add {far}0/{length} nexthop via {near}10 "
        f"nexthop via {near}11", family=family)
    _assert_sent_to(rig, GATEWAY_MACS[0])


def no_ipv6_rules(box):
    """A host that boots with IPv6 disabled has no routing rules for it."""
    rig = _rig(box)
    _add_gateways(rig.switch, "192.0.2.")
    _add_tunnel(rig.switch, "192.0.2.10")
    _ip(rig.switch, "rule del table main", "rule del table local", family="6")
    _assert_sent_to(rig, GATEWAY_MACS[0])


def ipv6_source(box):
    """Each of two local addresses, as an option and from a flow."""
    rig = _rig(box)
    switch = rig.switch
    _ip(switch, "address add fd00:f::9/64 dev br1 nodad", family="6")
    wait_until("the route", lambda: "fd00:f::9/128"
               in switch.appctl("ovs/route/show"))
    _add_gateways(switch, "fd00:f::")
    _add_tunnel(switch, "fd00:f::10")
    switch.add_port("br0", "by-flow", "type=geneve", "options:remote_ip=flow",
                    "options:local_ip=flow")
    for source in ("fd00:f::1", "fd00:f::9"):
        switch.vsctl("set", "Interface", "t", f'options:local_ip="{source}"')
        for actions in ("output:t", f"set_field:{source}->tun_ipv6_src,"
                        "set_field:fd00:f::10->tun_ipv6_dst,output:by-flow"):
            switch.set_flows("br0", [f"in_port=in,actions={actions}"])
            sources = [str(ipaddress.ip_address(frame[22:38]))
                       for frame in _send(rig)]
            assert sources == [source] * 10, (actions, sources)


def request_source(box):
    """The tunnel starts at a loopback address, and leaves by an internal port
    that is not its bridge's own.  A gateway can answer only the port."""
    rig = _rig(box)
    switch = rig.switch
    switch.add_port("br1", "end", "type=internal")
    switch.add_address("end", "203.0.113.1/24")
    switch.add_address("lo", "198.51.100.1/32")
    _add_tunnel(switch, "203.0.113.2", "options:local_ip=198.51.100.1")
    sources = {str(ipaddress.ip_address(frame[28:32]))
               for frame in _send(rig, 1)}
    assert sources == {"203.0.113.1"}, sources


def request_loop(box):
    """The underlay floods into tunnels that have no next hop yet, so that each
    request for one needs them all."""
    rig = _rig(box)
    switch = rig.switch
    switch.set_flows("br1", ["arp,actions=flood", "udp,actions=output:wire"])
    _add_tunnel(switch, "192.0.2.10")

    def add_loop(host):
        switch.add_port("br1", f"loop{host}", "type=geneve",
                        f"options:remote_ip=192.0.2.{host}")

    # With one, stock gets as far as its limit on depth.  With two, that is
    # billions of requests.
    add_loop(100)
    switch.appctl("ofproto/trace", "br0", "in_port=100")
    requests = len(rig.output()["wire"])
    assert 2 <= requests < 25, requests

    for host in range(101, 110):
        add_loop(host)
    switch.vsctl("set", "Interface", "t", "options:remote_ip=192.0.2.11")
    targets = {frame[41] for frame in _send(rig, 1)}
    assert 11 in targets, targets
    _add_gateways(switch, "192.0.2.")
    wait_until("the tunnel's packets", lambda: any(
        frame[:6] == packets.mac(GATEWAY_MACS[1]) for frame in _send(rig)))


def nested_request(box):
    """The underlay of one tunnel is reached through another."""
    rig = _rig(box)
    switch = rig.switch
    switch.add_bridge("br2")
    switch.add_address("br2", "203.0.113.1/24")
    switch.add_port("br2", "outer", "type=vxlan",
                    "options:remote_ip=192.0.2.10")
    switch.set_flows("br2", ["arp,actions=output:outer"])
    _add_tunnel(switch, "203.0.113.2")
    switch.appctl("ofproto/trace", "br0", "in_port=100")
    targets = {frame[41] for frame in rig.output()["wire"]}
    assert targets == {10}, targets


def renamed(box):
    """One transaction replaces a tunnel by another to the same far end, as
    ovn-controller's does when a chassis gets a new name."""
    rig = _rig(box)
    switch = rig.switch
    _add_gateways(switch, "192.0.2.")
    _add_tunnel(switch, "192.0.2.10")
    for old, new in (("t", "u"), ("u", "v")):
        switch.vsctl("del-port", old, "--", "add-port", "br0", new, "--",
                     "set", "Interface", new, "type=geneve",
                     "options:remote_ip=192.0.2.10")
        error = switch.vsctl("get", "Interface", new, "error").strip()
        assert error == "[]", error
        switch.set_flows("br0", [f"in_port=in,actions=output:{new}"])
        _assert_sent_to(rig, GATEWAY_MACS[0])


def foreign_multipath(box):
    """The route's first next hop is not behind the switch."""
    rig = _rig(box)
    _add_gateways(rig.switch, "192.0.2.")
    _add_tunnel(rig.switch, "198.51.100.2")
    _ip(rig.switch, "link add other type veth peer other-end",
        "link set other up", "link set other-end up",
        "address add 203.0.113.1/24 dev other",
        "route add default via 192.0.2.10",
        "route add 198.51.100.0/24 nexthop via 203.0.113.2 "
        "nexthop via 192.0.2.10")
    # From 3.5 on, stock takes that next hop.
    assert len(_send(rig)) == 10 * (base_version() < (3, 5))
