# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Routes packets through OVN, with Spillway's features off and on."""

import argparse
import statistics
from pathlib import Path

from spillway_rig import ovn, packets, sandbox
from spillway_rig.generator import Generator
from spillway_rig.switch import Switch

from . import bursts, failover, throughput
from .arena import Options, Sample, Series, arena
from .forwarders import Forwarder, Scenario

MTU = 1500


def _measure_rate(forwarder: Forwarder) -> Sample:
    with throughput.saturated(forwarder):
        rates = throughput.port_rates(forwarder, 0.5)
    return {("rate", "Mpps"): sum(rates),
            ("split", "%"): 100 * rates[0] / sum(rates)}


def _measure_loss(forwarder: Forwarder) -> Sample:
    return {("burst", "%"): bursts.burst(forwarder, bursts.LINE_RATE)[0]}


def compare() -> None:
    results: list[Series] = []
    for title, scenario, measure in (
            ("the routing rate", Scenario(), _measure_rate),
            ("the loss in a burst", Scenario(slots=1024), _measure_loss)):
        print(f"Starting OVN and measuring {title}", flush=True)
        with arena(Options()) as a:
            a.enter_routers(("off", "default"), scenario)
            results += a.alternate(5, measure)

    print("\nOne PMD, an OVN router with an ECMP route, 4,096 flows; "
          "medians of 5\n")
    print(f"{'features':<10}{'Mpps':>6}{'port a / port b':>20}"
          f"{'lost of 100,000 at 14.88 Mpps':>33}")
    for label, name in (("off", "off"), ("on", "default")):
        rate, split, lost = (statistics.median(series.samples[name])
                             for series in results)
        print(f"{label:<10}{rate:>6.1f}"
              f"{f'{split:.0f}% / {100 - split:.0f}%':>20}{lost:>32.1f}%")


def unplug() -> None:
    print("\nStarting OVN and unplugging one of two uplinks", flush=True)
    with arena(Options()) as a:
        results = failover.run(a, "2-hops", ("stock", "default"), 3)

    print(f"\nThe link stays down for {failover.OUTAGE:.0f} s; "
          "medians of 3\n")
    print(f"{'daemon':<22}{'its flows are lost for':>24}{'packets lost':>15}")
    for label, name in (("stock", "stock"), ("Spillway", "default")):
        ms, lost, _ = (series.median(name) for series in results)
        how_long = ("all that time" if ms > 950 * failover.OUTAGE
                    else f"{ms:.0f} ms")
        print(f"{label:<22}{how_long:>24}{lost:>14.1f}%")


def _load(generator: Generator, capture: Path) -> dict[str, int]:
    try:
        return generator.load_file(capture, router=packets.ROUTER_MAC)
    except sandbox.Error as error:
        raise sandbox.Error(f"cannot use {capture}: {error}") from None


def route(capture: Path, output: Path) -> None:
    """Sends 'capture' to a router whose default routes use both ports."""
    targets = [output / f"{capture.stem}-port-{name}.pcap"
               for name in ovn.UPLINKS]
    with sandbox.Sandbox() as box:
        _load(Generator(box, ["net_null0"], mtu=MTU), capture)
        output.mkdir(parents=True, exist_ok=True)
        for target in targets:
            if target.exists():
                raise sandbox.Error(f"{target} exists; remove it, or name "
                                    "another directory with --output")

        print("Starting OVN", flush=True)
        switch = Switch(box)
        gateway = ovn.Gateway(switch)
        # Longer prefixes win over the router's own subnets, where it would
        # look for a capture's hosts in vain.
        gateway.add_routes(["0.0.0.0/0", "::/0", *(
            str(half) for subnet in gateway.subnets
            for half in subnet.subnets())])
        recorders = [switch.add_recorder(f"br-{name}", name)
                     for name in ovn.UPLINKS]
        generator = Generator(box, [switch.add_memif("br-in", "in")], mtu=MTU)
        gateway.finish()

        # Keep the router's own announcements out of the captures.
        gateway.ovn.pause()
        loaded = _load(generator.connect(), capture)
        print(f"Routing {loaded['frames']:,} packets", flush=True)

        # The first pass makes the megaflows, and the second is recorded.
        for _ in range(2):
            switch.clear_stats()
            before = switch.port_stats()
            for recorder in recorders:
                recorder.read()
            generator.send(count=loaded["frames"], patient=True)
            switch.wait_idle()

        ports, stats = switch.port_stats(), switch.pmd_stats()
        misses = switch.show("ecmp", "--max-chains=0")["pmds"][0][
            "miss_reasons"]
        unrouted = loaded["frames"]
        for name, recorder, target in zip(ovn.UPLINKS, recorders, targets):
            recorder.save(target)
            n_sent = ports[name]["tx"] - before[name]["tx"]
            unrouted -= n_sent
            print(f"  port {name}: {n_sent:,} packets in {target}")

    for count, text in (
            (stats["ecmp fastpath hits"], "took the fast path, to a port or "
                                          "to be dropped"),
            *((n, f"took the stock path: {why}") for why, n in misses.items()),
            (unrouted, "were not routed: not IP unicast, loopback, for the "
                       "router, malformed, or out of TTL"),
            (loaded["cut"], "were cut short when they were captured"),
            (loaded["skipped"], f"were left out: empty, or over MTU {MTU}")):
        if count > 0:
            print(f"  {count:,} {text}")


def main() -> None:
    parser = argparse.ArgumentParser("ovs-spillway-demo", description=__doc__)
    parser.add_argument("capture", nargs="?", type=Path, metavar="CAPTURE",
                        help="a pcap or pcapng file to route instead")
    parser.add_argument("--output", type=Path, default=Path(), metavar="DIR",
                        help="where to write a capture for each port")
    args = parser.parse_args()
    sandbox.isolate()
    if args.capture:
        route(args.capture, args.output)
    else:
        compare()
        unplug()


if __name__ == "__main__":
    with sandbox.user_errors("ovs-spillway-demo"):
        main()
