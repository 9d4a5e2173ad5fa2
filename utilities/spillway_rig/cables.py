# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""An OVN gateway whose uplinks can be unplugged, and what leaves by them.

Each uplink is a net_tap port, whose driver shows the link of a kernel
interface."""

import fcntl
import functools
import ipaddress
import json
import mmap
import socket
import struct
from typing import Container, Iterable, Iterator, NamedTuple, Sequence

from . import ovn, packets
from .generator import Generator
from .sandbox import Error, in_network_of, wait_until
from .switch import Switch

SIOCGIFNAME, SIOCGIFFLAGS, SIOCSIFFLAGS, IFF_UP = 0x8910, 0x8913, 0x8914, 1
SOL_PACKET, PACKET_RX_RING, ETH_P_ALL = 263, 5, 3
TP_STATUS_LOSING = 4
IFREQ_FLAGS, IFREQ_INDEX = struct.Struct("16sH22x"), struct.Struct("16si20x")
# Most of a struct tpacket_hdr, and then sll_ifindex.
SLOT = struct.Struct("@LIIH2xII8xi")
SLOT_SIZE, N_SLOTS = 256, 1 << 18


def flow_of(frame: bytes) -> bytes:
    """Returns the destination and the source port, which SNAT leaves alone."""
    return frame[30:36] if frame[12] == 8 else frame[38:56]


class Seen(NamedTuple):
    port: str
    frame: bytes
    time: float

    @property
    def flow(self) -> bytes:
        return flow_of(self.frame)


class Wires:
    """The interfaces in the network namespace of process 'pid'.  The kernel
    records their frames, so none waits for this process."""

    def __init__(self, pid: int) -> None:
        self._socket = in_network_of(pid, lambda: socket.socket(
            socket.AF_PACKET, socket.SOCK_RAW, socket.htons(ETH_P_ALL)))
        size = SLOT_SIZE * N_SLOTS
        self._socket.setsockopt(SOL_PACKET, PACKET_RX_RING, struct.pack(
            "4I", mmap.PAGESIZE, size // mmap.PAGESIZE, SLOT_SIZE, N_SLOTS))
        self._ring = mmap.mmap(self._socket.fileno(), size)
        self._offset = 0

    def plug(self, name: str, plugged: bool) -> None:
        _, flags = IFREQ_FLAGS.unpack(fcntl.ioctl(
            self._socket, SIOCGIFFLAGS, IFREQ_FLAGS.pack(name.encode(), 0)))
        fcntl.ioctl(self._socket, SIOCSIFFLAGS, IFREQ_FLAGS.pack(
            name.encode(), flags | IFF_UP if plugged else flags & ~IFF_UP))

    def _name(self, index: int) -> str:
        reply = fcntl.ioctl(self._socket, SIOCGIFNAME,
                            IFREQ_INDEX.pack(b"", index))
        return reply.partition(b"\0")[0].decode()

    def read(self, macs: Container[bytes]) -> Iterator[Seen]:
        """Yields the starts of the new frames that were sent to 'macs'."""
        name = functools.cache(self._name)
        while True:
            at = self._offset
            status, _, length, start, seconds, micros, index = (
                SLOT.unpack_from(self._ring, at))
            if not status:
                return
            if status & TP_STATUS_LOSING:
                raise Error("the capture of the uplinks has overflowed")
            frame = self._ring[at + start:at + start + length]
            struct.pack_into("@L", self._ring, at, 0)
            self._offset = (at + SLOT_SIZE) % len(self._ring)
            if frame[:6] in macs:
                yield Seen(name(index), frame, seconds + micros / 1e6)


def port(hop: int) -> str:
    return f"up{hop}"


def address(hop: int, version: int = 4, host: int = 2) -> str:
    return (f"10.0.{hop + 1}.{host}" if version == 4
            else f"fd00:{hop + 1}::{host}")


def mac(hop: int) -> str:
    return f"02:00:00:00:{hop + 10:02x}:02"


def tap_settings(name: str) -> list[str]:
    """net_tap needs one queue more than there are PMDs."""
    devargs = json.dumps(f"net_tap_{name},iface={name}")
    return ["type=dpdk", f"options:dpdk-devargs={devargs}", "options:n_rxq=2",
            "options:n_rxq_desc=64", "options:n_txq_desc=64"]


def flows(networks: Sequence[str], count: int) -> list[bytes]:
    """Returns 'count' UDP flows for each IP version in 'networks'."""
    return [frame for version in (4, 6)
            if (own := [network for network in networks
                        if ipaddress.ip_network(network).version == version])
            for frame in packets.udp_flows(
                count, ovn.destinations(own, count), [64])]


class Cables:
    """A router from br-in to 'n_hops' networks, each with one next hop.

    The caller adds the ports of the uplinks and the routes, in any order, and
    then calls finish()."""

    def __init__(self, switch: Switch, n_hops: int) -> None:
        self.switch = switch
        self.ovn = north = ovn.Ovn(switch)
        self._wires = Wires(switch.process.pid)
        self.plug = self._wires.plug
        self._pins: list[tuple[int, str]] = []
        self._macs = {packets.mac(mac(hop)) for hop in range(n_hops)}
        north.add_router("gw")
        north.add_network("gw", "in", packets.ROUTER_MAC,
                          ["10.0.0.1/24", "fd00::1/64"])
        for hop in range(n_hops):
            north.add_network("gw", port(hop), ovn.uplink_mac(hop),
                              [f"{address(hop, 4, 1)}/24",
                               f"{address(hop, 6, 1)}/64"])
        north.nbctl(*(word for hop in range(n_hops) for version in (4, 6)
                      for word in ("--", "static-mac-binding-add",
                                   f"lrp-{port(hop)}", address(hop, version),
                                   mac(hop))))
        self.generator = Generator(switch.sandbox,
                                   [switch.add_memif("br-in", "in")])

    def add_taps(self, hops: Iterable[int]) -> None:
        for hop in hops:
            self.switch.add_port(f"br-{port(hop)}", port(hop),
                                 *tap_settings(port(hop)))
            self._pins.append((hop, port(hop)))

    def add_bond(self, hop: int, n_members: int, *settings: str) -> list[str]:
        """Returns the members.  A bond with LACP works for 90 seconds."""
        bridge = f"br-{port(hop)}"
        members = [f"{port(hop)}m{i}" for i in range(n_members)]
        self.switch.vsctl(
            "add-bond", bridge, port(hop), *members,
            "other_config:bond-rebalance-interval=0", *settings,
            *(word for member in members for word in (
                "--", "set", "Interface", member, *tap_settings(member))))
        self._pins.append((hop, members[0]))
        return members

    def add_routes(self, networks: Iterable[str], hops: Sequence[int]) -> None:
        self.ovn.add_routes("gw", (
            (network, address(hop, 6 if ":" in network else 4))
            for network in networks for hop in hops))

    def finish(self) -> None:
        self.ovn.sync()
        self.switch.appctl("fdb/add", "br-in", "patch-ln-in-to-br-int", "0",
                           packets.ROUTER_MAC)
        for hop, name in self._pins:
            self.switch.appctl("fdb/add", f"br-{port(hop)}", name, "0",
                               mac(hop))
        self.switch.settle()
        self.generator.connect()

    def read(self) -> list[Seen]:
        """Returns the new frames that were sent to a next hop."""
        return [seen for seen in self._wires.read(self._macs)
                if seen.port.startswith("up")]

    def output(self) -> list[Seen]:
        self.switch.wait_idle()
        return self.read()

    def placement(self, frames: Sequence[bytes]) -> dict[bytes, str]:
        """Sends 'frames', and returns the port of each flow that comes out."""
        self.output()
        self.generator.play(frames)
        return {seen.flow: seen.port for seen in self.output()}

    def wait_link(self, name: str, state: str) -> None:
        """Waits until Open vSwitch itself knows."""
        wait_until(f"{name} to be {state}", lambda: self.switch.vsctl(
            "get", "Interface", name, "link_state").strip() == state)
