# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The connection table, and conntrack in the fast path."""

import itertools
import random
import re
import struct
import time
from ipaddress import ip_address

from spillway import ovn, packets, sandbox
from spillway.generator import Generator
from spillway.packets import TCP, UDP
from spillway.switch import NULL_PORT

from . import pipelines
from .common import (ON, VERIFY, Rig, assert_same_output, bridge,
                     need_two_cpus, openflow_rig, start_switch, wait_until)
from .conversations import CLIENT, SERVER, Tcp, Tuple, Udp, interleave
from .pipelines import INPUTS, OUTPUTS, PIPELINES

# No connection expires by accident, and a timeout tells which state set it.
LONG_TIMEOUTS = {name: 2000 * i for i, name in enumerate((
    "tcp_syn_sent", "tcp_syn_recv", "tcp_established", "tcp_fin_wait",
    "tcp_time_wait", "tcp_close", "udp_first", "udp_single", "udp_multiple"),
    1)}


def _tracked(switch, counter="tracked"):
    """Returns how many ct actions each PMD's fast path did itself."""
    return [pmd[counter] for pmd in switch.show("ecmp")["pmds"]
            if pmd["core"] is not None]


def _usage(switch):
    return switch.show("stats")["connections"]


def _dump(switch, *args):
    return switch.appctl("dpctl/dump-conntrack", *args).splitlines()


def _table(switch):
    """Returns each connection's description, and the seconds it has left."""
    lines = _dump(switch, "-m", "-s")
    table = {re.sub(r",timeout=\d+", "", line):
             int(re.search(r",timeout=(\d+)", line)[1]) for line in lines}
    assert len(table) == len(lines)
    return table


def _clients(table, zone):
    return {re.search(r"orig=\(src=([^,]+)", line)[1] for line in table
            if f",zone={zone}," in line + ","}


def _assert_same_table(expected, actual, tolerance):
    assert expected.keys() == actual.keys(), (
        sorted(expected.keys() - actual.keys())[:3],
        sorted(actual.keys() - expected.keys())[:3])
    for line, timeout in expected.items():
        assert abs(timeout - actual[line]) <= tolerance, (
            line, timeout, actual[line], tolerance)


def _two_pmds(box):
    need_two_cpus(box)
    return {"pmd-cpu-mask": hex(1 << box.cpu | 1 << box.pmd_cpu),
            "pmd-maxsleep": 1000, "max-idle": 3600000}


def _add_input(switch, name, port, side):
    """Each side has a PMD of its own."""
    cpu = (switch.sandbox.pmd_cpu, switch.sandbox.cpu)[side]
    return switch.add_memif(name, port,
                            f'other_config:pmd-rxq-affinity="0:{cpu}"')


def _set_timeouts(switch, zones, timeouts):
    switch.vsctl(
        "--", "--id=@dp", "create", "Datapath", "datapath_version=0",
        "--", "set", "Open_vSwitch", ".", "datapaths:netdev=@dp")
    # Stock 3.5.0 ignores a zone's policy until it changes.
    switch.vsctl(*(word for zone in zones for word in (
        "--", "add-zone-tp", "netdev", f"zone={zone}", "udp_first=1")))
    switch.vsctl(*(word for row in switch.vsctl(
        "--bare", "--columns=_uuid", "list", "CT_Timeout_Policy").split()
        for word in ("--", "set", "CT_Timeout_Policy", row, *(
            f"timeouts:{name}={value}" for name, value in timeouts.items()))))


def _install_pipelines(switch, timeouts, flows=None):
    _set_timeouts(switch, pipelines.ZONES, timeouts)
    switch.ofctl("add-group", "br0", pipelines.GROUP)
    switch.ofctl("add-meter", "br0", pipelines.METER)
    switch.set_flows("br0", flows or pipelines.flows())


class Trio:
    """The distribution's daemon, ours, and ours in verify mode, in step."""

    def __init__(self, box, timeouts=LONG_TIMEOUTS, flows=None):
        self.rigs = []
        for binary, config in (("stock", {}), ("ovs-vswitchd", ON),
                               ("ovs-vswitchd", VERIFY)):
            switch = bridge(box, {**_two_pmds(box), **config},
                            binary=sandbox.program(binary))
            devices = [_add_input(switch, "br0", port, side)
                       for side, port in enumerate(INPUTS)]
            recorders = {port: switch.add_recorder("br0", port)
                         for port in OUTPUTS}
            _install_pipelines(switch, timeouts, flows)
            rig = Rig(switch, Generator(box, devices, queues=3).connect(),
                      recorders, ["br0"])
            rig.counted_ports = [*INPUTS, *OUTPUTS]
            self.rigs.append(rig)
        self.switches = [rig.switch for rig in self.rigs]
        self.ours = self.switches[1:]
        self.n_sent = [0, 0]
        self.n_output = dict.fromkeys(OUTPUTS, 0)
        self._skew = 0      # The longest that the three took over one step.

    @staticmethod
    def _collect(rig, count):
        output = {port: [] for port in OUTPUTS}

        def done():
            rig.switch.check_alive()
            for port, recorder in rig.recorders.items():
                output[port] += recorder.read()
            return sum(map(len, output.values())) >= count
        wait_until(f"{count} frames", done)
        return output

    def outputs(self, side, frames, collect):
        start = time.monotonic()
        for rig in self.rigs:
            rig.generator.play(frames, port=side)
        outputs = [collect(rig) for rig in self.rigs]
        self._skew = max(self._skew, time.monotonic() - start)
        self.n_sent[side] += len(frames)
        return outputs

    def send(self, side, frames):
        """Returns the output, which must be the same from each."""
        if not frames:
            return {port: [] for port in OUTPUTS}
        expected, *others = self.outputs(
            side, frames, lambda rig: self._collect(rig, len(frames)))
        for mode, output in zip(("on", "verify"), others):
            if output != expected:
                print(f"comparing mode {mode}, from the {INPUTS[side]}")
                assert_same_output(expected, output)
        for port in OUTPUTS:
            self.n_output[port] += len(expected[port])
        return expected

    def talk(self, rng, conversations, sides=(CLIENT, SERVER)):
        """Gives each side of each conversation a turn."""
        return [self.send(side, interleave(
            rng, [each.turn(side) for each in conversations]))
            for side in sides]

    def appctl(self, *command):
        expected, *others = (switch.appctl(*command)
                             for switch in self.switches)
        assert others == [expected] * 2, (expected, others)
        return expected

    def check_table(self):
        start = time.monotonic()
        expected, *others = map(_table, self.switches)
        for table in others:
            _assert_same_table(expected, table,
                               2 + self._skew + time.monotonic() - start)
        return expected

    def check_counters(self):
        expected, *others = (rig.counters() for rig in self.rigs)
        for counts in others:
            assert counts == expected, (counts - expected, expected - counts)
        for switch in self.ours:
            assert not switch.pmd_stats().get("ecmp fastpath differences")

    def assert_tracked(self, at_least):
        for switch in self.ours:
            tracked = _tracked(switch)
            print(f"sent {self.n_sent}, tracked {tracked}")
            assert len(tracked) == 2 and min(tracked) >= at_least, tracked


def _flush_tuple(trio, zone, conversation):
    ends = conversation.tuples[CLIENT]
    nw = "nw" if conversation.version == 4 else "ipv6"
    trio.appctl("dpctl/flush-conntrack", f"zone={zone}",
                f"ct_{nw}_src={ends.src},ct_{nw}_dst={ends.dst},"
                f"ct_nw_proto={conversation.protocol},"
                f"ct_tp_src={ends.sport},ct_tp_dst={ends.dport}")
    conversation.forget()


def _random_conversation(rng, pipeline, number):
    protocol, options = rng.choice((
        (TCP, {}), (TCP, {}), (TCP, {}), (TCP, {"midstream": True}),
        (UDP, {}), (UDP, {}), (UDP, {"answered": False})))
    return pipeline.conversation(rng, number, rng.choice((4, 6)), protocol,
                                 **options)


def differential(box, seed, rounds=36):
    """All pipelines at once, amid flushes and changes of rules."""
    rng = random.Random(int(seed))
    trio = Trio(box)
    numbers = itertools.count(1)
    live = {name: [] for name in PIPELINES}
    checked = True

    for step in range(int(rounds)):
        for name, pipeline in PIPELINES.items():
            live[name] = [each for each in live[name] if not each.over]
            live[name] += [_random_conversation(rng, pipeline, next(numbers))
                           for _ in range(min(14 - len(live[name]), 5))]
        everyone = [each for group in live.values() for each in group]
        for each in everyone:
            each.checked = checked
        for each in rng.sample(live["marks"], 3):
            each.tos = rng.choice(pipelines.TOS)

        print(f"round {step}")
        trio.talk(rng, everyone)
        table = trio.check_table()

        name = rng.choice(list(PIPELINES))
        zones = PIPELINES[name].zones
        if step % 3 == 2:
            present = _clients(table, zones[0])
            for each in live[name][::4]:
                if str(each.tuples[CLIENT].src) in present:
                    _flush_tuple(trio, zones[0], each)
            trio.send(SERVER, [*(each.ordinary(SERVER)
                                 for each in live[name][::4]
                                 if name != "force"),
                               rng.choice(live["force"]).take_over()])
        if step % 6 == 4:
            trio.appctl("dpctl/flush-conntrack", f"zone={rng.choice(zones)}")
            for each in live[name]:
                each.forget()
            trio.send(SERVER, [each.ordinary(SERVER) for each in live[name]])
        if step % 12 == 7:
            trio.check_counters()
            for switch in trio.switches:
                switch.set_flows("br0", pipelines.flows((step // 12 + 1) % 4))
        if step % 36 in (24, 28):
            checked = not checked
            trio.appctl(f"dpctl/ct-{'en' if checked else 'dis'}able-"
                        "tcp-seq-chk")

    trio.check_table()
    trio.check_counters()
    assert min(trio.n_output.values()) > 300, trio.n_output
    trio.assert_tracked(min(trio.n_sent) // 2)
    for switch in trio.ours:
        shortcuts = _tracked(switch, "shortcuts")
        assert min(shortcuts) > min(trio.n_sent) / 10, shortcuts


def _open(trio, rng, conversations):
    """Takes new conversations as far as data in both directions."""
    for each in conversations:
        each.silence = 0
    for _ in range(3):
        trio.talk(rng, conversations)


def _assorted(rng, name, numbers, count=1, **options):
    return [PIPELINES[name].conversation(rng, next(numbers), version, protocol,
                                         dport=80, **options)
            for _ in range(count)
            for version in (4, 6) for protocol in (TCP, UDP)]


def _ordinary(conversations, side, count=1):
    return [each.ordinary(side) for each in conversations
            for _ in range(count)]


def expiry(box):
    """Traffic from either side keeps a connection alive, but invalid packets
    do not.  Nothing passes on one that has expired, swept or not."""
    timeout = 6
    # The firewall denies some even ports.
    rng, numbers = random.Random(1), itertools.count(1, 2)
    trio = Trio(box, dict.fromkeys(LONG_TIMEOUTS, timeout))

    def group(*names):
        return [each for name in names
                for each in _assorted(rng, name, numbers)]

    talking = [group("firewall", "snat", "balancer") for _ in INPUTS]
    # Stock 3.1.0 has another verdict for replies to an expired NAT address.
    idle, garbled, translated = map(group, ("firewall", "marks", "snat"))
    unanswered = [PIPELINES["snat"].conversation(
        rng, next(numbers), version, UDP, dport=80, answered=False)
        for version in (4, 6)]
    everyone = [*talking[CLIENT], *talking[SERVER], *idle, *garbled,
                *translated, *unanswered]
    _open(trio, rng, everyone)

    deadline = time.monotonic() + timeout + 1
    while time.monotonic() < deadline:
        for side, frames in (
                (CLIENT, _ordinary(talking[CLIENT] + unanswered, CLIENT)),
                (SERVER, _ordinary(talking[SERVER], SERVER))):
            assert not trio.send(side, frames)["denied"]
        trio.send(CLIENT, [each.damaged(CLIENT) for each in garbled])
        time.sleep(0.2)

    table = trio.check_table()
    assert _clients(table, 1) | _clients(table, 2) | _clients(table, 4) == {
        str(each.tuples[CLIENT].src)
        for each in talking[CLIENT] + talking[SERVER] + unanswered}, table
    assert not _clients(table, 10)
    output = trio.send(SERVER, _ordinary(idle + garbled, SERVER, 3))
    assert len(output["denied"]) == 3 * len(idle + garbled)
    output = trio.send(SERVER, _ordinary(talking[CLIENT] + unanswered, SERVER))
    assert len(output["near"]) == len(talking[CLIENT] + unanswered)
    trio.send(CLIENT, _ordinary(idle + garbled, CLIENT))
    assert len(trio.check_table()) == len(table) + len(idle + garbled)
    trio.check_counters()
    trio.assert_tracked(2 * len(talking[SERVER]))


def limits(box):
    """A full zone or table refuses new connections, and keeps its old ones."""
    rng, numbers = random.Random(1), itertools.count(1)
    trio = Trio(box)

    def refused(zone, table):
        for switch in trio.ours:
            assert _usage(switch)["refused"] == {
                "zone full": zone, "table full": table, "nat exhausted": 0}

    def knock(conversations, admitted):
        trio.send(CLIENT, _ordinary(conversations, CLIENT))
        output = trio.send(SERVER, _ordinary(conversations, SERVER))
        assert len(output["near" if admitted else "denied"]) == len(
            conversations)
        trio.appctl("dpctl/ct-get-limits", "zone=1,2")
        trio.check_table()

    def newcomers(name, count):
        return [PIPELINES[name].conversation(rng, next(numbers), 4, UDP,
                                             dport=80) for _ in range(count)]

    trio.appctl("dpctl/ct-set-limits", "zone=1,limit=20")
    old = _assorted(rng, "firewall", numbers, 5)
    late = newcomers("firewall", 7)
    _open(trio, rng, old)
    refused(0, 0)
    knock(late, False)
    refused(7, 0)
    knock(newcomers("snat", 10), True)
    _flush_tuple(trio, 1, old.pop())
    knock([late.pop()], True)
    knock(late, False)
    refused(13, 0)

    trio.appctl("dpctl/ct-del-limits", "zone=1")
    trio.appctl("dpctl/ct-set-maxconns", "33")
    knock(late[:3], True)
    knock(late[3:], False)
    refused(13, 3)
    assert trio.appctl("dpctl/ct-get-nconns").split() == ["33"]
    for switch in trio.ours:
        usage = _usage(switch)
        assert usage["count"] == usage["limit"] == 33, usage

    for side, port in ((CLIENT, "far"), (SERVER, "near")):
        output = trio.send(side, _ordinary(old, side, 10))
        assert len(output[port] + output["denied"]) == 10 * len(old)
    trio.appctl("dpctl/flush-conntrack", "zone=2")
    knock(late[3:], True)
    refused(13, 3)
    trio.check_counters()
    trio.assert_tracked(5 * len(old))


def _simple_flows(forward):
    """Returns one zone's pipeline for IPv4 and IPv6."""
    return [
        *forward,
        *(f"in_port=server,{ip},actions=ct(zone=2,nat,table=1)"
          for ip in ("ip", "ipv6")),
        "table=1,priority=3,ct_state=+trk+inv,actions=output:invalid",
        "table=1,priority=2,in_port=client,actions=output:far",
        "table=1,priority=2,in_port=server,ct_state=+trk+est,"
        "actions=output:near",
        "table=1,priority=1,actions=output:denied"]


def ftp(box):
    """An active transfer through SNAT, amid other traffic."""
    rng, numbers = random.Random(1), itertools.count(1)
    public = pipelines.PUBLIC[4]
    commit = f"commit,zone=2,nat(src={public}),table=1"
    trio = Trio(box, flows=_simple_flows([
        f"priority=2,in_port=client,tcp,tp_dst=21,"
        f"actions=ct({commit},alg=ftp)",
        f"priority=1,in_port=client,ip,actions=ct({commit})",
        "table=1,priority=4,in_port=server,ip,ct_state=+trk+new+rel,"
        "actions=ct(commit,zone=2,nat),output:far2",
        "table=1,priority=4,ct_state=+trk+est+rel,actions=output:far2"]))
    # The command keeps its length: the addresses are equally long.
    client, server = ip_address("10.1.0.1"), ip_address("20.0.0.1")
    control = Tcp(rng, Tuple(client, server, 3000, 21),
                  Tuple(public, server, 3000, 21), [{}, {}], twice=True)
    others = [PIPELINES["snat"].conversation(rng, 1 + next(numbers), 4, UDP,
                                             dport=80) for _ in range(20)]
    _open(trio, rng, others)
    while not any(trio.talk(rng, [control])[SERVER].values()):
        pass

    command = b"PORT %s,19,136\r\n"
    output = trio.send(CLIENT, [control.say(CLIENT, command % b"10,1,0,1")])
    assert command % b"30,0,0,1" in output["far"][0]

    # This connection's client is the FTP server.
    data = Tcp(rng, Tuple(server, public, 20, 5000),
               Tuple(server, client, 20, 5000), [{}, {}])
    related = [[], []]
    for _ in range(4):
        for side in (SERVER, CLIENT):
            related[side] += trio.send(side, interleave(rng, [
                data.turn(1 - side),
                *(each.turn(side) for each in others)]))["far2"]
    assert len(related[SERVER]) >= 3 and len(related[CLIENT]) >= 3
    assert {frame[30:34] for frame in related[SERVER]} == {client.packed}
    assert {frame[26:30] for frame in related[CLIENT]} == {public.packed}
    table = trio.check_table()
    assert sum("helper=ftp" in line for line in table) == 1
    assert sum("parent=" in line for line in table) == 1
    trio.check_counters()
    trio.assert_tracked(100)


def _fragments(conversation, side, ident):
    """Returns a datagram of the conversation's in three pieces."""
    ends, size = conversation.tuples[side], 1280
    l4 = conversation.datagram(side, conversation.rng.randbytes(3000))
    frames = []
    for offset in range(0, len(l4), size):
        piece, more = l4[offset:offset + size], offset + size < len(l4)
        frames.append(
            packets.ip(ends.src, ends.dst, UDP, piece, ident=ident,
                       fragment=more << 13 | offset // 8)
            if conversation.version == 4 else
            packets.ip(ends.src, ends.dst, 44, struct.pack(
                "!BxHI", UDP, offset | more, ident) + piece))
    return frames


def fragments(box):
    """Fragments pass amid whole datagrams.  Those that conntrack is left
    holding do not keep the others off the fast path."""
    rng, numbers = random.Random(1), itertools.count(1)
    trio = Trio(box, flows=_simple_flows([
        f"in_port=client,{ip},actions=ct(commit,zone=2,nat(src={public}),"
        "table=1)" for ip, public in (("ip", pipelines.PUBLIC[4]),
                                      ("ipv6", pipelines.PUBLIC[6]))]))
    idents = itertools.count(1)

    for version in (4, 6):
        group = [PIPELINES["snat"].conversation(rng, next(numbers), version,
                                                UDP, dport=80)
                 for _ in range(32)]
        _open(trio, rng, group)
        for side, port in ((CLIENT, "far"), (SERVER, "near")) * 2:
            frames = interleave(rng, [
                *(_fragments(each, side, next(idents)) for each in group[:8]),
                *(_ordinary([each], side, 8) for each in group)])
            expected, *others = (output[port] for output in trio.outputs(
                side, frames, Rig.output))
            assert len(expected) == len(frames)
            for output in others:
                assert sorted(output) == sorted(expected), len(output)
                assert_same_output(*({port: [frame for frame in each
                                             if not _is_fragment(frame)]}
                                     for each in (expected, output)))
    trio.check_table()
    trio.appctl("dpctl/ipf-get-status")

    # The last batch completes more than it can carry.
    datagrams = [_fragments(each, CLIENT, next(idents)) for each in group]
    for pieces in zip(*datagrams):
        trio.outputs(CLIENT, pieces, Rig.output)
    for switch in trio.ours:
        assert "num frag: 0" not in switch.appctl("dpctl/ipf-get-status")
        switch.clear_stats()

    # From 3.5 on, the rest leave with the batches that have room.
    for _ in range(3):
        expected, *others = (sorted(output["far"]) for output in trio.outputs(
            CLIENT, _ordinary(group[:1], CLIENT), Rig.output))
        assert others == [expected] * 2
    for side in (CLIENT, SERVER):
        trio.outputs(side, _ordinary(group, side), Rig.output)
    trio.assert_tracked(len(group))


def _is_fragment(frame):
    return (frame[12:14] == b"\x08\x00" and any(frame[20:22])
            or frame[12:14] == b"\x86\xdd" and frame[20] == 44)


def _datagram(ends, **options):
    return packets.ip(ends.src, ends.dst, UDP,
                      packets.udp(ends.sport, ends.dport), **options)


def large_table(box):
    """Two zones have the same 30,000 tuples, and one of them translates."""
    count, public = 30000, pipelines.PUBLIC[4]
    rig = openflow_rig(box, "ab", ON)
    switch = rig.switch
    _set_timeouts(switch, (1, 2), LONG_TIMEOUTS)
    switch.set_flows("br0", [
        "ip,nw_dst=20.0.0.0/8,actions=ct(commit,zone=1),"
        f"ct(commit,zone=2,nat(src={public}))",
        "ip,nw_dst=10.0.0.0/8,actions=ct(zone=1,table=1)",
        f"ip,nw_dst={public},actions=ct(zone=2,nat,table=1)",
        "table=1,priority=2,ct_state=+trk+est+rpl,actions=output:a",
        "table=1,priority=1,actions=output:b"])
    tuples = [Tuple(pipelines.CLIENTS[4] + i, pipelines.SERVERS[4] + i % 7,
                    1024 + i, 80) for i in range(count)]
    requests = [_datagram(ends) for ends in tuples]
    delivered = [_datagram(ends.reverse()) for ends in tuples]
    replies = {1: delivered, 2: [_datagram(ends._replace(src=public).reverse())
                                 for ends in tuples]}
    lines = {zone: [
        f"udp,orig=(src={src},dst={dst},sport={sport},dport=80),reply=(src="
        f"{dst},dst={public if zone == 2 else src},sport=80,dport={sport}),"
        f"zone={zone}" for src, dst, sport, _ in tuples] for zone in (1, 2)}

    def check(zones):
        assert sorted(_dump(switch)) == sorted(
            line for zone in zones for line in lines[zone])
        assert _usage(switch)["count"] == count * len(zones)
        for zone in (1, 2):
            rig.generator.play(replies[zone])
            assert rig.output() == (
                {"a": delivered, "b": []} if zone in zones
                else {"a": [], "b": replies[zone]})

    empty = _usage(switch)["memory_bytes"]
    rig.generator.play(requests)
    switch.wait_idle()
    assert _usage(switch)["memory_bytes"] > empty + 2 * count * 64
    check((1, 2))
    assert sorted(_dump(switch, "zone=2")) == sorted(lines[2])

    switch.appctl("dpctl/flush-conntrack", "zone=1")
    check((2,))
    assert sum(_tracked(switch)) > count * 0.9

    switch.configure({"ecmp-fastpath": "off"})
    rig.generator.play(requests)
    switch.wait_idle()
    switch.appctl("dpctl/flush-conntrack", "zone=2")
    check((1,))


def nat_range(box):
    """Every port of a range is used, once, and is free again after a flush."""
    rig = openflow_rig(box, "a")
    switch, public = rig.switch, pipelines.PUBLIC[4]
    _set_timeouts(switch, (1,), LONG_TIMEOUTS)
    switch.set_flows("br0", [
        f"ip,actions=ct(commit,zone=1,nat(src={public}:2000-2099),table=1)",
        "table=1,ct_state=+trk+snat,actions=output:a"])
    frames = [_datagram(Tuple(pipelines.CLIENTS[4] + i, pipelines.SERVERS[4],
                              5000, 80)) for i in range(150)]

    def translate():
        rig.generator.play(frames)
        output = rig.output()["a"]
        assert {frame[26:30] for frame in output} == {public.packed}
        assert sorted(int.from_bytes(frame[34:36], "big")
                      for frame in output) == list(range(2000, 2100))
        return output

    for i, mode in enumerate(("off", "on", "verify"), 1):
        switch.configure({"ecmp-fastpath": mode})
        switch.appctl("dpctl/flush-conntrack")
        assert translate() == translate() == translate()
        usage = _usage(switch)
        assert usage["count"] == 100 and usage["refused"] == {
            "nat exhausted": 150 * i, "table full": 0, "zone full": 0}, usage
    assert sum(_tracked(switch)) > 0


def stress(box, mode, rounds=60):
    """Both directions of the same connections run at once on two PMDs, while
    the main thread flushes and dumps.  This is for sanitizers."""
    rng, numbers = random.Random(1), itertools.count(1)
    switch = bridge(box, {**_two_pmds(box), "ecmp-fastpath": mode})
    devices = [_add_input(switch, "br0", port, side)
               for side, port in enumerate(INPUTS)]
    for port in OUTPUTS:
        switch.add_device("br0", port, NULL_PORT)
    _install_pipelines(switch, LONG_TIMEOUTS)

    # The zone of "one port" is never flushed.  That of "snat" has to grow.
    conversations = [each for name in PIPELINES for each in _assorted(
        rng, name, numbers, 5)]
    crowd = [PIPELINES["snat"].conversation(rng, next(numbers), 4, UDP,
                                            dport=80) for _ in range(3000)]
    frames = [_ordinary(crowd, side) for side in (CLIENT, SERVER)]
    for _, side in itertools.product(range(12), (CLIENT, SERVER)):
        frames[side] += interleave(rng, [each.turn(side)
                                         for each in conversations])
    generators = [Generator(box, [device], queues=3).connect()
                  for device in devices]
    generators[CLIENT].play(frames[CLIENT])
    switch.wait_idle()
    steady = _clients(_dump(switch), 3)
    assert len(steady) == 20
    for generator, its_frames in zip(generators, frames):
        generator.load(its_frames)
        generator.start(rate=200000)

    def received():
        ports = switch.port_stats()
        return [ports[port]["rx"] for port in INPUTS]

    for _ in range(int(rounds)):
        goals = [n + 2000 for n in received()]
        wait_until("traffic on both PMDs", lambda: all(
            n >= goal for n, goal in zip(received(), goals)))
        assert _clients(_dump(switch, "-m", "-s"), 3) == steady
        switch.appctl("dpctl/flush-conntrack", "zone=%d" % rng.choice(
            [2, 2, *(zone for zone in pipelines.ZONES if zone != 3)]))
        switch.appctl("dpctl/flush-conntrack", "zone=1", "ct_nw_proto=17")

    for generator in generators:
        generator.stop()
    switch.wait_idle()
    ports = switch.port_stats()
    assert sum(ports[port]["tx"] for port in OUTPUTS) == sum(received()), ports
    assert min(_tracked(switch)) > 1000
    assert len(_table(switch)) <= _usage(switch)["count"]
    switch.appctl("dpctl/flush-conntrack")
    assert not _dump(switch) and not _usage(switch)["count"]


VM_MAC, VM_ROUTER_MAC = "02:00:00:00:09:01", "02:00:00:00:01:09"


def _ovn_rig(box):
    """Returns a rig whose generator sends from a workload, and from the two
    uplinks.  The workload is behind a patch port, so that it can have both a
    generator and a recorder."""
    switch = start_switch(box, _two_pmds(box))
    gateway = ovn.Gateway(switch)
    gateway.add_routes(["20.0.0.0/16", "2001:db8:1::/48"])
    switch.add_bridge("br-vm")
    switch.vsctl(*"""
        add-port br-vm to-int -- add-port br-int vif
        -- set Interface to-int type=patch options:peer=vif
        -- set Interface vif type=patch options:peer=to-int
           external_ids:iface-id=vm""".split())
    devices = [_add_input(switch, "br-vm", "from-vm", CLIENT),
               *(_add_input(switch, f"br-{port}", f"from-{port}", SERVER)
                 for port in ovn.UPLINKS)]
    recorders = {port: switch.add_recorder(f"br-{port}", port)
                 for port in ("vm", *ovn.UPLINKS)}
    switch.set_flows("br-vm", ["in_port=from-vm,actions=output:to-int",
                               "in_port=to-int,actions=output:vm"])

    nbctl = gateway.ovn.nbctl
    nbctl(*f"""
        lrp-add gw lrp-vm {VM_ROUTER_MAC} 10.0.9.1/24 fd00:9::1/64
        -- ls-add tenant -- lsp-add tenant to-gw -- lsp-set-type to-gw router
        -- lsp-set-addresses to-gw router
        -- lsp-set-options to-gw router-port=lrp-vm -- lsp-add tenant vm
        -- lr-nat-add gw snat 10.0.1.1 10.0.9.10
        -- lr-nat-add gw snat fd00:1::1 fd00:9::10
        -- lr-nat-add gw dnat_and_snat 10.0.1.100 10.0.9.11
        -- lb-add lb-tcp 30.0.0.1:80 10.0.9.12:8080 tcp -- lr-lb-add gw lb-tcp
        -- lb-add lb-udp 30.0.0.1:80 10.0.9.12:8080 udp -- lr-lb-add gw lb-udp
        -- acl-add tenant from-lport 100 ip allow-related
        -- acl-add tenant to-lport 100 ip4.dst!=10.0.9.10&&ip4 allow-related
        -- acl-add tenant to-lport 100 ip6.dst==2001:db8::/32 allow-related
        -- acl-add tenant to-lport 1 ip drop""".split(),
          "--", "lsp-set-addresses", "vm",
          f"{VM_MAC} 10.0.9.10 10.0.9.11 10.0.9.12 10.0.9.13 fd00:9::10")
    for i in range(2):
        nbctl("--ecmp-symmetric-reply", "lr-route-add", "gw", "40.0.0.0/16",
              ovn.next_hop(i))
    gateway.finish()
    for i, port in enumerate(ovn.UPLINKS, 1):
        switch.appctl("fdb/add", f"br-{port}", f"patch-ln-{port}-to-br-int",
                      "0", f"02:00:00:00:01:{i:02x}")
    rig = Rig(switch, Generator(box, devices, queues=3).connect(), recorders,
              ["br-int"], gateway)
    rig.counted_ports = list(recorders)
    return rig


def _ovn_conversations(rng, first_port):
    """Returns (conversation, the generator's port for each of its sides)."""
    links = [{"src_mac": VM_MAC, "dst_mac": VM_ROUTER_MAC},
             *({"src_mac": ovn.next_hop_mac(i),
                "dst_mac": f"02:00:00:00:01:{i + 1:02x}"} for i in range(2))]
    result = []
    for i, (kind, uplink, case) in enumerate(itertools.product(
            (Tcp, Tcp, Udp), (1, 2), range(6)), 1):
        far, far6, sender = f"20.0.0.{i}", f"2001:db8:1::{i}", f"40.0.0.{i}"
        outward, *addresses, dport = (
            (True, "10.0.9.10", far, "10.0.1.1", far, 80),
            (True, "fd00:9::10", far6, "fd00:1::1", far6, 80),
            (True, "10.0.9.11", far, "10.0.1.100", far, 80),
            (False, far, "10.0.1.100", far, "10.0.9.11", 80),
            (False, far, "30.0.0.1", far, "10.0.9.12", 8080),
            (False, sender, "10.0.9.13", sender, "10.0.9.13", 80))[case]
        addresses = [ip_address(address) for address in addresses]
        ports = (0, uplink) if outward else (uplink, 0)
        result.append((kind(
            rng, Tuple(*addresses[:2], first_port + i, 80),
            Tuple(*addresses[2:], first_port + i, dport),
            [links[port] for port in ports], twice=True, by_flags=True),
            ports))
    return result


def through_ovn(box):
    """SNAT, a floating IP, a load balancer, ACLs and symmetric replies."""
    rng = random.Random(1)
    rig = _ovn_rig(box)
    switch = rig.switch
    conversations = _ovn_conversations(rng, 2000)
    script = []
    for _, side in itertools.product(range(6), (CLIENT, SERVER)):
        turns = [(each.turn(side), ports[side])
                 for each, ports in conversations]
        script.append([interleave(rng, [frames for frames, its_port in turns
                                        if its_port == port])
                       for port in range(3)])
    tables, tracked = [], []

    def play(turn):
        for port, frames in enumerate(turn):
            if frames:
                rig.generator.play(frames, port=port)
        switch.wait_idle()

    def send():
        start = time.monotonic()
        switch.appctl("dpctl/flush-conntrack")
        for turn in script:
            play(turn)
        tables.append((_table(switch), time.monotonic() - start))
        if switch.pmd_stats().get("ecmp fastpath hits"):
            tracked.append(_tracked(switch))

    output, _ = rig.compare(send, (ON, VERIFY))
    for table, seconds in tables:
        _assert_same_table(tables[0][0], table, 2 + max(seconds, tables[0][1]))
    n_sent = sum(len(frames) for turn in script for frames in turn)
    print(f"sent {n_sent}, tracked {tracked}")
    assert sum(map(len, output.values())) > n_sent * 0.8
    assert len(tracked) == 4 and min(map(min, tracked)) > n_sent / 4, tracked

    for each, ports in conversations:
        for side, ends in enumerate(each.tuples):
            pattern = each.tuples[1 - side].reverse()
            pattern = pattern.src.packed + pattern.dst.packed + pattern.ports()
            exits = {port for port, frames in output.items()
                     if any(pattern in frame[22:58] for frame in frames)}
            assert len(exits) == 1, (ends, exits)
            if ends.dst.packed[0] == 40:
                assert exits == {ovn.UPLINKS[ports[CLIENT] - 1]}, ends

    rig.gateway.ovn.resume()
    rig.gateway.ovn.sync()
    replies = []
    for i, config in enumerate(({}, ON, VERIFY), 3):
        switch.replace_config(config)
        replies.append(_deny_open_connections(rig, play, rng, i * 1000))
        assert bool(config) <= (sum(_tracked(switch)) > 0)
    assert replies[1:] == replies[:1] * 2, replies


def _deny_open_connections(rig, play, rng, first_port):
    """Returns the connections whose replies OVN still lets through."""
    conversations = _ovn_conversations(rng, first_port)

    def exchange(frames_of):
        """Returns the clients' ports that get through, for each side."""
        result = []
        for side in (CLIENT, SERVER):
            play([[frame for each, ports in conversations
                   if ports[side] == port for frame in frames_of(each, side)]
                  for port in range(3)])
            result.append({
                struct.unpack_from("!HH", frame,
                                   34 if frame[12] == 8 else 54)[side]
                for frames in rig.output().values() for frame in frames
                if frame[12:14] + frame[23:24] in (b"\x08\0\6", b"\x08\0\x11")
                or frame[12] == 0x86 and frame[20] in (TCP, UDP)})
        return result

    def data(each, side):
        return _ordinary([each], side, 3)

    for _ in range(3):
        exchange(lambda each, side: each.turn(side))
    everyone = {each.tuples[CLIENT].sport for each, _ in conversations}
    assert exchange(data) == [everyone] * 2

    first = first_port + len(everyone) // 2
    denied = {port for port in everyone if port >= first}
    ports = ",".join(map(str, denied))
    match = f"tcp.src=={{{ports}}} || udp.src=={{{ports}}}"
    for direction in ("from-lport", "to-lport"):
        rig.gateway.ovn.nbctl("acl-add", "tenant", direction, "200", match,
                              "drop")
    rig.gateway.ovn.sync()
    rig.switch.clear_stats()
    for _ in range(2):
        requests, replies = exchange(data)
        assert requests == everyone - denied and replies < everyone
    return {port - first_port for port in replies}
