# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""How the backlogs and the ports share DPDK's memory."""

import os
import re

from spillway_rig.generator import Generator
from spillway_rig.switch import NULL_PORT, OFF

from . import hosts
from .backlog import depth, dpdk_bytes, slow_sink
from .checks import live_findings
from .common import (NO_SHEDDING, bridge, mempool_size, need_two_cpus,
                     numbered, stop_all, wait_until)

HUGE = 16777216


def _budgets(switch):
    switch.sync()
    return [pmd[direction] for pmd in switch.show("backlog")["pmds"]
            for direction in ("rx", "tx")]


def size_is_cut_down(box):
    """Each PMD and direction gets its share."""
    need_two_cpus(box)
    switch = slow_sink(box, {"pmd-cpu-mask": hex(1 << box.cpu
                                                 | 1 << box.pmd_cpu)})
    switch.configure({"pmd-backlog-size": HUGE, "pmd-tx-backlog-size": HUGE})
    sizes = [budget["size"] for budget in _budgets(switch)]
    assert len(sizes) == 4 and HUGE > 2 * min(sizes) > max(sizes), sizes
    warnings = re.findall(rf"WARN.*backlog-size={HUGE}.* (\d+) packets fit",
                          switch.log())
    assert sorted(map(int, warnings)) == sorted(sizes)
    assert f"cut down from {HUGE}" in switch.appctl("spillway/backlog-show")
    finding = live_findings(box, switch)["backlog-memory"]
    assert finding["severity"] == "warning"


def ports_come_first(box):
    """They get the mempools that they would with no backlog, and that keeps
    what it holds."""
    def add_ports():
        for name in "abc":
            switch.add_device("br0", name, NULL_PORT)
        switch.vsctl("set", "Interface", "a", "mtu_request=9000")
        switch.add_device("br0", "d", NULL_PORT, "mtu_request=9000")
        assert switch.vsctl("get", "Interface", "a", "mtu").strip() == "9000"
        return [mempool_size(switch, name) for name in "abcd"]

    def start(config):
        switch = slow_sink(box, config, cost=2000)
        port = switch.add_vhost("br0", "in")
        return switch, Generator(box, [port]).connect()

    switch, _ = start(OFF)
    expected = add_ports()
    switch, generator = start({**NO_SHEDDING, "pmd-backlog-size": HUGE,
                               "pmd-tx-backlog-size": HUGE})
    switch.wait_vhost(["in"])
    before = _budgets(switch)
    generator.load(numbered(100))
    generator.send(count=200000, patient=True)
    assert add_ports() == expected
    assert depth(switch) and "|ERR|" not in switch.log()

    after = _budgets(switch)
    for old, new in zip(before, after):
        assert 0 < new["size"] < old["size"], (old, new)
        assert f" {new['size']} packets fit" in switch.log()
    switch.set_flows("br0", ["actions=output:out"])
    switch.wait_idle()
    assert switch.port_stats()["out"]["tx"] == 200000

    # Open vSwitch frees idle mempools only as it makes another.
    switch.vsctl("del-port", "a", "--", "del-port", "d")
    switch.add_device("br0", "e", NULL_PORT)
    wait_until("the backlogs to grow", lambda: all(
        new["size"] > old["size"]
        for old, new in zip(after, _budgets(switch))))


def last_port(box):
    """With no key set and ten PMDs, a port starts in memory that it would just
    fit into with the backlogs off."""
    def start(config, megabytes):
        switch = bridge(box, {"pmd-cpu-mask": "0x3ff", **config},
                        megabytes=megabytes,
                        args=["--dummy-numa=" + ",".join("0" * 10)])
        switch.add_device("br0", "a", NULL_PORT, "options:n_rxq_desc=32",
                          "options:n_txq_desc=32")
        return switch

    def add_port(switch):
        switch.add_device("br0", "b", NULL_PORT, "options:n_rxq_desc=32",
                          "options:n_txq_desc=32")
        return mempool_size(switch, "b")

    switch = start(OFF, 400)
    expected = add_port(switch)
    needed = dpdk_bytes(switch) // 2**20 + 5
    stop_all()

    switch = start({}, needed)
    assert sum(budget["size"] for budget in _budgets(switch))
    assert add_port(switch) == expected
    assert not sum(budget["size"] for budget in _budgets(switch))
    finding = live_findings(box, switch)["backlog-memory"]
    assert finding["severity"] == "warning"


def node_without_memory(box):
    need_two_cpus(box)
    nodes = [int(cpu == box.pmd_cpu) * 7 for cpu in range(box.pmd_cpu + 1)]
    os.environ["SPILLWAY_SYSROOT"] = str(hosts.Host(box, nodes).root)
    switch = bridge(box, NO_SHEDDING,
                    args=[f"--dummy-numa={','.join(map(str, nodes))}"])
    switch.add_device("br0", "out", NULL_PORT)
    pmd, = switch.show("backlog")["pmds"]
    assert pmd["numa"] == 7 != pmd["rx"]["memory_numa"]
    assert pmd["rx"]["size"] == pmd["rx"]["asked"] > 0
    assert re.search("WARN.*no memory on NUMA node 7", switch.log())
    assert "node7" in live_findings(box, switch)["backlog-remote"]["fix"]
