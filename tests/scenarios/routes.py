# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Many routes, and select groups that are part of one megaflow."""

import ipaddress
import random
import re

from spillway_rig import internet, ovn, packets
from spillway_rig.switch import STOCK_PLACEMENT

from .common import (NO_WAITING, ON, VERIFY, gateway_rig, openflow_rig,
                     wait_until)

KEEP = {"max-idle": 3600000}
BUCKETS = ("bucket=actions=mod_dl_dst:02:00:00:00:0a:02,output:a,"
           "bucket=actions=mod_dl_dst:02:00:00:00:0b:02,output:b")


def to_hosts(hosts):
    return packets.udp_flows(len(hosts), hosts, [80, 90, 100])


def connections(count, padding=b"", **options):
    return [packets.ip(f"10.0.{i // 250}.{i % 250}", "20.0.0.1", packets.TCP,
                       packets.tcp(1000 + i, 80) + padding, **options)
            for i in range(count)]


def upcalls(switch):
    return switch.pmd_stats()["miss with success upcall"]


def megaflows(switch, text=""):
    return [line for line in switch.appctl("dpctl/dump-flows").splitlines()
            if "actions:" in line and text in line]


def one_megaflow_each(box, resilient):
    networks = [*ovn.prefixes(20), *ovn.prefixes(20, 6)]
    rig = gateway_rig(box, networks, {
        **KEEP, "ecmp-resilient": resilient}, n_next_hops=3)
    rig.gateway.ovn.pause()
    switch = rig.switch
    frames = [packets.ip("10.0.0.2" if host.version == 4 else "fd00::2", host,
                         packets.UDP, packets.udp(1, 2, bytes(20)))
              for host in ovn.destinations(networks, 2000)]
    rig.generator.play(frames)
    switch.settle()
    switch.appctl("revalidator/purge")
    rig.output()

    switch.clear_stats()
    rig.generator.play(frames)
    assert len({frame[:6] for output in rig.output().values()
                for frame in output}) == 3
    assert upcalls(switch) == len(networks)
    slots = 16384 if resilient == "true" else 16
    assert len(megaflows(switch, f"select(slots={slots},")) == len(networks)
    assert not megaflows(switch, "recirc(")


def internet_table(box):
    """Nested routes of many lengths, each with next hops of its own."""
    rng = random.Random(1)
    tables = {version: internet.table(300, version) for version in (4, 6)}
    rig = gateway_rig(box, [], n_next_hops=4)
    rig.gateway.ovn.add_routes("gw", (
        (network, ovn.next_hop(i, version))
        for version, table in tables.items() for network in table
        for i in rng.sample(range(4), rng.randint(1, 4))))
    rig.gateway.finish()
    frames = [frame for table in tables.values()
              for frame in to_hosts(internet.hosts(table, 1500))]
    output, _ = rig.compare(frames, base=NO_WAITING)
    assert sum(map(len, output.values())) == len(frames)

    def all_hit():
        rig.switch.clear_stats()
        rig.generator.play(frames)
        rig.output()
        return rig.switch.pmd_stats()["ecmp fastpath verified"] == len(frames)
    wait_until("the backoff after the cold start to end", all_hit)


def changes_stay_local(box):
    """OVN renumbers its routes with each change, and no other is disturbed."""
    networks = ovn.prefixes(100)
    rig = gateway_rig(box, networks, KEEP)
    switch, nbctl = rig.switch, rig.gateway.ovn.nbctl
    frames = to_hosts(ovn.destinations(networks, 1000))
    for _ in range(2):
        rig.generator.play(frames)
        rig.output()
        switch.settle()

    def delivered():
        return sum(frame[12:14] == b"\x08\0" for output
                   in rig.output().values() for frame in output)

    def routes():
        # Some versions of OVN also shuffle a route's next hops.
        return {line.split(" packets:")[0]: sorted(
                    re.findall(r"dst=([\w:]+)\)\),", line.split("select")[1]))
                for line in megaflows(switch, "dst=20.0.")}

    before = routes()
    switch.clear_stats()
    rig.generator.start(rate=5000, patient=True)
    for i in range(6):
        rig.gateway.add_routes([f"20.0.{128 + i}.0/24"])
        rig.gateway.ovn.sync()
    nbctl("--ecmp", "lr-route-add", "gw", "20.0.128.0/24", ovn.next_hop(2))
    nbctl("lr-route-del", "gw", "20.0.129.0/24")
    nbctl("acl-add", "ls-a", "to-lport", "100", "ip4.dst == 20.0.130.0/24",
          "drop")
    rig.gateway.ovn.sync()
    sent = rig.generator.stop()["sent"]

    assert delivered() == sent
    pmd = switch.show("ecmp")["pmds"][0]

    # A PMD does not wait to compile a megaflow while a revalidator edits one.
    busy = pmd["miss_reasons"]["flow table busy"]
    assert pmd["hits"] + busy == sent, (sent, pmd)
    assert routes() == before
    assert [len(hops) for hops in before.values()] == [2] * len(networks)


def nested_changes(box, version):
    """Routes come and go around each other while their megaflows stay."""
    rng = random.Random(2)
    table = internet.table(600, int(version))
    hosts = internet.hosts(table, 1200)
    frames = to_hosts(hosts)
    rig = openflow_rig(box, "a", KEEP)
    switch = rig.switch
    match, address = (("ip,nw_dst", slice(30, 34)) if version == "4"
                      else ("ipv6,ipv6_dst", slice(38, 54)))
    routes = {}

    def next_hop(host):
        networks = (ipaddress.ip_network((host, n), strict=False)
                    for n in sorted({net.prefixlen for net in routes})[::-1])
        return next((routes[net] for net in networks if net in routes), 0)

    for step in range(6):
        for network in map(ipaddress.ip_network, rng.sample(table, 300)):
            routes[network] = rng.randrange(1, 250)
        for network in rng.sample(list(routes), 100):
            del routes[network]
        switch.configure(VERIFY if step > 3 else ON)
        switch.set_flows("br0", ["priority=0,actions=mod_dl_dst:02:0:0:0:0:0,"
                                 "output:a"] + [
            f"priority={1 + network.prefixlen},{match}={network},actions="
            f"mod_dl_dst:02:0:0:0:0:{hop:x},output:a"
            for network, hop in routes.items()])

        expected = {host.packed: next_hop(host) for host in hosts}
        for _ in ("cold", "warm"):
            switch.clear_stats()
            rig.generator.play(frames)
            assert {frame[address]: frame[5]
                    for frame in rig.output()["a"]} == expected, step
    stats = switch.pmd_stats()
    assert stats["ecmp fastpath hits"] > 0.9 * len(frames), stats
    assert not stats["ecmp fastpath differences"]


# Each has its flows, its buckets, and whether it fits in one megaflow.
SHAPES = {
    "untag": (["vlan_tci=0x1000/0x1000,ip,actions=pop_vlan,dec_ttl,group:1",
               "ip,vlan_tci=0,actions=mod_vlan_vid:7,group:1"], BUCKETS, True),
    "rewritten": (["ip,actions=mod_nw_dst:30.0.0.1,group:1",
                   "table=1,ip,nw_dst=30.0.0.1,nw_src=10.0.0.0/25,actions="
                   "mod_nw_src:40.0.0.1,output:a",
                   "table=1,priority=1,actions=output:b"],
                  "bucket=actions=resubmit(,1),bucket=actions=drop", True),
    "copy and ct": (["ip,actions=output:c,dec_ttl,group:1"],
                    "bucket=actions=output:a,bucket=actions=ct(table=1)",
                    True),
    "dead bucket": (["ip,actions=group:1"],
                    "bucket=watch_port:77,actions=output:c," + BUCKETS, True),
    "long packets": (["ip,actions=check_pkt_larger(90)->reg0[0],resubmit(,1)",
                      "table=1,reg0=1,actions=output:c",
                      "table=1,reg0=0,actions=group:1"], BUCKETS, True),
    "learn": (["ip,actions=group:1", "table=1,ip,actions=learn(table=9,"
               "hard_timeout=900,eth_type=0x800,ip_proto),output:c"],
              BUCKETS + ",bucket=actions=resubmit(,1)", False),
    "second group": (["ip,actions=group:1"], "bucket=actions=output:c,"
                     "bucket=actions=group:2,bucket=actions=group:2", False),
    "too many": (["ip,actions=group:1"], ",".join(
        f"bucket=actions=mod_dl_src:02:0:0:0:0:{i:x},output:a"
        for i in range(65)), False),
}


def group_shapes(box):
    rig = openflow_rig(box, "abc")
    switch = rig.switch
    frames = [*connections(100, bytes(30)), *connections(300),
              *connections(300, vlan=5)]
    switch.ofctl("add-group", "br0", "group_id=2,type=select," + BUCKETS)
    for name, (flows, buckets, fits) in SHAPES.items():
        print(name)
        switch.ofctl("--may-create", "mod-group", "br0",
                     f"group_id=1,type=select,{buckets}")
        switch.set_flows("br0", ["table=1,priority=0,actions=output:b",
                                 *flows])
        output, _ = rig.compare(
            frames, (VERIFY, ON), stock=False,
            base=STOCK_PLACEMENT if name == "second group" else {})
        assert any(output.values())
        assert bool(megaflows(switch, "select(")) == fits


def first_packet(box):
    """A bucket's first packet teaches a bridge, and a megaflow's is counted,
    before any revalidator runs."""
    rig = openflow_rig(box, "")
    switch = rig.switch
    for i, name in enumerate("ab", 1):
        switch.add_bridge(name)
        switch.vsctl(*(
            f"add-port br0 to-{name} -- set Interface to-{name} type=patch "
            f"options:peer=from-{name} ofport_request={i} -- add-port {name} "
            f"from-{name} -- set Interface from-{name} type=patch "
            f"options:peer=to-{name}").split())
    switch.ofctl("add-group", "br0", "group_id=1,type=select,"
                 "bucket=actions=output:1,bucket=actions=output:2")
    switch.set_flows("br0", ["tcp,dl_vlan=5,actions=pop_vlan,group:1"])
    frames = connections(50, vlan=5)

    def counts():
        return [int(n) for n in re.findall(
            r"(?:,|:)(?:packet|byte)_count=(\d+)",
            switch.ofctl("dump-group-stats", "br0"))]

    rig.generator.play(frames[:1])
    switch.wait_idle()
    taken = counts()[2::2]
    assert [packets.HOST_MAC in switch.appctl("fdb/show", name)
            for name in "ab"] == [n == 1 for n in taken]
    rig.generator.play(frames)
    switch.wait_idle()
    assert all(packets.HOST_MAC in switch.appctl("fdb/show", name)
               for name in "ab")

    switch.settle()
    switch.appctl("revalidator/purge")
    before = counts()
    rig.generator.play(frames[:1])
    switch.wait_idle()
    for _ in ("at once", "after a revalidation"):
        assert [b - a for a, b in zip(before, counts())] == [
            n * size for n in (1, *taken) for size in (1, len(frames[0]) - 4)]
        switch.settle()
    assert megaflows(switch, "select(")


def after_a_tunnel(box):
    """A copy goes into a tunnel before the packet comes to its group."""
    rig = openflow_rig(box)
    switch = rig.switch
    switch.add_bridge("underlay")
    switch.add_address("underlay", "192.0.2.1/24")
    rig.recorders["out"] = switch.add_recorder("underlay", "out")
    switch.add_port("br0", "far", "type=vxlan", "options:remote_ip=192.0.2.2")
    switch.appctl("tnl/neigh/set", "underlay", "192.0.2.2", "02:0:0:0:0:9")
    switch.set_flows("underlay", ["udp,tp_dst=4789,actions=output:out"])
    switch.ofctl("add-group", "br0", "group_id=1,type=select," + BUCKETS)
    switch.set_flows("br0", ["tcp,actions=output:far,group:1"])
    output, _ = rig.compare(connections(200), stock=False)
    assert len(output["out"]) == len(output["a"]) + len(output["b"]) == 200
    assert megaflows(switch, "select(")


def counts_through_changes(box):
    """A rule behind a group counts each packet once, however the group and the
    megaflow change under traffic."""
    rig = openflow_rig(box, "a", KEEP)
    switch = rig.switch

    def set_group(n):
        switch.ofctl("--may-create", "mod-group", "br0",
                     "group_id=1,type=select," + ",".join(
                         f"bucket=actions=mod_dl_src:02:0:0:0:0:{i:x},"
                         "resubmit(,1)" for i in range(n)))
        switch.settle()

    set_group(2)
    switch.set_flows("br0", ["tcp,actions=group:1",
                             "table=1,actions=output:a"])
    rig.generator.load(connections(500))
    rig.generator.start(rate=5000, patient=True)
    for n in (2, 3, 3, 70, 64, 1, 2):
        set_group(n)
        wait_until(f"{n} buckets in use", lambda: n == 70 or any(
            line.count("bucket(") == n for line in megaflows(switch)))
    sent = rig.generator.stop()["sent"]
    assert len(rig.output()["a"]) == sent

    switch.appctl("revalidator/purge")
    assert f"n_packets={sent}," in switch.ofctl("dump-flows", "br0", "table=1")
