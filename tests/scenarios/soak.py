# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Mixed traffic, faults, hand-overs and reconfiguration in the how-to's
gateway, which has a standby."""

import collections
import os
import random
import re
import time

from spillway_rig import packets, traffic
from spillway_rig.switch import cpu_mask

from .audit import Audit
from .common import VERIFY, mbufs_in_use, wait_until
from .echoes import ShortConnections, Transfer, start_server
from .edge import (OUTSIDE, PUBLIC, SERVICE, UPLINK_MAC, Edge, anonymous_kb,
                   wait_listening)
from .edge_standby import Standby
from .faults import ENDS_DAEMON, FAULTS, Faults
from .restarts import assert_restored, restart

# These make a new process, which could hide a leak.  So they come only in the
# first part of the run, before memory is compared.
RESTARTS = (*ENDS_DAEMON, "hand_over", "kill_standby")
RESTARTS_UNTIL = 0.25

# These kill the gateway or cut a cable, so short connections may fail.
OUTAGES = (*ENDS_DAEMON, "bond_member", "vhost_peer")

# Seconds between a client's connections, or between a transfer's turns.
PAUSE = 0.05

STEPS_PER_SAMPLE = 5

# None is the default.
SETTINGS = {
    "pmd-backlog-size": (0, 4096, None),
    "pmd-tx-backlog-size": (0, 1024, None),
    "pmd-backlog-target-us": (200, 1000, 100000),
    "ecmp-hash": ("stock", None, "tunnel"),
    "ecmp-hash-seed": (0, 1, 2),
    "ecmp-resilient": (False, None),
}


class Soak:
    def __init__(self, box, rng):
        self.box, self.rng = box, rng
        box.nic = box.nic or "mlx5"
        self.edge = edge = Edge(box)
        self.audit = Audit(edge.gateway, rng)
        self.faults = Faults(edge)
        self.totals = dict.fromkeys(("hits", "verified", "differences"), 0)
        self.received = collections.Counter()   # By the gateway's PMDs.
        self.n_steps = self.n_short = 0
        self.standby = Standby(edge)
        self.daemons = {**edge.chassis, "standby": self.standby.switch}

        # In through a balancer, out through one and SNAT, and SNAT alone.
        self.paths = [(edge.outside, (PUBLIC, 80)),
                      (edge.app.net, (SERVICE, 80)),
                      (edge.web.net, (OUTSIDE[0], 80))]
        for net in (edge.outside, edge.web.net):
            start_server(net, ("", 80))
        self.start_traffic()

    def start_clients(self):
        self.clients = [ShortConnections(*path, PAUSE) for path in self.paths]

    def stop_clients(self):
        for client in self.clients:
            client.stop()
            self.n_short += client.n_turns

    def start_traffic(self):
        self.edge.start_probes()
        self.start_clients()

    def stop_traffic(self):
        self.stop_clients()
        self.edge.stop_probes()

    def collect(self):
        """Takes the PMDs' counts, which end with them."""
        self.received.update(self.edge.gateway.received_by_pmd())
        for switch in self.edge.chassis.values():
            stats = switch.pmd_stats()
            switch.clear_stats()
            for name in self.totals:
                self.totals[name] += stats.get(f"ecmp fastpath {name}", 0)

    def setting(self):
        key = self.rng.choice(list(SETTINGS))
        self.rng.choice(list(self.edge.chassis.values())).configure(
            {key: self.rng.choice(SETTINGS[key])})

    def pmds(self):
        """Every queue gets reloaded, and some move."""
        box, rng = self.box, self.rng
        cpus = (rng.sample(range(box.pmds), box.pmds - rng.randrange(2))
                if box.pmds > 1 else
                [box.pmd_cpu, box.cpu][:1 + rng.randrange(2)])
        self.edge.gateway.configure({"pmd-cpu-mask": cpu_mask(cpus)})

    def bond_member(self):
        """Waits for no calm in between: on a busy machine, the peer switch
        cannot keep up on one member."""
        self.faults.set_cable(False)
        time.sleep(1)
        self.faults.set_cable(True)

    def purge(self):
        self.edge.gateway.appctl("revalidator/purge")

    def hand_over(self):
        """Conntrack would pick a forgotten transfer up again, if that kept
        its port.  So two have one port, which SNAT must change for one."""
        *balanced, (web, server) = self.paths
        transfers = [*(Transfer(*path, PAUSE) for path in balanced),
                     *(Transfer(net, server, PAUSE, 10000 + self.n_steps)
                       for net in (web, self.edge.app.net))]
        for transfer in transfers:
            transfer.check()
        restart(self.edge.gateway)
        self.faults.reconnect_generator()
        self.edge.wait_healthy(0.3)
        assert_restored(self.edge.gateway)      # Not just by the standby.
        for transfer in transfers:
            transfer.check()
            transfer.stop()

    def kill_standby(self):
        self.standby.crash_and_restart()

    def varied(self):
        generator = self.faults.generator
        generator.load_file(packets.write_pcap(
            self.box.dir / "varied.pcap",
            traffic.varied(self.rng, ["20.0.0.0/18", f"{PUBLIC}/31"], 5000,
                           flows=500)), router=UPLINK_MAC)
        generator.send(duration_us=1000000, rate=self.rng.choice((20000,
                                                                  2000000)))

    def start_tcp(self):
        """Returns processes that run TCP through whatever happens next.  It
        ends by itself, because on a busy machine it swamps the peer switch."""
        edge = self.edge
        server, client, address = self.rng.choice((
            (edge.web.net, edge.outside, PUBLIC),
            (edge.outside, edge.app.net, OUTSIDE[0])))
        processes = [server.start("iperf3", "-s")]
        wait_listening(server, 5201)
        return processes + [client.start("iperf3", "-c", address, "-P8", "-t6",
                                         "-b2M", "-l8K", "--bidir")]

    def choose_step(self, may_restart):
        return self.rng.choice([
            *(name for name in FAULTS if name not in RESTARTS),
            *(RESTARTS if may_restart else ()),
            *["setting", "varied"] * 4, "pmds", "purge"])

    def step(self, name):
        print(name, end=" ", flush=True)
        processes = self.start_tcp()
        self.collect()

        # Verifying skips some of production's code, so most steps do without.
        self.n_steps += 1
        for switch in self.edge.chassis.values():
            switch.replace_config({} if self.n_steps % 3 else VERIFY)
        step = getattr(self if hasattr(self, name) else self.faults, name)
        for client in self.clients:
            client.may_fail = name in OUTAGES
        if name in (*ENDS_DAEMON, "hand_over"):
            step()      # The counters end with it.
        else:
            self.audit.during(step)
        time.sleep(0.5)
        for process in processes:
            process.kill()
            process.wait()
        self.edge.wait_healthy(0.3)

        if name in OUTAGES:
            # Their last connections could take long to give up.
            self.stop_clients()
            self.start_clients()
        for client in self.clients:
            client.check()
        self.standby.check()

    def memory_kb(self):
        """Leaves out what conntrack's entries would add and take away."""
        self.stop_clients()
        for switch in self.edge.chassis.values():
            switch.appctl("dpctl/flush-conntrack")
        # A reply that is between two zones just then is committed as a
        # request, and its flow is dead for as long as it is in use.
        self.edge.stop_probes()
        self.start_traffic()
        return {name: anonymous_kb(switch)
                for name, switch in self.daemons.items()}

    def instances(self):
        return [switch.show("stats")["instance"]
                for switch in self.daemons.values()]

    def check_mbufs(self):
        self.edge.gateway.vsctl("del-br", "br-audit")
        for switch in self.edge.chassis.values():
            for port in set(re.findall(r"port: (\S+)", switch.appctl(
                    "dpif-netdev/pmd-rxq-show"))):
                wait_until(f"the mbufs of {port}",
                           lambda: not mbufs_in_use(switch, port))

    def finish(self):
        self.stop_traffic()
        self.collect()
        print(self.totals, "RCU stalls:", self.edge.rcu_stalls())
        print("audit:", dict(self.audit.totals))
        print("packets by PMD:", dict(self.received))
        print(f"{self.n_short} short connections, and "
              f"{self.standby.n_compared} entries compared with the standby's")
        assert self.totals["hits"] > self.totals["verified"] > 0
        assert not self.totals["differences"]
        assert len(+self.received) >= self.box.pmds
        self.check_mbufs()


def steps(box, *names):
    """A short soak, of at least three steps."""
    soak = Soak(box, random.Random(1))
    for name in names:
        soak.step(name)
    soak.finish()


def run(box, minutes, seed=""):
    seed = int(seed or random.randrange(1 << 32))
    print(f"seed {seed}", flush=True)
    # ASan would otherwise keep 256 MB of what has been freed.
    os.environ["ASAN_OPTIONS"] = ("quarantine_size_mb=16:"
                                  + os.environ.get("ASAN_OPTIONS", ""))
    soak = Soak(box, random.Random(seed))

    start = time.monotonic()

    def samples(until, may_restart=False):
        """Yields the daemons' memory every few steps, up to that part of the
        run."""
        while (done := (time.monotonic() - start) / 60
               / float(minutes)) < until:
            print(f"{done:4.0%}", end=" ")
            for _ in range(STEPS_PER_SAMPLE):
                soak.step(soak.choose_step(may_restart))
            memory = soak.memory_kb()
            print("kB", *memory.values(), flush=True)
            yield memory

    # However short the run is, it has each of these.
    for name in soak.rng.sample(RESTARTS, len(RESTARTS)):
        soak.step(name)
    print()
    list(samples(RESTARTS_UNTIL, may_restart=True))

    # The heap takes a while to reach its high-water mark.
    instances = soak.instances()
    parts = list(samples(0.7)), list(samples(1))
    assert soak.instances() == instances
    soak.finish()
    for name in soak.daemons:
        middle, end = (max((memory[name] for memory in part), default=0)
                       for part in parts)
        print(f"{name}: at most {middle} kB, and then {end} kB")
        assert float(minutes) < 10 or end <= middle * 1.1, name

    # Nothing is left to hide, so the oldest daemon can have a hand-over too.
    soak.start_traffic()
    soak.step("hand_over")
    soak.stop_traffic()
    print()
