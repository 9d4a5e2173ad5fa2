# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""A private OVN, and the gateway router that most runs use."""

import ipaddress
import signal
from pathlib import Path
from typing import Any, Iterable, Sequence

from . import packets, rpc
from .sandbox import program, wait_until
from .switch import Database, Switch

UPLINKS = ("a", "b")
ROUTES = "Logical_Router_Static_Route"


class Controller:
    """Makes 'switch' a chassis of the OVN whose southbound socket is 'sb'."""

    def __init__(self, switch: Switch, sb: Path, name: str,
                 address: str) -> None:
        self._switch = switch
        switch.vsctl("set", "Open_vSwitch", ".", *(
            f'external_ids:{key}="{value}"' for key, value in {
                "system-id": name, "ovn-remote": f"unix:{sb}",
                "ovn-encap-type": "geneve", "ovn-encap-ip": address,
                "ovn-bridge-datapath-type": "netdev"}.items()))
        self.start()

    def start(self) -> None:
        switch = self._switch
        self.process = switch.sandbox.start(switch.dir, [
            program("ovn-controller"), "-vsyslog:off",
            f"unix:{switch.database}"], log="controller")


class Ovn:
    """OVN central, and ovn-controller for 'switch'."""

    def __init__(self, switch: Switch, chassis: str = "chassis") -> None:
        self.switch = switch
        self._sandbox = sandbox = switch.sandbox
        share = Path(program("ovn-northd")).parent.parent / "share" / "ovn"
        north, self.south = (
            Database(sandbox, switch.dir, name,
                     str(share / f"ovn-{name}.ovsschema"))
            for name in ("nb", "sb"))
        self.nb, self.sb = north.socket, self.south.socket
        self._mappings: list[str] = []
        self._northd = sandbox.start(switch.dir, [
            program("ovn-northd"), "-vsyslog:off",
            f"--ovnnb-db=unix:{self.nb}", f"--ovnsb-db=unix:{self.sb}",
        ], log="northd")
        self.controller = Controller(switch, self.sb, chassis, "192.0.2.1")
        wait_until("ovn-controller", lambda: self.sbctl("--bare", "list",
                                                        "Chassis"))

    def pause(self) -> None:
        for process in (self._northd, self.controller.process):
            process.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        for process in (self._northd, self.controller.process):
            process.send_signal(signal.SIGCONT)

    def nbctl(self, *args: str) -> str:
        return self._sandbox.run(self.switch.dir, "ovn-nbctl", "--timeout=900",
                                 f"--db=unix:{self.nb}", *args,
                                 check=self.switch.check_alive)

    def sbctl(self, *args: str) -> str:
        return self._sandbox.run(self.switch.dir, "ovn-sbctl", "--timeout=60",
                                 f"--db=unix:{self.sb}", *args)

    def transact(self, operations: Iterable[dict[str, Any]]) -> list[Any]:
        """Changes the northbound database faster than ovn-nbctl can."""
        return rpc.transact(self.nb, "OVN_Northbound", operations)

    def sync(self) -> None:
        """Waits until the switch forwards as the northbound database says."""
        self.nbctl("--wait=hv", "sync")
        for mapping in self._mappings:
            bridge = mapping.split(":")[1]
            wait_until(f"the patch port of {bridge}", lambda: any(
                port.startswith("patch-")
                for port in self.switch.vsctl("list-ports", bridge).split()))
        self.nbctl("--wait=hv", "sync")
        self.switch.settle()

    def add_router(self, name: str) -> None:
        self.nbctl("lr-add", name, "--", "set", "Logical_Router", name,
                   "options:chassis=chassis")

    def add_provider(self, name: str) -> None:
        """Adds the bridge br-'name', for the physical network 'name'."""
        self.switch.add_bridge(f"br-{name}")
        self._mappings.append(f"{name}:br-{name}")
        self.switch.vsctl("set", "Open_vSwitch", ".",
                          "external_ids:ovn-bridge-mappings="
                          f'"{",".join(self._mappings)}"')

    def add_network(self, router: str, name: str, mac: str,
                    networks: Sequence[str], vlan: int | None = None) -> None:
        """Connects 'router' to a new provider bridge, br-'name'."""
        self.add_provider(name)
        self.nbctl("lrp-add", router, f"lrp-{name}", mac, *networks, *(
            f"-- ls-add ls-{name} -- lsp-add ls-{name} to-{name} "
            f"-- lsp-set-type to-{name} router "
            f"-- lsp-set-addresses to-{name} router "
            f"-- lsp-set-options to-{name} router-port=lrp-{name} "
            f"-- lsp-add ls-{name} ln-{name} "
            f"-- lsp-set-type ln-{name} localnet "
            f"-- lsp-set-addresses ln-{name} unknown "
            f"-- lsp-set-options ln-{name} network_name={name} "
            + (f"-- set Logical_Switch_Port ln-{name} tag_request={vlan}"
               if vlan else "")).split())

    def add_routes(self, router: str,
                   routes: Iterable[tuple[str, str]]) -> None:
        """Adds (prefix, next hop) pairs.  Those of one prefix form ECMP."""
        self.transact(route_additions(router, routes))


def route_mutation(router: str, verb: str,
                   uuids: list[list[str]]) -> dict[str, Any]:
    """Returns an operation to "insert" or "delete" routes of 'router'."""
    return {"op": "mutate", "table": "Logical_Router",
            "where": [["name", "==", router]],
            "mutations": [["static_routes", verb, ["set", uuids]]]}


def route_additions(router: str,
                    routes: Iterable[tuple[str, str]]) -> list[dict[str, Any]]:
    """Returns the operations that add (prefix, next hop) pairs."""
    inserts = [{"op": "insert", "table": ROUTES, "uuid-name": f"r{i}",
                "row": {"ip_prefix": prefix, "nexthop": next_hop}}
               for i, (prefix, next_hop) in enumerate(routes)]
    return [*inserts, route_mutation(router, "insert", [
        ["named-uuid", f"r{i}"] for i in range(len(inserts))])]


def route_move(prefix: str) -> dict[str, Any]:
    """Returns an operation that moves an IPv4 route's first next hop to the
    other uplink."""
    return {"op": "update", "table": ROUTES,
            "where": [["ip_prefix", "==", prefix],
                      ["nexthop", "==", next_hop(0)]],
            "row": {"nexthop": next_hop(3)}}


def uplink_mac(index: int) -> str:
    return f"02:00:00:00:01:{index + 1:02x}"


def next_hop(index: int, version: int = 4) -> str:
    """Returns a neighbor's address.  Neighbors alternate between uplinks."""
    network, host = index % 2 + 1, index // 2 + 2
    return f"10.0.{network}.{host}" if version == 4 \
        else f"fd00:{network}::{host:x}"


def next_hop_mac(index: int) -> str:
    return f"02:00:00:00:{index % 2 + 10:02x}:{index // 2 + 2:02x}"


def prefixes(count: int, version: int = 4) -> list[str]:
    """Returns destination networks: one wide one, or many narrow ones."""
    if version == 6:
        return [f"2001:db8:{i + 1:x}::/48" for i in range(count)]
    if count == 1:
        return ["20.0.0.0/16"]
    return [f"20.{i // 256}.{i % 256}.0/24" for i in range(count)]


def destinations(networks: list[str], count: int) -> list[packets.Address]:
    """Returns 'count' hosts, spread evenly over 'networks'."""
    parsed = [ipaddress.ip_network(network) for network in networks]
    return [(net := parsed[i % len(parsed)])
            [1 + i // len(parsed) % (min(net.num_addresses, 65536) - 2)]
            for i in range(count)]


class Gateway:
    """A router from br-in to br-a and br-b, whose neighbors are all known.

    The caller adds a port to each bridge, and then calls finish()."""

    def __init__(self, switch: Switch, n_next_hops: int = 2,
                 vlan: int | None = None) -> None:
        self.switch = switch
        self.ovn = ovn = Ovn(switch)
        self._n_next_hops = n_next_hops
        # Spare ones give a route somewhere to move to.
        self._n_neighbors = max(n_next_hops, 4)
        self._vlan = vlan
        ovn.add_router("gw")
        # A newer OVN announces the router's addresses, at times before the
        # bridges can forward that.  It would count as a loss.
        ovn.nbctl("set", "Logical_Router", "gw",
                  "options:disable_garp_rarp=true")
        addresses = [[f"10.0.{i}.1/24", f"fd00:{i}::1/64"]
                     for i in range(1 + len(UPLINKS))]
        self.subnets = [ipaddress.ip_interface(address).network
                        for pair in addresses for address in pair]
        ovn.add_network("gw", "in", packets.ROUTER_MAC, addresses[0])
        for i, name in enumerate(UPLINKS, 1):
            ovn.add_network("gw", name, uplink_mac(i - 1), addresses[i], vlan)
        ovn.nbctl(*(word for i in range(self._n_neighbors)
                    for version in (4, 6)
                    for word in ("--", "static-mac-binding-add",
                                 f"lrp-{UPLINKS[i % 2]}",
                                 next_hop(i, version), next_hop_mac(i))))

    def add_routes(self, networks: Iterable[str]) -> None:
        """Spreads each of 'networks' over all the next hops."""
        self.ovn.add_routes("gw", (
            (network, next_hop(i, 6 if ":" in network else 4))
            for network in networks for i in range(self._n_next_hops)))

    def pin_uplinks(self) -> None:
        """Keeps what comes in for the router from being flooded."""
        for i, port in enumerate(UPLINKS):
            self.switch.appctl("fdb/add", f"br-{port}",
                               f"patch-ln-{port}-to-br-int",
                               str(self._vlan or 0), uplink_mac(i))

    def finish(self, ports: Sequence[str] = UPLINKS) -> None:
        """Tells the provider bridges where each address is.  They would
        otherwise flood every packet to their kernel interfaces too.

        'ports' names an interface on each uplink: for a bond, any member."""
        self.ovn.sync()
        self.switch.appctl("fdb/add", "br-in", "patch-ln-in-to-br-int", "0",
                           packets.ROUTER_MAC)
        for i in range(self._n_neighbors):
            self.switch.appctl("fdb/add", f"br-{UPLINKS[i % 2]}", ports[i % 2],
                               str(self._vlan or 0), next_hop_mac(i))
        self.switch.settle()
