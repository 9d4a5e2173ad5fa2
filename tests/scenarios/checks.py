# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""ovs-spillway check.  Each finding is raised, and then made to go away."""

import contextlib
import json
import os
import re
import signal
import subprocess

from spillway_rig import sandbox
from spillway_rig.generator import Generator
from spillway_rig.switch import Database

from . import hosts
from .common import (HOSTILE, assert_plain_text, bridge, need_two_cpus,
                     numbered, tool, wait_until)
from .hosts import INTEL, PCI, SPARK_IN, SPARK_OUT


class Plan:
    """A host and its database, with no switch running."""

    def __init__(self, box, host, ports, **config):
        self.box, self.host = box, host
        self.dir = box.subdir("plan")
        self.db = Database(box, self.dir, "db",
                           sandbox.program("schema")).socket
        self.shell("ovs-vsctl init")
        self.configure(**{"dpdk_init": "true", "pmd_cpu_auto": 2, **config})
        for i, address in enumerate(ports):
            self.add_port(f"p{i}", address)

    def shell(self, command):
        """Runs a command as 'check' gives it, on this database and host."""
        command = command.replace("> /sys/", f"> {self.host.root}/sys/")
        subprocess.run(["bash", "-ec", "ovs-vsctl() { "
                        f"{sandbox.program('ovs-vsctl')} --no-wait "
                        f'--db=unix:{self.db} "$@"; }}; {command}'],
                       check=True)

    def configure(self, **config):
        self.shell("ovs-vsctl set Open_vSwitch . " + " ".join(
            f"other_config:{key.replace('_', '-')}='\"{value}\"'"
            for key, value in config.items()))

    def add_port(self, name, address, bridge=None):
        bridge = bridge or f"br-{name}"
        self.shell(f"ovs-vsctl --may-exist add-br {bridge} -- add-port "
                   f"{bridge} {name} -- set Interface {name} type=dpdk "
                   f"options:dpdk-devargs={address}")

    def findings(self, *args):
        return findings(self.box, f"--sysroot={self.host.root}",
                        f"--db=unix:{self.db}", *args)

    def faults(self):
        return [f for f in self.findings() if f["severity"] != "note"]

    def notes(self, name):
        return [f["message"] for f in self.findings()
                if (f["severity"], f["id"]) == ("note", name)]

    def expect(self, name, severity, text, run_fix=False):
        """Checks that this is the only fault, and that its fix works."""
        faults = self.faults()
        assert {f["id"] for f in faults} == {name}, faults
        assert faults[0]["severity"] == severity, faults
        assert text in faults[0]["message"] + faults[0]["fix"], faults
        if run_fix:
            self.shell(faults[0]["fix"])
            self.expect_none()

    def expect_none(self):
        assert not (faults := self.faults()), faults


def findings(box, *args):
    result = tool(box, "check", "--json", *args, status=None)
    found = json.loads(result.stdout)["findings"]
    severities = {finding["severity"] for finding in found}
    assert result.returncode == (2 if "error" in severities
                                 else int("warning" in severities))
    for finding in found:
        assert finding["fix"] or finding["severity"] == "note", finding
        subprocess.run(["bash", "-nc", finding["fix"] or ":"], check=True)
    return found


def _spark(box, ports=SPARK_IN + SPARK_OUT, **config):
    return Plan(box, hosts.spark(box), ports, **config)


def _server(box, **config):
    return Plan(box, hosts.server(box), [INTEL], **config)


def queue_memory(box):
    """A port's own mempool grows with the queues that pmd-cpu-auto adds."""
    def need():
        return int(re.search(r"needs (\d+) MB",
                             plan.faults()[0]["message"])[1])

    plan = _server(box, per_port_memory="true", pmd_cpu_auto=3)
    plan.host.hugepages(1, 1)
    automatic = need()
    plan.shell("ovs-vsctl set Interface p0 options:n_rxq=3")
    assert need() == automatic
    plan.shell("ovs-vsctl set Interface p0 options:n_rxq=1")
    assert need() < automatic


def hugepages(box):
    plan = _server(box)
    plan.expect_none()
    plan.host.hugepages(0, 0)
    plan.expect_none()

    # Open vSwitch's manual gives 788,529,152 bytes for a shared mempool.
    plan.configure(pmd_backlog_size=0, pmd_tx_backlog_size=0)
    plan.host.hugepages(1, 400)
    plan.expect("hugepages", "warning", "node 1 has 800 MB")
    plan.shell(plan.faults()[0]["fix"])
    path = "sys/devices/system/node/node1/hugepages/hugepages-2048kB"
    n_pages = int((plan.host.root / path / "nr_hugepages").read_text())
    assert 788529152 < n_pages << 21 < 900e6
    plan.host.hugepages(1, n_pages)
    plan.expect_none()

    plan.configure(pmd_backlog_size=131072)
    plan.expect("hugepages", "warning", "needs 858 MB")
    plan.configure(per_port_memory="true")
    plan.expect_none()
    plan.host.hugepages(1, 400, free=10)
    plan.expect("hugepages", "error", "cannot start")
    plan.host.hugepages(1, 1, kb=1048576)
    plan.expect_none()

    plan.configure(per_port_memory="false", shared_mempool_config="9000:1")
    plan.expect("hugepages", "warning", "hugepages-1048576kB")
    plan.configure(shared_mempool_config="9000:0", dpdk_socket_mem="512,0")
    plan.expect("hugepages", "error", "node 0")
    plan.configure(dpdk_socket_mem="0,0", dpdk_socket_limit="2048,512")
    plan.expect("socket-limit", "warning", "512 MB", run_fix=True)
    plan.host.hugepages(1, 0, kb=1048576)
    plan.configure(dpdk_extra="--no-huge")
    plan.expect_none()


def vfio(box):
    plan = _server(box)
    host = plan.host
    host.link(f"{PCI}/{INTEL}/driver", "ice")
    plan.expect("driver", "error", f"--bind=vfio-pci {INTEL}")
    host.link(f"{PCI}/{INTEL}/driver", "vfio-pci")

    host.device("0000:3b:00.1", "0x8086", "ice", group=7)
    plan.expect("iommu-group", "error", "0000:3b:00.1")
    host.device("0000:3b:00.1", "0x8086", "pcieport", group=7, kind="0x060400")
    plan.expect_none()

    host.remove("dev/vfio")
    plan.expect("vfio", "error", "/dev/vfio/7")
    host.link(f"{PCI}/{INTEL}/iommu_group", None)
    plan.expect("iommu", "error", "intel_iommu=on")
    host.write("sys/module/vfio/parameters/enable_unsafe_noiommu_mode", "Y")
    plan.expect_none()

    plan.shell("ovs-vsctl set Interface p0 options:dpdk-devargs=3B:00.0")
    plan.expect_none()
    plan.add_port("gone", "0000:99:00.0")
    plan.expect("nic-absent", "error", "0000:99:00.0")


def mlx5(box):
    plan = _spark(box)
    host, address = plan.host, SPARK_OUT[1]
    plan.expect_none()
    host.link(f"{PCI}/{address}/driver", "vfio-pci")
    plan.expect("driver", "error", f"--bind=mlx5_core {address}")

    # With no database at all, it still looks at the host.
    found = findings(box, f"--sysroot={host.root}")
    assert {"driver", "database-absent"} <= {f["id"] for f in found}, found
    assert not plan.notes("database-absent")
    host.link(f"{PCI}/{address}/driver", "mlx5_core")

    host.remove(f"{PCI}/{address}/infiniband_verbs")
    plan.expect("infiniband", "error", "modprobe")
    host.remove("dev/infiniband")
    plan.expect("infiniband", "error", "/dev/infiniband/uverbs0")


def pcie(box):
    plan = _spark(box)
    rates = plan.notes("pcie-rate")
    assert len(rates) == 2 and all(
        "32 GT/s x4 with 512-byte" in rate and "120 Gb/s" in rate
        for rate in rates), rates
    assert len(plan.notes("shared-connector")) == 2
    assert len(plan.notes("shared-link")) == 2

    plan.host.pcie(SPARK_IN[0], 16, 4, best=(32, 4))
    plan.expect("pcie-link", "warning", "60 Gb/s")
    plan.host.pcie(SPARK_IN[0], 32, 1, best=(32, 4))
    plan.expect("pcie-link", "warning", "30 Gb/s")
    plan.host.write(f"{PCI}/{SPARK_IN[0]}/net/eth0/speed", 25000)
    plan.expect_none()
    plan.host.pcie(SPARK_IN[0], 32, 4, payload=128)
    plan.expect("pcie-payload", "warning", "120 Gb/s instead of 106")
    plan.host.write(f"{PCI}/{SPARK_IN[0]}/config", bytes(64))
    plan.expect_none()

    plan = _spark(box, SPARK_IN[:1])
    assert not plan.notes("shared-connector") and not plan.notes("shared-link")
    plan.expect("unused-domain", "warning", SPARK_IN[1], run_fix=True)

    plan = _spark(box, SPARK_IN[:1])
    plan.add_port("twin", SPARK_IN[1], "br-p0")
    plan.expect("shared-connector", "warning", "loop")


def ports(box):
    plan = _spark(box)
    for value, nearest in ((8192, 4096), (1000, 1024), ("many", 4096)):
        for key in ("n_rxq_desc", "n_txq_desc"):
            plan.shell(f"ovs-vsctl set Interface p0 options:{key}={value}")
            plan.expect("descriptors", "warning", f"{key}={nearest}", True)

    plan.shell("ovs-vsctl set Interface p0 options:dpdk-devargs="
               f"'\"{SPARK_IN[0]},mprq_en=1,rxq_cqe_comp_en=1\"'")
    plan.expect("mprq", "warning", "mprq_en=0,rxq_cqe_comp_en=1", True)
    plan.configure(dpdk_extra=f"-a {SPARK_IN[0]},mprq_en=1 --in-memory")
    plan.expect("mprq", "warning", "mprq_en=0 --in-memory", True)

    assert not plan.notes("scatter")
    plan.shell("ovs-vsctl set Interface p0 mtu_request=1600")
    assert len(plan.notes("scatter")) == 1

    plan.configure(dpdk_init="false")
    plan.expect("dpdk-off", "error", "dpdk-init=true", True)


def cpus(box):
    plan = _spark(box, pmd_cpu_auto=10)
    plan.expect_none()
    plan.configure(pmd_cpu_auto=12)
    plan.expect("pmd-little", "warning", "pmd-cpu-auto=10", True)
    plan.configure(pmd_cpu_mask="0x3e")
    plan.expect("pmd-little", "warning", "CPUs 1-4", True)
    plan.configure(pmd_cpu_auto=1)
    plan.host.cpuset("1-2")
    assert "reservedSystemCPUs: 0-4,10-14" in subprocess.run(
        [sandbox.program("ovs-spillway"), "check", f"--db=unix:{plan.db}",
         f"--sysroot={plan.host.root}"], stdout=subprocess.PIPE, text=True,
        env={**box.environment(plan.dir),
             "KUBERNETES_SERVICE_HOST": "192.0.2.1"}).stdout
    plan.host.cpuset("0-19")
    plan.configure(pmd_cpu_mask="5,6")
    assert "pmd-mask" in [fault["id"] for fault in plan.faults()]
    plan.configure(pmd_cpu_mask="0")
    plan.expect("pmd-mask", "error", "hexadecimal", True)

    assert not plan.notes("pmd-default")
    plan.shell("ovs-vsctl remove Open_vSwitch . other_config pmd-cpu-auto")
    assert plan.notes("pmd-default")

    plan = _server(box, pmd_cpu_mask="1010")
    plan.expect("pmd-shared", "warning", "CPUs 4,12", True)
    plan.configure(pmd_cpu_mask="12")
    plan.expect("pmd-remote", "warning", "CPUs 1 ", True)
    plan.configure(dpdk_lcore_mask="0x10")
    plan.expect("pmd-shared", "warning", "dpdk-lcore-mask", True)

    plan.host.cpuset("4-6")
    plan.configure(pmd_cpu_mask="0xc0")
    plan.expect("pmd-cpuset", "error", "CPUs 7, but only 4-6", True)
    plan.configure(pmd_cpu_auto=3)
    plan.expect("pmd-shared", "warning", "every allowed CPU", True)
    plan.host.cpuset("0-3")
    plan.expect("pmd-remote", "warning", "AllowedCPUs=0-15")


def keys(box):
    plan = _server(box, pmd_backlog_size=1000, ecmp_hash="tunnel",
                   pmd_auto_lb="true", pmd_rxq_assign="group")
    plan.expect_none()
    for place, pair, name, text in (
            ("Open_vSwitch .", "other_config:pmd_backlog_size=5", "misspelt",
             "other_config:pmd-backlog-size=5"),
            ("Open_vSwitch .", "other_config:ecmp-fast-path=on", "misspelt",
             "other_config:ecmp-fastpath=on"),
            ("Open_vSwitch .", "other_config:backlog-size=9", "misspelt",
             "other_config:pmd-backlog-size=9"),
            ("Open_vSwitch .", "external_ids:ecmp-hash=tunnel", "misplaced",
             "other_config:ecmp-hash=tunnel"),
            ("Interface p0", "other_config:pmd-backlog-size=7", "misplaced",
             "set Open_vSwitch ."),
            ("Interface p0", "options:backlog-enable=false", "misplaced",
             "set Interface p0"),
            ("Open_vSwitch .", "other_config:ecmp-fastpath=true", "value",
             "off, on or verify"),
            ("Interface p0", "other_config:backlog-enable=0", "value",
             "false or true")):
        plan.shell(f"ovs-vsctl set {place} {pair}")
        plan.expect(f"key-{name}", "warning", text, run_fix=True)

    # None of stock's keys is taken for one of ours.
    source = os.path.dirname(sandbox.program("schema"))
    with open(f"{source}/vswitch.xml") as manual:
        names = set(re.findall(r'"(?:other_config|options|external_ids)"'
                               r'\s+key="([-\w]+)"', manual.read()))
    assert len(names) > 150
    plan.shell("ovs-vsctl set Interface p0 " + " ".join(
        f"other_config:{name}=1" for name in names))
    plan.expect_none()


def hostile_names(box):
    """The commands work, and the text is harmless, whatever a name is."""
    plan = _server(box)
    box.run(plan.dir, "ovs-vsctl", "--no-wait", f"--db=unix:{plan.db}",
            "add-port", "br-p0", HOSTILE, "--", "set", "Interface", HOSTILE,
            "type=dpdk", "options:n_rxq_desc=3",
            f"other_config:{json.dumps('ecmp' + HOSTILE)}"
            f"={json.dumps(HOSTILE)}")
    for form in ([], ["--json"]):
        assert_plain_text(tool(box, "check", f"--db=unix:{plan.db}", *form,
                               f"--sysroot={plan.host.root}", status=1).stdout)
    for fault in plan.faults():
        plan.shell(fault["fix"])
    plan.expect("key-value", "warning", "ecmp", run_fix=True)


def database_file(box):
    """It reads the file if there is no server, and leaves it as it was."""
    plan = _server(box, ecmp_fastpth="on")
    live = plan.findings()
    good = (plan.dir / "db.db").read_bytes()
    path = box.dir / "conf.db"
    path.write_bytes(good)
    assert findings(box, f"--sysroot={plan.host.root}") == live
    assert "key-misspelt" in [finding["id"] for finding in live]
    assert path.read_bytes() == good and not list(box.dir.glob(".*lock*"))

    for content in (b"", b"text\n", good[:100], good[:-20]):
        path.write_bytes(content)
        assert "conf.db" in tool(box, "check", f"--db={path}", status=3).stderr
    for name in (f"{box.dir}/absent", f"unix:{box.dir}/absent"):
        assert "absent" in tool(box, "check", f"--db={name}", status=3).stderr


def live_findings(box, switch, *args):
    return {finding["id"]: finding for finding in findings(
        box, f"--db=unix:{switch.database}", "--interval=0.5",
        f"--target={switch.dir}/vswitchd.ctl", *args)}


def idle_pmd(box):
    """net_null never runs dry, so each of its queues fills a PMD."""
    need_two_cpus(box)
    switch = bridge(box, {"pmd-cpu-mask": hex(1 << box.cpu | 1 << box.pmd_cpu),
                          "pmd-maxsleep": 1000})
    switch.set_flows("br0", ["actions=drop"])
    switch.add_recorder("br0", "a")
    assert "pmd-idle" not in live_findings(box, switch)

    switch.add_device("br0", "in", "net_null{n}",
                      f'other_config:pmd-rxq-affinity="0:{box.pmd_cpu}"')
    found = live_findings(box, switch)["pmd-idle"]
    assert (f"CPUs {box.cpu} have no work, while those on {box.pmd_cpu} are"
            in found["message"]), found

    switch.vsctl(*found["fix"].replace("PORT", "in").split()[1:])
    assert "pmd-idle" not in live_findings(box, switch)


def running(box):
    need_two_cpus(box)
    switch = bridge(box)
    switch.add_recorder("br0", "a")
    assert not {"switch-absent", "switch-stock", "switch-failing",
                "port-error", "pmd-unpinned"} & set(live_findings(box, switch))

    with contextlib.suppress(sandbox.Error):    # From 3.7 on, this fails.
        switch.add_device("br0", "bad", "net_absent0")
    assert "net_absent0" in live_findings(box, switch)["port-error"]["message"]

    for task in os.listdir(f"/proc/{switch.process.pid}/task"):
        os.sched_setaffinity(int(task), {box.cpu})
    assert "pmd-unpinned" in live_findings(box, switch)

    switch.freeze()
    assert "0.2 s" in live_findings(
        box, switch, "--timeout=0.2")["switch-failing"]["message"]
    switch.process.send_signal(signal.SIGCONT)

    assert switch.stop() == 0
    assert "switch-absent" in live_findings(box, switch)
    switch.start()

    stock = bridge(box, binary=sandbox.program("stock"))
    stock.vsctl("remove", "Open_vSwitch", ".", "other_config",
                "pmd-upcall-share")
    assert live_findings(box, stock)["switch-stock"]["severity"] == "note"
    stock.configure({"ecmp-fastpath": "on"})
    assert live_findings(box, stock)["switch-stock"]["severity"] == "warning"


def recirculation(box, actions="ct(table=0)"):
    """Only drops during the check count."""
    switch = bridge(box)
    switch.set_flows("br0", [f"ip,actions={actions}"])
    generator = Generator(box, [switch.add_memif("br0", "in")]).connect()
    generator.load(numbered(10))
    generator.start(rate=100)
    wait_until("the finding",
               lambda: "recirculation" in live_findings(box, switch))
    generator.stop()
    switch.wait_idle()
    wait_until("the finding to go",
               lambda: "recirculation" not in live_findings(box, switch))


def kernel_traffic(box):
    switch = bridge(box, own_network=False)
    switch.add_recorder("br0", "a")
    generator = Generator(box, [switch.add_memif("br0", "in")]).connect()
    generator.load(numbered(10))
    box.run(box.dir, "ip", "link", "set", "br0", "up")

    for actions, rate, raised in (("output:a", 5000, False),
                                  ("LOCAL", 50, False),
                                  ("NORMAL", 5000, True)):
        switch.set_flows("br0", [f"in_port=in,actions={actions}"])
        generator.start(rate=rate)
        found = live_findings(box, switch)
        generator.stop()
        assert ("kernel-traffic" in found) == raised, found
    assert "port br0 " in found["kernel-traffic"]["message"]
