# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The receive backlog."""

import re
import time

from spillway_rig import packets
from spillway_rig.generator import Generator
from spillway_rig.switch import NULL_PORT

from .common import (NO_SHEDDING, bridge, mbufs_in_use, mempool_size, numbered,
                     openflow_rig, slowly, tool, wait_until)

LACP = packets.ethernet(0x8809, b"\1\1" + bytes(108), dst="01:80:c2:00:00:02")
ARP = packets.ethernet(0x0806, bytes.fromhex("0001080006040001") + bytes(38))


def slow_rig(box, config, cost=100):
    rig = openflow_rig(box, "a", config)
    rig.switch.set_flows("br0", [f"ip,actions={slowly('output:a', cost)}",
                                 "priority=0,actions=output:a"])
    return rig


def slow_sink(box, config, cost=100, **options):
    """Returns a switch that takes its time to discard what it receives."""
    switch = bridge(box, config, **options)
    switch.add_device("br0", "out", NULL_PORT)
    switch.set_flows("br0", [f"ip,actions={slowly('output:out', cost)}",
                             "priority=0,actions=output:out"])
    return switch


def depth(switch):
    return switch.pmd_stats()["backlog depth"]


def dpdk_bytes(switch):
    """Returns how much of DPDK's heaps is allocated."""
    return sum(map(int, re.findall(r"Alloc_size:(\d+)",
                                   switch.appctl("dpdk/get-malloc-stats"))))


def every_size_in_order(box):
    rig = slow_rig(box, NO_SHEDDING)
    frames = numbered(20000, range(64, 1519))
    rig.generator.play(frames)
    assert rig.output()["a"] == frames

    queue = rig.switch.backlog_queue("in")
    assert queue["peak"] > 2048 and queue["bursts"] and not queue["depth"]
    assert not any(queue["drops"].values())
    assert 2048 < sum(b["packets"] for b in queue["delays"]) <= len(frames)
    text = rig.switch.appctl("spillway/backlog-show")
    assert f"in queue 0: depth 0, peak {queue['peak']}," in text

    rig.switch.clear_stats()
    queue = rig.switch.backlog_queue("in")
    assert not queue["peak"] and not queue["bursts"]
    assert not rig.switch.pmd_stats()["backlog peak"]


def around_upcalls(box):
    """One batch of cold flows is enough to empty the device."""
    rig = openflow_rig(box, "a", NO_SHEDDING)
    switch = rig.switch
    switch.set_flows("br0", ["ip,actions=move:ip_dst->reg0,output:a"])
    switch.ofctl("mod-port", "br0", "in", "down")
    frames = [numbered(1, dst=f"20.0.{i // 250}.{i % 250}")[0]
              for i in range(1000)]
    rig.generator.play(frames)
    switch.ofctl("mod-port", "br0", "in", "up")
    assert rig.output()["a"] == frames
    assert switch.pmd_stats()["backlog peak"] == len(frames) - 32


def short_batches(box, cause=""):
    """Though no batch is full, a device is emptied before its second one."""
    rig = slow_rig(box, NO_SHEDDING)
    switch = rig.switch
    frames = numbered(960, (64,) * 15 + (1500,))
    rig.generator.play(frames[:1])
    rig.output()
    if cause == "policer":
        # Its bucket refills at once, and is too small for a large frame.
        switch.vsctl("set", "Interface", "in",
                     "ingress_policing_rate=1000000000",
                     "ingress_policing_burst=11")

    switch.ofctl("mod-port", "br0", "in", "down")
    rig.generator.play(frames)
    switch.clear_stats()
    switch.ofctl("mod-port", "br0", "in", "up")
    output = rig.output()["a"]
    assert output == [frame for frame in frames if frame in output]
    assert len(output) + switch.port_stats()["in"]["rx_dropped"] == len(frames)
    assert switch.pmd_stats()["backlog peak"] >= len(output) - 3 * 32 > 100


def drops_are_counted(box):
    switch = slow_sink(box, {"pmd-backlog-size": 8192,
                             "stats-update-interval": 5000})
    generator = Generator(box, [switch.add_cable("br0", "in")]).connect()
    generator.load(numbered(100))
    sent = generator.send(count=200000, patient=True)["sent"]
    switch.wait_idle()

    stats, ports = switch.pmd_stats(), switch.port_stats()
    drops = stats["backlog drops"]
    assert 4096 < stats["backlog peak"] <= 8192
    assert drops and drops + ports["out"]["tx"] == sent
    assert ports["in"]["rx_dropped"] == drops
    assert sum(switch.backlog_queue("in")["drops"].values()) == drops
    wait_until("the Interface's statistics", lambda: (
        f"ovs_rx_backlog_drops={drops},"
        in switch.vsctl("get", "Interface", "in", "statistics")))


def port_removal(box):
    switch = slow_sink(box, {**NO_SHEDDING, "per-port-memory": False},
                       cost=1000)
    idle = mbufs_in_use(switch, "out")
    generator = Generator(box, [switch.add_cable("br0", "in")]).connect()
    generator.play(numbered(60000, (64, 1000)))
    assert depth(switch) > 10000 and mbufs_in_use(switch, "out") > 5000

    switch.vsctl("del-port", "in")
    dropped = int(re.search(r"in: dropped (\d+) packets", switch.log())[1])
    assert dropped > 5000 and depth(switch) == 0
    assert mbufs_in_use(switch, "out") == idle
    assert switch.show("backlog")["removed_port_drops"]["rx"] == dropped
    assert ('{cause="port_removed",place="backlog"} %d\n' % dropped in tool(
        box, "metrics", f"--target={switch.dir}/vswitchd.ctl").stdout)

    # The pool's memory goes back to DPDK only if no chunk has been lost.
    pool = switch.show("backlog")["pmds"][0]["rx"]["memory_bytes"]
    before = dpdk_bytes(switch)
    assert before > pool > 0
    switch.configure({"pmd-backlog-size": 0})
    wait_until("the pool to be freed",
               lambda: dpdk_bytes(switch) <= before - pool)


def control_overtakes(box):
    rig = slow_rig(box, NO_SHEDDING, cost=400)
    bfd = packets.ip("10.0.0.2", "10.0.0.1", packets.UDP,
                     packets.udp(49152, 3784, bytes(24)))
    control = [
        LACP, ARP, bfd,
        packets.ip("10.0.0.2", "10.0.0.1", packets.UDP, packets.udp(
            1, 6081, bytes.fromhex("0000655800000100") + bfd)),
        packets.ip("fe80::1", "ff02::1:ff00:1", 58, b"\x87" + bytes(23),
                   ttl=255)]
    data = numbered(40000)
    rig.generator.play(data + control)
    output = rig.output()["a"]
    assert [frame for frame in output if frame not in control] == data
    assert max(map(output.index, control)) < len(data) - 5000
    assert rig.switch.backlog_queue("in")["control"] == len(control)


def control_survives_full_ring(box):
    rig = slow_rig(box, {"pmd-backlog-size": 8192}, cost=400)
    rig.generator.load([*numbered(19998), LACP, ARP])
    rig.generator.send(count=100 * 20000, patient=True)
    output = rig.output()["a"]
    assert output.count(LACP) == output.count(ARP) == 100
    queue = rig.switch.backlog_queue("in")
    assert queue["protected"] and sum(queue["drops"].values()) > 100000


def control_flood(box):
    """Control frames beyond the lane's rate wait their turn, in order."""
    rig = slow_rig(box, NO_SHEDDING, cost=400)
    data = numbered(10000)
    flood = [ARP + i.to_bytes(2, "big") for i in range(20000)]
    rig.generator.play([frame for i in range(10000) for frame in (
        data[i], flood[2 * i], flood[2 * i + 1])] + [LACP])
    output = rig.output()["a"]
    assert [frame for frame in output if frame[12:14] == ARP[12:14]] == flood
    assert [frame for frame in output if frame[12:14] == b"\x08\0"] == data
    assert 0 < rig.switch.backlog_queue("in")["control"] < 5000
    assert output.index(data[1000]) < 4000 and output.index(LACP) < 25000


def guest_waits(box, kind):
    """Overload makes a guest wait, even one that runs BFD."""
    switch = slow_sink(box, {})
    generator = Generator(box, [getattr(switch, f"add_{kind}")("br0", "in")])
    generator.connect()
    if box.nic:
        switch.vsctl("set", "Interface", "in", "options:rx-flow-ctrl=true")
    generator.load([*numbered(999), LACP])
    generator.start(patient=True)
    wait_until("overload", lambda: switch.backlog_queue("in")["overloaded"])
    wait_until("an empty ring", lambda: not depth(switch))
    sent = generator.stop()["sent"]
    switch.wait_idle()
    assert switch.port_stats()["out"]["tx"] == sent


def sharing(box):
    size = 16384
    switch = slow_sink(box, {**NO_SHEDDING, "pmd-backlog-size": size})
    busy, quiet = (Generator(box, [switch.add_cable("br0", name)]).connect()
                   for name in ("busy", "quiet"))
    busy.load(numbered(100))
    busy.start(patient=True)
    wait_until("a full backlog", lambda: switch.backlog_queue("busy")["peak"]
               > size * 3 // 4)
    quiet.play(numbered(2500))
    busy.stop()
    switch.wait_idle()

    assert switch.pmd_stats()["backlog peak"] <= size
    assert not any(switch.backlog_queue("quiet")["drops"].values())
    assert switch.port_stats()["quiet"] == {
        "rx": 2500, "rx_dropped": 0, "tx": 0, "tx_dropped": 0}


def exempt_port(box):
    rig = slow_rig(box, NO_SHEDDING)
    frames = numbered(10000)
    for value, used in (("false", False), ("true", True)):
        rig.switch.vsctl("set", "Interface", "in",
                         f"other_config:backlog-enable={value}")
        rig.switch.clear_stats()
        rig.generator.play(frames)
        assert rig.output()["a"] == frames
        queue = rig.switch.backlog_queue("in")
        assert (queue["enabled"], queue["peak"] > 0) == (used, used)


def vhost_tso(box):
    """Frames of 9,000 bytes pass an MTU of 1,500 only with their TSO flag."""
    switch = bridge(box, {**NO_SHEDDING, "userspace-tso-enable": True,
                          "pmd-tx-backlog-size": 65536})
    devices = [switch.add_vhost("br0", name) for name in ("in", "out")]
    switch.set_flows("br0", [f"ip,actions={slowly('output:out', 400)}"])
    generator = Generator(box, devices, mtu=9000, tso=1400).connect()
    switch.wait_vhost(["in", "out"])
    generator.load([packets.ip("10.0.0.2", "20.0.0.1", packets.TCP,
                               packets.tcp(1, 2, payload=bytes(size)))
                    for size in (20, 100, 1400, 1800, 8900)])
    result = generator.send(count=10000, patient=True, stamp=True,
                            linger_us=1000000)
    assert result["received"] == [0, 10000] and not result["reordered"], result
    assert switch.backlog_queue("in")["peak"] > 1024


def mempool_survives(box, per_port):
    """The budget is larger than the mempool, and the frames are large."""
    switch = slow_sink(box, {**NO_SHEDDING, "pmd-backlog-size": 1000000,
                             "per-port-memory": per_port}, cost=1000,
                       megabytes=1600)
    generator = Generator(box, [switch.add_cable("br0", "in")]).connect()
    size = mempool_size(switch, "in")
    generator.load(numbered(100, [400]))
    sent = generator.send(count=size + 20000, patient=True)["sent"]
    assert size * 0.4 < mbufs_in_use(switch, "in") < size * 0.6
    assert depth(switch) > size * 0.6

    switch.set_flows("br0", ["actions=output:out"])
    switch.wait_idle()
    assert switch.port_stats()["out"]["tx"] == sent


def overload(box):
    switch = slow_sink(box, {})
    generator = Generator(box, [switch.add_cable("br0", "in")]).connect()
    generator.load(numbered(100))
    generator.start(patient=True)
    wait_until("overload", lambda: switch.backlog_queue("in")["overloaded"])
    wait_until("a short queue", lambda: depth(switch) < 1000)
    queue = switch.backlog_queue("in")
    assert queue["peak"] > 10000 and queue["drops"]["expired"]

    generator.stop()
    wait_until("calm", lambda: not switch.backlog_queue("in")["overloaded"])
    switch.clear_stats()
    generator.send(count=10000, patient=True)
    switch.wait_idle()
    queue = switch.backlog_queue("in")
    assert queue["peak"] > 2048 and not any(queue["drops"].values())


def slow_surge(box):
    """What a NIC's ring would hold for stock is not lost to the delay target,
    however long it keeps the PMD busy."""
    switch = slow_sink(box, {}, cost=2000)
    device = switch.add_cable("br0", "in", slots=4096)
    generator = Generator(box, [device]).connect()
    generator.load([*numbered(99), LACP])

    def n_sent():
        return switch.port_stats()["out"]["tx"]

    # Each round tops the queue up to 3,000 frames.
    offered, end = 0, time.monotonic() + 1
    while time.monotonic() < end:
        if room := 3000 - (offered - n_sent()):
            offered += generator.send(count=room, patient=True)["sent"]
    switch.wait_idle()
    queue = switch.backlog_queue("in")
    assert n_sent() == offered and queue["peak"] > 1000, queue


def no_sleep_while_holding(box):
    switch = slow_sink(box, {**NO_SHEDDING, "pmd-maxsleep": 10000}, cost=1000)
    generator = Generator(box, [switch.add_cable("br0", "in")]).connect()
    iterations = switch.pmd_iterations

    wait_until("sleep", lambda: iterations("sleep"))
    generator.play(numbered(60000))
    switch.clear_stats()
    wait_until("progress",
               lambda: not iterations("sleep") and iterations("busy") > 50)
    counts = iterations("sleep"), iterations("idle")
    assert depth(switch) and counts == (0, 0), counts
    wait_until("sleep", lambda: iterations("sleep"))
    assert switch.port_stats()["out"]["tx"] == 60000
