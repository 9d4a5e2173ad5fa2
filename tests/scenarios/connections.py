# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The connection table, and conntrack in the fast path."""

import itertools
import random
import time
from ipaddress import ip_address

from spillway_rig import packets
from spillway_rig.generator import Generator
from spillway_rig.packets import TCP, UDP
from spillway_rig.switch import NULL_PORT

from . import pipelines
from .common import (Rig, assert_losses, assert_same_output, bridge,
                     openflow_rig, wait_until)
from .conversations import CLIENT, SERVER, Tcp, Tuple, interleave
from .datagrams import Datagram
from .pipelines import INPUTS, OUTPUTS, PIPELINES
from .trio import (LONG_TIMEOUTS, Trio, add_input, assert_each_side,
                   clients_of, dump_table, install_pipelines, ordinary_packets,
                   read_table, set_timeouts, table_usage, tracked_by_pmd,
                   two_pmds)


def _flush_tuple(trio, zone, conversation):
    ends = conversation.tuples[CLIENT]
    nw = "nw" if conversation.version == 4 else "ipv6"
    trio.appctl("dpctl/flush-conntrack", f"zone={zone}",
                f"ct_{nw}_src={ends.src},ct_{nw}_dst={ends.dst},"
                f"ct_nw_proto={conversation.protocol},"
                f"ct_tp_src={ends.sport},ct_tp_dst={ends.dport}")
    conversation.forget()


def _random_conversation(rng, pipeline, number):
    # Stock takes a second look at a first segment for a second segment.
    protocol, options = rng.choice((
        (TCP, {}), (TCP, {}), (TCP, {}),
        (TCP, {"midstream": not pipeline.twice}),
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

        # A flush would put the streams of the others in mid-stream.
        name = rng.choice([name for name, pipeline in PIPELINES.items()
                           if not pipeline.twice])
        zones = PIPELINES[name].zones
        # Where a SYN's answer is no SYN, stock takes the scale for 0.
        talking = [each for each in live[name] if not each.awaits_syn_ack]
        if step % 3 == 2:
            present = clients_of(table, zones[0])
            for each in talking[::4]:
                if str(each.tuples[CLIENT].src) in present:
                    _flush_tuple(trio, zones[0], each)
            turned = rng.choice([each for each in live["force"]
                                 if not each.awaits_syn_ack])
            trio.send(SERVER, [*(each.ordinary(SERVER)
                                 for each in talking[::4]
                                 if name != "force"), turned.take_over()])
        if step % 6 == 4:
            trio.appctl("dpctl/flush-conntrack", f"zone={rng.choice(zones)}")
            for each in live[name]:
                each.forget()
            trio.send(SERVER, [each.ordinary(SERVER) for each in talking])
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
    assert min(trio.n_output.values()) > 300 * int(rounds) / 36, trio.n_output
    trio.assert_tracked(min(trio.n_sent) // 2)
    assert trio.n_untranslated
    for switch in trio.ours:
        assert_losses(switch, nat_invalid=trio.n_untranslated)
        assert_each_side(tracked_by_pmd(switch, "shortcuts"),
                         min(trio.n_sent) // 10 + 1)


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
                (CLIENT, ordinary_packets(talking[CLIENT] + unanswered,
                                          CLIENT)),
                (SERVER, ordinary_packets(talking[SERVER], SERVER))):
            assert not trio.send(side, frames)["denied"]
        trio.send(CLIENT, [each.damaged(CLIENT) for each in garbled])
        time.sleep(0.2)

    table = trio.check_table()
    assert set().union(*(clients_of(table, zone) for zone in (1, 2, 4))) == {
        str(each.tuples[CLIENT].src)
        for each in talking[CLIENT] + talking[SERVER] + unanswered}, table
    assert not clients_of(table, 10)
    output = trio.send(SERVER, ordinary_packets(idle + garbled, SERVER, 3))
    assert len(output["denied"]) == 3 * len(idle + garbled)
    output = trio.send(SERVER, ordinary_packets(talking[CLIENT] + unanswered,
                                                SERVER))
    assert len(output["near"]) == len(talking[CLIENT] + unanswered)
    trio.send(CLIENT, ordinary_packets(idle + garbled, CLIENT))
    assert len(trio.check_table()) == len(table) + len(idle + garbled)
    trio.check_counters()
    trio.assert_tracked(2 * len(talking[SERVER]))


def limits(box):
    """A full zone or table refuses new connections, and keeps its old ones."""
    rng, numbers = random.Random(1), itertools.count(1)
    trio = Trio(box)

    def refused(zone, table):
        for switch in trio.ours:
            assert table_usage(switch)["refused"] == {
                "host full": 0, "flushed": 0,
                "zone full": zone, "table full": table, "nat exhausted": 0}

    def knock(conversations, admitted):
        trio.send(CLIENT, ordinary_packets(conversations, CLIENT))
        output = trio.send(SERVER, ordinary_packets(conversations, SERVER))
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
        usage = table_usage(switch)
        assert usage["count"] == usage["limit"] == 33, usage

    for side, port in ((CLIENT, "far"), (SERVER, "near")):
        output = trio.send(side, ordinary_packets(old, side, 10))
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
        "table=1,priority=5,in_port=client,ct_state=+trk+inv-snat-dnat,"
        f"actions=output:{pipelines.UNTRANSLATED}",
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
    ends = conversation.tuples[side]
    l4 = conversation.datagram(side, conversation.rng.randbytes(3000))
    return Datagram(ip_address(ends.src), ip_address(ends.dst), UDP,
                    l4).frames(1400, ident)


def fragments(box):
    """Fragments pass amid whole datagrams, which stay on the fast path."""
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
                *(ordinary_packets([each], side, 8) for each in group)])
            expected, *others = (output[port] for output in trio.outputs(
                side, frames, Rig.output))
            assert len(expected) == len(frames)
            for output in others:
                assert sorted(output) == sorted(expected), len(output)
                assert_same_output(*({port: [frame for frame in each
                                             if not _is_fragment(frame)]}
                                     for each in (expected, output)))
    trio.check_table()
    for version in ("v4", "v6"):
        trio.appctl("dpctl/ipf-set-min-frag", version, "1280")
    trio.appctl("dpctl/ipf-get-status")

    for side in (CLIENT, SERVER):
        trio.outputs(side, ordinary_packets(group, side), Rig.output)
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
    rig = openflow_rig(box, "ab")
    switch = rig.switch
    set_timeouts(switch, (1, 2), LONG_TIMEOUTS)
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
        assert sorted(dump_table(switch)) == sorted(
            line for zone in zones for line in lines[zone])
        assert table_usage(switch)["count"] == count * len(zones)
        for zone in (1, 2):
            rig.generator.play(replies[zone])
            assert_same_output({"a": delivered, "b": []} if zone in zones
                               else {"a": [], "b": replies[zone]},
                               rig.output())

    empty = table_usage(switch)["memory_bytes"]
    rig.generator.play(requests)
    switch.wait_idle()
    wait_until("growth", lambda: table_usage(switch)["memory_bytes"] > max(
        empty, 2 * count * 128))
    check((1, 2))
    assert sorted(dump_table(switch, "zone=2")) == sorted(lines[2])

    switch.appctl("dpctl/flush-conntrack", "zone=1")
    check((2,))
    assert sum(tracked_by_pmd(switch)) > count * 0.9

    switch.configure({"ecmp-fastpath": "off"})
    rig.generator.play(requests)
    switch.wait_idle()
    switch.appctl("dpctl/flush-conntrack", "zone=2")
    check((1,))


def nat_range(box):
    """Every port of a range is used, once, and is free again after a flush."""
    rig = openflow_rig(box, "a")
    switch, public = rig.switch, pipelines.PUBLIC[4]
    set_timeouts(switch, (1,), LONG_TIMEOUTS)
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
        usage = table_usage(switch)
        assert usage["count"] == 100 and usage["refused"] == {
            "host full": 0, "flushed": 0,
            "nat exhausted": 150 * i, "table full": 0, "zone full": 0}, usage
    assert sum(tracked_by_pmd(switch)) > 0


def stress(box, mode, rounds=60):
    """Both directions of the same connections run at once on two PMDs, while
    the main thread flushes and dumps.  This is for sanitizers."""
    rng, numbers = random.Random(1), itertools.count(1)
    switch = bridge(box, {**two_pmds(box), "ecmp-fastpath": mode})
    devices = [add_input(switch, "br0", port, side)
               for side, port in enumerate(INPUTS)]
    for port in (*OUTPUTS, pipelines.UNTRANSLATED):
        switch.add_device("br0", port, NULL_PORT)
    install_pipelines(switch, LONG_TIMEOUTS)

    # The zone of "one port" is never flushed.  That of "snat" has to grow.
    conversations = [each for name in PIPELINES for each in _assorted(
        rng, name, numbers, 5)]
    crowd = [PIPELINES["snat"].conversation(rng, next(numbers), 4, UDP,
                                            dport=80) for _ in range(3000)]
    frames = [ordinary_packets(crowd, side) for side in (CLIENT, SERVER)]
    for _, side in itertools.product(range(12), (CLIENT, SERVER)):
        frames[side] += interleave(rng, [each.turn(side)
                                         for each in conversations])
    generators = [Generator(box, [device], queues=3).connect()
                  for device in devices]
    generators[CLIENT].play(frames[CLIENT])
    switch.wait_idle()
    # A TCP connection closes and is replaced each time that the frames repeat,
    # so only those of UDP are in the table throughout a dump.
    table = dump_table(switch)
    known = clients_of(table, 3)
    steady = clients_of([line for line in table if line.startswith("udp")], 3)
    assert (len(known), len(steady)) == (20, 10)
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
        listed = clients_of(dump_table(switch, "-m", "-s"), 3)
        assert steady <= listed <= known, (steady - listed, listed - known)
        switch.appctl("dpctl/flush-conntrack", "zone=%d" % rng.choice(
            [2, 2, *(zone for zone in pipelines.ZONES if zone != 3)]))
        switch.appctl("dpctl/flush-conntrack", "zone=1", "ct_nw_proto=17")

    for generator in generators:
        generator.stop()
    switch.wait_idle()
    ports = switch.port_stats()
    assert_losses(switch, nat_invalid=sum(received()) - sum(
        ports[port]["tx"] for port in (*OUTPUTS, pipelines.UNTRANSLATED)))
    assert min(tracked_by_pmd(switch)) > 1000
    assert len(read_table(switch)) <= table_usage(switch)["count"]
    switch.appctl("dpctl/flush-conntrack")
    assert not dump_table(switch) and not table_usage(switch)["count"]
