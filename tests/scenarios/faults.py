# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Faults in the how-to's gateway, under traffic.

Each fault is a function that returns once its cause has gone.  It restarts
what it has killed, as a supervisor would, and repairs nothing."""

import ipaddress
import os
import re
import signal
import statistics
import time

from spillway_rig import packets, sandbox
from spillway_rig.switch import NULL_PORT

from . import common
from .edge import PUBLIC, UPLINK_MAC, Edge
from .restarts import wait_ended


class Faults:
    def __init__(self, edge):
        self.edge = edge
        self.switch = edge.gateway
        self.generator = edge.add_generator()
        self._n_flows = 0

    def load_new_flows(self, count):
        """Half go to web's public address, and half are only routed."""
        first = ipaddress.ip_address("100.64.0.1") + self._n_flows % 4000000
        self._n_flows += count
        self.generator.load([packets.ip(
            first + i, PUBLIC if i % 2 else f"20.0.{i // 2 % 50}.1",
            packets.UDP, packets.udp(1024 + i % 60000, 5201),
            dst_mac=UPLINK_MAC) for i in range(count)])

    def set_cable(self, up):
        """If the driver reports no loss of carrier, LACP must time out."""
        self.edge.outside.shell(f"ip link set g0 {'up' if up else 'down'}")
        common.wait_until("the member", lambda: up == (
            "nic0: enabled" in self.switch.appctl("bond/show")))

    def bond_member(self):
        self.set_cable(False)
        self.edge.wait_healthy(4, keep=True)
        self.had_carrier = self.switch.vsctl(
            "get", "Interface", "nic0", "link_state").strip() == "up"
        self.set_cable(True)

    @staticmethod
    def _restart(daemon):
        daemon.process.kill()
        daemon.process.wait(60)
        daemon.start()

    def ovn_controller(self):
        self._restart(self.edge.ovn.controller)
        self.edge.ovn.sync()

    def ovsdb_server(self):
        self._restart(self.switch.server)
        self.edge.ovn.sync()

    def southbound(self):
        self._restart(self.edge.ovn.south)
        self.edge.ovn.sync()

    def _signal(self, number):
        """New connections arrive far faster than they can be made."""
        self.load_new_flows(20000)
        self.switch.configure({"pmd-backlog-target-us": 10000000})
        self.generator.send(count=200000, duration_us=200000, patient=True)
        self.held = self.switch.pmd_stats().get("backlog depth", 0)
        self.switch.process.send_signal(number)
        wait_ended(self.switch)
        self.switch.start()
        self.switch.configure({"pmd-backlog-target-us": None})
        self.reconnect_generator()

    def reconnect_generator(self):
        def reconnected():
            self.generator.connect()
            return re.search(r"port: load .*\(enabled\)",
                             self.switch.appctl("dpif-netdev/pmd-rxq-show"))
        common.wait_until("the generator", reconnected)

    def sigterm(self):
        self._signal(signal.SIGTERM)

    def sigkill(self):
        self._signal(signal.SIGKILL)

    def vhost_peer(self):
        self.edge.app.crash_and_restart()

    def memory(self):
        """Ports are added until DPDK has no memory for one, and the backlog
        is then told to grow."""
        names = []
        try:
            while len(names) < 50:
                names.append(f"greedy{len(names)}")
                self.switch.add_device("br-int", names[-1], NULL_PORT,
                                       "mtu_request=9000")
            raise AssertionError("the memory has not run out")
        except sandbox.Error:
            self.switch.check_alive()
            assert "Failed to create mempool" in self.switch.log()
        for size in (1 << 22, 131072):
            self.switch.configure({"pmd-backlog-size": size})
        self.switch.vsctl(*(word for name in names
                            for word in ("--", "del-port", name)))

    def new_flows(self):
        """10,000 a second for three seconds, as a route changes every 100
        ms."""
        self.load_new_flows(30000)
        self.generator.start(count=30000, rate=10000)
        for i in range(30):
            self.edge.ovn.nbctl("lr-route-add", "edge", f"20.0.{i}.0/24",
                                f"172.16.{i % 2 + 1}.1")
            time.sleep(0.1)
        self.generator.wait()
        self.edge.ovn.nbctl(*(word for i in range(30) for word in (
            "--", "lr-route-del", "edge", f"20.0.{i}.0/24")))

    def inflict(self, name):
        """Returns the probes lost, and the seconds from the first to the
        last."""
        getattr(self, name)()
        lost = self.edge.wait_healthy()
        for switch in self.edge.chassis.values():
            switch.check_alive()
        return len(lost), max(lost) - min(lost) if lost else 0


ENDS_DAEMON = ("sigterm", "sigkill")

# The most probes that each fault may cost, of 1,000 a second.  These leave
# room for a slow machine, but not for a recovery that waits on a long timeout,
# nor for an outage where forwarding should go on.
CEILINGS = {"bond_member": 5000, "ovn_controller": 1000, "ovsdb_server": 250,
            "southbound": 250, "vhost_peer": 4000, "memory": 5000,
            "new_flows": 1000, **dict.fromkeys(ENDS_DAEMON, 25000)}
FAULTS = tuple(CEILINGS)


def recovers(box, *names):
    edge = Edge(box)
    faults = Faults(edge)
    edge.start_probes()
    for name in names:
        n_lost, seconds = faults.inflict(name)
        print(f"{name}: {n_lost} probes lost in {seconds:.1f} s")
        assert n_lost <= CEILINGS[name] * common.SLOWDOWN, (name, n_lost)
        if name in (*ENDS_DAEMON, "vhost_peer") or (
                name == "bond_member" and faults.had_carrier):
            assert n_lost, name
        if name in ENDS_DAEMON:
            assert faults.held > 10000, faults.held


def _measure(stock):
    with sandbox.Sandbox() as box:
        edge = Edge(box, stock)
        faults = Faults(edge)
        edge.start_probes()
        results = {}
        for name in FAULTS:
            stalls = edge.rcu_stalls()
            results[name] = (*faults.inflict(name), edge.rcu_stalls() - stalls)
        common.stop_all()
    return results


def table(box, rounds):
    """Prints what each fault costs, in alternating runs."""
    os.sched_setaffinity(0, box.allowed)
    runs = {"stock": [], "spillway": []}
    for i in range(int(rounds)):
        for contender in list(runs)[::-1 if i % 2 else 1]:
            runs[contender].append(_measure(contender == "stock"))

    def spread(values, digits):
        return "{:.{d}f} ({:.{d}f}-{:.{d}f})".format(
            statistics.median(values), min(values), max(values), d=digits)

    for contender, results in runs.items():
        print(f"{contender}: probes lost, seconds to recover, and times that "
              "RCU was blocked for a second")
        for name in FAULTS:
            lost, seconds, stalls = zip(*(result[name] for result in results))
            print(f"  {name:<16}{spread(lost, 0):<20}{spread(seconds, 1):<20}"
                  f"{sum(stalls)}")
