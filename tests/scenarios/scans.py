# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Packets that need an upcall, beside packets that do not."""

import collections
import ipaddress

from spillway_rig import packets
from spillway_rig.generator import Generator

from .checks import live_findings
from .common import (NO_SHEDDING, NO_WAITING, SLOWDOWN, bridge, numbered,
                     openflow_rig, tool, wait_until)
from .trio import two_pmds

# A megaflow for each destination, and each state of the PSH flag.
FLOWS = ["priority=2,tcp,tcp_flags=+psh,actions=move:ip_dst->reg0,"
         "resubmit(,1)",
         "priority=1,ip,actions=move:ip_dst->reg0,resubmit(,1)",
         "table=1,ip,nw_dst=20.0.0.0/8,actions=output:a",
         "table=1,priority=0,actions=output:b"]
FIRST = ipaddress.ip_address("30.0.0.0")


def scan_rig(box, config=None, stateful=False):
    rig = openflow_rig(box, config={"max-idle": 3600000,
                                    **(config or {})})
    rig.switch.set_flows("br0", FLOWS + [
        "priority=3,ip,ct_state=-trk,actions=ct(table=0)"] * stateful)
    return rig


def warm(rig):
    rig.generator.play(numbered(100))
    rig.output()
    rig.switch.clear_stats()


def probe(i):
    return packets.ip("10.0.0.3", FIRST + i, packets.UDP, packets.udp(1, 2))


def mixed(n_probes):
    """Returns the frames of an old flow, and those with a scan among them."""
    old = numbered(2 * n_probes)
    return old, [frame for i in range(n_probes)
                 for frame in (*old[2 * i:2 * i + 2], probe(i))]


def endless_scan(box, config):
    """Returns a switch that is scanned for 60,000 hosts, over and over."""
    switch = bridge(box, {"per-port-memory": False, **config})
    for port in "ab":
        switch.add_device("br0", port, "net_null{n},no-rx=1", pin(box.pmd_cpu))
    switch.set_flows("br0", FLOWS)
    switch.add_replay("br0", "scan", packets.write_pcap(
        box.dir / "scan", mixed(60000)[1]), pin(box.pmd_cpu))
    return switch


def pin(cpu):
    return f'other_config:pmd-rxq-affinity="0:{cpu}"'


def sheds_only_the_scan(box, stateful):
    rig = scan_rig(box, {**NO_SHEDDING, "pmd-backlog-size": 262144},
                   stateful == "true")
    switch, n = rig.switch, 60000
    old, frames = mixed(n)
    warm(rig)
    rig.generator.play(frames)
    output = rig.output()
    pmd = switch.show("ecmp", "--max-chains=0")["pmds"][0]

    assert output["a"] == old
    assert pmd["shed"] and pmd["shed"] + len(output["b"]) == n, pmd
    assert switch.pmd_stats()["packets received"] == len(frames)
    line = f'{{cause="upcall_shed",place="datapath"}} {pmd["shed"]}\n'
    wait_until(line, lambda: line in tool(
        box, "metrics", f"--target={switch.dir}/vswitchd.ctl").stdout)


def from_a_guest(box, kind):
    """A sender that waits for room loses nothing, as on stock."""
    rig = scan_rig(box)
    switch, n = rig.switch, 60000
    device = getattr(switch, f"add_{kind}")("br0", "guest")
    old, frames = mixed(n)
    Generator(box, [device]).connect().play(frames)
    output = rig.output()
    pmd = switch.show("ecmp", "--max-chains=0")["pmds"][0]
    assert output["a"] == old and len(output["b"]) == n, pmd
    assert pmd["waited"] > n / 2


def guests_take_turns(box):
    """If they were polled in each turn, a port that never runs dry would get
    at most 8 batches for each of theirs."""
    # A generator would give up while a large backlog of probes empties.
    rig = scan_rig(box, {"pmd-backlog-size": 1024})
    switch, n = rig.switch, 30000 // SLOWDOWN
    switch.add_device("br0", "sink", "net_null{n},no-rx=1")
    switch.add_replay("br0", "busy", packets.write_pcap(
        box.dir / "busy", numbered(100)))
    switch.ofctl("add-flow", "br0", "priority=9,in_port=busy,actions=sink")
    switch.settle()
    guests = [Generator(box, [switch.add_memif("br0", f"guest{i}")]).connect()
              for i in range(2)]
    scan = [probe(i) for i in range(n)]
    for guest in guests:
        guest.load(scan)
    for guest in guests:
        guest.start(count=n, patient=True)

    def sent_after(n_probes):
        def sent():
            ports = switch.port_stats()
            return ports["b"]["tx"] >= n_probes and ports
        ports = wait_until(f"{n_probes} probes", sent)
        return ports["b"]["tx"], ports["sink"]["tx"]

    # The queue is not overfull at the start, nor at the end.
    start, end = sent_after(n // 2), sent_after(n)
    probes, others = (b - a for a, b in zip(start, end))
    assert others > 16 * probes, (probes, others)
    switch.vsctl("del-port", "busy")
    assert sent_after(2 * n)[0] == 2 * n


def all_of_the_time(box):
    """With a share of 100, every upcall is made at once."""
    rig = scan_rig(box, NO_WAITING)
    old, frames = mixed(20000)
    warm(rig)
    rig.generator.play(frames)
    output = rig.output()
    assert output["a"] == old and len(output["b"]) == 20000
    assert not rig.switch.show("ecmp")["pmds"][0]["waited"]


def survives_reload(box):
    """What is waiting goes out before a PMD gives up its last queue."""
    switch = endless_scan(box, {**two_pmds(box), "flow-limit": 200000})
    wait_until("a full room", lambda: any(pmd["shed"] for pmd in switch.show(
        "ecmp", "--max-chains=0")["pmds"]))
    switch.vsctl(*(word for port in ("a", "b", "scan")
                   for word in ("--", "set", "Interface", port, pin(box.cpu))))
    switch.appctl("netdev-dpdk/set-admin-state", "scan", "down")

    def all_accounted_for():
        ports = switch.port_stats()
        lost = switch.pmd_stats()["miss with failed upcall"]
        return (ports["scan"]["rx"]
                == ports["a"]["tx"] + ports["b"]["tx"] + lost)
    wait_until("each packet to be sent or counted", all_accounted_for)


def keeps_order(box):
    """The later packets of a flow have a megaflow while an earlier one waits
    for its own.  A surge this short loses nothing."""
    rig = scan_rig(box)

    def segment(i, flags, seq):
        return packets.ip("10.0.0.3", FIRST + i, packets.TCP,
                          packets.tcp(1, 2, flags, seq=seq))

    hosts = range(200)
    rig.generator.play([segment(i, 0x10, 0) for i in hosts] * 2)
    old = numbered(40)
    frames = [frame for i in hosts for frame in (
        segment(i, 0x18, 1), segment(i, 0x10, 2), *old,
        segment(i, 0x10, 3), segment(i, 0x18, 4), *old)]
    warm(rig)
    rig.generator.play(frames)
    output = rig.output()

    sequences = collections.defaultdict(list)
    for frame in output["b"]:
        sequences[frame[30:34]].append(frame[41])
    assert list(sequences.values()) == [[1, 2, 3, 4]] * len(hosts), sequences
    assert len(output["a"]) == 2 * len(old) * len(hosts)
    pmd = rig.switch.show("ecmp")["pmds"][0]
    assert pmd["waited"] > 2 * len(hosts) and not pmd["shed"], pmd


def past_the_flow_limit(box):
    """The busy megaflow stays, and 'check' says what is wrong."""
    switch = endless_scan(box, {"flow-limit": 20000})
    wait_until("the findings", lambda: {"flow-limit", "upcalls-shed"} <= set(
        live_findings(box, switch)))

    sent = switch.port_stats()["a"]["tx"]
    chain = switch.show("ecmp", "--max-chains=1")["pmds"][0]["chains"][0]
    assert chain["packets"] >= sent - 1, (chain, sent)
