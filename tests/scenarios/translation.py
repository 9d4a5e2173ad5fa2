# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Faults of stock in translating OpenFlow, and in revalidating megaflows."""

import ipaddress
import os
import re
import struct

from spillway_rig import packets, rpc, sandbox
from spillway_rig.generator import Generator
from spillway_rig.switch import NULL_PORT

from .common import bridge, each_mode, openflow_rig, stock_rig, wait_until

KEEP = {"max-idle": 3600000}
BROADCAST = "ff:ff:ff:ff:ff:ff"
ICMPV6 = 58


def _udp(sport=1, dst="20.0.0.1", **options):
    return packets.ip("10.0.0.2", dst, packets.UDP, packets.udp(sport, 2),
                      **options)


def _play(rig, frames):
    """Returns what comes out, for the ports at which anything does."""
    rig.generator.play(frames)
    return {port: out for port, out in rig.output().items() if out}


def _spoil_free_memory():
    """Makes glibc fill all that the next daemon allocates or frees."""
    os.environ["GLIBC_TUNABLES"] = ("glibc.malloc.tcache_count=0:"
                                    "glibc.malloc.perturb=170")


def _add_second_bridge(switch):
    """Joins br1 to br0 by patch ports, and returns the recorder on it."""
    switch.add_bridge("br1")
    switch.vsctl(*"""
        add-port br0 to1 -- set Interface to1 type=patch options:peer=to0 --
        add-port br1 to0 -- set Interface to0 type=patch options:peer=to1
        """.split())
    return switch.add_recorder("br1", "far")


def _resume_packets(switch):
    """Starts a controller that resumes each packet that is paused."""
    control = switch.dir / "monitor.ctl"
    switch.sandbox.start(switch.dir, [
        sandbox.program("ovs-ofctl"), f"--unixctl={control}", "monitor", "br0",
        "resume"], log="monitor")
    wait_until("the controller", lambda: rpc.is_listening(control))
    rpc.call(control, "ofctl/barrier", [])


def clone_nat(box):
    """A copy goes through NAT, as OVN's does at a router on a flooded switch.
    The original goes on afterwards."""
    rig = openflow_rig(box, "ab", KEEP)
    switch = rig.switch
    rig.recorders["far"] = _add_second_bridge(switch)
    nat = "ip,actions=ct(commit,nat(dst=30.0.0.1),table=2)"
    switch.set_flows("br1", ["actions=resubmit(,1)", f"table=1,{nat}",
                             "table=2,actions=far"])
    switch.ofctl("add-group", "br0",
                 "group_id=1,type=indirect,bucket=actions=resubmit(,1)")
    source = "02:00:00:00:00:07"
    for _ in each_mode(switch):
        for copy, port in (("clone(resubmit(,1))", "a"), ("to1", "far"),
                           ("clone(resubmit(,3))", "a"),
                           ("clone(group:1)", "a")):
            switch.set_flows("br0", [
                f"actions=mod_dl_src:{source},{copy},b", f"table=1,{nat}",
                "table=2,actions=a",
                "table=3,actions=clone(resubmit(,1)),note:00"])
            assert _play(rig, [_udp()] * 50) == {
                port: [_udp(dst="30.0.0.1", src_mac=source)] * 50,
                "b": [_udp(src_mac=source)] * 50}, copy

            # A trace runs the actions too, but for their outputs.
            switch.appctl("ofproto/trace", "br0", "in_port=in", _udp().hex())
            assert not any(rig.output().values()), copy


def clone_meter(box):
    rig = openflow_rig(box, "ab", KEEP)
    switch = rig.switch
    switch.ofctl("add-meter", "br0", "meter=1,pktps,band=type=drop,rate=1")
    switch.set_flows("br0", ["actions=clone(resubmit(,1)),b",
                             "table=1,actions=meter:1,a"])
    for _ in each_mode(switch):
        output = _play(rig, [_udp()] * 500)
        assert len(output.get("b", [])) == 500 > len(output.get("a", []))


def clone_ct_clear(box):
    """OVN starts each copy that goes to another datapath with ct_clear."""
    rig = openflow_rig(box, "ab", KEEP)
    switch = rig.switch
    switch.set_flows("br0", [
        "ip,actions=ct(table=1)",
        "table=1,actions=" + ",".join(["clone(ct_clear,resubmit(,2))"] * 2),
        "table=2,ct_state=-trk,actions=a", "table=2,ct_state=+trk,actions=b"])
    for _ in each_mode(switch):
        assert _play(rig, [_udp()] * 50) == {"a": [_udp()] * 100}


def clone_last(box):
    """OVN's pop after a resubmit hides from translation that nothing follows
    a clone.  That must not cost a clone in the datapath that stock lacks."""
    hidden = "push:in_port,clone(resubmit(,{})),pop:in_port"

    def clones(rig, start):
        rig.switch.set_flows("br0", [
            f"actions={start}" + hidden.format(1),
            "table=1,ip,actions=ct(zone=1)," + hidden.format(2),
            "table=2,ip,actions=" + hidden.format(3),
            "table=3,ip,actions=ct(zone=2),a"])
        assert _play(rig, [_udp()] * 50) == {"a": [_udp()] * 50}
        megaflows = rig.switch.appctl("dpctl/dump-flows")
        assert "zone=2" in megaflows, megaflows
        return megaflows.count("clone")

    ours, stock = openflow_rig(box, "a", KEEP), stock_rig(box, "a")
    for start in ("", "check_pkt_larger(1000)->reg0[0],"):
        assert clones(ours, start) == clones(stock, start)


def packet_out(box):
    """A controller's packet recirculates beyond a patch port, twice."""
    switch = bridge(box)
    recorder = _add_second_bridge(switch)
    switch.set_flows("br1", ["in_port=to0,ip,actions=ct(table=1)",
                             "table=1,in_port=to0,ip,actions=ct(table=2)",
                             "table=2,in_port=to0,actions=far"])
    for _ in range(2):
        switch.ofctl("packet-out", "br0", "in_port=controller "
                     f"packet={_udp().hex()} actions=to1")
        switch.settle()
        assert recorder.read() == [_udp()]


def resume_learn(box):
    _spoil_free_memory()
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.set_flows("br0", ["udp,actions=controller(pause),"
                             "learn(table=1,eth_type=0x800,ip_dst),a"])
    _resume_packets(switch)
    for _ in range(2):      # The second finds its rule already there.
        rig.generator.play([_udp()])
        assert wait_until("the packet", lambda: rig.output()["a"]) == [_udp()]
    assert "nw_dst=20.0.0.1" in switch.ofctl("dump-flows", "br0", "table=1")


def pause_meter(box):
    """OVN limits its DHCP and DNS requests in this way."""
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.ofctl("add-meter", "br0",
                 "meter=1,pktps,stats,band=type=drop,rate=1")
    switch.set_flows("br0", ["actions=controller(pause,meter_id=1),a"])
    _resume_packets(switch)
    resumed = _play(rig, [_udp()] * 50).get("a", [])
    stats = switch.ofctl("meter-stats", "br0")
    dropped = int(re.search(r" packet_count:(\d+)", stats)[1])
    assert "packet_in_count:50 " in stats and 0 < dropped < 50, stats

    def all_resumed():
        resumed.extend(rig.output()["a"])
        return resumed == [_udp()] * (50 - dropped)
    wait_until("the other packets", all_resumed)


def learn_order(box):
    """Two megaflows learn one rule.  The later packet must decide."""
    rig = openflow_rig(box, "a", {**KEEP, "max-revalidator": 500})
    switch = rig.switch
    switch.set_flows("br0", [
        "udp,actions=learn(table=1,eth_type=0x800,ip_dst,"
        "load:udp_src->reg0[0..15]),a"])
    for ports in ((1, 2), (2, 1)) * 3:
        for port in ports:
            _play(rig, [_udp(port)])
        switch.settle()
        rule = switch.ofctl("dump-flows", "br0", "table=1")
        assert f":{ports[1]:#x}" in rule.partition("actions")[2], (ports, rule)


def deleted_megaflows(box):
    """The second deletion comes before any revalidator has seen them."""
    rig = openflow_rig(box, "a", {**KEEP, "max-revalidator": 500})
    switch = rig.switch
    switch.set_flows("br0", ["actions=a"])

    def has_megaflow():
        assert _play(rig, [_udp()]) == {"a": [_udp()]}
        return "actions:" in switch.appctl("dpctl/dump-flows")

    assert has_megaflow()
    switch.settle()
    switch.appctl("dpctl/del-flows")
    wait_until("a new megaflow", has_megaflow)

    for _ in range(3):
        switch.appctl("revalidator/purge")
        switch.appctl("revalidator/wait")
        assert has_megaflow()
        switch.appctl("dpctl/del-flows")
        wait_until("a new megaflow", has_megaflow)


def _solicitation(target):
    return packets.ip("fd00::2", "fd00::1", ICMPV6,
                      struct.pack("!B7x", 135)
                      + ipaddress.ip_address(target).packed, ttl=255)


def neighbor_target(box):
    """A rule on the target, but not on the code, comes under a megaflow."""
    rig = openflow_rig(box, "ab", KEEP)
    switch = rig.switch
    one, other = _solicitation("fd00::1"), _solicitation("fd00::9")
    rules = ["priority=1,icmp6,icmp_type=135,actions=a",
             "priority=2,icmp6,icmp_type=135,nd_target=fd00::9,actions=b"]
    for _ in each_mode(switch):
        switch.set_flows("br0", rules[:1])
        switch.appctl("revalidator/purge")
        assert _play(rig, [one, other]) == {"a": [one, other]}
        switch.set_flows("br0", rules)
        assert _play(rig, [one, other]) == {"a": [one], "b": [other]}
        switch.set_flows("br0", [*rules, "table=1,actions=drop"])
        assert switch.appctl("dpctl/dump-flows").count("actions:") == 2


def last_stage(box):
    """A packet has a rule's port, but not its TCP flags."""
    rig = openflow_rig(box, "ab", KEEP)
    switch = rig.switch
    switch.set_flows("br0", ["tcp,tp_dst=22,tcp_flags=+syn,actions=b",
                             "priority=1,actions=a"])
    ack, syn = (packets.ip("10.0.0.2", "20.0.0.1", packets.TCP,
                           packets.tcp(1, 22, flags))
                for flags in (packets.ACK, packets.SYN))
    for _ in each_mode(switch):
        assert _play(rig, [ack]) == {"a": [ack]}
        assert _play(rig, [syn]) == {"b": [syn]}


def short_mld(box):
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.vsctl("set", "Bridge", "br0", "mcast_snooping_enable=true")
    group = ipaddress.ip_address("ff05::7")

    def message(kind, rest):
        body = struct.pack("!B7x", kind) + rest
        ends = ipaddress.ip_address("fe80::2"), group
        total = packets.checksum(b"".join(end.packed for end in ends)
                                 + struct.pack("!HH", len(body), ICMPV6)
                                 + body)
        return packets.ip(*ends, ICMPV6, body[:2] + total + body[4:], ttl=1,
                          dst_mac="33:33:00:00:00:07")

    _play(rig, [message(kind, group.packed[:size])
                for kind in (131, 132, 143) for size in (0, 15)])
    assert "ff05" not in switch.appctl("mdb/show", "br0")
    _play(rig, [message(131, group.packed)])
    assert str(group) in switch.appctl("mdb/show", "br0")


def spanning_tree_off(box, protocol):
    rig = openflow_rig(box, "ab")
    switch = rig.switch
    frame = _udp(dst_mac=BROADCAST)
    for port in ("in", "a", "b"):
        switch.vsctl("set", "Port", port,
                     "other_config:rstp-port-admin-edge=true")
    switch.vsctl("set", "Bridge", "br0", "other_config:stp-max-age=6",
                 "other_config:stp-forward-delay=4", f"{protocol}_enable=true")
    wait_until("forwarding", lambda: switch.appctl(
        f"{protocol}/show").lower().count("forwarding") == 3)
    switch.vsctl("set", "Bridge", "br0", f"{protocol}_enable=false")
    switch.settle()
    rig.output()        # BPDUs.
    assert _play(rig, [frame]) == {"a": [frame], "b": [frame]}


def vlans_change(box, column):
    """A port's other VLANs change while each packet makes an upcall."""
    _spoil_free_memory()
    switch = bridge(box, {"flow-limit": 0, "vlan-limit": 2})
    device = switch.add_cable("br0", "in")
    switch.add_device("br0", "out", NULL_PORT)
    if column == "cvlans":
        switch.vsctl("set", "Port", "in", "vlan_mode=dot1q-tunnel", "tag=5")
    switch.vsctl("set", "Port", "in", f"{column}=1000")
    # These make each reconfiguration take longer.
    switch.add_bridge("br1")
    switch.vsctl(*"".join(f" -- add-port br1 p{i} -- set Interface p{i} "
                          f"type=patch options:peer=p{i ^ 1}"
                          for i in range(200)).split())
    switch.set_flows("br1", ["actions=drop"])
    generator = Generator(box, [device]).connect()
    generator.load([_udp(vlan=1000)])
    generator.start(rate=20000, patient=True)
    wait_until("traffic", lambda: switch.port_stats()["out"]["tx"])
    for vlan in range(1, 40):
        switch.vsctl("set", "Port", "in", f"{column}=1000,{vlan}")
    offered = generator.stop()["sent"]
    switch.wait_idle()
    sent = switch.port_stats()["out"]["tx"]
    assert sent == offered, (sent, offered)


def _mirror(switch, selected, output):
    switch.vsctl(*f"""--id=@s get Port {selected} -- --id=@o get Port {output}
        -- --id=@m create Mirror name=m select-dst-port=@s output-port=@o
        -- set Bridge br0 mirrors=@m""".split())


def mirror_bond(box):
    rig = openflow_rig(box, "a", KEEP)
    switch = rig.switch
    switch.add_bond("br0", "bond", dict.fromkeys(["m0", "m1"], NULL_PORT))
    _mirror(switch, "bond", "a")
    frames = [_udp(port) for port in range(50)]
    for lb_output in ("false", "true"):
        switch.vsctl("set", "Port", "bond",
                     f"other_config:lb-output-action={lb_output}")
        for _ in each_mode(switch):
            switch.answer_lacp("br0", ["m0", "m1"])
            switch.settle()
            mirrored = [frame for frame in _play(rig, frames)["a"]
                        if frame in frames]
            assert sorted(mirrored) == frames, (lb_output, len(mirrored))


def mirror_registers(box):
    rig = openflow_rig(box, "ab", KEEP)
    switch = rig.switch
    _mirror(switch, "a", "b")
    switch.vsctl("set", "Mirror", "m", "select-all=true")
    switch.set_flows("br0", ["actions=load:1->reg0,load:1->metadata,a"])
    for _ in each_mode(switch):
        assert _play(rig, [_udp()]) == {"a": [_udp()], "b": [_udp()]}


def loop(box):
    """A loop of logical routers, with the stack that Red Hat's unit allows."""
    rig = openflow_rig(box, "a", own_network=False,
                       wrapper=["prlimit", f"--stack={2 << 20}"])
    switch = rig.switch
    for step in ("resubmit(,{})", "clone(resubmit(,{}))"):
        switch.set_flows("br0", [
            "priority=65535,udp,udp_src=7,actions=a",
            *(f"table={i},actions=" + step.format((i + 1) % 63)
              for i in range(63))])
        assert _play(rig, [_udp(), _udp(7)]) == {"a": [_udp(7)]}
