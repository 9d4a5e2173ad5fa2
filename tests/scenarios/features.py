# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What operators add to an OVN router, against the distribution's daemon."""

import json
import random
import re
import struct
from ipaddress import ip_address

from spillway import ovn, packets, services

from .checks import live_findings
from .common import ON, gateway_rig, tool
from .conversations import CLIENT, Tuple, Udp

NETWORKS = ["20.0.0.0/16", "2001:db8:1::/48"]


def _flows(count, sizes=(64, 300)):
    return packets.udp_flows(count, ovn.destinations(NETWORKS[:1], 50), sizes)


def _pmd(rig):
    return rig.switch.show("ecmp")["pmds"][0]


def ping(box):
    rig = gateway_rig(box, NETWORKS)
    frames = []
    for i, dst in enumerate(ovn.destinations(NETWORKS, 400)):
        src, protocol, kinds = (("10.0.0.2", 1, (8, 0)) if dst.version == 4
                                else ("fd00::2", 58, (128, 129)))
        frames.append(packets.ip(src, dst, protocol, struct.pack(
            "!BBHHH", kinds[i % 3 == 0], 0, 0, i, 1) + bytes(32)))
    output, hit_rate = rig.compare(frames)
    assert min(map(len, output.values())) > 100 and hit_rate > 0.99, hit_rate


def stateless_nat(box):
    rig = gateway_rig(box, NETWORKS)
    public = ["30.0.0.1", "2001:db8:3::1"]
    for outside, inside in zip(public, ("20.0.0.1", "2001:db8:1::1")):
        rig.gateway.ovn.nbctl("--stateless", "lr-nat-add", "gw",
                              "dnat_and_snat", outside, inside)
    rig.gateway.ovn.sync()
    rng = random.Random(1)
    frames = []
    for i in range(1, 201):
        ends = Tuple(ip_address(("10.1.0.0", "fd00:1::")[i % 2]) + i,
                     ip_address(public[i % 2]), 1024 + i, 80)
        frames += [Udp(rng, ends, ends, [{}, {}]).ordinary(CLIENT)] * 3
    output, hit_rate = rig.compare(frames)
    assert sum(frame[30:34] == bytes([20, 0, 0, 1])
               for sent in output.values() for frame in sent) == 300
    assert hit_rate > 0.99 and not _pmd(rig)["partial_hits"], _pmd(rig)


def mtu_and_nat(box):
    """Packets within the limit never leave the fast path."""
    rig = gateway_rig(box, NETWORKS)
    services.Snat().install(rig.gateway)
    for port in ("in", *ovn.UPLINKS):
        rig.gateway.ovn.nbctl("set", "Logical_Router_Port", f"lrp-{port}",
                              "options:gateway_mtu=1000")
    rig.gateway.ovn.sync()
    frames = _flows(600, (64, 1018))
    output, hit_rate = rig.compare(frames * 3)
    assert sum(map(len, output.values())) == 1800 and hit_rate > 0.99
    assert not _pmd(rig)["partial_hits"], _pmd(rig)

    # These connections have shortcuts, which are for short packets.
    rig.generator.play(_flows(600, (1100,)))
    assert not any(rig.output().values())
    assert _pmd(rig)["miss_reasons"]["too long"] >= 100, _pmd(rig)


def meter(box):
    """The bucket holds 800 of the packets, and refills too slowly to count."""
    rig = gateway_rig(box, NETWORKS)
    rig.gateway.ovn.nbctl("qos-add", "ls-in", "from-lport", "100", "ip",
                          "rate=1", "burst=8000")
    rig.gateway.ovn.sync()
    switch = rig.switch
    name = re.search(r"meter=\d+", switch.ofctl("dump-meters", "br-int"))[0]
    bands = []

    def counts():
        return [int(n) for n in re.findall(
            r"(?:packet|byte)_(?:in_)?count:(\d+)",
            switch.ofctl("meter-stats", "br-int"))]

    def send():
        switch.ofctl("mod-meter", "br-int", f"{name},kbps,burst,stats,"
                     "band=type=drop,rate=1,burst_size=8000")
        rig.generator.play(_flows(1, (1254,)) * 1000)
        switch.wait_idle()
        bands.append(counts())

    output, hit_rate = rig.compare(send)
    assert sum(map(len, output.values())) == 800 and hit_rate > 0.99
    assert bands == [[1000, 1250000, 200, 250000]] * len(bands), bands


def copies(box):
    rig = gateway_rig(box, NETWORKS)
    switch = rig.switch
    for bridge, port in (("br-in", "mirror"), ("br-a", "flooded")):
        rig.recorders[port] = switch.add_recorder(bridge, port)
        rig.counted_ports.append(port)
    switch.vsctl(*"""--id=@p get Port mirror -- --id=@m create Mirror name=all
        select_all=true output_port=@p -- set Bridge br-in mirrors=@m
        """.split())
    switch.set_flows("br-a", ["actions=flood"])
    frames = _flows(1000)
    output, hit_rate = rig.compare(frames)
    assert sorted(output["mirror"]) == sorted(frames) and hit_rate > 0.99
    assert len(output["flooded"]) == len(output["a"]) > 300

    # The reports own up to the part that stock plays.
    switch.replace_config(ON)
    rig.generator.start(rate=5000)
    view = json.loads(tool(box, "top", "--json", "--interval=0.3",
                           f"--target={switch.dir}/vswitchd.ctl").stdout)
    assert [(pmd["whole_rate"], pmd["cause"]) for pmd in view["pmds"]] == [
        (0, "several outputs")], view
    message = live_findings(box, switch)["fastpath-share"]["message"]
    assert " 0% " in message and "several outputs" in message, message
    rig.generator.stop()


def sampling(box):
    rig = gateway_rig(box, NETWORKS)
    switch = rig.switch
    rig.gateway.ovn.nbctl("--log", "acl-add", "ls-in", "from-lport", "100",
                          "udp.src < 1100", "allow")
    switch.add_bridge("br-agent")
    switch.add_address("br-agent", "192.0.2.1/24")
    switch.vsctl(*"""--id=@s create sFlow agent=br-agent sampling=10
        target="192.0.2.2:6343" -- set Bridge br-in sflow=@s""".split())
    rig.gateway.ovn.sync()
    output, hit_rate = rig.compare(_flows(2000))
    assert sum(map(len, output.values())) == 2000 and hit_rate > 0.99
    assert _pmd(rig)["handoff_actions"]["sample"] > 1900, _pmd(rig)
