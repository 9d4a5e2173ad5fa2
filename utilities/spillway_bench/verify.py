# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""A long run of varied packets with ecmp-fastpath=verify."""

import random
from typing import Iterator

from spillway_rig import ovn, traffic

from .arena import Options, Sample, Series, arena
from .forwarders import Forwarder, Ovs, Scenario

# For each of --seconds, whose default is a half.
PACKETS = 200_000_000


def verify(options: Options) -> Iterator[Series]:
    """differences from the stock path in 100 million varied packets"""
    scenario = Scenario(routes=20, next_hops=5, slots=4096, bond="hash")
    networks = scenario.networks + ovn.prefixes(20, 6)
    rng = random.Random(1)

    def measure(forwarder: Forwarder) -> Sample:
        assert isinstance(forwarder, Ovs)
        forwarder.gateway.add_routes(networks[scenario.routes:])
        forwarder.gateway.ovn.sync()
        forwarder.switch.clear_stats()
        stats = forwarder.switch.pmd_stats()
        while (stats["ecmp fastpath verified"]
               < PACKETS * options.seconds):
            forwarder.generator.load(traffic.varied(rng, networks, 50000,
                                                    odd=0.002))
            forwarder.resume({"ecmp-fastpath": "verify"})
            forwarder.generator.send(
                duration_us=round(10e6 * options.seconds), patient=True)
            stats = forwarder.switch.pmd_stats()
        return {("verify", "million packets"):
                stats["ecmp fastpath verified"] / 1e6,
                ("verify", "differences"): stats["ecmp fastpath differences"]}

    with arena(options) as a:
        a.enter_routers(("verify",), scenario)
        yield from a.alternate(1, measure)
