# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The fast path under real OVN."""

import random

from spillway_rig import ovn, packets, traffic
from spillway_rig.generator import Generator

from . import captures
from .common import (NO_SHEDDING, VERIFY, Rig, gateway_rig, need_two_cpus,
                     start_switch, wait_until)

NETWORKS = ["20.0.0.0/16", "20.1.0.0/24", "2001:db8:1::/48"]


def regular(count=3000, networks=NETWORKS):
    return traffic.varied(random.Random(1), networks, count, odd=0, flows=600)


def count(output):
    return sum(map(len, output.values()))


def routed_captures(box):
    files = captures.files(box)
    rig = gateway_rig(box, ["0.0.0.0/0", "::/0"])

    def send():
        for path in files:
            loaded = rig.generator.load_file(path, router=packets.ROUTER_MAC)
            rig.generator.send(count=loaded["frames"], patient=True)

    output, hit_rate = rig.compare(send)
    assert output["a"] and output["b"] and hit_rate > 0.3, hit_rate


def damaged_packets(box):
    rig = gateway_rig(box, NETWORKS)
    frames = traffic.varied(random.Random(2), NETWORKS, 6000, odd=0.4)
    output, hit_rate = rig.compare(frames)
    assert 3000 < count(output) < 6000 and 0.4 < hit_rate < 0.95, hit_rate


def next_hops(box, n):
    rig = gateway_rig(box, NETWORKS, n_next_hops=int(n))
    output, hit_rate = rig.compare(regular())
    assert count(output) == 3000 and hit_rate > 0.99, hit_rate
    assert len({frame[:6] for frames in output.values()
                for frame in frames}) == int(n)


def vlans(box):
    rig = gateway_rig(box, NETWORKS, vlan=100)
    rig.gateway.ovn.nbctl("set", "Logical_Switch_Port", "ln-in",
                          "tag_request=7", "--", "clear",
                          "Logical_Switch_Port", "ln-b", "tag_request", "tag")
    rig.gateway.ovn.sync()
    rig.switch.appctl("fdb/add", "br-in", "patch-ln-in-to-br-int", "7",
                      packets.ROUTER_MAC)
    rig.switch.appctl("fdb/add", "br-b", "b", "0", ovn.next_hop_mac(1))
    output, hit_rate = rig.compare([frame[:12] + b"\x81\0\0\7" + frame[12:]
                                    for frame in regular()])
    assert count(output) == 3000 and hit_rate > 0.99, hit_rate
    assert {frame[12:16] for frame in output["a"]} == {b"\x81\0\0\x64"}
    assert {frame[12] for frame in output["b"]} == {0x08, 0x86}


def policies(box):
    """Stateless ACLs, a drop, DSCP marking and gateway_mtu."""
    rig = gateway_rig(box, NETWORKS)
    rig.gateway.ovn.nbctl(
        "acl-add", "ls-in", "from-lport", "100", "tcp.dst == 443", "drop",
        "--", "acl-add", "ls-in", "from-lport", "50", "ip", "allow-stateless",
        "--", "qos-add", "ls-a", "to-lport", "10", "udp", "dscp=12",
        "--", "set", "Logical_Router_Port", "lrp-b",
        "options:gateway_mtu=1500")
    rig.gateway.ovn.sync()
    output, hit_rate = rig.compare(regular())
    assert 2000 < count(output) < 2900 and hit_rate > 0.99, hit_rate
    assert {frame[15] >> 2 for frame in output["a"]
            if frame[12] == 8 and frame[23] == packets.UDP} == {12}
    flows = rig.switch.appctl("dpctl/dump-flows")
    assert "check_pkt_len" in flows and "drop" in flows


def too_big(box):
    """Packets over gateway_mtu must not be forwarded."""
    rig = gateway_rig(box, NETWORKS)
    rig.gateway.ovn.nbctl(*(word for port in ovn.UPLINKS for word in (
        "--", "set", "Logical_Router_Port", f"lrp-{port}",
        "options:gateway_mtu=1300")))
    rig.gateway.ovn.sync()
    frames = [packets.ip("10.0.0.2", "20.0.0.1", packets.UDP,
                         packets.udp(1, 2, bytes(size)))
              for size in range(1260, 1290)]
    lengths = []
    for mode in ("off", "on", "on"):
        rig.switch.configure({"ecmp-fastpath": mode})
        rig.generator.play(frames)
        lengths.append(sorted(
            len(frame) for output in rig.output().values() for frame in output
            if frame[12:14] == b"\x08\x00"))
    assert lengths[0] == lengths[2] and 0 < len(lengths[0]) < len(frames)
    pmd = rig.switch.show("ecmp")["pmds"][0]
    assert pmd["hits"] and pmd["miss_reasons"]["too long"]


def series_rig(box, config=None):
    """Two ECMP routers in series, with two links between them."""
    rig = gateway_rig(box, [], config)
    nb = rig.gateway.ovn
    nb.add_router("first")
    nb.nbctl("lrp-del", "lrp-in", "--", "lrp-add", "first", "lrp-in",
             packets.ROUTER_MAC, "10.0.0.1/24", "fd00::1/64")
    for i in (1, 2):
        for router, peer, host in (("first", "gw", 1), ("gw", "first", 2)):
            nb.nbctl("lrp-add", router, f"{router}{i}",
                     f"02:00:00:00:0{i + 2}:0{host}", f"10.9.{i}.{host}/24",
                     f"fd09:{i}::{host}/64", f"peer={peer}{i}")
    nb.add_routes("first", [(network, f"fd09:{i}::2" if ":" in network
                             else f"10.9.{i}.2")
                            for network in NETWORKS for i in (1, 2)])
    rig.gateway.add_routes(NETWORKS)
    rig.gateway.finish()
    return rig


def in_series(box):
    output, hit_rate = series_rig(box).compare(regular())
    assert count(output) == 3000 and hit_rate > 0.99, hit_rate
    assert {frame[22] for frame in output["a"]
            if frame[12] == 8} == {1, 62, 126, 253}


def bond(box, lb_output):
    switch = start_switch(box)
    gateway = ovn.Gateway(switch, vlan=100)
    gateway.add_routes(NETWORKS)
    recorders = {name: packets.PcapTail(switch.dir / f"{name}.pcap")
                 for name in ("a0", "a1")}
    switch.add_bond("br-a", "a", {name: f"net_pcap{{n}},tx_pcap={tail.path}"
                                  for name, tail in recorders.items()},
                    f"other_config:lb-output-action={lb_output}")
    recorders["b"] = switch.add_recorder("br-b", "b")
    device = switch.add_cable("br-in", "in")
    gateway.finish(["a0", "b"])

    rig = Rig(switch, Generator(box, [device]).connect(), recorders,
              ["br-int", "br-in"], gateway)
    rig.counted_ports = ["in", "b"]
    frames = regular()

    def send():
        switch.answer_lacp("br-a", ["a0", "a1"])
        rig.generator.play(frames)

    # Each daemon deals hash values to the members at random, so they count as
    # one port beside stock.  Within ours, a flow must keep its member.
    output, hit_rate = rig.compare(send, across_daemons=lambda output: {
        "a": output["a0"] + output["a1"], "b": output["b"]})
    assert count(output) == 3000 and hit_rate > 0.99, hit_rate
    assert min(map(len, output.values())) > 300, [*map(len, output.values())]
    assert (("lb_output" in switch.appctl("dpctl/dump-flows"))
            == (lb_output == "true"))


def jumbo_vhost_two_pmds(box):
    need_two_cpus(box)
    switch = start_switch(box, {
        **VERIFY, **NO_SHEDDING,
        "pmd-cpu-mask": hex(1 << box.cpu | 1 << box.pmd_cpu)}, megabytes=2400)
    gateway = ovn.Gateway(switch)
    gateway.add_routes(NETWORKS)
    devices = [switch.add_vhost(f"br-{name}", name, "mtu_request=9000",
                                queues=2) for name in ("in", "a", "b")]
    generator = Generator(box, devices, cpus=[box.cpu] * 2, mtu=9000).connect()
    switch.wait_vhost(["in", "a", "b"], 2)
    switch.vsctl("set", "Interface", "in", "other_config:pmd-rxq-affinity="
                 f'"0:{box.cpu},1:{box.pmd_cpu}"', "--", "set", "Open_vSwitch",
                 ".", "other_config:pmd-rxq-isolate=false",
                 "other_config:pmd-rxq-assign=group")
    gateway.finish()
    generator.load(packets.udp_flows(
        200, ovn.destinations(NETWORKS[:1], 200), (64, 1518, 9018)))

    result = generator.send(count=600, rate=2000, patient=True, stamp=True,
                            linger_us=1000000)
    assert sum(result["received"]) == 600 and not result["reordered"], result
    assert min(result["received"][1:]) > 100
    pmds = switch.show("ecmp")["pmds"][:2]
    assert all(pmd["verified"] > 100 and not pmd["differences"]
               for pmd in pmds), pmds


def route_changes(box):
    networks = ["20.0.0.0/16"]
    rig = gateway_rig(box, networks)
    switch, nbctl = rig.switch, rig.gateway.ovn.nbctl
    rig.generator.load(packets.udp_flows(512, ovn.destinations(networks, 512),
                                         [64]))
    rig.generator.start(rate=20000, patient=True)

    def next_hops_in_use():
        """Those of packets that the fast path takes from now on."""
        rig.gateway.ovn.sync()

        def let_pass():
            switch.clear_stats()
            wait_until("hits",
                       lambda: switch.pmd_stats()["ecmp fastpath hits"] > 1024)
            return {frame[:6] for recorder in rig.recorders.values()
                    for frame in recorder.read()}
        let_pass()
        macs = let_pass()
        return {i for i in range(4)
                if packets.mac(ovn.next_hop_mac(i)) in macs}

    assert next_hops_in_use() == {0, 1}
    nbctl("--ecmp", "lr-route-add", "gw", networks[0], ovn.next_hop(2))
    assert next_hops_in_use() == {0, 1, 2}
    nbctl("lr-route-del", "gw", networks[0], ovn.next_hop(1))
    assert next_hops_in_use() == {0, 2}
    nbctl("lr-route-add", "gw", "20.0.0.0/20", ovn.next_hop(3))
    assert next_hops_in_use() == {3}
    nbctl("lr-route-del", "gw")
    assert next_hops_in_use() == set()
    rig.gateway.add_routes(networks)
    assert next_hops_in_use() == {0, 1}
    rig.generator.stop()


def ipv6_megaflows(box):
    """One route needs few megaflows, however many its destinations."""
    networks = ovn.prefixes(1, 6)
    rig = gateway_rig(box, networks)
    rig.generator.play(packets.udp_flows(
        2000, ovn.destinations(networks, 2000), [64]))
    assert sum(frame[12:14] == b"\x86\xdd" for frames in rig.output().values()
               for frame in frames) == 2000
    assert rig.switch.pmd_stats()["miss with success upcall"] < 100


def toggling(box):
    """The key changes the classifiers' prefix fields under upcalls."""
    networks = ovn.prefixes(200) + ovn.prefixes(200, 6)
    rig = gateway_rig(box, networks)
    rig.generator.load(traffic.varied(random.Random(4), networks, 20000, 0))
    rig.generator.start(rate=30000)
    for i in range(30):
        if i % 2 == 0:
            rig.switch.appctl("revalidator/purge")
        rig.switch.configure({"ecmp-fastpath": ("on", "off")[i % 2]})
    rig.generator.stop()
    assert rig.switch.pmd_stats()["miss with success upcall"] > 1000
