# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""A node, as ovn-kubernetes makes it with one zone and a shared gateway.

Each node has two pods of each of five namespaces.  The second is a back end of
services.  A namespace's policy lets its pods call their own and the next."""

import random
from typing import NamedTuple

from ..rows import Row
from .layout import (INTERNET, PROVIDER, UNDERLAY, UPSTREAM_MAC, WORKLOADS,
                     Call, Deployment, Hop, Host, Kind, chassis_name, mac_of)

N_NAMESPACES, N_BACK_ENDS = 5, 3
N_NODE_PORTS = 10               # The first services have one.
PODS, JOIN = "10.244.0.0/16", "100.64.0.0/16"
CLUSTER_ROUTER, UPSTREAM = "100.64.0.1", "172.18.0.1"
SERVICE_PORT, POD_PORT, WEB = 80, 8080, 443


def _node_address(node: int) -> str:
    return f"172.18.0.{2 + node}"


def _join_address(node: int) -> str:
    return f"100.64.0.{2 + node}"


class Service(NamedTuple):
    namespace: int
    protocol: str
    address: str
    node_port: int
    back_ends: list[Host]


class Kubernetes(Deployment):
    def __init__(self, n_services: int = 200, n_peers: int = 50) -> None:
        super().__init__(n_peers)
        insert = self.north.insert
        self._pods = [[Host(f"10.244.{node}.{3 + i}", UNDERLAY if node else
                            (*WORKLOADS, "")[min(i, len(WORKLOADS))],
                            f"pod{node}-{i}", node)
                       for i in range(2 * N_NAMESPACES)]
                      for node in range(1 + n_peers)]
        self._ports: dict[Host, Row] = {}
        self._services = [self._service(i) for i in range(n_services)]
        self._balancers = insert(
            "Load_Balancer_Group", name="clusterLBGroup", load_balancer=[
                self._add_balancer(service, service.address, SERVICE_PORT)
                for service in self._services])

        self._join = insert("Logical_Switch", name="join")
        self._router = insert("Logical_Router", name="ovn_cluster_router",
                              options={"always_learn_from_arp_request":
                                       "false"})
        self.connect(self._router, self._join, "rtoj", f"{CLUSTER_ROUTER}/16")
        for network in (PODS, JOIN):
            self._router.add("policies", insert(
                "Logical_Router_Policy", priority=102, action="allow",
                match=f"ip4.src == {PODS} && ip4.dst == {network}"))
        for node in range(1 + n_peers):
            node_ports = [self._add_balancer(service, _node_address(node),
                                             service.node_port)
                          for service in self._services[:N_NODE_PORTS]]
            for owner in (self._add_switch(node), self._add_gateway(node)):
                owner.add("load_balancer_group", self._balancers)
                owner.add("load_balancer", *node_ports)
        self.add_neighbor("rtoe-0", UPSTREAM, UPSTREAM_MAC)
        self.add_neighbor("rtoj-0", CLUSTER_ROUTER, mac_of(CLUSTER_ROUTER))
        self.provider_macs.append(mac_of(_node_address(0)))
        for namespace in range(N_NAMESPACES):
            self._add_policy(namespace)

    def _service(self, index: int) -> Service:
        """Half of those in the first two namespaces have a back end here."""
        lap, namespace = divmod(index, N_NAMESPACES)
        nodes = [1 + (index + i) % self.n_peers for i in range(N_BACK_ENDS)]
        if namespace < 2 and lap % 4 < 2:
            nodes[0] = 0
        return Service(namespace, "udp" if lap % 3 == 1 else "tcp",
                       f"10.96.{index // 250}.{1 + index % 250}",
                       30000 + index,
                       [self._pods[node][2 * namespace + 1] for node in nodes])

    def _add_balancer(self, service: Service, address: str, port: int) -> Row:
        return self.north.insert(
            "Load_Balancer", name=f"Service_{address}_{port}",
            protocol=service.protocol,
            vips={f"{address}:{port}": ",".join(
                f"{pod.address}:{POD_PORT}" for pod in service.back_ends)},
            options={"event": "false", "reject": "true", "skip_snat": "false",
                     "neighbor_responder": "none",
                     "hairpin_snat_ip": "169.254.169.5 fd69::5"})

    def _add_switch(self, node: int) -> Row:
        subnet = f"10.244.{node}"
        switch = self.north.insert("Logical_Switch", name=f"node{node}",
                                   other_config={"subnet": f"{subnet}.0/24"})
        self.connect(self._router, switch, f"rtos-{node}", f"{subnet}.1/24",
                     node)
        for pod in self._pods[node]:
            self._ports[pod] = self.add_workload(switch, pod, bool(pod.port))

        # The node's own way to its pods.
        switch.add("ports", self.north.insert(
            "Logical_Switch_Port", name=f"k8s-node{node}",
            addresses=f"{mac_of(f'{subnet}.2')} {subnet}.2"))
        self.add_acl(switch, "to", 1001, f"ip4.src == {subnet}.2",
                     "allow-related")
        self._router.add("policies", self.north.insert(
            "Logical_Router_Policy", priority=1004, action="reroute",
            match=f'inport == "rtos-{node}" '
            f"&& ip4.dst == {_node_address(node)}", nexthops=f"{subnet}.2"))
        return switch

    def _add_gateway(self, node: int) -> Row:
        address, joined = _node_address(node), _join_address(node)
        router = self.add_router(
            f"GR_node{node}", chassis=chassis_name(node),
            lb_force_snat_ip="router_ip", **{"snat-ct-zone": "0"})
        port = self.connect(router, self._join, f"rtoj-{node}", f"{joined}/16")
        port.columns["options"] = {"gateway_mtu": "1400"}
        external = self.north.insert("Logical_Switch", name=f"ext_node{node}")
        self.add_localnet(external, f"breth0_node{node}")
        self.connect(router, external, f"rtoe-{node}", f"{address}/16")

        self.add_route(router, PODS, CLUSTER_ROUTER)
        self.add_route(router, "0.0.0.0/0", UPSTREAM,
                       output_port=f"rtoe-{node}")
        self.add_nat(router, "snat", address, PODS)
        self.add_route(self._router, joined, joined)
        self.add_route(self._router, f"10.244.{node}.0/24", joined,
                       policy="src-ip")
        return router

    def _add_policy(self, namespace: int) -> None:
        pods = [pod for pods in self._pods
                for pod in pods[2 * namespace:][:2]]
        self.north.insert("Address_Set", name=f"ns{namespace}",
                          addresses=[pod.address for pod in pods])
        before, after = (f"{{$ns{namespace}, "
                         f"$ns{(namespace + step) % N_NAMESPACES}}}"
                         for step in (-1, 1))

        def add_group(name: str, direction: str,
                      rules: list[tuple[int, str, str]]) -> None:
            name = f"ns{namespace}_{name}"
            group = self.north.insert("Port_Group", name=name,
                                      ports=[self._ports[pod] for pod in pods])
            port, options = (("outport", {}) if direction == "to" else
                             ("inport", {"apply-after-lb": "true"}))
            for priority, match, action in rules:
                self.add_acl(group, direction, priority,
                             f"{port} == @{name}{match}", action,
                             options=options)

        def allow(*peers: tuple[str, int]) -> list[tuple[int, str, str]]:
            return [(1001, f" && {match} && {protocol}.dst == {port}",
                     "allow-related")
                    for match, port in peers for protocol in ("tcp", "udp")]

        deny = [(1000, "", "drop"), (1001, " && (arp || nd)", "allow")]
        add_group("ingressDefaultDeny", "to", deny)
        add_group("egressDefaultDeny", "from", deny)
        add_group("ingress", "to", allow((f"ip4.src == {before}", POD_PORT),
                                         (f"ip4.src == {JOIN}", POD_PORT)))
        add_group("egress", "from", allow((f"ip4.dst == {after}", POD_PORT),
                                          ("ip4.dst == 198.18.0.0/15", WEB)))

    def hop(self, host: Host, address: str) -> Hop:
        if host.port == PROVIDER:
            return Hop(host.mac, mac_of(_node_address(0)))
        target = self.hosts.get(address)
        if not host.peer:
            return Hop(host.mac, mac_of(
                address if target and target.subnet == host.subnet
                else f"{host.subnet}.1"))
        if target:
            return Hop(mac_of(f"{target.subnet}.1"), target.mac,
                       f"rtos-{host.peer}", "cr-rtos-0")
        return Hop(mac_of(CLUSTER_ROUTER), mac_of(address), "to-rtoj",
                   "to-rtoj-0")

    def kinds(self) -> dict[str, Kind]:
        here = self._pods[0][:len(WORKLOADS)]

        def direct(client: Host, server: Host) -> Call:
            return Call(client, server.address, POD_PORT, [server])

        def local(rng: random.Random, _: str) -> Call:
            client, server = sorted(rng.sample(range(len(here)), 2))
            return direct(here[client], here[server])

        def to_peer(rng: random.Random, _: str) -> Call:
            i = rng.randrange(len(here))
            return direct(here[i], rng.choice(self._pods[1:])
                          [i // 2 * 2 + rng.randrange(4)])

        def from_peer(rng: random.Random, _: str) -> Call:
            i = rng.randrange(len(here))
            return direct(rng.choice(self._pods[1:])
                          [i // 2 * 2 + rng.randrange(-2, 2)], here[i])

        def cluster_ip(rng: random.Random, protocol: str) -> Call:
            namespace = rng.randrange(2)
            service = rng.choice([
                service for service in self._services
                if service.protocol == protocol
                and service.namespace - namespace in (0, 1)])
            return Call(here[2 * namespace], service.address, SERVICE_PORT,
                        service.back_ends)

        def node_port(rng: random.Random, protocol: str) -> Call:
            service = rng.choice([
                service for service in self._services[:N_NODE_PORTS]
                if service.protocol == protocol])
            return Call(rng.choice(INTERNET), _node_address(0),
                        service.node_port, service.back_ends, _join_address(0))

        def snat(rng: random.Random, _: str) -> Call:
            server = rng.choice(INTERNET)
            return Call(rng.choice(here), server.address, WEB, [server],
                        _node_address(0))

        return {"local": (5, local), "to a peer": (1, to_peer),
                "from a peer": (2, from_peer), "cluster IP": (5, cluster_ip),
                "node port": (2, node_port), "SNAT": (5, snat)}
