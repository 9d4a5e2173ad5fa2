# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The frames of many connections through SNAT, and a check of what comes out.

No two connections share both a server and a client port.  OVS and VPP keep a
port that is free, so the replies are known beforehand, and are the same for
both.  A capture is made a field at a time, in all its frames at once, which is
many times faster than a frame at a time."""

import struct
import sys
from array import array
from dataclasses import dataclass
from functools import cached_property
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from typing import Iterator, Sequence

from . import ovn, packets, services
from .sandbox import Error

CLIENTS = IPv4Network("100.64.0.0/10")
SERVERS = IPv4Network(ovn.prefixes(1)[0])
PUBLIC = IPv4Network("198.18.0.0/16")
N_SUBNETS, SUBNET_BITS = 500, 13
SERVICE_PORT = 5001
# The address that net_pcap gives its second port, which VPP cannot change.
UPLINK_MAC = "02:70:63:61:70:01"

FRAME = 64 - packets.FCS
RECORD_HEADER = struct.pack("=IIII", 0, 0, FRAME, FRAME)
RECORD = len(RECORD_HEADER) + FRAME
IP, L4 = 14, 34                 # Offsets in a frame.
CLIENT_ISN, SERVER_ISN = 0x12345678, 0x9abcdef0
TCP_DATA = bytes(FRAME - L4 - 20)
# Connections that open together, so that no handshake has time to expire.
CHUNK = 65536

Column = Sequence[int]


def _put(records: bytearray, offset: int, code: str, values: Column) -> None:
    """Sets a big-endian field, whose array type is 'code', in each frame."""
    column = array(code, values)
    if sys.byteorder == "little":
        column.byteswap()
    data, size = column.tobytes(), column.itemsize
    for i in range(size):
        records[len(RECORD_HEADER) + offset + i::RECORD] = data[i::size]


def records(protocol: int, segment: bytes, addresses: tuple[Column, Column],
            ports: tuple[Column, Column], reply: bool = False) -> bytes:
    """Returns a pcap record of 'segment', whose ports and checksum are zero,
    for each source and destination."""
    frame = packets.ip("0.0.0.0", "0.0.0.0", protocol, segment,
                       dst_mac=UPLINK_MAC if reply else packets.ROUTER_MAC,
                       src_mac=ovn.next_hop_mac(0) if reply
                       else packets.HOST_MAC)
    result = bytearray((RECORD_HEADER + frame.ljust(FRAME, b"\0"))
                       * len(addresses[0]))
    for i in (0, 1):
        _put(result, IP + 12 + 4 * i, "I", addresses[i])
        _put(result, L4 + 2 * i, "H", ports[i])

    # A checksum is minus the sum of the fields, modulo 0xffff.
    ip_sum = int.from_bytes(frame[IP + 10:IP + 12], "big")
    l4_sum = protocol + len(segment) + int.from_bytes(segment, "big") % 0xffff
    _put(result, IP + 10, "H",
         [(ip_sum - a - b) % 0xffff for a, b in zip(*addresses)])
    _put(result, L4 + (16 if protocol == packets.TCP else 6), "H",
         [0xffff - (l4_sum + a + b + c + d) % 0xffff
          for a, b, c, d in zip(*addresses, *ports)])
    return bytes(result)


def frames_of(data: bytes) -> list[bytes]:
    return [data[start + len(RECORD_HEADER):start + RECORD]
            for start in range(0, len(data), RECORD)]


def write(path: Path, data: bytes) -> Path:
    """Writes a capture of records."""
    with open(path, "wb") as file:
        file.writelines((packets.PCAP_HEADER, data))
    return path


@dataclass(frozen=True)
class Traffic:
    count: int
    protocol: int = packets.UDP
    answered: bool = True
    rules: int = 1              # Or one for each subnet of clients.
    balanced: bool = False      # To a load balancer's address.

    @property
    def n_frames(self) -> int:
        return self.count * (1 + self.answered)

    @property
    def nat_rules(self) -> list[tuple[str, str]]:
        """Returns each rule's public address and clients."""
        subnets = (CLIENTS.subnets(new_prefix=32 - SUBNET_BITS)
                   if self.rules > 1 else [CLIENTS])
        return [(str(PUBLIC[1 + i]), str(subnet))
                for i, subnet in zip(range(self.rules), subnets)]

    @cached_property
    def clients(self) -> Column:
        first = int(CLIENTS[1])
        return [first + (i % N_SUBNETS << SUBNET_BITS) + i // N_SUBNETS
                for i in range(self.count)]

    @cached_property
    def client_ports(self) -> Column:
        return [1024 + i % 60000 for i in range(self.count)]

    @cached_property
    def _servers(self) -> Column:
        if self.balanced:
            return [int(IPv4Address(services.VIP))] * self.count
        first, n = int(SERVERS[1]), SERVERS.num_addresses - 2
        return [first + i % n for i in range(self.count)]

    def _outward(self, segment: bytes) -> bytes:
        return records(self.protocol, segment, (self.clients, self._servers),
                       (self.client_ports, [SERVICE_PORT] * self.count))

    def _inward(self, segment: bytes) -> bytes:
        first = int(PUBLIC[1])
        public = [first + i % self.rules for i in range(self.count)]
        return records(self.protocol, segment, (self._servers, public),
                       ([SERVICE_PORT] * self.count, self.client_ports), True)

    def _data(self, seq: int, ack: int) -> bytes:
        """Returns an end's first data.  To TCP, each repetition is a
        retransmission, within the window."""
        return (packets.udp(0, 0) if self.protocol == packets.UDP else
                packets.tcp(0, 0, packets.ACK, TCP_DATA, seq + 1, ack + 1))

    @cached_property
    def requests(self) -> bytes:
        return self._outward(self._data(CLIENT_ISN, SERVER_ISN))

    @cached_property
    def replies(self) -> bytes:
        return self._inward(self._data(SERVER_ISN, CLIENT_ISN + len(TCP_DATA)))

    @property
    def hosts(self) -> list[bytes]:
        """Returns each client's frame and then its server's, from which the
        generator makes those of new connections."""
        return [frame for pair in zip(frames_of(self.requests),
                                      frames_of(self.replies))
                for frame in pair]

    @cached_property
    def endless(self) -> bytes:
        """Returns the requests, each followed by any reply.  That is of a
        distant connection, so that it finds nothing in the CPU's cache."""
        if not self.answered:
            return self.requests
        middle = self.count // 2 * RECORD
        result = bytearray(self.n_frames * RECORD)
        words, n = memoryview(result).cast("I"), RECORD // 4
        for side, data in enumerate((self.requests, self.replies[middle:]
                                     + self.replies[:middle])):
            for i in range(n):
                words[side * n + i::2 * n] = memoryview(data).cast("I")[i::n]
        return bytes(result)

    @cached_property
    def _opening(self) -> list[bytes]:
        if self.protocol == packets.UDP:
            return [self.requests, *([self.replies] if self.answered else [])]
        return [self._outward(packets.tcp(0, 0, packets.SYN, b"", CLIENT_ISN)),
                self._inward(packets.tcp(0, 0, packets.SYN | packets.ACK, b"",
                                         SERVER_ISN, CLIENT_ISN + 1)),
                self.requests]

    def opening(self) -> Iterator[tuple[bool, bytes]]:
        """Yields the records that open the connections, and whether they are
        replies.  Each lot must have been forwarded before the next is sent."""
        for start in range(0, self.count * RECORD, CHUNK * RECORD):
            for i, data in enumerate(self._opening):
                yield i == 1, data[start:start + CHUNK * RECORD]

    def lifetime(self, n_packets: int) -> list[bytes]:
        """Returns the records of TCP connections from SYN to the last ACK, in
        'n_packets' steps.  That is even, and at least 6."""
        flags = [packets.SYN, packets.SYN | packets.ACK,
                 *[packets.ACK] * (n_packets - 5),
                 *[packets.FIN | packets.ACK] * 2, packets.ACK]
        sent, steps = [CLIENT_ISN, SERVER_ISN], []
        for i, flag in enumerate(flags):
            side = i % 2 if i < 3 else 1 - i % 2
            data = TCP_DATA * (3 <= i < n_packets - 3)
            steps.append((self._outward, self._inward)[side](packets.tcp(
                0, 0, flag, data, sent[side], sent[1 - side] if i else 0)))
            sent[side] += len(data) + (flag != packets.ACK)
        return steps

    def check(self, frames: Sequence[bytes], macs: Sequence[str]) -> None:
        """Raises an error unless 'frames', which a router has sent, are all
        translated, and there are some for each of the neighbors 'macs'."""
        for frame in frames:
            if frame[IP - 2:IP] != b"\x08\x00":
                continue        # The router's own ARP.
            src, dst = map(IPv4Address, struct.unpack_from("!II", frame,
                                                           IP + 12))
            if frame[:6] == packets.mac(packets.HOST_MAC):
                good = dst in CLIENTS and (
                    str(src) == services.VIP if self.balanced
                    else src in SERVERS)
            else:
                good = src in PUBLIC and dst in SERVERS
            if not good or not packets.has_good_checksums(frame):
                raise Error(f"a frame was not translated well: {frame.hex()}")
        seen = {frame[:6] for frame in frames}
        for mac in macs:
            if packets.mac(mac) not in seen:
                raise Error(f"no frame was sent to {mac}")
