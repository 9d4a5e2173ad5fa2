# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""ovs-spillway trace, and the flows that top shows for losses."""

import contextlib
import json
import re
import signal
import subprocess

from spillway_rig import ovn, packets
from spillway_rig.sandbox import Error, program

from .common import (assert_plain_text, each_mode, numbered, openflow_rig,
                     tool, wait_until)
from .natted import PUBLIC, SERVER, Gateway, udp


@contextlib.contextmanager
def _tracing(switch, *args):
    """Yields the process once the daemon has its filter.  It ends by itself
    or not at all, and then has its 'text'."""
    with subprocess.Popen(
            [program("ovs-spillway"), "trace", *args,
             f"--target={switch.dir}/vswitchd.ctl"], text=True,
            stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert "Waiting for" in process.stderr.readline()
            yield process
            process.text, process.errors = process.communicate(timeout=60)
        finally:
            process.kill()


def _trace(rig, frames, pcap_filter, count=1):
    """Returns the steps of each packet, as pairs of a name and a text."""
    with _tracing(rig.switch, "--json", f"--count={count}",
                  pcap_filter) as process:
        rig.generator.play(frames)
    assert process.returncode == 0, process.errors
    return [[(step["step"], step["text"]) for step in packet["steps"]]
            for packet in json.loads(process.text)["packets"]]


def _texts(steps, name):
    return [text for step, text in steps if step == name]


def _story(steps):
    """Leaves out the ways in which hits and misses may differ."""
    return [step for step in steps
            if step[0] not in ("backlog", "miss", "megaflow")]


def through_ovn(box):
    gateway = Gateway(box, {"max-idle": 3600000})
    rig, frame = gateway.rig, udp("10.0.0.2", 5000)
    gateway.send([udp("10.0.0.3", port) for port in range(1, 50)] * 3)

    stories = []
    for mode in each_mode(gateway.switch):
        gateway.output()
        for i in range(4):
            steps, = _trace(rig, [udp("10.0.0.3", 1), frame], "src 10.0.0.2")
            print(*steps, sep="\n")
            stories += [_story(steps)] * (i in (0, 3))
        assert len(gateway.output()) == 8
        paths = {text.split(":")[0] for text in _texts(steps, "megaflow")}
        assert paths == {"stock path" if mode == "off" else "fast path"}
        assert _texts(steps, "backlog") and not _texts(steps, "miss")

    assert stories == stories[:2] * 3, stories
    assert steps[0] == ("receive", "in, queue 0, 60 bytes: "
                        f"udp 10.0.0.2:5000 > {SERVER}:7000")
    assert _texts(steps, "nat") == [f"now udp {PUBLIC}:5000 > {SERVER}:7000"]
    zones = set(re.findall(r'nat="(\d+)"', gateway.switch.vsctl(
        "get", "Bridge", "br-int", "external_ids")))
    assert len(zones & {re.match(r"zone (\d+): new", text)[1]
                        for text in _texts(steps, "conntrack")}) == 2
    hop = ovn.UPLINKS.index(steps[-1][1][0])
    assert steps[-2:] == [
        ("next hop", f"{ovn.next_hop_mac(hop)}, which is {ovn.next_hop(hop)}"),
        ("send", f"{ovn.UPLINKS[hop]}: udp {PUBLIC}:5000 > {SERVER}:7000")]
    ufid = _texts(steps, "megaflow")[0].split()[-1]
    assert ufid in gateway.switch.appctl("dpctl/dump-flows", "-m")

    # A packet that waits for its upcall is followed to its end.
    gateway.switch.configure({"ecmp-fastpath": "on"})
    tcp = packets.ip("10.0.0.9", "10.0.1.2", packets.TCP, packets.tcp(1, 2, 2))
    steps, = _trace(rig, [frame] * 200 + [tcp], "tcp")
    assert "waits" in _texts(steps, "miss")[0], steps
    assert _texts(steps, "megaflow")[0].startswith("upcall: ")
    assert steps[-1][0] == "send"

    gateway.switch.appctl("dpctl/ct-set-maxconns", "1")
    steps, = _trace(rig, [udp("10.0.0.2", 5001)], "udp")
    assert "refused: table full" in _texts(steps, "conntrack")[-1]
    assert steps[-1] == ("drop", "conntrack_table_full")
    arp = packets.ethernet(0x0806, bytes.fromhex("0001080006040002") + bytes(
        [2, 0, 0, 0, 0, 9, 10, 0, 0, 9, *bytes(6), 10, 0, 0, 1]))
    assert _texts(_trace(rig, [arp], "arp")[0], "userspace")
    lost = packets.ip("10.0.0.2", "99.0.0.1", packets.UDP, packets.udp(1, 2))
    for _ in ("miss", "hit"):
        assert _trace(rig, [lost], "udp")[0][-1] == ("drop", "openflow")


def filters_and_files(box):
    rig = openflow_rig(box, "a")
    switch, target = rig.switch, f"--target={rig.switch.dir}/vswitchd.ctl"
    switch.set_flows("br0", ["actions=output:a"])
    frames = numbered(300)
    inner = numbered(1, dst="20.0.0.7")[0]
    wanted = [inner, inner[:12] + b"\x81\x00\x00\x05" + inner[12:],
              packets.ip("1.0.0.1", "1.0.0.2", packets.UDP,
                         b"\0\1" + packets.geneve(1, 2, 3, inner)[2:])]
    flows = [steps[0][1].split(": ")[1] for steps in _trace(
        rig, [*frames, *wanted], "host 20.0.0.7", 3)]
    flow = "udp 10.0.0.2:1 > 20.0.0.7:2"
    assert set(flows) == {flow, f"{flow}, VLAN 5",
                          f"{flow} in udp 1.0.0.1:1 > 1.0.0.2:6081"}, flows

    # Tracing every tenth packet of a flow keeps their order, and all counts.
    rig.output()
    switch.clear_stats()
    path = box.dir / "trace.pcapng"
    with _tracing(switch, f"--write={path}", "--count=20", "udp[8:4]", "%",
                  "10", "=", "3") as process:
        rig.generator.play(frames)
    assert rig.output()["a"] == frames
    assert switch.pmd_stats()["packets received"] == len(frames)
    assert_plain_text(process.text)
    assert process.text.count("  send       a: udp") == 20
    copy = box.dir / "copy.pcap"
    copy.write_bytes(subprocess.check_output(
        [program("tcpdump"), "-Zroot", "-r", path, "-w", "-"]))
    assert packets.PcapTail(copy).read() == [
        frame for frame in frames[3:200:10] for _ in ("in", "out")]
    assert b"megaflow   fast path" in path.read_bytes()

    with _tracing(switch, "--json", "ip") as first:
        with _tracing(switch, "--json", "ip") as second:
            rig.generator.play(frames[:2])
            switch.wait_idle()
            second.send_signal(signal.SIGINT)
    assert (first.returncode, second.returncode) == (3, 0)
    assert "taken over" in first.errors
    assert len(json.loads(second.text)["packets"]) == 2
    assert not tool(box, "trace", "ip", "--duration=0.1", target).stdout

    # pcap's own check passes these, and its interpreter then aborts.
    for code in (14, 255, 262):
        try:
            switch.appctl("spillway/trace-start", "1", f"{code} 0 0 0,6 0 0 1")
            assert False, code
        except Error as error:
            assert "no BPF program" in str(error)

    for args, status, cause in (
            ([], 64, "needs a filter"), (["hots 1"], 64, "hots"),
            (["ip", "--count=1001"], 64, "1000"),
            (["ip6 protochain 6"], 3, "loops"),
            (["ip", "--write=/absent/x"], 3, "/absent/x")):
        assert cause in tool(box, "trace", *args, target, status=status).stderr


def lost_flows(box):
    gateway = Gateway(box)
    switch = gateway.switch

    def expect(frame, place, cause, port):
        def find():
            return next((loss["recent"] for loss in gateway.ask(
                "top", "--interval=0.2")["losses"] if loss["per_second"] and (
                    loss["place"], loss["cause"]) == (place, cause)), None)

        gateway.generator.load([frame, *(udp("10.0.0.4", 9),) * 9])
        gateway.generator.start(rate=2000)
        recent = wait_until(cause, find)
        screen = gateway.run("top", "--once", "--interval=0.2").stdout
        gateway.generator.stop()
        assert recent["lost"] and recent["port"] in port, recent
        assert re.search(rf"^{cause} +{recent['port']} +{recent['flow']}$",
                         screen, re.M), screen
        return recent["flow"]

    assert expect(packets.ip("10.0.0.2", "99.0.0.1", packets.TCP, packets.tcp(
        1, 2)), "datapath", "openflow", ["in"]) == (
            "tcp 10.0.0.2:1 > 99.0.0.1:2")
    switch.vsctl(*(word for port in ovn.UPLINKS for word in (
        "--", "set", "Interface", port, "mtu_request=1000")))
    assert expect(udp("10.0.0.2", 77, 1200), "transmit", "mtu",
                  ovn.UPLINKS) == f"udp {PUBLIC}:77 > {SERVER}:7000"
    switch.appctl("dpctl/ct-set-maxconns", "1")
    assert expect(udp("10.0.0.3", 5), "datapath", "conntrack_table_full",
                  ["in"]) == f"udp 10.0.0.3:5 > {SERVER}:7000"
