# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""A compute and gateway node, as Neutron's and Octavia's OVN drivers make it.

A tenant has a router and five networks of ten ports.  The first two tenants
each have two instances here: on one network for the first, and on two for the
second.  Every router's gateway port is here."""

import random
from dataclasses import dataclass, field

from ..rows import Row
from .layout import (INTERNET, PROTOCOLS, PROVIDER, UNDERLAY, UPSTREAM_MAC,
                     WORKLOADS, Call, Deployment, Hop, Host, Kind, mac_of)

N_PORTS, N_BOUND = 10, 8        # On each network.
FLOATING = (0, 5)               # The ports that have a floating IP.
# By tenant, network and port.
LOCAL = dict(zip(((0, 0, 0), (0, 0, 1), (1, 0, 0), (1, 1, 1)), WORKLOADS))
METERED, MARKED, DSCP = WORKLOADS[2], WORKLOADS[3], 26
UPSTREAM = "172.24.0.1"
WEB, DATABASE = 443, 5432       # Open to all, and to the security group.


@dataclass
class Tenant:
    index: int
    local: list[Host] = field(default_factory=list)
    remote: list[Host] = field(default_factory=list)
    members: list[Host] = field(default_factory=list)

    def public(self, host: int) -> str:
        """1 is the router's address, and 2 the load balancer's."""
        return f"172.24.{1 + self.index}.{host}"

    @property
    def vip(self) -> str:
        return f"10.{self.index}.0.250"


class OpenStack(Deployment):
    def __init__(self, n_tenants: int = 10, n_networks: int = 5,
                 n_peers: int = 20) -> None:
        super().__init__(n_peers)
        self._floating: dict[Host, str] = {}
        self._provider = self.north.insert("Logical_Switch", name=PROVIDER)
        self.add_localnet(self._provider, "provnet")
        self._drop = self.north.insert("Port_Group", name="neutron_pg_drop")
        for direction, port in (("from", "inport"), ("to", "outport")):
            self.add_acl(self._drop, direction, 1001,
                         f"{port} == @neutron_pg_drop && ip", "drop")
        self._tenants = [Tenant(i) for i in range(n_tenants)]
        for tenant in self._tenants:
            self._add_tenant(tenant, n_networks)

    def _add_tenant(self, tenant: Tenant, n_networks: int) -> None:
        router = self.add_router(f"router{tenant.index}")
        name = f"gateway{tenant.index}"
        self.connect(router, self._provider, name, f"{tenant.public(1)}/16", 0,
                     **{"nat-addresses": "router",
                        "exclude-lb-vips-from-garp": "true"})
        self.provider_macs.append(mac_of(tenant.public(1)))
        self.add_route(router, "0.0.0.0/0", UPSTREAM)
        self.add_neighbor(name, UPSTREAM, UPSTREAM_MAC)
        groups = [self._drop, *self._add_security_groups(tenant)]
        switches = [self._add_network(tenant, i, router, groups)
                    for i in range(n_networks)]

        plain = [host for host in (*tenant.local, *tenant.remote)
                 if host not in self._floating]
        tenant.members = [*plain[:2], *plain[-2:]]
        members = ",".join(f"{host.address}:{WEB}" for host in tenant.members)
        for protocol in PROTOCOLS:
            balancer = self.north.insert(
                "Load_Balancer", name=f"{protocol}{tenant.index}",
                protocol=protocol,
                selection_fields=["ip_src", "ip_dst", "tp_src", "tp_dst"],
                vips={f"{vip}:{WEB}": members
                      for vip in (tenant.vip, tenant.public(2))})
            for owner in (router, *switches):
                owner.add("load_balancer", balancer)

    def _add_security_groups(self, tenant: Tenant) -> list[Row]:
        """The default group, and one for a web server."""
        default, web = (f"pg_{name}{tenant.index}"
                        for name in ("default", "web"))
        inward = f"outport == @{web} && ip4 && ip4.src == 0.0.0.0/0"
        rules = {
            default: [rule for ip in ("ip4", "ip6") for rule in (
                ("from", f"inport == @{default} && {ip}"),
                ("to", f"outport == @{default} && {ip} "
                 f"&& {ip}.src == ${default}_{ip}"))],
            web: [("to", f"{inward} && icmp4"), *(
                ("to", f"{inward} && {protocol} && {protocol}.dst == {port}")
                for protocol, port in (("tcp", 22), ("tcp", 80), ("tcp", WEB),
                                       ("udp", WEB)))]}
        groups = [self.north.insert("Port_Group", name=name) for name in rules]
        for group, name in zip(groups, rules):
            for direction, match in rules[name]:
                self.add_acl(group, direction, 1002, match, "allow-related")
        return groups

    def _add_network(self, tenant: Tenant, index: int, router: Row,
                     groups: list[Row]) -> Row:
        subnet = f"10.{tenant.index}.{index}"
        switch = self.north.insert("Logical_Switch", name=f"net-{subnet}")
        self.connect(router, switch, f"lrp-{subnet}", f"{subnet}.1/24")
        self.add_nat(router, "snat", tenant.public(1), f"{subnet}.0/24")
        dhcp = self.north.insert(
            "DHCP_Options", cidr=f"{subnet}.0/24",
            options={"lease_time": "43200", "mtu": "1442",
                     "router": f"{subnet}.1", "server_id": f"{subnet}.1",
                     "server_mac": mac_of(f"{subnet}.1")})

        for i in range(N_PORTS):
            local = LOCAL.get((tenant.index, index, i))
            host = Host(f"{subnet}.{10 + i}", local or UNDERLAY,
                        f"port-{subnet}.{10 + i}",
                        0 if local else 1 + len(self.hosts) % self.n_peers)
            port = self.add_workload(switch, host, i < N_BOUND,
                                     dhcpv4_options=dhcp)
            for group in groups:
                group.add("ports", port)
            if i < N_BOUND:
                (tenant.local if local else tenant.remote).append(host)
            if i in FLOATING:
                self._add_floating_ip(
                    router, host, tenant.public(10 + index * N_PORTS + i))
            if local == METERED or i == 6:
                self._add_qos(switch, host, bandwidth={"rate": 2000000000,
                                                       "burst": 2000000})
            elif local == MARKED or i == 8:
                self._add_qos(switch, host, action={"dscp": DSCP})
        return switch

    def _add_floating_ip(self, router: Row, host: Host, address: str) -> None:
        """It is distributed, so it is on its instance's chassis."""
        self._floating[host] = address
        self.add_nat(router, "dnat_and_snat", address, host.address,
                     logical_port=host.name, external_mac=mac_of(address))
        if not host.peer:
            self.provider_macs.append(mac_of(address))

    def _add_qos(self, switch: Row, host: Host, **columns: object) -> None:
        switch.add("qos_rules", self.north.insert(
            "QoS", direction="from-lport", priority=2002,
            match=f'inport == "{host.name}"', **columns))

    def hop(self, host: Host, address: str) -> Hop:
        if host.port == PROVIDER:
            router = address.rpartition(".")[0] + ".1"
            return Hop(host.mac, mac_of(
                address if address in self._floating.values() else router))
        target = self.hosts.get(address)
        if target and target.subnet == host.subnet:
            return Hop(host.mac, target.mac, host.name, target.name)
        if not host.peer:
            return Hop(host.mac, mac_of(f"{host.subnet}.1"))
        if target and target.name:
            return Hop(mac_of(f"{target.subnet}.1"), target.mac,
                       f"to-lrp-{target.subnet}", target.name)
        tenant = self._tenants[int(host.address.split(".")[1])]
        return Hop(mac_of(tenant.public(1)), UPSTREAM_MAC,
                   f"lrp-{host.subnet}", f"cr-gateway{tenant.index}")

    def kinds(self) -> dict[str, Kind]:
        """A tenant's first instance here has a floating IP, and its second is
        a member of its load balancer."""
        here = self._tenants[:2]

        def call(client: Host, address: str, port: int, servers: list[Host],
                 source: str = "") -> Call:
            return Call(client, address, port, servers, source,
                        DSCP * (client.port == MARKED))

        def direct(client: Host, server: Host) -> Call:
            return call(client, server.address, DATABASE, [server])

        def outward(rng: random.Random, client: Host, source: str) -> Call:
            server = rng.choice(INTERNET)
            return call(client, server.address, WEB, [server], source)

        def local(rng: random.Random, _: str) -> Call:
            return direct(*rng.sample(rng.choice(here).local, 2))

        def to_peer(rng: random.Random, _: str) -> Call:
            tenant = rng.choice(here)
            return direct(rng.choice(tenant.local), rng.choice(tenant.remote))

        def from_peer(rng: random.Random, _: str) -> Call:
            tenant = rng.choice(here)
            return direct(rng.choice(tenant.remote), rng.choice(tenant.local))

        def floating_in(rng: random.Random, _: str) -> Call:
            server = rng.choice(here).local[0]
            return call(rng.choice(INTERNET), self._floating[server], WEB,
                        [server])

        def floating_out(rng: random.Random, _: str) -> Call:
            client = rng.choice(here).local[0]
            return outward(rng, client, self._floating[client])

        def snat(rng: random.Random, _: str) -> Call:
            tenant = rng.choice(here)
            return outward(rng, tenant.local[1], tenant.public(1))

        def snat_for_peer(rng: random.Random, _: str) -> Call:
            tenant = rng.choice(self._tenants)
            return outward(rng, rng.choice(
                [host for host in tenant.remote if host not in self._floating]
            ), tenant.public(1))

        def balanced(rng: random.Random, _: str) -> Call:
            tenant = rng.choice(here)
            return call(tenant.local[0], tenant.vip, WEB, tenant.members)

        def balanced_in(rng: random.Random, _: str) -> Call:
            tenant = rng.choice(here)
            return call(rng.choice(INTERNET), tenant.public(2), WEB,
                        tenant.members)

        return {"local": (6, local), "to a peer": (2, to_peer),
                "from a peer": (2, from_peer),
                "to a floating IP": (2, floating_in),
                "from a floating IP": (1, floating_out), "SNAT": (2, snat),
                "SNAT for a peer": (1, snat_for_peer),
                "load balancer": (3, balanced),
                "load balancer from outside": (1, balanced_in)}
