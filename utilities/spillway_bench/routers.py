# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Open vSwitch with a large table, under its own flow limit."""

import itertools
import re
import sys
import time
from pathlib import Path
from typing import Sequence

from spillway_rig import ovn, packets
from spillway_rig.generator import Generator
from spillway_rig.sandbox import Sandbox
from spillway_rig.switch import NULL_PORT, Config

from .forwarders import Ovs, Scenario, Vswitchd

CALM = 1.0                      # Seconds without an upcall, to count as warm.
PATIENCE = 90                   # Seconds to wait for that.
LONG_DUMP = 300                 # Milliseconds.  A dump starts every 500.
SLOTS = 4096


class Router(Vswitchd):
    """Its port "in" replays the capture, once that is turned on."""

    BRIDGE = "br-in"

    _replaying = True
    _spaced = False
    _patience: float = PATIENCE

    def replay(self, on: bool) -> None:
        if on != self._replaying:
            self.switch.appctl("netdev-dpdk/set-admin-state", "in",
                               "up" if on else "down")
            self._replaying = on

    def purge(self) -> None:
        """Stops the replay, and removes every megaflow."""
        self.replay(False)
        self.wait_idle()
        self.switch.appctl("revalidator/purge")
        self._patience = PATIENCE

    def pause(self) -> None:
        """OVS lowers its flow limit if the pause falls within a flow dump.
        Long dumps follow each other at once, so this first spaces them out."""
        ms = int(re.findall(r"dump duration : (\d+)",
                            self.switch.appctl("upcall/show"))[0])
        self._spaced = ms > LONG_DUMP
        if self._spaced:
            self.switch.configure({"max-revalidator": 3 * ms})
        for _ in range(5):
            self.switch.appctl("revalidator/wait")
            time.sleep(0.02)    # The answer comes before the dump is timed.
            if not self._is_dumping():
                break
        super().pause()

    def _is_dumping(self) -> bool:
        return any(re.search(r"\(revalidator\d+\) [^S]", path.read_text())
                   for path in Path(f"/proc/{self.process.pid}/task")
                   .glob("*/stat"))

    def resume(self, config: Config) -> None:
        super().resume(config)
        if self._spaced:
            self.switch.configure({"max-revalidator": None})

    def load_generator(self, capture: Path) -> Generator:
        """Returns the generator, which feeds a second port, "paced"."""
        if not hasattr(self, "generator"):
            self.attach_generator([self.switch.add_cable(self.BRIDGE, "paced",
                                                         slots=SLOTS)])
        self.generator.load_file(capture)
        self._patience = PATIENCE
        return self.generator

    def upcalls(self) -> int:
        stats = self.switch.pmd_stats()
        return (stats["miss with success upcall"]
                + stats["miss with failed upcall"])

    def megaflows(self) -> int:
        return int(re.findall(r"flows: (\d+)",
                              self.switch.appctl("dpctl/show"))[0])

    def becomes_warm(self, patience: float = PATIENCE) -> bool:
        """Waits for the upcalls to end.  After a wait in vain, the next ones
        for the same traffic are short."""
        start = since = time.monotonic()
        upcalls = self.upcalls()
        while (now := time.monotonic()) < since + CALM:
            if now > start + min(patience, self._patience):
                self._patience = 5 * CALM
                print(f"  upcalls go on after {now - start:.0f} s, with "
                      f"{self.megaflows()} megaflows", file=sys.stderr)
                return False
            time.sleep(CALM / 10)
            if upcalls != (upcalls := self.upcalls()):
                since = time.monotonic()
        self._patience = PATIENCE
        return True

    def warm_up(self) -> None:
        self.becomes_warm()


class OvnRouter(Router, Ovs):
    FLOW_LIMIT = None

    def __init__(self, sandbox: Sandbox, scenario: Scenario, capture: Path,
                 binary: str | None = None) -> None:
        super().__init__(sandbox, scenario, capture, binary)
        self.purge()


class OpenFlowRouter(Router):
    """For IPv4 tables that OVN is too slow to load or to change.  As there, a
    route has a select group, whose buckets leave the rewriting for later."""

    BRIDGE = "br0"

    def __init__(self, sandbox: Sandbox, scenario: Scenario, capture: Path,
                 binary: str | None = None) -> None:
        super().__init__(sandbox, scenario, capture, binary)
        switch = self.switch
        switch.add_bridge("br0")
        for name in ovn.UPLINKS:
            switch.add_device("br0", name, NULL_PORT)

        self._groups: dict[str, int] = {}
        self._ids = itertools.count()
        switch.set_flows("br0", [
            f"ip,dl_dst={packets.ROUTER_MAC},actions=resubmit(,1)",
            *(f"table=2,reg0={i},actions="
              f"mod_dl_src:{ovn.uplink_mac(i % 2)},"
              f"mod_dl_dst:{ovn.next_hop_mac(i)},output:{ovn.UPLINKS[i % 2]}"
              for i in range(max(scenario.next_hops, 4)))])
        self.set_routes(scenario.networks, range(scenario.next_hops))
        switch.add_replay("br0", "in", capture)
        self.purge()

    def set_routes(self, networks: Sequence[str], hops: Sequence[int]) -> None:
        """Gives 'networks' the next 'hops', or with none deletes them."""
        buckets = ",".join(f"bucket=weight:100,actions=set_field:{i}->reg0,"
                           "resubmit(,2)" for i in hops)
        lines = []
        for network in networks:
            i = self._groups.setdefault(network, next(self._ids))
            # A group takes its flow with it.
            lines += [
                f"group add_or_mod group_id={i},type=select,"
                f"selection_method=dp_hash,{buckets}",
                f"flow add table=1,priority={network.split('/')[1]},ip,"
                f"nw_dst={network},actions=dec_ttl,group:{i}",
            ] if hops else [f"group delete group_id={i}"]
        self.switch.ofctl("bundle", "br0", "-", stdin="\n".join(lines))

    def resume(self, config: Config) -> None:
        super().resume(config)
        self.switch.replace_config(config)

    def sent(self) -> list[int]:
        stats = self.switch.port_stats()
        return [stats[name]["tx"] for name in ovn.UPLINKS]
