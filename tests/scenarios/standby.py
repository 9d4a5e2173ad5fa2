# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What peers tell each other, and peers that are not as they should be."""

import contextlib
import json
import re
import signal
import socket
import struct
import time
from ipaddress import ip_address

from spillway_rig import packets
from spillway_rig.generator import Generator
from spillway_rig.packets import ACK, RST, SYN

from . import mesh as wire
from .checks import live_findings
from .common import NO_SHEDDING, assert_losses, bridge, tool, wait_until
from .conversations import CLIENT, SERVER
from .mesh import (PORT, PUBLIC, Mesh, clients, is_synced, make_certificates,
                   peers_of, table)
from .peers import TcpPeers
from .restarts import restart, start_again
from .state import send
from .trio import set_timeouts, table_usage


def _findings(switch):
    return {name for name in live_findings(switch.sandbox, switch)
            if name.startswith(("peer", "key"))}


def _count(switch):
    return int(switch.appctl("dpctl/ct-get-nconns"))


def _refused(switch):
    return {reason: n for peer in peers_of(switch)
            for reason, n in peer["refused"].items() if n}


def life(box):
    """Each of four gateways owns some connections, and has all."""
    mesh = Mesh(box, 4)
    a, b, c, _ = mesh.gateways
    a.request(1, 1000)
    a.connect(2, 1001)
    assert "LISTEN" not in a.net.shell("ss -ltn")
    mesh.join()
    assert len(mesh.common_table()) == 2

    for i, gateway in enumerate(mesh.gateways):
        gateway.connect(i + 1, 2000 + i)
    lines = mesh.common_table()
    assert len(lines) == 6 and all(
        "mark=5,labels=0x123456789abcdef01" in line for line in lines), lines
    for gateway in mesh.gateways:
        assert gateway.switch.appctl("dpctl/dump-conntrack").count(
            f",zone={gateway.zone},") == 6

    # Another gateway takes one over, and ends it.
    b.reply(2000, ACK)
    assert b.last_sent("in")[1] == ("10.0.0.1", 2000)
    b.request(1, 2000, RST | ACK)
    assert sum("TIME_WAIT" in line for line in mesh.common_table()) == 1

    # Its port then goes to another host.
    c.flush(1, 2000)
    assert len(mesh.common_table()) == 5
    c.connect(9, 2000)
    mesh.settle()
    a.reply(2000, ACK)
    assert a.last_sent("in")[1] == ("10.0.0.9", 2000)

    # A SYN alone is not copied.
    a.request(3, 3000, SYN)
    mesh.settle()
    assert [_count(switch) for switch in mesh.switches] == [7, 6, 6, 6]
    a.reply(3000, SYN | ACK)
    assert len(mesh.common_table()) == 7

    b.switch.appctl("dpctl/flush-conntrack")
    assert not mesh.common_table()
    assert not any(map(_refused, mesh.switches))


def expiry(box):
    """The standby has no policy of its own."""
    mesh = Mesh(box, 2)
    a, b = mesh.gateways
    set_timeouts(a.switch, [a.zone], {"udp_first": 2, "udp_single": 2})
    mesh.join()
    a.request(1, 1000)
    a.request(1, 1001)
    mesh.settle()
    left = re.findall(r"timeout=(\d+)",
                      b.switch.appctl("dpctl/dump-conntrack", "-s"))
    assert _count(b.switch) == 2 and max(map(int, left), default=0) <= 2, left

    # First its packets come to one gateway, and then to the other.
    for active in (a, b):
        for _ in range(5):
            active.request(1, 1000)
            for _ in range(10):
                time.sleep(0.1)
                assert all("sport=1000" in "".join(table(switch))
                           for switch in mesh.switches)
        assert len(mesh.common_table()) == 1
    wait_until("its end", lambda: not any(map(table, mesh.switches)))


def zones(box):
    mesh = Mesh(box, 2)
    a, b = mesh.gateways
    b.switch.vsctl("remove", "Bridge", "br0", "external_ids",
                   "ct-zone-router_snat")
    b.set_zone(a.zone, "another")
    mesh.join()
    a.connect(1, 1000)
    mesh.settle()
    assert not table(b.switch) and list(_refused(b.switch)) == ["no zone"]
    assert _findings(b.switch) == {"peer-zone"}

    def wait_in(zone):
        wait_until("the copy", lambda: re.findall(r"zone=(\d+)", b.switch
                   .appctl("dpctl/dump-conntrack")) == [str(zone)])

    for zone in (20, 21):
        b.set_zone(zone)
        wait_in(zone)

    # The active gateway may be the one that is late with the owner.
    a.switch.vsctl("clear", "Bridge", "br0", "external_ids")
    wait_until("the owner to go", lambda: _refused(b.switch)["no zone"] > 1)
    a.connect(1, 1005)
    mesh.settle()
    a.set_zone(a.zone)
    wait_until("the copy", lambda: b.switch.appctl(
        "dpctl/dump-conntrack").count(f"zone={b.zone},") == 2)
    a.flush(1, 1005)
    mesh.settle()

    # A controller's flush is for its own switch, whichever owns them.
    for gateway in (b, a):
        gateway.flush_zone()
        assert not table(gateway.switch)
        wait_until("their return", lambda: table(gateway.switch))
        assert len(mesh.common_table()) == 1

    # Zones with no owner match by number.
    for switch in mesh.switches:
        switch.vsctl("clear", "Bridge", "br0", "external_ids")
    a.connect(1, 1001)
    wait_until("the copy", lambda: re.search(
        rf"sport=1001.*zone={a.zone},",
        b.switch.appctl("dpctl/dump-conntrack")))


def flushed_under_traffic(box):
    """Two hosts use one port.  Nobody else may get what they were given."""
    mesh = Mesh(box, 2)
    a, _ = mesh.gateways
    mesh.join()
    for host in (1, 2):
        a.request(host, 3000)
        a.reply((source := a.last_sent("out")[0])[1])
    before = mesh.common_table()

    def second_host_passes():
        a.request(2, 3000)
        return a.last_sent("out")[0] != (PUBLIC, 3001)

    def clocks(*command):
        for switch in mesh.switches:
            switch.appctl(*command)

    # With time stopped, the zone stays empty however slow the machine is.
    clocks("time/stop")
    a.flush_zone()
    a.request(3, 3000)
    assert a.last_sent("out")[0] not in ((PUBLIC, 3000), source)
    a.request(3, 3001)
    assert not second_host_passes()
    assert table_usage(a.switch)["refused"]["flushed"] == 1
    clocks("time/warp", "1100")
    assert_losses(a.switch, conntrack_flushed=1)
    wait_until("their return", lambda: set(before) < set(table(a.switch)))
    assert second_host_passes() and a.last_sent("out")[0] == source

    # If the connections do not come back, the hosts may open others.
    a.switch.vsctl("clear", "Bridge", "br0", "external_ids")
    a.request(3, 3001)
    a.flush_zone()
    assert not second_host_passes()
    clocks("time/warp", "2100")
    wait_until("the bar's end", second_host_passes)


def partition(box):
    mesh = Mesh(box, 3)
    a, b, c = mesh.gateways
    mesh.join()
    for port in (1000, 1001):
        a.connect(1, port)
    b.connect(2, 1002)
    mesh.settle()
    mesh.cut(1)
    assert _findings(a.switch) == {"peer-down"}

    a.flush(1, 1001)
    b.request(2, 1002, RST | ACK)
    for host, gateway in ((5, a), (6, b)):
        gateway.connect(host, 2000)
        gateway.request(host, 2001)
        gateway.reply(2001)
        gateway.connect(host, 3000 + host)
    mesh.mend(1)
    mesh.settle()

    lines = mesh.common_table()
    assert clients(lines) == [(1, 1000), (2, 1002), (5, 3005),
                              (6, 3006)], lines
    assert "".join(lines).count("TIME_WAIT") == 1
    assert any("disputed" in _refused(switch) for switch in mesh.switches)

    # Each host then gets a port of its own, and the old one leads nowhere.
    for gateway in (a, b, c):
        for port, flags in ((2000, ACK), (2001, None)):
            for host in (5, 6):
                gateway.request(host, port, flags)
                assert gateway.last_sent("out")[0] != (PUBLIC, port)
            gateway.reply(port, flags)
            assert gateway.last_sent("in")[1] == (PUBLIC, port)
        mesh.settle()


def restarts(box):
    """A gateway that has forgotten its connections gets them back."""
    mesh = Mesh(box, 2)
    a, b = mesh.gateways
    mesh.join()
    a.connect(1, 1000)
    b.request(2, 1001)
    before = mesh.common_table()

    for gateway in (a, b):
        gateway.switch.process.kill()
        start_again(gateway.switch)
        assert mesh.common_table() == before

    for switch in mesh.switches:
        switch.configure({"state-file": "state"})
        restart(switch)
        assert mesh.common_table() == before

    # So does one whose datapath is made anew.
    a.switch.vsctl("del-br", "br0")
    wait_until("the end", lambda: not is_synced(b.switch))
    assert "datapath" in peers_of(a.switch)[1]["error"]
    a.switch.add_bridge("br0")
    a.switch.vsctl("set", "Bridge", "br0",
                   "external_ids:ct-zone-router_snat=7")
    wait_until("the connections", lambda: table(a.switch) == before)


def tls(box):
    mesh = Mesh(box, 2)
    for i, switch in enumerate(mesh.switches):
        switch.configure({"state-sync-listen": f"pssl:{PORT}",
                          "state-sync-peers": f"ssl:10.99.0.{2 - i}:{PORT}"})
        assert "set-ssl" in switch.appctl("spillway/state-show")
        assert _findings(switch) == {"peer-listen", "peer-down"}
    mesh.gateways[0].request(1, 1000)

    def trust(switch, own, authority):
        switch.vsctl("set-ssl", f"{own}/key.pem", f"{own}/cert.pem",
                     f"{authority}/ca.pem")

    # The second has a certificate that the first does not trust.
    good, bad = make_certificates(box), make_certificates(box)
    trust(mesh.switches[0], good, good)
    trust(mesh.switches[1], bad, good)
    wait_until("a refusal", lambda: "handshake"
               in peers_of(mesh.switches[0])[0]["error"])
    assert peers_of(mesh.switches[0])[0]["receiving"] == "down"
    assert not table(mesh.switches[1])

    trust(mesh.switches[1], good, good)
    assert len(mesh.common_table()) == 1
    assert not any(map(_findings, mesh.switches))


def keys(box):
    mesh = Mesh(box, 2)
    mesh.join()
    switch = mesh.switches[0]
    for key, value, cause in (
            ("peers", "10.99.0.2:6660", "ssl:IP:PORT"),
            ("peers", "tcp:10.99.0.2", "ssl:IP:PORT"),
            ("peers", "tcp:10.99.0.2:65536", "1 to 65535"),
            ("peers", "tcp:gw2.example:6660", "ssl:IP:PORT"),
            ("peers", "unix:/x", "ssl:IP:PORT"),
            ("peers", "tcp:10.99.0.2:1,ssl:10.99.0.2:2", "twice"),
            ("peers", " ".join(f"tcp:10.99.0.{i}:1" for i in range(1, 6)),
             "more than 4"),
            ("listen", "tcp:6660", "pssl:PORT"), ("listen", "ptcp:0", "65535"),
            ("listen", "ptcp:1 ptcp:2", "pssl:PORT")):
        start = len(switch.log())
        switch.configure({f"state-sync-{key}": value})
        warning, = re.findall(r"\|WARN\|(.*)", switch.log()[start:])
        assert all(word in warning for word in (key, value, cause)), warning
        assert is_synced(switch) and _findings(switch) == {"key-value"}
        switch.configure(mesh.keys)

    switch.configure({"state-sync-peers": f" TCP:10.99.0.2:{PORT} ,\r\n"})
    assert [(peer["state"], peer["full_copies"])
            for peer in peers_of(switch)] == [("synced", 1)]

    for i, gateway in enumerate(mesh.gateways, 1):
        gateway.net.shell(
            "echo 0 > /proc/sys/net/ipv6/conf/admin/disable_ipv6;"
            f"ip address add fd00::{i}/64 dev admin nodad")
        gateway.switch.configure({
            "state-sync-peers": f"tcp:[fd00::{3 - i}]:{PORT}"})
    mesh.wait_synced()
    switch.configure({"state-sync-peers": f"tcp:10.99.0.1:{PORT}"})
    wait_until("a warning", lambda: "peer-self" in _findings(switch))
    mesh.join()

    switch.configure({"state-sync-listen": f"ptcp:{PORT}:10.99.0.77"})
    assert "peer-listen" in _findings(switch)
    switch.configure(dict.fromkeys(mesh.keys))
    assert not peers_of(switch)
    assert not mesh.gateways[0].net.shell("ss -Htn state listening "
                                          "state established")
    wait_until("the other to notice",
               lambda: _findings(mesh.switches[1]) == {"peer-down"})


def reports(box):
    mesh = Mesh(box, 2)
    mesh.join()
    mesh.gateways[0].request(1, 1000)
    mesh.settle()
    switch, name = mesh.switches[0], f"tcp:10.99.0.2:{PORT}"

    def run(*args):
        return tool(box, *args, f"--target={switch.dir}/vswitchd.ctl").stdout

    def metric(family):
        value, = re.findall(rf'^spillway_sync_{family}{{peer="{name}"}} (.*)',
                            run("metrics"), re.M)
        return float(value)

    assert f"peer {name}: synced, lag " in switch.appctl("spillway/state-show")
    assert re.search(rf"{name} +synced +\d+ +1 +0", run("top", "--once"))
    assert metric("peer_up") == metric("sent_total") == 1
    assert not _findings(switch)

    mesh.switches[1].freeze()
    wait_until("the lag", lambda: metric("lag_seconds") > 1)
    assert not metric("peer_up")
    wait_until("the silence", lambda: peers_of(switch)[1]["state"] == "down")
    peer = json.loads(run("top", "--once", "--json"))["peers"][1]
    assert peer["state"] == "down" and peer["lag_ms"] >= 3000, peer
    mesh.switches[1].process.send_signal(signal.SIGCONT)
    mesh.wait_synced()
    assert metric("full_copies_total") == 2


@contextlib.contextmanager
def _dial(mesh, source="10.99.0.9"):
    with mesh.hub.call(lambda: socket.create_connection(
            ("10.99.0.1", PORT), 30, (source, 0))) as sock:
        yield sock


def _wait_closed(sock):
    with contextlib.suppress(ConnectionError):
        while sock.recv(4096):
            pass


def records(box):
    """A peer that the test plays, from the manual's description."""
    mesh = Mesh(box, 1, others=[9])
    switch = mesh.switches[0]
    switch.configure(mesh.keys)
    mark = wire.record(wire.MARK, bytes(20))

    mesh.hub.shell("ip address add 10.99.0.8/24 dev hub")
    with _dial(mesh, "10.99.0.8") as sock:
        with contextlib.suppress(ConnectionError):
            sock.sendall(wire.hello() + wire.udp_record(0, 1))
            assert not sock.recv(1)
    assert switch.show("state")["sync"]["last_stranger"] == "10.99.0.8"

    for data, cause in (
            (wire.hello(2), "version 2"),
            (b"GET /metrics HTTP/1.1\r\n\r\n", "protocol"),
            (wire.hello() + b"\x08\xff\xff\xff", "limit is 65532"),
            (wire.hello() + wire.record(wire.MARK, b"1"), "too short"),
            (wire.hello() + wire.record(wire.ZONE, b"\0\0\0\1\0\0\0\1a"),
             "malformed")):
        with _dial(mesh) as sock:
            sock.sendall(data + wire.udp_record(0, 1))
            _wait_closed(sock)
        assert cause in switch.log(), cause
    assert not table(switch)

    switch.configure({"conntrack-limit": 50})
    switch.appctl("dpctl/ct-set-limits", "zone=10,limit=20")
    with _dial(mesh) as sock:
        sock.sendall(b"".join([
            wire.hello(), wire.record(200, b"from a later release"),
            wire.record(wire.ZONE, struct.pack("!II", 3, 1)
                        + b"another\0router_snat\0"),
            wire.record(wire.CONNECTION, bytes(9)),
            *(wire.udp_record(zone, port)
              for zone in (3, 4, 10) for port in range(1, 101)), mark]))
        answers = wire.read_records(sock)
        assert [next(answers)[0] for _ in range(3)] == [
            wire.HELLO, wire.FULL, wire.ACKNOWLEDGMENT]
    dump = switch.appctl("dpctl/dump-conntrack")
    assert (dump.count("zone=10"), dump.count("zone=4")) == (20, 30)
    assert _refused(switch) == {"malformed": 1, "no room": 150, "no zone": 100}


def no_room(box):
    mesh = Mesh(box, 2)
    a, b = mesh.gateways
    b.switch.appctl("dpctl/ct-set-limits", f"zone={b.zone},limit=3")
    mesh.join()
    for port in range(1000, 1008):
        a.request(1, port)
    wait_until("the refusals", lambda: _refused(b.switch) == {"no room": 5})
    assert all(_findings(switch) == {"peer-no-room"}
               for switch in mesh.switches)
    assert _count(b.switch) == 3

    b.switch.appctl("dpctl/ct-del-limits", f"zone={b.zone}")
    assert len(mesh.common_table()) == 8


def ftp(box):
    """NAT makes each command longer, and the standby must know by how much."""
    mesh = Mesh(box, 2)
    a, b = mesh.gateways
    for gateway in (a, b):
        gateway.switch.ofctl(
            "add-flow", "br0", "priority=40000,in_port=in,tcp,actions="
            f"ct(commit,zone={gateway.zone},alg=ftp,nat(src={PUBLIC})),out")
    mesh.join()
    ends = TcpPeers("10.0.0.1", wire.SERVER, 1000, 21)
    ends.tuples[SERVER] = ends.tuples[SERVER]._replace(dst=ip_address(PUBLIC))
    for side, packet in ends.opening():
        send(a.switch, ("in", "out")[side], *packet.frames())

    for shift, gateway in enumerate((a, a, a, b)):
        expected = ends.next[CLIENT] + shift
        send(gateway.switch, "in", *ends.data(
            CLIENT, b"PORT 10,0,0,1,4,%d\r\n" % shift).frames())
        assert gateway.last_frame("out")[38:42] == expected.to_bytes(4, "big")
        mesh.settle()


def slow_peer(box):
    """One that reads nothing holds up neither packets nor the other peer."""
    n = 400000
    mesh = Mesh(box, 2, others=[9])
    net, standby = mesh.gateways[0].net, mesh.switches[1]
    mesh.switches[0].vsctl("del-br", "br0")
    switch = bridge(box, {**mesh.keys, **NO_SHEDDING}, wrapper=net.enter)
    device = switch.add_cable("br0", "in")
    switch.set_flows("br0", ["ip,actions=ct(commit,zone=5,exec(set_field:1->"
                             "ct_label))"])
    standby.configure(mesh.keys)
    generator = Generator(box, [device]).connect()
    frames = packets.udp_flows(n, [ip_address(wire.SERVER)], [64])

    with mesh.hub.call(lambda: socket.create_server(("", PORT))) as listener:
        while (accepted := listener.accept())[1][0] != "10.99.0.1":
            pass
        sock = accepted[0]
        sock.sendall(wire.hello())
        wait_until("the standby",
                   lambda: peers_of(switch)[1]["state"] == "synced")
        for start in range(0, n, n // 10):
            generator.play(frames[start:start + n // 10], linger_us=0)
            with contextlib.suppress(ConnectionError):
                sock.sendall(wire.record(200))
        wait_until("all of them", lambda: _count(standby) == n)
        assert "fallen 16 MB behind" in switch.log()
        assert peers_of(switch)[1]["full_copies"] == 1

        while (accepted := listener.accept())[1][0] != "10.99.0.1":
            pass
        accepted[0].sendall(wire.hello())
        n_copied = 0
        for kind, _ in wire.read_records(accepted[0]):
            n_copied += kind == wire.CONNECTION
            if kind == wire.MARK:
                accepted[0].sendall(wire.record(200))
            elif kind == wire.COPY_END:
                break
        assert n_copied >= n
