# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""ecmp-hash, ecmp-hash-seed and ecmp-resilient."""

import collections
import ipaddress
import random
import struct

from spillway_rig import packets, traffic
from spillway_rig.generator import Generator
from spillway_rig.switch import STOCK_PLACEMENT

from .common import (VERIFY, gateway_rig, need_two_cpus, openflow_rig,
                     wait_until)
from .routing import NETWORKS, series_rig

PAIRS = [("10.0.0.2", "20.0.0.1"), ("fd00::2", "2001:db8:1::1")]


def paths(rig, frames, **job):
    """Returns the next hop of each frame that comes out, by what follows the
    IPv4 checksum or the IPv6 hop limit."""
    rig.output()
    rig.generator.play(frames, **job)
    return {frame[26:]: frame[:6] for output in rig.output().values()
            for frame in output if frame[12:14] in (b"\x08\0", b"\x86\xdd")}


def shares(by_flow):
    return {path: n / len(by_flow)
            for path, n in collections.Counter(by_flow.values()).items()}


def moved(before, after):
    assert before.keys() == after.keys()
    return sum(before[flow] != after[flow] for flow in before) / len(before)


def configure(rig, config):
    rig.switch.replace_config(config)
    rig.switch.settle()


def one_pair_of_hosts(box):
    rig = gateway_rig(box, NETWORKS)
    for src, dst in PAIRS:
        ports = [packets.ip(src, dst, packets.UDP, packets.udp(1024 + i, 53))
                 for i in range(4000)]
        teids = [packets.ip(src, dst, packets.UDP, packets.gtpu(i + 1))
                 for i in range(4000)]
        for kind, frames, spread in (
                ("stock", ports, False), ("5-tuple", ports, True),
                ("tunnel", ports, True), ("stock", teids, False),
                ("5-tuple", teids, False), ("tunnel", teids, True)):
            configure(rig, {"ecmp-hash": kind})
            by_flow = paths(rig, frames)
            busiest = max(shares(by_flow).values())
            print(src, kind, frames is teids, busiest)
            assert len(by_flow) == 4000
            assert busiest <= 0.55 if spread else busiest == 1
    assert "hash(tunnel(" in rig.switch.appctl("dpctl/dump-flows")


def same_with_fast_path(box, kind):
    rig = gateway_rig(box, NETWORKS)
    frames = traffic.varied(random.Random(6), NETWORKS, 3000, 0.2, 600) + [
        packets.ip(*pair, packets.UDP, packets.gtpu(i)[:size])
        for i in range(100) for pair in PAIRS for size in (15, 16, 26)]
    # Stock has neither these hashes nor resilient groups.
    _, hit_rate = rig.compare(frames, stock=False, base={
        "ecmp-hash": kind, "ecmp-hash-seed": 9})
    assert hit_rate > 0.6, hit_rate


def group(buckets, number=1):
    """'buckets' maps ids to weights."""
    return f"group_id={number},type=select," + ",".join(map(bucket,
                                                            buckets.items()))


def bucket(id_and_weight):
    return ("bucket=bucket_id:{0},weight:{1},actions=mod_dl_dst:"
            "02:00:00:00:00:{0:02x},output:a".format(*id_and_weight))


def path_of(bucket_id):
    return packets.mac(f"02:00:00:00:00:{bucket_id:02x}")


def group_rig(box, config, buckets):
    rig = openflow_rig(box, "a", config)
    rig.switch.ofctl("add-group", "br0", group(buckets))
    rig.switch.set_flows("br0", ["actions=group:1"])
    return rig


def many_flows(count=20000):
    return [frame for dst in ("20.0.0.1", "2001:db8:1::1")
            for frame in packets.udp_flows(
                count // 2, [ipaddress.ip_address(dst)], [64])]


def change_group(rig, *args):
    rig.switch.ofctl(args[0], "br0", *args[1:])
    rig.switch.settle()


def resilient(box, kind):
    nine = dict.fromkeys(range(9), 1)
    rig = group_rig(box, {"ecmp-hash": kind}, nine)
    frames = many_flows()
    before = paths(rig, frames)
    share = shares(before)
    print("imbalance", max(share.values()) / min(share.values()))
    assert len(share) == 9
    assert max(share.values()) <= 1.25 * min(share.values())

    for gone in (0, 4, 8):
        change_group(rig, "remove-buckets",
                     f"group_id=1,command_bucket_id={gone}")
        after = paths(rig, frames)
        print("removed", moved(before, after) / share[path_of(gone)])
        assert path_of(gone) not in after.values()
        assert moved(before, after) <= 1.5 * share[path_of(gone)]
        change_group(rig, "mod-group", group(nine))

    change_group(rig, "insert-buckets",
                 f"group_id=1,command_bucket_id=first,{bucket((9, 1))}")
    after = paths(rig, frames)
    print("inserted", moved(before, after) / shares(after)[path_of(9)])
    assert 0.08 < moved(before, after) <= 1.5 * shares(after)[path_of(9)]


def weights(box):
    buckets = {3: 10, 5: 20, 6: 30, 9: 45, 11: 0}
    rig = group_rig(box, {}, buckets)
    share = shares(paths(rig, many_flows(60000)))
    for number, weight in buckets.items():
        wanted = weight / sum(buckets.values())
        assert abs(share.get(path_of(number), 0) - wanted) <= 0.05 * wanted


def restart_and_pmds(box):
    """Placement survives a restart, another bucket order and another PMD."""
    need_two_cpus(box)
    buckets = {i: 1 + i % 2 for i in range(7)}
    rig = group_rig(box, {"ecmp-hash": "tunnel"}, buckets)
    frames = many_flows(4000)
    before = paths(rig, frames)

    switch = rig.switch
    switch.configure({"pmd-cpu-mask": hex(1 << box.cpu),
                      "ecmp-fastpath": "off"})
    assert switch.stop() == 0
    rig.generator.close()
    switch.start()
    switch.vsctl("--may-exist", "add-br", "br0", "--", "set", "Bridge", "br0",
                 "external_ids:restarted=true")
    switch.ofctl("add-group", "br0",
                 group(dict(reversed(buckets.items())), 77))
    switch.set_flows("br0", ["actions=group:77"])
    rig.generator = Generator(box, rig.generator.devices).connect()
    rig.recorders["a"] = packets.PcapTail(rig.recorders["a"].path)
    assert paths(rig, frames) == before


def seed(box):
    rig = group_rig(box, {}, dict.fromkeys(range(2), 1))
    frames = many_flows(4000)
    for kind in ("stock", "5-tuple"):
        results = []
        for value in (None, 0, 1, 2):
            configure(rig, {**VERIFY, "ecmp-hash": kind,
                            "ecmp-hash-seed": value})
            results.append(paths(rig, frames))
        assert results[0] == results[1]
        assert 0.45 < moved(results[1], results[2]) < 0.55
        assert 0.45 < moved(results[2], results[3]) < 0.55


def fragments(box):
    rig = group_rig(box, {"ecmp-hash": "tunnel"},
                    dict.fromkeys(range(8), 1))
    frames = []
    for i in range(200):
        datagram = packets.gtpu(i, bytes(range(80)))
        for offset, more in ((0, 1), (4, 1), (8, 0)):
            part = datagram[8 * offset:][:32]
            frames += [
                packets.ip(f"10.0.0.{i}", "20.0.0.1", packets.UDP, part,
                           fragment=more << 13 | offset, ident=i),
                packets.ip(f"fd00::{i:x}", "2001:db8:1::1", 44, struct.pack(
                    "!BxHI", packets.UDP, offset << 3 | more, i) + part)]
    rig.generator.play(frames)

    by_datagram = collections.defaultdict(list)
    for frame in rig.output()["a"]:
        source = frame[26:30] if frame[12] == 8 else frame[22:38]
        by_datagram[source].append(frame[:6])
    assert len(by_datagram) == 400
    assert all(hops == hops[:1] * 3 for hops in by_datagram.values())
    assert len({hops[0] for hops in by_datagram.values()}) == 8


def buckets_under_traffic(box, is_resilient):
    """insert-buckets and remove-buckets give what a new group would."""
    rig = group_rig(box, {"ecmp-resilient": is_resilient}, {0: 1, 1: 1})
    frames = many_flows(2000)
    rig.generator.load(frames)
    rig.generator.start(rate=20000, patient=True)
    for i in range(2, 30):
        rig.switch.ofctl("insert-buckets", "br0",
                         f"group_id=1,command_bucket_id=last,{bucket((i, 1))}")
        if i % 4:
            rig.switch.ofctl("remove-buckets", "br0",
                             "group_id=1,command_bucket_id=first")
    wait_until("hits", lambda: rig.switch.pmd_stats()["ecmp fastpath hits"])
    assert rig.generator.stop()["sent"] == len(rig.output()["a"])

    rig.switch.settle()
    edited = paths(rig, frames)
    assert set(edited.values()) == {path_of(i) for i in range(21, 30)}
    change_group(rig, "mod-group", group(dict.fromkeys(range(21, 30), 1)))
    assert paths(rig, frames) == edited


def nested_groups(box, link):
    rig = openflow_rig(box, "a", VERIFY)
    for number in (2, 3):
        rig.switch.ofctl("add-group", "br0",
                         group({2 * number: 1, 2 * number + 1: 1}, number))
    rig.switch.ofctl("add-group", "br0", "group_id=1,type=select," + ",".join(
        f"bucket=actions=group:{n}" if link == "bucket"
        else f"bucket=actions=ct(table={n})" for n in (2, 3)))
    rig.switch.set_flows("br0", ["ip,actions=group:1", "ipv6,actions=group:1",
                                 "table=2,actions=group:2",
                                 "table=3,actions=group:3"])
    share = shares(paths(rig, many_flows(4000)))
    assert len(share) == 4 and all(0.2 < x < 0.3 for x in share.values())


def both_directions(box):
    """Each has its own group and table, and one passes conntrack first."""
    rig = group_rig(box, {}, dict.fromkeys(range(4), 1))
    rig.switch.ofctl("add-group", "br0", group(dict.fromkeys(range(4), 1), 2))
    rig.switch.set_flows("br0", ["tcp,tp_dst=80,actions=group:1",
                                 "tcp,tp_src=80,actions=ct(table=1)",
                                 "table=1,actions=group:2"])

    def hops(direction):
        by_flow = paths(rig, [packets.ip(
            *PAIRS[0][::direction], packets.TCP,
            packets.tcp(*(port, 80)[::direction]))
            for port in range(1024, 1424)])
        return {flow[8:12][::direction][:2][::direction]: hop
                for flow, hop in by_flow.items()}

    there = hops(1)
    assert len(shares(there)) == 4 and hops(-1) == there


def routers_in_series(box):
    rig = series_rig(box)
    frames = many_flows(4000)
    nb = rig.gateway.ovn
    for kind in ("stock", "5-tuple", "tunnel"):
        configure(rig, {**VERIFY, **(STOCK_PLACEMENT if kind == "stock"
                                     else {"ecmp-hash": kind})})
        second = paths(rig, frames)
        # What gets past this took the first link.
        nb.nbctl("lr-policy-add", "gw", "10", 'inport == "gw2"', "drop")
        nb.sync()
        by_first_link = paths(rig, frames)
        nb.nbctl("lr-policy-del", "gw")
        nb.sync()

        for ipv6 in (False, True):
            share = shares({flow: (flow in by_first_link, path)
                            for flow, path in second.items()
                            if (len(flow) > 34) == ipv6})
            print(kind, share)
            assert (len(share) == 2 if kind == "stock" else len(share) == 4
                    and all(0.2 <= x <= 0.3 for x in share.values()))
