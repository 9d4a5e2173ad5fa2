# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Mixed traffic, faults and reconfiguration in the how-to's gateway."""

import collections
import os
import random
import re
import time

from spillway_rig import packets, traffic
from spillway_rig.switch import cpu_mask

from .audit import Audit
from .common import VERIFY, mbufs_in_use, wait_until
from .edge import (OUTSIDE, PUBLIC, UPLINK_MAC, Edge, anonymous_kb,
                   wait_listening)
from .faults import ENDS_DAEMON, FAULTS, Faults

# The daemon is killed only in this part of the run, or it could hide a leak.
RESTARTS_UNTIL = 0.25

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
        self.n_steps = 0
        edge.start_probes()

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
            *(name for name in FAULTS
              if may_restart or name not in ENDS_DAEMON),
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
        if name in ENDS_DAEMON:
            step()      # The counters end with it.
        else:
            self.audit.during(step)
        time.sleep(0.5)
        for process in processes:
            process.kill()
            process.wait()
        self.edge.wait_healthy(0.3)

    def memory_kb(self):
        """Leaves out what conntrack's entries would add and take away."""
        for switch in self.edge.chassis.values():
            switch.appctl("dpctl/flush-conntrack")
        # A reply that is between two zones just then is committed as a
        # request, and its flow is dead for as long as it is in use.
        self.edge.stop_probes()
        self.edge.start_probes()
        return [anonymous_kb(switch) for switch in self.edge.chassis.values()]

    def check_mbufs(self):
        self.edge.stop_probes()
        self.edge.gateway.vsctl("del-br", "br-audit")
        for switch in self.edge.chassis.values():
            for port in set(re.findall(r"port: (\S+)", switch.appctl(
                    "dpif-netdev/pmd-rxq-show"))):
                wait_until(f"the mbufs of {port}",
                           lambda: not mbufs_in_use(switch, port))

    def finish(self):
        self.collect()
        print(self.totals, "RCU stalls:", self.edge.rcu_stalls())
        print("audit:", dict(self.audit.totals))
        print("packets by PMD:", dict(self.received))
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

    start, memory = time.monotonic(), []
    while (done := (time.monotonic() - start) / 60 / float(minutes)) < 1:
        print(f"{done:4.0%}", end=" ")
        for _ in range(STEPS_PER_SAMPLE):
            soak.step(soak.choose_step(done < RESTARTS_UNTIL))
        memory.append((done, soak.memory_kb()))
        print("kB", *memory[-1][1], flush=True)

    soak.finish()

    # The heap takes a while to reach its high-water mark.
    for i, chassis in enumerate(soak.edge.chassis):
        middle, end = (
            max((kb[i] for done, kb in memory if low < done <= high),
                default=0) for low, high in ((0, 0.7), (0.7, 1)))
        print(f"{chassis}: at most {middle} kB, and then {end} kB")
        assert float(minutes) < 10 or end <= middle * 1.1
