# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What the upkeep of other connections costs those that are open."""

import time

from spillway_rig import packets
from spillway_rig.conversations import CLIENTS, PUBLIC, SERVERS, records, write
from spillway_rig.generator import Generator
from spillway_rig.sandbox import Error, wait_until

from .translators import PATIENCE, SLOTS, OvsTranslator

# OVN hands out zones from the bottom.
NAT_ZONE, CROWDED_ZONE, EMPTY_ZONE = 60000, 60001, 60002
N_PORTS = 10000
CROWD = 1000000
LIFETIME = 15                   # Seconds, for the crowd.
WINDOW = 0.1


class Crowd:
    """Other clients, on a bridge of their own but the same PMD."""

    def __init__(self, ovs: OvsTranslator) -> None:
        self._ovs = ovs
        switch = ovs.switch
        switch.add_bridge("br-crowd")
        switch.vsctl("--", "--id=@dp", "create", "Datapath",
                     "datapath_version=0", "--", "set", "Open_vSwitch", ".",
                     "datapaths:netdev=@dp")
        switch.vsctl("add-zone-tp", "netdev", f"zone={CROWDED_ZONE}",
                     f"udp_first={LIFETIME}")
        self._generator = Generator(ovs.sandbox, [
            switch.add_memif("br-crowd", "crowd", slots=SLOTS)]).connect()

    def _connect(self, count: int, options: str) -> None:
        """Sends one packet from each of 'count' clients to one server."""
        self._ovs.switch.set_flows("br-crowd",
                                   [f"ip,actions=ct(commit,{options})"])
        first = int(CLIENTS[1])
        self._generator.load_file(write(self._ovs.capture, records(
            packets.UDP, packets.udp(0, 0),
            (range(first, first + count), [int(SERVERS[1])] * count),
            ([5000] * count, [5001] * count))))
        self._generator.send(count=count, patient=True)
        wait_until("the crowd's packets", lambda: self._ovs.entries()
                   >= self._ovs.n_entries + min(count, N_PORTS) * 0.9)

    def _rate(self, seconds: float) -> float:
        before, start = self._ovs.counts(), time.monotonic()
        time.sleep(seconds)
        return (sum(self._ovs.counts().since(before).sent)
                / (time.monotonic() - start))

    def share_with_full_range(self) -> float:
        """Returns the share of their rate that open connections keep, while
        10,000 packets a second find no NAT port."""
        self._connect(2 * N_PORTS, f"zone={NAT_ZONE},nat(src={PUBLIC[-2]}:"
                      f"2000-{2000 + N_PORTS - 1})")
        quiet = loud = 0.0
        for _ in range(10):
            quiet += self._rate(WINDOW)
            self._generator.start(rate=2 * N_PORTS)
            loud += self._rate(WINDOW)
            self._generator.stop()
        self._ovs.switch.appctl("dpctl/flush-conntrack", f"zone={NAT_ZONE}")
        return loud / quiet

    def gather(self) -> None:
        self._connect(CROWD, f"zone={CROWDED_ZONE}")
        self._ovs.switch.vsctl("del-port", "crowd")
        self._generator.close()

    def seconds_to_flush(self) -> float:
        """Times the flush of an empty zone, with its round trip."""
        start = time.monotonic()
        self._ovs.switch.appctl("dpctl/flush-conntrack", f"zone={EMPTY_ZONE}")
        return time.monotonic() - start

    def share_during_sweep(self) -> float:
        """Returns the rate while the crowd is swept, over that before."""
        rates: dict[bool, list[float]] = {False: [], True: []}
        deadline = time.monotonic() + PATIENCE
        while (before := self._ovs.entries()) > self._ovs.n_entries:
            if time.monotonic() > deadline:
                raise Error(f"{before} entries are never swept")
            rate = self._rate(WINDOW)
            rates[self._ovs.entries() < before].append(rate)
        if not all(rates.values()):
            raise Error("the sweep was not seen")
        quiet, sweeping = (sum(each) / len(each) for each in rates.values())
        return sweeping / quiet
