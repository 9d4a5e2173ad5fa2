# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""A program under test, its routes and drivers, and Open vSwitch as one."""

import abc
import signal
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from spillway_rig import internet, ovn, packets, services
from spillway_rig.generator import Generator
from spillway_rig.sandbox import Sandbox, wait_until
from spillway_rig.switch import NULL_PORT, Config, Switch

WARM_UP = 0.03
IMIX = (64,) * 7 + (594,) * 4 + (1518,)


@dataclass(frozen=True)
class Scenario:
    """A routing table, its traffic, and the drivers that carry it.

    Packets come from net_pcap, which replays them as fast as it is polled, or
    with 'slots' from the generator through a ring of that size.  They go to
    net_null, or with 'loop' back to the generator."""

    version: int = 4
    routes: int = 1
    next_hops: int = 2
    flows: int = 4096
    sizes: tuple[int, ...] = (64,)
    gtpu: bool = False
    ip_options: float = 0       # The share of the flows that have them.
    slots: int = 0
    loop: bool = False
    table: tuple[str, ...] = ()     # From internet.table(), if not uniform.
    silent: tuple[str, ...] = ()    # More from there, which get no traffic.

    # These are for OVS, and some services for VPP too.
    bond: str = ""              # "hash" or "lb_output", behind a VLAN.
    churn: bool = False         # A route changes every 100 ms.
    policed: bool = False       # At the ingress, with a limit never reached.
    service: str = ""           # One of services.SERVICES.

    @property
    def ovs_only(self) -> bool:
        return bool(self.bond or self.churn or self.policed)

    @property
    def many_megaflows(self) -> bool:
        return self.routes > 10 or self.version == 6

    @property
    def networks(self) -> list[str]:
        return list(self.table) or ovn.prefixes(self.routes, self.version)

    def write(self, path: Path) -> Path:
        """Writes a capture with one frame of each flow."""
        service = services.SERVICES.get(self.service)
        hosts = (service.destinations(self.flows) if service else
                 internet.hosts(self.table, self.flows, self.silent)
                 if self.table else
                 ovn.destinations(self.networks, min(self.flows, 65536)))
        frames = packets.udp_flows(self.flows, hosts, self.sizes, self.gtpu)
        # Evenly, so that all batches have about the same share.
        for n in range(round(self.ip_options * self.flows)):
            i = int(n / self.ip_options)
            frames[i] = packets.with_ip_options(frames[i])
        return packets.write_pcap(path, map(service.wrap, frames) if service
                                  else frames)


class Forwarder(abc.ABC):
    process: "subprocess.Popen[str]"
    generator: Generator
    N_TX_QUEUES = 2

    def __init__(self, sandbox: Sandbox, scenario: Scenario,
                 capture: Path) -> None:
        self.sandbox = sandbox
        self.scenario = scenario
        self.capture = capture

    def attach_generator(self, devices: list[str]) -> None:
        if devices:
            self.generator = Generator(self.sandbox, devices,
                                       queues=self.N_TX_QUEUES).connect()
            self.generator.load_file(self.capture)

    def pause(self) -> None:
        """Frees the PMD's CPU for another contender."""
        self.process.send_signal(signal.SIGSTOP)

    def resume(self, config: Config) -> None:
        self.process.send_signal(signal.SIGCONT)

    def wait(self, seconds: float) -> None:
        """Lets the traffic run."""
        time.sleep(seconds)

    def warm_up(self) -> None:
        """With traffic running, waits for a steady state."""
        self.wait(WARM_UP)

    def wait_idle(self) -> None:
        time.sleep(0.02)

    @abc.abstractmethod
    def sent(self) -> list[int]:
        """Returns the packets sent so far by each egress port."""


class Vswitchd(Forwarder):
    """'binary', or our daemon."""

    def __init__(self, sandbox: Sandbox, scenario: Scenario, capture: Path,
                 binary: str | None = None) -> None:
        super().__init__(sandbox, scenario, capture)
        # Megaflows must outlast the pauses while others are measured.
        self.switch = Switch(sandbox, binary, {"max-idle": 3600000})
        self.process = self.switch.process

    def warm_up(self) -> None:
        """Waits, for at most a minute, for the upcalls to end."""
        upcalls = [-1]
        for _ in range(2000):
            upcalls.append(self.switch.pmd_stats()["miss with success upcall"])
            if upcalls[-1] == upcalls[-2]:
                break
            time.sleep(WARM_UP)

    def wait_idle(self) -> None:
        self.switch.wait_idle()

    def resident_bytes(self) -> int:
        """Hugepages do not count."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return 1024 * int(status.split("VmRSS:")[1].split()[0])

    def shares(self) -> dict[str, float]:
        """Returns what the fast path, if it is on, has made of the packets
        since the statistics were cleared."""
        if "ecmp fastpath hits" not in self.switch.pmd_stats():
            return {}
        pmd = self.switch.show("ecmp")["pmds"][0]
        total = (pmd["hits"] + pmd["misses"]) / 100
        return {"% hit": pmd["hits"] / total,
                "% to the end": (pmd["hits"] - pmd["partial_hits"]) / total}


class Ovs(Vswitchd):
    """An OVN gateway router."""

    FLOW_LIMIT: int | None = 200000     # None leaves it to the daemon.

    def __init__(self, sandbox: Sandbox, scenario: Scenario, capture: Path,
                 binary: str | None = None) -> None:
        super().__init__(sandbox, scenario, capture, binary)
        self.gateway = ovn.Gateway(self.switch, scenario.next_hops,
                                   100 if scenario.bond else None)
        self.gateway.add_routes(scenario.networks)
        self._bonds: dict[str, list[str]] = {}
        self._set_up()
        self._n_changes = 0
        self._paused_at = 0.0
        self._spreading: object = None

    def _set_up(self) -> None:
        """Adds the service and the ports."""
        scenario, switch = self.scenario, self.switch
        service = services.SERVICES.get(scenario.service, services.Service())
        service.install(self.gateway)

        devices = [device for name in ovn.UPLINKS
                   for device in self._add_uplink(name)]
        self._egress = [member for members in self._bonds.values()
                        for member in members] or list(ovn.UPLINKS)
        if scenario.slots:
            devices.insert(0, switch.add_cable("br-in", "in",
                                               slots=scenario.slots))
        self.gateway.finish(self._egress[::2 if scenario.bond else 1])
        service.finish(self.gateway)
        if not scenario.slots:
            switch.add_replay("br-in", "in", self.capture)
        if scenario.policed:
            switch.vsctl("set", "Interface", "in",
                         "ingress_policing_rate=400000000",
                         "ingress_policing_burst=2000000")
        self.attach_generator(devices)
        if scenario.service:
            if scenario.slots:
                self.generator.send(count=3 * scenario.flows, patient=True)
            wait_until("each flow's first packet",
                       lambda: sum(self.sent()) > 2 * scenario.flows)
            services.answer_connections(self.gateway)

    def _add_uplink(self, name: str) -> list[str]:
        bridge, bond = f"br-{name}", self.scenario.bond
        if self.scenario.loop:
            return [self.switch.add_cable(bridge, name, slots=4096)]
        if bond:
            self._bonds[bridge] = [f"{name}0", f"{name}1"]
            self.switch.add_bond(
                bridge, name, dict.fromkeys(self._bonds[bridge], NULL_PORT),
                "other_config:lb-output-action="
                + str(bond == "lb_output").lower())
        else:
            self.switch.add_device(bridge, name, NULL_PORT)
        return []

    def pause(self) -> None:
        super().pause()
        self.gateway.ovn.pause()
        self._paused_at = time.monotonic()

    def resume(self, config: Config) -> None:
        super().resume(config)
        self.gateway.ovn.resume()
        self.switch.replace_config(config)
        for bridge, members in self._bonds.items():
            self.switch.answer_lacp(bridge, members)
        # A long pause in the middle of a flow dump makes OVS lower its limit,
        # many megaflows take a while to revalidate, and another hash needs
        # other ones.
        spreading = config.get("ecmp-hash"), config.get("ecmp-reroute")
        if (time.monotonic() > self._paused_at + 1.2
                or self.scenario.many_megaflows
                or spreading != self._spreading):
            self.switch.settle()
        if self.FLOW_LIMIT:
            self.switch.appctl("upcall/set-flow-limit", str(self.FLOW_LIMIT))
        self._spreading = spreading

    def wait(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while self.scenario.churn and (now := time.monotonic()) + 0.1 < end:
            self._change_route()
            time.sleep(max(now + 0.1 - time.monotonic(), 0))
        time.sleep(max(end - time.monotonic(), 0))

    def _change_route(self) -> None:
        networks = self.scenario.networks
        self.gateway.ovn.transact([
            ovn.route_move(networks[self._n_changes % len(networks)])])
        self._n_changes += 1

    def warm_up(self) -> None:
        super().warm_up()
        if self.scenario.churn:
            self.wait(1)

    def memory(self) -> int:
        """Returns the bytes that the PMD's receive backlog has allocated."""
        if "backlog depth" not in self.switch.pmd_stats():
            return 0
        return int(self.switch.show("backlog")["pmds"][0]["rx"]
                   ["memory_bytes"])

    def sent(self) -> list[int]:
        stats = self.switch.port_stats()
        return [stats[name]["tx"] for name in self._egress]
