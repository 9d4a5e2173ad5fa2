# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Opens a deployment's connections, and checks where their packets come out.

A server answers what it has received, so neither NAT's ports nor the choice of
a back end need be known.  A packet's IP ID is its connection's number."""

import collections
import random
import struct
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import NamedTuple

from .. import packets
from ..conversations import CLIENT_ISN, FRAME, SERVER_ISN, TCP_DATA
from ..generator import Generator
from ..packets import ACK, SYN
from ..sandbox import Error
from .layout import PORTS, UNDERLAY, Call, Host, chassis_address
from .site import Frames, Site, recorder_of

# Flags, data, and sequence and acknowledgment numbers, from each end in turn.
# To TCP, a repetition of the last two is a retransmission within the window.
SEGMENTS = ((SYN, b"", CLIENT_ISN, 0),
            (SYN | ACK, b"", SERVER_ISN, CLIENT_ISN + 1),
            (ACK, TCP_DATA, CLIENT_ISN + 1, SERVER_ISN + 1),
            (ACK, TCP_DATA, SERVER_ISN + 1, CLIENT_ISN + 1 + len(TCP_DATA)))


class End(NamedTuple):
    """A connection as one of its hosts sees it."""

    host: Host
    port: int
    far_address: str
    far_port: int


@dataclass
class Connection:
    kind: str
    protocol: int
    call: Call
    ends: list[End]             # The client's, and then the server's.


def play(generator: Generator, frames: Frames) -> None:
    """Sends 'frames' once.  The generator's ports are a Site's."""
    for port, lot in frames.items():
        generator.play(lot, port=PORTS.index(port))


def _frame(site: Site, protocol: int, end: End, step: int,
           number: int = 0) -> bytes:
    host, port, far_address, far_port = end
    hop = site.deployment.hop(host, far_address)
    frame = packets.ip(
        host.address, far_address, protocol,
        packets.tcp(port, far_port, *SEGMENTS[step])
        if protocol == packets.TCP
        else packets.udp(port, far_port), ident=number, udp_checksum=True,
        src_mac=hop.src_mac, dst_mac=hop.dst_mac).ljust(FRAME, b"\0")
    return site.tunnel(host, hop, frame) if host.peer else frame


def hosts(site: Site, count: int) -> tuple[list[bytes], list[list[int]]]:
    """Returns the frames and the ports from which the generator makes new
    connections: for each of 'count' calls, the client's and the servers'."""
    frames, ports = [], []
    for _, protocol, call in site.deployment.calls(count):
        ends = [End(call.client, 0, call.address, call.port),
                *(End(server, 0, call.source or call.client.address, 0)
                  for server in call.servers)]
        frames += [_frame(site, protocol, end, -1) for end in ends]
        ports.append([PORTS.index(end.host.port) for end in ends])
    return frames, ports


class Dialogue:
    """'opening' has the frames that opened the connections, in lots that must
    follow one another.  'endless' has one from each end, to repeat."""

    def __init__(self, site: Site, generator: Generator, count: int) -> None:
        self._site = site
        self._connections = [
            Connection(kind, protocol, call,
                       [End(call.client, 32768 + i, call.address, call.port)])
            for i, (kind, protocol, call)
            in enumerate(site.deployment.calls(count))]
        self.opening: list[Frames] = []
        for step in range(len(SEGMENTS)):
            frames = collections.defaultdict(list)
            for i, connection in enumerate(self._connections):
                end = connection.ends[step % 2]
                frames[end.host.port].append(
                    _frame(site, connection.protocol, end, step, i))
            self.opening.append(frames)
            play(generator, frames)
            site.switch.wait_idle()
            self._receive(step)

        self.endless = {port: [frame for frames in self.opening[-2:]
                               for frame in frames[port]] for port in PORTS}
        for lot in self.endless.values():
            random.Random(1).shuffle(lot)

    @property
    def paths(self) -> collections.Counter[tuple[str, str]]:
        """Counts the frames of 'endless', by ingress and egress port."""
        return collections.Counter(
            (a.host.port, b.host.port) for connection in self._connections
            for a, b in (connection.ends, connection.ends[::-1]))

    def _receive(self, step: int) -> None:
        """Raises an error unless each connection's packet has arrived once."""
        awaited = dict(enumerate(self._connections))
        for port in PORTS:
            for frame in self._site.recorders[recorder_of(port)].read():
                if frame[12:14] != b"\x08\x00":
                    continue    # A router's own ARP.
                inner = (packets.inside_geneve(frame) if port == UNDERLAY
                         else frame)
                connection = awaited.pop(int.from_bytes(inner[18:20], "big"),
                                         None)
                if not (connection and packets.has_good_checksums(frame)
                        and packets.has_good_checksums(inner)
                        and self._accept(connection, step, port, frame,
                                         inner)):
                    raise Error(f"{port} has sent a wrong frame for "
                                f"{connection}: {frame.hex()}")
        if awaited:
            lost = collections.Counter(c.kind for c in awaited.values())
            raise Error(f"connections have lost packet {1 + step}: "
                        f"{dict(lost)}")

    def _accept(self, connection: Connection, step: int, port: str,
                outer: bytes, frame: bytes) -> bool:
        """Returns true if the right host gets 'frame', rightly translated."""
        src, dst, sport, dport = struct.unpack_from("!IIHH", frame, 26)
        host = self._site.deployment.hosts.get(str(IPv4Address(dst)))
        if not host or host.port != port or (host.peer and str(
                IPv4Address(outer[30:34])) != chassis_address(host.peer)):
            return False
        end = End(host, dport, str(IPv4Address(src)), sport)
        if step:
            return end == connection.ends[1 - step % 2]
        connection.ends.append(end)
        call = connection.call
        return (host in call.servers and frame[15] >> 2 == call.dscp
                and end.far_address == (call.source or call.client.address))
