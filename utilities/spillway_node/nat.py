# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Plans the router's SNAT and its load balancers."""

import collections
from typing import Iterator

from . import ctl
from .ctl import Command, MARK
from .description import Description


def _plan_snat(db: ctl.Client, description: Description) -> Iterator[Command]:
    node = description.router
    missing = {(str(snat.address), str(snat.prefix))
               for snat in description.snats}
    for uuid, address, prefix in db.marked(
            "NAT", "_uuid,external_ip,logical_ip", node):
        if (address, prefix) in missing:
            missing.remove((address, prefix))
        else:
            yield ["remove", "Logical_Router", node, "nat", uuid]
    for i, (address, prefix) in enumerate(missing):
        yield [f"--id=@nat{i}", "create", "NAT", *ctl.assign({
            "type": "snat", "external_ip": address, "logical_ip": prefix,
            f"external_ids:{MARK}": node})]
        yield ["add", "Logical_Router", node, "nat", f"@nat{i}"]


def _plan_balancers(db: ctl.Client, description: Description,
                    old_switches: list[str]) -> Iterator[Command]:
    """OVN's load balancer has one protocol, and any number of services."""
    table, node = "Load_Balancer", description.router
    wanted: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for protocol, service, backends in description.balancers:
        wanted[protocol][f"vips:{ctl.literal(str(service))}"] = ",".join(
            map(str, backends))

    present = {protocol: uuid for protocol, uuid
               in db.marked(table, "protocol,_uuid", node)}
    for protocol, vips in wanted.items():
        if row := present.pop(protocol, None):
            yield ["clear", table, row, "vips"]
            yield ctl.update(table, row, vips)
        else:
            row = f"@{protocol}"
            yield [f"--id={row}", "create", table, *ctl.assign({
                "name": f"{node}-{protocol}", "protocol": protocol, **vips,
                f"external_ids:{MARK}": node})]
        yield ["add", "Logical_Router", node, "load_balancer", row]
        for port in description.routed:
            if not port.network:
                yield ["add", "Logical_Switch", port.name, "load_balancer",
                       row]
        for switch in old_switches:
            yield ["--if-exists", "remove", "Logical_Switch", switch,
                   "load_balancer", row]
    for uuid in present.values():
        yield ["lb-del", uuid]


def plan(db: ctl.Client, description: Description,
         old_switches: list[str]) -> Iterator[Command]:
    """'old_switches' have left the description."""
    yield from _plan_snat(db, description)
    yield from _plan_balancers(db, description, old_switches)
