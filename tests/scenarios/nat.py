# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""NAT at its limits, mostly through an OVN gateway."""

import random
import re
from ipaddress import ip_address, ip_network

from spillway_rig import ovn, packets, sandbox
from spillway_rig.packets import ACK, RST, SYN

from . import datagrams
from .common import (assert_losses, each_mode, gateway_rig,
                     losses, openflow_rig)
from .conversations import FIN
from .datagrams import ICMP6, Datagram, ping, receive, source_of, tcp, udp
from .trio import dump_table, set_timeouts

INSIDE = {4: ip_network("100.64.0.0/10"), 6: ip_network("fd64::/32")}
PUBLIC = {4: ip_address("10.0.1.1"), 6: ip_address("fd00:1::1")}
OUTSIDE = {4: ip_network("20.0.0.0/16"), 6: ip_network("2001:db8:1::/48")}
FROM_OUTSIDE = {"dst_mac": ovn.uplink_mac(0), "src_mac": ovn.next_hop_mac(0)}


class Site:
    """A router with a network inside, and an ECMP route to one outside."""

    def __init__(self, box, snat=True, ports=None, **options):
        self.rig = rig = gateway_rig(
            box, map(str, OUTSIDE.values()), {"max-idle": 3600000},
            two_way=True, **options)
        self.switch = switch = rig.switch
        self.ovn = north = rig.gateway.ovn
        rig.recorders["back"] = switch.add_recorder("br-in", "back")
        rig.counted_ports.append("back")
        for version, hop in ((4, "10.0.0.2"), (6, "fd00::2")):
            north.nbctl("lr-route-add", "gw", str(INSIDE[version]), hop, "--",
                        "static-mac-binding-add", "lrp-in", hop,
                        packets.HOST_MAC)
            if snat:
                north.nbctl(*["--portrange"][:bool(ports)], "lr-nat-add", "gw",
                            "snat", str(PUBLIC[version]), str(INSIDE[version]),
                            *[ports][:bool(ports)])
        switch.appctl("fdb/add", "br-in", "back", "0", packets.HOST_MAC)
        north.sync()

    def limit_zone(self, limit):
        router = self.ovn.sbctl("--bare", "--columns=_uuid", "find",
                                "Datapath_Binding", "external_ids:name=gw")
        zone = re.search(
            rf'(?:{router.strip()}|gw)_snat"?="(\d+)"',
            self.switch.vsctl("get", "Bridge", "br-int", "external_ids"))
        self.switch.appctl("dpctl/ct-set-limits",
                           f"zone={zone[1]},limit={limit}")

    def send(self, frames):
        """Returns the IP frames that leave by the uplinks."""
        self.rig.generator.play(frames)
        output = self.rig.output()
        return list(filter(source_of, output["a"] + output["b"]))

    def translate(self, frames):
        """Like send(), and no frame may have an address from inside."""
        output = self.send(frames)
        leaked = [frame for frame in output
                  if source_of(frame) not in PUBLIC.values()]
        assert not leaked, (len(leaked), leaked[0].hex())
        return output

    def answer(self, datagram, mtu=1500):
        """Returns the datagrams that reach the inside."""
        self.rig.generator.play(datagram.frames(mtu, **FROM_OUTSIDE), port=1)
        return receive(self.rig.output()["back"])


def syns(version, first, count):
    return [tcp(INSIDE[version][first + i], OUTSIDE[version][1], 40000,
                80).frames()[0] for i in range(count)]


def table_full(box):
    site = Site(box)
    switch = site.switch
    switch.appctl("dpctl/ct-set-maxconns", "1000")
    dropped = 0
    for _ in each_mode(switch):
        for version in (4, 6):
            switch.appctl("dpctl/flush-conntrack")
            old = syns(version, 1, 1000)
            admitted = site.translate(old)
            assert switch.appctl("dpctl/ct-get-nconns").strip() == "1000"
            assert not site.translate(syns(version, 2000, 1000))
            assert len(site.translate(old)) == len(admitted) >= 450
            dropped += 3000 - 2 * len(admitted)
    assert_losses(switch, conntrack_table_full=dropped)


def zone_full(box):
    site = Site(box)
    site.limit_zone(100)
    for _ in each_mode(site.switch):
        assert len(site.translate(syns(4, 1, 70) + syns(6, 1, 70))) == 100
    assert_losses(site.switch, conntrack_zone_full=3 * 40)


def ports_run_out(box):
    site = Site(box, ports="2000-2999")
    for _ in each_mode(site.switch):
        for version in (4, 6):
            output = receive(site.translate(syns(version, 1, 1200)))
            assert sorted(each.ports[0] for each in output) == [
                *range(2000, 3000)]
    assert_losses(site.switch, nat_ports_exhausted=6 * 200)


def same_ping(box):
    """Both hosts get their replies, and the errors about their own pings."""
    site = Site(box)
    for _ in each_mode(site.switch):
        for version in (4, 6):
            server = OUTSIDE[version][1]
            pings = [ping(INSIDE[version][i], server, 500) for i in (1, 2)]
            sent = [receive(site.translate(each.frames()))[0]
                    for each in pings * 2]
            assert [each.ident for each in sent] == [500, 501] * 2
            assert all(each.intact for each in sent)
            for own, seen in zip(pings, sent):
                reply = ping(server, seen.src, seen.ident, True)
                assert site.answer(reply) == [ping(server, own.src, 500, True)]
                error, = site.answer(datagrams.unreachable(server, seen))
                assert error.dst == own.src and error.intact
                assert error.l4.endswith(own.l4)


def invalid_packets(box):
    """Those that no receiver could use do not leave."""
    site = Site(box)
    for _ in each_mode(site.switch):
        for version in (4, 6):
            host, server = INSIDE[version][1], OUTSIDE[version][1]
            good = udp(host, server, 1, 2)
            assert not site.translate([frame for each in (
                tcp(host, server, 1, 2, FIN),
                tcp(host, server, 1, 2, RST | FIN),
                tcp(host, server, 1, 2, RST | SYN | ACK),
                good._replace(l4=good.l4[:-1] + b"!"))
                for frame in each.frames()])
    assert_losses(site.switch, nat_invalid=6 * 4)


def usable_packets(box):
    """Invalid packets that an exchange can need leave as they do on stock."""
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.set_flows("br0", [
        flow for ip, public in (("ip", PUBLIC[4]), ("ipv6", PUBLIC[6]))
        for flow in (
            f"{ip},dl_src={ovn.next_hop_mac(0)},actions=ct(commit)",
            f"priority=1,{ip},actions=ct(commit,nat(src={public})),a")])

    def assert_unchanged(*frames):
        rig.generator.play(frames)
        assert rig.output()["a"] == list(frames)

    for _ in each_mode(switch):
        for version in (4, 6):
            host, server = INSIDE[version][1], OUTSIDE[version][1]
            for each in (tcp(host, server, 1, 2, SYN | ACK),
                         ping(host, server, 7, True),
                         datagrams.unreachable(host, udp(server, host, 3, 4)),
                         udp(host, server, 0, 2),
                         tcp(PUBLIC[version], server, 1, 2, FIN)):
                assert_unchanged(*each.frames())

            # This connection came in without NAT.
            rig.generator.play(tcp(server, host, 5, 6).frames(**FROM_OUTSIDE))
            assert_unchanged(*tcp(host, server, 6, 5, FIN).frames())

            switch.appctl("dpctl/ipf-set-disabled", f"v{version}")
            assert_unchanged(*udp(host, server, 1, 2, bytes(999)).frames(576))
            switch.appctl("dpctl/ipf-set-enabled", f"v{version}")

        # The checksum is for the last address in the routing header.
        sent = udp(INSIDE[6][1], OUTSIDE[6][2], 1, 2)
        header = bytes([packets.UDP, 2, 2, 1, 0, 0, 0, 0]) + sent.dst.packed
        assert_unchanged(*Datagram(sent.src, OUTSIDE[6][1], 43,
                                   header + sent.l4).frames())

        # A router's BFD goes on while the table is full.
        switch.appctl("dpctl/ct-set-maxconns", "1")
        for version in (4, 6):
            assert_unchanged(*udp(PUBLIC[version], OUTSIDE[version][1], 49152,
                                  3784).frames())
        switch.appctl("dpctl/ct-set-maxconns", "1000")


def flush_pings(box):
    """A flush finds a ping by part of its tuple, and refuses an ICMP type that
    no connection can have."""
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.set_flows("br0", [f"{ip},actions=ct(commit)"
                             for ip in ("ip", "ipv6")])
    for version, field, protocol in ((6, "ct_ipv6", ICMP6), (4, "ct_nw", 1)):
        host, servers = INSIDE[version][1], OUTSIDE[version]
        rig.generator.play([ping(host, servers[i], 7).frames()[0]
                            for i in (1, 2)])
        switch.wait_idle()
        ends = f"{field}_src={host},{field}_dst={servers[1]}"
        try:
            switch.appctl("dpctl/flush-conntrack", f"{ends},ct_nw_proto="
                          f"{protocol},icmp_type=3,icmp_code=0,icmp_id=7")
            assert False
        except sandbox.Error as error:
            assert "No such file" in str(error), error

        switch.appctl("dpctl/flush-conntrack", ends)
        left, = dump_table(switch)
        assert f"dst={servers[2]}," in left
        switch.appctl("dpctl/flush-conntrack")


def flush_by_ovn(box):
    """A backend leaves a load balancer that is being pinged."""
    site = Site(box, snat=False)
    vip, backends = "2001:db8:30::1", [str(OUTSIDE[6][i]) for i in (1, 2)]
    site.ovn.nbctl("lb-add", "lb", vip, backends[0], "--", "lr-lb-add", "gw",
                   "lb", "--", "set", "Load_Balancer", "lb",
                   "options:ct_flush=true", "--", "ls-lb-add", "ls-in", "lb")
    site.ovn.sync()
    request = ping(INSIDE[6][1], vip, 7)
    for backend, other in (backends, backends[::-1]):
        seen, = receive(site.send(request.frames()))
        assert str(seen.dst) == backend
        site.ovn.nbctl("--may-exist", "lb-add", "lb", vip, other)
        site.ovn.sync()


def slow_path(box):
    """Setting an ICMP field makes a packet-out run action by action.  The
    range has one id."""
    rig = openflow_rig(box, "a")
    for host in (1, 2, 3):
        frame, = ping(INSIDE[4][host], OUTSIDE[4][1], 500).frames()
        rig.switch.ofctl(
            "packet-out", "br0", f"in_port=controller packet={frame.hex()} "
            f"actions=ct(commit,nat(src={PUBLIC[4]}:5000)),"
            "set_field:1->icmp_code,output:a")
    assert [(each.src, each.ident) for each in receive(rig.output()["a"])] == [
        (PUBLIC[4], 5000)]
    assert_losses(rig.switch, nat_ports_exhausted=2)


def icmpv6_error(box):
    """The sender hears that just its own packet was too big."""
    rig = openflow_rig(box, "a")
    rig.switch.set_flows("br0", [
        f"ipv6,actions=ct(commit,nat(src={PUBLIC[6]}),table=1)",
        "table=1,actions=output:a"])
    inside, outside = INSIDE[6][1], OUTSIDE[6][1]

    def too_big(to, frame):
        message = b"\2\0\0\0" + (1400).to_bytes(4, "big") + frame[14:]
        return Datagram(outside, to, ICMP6, message).summed().frames()[0]

    for _ in each_mode(rig.switch):
        for protocol, l4 in ((packets.UDP, packets.udp(1000, 53)),
                             (packets.TCP, packets.tcp(1000, 80, 2))):
            sent = packets.ip(inside, outside, protocol, l4, udp_checksum=True)
            rig.generator.play([sent])
            translated, = rig.output()["a"]
            rig.generator.play([too_big(PUBLIC[6], translated)])
            assert rig.output()["a"] == [too_big(inside, sent)]


def limit_is_lowered(box):
    """Connections that time out go, even while others over the limit stay."""
    rig = openflow_rig(box, "a", args=["--enable-dummy"])
    switch = rig.switch
    set_timeouts(switch, [1], {"tcp_syn_sent": 100000})
    frames = syns(4, 1, 15000) + syns(6, 1, 15000)
    for zone in (1, 2):
        switch.set_flows("br0", [f"{ip},actions=ct(commit,zone={zone})"
                                 for ip in ("ip", "ipv6")])
        rig.generator.play(frames)
        switch.wait_idle()

    def count_after(seconds):
        switch.appctl("time/warp", str(1000 * seconds))
        return int(switch.appctl("dpctl/ct-get-nconns"))

    assert count_after(1) == 60000
    switch.appctl("dpctl/ct-set-maxconns", "15000")
    sandbox.wait_until("the short ones", lambda: count_after(60) == 30000, 20)
    sandbox.wait_until("the rest", lambda: not count_after(100000), 20)


def _anything(rng, ident):
    """Returns the frames of one datagram that needs translating, or of what is
    left of it."""
    version = rng.choice((4, 6))
    host = INSIDE[version][rng.randrange(1, 200)]
    server = OUTSIDE[version][rng.choice((1, 1, 1, rng.randrange(2, 99)))]
    port = rng.randrange(1, 4)
    payload = rng.randbytes(rng.choice((0, 18, 18, 1400, 3000)))
    datagram = rng.choice((
        lambda: udp(host, server, port, 53, payload),
        lambda: tcp(host, server, port, 80, rng.choice(
            (SYN, SYN, ACK, rng.randrange(64) & ~SYN)), payload),
        lambda: ping(host, server, port, False, payload),
        lambda: datagrams.Datagram(host, server, 47, bytes(8) + payload)))()
    if datagram.protocol in (packets.TCP, packets.UDP) and rng.random() < 0.05:
        datagram = datagram._replace(l4=datagram.l4[:-1] + b"!")

    frames = datagram.frames(rng.choice((576, 1280, 1500)), ident)
    rng.shuffle(frames)
    damage = rng.random() if len(frames) > 1 else 1
    return (frames[1:] if damage < 0.3
            else frames + frames[:1] if damage < 0.4 else frames)


def past_each_limit(box, seed):
    """No inside address leaves, and offered equals delivered plus counted."""
    rng = random.Random(int(seed))
    site = Site(box, ports="2000-2039")
    switch = site.switch
    switch.appctl("dpctl/ipf-set-max-nfrags", "60")
    offered = delivered = 0
    for _ in each_mode(switch):
        for table, zone in ((9999, 9999), (150, 9999), (9999, 60)):
            switch.appctl("dpctl/flush-conntrack")
            switch.appctl("dpctl/ct-set-maxconns", str(table))
            site.limit_zone(zone)
            frames = []
            for _ in range(600):
                for frame in _anything(rng, rng.randrange(65536)):
                    frames.insert(len(frames) - rng.randrange(8), frame)
            offered += len(frames)
            delivered += len(site.translate(frames))

    def missing():
        held = switch.appctl("dpctl/ipf-get-status").split("num frag:")[1]
        return (offered - delivered - int(held.split()[0])
                - losses(switch).total())

    try:
        sandbox.wait_until("the counts to add up", lambda: not missing(), 10)
    finally:
        print(offered, delivered, losses(switch), missing())
    assert delivered > offered / 20 and set(losses(switch)) >= {
        "conntrack_table_full", "conntrack_zone_full", "nat_ports_exhausted",
        "nat_invalid", "fragment_evicted"}
