# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What a node's file says about one node.

A "link" is a NIC or a bond, and a "network" is a link that has a bridge.
Addresses are kept as they were typed, in lower case, since the databases
compare them as text."""

import hashlib
import os
from typing import NamedTuple


class Nic(NamedTuple):
    device: str                 # With the driver's arguments.
    options: dict[str, str]     # For the Interface's column of that name.
    mtu: int | None


class NextHop(NamedTuple):
    address: str
    mac: str | None


class Network(NamedTuple):
    link: str
    nics: list[str]             # A bond's members, or just 'link'.
    addresses: list[str]        # The router's, each with its length.
    next_hops: list[NextHop]
    vlan: int | None

    @property
    def bridge(self) -> str:
        return f"br-{self.link}"

    def mac_for(self, name: str) -> str:
        """Makes up an Ethernet address for the node or router 'name'."""
        digest = hashlib.sha256(os.fsencode(f"{name}/{self.link}\n")).digest()
        return f"02:{digest[:5].hex(':')}"


class Tunnel(NamedTuple):
    network: Network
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
    def routed(self) -> list[Network]:
        """The networks that the node's router is on."""
        return [network for network in self.networks.values()
                if network.addresses]

    def carries_tunnel(self, network: Network) -> bool:
        return self.tunnel is not None and self.tunnel.network is network

    def logical_name(self, network: Network) -> str:
        """Names the network's logical switch, and the router's port on it."""
        return f"{self.router}-{network.link}"
