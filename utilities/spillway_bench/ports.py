# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Measures this host's daemons on its own ports.

Only one process can have a port, so each turn starts a daemon afresh."""

import re
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Iterator, Sequence

from spillway_rig.generator import Generator
from spillway_rig.sandbox import Error, Sandbox, program, wait_until
from spillway_rig.switch import Config, Switch

from . import latency, wire
from .arena import Arena, Options, Sample, Series
from .forwarders import Forwarder, Scenario

CONTENDERS = ("stock", "backlog", "fastpath", "both")
PATIENCE = 120                  # Seconds, for an outside generator.


@dataclass
class Setup:
    """'ports' are the switch's, and 'peer' is cabled to the only one."""

    ports: Sequence[str]
    peer: str | None
    cpus: Sequence[int]
    limit: float                # Mpps.

    # What the last of our daemons has said, by title.
    notes: dict[str, str] = field(default_factory=dict)


def is_pci(device: str) -> bool:
    return not device.startswith("net_") and not device.endswith(".nic")


def needs_host_network(device: str) -> bool:
    """Returns true for a NIC whose kernel driver stays in charge of it."""
    address = device.partition(",")[0]
    if address.count(":") == 1:
        address = "0000:" + address
    return is_pci(device) and Path("/sys/bus/pci/devices", address.lower(),
                                   "net").exists()


class Router(Forwarder):
    """One ECMP route, from each port to the next or, with one, back out."""

    def __init__(self, a: Arena, kind: str, setup: Setup) -> None:
        super().__init__(a.sandbox, Scenario(), a.sandbox.dir / "traffic.pcap")
        self._binary, self._setup = a.binary(kind), setup
        self._names = [f"port{i}" for i in range(len(setup.ports))]
        self.switch: Switch | None = None

    def resume(self, config: Config) -> None:
        setup = self._setup
        self.switch = switch = Switch(
            self.sandbox, self._binary, config, own_network=False,
            pci=[port for port in setup.ports if is_pci(port)])
        switch.add_bridge("br-bench")
        for name, device in zip(self._names, setup.ports):
            switch.add_device("br-bench", name, device)

        flows = []
        for i, name in enumerate(self._names):
            out = self._names[i - 1] if len(self._names) > 1 else "in_port"
            switch.ofctl("add-group", "br-bench", f"group_id={i},type=select,"
                         + ",".join(f"bucket=actions=mod_dl_dst:02:00:00:00:"
                                    f"0{hop}:02,{out}" for hop in "ab"))
            flows += [f"in_port={name},{protocol},actions=dec_ttl,group:{i}"
                      for protocol in ("ip", "ipv6")]
        switch.set_flows("br-bench", flows)
        if setup.peer:
            self.generator = Generator(self.sandbox, [setup.peer],
                                       cpus=setup.cpus).connect()

    def take_notes(self) -> dict[str, str]:
        switch = self.switch
        assert switch
        check = subprocess.run(
            [program("ovs-spillway"), "check", f"--db=unix:{switch.database}",
             f"--target={switch.dir}/vswitchd.ctl"], text=True,
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        return {
            "ports": switch.vsctl("--columns=name,link_speed,mtu,status",
                                  "find", "Interface", "type=dpdk"),
            "ovs-spillway check": check.stdout,
            **{command: switch.appctl(command) for command in (
                "spillway/stats-show", "spillway/backlog-show",
                "spillway/cpu-show", "dpif-netdev/pmd-stats-show")}}

    def pause(self) -> None:
        """A daemon that is killed would leave its tap devices behind."""
        switch, self.switch = self.switch, None
        if switch and switch.process.poll() is None:
            switch.stop()
        if hasattr(self, "generator"):
            self.generator.close()
            del self.generator

    def sent(self) -> list[int]:
        assert self.switch
        stats = self.switch.port_stats()
        return [stats[name]["tx"] for name in self._names]

    def offered(self) -> int:
        """Returns the frames that the ports have received or missed."""
        assert self.switch
        text = "".join(self.switch.ofctl("dump-ports", "br-bench", name)
                       for name in self._names)

        def total(pattern: str) -> int:
            return sum(map(int, re.findall(pattern, text)))

        return (total(r"rx pkts=(\d+)") + total(r"rx pkts.* drop=(\d+)")
                - total(r"ovs_rx_backlog_drops=(\d+)"))


def _from_peer(router: Router, options: Options, limit: float) -> Sample:
    sample = {}
    for size in wire.SIZES:
        router.generator.load_file(
            replace(latency.LOOP, sizes=(size,)).write(router.capture))
        back = router.generator.send(count=latency.LOOP.flows, rate=100000,
                                     linger_us=10 * latency.LINGER_US)
        if not sum(back["received"]):
            raise Error("no frame comes back; is --peer cabled to --port?")
        for (case, unit), value in wire.measure(router.generator, options,
                                                limit).items():
            sample[f"{size}-bytes {case}", unit] = value
    return sample


def _from_outside(router: Router, options: Options) -> Sample:
    wait_until("IP traffic on --port", lambda: sum(router.sent()), PATIENCE)
    time.sleep(options.seconds)

    def read() -> list[float]:
        return [time.monotonic(), sum(router.sent()), time.monotonic(),
                router.offered()]

    before = read()
    time.sleep(10 * options.seconds)
    sending, sent, offering, offered = (b - a for a, b in zip(before, read()))
    return {("outside", "Mpps"): sent / sending / 1e6,
            ("outside", "Mpps offered"): offered / offering / 1e6}


def run(options: Options, setup: Setup) -> Iterator[Series]:
    if "ovs-netdev" in dict(socket.if_nameindex()).values():
        raise Error("a userspace datapath is running on this host; stop it")
    if not setup.peer:
        print("Send IP traffic to the ports, at a steady rate, until the end.",
              file=sys.stderr)

    def measure(router: Forwarder) -> Sample:
        assert isinstance(router, Router) and router.switch
        sample = (_from_peer(router, options, setup.limit) if setup.peer
                  else _from_outside(router, options))
        if "spillway/" in router.switch.appctl("list-commands"):
            setup.notes = router.take_notes()
        return sample

    with Sandbox(options.hugepages, options.nic) as sandbox:
        a = Arena(sandbox, options)
        try:
            a.enter(CONTENDERS, lambda kind: Router(a, kind, setup))
            yield from a.alternate(3, measure)
        finally:
            for router in a.forwarders.values():
                router.pause()
