# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The fast path on both sides of conntrack and tunnels."""

import collections
import itertools
import random
import re

from spillway_rig import ovn, packets, services, traffic
from spillway_rig.generator import Generator
from spillway_rig.packets import ACK, RST, SYN
from spillway_rig.switch import STOCK_PLACEMENT

from .common import (NO_WAITING, VERIFY, Rig, assert_same_counts,
                     assert_same_output, fastpath_totals,
                     openflow_rig, start_switch, stock_rig)
from .conversations import FIN


def connections(switch):
    return sorted(switch.appctl("dpctl/dump-conntrack").splitlines())


def meter_counts(switch, bridge="br0"):
    return [int(n) for n in re.findall(r"(?:packet|byte)_(?:in_)?count:(\d+)",
                                       switch.ofctl("meter-stats", bridge))]


def service(box, name):
    """One of the benchmark's cases, from first packets to established."""
    switch = start_switch(box)
    gateway = ovn.Gateway(switch)
    gateway.add_routes(ovn.prefixes(1))
    kind = services.SERVICES[name]
    kind.install(gateway)
    device = switch.add_cable("br-in", "in")
    recorders = {port: switch.add_recorder(f"br-{port}", port)
                 for port in ovn.UPLINKS}
    gateway.finish()
    kind.finish(gateway)
    rig = Rig(switch, Generator(box, [device]).connect(), recorders,
              ["br-int"], gateway)
    rig.counted_ports = list(recorders)
    frames = [kind.wrap(frame) for frame in packets.udp_flows(
        600, kind.destinations(600), (64, 65, 300))]
    tables = []

    def send():
        # Stock counts the bytes of an upcall's packet without its tunnel, so
        # a select action is only like its warm megaflows.
        if name != "geneve-out":
            switch.appctl("revalidator/purge")
        switch.appctl("dpctl/flush-conntrack")
        rig.generator.play(frames)
        switch.wait_idle()
        services.answer_connections(gateway)
        rig.generator.play(frames * 2)
        switch.wait_idle()
        tables.append(connections(switch))

    # The counts below are of a start with no megaflows.
    output, _ = rig.compare(send, ({}, {**VERIFY, **NO_WAITING}))
    assert sum(map(len, output.values())) == 1800

    # Our own hash, in the later runs, picks other backends.
    assert len([*itertools.groupby(tables)]) == 1 + (name == "load-balancer")

    # Each PMD may miss its own first batches.
    pmd, least = fastpath_totals(switch), 1800 - 100 * switch.pmds
    assert pmd["hits"] > least, pmd
    assert ({path["port"] for path in pmd["paths"]}
            == {port for port, sent in output.items() if sent}), pmd
    if isinstance(kind, services.Nat):
        assert len(tables[0]) >= 600
        assert pmd["tracked"] > 2000 and pmd["handoffs"] < 1300, pmd
        assert int(switch.appctl("coverage/read-counter",
                                 "conntrack_prefetch")) > 2000
    else:
        assert not pmd["handoffs"] and pmd["partial_hits"] < 1800 - least, pmd
        assert (pmd["resumed"] > least) == (name == "geneve-in"), pmd


NETWORKS = ["20.0.0.0/29", "2001:db8:1::/125"]


def _random_match(rng, family):
    """Fields that the key lacks, so that only guards tell megaflows apart."""
    prefix, address = (("nw", "20.0.0.{}") if family == "ip"
                       else ("ipv6", "2001:db8:1::{}"))
    match = rng.sample([
        f"ct_mark={rng.randrange(4)}/3", f"ct_zone={rng.randint(1, 2)}",
        f"ct_label={rng.randrange(2) << 100:#x}/{1 << 100:#x}",
        f"pkt_mark={rng.randrange(2)}", "vlan_tci=0", "nw_ttl=63"],
        rng.randrange(3))
    state = rng.choice(("+trk+new", "+trk+new", "+trk-inv", "+trk+dnat",
                        "+trk", "-trk"))
    if "new" in state:
        match.append(rng.choice((
            f"ct_{prefix}_dst={address.format(rng.randrange(1, 8))}",
            "ct_nw_proto=17,ct_tp_dst=80", "ct_nw_proto=6",
            "ct_nw_proto=17,ct_tp_src=0x8000/0x8000")))
    return ",".join([family, f"ct_state={state}", *match])


def _random_actions(rng, table, family):
    rewrites = rng.sample([
        "dec_ttl", "mod_vlan_vid:5", "ct_clear", "mod_nw_tos:8",
        f"set_field:{rng.randrange(2)}->pkt_mark", "set_queue:1",
        f"mod_dl_dst:02:00:00:00:00:{rng.randrange(4):02x}", "output:4"],
        rng.randrange(4))
    rewrites[:0] = [f"meter:{rng.randint(1, 2)}"] * (rng.random() < 0.3)
    output = f"output:{rng.randint(1, 3)}"
    ct, commit = f"ct(zone={rng.randint(1, 2)}", "ct(zone=2,commit"
    # Stock and Linux part ways where two connections want one tuple.  So NAT
    # has a zone to itself, and _only_once() keeps it from its own results.
    target = "20.0.1.1" if family == "ip" else "[2001:db8:2::1]"
    if table == 3:
        return ",".join([*rewrites, rng.choice((output, output,
                                                f"{commit}),{output}"))])
    return ",".join([*rewrites, rng.choice((
        output, f"group:{table + 1}", f"{ct},table={table + 1})",
        f"{ct},nat,table={table + 1})",
        f"ct(zone=1,commit,nat(dst={target}),table={table + 1})",
        f"{commit},exec(set_field:{rng.randrange(4)}->ct_mark,set_field:"
        f"{rng.randrange(2) << 100:#x}->ct_label),table={table + 1})"))])


def _only_once(rule):
    destination = (f"ipv6_dst={NETWORKS[1]}" if ",ipv6," in rule
                   else f"nw_dst={NETWORKS[0]}")
    return (rule.replace("actions=", f"{destination},actions=")
            if "nat(dst" in rule else rule)


def pair(box, ports):
    """Returns a rig on the distribution's daemon, and one on ours."""
    return [stock_rig(box, ports), openflow_rig(box, ports, STOCK_PLACEMENT)]


def compare(rigs, frames, count=True):
    """Returns the output, which with the rest must be the same in both."""
    (output, counts), ours = (rig.run(lambda: rig.generator.play(frames))
                              for rig in rigs)
    assert_same_output(output, ours[0])
    if count:
        assert_same_counts(counts, ours[1])
    stock, ours = (collections.Counter(connections(rig.switch))
                   for rig in rigs)
    assert stock == ours, ([*(stock - ours)][:3], [*(ours - stock)][:3])
    return output


def _client_of(frame):
    """Two connections of one port could collide in NAT, which picks a new port
    by chance."""
    return (frame[22:38] + frame[54:56] if frame[12] == 0x86
            else frame[26:30] + frame[34:36])


def _is_tracked_alike(frame):
    """Stock takes a second look at a FIN or a reset for a second one, and
    wants a checksum on UDP over IPv6."""
    protocol, l4 = (frame[20], 54) if frame[12] == 0x86 else (frame[23], 34)
    if protocol == packets.UDP:
        return l4 == 34 or any(frame[l4 + 6:l4 + 8])
    return protocol == packets.TCP and not frame[l4 + 13] & (FIN | RST)


def random_tables(box, seed):
    """Our daemon against the stock one."""
    rng = random.Random(int(seed))
    rigs = pair(box, "abcd")
    ours = rigs[1].switch
    for rig in rigs:
        for i in (1, 2):
            rig.switch.ofctl("add-meter", "br0", f"meter={i},kbps,stats,"
                             "band=type=drop,rate=10000000")
        for i in (1, 2, 3):
            rig.switch.ofctl(
                "add-group", "br0", f"group_id={i},type=select,"
                f"bucket=actions=resubmit(,{i}),bucket=actions=dec_ttl,"
                f"resubmit(,{i})")

    for step in range(8):
        table = [f"table={i},priority=1,{family},actions="
                 + _random_actions(rng, i, family)
                 for i in (1, 2, 3) for family in ("ip", "ipv6")]
        table += [f"priority=1,{family},actions=ct(zone=1,nat,table=1)"
                  for family in ("ip", "ipv6")]
        for priority in range(2, 40):
            i, family = rng.randrange(4), rng.choice(("ip", "ipv6"))
            table.append(f"table={i},priority={priority},"
                         f"{_random_match(rng, family)},"
                         f"actions={_random_actions(rng, i, family)}")

        # What conntrack makes of two packets of a connection depends on
        # whether they share a batch, so each is sent one at a time.
        frames = {_client_of(frame): frame
                  for frame in traffic.varied(rng, NETWORKS, 3000, odd=0)
                  if _is_tracked_alike(frame)}
        ours.configure({"ecmp-fastpath": ("on", "verify")[step % 2]})
        for rig in rigs:
            rig.switch.set_flows("br0", [*map(_only_once, table)])
            rig.switch.appctl("revalidator/purge")
            rig.switch.appctl("dpctl/flush-conntrack")
        # Stock's own counts vary in a flood of upcalls.  Many PMDs have hardly
        # a hit in it, so they get a second warm run.
        for cold in (True, False, False)[:2 + (box.pmds > 1)]:
            compare(rigs, list(frames.values()), count=not cold)
        assert meter_counts(rigs[0].switch) == meter_counts(ours)

    pmd = fastpath_totals(ours)
    assert pmd["tracked"] > 5000 and pmd["verified"] > 5000, pmd


def first_packets(box):
    """A connection's first packet takes a longer way than the next two."""
    rig = openflow_rig(box, "a")
    rig.switch.set_flows("br0", [
        "ip,actions=ct(commit,zone=1,table=1)",
        "table=1,priority=2,ip,ct_state=+trk+new,actions=ct(zone=2,table=2)",
        "table=1,priority=1,actions=output:a", "table=2,actions=output:a"])
    frames = [packets.ip("10.0.0.2", "20.0.0.1", packets.TCP,
                         packets.tcp(port, 80), ident=i)
              for port in range(1000, 2000) for i in range(3)]
    for _ in ("with upcalls, where stock may reorder", "without"):
        rig.switch.appctl("dpctl/flush-conntrack")
        rig.generator.play(frames)
        output = rig.output()
    assert_same_output({"a": frames}, output)
    assert rig.switch.show("ecmp")["pmds"][0]["tracked"] > 4000


def commit_comes_first(box):
    """A connection's two packets reach conntrack through different megaflows,
    so stock commits the first before it looks the second up."""
    rig = openflow_rig(box, "ab")
    rig.switch.set_flows("br0", [
        *(f"ip,nw_tos={tos},actions=ct(zone=1,table=1)" for tos in (0, 4)),
        "table=1,priority=2,ip,ct_mark=1,actions=output:b",
        "table=1,priority=1,ip,"
        "actions=ct(commit,zone=1,exec(set_field:1->ct_mark)),output:a"])
    frames = [packets.ip("10.0.0.2", "20.0.0.1", packets.UDP,
                         packets.udp(port, 80), tos=tos)
              for port in range(1000, 2000) for tos in (0, 4)]
    for _ in ("with upcalls", "without"):
        rig.switch.appctl("dpctl/flush-conntrack")
        rig.generator.play(frames)
        assert_same_output({"a": frames[::2], "b": frames[1::2]}, rig.output())


def _segment(flags, sport=1000, dport=80, reply=False, **numbers):
    hosts, ports = ("10.0.0.2", "20.0.0.1"), (sport, dport)
    step = -1 if reply else 1
    return packets.ip(*hosts[::step], packets.TCP,
                      packets.tcp(*ports[::step], flags, b"", **numbers))


def port_reuse(box):
    """A connection whose NAT changes nothing, as OVN commits them, ends and
    is made again.  Stock 3.1 loses track of it, and then aborts."""
    rig = openflow_rig(box, "a")
    rig.switch.set_flows("br0", [
        "ip,actions=ct(zone=1,nat,table=1)",
        "table=1,ip,ct_state=+trk+est,actions=output:a",
        "table=1,ip,ct_state=+trk+new,"
        "actions=ct(commit,zone=1,nat(src)),output:a"])
    for seq in (100, 5000):
        for frame in (_segment(SYN, seq=seq),
                      _segment(SYN | ACK, reply=True, seq=seq, ack=seq + 1),
                      _segment(RST | ACK, seq=seq + 1, ack=seq + 1)):
            rig.generator.play([frame])
            assert rig.output()["a"] == [frame]


def helper_stays_put(box):
    """Stock 3.5 gives a connection's helper to the rest of its batch."""
    rig = openflow_rig(box, "a")
    rig.switch.set_flows("br0", [
        "ip,actions=ct(zone=1,table=1)",
        "table=1,priority=2,tcp,tp_dst=21,ct_state=+trk+new,"
        "actions=ct(commit,zone=1,alg=ftp),output:a",
        "table=1,priority=1,ip,actions=ct(commit,zone=1),output:a"])
    rig.generator.play([_segment(SYN, dport=21)])
    rig.switch.wait_idle()
    answer = _segment(SYN | ACK, dport=21, reply=True, ack=1)
    rig.generator.play([frame for port in range(2000, 2500)
                        for frame in (answer, _segment(SYN, sport=port))])
    rig.switch.wait_idle()
    table = connections(rig.switch)
    assert len(table) == 501
    assert sum("helper=ftp" in line for line in table) == 1


def helper_is_parsed(box):
    """Only a helper needs a hand-over, wherever it is among the actions.
    The bytes of this NAT address spell "ftp"."""
    rig = openflow_rig(box, "a")
    frames = [_segment(SYN, sport=port) for port in range(2000, 2500)]
    for ct, alone in (("ct(commit,nat(src=102.116.112.1))", True),
                      ("ct(commit,alg=ftp)", False),
                      ("clone(ct(commit,alg=ftp)),ct(zone=1)", False)):
        rig.switch.set_flows("br0", [f"tcp,actions={ct},output:a"])
        rig.switch.appctl("dpctl/flush-conntrack")
        rig.switch.clear_stats()
        rig.generator.play(frames)
        assert len(rig.output()["a"]) == len(frames)
        pmd = rig.switch.show("ecmp")["pmds"][0]
        assert pmd["tracked" if alone else "partial_hits"] > 400, (ct, pmd)
        assert sum("helper=ftp" in line for line in connections(
            rig.switch)) == (0 if alone else len(frames)), ct
