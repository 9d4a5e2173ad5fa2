# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Capture files: seeded ones, and any real ones in the directory CAPTURES."""

import os
import random
import struct
from ipaddress import ip_address
from pathlib import Path

from spillway_rig import packets
from spillway_rig.packets import ACK, SCTP, SYN, TCP, UDP

from .datagrams import Datagram

FIN, PSH = 0x01, 0x08


def _hosts(rng, version):
    forms = (("192.168.{}.{}", "198.18.{}.{}") if version == 4
             else ("2001:db8:a::{:x}:{:x}", "2001:db8:b::{:x}:{:x}"))
    return [form.format(rng.randrange(256), rng.randrange(1, 255))
            for form in forms]


def _download(rng, version):
    """Returns both directions of a TCP connection, from SYN to FIN."""
    hosts = _hosts(rng, version)
    ports = rng.randrange(32768, 61000), rng.choice((80, 443))
    seqs = [rng.getrandbits(31), rng.getrandbits(31)]
    steps = [(0, SYN, 0), (1, SYN | ACK, 0), (0, ACK, 0),
             (0, PSH | ACK, rng.randrange(80, 600)),
             *[(1, ACK, 1400), (1, ACK, 1400), (0, ACK, 0)]
             * rng.randrange(8), (1, PSH | ACK, rng.randrange(1, 1400)),
             (0, FIN | ACK, 0), (1, FIN | ACK, 0), (0, ACK, 0)]
    frames = []
    for side, flags, size in steps:
        segment = packets.tcp(ports[side], ports[1 - side], flags,
                              rng.randbytes(size), seqs[side],
                              seqs[1 - side] if flags & ACK else 0)
        frames.append(packets.ip(hosts[side], hosts[1 - side], TCP, segment,
                                 ttl=(64, 52)[side], ident=len(frames))
                      .ljust(60, b"\0"))
        seqs[side] += size + bool(flags & (SYN | FIN))
    return frames


def _fragments(rng, version, datagram):
    hosts = map(ip_address, _hosts(rng, version))
    return Datagram(*hosts, UDP, datagram).frames(1280, rng.getrandbits(16))


def _association(rng):
    """Returns SCTP packets of one DATA chunk each."""
    hosts, tag = _hosts(rng, 4), rng.getrandbits(32)
    return [packets.ip(*hosts, SCTP, struct.pack(
        "!HHIIBBHIHHI", 2905, 2905, tag, 0, 0, 3, 16 + 4 * i, i, 0, i, 3)
        + rng.randbytes(4 * i)) for i in range(1, 20)]


def _tunneled(rng, port, wrap):
    hosts = _hosts(rng, 4)
    source = port if port == 2152 else rng.randrange(49152, 65536)
    return [packets.ip(*hosts, UDP, packets.udp(source, port, wrap(frame)))
            for frame in _download(rng, 4) if len(frame) < 1400]


def _tagged(rng, *tags):
    return [frame[:12] + b"".join(struct.pack("!HH", *tag) for tag in tags)
            + frame[12:] for frame in _download(rng, 4)]


def _labeled(rng):
    label = struct.pack("!I", rng.randrange(16, 1 << 20) << 12 | 0x140)
    return [packets.ethernet(0x8847, label + frame[14:])
            for frame in _download(rng, 4)]


def _chatter(rng):
    """Returns what a LAN carries that is not for a router to forward."""
    host, other = _hosts(rng, 4)
    return [
        packets.ethernet(0x0806, bytes.fromhex("0001080006040001")
                         + packets.mac(packets.HOST_MAC) + rng.randbytes(4)
                         + bytes(6) + rng.randbytes(4),
                         dst="ff:ff:ff:ff:ff:ff"),
        packets.ip(host, "224.0.0.251", UDP, packets.udp(5353, 5353), ttl=255,
                   dst_mac="01:00:5e:00:00:fb"),
        packets.ip("fe80::2", "ff02::fb", UDP, packets.udp(5353, 5353),
                   ttl=255, dst_mac="33:33:00:00:00:fb"),
        packets.ip(host, other, UDP, packets.udp(40000, 33434), ttl=1),
        packets.ethernet(38, b"\x42\x42\3" + bytes(43),
                         dst="01:80:c2:00:00:00")]


def _interleave(rng, flows):
    turns = [turn for flow in flows for turn in [iter(flow)] * len(flow)]
    rng.shuffle(turns)
    return [next(turn) for turn in turns]


def web(rng):
    """Returns overlapping downloads, all of which a router can forward."""
    return _interleave(rng, [_download(rng, version)
                             for version in (4, 4, 6) * 10])


def _mixed(rng):
    vni = struct.pack("!I", 123 << 8)
    return _interleave(rng, [flow for _ in range(3) for flow in (
        *(_fragments(rng, version, packets.udp(53, 40000, rng.randbytes(3000)))
          for version in (4, 6)),
        _fragments(rng, 4, packets.gtpu(7, rng.randbytes(1480))),
        _association(rng), _chatter(rng), _labeled(rng),
        _tagged(rng, (0x8100, 32)), _tagged(rng, (0x8100, 13), (0x8100, 10)),
        _tagged(rng, (0x88a8, 100), (0x8100, 0x6005)),
        _tunneled(rng, 4789, lambda frame: b"\x08\0\0\0" + vni + frame),
        _tunneled(rng, 6081, lambda frame: b"\0\0\x65\x58" + vni + frame),
        _tunneled(rng, 2152, lambda frame: packets.gtpu(7, frame[14:])[8:]))])


def write_pcapng(path, frames):
    def block(kind, body):
        body += bytes(-len(body) % 4)
        length = struct.pack("=I", len(body) + 12)
        return struct.pack("=I", kind) + length + body + length

    path.write_bytes(b"".join([
        block(0x0a0d0d0a, struct.pack("=IHHq", 0x1a2b3c4d, 1, 0, -1)),
        block(1, struct.pack("=HxxI", 1, 262144)),
        *(block(6, struct.pack("=5I", 0, 0, i, len(frame), len(frame)) + frame)
          for i, frame in enumerate(frames))]))
    return path


def _is_ethernet(path):
    """Only classic files are looked into."""
    with open(path, "rb") as file:
        header = file.read(24)
    return path.suffix != ".pcap" or header[20:] in (b"\1\0\0\0", b"\0\0\0\1")


def files(box):
    """Returns the paths of Ethernet captures."""
    rng = random.Random(5)
    directory, real = box.subdir("captures"), os.environ.get("CAPTURES")
    return [write_pcapng(directory / "web.pcapng", web(rng)),
            packets.write_pcap(directory / "mixed.pcap", _mixed(rng)),
            *filter(_is_ethernet,
                    sorted(Path(real).glob("*.pcap*")) if real else ())]
