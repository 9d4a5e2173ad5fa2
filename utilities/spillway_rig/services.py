# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What a gateway router can do besides routing: NAT, tunnels and more."""

import re
from typing import Mapping

from . import ovn, packets
from .switch import NULL_PORT, Switch

VIP = "30.0.0.1"
TUNNEL_MAC, FAR_MAC = "02:00:00:00:0f:01", "02:00:00:00:0f:02"
TENANT_MAC = "02:00:00:00:01:0f"
VNI, ROUTER_KEY = 77, 9
WORKLOADS = {f"10.0.9.1{i}": f"02:00:00:00:09:0{i}" for i in (1, 2)}


class Service:
    """Traffic for one /16, which the router only routes."""

    def destinations(self, count: int) -> list[packets.Address]:
        return ovn.destinations(ovn.prefixes(1), count)

    def wrap(self, frame: bytes) -> bytes:
        """Returns 'frame' as it arrives at the chassis."""
        return frame

    def install(self, gateway: ovn.Gateway) -> None:
        """Comes before Gateway.finish()."""

    def finish(self, gateway: ovn.Gateway) -> None:
        """Comes after it."""


class Metered(Service):
    """A rate limit that is never reached."""

    def install(self, gateway: ovn.Gateway) -> None:
        gateway.ovn.nbctl("qos-add", "ls-in", "from-lport", "100", "ip",
                          "rate=2000000000", "burst=2000000")


class Mirrored(Service):
    """A copy of all that arrives goes to a port that discards it."""

    def finish(self, gateway: ovn.Gateway) -> None:
        gateway.switch.add_device("br-in", "copies", NULL_PORT)
        gateway.switch.vsctl(*"""
            --id=@p get Port copies -- --id=@m create Mirror name=all
            select_all=true output_port=@p -- set Bridge br-in mirrors=@m
            """.split())


class StatelessNat(Service):
    """A public address for one host."""

    def destinations(self, count: int) -> list[packets.Address]:
        return ovn.destinations([f"{VIP[:-1]}0/30"], 1)

    def install(self, gateway: ovn.Gateway) -> None:
        gateway.ovn.nbctl("--stateless", "lr-nat-add", "gw", "dnat_and_snat",
                          VIP, "20.0.0.1")


class Nat(Service):
    def install(self, gateway: ovn.Gateway) -> None:
        """Gives replies a way back."""
        gateway.ovn.nbctl("lr-route-add", "gw", "100.64.0.0/10", "10.0.0.2",
                          "--", "static-mac-binding-add", "lrp-in", "10.0.0.2",
                          packets.HOST_MAC)


class Snat(Nat):
    def install(self, gateway: ovn.Gateway) -> None:
        super().install(gateway)
        gateway.ovn.nbctl("lr-nat-add", "gw", "snat", "10.0.1.1",
                          "100.64.0.0/10")


class LoadBalancer(Nat):
    """One address for four back ends."""

    def destinations(self, count: int) -> list[packets.Address]:
        return ovn.destinations([f"{VIP[:-1]}0/30"], 1)

    def install(self, gateway: ovn.Gateway) -> None:
        super().install(gateway)
        gateway.ovn.nbctl("lb-add", "lb", f"{VIP}:5001", ",".join(
            f"20.0.0.{i}:5002" for i in range(1, 5)), "udp",
            "--", "lr-lb-add", "gw", "lb")


def end_tunnels(switch: Switch, bridge: str, peers: Mapping[str, str]) -> None:
    """Puts the chassis's address on 'bridge'.  'peers' has the Ethernet
    address for each other chassis's."""
    switch.vsctl("set", "Bridge", bridge, f"other_config:hwaddr={TUNNEL_MAC}")
    switch.add_address(bridge, "192.0.2.1/24")
    switch.appctl("tnl/neigh/aging", "3600")
    for address, mac in peers.items():
        switch.appctl("tnl/neigh/set", bridge, address, mac)
    switch.appctl("fdb/add", bridge, bridge, "0", TUNNEL_MAC)


class Geneve(Service):
    """Two workloads on another chassis, which is behind 'bridge'."""

    def __init__(self, bridge: str, port: str) -> None:
        self._bridge, self._port = bridge, port

    def install(self, gateway: ovn.Gateway) -> None:
        nb = gateway.ovn
        nb.nbctl(*(
            f"lrp-add gw lrp-t {TENANT_MAC} 10.0.9.1/24 -- ls-add tenant "
            "-- set Logical_Switch tenant "
            f"other_config:requested-tnl-key={VNI} "
            "-- lsp-add tenant to-t -- lsp-set-type to-t router "
            "-- lsp-set-addresses to-t router -- lsp-set-options to-t "
            f"router-port=lrp-t requested-tnl-key={ROUTER_KEY}").split())
        for i, (address, mac) in enumerate(WORKLOADS.items(), 1):
            nb.nbctl("lsp-add", "tenant", f"vm{i}", "--", "lsp-set-addresses",
                     f"vm{i}", f"{mac} {address}", "--",
                     "lsp-set-options", f"vm{i}", f"requested-tnl-key={i}")
        nb.nbctl("--wait=sb", "sync")
        nb.sbctl("chassis-add", "far", "geneve", "192.0.2.2")
        nb.sbctl("lsp-bind", "vm1", "far", "--", "lsp-bind", "vm2", "far")

    def finish(self, gateway: ovn.Gateway) -> None:
        switch, bridge = gateway.switch, self._bridge
        end_tunnels(switch, bridge, {"192.0.2.2": FAR_MAC})
        if self._port:
            switch.appctl("fdb/add", bridge, self._port, "0", FAR_MAC)
        gateway.ovn.sync()


class GeneveOut(Geneve):
    """ECMP over the workloads."""

    NETWORK = "40.0.0.0/16"

    def __init__(self) -> None:
        super().__init__("br-a", "a")

    def destinations(self, count: int) -> list[packets.Address]:
        return ovn.destinations([self.NETWORK], count)

    def install(self, gateway: ovn.Gateway) -> None:
        super().install(gateway)
        gateway.ovn.add_routes("gw", [(self.NETWORK, address)
                                      for address in WORKLOADS])


class GeneveIn(Geneve):
    """From the first workload to the uplinks."""

    def __init__(self) -> None:
        super().__init__("br-in", "")

    def wrap(self, frame: bytes) -> bytes:
        inner = packets.mac(TENANT_MAC + ":02:00:00:00:09:01") + frame[12:]
        return packets.ip("192.0.2.2", "192.0.2.1", packets.UDP,
                          packets.geneve(VNI, 1, ROUTER_KEY, inner),
                          dst_mac=TUNNEL_MAC, src_mac=FAR_MAC)


SERVICES: dict[str, Service] = {
    "snat": Snat(), "load-balancer": LoadBalancer(),
    "geneve-out": GeneveOut(), "geneve-in": GeneveIn(), "metered": Metered(),
    "mirrored": Mirrored(), "stateless-nat": StatelessNat()}


def answer_connections(gateway: ovn.Gateway) -> None:
    """Sends a reply to each UDP connection, which makes it established."""
    switch = gateway.switch
    replies = set(re.findall(
        r"^udp.*reply=\(src=(20\.[\d.]+),dst=([\d.]+),sport=(\d+),dport=(\d+)",
        switch.appctl("dpctl/dump-conntrack"), re.M))
    frames = [packets.ip(src, dst, packets.UDP,
                         packets.udp(int(sport), int(dport)),
                         dst_mac="02:00:00:00:01:01",
                         src_mac=ovn.next_hop_mac(0))
              for src, dst, sport, dport in sorted(replies)]
    # Open vSwitch lets go of a bundle's recirculation ids before it sends the
    # packets, and drops those that it reaches after a quarter of a second.
    for first in range(0, len(frames), 32):
        switch.ofctl("bundle", "br-a", "-", stdin="".join(
            f"packet-out in_port=a packet={frame.hex()} actions=table\n"
            for frame in frames[first:first + 32]))
