# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""ovs-spillway-node.  A pod's containers run here as plain processes."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

from spillway_node import keys, parser
from spillway_rig import ovn, packets, sandbox
from spillway_rig.generator import Generator

from . import hosts
from .checks import live_findings
from .common import BLOAT, HOSTILE, need_two_cpus, start_switch, wait_until
from .dns import NameServer
from .scans import FLOWS, probe, scan_rig

OVN = ("ovn-northbound tcp:central.example:6641\n"
       "ovn-southbound tcp:central.example:6642\n")
UPLINKS = ("uplink a 10.0.1.1/24 10.0.1.2 02:00:00:00:0a:02\n"
           "uplink b 10.0.2.1/24 10.0.2.2 02:00:00:00:0b:02\n")
BOND = "bond wan a b\nuplink wan 10.0.1.1/24 10.0.1.2\n"


class Pod:
    def __init__(self, box, state=None, enter=(), **environment):
        """'state' is the host's directory, if an earlier pod has used it.
        'enter' is a command that enters the host's network."""
        self.box = box
        self._enter = enter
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

    def validate(self, content, status=0):
        self.config.write_bytes(
            content if isinstance(content, bytes) else content.encode())
        return self.run("ovs-spillway-node", "validate", status=status)

    def start(self, *commands):
        for command in commands:
            self.processes[command] = self.box.start(self.dir, [
                *self._enter, "env",
                *(f"{k}={v}" for k, v in self.environment.items()),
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
        try:
            wait_until("the pod", lambda: not self.why_not_ready())
        except sandbox.Error as error:
            raise AssertionError(self.why_not_ready()) from error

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
            ("set ecmp-fastpth on", "ecmp-fastpath"),
            ("set backlog-enable false", "Interface"),
            ("set state-sync-listen tcp:1", "pssl:PORT"),
            ("set nat-log-collector log:4739", "IP[:PORT]"),
            ("set state-sync-peers tcp:1.2.3.4:5,tcp:gw:5", "ssl:IP:PORT"),
            ("pair r edge-1 tcp:1.1.1.1:1", "expected"),
            ("pair r edge-1 tcp:1.1.1.1:1 e tcp:1.1.1.1:2", "one address"),
            ("pair r edge-1 tcp:1.1.1.1:1 e ssl:[fd00::1]:1", "both"),
            ("pair r edge-1 tcp:1.1.1.1:1 e tcp:[fd00::1]:1", "IPv4"),
            ("pair r edge-1 tcp:1.1.1.1:1 e tcp:0.0.0.0:1", "its own"),
            ("pair r d tcp:1.1.1.1:1 e tcp:1.1.1.2:1", "not of this pair"),
            ("pair r edge-1 tcp:1.1.1.1:1 e tcp:1.1.1.2:1", "one uplink"),
            ("certificates key cert ca", "absolute path"),
            ("nic c 0000:0a:00.0\nnic d 0000:0A:00.0", "line 10"),
            *((f"nic c net_null2\n{line}", cause) for line, cause in (
                ("network c 1:2:3:4:5::6:7:8:9/64", "fd00::1/64"),
                ("network c fe80::1%c/64", "fd00::1/64"),
                ("network c 10.0.3.1/255.255.255.0", "10.0.0.1/24"),
                ("network c 10.0.3.1/32", "10.0.0.1/24"),
                ("network c 10.0.3.1/24 10.0.4.1/24", "IPv4 address of c"),
                ("uplink c fd00::1/64 fd00:::2", "IPv6"),
                ("uplink c fd00::1/64 fd01::2", "not in fd00::1/64"),
                ("uplink c fd00::1/64 FD00:0::1", "line 11"),
                ("uplink c 10.0.3.1/24 169.254.0.1", "not in"),
                ("uplink c 10.0.3.1/24 10.0.3.2 fd00::1/64", "expected"),
                ("uplink c 10.0.3.1/24 10.0.3.2 02:00", "Ethernet"),
                ("network c 10.0.3.1/24 vlan=4095", "1 to 4094"),
                ("network c 10.0.3.1/24 vlan=1 vlan=2", "twice"),
                ("network c vlan=7", "needs an address"))),
            ("node", "expected")):
        output = pod.validate(f"{good}{lines}\n", status=1)
        assert pod.configure(f"{good}{lines}\n", status=1) == output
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


def saved_files(box):
    """However a file was saved, it means the same or the message says why."""
    pod = Pod(box)
    text = (OVN + pod.eal + "nic a net_null0  # caf\u00e9\n"
            "uplink a fd00::a/64 fd00::b 02:00:00:00:0a:02\n")
    pod.configure(text)
    for data in (text.encode("utf-8-sig"), text.encode("cp1252"),
                 *(text.replace(old, new).encode() for old, new in (
                     ("\n", "\r\n"), ("\n", "\r"), (" ", "\u00a0")))):
        pod.config.write_bytes(data)
        assert "already matches" in pod.run("ovs-spillway-node", "configure")

    assert "config:1: this is not UTF-8" in pod.validate(
        text.encode("utf-16"), status=1)
    assert r"'\u200bnic'" in pod.validate(text + "\u200bnic b", status=1)
    assert len(pod.validate("x" * 100000, status=1)) < 300

    full = text.encode().ljust(parser.MOST_MEGABYTES << 20, b"#")
    assert not pod.validate(full)
    assert "larger than" in pod.validate(full + b"#", status=1)


def sections(box):
    pod = Pod(box)
    body = "nic a net_null0\nnetwork a\n"
    for pattern in ("edge-1", "core-1 e*", "edge-[[:digit:]]", "edge-[^2]",
                    "edge-@(1|2)", "!(core-*)"):
        assert not pod.validate(f"{OVN}node {pattern}\n{body}"), pattern
    for pattern in ("edge", "Edge-1", "edge-[^1]", "!(edge-*)"):
        assert 'edge-1 matches no "node" section' in pod.validate(
            f"{OVN}node {pattern}\n{body}", status=1), pattern

    manual = Path(os.environ["SOURCE"]) / "Documentation/ovs-spillway-node.rst"
    example = re.search(r"^::\n((?:\n|    .*\n)+)", manual.read_text(), re.M)
    for name in ("edge-1", "edge-2"):
        assert not Pod(box, NODE_NAME=name).validate(example[1])
    pair = re.search(r"connections::\n((?:\n| {6}.*\n)+)", manual.read_text())
    for name in ("edge-3", "edge-4"):
        assert not Pod(box, NODE_NAME=name).validate(example[1] + pair[1])

    # The lines for all nodes may be enough.
    assert "matches no" in pod.validate(f"{OVN}{body}node core-1\nnonsense")

    name = HOSTILE + ',x=["y"]'
    pod = Pod(box, NODE_NAME=name)
    pod.configure(OVN + pod.eal + body)
    assert ["system-id", name] in pod.rows("Open_vSwitch")[0][
        "external_ids"][1]


def known_keys(box):
    """The agent's idea of the keys is the daemon's, and that of "check"."""
    source = (Path(os.environ["SOURCE"]) / "vswitchd/keys.c").read_text()
    assert set(re.findall(r'\[KEY_\w+\] = {\s*"(.*?)"', source)) == set(
        keys.KEYS)

    def refusal(name, value):
        try:
            return keys.check(name, value)
        except keys.Mistake as mistake:
            return str(mistake)

    # The daemon answers a bad value with the key's range.
    ours = keys.KEYS.keys() - {"backlog-enable", "state-file",
                               "state-sync-listen", "state-sync-peers"}
    switch = start_switch(box)
    switch.configure(dict.fromkeys(ours, "bad"))
    for name in ours:
        allowed = re.search(f'{name}="bad" (is not .*); using', switch.log())
        assert refusal(name, "bad") == f"{name}=bad {allowed[1]}"

    manual = Path(sandbox.program("schema")).with_name("vswitch.xml")
    stock = set(re.findall(r'name="other_config"\s+key="([\w-]+)"',
                           manual.read_text()))
    assert len(stock) > 50
    assert not [name for name in stock if refusal(name, "1")]

    settings = {
        "ecmp-fastpath": "ON", "pmd-backlog-size": "0100", "ecmp-hash": "1",
        "pmd-tx-backlog-size": "-0", "ecmp-hash-seed": "4294967296",
        "pmd-backlog-target-us": "1_000", "pmd-cpu-auto": "-1",
        **dict.fromkeys([*stock, "backlog-enable", "PMD_CPU_AUTO", "my-ecmp",
                         "pmd-cpu-au", "pmd-cpu-a", "pmd-cpu-autoxy"], "true")}
    pod = Pod(box)
    pod.configure(OVN + pod.eal + "nic a net_null0\nnetwork a")
    pod.start("ovsdb")
    pod.run("ovs-vsctl", "--retry", "--no-wait", "set", "Open_vSwitch", ".",
            *(f"other_config:{k}={v}" for k, v in settings.items()))
    found = re.findall(r"\[key-\w+\]: Open_vSwitch \.: "
                       r"(?:nothing reads other_config:)?([\w-]+)",
                       pod.run("ovs-spillway", "check", status=None))
    assert set(found) == {name for name, value in settings.items()
                          if refusal(name, value)}, found


def signals(box):
    """A pod that is deleted while it waits for a lock ends at once."""
    pod = Pod(box)
    pod.configure(OVN + pod.eal + "nic a net_null0\nnetwork a")
    pod.start("ovsdb")
    wait_until("ovsdb-server", (pod.dir / "db.sock").exists)
    status = Path(f"/proc/{pod.processes['ovsdb'].pid}/status").read_text()
    ignored = int(re.search(r"SigIgn:\s*(\w+)", status)[1], 16)
    assert not ignored & 1 << signal.SIGXFSZ - 1

    second = Pod(box, pod.state)
    second.start("ovsdb")
    wait_until("a wait", lambda: "another pod" in second.log("ovsdb"))
    second.stop()

    # As PID 1, which cannot be ended by the signal itself.
    unshare = box.start(second.dir, [
        "env", f"OVS_DBDIR={pod.state}", "unshare", "--pid", "--kill-child",
        sandbox.program("ovs-spillway-node"), "ovsdb"], log="init")
    wait_until("a wait", lambda: "another pod" in second.log("init"))
    child = subprocess.check_output(["pgrep", "-P", str(unshare.pid)])
    os.kill(int(child), signal.SIGTERM)
    assert unshare.wait(10) == 128 + signal.SIGTERM

    # What sets up the router does not outlive ovn-controller.
    pod.start("controller")
    controller = pod.processes["controller"].pid
    wait_until("the helper", lambda: subprocess.run(
        ["pgrep", "-P", str(controller), "-f", "spillway_node"],
        capture_output=True).stdout)
    pod.stop("controller")
    wait_until("its end", lambda: subprocess.run(
        ["pgrep", "-g", str(controller), "-r", "RSD"]).returncode == 1)

    assert "usage" in pod.run("ovs-spillway-node", "central", status=64)
    assert "usage" in pod.run("ovs-spillway-node", "--help")


def changes(box):
    pod = Pod(box)
    nics = OVN + pod.eal + "nic a net_null0 queues=2\nnic b net_null1\n"
    assert "Applied" in pod.configure(nics + UPLINKS + "set ecmp-hash tunnel")
    assert pod.names("Bridge") == ["br-a", "br-b"]
    assert pod.keys()["ecmp-hash"] == "tunnel"

    # ovn-controller leaves restored flows alone until it has its own.
    ids = dict(pod.rows("Open_vSwitch")[0]["external_ids"][1])
    assert ids["ovn-monitor-all"] == "true"
    assert int(ids["ovn-ofctrl-wait-before-clear"]) > 0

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

    assert "already matches" in pod.configure(
        text.replace(hosts.INTEL, hosts.INTEL.upper())
        + "nic b 0000:01:00.0\nnetwork b")

    host.hugepages(1, 2, kb=1048576)
    pod.configure(text)
    assert "dpdk-socket-mem" not in pod.keys()
    assert pod.keys()["dpdk-socket-limit"] == "0,2050"

    for megabytes, extra, limits in (
            (1120, "", ("535210", "100352")), (64, "", ("1000", "1000")),
            (5120, "", ("3000000", "200000")),
            (1120, "set flow-limit 7", ("535210", "7"))):
        pod.environment["MEMORY_MB"] = str(megabytes)
        pod.configure(text + extra)
        assert limits == (pod.keys()["conntrack-limit"],
                          pod.keys()["flow-limit"])

    host.hugepages(1, 0, kb=1048576)
    host.hugepages(0, 100)
    assert "[hugepages]" in pod.configure(
        text + "nic b 0000:01:00.0\nnetwork b", status=1)


def flood(box, megabytes="300"):
    """It fills both tables, and the daemon stays within the pod's memory."""
    pod = Pod(box, MEMORY_MB=megabytes)
    pod.configure(OVN + pod.eal + "nic a net_null0\nnetwork a")
    limits = {key: int(pod.keys()[key])
              for key in ("conntrack-limit", "flow-limit")}
    state = box.dir / "state"
    rig = scan_rig(box, {**limits, "state-file": state})
    switch = rig.switch
    switch.set_flows("br0", [*FLOWS, "priority=3,ip,ct_state=-trk,"
                             "actions=ct(commit,table=0)"])
    frames = [probe(i) for i in range(limits["conntrack-limit"] + 1000)]
    rig.generator.load(frames)

    def are_full():
        rig.generator.send(count=len(frames), patient=True)
        switch.wait_idle()
        return {"conntrack-full", "flow-limit"} <= set(
            live_findings(box, switch))
    wait_until("full tables", are_full)
    switch.appctl("spillway/state-save")
    assert int(switch.appctl("dpctl/ct-get-nconns")) == (
        limits["conntrack-limit"])

    # DPDK's memory is shared.  A save has two files for a moment.
    kb = re.search(r"RssAnon:\s*(\d+)", Path(
        f"/proc/{switch.process.pid}/status").read_text())[1]
    used = (int(kb) * 1024 + 2 * state.stat().st_size) / 2**20
    print(f"{used:.0f} MB of {megabytes}")
    assert used < int(megabytes) * BLOAT

    switch.configure({"conntrack-limit": None})
    assert switch.appctl("dpctl/ct-get-maxconns").strip() == "3000000"


class Site:
    """OVN central behind a name, and a node whose uplinks record."""

    def __init__(self, box, extra="", uplinks=UPLINKS):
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
            OVN + self.pod.eal
            + f"nic in net_memif0,role=server,{self.memif},"
            f"mac={packets.ROUTER_MAC}\nnetwork in 10.0.0.1/24 fd00::1/64\n"
            + "".join(f"nic {name} net_pcap{i},tx_pcap={box.dir}/{name}.pcap\n"
                      for i, name in enumerate("ab")) + uplinks + extra)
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

    def replace_pod(self, text):
        self.generator.close()
        self.pod.stop()
        self.pod = Pod(self.box, self.pod.state)
        self.launch(self.pod, text)

    def send(self, network):
        """Sends 400 flows, and returns the frames that each uplink sends."""
        for recorder in self.recorders:
            recorder.read()
        self.generator.play(packets.udp_flows(
            400, ovn.destinations([network], 400), [64]), linger_us=300000)
        return [recorder.read() for recorder in self.recorders]

    def route(self):
        return [sum(frame[30] == 20 for frame in frames)
                for frames in self.send("20.0.0.0/16")]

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


def vlans_and_families(box):
    site = Site(box, "tunnel a 10.0.1.9/24\n", uplinks=(
        "uplink a 10.0.1.1/24 10.0.1.2 02:00:00:00:0A:04 "
        "FD00:A::1/64 FE80::1 02:00:00:00:0A:06 vlan=100\n"
        "uplink b fd00:b::1/64 fe80::1 02:00:00:00:0b:06 "
        "10.0.2.1/24 10.0.2.2 02:00:00:00:0b:04\n"))

    def wait_for_headers(vlans):
        for version, ethertype, network in ((4, 0x0800, "20.0.0.0/16"),
                                            (6, 0x86dd, "2001:db8:1::/48")):
            headers = [packets.ethernet(
                ethertype, b"", dst=f"02:00:00:00:0{name}:0{version}",
                vlan=vlan) for name, vlan in zip("ab", vlans)]

            def routed():
                counts = [sum(frame[:6] == header[:6]
                              and frame[12:].startswith(header[12:])
                              for frame in frames) for header, frames
                          in zip(headers, site.send(network))]
                return sum(counts) == 400 and min(counts) > 100
            wait_until(f"IPv{version} in VLANs {vlans}", routed)

    def wait_for_tunnel_arp(vlan):
        def asked():
            site.pod.run("bash", "-c", "echo > /dev/udp/10.0.1.77/9",
                         status=None)
            return [frame for frame in site.recorders[0].read()
                    if bytes([10, 0, 1, 77]) in frame]
        assert wait_until("the kernel's ARP", asked)[0][12:].startswith(
            packets.ethernet(0x0806, b"", vlan=vlan)[12:])

    wait_for_headers([100, None])
    wait_for_tunnel_arp(100)
    assert "FE80" not in site.nbctl("lr-route-list", "edge-1")

    # The description's VLAN goes.  One that somebody else has set stays.
    site.nbctl("set", "Logical_Switch_Port", "edge-1-b-net", "tag_request=7")
    site.replace_pod(site.text.replace(" vlan=100", ""))
    wait_for_headers([None, 7])
    wait_for_tunnel_arp(None)


def router_readiness(box):
    site = Site(box, uplinks="network a\nuplink b 10.0.2.1/24 10.0.2.2\n")

    # A new pod waits for the northbound database, and then needs it no more.
    site.central.stop("central nb")
    assert not site.pod.why_not_ready()
    site.generator.close()
    site.pod.stop()
    (box.dir / "in").unlink(missing_ok=True)
    pod = Pod(box, site.pod.state)
    pod.configure(site.text)
    pod.start("ovsdb", "vswitchd", "controller")
    wait_until("the reason", lambda: "not been set up" in pod.why_not_ready())
    site.central.start("central nb")
    pod.wait_ready()

    site.nbctl("set", "Logical_Router_Port", "edge-1-in",
               "networks=10.0.0.1/24")
    wait_until("a lost address", lambda: "fd00::1" in pod.why_not_ready())
    site.nbctl("lsp-del", "edge-1-in-net")
    wait_until("a lost port", lambda: "connected to in" in pod.why_not_ready())

    pod.stop("controller")
    pod.start("controller")
    pod.wait_ready()
    site.nbctl("lr-del", "edge-1")
    wait_until("a lost router", lambda: "router" in pod.why_not_ready())


def _make_secret(box):
    """Returns a directory with the files that the script gives kubectl."""
    tls = box.subdir("tls")
    (tls / "kubectl").write_text(
        '#!/bin/sh\nfor word; do case $word in --from-file=*)\n'
        f'cp "${{word#*=}}" {tls}; esac; done')
    (tls / "kubectl").chmod(0o755)
    subprocess.run([f"{os.environ['SOURCE']}/k8s/make-secret"], check=True,
                   env={"PATH": f"{tls}:{sandbox.SEARCH_PATH}"})
    return tls


def demo_overlay(box):
    """The manual's commands send packets through it."""
    source = Path(os.environ["SOURCE"])
    manual = (source / "Documentation/kubernetes.rst").read_text()
    script = re.search(r"^   ip link set.*?\n\n", manual, re.M | re.S)[0]
    box.run(box.dir, "ip", "link", "set", "lo", "up")
    NameServer("127.0.0.1").hosts[
        "ovn-central.spillway.svc.cluster.local"] = "127.0.0.1"
    assert "make-secret" in Pod(box, TLS_DIR=str(box.dir)).run(
        "ovs-spillway-node", "central", "nb", status=1)
    tls, strangers = _make_secret(box), _make_secret(box)
    Pod(box, TLS_DIR=str(tls)).start("central nb", "central sb", "northd")

    pod = Pod(box, CPUS="2")
    pod.configure((source / "k8s/overlays/demo/node.conf").read_text().replace(
        "/etc/spillway/tls", str(tls)) + pod.eal)
    pod.start("ovsdb", "vswitchd", "controller")
    pod.wait_ready()

    # The stranger trusts the databases, but they do not trust it.
    for program, number in (("ovn-nbctl", 6641), ("ovn-sbctl", 6642)):
        for method, own in (("ssl", tls), ("ssl", strangers), ("tcp", tls)):
            pod.run(program, f"--db={method}:127.0.0.1:{number}",
                    "--timeout=60", f"-p{own}/tls.key", f"-c{own}/tls.crt",
                    f"-C{tls}/ca.crt", "show",
                    status=int((method, own) != ("ssl", tls)))

    def paths():
        pod.run("bash", "-ec", f"ip address flush dev spillway\n{script}")
        return set(re.findall(r"output (wan\d).*: [1-9]", pod.run(
            "ovs-appctl", "spillway/ecmp-show")))
    wait_until("both uplinks", lambda: paths() == {"wan0", "wan1"})

    # OVN may name the router's zones by a UUID, which takes TLS to look up.
    pod.run("ovn-nbctl", "--db=ssl:127.0.0.1:6641", f"-p{tls}/tls.key",
            f"-c{tls}/tls.crt", f"-C{tls}/ca.crt", "--wait=hv", "lr-nat-add",
            "edge-1", "snat", "10.0.20.1", "10.0.10.0/24")
    wait_until("the name", lambda: paths() and "10.0.10.2, router edge-1\n"
               in pod.run("ovs-spillway", "talkers"))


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
