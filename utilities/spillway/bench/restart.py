# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What a restart interrupts, and what checkpoints cost."""

import os
import statistics
import threading
import time
from itertools import pairwise
from typing import Iterator

from .. import cables, ovn, packets, rpc, veths
from ..generator import Generator
from ..sandbox import Sandbox, wait_until
from .arena import CONTENDERS, Options, Sample, Series, arena
from .forwarders import Forwarder, Scenario, Vswitchd
from .throughput import port_rates, saturated

RATE = 20000
N_PROBES = 4000
CONFIG = {**CONTENDERS["both"][1], "state-file": "state", "max-idle": 3600000}
CASES = {"100000": (100000, 1000), "1m": (1000000, 1)}


class Restarts:
    """A gateway with that many SNAT connections and routes."""

    def __init__(self, sandbox: Sandbox, n_connections: int,
                 n_routes: int) -> None:
        networks = ovn.prefixes(n_routes)
        self.gateway = gateway = veths.Gateway(sandbox, CONFIG, networks,
                                               "100.64.0.0/10")
        self.switch = gateway.switch
        gateway.router.finish()
        gateway.network.ip(f"link set far-in netns {os.getpid()}")
        cables.Wires(os.getpid()).plug("far-in", True)
        self.generator = Generator(
            sandbox, ["net_af_packet0,iface=far-in"]).connect()

        hosts = ovn.destinations(networks, 65000)
        self.frames = packets.udp_flows(n_connections, hosts, [64])
        self.everything = packets.write_pcap(sandbox.dir / "all", self.frames)

    def _output(self) -> list[cables.Seen]:
        self.switch.wait_idle()
        return [seen for seen in self.wires.read(
            {packets.mac(ovn.next_hop_mac(i)) for i in range(2)})
            if seen.port.startswith("far-")]

    def measure(self) -> dict[str, float]:
        self.generator.load_file(self.everything)
        for _ in range(2):
            self.generator.send(count=len(self.frames), rate=200000)
        self.generator.load(self.frames[:N_PROBES])
        self.switch.wait_idle()
        self.wires = cables.Wires(self.gateway.network.pid)
        self.generator.send(count=N_PROBES, rate=RATE)
        before = {seen.frame[26:] for seen in self._output()}

        self.generator.start(rate=RATE)
        self.switch.appctl("spillway/restart")
        wait_until("the new daemon", lambda: rpc.is_listening(
            self.switch.dir / "vswitchd.ctl"))
        report = self.switch.show("state")["restore"]
        time.sleep(1)
        sent = self.generator.stop()
        output = self._output()
        del self.wires

        times = sorted(seen.time for seen in output)
        return {
            "connections": report["connections"]["restored"],
            "ms to restore": report["duration_ms"],
            "ms interrupted": 1000 * max(b - a for a, b in pairwise(times)),
            "ms of traffic lost": (1000 * sent["seconds"]
                                   * (1 - len(output) / sent["sent"])),
            "wrong translations": sum(seen.frame[26:] not in before
                                      for seen in output)}


def _checkpoints(forwarder: Forwarder) -> Sample:
    """Saves back to back, and scales that to the share of the time that
    checkpoints really take."""
    assert isinstance(forwarder, Vswitchd)
    switch, done = forwarder.switch, threading.Event()

    def save() -> None:
        while not done.is_set():
            switch.appctl("spillway/state-save")

    switch.configure({"state-file": "state", "state-checkpoint-ms": 0})
    ratios = []
    with saturated(forwarder):
        for _ in range(5):
            calm = sum(port_rates(forwarder, 0.3))
            done.clear()
            (saver := threading.Thread(target=save)).start()
            ratios.append(sum(port_rates(forwarder, 0.3)) / calm)
            done.set()
            saver.join()
    ms = switch.show("state")["last_save"]["duration_ms"]
    during = 100 * (1 - statistics.median(ratios))
    return {("checkpoints", "ms each"): ms,
            ("checkpoints", "% cost during one"): during,
            ("checkpoints", "% cost"): during * ms / (ms + max(2000, 50 * ms))}


def restart(options: Options) -> Iterator[Series]:
    """the gap of a planned restart, and the cost of checkpoints"""
    for case, size in CASES.items():
        if options.wants(case):
            with Sandbox(options.hugepages) as sandbox:
                gateway = Restarts(sandbox, *size)
                samples = [gateway.measure()
                           for _ in range(options.rounds or 5)]
            for unit in samples[0]:
                yield Series(case, unit, {"both": [sample[unit]
                                                   for sample in samples]})
    if options.wants("checkpoints"):
        with arena(options) as a:
            a.enter_routers(["fastpath"], Scenario(service="snat",
                                                   flows=100000))
            yield from a.alternate(5, _checkpoints)
