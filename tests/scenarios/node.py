# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""ovs-spillway-node.  A pod's containers run here as plain processes."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

from spillway import ovn, packets, sandbox
from spillway.generator import Generator

from . import hosts
from .common import need_two_cpus, wait_until
from .dns import NameServer

OVN = ("ovn-northbound tcp:central.example:6641\n"
       "ovn-southbound tcp:central.example:6642\n")
UPLINKS = ("uplink a 10.0.1.1/24 10.0.1.2 02:00:00:00:0a:02\n"
           "uplink b 10.0.2.1/24 10.0.2.2 02:00:00:00:0b:02\n")
BOND = "bond wan a b\nuplink wan 10.0.1.1/24 10.0.1.2\n"


class Pod:
    def __init__(self, box, state=None, **environment):
        """'state' is the host's directory, if an earlier pod has used it."""
        self.box = box
        self.dir = box.subdir("pod")
        self.state = state or box.subdir("state")
        self.config = self.dir / "config"
        self.processes = {}
        (self.dir / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        ovn_bin = Path(sandbox.program("ovn-northd")).parent
        self.environment = {
            "PATH": f"{os.environ['SPILLWAY_BIN']}:{ovn_bin}:"
                    + sandbox.SEARCH_PATH,
            "OVS_PKGDATADIR": os.path.dirname(sandbox.program("schema")),
            "OVN_PKGDATADIR": str(ovn_bin.parent / "share" / "ovn"),
            "OVS_DBDIR": str(self.state), "OVN_DBDIR": str(self.state),
            "OVS_RESOLV_CONF": str(self.dir / "resolv.conf"),
            "SPILLWAY_CONFIG": str(self.config), "NODE_NAME": "edge-1",
            **environment}
        self.eal = ("set per-port-memory true\nset pmd-maxsleep 100\nset "
                    f"dpdk-extra {' '.join(box.eal_args(1200))} --no-pci\n")

    def run(self, *argv, status=0):
        result = subprocess.run(
            argv, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            env={**self.box.environment(self.dir), **self.environment})
        assert status in (None, result.returncode), result
        return result.stdout

    def configure(self, text, status=0):
        self.config.write_bytes(text.encode())
        return self.run("ovs-spillway-node", "configure", status=status)

    def start(self, *commands):
        for command in commands:
            self.processes[command] = self.box.start(self.dir, [
                "env", *(f"{k}={v}" for k, v in self.environment.items()),
                "ovs-spillway-node", *command.split()],
                log=command.replace(" ", "-"), all_cpus=True)

    def stop(self, *commands):
        for command in commands or list(self.processes)[::-1]:
            process = self.processes.pop(command)
            process.terminate()
            assert process.wait(60) == -signal.SIGTERM

    def why_not_ready(self):
        return self.run("ovs-spillway-node", "ready", status=None)

    def wait_ready(self):
        wait_until("the pod", lambda: not self.why_not_ready())

    def log(self, name):
        return (self.dir / f"{name}.log").read_text()

    def rows(self, table):
        return json.loads(self.run(
            "ovsdb-tool", "query", str(self.state / "conf.db"), json.dumps(
                ["Open_vSwitch", {"op": "select", "table": table,
                                  "where": []}])))[0]["rows"]

    def names(self, table):
        return sorted(row["name"] for row in self.rows(table))

    def keys(self):
        return dict(self.rows("Open_vSwitch")[0]["other_config"][1])


def mistakes(box):
    pod = Pod(box)
    good = OVN + pod.eal + "nic a net_null0\nnic b net_null1\n" + UPLINKS
    pod.configure(good)
    before = (pod.state / "conf.db").read_bytes()

    for lines, cause in (
            ("nics c net_null2", "unknown directive"),
            ("nic c", "expected"), ("nic C net_null2", "lowercase"),
            ("nic c 01:00", "PCI address"), ("nic a net_null2", "line 6"),
            ("nic c net_null0", "line 6"), ("nic c net_null2", "uses c"),
            ("nic c net_null2 descriptors=8192", "power of 2"),
            ("nic c net_null2 queue=2", "queues="),
            ("nic c $(reboot)", "PCI address"),
            ("network c", "no NIC or bond"), ("bond w a b", "line 8"),
            ("nic c net_null2\nnetwork c 10.0.0.256/24", "address"),
            ("nic c net_null2\nuplink c 10.0.3.1/24 10.0.4.2", "not in"),
            ("nic c net_null2\nuplink c fd00::1/64 10.0.4.2", "IPv6"),
            ("tunnel c 10.0.0.9/24", "no network"),
            ("ovn-southbound central", "tcp:HOST:PORT"),
            ("set ecmp-hash", "expected"), ("set ecmp-hash 5tuple", "5-tuple"),
            ("set ecmp-fast-path on", "ecmp-fastpath"),
            ("node", "expected")):
        output = pod.configure(f"{good}{lines}\n", status=1)
        number = (good + lines).count("\n") + 1
        assert any(f"config:{number}: " in line and cause in line
                   for line in output.splitlines()), (lines, output)

    # "ovs-spillway check" finds this one.
    output = pod.configure(good.replace("net_null1", "ffff:ff:1f.7"), status=1)
    assert "config:7: error [nic-absent]" in output, output
    assert "no ovn-southbound" in pod.configure("", status=1)
    assert (pod.state / "conf.db").read_bytes() == before

    # As editors may leave it, and with a part for other nodes.
    assert "already matches" in pod.configure(
        "\ufeff" + good.replace(" ", " \t").replace("\n", "  # x\r\n\n")
        + "node core-* edge-2\nnic a net_null7\nnode edge-*")


def changes(box):
    pod = Pod(box)
    nics = OVN + pod.eal + "nic a net_null0 queues=2\nnic b net_null1\n"
    assert "Applied" in pod.configure(nics + UPLINKS + "set ecmp-hash tunnel")
    assert pod.names("Bridge") == ["br-a", "br-b"]
    assert pod.keys()["ecmp-hash"] == "tunnel"

    pod.start("ovsdb")
    pod.run("ovs-vsctl", "--retry", "--no-wait", "add-br", "mine", "--",
            "add-port", "br-a", "extra", "--", "set", "Open_vSwitch", ".",
            "other_config:max-idle=5000")
    pod.stop()

    for text, ports in ((UPLINKS, ["a", "b", "br-a", "br-b", "extra", "mine"]),
                        (BOND, ["br-wan", "mine", "wan"]),
                        ("nic c net_null2\nbond wan c a\nnetwork wan\n"
                         "network b", ["b", "br-b", "br-wan", "mine", "wan"]),
                        (UPLINKS, ["a", "b", "br-a", "br-b", "mine"])):
        assert "Applied" in pod.configure(nics + text)
        assert pod.names("Port") == ports
        assert "ecmp-hash" not in pod.keys() and "max-idle" in pod.keys()
        before = (pod.state / "conf.db").read_bytes()
        assert "already matches" in pod.configure(nics + text)
        assert (pod.state / "conf.db").read_bytes() == before


def resources(box):
    """CPUs and memory follow from the pod's limits."""
    host = hosts.server(box)
    pod = Pod(box, SPILLWAY_SYSROOT=str(host.root), CPUS="4",
              HUGEPAGES_MB="2050")
    text = OVN + f"nic a {hosts.INTEL}\nnetwork a\n"
    pod.configure(text)
    assert pod.keys()["pmd-cpu-auto"] == "3"
    assert pod.keys()["dpdk-socket-limit"] == "0,2050"

    host.device("0000:01:00.0", "0x8086", "vfio-pci", node=0, group=8)
    host.write("dev/vfio/8")
    pod.configure(text + "nic b 0000:01:00.0\nnetwork b")
    assert pod.keys()["dpdk-socket-mem"] == "1024,1024"

    host.hugepages(0, 100)
    assert "[hugepages]" in pod.configure(
        text + "nic b 0000:01:00.0\nnetwork b", status=1)


class Site:
    """OVN central behind a name, and a node whose uplinks record."""

    def __init__(self, box, extra=""):
        need_two_cpus(box)
        self.box = box
        self.ip("link set lo up", "address add 192.0.2.10/32 dev lo")
        self.dns = NameServer("127.0.0.1")
        self.dns.hosts["central.example"] = "192.0.2.10"
        self.central = Pod(box)
        self.central.start("central nb", "central sb", "northd")

        self.pod = Pod(box)
        self.memif = f"socket={box.dir}/in,socket-abstract=no"
        self.text = (
            OVN + self.pod.eal + "set ecmp-hash 5-tuple\n"
            f"nic in net_memif0,role=server,{self.memif},"
            f"mac={packets.ROUTER_MAC}\nnetwork in 10.0.0.1/24\n"
            + "".join(f"nic {name} net_pcap{i},tx_pcap={box.dir}/{name}.pcap\n"
                      for i, name in enumerate("ab")) + UPLINKS + extra)
        self.launch(self.pod, self.text)

    def ip(self, *commands):
        return self.box.run(self.box.dir, "ip", "-batch", "-",
                            stdin="\n".join(commands))

    def launch(self, pod, text):
        (self.box.dir / "in").unlink(missing_ok=True)
        pod.configure(text)
        pod.start("ovsdb", "vswitchd", "controller")
        pod.wait_ready()
        wait_until("the router", lambda: "matches" in pod.log("controller"))
        self.generator = Generator(self.box, [
            f"net_memif0,role=client,{self.memif}"]).connect()
        self.recorders = [packets.PcapTail(self.box.dir / f"{name}.pcap")
                          for name in "ab"]

    def nbctl(self, *args):
        return self.central.run("ovn-nbctl", "--timeout=100", *args)

    def route(self):
        """Sends 400 flows, and returns how many each uplink has sent."""
        counts = [0, 0]
        for recorder in self.recorders:
            recorder.read()
        self.generator.play(packets.udp_flows(
            400, ovn.destinations(["20.0.0.0/16"], 400), [64]),
            linger_us=300000)
        for i, recorder in enumerate(self.recorders):
            counts[i] = sum(frame[30] == 20 for frame in recorder.read())
        return counts

    def wait_for_routing(self):
        wait_until("both paths", lambda: sum(counts := self.route()) == 400
                   and min(counts) > 100)


def routes(box):
    site = Site(box, "tunnel in 10.0.0.9/24\n")
    pod = site.pod
    site.wait_for_routing()
    wait_until("the tunnel's address",
               lambda: "10.0.0.9/24" in site.ip("address show br-in"))
    site.nbctl("lr-route-add", "edge-1", "30.0.0.0/8", "10.0.1.7")

    # A second pod waits for the first, and then finds nothing to change.
    second = Pod(box, pod.state)
    second.config.write_text(site.text)
    second.start("configure")
    wait_until("a wait", lambda: "another pod" in second.log("configure"))
    site.generator.close()
    northbound = site.nbctl("list", "Logical_Router_Static_Route")
    pod.stop()
    assert second.processes.pop("configure").wait(60) == 0
    assert "already matches" in second.log("configure")
    site.launch(second, site.text)
    site.wait_for_routing()
    assert site.nbctl("list", "Logical_Router_Static_Route") == northbound

    # One uplink goes.  What somebody else added to the router stays.
    site.generator.close()
    second.stop()
    third = Pod(box, pod.state)
    site.launch(third, site.text.replace(UPLINKS.splitlines()[1], "network b")
                .replace("tunnel in", "#"))
    wait_until("one path", lambda: site.route() == [400, 0])
    assert "30.0.0.0/8" in site.nbctl("lr-route-list", "edge-1")
    assert "edge-1-b" not in site.nbctl("show", "edge-1")
    wait_until("the fast path", lambda: site.route() and "output a" in
               third.run("ovs-appctl", "spillway/ecmp-show"))


def demo_overlay(box):
    """The manual's commands send packets through it."""
    source = Path(os.environ["SOURCE"])
    manual = (source / "Documentation/kubernetes.rst").read_text()
    script = re.search(r"^   ip link set.*?\n\n", manual, re.M | re.S)[0]
    box.run(box.dir, "ip", "link", "set", "lo", "up")
    NameServer("127.0.0.1").hosts[
        "ovn-central.spillway.svc.cluster.local"] = "127.0.0.1"
    Pod(box).start("central nb", "central sb", "northd")

    pod = Pod(box, CPUS="2")
    pod.configure((source / "k8s/overlays/demo/node.conf").read_text()
                  + pod.eal)
    pod.start("ovsdb", "vswitchd", "controller")
    pod.wait_ready()

    def paths():
        pod.run("bash", "-ec", f"ip address flush dev spillway\n{script}")
        return set(re.findall(r"output (wan\d).*: [1-9]", pod.run(
            "ovs-appctl", "spillway/ecmp-show")))
    wait_until("both uplinks", lambda: paths() == {"wan0", "wan1"})


def names(box):
    site = Site(box)
    pod = site.pod
    site.wait_for_routing()

    site.central.stop("central sb")
    site.ip("address del 192.0.2.10/32 dev lo",
            "address add 192.0.2.11/32 dev lo")
    site.dns.hosts["central.example"] = "192.0.2.11"
    site.central.start("central sb")
    site.nbctl("--wait=hv", "lr-policy-add", "edge-1", "1", "ip4", "drop")
    wait_until("the policy", lambda: site.route() == [0, 0])
    site.nbctl("--wait=hv", "lr-policy-del", "edge-1")
    site.wait_for_routing()

    # Both daemons now have a name to look up, and get no answer.
    site.dns.dead = True
    site.central.stop("central sb")
    pod.run("ovs-vsctl", "--timeout=20", "add-br", "other", "--", "set",
            "Bridge", "other", "datapath_type=netdev", "--", "set-controller",
            "other", "tcp:controller.example:6653")
    wait_until("queries", lambda: {"central.example", "controller.example"}
               <= site.dns.ignored)
    for i in range(5):
        pod.run("ovs-vsctl", "--timeout=20", "set", "Open_vSwitch", ".",
                f"other_config:max-idle={9000 + i}")
        site.wait_for_routing()
    assert not pod.why_not_ready()


def readiness(box):
    pod = Pod(box)
    text = OVN + pod.eal + "nic a net_null0,no-rx=1\nnetwork a\n"
    pod.configure(text + "nic b net_absent0\nnetwork b\n")
    assert "not forwarding" in pod.why_not_ready()
    pod.start("ovsdb", "vswitchd")
    wait_until("the reason", lambda: "NIC b: " in pod.why_not_ready())
    pod.stop()

    pod.configure(text)
    pod.start("ovsdb", "vswitchd")
    pod.wait_ready()
    pod.run("ovs-vsctl", "set", "Open_vSwitch", ".",
            "other_config:pmd-cpu-mask=0")
    assert "no PMD polls NIC a" in pod.why_not_ready()
