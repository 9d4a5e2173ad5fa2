# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The rate of connections on a chassis of a whole cloud or cluster."""

import time
from typing import Callable, Iterator

from spillway_rig.deployments.dialogue import Dialogue, hosts
from spillway_rig.deployments.kubernetes import Kubernetes
from spillway_rig.deployments.layout import PORTS, Deployment
from spillway_rig.deployments.openstack import OpenStack
from spillway_rig.deployments.site import Site
from spillway_rig.generator import Generator
from spillway_rig.sandbox import Error, Sandbox, wait_until
from spillway_rig.switch import Config

from .arena import Options, Sample, Series, arena
from .callers import N_CALLS, Caller, flush_switch, scale
from .connections import ATTEMPTS, OVS, TOLERANCE
from .forwarders import Forwarder, Scenario, Vswitchd
from .translators import SLOTS, count_established

CASES: dict[str, Callable[[], Deployment]] = {"openstack": OpenStack,
                                              "kubernetes": Kubernetes}
N_CONNECTIONS = 4096
# Some clients have few servers, so a sample must not use up their ports.
N_SHORT, N_PACKETS = 12 * N_CALLS, 20


class Chassis(Vswitchd):
    SLOTS = 1024
    _dialogue: Dialogue | None = None

    def __init__(self, sandbox: Sandbox, deployment: Deployment,
                 binary: str | None) -> None:
        super().__init__(sandbox, Scenario(), sandbox.dir, binary)
        self._site = Site(self.switch, deployment, self.SLOTS)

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


class CallingChassis(Chassis, Caller):
    SLOTS = SLOTS

    def __init__(self, sandbox: Sandbox, deployment: Deployment,
                 binary: str | None) -> None:
        super().__init__(sandbox, deployment, binary)
        self._site.stop_recording()
        self.generator = Generator(sandbox, self._site.devices).connect()
        frames, self.calls = hosts(self._site, N_CALLS)
        self.generator.load(frames)

    def entries(self) -> int:
        return int(self.switch.appctl("dpctl/ct-get-nconns"))

    def established(self) -> int:
        return count_established(self.switch)

    def flush(self) -> None:
        flush_switch(self.switch)

    def purge(self) -> None:
        self.switch.appctl("revalidator/purge")

    def check_entries(self, n: int, expected: int) -> None:
        """The back end that a connection gets decides its zones."""
        if abs(n - expected) > TOLERANCE * expected:
            super().check_entries(n, expected)


def _endless(options: Options, chassis: Forwarder) -> dict[str, float]:
    assert isinstance(chassis, Chassis)
    return {"Mpps": chassis.steady_rate(options.seconds), **chassis.shares()}


def _short(options: Options, chassis: Forwarder) -> dict[str, float]:
    assert isinstance(chassis, CallingChassis)
    return chassis.short_connections(round(N_SHORT * scale(options)),
                                     N_PACKETS)


def deployments(options: Options) -> Iterator[Series]:
    """an OpenStack node and a Kubernetes node, beside stock"""
    def measure(chassis: Forwarder) -> Sample:
        return {(case, unit): value
                for unit, value in sample(options, chassis).items()}

    for suffix, create, sample in (("", Chassis, _endless),
                                   ("-short", CallingChassis, _short)):
        for name, deployment in CASES.items():
            if options.wants(case := name + suffix):
                with arena(options) as a:
                    a.enter(OVS, lambda kind: create(a.sandbox, deployment(),
                                                     a.binary(kind)))
                    yield from a.alternate(7, measure)
