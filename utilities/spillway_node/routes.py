# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Plans the router's routes, with their BFD sessions and Ethernet addresses.

OVN's routes have no weights, but it gives each row of a prefix an equal
share.  So a route has as many rows as its weight."""

import collections
import ipaddress
from typing import Iterator

from . import ctl
from .ctl import Command, MARK
from .description import Description, NextHop, Route

TABLE = "Logical_Router_Static_Route"


def _discards(description: Description) -> Iterator[Route]:
    """What is sent to an address of SNAT or of a balancer, and not translated,
    would follow a default route to the router that it has come from."""
    specific = [
        *(route.prefix for route in description.routes
          if route.prefix.prefixlen),
        *(subnet for port in description.routed for subnet in port.subnets)]
    for address in {*(snat.address for snat in description.snats),
                    *(each.service.address for each in description.balancers)}:
        if not any(address in prefix for prefix in specific):
            yield Route(ipaddress.ip_network(address), None, 1)


def _key(description: Description, hop: NextHop | None) -> tuple[str, str]:
    """Returns the port and the next hop, as OVN has them."""
    if not hop:
        return "", "discard"
    return description.logical_name(description.ports[hop.port]), hop.address


def _plan_bfd(db: ctl.Client, description: Description, hops: set[NextHop]
              ) -> tuple[list[Command], dict[tuple[str, str], str]]:
    """Also returns how a later command can name each session."""
    node, plan, names = description.router, [], {}
    columns = "_uuid,logical_port,dst_ip,external_ids"
    present = {(port, address): (uuid, ids.get(MARK))
               for uuid, port, address, ids in db.find("BFD", columns)}

    for i, hop in enumerate(hops & description.bfd.keys()):
        port, address = key = _key(description, hop)
        interval, multiplier = description.bfd[hop]
        settings = ctl.assign({
            "logical_port": port, "dst_ip": address, "min_tx": interval,
            "min_rx": interval, "detect_mult": multiplier,
            f"external_ids:{MARK}": node})
        if key in present:
            names[key], _ = present.pop(key)
            plan.append(["set", "BFD", names[key], *settings])
        else:
            names[key] = f"@bfd{i}"
            plan.append([f"--id={names[key]}", "create", "BFD", *settings])

    # A route's reference to its session is weak, and goes with it.
    plan += [["destroy", "BFD", uuid] for uuid, mark in present.values()
             if mark == node]
    return plan, names


def plan(db: ctl.Client, description: Description) -> Iterator[Command]:
    node = description.router
    routes = [*description.routes, *_discards(description)]
    hops = {route.hop for route in routes if route.hop and route.weight}
    macs = {_key(description, hop): description.macs[hop]
            for hop in hops & description.macs.keys()}
    missing = collections.Counter({
        (str(route.prefix), _key(description, route.hop)): route.weight
        for route in routes})

    commands, sessions = _plan_bfd(db, description, hops)
    yield from commands

    neighbors = set()
    for uuid, prefix, port, address in db.marked(
            TABLE, "_uuid,ip_prefix,output_port,nexthop", node):
        key = port or "", address
        if port:
            neighbors.add(key)
        if not missing[prefix, key]:
            yield ["remove", "Logical_Router", node, "static_routes", uuid]
            continue
        missing[prefix, key] -= 1
        if key in sessions:
            yield ["set", TABLE, uuid, f"bfd={sessions[key]}"]

    for i, (prefix, key) in enumerate(missing.elements()):
        yield [f"--id=@route{i}", "create", TABLE, *ctl.assign({
            "ip_prefix": prefix, "output_port": key[0] or None,
            "nexthop": key[1], f"external_ids:{MARK}": node}),
            *([f"bfd={sessions[key]}"] if key in sessions else [])]
        yield ["add", "Logical_Router", node, "static_routes", f"@route{i}"]

    for key in neighbors - macs.keys():
        yield ["--if-exists", "static-mac-binding-del", *key]
    for key, mac in macs.items():
        yield ["--may-exist", "static-mac-binding-add", *key, mac]
