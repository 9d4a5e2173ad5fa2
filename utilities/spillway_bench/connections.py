# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The rate and the memory of connections through NAT."""

import contextlib
import time
from dataclasses import replace
from functools import partial
from typing import Callable, Iterator, Sequence

from spillway_rig import packets
from spillway_rig.conversations import Traffic
from spillway_rig.sandbox import Error

from . import throughput
from .arena import Arena, Options, Sample, Series, arena
from .callers import N_CALLS, Caller, OvsCaller, VppCaller, scale
from .flood import flood
from .forwarders import Forwarder, Scenario
from .translators import (SLOTS, OvsBalancer, OvsTranslator, Translator,
                          VppTranslator)
from .upkeep import Crowd

OURS = ("fastpath", "default")
OVS = ("stock", "stock-smc", *OURS)
MANY = 262144                   # Connections, for "memory".
SETTLING = 8                    # Seconds, likewise.

# Counters are not all read at one instant, so they may differ by this much.
TOLERANCE = 0.02
ATTEMPTS = 8


@contextlib.contextmanager
def translators(options: Options, contenders: Sequence[str],
                traffic: Traffic,
                ovs: type[OvsTranslator] = OvsTranslator) -> Iterator[Arena]:
    def create(kind: str) -> Forwarder:
        if kind == "vpp" and options.vpp:
            return VppTranslator(a.sandbox, traffic, options.vpp)
        if traffic.balanced:
            return OvsBalancer(a.sandbox, traffic, a.binary(kind))
        return ovs(
            a.sandbox, replace(traffic, rules=1)
            if kind == "spillway-one-rule" else traffic, a.binary(kind))

    with arena(options) as a:
        a.enter(contenders, create)
        yield a


def steady_rate(translator: Translator, seconds: float) -> float:
    """Returns the Mpps sent in both directions, at a time when all that comes
    in goes out.  UDP connections that expired in a pause must first return."""
    for _ in range(ATTEMPTS):
        translator.wait_for_pass()
        translator.warm_up()
        before, start = translator.counts(), time.monotonic()
        time.sleep(seconds)
        after, end = translator.counts(), time.monotonic()
        received, sent = after.since(before)
        if all(rx and abs(tx - rx) <= TOLERANCE * rx
               for rx, tx, _ in zip(received, sent, translator.sources)):
            return sum(sent) / (end - start) / 1e6
    raise Error(f"of {received} requests and replies, {sent} were forwarded")


def _rate(traffic: Traffic, contenders: Sequence[str], options: Options,
          case: str) -> list[Series]:
    def measure(translator: Forwarder) -> Sample:
        assert isinstance(translator, Translator)
        if not translator.n_entries:
            translator.open()
        with translator.saturated():
            mpps = steady_rate(translator, options.seconds)
            translator.check()
        return {(case, "Mpps"): mpps}

    # A copy takes its frames, of which there may be millions, with it.
    with translators(options, contenders, replace(traffic)) as a:
        return a.alternate(7, measure)


def _short(protocol: int, count: int, n_packets: int, options: Options,
           case: str) -> list[Series]:
    traffic = Traffic(N_CALLS, protocol)
    count = round(count * scale(options))

    def create(kind: str) -> Forwarder:
        if kind == "vpp" and options.vpp:
            return VppCaller(a.sandbox, traffic, options.vpp, count)
        return OvsCaller(a.sandbox, traffic, a.binary(kind))

    def measure(caller: Forwarder) -> Sample:
        assert isinstance(caller, Caller)
        return {(case, unit): value for unit, value
                in caller.short_connections(count, n_packets).items()}

    with arena(options) as a:
        a.enter((*OVS, "vpp"), create)
        return a.alternate(7, measure)


def _flood(options: Options, case: str) -> list[Series]:
    def measure(ovs: Forwarder) -> Sample:
        assert isinstance(ovs, OvsCaller)
        return {(case, unit): value for unit, value in flood(
            ovs, scale(options), 10 * options.seconds).items()}

    return _on_new_daemons(options, ("stock", *OURS),
                           Traffic(N_CALLS, packets.TCP), measure, OvsCaller)


def _on_new_daemons(options: Options, contenders: Sequence[str],
                    traffic: Traffic, measure: Callable[[Forwarder], Sample],
                    ovs: type[OvsTranslator] = OvsTranslator) -> list[Series]:
    """Starts a daemon for each sample."""
    results: dict[str, Series] = {}
    for _ in range(options.rounds or 1):
        for contender in contenders:
            with translators(replace(options, rounds=1), (contender,),
                             traffic, ovs) as a:
                for series in a.alternate(1, measure):
                    result = results.setdefault(
                        series.unit, Series(series.case, series.unit))
                    for name, samples in series.samples.items():
                        result.samples.setdefault(name, []).extend(samples)
    return list(results.values())


def _memory(options: Options, case: str) -> list[Series]:
    traffic = Traffic(MANY, packets.TCP)

    def measure(ovs: Forwarder) -> Sample:
        assert isinstance(ovs, OvsTranslator)
        # This touches the rings and the mbufs, and makes the megaflows.
        for reply, data in replace(traffic, count=SLOTS).opening():
            ovs.play(data, reply)
        ovs.switch.appctl("dpctl/flush-conntrack")
        before = ovs.resident_bytes()
        ovs.open()
        with ovs.saturated():
            ovs.wait_for_pass()
            steady_rate(ovs, options.seconds)
            # The table gives back what it had kept ready for more.
            time.sleep(SETTLING * scale(options))
            growth = ovs.resident_bytes() - before
            ovs.check()
        return {(case, "bytes a connection"): growth / MANY}

    # A daemon reuses what it has freed.
    return _on_new_daemons(options, ("stock", *OURS), traffic, measure)


def _upkeep(options: Options, case: str) -> list[Series]:
    def measure(ovs: Forwarder) -> Sample:
        assert isinstance(ovs, OvsTranslator)
        ovs.open()
        crowd = Crowd(ovs)
        steady_rate(ovs, options.seconds)
        full_range = crowd.share_with_full_range()
        crowd.gather()
        return {(case, "% of the rate with a full NAT range"):
                100 * full_range,
                (case, "ms to flush another zone"):
                1e3 * min(crowd.seconds_to_flush() for _ in range(3)),
                (case, "% of the rate during a sweep"):
                100 * crowd.share_during_sweep()}

    return _on_new_daemons(options, ("stock-smc", *OURS), Traffic(4096),
                           measure)


def _routing(options: Options, case: str) -> list[Series]:
    return throughput.rates(options, case, Scenario(),
                            ("fastpath", "baseline", "vpp"), 11)


CASES: dict[str, Callable[[Options, str], list[Series]]] = {
    # Stock 3.1.0 can abort when a million connections expire as they open.
    **{f"{name}-{size}": partial(_rate, Traffic(count, protocol, answered),
                                 (*switches, "vpp"))
       for size, count, switches in (("4096", 4096, OVS),
                                     ("1m", 1000000, OURS))
       for name, protocol, answered in (("udp-unanswered", packets.UDP, False),
                                        ("udp", packets.UDP, True),
                                        ("tcp", packets.TCP, True))},
    "lb-acl-snat": partial(_rate, Traffic(4096, balanced=True), OVS),
    "500-rules": partial(_rate, Traffic(4096, rules=500),
                         ("fastpath", "one-rule")),
    "short-tcp-12": partial(_short, packets.TCP, 500000, 12),
    "short-tcp-60": partial(_short, packets.TCP, 100000, 60),
    "short-udp": partial(_short, packets.UDP, 500000, 2),
    "flood": _flood,
    "memory": _memory,
    "upkeep": _upkeep,
    "routing": _routing,
}


def connections(options: Options) -> Iterator[Series]:
    """NAT, load balancers and ACLs, beside stock and VPP's nat44-ed"""
    for case, run in CASES.items():
        if options.wants(case):
            yield from run(options, case)
