# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What a node's file says about one node.

A "link" is a NIC or a bond, and a "network" is a link that has a bridge.
A "port" is on one VLAN of a network, or on a switch of workloads.  Its
addresses are kept as they were typed, in lower case, since the databases
compare them as text."""

import hashlib
import ipaddress
import os
from typing import NamedTuple

from .words import Address, Endpoint, Prefix


class Nic(NamedTuple):
    device: str                 # With the driver's arguments.
    options: dict[str, str]     # For the Interface's column of that name.
    mtu: int | None


def made_up_mac(owner: str, name: str) -> str:
    """Returns an Ethernet address for a part of the node or router 'owner'."""
    digest = hashlib.sha256(os.fsencode(f"{owner}/{name}\n")).digest()
    return f"02:{digest[:5].hex(':')}"


class Network(NamedTuple):
    link: str
    nics: list[str]             # A bond's members, or just 'link'.

    @property
    def bridge(self) -> str:
        return f"br-{self.link}"


class Port(NamedTuple):
    name: str                   # LINK, LINK.VLAN, or a switch's.
    network: Network | None     # None for a switch.
    vlan: int | None
    addresses: list[str]        # The router's, each with its length.
    mtu: int | None

    @property
    def subnets(self) -> list[Prefix]:
        return [ipaddress.ip_interface(address).network
                for address in self.addresses]


class NextHop(NamedTuple):
    port: str
    address: str                # In the one form that OVN's BFD recognizes.


class Route(NamedTuple):
    prefix: Prefix
    hop: NextHop | None         # None to discard.
    weight: int


class Snat(NamedTuple):
    address: Address
    prefix: Prefix


class Balancer(NamedTuple):
    protocol: str
    service: Endpoint
    backends: list[Endpoint]


class Tunnel(NamedTuple):
    network: Network
    vlan: int | None
    address: str                # With its length.


class Pair(NamedTuple):
    router: str
    nodes: list[str]            # The one that is preferred comes first.


class Description:
    def __init__(self, path: str, node: str) -> None:
        self.path = path
        self.node = node
        self.nics: dict[str, Nic] = {}
        self.networks: dict[str, Network] = {}
        self.ports: dict[str, Port] = {}
        self.routes: list[Route] = []
        self.macs: dict[NextHop, str] = {}
        self.bfd: dict[NextHop, tuple[int, int]] = {}   # Ms, and multiplier.
        self.snats: list[Snat] = []
        self.balancers: list[Balancer] = []
        self.tunnel: Tunnel | None = None
        self.pair: Pair | None = None
        self.certificates: list[str] = []   # A key, its own, and the CA's.
        self.northbound = ""
        self.southbound = ""
        self.settings: dict[str, str] = {}
        self.link_lines: dict[str, int] = {}

    @property
    def router(self) -> str:
        return self.pair.router if self.pair else self.node

    @property
    def routed(self) -> list[Port]:
        """The ports of the node's router."""
        return [port for port in self.ports.values() if port.addresses]

    def is_uplink(self, port: str) -> bool:
        return any(hop and hop.port == port and not prefix.prefixlen
                   for prefix, hop, _ in self.routes)

    def logical_name(self, port: Port) -> str:
        """Names the router's port."""
        return f"{self.router}{'-' if port.network else '.'}{port.name}"

    def switch_name(self, port: Port) -> str:
        """Names the logical switch that it is on."""
        return self.logical_name(port) if port.network else port.name
