# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What operators add to an OVN router, against the distribution's daemon."""

import json
import random
import re
import struct
from ipaddress import ip_address

from spillway_rig import ovn, packets, services

from .checks import live_findings
from .common import (ON, fastpath_totals, gateway_rig, openflow_rig, tool,
                     wait_until)
from .conversations import CLIENT, Tuple, Udp
from .stateful import meter_counts

NETWORKS = ["20.0.0.0/16", "2001:db8:1::/48"]


def _flows(count, sizes=(64, 300)):
    return packets.udp_flows(count, ovn.destinations(NETWORKS[:1], 50), sizes)


def _pmd(rig):
    return fastpath_totals(rig.switch)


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

    def send():
        switch.ofctl("mod-meter", "br-int", f"{name},kbps,burst,stats,"
                     "band=type=drop,rate=1,burst_size=8000")
        rig.generator.play(_flows(1, (1254,)) * 1000)
        switch.wait_idle()
        bands.append(meter_counts(switch, "br-int"))

    output, hit_rate = rig.compare(send)
    assert sum(map(len, output.values())) == 800 and hit_rate > 0.99
    assert bands == [[1000, 1250000, 200, 250000]] * len(bands), bands
    assert 200 <= _pmd(rig)["partial_hits"] < 250, _pmd(rig)


def copies(box):
    rig = gateway_rig(box, NETWORKS)
    switch = rig.switch
    for bridge, port in (("br-in", "mirror"), ("br-a", "flooded")):
        rig.recorders[port] = switch.add_recorder(bridge, port)
        rig.counted_ports.append(port)

    def mirror(*settings):
        switch.vsctl(*"--id=@p get Port mirror -- --id=@m create Mirror "
                     "name=all select_all=true output_port=@p".split(),
                     *settings, *"-- set Bridge br-in mirrors=@m".split())

    mirror()
    switch.set_flows("br-a", ["actions=flood"])
    frames = _flows(1000)
    output, hit_rate = rig.compare(frames)
    assert sorted(output["mirror"]) == sorted(frames) and hit_rate > 0.99
    assert len(output["flooded"]) == len(output["a"]) > 300

    # A PMD hands over the batch in which it compiles a port's first copy.
    switch.clear_stats()
    rig.run(lambda: rig.generator.play(frames))
    assert _pmd(rig)["hits"] == len(frames), _pmd(rig)
    assert not _pmd(rig)["handoffs"], _pmd(rig)

    # The reports own up to any part that stock plays.
    mirror("snaplen=50")
    switch.appctl("revalidator/purge")
    switch.replace_config(ON)
    rig.generator.start(rate=5000)
    view = json.loads(tool(box, "top", "--json", "--interval=0.3",
                           f"--target={switch.dir}/vswitchd.ctl").stdout)
    # A sample can fall between two counts of one batch.
    assert len(view["pmds"]) == switch.pmds and all(
        pmd["whole_rate"] < 0.05 and pmd["cause"] == "trunc"
        for pmd in view["pmds"]), view
    message = live_findings(box, switch)["fastpath-share"]["message"]
    assert re.search(r" [0-4]% .*trunc", message), message
    rig.generator.stop()


def copies_keep_order(box):
    """Some segments of a connection reach a port as copies, and the others as
    themselves."""
    rig = openflow_rig(box)
    rig.switch.set_flows("br0", [
        "priority=2,tcp,tcp_flags=+psh,actions=output:a,output:b",
        "priority=1,tcp,actions=output:a"])
    frames = [packets.ip("10.0.0.2", "20.0.0.1", packets.TCP, packets.tcp(
        1, 2, 0x18 if i % 45 == 44 else 0x10, seq=i)) for i in range(4500)]

    def all_hit():
        rig.switch.clear_stats()
        rig.generator.play(frames)
        output = rig.output()
        return _pmd(rig)["hits"] == len(frames) and output

    assert wait_until("the megaflows", all_hit) == {"a": frames,
                                                    "b": frames[44::45]}
    assert not _pmd(rig)["handoffs"]


def sampling(box):
    rig = gateway_rig(box, NETWORKS)
    switch = rig.switch
    rig.gateway.ovn.nbctl("meter-add", "log", "drop", "1", "pktps", "--",
                          "--log", "--meter=log", "acl-add", "ls-in",
                          "from-lport", "100", "udp.src < 1124", "allow")
    switch.add_bridge("br-agent")
    switch.add_address("br-agent", "192.0.2.1/24")
    switch.vsctl(*"""--id=@s create sFlow agent=br-agent sampling=10
        target="192.0.2.2:6343" -- set Bridge br-in sflow=@s""".split())
    rig.gateway.ovn.sync()
    output, hit_rate = rig.compare(_flows(2000))
    assert sum(map(len, output.values())) == 2000 and hit_rate > 0.99

    # 100 packets are logged, and a tenth of all are sampled.
    pmd = _pmd(rig)
    assert 220 < pmd["handoff_actions"]["sample"] < 380, pmd
    assert not pmd["partial_hits"], pmd

    # The log's meter has dropped copies, on both paths, but no packet.
    assert int(switch.appctl("coverage/read-counter",
                             "datapath_drop_meter")) > 400
    metrics = tool(box, "metrics", f"--target={switch.dir}/vswitchd.ctl")
    assert not re.search(r'cause="meter".* [1-9]', metrics.stdout), metrics


def selection_fields(box):
    """Connections get stock's back ends, and next hops, from few megaflows."""
    rig = gateway_rig(box, NETWORKS)
    services.Nat().install(rig.gateway)
    rig.gateway.ovn.nbctl("qos-add", "ls-in", "from-lport", "100", "ip",
                          "rate=10000000")
    public = [services.VIP, "2001:db8:3::1"]
    for name, vip, back_end, fields in (
            ("v4", public[0], "20.0.0.{}", "ip_src,ip_dst,tp_src,tp_dst"),
            ("v6", f"[{public[1]}]", "[2001:db8:1::{}]", "eth_src,tp_src")):
        rig.gateway.ovn.nbctl(
            "lb-add", name, f"{vip}:80", ",".join(
                back_end.format(i) + ":8080" for i in range(1, 6)), "udp",
            "--", "lr-lb-add", "gw", name, "--", "set", "Load_Balancer", name,
            f"selection_fields={fields}")
    rig.gateway.ovn.sync()
    rng = random.Random(1)
    frames = []
    for i in range(2000):
        ends = Tuple(ip_address(("100.64.0.1", "fd00:1::1")[i % 2]) + i % 7,
                     ip_address(public[i % 2]), 1024 + i, 80)
        frames.append(Udp(rng, ends, ends, [{}, {}]).ordinary(CLIENT))

    def send():
        rig.switch.appctl("dpctl/flush-conntrack")
        rig.generator.play(frames)
        rig.switch.wait_idle()

    output, hit_rate = rig.compare(send)
    assert min(map(len, output.values())) > 200 and hit_rate > 0.99, hit_rate
    assert {frame[33] for sent in output.values() for frame in sent
            if frame[12] == 8} == {1, 2, 3, 4, 5}
    megaflows = rig.switch.appctl("dpctl/dump-flows").splitlines()
    assert len(megaflows) < 200, len(megaflows)
