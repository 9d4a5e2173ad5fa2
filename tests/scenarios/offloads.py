# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Faults of stock in its ports, in checksum offload and in TSO."""

import socket

from spillway_rig import packets, sandbox, services
from spillway_rig.cables import tap_settings
from spillway_rig.generator import Generator

from . import datagrams
from .common import (Rig, base_version, bridge, each_mode, openflow_rig,
                     wait_until)
from .tunnels import add_underlay

ETH_P_ALL = 3
TSO = {"userspace-tso-enable": True}
FAMILIES = (("10.0.0.2", "20.0.0.1"), ("fd00::2", "2001::1"))


def _ip(switch, *commands):
    for command in commands:
        switch.sandbox.run(switch.dir, "nsenter", f"-t{switch.process.pid}",
                           "-n", sandbox.program("ip"), *command.split())


def _socket(switch, *args):
    return sandbox.in_network_of(switch.process.pid,
                                 lambda: socket.socket(*args))


def _listen(switch, interface):
    """Returns a function that waits for the next frame from the generator at
    'interface' of the kernel."""
    _ip(switch, f"link set {interface} up")
    wire = _socket(switch, socket.AF_PACKET, socket.SOCK_RAW)
    wire.bind((interface, ETH_P_ALL))
    wire.settimeout(30)

    def receive():
        while (frame := wire.recv(65535))[6:12] != packets.mac(
                packets.HOST_MAC):
            pass
        return frame
    return receive


def _add_tunnel(rig):
    """Gives br0 the Geneve port "t", whose packets recirculate in br1."""
    switch = rig.switch
    switch.add_bridge("br1")
    rig.recorders["wire"] = switch.add_recorder("br1", "wire")
    add_underlay(rig, "br1")
    switch.appctl("tnl/neigh/aging", "3600")
    switch.appctl("tnl/neigh/set", "br1", "192.0.2.2", services.FAR_MAC)
    switch.ofctl("add-group", "br1", "group_id=1,type=select,"
                 "selection_method=dp_hash,bucket=actions=output:wire")
    switch.set_flows("br1", ["udp,actions=group:1"])
    switch.add_port("br0", "t", "type=geneve", "options:remote_ip=192.0.2.2",
                    "options:csum=true")
    rig.output()


def _unwrap(frames):
    assert all(each.intact for each in datagrams.receive(frames))
    return [packets.inside_geneve(frame) for frame in frames]


def _guest(box):
    """Returns a switch, and a guest that asks for segments of 1,000 bytes."""
    switch = bridge(box, TSO)
    guest = Generator(box, [switch.add_vhost("br0", "in")], mtu=9000,
                      tso=1000).connect()
    switch.wait_vhost(["in"])
    return switch, guest


def _segment(size):
    return packets.ip(*FAMILIES[0], packets.TCP,
                      packets.tcp(1000, 80, payload=bytes(size)))


def no_mempool(box):
    """A vhost-user port has no mempool before its first guest."""
    switch = bridge(box)
    switch.add_vhost("br0", "guest")
    try:
        answer = switch.appctl("netdev-dpdk/get-mempool-info", "guest")
    except sandbox.Error as error:
        answer = str(error)
    switch.check_alive()
    assert "Not allocated" in answer, answer


def reset(box):
    """The driver asks for a reset while the port is being configured."""
    rig = openflow_rig(box, "a")
    rig.switch.set_flows("br0", ["actions=output:a"])
    request = rig.switch.dir / f"net_null_{box.nic}_in.reset"
    request.touch()
    rig.switch.vsctl("--no-wait", "set", "Interface", "in", "mtu_request=1400")
    wait_until("the reset", lambda: not request.exists())
    rig.switch.sync()
    rig.generator.play([_segment(20)])
    assert rig.output()["a"] == [_segment(20)]


def segment_length(box):
    """This is the check that OVN makes for gateway_mtu."""
    switch, guest = _guest(box)
    switch.add_port("br0", "small", "type=internal")
    switch.add_port("br0", "large", "type=internal")
    receivers = {name: _listen(switch, name) for name in ("small", "large")}
    for _ in each_mode(switch):
        for limit, port in ((1054, "small"), (1053, "large")):
            switch.set_flows("br0", [
                f"in_port=in,actions=check_pkt_larger({limit})->reg0[0],"
                "resubmit(,1)",
                "table=1,reg0=0,actions=output:small",
                "table=1,reg0=1,actions=output:large"])
            for _ in range(2):
                guest.play([_segment(5000)])
                assert len(receivers[port]()) == 5054


def segment_size(box):
    """Both ports have room for larger segments than the guest asks for."""
    switch, guest = _guest(box)
    switch.add_port("br0", "nic", *tap_settings("nic"))
    _ip(switch, "link add near up type veth peer far")
    box.run(switch.dir, "nsenter", f"-t{switch.process.pid}", "-n",
            "ethtool", "-K", "near", "tso", "off")
    switch.add_port("br0", "near", "type=system")
    receivers = [_listen(switch, name) for name in ("nic", "far")]
    switch.set_flows("br0", ["in_port=in,actions=output:nic,output:near"])
    for _ in each_mode(switch):
        guest.play([_segment(1600)])
        for receive in receivers:
            for expected in (1054, 654):
                assert (size := len(receive())) == expected, size


def tap_segments(box):
    """The packet is too large for an mbuf.  With 3.1 the driver refuses it."""
    switch, guest = _guest(box)
    switch.add_port("br0", "nic", *tap_settings("nic"))
    receive = _listen(switch, "nic")
    switch.set_flows("br0", ["in_port=in,actions=output:nic"])
    guest.play([_segment(3000)])
    if base_version() == (3, 1):
        wait_until("the drop",
                   lambda: switch.port_stats()["nic"]["tx_dropped"])
    else:
        assert [len(receive()) for _ in range(3)] == [1054] * 3
    guest.play([_segment(20)])
    assert len(receive()) == 74


def tunnel_recirculation(box):
    """A packet whose checksums are left for later enters a tunnel, and is then
    parsed again, as at a bond."""
    rig = openflow_rig(box, "")
    _add_tunnel(rig)
    rig.switch.set_flows("br0", ["ip,actions=mod_nw_dst:20.0.0.9,output:t"])

    def frames(dst):
        return [each.frames()[0] for each in (
            datagrams.tcp("10.0.0.2", dst, 1, 2, payload=bytes(20)),
            datagrams.udp("10.0.0.2", dst, 1, 2),
            datagrams.ping("10.0.0.2", dst, 1))]

    for _ in each_mode(rig.switch):
        for _ in range(2):
            rig.generator.play(frames("20.0.0.1"))
            assert (sorted(_unwrap(rig.output()["wire"]))
                    == sorted(frames("20.0.0.9")))


def tso_recirculation(box):
    """Before 3.5 such a packet is dropped, but the next one is not."""
    switch, guest = _guest(box)
    rig = Rig(switch, guest, {}, [])
    _add_tunnel(rig)
    switch.set_flows("br0", ["actions=output:t"])
    ping = datagrams.ping(*FAMILIES[0], 1).frames()[0]
    sizes = [1054] * 3 * (base_version() >= (3, 5)) + [len(ping)]
    for _ in each_mode(switch):
        guest.play([_segment(3000)])
        switch.wait_idle()
        guest.play([ping])
        assert list(map(len, _unwrap(rig.output()["wire"]))) == sizes


def ip_options(box):
    """The NIC has called the checksum good, so routing leaves it for later."""
    rig = openflow_rig(box, "a")
    rig.switch.set_flows("br0", ["ip,actions=dec_ttl,output:a"])
    before, after = (packets.with_ip_options(packets.ip(
        *FAMILIES[0], packets.UDP, packets.udp(1, 2), ttl=ttl))
        for ttl in (64, 63))
    for _ in each_mode(rig.switch):
        rig.generator.play([before] * 2)
        assert rig.output()["a"] == [after] * 2


def to_host(box):
    """Packets that the NIC has called good are translated for the host.  The
    kernel may be left to finish an L4 checksum, as it would in forwarding."""
    rig = openflow_rig(box, "")
    receive = _listen(rig.switch, "br0")
    rig.switch.set_flows("br0", [
        f"in_port=in,{protocol}{suffix},actions=dec_ttl,set_field:{change},"
        "mod_tp_src:9,output:LOCAL"
        for suffix, change in (("", "10.0.0.9->ip_src"),
                               ("6", "fd00::9->ipv6_src"))
        for protocol in ("tcp", "udp")])
    for _ in each_mode(rig.switch):
        for hosts in FAMILIES:
            for make in (datagrams.tcp, datagrams.udp):
                rig.generator.play(make(*hosts, 1, 2, payload=bytes(
                    range(50))).frames())
                got, = datagrams.receive([receive()])
                at = datagrams.CHECKSUM_AT[got.protocol]
                finished = got._replace(
                    l4=got.l4[:at] + packets.checksum(got.l4)
                    + got.l4[at + 2:])
                assert got.ports == (9, 2)
                assert got.intact or finished.intact, got


def _host(box, match):
    rig = openflow_rig(box, "a")
    rig.switch.add_address("br0", "10.0.0.1/24")
    _ip(rig.switch, f"neighbor add 10.0.0.2 lladdr {packets.HOST_MAC} dev br0")
    rig.switch.set_flows("br0", [f"in_port=LOCAL,{match}actions=output:a"])
    return rig


def _check_host(rig, dst, unwrap=lambda frames: frames):
    """Makes the kernel send TCP and UDP to 'dst', whose checksums it leaves to
    the bridge's port.  Only the first packet has an upcall."""
    for port in range(1000, 1006):
        kind = socket.SOCK_DGRAM if port % 2 else socket.SOCK_STREAM
        with _socket(rig.switch, socket.AF_INET, kind) as client:
            client.setblocking(False)
            client.connect_ex((dst, port))
            if kind == socket.SOCK_DGRAM:
                client.send(b"payload")
        got = wait_until("the host's packet", lambda: [
            each for each in datagrams.receive(unwrap(
                rig.recorders["a"].read()))
            if str(each.dst) == dst and each.ports[1] == port])
        assert all(each.intact for each in got), got


def from_host(box):
    """With so simple a rule, stock does not parse a packet in full."""
    _check_host(_host(box, ""), "10.0.0.2")


def from_host_tunnel(box):
    """The kernel's own VXLAN runs over the bridge's port."""
    rig = _host(box, "udp,tp_dst=4789,")

    def unwrap(frames):
        outer = datagrams.receive(frames)
        assert all(each.intact or each.l4[6:8] == b"\0\0" for each in outer)
        return [each.l4[16:] for each in outer]

    for option in ("udpcsum", "noudpcsum"):
        _ip(rig.switch, "link add overlay up type vxlan id 1 dstport 4789 "
            f"remote 10.0.0.2 {option}", "address add 10.1.0.1/24 dev overlay",
            f"neighbor add 10.1.0.2 lladdr {packets.HOST_MAC} dev overlay")
        _check_host(rig, "10.1.0.2", unwrap)
        _ip(rig.switch, "link delete overlay")
