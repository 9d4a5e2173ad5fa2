# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Contenders with the generator at both ends of each connection.

Every port is a ring to and from the generator, which sends a packet only when
the one that it answers has been forwarded, and checks all that comes back."""

import abc
import contextlib
import time
from pathlib import Path
from typing import Any, Callable, ContextManager, Sequence

from spillway_rig import ovn, packets, services
from spillway_rig.conversations import UPLINK_MAC, Traffic
from spillway_rig.sandbox import Error, Sandbox, wait_until
from spillway_rig.switch import Switch

from .arena import Options
from .forwarders import Forwarder
from .translators import SLOTS, OvsTranslator, VppTranslator

N_CALLS = 4096                  # Pairs of a client and a server.
GROUP_SIZE = 512
N_GROUPS = 4
# In a longer sample, its first entries may expire before they are counted.
LIFETIME = 25
ROUTER_PORTS = ("in", *ovn.UPLINKS)


def scale(options: Options) -> float:
    """Returns the share of its full size that --seconds leaves a case."""
    return min(options.seconds / Options.seconds, 1)


class Caller(Forwarder):
    """A subclass loads the frames of 'calls' into the generator."""

    calls: Sequence[Sequence[int]]
    _n_opened = 0

    @abc.abstractmethod
    def entries(self) -> int:
        """Returns the size of the connection table."""

    @abc.abstractmethod
    def established(self) -> int:
        """Returns the number of entries for open TCP connections."""

    @abc.abstractmethod
    def flush(self) -> None:
        """Forgets every connection."""

    def purge(self) -> None:
        """Forgets the megaflows, since one can be specific to a connection."""

    def check_ports(self, received: list[int], due: list[int]) -> None:
        if received != due:
            raise Error(f"the ports have sent {received} packets, not {due}")

    def check_entries(self, n: int, expected: int) -> None:
        if n != expected:
            raise Error(f"the table has {n} entries, not {expected}")

    def start_calls(self, count: int, **job: int) -> None:
        """Starts connections whose tuples no earlier ones had."""
        self.generator.start_conversation(self.calls, first=self._n_opened,
                                          count=count, **job)
        self._n_opened += count

    def _converse(self, count: int, n_packets: int) -> dict[str, Any]:
        self.start_calls(count, packets=n_packets, group_size=GROUP_SIZE,
                         groups=N_GROUPS, lead_us=20000)
        result = self.generator.wait()
        if (n := sum(result["received"])) != count * n_packets:
            raise Error(f"{n} of {count * n_packets} packets were forwarded")
        self.check_ports(result["received"], result["due"])
        return result

    def short_connections(
            self, count: int, n_packets: int,
            during: Callable[[], ContextManager[object]]
            = contextlib.nullcontext) -> dict[str, float]:
        """Times about 'count' connections, within the context 'during'.

        As many go first, untimed, to make the megaflows and touch the memory.
        The sample then starts from an empty table, and one connection of each
        call, which show how many entries to expect."""
        laps = max(round(count / len(self.calls)), 1)
        count = laps * len(self.calls)
        self._converse(count, n_packets)
        self.flush()
        start = time.monotonic()
        self._converse(len(self.calls), n_packets)
        if (per_lap := self.entries()) < len(self.calls):
            raise Error(f"{len(self.calls)} connections have made "
                        f"{per_lap} entries")

        with during():
            result = self._converse(count, n_packets)

        n, expected = self.entries(), (1 + laps) * per_lap
        if time.monotonic() < start + LIFETIME or n > expected:
            self.check_entries(n, expected)
        if n := self.established():
            raise Error(f"{n} entries are still established")
        # Expiry would otherwise run in the next turn.
        self.flush()
        self.purge()
        seconds, fed_seconds = result["seconds"], result["fed_seconds"]
        return {"Mpps": count * n_packets / seconds / 1e6,
                "Mpps while fed": result["fed"] / (fed_seconds or 1) / 1e6,
                "% of the time starved": 100 * (1 - fed_seconds / seconds),
                "% of the generator spare":
                100 * result["idle_seconds"] / seconds}


def flush_switch(switch: Switch) -> None:
    switch.appctl("dpctl/flush-conntrack")
    wait_until("an empty table",
               lambda: not int(switch.appctl("dpctl/ct-get-nconns")))
    switch.settle()


class RouterCaller(Caller):
    """Requests come in by "in" and leave by "a" or "b".  Replies come in by
    "a" and leave by "in"."""

    def _load_calls(self, traffic: Traffic) -> None:
        self.generator.load(traffic.hosts)
        self.calls = [(0, 1)] * traffic.count

    def check_ports(self, received: list[int], due: list[int]) -> None:
        if received[0] != due[0] or not all(received):
            raise Error(f"{ROUTER_PORTS} have sent {received} packets, "
                        f"of which {due[0]} were replies")


class OvsCaller(OvsTranslator, RouterCaller):
    def _set_up(self) -> None:
        self._add_rules(services.Nat())
        # The uplinks can take all that a full ring from the clients holds.
        devices = [self.switch.add_memif(
            self.BRIDGES[name], name, slots=SLOTS * (1 + (name != "in")))
            for name in ROUTER_PORTS]
        self._point("host", "in")
        self._finish()
        self.attach_generator(devices)
        self._load_calls(self.traffic)

    def flush(self) -> None:
        flush_switch(self.switch)


class VppCaller(VppTranslator, RouterCaller):
    """Its table has room for twice 'n_connections'."""

    HOST_PORT = "in"

    def __init__(self, sandbox: Sandbox, traffic: Traffic, binary: Path,
                 n_connections: int) -> None:
        self._n_connections = n_connections
        super().__init__(sandbox, traffic, binary)
        self._load_calls(traffic)
        # It looks at its links every few seconds, and drops until then.
        wait_until("VPP's links", lambda: " down " not in self._cli(
            "show hardware-interfaces brief " + " ".join(self._ports)))

    @property
    def n_connections(self) -> int:
        return self._n_connections

    def devices(self, directory: Path,
                n_egress: int) -> tuple[list[str], list[str]]:
        self._names = list(ROUTER_PORTS)
        own, far = zip(*(
            self._memif(directory, i, packets.ROUTER_MAC, SLOTS)
            if name == "in" else
            self._memif(directory, i, UPLINK_MAC, 2 * SLOTS)
            for i, name in enumerate(self._names)))
        return list(own), list(far)

    def _memory(self) -> tuple[int, int]:
        return 32768, 2

    def flush(self) -> None:
        self._execute(["clear nat44 ed sessions"])
