# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What the page and the README show.  The benchmark runs just those cases."""

from dataclasses import dataclass
from typing import NamedTuple, Sequence


class Row(NamedTuple):
    label: str
    experiment: str
    case: str
    unit: str


class Column(NamedTuple):
    heading: str
    contenders: Sequence[str]   # Of those, the one with the highest median.


OURS = Column("Spillway", ["default"])
STOCK = Column("Stock", ["stock", "stock-smc"])
VPP = Column("VPP", ["vpp"])


@dataclass(frozen=True)
class Table:
    heading: str
    rows: Sequence[Row]
    columns: Sequence[Column] = (OURS, STOCK, VPP)
    ratios: bool = False        # Of the first column to each of the others.


def _cases(experiment: str, unit: str, labels: dict[str, str]) -> list[Row]:
    return [Row(label, experiment, case, unit)
            for case, label in labels.items()]


def _units(experiment: str, case: str, labels: dict[str, str]) -> list[Row]:
    return [Row(label, experiment, case, unit)
            for unit, label in labels.items()]


def _rates(*rows: Row) -> Table:
    return Table("Mpps", rows, ratios=True)


TABLES = {
    "routing": _rates(*_cases("throughput", "Mpps", {
        "ipv4": "One IPv4 ECMP route",
        "ipv6": "One IPv6 ECMP route",
        "geneve-out": "Into Geneve",
        "geneve-in": "Out of Geneve",
        "bond-lb-output": "Into a bond, with a VLAN",
        "metered": "With a meter",
        "mirrored": "With a mirror",
        "all-miss": "All miss the fast path"})),
    "routes": _rates(*_cases("routes", "Mpps", {
        "ipv4-1000": "1,000 IPv4 routes",
        "ipv4-10000": "10,000 IPv4 routes",
        "ipv4-100000": "100,000, without OVN"})),
    "routes_costs": Table("Large tables", [
        *_units("routes", "ipv4-10000", {
            "megaflows": "Megaflows for 10,000 routes",
            "MB resident": "MB of memory for them, without DPDK's"}),
        Row("Seconds from a cold start to the full rate", "routes", "cold",
            "seconds"),
        *_cases("routes", "% of rate kept", {
            "scan-nic": "Percent of the rate kept in a scan from a NIC"}),
        Row("MB for 100,000 routes", "routes", "ipv4-100000", "MB resident"),
        Row("ms for ``metrics`` with those", "routes", "scrape", "ms")]),
    "short": _rates(
        *_cases("connections", "Mpps", {
            "short-tcp-12": "SNAT, TCP of 12 packets",
            "short-tcp-60": "SNAT, TCP of 60 packets",
            "short-udp": "SNAT, UDP, one each way"}),
        *_cases("deployments", "Mpps", {
            "openstack-short": "An OpenStack node",
            "kubernetes-short": "A Kubernetes node"})),
    "open": _rates(
        *_cases("connections", "Mpps", {
            "tcp-4096": "SNAT, TCP",
            "udp-4096": "SNAT, UDP",
            "tcp-1m": "SNAT, a million of TCP",
            "lb-acl-snat": "Balancer, ACL and SNAT"}),
        *_cases("deployments", "Mpps", {
            "openstack": "An OpenStack node",
            "kubernetes": "A Kubernetes node"})),
    "table": Table("The connection table", [
        Row("Bytes for each SNAT connection", "connections", "memory",
            "bytes a connection"),
        *_units("connections", "flood", {
            "connections evicted": "Open connections evicted by a SYN flood",
            "packets lost": "Their packets lost meanwhile"})]),
    "scaling": Table("Two PMDs, times one", _cases("scaling", "scaling", {
        "routing": "Routing",
        "open-connections": "Open connections",
        "short-connections": "Short connections"}),
        [OURS, Column("testpmd", ["testpmd"])]),
    "pmds": Table("100,000 routes", _units("megaflows", "pmds", {
        "upcalls": "Upcalls",
        "bytes a route": "Bytes for each route",
        "us a revalidation": "Microseconds to revalidate one"}),
        [Column("Ten PMDs", ["10-pmds"]), Column("One", ["1-pmd"])], True),
    "bursts": Table("Percent lost", [
        *_cases("bursts", "% lost", {
            "14.88-into-1024": "14.88 Mpps, 1,024 descriptors",
            "14.88-into-256": "14.88 Mpps, 256 descriptors",
            "14.88-into-1024-snat": "14.88 Mpps, through SNAT",
            "24-into-1024": "24 Mpps",
            "4-into-1024-cold": "4 Mpps, with no megaflows"}),
        Row("To a guest that pauses for 5 ms", "vhost-pause", "vhost-pause",
            "% lost")]),
    "latency": Table("Microseconds", _cases("latency", "us", {
        "0.1-Mpps p50": "Median at 0.1 Mpps",
        "2-Mpps p50": "Median at 2 Mpps",
        "2-Mpps p99": "99th percentile at 2 Mpps"})),
    "failover": Table("ms of loss", _cases("failover", "ms lost", {
        "2-hops": "2 next hops",
        "8-hops": "8 next hops",
        "bond": "A member of a bond"})),
    "restart": Table("ms", [
        row for case, size in (("100000", "100,000"), ("1m", "A million"))
        for row in _units("restart", case, {
            "ms interrupted": f"{size} connections, interrupted",
            "ms beyond the drivers": f"{size}, beyond the drivers"})]),
    "standby": Table("A standby", [
        *_cases("standby", "% cost", {
            "open": "Percent of the rate of open TCP connections",
            "short-tcp-12": "Percent of that of TCP of 12 packets",
            "short-udp": "Percent of that of UDP, one packet each way"}),
        *_units("standby", "1m", {
            "new connections a second": "New connections a second",
            "ms of lag, at most": "ms of lag at that rate",
            "seconds for a full copy": "Seconds to copy a million"})]),
    "operations": Table("Percent of the rate", _cases("operations", "% cost", {
        "trace": "A trace that matches nothing",
        "nat-log-tcp-12": "The NAT log, TCP of 12 packets",
        "nat-log-udp": "The NAT log, UDP"})),
    **{f"commands_{size}": Table(f"ms with {count} connections", [
        Row(f"``{name}``", "operations", f"commands-{size}", f"ms for {name}")
        for name in ("metrics", "talkers", "spillway/stats-show",
                     "spillway/state-save", "dpctl/ct-stats-show",
                     "dpctl/dump-conntrack", "dpctl/flush-conntrack")])
       for size, count in (("4096", "4,096"), ("1m", "a million"))},
}

# The README's table.  Its rows of Mpps are also plotted there.
HEADLINE = Table("", [
    Row("One ECMP route, Mpps", "throughput", "ipv4", "Mpps"),
    Row("10,000 routes, Mpps", "routes", "ipv4-10000", "Mpps"),
    Row("Short TCP connections through SNAT, Mpps", "connections",
        "short-tcp-12", "Mpps"),
    Row("Open TCP connections through SNAT, Mpps", "connections", "tcp-4096",
        "Mpps"),
    Row("Short connections on a Kubernetes node, Mpps", "deployments",
        "kubernetes-short", "Mpps"),
    Row("Percent lost of a 100,000-frame burst at 14.88 Mpps", "bursts",
        "14.88-into-1024", "% lost"),
    Row("ms of loss when a next hop's link fails for a second", "failover",
        "2-hops", "ms lost")])

PLOTTED = ("routing", "routes", "short", "open", "bursts")

# Where an experiment's own number would take too long.
ROUNDS = {"throughput": 7, "connections": 5, "deployments": 5, "scaling": 7,
          "failover": 5, "standby": 5, "operations": 5}
