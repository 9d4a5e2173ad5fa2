# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Makes the node's OVN gateway router match its description.

The router has the node's name, or its pair's.  Each network that has an
address is the logical switch ROUTER-LINK.  The router's ports and routes
are marked with its name, and so is a localnet port while its VLAN is the
description's.  NAT, load balancers and workloads that others add stay."""

from typing import Iterator

from . import ctl
from .ctl import Command, MARK
from .description import Description, Network
from .errors import Error


def localnet_port(switch: str) -> str:
    return f"{switch}-net"


def _mac(network: Network) -> str:
    """A NIC may pass on only the frames that are for its own address."""
    nic = network.nics[0]
    match ctl.vsctl().find("Interface", "mac_in_use", {"name": nic}):
        case [[str(mac)]] if mac:
            return mac
    raise Error(f"NIC {nic} has no Ethernet address yet")


def _plan_port(description: Description, network: Network,
               exists: bool) -> Iterator[Command]:
    node, name = description.router, description.logical_name(network)
    mac = network.mac_for(node) if description.pair else _mac(network)
    if not exists:
        yield ["lrp-add", node, name, mac, *network.addresses]
    yield ctl.update("Logical_Router_Port", name, {
        "mac": mac, "networks": network.addresses,
        f"external_ids:{MARK}": node})

    yield ["--may-exist", "ls-add", name]
    yield ["--may-exist", "lsp-add", name, f"{name}-router"]
    yield ctl.update("Logical_Switch_Port", f"{name}-router", {
        "type": "router", "addresses": "router", "options:router-port": name})
    yield ["--may-exist", "lsp-add", name, localnet_port(name)]
    yield ctl.update("Logical_Switch_Port", localnet_port(name), {
        "type": "localnet", "addresses": "unknown",
        "options:network_name": network.link})


def _plan_pair(db: ctl.Client, description: Description,
               nodes: list[str]) -> Iterator[Command]:
    """The uplink is OVN's gateway port, and the others go where it does."""
    for network in description.routed:
        name = description.logical_name(network)
        wanted = nodes if network.next_hops else []
        for port, chassis in db.find("Gateway_Chassis", "name,chassis_name"):
            if port == f"{name}-{chassis}" and chassis not in wanted:
                yield ["lrp-del-gateway-chassis", name, chassis]
        for i, node in enumerate(wanted):
            yield ["lrp-set-gateway-chassis", name, node, str(20 - 10 * i)]
        yield ctl.update("Logical_Router_Port", name, {
            "options:reside-on-redirect-chassis": str(not wanted).lower()})
        yield ctl.update("Logical_Switch_Port", f"{name}-router",
                         {"options:nat-addresses": "router"})


def _plan_vlans(db: ctl.Client, description: Description) -> Iterator[Command]:
    table, node = "Logical_Switch_Port", description.router
    wanted = {localnet_port(description.logical_name(network)): network.vlan
              for network in description.routed if network.vlan}
    for [name] in db.marked(table, "name", node):
        if name not in wanted:
            # ovn-northd copies a request to "tag", but not its absence.
            yield ["clear", table, name, "tag_request", "tag"]
            yield ["remove", table, name, "external_ids", MARK]
    for name, vlan in wanted.items():
        yield ctl.update(table, name, {"tag_request": vlan,
                                       f"external_ids:{MARK}": node})


def _plan_routes(db: ctl.Client,
                 description: Description) -> Iterator[Command]:
    table, node = "Logical_Router_Static_Route", description.router
    wanted = {(description.logical_name(network), hop.address): hop.mac
              for network in description.routed for hop in network.next_hops}
    present = set()

    routes = db.marked(table, "_uuid,output_port,nexthop", node)
    for uuid, output_port, hop in routes:
        port = output_port or ""
        present.add((port, hop))
        if (port, hop) not in wanted:
            yield ["remove", "Logical_Router", node, "static_routes", uuid]
        if not wanted.get((port, hop)):
            yield ["--if-exists", "static-mac-binding-del", port, hop]

    for i, ((port, hop), mac) in enumerate(wanted.items()):
        if (port, hop) not in present:
            yield [f"--id=@route{i}", "create", table, *ctl.assign({
                "ip_prefix": "::/0" if ":" in hop else "0.0.0.0/0",
                "nexthop": hop, "output_port": port,
                f"external_ids:{MARK}": node})]
            yield ["add", "Logical_Router", node, "static_routes",
                   f"@route{i}"]
        if mac:
            yield ["--may-exist", "static-mac-binding-add", port, hop, mac]


def _plan(db: ctl.Client, description: Description) -> Iterator[Command]:
    node = description.router
    present = {name for [name]
               in db.marked("Logical_Router_Port", "name", node)}
    wanted = {description.logical_name(network): network
              for network in description.routed}

    if wanted:
        yield ["--may-exist", "lr-add", node]
    if wanted and not description.pair:
        yield ctl.update("Logical_Router", node, {"options:chassis": node})
    for name, network in wanted.items():
        yield from _plan_port(description, network, name in present)
    if description.pair:
        yield from _plan_pair(db, description, description.pair.nodes)
    yield from _plan_vlans(db, description)
    yield from _plan_routes(db, description)
    for name in present - wanted.keys():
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
