# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Changes to the switch while its backlogs hold packets."""

import random
import re

from spillway_rig.generator import Generator
from spillway_rig.switch import NULL_PORT

from .common import (NO_SHEDDING, bridge, losses, mbufs_in_use, need_two_cpus,
                     numbered, openflow_rig, slowly, wait_until)


def _holding(box, config):
    """Returns a rig that has taken in many frames, and those frames."""
    rig = openflow_rig(box, "a", config)
    rig.switch.set_flows("br0", [f"ip,actions={slowly('output:a', 1000)}"])
    # They fit even if the PMD forwards none, and copies every one.
    frames = numbered(100000, (64,) * 7 + (700,))
    rig.generator.play(frames)
    return rig, frames


def _finish(rig, frames):
    """Checks that the changes met a backlog, and that all of it comes out."""
    assert rig.switch.port_stats()["a"]["tx"] < len(frames) - 2000
    rig.switch.set_flows("br0", ["ip,actions=output:a"])
    output = rig.output()["a"]
    assert len(output) == len(frames), (
        len(output), rig.switch.backlog_queue("in")["drops"],
        losses(rig.switch))
    assert output == frames
    assert rig.switch.port_stats()["a"]["tx"] == len(frames)


def queue_moves(box):
    need_two_cpus(box)
    cpus = box.pmd_cpu, box.cpu
    rig, frames = _holding(box, {
        **NO_SHEDDING, "pmd-cpu-mask": hex(sum(1 << cpu for cpu in cpus))})
    for cpu in cpus * 3:
        rig.switch.vsctl("set", "Interface", "in",
                         f'other_config:pmd-rxq-affinity="0:{cpu}"')
        rig.switch.sync()
        depths = {pmd["core"]: pmd["rx"]["depth"]
                  for pmd in rig.switch.show("backlog")["pmds"]}
        assert depths[cpu] == sum(depths.values()) > 0, depths
    _finish(rig, frames)


def resize_and_off(box):
    rig, frames = _holding(box, NO_SHEDDING)
    for size in (200000, 1024, 0):
        rig.switch.configure({"pmd-backlog-size": size})
    _finish(rig, frames)


def datapath_goes(box):
    """The pools go with the last bridge, though its port holds packets."""
    def allocated():
        return int(re.search(r"Alloc_size:(\d+)", rig.switch.appctl(
            "dpdk/get-malloc-stats"))[1])

    rig, _ = _holding(box, {**NO_SHEDDING, "pmd-backlog-size": 1000000})
    pool = rig.switch.show("backlog")["pmds"][0]["rx"]["memory_bytes"]
    before = allocated()
    rig.switch.vsctl("del-br", "br0")
    rig.switch.sync()
    assert pool > 100e6 and allocated() <= before - pool


def mtu_shrinks(box):
    """Frames that are held by reference keep their old mempool."""
    switch = bridge(box, NO_SHEDDING, megabytes=2000)
    device = switch.add_vhost("br0", "in", "mtu_request=9000")
    switch.add_device("br0", "out", NULL_PORT, "mtu_request=9000")
    switch.set_flows("br0", [f"ip,actions={slowly('output:out', 1000)}"])
    generator = Generator(box, [device], mtu=9000).connect()
    generator.load(numbered(30, (64, 64, 64, 64, 64, 8000)))
    generator.send(count=72000, patient=True)
    wait_until("the guest's ring to empty",
               lambda: switch.port_stats()["in"]["rx"] == 72000)

    switch.vsctl("set", "Interface", "in", "mtu_request=1500")
    assert switch.pmd_stats()["backlog depth"]
    switch.set_flows("br0", ["ip,actions=output:out"])
    switch.wait_idle()
    drops = switch.backlog_queue("in")["drops"]
    assert drops["reconfigure"] == sum(drops.values()) > 0, drops
    assert switch.port_stats()["out"]["tx"] + drops["reconfigure"] == 72000


def random_changes(box, count):
    """Offered = delivered + counted drops, and no mbuf is left out."""
    need_two_cpus(box)
    rng = random.Random(5)
    cpus = box.cpu, box.pmd_cpu
    # Stock forgets a vhost port's drops when it is reconfigured.  Its own are
    # rare with a transmit backlog, and can be collected in time.
    switch = bridge(box, {**NO_SHEDDING, "per-port-memory": False,
                          "pmd-tx-backlog-size": 64,
                          "pmd-rxq-assign": "group", "pmd-rxq-isolate": False,
                          "shared-mempool-config": "2500"}, megabytes=1600)
    devices = [switch.add_vhost("br0", name, queues=2)
               for name in ("in", "out")]
    switch.add_device("br0", "extra", NULL_PORT)
    switch.set_flows("br0", ["udp,nw_dst=20.0.0.1,actions=output:out",
                             "priority=1,ip,actions="
                             + slowly("output:out", 300)])
    generator = Generator(box, devices, cpus=[box.cpu] * 2).connect()
    switch.wait_vhost(["in", "out"], 2)
    idle = mbufs_in_use(switch, "in")
    generator.load([frame for i in range(1, 4) for frame in numbered(
        4, (64, 200, 600, 1518), dst=f"20.0.0.{i}")])
    generator.start(rate=150000, stamp=True, linger_us=3000000)

    def interface(names, setting, *values):
        def change():
            value = rng.choice(values)
            switch.vsctl(*(word for name in names.split() for word in (
                "--", "set", "Interface", name, f"{setting}={value}")))
        return change

    def key(name, *values):
        return lambda: switch.configure({name: rng.choice(values)})

    changes = [
        key("pmd-backlog-size", 0, 64, 4096, 50000, 131072),
        key("pmd-tx-backlog-size", 32, 64, 8192),
        key("pmd-backlog-target-us", 100, 1000, 1000000),
        key("ecmp-fastpath", "off", "on", "verify"),
        key("pmd-cpu-mask", hex(1 << cpus[1]), hex(1 << cpus[0]),
            hex(1 << cpus[0] | 1 << cpus[1])),
        interface("in", "other_config:pmd-rxq-affinity",
                  *(f'"{queue}:{cpu}"' for queue in (0, 1) for cpu in cpus)),
        interface("in", "other_config:backlog-enable", "true", "false"),
        # Stock drops what is sent to a port while it is being reconfigured,
        # and has no exact count of that, so "out" only changes with "in".
        interface("in out", "mtu_request", 1500, 2500),
        interface("in out", "other_config:tx-steering", "thread", "hash"),
        interface("extra", "options:n_rxq", 1, 2, 3),
        lambda: switch.appctl("dpif-netdev/pmd-rxq-rebalance"),
    ]

    def counter(port, name):
        return int(re.search(rf"ovs_{name}_drops=(\d+)",
                             switch.ofctl("dump-ports", "br0", port))[1])

    n_holding, refused = 0, [0]
    for _ in range(int(count)):
        n_holding += any(pmd["rx"]["depth"]
                         for pmd in switch.show("backlog")["pmds"])
        rng.choice(changes)()
        refused.append(counter("out", "tx_failure"))

    switch.vsctl("remove", "Interface", "in", "other_config",
                 "pmd-rxq-affinity")
    result = generator.stop()
    switch.wait_idle()
    ports = switch.port_stats()
    drops = (counter("in", "rx_backlog") + counter("out", "tx_backlog")
             + sum(new - old if new >= old else new
                   for old, new in zip(refused, refused[1:])))
    assert n_holding > int(count) / 20, n_holding
    assert result["sent"] == result["received"][1] + drops, (
        result, ports, drops, re.findall("datapath_drop.*",
                                         switch.appctl("coverage/show")))
    assert mbufs_in_use(switch, "in") == idle


def queues_go(box):
    """What the removed queues of a port hold still comes out."""
    switch = bridge(box, NO_SHEDDING)
    switch.add_device("br0", "out", NULL_PORT)
    switch.set_flows("br0", [f"ip,actions={slowly('output:out', 1000)}"])
    device = switch.add_vhost("br0", "in", queues=2)
    generator = Generator(box, [device], cpus=[box.cpu] * 2).connect()
    generator.load(numbered(100))
    generator.send(count=100000, patient=True)
    wait_until("the guest's rings to empty",
               lambda: switch.port_stats()["in"]["rx"] == 100000)

    generator.close()
    Generator(box, [device.replace("queues=2", "queues=1")]).connect()
    wait_until("one queue", lambda: 1 == sum(
        queue["port"] == "in"
        for queue in switch.show("backlog")["pmds"][0]["rx"]["queues"]))
    assert switch.pmd_stats()["backlog depth"]
    switch.set_flows("br0", ["ip,actions=output:out"])
    switch.wait_idle()
    assert switch.port_stats()["out"]["tx"] == 100000


def ending(box, how):
    rig = openflow_rig(box, "a", NO_SHEDDING)
    switch = rig.switch
    switch.set_flows("br0", [f"ip,actions={slowly('output:a', 400)}"])
    frames = numbered(20000)
    rig.generator.play(frames)
    if how == "signal":
        switch.process.terminate()
    else:
        switch.appctl("exit")
    assert switch.process.wait(60) == (-15 if how == "signal" else 0)
    n_held = int(re.search(r"Flushing (\d+)", switch.log())[1])
    output = rig.recorders["a"].read()

    # What was still in the device's ring is lost, as in stock.
    assert n_held > 2000 and len(output) >= len(frames) - 1024
    assert output == frames[:len(output)]
    switch.start()
