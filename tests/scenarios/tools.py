# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The demo, the benchmark and the generator, as a user runs them."""

import json
import os
import random
import re
import signal
import struct
import subprocess
from pathlib import Path

from spillway_bench import flood, megaflows, report, scaling
from spillway_bench.arena import Series
from spillway_bench.callers import OvsCaller
from spillway_bench.deployments import CallingChassis
from spillway_rig import packets, sandbox
from spillway_rig.conversations import Traffic
from spillway_rig.deployments.kubernetes import Kubernetes
from spillway_rig.generator import Generator

from . import captures
from .common import SLOWDOWN, bridge, need_two_cpus, numbered, wait_until


def _start(box, name, *args):
    """Runs a tool whose temporary files go in a directory of their own."""
    temporary = box.dir / "t"
    temporary.mkdir(exist_ok=True)
    return subprocess.Popen(
        [sandbox.program(name), *map(str, args)], text=True, cwd=box.dir,
        stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        env={**os.environ, "TMPDIR": str(temporary)},
        preexec_fn=lambda: os.sched_setaffinity(0, {box.cpu, box.pmd_cpu}))


def _run(box, name, *args, status=0):
    process = _start(box, name, *args)
    output = process.communicate()[0]
    assert process.returncode == status, output
    assert "Traceback" not in output and not any((box.dir / "t").iterdir())
    return output


def demo(box):
    need_two_cpus(box)
    output = _run(box, "ovs-spillway-demo")
    for label in ("off", "on"):
        row = re.search(rf"^{label} +([\d.]+) +(\d+)% / \d+% +[\d.]+%$",
                        output, re.M)
        assert row and float(row[1]) > 0 and 40 < int(row[2]) < 60, output
    assert re.search(r"^stock +all that time +[\d.]+%$", output, re.M), output
    assert re.search(r"^Spillway +\d+ ms +[\d.]+%$", output, re.M)


def demo_capture(box):
    sent = captures.web(random.Random(1))
    sent += [packets.ip(*hosts, packets.UDP, packets.udp(53, 40000, bytes(40)))
             for hosts in (("198.18.0.1", "10.0.2.15"),
                           ("2001:db8::1", "fd00::15"))]
    source = captures.write_pcapng(box.dir / "web.pcapng", sent)
    output = _run(box, "ovs-spillway-demo", source)
    frames = [frame for port in "ab" for frame in packets.PcapTail(
        box.dir / f"{source.stem}-port-{port}.pcap").read()]
    assert f"Routing {len(sent)} packets" in output
    hits = int(re.search(r"(\d+) took the fast path", output)[1])
    assert 0.9 * len(sent) <= hits <= len(sent), output
    assert (sorted(frame[26:] for frame in frames)
            == sorted(frame[26:] for frame in sent))
    assert "exists" in _run(box, "ovs-spillway-demo", source, status=1)


def demo_bad_files(box):
    good = packets.write_pcap(box.dir / "good", numbered(3)).read_bytes()
    for content, cause in ((b"", "not a pcap"), (b"text\n" * 9, "not a pcap"),
                           (good[:24], "no packets"),
                           (good[:-5], "after packet 2"),
                           (good[:20] + b"\x71\0\0\0" + good[24:],
                            "not Ethernet"), (None, "No such file")):
        path = box.dir / ("absent" if content is None else "bad file.pcap")
        if content is not None:
            path.write_bytes(content)
        output = _run(box, "ovs-spillway-demo", path, status=1)
        assert cause in output and path.name in output, output


def demo_interrupted(box):
    process = _start(box, "ovs-spillway-demo")
    wait_until("OVN", lambda: list(box.dir.glob("t/*/*/controller.log")))
    children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
    pids = children.read_text().split()
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[0]
    assert process.returncode == 130 and len(pids) >= 5
    assert not any(Path(f"/proc/{pid}").exists() for pid in pids)
    assert not any((box.dir / "t").iterdir())


def bench(box):
    need_two_cpus(box)
    output = _run(box, "ovs-spillway-bench", "throughput", "bursts", "latency",
                  "--case=ipv4", "--case=14.88-into-1024", "--rounds=1",
                  "--seconds=0.1", "--json=out.json",
                  "--baseline", sandbox.program("ovs-vswitchd"))
    assert re.search(r"default / baseline-default: [\d.]+$", output, re.M)
    assert re.search(r"fastpath / stock\S*: [\d.]+, target 3", output), output
    results = json.loads((box.dir / "out.json").read_text())["results"]
    assert list(results) == ["throughput", "bursts", "latency"]
    for series in (results["throughput"][0], results["latency"][0]):
        assert {"stock", "fastpath"} <= set(series["samples"])
        assert all(samples[0] > 0 for samples in series["samples"].values())
    assert "unknown experiment" in _run(box, "ovs-spillway-bench", "speed",
                                        status=2)


def bench_targets(box):
    """The verdicts against VPP, from samples, since it is seldom installed."""
    for experiment, case, target in (("throughput", "ipv4", 1.5),
                                     ("throughput", "geneve-in", 1.3),
                                     ("routes", "ipv4-1000", 1.3),
                                     ("routes", "ipv4-10000", 1.5)):
        for rate, verdict in ((target, "met"), (target - 0.01, "MISSED")):
            text = report.format_series(experiment, Series(
                case, "Mpps", {"default": [rate], "vpp": [1]}))
            assert text.endswith(
                f"default / vpp: {rate:.4g}, target {target}: {verdict}"), text


def bench_short(box):
    need_two_cpus(box)
    output = _run(box, "ovs-spillway-bench", "connections", "--rounds=1",
                  "--case=short-tcp-12", "--case=short-udp", "--seconds=0.005",
                  "--contender=stock", "--contender=fastpath")
    for case in ("short-tcp-12", "short-udp"):
        assert re.search(rf"{case}, Mpps\n.*\n.*\n  fastpath / stock: \d",
                         output), output
        assert f"{case}, % of the time starved" in output


def bench_short_on_node(box):
    """Through tunnels and load balancers, whose choice is not known."""
    need_two_cpus(box)
    chassis = CallingChassis(box, Kubernetes(n_services=15, n_peers=3), None)
    assert chassis.short_connections(1, 8)["Mpps"] > 0


def bench_flood(box):
    """An eviction is noticed, even if the connection is picked up again."""
    need_two_cpus(box)
    ovs = OvsCaller(box, Traffic(flood.N_OPEN, packets.TCP), None)
    start_flood = ovs.generator.start_flood

    def evict():
        start_flood()
        wait_until("the flood", lambda: ovs.entries() > 3 * flood.N_OPEN)
        ovs.switch.appctl("dpctl/flush-conntrack")

    ovs.generator.start_flood = evict
    result = flood.flood(ovs, 0.02, 0.1)
    assert result["connections evicted"] > flood.N_OPEN / 2, result
    assert result["packets lost"] > result["packets lost at a full ring"]


def bench_scaling(box):
    need_two_cpus(box)
    output = _run(box, "ovs-spillway-bench", "scaling", "--rounds=1",
                  "--case=short-connections", "--contender=default",
                  "--seconds=0.05")
    assert re.search(r"short-connections, scaling\n  default +\d", output)
    for rate, verdict in ((1.8, "met"), (1.79, "MISSED")):
        assert report.format_series("scaling", Series("routing", "scaling", {
            "default": [rate], "testpmd": [2]})).endswith(f"0.9: {verdict}")


def bench_megaflows(box):
    sample = megaflows.Router(box, megaflows.Table(100, 4)).measure(True)
    assert sample["upcalls"] == sample["megaflows"] == 100
    assert min(sample[unit] for unit in ("us an upcall", "us a revalidation",
                                         "s of CPU to deny")) > 0
    for us, verdict in ((20, "met"), (21, "MISSED")):
        assert report.format_series("megaflows", Series(
            "next-hops", "us an upcall", {"64-hops": [us], "2-hops": [10]}
        )).endswith(f"at most 2: {verdict}")


def bench_scaling_checks(box):
    """Connections that stay open pass for that, but not for short ones."""
    case = scaling.Case(64)
    ovs = scaling.Replayer(box, case, [(box.pmd_cpu, case.write(box.dir)[0])],
                           None)
    ovs.warm_up()
    assert ovs.checked_rate(0.05) > 0
    ovs.case = scaling.Case(64, lifetime=2)
    try:
        ovs.checked_rate(0.05)
        assert False
    except sandbox.Error as error:
        assert "have made 0 entries" in str(error), error


def bench_remote(box):
    """The two-host mode, with a switch here as the other host."""
    switch = bridge(box)
    devices = [switch.add_memif("br0", name) for name in ("in", "out")]
    switch.set_flows("br0", ["in_port=in,actions=output:out"])
    _run(box, "ovs-spillway-bench", *(f"--device={d}" for d in devices),
         "--rounds=1", "--seconds=0.05", "--max-mpps=1", "--json=out.json")
    results = json.loads((box.dir / "out.json").read_text())["results"]
    values = {series["case"]: series["samples"]["remote"][0]
              for series in results["remote"]}
    assert values["64-bytes 0.1-Mpps p50"] > 0
    assert "1518-bytes zero-loss" in values


def _ports_report(box, *args):
    """Returns the sections of the report, and its samples by case and unit."""
    socket = f"socket={box.dir}/cable,socket-abstract=no"
    _run(box, "ovs-spillway-bench", "--rounds=1", "--contender=stock",
         "--contender=both", f"--seconds={0.02 * SLOWDOWN}",
         *(arg.format(socket) for arg in args))
    _, *parts = re.split(r"^== (.*) ==\n", (
        box.dir / "spillway-report.txt").read_text(), flags=re.M)
    sections = dict(zip(parts[::2], parts[1::2]))
    assert "Spillway" in sections["daemons"]
    assert "errors: " in sections["ovs-spillway check"]
    assert "rx backlog: size 131072" in sections["spillway/backlog-show"]
    return sections, {(series["case"], series["unit"]): series["samples"]
                      for series in json.loads(sections["samples"])["ports"]}


def bench_cabled_ports(box):
    need_two_cpus(box)
    sections, samples = _ports_report(
        box, "--port=net_memif0,role=server,{}", "--max-mpps=0.2",
        "--peer=net_memif1,role=client,{}")
    assert "net_memif" in sections["ports"]
    for size in (64, 512, 1518):
        latency = samples[f"{size}-bytes 0.1-Mpps p50", "us"]
        assert latency["stock"][0] > 0 and latency["both"][0] > 0
        assert f"{size}-bytes zero-loss" in sections["ports: median (range)"]

    for args, status, cause in (
            (["--peer=net_null0"], 2, "one --port"),
            (["--port=net_absent0"], 1, "net_absent0"),
            (["--port=net_null0,no-rx=1", "--peer=net_null0,no-rx=1"], 1,
             "is --peer cabled")):
        assert cause in _run(box, "ovs-spillway-bench", *args, status=status)


def bench_outside_traffic(box):
    need_two_cpus(box)
    capture = packets.write_pcap(box.dir / "outside.pcap", numbered(100))
    _, samples = _ports_report(
        box, f"--port=net_pcap0,rx_pcap={capture},infinite_rx=1",
        "--port=net_null0,no-rx=1")
    for unit in ("Mpps", "Mpps offered"):
        assert all(samples["outside", unit][name][0] > 0
                   for name in ("stock", "both")), samples


def bench_pmd_sweep(box):
    need_two_cpus(box)
    capture = packets.write_pcap(box.dir / "outside.pcap", numbered(100))
    port = f"--port=net_pcap0,{f'rx_pcap={capture},' * 2}infinite_rx=1"
    _, samples = _ports_report(box, port, "--port=net_null0,no-rx=1",
                               "--pmds=2", "--pmds=1")
    for name in ("stock", "both"):
        assert samples["queues", "PMDs with packets"][name] == [1]
        assert samples["2-pmds queues", "PMDs with packets"][name] == [2]
        assert samples["2-pmds outside", "times one PMD"][name] == [
            samples["2-pmds outside", "Mpps"][name][0]
            / samples["outside", "Mpps"][name][0]]

    for args, status, cause in ((["--pmds=2"], 2, "needs --port"),
                                ([port, "--pmds=0"], 2, "from 1 up"),
                                ([port, "--pmds=3"], 1, "2 PMDs at most")):
        assert cause in _run(box, "ovs-spillway-bench", *args, status=status)


def generator_queues(box):
    """Each of several queues sends its share, and never beyond the rate."""
    switch = bridge(box, {"pmd-tx-backlog-size": 8192})
    devices = [switch.add_vhost("br0", name, queues=2)
               for name in ("in", "out")]
    switch.set_flows("br0", ["in_port=in,actions=output:out"])
    generator = Generator(box, devices, cpus=[box.cpu] * 2).connect()
    switch.wait_vhost(["in", "out"], 2)
    generator.load(numbered(10))
    result = generator.send(count=1001, rate=5000, patient=True, stamp=True,
                            linger_us=500000)
    assert result["received"] == [0, 1001] and not result["reordered"], result
    assert result["seconds"] >= 0.199
    assert 0 < result["latency_us"]["p50"] <= result["latency_us"]["max"]
    try:
        generator.send(cuont=1)
        assert False
    except sandbox.Error as error:
        assert "cuont" in str(error)


def generator_conversations(box):
    """Its segments make a whole connection, and it notices a wrong one."""
    switch = bridge(box)
    devices = [switch.add_memif("br0", name) for name in ("in", "out")]
    recorder = switch.add_recorder("br0", "copy")
    generator = Generator(box, devices).connect()
    ends = "10.0.0.1", "10.0.0.2"
    generator.load([packets.ip(src, dst, packets.TCP,
                               packets.tcp(0, 80, payload=b"hello!"))
                    for src, dst in (ends, ends[::-1])])

    def converse(actions, calls=((0, 1),), **job):
        switch.set_flows("br0", ["in_port=in,actions=output:copy,output:out",
                                 f"tcp,in_port=out,actions={actions}"])
        generator.start_conversation(calls, **{"packets": 8, **job})
        try:
            return generator.wait()
        except sandbox.Error as error:
            return str(error)

    assert converse("output:copy,output:in")["received"] == [3, 5]
    switch.wait_idle()
    frames = recorder.read()
    assert all(map(packets.has_good_checksums, frames))
    segments = [struct.unpack_from("!IIxB", frame, 38) for frame in frames]
    client, server = segments[0][0], segments[1][0]
    assert segments == [
        (client, 0, 0x02), (server, client + 1, 0x12),
        (client + 1, server + 1, 0x10), (client + 1, server + 1, 0x10),
        (server + 1, client + 7, 0x10), (client + 7, server + 7, 0x11),
        (server + 7, client + 8, 0x11), (client + 8, server + 8, 0x10)]

    result = converse("output:in", first=1, count=100, group_size=7, groups=3)
    assert result["received"] == result["due"] == [300, 500], result
    switch.wait_idle()
    ports = {frame[34:36] for frame in [frames[0], *recorder.read()]}
    assert len(ports) == 101

    assert "wrong addresses" in converse("mod_tp_src:81,output:in")
    assert "at least 6" in converse("drop", packets=7)
    assert "must hold" in converse("drop", groups=0)
    assert "only 2 ports" in converse("drop", [(0, 2)])
    assert "more hosts" in converse("drop", [(0, 1, 1)])
