# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Packets per second from a source that never runs dry."""

import contextlib
import time
from dataclasses import replace
from typing import Iterator

from spillway_rig import services

from .arena import (Arena, CONTENDERS as CONTENDER_CONFIGS, Options, Sample,
                    Series, arena)
from .forwarders import Forwarder, Ovs, Scenario, Vswitchd

CASES = {
    "ipv4": Scenario(),
    "ipv6": Scenario(version=6),
    "plain-route": Scenario(next_hops=1),
    "64-next-hops": Scenario(next_hops=64),
    **{f"{n}-routes": Scenario(routes=n, flows=max(4096, 4 * n))
       for n in (10, 100, 1000, 10000)},
    **{f"{n}-routes-churn": Scenario(routes=n, flows=max(4096, 4 * n),
                                     churn=True) for n in (1000, 10000)},
    **{f"{size}-bytes": Scenario(sizes=(size,))
       for size in (128, 256, 512, 1024, 1518)},
    "bond": Scenario(bond="hash"),
    "bond-lb-output": Scenario(bond="lb_output"),
    **{name: Scenario(service=name) for name in services.SERVICES},
    "all-miss": Scenario(ip_options=1),
    # A port backs off when under an eighth of its packets hit.
    "most-miss": Scenario(ip_options=0.85),
}
CONTENDERS = ("stock", "stock-smc", "fastpath", "default", "vpp", "testpmd")
OTHER_CONTENDERS: dict[str, tuple[str, ...]] = {
    **{case: ("stock", "stock-smc", "fastpath", "baseline-default", "default",
              "vpp", "testpmd") for case in ("ipv4", "geneve-in")},
    **{case: ("stock", "stock-smc", "fastpath", "default", "plain")
       for case in ("metered", "mirrored", "stateless-nat")},
    **{case: ("stock", "fastpath", "default")
       for case in ("all-miss", "most-miss")}}


@contextlib.contextmanager
def saturated(forwarder: Forwarder) -> Iterator[None]:
    """Keeps the ingress port full, and waits for a steady state."""
    if forwarder.scenario.slots:
        forwarder.generator.start(patient=True)
    forwarder.warm_up()
    yield
    if forwarder.scenario.slots:
        forwarder.generator.stop()
        forwarder.wait_idle()


def port_rates(forwarder: Forwarder, seconds: float) -> list[float]:
    """Returns each egress port's Mpps."""
    before, start = forwarder.sent(), time.monotonic()
    forwarder.wait(seconds)
    after, end = forwarder.sent(), time.monotonic()
    return [(b - a) / (end - start) / 1e6 for a, b in zip(before, after)]


def rates(options: Options, case: str, scenario: Scenario,
          contenders: tuple[str, ...], rounds: int,
          lead: float = 0) -> list[Series]:
    def measure(forwarder: Forwarder) -> Sample:
        seconds = options.seconds * (6 if scenario.churn else 1)
        with saturated(forwarder):
            time.sleep(lead)
            sample = {"Mpps": sum(port_rates(forwarder, seconds))}
            if scenario.ip_options:
                assert isinstance(forwarder, Ovs)
                forwarder.switch.clear_stats()
                forwarder.wait(seconds)
                sample |= forwarder.shares()
            return {(case, unit): value for unit, value in sample.items()}

    with arena(options) as a:
        a.enter_routers(contenders, scenario)
        return a.alternate(rounds, measure)


def throughput(options: Options) -> Iterator[Series]:
    """routing rate, beside stock, VPP and testpmd"""
    for case, scenario in CASES.items():
        if options.wants(case):
            # Stock needs time to warm its caches for many megaflows.
            slow = scenario.many_megaflows
            yield from rates(options, case, scenario,
                             OTHER_CONTENDERS.get(case, CONTENDERS),
                             3 if scenario.churn else 7 if slow else 11,
                             lead=options.seconds * slow)


def flows(options: Options) -> Iterator[Series]:
    """routing rate from the generator, for 4,096 to 1,000,000 flows"""
    counts = (4096, 65536, 1000000)
    base = Scenario(slots=4096)
    with arena(options) as a:
        a.enter_routers(CONTENDERS, base)
        captures = {n: replace(base, flows=n).write(a.sandbox.dir / f"{n}")
                    for n in counts}

        def measure(forwarder: Forwarder) -> Sample:
            sample = {}
            for n, capture in captures.items():
                forwarder.generator.load_file(capture)
                with saturated(forwarder):
                    sample[f"{n}-flows", "Mpps"] = sum(
                        port_rates(forwarder, options.seconds))
            sample["most flows / fewest", "ratio"] = (
                sample[f"{counts[-1]}-flows", "Mpps"]
                / sample[f"{counts[0]}-flows", "Mpps"])
            return sample
        yield from a.alternate(7, measure)


def backlog_cost(options: Options) -> Iterator[Series]:
    """what the backlog takes from the rate of a source that never runs dry"""
    for case, scenario in (("replay", Scenario()),
                           ("generator", Scenario(slots=1024))):
        if options.wants(case):
            # The start of each turn is a burst, which this leaves out.
            yield from rates(options, case, scenario, ("fastpath", "both"), 31,
                             lead=0.3)


def polling(options: Options) -> Iterator[Series]:
    """what a look at the metrics each second takes from the rate"""
    for case in ("ipv4", "1000-routes"):
        if options.wants(case):
            with arena(options) as a:
                a.enter_routers(("both",), CASES[case])
                yield _poll(a, case)


def _poll(a: Arena, case: str) -> Series:
    forwarder = a.forwarders["spillway"]
    assert isinstance(forwarder, Ovs)
    forwarder.resume(CONTENDER_CONFIGS["both"][1])
    forwarder.warm_up()
    return Series(case, "% cost", {
        "both": [poll(forwarder)[1] for _ in range(a.options.rounds or 51)]})


def poll(forwarder: Vswitchd) -> tuple[float, float]:
    """Returns the seconds that a look at the metrics takes, and the percentage
    of the rate that one each second costs.

    A poll is too brief to show in a second's packets.  So this compares short
    windows with and without one, and spreads the loss over a second."""
    switch = forwarder.switch

    def rate(polled: bool) -> tuple[float, float, float]:
        before, start = sum(forwarder.sent()), time.monotonic()
        if polled:
            switch.sandbox.run(switch.dir, "ovs-spillway", "metrics",
                               f"--target={switch.dir}/vswitchd.ctl")
        busy = time.monotonic() - start
        time.sleep(max(0.1 - busy, 0))
        after, seconds = sum(forwarder.sent()), time.monotonic() - start
        return (after - before) / seconds, seconds, busy

    (early, *_), (polled, seconds, busy), (late, *_) = map(
        rate, (False, True, False))
    return busy, 100 * (1 - 2 * polled / (early + late)) * seconds


def hashes(options: Options) -> Iterator[Series]:
    """the fast path's rate with each ecmp-hash, and with rerouting"""
    for case, scenario in (("ipv4", Scenario()), ("ipv6", Scenario(version=6)),
                           ("gtp-u", Scenario(gtpu=True))):
        if options.wants(case):
            yield from rates(options, case, scenario,
                             ("fastpath", "5-tuple", "tunnel", "reroute"), 15)
