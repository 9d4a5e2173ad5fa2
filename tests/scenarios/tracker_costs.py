# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What connections cost in memory and in passes, and what they count."""

import collections
import contextlib
import functools
import itertools
import random
import re
from ipaddress import ip_address
from pathlib import Path

from spillway_rig import cables, conversations, ovn, packets, sandbox
from spillway_rig.generator import Generator
from spillway_rig.packets import ACK, SYN, TCP
from spillway_rig.switch import NULL_PORT

from . import nat, next_hops
from .common import BLOAT, NO_SHEDDING, bridge, each_mode, skip
from .conversations import CLIENT, FIN, SERVER
from .datagrams import ping, receive, udp
from .edge import anonymous_kb
from .nat import INSIDE, OUTSIDE, PUBLIC
from .peers import (SctpPeers, TcpPeers, UdpPeers, Wire, chat, connect,
                    converse, through, two_zones)
from .trio import dump_table, set_timeouts, table_usage, tracked_by_pmd

MB = 2**20


class Sink:
    """A bridge from a generator to a port "out" that only counts."""

    def __init__(self, box, flows, memory="unlocked"):
        locked = memory == "locked"
        self.switch = switch = bridge(
            box, {"max-idle": 3600000, **NO_SHEDDING}, megabytes=400,
            args=["--enable-dummy", *["--mlockall"] * locked])
        if locked and "mlockall failed" in switch.log():
            skip("memory cannot be locked")
        switch.add_device("br0", "out", NULL_PORT)
        self.generator = Generator(box, [switch.add_cable("br0", "in")])
        self.generator.connect()
        switch.set_flows("br0", flows)

    def play(self, records, **job):
        path = self.switch.dir / "records.pcap"
        path.write_bytes(packets.PCAP_HEADER + records)
        self.generator.load_file(path)
        self.generator.send(count=len(records) // conversations.RECORD,
                            patient=True, **job)
        self.switch.wait_idle()

    def resident(self):
        return anonymous_kb(self.switch) * 1024

    def count(self):
        return table_usage(self.switch)["count"]


def _records(ports, flags, seq=0, ack=0, side=CLIENT, server=1):
    """Returns a segment for each of a client's 'ports', through SNAT."""
    def column(value):
        return [int(value)] * len(ports)

    segment = packets.tcp(0, 0, flags, b"", seq, ack)
    far = column(OUTSIDE[4][server])
    if side == CLIENT:
        return conversations.records(TCP, segment, (column(INSIDE[4][1]), far),
                                     (ports, column(80)))
    return conversations.records(TCP, segment, (far, column(PUBLIC[4])),
                                 (column(80), ports), reply=True)


def _commits(zones):
    return ",".join(f"ct(commit,zone={zone})" for zone in zones)


def many_zones(box):
    """40,000 zones have a connection each.  Their megaflows take more than
    that, so those are made and revalidated first, while the table is full."""
    ports = range(1, 401)
    sink = Sink(box, [
        f"tcp,tp_src={port},actions="
        + _commits(range(100 * port, 100 * port + 100)) for port in ports])
    # A checkpoint has lists of its own, and may or may not come in time.
    sink.switch.configure({"state-checkpoint-ms": 0})
    sink.switch.appctl("dpctl/ct-set-maxconns", "1")
    for _ in range(3):
        sink.play(_records(ports, SYN))
        sink.switch.ofctl("add-flow", "br0", "arp,actions=drop")
        sink.switch.settle()
    assert sink.count() == 1
    sink.switch.appctl("dpctl/ct-set-maxconns", "3000000")

    def usage():
        return sink.resident(), table_usage(sink.switch)["memory_bytes"]

    before = usage()
    sink.play(_records(ports, SYN))
    assert sink.count() == 40000
    assert len(dump_table(sink.switch, "zone=40099")) == 1
    try:
        sandbox.wait_until("the burst's reserve to go", lambda: all(
            new - old < 40000 * 130 + 6 * MB
            for old, new in zip(before, usage())), 10)
    finally:
        print(f"{before=}, now {usage()}")


def memory_returns(box, memory):
    """Floods end by a flush, by flushes of their zones, and by expiry.  A few
    connections from all through each flood outlive the last two."""
    zones, ports = range(1, 9), range(1024, 61024)
    sink = Sink(box, [f"tcp,actions={_commits(zones)}",
                      f"priority=40000,tcp,nw_dst={OUTSIDE[4][2]},"
                      f"actions={_commits([9])}"], memory)
    switch = sink.switch
    set_timeouts(switch, [9], {"tcp_syn_sent": 100000})
    sink.play(_records(ports, SYN | ACK))
    sink.play(_records(ports[:1], SYN | ACK, server=2))
    flood = b"".join(_records(ports[i:i + 20000], SYN)
                     + _records(ports[i:i + 1], SYN, server=2)
                     for i in range(0, len(ports), 20000))
    switch.settle()
    empty = sink.resident()

    def flush_zones():
        for zone in zones:
            switch.appctl("dpctl/flush-conntrack", f"zone={zone}")

    for end, left in ((lambda: switch.appctl("dpctl/flush-conntrack"), 0),
                      (flush_zones, 3),
                      (lambda: switch.appctl("time/warp", "40000"), 3)):
        sink.play(flood)
        assert sink.count() == len(ports) * len(zones) + 3
        full = sink.resident()
        assert full > empty + 30 * MB, (empty, full)
        end()
        try:
            sandbox.wait_until("the memory to return", lambda: (
                sink.count() == left
                and sink.resident() < empty + (full - empty) / 4), 20)
        finally:
            print(f"{empty=}, {full=}, now {sink.resident()}, "
                  f"{table_usage(switch)}")


def _pmd_faults(switch):
    stats = [path.read_text() for path
             in Path(f"/proc/{switch.process.pid}/task").glob("*/stat")]
    stat, = (text for text in stats if "(pmd-c" in text)
    fields = stat.rpartition(")")[2].split()
    return int(fields[7]) + int(fields[9])


def _short_connections(ports, server):
    """Returns whole connections, which go step by step in groups."""
    steps = ((SYN, 0, 0, CLIENT), (SYN | ACK, 0, 1, SERVER),
             (ACK, 1, 1, CLIENT), (FIN | ACK, 1, 1, CLIENT),
             (FIN | ACK, 1, 2, SERVER), (ACK, 2, 2, CLIENT))
    return b"".join(_records(ports[i:i + 250], *step, server)
                    for i in range(0, len(ports), 250) for step in steps)


def _let_subtables_be_sorted(switch):
    """Stock allocates memory to rank a PMD's subtables by the last second's
    hits: once for the upcalls', and once for none.  A PMD looks at the time
    for that in one iteration of 1,024."""
    def iterations():
        return int(re.search(r"Iterations: +(\d+)",
                             switch.appctl("dpif-netdev/pmd-perf-show"))[1])

    for _ in range(2):
        switch.appctl("time/warp", "2000")
        enough = iterations() + 3000
        sandbox.wait_until("the PMD", lambda: iterations() > enough)


def no_page_faults(box, memory):
    """5,000 connections a second open and close, and some expire.  The table
    starts empty, but the megaflows and the ports' buffers have been used."""
    sink = Sink(box, two_zones("out", "out", f"dl_src={ovn.next_hop_mac(0)}",
                               "in_port=in"), memory)
    switch = sink.switch
    sink.play(_short_connections(range(1024, 1274), 1) * 100)
    switch.appctl("dpctl/flush-conntrack")
    sink.play(_short_connections(range(1024, 1274), 1))
    switch.settle()
    _let_subtables_be_sorted(switch)

    def counts():
        return collections.Counter(
            faults=_pmd_faults(switch), out=switch.port_stats()["out"]["tx"],
            stalls=table_usage(switch)["stalls"])

    before, ports = counts(), range(2000, 8000)
    for server in (2, 3, 4):
        if server == 4:
            switch.appctl("time/warp", "60000")
        sink.play(_short_connections(ports, server), rate=30000)
    added = counts() - before

    # The fast path compiles one more node when timing first brings a packet
    # to it, and its action may start a page.  The entries fill hundreds.
    assert added.pop("faults", 0) <= BLOAT, counts() - before
    assert added == {"out": 18 * len(ports)}, added
    sandbox.wait_until("expiry", lambda: sink.count() == 2 * len(ports))


def counters(box):
    """Each zone counts each direction's packets, and their IP lengths."""
    rng = random.Random(1)
    wire = Wire(box, two_zones("far", "near"))
    expected = collections.Counter()

    def send(side, sent):
        frames = [each.frames()[0] for each in sent]
        for each, frame in zip(sent, frames):
            far = each.src if side == SERVER else each.dst
            expected[far, side, "packets"] += 1
            expected[far, side, "bytes"] += len(frame) - 14
        output = wire.forward(side, [frame.ljust(60, b"\0")
                                     for frame in frames])
        assert len(output) == len(sent)
        return receive(output)

    def train(make):
        return [make(rng.randbytes(rng.choice((1, 2, 18, 100, 400))))
                for _ in range(rng.choice((1, 2, 5, 18)))]

    def pings(side, version, payload):
        ends = ((INSIDE[version][1], OUTSIDE[version][99]) if side == CLIENT
                else (OUTSIDE[version][99], PUBLIC[version]))
        return ping(*ends, 7, side == SERVER, payload)

    for mode in each_mode(wire.switch):
        expected.clear()
        wire.switch.clear_stats()
        group = [connect(send, kind(INSIDE[v][1], OUTSIDE[v][i], 5000, 80))
                 for i, (v, kind) in enumerate(itertools.product(
                     (4, 6), (TcpPeers, TcpPeers, UdpPeers, SctpPeers)), 1)]
        for turn, side in enumerate((CLIENT, SERVER) * 8):
            if turn == 10:
                wire.switch.appctl("revalidator/purge")
            send(side, [sent for make in (
                *(functools.partial(each.data, side) for each in group),
                *(functools.partial(pings, side, v) for v in (4, 6)))
                for sent in train(make)])
        converse(send, group[::4], lambda each: each.closing())

        for zone in (1, 2):
            actual = collections.Counter()
            for line in dump_table(wire.switch, "-s", f"zone={zone}"):
                far = ip_address(re.search("dst=([^,]+)", line)[1])
                for side, pair in enumerate(re.findall(
                        r"packets=(\d+),bytes=(\d+)", line)):
                    for unit, n in zip(("packets", "bytes"), pair):
                        actual[far, side, unit] += int(n)
            assert actual == expected, (zone, actual - expected,
                                        expected - actual)
        assert mode != "on" or sum(tracked_by_pmd(wire.switch, "shortcuts"))


def _life(peers):
    """Yields a connection of 12 packets."""
    yield from peers.opening()
    yield from chat(peers, 3)
    yield from peers.closing()


def _make_workload(site):
    """Puts the inside on a port that ACLs apply to."""
    site.switch.vsctl(*"""
        add-port br-in patch-vm -- add-port br-int vif
        -- set Interface patch-vm type=patch options:peer=vif
        -- set Interface vif type=patch options:peer=patch-vm
           external_ids:iface-id=vm""".split())
    site.ovn.nbctl(*"""
        lsp-del ln-in -- lsp-add ls-in vm -- lsp-set-addresses vm unknown
        """.split())
    site.ovn.sync()
    site.switch.appctl("fdb/add", "br-in", "patch-vm", "0", packets.ROUTER_MAC)


def short_connections(box):
    """Whole connections stay in the fast path through OVN's SNAT, labelled or
    not.  An ACL that names no port also commits the replies in the zone of the
    router's port, which never sees a request."""
    site = nat.Site(box)
    switch, ports = site.switch, itertools.count(32768)

    def needs_no_upcall(version):
        group = [TcpPeers(INSIDE[version][1], OUTSIDE[version][1], next(ports),
                          80) for _ in range(100)]
        for each in group:
            each.tuples[SERVER] = each.tuples[SERVER]._replace(
                dst=PUBLIC[version])
        switch.clear_stats()
        converse(functools.partial(through, site), group, _life)
        return not switch.pmd_stats()["miss with success upcall"]

    for acl in (None, 'inport=="vm"&&ip', "ip"):
        if acl:
            if acl != "ip":
                _make_workload(site)
            site.ovn.nbctl("--label=7", "acl-add", "ls-in", "from-lport",
                           "100", acl, "allow-related")
            site.ovn.sync()
        for version in (4, 6):
            assert any(needs_no_upcall(version) for _ in range(6))
            handoffs, shortcuts = (sum(tracked_by_pmd(switch, name))
                                   for name in ("handoffs", "shortcuts"))
            print(f"IPv{version}, {acl=}: {handoffs=}, {shortcuts=}")
            assert not handoffs and shortcuts > 600, (handoffs, shortcuts)
        assert bool(acl) == any("labels=" in line
                                for line in dump_table(switch))


def _three_hops(box):
    """Returns a gateway with SNAT and three next hops, and frames for it."""
    rig = next_hops.gateway(box, 3, {})
    rig.add_routes(next_hops.NETWORKS, range(3))
    for version in (4, 6):
        rig.ovn.nbctl("lr-nat-add", "gw", "snat", str(PUBLIC[version]),
                      str(INSIDE[version]))
    rig.finish()
    rig.ovn.pause()
    return rig, [udp(INSIDE[v][i], OUTSIDE[v][i], 5000 + i, 4500).frames()[0]
                 for v in (4, 6) for i in range(1, 151)]


def _shortcuts(rig, frames):
    """Returns how many of 'frames' take one."""
    rig.switch.clear_stats()
    assert len(rig.placement(frames)) == len(frames)
    return sum(tracked_by_pmd(rig.switch, "shortcuts"))


def _make_shortcuts(rig, frames):
    counts = [_shortcuts(rig, frames) for _ in range(5)]
    assert counts[-1] == len(frames), counts


def _assert_shortcuts(rig, frames):
    count = _shortcuts(rig, frames)
    assert count == len(frames), (count, len(frames))


def megaflow_goes(box):
    """The connections that did not use it keep their shortcuts."""
    rig, frames = _three_hops(box)
    switch, hosts = rig.switch, [f"99.0.0.{i}" for i in (1, 2, 3)]
    for host in hosts:
        switch.ofctl("add-flow", "br-in", f"ip,nw_dst={host},actions=drop")
    switch.settle()
    rig.generator.play([udp(INSIDE[4][1], host, 1, 2).frames()[0]
                        for host in hosts] * 100)
    _make_shortcuts(rig, frames)

    def ufids(host):
        return [line.split(",")[0] for line in switch.appctl(
            "dpctl/dump-flows", "-m").splitlines() if f"dst={host}," in line]

    for host in hosts:
        ufid, = ufids(host)
        with contextlib.suppress(sandbox.Error):    # Other threads lack it.
            switch.appctl("dpctl/del-flow", ufid)
        switch.settle()
        assert not ufids(host)
        _assert_shortcuts(rig, frames)


def link_flaps(box):
    """The connections on the other links keep their shortcuts."""
    rig, frames = _three_hops(box)
    _make_shortcuts(rig, frames)
    before = rig.placement(frames)
    others = [frame for frame in frames
              if before[cables.flow_of(frame)] != "up1"]
    assert len(frames) / 2 < len(others) < len(frames)
    for state in ("down", "up") * 2:
        print(state)
        next_hops.set_link(rig, "up1", state)
        _assert_shortcuts(rig, others)
        rig.wait_link("up1", state)
        rig.switch.settle()
        _assert_shortcuts(rig, others)

        # No shortcut outlives its own link.
        after = rig.placement(frames)
        next_hops.assert_only_moved(before, after, *["up1"] * (state != "up"))
