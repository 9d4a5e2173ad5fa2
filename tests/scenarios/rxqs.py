# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The receive queues that pmd-cpu-auto gives a NIC."""

import collections
import os
import re

from spillway_rig import ovn, packets
from spillway_rig.generator import Generator

from . import faulty, hosts
from .common import bridge, mempool_size, wait_until


def _switch(box, n_pmds, config=None, nodes=(0,) * 20, **options):
    host = hosts.Host(box, nodes)
    os.environ["SPILLWAY_SYSROOT"] = str(host.root)
    return bridge(box, {"pmd-cpu-mask": "", "pmd-cpu-auto": n_pmds,
                        "pmd-rxq-assign": "roundrobin", "pmd-maxsleep": 10000,
                        "pmd-backlog-size": 0, "pmd-tx-backlog-size": 0,
                        **(config or {})},
                  args=[f"--dummy-numa={','.join(map(str, nodes))}"],
                  **options)


def _cores(switch):
    """Returns for each port the core of each queue that is polled."""
    found = collections.defaultdict(dict)
    for pmd in switch.appctl("dpif-netdev/pmd-rxq-show").split("core_id ")[1:]:
        for name, queue in re.findall(r"port: (\S+) +queue-id: +(\d+)", pmd):
            found[name][int(queue)] = int(pmd.partition(":")[0])
    return found


def _expect(switch, **counts):
    def actual():
        return {name: len(cores) for name, cores in _cores(switch).items()}
    try:
        wait_until(f"the queues {counts}", lambda: actual() == counts)
    finally:
        print("queues:", actual())


def follows_pmds(box):
    switch = _switch(box, 3)
    faults = faulty.faults(switch, "a")
    devices = [switch.add_cable("br0", "a", slots=256),
               switch.add_cable("br0", "b", "options:n_rxq=2", slots=256)]
    _expect(switch, a=3, b=2)
    assert faults.n_starts == 1

    switch.set_flows("br0", ["in_port=a,actions=b"])
    generator = Generator(box, devices).connect()
    generator.load(packets.udp_flows(
        200, ovn.destinations(["20.0.0.0/24"], 7), [64]))
    generator.send(count=200, patient=True)
    wait_until("the packets", lambda: switch.port_stats()["b"]["tx"] == 200)
    assert len(re.findall(r"packets received: [1-9]|Rx packets: +[1-9]",
                          switch.appctl("dpif-netdev/pmd-stats-show"))) == 3

    # The model has 16 queues.
    for n_pmds, n_rxqs in ((5, 5), (18, 16), (2, 2)):
        switch.configure({"pmd-cpu-auto": n_pmds})
        _expect(switch, a=n_rxqs, b=2)
    assert faults.n_starts == 4

    switch.configure({"pmd-cpu-auto": 4})
    switch.vsctl("set", "Interface", "a", "options:n_rxq=1")
    _expect(switch, a=1, b=2)
    for name in "ab":
        switch.vsctl("remove", "Interface", name, "options", "n_rxq")
    _expect(switch, a=4, b=4)
    switch.configure({"pmd-cpu-mask": "0x1e"})
    _expect(switch, a=1, b=1)


def own_node(box):
    switch = _switch(box, 6, nodes=(0, 0, 0, 0, 1, 1, 1, 1))
    switch.add_cable("br0", "a")
    _expect(switch, a=3)


def other_devices(box):
    """net_null claims both RSS and queues."""
    switch = _switch(box, 3)
    faulty.faults(switch, "no_rss", no_rss=1)
    switch.add_cable("br0", "no_rss")
    switch.add_device("br0", "null", "net_null{n},no-rx=1")
    switch.add_memif("br0", "memif")
    switch.add_recorder("br0", "pcap")
    switch.add_vhost("br0", "vhost")
    _expect(switch, no_rss=1, null=1, memif=1, pcap=1, vhost=1)


def affinity(box):
    switch = _switch(box, 3)
    key = "other_config:pmd-rxq-affinity"
    switch.add_cable("br0", "a", f'{key}="0:2"')
    switch.add_cable("br0", "b")
    _expect(switch, a=1, b=3)
    cores = _cores(switch)
    assert cores["a"] == {0: 2} and set(cores["b"].values()) == {1, 3}

    switch.vsctl("set", "Interface", "a", f'{key}="1:1,0:3"')
    wait_until("the pins", lambda: _cores(switch)["a"] == {0: 3, 1: 1})
    switch.vsctl("remove", "Interface", "a", *key.split(":"))
    _expect(switch, a=3, b=3)


def refused(box):
    """The driver offers more queues than it can start with."""
    switch = _switch(box, 6)
    a = faulty.faults(switch, "a", max_rxqs=5)
    b = faulty.faults(switch, "b", "fail_start", max_rxqs=1)
    for name in "ab":
        switch.add_cable("br0", name)
    switch.configure({"max-idle": 5000})
    _expect(switch, a=4, b=1)
    assert a.n_starts == b.n_starts == 1

    switch.configure({"pmd-cpu-auto": 5})
    _expect(switch, a=5, b=1)


def shared_mempool(box):
    # Open vSwitch makes its least mempool for so small an MTU.
    small = "mtu_request=600"
    switch = _switch(box, 8, {"per-port-memory": False})
    faults = faulty.faults(switch, "a")
    switch.add_cable("br0", "a", small, slots=1024)
    assert mempool_size(switch, "a") == 16384

    # Three quarters of that fill 12 rings, half of them for sending.
    _expect(switch, a=6)
    switch.add_cable("br0", "b", small, slots=1024)
    _expect(switch, a=2, b=2)

    n_starts = faults.n_starts
    switch.vsctl("del-port", "b")
    switch.add_cable("br0", "c", slots=1024)
    _expect(switch, a=2, c=8)
    assert faults.n_starts == n_starts


def own_mempool(box):
    """There is memory for the mempool of some queues, but not of all.  Stock
    halves one that does not fit, and that must make way for the next."""
    for megabytes in 140, 170, 200:
        limit = {"dpdk-socket-limit": megabytes} if box.hugepages else {}
        switch = _switch(box, 12, limit, megabytes=megabytes)
        switch.add_cable("br0", "a", "options:n_txq_desc=64", slots=4096)
        n_rxqs = len(_cores(switch)["a"])
        assert 1 < n_rxqs < 12
        assert mempool_size(switch, "a") > 16384 + n_rxqs * 4096
