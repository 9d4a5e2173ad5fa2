# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What a restart interrupts, and what checkpoints cost."""

import socket
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, pairwise, takewhile
from typing import Iterable, Iterator

from spillway_rig import cables, ovn, packets, rpc, veths
from spillway_rig.sandbox import Sandbox, in_network_of, wait_until
from spillway_rig.switch import NULL_PORT

from .arena import Options, Sample, Series, arena
from .forwarders import Forwarder, Scenario, Vswitchd
from .throughput import port_rates, saturated

PER_MS = 4
N_PROBES = 4000
CONFIG = {"max-idle": 3600000}
CASES = {"100000": (100000, 1000), "1m": (1000000, 1000)}


def _open_cable() -> socket.socket:
    cable = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    cable.bind((veths.far_end("in"), 0))
    return cable


class Restarts:
    """A gateway with that many SNAT connections and routes."""

    def __init__(self, sandbox: Sandbox, n_connections: int,
                 n_routes: int) -> None:
        networks = ovn.prefixes(n_routes)
        self.gateway = gateway = veths.Gateway(sandbox, CONFIG, networks,
                                               "100.64.0.0/10")
        self.switch = gateway.switch
        gateway.router.finish()
        for i in range(3):
            gateway.network.add_cable(f"spare{i}")
        self._cable = in_network_of(gateway.network.pid, _open_cable)
        hosts = ovn.destinations(networks, 65000)
        self.frames = packets.udp_flows(n_connections, hosts, [64])

    def _send(self, frames: Iterable[bytes], per_ms: int) -> int:
        """Mostly sleeps.  The generator would take half of the CPU that the
        restart needs."""
        n = 0
        for n, frame in enumerate(frames, 1):
            self._cable.send(frame)
            if not n % per_ms:
                time.sleep(0.001)
        return n

    def _output(self, wires: cables.Wires) -> list[cables.Seen]:
        self.switch.wait_idle()
        return [seen for seen in wires.read(
            {packets.mac(ovn.next_hop_mac(i)) for i in range(2)})
            if seen.port.startswith("far-")]

    def _seconds_to_cycle(self, devargs: str) -> float:
        """Times the opening and closing of three more ports."""
        start = time.monotonic()
        self.switch.vsctl(*(word for i in range(3) for word in (
            "--", "add-port", "br-a", f"spare{i}", "--", "set", "Interface",
            f"spare{i}", "type=dpdk",
            f'options:dpdk-devargs="{devargs.format(n=i)}"')))
        self.switch.vsctl(*(word for i in range(3)
                            for word in ("--", "del-port", f"spare{i}")))
        self.switch.sync()
        return time.monotonic() - start

    def _drivers_ms(self) -> float:
        """Returns how much longer the cables' driver takes for that than one
        that does nothing."""
        return 1000 * statistics.median(
            self._seconds_to_cycle(veths.DEVICE.format(name="spare{n}"))
            - self._seconds_to_cycle(NULL_PORT) for _ in range(5))

    def measure(self) -> dict[str, float]:
        probes, done = self.frames[:N_PROBES], threading.Event()
        self._send(probes, 4)
        self._send(self.frames, 200)
        self.switch.wait_idle()
        wires = cables.Wires(self.gateway.network.pid)
        self._send(probes, 20)
        before = {seen.frame[26:] for seen in self._output(wires)}

        with ThreadPoolExecutor(1) as executor:
            sender = executor.submit(self._send, takewhile(
                lambda _: not done.is_set(), cycle(probes)), PER_MS)
            try:
                self.switch.appctl("spillway/restart")
                time.sleep(2)
                wait_until("the new daemon", lambda: rpc.is_listening(
                    self.switch.dir / "vswitchd.ctl"))
                report = self.switch.show("state")["restore"]
                time.sleep(0.5)
            finally:
                done.set()
        output = self._output(wires)

        times = sorted(seen.time for seen in output)
        gap = 1000 * max(b - a for a, b in pairwise(times))
        return {
            "entries restored": report["connections"]["restored"],
            "ms to restore": report["duration_ms"],
            "ms interrupted": gap,
            "ms beyond the drivers": gap - self._drivers_ms(),
            "packets lost": sender.result() - len(output),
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
                yield Series(case, unit, {"default": [sample[unit]
                                                      for sample in samples]})
    if options.wants("checkpoints"):
        with arena(options) as a:
            a.enter_routers(["fastpath"], Scenario(service="snat",
                                                   flows=100000))
            yield from a.alternate(5, _checkpoints)
