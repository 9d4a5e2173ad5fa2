# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Tables like the Internet's, of up to 100,000 routes."""

import statistics
from dataclasses import replace
from typing import Iterator, Sequence

from spillway_rig import internet

from . import churn, misses
from .arena import Arena, Options, Sample, Series, arena
from .forwarders import Forwarder, Scenario
from .peers import Vpp
from .routers import OpenFlowRouter, OvnRouter, Router
from .throughput import poll, port_rates

SMALL, MEDIUM, LARGE = 1000, 10000, 100000
FLOWS_A_ROUTE = 8
# net_pcap keeps each frame in one of the daemon's 262,144 buffers.
MOST_FLOWS = 250000

IPV4_CONTENDERS = ("stock", "fastpath", "baseline-default", "default", "vpp")
CONTENDERS = {
    "ipv4-1000": IPV4_CONTENDERS,
    "ipv4-10000": IPV4_CONTENDERS,
    "cold": misses.CONTENDERS,
    "scan": misses.CONTENDERS,
    "scan-nic": misses.CONTENDERS,
    "churn": churn.CONTENDERS,
    "churn-openflow": churn.CONTENDERS,
    "ipv6-10000": ("stock", "fastpath", "default", "vpp"),
    "ipv4-100000": ("fastpath", "default", "vpp"),
    "scrape": ("fastpath", "default"),
}


def _enter(a: Arena, cases: Sequence[str], table: Sequence[str],
           router: type[Router] = OvnRouter) -> Scenario:
    """Starts the contenders of 'cases', with 'table'."""
    scenario = Scenario(version=6 if ":" in table[0] else 4,
                        routes=len(table), table=tuple(table),
                        flows=min(FLOWS_A_ROUTE * len(table), MOST_FLOWS))
    args = a.sandbox, scenario, scenario.write(a.sandbox.dir / "pcap")

    def create(kind: str) -> Forwarder:
        return (Vpp(*args, a.options.vpp) if kind == "vpp" and a.options.vpp
                else router(*args, a.binary(kind)))

    a.enter([name for case in cases for name in CONTENDERS[case]], create)
    return scenario


def _rates(a: Arena, case: str) -> list[Series]:
    def measure(forwarder: Forwarder) -> Sample:
        if isinstance(forwarder, Router):
            forwarder.replay(True)
            forwarder.warm_up()
        else:
            forwarder.wait(a.options.seconds)
        sample = {"Mpps": sum(port_rates(forwarder, a.options.seconds))}
        if isinstance(forwarder, Router):
            sample["megaflows"] = forwarder.megaflows()
            sample["MB resident"] = forwarder.resident_bytes() / 1e6
        return {(case, unit): value for unit, value in sample.items()}

    return a.alternate(5, measure, CONTENDERS[case])


def _scrape(a: Arena) -> list[Series]:
    def measure(router: Forwarder) -> Sample:
        assert isinstance(router, Router)
        router.replay(True)
        router.warm_up()
        seconds, costs = zip(*(poll(router) for _ in range(5)))
        return {("scrape", "ms"): 1000 * statistics.median(seconds),
                ("scrape", "% cost"): statistics.median(costs)}

    return a.alternate(5, measure, CONTENDERS["scrape"])


def _alone(a: Arena, cases: Sequence[str]) -> Iterator[Series]:
    case, = cases
    _enter(a, cases, internet.table(SMALL) if case == "ipv4-1000"
           else internet.table(MEDIUM, 6))
    yield from _rates(a, case)


def _medium(a: Arena, cases: Sequence[str]) -> Iterator[Series]:
    table = internet.table(MEDIUM + churn.n_spare(a))
    scenario = _enter(a, cases, table[:MEDIUM])
    if "ipv4-10000" in cases:
        yield from _rates(a, "ipv4-10000")
    if "cold" in cases:
        yield from misses.cold(a)
    for case in {"scan", "scan-nic"}.intersection(cases):
        yield from misses.scan(a, case)
    # Last, because it leaves the table changed.
    if "churn" in cases:
        yield from churn.churn(a, "churn", scenario, table[MEDIUM:])


def _changing(a: Arena, cases: Sequence[str]) -> Iterator[Series]:
    table = internet.table(MEDIUM + churn.n_spare(a))
    scenario = _enter(a, cases, table[:MEDIUM], OpenFlowRouter)
    yield from churn.churn(a, cases[0], scenario, table[MEDIUM:])


def _large(a: Arena, cases: Sequence[str]) -> Iterator[Series]:
    _enter(a, cases, internet.table(LARGE), OpenFlowRouter)
    if "ipv4-100000" in cases:
        yield from _rates(a, "ipv4-100000")
    if "scrape" in cases:
        yield from _scrape(a)


def routes(options: Options) -> Iterator[Series]:
    """large tables: rate, changes, a cold start, a scan and a scrape"""
    for run, cases in ((_alone, ["ipv4-1000"]),
                       (_medium, ["ipv4-10000", "cold", "scan", "churn"]),
                       (_medium, ["scan-nic"]),
                       (_changing, ["churn-openflow"]),
                       (_alone, ["ipv6-10000"]),
                       (_large, ["ipv4-100000", "scrape"])):
        if wanted := [case for case in cases if options.wants(case)]:
            nic = options.nic or "mlx5" * ("scan-nic" in wanted)
            with arena(replace(options, nic=nic)) as a:
                yield from run(a, wanted)
