# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The backlog under lasting overload, and behind a consumer that stalls."""

import re
import time
from dataclasses import replace
from typing import Any, Iterator

from spillway_rig.sandbox import Sandbox, wait_until
from spillway_rig.switch import NULL_PORT, OFF, Config, Switch

from .arena import Arena, Options, Sample, Series, arena
from .forwarders import Forwarder, Ovs, Scenario
from .throughput import port_rates

# The generator cannot offer 150% of what the fast path forwards, so these runs
# use a slower pipeline: two passes through conntrack.
SLOW_FLOWS = ["table=0,in_port=in,ip,actions=ct(zone=1,table=1)",
              "table=1,ip,actions=ct(zone=2,table=2)",
              "table=2,actions=out"]
KEEPALIVE = ["lacp=active", "other_config:lacp-time=fast"]
BFD = ["bfd:enable=true", "bfd:min_tx=100", "bfd:min_rx=100"]


class Bridge(Forwarder):
    """A plain bridge from the generator's port to 'egress'."""

    def __init__(self, a: Arena, kind: str, flows: list[str],
                 egress: str = "null", peer: bool = False) -> None:
        scenario = Scenario(slots=1024)
        super().__init__(a.sandbox, scenario,
                         scenario.write(a.sandbox.subdir("traffic") / "pcap"))
        self.switch = switch = Switch(a.sandbox, a.binary(kind))
        self.process = switch.process
        switch.add_bridge("br0")
        devices = [switch.add_cable("br0", "in")]
        if egress == "vhost":
            devices.append(switch.add_vhost("br0", "out"))
        else:
            switch.add_device("br0", "out", NULL_PORT)
        switch.set_flows("br0", flows)
        if peer:
            devices.append(f"net_tap{{n}},iface=to-{kind}")
        self.attach_generator(devices)
        switch.wait_vhost(["out"] if egress == "vhost" else [])

    def resume(self, config: Config) -> None:
        super().resume(config)
        self.switch.replace_config(config)

    def sent(self) -> list[int]:
        return [self.switch.port_stats()["out"]["tx"]]


def _on_a_nic(options: Options) -> Options:
    """A memif peer can wait for room, so nothing of its is ever shed."""
    return replace(options, nic=options.nic or "mlx5")


def _capacity(forwarder: Forwarder, **job: int) -> float:
    """Returns the Mpps that 'forwarder' sustains without Spillway's help."""
    forwarder.resume(OFF)
    forwarder.generator.start(patient=True, **job)
    time.sleep(0.2)
    mpps = max(sum(port_rates(forwarder, 0.3)) for _ in range(3))
    forwarder.generator.stop()
    forwarder.pause()
    return mpps


def delay_percentile(queue: Any, fraction: float) -> float:
    """Returns a bound, from backlog-show, on that fraction of the delays."""
    total = sum(bucket["packets"] for bucket in queue["delays"])
    seen = 0
    for bucket in queue["delays"]:
        seen += bucket["packets"]
        if total and seen >= fraction * total:
            return float(bucket["below_us"] or "inf")
    return 0


def _goodput(case: str, forwarder: Ovs | Bridge, seconds: float) -> Sample:
    """Measures from 200 ms after the overload has started."""
    switch = forwarder.switch
    time.sleep(0.2)
    switch.clear_stats()
    sample = {(case, "Mpps"): sum(port_rates(forwarder, seconds))}
    if "backlog depth" in switch.pmd_stats():
        sample[case, "us p99 in backlog"] = delay_percentile(
            switch.backlog_queue("in"), 0.99)
    return sample


def overload(options: Options) -> Iterator[Series]:
    """goodput and queueing delay under lasting overload"""
    if options.wants("150%"):
        with arena(_on_a_nic(options)) as a:
            a.enter(("fastpath", "both"),
                    lambda kind: Bridge(a, kind, SLOW_FLOWS))
            rate = round(1.5e6 * _capacity(a.forwarders["spillway"]))

            def measure(forwarder: Forwarder) -> Sample:
                assert isinstance(forwarder, Bridge)
                forwarder.generator.start(rate=rate)
                sample = _goodput("150%", forwarder, 2 * options.seconds)
                result = forwarder.generator.stop()
                time.sleep(0.2)
                return {**sample, ("150%", "Mpps offered"):
                        result["offered"] / result["seconds"] / 1e6}
            yield from a.alternate(7, measure)

    if options.wants("never-dry"):
        with arena(options) as a:
            a.enter_routers(("fastpath", "both"), Scenario())

            def restart(forwarder: Forwarder) -> Sample:
                assert isinstance(forwarder, Ovs)
                forwarder.switch.ofctl("mod-port", "br-in", "in", "down")
                time.sleep(0.3)
                forwarder.switch.ofctl("mod-port", "br-in", "in", "up")
                return _goodput("never-dry", forwarder, 2 * options.seconds)
            yield from a.alternate(7, restart)


class Partner:
    """Another switch, at the generator's end of port 'in', that runs fast LACP
    and 100 ms BFD with it.  Their frames share the ring with the data."""

    def __init__(self, sandbox: Sandbox, switch: Switch, tap: str) -> None:
        self.switch = switch
        self.peer = Switch(sandbox, dpdk=False, own_network=False)
        self.peer.add_bridge("br-peer")
        self.peer.set_flows("br-peer", [])
        self.peer.add_port("br-peer", tap, *BFD, "--", "set", "Port", tap,
                           *KEEPALIVE)
        switch.vsctl("set", "Interface", "in", *BFD, "--", "set", "Port", "in",
                     *KEEPALIVE)

    def wait_up(self) -> None:
        wait_until("LACP and BFD", lambda: all(
            "current attached" in end.appctl("lacp/show")
            and "Forwarding: true" in end.appctl("bfd/show")
            for end in (self.switch, self.peer)))
        time.sleep(1.5)         # BFD starts out at one packet a second.

    def flaps(self) -> int:
        """Counts the times that either protocol has timed out here."""
        expired = re.findall(r"Link Expired: (\d+)",
                             self.switch.appctl("lacp/show-stats"))
        return (sum(map(int, expired))
                + self.switch.log().count("BFD state change: up->down"))

    def close(self) -> None:
        self.switch.vsctl("clear", "Interface", "in", "bfd", "--",
                          "clear", "Port", "in", "lacp")
        self.peer.stop()


def keepalive(options: Options) -> Iterator[Series]:
    """LACP and BFD through 60 s at 150% of capacity"""
    job = {"stamp": True, "control_port": 1}
    with arena(_on_a_nic(options)) as a:
        a.enter(("stock", "both", "default"),
                lambda kind: Bridge(a, kind, SLOW_FLOWS, peer=True))
        kinds = {forwarder: kind for kind, forwarder in a.forwarders.items()}
        rate = round(1.5e6 * max(map(_capacity, kinds)))

        def measure(forwarder: Forwarder) -> Sample:
            assert isinstance(forwarder, Bridge)
            generator = forwarder.generator
            generator.start(rate=rate)
            time.sleep(0.3)
            unprotected = sum(port_rates(forwarder, 10 * options.seconds))
            generator.stop()

            generator.start(rate=1000, **job)
            partner = Partner(a.sandbox, forwarder.switch,
                              f"to-{kinds[forwarder]}")
            partner.wait_up()
            generator.stop()

            flaps = partner.flaps()
            generator.start(rate=rate, **job)
            mpps = sum(port_rates(forwarder, 120 * options.seconds))
            flaps = partner.flaps() - flaps
            result = generator.stop()
            partner.close()
            return {("keepalive", "flaps"): flaps,
                    ("keepalive", "Mpps"): mpps,
                    ("no keepalive", "Mpps"): unprotected,
                    ("keepalive", "Mpps offered"):
                    result["offered"] / result["seconds"] / 1e6}
        yield from a.alternate(1, measure)


def vhost_pause(options: Options) -> Iterator[Series]:
    """a burst towards a vhost consumer that pauses for 5 ms"""
    def measure(forwarder: Forwarder) -> Sample:
        generator = forwarder.generator
        generator.send(count=1000, patient=True, linger_us=20000)
        result = generator.send(count=20000, rate=2000000, stamp=True,
                                pause_us=5000, linger_us=60000)
        return {("vhost-pause", "% lost"):
                100 - 100 * result["received"][1] / result["offered"],
                ("vhost-pause", "reordered"): result["reordered"]}

    with arena(options) as a:
        a.enter(("stock", "both", "both-tx", "default"), lambda kind: Bridge(
            a, kind, ["in_port=in,actions=out"], egress="vhost"))
        yield from a.alternate(9, measure)
