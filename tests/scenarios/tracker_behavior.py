# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What works through Linux's conntrack, and must through ours."""

import contextlib
import functools
import random
import re
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

from spillway_rig import packets, sandbox

from . import nat, router_replies
from .common import each_mode
from .conversations import CLIENT, SERVER
from .datagrams import ping, receive, tcp, udp
from .nat import FROM_OUTSIDE, INSIDE, OUTSIDE, PUBLIC
from .peers import (IP, SctpPeers, TcpPeers, UdpPeers, Wire, chat, connect,
                    converse, deliver, entries, error_about, through,
                    two_zones)
from .router_replies import GUEST, NEIGHBOR, SUBNET, UPLINK
from .trio import dump_table, set_timeouts

JUMP = 3 * 10**6

# From linux/tcp.h.
TCP_REPAIR, TCP_REPAIR_QUEUE, TCP_QUEUE_SEQ, TCP_SEND_QUEUE = 19, 20, 21, 2


def _use_and_close(send, group):
    converse(send, group, lambda each: chat(each, 3))
    converse(send, group, lambda each: each.closing())


def sctp_snat(box):
    """Three hosts reach one server, and two of them use the same port."""
    site = nat.Site(box)
    send = functools.partial(through, site)
    for _ in each_mode(site.switch):
        for version in (4, 6):
            group = [connect(send, SctpPeers(
                INSIDE[version][host], OUTSIDE[version][1], port, 2905))
                for host, port in ((1, 5000), (2, 5001), (3, 5000))]
            seen = [each.tuples[SERVER] for each in group]
            assert {ends.dst for ends in seen} == {PUBLIC[version]}, seen
            assert [ends.dport for ends in seen[:2]] == [5000, 5001], seen
            assert len(set(seen)) == 3, seen

            # A router quotes only as far as the verification tag.
            sent = group[2].data(CLIENT)
            quoted = group[2].as_received(CLIENT, sent).frames()[0][14:]
            end = len(quoted) - len(sent.l4) + 8
            error, = send(SERVER, [error_about(OUTSIDE[version][9],
                                               quoted[:end], 1280)])
            assert error.dst == sent.src and error.intact
            assert error.l4[8:] == sent.frames()[0][14:][:end]
            _use_and_close(send, group)


def sctp_load_balancer(box):
    """One client's associations spread over the backends, at their port."""
    site = nat.Site(box, snat=False)
    send = functools.partial(through, site)
    vips = {4: "30.0.0.1", 6: "2001:db8:30::1"}
    for version, form in ((4, "{}:{}"), (6, "[{}]:{}")):
        site.ovn.nbctl(
            "lb-add", f"lb{version}", form.format(vips[version], 2905),
            ",".join(form.format(OUTSIDE[version][i], 3905) for i in (1, 2)),
            "sctp", "--", "lr-lb-add", "gw", f"lb{version}")
    site.ovn.sync()
    for _ in each_mode(site.switch):
        for version in (4, 6):
            group = [SctpPeers(INSIDE[version][1], vips[version], port, 2905)
                     for port in range(5000, 5020)]
            seen = send(CLIENT, [next(each.opening())[1] for each in group])
            assert len(seen) == len(group)
            assert {(each.dst, each.ports[1]) for each in seen} == {
                (OUTSIDE[version][i], 3905) for i in (1, 2)}, seen
            for each in seen:
                group[each.ports[0] - 5000].accept(each)
            converse(send, group, lambda each: each.opening())
            _use_and_close(send, group)


def _guarded_site(box, translated):
    """Returns Linux hosts at a router.  The guest may only call out."""
    site = router_replies.Site(box, "gateway", translated)
    site.ovn.nbctl(*"""
        acl-add in from-lport 100 inport=="guest"&&ip allow-related
        -- acl-add in to-lport 1 outport=="guest"&&ip drop""".split())
    site.ovn.sync()
    return site


def _socket(host, version):
    family = socket.AF_INET if version == 4 else socket.AF_INET6
    result = sandbox.in_network_of(host.pid, lambda: socket.socket(family))
    result.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    result.settimeout(20)
    return result


def _listen(site, version):
    listener = _socket(site.neighbor, version)
    listener.bind((NEIGHBOR[version], 0))
    listener.listen()
    return listener


def _call(site, version, listener, first_seq, port=0):
    """Returns the guest's socket and the neighbor's."""
    client = _socket(site.guest, version)
    for option, value in ((TCP_REPAIR, 1), (TCP_REPAIR_QUEUE, TCP_SEND_QUEUE),
                          (TCP_QUEUE_SEQ, first_seq), (TCP_REPAIR, 0)):
        client.setsockopt(socket.IPPROTO_TCP, option, struct.pack("I", value))
    client.bind((GUEST[version], port))
    client.connect(listener.getsockname())
    server, _ = listener.accept()
    server.settimeout(20)
    return client, server


def _transfer(sender, receiver, size):
    data = random.Random(size).randbytes(size)
    with ThreadPoolExecutor(1) as executor, receiver.makefile("rb") as file:
        executor.submit(sender.sendall, data)
        assert file.read(size) == data


def _vanish(end):
    """Closes a socket without a word to its peer."""
    end.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
    end.close()


def power_loss(box):
    """A client comes back on the same port, with a sequence number ahead of
    the old ones, behind them or among them.  The server may remember it."""
    site = _guarded_site(box, SUBNET)
    for mode in each_mode(site.switch):
        for version in (4, 6):
            listener, seq = _listen(site, version), 2**31
            client, server = _call(site, version, listener, seq)
            port = client.getsockname()[1]
            for jump, remembers in ((2**30, False), (-2**29, True),
                                    (2000, False), (2**30, True),
                                    (-2**29, False))[:5 if mode == "on"
                                                     else 2]:
                print(f"IPv{version}, {jump=}, {remembers=}")
                _transfer(client, server, 1000)
                _transfer(server, client, 1000)
                _vanish(client)
                if not remembers:
                    _vanish(server)
                seq += jump
                with contextlib.closing(server):
                    client, server = _call(site, version, listener, seq, port)
                assert server.getpeername()[0] == UPLINK[version]
            _transfer(client, server, 200000)
            _transfer(server, client, 200000)


def bypass(box):
    """Linux hosts take another cable for 3 MB, both or just one of them."""
    site = _guarded_site(box, {4: "10.9.0.0/24", 6: "fd09::/64"})
    guest, neighbor = site.guest, site.neighbor
    mac = "address 02:00:00:00:09:09"
    guest.shell(f"ip link add side {mac} type veth peer side {mac} "
                f"netns {neighbor.pid}")
    for host in (guest, neighbor):
        host.shell("ip link set side arp off up; ethtool -K side tx off;"
                   "echo 0 > /proc/sys/net/ipv6/conf/side/disable_ipv6")

    for mode in each_mode(site.switch):
        for version in (4, 6):
            listener = _listen(site, version)
            routes = [(guest, NEIGHBOR[version]), (neighbor, GUEST[version])]
            for upload, moved in ((True, routes), (False, routes),
                                  (True, routes[:1]))[:3 if mode == "on"
                                                      else 1]:
                print(f"IPv{version}, {upload=}, {len(moved)} moved")
                ends = _call(site, version, listener, 2**32 - 10**6)
                sender, receiver = ends if upload else ends[::-1]
                _transfer(sender, receiver, 1000)
                _transfer(receiver, sender, 1000)
                for verb, size in (("add", JUMP), ("del", 200000)):
                    for host, peer in moved:
                        host.shell(f"ip route {verb} {peer} dev side")
                    _transfer(sender, receiver, size)
                _transfer(receiver, sender, 1000)


def bypass_with_nat(box):
    """The third segment in a row outside the window passes every zone."""
    wire = Wire(box, two_zones("far", "near"))
    send = wire.send
    for _ in each_mode(wire.switch):
        for version in (4, 6):
            for side in (CLIENT, SERVER):
                peers = connect(send, TcpPeers(
                    INSIDE[version][1], OUTSIDE[version][1], 5000 + side, 80))
                converse(send, [peers], lambda each: chat(each, 2))

                def assert_refused():
                    assert not send(side, [peers.segment(
                        side, packets.ACK, b"?", peers.next[side] + JUMP)])

                # A good segment starts the count again.
                for _ in range(2):
                    deliver(send, side, [peers], [peers.data(side)])
                    assert_refused()
                    assert_refused()
                peers.next[side] += JUMP
                deliver(send, side, [peers], [peers.data(side)])
                _use_and_close(send, [peers])


def _check_error(error, fragment, size):
    """'error' must quote 'fragment' as its sender knows it.  The checksum of a
    part of a datagram is of no use, and is left out."""
    packet = fragment[14:14 + size]
    v4 = packet[0] >> 4 == 4
    l4, protocol = (20, packet[9]) if v4 else (48, packet[40])
    at = l4 + {packets.TCP: 16, packets.UDP: 6}.get(protocol, 2)
    quoted = error.l4[8:]
    assert error.intact and error.dst.packed == (packet[12:16] if v4
                                                 else packet[8:24]), error
    assert (quoted[:at], quoted[at + 2:]) == (packet[:at], packet[at + 2:]), (
        quoted[:64].hex(), packet[:64].hex())


def too_big(box):
    """An error about a first fragment reaches its sender through SNAT, however
    much it quotes.  The second host has to be given another port or id."""
    site = nat.Site(box)
    payload = bytes(3000)

    def first_of(frames):
        first, = (frame for frame in frames if (
            frame[20:22] == b"\x20\0" if frame[12] == 8
            else frame[56:58] == b"\0\1"))
        return first

    for _ in each_mode(site.switch):
        for version, sizes in ((4, (28, 548)), (6, (56, 1232))):
            server, router = OUTSIDE[version][1], OUTSIDE[version][9]
            for sent in (each for i in (1, 2) for each in (
                    udp(INSIDE[version][i], server, 5000, 4500, payload),
                    tcp(INSIDE[version][i], server, 5000, 80, payload=payload),
                    ping(INSIDE[version][i], server, 7, payload=payload))):
                print(sent[:3])
                pieces = sent.frames(1500, 77)
                output = site.translate(pieces)
                first = first_of(output)
                for size in sizes:
                    errors = site.answer(error_about(
                        router, first[14:14 + size], 1280))
                    assert len(errors) == 1, (size, errors)
                    _check_error(errors[0], sent.frames(1500, 77, ttl=63)[0],
                                 size)

            # A later fragment has no ports, even if its data looks like them.
            seen, = receive(site.translate(udp(INSIDE[version][1], server,
                                               5000, 4500).frames()))
            later = seen._replace(l4=seen.l4[:8] * 400).frames(1500, 78)[1]
            assert not site.answer(error_about(router, later[14:500], 1280))

            # A host inside complains of a reply.
            reply = udp(server, seen.src, 4500, seen.ports[0], payload)
            site.rig.generator.play(reply.frames(1500, 79, **FROM_OUTSIDE),
                                    port=1)
            first = first_of(site.rig.output()["back"])
            error, = receive(site.translate(error_about(
                INSIDE[version][1], first[14:14 + sizes[1]], 1280).frames()))
            _check_error(error, reply.frames(1500, 79, ttl=63)[0], sizes[1])


def default_limit(box):
    """Each zone has the default limit to itself, unless it has its own.  0
    is no limit."""
    wire = Wire(box, [f"{kind},tp_dst={zone},actions=ct(commit,zone={zone})"
                      for kind in ("udp", "udp6") for zone in range(1, 6)])
    switch = wire.switch

    def fill(count, *zones):
        """Offers each zone 'count' connections.  Returns how many each has,
        by its dump and by its limit's count."""
        wire.send(CLIENT, [
            udp(INSIDE[(4, 6)[i % 2]][1 + i], OUTSIDE[(4, 6)[i % 2]][1], 5000,
                zone) for zone in zones for i in range(count)])
        held = [len(dump_table(switch, f"zone={zone}")) for zone in zones]
        shown = switch.appctl("dpctl/ct-get-limits",
                              "zone=" + ",".join(map(str, zones)))
        return held, [*map(int, re.findall(r"count=(\d+)", shown))]

    def assert_holds(count, zones, expected, limited=True):
        held, counted = fill(count, *zones)
        assert held == expected and (counted == held or not limited), (
            held, counted, expected)

    for _ in each_mode(switch):
        assert_holds(15, [4], [15], limited=False)
        switch.appctl("dpctl/ct-set-limits", "default=20", "zone=5,limit=25")
        assert_holds(15, [1, 2, 3], [15, 15, 15])
        assert_holds(30, [1, 2, 3, 4, 5], [20, 20, 20, 20, 25])
        switch.appctl("dpctl/flush-conntrack", "zone=2")
        assert_holds(40, [1, 2], [20, 20])

        switch.appctl("dpctl/ct-del-limits", "zone=5")
        assert_holds(40, [5], [25])
        switch.appctl("dpctl/ct-set-limits", "default=28")
        assert_holds(40, [1, 5], [28, 28])
        wire.warp(100)
        sandbox.wait_until("room", lambda: fill(40, 3)[0] == [28])
        switch.appctl("dpctl/ct-set-limits", "default=0")
        assert_holds(40, [3, 4], [40, 40], limited=False)


def idle_udp(box):
    """How long the server may stay silent, and still get through SNAT."""
    wire = Wire(box, [
        *(flow for version, ip in IP.items() for flow in (
            f"in_port=client,{ip},actions=ct(commit,zone=1,"
            f"nat(src={PUBLIC[version]})),output:far",
            f"in_port=server,{ip},actions=ct(zone=1,nat,table=1)")),
        "table=1,ct_state=+trk+est,actions=output:near"])

    def assert_lasts(seconds, port, answered=True, stream=False):
        print(f"{seconds=}, {port=}, {answered=}, {stream=}")
        wire.switch.appctl("dpctl/flush-conntrack")
        early, late = ([UdpPeers(INSIDE[v][1], OUTSIDE[v][1], sport, port)
                        for v in (4, 6)] for sport in (5000, 5001))
        group = early + late
        for each in group:
            ends = each.tuples[SERVER]
            each.tuples[SERVER] = ends._replace(dst=PUBLIC[ends.dst.version])
        for side in (CLIENT, SERVER)[:1 + answered]:
            deliver(wire.send, side, group, [e.data(side) for e in group])
        if stream:
            wire.warp(3)
            converse(wire.send, group, chat)
        left = [timeout for _, timeout in entries(wire.switch)]
        assert len(left) == 4 and all(seconds - 5 <= timeout <= seconds
                                      for timeout in left), left
        wire.warp(seconds - 6)
        deliver(wire.send, SERVER, early, [e.data(SERVER) for e in early])
        wire.warp(8)
        assert not wire.send(SERVER, [each.data(SERVER) for each in late])

    for _ in each_mode(wire.switch):
        assert_lasts(90, 4500)
        assert_lasts(120, 4500, stream=True)
        assert_lasts(60, 4500, answered=False)
        assert_lasts(30, 53)
        assert_lasts(120, 53, stream=True)

    set_timeouts(wire.switch, [1], {"udp_first": 60, "udp_multiple": 40})
    wire.switch.settle()
    for _ in each_mode(wire.switch):
        for port, stream in ((4500, False), (4500, True), (53, False)):
            assert_lasts(40, port, stream=stream)
