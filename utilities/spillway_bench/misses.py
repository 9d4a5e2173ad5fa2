# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Forwarding while megaflows are missing: a cold start, and a scan."""

import ipaddress
import time

from spillway_rig import packets
from spillway_rig.sandbox import Error

from .arena import Arena, Sample, Series
from .forwarders import Forwarder
from .pacing import paced
from .routers import CALM, OvnRouter
from .throughput import port_rates

CONTENDERS = ("stock", "fastpath", "default")
FIRST_LIMIT = 10000             # A new daemon's flow limit.
CAP = 60                        # Seconds.
WINDOW = 0.02

SCANNER_MAC = "02:00:00:00:00:02"
SCANNED = ipaddress.ip_network("172.16.0.0/12")     # No route leads there.
SCAN_SECONDS = 3
ANSWER_CAP = 10                 # Seconds.

# Seconds since the start, and the packets sent by then.
History = list[tuple[float, int]]


def _start_cold(router: OvnRouter) -> History:
    """Follows a start, until the upcalls have ended or for CAP seconds."""
    router.purge()
    # The limit in force comes down to the setting, and OVS raises it again.
    for limit in (FIRST_LIMIT, None):
        router.switch.configure({"flow-limit": limit})
        router.switch.settle()

    history = [(0.0, sum(router.sent()))]
    upcalls, since, now, start = router.upcalls(), 0.0, 0.0, time.monotonic()
    router.replay(True)
    while now < min(since + 2 * CALM, CAP):
        time.sleep(max(WINDOW, now / 100))
        sent, now = sum(router.sent()), time.monotonic() - start
        history.append((now, sent))
        if upcalls != (upcalls := router.upcalls()):
            since = now
    return history


def _seconds_to(history: History, mpps: float) -> float:
    """Returns the end of the first window that has 'mpps', if the next second
    and the rest of 'history' have it too."""
    for i, (start, sent) in enumerate(history[:-1]):
        ends = (history[i + 1], history[-1],
                next((point for point in history if point[0] > start + 1),
                     history[-1]))
        if all(n - sent >= mpps * 1e6 * (end - start) for end, n in ends):
            return min(history[i + 1][0], CAP)
    return CAP


def cold(a: Arena) -> list[Series]:
    def measure(router: Forwarder) -> Sample:
        assert isinstance(router, OvnRouter)
        history = _start_cold(router)
        end, last = history[-1]
        if end < CAP:
            # A later sample would add the drift of the machine's speed.
            start, first = next(p for p in history if p[0] >= end - CALM)
            full = (last - first) / (end - start) / 1e6 if end > start else 0
        else:
            warm = router.becomes_warm(CAP / 3)
            full = sum(port_rates(router, CALM)) if warm else 0
        seconds = _seconds_to(history, 0.9 * full) if full else CAP
        return {("cold", "seconds"): seconds}

    return a.alternate(2, measure, CONTENDERS)


def _ask(router: OvnRouter) -> tuple[float, dict[str, float]]:
    """Keeps asking the daemon.  Returns the Mpps meanwhile, and each tool's
    slowest answer in seconds."""
    switch, slowest = router.switch, {"ovs-vsctl": 0.0, "ovs-appctl": 0.0}
    before, start = sum(router.sent()), time.monotonic()
    while (now := time.monotonic()) < start + SCAN_SECONDS:
        # Only a change makes ovs-vsctl wait for the daemon.
        for tool, *args in (
                ("ovs-vsctl", f"--db=unix:{switch.database}", "set", "Bridge",
                 "br-in", f"external_ids:asked={now}"),
                ("ovs-appctl", f"--target={switch.dir}/vswitchd.ctl",
                 "dpif-netdev/pmd-stats-show")):
            asked = time.monotonic()
            try:
                router.sandbox.run(switch.dir, tool, f"--timeout={ANSWER_CAP}",
                                   *args, check=switch.check_alive)
            except Error:
                if time.monotonic() < asked + ANSWER_CAP:
                    raise
            slowest[tool] = max(slowest[tool], time.monotonic() - asked)
        time.sleep(0.25)
    sent = sum(router.sent()) - before
    return sent / (time.monotonic() - start) / 1e6, slowest


def scan(a: Arena, case: str) -> list[Series]:
    source, datagram = ipaddress.ip_address("100.127.0.1"), packets.udp(9, 9)
    capture = packets.write_pcap(a.sandbox.dir / "scan", (
        packets.ip(source, host, packets.UDP, datagram, src_mac=SCANNER_MAC)
        for host in SCANNED))

    def measure(router: Forwarder) -> Sample:
        assert isinstance(router, OvnRouter)
        generator = router.load_generator(capture)
        # Reading the destination gives each one a megaflow of its own.
        router.switch.ofctl("add-flow", "br-in", f"ip,dl_src={SCANNER_MAC},"
                            "actions=move:ip_dst->reg0,normal")
        router.replay(True)
        router.warm_up()
        calm, _ = _ask(router)
        with paced(generator, calm / 100, 0.2) as load:
            mpps, slowest = _ask(router)
        router.purge()
        return {(case, "% of rate kept"): 100 * mpps / calm,
                (case, "Mpps with no scan"): calm,
                (case, "% of rate offered as scan"): 100 * load.mpps / calm,
                **{(case, f"ms for slowest {tool}"): 1000 * seconds
                   for tool, seconds in slowest.items()}}

    return a.alternate(2, measure, CONTENDERS)
