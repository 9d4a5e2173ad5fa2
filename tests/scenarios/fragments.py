# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Fragments through conntrack."""

import random
from ipaddress import ip_address

from spillway_rig import ovn, packets, services
from spillway_rig.generator import Generator

from .common import (Rig, assert_losses, bridge, each_mode, losses,
                     openflow_rig, start_switch, wait_until)
from .datagrams import ping, receive, source_of, tcp, udp
from .nat import INSIDE, OUTSIDE, PUBLIC, Site
from .tunnels import add_underlay

VIPS = {4: "30.0.0.1", 6: "2001:db8:30::1"}
MAX_L4 = {4: 65535 - 20, 6: 65535}


def _shuffled(rng, frames):
    return rng.sample(frames, len(frames))


def _endpoint(address, port):
    host = f"[{address}]" if ":" in str(address) else address
    return f"{host}:{port}"


def load_balancer(box):
    rng = random.Random(1)
    site = Site(box, snat=False)
    for version, vip in VIPS.items():
        site.ovn.nbctl(
            "lb-add", f"lb{version}", _endpoint(vip, 5000), ",".join(
                _endpoint(OUTSIDE[version][i], 6000) for i in (1, 2)), "udp",
            "--", "lr-lb-add", "gw", f"lb{version}")
    site.ovn.sync()

    for _ in each_mode(site.switch):
        for version, vip in VIPS.items():
            host = INSIDE[version][1]
            for port, size in enumerate((3992, 3992, MAX_L4[version] - 8), 1):
                data = rng.randbytes(size)
                frames = udp(host, vip, port, 5000, data).frames(1500, port)
                seen, = receive(site.send(_shuffled(rng, frames)))
                assert seen == udp(host, seen.dst, port, 6000, data)
                assert seen.dst in OUTSIDE[version]
                assert site.answer(udp(seen.dst, host, 6000, port, data)) == [
                    udp(vip, host, 5000, port, data)]
    assert_losses(site.switch)


def acl(box):
    """A rule on a port admits all of a datagram, or none of it."""
    rng = random.Random(1)
    switch = start_switch(box, {"max-idle": 3600000})
    north = ovn.Ovn(switch)
    north.nbctl("ls-add", "ls", "--", "lsp-add", "ls", "in", "--", "lsp-add",
                "ls", "out", "--", "lsp-set-addresses", "out",
                packets.ROUTER_MAC)
    for direction in ("from-lport", "to-lport"):
        north.nbctl("acl-add", "ls", direction, "2",
                    "udp.dst == 5000 || tcp.dst == 5000", "allow-related",
                    "--", "acl-add", "ls", direction, "1", "ip", "drop")
    switch.vsctl("wait-until", "Interface", "br-int", "ofport>0")
    device = switch.add_cable("br-int", "in", "external_ids:iface-id=in")
    out = switch.add_recorder("br-int", "out", "external_ids:iface-id=out")
    rig = Rig(switch, Generator(box, [device]).connect(), {"out": out}, [])
    wait_until("the ports", lambda: all(
        north.nbctl("lsp-get-up", port).strip() == "up"
        for port in ("in", "out")))
    north.sync()

    for _ in each_mode(switch):
        for version in (4, 6):
            ends = INSIDE[version][1], OUTSIDE[version][1], 40000
            for dport, ident in ((5000, 1), (5001, 2), (5000, 3)):
                data = rng.randbytes(3992)
                for sent in (udp(*ends, dport, data),
                             tcp(*ends, dport, payload=data)):
                    rig.generator.play(
                        _shuffled(rng, sent.frames(1500, ident)))
                    output = rig.output()["out"]
                    assert (receive(output) == [sent] if dport == 5000
                            else not output), (sent[:3], ident, len(output))
    assert_losses(switch, openflow=3 * 2 * 2 * 3)


def snat(box):
    """Any size, cut for any MTU, and a bad checksum is still found."""
    rng = random.Random(1)
    site = Site(box)
    n_bad = 0
    for _ in each_mode(site.switch):
        for version in (4, 6):
            host, server = INSIDE[version][1], OUTSIDE[version][1]
            public, most = PUBLIC[version], MAX_L4[version]
            for ident, (size, mtu) in enumerate((
                    (1400, 576), (1400, 88), (most, 1500), (most - 1, 576),
                    (65000, 1280)), 2000):
                data = rng.randbytes(size - 20)
                for make in (
                        lambda src: udp(src, server, ident, 53,
                                        data + bytes(12)),
                        lambda src: tcp(src, server, ident, 80, payload=data),
                        lambda src: ping(src, server, ident,
                                         payload=data + bytes(12))):
                    frames = make(host).frames(mtu, ident)
                    output = site.translate(_shuffled(rng, frames))
                    assert len(output) == len(frames)
                    assert receive(output) == [make(public)]

            good = udp(host, server, 1, 53, bytes(most - 8))
            frames = good._replace(l4=good.l4[:-1] + b"!").frames(1500, 9)
            assert not site.translate(frames)
            n_bad += len(frames)
    assert_losses(site.switch, nat_invalid=n_bad)


def stateless_nat(box):
    """Addresses and ports that actions set leave the payload alone."""
    rig = openflow_rig(box, "a")
    rig.switch.set_flows("br0", [
        "ip,nw_dst=20.0.0.1,actions=mod_nw_dst:30.0.0.1,output:a",
        "ip,nw_dst=20.0.0.2,actions=ct(table=1)", "ipv6,actions=ct(table=1)",
        *(f"table={i},{protocol},tp_dst={i},"
          f"actions=set_field:{i + 1}->udp_dst,"
          + ("ct(table=2)" if i == 1 else "output:a")
          for i in (1, 2) for protocol in ("udp", "udp6"))])
    data = random.Random(1).randbytes(60000)
    for _ in each_mode(rig.switch):
        for src, dst, new, port in (("10.0.0.2", "20.0.0.1", "30.0.0.1", 1),
                                    ("10.0.0.2", "20.0.0.2", "20.0.0.2", 3),
                                    ("fd00::2", "fd00::3", "fd00::3", 3)):
            rig.generator.play(udp(src, dst, 9, 1, data).frames(1500, 1))
            assert receive(rig.output()["a"]) == [udp(src, new, 9, port, data)]


def odd_headers(box):
    """A first fragment that lacks part of its header hides no port from a
    rule, and a later one's payload is not taken for headers."""
    rig = openflow_rig(box, "a")
    rig.switch.set_flows("br0", [
        "ip,actions=ct(table=1)", "ipv6,actions=ct(table=1)",
        "table=1,ct_state=+inv,actions=drop",
        *(f"table=1,{protocol},tp_dst=22,actions=drop"
          for protocol in ("tcp", "tcp6", "sctp", "sctp6")),
        "table=1,priority=1,ip,actions=a",
        "table=1,priority=1,ipv6,actions=dec_ttl,a"])
    for _ in each_mode(rig.switch):
        for ends in (("10.0.0.2", "20.0.0.1"), ("fd00::2", "fd00::3")):
            syn = tcp(*ends, 1, 22, payload=b"\1" * 20 + bytes(100))
            syn = syn._replace(l4=syn.l4[:12] + b"\xa0" + syn.l4[13:]).summed()
            for datagram, cut in ((syn, 24), (syn._replace(protocol=132), 8)):
                rig.generator.play([datagram.fragment(0, cut, 1),
                                    datagram.fragment(cut, 200, 1)])
                assert not rig.output()["a"]

        # Each pair of bytes would lead 2,048 further on.
        sent = udp("fd00::2", "fd00::3", 1, 2, b"\x3c\xff" * 1000)
        first, later = sent.frames(1500, 2)
        later = later[:54] + b"\x3c" + later[55:]
        rig.generator.play([first, later])
        assert [frame[22:] for frame in rig.output()["a"]] == [first[22:],
                                                               later[22:]]


def copies(box):
    """Two copies go through one zone in one pass."""
    rig = openflow_rig(box, "ab")
    rig.switch.set_flows("br0", [
        "ip,actions=clone(ct(table=1)),clone(ct(table=2))",
        "table=1,ct_state=-inv,actions=a", "table=2,ct_state=-inv,actions=b"])
    frames = udp("10.0.0.2", "20.0.0.1", 1, 2, bytes(4000)).frames(1500, 1)
    for _ in each_mode(rig.switch):
        for frame in frames:
            rig.generator.play([frame])
            rig.switch.wait_idle()
        assert rig.output() == {"a": frames, "b": frames}


def _two_tenants(box, **options):
    """Ports x and y share a zone, and z has its own.  Each has its own way
    out, which is its name in capitals."""
    switch = bridge(box, **options)
    devices = [switch.add_cable("br0", name) for name in "xyz"]
    recorders = {name: switch.add_recorder("br0", name) for name in "XYZ"}
    switch.set_flows("br0", [
        flow for name, zone in zip("xyz", (1, 1, 2)) for ip in ("ip", "ipv6")
        for flow in (
            f"in_port={name},{ip},actions=ct(commit,zone={zone},table=1)",
            f"table=1,in_port={name},{ip},ct_state=-inv,"
            f"actions=ct(zone={zone + 2},table=2)",
            f"table=2,in_port={name},{ip},ct_state=-inv,"
            f"actions=output:{name.upper()}")])
    rig = Rig(switch, Generator(box, devices).connect(), recorders, ["br0"])
    rig.counted_ports = [*recorders]
    return rig


def own_ways(box):
    """Many datagrams end in one batch, with equal headers in two zones, and
    some come by two ports."""
    rng = random.Random(1)
    rig = _two_tenants(box)
    for _ in each_mode(rig.switch):
        for ends in (("10.0.0.2", "20.0.0.1"), ("fd00::2", "fd00::3")):
            def pieces():
                return list(zip(*(
                    udp(*ends, 1, 2, rng.randbytes(4000)).frames(1500, ident)
                    for ident in range(100))))

            shared, own = pieces(), pieces()
            for port, frames in ((0, shared[0]), (2, own[2]), (1, shared[1]),
                                 (2, own[0]), (0, shared[2]), (2, own[1])):
                rig.generator.play(frames, port=port)
                rig.switch.wait_idle()
            assert {port: sorted(frames)
                    for port, frames in rig.output().items()} == {
                "X": sorted(shared[0] + shared[2]), "Y": sorted(shared[1]),
                "Z": sorted(sum(own, ()))}
    assert_losses(rig.switch)


def flood(box):
    """It takes nothing from another port, nor from prompt datagrams on its
    own, and what it leaves expires."""
    rig = _two_tenants(box, args=["--enable-dummy"])
    switch = rig.switch
    for ends in (("10.0.0.2", "20.0.0.1"), ("fd00::2", "fd00::3")):
        datagram = udp(*ends, 1, 2, bytes(3000))
        slow = datagram.frames(1500, 60000)
        rig.generator.play(slow[:1], port=2)
        switch.wait_idle()
        prompt = [datagram.frames(1500, 50000 + i) for i in range(50)]
        rig.generator.play([frame for i in range(50) for frame in (
            *(datagram.fragment(0, 1400, 100 * i + j) for j in range(100)),
            *prompt[i])])
        switch.wait_idle()
        rig.generator.play(slow[1:], port=2)
        assert rig.output() == {"X": sum(prompt, []), "Y": [], "Z": slow}

    status = switch.appctl("dpctl/ipf-get-status", "-m")
    held = int(status.split("num frag:")[1].split()[0])
    assert 990 < held <= 1000 and status.count("state=first frag") == held
    assert_losses(switch, fragment_evicted=10000 - held)
    switch.appctl("time/warp", "16000")
    wait_until("expiry", lambda: losses(switch)["fragment_expired"] == held)
    assert "num frag: 0" in switch.appctl("dpctl/ipf-get-status")

    # Together these are longer than any datagram.
    before = losses(switch)
    rig.generator.play(udp("10.0.0.2", "20.0.0.1", 1, 2)._replace(
        l4=bytes(66000)).frames(1500, 1))
    assert_losses(switch, before, fragment_invalid=45)


def of_a_tunnel(box):
    """After conntrack too, no tunnel is popped from a fragment."""
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.add_port("br0", "t", "type=geneve", "options:remote_ip=192.0.2.2")
    switch.set_flows("br0", ["in_port=in,ip,actions=ct(table=1)",
                             "table=1,actions=LOCAL", "in_port=t,actions=a"])
    add_underlay(rig, "br0")
    inner = udp("10.0.0.2", "20.0.0.1", 1, 2).frames()[0]
    for size, expected in ((0, 1), (3000, 0)):
        rig.generator.play(udp(
            "192.0.2.2", "192.0.2.1", 1, packets.GENEVE_PORT,
            bytes.fromhex("0000655800000000") + inner + bytes(size)).frames(
                1500, 1, dst_mac=services.TUNNEL_MAC))
        assert [source_of(frame) for frame in rig.output()["a"]] == [
            ip_address("10.0.0.2")] * expected
    assert "tunnel_pop_error" not in losses(switch)
