# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Bursts through a switch, of which every frame is accounted for."""

import collections
import itertools
import random
import threading
import time

from spillway_rig import ovn, packets, sandbox
from spillway_rig.generator import Generator

from .common import (NO_SHEDDING, losses, need_two_cpus, start_switch,
                     wait_until)

# net_null forgets the counts of a queue that goes with its PMD.
SINK = "net_pcap{n},tx_pcap=/dev/null"

# The datapath counts these for all ports together.
SHARED = ("invalid_port", "lock_error", "upcall_error", "upcall_shed")


class Audit:
    """It has a bridge of its own, with NAT and ECMP, on the switch's PMDs.
    Its port is a model NIC, which counts what it misses."""

    def __init__(self, switch, rng):
        self.switch, self.rng = switch, rng
        switch.add_bridge("br-audit")
        self.generator = Generator(switch.sandbox, [switch.add_cable(
            "br-audit", "audit", "options:n_rxq=2")])
        for name in ("audit-a", "audit-b"):
            switch.add_device("br-audit", name, SINK)
        self.generator.load(packets.udp_flows(
            200, ovn.destinations(["20.0.0.0/24"], 20), [64, 64, 600, 1500]))
        self.totals = collections.Counter()
        self._instance = None

    def _prepare(self):
        """A new daemon has no flows, and a new NIC."""
        switch = self.switch
        instance = switch.show("stats")["instance"]
        if instance != self._instance:
            self._instance = instance
            switch.ofctl("--may-create", "mod-group", "br-audit",
                         "group_id=1,type=select,bucket=actions=audit-a,"
                         "bucket=actions=audit-b")
            switch.set_flows("br-audit", [
                "ip,actions=ct(commit,zone=60000,nat(src=9.9.9.9),table=1)",
                "table=1,actions=group:1"])
            self.generator.connect()

    def _read(self):
        """Returns the frames delivered, counted on the ports, and counted for
        the whole datapath."""
        ports, shared = self.switch.port_stats(), losses(self.switch)
        outputs = ports["audit-a"], ports["audit-b"]
        return (sum(port["tx"] for port in outputs),
                ports["audit"]["rx_dropped"]
                + sum(port["tx_dropped"] for port in outputs),
                sum(shared[cause] for cause in SHARED))

    def _send(self, done, bursts):
        while not done.is_set():
            count, rate = next(bursts)
            self._offered += self.generator.send(count=count,
                                                 rate=rate)["offered"]
            time.sleep(0.1)

    def during(self, step):
        """Runs 'step', which must leave the daemon running, amid bursts."""
        self._prepare()
        before, done = self._read(), threading.Event()
        bursts = [(self.rng.randrange(1, 10000),
                   self.rng.choice((200000, 10000000))) for _ in range(50)]
        self._offered = 0
        sender = threading.Thread(target=self._send,
                                  args=(done, itertools.cycle(bursts)))
        sender.start()
        try:
            step()
        finally:
            done.set()
            sender.join()

        def balance():
            counts = {name: new - old for name, old, new in zip(
                ("delivered", "on ports", "shared"), before, self._read())}
            rest = self._offered - counts["delivered"] - counts["on ports"]
            counts.update(offered=self._offered, elsewhere=rest)
            return counts

        def adds_up():
            counts = balance()
            return 0 <= counts["elsewhere"] <= counts["shared"]

        try:
            wait_until("every frame to be delivered or counted", adds_up)
        except sandbox.Error:
            assert adds_up(), balance()
        self.totals.update(balance())


def pmds_come_and_go(box):
    """Each change stops the ports, and one takes a PMD's backlog away."""
    need_two_cpus(box)
    box.nic = box.nic or "mlx5"
    switch = start_switch(box, NO_SHEDDING)
    audit = Audit(switch, random.Random(1))
    for cpus in (1 << box.cpu, 0) * 2:
        audit.during(lambda: switch.configure(
            {"pmd-cpu-mask": hex(1 << box.pmd_cpu | cpus)}))
        audit.during(switch.settle)
    assert audit.totals["delivered"]
