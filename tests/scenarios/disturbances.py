# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Changes that stock misses, and non-changes that it acts on."""

import itertools
import re
import struct

from spillway_rig import packets
from spillway_rig.generator import Generator
from spillway_rig.switch import NULL_PORT

from . import datagrams
from .common import bridge, each_mode, openflow_rig, wait_until

KEEP = {"max-idle": 3600000}
ENDS = (("10.0.0.2", "20.0.0.1"), ("fd00::2", "2001:db8:1::1"))
FRAMES = [datagrams.udp(*ends, port, 2).frames()[0]
          for ends in ENDS for port in range(1000, 1200)]


def overlap(box):
    """A narrow megaflow outlives its route, inside a wide one."""
    rig = openflow_rig(box, "abc", KEEP)
    switch = rig.switch
    switch.vsctl("--", "--id=@t", "create", "Flow_Table",
                 "prefixes=ip_dst,ipv6_dst", "--", "set", "Bridge", "br0",
                 "flow_tables:0=@t")
    for _ in each_mode(switch):
        for src, match, net, wide, narrow in (
                ("10.0.0.2", "ip,nw_dst", "10.{}.{}.{}", 16, 24),
                ("fd00::2", "ipv6,ipv6_dst", "2001:{}:{}::{}", 32, 48)):
            switch.appctl("revalidator/purge")
            # The first makes the datapath try the wide mask first.
            other = f"{match}={net.format(9, 0, 0)}/{wide},actions=a"
            for network, length, port, host in (
                    ((9, 0), wide, "a", (9, 0)), ((1, 1), narrow, "a", (1, 1)),
                    ((1, 0), wide, "b", (1, 2)), ((1, 0), wide, "c", (1, 1))):
                switch.set_flows("br0", [
                    other, f"{match}={net.format(*network, 0)}/{length},"
                    f"actions={port}"])
                dst = net.format(*host, 1)
                frames = datagrams.udp(src, dst, 1, 2).frames()
                rig.generator.play(frames)
                assert rig.output()[port] == frames
            actions = re.findall(r"dst=(?:10\.1\.|2001:1:).* actions:(.*)",
                                 switch.appctl("dpctl/dump-flows"))
            assert len(actions) == 2 and len(set(actions)) == 1, actions


def mirror(box):
    """It starts, changes and ends under a megaflow."""
    rig = openflow_rig(box, "abc", KEEP)
    switch = rig.switch
    switch.set_flows("br0", ["actions=output:a"])

    def expect(*ports):
        switch.settle()
        rig.generator.play(FRAMES)
        assert {port: len(frames) for port, frames in rig.output().items()
                if frames} == dict.fromkeys(ports, len(FRAMES))

    for _ in each_mode(switch):
        expect("a")
        switch.vsctl(*"""--id=@p get Port b -- --id=@m create Mirror name=m
            select-all=true output-port=@p -- set Bridge br0 mirrors=@m
            """.split())
        expect("a", "b")
        switch.vsctl(*"--id=@p get Port c -- set Mirror m output-port=@p"
                     .split())
        expect("a", "c")
        switch.vsctl("clear", "Bridge", "br0", "mirrors")
        expect("a")


def _every_protocol():
    frames = [packets.ethernet(kind, bytes.fromhex("0001080006040001")
                               + bytes([1] * 38))
              for kind in (0x0806, 0x8035, 0x8847, 0x88cc, 0x894f, 0x9000)]
    for ends in ENDS:
        frames += [packets.ip(*ends, protocol, struct.pack("!BB", kind, 0)
                              + packets.tcp(1, 2)[2:])
                   for protocol in (0, 1, 2, 4, 6, 17, 33, 41, 47, 50, 58, 59,
                                    89, 112, 132, 136, 253)
                   for kind in (8, 17, 128, 135)]
        frames += datagrams.udp(*ends, 1, 2, bytes(2000)).frames(1280, 1)
    return frames


PIPELINES = (
    ["actions=group:1"],
    ["actions=multipath(symmetric_l4,50,modulo_n,2,0,reg0[]),a"],
    [*(f"{match},actions=a" for match in (
        "tcp,tp_dst=80", "udp6,tp_dst=80", "sctp,tp_dst=80",
        "icmp,icmp_type=3", "icmp6,icmp_type=135,nd_target=::1",
        "tcp,tcp_flags=+syn")),
     "priority=1,actions=b"],
    ["ip,actions=ct(commit,table=1)", "ipv6,actions=ct(commit,table=1)",
     "table=1,ct_state=+new+trk,ip,ct_nw_proto=17,ct_tp_dst=5,actions=a",
     "table=1,priority=1,actions=b"],
    ["ip,actions=dec_ttl,mod_nw_dst:30.0.0.1,a", "ipv6,actions=dec_ttl,a"],
    ["actions=normal"])


def quiet_revalidation(box):
    rig = openflow_rig(box, "ab", KEEP)
    switch = rig.switch
    switch.ofctl("add-group", "br0", "group_id=1,type=select,selection_method="
                 "hash,bucket=actions=a,bucket=actions=b")
    frames, cookies = _every_protocol(), itertools.count(1)

    def megaflows():
        return dict(re.findall(r"(ufid:\S+) (.*?), packets", switch.appctl(
            "dpctl/dump-flows", "-m")))

    for mode in ("off", "on"):
        switch.configure({"ecmp-fastpath": mode})
        for flows in PIPELINES:
            switch.set_flows("br0", flows)
            switch.appctl("revalidator/purge")
            for _ in range(2):      # A bridge learns, and conntrack too.
                switch.settle()
                rig.generator.play(frames)
                rig.output()
            before = megaflows()
            switch.ofctl("add-flow", "br0",
                         f"table=99,cookie={next(cookies)},actions=drop")
            switch.settle()
            gone = [before[ufid] for ufid in before.keys() - megaflows()]
            assert before and not gone, (flows, len(gone), gone[:3])


def bond_basis(box):
    switch = bridge(box, KEEP)
    members = ["m0", "m1"]
    device = switch.add_cable("br0", "in", slots=4096)
    switch.add_bond("br0", "bond", dict.fromkeys(members, NULL_PORT))
    generator = Generator(box, [device]).connect()
    generator.load(FRAMES)
    switch.appctl("fdb/add", "br0", "m0", "0", packets.ROUTER_MAC)

    def sent():
        return sum(switch.port_stats()[name]["tx"] for name in members)

    for lb_output in ("true", "false"):
        switch.vsctl("set", "Port", "bond",
                     f"other_config:lb-output-action={lb_output}")
        for _ in each_mode(switch):
            switch.answer_lacp("br0", members)
            switch.settle()
            before = sent()
            generator.start(rate=100000, patient=True)
            wait_until("traffic", lambda: sent() > before + 1000)
            for basis in range(5):
                switch.vsctl("set", "Port", "bond",
                             f"other_config:bond-hash-basis={basis}")
                switch.settle()
            offered = generator.stop()["sent"]
            switch.wait_idle()
            # The members also send LACP.
            assert 0 <= sent() - before - offered < 20, (sent() - before,
                                                         offered)


def bond_primary(box):
    """Nothing else here starts a revalidation, which would hide the fault."""
    switch = bridge(box, KEEP)
    members = ["m0", "m1"]
    device = switch.add_cable("br0", "in")
    switch.add_bond("br0", "bond", dict.fromkeys(members, NULL_PORT))
    switch.vsctl("set", "Port", "bond", "bond_mode=active-backup", "lacp=off")
    generator = Generator(box, [device]).connect()
    generator.load(FRAMES)
    switch.appctl("fdb/add", "br0", "m0", "0", packets.ROUTER_MAC)
    generator.start(rate=10000)

    def sent():
        return switch.port_stats()[primary]["tx"]

    for primary in members * 50:
        before = sent()
        switch.vsctl("set", "Port", "bond",
                     f"other_config:bond-primary={primary}")
        wait_until(f"traffic on {primary}", lambda: sent() > before + 100)
