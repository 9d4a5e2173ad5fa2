# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Measurements that need only a generator at both ends of the forwarder."""

from typing import Iterator

from spillway_rig.generator import Generator

from .arena import Options, Sample, Series, arena
from .forwarders import Forwarder, Scenario

CONTENDERS = ("stock", "fastpath", "both", "both-tx", "default", "vpp",
              "testpmd")
LOOP = Scenario(slots=1024, loop=True)
LINGER_US = 20000


def percentiles(generator: Generator, mpps: float, seconds: float) -> Sample:
    result = generator.send(rate=round(mpps * 1e6), stamp=True,
                            duration_us=round((seconds + 0.05) * 1e6),
                            warmup_us=50000, linger_us=LINGER_US)
    return {(f"{mpps}-Mpps {name}", "us"): result["latency_us"][name]
            for name in ("p50", "p90", "p99", "p99.9")
            if name in result["latency_us"]}


def search(generator: Generator, seconds: float, limit: float) -> Sample:
    """Finds the throughput of RFC 2544, section 26.1, by bisection: the
    highest rate at which a trial loses no frame."""
    low, high, best = 0.0, limit, 0.0
    while high - low > max(0.03 * high, 0.02):
        mpps = (low + high) / 2
        result = generator.send(rate=round(mpps * 1e6), stamp=True,
                                duration_us=round(seconds * 1e6),
                                linger_us=LINGER_US)
        if sum(result["received"]) == result["offered"]:
            low = mpps
            best = max(best, result["offered"] / result["seconds"] / 1e6)
        else:
            high = mpps
    return {("zero-loss", "Mpps"): best}


def _warm(forwarder: Forwarder) -> Generator:
    forwarder.generator.send(count=4 * LOOP.flows, patient=True,
                             linger_us=LINGER_US)
    return forwarder.generator


def latency(options: Options) -> Iterator[Series]:
    """latency percentiles at rates that need no backlog"""
    with arena(options) as a:
        a.enter_routers(CONTENDERS, LOOP)
        yield from a.alternate(5, lambda forwarder: {
            key: value for mpps in (0.1, 2) for key, value in percentiles(
                _warm(forwarder), mpps, options.seconds).items()})


def zero_loss(options: Options) -> Iterator[Series]:
    """the highest rate without loss (RFC 2544)"""
    with arena(options) as a:
        a.enter_routers(CONTENDERS, LOOP)
        yield from a.alternate(3, lambda forwarder: search(
            _warm(forwarder), options.seconds, 32))
