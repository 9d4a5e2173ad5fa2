# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Builds a Description, one directive at a time.

ovs-spillway-node(8) gives the format."""

from typing import Callable, Iterator

from . import keys, words
from .description import Description, Network, NextHop, Nic, Pair, Tunnel
from .words import Mistake, quote

MOST_MEMBERS = 16

_USAGE = {
    "nic": "NAME DEVICE [queues=N] [descriptors=N] [mtu=N]",
    "bond": "NAME NIC NIC...",
    "network": "LINK [ADDRESS/LENGTH]... [vlan=N]",
    "uplink": "LINK (ADDRESS/LENGTH NEXT-HOP [MAC])... [vlan=N]",
    "tunnel": "LINK ADDRESS/LENGTH",
    "pair": "ROUTER NODE PEER NODE PEER",
    "certificates": "KEY CERTIFICATE CA-CERTIFICATE",
    "ovn-southbound": "REMOTE",
    "ovn-northbound": "REMOTE",
    "set": "KEY VALUE",
    "node": "PATTERN...",
}


def misuse(directive: str) -> Mistake:
    return Mistake(f'expected "{directive} {_USAGE[directive]}"')


def _split_before(items: list[str],
                  starts: Callable[[str], bool]) -> list[list[str]]:
    groups: list[list[str]] = []
    for item in items:
        if not groups or starts(item):
            groups.append([])
        groups[-1].append(item)
    return groups


class Builder:
    def __init__(self, description: Description) -> None:
        self._description = description
        self._line = 0
        self._lines: dict[str, int] = {}    # Of all that may be said once.
        self._bonds: dict[str, list[str]] = {}

    def add(self, line: int, directive: list[str]) -> None:
        self._line = line
        match directive:
            case ["nic", name, device, *options]:
                self._nic(name, device, options)
            case ["bond", name, *nics] if 2 <= len(nics) <= MOST_MEMBERS:
                self._bond(name, nics)
            case ["network", link, *rest]:
                self._network(link, rest, has_next_hops=False)
            case ["uplink", link, *rest]:
                self._network(link, rest, has_next_hops=True)
            case ["tunnel", link, address]:
                self._tunnel(link, address)
            case ["pair", router, *members] if len(members) == 4:
                self._pair(router, members[::2], members[1::2])
            case ["certificates", *paths] if len(paths) == 3:
                self._description.certificates = list(map(words.path, paths))
                self._define("certificates")
            case ["ovn-southbound", remote]:
                self._description.southbound = words.remotes(remote)
                self._define("ovn-southbound")
            case ["ovn-northbound", remote]:
                self._description.northbound = words.remotes(remote)
                self._define("ovn-northbound")
            case ["set", key, *value] if value:
                self._set(key, " ".join(value))
            case [name, *_] if name in _USAGE:
                raise misuse(name)
            case [name, *_]:
                raise Mistake(f"unknown directive {quote(name)}" + (
                    "; directives are in lower case"
                    if name.lower() in _USAGE else ""))

    def loose_ends(self) -> Iterator[tuple[int | None, str]]:
        """Yields what the whole lacks, each with its line if it has one."""
        description = self._description
        for link, line in description.link_lines.items():
            if f"the use of {link}" not in self._lines:
                yield line, f"no bond, network or uplink uses {link}"
        for link, network in description.networks.items():
            line = self._lines[f"the use of {link}"]
            if network.addresses and not description.northbound:
                yield line, "an address needs a router, and so ovn-northbound"
            if network.vlan and not (network.addresses
                                     or description.carries_tunnel(network)):
                yield line, f"a VLAN needs an address or a tunnel on {link}"
        if description.pair:
            for lack in self._pair_lacks():
                yield self._lines["pair"], f"a pair needs {lack}"
        if not description.southbound:
            yield None, f"node {description.node} has no ovn-southbound"
        if not description.nics:
            yield None, f"node {description.node} has no nic"

    def _pair_lacks(self) -> Iterator[str]:
        description = self._description
        if sum(bool(network.next_hops) for network in description.routed) != 1:
            yield "exactly one uplink, which may be a bond"
        if not description.tunnel:
            yield "a tunnel, over which OVN tells which node is alive"
        if (description.settings["state-sync-peers"].startswith("ssl:")
                and not description.certificates):
            yield "certificates for ssl:"

    def _define(self, what: str) -> None:
        if what in self._lines:
            raise Mistake(f"{what} is already on line {self._lines[what]}")
        self._lines[what] = self._line

    def _define_link(self, name: str) -> None:
        self._define(f"link {words.link_name(name)}")
        self._description.link_lines[name] = self._line

    def _define_address(self, address: words.Address, link: str) -> None:
        scope = f" on {link}" if words.is_ipv6_link_local(address) else ""
        self._define(f"address {address}{scope}")

    def _use_link(self, name: str) -> None:
        if name not in self._description.link_lines:
            raise Mistake(f"no NIC or bond above is named {quote(name)}")
        self._define(f"the use of {name}")

    def _nic(self, name: str, device: str, rest: list[str]) -> None:
        self._define_link(name)
        device = words.device(device)
        self._define(f"device {device.partition(',')[0]}")
        options, mtu = {}, None
        for key, value in words.options(rest, "queues", "descriptors", "mtu"):
            if key == "queues":
                words.number(value, 1, 999, "a number of queues")
                options["n_rxq"] = value
            elif key == "descriptors":
                options["n_rxq_desc"] = words.expect(
                    value, "64|128|256|512|1024|2048|4096",
                    "a power of 2 from 64 to 4096")
            else:
                mtu = words.number(value, 600, 9699, "an MTU from 600 to 9699")
            self._define(f"{key} of {name}")
        self._description.nics[name] = Nic(device, options, mtu)

    def _bond(self, name: str, nics: list[str]) -> None:
        for nic in nics:
            self._use_link(nic)
            if nic not in self._description.nics:
                raise Mistake(f"{nic} is not a NIC")
        self._define_link(name)
        self._bonds[name] = nics

    def _network(self, link: str, rest: list[str],
                 has_next_hops: bool) -> None:
        # An address, then any next hop, and then any MAC.
        groups = _split_before([word for word in rest if "=" not in word],
                               lambda word: "/" in word or not has_next_hops)
        if has_next_hops and not (
                groups and all(2 <= len(group) <= 3 for group in groups)):
            raise misuse("uplink")
        self._use_link(link)

        addresses, next_hops = [], []
        for address, *neighbor in groups:
            port = words.interface(address)
            self._define(f"the IPv{port.version} address of {link}")
            self._define_address(port.ip, link)
            addresses.append(address.lower())
            if neighbor:
                self._define_address(words.next_hop(neighbor[0], port), link)
                next_hops.append(NextHop(
                    neighbor[0].lower(),
                    words.mac(neighbor[1]) if neighbor[1:] else None))

        vlan = None
        for _, value in words.options([word for word in rest if "=" in word],
                                      "vlan"):
            vlan = words.number(value, 1, 4094, "a VLAN from 1 to 4094")
            self._define(f"vlan of {link}")
        self._description.networks[link] = Network(
            link, self._bonds.get(link, [link]), addresses, next_hops, vlan)

    def _tunnel(self, link: str, address: str) -> None:
        self._define("tunnel")
        network = self._description.networks.get(link)
        if network is None:
            raise Mistake(f"no network or uplink above is on {quote(link)}")
        self._define_address(words.interface(address).ip, link)
        self._description.tunnel = Tunnel(network, address.lower())

    def _pair(self, router: str, nodes: list[str], peers: list[str]) -> None:
        self._define("pair")
        description, peers = self._description, words.peers(peers)
        if len({*map(words.node_name, (router, *nodes))}) < 3:
            raise Mistake("the router and its nodes need three names")
        if peers[0][:3] != peers[1][:3]:
            raise Mistake("both nodes must use ssl:, or else both tcp:")
        if ("[" in peers[0]) != ("[" in peers[1]):
            raise Mistake("both nodes must use IPv4, or else both IPv6")
        if description.node not in nodes:
            raise Mistake(f"this line applies to {quote(description.node)}, "
                          f"which is not of this pair, {' and '.join(nodes)}")
        own = peers.pop(nodes.index(description.node))
        address, _, port = own[4:].rpartition(":")
        self._set("state-sync-listen", f"p{own[:3]}:{port}:{address}")
        self._set("state-sync-peers", peers[0])
        description.pair = Pair(router, nodes)

    def _set(self, key: str, value: str) -> None:
        words.expect(key, "[A-Za-z0-9_-]+", "a key")
        words.expect(value, r"[]\[A-Za-z0-9_=./:,@()* -]+", "a plain value")
        keys.check(key, value)
        self._define(f"key {key}")
        self._description.settings[key] = value
