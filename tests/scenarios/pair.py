# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The standby how-to: two gateways and a worker, under real OVN."""

import itertools
import re
import time

from spillway_rig import ovn, rpc, sandbox

from .calls import HABITS, KINDS, Exchange
from .checks import live_findings
from .common import howto_blocks, start_switch, wait_until
from .echoes import ShortConnections, Transfer, start_server
from .edge import Namespace
from .mesh import is_synced, make_certificates, zones_of
from .node import Pod
from .restarts import restart, start_again

PUBLIC, SERVICE = "172.16.1.100", ("172.16.1.80", 80)
REMOTE = "203.0.113.10"
WORKLOADS = {"web": "10.1.0.10", "app": "10.1.0.20"}
GATEWAYS = ("gw1", "gw2")

# A connection that is this old, in seconds, must survive.
YOUNGEST = 0.1


class Pair:
    def __init__(self, box):
        self.box = box
        self.outside = Namespace(box)
        self.nets = {name: Namespace(box) for name in (*GATEWAYS, "worker")}
        self.chassis = {name: start_switch(box, wrapper=net.enter,
                                           megabytes=600)
                        for name, net in self.nets.items()}
        self.gateways = [self.chassis[name] for name in GATEWAYS]
        self.ovn = ovn.Ovn(self.gateways[0], "gw1")
        for n, name in ((2, "gw2"), (3, "worker")):
            ovn.Controller(self.chassis[name], self.ovn.sb, name,
                           f"192.0.2.{n}")
        for switch in self.chassis.values():
            switch.vsctl("wait-until", "Interface", "br-int", "ofport>0")
        self._skew_zones()
        self._build_outside()
        self._run_howto()
        self.hosts = {name: self._add_workload(name) for name in WORKLOADS}
        self.ovn.sync()
        self.wait_ready()

        # Both gateways are active until their controllers have heard of BFD.
        wait_until("BFD's status", lambda: all(
            switch.vsctl("--columns=bfd_status", "list", "Interface").count(
                " state=up") == 2 for switch in self.chassis.values()))
        self.ovn.sync()
        self.exchange = Exchange()
        self._ports = itertools.count(5000)

    def _skew_zones(self):
        """Has the second gateway give its first zones to something else."""
        self.ovn.nbctl("ls-add", "other", "--", "lsp-add", "other", "other0")
        self.gateways[1].add_port("br-int", "other0", "type=internal",
                                  "external_ids:iface-id=other0")
        wait_until("a zone", lambda: zones_of(self.gateways[1]))

    def _build_outside(self):
        self.outside.shell(
            "for b in fabric admin; do ip link add $b up type bridge; done;"
            "ip address add 172.16.1.1/24 dev fabric;"
            f"ip address add {REMOTE} dev lo; ethtool -K fabric tx off")
        for n, (name, net) in enumerate(self.nets.items(), 1):
            self.outside.shell(
                f"ip link add {name} up master fabric type veth peer cable "
                f"netns {net.pid}; ip link add {name}-admin up master admin "
                f"type veth peer admin netns {net.pid}")
            net.shell("ip link set cable arp off up; ip link set admin up;"
                      f"ip address add 10.99.0.{n}/24 dev admin")

    def _run_howto(self):
        self._blocks = {re.match(r"\s*# \w+ (\w+)", block)[1]: block
                        for block in howto_blocks("howto-standby.rst")}
        certificates = make_certificates(self.box)
        for n, (name, switch) in enumerate(self.chassis.items(), 1):
            script = (self._blocks["each"]
                      + self._blocks["both"] * (name in GATEWAYS))
            self.nets[name].shell(
                f'N={n}; ovs-vsctl() {{ {sandbox.program("ovs-vsctl")} '
                f'--timeout=90 --db=unix:{switch.database} "$@"; }}\n'
                + script.replace("/etc/openvswitch", str(certificates))
                .replace("0000:01:00.0",
                         "net_af_packet0,iface=cable,framecnt=4096"))
        self.on_central("OVN")

    def on_central(self, block):
        self.outside.shell(
            f'ovn-nbctl() {{ {sandbox.program("ovn-nbctl")} --timeout=90 '
            f'--db=unix:{self.ovn.nb} "$@"; }}\n' + self._blocks[block])

    def _add_workload(self, name):
        host, address = Namespace(self.box), WORKLOADS[name]
        self.nets["worker"].shell(f"ip link add to-{name} up arp off type "
                                  f"veth peer eth0 netns {host.pid}")
        host.shell(f"ip link set eth0 address 02:00:00:00:02:{address[-2:]} "
                   f"mtu 1400 up; ip address add {address}/24 dev eth0;"
                   "ip route add default via 10.1.0.1; ethtool -K eth0 tx off")
        self.chassis["worker"].add_device(
            "br-int", name, f"net_af_packet_{name},iface=to-{name}",
            f"external_ids:iface-id={name}")
        return host

    def wait_ready(self):
        """Waits until either gateway could take the router."""
        wait_until("the peers", lambda: all(map(is_synced, self.gateways)))
        wait_until("BFD", lambda: all(
            switch.appctl("bfd/show").count("Forwarding: true") == 2
            for switch in self.chassis.values()))

    def wait_active(self, name):
        """Waits until the switch outside sends the router's frames there."""
        wait_until(f"{name} to be active", lambda: re.search(
            rf"02:00:00:00:01:01 dev {name} ",
            self.outside.shell("bridge fdb show br fabric")))

    def add_calls(self, habits=HABITS):
        """Adds calls of each kind, and lets the last become old enough.  Two
        workloads use one port, so SNAT has to change that for the second."""
        inside = [(self.hosts[name], (address, SERVICE[1]))
                  for name, address in WORKLOADS.items()]
        new = []
        for kind, habit in itertools.product(KINDS.values(), habits):
            port, server = next(self._ports), (REMOTE, 7000)
            first, second = (
                kind(habit, (self.hosts[name], (address, port)), server,
                     [(self.outside, server)])
                for name, address in WORKLOADS.items())
            assert first.seen == (PUBLIC, port) != second.seen
            assert second.seen[0] == PUBLIC
            new += [first, second,
                    kind(habit, (self.outside, (REMOTE, port)), SERVICE,
                         inside)]
        self.exchange.calls += new
        time.sleep(YOUNGEST)

    def set_cables(self, name, state):
        self.outside.shell(f"ip link set {name} {state};"
                           f"ip link set {name}-admin {state}")

    def check_on(self, name):
        """Checks every call, which must take the gateway 'name'."""
        self.wait_active(name)
        switch = self.chassis[name]
        before = switch.port_stats()["nic0"]["tx"]
        try:
            self.exchange.check()
        except AssertionError:
            for gateway in self.gateways:
                if gateway.process.poll() is None:
                    print(zones_of(gateway),
                          gateway.appctl("spillway/state-show"),
                          gateway.appctl("dpctl/dump-conntrack"))
            raise
        assert (switch.port_stats()["nic0"]["tx"]
                >= before + 2 * len(self.exchange.calls))


def planned(box):
    pair = Pair(box)
    first, second = map(zones_of, pair.gateways)
    assert any(first[owner] != second[owner]
               for owner in first.keys() & second.keys()), first
    for switch in pair.gateways:
        assert "peer" not in "".join(live_findings(box, switch))

    for block, active in (("drain", "gw2"), ("restore", "gw1")):
        pair.add_calls()
        pair.on_central(block)
        pair.check_on(active)

    # A gateway that OVN takes out of the router flushes the router's zones.
    pair.add_calls(["idle"])
    pair.ovn.nbctl("--wait=hv", "lrp-del-gateway-chassis", "lrp-up", "gw1")
    rpc.call(next(pair.gateways[0].dir.glob("ovn-controller.*.ctl")),
             "recompute", [])
    wait_until("its zones to go",
               lambda: "_snat" not in "".join(zones_of(pair.gateways[0])))
    pair.ovn.nbctl("--wait=hv", "lrp-set-gateway-chassis", "lrp-up", "gw1",
                   "5")
    wait_until("its connections", lambda: len({
        switch.appctl("dpctl/dump-conntrack").count(f"dst={PUBLIC},")
        for switch in pair.gateways}) == 1)
    pair.wait_ready()
    pair.on_central("restore")
    pair.check_on("gw1")
    pair.exchange.close()


def from_node_file(box):
    """Two pods, with Linux hosts on the networks at both sides."""
    central, pki = Pod(box), make_certificates(box)
    central.run("ip", "link", "set", "lo", "up")
    central.start("central nb", "central sb", "northd")
    # ovn-controller 23.03 crashes if it meets a chassis before northd has run.
    wait_until("northd", lambda: "_uuid" in central.run(
        "ovn-sbctl", "list", "SB_Global", status=None))
    inside, outside = Namespace(box), Namespace(box)
    for host, address in ((inside, "10.1.0.10"), (outside, "172.16.1.1")):
        host.shell("ip link add lan up type bridge; ethtool -K lan tx off;"
                   f"ip address add {address}/24 dev lan")
    inside.shell("ip address add 10.1.0.20/24 dev lan;"
                 "ip route add default via 10.1.0.1")
    outside.shell("ip link add admin up type bridge;"
                  f"ip address add {REMOTE} dev lo")

    pods = []
    for n, name in enumerate(GATEWAYS, 1):
        net = Namespace(box)
        for host, master, link in ((inside, "lan", "lan"),
                                   (outside, "lan", "wan"),
                                   (outside, "admin", "admin")):
            host.shell(f"ip link add {link}{n} up master {master} type veth "
                       f"peer {link} netns {net.pid}")
        net.shell("ip link set lan arp off up; ip link set wan arp off up;"
                  f"ip link set admin up; ip address add 10.99.0.{n}/24 "
                  "dev admin")
        pods.append(pod := Pod(box, enter=net.enter, NODE_NAME=name))
        text = f"""{pod.eal}
            ovn-northbound unix:{central.dir}/ovnnb_db.sock
            ovn-southbound unix:{central.dir}/ovnsb_db.sock
            pair edge gw1 ssl:10.99.0.1:6660 gw2 ssl:10.99.0.2:6660
            certificates {pki}/key.pem {pki}/cert.pem {pki}/ca.pem
            nic lan net_af_packet0,iface=lan
            nic wan net_af_packet1,iface=wan
            network lan 10.1.0.1/24
            uplink wan 172.16.1.2/24 172.16.1.1
            tunnel wan 192.0.2.{n}/24"""
        pod.configure(text)
        assert "already matches" in pod.configure(text)
        pod.start("ovsdb", "vswitchd", "controller")

    def active():
        return re.findall(r"dev (?:lan|wan)(\d) ", "".join(
            host.shell("bridge fdb show br lan | grep $(ip neighbor get "
                       f"{address} dev lan | cut -d' ' -f5) || true")
            for host, address in ((inside, "10.1.0.1"), (outside, PUBLIC))))

    for pod in pods:
        pod.wait_ready()
        wait_until("the other", lambda: ": synced, lag" in pod.run(
            "ovs-appctl", "spillway/state-show") and "Forwarding: true"
            in pod.run("ovs-appctl", "bfd/show"))
    central.run("ovn-nbctl", "--wait=hv", "lr-nat-add", "edge", "snat", PUBLIC,
                "10.1.0.0/24")

    exchange, server = Exchange(), (REMOTE, 7000)
    exchange.calls += [
        kind("idle", (inside, (address, 5000)), server, [(outside, server)])
        for kind in KINDS.values() for address in WORKLOADS.values()]
    time.sleep(YOUNGEST)
    assert active() == ["1", "1"]
    central.run("ovn-nbctl", "lrp-set-gateway-chassis", "edge-wan", "gw1", "5")
    wait_until("the second", lambda: active() == ["2", "2"])
    exchange.check()
    exchange.close()


def failures(box):
    """Each time, the router also goes back, with the calls made meanwhile."""
    pair = Pair(box)
    first = pair.gateways[0]
    first.configure({"state-file": "off"})

    def kill():
        first.process.kill()

    def revive():
        start_again(first)
        # OVN 26.03.1 sets this, and misses that the daemon is a new one.
        first.configure({"flow-restore-wait": None})
        pair.nets["gw1"].shell("ip address replace 192.0.2.1/24 dev br-ext;"
                               "ip link set br-ext up")

    for fail, mend in ((lambda: pair.set_cables("gw1", "down"),
                        lambda: pair.set_cables("gw1", "up")),
                       (kill, revive)):
        pair.add_calls()
        fail()
        pair.check_on("gw2")
        pair.add_calls(["idle"])
        pair.ovn.nbctl("lrp-set-gateway-chassis", "lrp-up", "gw1", "5")
        mend()
        pair.wait_ready()
        pair.on_central("restore")
        pair.check_on("gw1")
    pair.exchange.close()


def many(box, count):
    """Switches over under load.  The first gateway also has hand-overs, both
    while it is active and while it is not."""
    pair = Pair(box)
    pair.add_calls()
    host, server = pair.hosts["app"], (REMOTE, 7001)
    start_server(pair.outside, server)
    transfer = Transfer(host, server)
    # These may be too young to survive.
    short = ShortConnections(host, server, patience=0.2, may_fail=True)
    for i in range(int(count)):
        if i % 10 in (2, 3):
            restart(pair.gateways[0])
            pair.nets["gw1"].shell("ip address replace 192.0.2.1/24 dev "
                                   "br-ext; ip link set br-ext up")
            pair.wait_ready()
        pair.add_calls(["idle"] * (i % 5 == 0))
        pair.on_central("restore" if i % 2 else "drain")
        pair.check_on(GATEWAYS[1 - i % 2])
        transfer.check()
        short.check()
    print(f"{count} switch-overs, {len(pair.exchange.calls)} calls, "
          f"{transfer.n_turns * transfer.SIZE} bytes and {short.n_turns} "
          "short connections")
    pair.exchange.close()
