# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What a second PMD adds, beside what a second core adds to testpmd.

Each PMD has a port that replays a capture of its own.  A capture has both
directions of its connections, so that they keep their order."""

from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from spillway_rig import packets, services
from spillway_rig.conversations import (RECORD, UPLINK_MAC, Traffic, frames_of,
                                        write)
from spillway_rig.sandbox import Error, Sandbox, wait_until
from spillway_rig.switch import Config, cpu_mask

from .arena import Arena, Options, Sample, Series, arena
from .forwarders import Forwarder, Scenario
from .peers import Testpmd
from .throughput import port_rates
from .translators import PATIENCE, OvsTranslator

N_PMDS = 2
CONTENDERS = ("baseline-default", "default", "testpmd")
MIN_LAPS = 20                   # Of each capture, in a sample.


@dataclass(frozen=True)
class Case:
    count: int                  # Connections for each PMD.
    nat: bool = True            # Otherwise, UDP flows that are only routed.
    lifetime: int = 0           # In packets, if each lap opens and closes it.

    @property
    def traffic(self) -> Traffic:
        return Traffic(N_PMDS * self.count,
                       packets.TCP if self.nat else packets.UDP, self.nat)

    @property
    def lap(self) -> int:
        return self.count * (self.lifetime or 1 + self.nat)

    def share(self, data: bytes, pmd: int) -> bytes:
        size = self.count * RECORD
        return data[pmd * size:(pmd + 1) * size]

    def write(self, directory: Path) -> list[Path]:
        """Writes a capture for each PMD."""
        traffic = self.traffic
        steps = (traffic.lifetime(self.lifetime) if self.lifetime
                 else [traffic.requests, traffic.replies] if self.nat
                 else [traffic.requests])
        return [write(directory / f"{pmd}.pcap",
                      b"".join(self.share(step, pmd) for step in steps))
                for pmd in range(N_PMDS)]


CASES = {
    "routing": Case(4096, nat=False),
    "open-connections": Case(4096),
    "short-connections": Case(1024, lifetime=12),
}

Replay = tuple[int, Path]       # A CPU, and the capture for its PMD.


class Replayer(OvsTranslator):
    """The gateway, behind a bridge that tells requests from replies."""

    def __init__(self, sandbox: Sandbox, case: Case, replays: Sequence[Replay],
                 binary: str | None) -> None:
        self.case, self._replays = case, replays
        super().__init__(sandbox, case.traffic, binary)

    def _set_up(self) -> None:
        switch, case = self.switch, self.case
        if case.nat:
            self._add_rules(services.Nat())
        self._add_sinks()
        switch.add_bridge("br-replay")
        for name in ("in", "far"):
            switch.vsctl(*f"""
                add-port br-replay to-{name}
                -- set Interface to-{name} type=patch options:peer={name}
                -- add-port {self.BRIDGES[name]} {name}
                -- set Interface {name} type=patch options:peer=to-{name}
                """.split())
        switch.set_flows("br-replay", [
            f"dl_dst={packets.ROUTER_MAC},actions=output:to-in",
            f"dl_dst={UPLINK_MAC},actions=output:to-far"])

        if case.nat and not case.lifetime:
            self._shake_hands()
        switch.configure({"pmd-cpu-mask": cpu_mask(
            cpu for cpu, _ in self._replays)})
        for cpu, capture in self._replays:
            switch.add_replay("br-replay", f"replay{cpu}", capture,
                              f'other_config:pmd-rxq-affinity="0:{cpu}"')

    def _shake_hands(self) -> None:
        for _, data in self.traffic.opening():
            self.switch.ofctl("bundle", "br-replay", "-", stdin="".join(
                f"packet-out in_port=local packet={frame.hex()} "
                "actions=table\n" for pmd in range(len(self._replays))
                for frame in frames_of(self.case.share(data, pmd))))

    def _wait_laps(self, n: int, since: dict[int, int]) -> None:
        wait_until(f"{n} laps on each PMD", lambda: all(
            count >= since[cpu] + n * self.case.lap
            for cpu, count in self.switch.received_by_pmd().items()), PATIENCE)

    def warm_up(self) -> None:
        """A connection that upcalls have disturbed recovers in a lap."""
        self._wait_laps(1, self.switch.received_by_pmd())
        super().warm_up()
        self._wait_laps(3, self.switch.received_by_pmd())

    def _read(self) -> tuple[int, int, int, int]:
        """Returns the packets sent and the NAT entries ever made, between
        two counts of the packets received."""
        def received() -> int:
            return sum(self.switch.received_by_pmd().values())
        return (received(), sum(self.sent()),
                self.switch.show("state")["nat_connections"], received())

    def _check_entries(self, made: int, least: int, most: int) -> None:
        """Some 'least' to 'most' packets have 'made' so many entries.  A SYN
        makes them only if the last connection with its tuple has closed."""
        lifetime = self.case.lifetime
        n = self.case.count * len(self._replays)
        n_zones = round(self.entries() / n)
        if not n_zones or not (least <= made / n_zones * lifetime <= most
                               if lifetime else not made):
            raise Error(f"{least} to {most} packets have made {made} entries "
                        f"in {n_zones} zones")
        if not lifetime and (found := self.established()) != n * n_zones:
            raise Error(f"{found} of {n * n_zones} entries are established")

    def checked_rate(self, seconds: float) -> float:
        """Returns the Mpps.  All packets must be forwarded."""
        case, since = self.case, self.switch.received_by_pmd()
        before = self._read()
        mpps = sum(port_rates(self, seconds))
        self._wait_laps(MIN_LAPS, since)
        after = self._read()

        # Each PMD may be anywhere in its lap.
        slack = case.lap * len(self._replays)
        least = after[0] - before[3] - slack
        most = after[3] - before[0] + slack
        sent, made = after[1] - before[1], after[2] - before[2]
        if not least <= sent <= most:
            raise Error(f"of {least} to {most} packets, {sent} were forwarded")
        if case.nat:
            self._check_entries(made, least, most)
        return mpps


class Sizes(Forwarder):
    """One contender twice: with one PMD, and with two."""

    def __init__(self, a: Arena, kind: str, case: Case,
                 replays: Sequence[Replay]) -> None:
        super().__init__(a.sandbox, Scenario(flows=case.lap), replays[0][1])
        self._forwarders: list[Forwarder] = []
        for n in (1, N_PMDS):
            self._current: Forwarder = (
                Testpmd(a.sandbox, self.scenario, self.capture, replays[1:n])
                if kind == "testpmd" else
                Replayer(a.sandbox, case, replays[:n], a.binary(kind)))
            self._forwarders.append(self._current)
            self.pause()

    def pause(self) -> None:
        self._current.pause()

    def resume(self, config: Config) -> None:
        self._config = config

    def sent(self) -> list[int]:
        return self._current.sent()

    def rate(self, n_pmds: int, seconds: float) -> float:
        self.pause()
        self._current = current = self._forwarders[n_pmds - 1]
        current.resume(self._config)
        current.warm_up()
        return (current.checked_rate(seconds) if isinstance(current, Replayer)
                else sum(port_rates(self, seconds)))


def _run(options: Options, name: str, case: Case) -> list[Series]:
    def measure(sizes: Forwarder) -> Sample:
        assert isinstance(sizes, Sizes)
        one, two = (sizes.rate(n, options.seconds) for n in (1, 2))
        return {(name, "Mpps with one PMD"): one,
                (name, "Mpps with two PMDs"): two,
                (name, "scaling"): two / one}

    with arena(options) as a:
        # The second PMD shares the other threads' CPU only if it has to.
        cpus = [*a.sandbox.allowed[1:], a.sandbox.cpu]
        replays = list(zip(cpus, case.write(a.sandbox.dir)))
        a.enter(CONTENDERS, lambda kind: Sizes(a, kind, case, replays))
        return a.alternate(15, measure)


def scaling(options: Options) -> Iterator[Series]:
    """two PMDs against one, beside two cores of testpmd against one"""
    for name, case in CASES.items():
        if options.wants(name):
            yield from _run(options, name, case)
