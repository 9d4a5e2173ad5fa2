# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Makes the node's OVN gateway router match its description.

The router has the node's name, or its pair's.  Each row that comes from the
description is marked with that name, and so is a localnet port while its VLAN
is the description's.  What others add, such as workloads, stays."""

from typing import Iterator

from . import ctl, nat, routes
from .ctl import Command, MARK
from .description import Description, Network, Port, made_up_mac
from .errors import Error

# On a router's port, while its gateway_mtu is the description's.
MTU_MARK = f"{MARK}-mtu"


def localnet_port(switch: str) -> str:
    return f"{switch}-net"


def _mac(network: Network) -> str:
    """A NIC may pass on only the frames that are for its own address."""
    nic = network.nics[0]
    match ctl.vsctl().find("Interface", "mac_in_use", {"name": nic}):
        case [[str(mac)]] if mac:
            return mac
    raise Error(f"NIC {nic} has no Ethernet address yet")


def _plan_port(description: Description, port: Port,
               external_ids: dict[str, str] | None) -> Iterator[Command]:
    """'external_ids' are those of the port, if it exists."""
    table, node = "Logical_Router_Port", description.router
    name = description.logical_name(port)
    switch = description.switch_name(port)
    mac = (_mac(port.network) if port.network and not description.pair
           else made_up_mac(node, port.name))
    if external_ids is None:
        yield ["lrp-add", node, name, mac, *port.addresses]
    yield ctl.update(table, name, {
        "mac": mac, "networks": port.addresses, f"external_ids:{MARK}": node})
    if port.mtu:
        yield ctl.update(table, name, {"options:gateway_mtu": str(port.mtu),
                                       f"external_ids:{MTU_MARK}": "true"})
    elif external_ids and MTU_MARK in external_ids:
        yield ["remove", table, name, "options", "gateway_mtu"]
        yield ["remove", table, name, "external_ids", MTU_MARK]

    yield ["--may-exist", "ls-add", switch]
    yield ["--may-exist", "lsp-add", switch, f"{name}-router"]
    yield ctl.update("Logical_Switch_Port", f"{name}-router", {
        "type": "router", "addresses": "router", "options:router-port": name})
    if port.network:
        yield ["--may-exist", "lsp-add", switch, localnet_port(name)]
        yield ctl.update("Logical_Switch_Port", localnet_port(name), {
            "type": "localnet", "addresses": "unknown",
            "options:network_name": port.network.link})


def _plan_pair(db: ctl.Client, description: Description,
               nodes: list[str]) -> Iterator[Command]:
    """The uplink is OVN's gateway port, and the other networks' ports go
    where it does."""
    for port in description.routed:
        name = description.logical_name(port)
        wanted = nodes if description.is_uplink(port.name) else []
        for row, chassis in db.find("Gateway_Chassis", "name,chassis_name"):
            if row == f"{name}-{chassis}" and chassis not in wanted:
                yield ["lrp-del-gateway-chassis", name, chassis]
        for i, node in enumerate(wanted):
            yield ["lrp-set-gateway-chassis", name, node, str(20 - 10 * i)]
        if port.network:
            yield ctl.update("Logical_Router_Port", name, {
                "options:reside-on-redirect-chassis": str(not wanted).lower()})
            yield ctl.update("Logical_Switch_Port", f"{name}-router",
                             {"options:nat-addresses": "router"})


def _plan_vlans(db: ctl.Client, description: Description) -> Iterator[Command]:
    table, node = "Logical_Switch_Port", description.router
    wanted = {localnet_port(description.logical_name(port)): port.vlan
              for port in description.routed if port.vlan}
    for [name] in db.marked(table, "name", node):
        if name not in wanted:
            # ovn-northd copies a request to "tag", but not its absence.
            yield ["clear", table, name, "tag_request", "tag"]
            yield ["remove", table, name, "external_ids", MARK]
    for name, vlan in wanted.items():
        yield ctl.update(table, name, {"tag_request": vlan,
                                       f"external_ids:{MARK}": node})


def _plan(db: ctl.Client, description: Description) -> Iterator[Command]:
    node = description.router
    present = {name: ids for name, ids
               in db.marked("Logical_Router_Port", "name,external_ids", node)}
    wanted = {description.logical_name(port): port
              for port in description.routed}
    gone = present.keys() - wanted.keys()

    if wanted:
        yield ["--may-exist", "lr-add", node]
    if wanted and not description.pair:
        yield ctl.update("Logical_Router", node, {"options:chassis": node})
    for name, port in wanted.items():
        yield from _plan_port(description, port, present.get(name))
    if description.pair:
        yield from _plan_pair(db, description, description.pair.nodes)
    yield from _plan_vlans(db, description)
    yield from routes.plan(db, description)
    yield from nat.plan(db, description, [
        name.removeprefix(f"{node}.") for name in gone
        if name.startswith(f"{node}.")])
    for name in gone:
        yield ["lrp-del", name]
        yield ["--if-exists", "lsp-del", f"{name}-router"]
        yield ["--if-exists", "lsp-del", localnet_port(name)]


def apply(description: Description) -> None:
    if description.northbound:
        db = ctl.nbctl(description.northbound, description.certificates)
        pair, node = description.pair, description.node

        # A router of the node's own goes.  Two writers would add routes twice.
        plan = list(_plan(db, Description("", node))) if pair else []
        if not pair or pair.nodes[0] == node:
            plan += _plan(db, description)
        if plan:
            db.transact(*plan)
