# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The two ends of a connection, whose packets a test sends one by one."""

import collections
import re
import struct
from ipaddress import ip_address

from spillway_rig.generator import Generator
from spillway_rig.packets import ACK, SCTP, SYN, TCP

from . import datagrams
from .common import bridge
from .conversations import CLIENT, FIN, PSH, SERVER, Tuple
from .datagrams import ICMP, ICMP6, Datagram, receive
from .nat import FROM_OUTSIDE, PUBLIC
from .trio import dump_table

IP = {4: "ip", 6: "ipv6"}

(DATA, INIT, INIT_ACK, SACK, HEARTBEAT, HEARTBEAT_ACK, ABORT, SHUTDOWN,
 SHUTDOWN_ACK, ERROR, COOKIE_ECHO, COOKIE_ACK) = range(12)
SHUTDOWN_COMPLETE = 14


def _crc_of_byte(value):
    for _ in range(8):
        value = value >> 1 ^ 0x82f63b78 * (value & 1)
    return value


_CRC_TABLE = [_crc_of_byte(value) for value in range(256)]


def with_crc(l4):
    """Returns an SCTP packet with the right checksum."""
    crc = 0xffffffff
    for byte in l4[:8] + bytes(4) + l4[12:]:
        crc = crc >> 8 ^ _CRC_TABLE[(crc ^ byte) & 0xff]
    return l4[:8] + struct.pack("<I", crc ^ 0xffffffff) + l4[12:]


def error_about(src, packet, mtu=0):
    """Returns "port unreachable" about the IP 'packet', or else "too big"."""
    if packet[0] >> 4 == 4:
        dst, protocol, kind = packet[12:16], ICMP, (3, 4 if mtu else 3)
    else:
        dst, protocol, kind = packet[8:24], ICMP6, (2, 0) if mtu else (1, 4)
    return Datagram(ip_address(src), ip_address(dst), protocol,
                    struct.pack("!BBxxI", *kind, mtu) + packet).summed()


class Peers:
    """'tuples' has what each side puts in its packets."""

    def __init__(self, client, server, sport, dport):
        sent = Tuple(ip_address(client), ip_address(server), sport, dport)
        self.tuples = [sent, sent.reverse()]

    def accept(self, seen):
        """Makes the server answer 'seen', which NAT may have changed."""
        self.tuples[SERVER] = Tuple(seen.src, seen.dst, *seen.ports).reverse()

    def _datagram(self, side, protocol, rest):
        ends = self.tuples[side]
        return Datagram(ends.src, ends.dst, protocol, ends.ports() + rest)

    def as_received(self, side, datagram):
        """Returns what the other side must get when 'side' sends this."""
        ends = self.tuples[1 - side].reverse()
        l4 = ends.ports() + datagram.l4[4:]
        if datagram.protocol == SCTP:
            return Datagram(ends.src, ends.dst, SCTP, with_crc(l4))
        return Datagram(ends.src, ends.dst, datagram.protocol, l4).summed()


class UdpPeers(Peers):
    def data(self, side, payload=bytes(18)):
        return datagrams.udp(*self.tuples[side], payload)


class TcpPeers(Peers):
    """'next' has each side's next sequence number, which does not wrap."""

    def __init__(self, *ends, first=(1000, 2**32 - 20), scale=None):
        super().__init__(*ends)
        self.next = list(first)
        self.scale = scale

    def segment(self, side, flags, payload=b"", seq=None, ack=None):
        """One with a 'seq' of its own is not part of the stream."""
        if seq is None:
            seq = self.next[side]
            self.next[side] += len(payload) + bool(flags & (SYN | FIN))
        if ack is None:
            ack = self.next[1 - side] if flags & ACK else 0
        options = (bytes([1, 3, 3, self.scale])
                   if flags & SYN and self.scale is not None else b"")
        return self._datagram(side, TCP, struct.pack(
            "!IIHHI", seq % 2**32, ack % 2**32,
            (5 + len(options) // 4) << 12 | flags, 8192, 0)
            + options + payload).summed()

    def data(self, side, payload=bytes(18)):
        return self.segment(side, ACK | PSH, payload)

    def opening(self):
        """Yields each side and its packet, made when the last has arrived."""
        for side, flags in ((CLIENT, SYN), (SERVER, SYN | ACK), (CLIENT, ACK)):
            yield side, self.segment(side, flags)

    def closing(self):
        for side, flags in ((CLIENT, FIN), (SERVER, FIN), (CLIENT, 0)):
            yield side, self.segment(side, flags | ACK)


class SctpPeers(Peers):
    """'tags' has the verification tag that each side expects."""

    def __init__(self, *ends):
        super().__init__(*ends)
        ends = self.tuples[CLIENT]
        self.tags = [int(ends.src) % 2**16 << 16 | ends.sport, 0x5e12]

    def packet(self, side, *chunks, tag=None, flags=0, payload=bytes(4)):
        if tag is None:
            tag = 0 if INIT in chunks else self.tags[1 - side]
        rest = struct.pack("!I4x", tag)
        for chunk in chunks:
            init = struct.pack("!IIHHI", self.tags[side], 65535, 1, 1, 1)
            value = {DATA: bytes(12) + payload, INIT: init, INIT_ACK: init,
                     SACK: bytes(12), HEARTBEAT: b"\0\1\0\4",
                     HEARTBEAT_ACK: b"\0\1\0\4", SHUTDOWN: bytes(4),
                     COOKIE_ECHO: bytes(8)}.get(chunk, b"")
            rest += (struct.pack("!BBH", chunk, flags, 4 + len(value)) + value
                     + bytes(-len(value) % 4))
        datagram = self._datagram(side, SCTP, rest)
        return datagram._replace(l4=with_crc(datagram.l4))

    def data(self, side, payload=bytes(18)):
        return self.packet(side, DATA, payload=payload)

    def _take_turns(self, *chunks):
        for i, chunk in enumerate(chunks):
            yield i % 2, self.packet(i % 2, chunk)

    def opening(self):
        return self._take_turns(INIT, INIT_ACK, COOKIE_ECHO, COOKIE_ACK)

    def closing(self):
        return self._take_turns(SHUTDOWN, SHUTDOWN_ACK, SHUTDOWN_COMPLETE)


def deliver(send, side, group, sent):
    """Each of 'group' has a packet in 'sent', which must reach its peer with
    just its addresses and ports changed.  'send' is like Wire.send()."""
    expected = [each.as_received(side, datagram)
                for each, datagram in zip(group, sent)]
    output = send(side, sent)
    assert collections.Counter(output) == collections.Counter(expected), (
        len(output), len(expected), [*set(expected) - set(output)][:1],
        [*set(output) - set(expected)][:1])


def converse(send, group, script):
    """Takes all of 'group' through the turns that script(peers) yields."""
    for turns in zip(*map(script, group)):
        deliver(send, turns[0][0], group, [sent for _, sent in turns])


def chat(peers, rounds=1):
    for side in (CLIENT, SERVER) * rounds:
        yield side, peers.data(side)


def connect(send, peers):
    """Opens a connection, and learns how it is translated."""
    turns = chat(peers) if isinstance(peers, UdpPeers) else peers.opening()
    seen = send(CLIENT, [next(turns)[1]])
    assert len(seen) == 1, (peers.tuples[CLIENT], seen)
    peers.accept(seen[0])
    converse(send, [peers], lambda _: turns)
    return peers


def entries(switch):
    """Returns each connection's line of the dump, and the seconds it has
    left."""
    return [(line, int((re.search(r",timeout=(\d+)", line) or (0, 0))[1]))
            for line in dump_table(switch, "-m", "-s")]


def two_zones(far, near, inward="in_port=server", outward="in_port=client"):
    """Returns flows that track a packet once in each of two zones."""
    return [flow for version, ip in IP.items() for flow in (
        f"priority=1,{ip},{outward},actions=ct(commit,zone=1,table=1)",
        f"table=1,{ip},ct_state=+trk-inv,"
        f"actions=ct(commit,zone=2,nat(src={PUBLIC[version]}),table=2)",
        f"table=2,{ip},ct_state=+trk-inv,actions=output:{far}",
        f"priority=2,{ip},{inward},actions=ct(zone=2,nat,table=3)",
        f"table=3,{ip},ct_state=+trk+est,actions=ct(zone=1,table=4)",
        f"table=4,{ip},ct_state=+trk+est,actions=output:{near}")]


def through(site, side, sent):
    """Like Wire.send(), for a nat.Site whose clients are inside."""
    macs = FROM_OUTSIDE if side == SERVER else {}
    site.rig.generator.play([each.frames(**macs)[0] for each in sent],
                            port=side, linger_us=0)
    output = site.rig.output()
    return receive(output["back"] if side == SERVER
                   else output["a"] + output["b"])


class Wire:
    """A bridge that gets packets on ports "client" and "server", and is to
    send them on to "far" and "near".  Its clock can be moved."""

    def __init__(self, box, flows):
        self.switch = switch = bridge(box, {"max-idle": 3600000},
                                      args=["--enable-dummy"])
        devices = [switch.add_cable("br0", port)
                   for port in ("client", "server")]
        self._recorders = [switch.add_recorder("br0", port)
                           for port in ("far", "near")]
        self._generator = Generator(box, devices).connect()
        switch.set_flows("br0", flows)

    def forward(self, side, frames):
        """Returns the frames that reach the other side."""
        self._generator.play(frames, port=side, linger_us=0)
        self.switch.wait_idle()
        return self._recorders[side].read()

    def send(self, side, sent):
        """Like forward(), for datagrams."""
        return receive(self.forward(side, [each.frames()[0] for each in sent]))

    def warp(self, seconds):
        self.switch.appctl("time/warp", str(int(1000 * seconds)))
