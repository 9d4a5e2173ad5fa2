# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The alert rules, on what healthy and faulty gateways report."""

import json
import os
import re
import time
from pathlib import Path

from spillway_rig import cables, ovn, packets
from spillway_rig.generator import Generator
from spillway_rig.switch import NULL_PORT

from .common import (VERIFY, bridge, losses, need_two_cpus, numbered, slowly,
                     tool, wait_until)
from .failover import from_next_hop
from .mesh import Mesh
from .natted import COLLECTOR, NETWORKS, Gateway, udp

RULES = Path(os.environ["SOURCE"]) / "utilities/ovs-spillway/alerts.yml"


def _scrape(switch):
    text = tool(switch.sandbox, "metrics", f"--target={switch.dir}/vswitchd."
                "ctl", status=None).stdout
    return time.monotonic(), {name: float(value) for name, value in re.findall(
        r"^([^#].*) (\S+)$", text, re.M)}


def _record(switch):
    """Returns each series as its value and its growth in a minute."""
    start, old = _scrape(switch)
    time.sleep(1.5)
    end, new = _scrape(switch)
    return {name: (value, (value - old.get(name, 0)) * 60 / (end - start)
                   * ("_total" in name)) for name, value in new.items()}


def _expect(switch, *alerts, series=None):
    """Requires just 'alerts' to fire, if things stay as they are recorded."""
    box, series = switch.sandbox, series or _record(switch)
    assert all(f"Spillway{name}\n" in RULES.read_text() for name in alerts)
    print(f"Expecting {alerts}, with these losses in a minute:", {
        name: growth for name, (_, growth) in series.items()
        if growth and name.startswith("spillway_lost_packets_total")})
    (box.dir / "tests.yml").write_text(json.dumps({
        "rule_files": [str(RULES)],
        "tests": [{
            "interval": "1m",
            "input_series": [{"series": name,
                              "values": f"{value:f}+{max(0, growth):f}x20"}
                             for name, (value, growth) in series.items()],
            "promql_expr_test": [{
                "expr": 'group by (alertname) (ALERTS{alertstate="firing"})',
                "eval_time": "20m",
                "exp_samples": [{"labels": f'{{alertname="Spillway{name}"}}',
                                 "value": 1} for name in alerts]}]}]}))
    box.run(box.dir, "promtool", "test", "rules", "tests.yml")


def each_rule_is_tested(box):
    box.run(box.dir, "promtool", "check", "rules", str(RULES))
    own = Path(__file__).read_text()
    assert not [name for name in re.findall(r"alert: Spillway(\w+)",
                                            RULES.read_text())
                if f'"{name}"' not in own]


def gateway(box):
    """It has BFD, an ACL's log, sFlow, IPFIX and a NAT log."""
    gateway = Gateway(box, {**VERIFY, "nat-log-collector": COLLECTOR[0]}, [])
    switch, collector = gateway.switch, gateway.listen()
    gateway.ovn.nbctl("--log", "acl-add", "ls-in", "from-lport", "1", "udp",
                      "allow")
    switch.vsctl("--", "--id=@s", "create", "sFlow", 'target="127.0.0.1:6343"',
                 "sampling=2", "agent=lo", "--", "--id=@i", "create", "IPFIX",
                 'targets="127.0.0.1:4740"', "sampling=2", "--", "set",
                 "Bridge", "br-in", "sflow=@s", "ipfix=@i")
    hops = [ovn.next_hop(hop) for hop in (0, 1)]
    with gateway.bfd_routes(NETWORKS[0]) as alive:
        _expect(switch)
        assert gateway.next_hops() == dict.fromkeys(hops, ("up", None))
        gateway.generator.load([udp("10.0.0.2", i + 1) for i in range(100)])
        gateway.generator.start(rate=200)
        series = _record(switch)
        _expect(switch, series=series)
        assert "userspace_action_error" not in losses(switch)
        assert re.search(r"userspace_action_error .* total: \d\d\d",
                         switch.appctl("coverage/show"))

        # No gateway can be made to have this fault.
        name = next(name for name in series if "differences" in name)
        _expect(switch, "FastPathDiffers", series={**series, name: (1, 0)})

        gateway.generator.stop()
        alive.remove(1)
        wait_until("BFD", lambda: gateway.next_hops()[hops[1]] == ("down",
                                                                   "bfd"))
        gateway.ovn.sync()
        switch.appctl("revalidator/purge")
        _expect(switch, "NextHopDown")
        assert f"{hops[1]} is dead: its BFD" in gateway.findings()[
            "dead-next-hop"]["message"]

        since = time.time()
        alive.add(1)
        wait_until("BFD", lambda: gateway.next_hops()[hops[1]][0] == "up")
        gateway.ovn.sync()
        collector.close()
        # NAT keeps a low port low, and two hosts can use up those.
        gateway.generator.load([udp("10.0.0.3", port)
                                for port in range(1024, 21024)])
        gateway.generator.start(rate=200)
        _expect(switch, "NatLogIncomplete")
        assert {hop["address"] for hop in switch.show("ecmp")["next_hops"]
                if hop["changed_at_ms"] > 1000 * since} == {hops[1]}

        switch.configure({"nat-log-collector": None, "conntrack-limit": 10})
        _expect(switch, "PacketLoss", "ConnectionTableFilling")
        gateway.generator.stop()

    gateway.ovn.nbctl("lr-route-del", "gw")
    wait_until("the sessions to be forgotten", lambda: not gateway.next_hops())


def silent_next_hop(box):
    """No packet has ever needed either of the two that do not answer."""
    def placement():
        gateway.rig.output()
        gateway.generator.play(frames)
        return {cables.flow_of(frame): port
                for port, sent in gateway.rig.output().items()
                for frame in sent if frame[:6] in macs}

    def requests():
        return {frame[12] for frame in gateway.rig.output()["b"]
                if frame[0] & 1 and (frame[38:42] == bytes([10, 0, 2, 2])
                                     or frame[54:55] == b"\x87")}

    gateway = Gateway(box, networks=[])
    macs = {packets.mac(ovn.next_hop_mac(hop)) for hop in (0, 1)}
    silent = [ovn.next_hop(1, version) for version in (4, 6)]
    for address in silent:
        gateway.ovn.nbctl("static-mac-binding-del", "lrp-b", address)
    gateway.switch.ofctl("add-group", "br-a", "group_id=1,type=select")
    gateway.rig.gateway.add_routes(NETWORKS)
    wait_until("the silence", lambda: gateway.next_hops() == dict.fromkeys(
        silent, ("down", "unresolved")))
    _expect(gateway.switch, "NextHopDown")
    assert "has not answered" in gateway.findings()["dead-next-hop"]["message"]

    frames = [udp(host, port) for host, ports in (
        ("10.0.0.2", range(1000, 1100)), ("fd00::2", range(2000, 2100)))
        for port in ports]
    assert list(placement().values()) == ["a"] * len(frames)
    wait_until("ARP and a solicitation", lambda: time.sleep(2.5)
               or requests() == {0x08, 0x86})

    reply = from_next_hop(1, silent[0], "10.0.2.1", packets.UDP,
                          packets.udp(1, 2))[:12] + bytes.fromhex(
        "08060001080006040002") + b"".join(
            packets.mac(mac) + bytes([10, 0, 2, host]) for mac, host in (
                (ovn.next_hop_mac(1), 2), (ovn.uplink_mac(1), 1)))
    gateway.generator.load([reply])
    gateway.generator.send(count=1, patient=True, port=2)
    wait_until("its flows", lambda: "b" in placement().values())
    wait_until("its state", lambda: gateway.next_hops()[silent[0]][0] == "up")
    gateway.switch.appctl("fdb/add", "br-b", "b", "0", ovn.next_hop_mac(1))

    # One that no route has any more is forgotten.
    gateway.ovn.nbctl("lr-route-del", "gw", NETWORKS[1])
    wait_until("the other", lambda: silent[1] not in gateway.next_hops())
    _expect(gateway.switch)


def load(box):
    switch = bridge(box, {"pmd-backlog-size": 8192})
    generator = Generator(box, [switch.add_cable("br0", "in")]).connect()
    switch.add_device("br0", "null", NULL_PORT)
    box.run(box.dir, "nsenter", f"-t{switch.process.pid}", "-n", "ip", "link",
            "set", "br0", "up")
    generator.load(numbered(100))
    for actions, rate, alerts in (
            ("null", 2000, []), ("LOCAL", 2000, ["KernelTraffic"]),
            (slowly("null", 2000), 200000,
             ["Overloaded", "PmdSaturated", "PacketLoss"])):
        switch.set_flows("br0", [f"in_port=in,ip,actions={actions}"])
        generator.start(rate=rate)
        if "Overloaded" in alerts:
            wait_until("the overload",
                       lambda: switch.backlog_queue("in")["overloaded"])
        series = _record(switch)
        generator.stop()
        _expect(switch, *alerts, series=series)


def daemons(box):
    mesh = Mesh(box, 2)
    mesh.join()
    first, second = mesh.switches
    _expect(first)
    second.stop()
    _expect(first, "PeerBehind")
    _expect(second, "Down")
    second.start()

    need_two_cpus(box)
    switch = bridge(box)
    switch.add_recorder("br0", "a")
    for task in os.listdir(f"/proc/{switch.process.pid}/task"):
        os.sched_setaffinity(int(task), {box.cpu})
    _expect(switch, "PmdUnpinned")
