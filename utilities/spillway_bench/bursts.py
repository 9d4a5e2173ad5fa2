# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Loss in a burst.  A frame that finds the receive ring full is lost."""

from dataclasses import replace
from typing import Iterator, NamedTuple

from .arena import Options, Sample, Series, arena
from .forwarders import IMIX, Forwarder, Ovs, Scenario

BURST = 100000
LINE_RATE = 14.88               # Mpps of minimum frames on 10 Gb/s.


class Case(NamedTuple):
    mpps: float
    scenario: Scenario
    cold: bool = False          # The megaflows are purged first.


PLAIN = {"": Scenario(), "-policed": Scenario(policed=True)}
CASES = {
    **{f"{mpps}-into-{slots}{suffix}": Case(mpps, replace(plain, slots=slots))
       for suffix, plain in PLAIN.items()
       for mpps, slots in ((LINE_RATE, 1024), (LINE_RATE, 256), (30, 1024))},
    **{f"14.88-into-1024-snat{suffix}": Case(
        LINE_RATE, replace(plain, slots=1024, service="snat"))
       for suffix, plain in PLAIN.items()},
    "24-into-1024": Case(24, Scenario(slots=1024)),
    "4-into-1024-cold": Case(4, Scenario(slots=1024), cold=True),
}

# Frame sizes, and the Mpps to try.
GRID = {
    "64": ((64,), (2, 4, 8, LINE_RATE, 20, 24, 30)),
    "imix": (IMIX, (1, 2, 4, 8, 12, 16)),
    "512": ((512,), (2, 4, 8, 12, 16)),
    "1518": ((1518,), (0.8, 2, 4, 6, 8)),
}


def burst(forwarder: Forwarder, mpps: float, cold: bool = False,
          n_tries: int = 4) -> tuple[float, float]:
    """Returns the percentage of one burst that is lost, and its true Mpps.

    A burst that falls short of 'mpps', because the generator was descheduled,
    is an easier one, so it is repeated whatever its loss."""
    generator = forwarder.generator
    tries: list[tuple[float, float]] = []
    for _ in range(n_tries):
        generator.send(count=2 * forwarder.scenario.flows, patient=True)
        forwarder.wait_idle()
        if cold and isinstance(forwarder, Ovs):
            forwarder.switch.appctl("revalidator/purge")
        before = sum(forwarder.sent())
        result = generator.send(count=BURST, rate=round(mpps * 1e6),
                                lead_us=5000)
        forwarder.wait_idle()
        lost = max(BURST - (sum(forwarder.sent()) - before), 0)
        tries.append((100 * lost / BURST, BURST / result["seconds"] / 1e6))
        if tries[-1][1] >= 0.95 * mpps:
            break
    return max(tries, key=lambda result: result[1])


def bursts(options: Options) -> Iterator[Series]:
    """loss in a burst of 100,000 minimum frames"""
    for scenario in dict.fromkeys(case.scenario for case in CASES.values()):
        cases = {name: case for name, case in CASES.items()
                 if case.scenario == scenario and options.wants(name)}

        def measure(forwarder: Forwarder) -> Sample:
            sample = {}
            for name, case in cases.items():
                sample[name, "% lost"], sample[name, "Mpps offered"] = burst(
                    forwarder, case.mpps, case.cold, 12)
            if (isinstance(forwarder, Ovs) and (memory := forwarder.memory())
                    and scenario == Scenario(slots=scenario.slots)):
                sample[f"backlog of {scenario.slots}-slot case", "MB"] = (
                    memory / 1e6)
            return sample

        if cases:
            with arena(options) as a:
                a.enter_routers(("stock", "backlog", "fastpath", "both",
                                 "default", "baseline-both", "testpmd"),
                                scenario)
                yield from a.alternate(9, measure)


def loss(options: Options) -> Iterator[Series]:
    """burst loss against rate, ring size and frame size"""
    for slots in (256, 1024, 4096):
        grid = {name: entry for name, entry in GRID.items()
                if options.wants(f"{name}/{slots}")}
        if not grid:
            continue
        with arena(options) as a:
            a.enter_routers(("stock", "backlog", "fastpath", "both",
                             "default"), Scenario(slots=slots))
            captures = {name: Scenario(sizes=sizes).write(a.sandbox.dir / name)
                        for name, (sizes, _) in grid.items()}

            def measure(forwarder: Forwarder) -> Sample:
                sample = {}
                for name, (_, rates) in grid.items():
                    forwarder.generator.load_file(captures[name])
                    for mpps in rates:
                        case = f"{name}/{slots}/{mpps}"
                        (sample[case, "% lost"],
                         sample[case, "Mpps offered"]) = burst(forwarder, mpps)
                return sample
            yield from a.alternate(5, measure)
