# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What a route costs to set up, keep and change, by PMDs and by next hops.

The PMDs share the CPUs that there are, so these are counts, memory and CPU
time, and no rates."""

import contextlib
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator, Sequence

from spillway_rig import conversations, internet, ovn, packets, rss, services
from spillway_rig.generator import Generator
from spillway_rig.sandbox import Error, Sandbox
from spillway_rig.switch import NULL_PORT, Switch

from .arena import Options, Series

FLOWS_A_ROUTE = 256             # Enough to meet most of 64 next hops.
MAX_LAPS = 1000                 # Overload sheds misses, so it can take many.


@dataclass(frozen=True)
class Table:
    routes: int
    next_hops: int = 2
    pmds: int = 1
    groups: str = "one"         # Or "own", for each route's, or "ovn".


def _by_next_hops(routes: int, groups: str) -> dict[str, Table]:
    return {f"{n}-hops": Table(routes, n, groups=groups) for n in (64, 2)}


# The first of each case is compared with the second.
CASES = {
    "pmds": {"10-pmds": Table(100000, pmds=10, groups="own"),
             "1-pmd": Table(100000, groups="own")},
    "next-hops": _by_next_hops(10000, "one"),
    "next-hops-own-groups": _by_next_hops(10000, "own"),
    "next-hops-ovn": _by_next_hops(1000, "ovn"),
}


class Router:
    def __init__(self, sandbox: Sandbox, table: Table) -> None:
        self.table = table
        # Megaflows must outlast the pauses while the other is measured.
        self.switch = switch = Switch(
            sandbox, config={"max-idle": 3600000, "pmd-maxsleep": 2000},
            pmds=table.pmds)
        networks = internet.table(table.routes)
        self.hosts = internet.hosts(networks, table.routes)
        self.bridge = "br-in" if table.groups == "ovn" else "br0"
        if table.groups == "ovn":
            self._add_ovn(networks)
        else:
            self._add_openflow(networks)
        self.generator = Generator(sandbox, [switch.add_cable(
            self.bridge, "in", slots=4096)]).connect()

    def _add_ovn(self, networks: Sequence[str]) -> None:
        gateway = ovn.Gateway(self.switch, self.table.next_hops)
        for name in ovn.UPLINKS:
            self.switch.add_device(f"br-{name}", name, NULL_PORT)
        gateway.add_routes(networks)
        gateway.finish()
        gateway.ovn.pause()

    def _add_openflow(self, networks: Sequence[str]) -> None:
        """Each next hop is the far end of a Geneve tunnel."""
        switch, hops = self.switch, range(self.table.next_hops)
        for name in ("br0", "br-a"):
            switch.add_bridge(name)
        switch.add_device("br-a", "a", NULL_PORT)
        switch.add_address("br-a", "192.0.2.1/24")
        switch.set_flows("br-a", ["udp,actions=output:a"])
        switch.add_port("br0", "far", "type=geneve", "options:remote_ip=flow")
        switch.appctl("tnl/neigh/aging", "3600")
        for i in hops:
            switch.appctl("tnl/neigh/set", "br-a", f"192.0.2.{i + 2}",
                          services.FAR_MAC)

        buckets = ",".join(f"bucket=set_field:192.0.2.{i + 2}->tun_dst,"
                           "output:far" for i in hops)
        n = len(networks) if self.table.groups == "own" else 1
        switch.ofctl("bundle", "br0", "-", stdin="\n".join([
            *(f"group add group_id={i},type=select,{buckets}"
              for i in range(n)),
            f"flow add ip,dl_dst={packets.ROUTER_MAC},actions=resubmit(,1)",
            *(f"flow add table=1,priority={network.split('/')[1]},ip,"
              f"nw_dst={network},actions=dec_ttl,group:{i % n}"
              for i, network in enumerate(networks))]))

    def _lap(self, flows_a_route: int) -> dict[str, int]:
        """Sends each flow once.  Returns the PMDs' counts for that."""
        records = rss.to_all_queues(self.hosts, flows_a_route)
        self.generator.load_file(conversations.write(
            self.switch.dir / "routes.pcap", records))
        return self._again(len(self.hosts) * flows_a_route)

    def _again(self, count: int) -> dict[str, int]:
        self.switch.clear_stats()
        self.generator.send(count=count, patient=True)
        self.switch.wait_idle()
        return self.switch.pmd_stats()

    def _heap_bytes(self) -> int:
        """DPDK's memory is shared, and so is not part of this."""
        status = Path(f"/proc/{self.switch.process.pid}/status").read_text()
        return 1024 * int(status.split("RssAnon:")[1].split()[0])

    def _revalidator_seconds(self) -> float:
        total = 0
        for task in Path(f"/proc/{self.switch.process.pid}/task").iterdir():
            # Other threads come and go.
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if "revalidator" in (task / "comm").read_text():
                    total += int((task / "schedstat").read_text().split()[0])
        return total / 1e9

    def _change(self, flow: str) -> float:
        """Returns the revalidators' CPU time until 'flow' has reached every
        packet.  No round is under way as it comes, and none follows."""
        self.switch.settle()
        time.sleep(0.05)
        before = self._revalidator_seconds()
        self.switch.ofctl("add-flow", self.bridge, flow)
        for _ in range(6000):
            time.sleep(0.01)
            if before != (now := self._revalidator_seconds()):
                time.sleep(0.1)
                if now == self._revalidator_seconds():
                    return now - before
        raise Error("the revalidators do not come to rest")

    def megaflows(self) -> int:
        return int(re.findall(r"flows: (\d+)",
                              self.switch.appctl("dpctl/show"))[0])

    def measure(self, first: bool) -> dict[str, float]:
        switch, table = self.switch, self.table
        switch.configure({"max-revalidator": None})
        switch.ofctl("del-flows", self.bridge, "cookie=1/-1")
        switch.settle()
        switch.appctl("revalidator/purge")
        heap = self._heap_bytes()

        # One PMD gets the same packets as ten.
        flows = 10 if table.routes > 10000 else 1
        stats = self._lap(flows)
        upcalls = stats["miss with success upcall"]
        busy = sum(pmd["busy_seconds"] for pmd in switch.show("stats")["pmds"])
        sample = {"us an upcall": 1e6 * busy / upcalls} if flows == 1 else {}
        for _ in range(MAX_LAPS):
            stats = self._again(table.routes * flows)
            upcalls += stats["miss with success upcall"]
            if stats["ecmp fastpath hits"] == stats["packets received"]:
                break
        else:
            raise Error(f"misses go on, with {self.megaflows()} megaflows")
        if flows == 1:
            self._lap(FLOWS_A_ROUTE)
        switch.settle()
        sample |= {"upcalls": upcalls, "megaflows": self.megaflows()}
        if first:
            sample["bytes a route"] = ((self._heap_bytes() - heap)
                                       / table.routes)

        switch.configure({"max-revalidator": 3600000})
        sample["us a revalidation"] = 1e6 / table.routes * self._change(
            "cookie=1,table=200,actions=drop")
        sample["s of CPU to deny"] = self._change(
            "cookie=1,priority=65535,ip,actions=drop")
        return sample


def _compare(case: str, options: Options) -> Iterator[Series]:
    results: dict[str, Series] = {}
    nic = options.nic or "mlx5" * (case == "pmds")
    with Sandbox(options.hugepages, nic) as sandbox:
        routers = {name: Router(sandbox, table)
                   for name, table in CASES[case].items()}
        for i in range(options.rounds or 3):
            for name in [*routers][::-1 if i % 2 else 1]:
                for unit, value in routers[name].measure(not i).items():
                    series = results.setdefault(unit, Series(case, unit))
                    series.samples.setdefault(name, []).append(value)
    yield from results.values()


def megaflows(options: Options) -> Iterator[Series]:
    """a route's upcall, memory and revalidation, by PMDs and next hops"""
    for case in filter(options.wants, CASES):
        yield from _compare(case, options)
