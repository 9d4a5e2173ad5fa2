# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The directives for what the router does: routes, SNAT and balancers."""

import ipaddress
from typing import Callable, Iterator

from . import words
from .description import Balancer, Description, NextHop, Port, Route, Snat
from .words import Mistake, quote

# One command line carries all the rows to OVN.
MOST_ROWS = 2000
MOST_WEIGHT = 16
MOST_SHARES = 256               # The switch follows no larger group.


class Builder:
    def __init__(self, description: Description,
                 define: Callable[[str], None]) -> None:
        """'define' refuses what an earlier line has said."""
        self._description = description
        self._define = define
        self._n_rows = 0
        self._by_prefix: dict[words.Prefix, list[Route]] = {}

    def _count_rows(self, count: int) -> None:
        self._n_rows += count
        if self._n_rows > MOST_ROWS:
            raise Mistake(f"a node can have at most {MOST_ROWS} routes, "
                          "weights, snat lines and back ends in all")

    def _need_router(self) -> None:
        if not self._description.routed:
            raise Mistake("no line above gives the router an address")

    def _append(self, route: Route) -> None:
        self._count_rows(route.weight or 1)
        self._description.routes.append(route)
        self._by_prefix.setdefault(route.prefix, []).append(route)

    def _port_for(self, address: words.Address, via: str | None) -> Port:
        ports = self._description.ports
        if via is not None and via not in ports:
            raise Mistake(f"no network or switch above is named {quote(via)}")
        candidates = list(ports.values()) if via is None else [ports[via]]
        found = [port for port in candidates if any(
            address in subnet or (words.is_ipv6_link_local(address)
                                  and subnet.version == 6)
            for subnet in port.subnets)]
        if not found:
            raise Mistake(f"{address} is not in a subnet of "
                          + (via or "the router"))
        if found[1:]:
            raise Mistake(f"{address} can be reached by several ports; add "
                          + words.either([f"via={p.name}" for p in found]))
        return found[0]

    def route(self, prefix: str, address: str, mac: str | None,
              options: dict[str, str]) -> None:
        self._need_router()
        parsed, hop = words.prefix(prefix), words.address(address)
        words.same_family(parsed, hop)
        self.add_route(parsed, self._port_for(hop, options.get("via")), hop,
                       mac, options)

    def add_route(self, prefix: words.Prefix, port: Port,
                  address: words.Address, mac: str | None,
                  options: dict[str, str]) -> None:
        weight = options.get("weight", "1")
        shares = 0 if weight == "0" else words.number(
            weight, 1, MOST_WEIGHT, f"a weight from 0 to {MOST_WEIGHT}")
        others = self._by_prefix.get(prefix, [])
        if any(route.hop is None for route in others):
            raise Mistake(f"a line above discards {prefix}")
        if shares + sum(route.weight for route in others) > MOST_SHARES:
            raise Mistake(f"the weights of {prefix} add up to more than "
                          f"{MOST_SHARES}")

        hop = NextHop(port.name, str(address))
        self._define(f"the route to {prefix} by {address} on {port.name}")
        self._append(Route(prefix, hop, shares))
        macs, sessions = self._description.macs, self._description.bfd
        if mac and macs.setdefault(hop, words.mac(mac)) != words.mac(mac):
            raise Mistake(f"a line above has {address} at {macs[hop]}")
        if "bfd" in options:
            timers = words.bfd(options["bfd"])
            if sessions.setdefault(hop, timers) != timers:
                raise Mistake(f"a line above gives {address} other BFD timers")

    def discard(self, prefix: str) -> None:
        self._need_router()
        parsed = words.prefix(prefix)
        if parsed in self._by_prefix:
            raise Mistake(f"a line above has a route to {parsed}")
        self._append(Route(parsed, None, 1))

    def snat(self, address: str, prefix: str) -> None:
        self._need_router()
        snat = Snat(words.address(address), words.prefix(prefix))
        words.same_family(snat.prefix, snat.address)
        self._define(f"SNAT for {snat.prefix}")
        self._count_rows(1)
        self._description.snats.append(snat)

    def balancer(self, protocols: str, service: str, rest: list[str]) -> None:
        self._need_router()
        front, *backends = map(words.endpoint, (service, *rest))
        for backend in backends:
            words.same_family(front.address, backend.address)
        if len(set(backends)) < len(backends):
            raise Mistake("a back end is named twice")
        for word in protocols.split(","):
            protocol = words.expect(word.lower(), "tcp|udp|sctp",
                                    "tcp, udp or sctp")
            self._define(f"the {protocol} balancer of {front}")
            self._count_rows(len(backends))
            self._description.balancers.append(
                Balancer(protocol, front, backends))

    def loose_ends(self) -> Iterator[tuple[str, str]]:
        """Yields what is wrong with the whole, each after the definition
        that it is about."""
        description = self._description
        own = {ipaddress.ip_interface(address).ip for port in
               description.routed for address in port.addresses}
        in_use = {route.prefix for route in description.routes if route.weight}
        for prefix, hop, _ in description.routes:
            if not hop:
                continue
            what = f"the route to {prefix} by {hop.address} on {hop.port}"
            address = ipaddress.ip_address(hop.address)
            if address in own and not words.is_ipv6_link_local(address):
                yield what, f"{address} is the router's own address"
            if prefix not in in_use:
                yield what, f"every next hop of {prefix} has weight=0"
            if (description.pair and hop in description.bfd
                    and not description.is_uplink(hop.port)):
                yield what, "a pair can run BFD only on its uplink"
