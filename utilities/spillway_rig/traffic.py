# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Seeded traffic that has a bit of everything."""

import ipaddress
import random
import struct
from typing import Callable, Sequence

from . import packets


def _segment(rng: random.Random, protocol: int, ports: tuple[int, int],
             payload: bytes) -> bytes:
    if protocol == packets.TCP:
        return packets.tcp(*ports, rng.choice((0x02, 0x10, 0x18, 0x11, 0x04)),
                           payload)
    return packets.udp(*ports, payload)


def damage(rng: random.Random, frame: bytes) -> bytes:
    """Returns 'frame', an untagged one, broken or made unusual."""
    data = bytearray(frame)
    ipv6 = data[12:14] == b"\x86\xdd"
    l4 = 54 if ipv6 else 34
    kind = rng.randrange(9)
    if kind == 0:               # Truncated.
        del data[rng.randrange(14, min(len(data), l4 + 24)):]
    elif kind == 1:             # Wrong length.
        struct.pack_into("!H", data, 18 if ipv6 else 16, rng.choice(
            (0, rng.randrange(48), len(data) - 13, 0xffff)))
    elif kind == 2:             # Fragment.
        field = rng.choice((0x2000, 0x2003, 0x0003))
        if ipv6:
            data[l4:l4] = struct.pack("!BxHI", data[20], field << 3 & 0xffff
                                      | field >> 13, 7)
            data[20] = 44
            struct.pack_into("!H", data, 18, len(data) - l4)
        else:
            struct.pack_into("!H", data, 20, field)
    elif kind == 3:             # Options.
        if ipv6:
            data[l4:l4] = bytes([data[20], 0, 1, 4, 0, 0, 0, 0])
            data[20] = rng.choice((0, 60))
            struct.pack_into("!H", data, 18, len(data) - l4)
        else:
            data[l4:l4] = b"\1\1\1\0"
            data[14] = 0x46
            struct.pack_into("!H", data, 16, len(data) - 14)
    elif kind == 4:             # Any version and header length.
        data[14] = rng.randrange(256)
    elif kind == 5 and not ipv6:  # Wrong checksum.
        data[24:26] = rng.choice((b"\0\0", b"\xff\xff", rng.randbytes(2)))
    elif kind == 6 and len(data) > l4 + 12:  # Any TCP offset.
        data[l4 + 12] = rng.randrange(256)
    elif kind == 7:             # One or two tags, of either type.
        # An outer tag is never for priority alone.  Stock makes a megaflow for
        # such a packet that overlaps others, and is then unpredictable.
        for tci in (rng.choice((0, 0x1000, 0xa000, 5)), 5)[:rng.randint(1, 2)]:
            data[12:12] = struct.pack("!HH", rng.choice((0x8100, 0x88a8)), tci)
    else:                       # Padded.
        data += rng.randbytes(rng.randint(1, 30))
    return bytes(data)


def varied(rng: random.Random, networks: Sequence[str], count: int,
           odd: float = 0.1, flows: int | None = None) -> list[bytes]:
    """Returns frames to hosts in 'networks', each with its own payload.

    The fraction 'odd' is damaged, and each of those is a flow of its own."""
    def new_flow() -> Callable[[int], bytes]:
        network = ipaddress.ip_network(rng.choice(networks))
        src = ipaddress.ip_address("100.64.0.0" if network.version == 4
                                   else "2001:db8:ffff::")
        src += rng.randrange(1, 1 << 16)
        dst = network[rng.randrange(1, min(network.num_addresses, 1 << 16))]
        protocol = rng.choices((packets.UDP, packets.TCP, packets.SCTP, 47,
                                50), (8, 8, 1, 1, 1))[0]
        ports = rng.randrange(1024, 65536), rng.choice((80, 443, 5001))
        ttl = rng.choice((64, 64, 64, 3, 128, 255))
        tos = rng.choice((0, 0, 2, 0xb8))

        def frame(i: int) -> bytes:
            payload = struct.pack("!I", i) + rng.randbytes(
                rng.choice((4, 14, 14, 100, 500, 1400)))
            return packets.ip(src, dst, protocol,
                              _segment(rng, protocol, ports, payload),
                              ttl=ttl, tos=tos, ident=i & 0xffff)
        return frame

    table = [new_flow() for _ in range(flows or count)]
    return [damage(rng, new_flow()(i)) if rng.random() < odd
            else rng.choice(table)(i) for i in range(count)]
