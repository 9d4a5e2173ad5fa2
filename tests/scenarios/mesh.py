# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Switches that are each other's peers, and a peer that a test plays."""

import re
import socket
import struct
import time

from spillway_rig import packets
from spillway_rig.packets import ACK, SYN

from .common import bridge, wait_until
from .edge import Namespace
from .state import send

PORT = 6660
PUBLIC, SERVER = "192.0.2.1", "20.0.0.1"

(HELLO, ACKNOWLEDGMENT, MARK, ZONE, TIMEOUTS, COPY_START, COPY_END, CONNECTION,
 DELETE, FLUSH, END, OUTLIVED, FULL) = range(1, 14)


def make_certificates(box):
    """Returns a directory with key.pem, cert.pem and ca.pem."""
    directory = box.subdir("pki")
    for name, key, signer in (("ca", "ca-key", []), ("cert", "key", [
            "-CA", "ca.pem", "-CAkey", "ca-key.pem"])):
        box.run(directory, "openssl", "req", "-x509", "-newkey", "rsa:2048",
                "-nodes", "-subj", f"/CN={directory.name}-{name}", *signer,
                "-keyout", f"{key}.pem", "-out", f"{name}.pem")
    return directory


def peers_of(switch):
    return switch.show("state")["sync"]["peers"]


def is_synced(switch):
    states = {peer["state"] for peer in peers_of(switch)}
    return states - {"self"} == {"synced"}


def settle(switches):
    """Waits until each has acknowledged what the others have so far."""
    start = time.monotonic()
    wait_until("the changes", lambda: all(
        peer["state"] == "self"
        or (peer["state"] == "synced" and peer["lag_ms"] < 1000 * elapsed)
        for elapsed in [time.monotonic() - start]
        for switch in switches for peer in peers_of(switch)))


def zones_of(switch):
    """Returns the zones that ovn-controller has given out, by owner."""
    return dict(re.findall(r'ct-zone-([^=]*)="(\d+)"', switch.vsctl(
        "get", "Bridge", "br-int", "external_ids")))


def table(switch):
    """Returns the connections, without their zones."""
    return sorted(re.sub(r",zone=\d+", "", switch.appctl(
        "dpctl/dump-conntrack")).split())


class Gateway:
    """A switch that translates from port "in" to "out", in one zone."""

    def __init__(self, net, zone, **options):
        self.net = net
        self.switch = bridge(net.box, {"max-idle": 3600000}, wrapper=net.enter,
                             dpdk=False, args=["--enable-dummy"], **options)
        for port in ("in", "out"):
            self.switch.add_port("br0", port, "type=dummy",
                                 f"options:tx_pcap={port}.pcap")
        self.set_zone(zone)

    def set_zone(self, zone, owner="router_snat"):
        self.zone = zone
        self.switch.vsctl("set", "Bridge", "br0",
                          f"external_ids:ct-zone-{owner}={zone}")
        self.switch.set_flows("br0", [
            f"in_port=in,ip,actions=ct(commit,zone={zone},nat(src={PUBLIC}),"
            "exec(set_field:5->ct_mark,set_field:0x123456789abcdef01->"
            "ct_label)),out",
            f"in_port=out,ip,actions=ct(zone={zone},nat),in"])

    def request(self, host, port, flags=None, *more):
        """Sends UDP, or else TCP with 'flags', and then with 'more'."""
        send(self.switch, "in", *(
            _packet(f"10.0.0.{host}", SERVER, port, 80, each)
            for each in (flags, *more)))

    def reply(self, port, flags=None):
        send(self.switch, "out", _packet(SERVER, PUBLIC, 80, port, flags))

    def connect(self, host, port):
        self.request(host, port, SYN)
        self.reply(port, SYN | ACK)
        self.request(host, port, ACK)

    def flush(self, host, port):
        self.switch.appctl("dpctl/flush-conntrack", f"zone={self.zone}",
                           f"ct_nw_src=10.0.0.{host},ct_nw_dst={SERVER},"
                           f"ct_nw_proto=6,ct_tp_src={port},ct_tp_dst=80")

    def flush_zone(self):
        """As a controller does, which is for this switch alone."""
        self.switch.ofctl("ct-flush-zone", "br0", str(self.zone))

    def last_frame(self, port):
        return packets.PcapTail(self.switch.dir / f"{port}.pcap").read()[-1]

    def last_sent(self, port):
        """Returns the source and the destination of the last packet."""
        frame = self.last_frame(port)
        ports = struct.unpack_from("!HH", frame, 34)
        return [(socket.inet_ntoa(frame[26 + 4 * i:][:4]), ports[i])
                for i in range(2)]


def clients(lines):
    """Returns the inside host and port of each line of a table."""
    return sorted((int(host), int(port)) for host, port in re.findall(
        r"orig=\(src=10.0.0.(\d+),\S*?sport=(\d+)", " ".join(lines)))


def _packet(src, dst, sport, dport, flags):
    if flags is None:
        return packets.ip(src, dst, packets.UDP, packets.udp(sport, dport))
    return packets.ip(src, dst, packets.TCP, struct.pack(
        "!HHIIHHI", sport, dport, 100 + (not flags & SYN),
        101 * bool(flags & ACK), 5 << 12 | flags, 8192, 0))


class Mesh:
    """Gateway N has address 10.99.0.N and zone 10 * N, counting from 1.  All
    have one list of peers.  The hub has address 10.99.0.9."""

    def __init__(self, box, n, others=(), **options):
        self.hub = Namespace(box)
        self.hub.shell("ip link add hub up type bridge;"
                       "ip address add 10.99.0.9/24 dev hub")
        self.gateways = []
        for i in range(1, n + 1):
            net = Namespace(box)
            self.hub.shell(f"ip link add to{i} up master hub type veth peer "
                           f"admin netns {net.pid}")
            net.shell(f"ip address add 10.99.0.{i}/24 dev admin;"
                      "ip link set admin up")
            self.gateways.append(Gateway(net, 10 * i, **options))
        self.switches = [gateway.switch for gateway in self.gateways]
        peers = [f"tcp:10.99.0.{i}:{PORT}"
                 for i in (*range(1, n + 1), *others)]
        self.keys = {"state-sync-listen": f"ptcp:{PORT}",
                     "state-sync-peers": ",".join(peers)}

    def join(self):
        for switch in self.switches:
            switch.configure(self.keys)
        self.wait_synced()

    def wait_synced(self):
        wait_until("the peers", lambda: all(map(is_synced, self.switches)))

    def settle(self):
        settle(self.switches)

    def common_table(self):
        self.settle()
        first, *others = map(table, self.switches)
        assert all(other == first for other in others), (first, others)
        return first

    def cut(self, i):
        """Takes gateway 'i' off the network, until all have noticed."""
        self.hub.shell(f"ip link set to{i} nomaster")
        wait_until("the partition", lambda: all(
            peer["sending"] == peer["receiving"] in ("down", "self")
            for peer in peers_of(self.switches[i - 1])))

    def mend(self, i):
        self.hub.shell(f"ip link set to{i} master hub")
        self.wait_synced()


def record(kind, body=b""):
    """Follows the manual, and shares nothing with the daemon."""
    return (struct.pack("!I", kind << 24 | len(body)) + body
            + bytes(-len(body) % 4))


def hello(version=1, instance=77):
    return record(HELLO, struct.pack("!8sIQI", b"SPILLSYN", version, instance,
                                     0))


def udp_record(zone, port):
    def end(address, number):
        return socket.inet_aton(address) + struct.pack("!H2x", number)

    return record(CONNECTION, (
        struct.pack("!IHBx", 0, 0, 1)
        + struct.pack("!IIHBBBB2x", 60000, 0, zone, packets.UDP, 0, 1, 2)
        + end("10.0.0.7", port) + end(SERVER, 80)
        + end(SERVER, 80) + end(PUBLIC, port)))


def read_records(sock):
    """Yields the type and the contents of each."""
    stream = sock.makefile("rb")
    while word := stream.read(4):
        size = int.from_bytes(word[1:], "big")
        yield word[0], stream.read(size + -size % 4)[:size]
