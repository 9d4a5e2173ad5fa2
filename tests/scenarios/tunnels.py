# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Geneve and VXLAN, and the offloads that guests ask for, against the
distribution's daemon."""

import itertools
import math
import random
import struct

from spillway_rig import ovn, packets, sandbox, services, traffic
from spillway_rig.generator import Generator

from .common import (ON, VERIFY, Rig, base_version, bridge, fastpath_totals,
                     openflow_rig)
from .stateful import NETWORKS, compare, pair

# Each tunnel's type, far end and options.
TUNNELS = [(kind, remote, f"options:csum={csum}")
           for kind in ("geneve", "vxlan")
           for remote, csum in (("192.0.2.2", "true"), ("192.0.2.3", "false"),
                                ("fd00:f::2", "true"))]


def _pmd(rig):
    return fastpath_totals(rig.switch)


def add_underlay(rig, name):
    """The end of duplicate address detection would be a late change of routes,
    at which stock can lose a tunnel's packets."""
    rig.switch.vsctl("set", "Bridge", name,
                     f"other_config:hwaddr={services.TUNNEL_MAC}")
    rig.switch.add_address(name, "192.0.2.1/24")
    rig.switch.sandbox.run(
        rig.switch.dir, "nsenter", f"-t{rig.switch.process.pid}", "-n", "sh",
        "-ec", f"cd /proc/sys/net/ipv6/conf/{name};"
        "echo 0 > accept_dad; echo 0 > disable_ipv6;"
        f"{sandbox.program('ip')} address add fd00:f::1/64 dev {name} nodad")
    sandbox.wait_until("the IPv6 route", lambda: "fd00:f::1"
                       in rig.switch.appctl("ovs/route/show"))


def _add_tunnels(rig, name):
    for i, (kind, remote, option) in enumerate(TUNNELS):
        rig.switch.add_port(name, f"t{i}", f"type={kind}", "options:key=flow",
                            f"options:remote_ip={remote}", option)


def _add_way_out(rig, actions="output:wire"):
    """Gives br0 the tunnels, whose packets a recorder gets."""
    switch = rig.switch
    switch.add_bridge("br1")
    rig.recorders["wire"] = switch.add_recorder("br1", "wire")
    add_underlay(rig, "br1")
    switch.appctl("tnl/neigh/aging", "3600")
    for remote in {remote for _, remote, _ in TUNNELS}:
        switch.appctl("tnl/neigh/set", "br1", remote, services.FAR_MAC)
    switch.set_flows("br1", [f"udp,actions={actions}",
                             f"udp6,actions={actions}"])
    _add_tunnels(rig, "br0")


def _in_both_modes(rigs, frames):
    for config in (VERIFY, ON):
        rigs[1].switch.configure(config)
        compare(rigs, frames, count=False)
        rigs[1].switch.clear_stats()
        output = compare(rigs, frames)
        assert not _pmd(rigs[1])["differences"]
    return output, _pmd(rigs[1])


def push(box, tag):
    rigs = pair(box, "")
    for rig in rigs:
        _add_way_out(rig, "mod_vlan_vid:7," * (tag == "vlan") + "output:wire")
        rig.switch.ofctl("add-tlv-map", "br0",
                         "{class=0x102,type=0,len=8}->tun_metadata0")
        rig.switch.set_flows("br0", [
            f"{family},{field}={base}{i},actions=dec_ttl,set_tunnel:{i + 1},"
            f"set_field:{i}->tun_metadata0,output:t{i % len(TUNNELS)}"
            for family, field, base in (("ip", "nw_dst", "20.0.0."),
                                        ("ipv6", "ipv6_dst", "2001:db8:1::"))
            for i in range(8)])
    frames = list(traffic.varied(random.Random(1), NETWORKS, 1500, odd=0))
    frames = [frame for frame in frames if len(frame) < 1400]
    output, pmd = _in_both_modes(rigs, frames)
    assert len(output["wire"]) > 1000
    assert pmd["hits"] > 1000 and not pmd["partial_hits"], pmd


def _wrap(rng, inner, tunnels=TUNNELS, checksums=0.7):
    kind, remote, _ = rng.choice(tunnels)
    vni = rng.randrange(2) << 8
    port, header = ((6081, struct.pack("!HHI", 0, 0x6558, vni))
                    if kind == "geneve" else
                    (4789, struct.pack("!II", 8 << 24, vni)))
    return packets.ip(remote, "fd00:f::1" if ":" in remote else "192.0.2.1",
                      packets.UDP, packets.udp(rng.randrange(49152, 65536),
                                               port, header + inner),
                      dst_mac=services.TUNNEL_MAC,
                      udp_checksum=rng.random() < checksums)


def _damage(rng, frame):
    """Changes a bit of the outer headers or of the payload, or pads."""
    i = rng.choice((rng.randrange(14, 70), len(frame) - 1))
    return rng.choice((
        frame[:i] + bytes([frame[i] ^ 1 << rng.randrange(8)]) + frame[i + 1:],
        frame + rng.choice((b"\0", b"\1"))))


def _pop_rigs(box):
    rigs = pair(box, "")
    for rig in rigs:
        add_underlay(rig, "br0")
        rig.switch.set_flows("br0", ["actions=LOCAL"])
        rig.switch.add_bridge("br1")
        _add_tunnels(rig, "br1")
        rig.recorders.update({port: rig.switch.add_recorder("br1", port)
                              for port in "ab"})
        rig.bridges = ["br1"]
        rig.switch.set_flows("br1", ["ip,tun_id=0,actions=dec_ttl,output:a",
                                     "tun_id=1,actions=output:b"])
    return rigs


def _silence(rigs):
    for rig in rigs:
        rig.switch.appctl("vlog/set", "native_tnl:off", "ofproto_dpif_upcall"
                          ":off", "tunnel:off")


def pop(box):
    rigs = _pop_rigs(box)
    rng = random.Random(1)
    frames = [_wrap(rng, inner) for inner in packets.udp_flows(
        1500, ovn.destinations(NETWORKS[:1], 1), [64, 65, 700])]
    output, pmd = _in_both_modes(rigs, frames)
    assert sum(map(len, output.values())) == 1500 == pmd["resumed"], pmd
    assert not pmd["partial_hits"], pmd

    _silence(rigs)
    output, _ = _in_both_modes(rigs, [_damage(rng, frame) for frame in frames])
    assert 200 < sum(map(len, output.values())) < 1300


def _flips(frame, end):
    """Yields 'frame' with each bit from its IP header up to 'end' changed,
    but for IPv4's checksum, which stays right."""
    for i, bit in itertools.product(range(14, end), range(8)):
        new = bytearray(frame)
        new[i] ^= 1 << bit
        if frame[12] == 0x08:
            new[24:26] = packets.checksum(new[14:24] + new[26:34])
        yield bytes(new)


def pop_each_bit(box):
    """One odd frame leaves its whole batch to stock's code, and so would hide
    another.  So here each comes between two batches of good ones."""
    rigs = _pop_rigs(box)
    _silence(rigs)
    frames = []
    good, inner = packets.udp_flows(2, ovn.destinations(NETWORKS[:1], 1), [64])
    for tunnel in TUNNELS:
        if tunnel[2].endswith("true"):
            spacer, frame = (_wrap(random.Random(1), payload, [tunnel], 0)
                             for payload in (good, inner))
            for odd in _flips(frame, len(frame) - len(inner)):
                frames += [spacer] * 32 + [odd]
    rigs[1].switch.configure(ON)
    compare(rigs, frames[::33] * 2, count=False)    # Brings the megaflows.
    output = compare(rigs, frames, count=False)
    assert _pmd(rigs[1])["resumed"] > len(frames) / 2
    assert len(frames) * 32 / 33 < sum(map(len, output.values())) < len(frames)


def offloads(box):
    """A guest's TCP, with its checksums and segments left to the device."""
    rigs = []
    for binary in (sandbox.program("stock"), None):
        switch = bridge(box, {"userspace-tso-enable": True}, binary=binary)
        device = switch.add_vhost("br0", "in")
        rig = Rig(switch, Generator(box, [device], mtu=9000,
                                    tso=1200).connect(),
                  {"a": switch.add_recorder("br0", "a")}, ["br0"])
        switch.wait_vhost(["in"])
        _add_way_out(rig)
        switch.set_flows("br0", [
            "tcp,tp_dst=80,actions=dec_ttl,mod_vlan_vid:5,output:a",
            "tcp,tp_dst=81,actions=mod_nw_dst:20.0.0.9,mod_tp_src:9,output:a",
            "tcp,tp_dst=82,actions=ct(commit,nat(src=30.0.0.1),table=1)",
            "tcp,tp_dst=83,actions=dec_ttl,set_tunnel:1,output:t0",
            "tcp,tp_dst=84,actions=output:a,dec_ttl,set_tunnel:1,output:t4",
            "table=1,tcp,ct_state=+trk-inv,actions=output:a"])
        switch.appctl("dpctl/ct-disable-tcp-seq-chk")
        rigs.append(rig)

    def segment(src, dst, sport, dport, size=0):
        return packets.ip(src, dst, packets.TCP,
                          packets.tcp(sport, dport, payload=bytes(size)))

    # An answer to the first segment opens each translated connection.
    for rig in rigs:
        rig.switch.ofctl("add-flow", "br0", "tcp,tp_src=82,actions=ct(nat)")
        for ends in (("10.0.0.2", "20.0.0.1", 1000, 82),
                     ("20.0.0.1", "30.0.0.1", 82, 1000)):
            rig.generator.play([segment(*ends)])
            rig.output()

    # For a port that cannot segment a tunnel's packet, 3.3 drops its batch.
    cases = [(size, port) for size in (20, 1200, 1201, 8000)
             for port in range(80, 85)
             if size <= 1200 or port < 83 or base_version() != (3, 3)] * 10
    output, pmd = _in_both_modes(rigs, [
        segment("10.0.0.2", "20.0.0.1", 1000, port, size)
        for size, port in cases])
    assert pmd["hits"] == len(cases) and pmd["tracked"] == 40, pmd
    assert not pmd["partial_hits"], pmd

    # Before 3.2, what a port cannot finish is dropped.
    if base_version() > (3, 1):
        for name, ports in (("a", (80, 81, 82, 84)), ("wire", (83, 84))):
            assert len(output[name]) == sum(
                math.ceil(size / 1200) for size, port in cases
                if port in ports)
        assert all(packets.has_good_checksums(frame) for frame in output["a"]
                   if frame[12] == 8)


def _geneve(source, vni, options, inner):
    header = struct.pack("!BxHI", len(options) // 4, 0x6558, vni << 8)
    return packets.ip(source, "192.0.2.1", packets.UDP,
                      packets.udp(50000, 6081, header + options + inner),
                      dst_mac=services.TUNNEL_MAC)


def tunnel_fields(box):
    """Packets that differ only in their tunnels, of which there are more than
    the cache tells apart."""
    rigs = pair(box, "")
    for rig in rigs:
        switch = rig.switch
        switch.vsctl("set", "Bridge", "br0",
                     f"other_config:hwaddr={services.TUNNEL_MAC}")
        switch.add_address("br0", "192.0.2.1/24")
        switch.set_flows("br0", ["actions=LOCAL"])
        switch.add_bridge("br1")
        switch.add_port("br1", "tunnel", "type=geneve", "options:key=flow",
                        "options:remote_ip=flow")
        rig.recorders.update({port: switch.add_recorder("br1", port)
                              for port in "abc"})
        rig.bridges = ["br1"]
        switch.ofctl("add-tlv-map", "br1",
                     "{class=0x102,type=0,len=4}->tun_metadata0")
        switch.set_flows("br1", [
            "priority=4,tun_src=192.0.2.3,actions=output:a",
            "priority=3,tun_metadata0=1,actions=output:b",
            *(f"priority=2,tun_id={vni},actions=output:{'abc'[vni % 3]}"
              for vni in range(50))])

    rng = random.Random(1)
    options = [b"", *(struct.pack("!HBBI", 0x102, 0, 1, i) for i in (1, 2))]
    for n_vnis in (3, 50):
        frames = [_geneve(f"192.0.2.{rng.randint(2, 3)}",
                          rng.randrange(n_vnis), rng.choice(options), inner)
                  for inner in packets.udp_flows(
                      2000, ovn.destinations(NETWORKS[:1], 1), [64])]
        for config in (ON, VERIFY):
            rigs[1].switch.configure(config)
            assert all(len(sent) > 100
                       for sent in compare(rigs, frames).values())
        pmd = _pmd(rigs[1])
        assert pmd["resumed"] > 3000, pmd
        assert not pmd["resume_miss_reasons"]["cache full"], pmd


def kernel_routes_change(box):
    """Tunnels carry on while the kernel's routes keep being read again."""
    rig = openflow_rig(box, "")
    switch = rig.switch
    _add_way_out(rig)
    switch.set_flows("br0", ["ip,actions=move:ip_dst->reg0,output:t0"])
    rig.output()
    hosts = ovn.destinations(ovn.prefixes(1), 3000)
    rig.generator.load(packets.udp_flows(len(hosts), hosts, [64]))
    rig.generator.start(count=len(hosts), rate=2000, patient=True)
    for _ in range(100):
        box.run(switch.dir, "nsenter", f"-t{switch.process.pid}", "-n",
                sandbox.program("ip"), "-batch", "-", stdin="".join(
                    f"route {verb} 198.51.100.0/24 dev br1\n"
                    for verb in ("add", "del")))
        switch.sync()
    assert rig.generator.wait()["sent"] == len(rig.output()["wire"])
