# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The fast path under OpenFlow tables."""

import os
import random
import re
import time

from spillway_rig import packets, traffic
from spillway_rig.switch import STOCK_PLACEMENT

from . import captures
from .checks import live_findings
from .common import (VERIFY, assert_same_counts, assert_same_output, numbered,
                     openflow_rig, stock_rig, wait_until)

NETWORKS = ["20.0.0.0/22", "2001:db8:1::/120"]
GROUP = ("group_id=1,type=select,selection_method=dp_hash,"
         "bucket=actions=mod_dl_dst:02:00:00:00:0a:02,output:a,"
         "bucket=actions=mod_dl_dst:02:00:00:00:0b:02,output:b")


def select_rig(box, config=None):
    rig = openflow_rig(box, config=config)
    rig.switch.ofctl("add-group", "br0", GROUP)
    rig.switch.set_flows("br0", ["ip,actions=dec_ttl,group:1",
                                 "ipv6,actions=dec_ttl,group:1",
                                 "priority=0,actions=group:1"])
    return rig


def raw_captures(box):
    """Captures as they are, tags and all."""
    files = captures.files(box)
    rig = select_rig(box)

    def send():
        for path in files:
            rig.generator.send(count=rig.generator.load_file(path)["frames"],
                               patient=True)

    output, hit_rate = rig.compare(send)
    assert output["a"] and output["b"] and hit_rate > 0.3, hit_rate


def _random_actions(rng, table, family, has_ports):
    """Returns actions that go only to later tables and to their groups."""
    choices = [
        "dec_ttl", f"mod_nw_ttl:{rng.randrange(2, 256)}", "ct_clear",
        f"mod_nw_tos:{rng.randrange(64) * 4}",
        f"mod_nw_ecn:{rng.randrange(4)}",
        f"mod_dl_dst:02:00:00:00:00:{rng.randrange(4):02x}",
        f"mod_dl_src:02:00:00:00:09:{rng.randrange(4):02x}",
        f"mod_vlan_vid:{rng.randrange(1, 4)}",
        f"mod_vlan_pcp:{rng.randrange(8)}",
        f"set_field:{rng.randrange(2)}->pkt_mark",
        f"set_queue:{rng.randrange(3)}"]
    actions = rng.sample(choices, rng.randrange(4))
    if rng.random() < 0.3:
        actions.append(rng.choice(
            ("mod_nw_dst:20.0.1.1", "load:5->ip_src[0..7]") if family == "ip"
            else ("set_field:2001:db8:1::11->ipv6_dst",
                  "load:5->ipv6_src[0..7]")))
    if has_ports and rng.random() < 0.3:
        actions.append(f"mod_tp_{rng.choice(('src', 'dst'))}:80")
    if rng.random() < 0.08:     # These cannot be compiled.
        actions.append(rng.choice(("push_vlan:0x88a8", "output:3")))
    ends = [f"output:{rng.randint(1, 3)}"]
    if table < 3:
        ends += [f"resubmit(,{table + 1})"] + [f"group:{table + 1}"] * 3
    return ",".join([*actions, rng.choice(ends)])


def _random_flow(rng, table):
    family = rng.choice(("ip", "ipv6"))
    suffix = "6" if family == "ipv6" else ""
    match = [rng.choice((family, family, f"tcp{suffix}", f"udp{suffix}"))]
    options = [
        f"nw_dst=20.0.{rng.randrange(4)}.0/{rng.choice((23, 24, 25))}"
        if family == "ip" else f"ipv6_dst=2001:db8:1::{rng.randrange(4)}0/124",
        f"nw_ttl={rng.choice((63, 64, 128))}", "ip_dscp=46", "pkt_mark=1",
        f"dl_dst=02:00:00:00:00:{rng.randrange(4):02x}", "ip_frag=no",
        rng.choice(("vlan_tci=0", "vlan_tci=0x1000/0x1000", "dl_vlan=2"))]
    if match[0] != family:
        options += ["tp_dst=80", "tp_src=0x8000/0x8000"]
    if match[0].startswith("tcp"):
        options.append("tcp_flags=+syn")
    match += rng.sample(options, rng.randrange(3))
    actions = ("drop" if rng.random() < 0.05
               else _random_actions(rng, table, family, match[0] != family))
    if "vlan_tci=0x1000/0x1000" in match and actions != "drop":
        actions = "pop_vlan," + actions
    return f"table={table},{','.join(match)},actions={actions}"


def _random_group(rng, number):
    method = rng.choice(("", "selection_method=dp_hash,",
                         "selection_method=dp_hash,selection_method_param="
                         f"{1 << 32 | rng.getrandbits(32)},"))
    return f"group_id={number},type=select,{method}" + ",".join(
        f"bucket=weight:{rng.randint(1, 3)},actions="
        f"mod_dl_dst:02:00:00:00:00:{rng.randrange(4):02x},"
        + rng.choice((f"resubmit(,{number})", f"output:{rng.randint(1, 3)}"))
        for _ in range(rng.choice((1, 2, 3, 9, 20))))


def _has_sound_header(frame):
    """Open vSwitch finds no IP protocol in other frames."""
    if frame[12:14] in (b"\x81\x00", b"\x88\xa8"):
        frame = frame[4:]
    ip = frame[14:]
    if frame[12:14] == b"\x86\xdd":
        return 40 + int.from_bytes(ip[4:6], "big") <= len(ip)
    return (len(ip) >= 20 and 20 <= ip[0] % 16 * 4
            <= int.from_bytes(ip[2:4], "big") <= len(ip))


def random_tables(box, seed, isa):
    """Our daemon against the stock one, as tables change between bursts."""
    os.environ["SPILLWAY_ECMP_ISA"] = isa
    rng = random.Random(int(seed))
    stock = stock_rig(box, "abc")
    ours = openflow_rig(box, "abc", STOCK_PLACEMENT)
    flows = {}
    for step in range(10):
        # Each flow has its own priority, so that no two overlap.
        for _ in range(8 if step else 30):
            flows[rng.randrange(1, 60)] = _random_flow(rng, rng.randrange(4))
        table = [f"priority={priority},{flow}"
                 for priority, flow in flows.items()]
        if box.nic:
            # Stock loses the checksums of a packet that recirculates under a
            # second tag, so only the last table may push one.
            table = [flow if "table=3" in flow else
                     re.sub(r"(push|mod)_vlan\w*:\w+,", "", flow)
                     for flow in table]
        table += [f"table={i},priority=0,actions=group:{i + 1}"
                  for i in range(3)] + ["table=3,priority=0,actions=output:1"]
        groups = [_random_group(rng, number) for number in
                  ([rng.randint(1, 3)] if step else (1, 2, 3))]
        frames = traffic.varied(rng, NETWORKS, 1500, odd=0.1, flows=150)

        ours.switch.configure({"ecmp-fastpath": ("on", "verify")[step % 2]})
        results = []

        def send():
            """On stock, a frame without a protocol spoils the megaflow that
            it makes (see protocol_zero), so the others make theirs first."""
            rig.generator.play(list(filter(_has_sound_header, frames)))
            rig.switch.wait_idle()
            rig.generator.play(frames)

        for rig in (stock, ours):
            for group in groups:
                rig.switch.ofctl("--may-create", "mod-group", "br0", group)
            rig.switch.set_flows("br0", table)
            # With tables like these, stock's revalidators leave some stale
            # megaflows, and not the same ones in each run.
            rig.switch.appctl("revalidator/purge")
            results.append(rig.run(send))
        assert_same_output(results[0][0], results[1][0])
        assert_same_counts(results[0][1], results[1][1])

    stats = ours.switch.pmd_stats()
    assert stats["ecmp fastpath hits"] > 5000, stats
    assert stats["ecmp fastpath verified"] > 2000, stats
    assert not stats["ecmp fastpath differences"]


def changes_in_flight(box):
    """Tables change while packets flow, and each hit is verified."""
    rng = random.Random(3)
    rig = openflow_rig(box, "", VERIFY)
    switch = rig.switch
    for i in (1, 2, 3):
        switch.add_device("br0", f"out{i}", "net_null{n},no-rx=1",
                          f"ofport_request={i}")
        switch.ofctl("add-group", "br0", _random_group(rng, i))
    switch.set_flows("br0", [f"table={i},priority=0,actions=group:{i + 1}"
                             for i in range(3)])
    rig.generator.load(traffic.varied(rng, NETWORKS, 2000, odd=0.02))
    rig.generator.start(patient=True, rate=200000)
    for step in range(150):
        switch.ofctl("add-flow", "br0", f"priority={step % 20 + 1},"
                     + _random_flow(rng, rng.randrange(4)))
        switch.ofctl("mod-group", "br0", _random_group(rng, step % 3 + 1))
        if step % 10 == 9:
            switch.appctl("revalidator/purge")
    wait_until("hits", lambda: switch.pmd_stats()["ecmp fastpath verified"]
               > 50000)
    rig.generator.stop()
    assert not switch.pmd_stats()["ecmp fastpath differences"]
    assert int(switch.appctl("coverage/read-counter", "ecmp_node_retire"))


def no_overtaking(box):
    """Packets with IP options miss, amid hits of the same flow."""
    rig = openflow_rig(box, "a")
    rig.switch.set_flows("br0", ["actions=output:a"])
    frames = numbered(5000)
    for i in range(0, len(frames), 23):
        frames[i] = (frames[i][:14] + b"\x46\0\0\x32" + frames[i][18:34]
                     + b"\1\1\1\0" + frames[i][34:])
    rig.generator.play(frames)
    assert rig.output()["a"] == frames
    pmd = rig.switch.show("ecmp")["pmds"][0]
    assert pmd["hits"] and pmd["miss_reasons"]["behind a miss"]


def own_flow_only(box):
    """A miss holds back no other flow between the same two hosts."""
    rig = openflow_rig(box, "a")
    rig.switch.set_flows("br0", ["priority=2,udp,tp_dst=7,actions=controller",
                                 "priority=1,actions=output:a"])
    data, other, error = (
        packets.ip("10.0.0.2", "20.0.0.1", protocol, payload)
        for protocol, payload in ((packets.UDP, packets.udp(1, 5001)),
                                  (packets.UDP, packets.udp(1, 7)),
                                  (1, b"\3\3" + bytes(34))))
    for _ in ("cold", "warm"):
        rig.switch.clear_stats()
        rig.generator.play(([other, error] + [data] * 18) * 50)
        assert len(rig.output()["a"]) == 950
    assert rig.switch.show("ecmp")["pmds"][0]["hits"] == 900


def busy_flows_stay(box):
    rig = select_rig(box, {"max-idle": 1500})
    switch = rig.switch
    rig.generator.load([packets.ip("10.0.0.2", "20.0.0.1", packets.TCP,
                                   packets.tcp(1, 2, flags))
                        for flags in (0x10, 0x10, 0x10, 0x18, 0x01)])
    rig.generator.start(rate=1000, patient=True)
    wait_until("hits", lambda: switch.pmd_stats()["ecmp fastpath hits"] > 10)
    switch.clear_stats()
    wait_until("twice max-idle",
               lambda: switch.pmd_stats()["ecmp fastpath hits"] > 3500)
    assert not switch.pmd_stats()["miss with success upcall"]
    assert switch.appctl("dpctl/dump-flows").count("flags:FP.") == 1
    rig.generator.stop()
    wait_until("idle flows to leave the cache",
               lambda: not switch.show("ecmp")["pmds"][0]["n_megaflows"])


def explains(box):
    rig = select_rig(box)
    switch = rig.switch
    switch.ofctl("add-flow", "br0",
                 "priority=40000,ip,nw_dst=30.0.0.0/8,actions=push_mpls:"
                 "0x8847,output:a")
    switch.ofctl("add-flow", "br0",
                 "priority=40001,ip,nw_dst=30.0.0.2,actions=controller")
    frames = [packets.ip(f"10.0.{i // 250}.{i % 250}", "20.0.0.1",
                         packets.UDP, packets.udp(1, 2, bytes(18 + i % 2)))
              for i in range(1000)]
    frames += [*numbered(20, dst="30.0.0.1"), *numbered(5, dst="30.0.0.2"),
               *[packets.ethernet(0x0806, bytes(46))] * 3]
    rig.generator.play(frames)
    output = rig.output()
    switch.clear_stats()
    rig.generator.play(frames)
    switch.wait_idle()

    pmd = switch.show("ecmp")["pmds"][0]
    assert (pmd["hits"], pmd["misses"]) == (1020, 8), pmd
    assert pmd["miss_reasons"]["not ip"] == 3
    assert pmd["miss_actions"] == {"userspace": 5}
    assert pmd["handoff_actions"] == {"push_mpls": pmd["partial_hits"]} == {
        "push_mpls": 20}
    chain = pmd["chains"][0]
    assert (chain["port"], chain["packets"]) == ("in", 1999), chain
    for path in chain["paths"]:
        mac = f"02:00:00:00:0{path['port']}:02"
        sent = [frame for frame in output[path["port"]]
                if frame[:6] == packets.mac(mac) and frame[12:14] == b"\x08\0"]
        # A megaflow is not credited with the packet that made it.
        assert 0 <= 2 * len(sent) - path["packets"] <= 16, path
        assert 60 * path["packets"] < path["bytes"] < 61 * path["packets"]
        assert path["next_hop"] == mac
    assert abs(sum(path["byte_share"] for path in chain["paths"]) - 1) < 1e-6

    text = switch.appctl("spillway/ecmp-show", "--max-chains=1")
    assert re.search(r"output a via \S+: \d+ packets \([45]\d\.\d%\)", text)
    assert "misses by action: userspace 5" in text and "2 more chains" in text
    assert "handed over, by action: push_mpls 20" in text


def backs_off(box):
    """A port whose traffic cannot be compiled stops trying, then recovers."""
    rig = openflow_rig(box, "")
    switch = rig.switch
    switch.add_device("br0", "out", "net_null{n},no-rx=1")
    switch.set_flows("br0", ["udp,actions=controller"])
    rig.generator.load(numbered(100))
    rig.generator.send(count=200000, patient=True)
    switch.wait_idle()
    pmd = switch.show("ecmp")["pmds"][0]
    reasons = pmd["miss_reasons"]
    assert reasons["backoff"] > 10 * reasons["action"] > 0, reasons
    assert pmd["backoff_reasons"]["action"] > 0.9 * reasons["backoff"], pmd
    assert pmd["miss_actions"]["userspace"] > 190000, pmd

    switch.set_flows("br0", ["ip,actions=output:out"])
    rig.generator.send(count=200000, patient=True)
    switch.wait_idle()
    assert switch.pmd_stats()["ecmp fastpath hits"] > 150000


def hw_offload(box):
    rig = openflow_rig(box, "a", {"hw-offload": True})
    rig.switch.set_flows("br0", ["actions=output:a"])
    rig.generator.play(numbered(500))
    assert len(rig.output()["a"]) == 500
    pmd = rig.switch.show("ecmp")["pmds"][0]
    assert (pmd["hits"], pmd["miss_reasons"]["hw-offload"]) == (0, 500)


def memory_bound(box):
    """More megaflows than the cache holds: the rest take the stock path, until
    some in the cache are idle."""
    rig = openflow_rig(box, "", {"flow-limit": 1000000,
                                 "max-idle": 3600000})
    switch = rig.switch
    switch.add_device("br0", "out", "net_null{n},no-rx=1")
    switch.set_flows("br0", ["ip,actions=move:ip_src->reg0,output:out"])
    # Dumps would only take time.
    switch.configure({"max-revalidator": 3600000})
    n = 300000
    rig.generator.load(packets.udp_flows(
        n, [packets.ipaddress.ip_address("20.0.0.1")], [64]))
    deadline = time.monotonic() + 600
    total = 0
    while True:
        switch.appctl("upcall/set-flow-limit", "1000000")
        switch.clear_stats()
        total += rig.generator.send(count=n, patient=True)["sent"]
        switch.wait_idle()
        pmd = switch.show("ecmp", "--max-chains=0")["pmds"][0]
        if pmd["miss_reasons"]["cache full"]:
            break
        assert time.monotonic() < deadline, pmd
    assert pmd["n_megaflows"] < 1 << 18 and pmd["memory_bytes"] < 97 << 20
    assert pmd["hits"] > n / 2
    assert switch.port_stats()["out"]["tx"] == total

    rig.generator.load([packets.ip(f"10.0.0.{i}", "20.0.0.1", packets.UDP,
                                   packets.udp(1, 2)) for i in range(200)])
    rig.generator.start(rate=20000, patient=True)

    def newcomers_hit():
        switch.clear_stats()
        wait_until("traffic",
                   lambda: switch.pmd_stats()["packets received"] > 1000)
        return not switch.pmd_stats()["ecmp fastpath misses"]
    wait_until("idle megaflows to make room", newcomers_hit)
    rig.generator.stop()

    rig.generator.load(packets.udp_flows(
        n, [packets.ipaddress.ip_address("20.0.0.1")], [64]))
    rig.generator.start(patient=True)
    assert "cache-full" in live_findings(box, switch)
    rig.generator.stop()


def actions_swapped(box):
    """A megaflow that gets new actions is followed from the next packet."""
    rig = openflow_rig(box, config={"max-idle": 3600000})
    frames = numbered(200)
    for port in "abab":
        rig.switch.set_flows("br0", [f"ip,actions=output:{port}"])
        rig.generator.play(frames)
        assert rig.output()[port] == frames
    stats = rig.switch.pmd_stats()
    assert stats["ecmp fastpath hits"] > 700, stats


def protocol_zero(box):
    """The packet that makes a megaflow has no protocol, or no whole header."""
    rig = openflow_rig(box, config={"max-idle": 3600000})
    rig.switch.set_flows("br0", ["ip,actions=mod_nw_tos:8,output:a"])
    for first in (packets.ip("10.0.0.2", "20.0.0.1", 0, bytes(30)),
                  numbered(1)[0][:24]):
        rig.switch.appctl("revalidator/purge")
        rig.generator.play([first])
        rig.output()
        rig.generator.play(numbered(10))
        assert [frame[15] for frame in rig.output()["a"]] == [8] * 10


def own_prefixes(box):
    """OVN 25.03 sets these.  Their trie follows the fast path's key."""
    rig = openflow_rig(box, "ab")
    switch = rig.switch
    switch.vsctl(*"""set Bridge br0 flow_tables:0=@t -- --id=@t create
        Flow_Table prefixes=ip_dst,ipv6_dst""".split())
    switch.set_flows("br0", [
        "priority=2,ipv6,ipv6_dst=ff00::/fff0:ffff::ffff,actions=output:a",
        "priority=1,ipv6,ipv6_dst=3000::/8,actions=output:b"])
    frames = [packets.ip("fd00::2", f"3000::{i}", packets.UDP,
                         packets.udp(1, 2, bytes(20))) for i in range(10)]
    for mode, n_megaflows in (("off", 10), ("on", 1), ("off", 10)):
        switch.configure({"ecmp-fastpath": mode})
        switch.appctl("revalidator/purge")
        rig.generator.play(frames)
        assert rig.output()["b"] == frames
        assert switch.appctl("dpctl/dump-flows").count("dst=30") == n_megaflows


def ipv6_masks(box):
    """Tracking a mask by its leading ones changes no packet's way."""
    rig = openflow_rig(box, "abc")
    rig.switch.set_flows("br0", [
        "priority=4,ipv6,ipv6_dst=2001::1/ffff::ffff,actions=output:a",
        "priority=3,ipv6,ipv6_dst=2000:1::/fff0:ffff::,actions=output:b",
        "priority=2,ipv6,ipv6_dst=2001:db8::/32,actions=output:c",
        "priority=1,ipv6,ipv6_dst=3000::/8,actions=output:c"])
    hosts = [f"{first}:{second}::{last}" for last in (2, 1, 3)
             for first in ("3001", "2010", "2001", "200f")
             for second in ("db8", "1", "0")]
    output, _ = rig.compare([packets.ip("fd00::2", host, packets.UDP,
                                        packets.udp(1, 2, bytes(20)))
                             for host in hosts])
    assert [len(output[port]) for port in "abc"] == [3, 5, 11]
    assert max(megaflows.count("dst=30") for megaflows in rig.switch.appctl(
        "dpctl/dump-flows").split("flow-dump from")) == 1
