# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""VPP at the end of a Geneve tunnel, doing what OVN's router does there."""

import abc
from pathlib import Path

from spillway_rig import ovn, packets, services
from spillway_rig.sandbox import Error, Sandbox

from .forwarders import Scenario
from .peers import Vpp

TUNNEL = "geneve_tunnel0"
TTL = 22                        # Its offset in a frame.


class VppGeneve(Vpp):
    PLUGINS = ("dpdk", "geneve")
    UNDERLAY: int               # The port that leads to the other chassis.
    NEXT_HOPS: list[str]        # Their Ethernet addresses.

    def __init__(self, sandbox: Sandbox, scenario: Scenario, capture: Path,
                 binary: Path) -> None:
        # VPP cannot give net_pcap the address that OVS's tunnels end at.
        capture = packets.write_pcap(
            sandbox.subdir("traffic") / "pcap",
            (packets.mac(packets.ROUTER_MAC) + frame[6:]
             for frame in packets.PcapTail(capture).read()))
        super().__init__(sandbox, scenario, capture, binary)

        frames = [self._routed(frame) for frame in self.capture_output()
                  if frame[12:14] == b"\x08\x00"]
        if ({(frame[:6].hex(":"), frame[TTL]) for frame in frames}
                != {(mac, 63) for mac in self.NEXT_HOPS}):
            raise Error("VPP does not route to each next hop, and only them")

    @abc.abstractmethod
    def _routed(self, frame: bytes) -> bytes:
        """Returns what a next hop gets of 'frame', which VPP has sent."""

    def _commands(self) -> list[str]:
        port = self._ports[self.UNDERLAY]
        return [
            *super()._commands(),
            f"set interface ip address {port} 192.0.2.1/24",
            f"set ip neighbor {port} 192.0.2.2 {services.FAR_MAC} static",
            "create geneve tunnel local 192.0.2.1 remote 192.0.2.2 "
            f"vni {services.VNI} l3-mode decap-next node ethernet-input",
            f"set interface mac address {TUNNEL} {services.TENANT_MAC}",
            f"set interface ip address {TUNNEL} 10.0.9.1/24",
            f"set interface state {TUNNEL} up"]


class VppGeneveOut(VppGeneve):
    """VPP sends no Geneve option and no outer UDP checksum."""

    UNDERLAY = 1
    NEXT_HOPS = list(services.WORKLOADS.values())

    def _commands(self) -> list[str]:
        return [*super()._commands(), *(
            command for address, mac in services.WORKLOADS.items()
            for command in (
                f"set ip neighbor {TUNNEL} {address} {mac} static",
                f"ip route add {services.GeneveOut.NETWORK} "
                f"via {address} {TUNNEL}"))]

    def _routed(self, frame: bytes) -> bytes:
        if (frame[:6] != packets.mac(services.FAR_MAC)
                or int.from_bytes(frame[36:38], "big") != packets.GENEVE_PORT):
            raise Error(f"VPP has not tunneled a frame: {frame.hex()}")
        return packets.inside_geneve(frame)


class VppGeneveIn(VppGeneve):
    """VPP skips OVN's option."""

    UNDERLAY = 0
    NEXT_HOPS = [ovn.next_hop_mac(i) for i in (0, 1)]

    def _commands(self) -> list[str]:
        """The bypass saves a lookup, though VPP 26.06 ignores it."""
        return [*super()._commands(),
                f"set interface ip geneve-bypass {self._ports[0]}"]

    def _routed(self, frame: bytes) -> bytes:
        return frame


# What VPP can do of services.SERVICES, and of plain routing.
VPP_ROUTERS: dict[str, type[Vpp]] = {
    "": Vpp, "geneve-out": VppGeneveOut, "geneve-in": VppGeneveIn}
