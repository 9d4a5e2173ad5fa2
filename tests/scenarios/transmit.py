# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The transmit backlog."""

from spillway_rig.generator import Generator
from spillway_rig.switch import NULL_PORT

from .common import NO_SHEDDING, bridge, mbufs_in_use, numbered, wait_until

CONFIG = {**NO_SHEDDING, "pmd-tx-backlog-size": 65536,
          "per-port-memory": False}


def _start(box, kind, config=CONFIG):
    switch = bridge(box, config)
    add = switch.add_vhost if kind == "vhost" else switch.add_memif
    devices = [switch.add_memif("br0", "in"), add("br0", "out", slots=256)]
    switch.set_flows("br0", ["in_port=in,actions=output:out"])
    generator = Generator(box, devices).connect()
    switch.wait_vhost(["out"] if kind == "vhost" else [])
    generator.load(numbered(7, (64, 200, 1518)))
    return switch, generator


def waits_in_order(box, kind):
    switch, generator = _start(box, kind)
    # A machine that stalls for the longest wait makes a try lose packets.
    for _ in range(10):
        switch.clear_stats()
        result = generator.send(count=3000, patient=True, stamp=True,
                                pause_us=5000, linger_us=200000)
        stats = switch.pmd_stats()
        assert not result["reordered"]
        assert result["received"][1] + stats["tx backlog drops"] == 3000
        if not stats["tx backlog drops"] and stats["tx backlog peak"] > 1000:
            break
    else:
        assert False, (result, stats)

    switch.configure({"pmd-tx-backlog-size": 0})
    result = generator.send(count=3000, patient=True, stamp=True,
                            pause_us=500000, linger_us=100000)
    assert result["received"][1] < 1000


def dead_consumer(box, kind):
    """Its packets expire, and others pass meanwhile."""
    switch, generator = _start(box, kind, {**CONFIG,
                                           "pmd-tx-backlog-size": 4096})
    switch.add_device("br0", "other", NULL_PORT)
    switch.set_flows("br0", ["in_port=in,actions=output:out,output:other"])
    idle = mbufs_in_use(switch, "other")
    generator.start(count=50000, patient=True, pause_us=3000000,
                    linger_us=100000)
    wait_until("the other port",
               lambda: switch.port_stats()["other"]["tx"] == 50000)
    switch.wait_idle()

    queue, out = switch.backlog_queue("out", "tx"), switch.port_stats()["out"]
    assert 1000 < queue["peak"] <= 4096 + 32 and queue["drops"]["expired"]
    assert sum(queue["drops"].values()) == out["tx_dropped"]
    assert generator.wait()["received"][1] + out["tx_dropped"] == 50000
    assert mbufs_in_use(switch, "other") == idle
