# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Builds a Description, one directive at a time.

ovs-spillway-node(8) gives the format."""

import ipaddress
from typing import Callable, Iterator

from . import keys, routing, words
from .description import Description, Network, Nic, Pair, Port, Tunnel
from .words import Mistake, quote

MOST_MEMBERS = 16

_USAGE = {
    "nic": "NAME DEVICE [queues=N] [descriptors=N] [mtu=N]",
    "bond": "NAME NIC NIC...",
    "network": "LINK[.VLAN] [ADDRESS/LENGTH]... [vlan=N] [mtu=N]",
    "uplink": "LINK[.VLAN] (ADDRESS/LENGTH NEXT-HOP [MAC])... [vlan=N] "
              "[mtu=N] [weight=N] [bfd=MSxN]",
    "switch": "NAME ADDRESS/LENGTH... [mtu=N]",
    "route": "PREFIX (NEXT-HOP [MAC] [via=PORT] [weight=N] [bfd=MSxN] "
             "| discard)",
    "snat": "ADDRESS PREFIX",
    "balancer": "PROTOCOL[,PROTOCOL]... IP:PORT IP:PORT...",
    "tunnel": "LINK[.VLAN] ADDRESS/LENGTH",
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


def _split_options(rest: list[str],
                   *names: str) -> tuple[list[str], dict[str, str]]:
    return ([word for word in rest if "=" not in word],
            words.options([word for word in rest if "=" in word], *names))


def _split_vlan(name: str) -> tuple[str, int | None]:
    link, dot, vlan = name.partition(".")
    return link, words.vlan(vlan) if dot else None


class Builder:
    def __init__(self, description: Description) -> None:
        self._description = description
        self._line = 0
        self._lines: dict[str, int] = {}    # Of all that may be said once.
        self._bonds: dict[str, list[str]] = {}
        self._next_hops: set[str] = set()
        self._routing = routing.Builder(description, self._define)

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
            case ["switch", name, *rest]:
                self._switch(name, rest)
            case ["route", prefix, word] if word.lower() == "discard":
                self._routing.discard(prefix)
            case ["route", prefix, *rest]:
                self._route(prefix, rest)
            case ["snat", address, prefix]:
                self._routing.snat(address, prefix)
            case ["balancer", protocols, service, *backends] if backends:
                self._routing.balancer(protocols, service, backends)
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
                raise Mistake(f"unknown directive {quote(name)}")

    def loose_ends(self) -> Iterator[tuple[int | None, str]]:
        """Yields what the whole lacks, each with its line if it has one."""
        description = self._description
        for link, line in description.link_lines.items():
            if f"the use of {link}" not in self._lines:
                yield line, f"no bond, network or uplink uses {link}"
        tunnel = description.tunnel
        for name, port in description.ports.items():
            line = self._lines[f"the name {name}"]
            if port.addresses and not description.northbound:
                yield line, "an address needs a router, and so ovn-northbound"
            if port.vlan and not port.addresses and not (
                    tunnel and tunnel[:2] == (port.network, port.vlan)):
                yield line, f"a VLAN needs an address or a tunnel on {name}"
        for what, message in self._routing.loose_ends():
            yield self._lines[what], message
        if description.pair:
            for lack in self._pair_lacks():
                yield self._lines["pair"], f"a pair needs {lack}"
        if not description.southbound:
            yield None, f"node {description.node} has no ovn-southbound"
        if not description.nics:
            yield None, f"node {description.node} has no nic"

    def _pair_lacks(self) -> Iterator[str]:
        description = self._description
        if sum(map(description.is_uplink, description.ports)) != 1:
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

    def _define_address(self, address: words.Address, port: str,
                        is_next_hop: bool = False) -> None:
        """Several ports may have one next hop."""
        scope = f" on {port}" if words.is_ipv6_link_local(address) else ""
        what = f"address {address}{scope}"
        if is_next_hop and what in self._next_hops:
            return
        self._define(what)
        if is_next_hop:
            self._next_hops.add(what)

    def _use_link(self, name: str) -> None:
        if name not in self._description.link_lines:
            raise Mistake(f"no NIC or bond above is named {quote(name)}")
        self._define(f"the use of {name}")

    def _nic(self, name: str, device: str, rest: list[str]) -> None:
        self._define_link(name)
        device = words.device(device)
        self._define(f"device {device.partition(',')[0]}")
        options, mtu = {}, None
        for key, value in words.options(rest, "queues", "descriptors",
                                        "mtu").items():
            if key == "queues":
                words.number(value, 1, 999, "a number of queues")
                options["n_rxq"] = value
            elif key == "descriptors":
                options["n_rxq_desc"] = words.expect(
                    value, "64|128|256|512|1024|2048|4096",
                    "a power of 2 from 64 to 4096")
            else:
                mtu = words.number(value, 600, 9699, "an MTU from 600 to 9699")
        self._description.nics[name] = Nic(device, options, mtu)

    def _bond(self, name: str, nics: list[str]) -> None:
        for nic in nics:
            self._use_link(nic)
            if nic not in self._description.nics:
                raise Mistake(f"{nic} is not a NIC")
        self._define_link(name)
        self._bonds[name] = nics

    def _port(self, name: str, network: Network | None, vlan: int | None,
              addresses: list[str], options: dict[str, str]) -> Port:
        self._define(f"the name {name}")
        for address in addresses:
            parsed = words.interface(address)
            self._define(f"the IPv{parsed.version} address of {name}")
            self._define_address(parsed.ip, name)

        mtu = None
        if "mtu" in options:
            if not addresses:
                raise Mistake("mtu= is the router's, and so needs an address")
            least = 1280 if any(":" in each for each in addresses) else 576
            mtu = words.number(options["mtu"], least, 9699,
                               f"an MTU from {least} to 9699")
        port = Port(name, network, vlan, list(map(str.lower, addresses)), mtu)
        self._description.ports[name] = port
        return port

    def _network(self, name: str, rest: list[str],
                 has_next_hops: bool) -> None:
        rest, options = _split_options(
            rest, "vlan", "mtu", *(("weight", "bfd") if has_next_hops else ()))
        # An address, then any next hop, and then any MAC.
        groups = _split_before(rest,
                               lambda word: "/" in word or not has_next_hops)
        if has_next_hops and not (
                groups and all(2 <= len(group) <= 3 for group in groups)):
            raise misuse("uplink")

        link, vlan = _split_vlan(name)
        if "vlan" in options:
            if vlan:
                raise Mistake(f"{quote(name)} has its VLAN, so it takes no "
                              "vlan=")
            vlan = words.vlan(options["vlan"])
        networks = self._description.networks
        if link not in networks:
            self._use_link(link)
            networks[link] = Network(link, self._bonds.get(link, [link]))
        elif name == link and (line := self._lines.get(f"the name {name}")):
            raise Mistake(f"the use of {link} is already on line {line}; "
                          f"write {link}.{vlan or 'N'} for another VLAN")
        self._define(f"VLAN {vlan or 0} of {link}")
        port = self._port(name, networks[link], vlan,
                          [group[0] for group in groups], options)

        for address, next_hop, *mac in groups if has_next_hops else ():
            hop = words.next_hop(next_hop, words.interface(address))
            self._define_address(hop, name, is_next_hop=True)
            default = "0.0.0.0/0" if hop.version == 4 else "::/0"
            self._routing.add_route(ipaddress.ip_network(default), port, hop,
                                    mac[0] if mac else None, options)

    def _switch(self, name: str, rest: list[str]) -> None:
        addresses, options = _split_options(rest, "mtu")
        if not addresses:
            raise misuse("switch")
        words.expect(name, "[a-z][a-z0-9_-]{0,62}",
                     "a name of lowercase letters, digits, - and _")
        self._port(name, None, None, addresses, options)

    def _route(self, prefix: str, rest: list[str]) -> None:
        match _split_options(rest, "via", "weight", "bfd"):
            case [hop, *mac], options if not mac[1:] and (
                    hop.lower() != "discard"):
                self._routing.route(prefix, hop, mac[0] if mac else None,
                                    options)
            case _:
                raise misuse("route")

    def _tunnel(self, name: str, address: str) -> None:
        self._define("tunnel")
        link, vlan = _split_vlan(name)
        network = self._description.networks.get(link)
        if network is None:
            raise Mistake(f"no network or uplink above is on {quote(link)}")
        port = self._description.ports.get(name)
        if port and port.network:
            vlan = port.vlan
        self._define_address(words.interface(address).ip, name)
        self._description.tunnel = Tunnel(network, vlan, address.lower())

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
