# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The stream that takes the connections to the successor in a hand-over."""

import contextlib
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

from spillway_rig import sandbox
from spillway_rig.packets import ACK, RST, SYN

from .common import wait_until
from .edge import Namespace
from .mesh import Gateway, Mesh, table
from .restarts import restart, start_again
from .state import CONNECTION, counts, decode
from .trio import set_timeouts

JOURNAL = 17


def _gateway(box):
    gateway = Gateway(Namespace(box), 10)
    gateway.switch.configure({"state-file": "state", "state-checkpoint-ms": 0})
    set_timeouts(gateway.switch, [10], {"udp_first": 5000})
    for port in (1000, 1001, 1002):
        gateway.connect(1, port)
    gateway.request(1, 1003)
    return gateway, gateway.switch


def _script(box, text):
    path = box.subdir("bin") / "successor"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return f"--program={path}"


@contextlib.contextmanager
def _slow_hand_over(box, switch):
    """The block runs after the full copy, and before the successor does."""
    journal, go = switch.dir / "spillway.journal", box.dir / "go"
    program = _script(box, f"until [ -e {go} ]; do sleep 0.05; done\n"
                      f'exec {sandbox.program("ovs-vswitchd")} "$@"')

    with ThreadPoolExecutor(1) as executor:
        done = executor.submit(restart, switch, program)
        try:
            wait_until("the full copy", lambda: journal.exists()
                       and journal.stat().st_size > 4 * 80)
            yield
        finally:
            go.touch()
        done.result()


def changes(box):
    gateway, switch = _gateway(box)
    with _slow_hand_over(box, switch):
        gateway.request(1, 1000, RST | ACK)
        gateway.flush(1, 1001)
        gateway.connect(2, 2000)
        gateway.request(2, 2001, SYN)
        before = table(switch)

    assert table(switch) == before and len(before) == 5, before
    assert counts(switch)["connections", "restored"] == 5
    left, = re.findall(r"^udp.*timeout=(\d+)",
                       switch.appctl("dpctl/dump-conntrack", "-s"), re.M)
    assert 4900 < int(left) <= 5000

    # Even with checkpoints off, one takes the journal's place.
    wait_until("the journal to go",
               lambda: not (switch.dir / "spillway.journal").exists())
    records = decode((switch.dir / "state").read_bytes())
    assert [kind for kind, _ in records].count(CONNECTION) == 5


def on_a_standby(box):
    """The successor cannot ask the active gateway again."""
    mesh = Mesh(box, 2)
    active, standby = mesh.gateways
    standby.switch.configure({"state-file": "state"})
    mesh.join()
    for port in range(1000, 1004):
        active.connect(1, port)
    mesh.settle()
    with _slow_hand_over(box, standby.switch):
        active.flush(1, 1001)
        active.request(1, 1002, RST | ACK)
        active.connect(2, 2000)
        before = mesh.common_table()
        mesh.hub.shell("ip link set to1 nomaster")
    assert table(standby.switch) == before and len(before) == 4


def replayed(box):
    """The successor fails once it has the ports, and leaves a copy of what a
    crash at that moment would."""
    _, switch = _gateway(box)
    before, left = table(switch), box.subdir("left")
    names = "state", "spillway.journal"
    result = restart(switch, _script(
        box, "sleep 0.5; printf 'caught up' >&3; head -c2 <&3\n"
        f"cp {' '.join(names)} {left}; exit 7"), status=3)
    assert "old program runs again" in result.stderr
    assert table(switch) == before
    kinds = [kind for kind, _ in decode((left / "state").read_bytes())]
    assert JOURNAL in kinds and CONNECTION not in kinds

    def crash(*kept):
        switch.process.kill()
        switch.process.wait()
        for name in kept:
            shutil.copy(left / name, switch.dir)
        start_again(switch)
        return table(switch)

    assert crash(*names) == before

    # A flush revokes the journal, and a part of one is not used.
    switch.appctl("dpctl/flush-conntrack")
    assert not crash()
    data = (left / names[1]).read_bytes()
    (left / names[1]).write_bytes(data[:-4])
    assert not crash(*names)

    (left / names[1]).write_bytes(data)
    switch.vsctl("set", "Bridge", "br0", "external_ids:ct-zone-router_snat=11")
    assert not crash(*names)
    assert counts(switch)["connections", "zone gone"] == len(before)


def unwritable(box):
    _, switch = _gateway(box)
    before = table(switch)
    (switch.dir / "spillway.journal").mkdir()
    restart(switch)
    assert table(switch) == before
