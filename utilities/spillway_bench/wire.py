# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Measures a forwarder on another host, from this host's own ports."""

from dataclasses import replace
from typing import Iterator, Sequence

from spillway_rig.generator import Generator
from spillway_rig.sandbox import Sandbox

from . import bursts, latency
from .arena import Options, Sample, Series

SIZES = (64, 512, 1518)


def run(options: Options, devices: Sequence[str], cpus: Sequence[int],
        router_mac: str, limit: float) -> Iterator[Series]:
    """Sends the IPv4 scenario's flows from the first of 'devices', and counts
    what comes back on any of them."""
    results: dict[tuple[str, str], Series] = {}
    with Sandbox(options.hugepages) as sandbox:
        generator = Generator(sandbox, devices, cpus=cpus).connect()
        for size in SIZES:
            generator.load_file(replace(latency.LOOP, sizes=(size,)).write(
                sandbox.dir / "traffic.pcap"), router=router_mac)
            for _ in range(options.rounds or 3):
                for (case, unit), value in measure(generator, options,
                                                   limit).items():
                    key = f"{size}-bytes {case}", unit
                    results.setdefault(key, Series(*key)).samples.setdefault(
                        "remote", []).append(value)
    yield from results.values()


def measure(generator: Generator, options: Options, limit: float) -> Sample:
    sample = {**latency.percentiles(generator, 0.1, options.seconds),
              **latency.search(generator, options.seconds, limit)}
    result = generator.send(count=bursts.BURST, patient=True, stamp=True,
                            linger_us=10 * latency.LINGER_US)
    return {**sample,
            ("burst", "Mpps offered"): bursts.BURST / result["seconds"] / 1e6,
            ("burst", "% lost"):
            100 - 100 * sum(result["received"]) / bursts.BURST}
