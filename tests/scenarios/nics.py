# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The model NICs, and what the switch makes of them."""

import itertools
import json
import signal

from spillway_rig import ovn, packets
from spillway_rig.generator import Generator

from .common import (base_version, bridge, each_mode, flipped, openflow_rig,
                     slowly, stock_checks_ip_header, tool, wait_until)

# Examples of the RSS specification: source, destination, ports and hash.
HASHES = [("66.9.149.187", "161.142.100.80", 2794, 1766, 0x51ccc178),
          ("199.92.111.2", "65.69.140.83", 14230, 4739, 0xc626b0ea),
          ("24.19.198.95", "12.22.207.184", 12898, 38024, 0x5c2b394a),
          ("38.27.205.30", "209.142.163.6", 48228, 2217, 0xafc7327f),
          ("3ffe:2501:200:1fff::7", "3ffe:2501:200:3::1", 2794, 1766,
           0x40207d3d)]


def behaviour(box):
    switch = bridge(box, {"pmd-backlog-size": 4096, "ecmp-reroute": True,
                          "ecmp-hold-down-ms": 0})
    devices = [switch.add_cable("br0", "in", "options:n_rxq=16", slots=256),
               *(switch.add_cable("br0", name) for name in "ab")]
    switch.ofctl("add-group", "br0",
                 "group_id=1,type=select,bucket=actions=a,bucket=actions=b")
    generator = Generator(box, devices, mtu=2000).connect()

    def loss():
        return next(port["loss"] for port in switch.show("stats")["ports"]
                    if port["port"] == "in")

    # A flow fills its own queue, while the switch cannot run.
    switch.set_flows("br0", [f"ip,actions={slowly('output:br0')}",
                             f"ipv6,actions={slowly('output:br0')}"])
    for i, (src, dst, sport, dport, value) in enumerate(HASHES, 1):
        generator.load([packets.ip(src, dst, packets.TCP,
                                   packets.tcp(sport, dport))])
        switch.clear_stats()
        switch.freeze()
        generator.send(count=1000)
        switch.process.send_signal(signal.SIGCONT)
        switch.wait_idle()
        received = switch.port_stats()["in"]["rx"]
        assert loss()["no_descriptor"] == 1000 * i - received >= 744 * i
        assert [queue["queue"] for queue in switch.show("backlog")["pmds"][0][
            "rx"]["queues"] if queue["peak"]] == [value % 16]

    generator.load([bytes(1523)])
    generator.send(count=7)
    assert loss()["rx_errors"] == 7
    view = json.loads(tool(box, "top", "--json", "--interval=0.01",
                           f"--target={switch.dir}/vswitchd.ctl").stdout)
    assert ("receive_error", 7) in [(found["cause"], found["packets"])
                                    for found in view["losses"]]
    assert not view["uncounted"]

    def spread():
        return generator.send(count=200, patient=True,
                              linger_us=300000)["received"][1:]

    switch.set_flows("br0", ["in_port=in,actions=group:1"])
    generator.load(packets.udp_flows(
        200, ovn.destinations(["20.0.0.0/24"], 7), [64]))
    assert 50 < min(spread())
    generator.plug(1, False)
    wait_until("the carrier", lambda: switch.vsctl(
        "get", "Interface", "a", "link_state").strip() == "down")
    assert spread() == [0, 200]


def checksums(box):
    """Conntrack believes the driver, in the fast path as in stock."""
    frames = []
    for hosts in (("10.0.0.2", "20.0.0.1"), ("fd00::2", "2001::1")):
        udp = packets.ip(*hosts, packets.UDP, packets.udp(1000, 53),
                         udp_checksum=True)
        tcp = packets.ip(*hosts, packets.TCP, packets.tcp(1000, 80))
        frames += [udp, flipped(udp, -1), tcp, flipped(tcp, -1)]
    echo = b"\x08\0" + packets.checksum(b"\x08\0\0\1\0\1") + b"\0\1\0\1"
    ping = packets.ip("10.0.0.2", "20.0.0.1", 1, echo + bytes(20))
    frames += [ping, flipped(ping, -1), flipped(frames[0], 25)]

    rig = openflow_rig(box)
    rig.switch.set_flows("br0", [
        *(f"{protocol},actions=ct(commit,table=1)"
          for protocol in ("ip", "ipv6")),
        "table=1,ct_state=-inv,actions=a", "table=1,ct_state=+inv,actions=b"])

    def send(some=frames):
        rig.switch.appctl("dpctl/flush-conntrack")
        rig.generator.play(some * 50)

    # mlx5 calls nothing bad.
    stock_errs = box.nic == "mlx5" and not stock_checks_ip_header()
    if stock_errs:
        rig.compare(lambda: send(frames[:10]))
    output, rate = rig.compare(send, stock=not stock_errs)
    bad = {frames[i] for i in (1, 3, 5, 7, 10)}
    # From 3.7 on, stock checks ICMP whatever the driver says.
    if box.nic == "mlx5" or base_version() >= (3, 7):
        bad.add(frames[9])
    assert set(output["b"]) == bad
    assert rate > 0.2, rate


def no_header(box):
    """The NIC finds the checksum good, and the parser the header too long."""
    header = bytearray(packets.tcp(1000, 80))
    header[12] = 0xf0
    rig = openflow_rig(box, "a")
    rig.switch.set_flows("br0", ["ip,actions=mod_nw_dst:20.0.0.9,output:a"])
    for _ in each_mode(rig.switch):
        rig.generator.play([packets.ip("10.0.0.2", "20.0.0.1", packets.TCP,
                                       bytes(header))] * 2)
        assert [frame[33] for frame in rig.output()["a"]] == [9, 9]


def hidden(box):
    """A rewritten packet is parsed again where the parser cannot find it."""
    rig = openflow_rig(box, "a")
    rig.switch.ofctl("add-group", "br0", "group_id=1,type=select,"
                     "selection_method=dp_hash,bucket=actions=output:a")
    frame = packets.ip("10.0.0.2", "20.0.0.1", packets.TCP,
                       packets.tcp(1000, 80, payload=bytes(40)), vlan=7)
    for _ in each_mode(rig.switch):
        for push, then in itertools.product(
                ("push_vlan:0x88a8", "push_mpls:0x8847"),
                ("group:1", "controller,output:a")):
            rig.switch.set_flows("br0", [
                f"ip,actions=dec_ttl,mod_nw_dst:20.0.0.9,{push},{then}"])
            for _ in range(2):
                rig.generator.play([frame])
                sent, = rig.output()["a"]
                inside = sent[:12] + b"\x08\0" + sent[22:]
                assert inside[33] == 9 and packets.has_good_checksums(inside)
