# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""What an OVN router with SNAT sends or lets answer, between real Linux hosts.

Each of these passes on the stock daemon too."""

import re

from spillway_rig import ovn

from .common import start_switch, wait_until
from .edge import Namespace, wait_listening

GUEST_MAC = "02:00:00:00:02:10"

# By IP version.
GUEST = {4: "10.1.0.10", 6: "fd01::10"}
GATEWAY = {4: "10.1.0.1", 6: "fd01::1"}
UPLINK = {4: "172.16.0.1", 6: "fd16::1"}
NEIGHBOR = {4: "172.16.0.2", 6: "fd16::2"}
SERVER = {4: "203.0.113.1", 6: "2001:db8::1"}
LENGTH = {4: 24, 6: 64}
ANYWHERE = {4: "0.0.0.0/0", 6: "::/0"}
SUBNET = {4: "10.1.0.0/24", 6: "fd01::/64"}


def add_host(net, switch, bridge, name, mac, addresses, router, *settings):
    """Returns a Linux host on 'switch', which runs in 'net'."""
    host = Namespace(net.box)
    net.shell(f"ip link add {name}0 arp off up type veth peer eth0 "
              f"address {mac} netns {host.pid}")
    host.shell("cd /proc/sys/net; echo 2 > ipv4/conf/all/arp_announce;"
               "echo 0 | tee ipv6/conf/eth0/{accept_dad,disable_ipv6} "
               "ipv6/conf/lo/disable_ipv6 ipv4/icmp_ratelimit;"
               "ethtool -K eth0 tx off; ip link set eth0 up")
    for v in addresses:
        host.shell(f"ip address add {addresses[v]}/{LENGTH[v]} dev eth0;"
                   f"ip -{v} route add default via {router[v]}")
    switch.add_device(bridge, name, f"net_af_packet_{name},iface={name}0",
                      *settings)
    return host


class Site:
    """A guest behind a router, and a neighbor on the uplink that also has the
    server's address.  Every Ethernet address has to be resolved."""

    def __init__(self, box, kind, translated):
        self.net = Namespace(box)
        self.switch = switch = start_switch(box, wrapper=self.net.enter)
        self.ovn = north = ovn.Ovn(switch)
        switch.vsctl("wait-until", "Interface", "br-int", "ofport>0")

        def networks(addresses):
            return [f"{addresses[v]}/{LENGTH[v]}" for v in (4, 6)]

        if kind == "gateway":
            north.add_router("r")
        else:
            north.nbctl("lr-add", "r")
        north.add_network("r", "up", ovn.uplink_mac(0), networks(UPLINK))
        if kind == "distributed":
            north.nbctl("lrp-set-gateway-chassis", "lrp-up", "chassis")
        north.nbctl("lrp-add", "r", "lrp-in", "02:00:00:00:01:00",
                    *networks(GATEWAY), *"""
            -- ls-add in -- lsp-add in to-r -- lsp-set-type to-r router
            -- lsp-set-addresses to-r router
            -- lsp-set-options to-r router-port=lrp-in
            -- lsp-add in guest -- lsp-set-addresses guest""".split(),
                    " ".join([GUEST_MAC, *GUEST.values()]))
        for v in (4, 6):
            north.nbctl("lr-route-add", "r", ANYWHERE[v], NEIGHBOR[v], "--",
                        "lr-nat-add", "r", "snat", UPLINK[v], translated[v])

        self.guest = add_host(self.net, switch, "br-int", "guest", GUEST_MAC,
                              GUEST, GATEWAY, "external_ids:iface-id=guest")
        self.neighbor = add_host(self.net, switch, "br-up", "up",
                                 ovn.next_hop_mac(0), NEIGHBOR, UPLINK)
        for address in SERVER.values():
            self.neighbor.shell(f"ip address add {address} dev lo")
        wait_until("the guest's port",
                   lambda: north.nbctl("lsp-get-up", "guest").strip() == "up")
        north.sync()

    def set_mtu(self, port):
        self.ovn.nbctl("set", "Logical_Router_Port", port,
                       "options:gateway_mtu=1300")
        self.ovn.sync()


def ping(host, address):
    host.shell(f"ping -n -c1 -i0.2 -w10 {address}")


def trace(host, address):
    """Returns the address that answers at each hop, or "*"."""
    return re.findall(r"^ *\d+ +(\S+)", host.shell(
        f"traceroute -n -q1 -N1 -m3 -w3,0,0 {address}"), re.M)


def assert_finds_mtu(host, address):
    """The first packet of a new flow is too long, and may not be cut."""
    host.shell(f"ping -n -c1 -W2 -Mdo -s1372 {address} || true")
    wait_until(f"the MTU to {address}", lambda: re.search(
        r"mtu 1[23]\d\d", host.shell(f"ip route get {address}")))


def exchanges(box, kind, scope):
    site = Site(box, kind, {"subnet": SUBNET, "all": ANYWHERE}[scope])
    guest, neighbor = site.guest, site.neighbor
    neighbor.start("iperf3", "-s", "--forceflush")
    wait_listening(neighbor, 5201)
    log = neighbor.dir / "program.log"
    for v in (4, 6):
        ping(guest, GATEWAY[v])
        ping(neighbor, UPLINK[v])
        ping(guest, SERVER[v])
        assert trace(guest, SERVER[v]) == [GATEWAY[v], SERVER[v]]
        guest.shell(f"iperf3 -c {SERVER[v]} -n 100K")
        wait_until("the server to name the router",
                   lambda: f"from {UPLINK[v]}," in log.read_text())

    site.set_mtu("lrp-up")
    for v in (4, 6):
        assert_finds_mtu(guest, SERVER[v])


def without_nat(box, kind):
    """A host outside has a route to the guest's own address."""
    site = Site(box, kind, SUBNET)
    guest, neighbor = site.guest, site.neighbor
    for v in (4, 6):
        ping(neighbor, GUEST[v])
        # OVN can lose a packet that it holds for a neighbor it has just found.
        site.ovn.sync()
        # A distributed router answers in the name of the destination.
        router, last = trace(neighbor, GUEST[v])
        assert router in (UPLINK[v], GUEST[v]) and last == GUEST[v]

        # A health check needs only the handshake.
        guest.start("python3", "-c", "import signal, socket; s = socket."
                    f"create_server(('{GUEST[v]}', 8{v}), family=socket."
                    f"AF_INET{'6' * (v == 6)}); signal.pause()")
        wait_listening(guest, f"8{v}")
        neighbor.shell(f"timeout 10 bash -c ': < /dev/tcp/{GUEST[v]}/8{v}'")

    site.set_mtu("lrp-in")
    for v in (4, 6):
        assert_finds_mtu(neighbor, GUEST[v])
