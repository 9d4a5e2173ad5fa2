# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Eight PMDs, with RSS from a model NIC."""

import importlib
import random
import re
from ipaddress import ip_address

from spillway_rig.generator import Generator

from .common import (Rig, assert_all_pmds_used, assert_losses, bridge,
                     each_mode, wait_until)
from .datagrams import receive, udp

N_PMDS = 8
LIMIT = 1000                    # The default, on fragments that are held.
PUBLIC = {4: ip_address("30.0.0.1"), 6: ip_address("2001:db8:30::1")}
X, Y, Z = range(3)


def eight(box, module, function, *args):
    """Runs another scenario.  All PMDs must take part in each comparison."""
    box.pmds, box.nic = N_PMDS, box.nic or "mlx5"
    Rig.must_use_all_pmds = True
    getattr(importlib.import_module(f"scenarios.{module}"), function)(box,
                                                                      *args)


def _fragment_rig(box):
    """Ports x and y share a zone, with NAT, and z has its own.  RSS gives a
    datagram the same queue on both, so y's queues are each one PMD further."""
    switch = bridge(box, args=["--enable-dummy"])
    devices = [switch.add_cable(
        "br0", name, 'other_config:pmd-rxq-affinity="{}"'.format(",".join(
            f"{i}:{(i + (name == 'y')) % N_PMDS}" for i in range(N_PMDS))),
        slots=256) for name in "xyz"]
    recorders = {"out": switch.add_recorder("br0", "out")}
    switch.set_flows("br0", [
        *(f"priority=2,in_port=z,{ip},actions=ct(zone=2,table=1)"
          for ip in ("ip", "ipv6")),
        *(f"priority=1,{ip},"
          f"actions=ct(commit,zone=1,nat(src={PUBLIC[version]}),table=1)"
          for ip, version in (("ip", 4), ("ipv6", 6))),
        "table=1,ct_state=-inv,actions=output:out"])
    rig = Rig(switch, Generator(box, devices).connect(), recorders, ["br0"])
    rig.counted_ports = [*"xyz", "out"]
    return rig


def _datagrams(numbers, version=4):
    """Each is from a host of its own, and makes three fragments."""
    first, server = {4: ("10.0.0.1", "20.0.0.1"),
                     6: ("fd00::1", "2001:db8:1::1")}[version]
    return [udp(ip_address(first) + 77 * i, server, 1024 + i, 53,
                random.Random(i).randbytes(3000)) for i in numbers]


def _status(switch):
    """Returns ipf-get-status's numbers, for both IP versions together."""
    text = switch.appctl("dpctl/ipf-get-status")
    return {name: sum(map(int, re.findall(rf"{pattern}: (\d+)", text)))
            for name, pattern in (
                ("held", "num frag"), ("accepted", "frags accepted"),
                ("completed", "frags completed"), ("expired", "frags expired"),
                ("purged", "frags purged"))}


def fragments_meet(box):
    """Each datagram comes in on two PMDs at once."""
    rng = random.Random(1)
    rig = _fragment_rig(box)
    n_sent = 0
    for _ in each_mode(rig.switch):
        sent = _datagrams(range(150)) + _datagrams(range(150), 6)
        frames = [frame for i, datagram in enumerate(sent)
                  for frame in rng.sample(datagram.frames(1500, i), 3)]
        output, counts = rig.run(
            lambda: rig.generator.play(frames, port=X, odd_port=Y))
        assert sorted(receive(output["out"]), key=repr) == sorted(
            (each._replace(src=PUBLIC[each.src.version]).summed()
             for each in sent), key=repr)

        totals = {"packets": len(frames), "bytes": sum(map(len, frames))}
        for table in ("table=0", "table=1"):
            assert totals == {unit: sum(
                n for key, n in counts.items()
                if key[1] == table and key[-1] == unit) for unit in totals}
        assert (counts["x", "rx"], counts["y", "rx"], counts["out", "tx"]) == (
            450, 450, 900)
        n_sent += len(frames)
        assert _status(rig.switch) == dict(held=0, accepted=n_sent, expired=0,
                                           completed=n_sent, purged=0)
    assert_losses(rig.switch)


def fragment_limit(box):
    """It is one limit, and a port's share is that of all its PMDs."""
    rig = _fragment_rig(box)
    switch = rig.switch

    def play(frames, **job):
        rig.generator.play(frames, **job)
        return rig.output()["out"]

    def heads(numbers):
        return [each.fragment(0, 1400, 1) for each in _datagrams(numbers)]

    # One PMD holds more from z than any does from x.
    slow, = _datagrams([0])
    pieces = list(zip(*(slow.frames(1500, i) for i in range(300))))
    play(pieces[0], port=Z)
    received = switch.received_by_pmd()
    play(heads(range(LIMIT - 300)))
    assert_all_pmds_used(switch, received)
    assert _status(switch) == dict(held=LIMIT, accepted=LIMIT, completed=0,
                                   expired=0, purged=0)
    play(heads(range(1000, 2000)))
    assert_losses(switch, fragment_evicted=1000)
    listed = switch.appctl("dpctl/ipf-get-status", "-m")
    assert len(set(re.findall(r"\(src=.*", listed))) == LIMIT
    assert receive(play([frame for rest in zip(*pieces[1:]) for frame in rest],
                        port=Z)) == [slow] * 300

    # All PMDs now evict what the others are completing.
    switch.appctl("dpctl/ipf-set-max-nfrags", "20")
    rig.generator.load([frame for each in _datagrams(range(3000, 3500))
                        for frame in each.frames(1500, 2)])
    before = _status(switch)
    rig.generator.send(count=15000, patient=True, port=X, odd_port=Y)
    n_output = len(rig.output()["out"])
    status = _status(switch)
    assert status["held"] <= 20 and not status["expired"], status
    assert status["completed"] - before["completed"] == n_output, status
    assert status["accepted"] == sum(
        status[name] for name in ("held", "completed", "purged")), status

    switch.appctl("time/warp", "16000")
    wait_until("expiry", lambda: _status(switch) == {
        **status, "held": 0, "expired": status["held"]})
