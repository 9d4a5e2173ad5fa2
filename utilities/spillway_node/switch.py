# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Makes the Open_vSwitch database match a description.

Bridges and ports that come from the description are marked "true", and the
root row's mark lists the keys that do."""

from typing import Iterator

from . import ctl, defaults, environment
from .ctl import Command, MARK
from .description import Description, Network, made_up_mac

# In a VLAN of its own, a bridge's kernel port gets no flooded packets, so
# those for a silent next hop still take the fast path.
UNUSED_VLAN = 4095

# ovn-controller replaces the restored flows with the first that it works out.
# These make it fetch the whole southbound database at once, and give it that
# many milliseconds to bind its ports.
_KEEP_FLOWS = {"ovn-monitor-all": "true",
               "ovn-ofctrl-wait-before-clear": "3000"}

_MARKED = {f"external_ids:{MARK}": "true"}


def _plan_root(db: ctl.Client, description: Description) -> Iterator[Command]:
    settings = defaults.settings(description)
    [[external_ids]] = db.find("Open_vSwitch", "external_ids")
    for key in external_ids.get(MARK, "").split(","):
        if key and key not in settings:
            yield ["remove", "Open_vSwitch", ".", "other_config",
                   ctl.literal(key)]

    tunnel = description.tunnel
    identity = {
        MARK: ",".join(sorted(settings)),
        "system-id": description.node,
        "hostname": description.node,
        "ovn-remote": description.southbound,
        "ovn-encap-type": "geneve",
        "ovn-encap-ip": (tunnel.address if tunnel
                         else environment.NODE_IP).partition("/")[0],
        "ovn-bridge-datapath-type": "netdev",
        **_KEEP_FLOWS,
        "ovn-bridge-mappings": ",".join(
            f"{link}:{network.bridge}"
            for link, network in description.networks.items())}
    yield ctl.update("Open_vSwitch", ".", {
        **{f"external_ids:{key}": value for key, value in identity.items()},
        **{f"other_config:{key}": value for key, value in settings.items()}})


def _plan_removals(db: ctl.Client,
                   description: Description) -> Iterator[Command]:
    """Removes what has left the description, and each bond whose members have
    changed."""
    networks = description.networks
    for [name] in db.marked("Bridge", "name", "true"):
        if name.removeprefix("br-") not in networks:
            yield ["del-br", name]

    names = {uuid: name for uuid, name in db.find("Interface", "_uuid,name")}
    for name, uuids in db.marked("Port", "name,interfaces", "true"):
        nics = {names[uuid] for uuid in ctl.as_list(uuids)}
        if name not in networks or nics != set(networks[name].nics):
            yield ["--if-exists", "del-port", name]


def _plan_certificates(db: ctl.Client,
                       description: Description) -> Iterator[Command]:
    columns = "private_key", "certificate", "ca_cert"
    wanted = description.certificates
    if not wanted and db.marked("SSL", "_uuid", "true"):
        yield ["del-ssl"]
    elif wanted and db.marked("SSL", ",".join(columns), "true") != [wanted]:
        yield ["--id=@ssl", "create", "SSL",
               *ctl.assign({**dict(zip(columns, wanted)), **_MARKED})]
        yield ["set", "Open_vSwitch", ".", "ssl=@ssl"]


def _plan_kernel_port(description: Description, network: Network) -> Command:
    """An untagged tunnel would also get the floods of the link's VLANs."""
    tunnel = description.tunnel
    tag = tunnel.vlan if tunnel and tunnel.network is network else UNUSED_VLAN
    has_vlans = any(port.network is network and port.vlan
                    for port in description.ports.values())
    return ctl.update("Port", network.bridge, {
        "tag": tag, "trunks": 0 if has_vlans and not tag else None})


def _plan_network(description: Description,
                  network: Network) -> Iterator[Command]:
    link, bridge = network.link, network.bridge
    yield ["--may-exist", "add-br", bridge]
    # A bridge would otherwise take its NIC's MAC, which the router needs.
    yield ctl.update("Bridge", bridge, {
        "datapath_type": "netdev",
        "other_config:hwaddr": made_up_mac(description.node, link), **_MARKED})
    yield _plan_kernel_port(description, network)

    if len(network.nics) > 1:
        yield ["--may-exist", "add-bond", bridge, link, *network.nics]
        yield ctl.update("Port", link, {
            "lacp": "active", "bond_mode": "balance-tcp",
            "other_config:lacp-time": "fast",
            "other_config:lb-output-action": "true"})
    else:
        yield ["--may-exist", "add-port", bridge, link]
    yield ctl.update("Port", link, _MARKED)

    for name in network.nics:
        nic = description.nics[name]
        yield ctl.update("Interface", name, {
            "type": "dpdk", "mtu_request": nic.mtu,
            "options": {"dpdk-devargs": nic.device, **nic.options}})


def apply(db: ctl.Client, description: Description) -> None:
    db.transact(["init"])
    plan = [*_plan_root(db, description), *_plan_removals(db, description),
            *_plan_certificates(db, description)]
    for network in description.networks.values():
        plan += _plan_network(description, network)
    db.transact(*plan)
