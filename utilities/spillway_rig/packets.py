# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Builds frames, and reads and writes classic pcap files."""

import ipaddress
import shutil
import struct
from pathlib import Path
from typing import Iterable, Sequence

HOST_MAC = "02:00:00:00:00:01"
# The address that net_pcap gives its first port, which VPP cannot change.
ROUTER_MAC = "02:70:63:61:70:00"
FCS = 4
TCP, UDP, SCTP = 6, 17, 132
GENEVE_PORT = 6081
PCAP_HEADER = struct.pack("=IHHiIII", 0xa1b2c3d4, 2, 4, 0, 0, 262144, 1)

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10


def mac(text: str) -> bytes:
    return bytes.fromhex(text.replace(":", ""))


def checksum(data: bytes) -> bytes:
    total = int.from_bytes(data + b"\0" * (len(data) % 2), "big") % 0xffff
    return (0xffff - total if total else 0).to_bytes(2, "big")


def ethernet(ethertype: int, payload: bytes, *, dst: str = ROUTER_MAC,
             src: str = HOST_MAC, vlan: int | None = None) -> bytes:
    tag = b"" if vlan is None else struct.pack("!HH", 0x8100, vlan)
    return mac(dst) + mac(src) + tag + struct.pack("!H", ethertype) + payload


def ip(src: Address | str, dst: Address | str, protocol: int, payload: bytes,
       *, ttl: int = 64, tos: int = 0, fragment: int = 0, ident: int = 0,
       vlan: int | None = None, dst_mac: str = ROUTER_MAC,
       src_mac: str = HOST_MAC, udp_checksum: bool = False) -> bytes:
    """Returns an IPv4 or IPv6 frame.  'fragment' is IPv4's field."""
    addresses = b"".join((ipaddress.ip_address(a) if isinstance(a, str)
                          else a).packed for a in (src, dst))
    if protocol == TCP and not fragment:
        # Conntrack checks it.  UDP's may be left out.
        payload = payload[:16] + checksum(
            addresses + struct.pack("!HH", TCP, len(payload))
            + payload) + payload[18:]
    elif protocol == UDP and udp_checksum:
        value = checksum(addresses + struct.pack("!HH", UDP, len(payload))
                         + payload)
        payload = (payload[:6] + (value if any(value) else b"\xff\xff")
                   + payload[8:])
    if len(addresses) == 8:
        ethertype = 0x0800
        start = struct.pack("!BBHHHBB", 0x45, tos, 20 + len(payload), ident,
                            fragment, ttl, protocol)
        header = start + checksum(start + addresses) + addresses
    else:
        ethertype = 0x86dd
        header = struct.pack("!IHBB", 6 << 28 | tos << 20, len(payload),
                             protocol, ttl) + addresses
    return ethernet(ethertype, header + payload, dst=dst_mac, src=src_mac,
                    vlan=vlan)


def udp(sport: int, dport: int, payload: bytes = bytes(18)) -> bytes:
    return struct.pack("!HHHH", sport, dport, 8 + len(payload), 0) + payload


def tcp(sport: int, dport: int, flags: int = 0x10,
        payload: bytes = bytes(18), seq: int = 0, ack: int = 0) -> bytes:
    return struct.pack("!HHIIHHHH", sport, dport, seq, ack, 5 << 12 | flags,
                       8192, 0, 0) + payload


def gtpu(teid: int, payload: bytes = bytes(10)) -> bytes:
    return udp(2152, 2152,
               struct.pack("!BBHI", 0x30, 0xff, len(payload), teid) + payload)


def geneve(vni: int, ingress: int, egress: int, frame: bytes) -> bytes:
    """Returns a datagram with an untagged IPv4 'frame', between the OVN ports
    that have these keys."""
    header = struct.pack("!BxHI HBBHH", 2, 0x6558, vni << 8,
                         0x0102, 0x80, 1, ingress, egress)
    port = 0x8000 | int.from_bytes(checksum(frame[26:38]), "big")
    return udp(port, GENEVE_PORT, header + frame)


def inside_geneve(frame: bytes) -> bytes:
    """'frame' is untagged, and IPv4 without options."""
    return frame[50 + 4 * (frame[42] & 0x3f):]


def has_good_checksums(frame: bytes) -> bool:
    """'frame' is untagged TCP or UDP, over IPv4 without options."""
    end = 14 + int.from_bytes(frame[16:18], "big")
    pseudo = frame[26:34] + struct.pack("!HH", frame[23], end - 34)
    return all(checksum(data) == b"\0\0"
               for data in (frame[14:34], pseudo + frame[34:end]))


def with_ip_options(frame: bytes) -> bytes:
    """Gives an untagged IPv4 'frame' four bytes of options that do nothing."""
    length = int.from_bytes(frame[16:18], "big") + 4
    start = struct.pack("!BBH", 0x46, frame[15], length) + frame[18:24]
    rest = frame[26:34] + b"\1\1\1\0"
    return frame[:14] + start + checksum(start + rest) + rest + frame[34:]


def udp_flows(count: int, destinations: list[Address], sizes: Sequence[int],
              tunneled: bool = False) -> list[bytes]:
    """Returns a frame for each of 'count' flows between distinct hosts.

    'sizes' include the FCS, and are raised to what the headers need."""
    version = destinations[0].version
    source = ipaddress.ip_address("100.64.0.1" if version == 4
                                  else "2001:db8:ffff::1")
    overhead = FCS + 14 + 8 + (20 if version == 4 else 40)

    def datagram(i: int) -> bytes:
        payload = bytes(max(sizes[i % len(sizes)] - overhead, 0))
        return (gtpu(i, payload[8:]) if tunneled
                else udp(1024 + i % 60000, 5001, payload))

    return [ip(source + i * 3 % 4000000, destinations[i % len(destinations)],
               UDP, datagram(i)) for i in range(count)]


def write_pcap(path: Path, frames: Iterable[bytes]) -> Path:
    with open(path, "wb") as file:
        file.write(PCAP_HEADER)
        for frame in frames:
            file.write(struct.pack("=IIII", 0, 0, len(frame), len(frame)))
            file.write(frame)
    return path


class PcapTail:
    """Follows a capture that a port is writing."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._offset = len(PCAP_HEADER)

    def read(self) -> list[bytes]:
        """Returns the frames added since the last call."""
        with open(self.path, "rb") as file:
            file.seek(self._offset)
            data = file.read()
        frames, start = [], 0
        while start + 16 <= len(data):
            end = start + 16 + struct.unpack_from("=I", data, start + 8)[0]
            if end > len(data):
                break
            frames.append(data[start + 16:end])
            start = end
        self._offset += start
        return frames

    def save(self, target: Path) -> None:
        """Writes a capture of the frames that read() would return."""
        with open(self.path, "rb") as source, open(target, "wb") as file:
            file.write(source.read(len(PCAP_HEADER)) or PCAP_HEADER)
            source.seek(self._offset)
            shutil.copyfileobj(source, file)
