# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Faults of stock in the datapath's actions, and in bonds."""

import ipaddress
import os
import re
import struct

from spillway_rig import packets, sandbox, services
from spillway_rig.generator import Generator
from spillway_rig.switch import NULL_PORT, cpu_mask

from .common import (Rig, bridge, each_mode, need_two_cpus, numbered,
                     openflow_rig, wait_until)
from .tunnels import add_underlay

MEMBERS = ["m0", "m1"]


def _add_tunnel(rig, *settings):
    """Gives br0 a Geneve port, whose packets the recorder "wire" gets."""
    switch = rig.switch
    switch.add_bridge("br1")
    rig.recorders["wire"] = switch.add_recorder("br1", "wire", *settings)
    add_underlay(rig, "br1")
    switch.appctl("tnl/neigh/set", "br1", "192.0.2.2", services.FAR_MAC)
    switch.set_flows("br1", ["udp,actions=output:wire"])
    switch.add_port("br0", "tunnel", "type=geneve", "options:csum=true",
                    "options:remote_ip=192.0.2.2")
    rig.output()        # What the kernel sent before br1 had its rule.


def headroom(box):
    """The outer headers take 190 bytes, and an mbuf has 128 for them.  At this
    MTU, the longest frames leave no room at its end either.  A tag then needs
    more room again."""
    mtu = 2020
    switch = bridge(box)
    device = switch.add_cable("br0", "in", f"mtu_request={mtu}")
    rig = Rig(switch, Generator(box, [device], mtu=mtu).connect(), {}, ["br0"])
    _add_tunnel(rig, "mtu_request=3000")
    switch.ofctl("add-tlv-map", "br0",
                 "{class=0xffff,type=1,len=124}->tun_metadata0,"
                 "{class=0xffff,type=2,len=8}->tun_metadata1")
    switch.set_flows("br0", ["in_port=in,actions=set_field:1->tun_metadata0,"
                             "set_field:2->tun_metadata1,output:tunnel"])
    switch.set_flows("br1", ["udp,actions=mod_vlan_vid:5,output:wire"])
    frames = numbered(300, (64, 1500, mtu + 18))
    for _ in each_mode(switch):
        allocations = []
        for _ in ("cold", "warm"):
            rig.generator.play(frames)
            sent = rig.output()["wire"]
            assert [frame[194:] for frame in sent] == frames, len(sent)
            assert all(packets.has_good_checksums(frame[:12] + frame[16:])
                       for frame in sent)
            allocations.append(re.findall(r"Alloc_count:\d+", switch.appctl(
                "dpdk/get-malloc-stats")))
        assert allocations[0] and allocations[0] == allocations[1], allocations


def zone_timeouts(box):
    """The policy is new to the daemon twice: when it is added, and after a
    restart."""
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.vsctl("--", "--id=@dp", "create", "Datapath", "datapath_version=0",
                 "--", "set", "Open_vSwitch", ".", "datapaths:netdev=@dp")
    switch.vsctl("add-zone-tp", "netdev", "zone=5", "udp_first=5000")

    def seconds_left():
        switch.set_flows("br0", ["udp,actions=ct(commit,zone=5),output:a"])
        switch.appctl("dpctl/flush-conntrack")
        rig.generator.play([packets.ip("10.0.0.2", "20.0.0.1", packets.UDP,
                                       packets.udp(1000, 2000))])
        assert len(rig.output()["a"]) == 1
        return int(re.search(r"timeout=(\d+)", switch.appctl(
            "dpctl/dump-conntrack", "-s"))[1])

    assert seconds_left() > 4000
    rig.replace_daemon("ovs-vswitchd")
    assert seconds_left() > 4000


def metered_packet_out(box):
    """A controller's ARP packet is changed outside the datapath.  It passes a
    meter, and its copy for the tunnel is made in a nested list of actions."""
    rig = openflow_rig(box, "a")
    switch = rig.switch
    _add_tunnel(rig)
    switch.ofctl("add-meter", "br0",
                 "meter=1,pktps,stats,band=type=drop,rate=1000")
    switch.set_flows("br0", ["arp,actions=meter:1,set_field:2->arp_op,"
                             "output:tunnel,output:a"])
    request, reply = (
        packets.ethernet(0x0806, struct.pack("!HHBBH", 1, 0x0800, 6, 4, op)
                         + bytes(range(38))) for op in (1, 2))
    switch.ofctl("--timeout=60", "packet-out", "br0",
                 f"in_port=in packet={request.hex()} actions=table")
    output = rig.output()
    assert output["a"] == [reply], output
    assert list(map(packets.inside_geneve, output["wire"])) == [reply], output
    assert "packet_in_count:1 " in switch.ofctl("meter-stats", "br0")


def _solicitation(options, trailer=b""):
    ends = [ipaddress.ip_address(text) for text in ("fd00::2", "fd00::1")]
    rest = bytes(4) + ends[1].packed + options
    checksum = packets.checksum(
        ends[0].packed + ends[1].packed
        + struct.pack("!HHBB", 58, 4 + len(rest), 135, 0) + rest)
    return packets.ip(*ends, 58, bytes([135, 0]) + checksum + rest,
                      ttl=255) + trailer


def nd_options(box):
    """Setting the link-layer address changes that option wherever it is among
    the others, and nothing that lies past the end of the packet."""
    def unknown(units, claimed=None):
        return bytes([200, claimed or units]) + bytes(8 * units - 2)

    old, new = (b"\1\1" + packets.mac(f"02:00:00:00:00:0{i}") for i in (1, 2))
    before = unknown(1) + unknown(3)
    untouched = [_solicitation(unknown(4), old),
                 _solicitation(unknown(2, claimed=3), bytes(8) + old)]
    rig = openflow_rig(box, "a")
    rig.switch.set_flows("br0", [
        "icmp6,icmp_type=135,icmp_code=0,"
        "actions=set_field:02:00:00:00:00:02->nd_sll,output:a"])
    for _ in each_mode(rig.switch):
        for frame, expected in (
                (_solicitation(before + old), _solicitation(before + new)),
                *zip(untouched, untouched)):
            rig.generator.play([frame])
            sent = rig.output()["a"]
            assert sent == [expected], (sent, expected)


def bond_restart(box):
    """The database names the active member by its address, which a tap port
    can keep from one daemon to the next."""
    switch = bridge(box)
    addresses = {name: f"02:00:00:00:01:0{i}"
                 for i, name in enumerate(MEMBERS)}
    commands = ["add-bond", "br0", "bond", *MEMBERS, "bond_mode=active-backup"]
    for name, address in addresses.items():
        commands += ["--", "set", "Interface", name, "type=dpdk",
                     f'options:dpdk-devargs="net_tap_{name},mac={address}"',
                     f"options:n_rxq={switch.pmds + 1}"]
    switch.vsctl(*commands)
    for name, address in addresses.items():
        wait_until(name, lambda: f"member {name}: enabled"
                   in switch.appctl("bond/show"))
        switch.appctl("bond/set-active-member", "bond", name)
        switch.vsctl("wait-until", "Port", "bond",
                     f'bond_active_slave="{address}"')
        switch.replace_daemon(sandbox.program(
            "stock" if os.environ.get("STOCK") else "ovs-vswitchd"))
        text = switch.appctl("bond/show")
        assert f"active member mac: {address}({name})" in text, text


def bond_load(box, cause):
    """The counters from which a bond learns its load start again at 0."""
    if cause == "pmd":
        need_two_cpus(box)
    switch = bridge(box)
    device = switch.add_cable("br0", "in")
    switch.add_bond("br0", "bond", dict.fromkeys(MEMBERS, NULL_PORT),
                    "other_config:lb-output-action="
                    + ("true" if cause == "pmd" else "false"))
    switch.vsctl("set", "Port", "bond",
                 "other_config:bond-rebalance-interval=1000")
    switch.appctl("fdb/add", "br0", "m0", "0", packets.ROUTER_MAC)
    generator = Generator(box, [device]).connect()
    generator.load(numbered(1, (1024,)))

    def kilobytes():
        return sum(map(int, re.findall(r"(\d+) kB load",
                                       switch.appctl("bond/show"))))

    def send(count):
        """Returns the load after the bond has next looked at it."""
        switch.answer_lacp("br0", MEMBERS)
        switch.settle()
        generator.send(count=count, patient=True)
        switch.wait_idle()
        switch.settle()
        before = kilobytes()
        wait_until("a rebalance", lambda: kilobytes() != before)
        return kilobytes()

    def set_bfd(value):
        switch.vsctl(*(word for name in MEMBERS for word in (
            "--", "set", "Interface", name, f"bfd:enable={value}")))

    assert 0 < send(20000) <= 20000
    if cause == "pmd":
        switch.configure({"pmd-cpu-mask": cpu_mask([box.cpu])})
    else:
        set_bfd("true")         # Nothing answers it.
        wait_until("the members to fail",
                   lambda: all(f"member {name}: disabled"
                               in switch.appctl("bond/show")
                               for name in MEMBERS))
        set_bfd("false")
    load = send(5000)
    assert load <= 25000, load
