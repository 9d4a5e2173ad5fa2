# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Megaflows that PMDs share, and buckets' translations that routes share."""

import collections
import json
import re

from spillway_rig import conversations, ovn, packets, rss
from spillway_rig.switch import cpu_mask

from .checks import findings
from .common import (NO_WAITING, VERIFY, gateway_rig, openflow_rig, tool,
                     wait_until)
from .routes import KEEP, megaflows, upcalls

NETWORKS = ovn.prefixes(50)
HOSTS = ovn.destinations(NETWORKS, len(NETWORKS))


def _flows(n_queues, hosts=HOSTS):
    return conversations.frames_of(rss.to_all_queues(hosts, n_queues))


def _coverage(switch, name):
    return int(switch.appctl("coverage/read-counter", name))


def _count(switch):
    return int(re.search(r"flows: (\d+)", switch.appctl("dpctl/show"))[1])


def _rule_packets(switch, match, bridge="br0"):
    switch.settle()
    return [int(n) for n in re.findall(
        r"n_packets=(\d+)", switch.ofctl("dump-flows", bridge, match))]


def _set_routes(switch, mark):
    """Packets leave by a or b, with 'mark' in their source address."""
    switch.set_flows("br0", [
        *(f"ip,nw_dst={network},actions=mod_dl_src:02:0:0:0:0:{mark:x},group:1"
          for network in NETWORKS), "table=1,reg0=1,actions=output:a",
        "table=1,reg0=2,actions=output:b"])


def _many_pmds(box, n_pmds, config=None):
    box.pmds, box.nic = n_pmds, "mlx5"
    rig = openflow_rig(box, config={**KEEP, **NO_WAITING, **(config or {})})
    rig.switch.ofctl("add-group", "br0", "group_id=1,type=select," + ",".join(
        f"bucket=set_field:{i}->reg0,resubmit(,1)" for i in (1, 2)))
    _set_routes(rig.switch, 1)
    return rig


def _marks(rig, frames):
    rig.generator.play(frames)
    return collections.Counter(frame[11] for output in rig.output().values()
                               for frame in output)


def shared(box, n_pmds):
    """Each PMD meets each route, in the fast path and on the stock path."""
    n_pmds = int(n_pmds)
    rig = _many_pmds(box, n_pmds, VERIFY)
    switch = rig.switch
    plain = _flows(n_pmds)
    frames = plain + [*map(packets.with_ip_options, plain)] * 3

    # PMDs that meet a route at the same moment each make an upcall.
    assert _marks(rig, plain[::n_pmds]) == {1: len(HOSTS)}
    assert _marks(rig, frames) == {1: len(frames)}
    assert upcalls(switch) == _count(switch) == len(HOSTS)
    wait_until("the replicas to be counted", lambda: _coverage(
        switch, "megaflow_replica") == len(HOSTS) * (n_pmds - 1))

    def listed(*args):
        return sorted(map(int, re.findall(
            r"packets:(\d+)", switch.appctl("dpctl/dump-flows", *args))))

    # An upcall's packet counts in no megaflow.
    for core in range(n_pmds):
        assert listed(f"pmd={core}") == [4] * len(HOSTS), core
    assert listed() == [4] * len(HOSTS) * n_pmds
    assert switch.appctl("dpctl/dump-flows").count("flow-dump from") == n_pmds
    assert _rule_packets(switch, "table=0") == [4 * n_pmds + 1] * len(HOSTS)

    _set_routes(switch, 2)
    assert _marks(rig, frames) == {2: len(frames)}
    assert upcalls(switch) == len(HOSTS)
    assert sum(_rule_packets(switch, "table=1")) == (2 * len(frames)
                                                     + len(HOSTS))
    assert not switch.pmd_stats()["ecmp fastpath differences"]

    switch.ofctl("add-flow", "br0", "priority=65535,udp,actions=drop")
    switch.settle()
    assert not _marks(rig, frames)
    assert _rule_packets(switch, "udp") == [len(frames)]


def owner_goes(box):
    """The PMD that made the megaflows stops, and later all stop sharing."""
    rig = _many_pmds(box, 4)
    switch = rig.switch
    plain = _flows(4)
    frames = plain + [*map(packets.with_ip_options, plain)] * 2
    n_sent = 0

    def send(batch):
        nonlocal n_sent
        n_sent += len(batch)
        rig.generator.play(batch)
        switch.wait_idle()
        assert sum(_rule_packets(switch, "table=0")) == n_sent
        assert sum(_rule_packets(switch, "table=1")) == n_sent

    send(plain[::4])
    send(frames)
    owner, = (core for core, n in switch.received_by_pmd().items()
              if n == 4 * len(HOSTS))
    others = {*range(4)} - {owner}
    for cpus in (others, range(4)):
        switch.configure({"pmd-cpu-mask": cpu_mask(cpus)})
        send(plain[::4])
        send(frames)
        assert _count(switch) == len(HOSTS)

    switch.configure({"ecmp-fastpath": "off"})
    send(frames)
    assert _count(switch) == 4 * len(HOSTS)
    switch.appctl("dpctl/del-flows")
    assert not _count(switch) and not megaflows(switch)


def changes_under_traffic(box):
    """No packet is lost, or counted twice, as megaflows get new actions."""
    rig = _many_pmds(box, 4, VERIFY)
    switch = rig.switch
    plain = _flows(4)
    frames = plain + [*map(packets.with_ip_options, plain[::3])]
    assert _marks(rig, plain[::4] + frames) == {1: len(HOSTS) + len(frames)}

    rig.generator.load(frames)
    rig.generator.start(rate=5000, patient=True)
    for mark in range(2, 12):
        _set_routes(switch, mark)
    sent = rig.generator.stop()["sent"]
    assert sum(map(len, rig.output().values())) == sent
    assert _marks(rig, frames) == {11: len(frames)}
    assert sum(_rule_packets(switch, "table=1")) == (sent + 2 * len(frames)
                                                     + len(HOSTS))
    assert not switch.pmd_stats()["ecmp fastpath differences"]


def _assert_translations(switch, n):
    """Those of megaflows that have gone last for a moment more."""
    wait_until(f"{n} translations",
               lambda: switch.show("ecmp")["n_group_translations"] == n)


def one_translation(box, groups):
    """Routes have one group, each their own, or OVN's rules."""
    frames = _flows(40)
    if groups == "ovn":
        rig = gateway_rig(box, NETWORKS, KEEP, n_next_hops=8)
        rig.gateway.ovn.pause()
    else:
        rig = openflow_rig(box, config=KEEP)
        n = len(NETWORKS) if groups == "own" else 1
        buckets = ",".join(f"bucket=mod_dl_dst:02:0:0:0:0:{i},resubmit(,1)"
                           for i in range(8))
        rig.switch.ofctl("add-groups", "br0", "-", stdin="\n".join(
            f"group_id={i},type=select,{buckets}" for i in range(n)))
        rig.switch.set_flows("br0", [
            "table=1,actions=output:a",
            *(f"cookie={i},ip,nw_dst={network},actions=dec_ttl,group:{i % n}"
              for i, network in enumerate(NETWORKS))])

    output, _ = rig.run(lambda: rig.generator.play(frames))
    assert len({frame[:6] for sent in output.values() for frame in sent}) == 8
    _assert_translations(rig.switch, 1)

    # Each revalidation translates it again, but not each route.
    wait_until("the upcalls to be counted", lambda: _coverage(
        rig.switch, "ecmp_group_inlined") >= len(NETWORKS))
    assert _coverage(rig.switch, "ecmp_group_translated") < len(NETWORKS) / 2

    rig.compare(frames, base=NO_WAITING)

    # Each route's own rules, or its group, count just its packets.
    _, counts = rig.run(lambda: rig.generator.play(frames))
    own = collections.Counter()
    for key, n in counts.items():
        if groups == "own" and key[1:2] == ("group",) and key[3]:
            own[key[2]] += n * (key[4] == "packets")
        elif groups == "ovn" and key[-1] == "packets" and (
                m := re.search(r"reg8=0x[1-8](\w{4})(,|/0xffffffff)",
                               str(key[2]))):
            own[m[1]] += n
    assert [*own.values()] == [40] * len(NETWORKS) * (groups != "one"), own


# What follows a route's own rule, and what that puts in the source address.
ROUTE = "move:reg8[0..7]->dl_src[0..7],output:a"
LOOK_ALIKES = {
    "moved": ([f"table=2,actions={ROUTE}"], lambda route, hop: route),
    "bucket": (["table=2,actions=set_field:0/0xffff->reg8,"
                "move:reg8[16..23]->dl_src[0..7],output:a"],
               lambda route, hop: (hop - route) % 2 + 1),
    "matched": ([f"table=2,reg8={i}/0xffff,actions=mod_dl_src:02:0:0:0:0:"
                 f"{i:x},output:a" for i in range(1, 9)],
                lambda route, hop: route),
    "restored": ([f"table=2,actions=clone(set_field:0->reg8),{ROUTE}"],
                 lambda route, hop: route),
    "half set": ([f"table=2,actions=set_field:0x10/0x10->reg8,{ROUTE}"],
                 lambda route, hop: route | 0x10),
    "frozen": (["table=2,ip,actions=ct(table=3)", f"table=3,actions={ROUTE}"],
               lambda route, hop: route),
    "action set": (["table=2,actions=set_field:0->reg8,"
                    "write_actions(resubmit(,3))", f"table=3,actions={ROUTE}"],
                   lambda route, hop: route),
    "cleared": ([f"table=2,actions=set_field:0->reg8,{ROUTE}"],
                lambda route, hop: 0),
    "one bit": (["table=2,reg8=0x8/0x8,actions=mod_dl_src:02:0:0:0:0:1,"
                 "output:a",
                 "table=2,priority=0,actions=mod_dl_src:02:0:0:0:0:0,"
                 "output:a"],
                lambda route, hop: route >> 3),
    "a switch's flags": (["table=2,metadata=2,reg8=0x30000/0x30000,"
                          "actions=drop",
                          "table=2,priority=0,actions=set_field:0->reg8,"
                          + ROUTE],
                         lambda route, hop: 0),
}
SHARED = ("cleared", "a switch's flags")


def like_ovn(box):
    """The tables are like OVN's, but go on to use a route's number."""
    rig = openflow_rig(box, "a", {**KEEP, **NO_WAITING})
    switch = rig.switch
    frames = _flows(20, HOSTS[1:9])
    switch.ofctl("add-group", "br0", "group_id=1,type=select," + ",".join(
        f"bucket=set_field:{i << 16}/0xffff0000->reg8,resubmit(,1)"
        for i in (1, 2)))

    # Every other route has its next hops in the other order.
    routes = [flow for i in range(1, 9) for flow in (
        f"ip,nw_dst={NETWORKS[i]},actions=set_field:{i}/0xffff->reg8,group:1",
        *(f"table=1,reg8={((hop - i) % 2 + 1) << 16 | i},actions=set_field:"
          f"{hop + 1}->reg0,mod_dl_dst:02:0:0:0:0:{hop},resubmit(,2)"
          for hop in (0, 1)))]
    for name, (flows, mark) in LOOK_ALIKES.items():
        switch.set_flows("br0", routes + flows)
        rig.generator.play(frames)
        output = rig.output()
        assert [frame[11] for frame in output["a"]] == [
            mark(frame[32], frame[5]) for frame in output["a"]], name
        assert len(output["a"]) == len(frames), name
        _assert_translations(switch, 1 if name in SHARED else 8)


def buckets_read_the_packet(box):
    """Routes with one group come to it with other registers, addresses and
    tags, and its buckets tell those apart."""
    rig = openflow_rig(box, "abc")
    switch = rig.switch
    switch.ofctl("add-group", "br0", "group_id=1,type=select," + ",".join(
        f"bucket=mod_dl_dst:02:0:0:0:0:{i},resubmit(,1)" for i in (1, 2)))
    switch.set_flows("br0", [
        *(f"ip,nw_dst={network},actions=set_field:{i % 3}->reg2,group:1"
          for i, network in enumerate(NETWORKS)),
        "table=1,priority=3,reg2=1,actions=output:c",
        "table=1,priority=2,ip,nw_dst=20.0.16.0/20,actions=output:b",
        "table=1,priority=1,actions=mod_vlan_vid:9,output:a"])
    frames = [packets.ip("10.0.0.2", host, packets.UDP, packets.udp(port, 2),
                         **tag)
              for tag in ({}, {"vlan": 5}) for host in HOSTS
              for port in range(4)]
    output, _ = rig.compare(frames)
    assert {port: {frame[32 + 4 * (frame[12] == 0x81)] for frame in sent}
            for port, sent in output.items()} == {
        "c": {*range(1, 50, 3)},
        "b": {*range(16, 32)} - {*range(1, 50, 3)},
        "a": {*range(16), *range(32, 50)} - {*range(1, 50, 3)}}


def action_set(box):
    """A long action set outlasts a group at which stock does not recirculate.
    """
    rig = openflow_rig(box, "ab")
    rig.switch.ofctl("add-group", "br0", "group_id=1,type=select,"
                     "selection_method=hash,fields(ip_src,udp_src),"
                     "bucket=output:a,bucket=output:a")
    rig.switch.set_flows("br0", [
        "actions=write_actions(mod_dl_dst:02:0:0:0:0:7,output:b),goto_table:1",
        "table=1,udp,actions=group:1"])
    frames = _flows(4, HOSTS[:2])
    output, _ = rig.compare(frames)
    assert len(output["a"]) == len(output["b"]) == len(frames)


def rule_change_time(box):
    rig = openflow_rig(box, config=KEEP)
    switch = rig.switch
    target = f"--target={switch.dir}/vswitchd.ctl"

    def seconds():
        families = json.loads(tool(box, "metrics", "--json", target).stdout)
        return [families[f"spillway_rule_change{kind}_seconds"]["samples"][0][
            "value"] for kind in ("", "_longest")]

    def severities():
        return [finding["severity"] for finding in findings(
            box, target, f"--db=unix:{switch.database}", "--interval=0.1")
            if finding["id"] == "slow-rule-change"]

    switch.set_flows("br0", ["actions=output:a"])
    rig.generator.play(_flows(1))
    wait_until("the revalidators to see the megaflow",
               lambda: "(max 0)" not in switch.appctl("upcall/show"))

    switch.appctl("revalidator/pause")
    switch.ofctl("add-flow", "br0", "actions=drop")
    wait_until("the change to be overdue", lambda: seconds()[0] >= 2)
    assert severities() == ["warning"]
    switch.appctl("revalidator/resume")
    switch.settle()
    latest, longest = seconds()
    assert latest == longest >= 2

    switch.set_flows("br0", ["actions=output:b"])
    latest, still = seconds()
    assert 0 < latest != longest <= still
    assert severities() == ["note" if latest < 2 else "warning"]
