# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""DPDK's igb driver, on the NIC that QEMU emulates.

guest() boots the machine and inside() runs in it.  A hub joins each igb to a
virtio NIC of the guest's kernel, from which the test sends and receives."""

import contextlib
import os
import re
import socket
import subprocess
import tty
from pathlib import Path

from spillway_rig import packets, sandbox
from spillway_rig.switch import OFF, STOCK_PLACEMENT

from . import qemu
from .common import (NO_SHEDDING, VERIFY, assert_same_output, bridge, flipped,
                     slowly, wait_until)

# In adjacent PCI slots, the NICs' virtual functions would collide.
SLOTS = {"in": 2, "a": 4, "b": 6}
FAR = 8                 # Added to a slot, gives that of the cable's far end.
RING = 512
WINDOW = RING - 128     # The driver gives descriptors back in batches.
FLOWS = 64
SO_RCVBUFFORCE = 33


def guest(box, root, build):
    # The guest's second serial port leads to QEMU's monitor.
    devices = ["-chardev", "socket,id=monitor,path=monitor,server=on,wait=off",
               "-mon", "monitor", "-serial", "unix:monitor"]
    for name, slot in SLOTS.items():
        for model, nic, address in (("igb", name, slot),
                                    ("virtio-net-pci", f"far-{name}",
                                     slot + FAR)):
            devices += ["-netdev", f"hubport,id=to-{nic},hubid={slot}",
                        "-device", f"{model},id={nic},netdev=to-{nic},"
                        f"addr={address:x},romfile="]
    qemu.run_tests(
        box, root, build, devices, SLOTS.values(),
        "env TERM=dumb SPILLWAY_BIN=/w/build/bin "
        "PYTHONPATH=/w/utilities:/w/tests python3 -Bum scenarios igb inside",
        timeout=1200, start="+ chroot")


def _far_end(slot):
    """Returns a socket on a NIC of the kernel, which is itself silent."""
    device = f"/sys/bus/pci/devices/0000:00:{slot + FAR:02x}.0"
    name = next(Path(device).glob("virtio*/net/*")).name
    for command in (f"ip link set {name} addrgenmode none",
                    f"ip link set {name} up promisc on",
                    f"ethtool -K {name} gro off"):
        subprocess.run(command.split(), check=True)
    end = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    end.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, 1 << 28)
    end.bind((name, 3))
    return end


class Rig:
    """A switch on the three NICs."""

    def __init__(self, box):
        self.ends = {name: sandbox.in_network_of(1, lambda: _far_end(slot))
                     for name, slot in SLOTS.items()}
        self.monitor = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY)
        tty.setraw(self.monitor)
        self.switch = bridge(box, {
            "dpdk-extra": "--in-memory -l 0 " + " ".join(
                f"-a 00:0{slot}.0" for slot in SLOTS.values()),
            "pmd-cpu-mask": "0x6", "pmd-rxq-assign": "roundrobin",
            "pmd-sleep-max": 2000, "max-idle": 3600000,
            "max-revalidator": 1000}, binary=sandbox.program("stock"))
        # With interrupts, a new daemon has been seen to miss a link coming up.
        for name, slot in SLOTS.items():
            self.switch.add_device(
                "br0", name, f"0000:00:0{slot}.0", f"ofport_request={slot}",
                f"options:n_rxq={2 if name == 'in' else 1}",
                f"options:n_rxq_desc={RING}", "options:n_txq_desc=4096",
                "options:dpdk-lsc-interrupt=false")
        assert "net_e1000_igb" in self.get("in", "status:driver_name")

    def get(self, port, column):
        return self.switch.vsctl("get", "Interface", port, column).strip()

    def wait_links(self, **down):
        for port in SLOTS:
            state = down.get(port, "up")
            wait_until(f"{port} to be {state}",
                       lambda: self.get(port, "link_state") == state)
        self.switch.settle()

    def set_link(self, port, state):
        on = "on" if state == "up" else "off"
        os.write(self.monitor, f"\nset_link {port} {on}\n".encode())
        self.wait_links(**{port: state})

    def _send(self, frames):
        """QEMU's igb loses frames that find their ring full, and counts none.
        So this never gets a whole ring ahead of what the PMDs have taken in,
        however the host schedules them."""
        def taken():
            stats = self.switch.pmd_stats()
            return sum(stats.get(key, 0) for key in (
                "packets received", "backlog depth", "backlog drops"))

        sent = 0
        while sent < len(frames):
            room = wait_until("room in the NIC's rings",
                              lambda: max(taken() + WINDOW - sent, 0))
            for frame in frames[sent:sent + room]:
                self.ends["in"].send(frame)
            sent += room
        wait_until("the last frame", lambda: taken() == len(frames))

    def run(self, frames):
        """Clears the PMDs' statistics, sends 'frames', and returns what comes
        out of each uplink."""
        def transmitted():
            stats = self.switch.port_stats()
            return sum(stats[port]["tx"] for port in output)

        def has_all():
            for port, seen in output.items():
                with contextlib.suppress(BlockingIOError):
                    while True:
                        seen.append(self.ends[port].recv(
                            2000, socket.MSG_DONTWAIT))
            return sum(map(len, output.values())) >= transmitted() - before

        output = {"a": [], "b": []}
        before = transmitted()
        self.switch.clear_stats()
        self._send(frames)
        self.switch.wait_idle()
        wait_until("the frames that were transmitted", has_all)
        return output


def _frame(flow, protocol, payload):
    ports = 2000 + flow, 80
    l4 = (packets.udp(*ports, payload) if protocol == packets.UDP
          else packets.tcp(*ports, packets.SYN, payload))
    return packets.ip(f"10.0.0.{flow + 1}", "20.0.0.1", protocol, l4,
                      udp_checksum=True)


def _flows(frames, protocol=None):
    """Returns the source ports of 'frames', or of those of one protocol."""
    return {frame[34:36] for frame in frames if protocol in (None, frame[23])}


def _same_as_stock(rig):
    switch = rig.switch
    switch.ofctl("add-group", "br0", "group_id=1,type=select,"
                 "selection_method=dp_hash,bucket=output:a,bucket=output:b")
    # What conntrack refuses comes out too, with a mark.
    switch.set_flows("br0", [
        "ip,actions=ct(table=1,nat)",
        "table=1,ip,ct_state=+inv,actions=set_field:1->ip_dscp,group:1",
        "table=1,ip,ct_state=+new-inv,"
        "actions=ct(commit,nat(src=30.0.0.1),table=2)",
        "table=2,ip,actions=dec_ttl,group:1"])
    protocols = {packets.TCP: 50, packets.UDP: 40}  # The checksum's offset.
    good = [_frame(flow, protocol, bytes(size)) for size in (18, 1400)
            for flow in range(FLOWS) for protocol in protocols]
    bad = [flipped(frame, offset) for frame in good[:16]
           for offset in (24, protocols[frame[23]])]
    frames = good + bad + good[:2 * FLOWS]

    def run():
        output = rig.run(frames)
        assert len(output["a"] + output["b"]) == len(frames), (
            switch.port_stats(), switch.pmd_stats(),
            re.findall(r".*drop.*", switch.appctl("coverage/show")))
        shares = list(map(int, re.findall(
            r"core_id \d+:\n  packets received: (\d+)",
            switch.appctl("dpif-netdev/pmd-stats-show"))))
        # Each PMD has one of the queues.
        assert len(shares) == 2 and min(shares) > len(frames) / 4, shares
        return output

    def warm_up():
        """If two PMDs make their first upcalls at once, one of them fails to
        get stock's upcall lock, and drops its batch."""
        rig.wait_links()
        rig.run(frames)

    warm_up()
    assert "spillway/" not in switch.appctl("list-commands")
    expected = run()
    translated = [frame for frame in expected["a"] + expected["b"]
                  if frame[26:30] == bytes([30, 0, 0, 1])]
    print(f"stock: {len(translated)} of {len(frames)} frames translated")
    assert len(translated) == len(frames) - len(bad)
    assert all(map(packets.has_good_checksums, translated))
    for output in expected.values():
        # Unlike the datapath's own hash, the NIC's leaves the protocol out.
        assert _flows(output, packets.TCP) == _flows(output, packets.UDP)
        assert len(_flows(output)) > FLOWS / 4

    switch.replace_daemon(sandbox.program("ovs-vswitchd"))
    warm_up()
    for config in (OFF, {}, VERIFY):
        switch.replace_config({**STOCK_PLACEMENT, **NO_SHEDDING, **config})
        switch.appctl("dpctl/flush-conntrack")
        switch.appctl("revalidator/purge")
        for caches in ("cold", "warm"):
            assert_same_output(expected, run())
            stats = switch.pmd_stats()
            hits = stats.get("ecmp fastpath hits", 0)
            print(f"{config}, {caches}: as stock, with {hits} hits")
            assert not stats.get("ecmp fastpath differences")
        assert not hits if config is OFF else hits > len(frames) / 2


def _reroute(rig):
    switch = rig.switch
    switch.replace_config({"ecmp-hold-down-ms": 0})
    frames = [_frame(flow, packets.UDP, bytes(18)) for flow in range(FLOWS)]
    before = rig.run(frames)
    assert before["a"] and before["b"]
    for dead, live in ("ab", "ba"):
        rig.set_link(dead, "down")
        wait_until("a dead next hop", lambda: re.search(
            rf"\b{dead}: down", switch.appctl("spillway/ecmp-show")))
        assert_same_output({dead: [], live: before["a"] + before["b"]},
                           rig.run(frames))
        rig.set_link(dead, "up")
        wait_until("a live next hop", lambda: ": down" not in switch.appctl(
            "spillway/ecmp-show"))
        assert_same_output(before, rig.run(frames))
        print(f"{len(before[dead])} flows left {dead} and came back")


def _burst(rig, count, queues, size, kbps=0):
    """Sends 'count' frames into a slow pipeline.  Returns the drops."""
    switch = rig.switch
    switch.replace_config({**NO_SHEDDING, "pmd-backlog-size": size})
    switch.vsctl("set", "Interface", "in", f"options:n_rxq={queues}",
                 f"ingress_policing_rate={kbps}",
                 f"ingress_policing_burst={kbps // 10}")
    switch.set_flows("br0", [f"ip,actions={slowly('output:a', 400)}"])
    rig.wait_links()
    frames = [_frame(i % FLOWS, packets.UDP,
                     i.to_bytes(2, "big") * (9 if i % 5 else 500))
              for i in range(count)]
    before = switch.port_stats()["in"]["rx_dropped"]
    output = rig.run(frames)
    drops = switch.port_stats()["in"]["rx_dropped"] - before
    held = [queue for pmd in switch.show("backlog")["pmds"]
            for queue in pmd["rx"]["queues"] if queue["port"] == "in"]
    peaks = [queue["peak"] for queue in held]
    print(f"backlog of {size}, policer at {kbps}: peaks of {peaks}, "
          f"{len(output['a'])} of {count} delivered, {drops} dropped")

    assert len(peaks) == queues and min(peaks) > RING, held
    assert len(output["a"]) + drops == count
    assert drops == sum(sum(queue["drops"].values()) for queue in held)
    delivered = set(output["a"])
    assert_same_output({"a": [f for f in frames if f in delivered]}, output)
    return drops


def inside(box):
    rig = Rig(box)
    _same_as_stock(rig)
    _reroute(rig)
    assert not _burst(rig, 6000, 2, 131072)
    assert not _burst(rig, 6000, 2, 131072, kbps=10000000)
    assert _burst(rig, 16000, 1, 8192)
