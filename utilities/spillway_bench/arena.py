# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Lets contenders take turns on one CPU, and records their results."""

import contextlib
import functools
import statistics
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Callable, Iterator, Mapping, Sequence

from spillway_rig.sandbox import Sandbox, program
from spillway_rig.switch import OFF, Config

from .forwarders import Forwarder, Ovs, Scenario
from .peers import Testpmd
from .tunnels import VPP_ROUTERS

BACKLOG: Config = {"pmd-backlog-size": 131072}
FASTPATH: Config = {**OFF, "ecmp-fastpath": "on"}
SMC: Config = {"smc-enable": True, "emc-insert-inv-prob": 0}

# Each contender's program and other_config.
CONTENDERS: dict[str, tuple[str, Config]] = {
    "stock": ("stock", {}),
    "stock-smc": ("stock", SMC),
    "default": ("spillway", {}),
    "off": ("spillway", OFF),
    "backlog": ("spillway", {**OFF, **BACKLOG}),
    "fastpath": ("spillway", FASTPATH),
    "fastpath-smc": ("spillway", {**FASTPATH, **SMC}),
    "both": ("spillway", {**FASTPATH, **BACKLOG}),
    "both-tx": ("spillway", {**FASTPATH, **BACKLOG,
                             "pmd-tx-backlog-size": 131072}),
    "5-tuple": ("spillway", {**FASTPATH, "ecmp-hash": "5-tuple"}),
    "tunnel": ("spillway", {**FASTPATH, "ecmp-hash": "tunnel"}),
    "reroute": ("spillway", {**FASTPATH, "ecmp-resilient": True,
                             "ecmp-reroute": True}),
    "verify": ("spillway", {"ecmp-fastpath": "verify"}),
    "one-rule": ("spillway-one-rule", FASTPATH),
    "plain": ("spillway-plain", FASTPATH),
    "baseline": ("baseline", FASTPATH),
    "baseline-both": ("baseline", {**FASTPATH, **BACKLOG}),
    "baseline-default": ("baseline", {}),
    "vpp": ("vpp", {}),
    "testpmd": ("testpmd", {}),
}


@dataclass
class Options:
    rounds: int | None = None   # None leaves it to each experiment.
    seconds: float = 0.5
    hugepages: bool = False
    stock: str | None = None
    vpp: Path | None = None
    cases: Sequence[str] = ()   # Empty for all.
    contenders: Sequence[str] = ()
    verbose: bool = False
    baseline: str | None = None
    nic: str = ""               # A model, in place of memif.

    def wants(self, case: str) -> bool:
        return not self.cases or case in self.cases


@dataclass
class Series:
    """One quantity, sampled for each contender in each round."""

    case: str
    unit: str
    samples: dict[str, list[float]] = field(default_factory=dict)

    def median(self, contender: str) -> float:
        return statistics.median(self.samples[contender])

    def best(self, *contenders: str) -> str:
        """Returns the one of 'contenders' whose median is highest."""
        return max(contenders, key=lambda name: (
            self.median(name) if name in self.samples else -1))

    def ratios(self, contender: str, base: str) -> list[float]:
        """Returns a ratio for each round, in which both ran in turn."""
        return [a / b for a, b in zip(self.samples.get(contender, []),
                                      self.samples.get(base, [])) if b]


# What one turn has measured, by (case, unit).
Sample = Mapping[tuple[str, str], float]


class Arena:
    def __init__(self, sandbox: Sandbox, options: Options) -> None:
        self.sandbox = sandbox
        self.options = options
        self.forwarders: dict[str, Forwarder] = {}

    def select(self, contenders: Sequence[str]) -> list[str]:
        """Returns those of 'contenders' that are wanted and installed."""
        absent = {"vpp": not self.options.vpp or self.options.nic,
                  "testpmd": not Testpmd.find() or self.options.nic,
                  "baseline": not self.options.baseline}
        return [name for name in contenders
                if not absent.get(CONTENDERS[name][0])
                and name in (self.options.contenders or contenders)]

    def binary(self, kind: str) -> str | None:
        if kind == "baseline":
            return self.options.baseline
        return ((self.options.stock or program("stock")) if kind == "stock"
                else None)

    def enter(self, contenders: Sequence[str],
              create: Callable[[str], Forwarder]) -> None:
        """Starts each program that 'contenders' need, and pauses it."""
        self.contenders = self.select(contenders)
        for kind in dict.fromkeys(CONTENDERS[c][0] for c in self.contenders):
            self.forwarders[kind] = create(kind)
            self.forwarders[kind].pause()

    def enter_routers(self, contenders: Sequence[str],
                      scenario: Scenario) -> None:
        @functools.cache
        def capture(own: Scenario) -> Path:
            return own.write(self.sandbox.subdir("traffic") / "pcap")

        def create(kind: str) -> Forwarder:
            own = (replace(scenario, service="") if kind == "spillway-plain"
                   else scenario)
            args = self.sandbox, own, capture(own)
            if kind == "vpp" and self.options.vpp:
                return VPP_ROUTERS[own.service](*args, self.options.vpp)
            return (Testpmd(*args) if kind == "testpmd"
                    else Ovs(*args, self.binary(kind)))

        unable = {
            "vpp": scenario.ovs_only or scenario.service not in VPP_ROUTERS,
            "testpmd": scenario.ovs_only or scenario.service}
        self.enter([name for name in contenders if not unable.get(name)],
                   create)

    def alternate(self, rounds: int, measure: Callable[[Forwarder], Sample],
                  only: Sequence[str] = ()) -> list[Series]:
        """Runs each contender, or 'only' those, once a round, in an order that
        flips."""
        contenders = self.select(only) if only else self.contenders
        results: dict[tuple[str, str], Series] = {}
        for i in range(self.options.rounds or rounds):
            for name in contenders[::-1 if i % 2 else 1]:
                kind, config = CONTENDERS[name]
                forwarder = self.forwarders[kind]
                forwarder.resume(config)
                sample = measure(forwarder)
                forwarder.pause()
                for key, value in sample.items():
                    series = results.setdefault(key, Series(*key))
                    series.samples.setdefault(name, []).append(value)
                    if self.options.verbose:
                        print(f"  {name}: {key[0]}: {value:.4g} {key[1]}",
                              file=sys.stderr)
        return list(results.values())


@contextlib.contextmanager
def arena(options: Options) -> Iterator[Arena]:
    with Sandbox(options.hugepages, options.nic) as sandbox:
        yield Arena(sandbox, options)
