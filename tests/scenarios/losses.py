# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Losses that stock does not show."""

import os
import re
import struct
from ipaddress import ip_address
from pathlib import Path

from spillway_rig import packets, services
from spillway_rig.generator import Generator
from spillway_rig.switch import NULL_PORT

from . import datagrams
from .common import (Rig, assert_losses, base_version, bridge, each_mode,
                     losses, numbered, openflow_rig, wait_until)
from .tunnels import add_underlay

SOURCE = Path(os.environ["SOURCE"])


def _announcement(peer):
    """Returns the ARP reply or the advertisement of a tunnel's far end."""
    macs = {"dst_mac": services.TUNNEL_MAC, "src_mac": services.FAR_MAC}
    far = packets.mac(services.FAR_MAC)
    if peer.version == 6:
        return datagrams.Datagram(
            peer, ip_address("fd00:f::1"), datagrams.ICMP6,
            struct.pack("!BxxxI", 136, 0x60000000) + peer.packed + b"\2\1"
            + far).summed().frames(ttl=255, **macs)[0]
    return packets.ethernet(0x0806, bytes.fromhex("0001080006040002") + far
                            + peer.packed + packets.mac(services.TUNNEL_MAC)
                            + bytes([192, 0, 2, 1]) + bytes(18),
                            dst=services.TUNNEL_MAC, src=services.FAR_MAC)


def unresolved_peer(box):
    """The first packets wait, the rest are counted, and a copy that goes
    another way neither waits nor is repeated."""
    rig = openflow_rig(box, "a", args=["--enable-dummy"])
    switch = rig.switch
    switch.add_bridge("br1")
    rig.recorders["wire"] = switch.add_recorder("br1", "wire")
    far = Generator(box, [switch.add_memif("br1", "far")]).connect()
    switch.set_flows("br1", ["in_port=far,actions=LOCAL",
                             "in_port=LOCAL,actions=output:wire"])
    add_underlay(rig, "br1")
    peers = [ip_address("192.0.2.2"), ip_address("fd00:f::2")]
    for peer in peers:
        switch.add_port("br0", f"t{peer.version}", "type=geneve",
                        f"options:remote_ip={peer}", "options:csum=true")

    def encapsulated(frames):
        return [each.l4[16:] for each in datagrams.receive(frames)
                if each.protocol == packets.UDP and each.intact]

    n_lost = 0
    for _ in each_mode(switch):
        for peer in peers:
            switch.set_flows("br0", [f"actions=t{peer.version},a"])
            for count in (1, 50):
                switch.appctl("revalidator/purge")
                switch.appctl("tnl/neigh/flush")
                switch.settle()
                frames = numbered(count)
                rig.generator.play(frames)
                output = rig.output()
                assert output["a"] == frames and output["wire"]
                assert not encapsulated(output["wire"])

                far.play([_announcement(peer)])
                switch.wait_idle()
                switch.settle()
                output = rig.output()
                wire = output["wire"]
                assert encapsulated(wire) == frames[:32], len(wire)
                assert not output["a"]
                assert not [frame for frame in wire if not any(frame[:6])]
                n_lost += len(frames[32:])

    switch.appctl("revalidator/purge")
    switch.appctl("tnl/neigh/flush")
    switch.settle()
    rig.generator.play(numbered(5))
    switch.wait_idle()
    switch.appctl("time/warp", "4000")
    wait_until("the count",
               lambda: losses(switch)["tunnel_unresolved"] == n_lost + 5)


def lost_request(box):
    """A next hop that misses the first request gets the same one again, for as
    long as packets wait."""
    rig = openflow_rig(box, "", args=["--enable-dummy"])
    switch = rig.switch
    switch.add_bridge("br1")
    rig.recorders["wire"] = switch.add_recorder("br1", "wire")
    add_underlay(rig, "br1")
    switch.set_flows("br1", ["arp,actions=output:wire",
                             "icmp6,icmp_type=135,nd_target=fd00:f::2,"
                             "actions=output:wire"])
    for i, peer in enumerate(("192.0.2.2", "fd00:f::2")):
        switch.add_port("br0", f"t{i}", "type=geneve",
                        f"options:remote_ip={peer}")
    switch.set_flows("br0", ["actions=t0,t1"])
    switch.settle()
    switch.appctl("time/stop")
    rig.output()

    def requests_after(ms):
        switch.appctl("time/warp", str(ms))
        switch.sync()
        return set(rig.output()["wire"])

    rig.generator.play(numbered(1))
    first = set(rig.output()["wire"])
    assert len(first) == 2
    # From 3.7 on, a megaflow asks again too, for as long as it lasts.
    switch.appctl("revalidator/purge")
    assert requests_after(1100) == first
    assert requests_after(1100) == first
    assert not requests_after(1100)


def unresolved_sources(box):
    """Two tunnels to one peer each wait for the next hop of their source."""
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.add_bridge("br1")
    rig.recorders["wire"] = switch.add_recorder("br1", "wire")
    add_underlay(rig, "br1")
    switch.add_address("br1", "192.0.2.9/24")
    gateways = {"192.0.2.1": "192.0.2.2", "192.0.2.9": "192.0.2.2"}
    switch.appctl("ovs/route/add", "203.0.113.0/24", "br1", "192.0.2.2")
    if base_version() >= (3, 7):
        gateways["192.0.2.9"] = "192.0.2.3"
        switch.appctl("ovs/route/add", "203.0.113.0/24", "br1", "192.0.2.3",
                      "table=10")
        switch.appctl("ovs/route/rule/add", "from=192.0.2.9/32", "table=10")
    for i, source in enumerate(gateways):
        switch.add_port("br0", f"t{i}", "type=geneve",
                        "options:remote_ip=203.0.113.1",
                        f"options:local_ip={source}")
    switch.set_flows("br0", ["actions=t0,t1"])
    macs = {"192.0.2.2": "02:00:00:00:0f:02", "192.0.2.3": "02:00:00:00:0f:03"}

    rig.generator.play(numbered(1))
    switch.wait_idle()
    for gateway, mac in macs.items():
        switch.appctl("tnl/neigh/set", "br1", gateway, mac)
    switch.settle()
    assert sorted((str(ip_address(frame[26:30])), frame[:6].hex(":"))
                  for frame in rig.output()["wire"]
                  if frame[12:14] == b"\x08\x00") == [
        (source, macs[gateway]) for source, gateway in gateways.items()]


def unresolved_tso(box):
    """A packet that is yet to be segmented cannot wait, and is counted."""
    switch = bridge(box, {"userspace-tso-enable": True})
    guest = Generator(box, [switch.add_vhost("br0", "in")], mtu=9000,
                      tso=1200).connect()
    switch.wait_vhost(["in"])
    switch.add_bridge("br1")
    rig = Rig(switch, guest, {"wire": switch.add_recorder("br1", "wire")}, [])
    add_underlay(rig, "br1")
    switch.add_port("br0", "t", "type=geneve", "options:remote_ip=192.0.2.2",
                    "options:csum=true")
    switch.set_flows("br0", ["actions=t"])

    guest.play([packets.ip("10.0.0.2", "20.0.0.1", packets.TCP,
                           packets.tcp(1000, 80, payload=bytes(size)))
                for size in (20, 3000)])
    rig.output()
    switch.appctl("tnl/neigh/set", "br1", "192.0.2.2", services.FAR_MAC)
    switch.settle()
    inner = [each.l4[16:] for each in datagrams.receive(rig.output()["wire"])
             if each.protocol == packets.UDP and each.intact]
    if base_version() == (3, 1):
        # It drops whatever asks for an offload before the tunnel.
        assert_losses(switch, push_header=2)
    else:
        assert [len(frame) for frame in inner] == [74]
        assert packets.has_good_checksums(inner[0])
        assert_losses(switch, tunnel_unresolved=1)


def each_is_counted(box):
    rig = openflow_rig(box, "a")
    switch = rig.switch
    switch.add_device("br0", "small", NULL_PORT, "mtu_request=100")
    switch.add_device("br0", "slow", NULL_PORT)
    switch.vsctl(*"""set Port slow qos=@q -- --id=@q create QoS
        type=egress-policer other-config:cir=1 other-config:cbs=1""".split())
    switch.add_device("br0", "down", NULL_PORT)
    switch.appctl("netdev-dpdk/set-admin-state", "down", "down")
    box.run(box.dir, "nsenter", f"-t{switch.process.pid}", "-n", "ip", "link",
            "add", "near", "up", "mtu", "100", "type", "veth", "peer", "far")
    switch.add_port("br0", "near", "type=system")

    for _ in each_mode(switch):
        for actions, cause in (
                ("ct(commit)", "openflow"),
                ("check_pkt_larger(100)->reg0[0],resubmit(,1)", "openflow"),
                ("output:small", "mtu"), ("output:slow", "qos"),
                ("output:down", "refused"), ("output:near", "kernel_refused")):
            switch.set_flows("br0", [f"in_port=in,ip,actions={actions}",
                                     "table=1,reg0=0,actions=output:a"])
            place = "transmit" if cause in ("mtu", "qos", "refused") else (
                "datapath")
            before = losses(switch, place)
            rig.generator.play(numbered(100, [500]))
            assert not rig.output()["a"]
            assert_losses(switch, before, place, **{cause: 100})


def each_has_a_name(box):
    """Every counter of drops in the daemon has its words and its advice."""
    build = Path(os.environ["SPILLWAY_BIN"]).parent
    counters = {
        "".join(names).replace("of_pipeline", "openflow")
        for path in (*build.glob("ovs-source/lib/*.c"),
                     *SOURCE.glob("lib/**/*.c"))
        for names in re.findall(
            r"COVERAGE_DEFINE\((?:datapath_drop_(\w+)|drop_action_(\w+)"
            r"|netdev_(\w+)_drops)\)", path.read_text(errors="replace"))}
    counters.discard("hw_post_process_consumed")    # No loss.
    table = (SOURCE / "utilities/ovs-spillway/causes.c").read_text()
    named = set(re.findall(r'{ "\w+", "(\w+)", \w+,\s+"', table))
    assert len(counters) > 30 and not counters - named, counters - named
    manual = (SOURCE / "Documentation/troubleshooting.rst").read_text()
    assert not named - set(re.findall(r"``(\w+)``", manual))
