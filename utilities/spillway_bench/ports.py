# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Measures this host's daemons on its own ports.

Only one process can have a port, so each turn starts a daemon afresh for each
number of PMDs."""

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
from spillway_rig.switch import Config, Switch, cpu_mask

from . import latency, wire
from .arena import Arena, Options, Sample, Series
from .forwarders import Forwarder, Scenario

CONTENDERS = ("stock", "backlog", "fastpath", "both")
PATIENCE = 120                  # Seconds, for an outside generator.
MAX_SWEPT = 16                  # PMDs, unless the user asks for more.


@dataclass
class Setup:
    """'ports' are the switch's, and 'peer' is cabled to the only one."""

    ports: Sequence[str]
    peer: str | None
    cpus: Sequence[int]
    limit: float                # Mpps.
    pmds: Sequence[int] = ()    # Empty to sweep what the CPUs allow.

    # What the last of our daemons has said, by title.
    notes: dict[str, str] = field(default_factory=dict)


def is_pci(device: str) -> bool:
    return not device.startswith("net_") and not device.endswith(".nic")


def _sysfs(device: str) -> Path:
    address = device.partition(",")[0]
    if address.count(":") == 1:
        address = "0000:" + address
    return Path("/sys/bus/pci/devices", address.lower())


def needs_host_network(device: str) -> bool:
    """Returns true for a NIC whose kernel driver stays in charge of it."""
    return is_pci(device) and (_sysfs(device) / "net").exists()


def _first_number(path: Path, default: int) -> int:
    match = path.exists() and re.match(r"\d+", path.read_text())
    return int(match[0]) if match else default


def _free_cpus(sandbox: Sandbox, setup: Setup) -> list[int]:
    """Returns the CPUs for PMDs, best first: whole cores before their second
    threads, and fast ones before slow.  Open vSwitch polls a port only from
    its own NUMA node, if that has a PMD."""
    def directory(cpu: int) -> Path:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}")

    def core(cpu: int) -> int:
        return _first_number(directory(cpu) / "topology/thread_siblings_list",
                             cpu)

    taken = {sandbox.cpu, *setup.cpus}
    cpus = [cpu for cpu in sandbox.allowed if cpu not in taken]
    node = _first_number(_sysfs(setup.ports[0]) / "numa_node", -1)
    local = [cpu for cpu in cpus if (directory(cpu) / f"node{node}").exists()]
    return sorted(local or cpus, key=lambda cpu: (
        core(cpu) != cpu or core(cpu) in map(core, taken),
        -_first_number(directory(cpu) / "cpu_capacity", 0)))


def _sweep(sandbox: Sandbox, setup: Setup) -> list[list[int]]:
    """Returns the PMDs' CPUs for each step."""
    cpus = _free_cpus(sandbox, setup)
    most = min(max(len(cpus), 1), MAX_SWEPT)
    counts = sorted(set(setup.pmds) or {
        most, *(1 << i for i in range(most.bit_length()))})
    if counts[-1] > len(cpus) + 1:
        raise Error(f"there are CPUs for {len(cpus) + 1} PMDs at most")
    if counts[-1] > len(cpus):
        print(f"With {counts[-1]} PMDs, one shares CPU {sandbox.cpu} with "
              "the other threads.", file=sys.stderr)
    return [[*cpus, sandbox.cpu][:n] for n in counts]


class Router(Forwarder):
    """One ECMP route, from each port to the next or, with one, back out."""

    def __init__(self, a: Arena, kind: str, setup: Setup) -> None:
        super().__init__(a.sandbox, Scenario(), a.sandbox.dir / "traffic.pcap")
        self._binary, self._setup = a.binary(kind), setup
        self._names = [f"port{i}" for i in range(len(setup.ports))]
        self.switch: Switch | None = None

    def resume(self, config: Config) -> None:
        self._config = config

    def start(self, cpus: Sequence[int]) -> Switch:
        """Each of 'cpus' gets a PMD, with one queue of each port."""
        self.pause()
        setup = self._setup
        self.switch = switch = Switch(
            self.sandbox, self._binary,
            {**self._config, "pmd-cpu-mask": cpu_mask(cpus),
             "pmd-rxq-assign": "roundrobin"}, own_network=False,
            pci=[port for port in setup.ports if is_pci(port)])
        switch.add_bridge("br-bench")
        for name, device in zip(self._names, setup.ports):
            switch.add_device("br-bench", name, device,
                              f"options:n_rxq={len(cpus)}")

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
            # A model NIC's file is in the daemon's directory.
            peer = (str(switch.dir / setup.peer) if setup.peer.endswith(".nic")
                    else setup.peer)
            self.generator = Generator(self.sandbox, [peer], cpus=setup.cpus,
                                       queues=len(cpus) + 1).connect()
        return switch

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


def _join(samples: dict[int, Sample]) -> Sample:
    """Names the cases after their numbers of PMDs, but for one PMD's.  Adds
    each rate's ratio to that."""
    joined = dict(samples.get(1, {}))
    for n in sorted(samples.keys() - {1}):
        for (case, unit), value in samples[n].items():
            joined[f"{n}-pmds {case}", unit] = value
            if unit == "Mpps" and (base := joined.get((case, unit))):
                joined[f"{n}-pmds {case}", "times one PMD"] = value / base
    return joined


def run(options: Options, setup: Setup) -> Iterator[Series]:
    if "ovs-netdev" in dict(socket.if_nameindex()).values():
        raise Error("a userspace datapath is running on this host; stop it")
    if not setup.peer:
        print("Send IP traffic to the ports, at a steady rate, until the end.",
              file=sys.stderr)

    def step(router: Router, cpus: Sequence[int]) -> Sample:
        switch = router.start(cpus)
        sample = (_from_peer(router, options, setup.limit) if setup.peer
                  else _from_outside(router, options))
        if "spillway/" in switch.appctl("list-commands"):
            setup.notes = router.take_notes()
        return {**sample, ("queues", "PMDs with packets"):
                sum(map(bool, switch.received_by_pmd().values()))}

    def measure(router: Forwarder) -> Sample:
        assert isinstance(router, Router)
        return _join({len(cpus): step(router, cpus) for cpus in sweep})

    with Sandbox(options.hugepages, options.nic) as sandbox:
        sweep = _sweep(sandbox, setup)
        a = Arena(sandbox, options)
        try:
            a.enter(CONTENDERS, lambda kind: Router(a, kind, setup))
            yield from a.alternate(3, measure)
        finally:
            for router in a.forwarders.values():
                router.pause()
