# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""How the switch learns of a NIC's link, from drivers good and bad."""

import subprocess
from concurrent.futures import ThreadPoolExecutor

from spillway_rig import ovn, packets, sandbox
from spillway_rig.generator import Generator

from . import faulty
from .common import bridge, stop_all, wait_until

N_FLOWS = 200
POLLED = "options:dpdk-lsc-interrupt=false"
UPLINKS = "abc"


class Rig:
    """Spreads flows over three NICs.  The arguments are for the first."""

    def __init__(self, box, *settings, interrupts="work"):
        self.switch = switch = bridge(box, {"ecmp-hold-down-ms": 0,
                                            "max-idle": 3600000})
        self.a = faulty.faults(switch, "a", interrupts)
        self.c = faulty.faults(switch, "c")
        devices = [switch.add_cable("br0", "in"),
                   switch.add_cable("br0", "a", *settings),
                   switch.add_cable("br0", "b"),
                   switch.add_cable("br0", "c")]
        switch.ofctl("add-group", "br0", "group_id=1,type=select," + ",".join(
            f"bucket=actions={name}" for name in UPLINKS))
        switch.set_flows("br0", ["in_port=in,actions=group:1"])
        self.generator = Generator(box, devices).connect()
        self.generator.load(packets.udp_flows(
            N_FLOWS, ovn.destinations(["20.0.0.0/24"], 7), [64]))
        self.wait_for_flows_on("abc")

    def plug(self, name, plugged):
        self.generator.plug(1 + UPLINKS.index(name), plugged)

    def spread(self):
        """This needs nothing of the switch's main thread."""
        self.switch.check_alive()
        return dict(zip(UPLINKS, self.generator.send(
            count=N_FLOWS, patient=True, linger_us=100000)["received"][1:]))

    def wait_for_flows_on(self, names):
        """Returns how many each uplink has, once none is lost."""
        def step():
            counts = self.spread()
            return (sum(counts.values()) == N_FLOWS
                    and {name for name in counts if counts[name]} == set(names)
                    and counts)
        return wait_until(f"all flows on {names}", step)

    def get(self, name, column):
        return self.switch.vsctl("get", "Interface", name, column).strip()

    def fail_and_restore(self, name):
        for state, live in (("down", UPLINKS.replace(name, "")),
                            ("up", UPLINKS)):
            self.plug(name, name in live)
            self.wait_for_flows_on(live)
            wait_until(f"{name} to be {state}",
                       lambda: self.get(name, "link_state") == state)

    def wait_for_queries(self, n):
        end = self.a.n_queries + n
        wait_until("queries", lambda: self.a.n_queries >= end)

    def stall(self):
        self.a.stalls = 1
        wait_until("a query", lambda: self.a.n_in_flight)


def interrupts(box):
    """They are on unless the option is false, and the driver is not asked."""
    rig = Rig(box, POLLED)
    n_queries = rig.c.n_queries
    rig.fail_and_restore("c")
    rig.wait_for_queries(10)
    assert rig.c.n_queries == n_queries

    rig.switch.vsctl("remove", "Interface", "a", "options",
                     "dpdk-lsc-interrupt")
    rig.wait_for_flows_on("abc")
    n_queries = rig.a.n_queries
    rig.fail_and_restore("a")
    assert rig.a.n_queries == n_queries

    rig.switch.vsctl("set", "Interface", "a", POLLED)
    rig.wait_for_queries(10)
    rig.fail_and_restore("a")


def no_interrupts(box, fault):
    """The port is polled instead, unless the option insists."""
    rig = Rig(box, interrupts=fault)
    rig.wait_for_queries(10)
    rig.switch.configure({"max-idle": 3000000})
    rig.fail_and_restore("a")
    assert rig.a.n_starts == 1

    if fault != "dropped":
        faults = faulty.faults(rig.switch, "d", fault)
        # From 4.0 on, an ovs-vsctl that waits fails with the port.
        rig.switch.vsctl("--no-wait", "add-port", "br0", "d", "--",
                         "set", "Interface", "d",
                         "type=dpdk", "options:dpdk-lsc-interrupt=true",
                         f"options:dpdk-devargs=net_null_{box.nic}_d")
        wait_until("the error", lambda: rig.get("d", "error") != "[]")
        assert not faults.n_starts


def failed_query(box):
    rig = Rig(box, POLLED)
    resets = rig.get("a", "link_resets")
    for _ in range(5):
        rig.a.n_failures = 1
        wait_until("the failure", lambda: not rig.a.n_failures)
        rig.wait_for_queries(3)
    wait_until("the counter", lambda: int(rig.switch.appctl(
        "coverage/read-counter", "link_down_unconfirmed")) == 5)

    rig.fail_and_restore("a")
    assert int(rig.get("a", "link_resets")) == int(resets) + 2


def slow_driver(box):
    """Neither the main thread nor another port's failover waits for it."""
    rig = Rig(box, interrupts="dropped")
    rig.switch.vsctl("set", "Interface", "b", POLLED)
    rig.stall()
    rig.fail_and_restore("b")
    rig.fail_and_restore("c")
    assert rig.switch.port_stats()["a"]["tx"]
    assert rig.switch.show("ecmp")["reroute"]
    rig.switch.add_cable("br0", "d")
    rig.switch.vsctl("del-port", "d")
    assert rig.a.n_in_flight == 1

    rig.plug("a", False)
    rig.a.stalls = 0
    rig.wait_for_flows_on("bc")


def _answers(switch):
    return not subprocess.run(
        [sandbox.program("ovs-appctl"), "--timeout=1",
         f"--target={switch.dir}/vswitchd.ctl", "version"],
        capture_output=True).returncode


def during_query(box, change):
    """A change of the slow port waits for its query, or the model would abort.
    Other ports fail over meanwhile."""
    rig = Rig(box, POLLED)
    before = rig.wait_for_flows_on("abc")
    rig.stall()
    rig.switch.vsctl("--no-wait", *{
        "mtu": ["set", "Interface", "a", "mtu_request=1400"],
        "pause": ["set", "Interface", "a", "options:rx-flow-ctrl=true"],
        "removal": ["del-port", "a"]}[change])
    wait_until("the main thread to wait", lambda: not _answers(rig.switch))

    rig.plug("c", False)
    wait_until("c's flows to move", lambda: min(
        rig.spread()["b"] for _ in range(3)) > before["b"])
    rig.a.stalls = 0
    rig.switch.configure({"max-idle": 3000000})
    if change != "removal":
        rig.wait_for_flows_on("ab")


def exit_during_query(box):
    rig = Rig(box, POLLED)
    rig.stall()
    with ThreadPoolExecutor(1) as executor:
        stopped = executor.submit(stop_all)
        wait_until("the exit to begin", lambda: not _answers(rig.switch))
        rig.a.stalls = 0
        stopped.result()
