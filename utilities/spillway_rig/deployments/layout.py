# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What the deployments have in common: hosts, peers and northbound rows.

Only one chassis runs.  A deployment stands in for the others, so it says in
what state their pipelines would put a packet into a tunnel."""

import abc
import random
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Callable, Iterator, NamedTuple, Sequence

from .. import packets
from ..rows import Row, Rows

CHASSIS = "chassis"
# The DPDK ports: two NICs, and the workloads that have traffic.
UNDERLAY, PROVIDER = "underlay", "provider"
WORKLOADS = ("w1", "w2", "w3", "w4")
PORTS = (UNDERLAY, PROVIDER, *WORKLOADS)

UPSTREAM_MAC = "02:00:00:00:0e:01"      # Of the provider network's router.
PROTOCOLS = {"tcp": packets.TCP, "udp": packets.UDP}


def mac_of(address: str) -> str:
    return "0a:58:" + IPv4Address(address).packed.hex(":")


def chassis_name(peer: int) -> str:
    """Peers count from 1, and 0 is the chassis that runs."""
    return f"peer{peer}" if peer else CHASSIS


def chassis_address(peer: int) -> str:
    return f"192.0.2.{1 + peer}"


@dataclass(frozen=True)
class Host:
    address: str
    port: str                   # Its frames come in and go out by this one.
    name: str = ""              # Its logical port, if it has one.
    peer: int = 0

    @property
    def mac(self) -> str:
        return mac_of(self.address) if self.name else UPSTREAM_MAC

    @property
    def subnet(self) -> str:
        return self.address.rpartition(".")[0]


INTERNET = [Host(f"198.18.{i}.{1 + i}", PROVIDER) for i in range(250)]


class Hop(NamedTuple):
    """How a packet arrives.  From a peer, it is between two logical ports."""

    src_mac: str
    dst_mac: str
    ingress: str = ""
    egress: str = ""


class Call(NamedTuple):
    """A connection as its client asks for it, and what must become of it."""

    client: Host
    address: str
    port: int
    servers: Sequence[Host]     # One of these gets it,
    source: str = ""            # from this address, if not the client's,
    dscp: int = 0               # and with this mark.


# A kind of connection: its weight in the mix, and a maker for each protocol.
Kind = tuple[int, Callable[[random.Random, str], Call]]


class Deployment(abc.ABC):
    """A subclass's constructor fills in the members."""

    def __init__(self, n_peers: int) -> None:
        self.n_peers = n_peers
        self.north = Rows()
        self.hosts = {host.address: host for host in INTERNET}
        self.bindings: dict[str, int] = {}      # Logical ports on peers.
        self.provider_macs: list[str] = []      # That this chassis owns.

    @abc.abstractmethod
    def kinds(self) -> dict[str, Kind]:
        """Returns the mix of connections."""

    @abc.abstractmethod
    def hop(self, host: Host, address: str) -> Hop:
        """Returns how a packet from 'host' to 'address' gets here."""

    def calls(self, count: int) -> Iterator[tuple[str, int, Call]]:
        """Yields each call with its kind and protocol.  A quarter are UDP."""
        rng, kinds = random.Random(1), self.kinds()
        names = [name for name, kind in kinds.items() for _ in range(kind[0])]
        for i in range(count):
            lap, place = divmod(i, len(names))
            name = names[place]
            protocol = "tcp" if (lap + place) % 4 else "udp"
            yield name, PROTOCOLS[protocol], kinds[name][1](rng, protocol)

    def add_workload(self, switch: Row, host: Host, bound: bool = True,
                     **columns: object) -> Row:
        """Adds a port with port security."""
        addresses = f"{host.mac} {host.address}"
        port = self.north.insert(
            "Logical_Switch_Port", name=host.name, addresses=addresses,
            port_security=addresses,
            options={"requested-chassis": chassis_name(host.peer)}
            if bound else {}, **columns)
        switch.add("ports", port)
        if bound:
            self.hosts[host.address] = host
            if host.peer:
                self.bindings[host.name] = host.peer
        return port

    def add_localnet(self, switch: Row, name: str) -> None:
        switch.add("ports", self.north.insert(
            "Logical_Switch_Port", name=name, type="localnet",
            addresses="unknown", options={"network_name": PROVIDER}))

    def add_router(self, name: str, **options: str) -> Row:
        return self.north.insert("Logical_Router", name=name, options={
            "always_learn_from_arp_request": "false",
            "dynamic_neigh_routers": "true", **options})

    def connect(self, router: Row, switch: Row, name: str, network: str,
                gateway: int | None = None, **options: str) -> Row:
        """Adds the router's port 'name', and returns it.  The switch's is
        to-'name'.  With a 'gateway' peer, it is a distributed gateway port."""
        port = self.north.insert(
            "Logical_Router_Port", name=name, networks=network,
            mac=mac_of(network.partition("/")[0]))
        router.add("ports", port)
        switch.add("ports", self.north.insert(
            "Logical_Switch_Port", name=f"to-{name}", type="router",
            addresses="router", options={"router-port": name, **options}))
        if gateway is not None:
            chassis = chassis_name(gateway)
            port.add("gateway_chassis", self.north.insert(
                "Gateway_Chassis", name=f"{name}-{chassis}",
                chassis_name=chassis, priority=1))
            if gateway:
                self.bindings[f"cr-{name}"] = gateway
        return port

    def add_route(self, router: Row, prefix: str, next_hop: str,
                  **columns: object) -> None:
        router.add("static_routes", self.north.insert(
            "Logical_Router_Static_Route", ip_prefix=prefix, nexthop=next_hop,
            **columns))

    def add_neighbor(self, port: str, address: str, mac: str) -> None:
        """Stands in for ARP."""
        self.north.insert("Static_MAC_Binding", logical_port=port, ip=address,
                          mac=mac)

    def add_nat(self, router: Row, kind: str, outside: str, inside: str,
                **columns: object) -> None:
        router.add("nat", self.north.insert(
            "NAT", type=kind, external_ip=outside, logical_ip=inside,
            **columns))

    def add_acl(self, owner: Row, direction: str, priority: int, match: str,
                action: str, **columns: object) -> None:
        owner.add("acls", self.north.insert(
            "ACL", direction=f"{direction}-lport", priority=priority,
            match=match, action=action, **columns))
