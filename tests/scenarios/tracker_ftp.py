# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""FTP's helper, through source and destination NAT."""

import collections
import random
import re
import struct
import sys
from ipaddress import ip_address

from spillway_rig.packets import ACK, SYN

from .common import bridge, each_mode
from .conversations import CLIENT, SERVER
from .edge import Namespace, wait_listening
from .peers import IP, TcpPeers, Wire, chat, connect, converse

# The client calls 'called' from 'client'.  'server' sees it come from 'seen'.
Path = collections.namedtuple("Path", "client called seen server")


def _paths(short, long):
    """Returns paths with no NAT, and with each kind to an address whose text
    is longer or shorter."""
    def address(form, n):
        return ip_address(form.format(n))

    paths = [Path(*[address(short, 1), address(short, 2)] * 2)]
    for n, (real, public) in enumerate(((short, long), (long, short))):
        host, alias = address(real, 3 + n), address(public, 5 + n)
        server = paths[0].server
        paths.append(Path(host, server, alias, server))
        host, alias = address(real, 7 + n), address(public, 9 + n)
        client = paths[0].client
        paths.append(Path(client, alias, client, host))
    return paths


PATHS = [*_paths("10.0.0.{}", "10.100.100.{}"),
         *_paths("fd00::{}", "fd00:1111:2222:3333::{}")]


def _flows(paths, far, near):
    """Only port 21 is open, and port 2121 without the helper."""
    flows = [f"{ip},actions=ct(zone=1,nat,table=1)" for ip in IP.values()]
    for path in paths:
        nat = (f",nat(src={path.seen})" if path.seen != path.client else
               f",nat(dst={path.server})" if path.server != path.called
               else "")
        tcp, nw = ("tcp", "nw") if path.client.version == 4 else ("tcp6",
                                                                  "ipv6")
        flows += [f"table=1,in_port=client,ct_state=+trk+new-rel,{tcp},"
                  f"{nw}_src={path.client},{nw}_dst={path.called},"
                  f"tp_dst={port},actions=ct(commit,zone=1{helper}{nat}),"
                  f"output:{far}"
                  for port, helper in ((21, ",alg=ftp"), (2121, ""))]
    for port, out in (("client", far), ("server", near)):
        for ip in IP.values():
            flows += [f"table=1,in_port={port},{ip},ct_state=+trk+new+rel,"
                      f"actions=ct(commit,zone=1,nat),output:{out}",
                      f"table=1,priority=9,in_port={port},{ip},"
                      f"ct_state=+trk+est,actions=output:{out}"]
    return flows


def _host(net, switch, name, addresses):
    """Without ARP a host sends to its own Ethernet address, so all share
    one."""
    host = Namespace(net.box)
    net.shell(f"ip link add {name}0 arp off up type veth peer eth0 "
              f"address 02:00:00:00:00:01 netns {host.pid}")
    host.shell("echo 0 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6;"
               "ethtool -K eth0 tx off; ip link set eth0 arp off up;"
               + "".join(f"ip address add {each} dev eth0;"
                         for each in addresses)
               + "ip route add default dev eth0;"
               "ip -6 route add default dev eth0")
    switch.add_device("br0", name, f"net_af_packet_{name},iface={name}0")
    return host


def curl(box):
    """Each session gets three files, so that its changes of length add up."""
    net = Namespace(box)
    switch = bridge(box, wrapper=net.enter)
    client = _host(net, switch, "client", {path.client for path in PATHS})
    server = _host(net, switch, "server", {path.server for path in PATHS})
    switch.set_flows("br0", _flows(PATHS, "server", "client"))
    content = random.Random(1).randbytes(20000)
    (server.dir / "file").write_bytes(content)
    server.start(sys.executable, "-m", "pyftpdlib", "-i", "::", "-p", "21")
    wait_listening(server, 21)

    options = {"EPSV": "", "EPRT": "-P -", "PORT": "-P - --disable-eprt",
               "PASV": "--disable-epsv --no-ftp-skip-pasv-ip"}
    for mode in each_mode(switch):
        for path in PATHS if mode == "on" else PATHS[1:3] + PATHS[-2:]:
            v4 = path.client.version == 4
            host = path.called if v4 else f"[{path.called}]"
            for command in [*options][:4 if v4 else 2]:
                print(command, path)
                log = client.shell(
                    "rm -f got?; curl -gsSv --noproxy '*' --max-time 10 "
                    f"--fail-early --interface {path.client} "
                    f"{options[command]} 2>&1 " + " ".join(
                        f"-o got{i} ftp://{host}/file" for i in range(3)))
                # curl tries another command if one fails.
                assert re.findall(f"^> (USER|{'|'.join(options)})", log,
                                  re.M) == ["USER", *[command] * 3], log
                assert all((client.dir / f"got{i}").read_bytes() == content
                           for i in range(3))


# Who sends each kind of announcement.
SIDES = {"PORT": CLIENT, "EPRT": CLIENT, "PASV": SERVER, "EPSV": SERVER}


def _kinds(path, *sides):
    return [kind for kind, side in SIDES.items() if side in sides
            and (path.client.version == 4 or kind.startswith("E"))]


def _announcement(kind, address, port):
    commas = f"{address}.{port // 256}.{port % 256}".replace(".", ",")
    return {"PORT": f"PORT {commas}",
            "EPRT": f"EPRT |{1 + (address.version == 6)}|{address}|{port}|",
            "PASV": f"227 Entering Passive Mode ({commas}).",
            "EPSV": f"229 Entering Extended Passive Mode (|||{port}|)"
            }[kind].encode() + b"\r\n"


def _announced_port(text):
    if found := re.search(rb"(\d+)\|\)?\r", text):
        return int(found[1])
    high, low = re.findall(rb"\d+", text)[-2:]
    return int(high) * 256 + int(low)


class Session:
    """A control connection.  Each side counts the bytes that it really got."""

    def __init__(self, wire, path, sport, dport=21):
        self.wire = wire
        self.peers = connect(wire.send, TcpPeers(path.client, path.called,
                                                 sport, dport))
        self.acks = self.peers.next[::-1]
        self.say(SERVER, b"220 Ready\r\n")
        self.say(CLIENT, b"USER anonymous\r\n")
        self.say(SERVER, b"230 Welcome\r\n")

    def say(self, side, text, times=1):
        """Returns the text that arrives, which is the same each time."""
        sent = self.peers.segment(side, ACK, text, ack=self.acks[side])
        seen = [self.wire.send(side, [sent]) for _ in range(times)]
        assert len(seen[0]) == 1 and seen == seen[:1] * times, (text, seen)
        got, = seen[0]
        numbers = self.acks[1 - side], self.peers.next[1 - side]
        assert got.intact and struct.unpack_from("!II", got.l4, 4) == tuple(
            n % 2**32 for n in numbers), (text, got, numbers)
        self.acks[1 - side] += len(got.l4) - 20
        return got.l4[20:]

    def announce(self, kind, port, times=1):
        """Returns the port that the other side is told."""
        side = SIDES[kind]
        own, alias = self.peers.tuples[side].src, self.peers.tuples[
            1 - side].dst
        if side == SERVER:
            self.say(CLIENT, kind.encode() + b"\r\n")
        text = self.say(side, _announcement(kind, own, port), times)
        told = _announced_port(text)
        assert text == _announcement(kind, alias, told), text
        self.say(1 - side, b"200 OK\r\n" if side == CLIENT else b"LIST\r\n")
        return told

    def _caller(self, kind, sport, told):
        ends = self.peers.tuples[1 - SIDES[kind]]
        return TcpPeers(ends.src, ends.dst, sport, told)

    def is_refused(self, kind, sport, told):
        syn = self._caller(kind, sport, told).segment(CLIENT, SYN)
        return not self.wire.send(1 - SIDES[kind], [syn])

    def transfer(self, kind, sport, told, port):
        """A call to 'told' must reach the announcer's 'port'."""
        def send(side, sent):
            return self.wire.send(side ^ 1 ^ SIDES[kind], sent)

        data = connect(send, self._caller(kind, sport, told))
        own = self.peers.tuples[SIDES[kind]]
        assert data.tuples[SERVER][:3] == (own.src, own.dst, port), data.tuples
        converse(send, [data], chat)


def retransmissions(box):
    """A command that is sent again shifts the stream just once, and lets just
    one connection in."""
    wire = Wire(box, _flows(PATHS, "far", "near"))
    for mode in each_mode(wire.switch):
        for path in PATHS if mode == "on" else PATHS[1:3]:
            session = Session(wire, path, 4000)
            for port, kind in enumerate(_kinds(path, CLIENT, SERVER), 5000):
                print(kind, path)
                assert session.announce(kind, port, times=2) == port
                session.transfer(kind, 6000, port, port)
                assert session.is_refused(kind, 6001, port)
            wire.switch.appctl("dpctl/flush-conntrack")


def same_port(box):
    """Two clients behind one address announce one port to one server."""
    pairs = [[path, path._replace(client=path.client + 100)]
             for path in (PATHS[1], PATHS[6])]
    wire = Wire(box, _flows(sum(pairs, []), "far", "near"))
    for _ in each_mode(wire.switch):
        for paths in pairs:
            sessions = [Session(wire, path, 4000) for path in paths]
            for kind in _kinds(paths[0], CLIENT):
                port = {"PORT": 5119, "EPRT": 9999}[kind]
                told = [each.announce(kind, port) for each in sessions]
                assert told[0] == port != told[1], told
                for session, its_port in zip(sessions, told):
                    session.transfer(kind, 20, its_port, port)


def no_expectation(box):
    """These pass unchanged, and let nothing in: a malformed command, one that
    names a third host, and any where no action asks for the helper."""
    wire = Wire(box, _flows(PATHS, "far", "near"))
    for _ in each_mode(wire.switch):
        for path in (PATHS[0], PATHS[1], PATHS[6]):
            for kind in _kinds(path, CLIENT):
                good = _announcement(kind, path.client, 5000)
                third = path.client + 50
                for port, texts in ((2121, [good]), (21, [
                        _announcement(kind, third, 5000),
                        _announcement(kind, path.client, 5000 + 2**16),
                        good[:12] + b"x" + good[13:], good[:11] + b"\r\n"])):
                    wire.switch.appctl("dpctl/flush-conntrack")
                    session = Session(wire, path, 4000, port)
                    for text in texts:
                        print(text, path)
                        assert session.say(CLIENT, text) == text
                        session.say(SERVER, b"500 No\r\n")
                        assert session.is_refused(kind, 20, 5000)
                    assert not wire.send(SERVER, [TcpPeers(
                        path.server, third, 20, 5000).segment(CLIENT, SYN)])
