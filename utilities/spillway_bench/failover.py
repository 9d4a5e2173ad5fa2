# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""How long the flows of a link that fails are lost."""

import collections
import time
from pathlib import Path
from typing import Iterator

from spillway_rig import cables, ovn
from spillway_rig.sandbox import Sandbox
from spillway_rig.switch import Config

from .arena import Arena, Options, Sample, Series, arena
from .forwarders import Forwarder, Scenario, Vswitchd

RATE = 50000
N_FLOWS = 5000                  # Of each IP version.
OUTAGE = 1.0                    # Seconds.

# Next hops, routes, and the mode of a bond that the second next hop is behind.
CASES = {**{f"{hops}-hops" + (f"-{routes}" if routes > 2 else ""):
            (hops, routes, "")
            for routes in (2, 10000) for hops in (2, 4, 8)},
         "bond": (2, 2, "active-backup"),
         "bond-10000": (2, 10000, "active-backup")}


class Unplugged(Vswitchd):
    """Half of its routes are IPv4, and half IPv6."""

    def __init__(self, sandbox: Sandbox, scenario: Scenario,
                 binary: str | None) -> None:
        super().__init__(sandbox, scenario, Path(), binary)
        self.rig = rig = cables.Cables(self.switch, scenario.next_hops)
        self.generator = rig.generator
        rig.add_taps(hop for hop in range(scenario.next_hops)
                     if hop != 1 or not scenario.bond)
        if scenario.bond:
            rig.add_bond(1, 2, f"bond_mode={scenario.bond}")
        networks = [network for version in (4, 6)
                    for network in ovn.prefixes(scenario.routes // 2, version)]
        rig.add_routes(networks, range(scenario.next_hops))
        rig.finish()
        rig.ovn.pause()
        self.frames = cables.flows(networks, N_FLOWS)

    def resume(self, config: Config) -> None:
        super().resume(config)
        self.switch.replace_config({**config, "ecmp-hold-down-ms": 0})
        self.switch.settle()

    def sent(self) -> list[int]:
        return [stats["tx"] for name, stats in self.switch.port_stats().items()
                if name.startswith("up")]

    def _number(self, output: list[cables.Seen]) -> dict[int, cables.Seen]:
        """Finds each frame's place in the order in which they were sent."""
        places = {cables.flow_of(frame): i
                  for i, frame in enumerate(self.frames)}
        n, number, numbered = len(places), 0, {}
        for seen in output:
            number += (places[seen.flow] - number + n // 4) % n - n // 4
            numbered[number] = seen
        return numbered

    def fail(self) -> dict[str, float]:
        """Unplugs the second uplink for OUTAGE seconds of traffic."""
        rig = self.rig
        rig.placement(self.frames)
        before = rig.placement(self.frames)
        (name, _), = collections.Counter(
            port for port in before.values()
            if port.startswith(cables.port(1))).most_common(1)

        self.generator.start(rate=RATE, patient=True)
        time.sleep(0.1)
        start = time.time()
        rig.plug(name, False)
        time.sleep(OUTAGE)
        n_sent = self.generator.stop()["sent"]
        output = self._number(rig.output())
        rig.plug(name, True)
        rig.wait_link(name, "up")

        lost = [i for i in range(n_sent) if i not in output]
        ports = [before.get(cables.flow_of(frame)) for frame in self.frames]
        end = min((seen.time for i, seen in output.items()
                   if i > max(lost, default=0)), default=start + OUTAGE)
        return {
            "ms lost": 1000 * max(end - start, 0),
            "% lost": 100 * len(lost) / n_sent,
            "other packets lost or moved": (
                sum(ports[i % len(ports)] != name for i in lost)
                + sum(before[seen.flow] not in (name, seen.port)
                      for seen in output.values()))}


def run(a: Arena, case: str, contenders: tuple[str, ...],
        rounds: int) -> list[Series]:
    hops, routes, bond = CASES[case]
    scenario = Scenario(routes=routes, next_hops=hops, bond=bond)

    def measure(gateway: Forwarder) -> Sample:
        assert isinstance(gateway, Unplugged)
        return {(case, unit): value for unit, value in gateway.fail().items()}

    a.enter(contenders,
            lambda kind: Unplugged(a.sandbox, scenario, a.binary(kind)))
    return a.alternate(rounds, measure)


def failover(options: Options) -> Iterator[Series]:
    """time until the flows of a link that fails are forwarded again"""
    for case, (_, routes, _) in CASES.items():
        if options.wants(case):
            with arena(options) as a:
                yield from run(a, case, ("stock",) * (routes == 2)
                               + ("reroute", "default"), 9)
