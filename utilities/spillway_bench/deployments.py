# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The rate of open connections on a chassis of a whole cloud or cluster."""

import time
from typing import Callable, Iterator

from spillway_rig.deployments.dialogue import Dialogue
from spillway_rig.deployments.kubernetes import Kubernetes
from spillway_rig.deployments.layout import PORTS, Deployment
from spillway_rig.deployments.openstack import OpenStack
from spillway_rig.deployments.site import Site
from spillway_rig.generator import Generator
from spillway_rig.sandbox import Error, Sandbox, wait_until
from spillway_rig.switch import Config

from .arena import Options, Sample, Series, arena
from .connections import ATTEMPTS, OVS, TOLERANCE
from .forwarders import Forwarder, Scenario, Vswitchd

CASES: dict[str, Callable[[], Deployment]] = {"openstack": OpenStack,
                                              "kubernetes": Kubernetes}
N_CONNECTIONS = 4096


class Chassis(Vswitchd):
    _dialogue: Dialogue | None = None

    def __init__(self, sandbox: Sandbox, deployment: Deployment,
                 binary: str | None) -> None:
        super().__init__(sandbox, Scenario(), sandbox.dir, binary)
        self._site = Site(self.switch, deployment)

    def resume(self, config: Config) -> None:
        super().resume(config)
        self.switch.replace_config(config)
        self.switch.settle()
        # A long pause in the middle of a flow dump makes OVS lower its limit.
        self.switch.appctl("upcall/set-flow-limit", "200000")

    def _open(self) -> Dialogue:
        """This waits for the first turn, so that no connection expires while
        another contender starts."""
        generator = Generator(self.sandbox, self._site.devices).connect()
        dialogue = Dialogue(self._site, generator, N_CONNECTIONS)
        self._site.start_replay(dialogue.endless)
        generator.close()
        # The megaflows of first packets would expire but for our max-idle.
        self.switch.appctl("revalidator/purge")
        return dialogue

    def _counts(self) -> list[tuple[int, int]]:
        stats = self.switch.port_stats()
        return [(stats[port]["rx"], stats[port]["tx"]) for port in PORTS]

    def sent(self) -> list[int]:
        return [tx for _, tx in self._counts()]

    def warm_up(self) -> None:
        """Also waits until each frame has had a turn."""
        before = self._counts()
        wait_until("a packet of each connection", lambda: all(
            new[0] > old[0] + 2 * N_CONNECTIONS
            for old, new in zip(before, self._counts())), 120)
        super().warm_up()

    def steady_rate(self, seconds: float) -> float:
        """Returns the Mpps sent, at a time when each port sends its share of
        what the others receive."""
        self._dialogue = dialogue = self._dialogue or self._open()
        paths = dialogue.paths
        for _ in range(ATTEMPTS):
            self.warm_up()
            time.sleep(seconds)         # Stock's caches take a while to fill.
            self.switch.clear_stats()
            before, start = self._counts(), time.monotonic()
            time.sleep(seconds)
            after, end = self._counts(), time.monotonic()
            received, sent = ([new[i] - old[i] for old, new
                               in zip(before, after)] for i in (0, 1))
            due = [round(sum(n * paths[source, port]
                             / len(dialogue.endless[source])
                             for source, n in zip(PORTS, received)))
                   for port in PORTS]
            if all(n and abs(tx - n) <= TOLERANCE * n
                   for n, tx in zip(due, sent)):
                return sum(sent) / (end - start) / 1e6
        raise Error(f"the ports have sent {sent} packets, not {due}")


def deployments(options: Options) -> Iterator[Series]:
    """an OpenStack node and a Kubernetes node, beside stock"""
    def measure(chassis: Forwarder) -> Sample:
        assert isinstance(chassis, Chassis)
        sample = {"Mpps": chassis.steady_rate(options.seconds),
                  **chassis.shares()}
        return {(case, unit): value for unit, value in sample.items()}

    for case, deployment in CASES.items():
        if options.wants(case):
            with arena(options) as a:
                a.enter(OVS, lambda kind: Chassis(a.sandbox, deployment(),
                                                  a.binary(kind)))
                yield from a.alternate(7, measure)
