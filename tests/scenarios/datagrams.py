# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Datagrams of either IP version, their fragments, and their reassembly."""

import collections
import struct
from ipaddress import ip_address

from spillway_rig import packets
from spillway_rig.packets import TCP, UDP

ICMP, ICMP6, FRAGMENT = 1, 58, 44
CHECKSUM_AT = {TCP: 16, UDP: 6, ICMP: 2, ICMP6: 2}


class Datagram(collections.namedtuple("Datagram", "src dst protocol l4")):
    def _sum(self, l4):
        pseudo = (self.src.packed + self.dst.packed
                  + struct.pack("!HH", self.protocol, len(l4)))
        return packets.checksum((b"" if self.protocol == ICMP else pseudo)
                                + l4)

    def summed(self):
        at = CHECKSUM_AT[self.protocol]
        value = self._sum(self.l4[:at] + b"\0\0" + self.l4[at + 2:])
        value = value if any(value) else b"\xff\xff"
        return self._replace(l4=self.l4[:at] + value + self.l4[at + 2:])

    @property
    def intact(self):
        return self._sum(self.l4) == b"\0\0"

    @property
    def ports(self):
        return struct.unpack_from("!HH", self.l4)

    @property
    def ident(self):
        """That of a ping."""
        return struct.unpack_from("!H", self.l4, 4)[0]

    def frames(self, mtu=65535 + 40, ident=0, **macs):
        """Returns the fragments, or the one frame if it fits."""
        v4 = self.src.version == 4
        if len(self.l4) + (20 if v4 else 40) <= mtu:
            return [self._frame(self.protocol, self.l4, ident, 0, macs)]
        size = (mtu - (20 if v4 else 48)) // 8 * 8
        return [self.fragment(start, start + size, ident, **macs)
                for start in range(0, len(self.l4), size)]

    def fragment(self, start, end, ident, **macs):
        piece, more = self.l4[start:end], end < len(self.l4)
        if self.src.version == 4:
            return self._frame(self.protocol, piece, ident,
                               more << 13 | start // 8, macs)
        return self._frame(FRAGMENT, struct.pack(
            "!BxHI", self.protocol, start | more, ident) + piece, 0, 0, macs)

    def _frame(self, protocol, payload, ident, fragment, macs):
        frame = packets.ip(self.src, self.dst, protocol, payload, ident=ident,
                           fragment=fragment, **macs)
        return frame[:-len(payload)] + payload      # With our own checksum.


def udp(src, dst, sport, dport, payload=bytes(18)):
    return Datagram(ip_address(src), ip_address(dst), UDP,
                    packets.udp(sport, dport, payload)).summed()


def tcp(src, dst, sport, dport, flags=packets.SYN, payload=b""):
    return Datagram(ip_address(src), ip_address(dst), TCP,
                    packets.tcp(sport, dport, flags, payload)).summed()


def ping(src, dst, ident, reply=False, payload=bytes(18)):
    src, dst = ip_address(src), ip_address(dst)
    protocol, kinds = {4: (ICMP, (8, 0)), 6: (ICMP6, (128, 129))}[src.version]
    return Datagram(src, dst, protocol, struct.pack(
        "!BBHHH", kinds[reply], 0, 0, ident, 1) + payload).summed()


def unreachable(src, datagram):
    """Returns the error that 'src' sends about 'datagram'."""
    protocol, kind = (ICMP, 3) if datagram.src.version == 4 else (ICMP6, 1)
    return Datagram(ip_address(src), datagram.src, protocol, struct.pack(
        "!BB6x", kind, 1) + datagram.frames()[0][14:]).summed()


def source_of(frame):
    """Returns None unless 'frame' is IP."""
    return {b"\x08\0": lambda: ip_address(frame[26:30]),
            b"\x86\xdd": lambda: ip_address(frame[22:38])}.get(
                frame[12:14], lambda: None)()


def _parse(frame):
    """Returns a datagram's key, a piece's offset, whether more follow, and the
    piece."""
    ip = frame[14:]
    if frame[12] == 8:
        length, ident, field = struct.unpack_from("!HHH", ip, 2)
        assert packets.checksum(ip[:20]) == b"\0\0", frame.hex()
        return ((ip[12:16], ip[16:20], ip[9], ident), field % 8192 * 8,
                field & 0x2000, ip[20:length])
    end = 40 + int.from_bytes(ip[4:6], "big")
    if ip[6] != FRAGMENT:
        return (ip[8:24], ip[24:40], ip[6], 0), 0, False, ip[40:end]
    protocol, field, ident = struct.unpack_from("!BxHI", ip, 40)
    return ((ip[8:24], ip[24:40], protocol, ident), field & ~7, field & 1,
            ip[48:end])


def receive(frames):
    """Returns the datagrams that a host would make of 'frames'."""
    waiting, whole = collections.defaultdict(dict), []
    for frame in filter(source_of, frames):
        key, start, more, piece = _parse(frame)
        pieces = waiting[key] if start or more else {}
        pieces[start] = piece, more
        data = b""
        while len(data) in pieces:
            piece, more = pieces[len(data)]
            data += piece
            if not more:
                whole.append(Datagram(*map(ip_address, key[:2]), key[2], data))
                pieces.clear()
    return whole
