# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The gateway how-to, and the world around it.

A cable is a veth pair, with DPDK's af_packet driver in the place of a NIC.  A
workload is a switch that joins a virtio port to its own Linux port, which has
its default offloads."""

import collections
import contextlib
import json
import os
import re
import select
import socket
import subprocess
import sys
import time
from pathlib import Path

from spillway_rig import ovn, sandbox
from spillway_rig.generator import Generator
from spillway_rig.switch import Switch

from . import probe
from .common import QUICK, start_switch, wait_until

PUBLIC, SERVICE = "198.51.100.80", "10.96.0.1"
OUTSIDE = ("203.0.113.10", "203.0.113.11")
UPLINK_MAC = "02:00:00:00:01:01"
PROBE_RATE = 500
WORKLOADS = {"gateway": "app", "worker": "web"}
HOWTO = Path(__file__).parents[2] / "Documentation/howto-gateway.rst"


def section(title, language="sh"):
    """Returns the blocks under one of the how-to's headings."""
    parts = re.split(r"^(.+)\n=+\n", HOWTO.read_text(), flags=re.M)
    return [re.sub(r"^   ", "", block, flags=re.M) for block in re.findall(
        rf"code-block:: {language}\n((?:\n|   .*\n)+)",
        parts[parts.index(title) + 1])]


def with_cables(text):
    return re.sub(r"0000:01:00\.(\d)",
                  r"net_af_packet\1,iface=cable\1,framecnt=4096", text)


class Namespace:
    """A network namespace that outlives the daemons in it."""

    def __init__(self, box):
        self.box = box
        self.dir = box.subdir("net")
        self.pid = box.start(self.dir, ["sleep", "infinity"], log="holder",
                             own_network=True).pid
        self.enter = ["nsenter", f"-t{self.pid}", "-n"]
        self.shell("ip link set lo up; cd /proc/sys/net/ipv4/conf;"
                   "echo 0 | tee all/rp_filter > default/rp_filter")

    def shell(self, script):
        result = subprocess.run(
            [*self.enter, "bash", "-ec", script], text=True, cwd=self.dir,
            capture_output=True, env={**os.environ,
                                      "PATH": sandbox.SEARCH_PATH})
        assert not result.returncode, result
        return result.stdout

    def start(self, *argv, **options):
        return self.box.start(self.dir, [*self.enter, *argv], log="program",
                              **options)

    def call(self, function):
        return sandbox.in_network_of(self.pid, function)

    def probe(self, *args, **options):
        return self.start(sys.executable, probe.__file__, *args, **options)


class Workload:
    def __init__(self, box, path, host):
        self.net = Namespace(box)
        self.path = path
        self._n_failures = 0
        self.switch = Switch(
            box, config={**QUICK, "pmd-cpu-mask": hex(1 << box.cpu)},
            megabytes=300, wrapper=self.net.enter)
        self.switch.vsctl("add-br", "eth0", "--", "set", "Bridge", "eth0",
                          "datapath_type=netdev",
                          f"other_config:hwaddr=02:00:00:00:02:{host}")
        self.switch.add_device("eth0", "virtio", "net_virtio_user0,"
                               f"path={path},server=1,queue_size=1024")
        self.net.shell(f"ip address add 10.1.0.{host}/24 dev eth0;"
                       "ip link set eth0 mtu 1400 up;"
                       "ip route add default via 10.1.0.1")

    def crash_and_restart(self):
        self.switch.process.kill()
        self.switch.process.wait()
        self.path.unlink()
        self.switch.start()
        wait_until("its datapath", lambda: "dpctl/show"
                   in self.switch.appctl("list-commands"))

    def notice_reconnection(self):
        """The driver accepts one only as its link state is read.  If two
        threads read that as the link goes, it closes the next socket too, and
        does not recover."""
        if self.switch.process.poll() is None:
            self.switch.port_stats()
            n = self.switch.log().count("Bad file descriptor")
            if n > self._n_failures:
                self.crash_and_restart()
                self._n_failures = self.switch.log().count(
                    "Bad file descriptor")


class Edge:
    """Runs the how-to on our daemon, or on the stock one."""

    def __init__(self, box, stock=False):
        self.box = box
        self.outside = Namespace(box)
        self.nets = {name: Namespace(box) for name in ("gateway", "worker")}
        self._build_outside()
        self._build_gateway(stock)
        self.follow("The workloads")
        self.web, self.app = (Workload(box, box.dir / name, host)
                              for name, host in (("web", 10), ("app", 20)))
        self.outside.probe("echo", *OUTSIDE)
        self.web.net.probe("echo", "10.1.0.10")
        self.wait_bfd("up", "up")
        self._probes, self._lost = [], []

    def _build_gateway(self, stock):
        self.chassis = {
            name: start_switch(self.box, wrapper=net.enter,
                               binary=stock and sandbox.program("stock"))
            for name, net in self.nets.items()}
        self.gateway, self.worker = self.chassis.values()
        self.ovn = ovn.Ovn(self.gateway, "gateway")
        self.northbound = self.ovn.nb
        ovn.Controller(self.worker, self.ovn.sb, "worker", "192.0.2.2")
        for switch in self.chassis.values():
            switch.vsctl("wait-until", "Interface", "br-int", "ofport>0")
        self.follow("The chassis")
        self.follow("The logical network")

    def _build_outside(self):
        """A switch, the upstream routers, and hosts behind them."""
        cables = (("g0", "gateway", 0), ("g1", "gateway", 1),
                  ("w0", "worker", 0))
        for name, chassis, i in cables:
            self.outside.shell(f"ip link add {name} up type veth peer "
                               f"cable{i} netns {self.nets[chassis].pid}")
            self.nets[chassis].shell(f"ip link set cable{i} arp off up")
            self.outside.shell(f"ip link set {name} arp off")
        self.peer = Switch(self.box, sandbox.program("stock"), dpdk=False,
                           wrapper=self.outside.enter)
        self.peer.add_bridge("peer")
        self.peer.vsctl("add-bond", "peer", "bond", "g0", "g1", "lacp=active",
                        "bond_mode=balance-tcp", "other_config:lacp-time=fast",
                        "--", "add-port", "peer", "w0")
        for n in (1, 2):
            self.peer.vsctl("add-port", "peer", f"up{n}", f"tag=10{n}", "--",
                            "set", "Interface", f"up{n}", "type=internal")
            self.outside.shell(f"ip address add 172.16.{n}.1/24 dev up{n};"
                               f"ip link set up{n} up;"
                               f"ip address add {OUTSIDE[n - 1]} dev lo")
        self.outside.shell(f"ip route add 198.51.100.0/24 src {OUTSIDE[0]} "
                           "nexthop via 172.16.1.2 nexthop via 172.16.2.2")
        # OVN answers no ARP request that comes from another subnet.
        self.outside.shell("echo 2 > /proc/sys/net/ipv4/conf/all/arp_announce")
        self.outside.probe("bfd", "172.16.1.1", "172.16.2.1")

    def run(self, where, script):
        """Runs commands of the how-to on a chassis, or on OVN central."""
        switch = self.chassis.get(where, self.gateway)
        path = ":".join(os.path.dirname(sandbox.program(name))
                        for name in ("ovs-vsctl", "ovn-nbctl"))
        return self.nets.get(where, self.outside).shell(
            f"export PATH={path}:$PATH OVS_RUNDIR={switch.dir} "
            f"OVN_NB_DB=unix:{self.northbound} OVN_NBCTL_OPTIONS=--timeout=90"
            '\novs-vsctl() { command ovs-vsctl --timeout=90 "$@"; }\n'
            + with_cables(script).replace("/run/vhost", str(self.box.dir)))

    def follow(self, title):
        """Runs each block of a section, where its first line says."""
        for block in section(title):
            where = re.match(r"\s*# On (?:the )?(\w+)", block)[1]
            for name in self.chassis if where == "both" else [where]:
                self.run(name, f"port={WORKLOADS.get(name)}\n{block}")

    def wait_bfd(self, *states):
        """Waits until the uplinks' routes follow these states."""
        wait_until(f"BFD to be {states}", lambda: list(states) == self.run(
            "OVN", "for n in 1 2; do ovn-nbctl --bare --columns=status "
            "find BFD dst_ip=172.16.$n.1; done").split())
        self.run("OVN", "ovn-nbctl --wait=hv sync")
        for switch in self.chassis.values():
            switch.settle()

    def add_generator(self):
        """Returns a generator that sends as a host on the first uplink."""
        device = self.gateway.add_vhost("br-ext", "load", slots=4096)
        self.gateway.vsctl("set", "Port", "load", "tag=101")
        generator = Generator(self.box, [device]).connect()
        self.gateway.wait_vhost(["load"])
        return generator

    def start_probes(self):
        """Starts a stream in to web, and one out from app."""
        self._probes = [
            net.probe("send", address, str(PROBE_RATE), piped=True)
            for net, address in ((self.outside, PUBLIC),
                                 (self.app.net, SERVICE))]
        self.wait_healthy()

    def stop_probes(self):
        for process in self._probes:
            process.kill()
            process.communicate()

    def wait_healthy(self, calm=1.5, keep=False):
        """Waits until no probe has been lost for 'calm' seconds.  Returns the
        times of those that have been lost since the last call without
        'keep'."""
        lost, start = self._lost, time.monotonic()
        self._lost = lost if keep else []
        recent = collections.Counter()      # By source port.

        def healthy():
            for workload in (self.web, self.app):
                workload.notice_reconnection()
            since = time.monotonic() - probe.PATIENCE - calm
            for process in self._probes:
                print(file=process.stdin, flush=True)
                lost.extend(json.loads(process.stdout.readline()))
            recent.clear()
            recent.update(port for when, port in lost if when > since)
            return since > start and not recent

        try:
            sandbox.wait_until("the probes to get through", healthy, 120)
        except sandbox.Error:
            print("\nlately lost, by source port:", dict(recent))
            for name, switch in self.chassis.items():
                for line in switch.appctl("dpctl/dump-conntrack").split():
                    if any(f"={port}," in line or f"={port})" in line
                           for port, _ in recent.most_common(3)):
                        print(name, line)
            raise
        return [when for when, _ in lost]

    @contextlib.contextmanager
    def watch(self):
        """Yields a function that returns the IP frames that have come to the
        upstream routers, each with its uplink."""
        def arrivals():
            while select.select([sock], [], [], 0)[0]:
                frame, (name, *_) = sock.recvfrom(128)
                if name.startswith("up"):
                    yield name, frame

        with self.outside.call(lambda: socket.socket(
                socket.AF_PACKET, socket.SOCK_RAW,
                socket.htons(0x0800))) as sock:
            yield arrivals

    def uplinks_of_flows(self, count=64):
        """Returns the uplink that each of some flows from app takes."""
        found = {}

        def arrived(number):
            found.update((frame[36:38], name) for name, frame in arrivals()
                         if frame.find(b"which way") == 42)
            return len(found) == number

        with self.watch() as arrivals, self.app.net.call(
                lambda: socket.socket(type=socket.SOCK_DGRAM)) as sock:
            sock.bind(("", 4000))
            for i in range(1, count + 1):
                sock.sendto(b"which way", ("20.0.0.1", 5000 + i))
                if i % 32 == 0 or i == count:
                    wait_until("the flows", lambda: arrived(i))
        return found

    def kernel_packets(self):
        """Returns the packets that the chassis' kernel ports have carried."""
        return sum(port["rx_packets"] + port["tx_packets"]
                   + port["loss"]["tx_other"]
                   for switch in self.chassis.values()
                   for port in switch.show("stats")["ports"] if port["kernel"])

    def rcu_stalls(self):
        """Returns how often a thread has held RCU up for a second."""
        return sum(switch.log().count("blocked 1000 ms waiting for")
                   for switch in self.chassis.values())


def wait_listening(net, port):
    wait_until(f"port {port}", lambda: net.shell(f"ss -Hltn sport = {port}"))


def anonymous_kb(switch):
    """After a hand-over, the daemon is a child of the first process."""
    pid = switch.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return sum(int(kb) for each in (pid, *children) for kb in re.findall(
        r"RssAnon:\s*(\d+)", Path(f"/proc/{each}/status").read_text()))
