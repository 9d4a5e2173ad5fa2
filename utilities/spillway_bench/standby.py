# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What a standby costs the active gateway, and how far behind it is.

The standby has no PMD.  It shares a CPU with the generator, and with all of
the active gateway but its PMD."""

import contextlib
import re
import time
from functools import partial
from typing import Any, Iterator

from spillway_rig import packets, veths
from spillway_rig.conversations import RECORD, Traffic
from spillway_rig.sandbox import Error, Sandbox, wait_until
from spillway_rig.switch import Switch

from .arena import Options, Series
from .callers import N_CALLS, OvsCaller, flush_switch, scale
from .connections import steady_rate
from .costs import Cases, Samples, costs, run_cases
from .translators import OvsTranslator

PORT = 6660
MANY = 1000000

# The generator loses some of this, when it has to wait for its CPU.
NEW_PER_SECOND = 240000


class Standby:
    """A peer for 'active', with other numbers for the zones."""

    def __init__(self, active: Switch) -> None:
        self.active = active
        sandbox, pid = active.sandbox, active.process.pid
        network = veths.Network(sandbox)
        network.ip(f"link add admin up type veth peer admin netns {pid}\n"
                   "address add 10.99.0.2/24 dev admin")
        sandbox.run(active.dir, "nsenter", f"-t{pid}", "-n", "ip", "-batch",
                    "-", stdin="link set admin up\n"
                               "address add 10.99.0.1/24 dev admin")
        self.switch = Switch(sandbox, dpdk=False, wrapper=network.enter,
                             config=self._keys(1))
        self.switch.add_bridge("br-int")
        zones = re.findall(r'(ct-zone-[^=]*)="(\d+)"', active.vsctl(
            "get", "Bridge", "br-int", "external_ids"))
        self.switch.vsctl("set", "Bridge", "br-int", *(
            f"external_ids:{key}={int(zone) + 100}" for key, zone in zones))

    @staticmethod
    def _keys(peer: int) -> dict[str, str]:
        return {"state-sync-listen": f"ptcp:{PORT}",
                "state-sync-peers": f"tcp:10.99.0.{peer}:{PORT}"}

    def status(self) -> Any:
        return self.active.show("state")["sync"]["peers"][0]

    def join(self) -> float:
        """Returns the seconds until it has acknowledged a full copy."""
        start = time.monotonic()
        self.active.configure(self._keys(2))
        wait_until("the standby",
                   lambda: str(self.status()["sending"]) == "synced")
        return time.monotonic() - start

    def leave(self) -> None:
        self.active.configure(dict.fromkeys(self._keys(2)))
        flush_switch(self.switch)

    @contextlib.contextmanager
    def joined(self) -> Iterator[dict[str, float]]:
        self.join()
        yield {}
        if self.status()["full_copies"] != 1:
            raise Error("the standby has fallen behind")
        self.leave()

    def check(self) -> int:
        """Returns the number of entries, once both have as many."""
        def counts() -> set[int]:
            return {int(switch.appctl("dpctl/ct-get-nconns"))
                    for switch in (self.active, self.switch)}

        wait_until("the standby to have every entry",
                   lambda: len(counts()) == 1)
        if self.status()["full_copies"] != 1:
            raise Error("the standby has fallen behind, and started again")
        return counts().pop()


def _open(sandbox: Sandbox, options: Options) -> Samples:
    ovs = OvsTranslator(sandbox, Traffic(4096, packets.TCP), None)
    ovs.open()
    yield from costs(Standby(ovs.switch).joined, options.rounds or 31,
                     lambda: {"Mpps": steady_rate(ovs, options.seconds / 2)})


def _short(protocol: int, n_packets: int, sandbox: Sandbox,
           options: Options) -> Samples:
    ovs = OvsCaller(sandbox, Traffic(N_CALLS, protocol), None)
    yield from costs(Standby(ovs.switch).joined, options.rounds or 9, partial(
        ovs.short_connections, round(500000 * scale(options)), n_packets))


def _many(sandbox: Sandbox, options: Options) -> Samples:
    """Each is UDP, so the standby must get it."""
    count = max(round(MANY * scale(options)), 8192)
    ovs = OvsTranslator(sandbox, Traffic(count, packets.UDP, False), None)
    standby, requests = Standby(ovs.switch), ovs.traffic.requests
    ovs.play(requests[:4096 * RECORD])
    ovs.load(requests)
    for _ in range(options.rounds or 5):
        flush_switch(ovs.switch)
        standby.join()
        start, lags = time.monotonic(), []
        ovs.generator.start(count=count, rate=NEW_PER_SECOND, patient=True)
        while time.monotonic() < start + count / NEW_PER_SECOND:
            time.sleep(0.1)
            lags.append(standby.status()["lag_ms"])
        seconds = ovs.generator.wait()["seconds"]
        ovs.wait_idle()
        n_entries = standby.check()

        standby.leave()
        copy = standby.join()
        if not standby.check() == n_entries >= count:
            raise Error(f"{count} connections have made {n_entries} entries")
        standby.leave()
        yield {"new connections a second": count / seconds,
               "ms of lag, at most": max(lags), "entries": n_entries,
               "seconds for a full copy": copy}


CASES: Cases = {
    "open": _open,
    "short-tcp-12": partial(_short, packets.TCP, 12),
    "short-udp": partial(_short, packets.UDP, 2),
    "1m": _many,
}


def standby(options: Options) -> Iterator[Series]:
    """the cost of sending connections to a peer, and its lag"""
    return run_cases(CASES, options)
