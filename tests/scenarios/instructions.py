# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""Counts the instructions of the fast path's pipeline, under qemu-user.

QEMU logs the blocks of code in the pipeline's functions: a block's
instructions when it translates that, and its address each time it runs it."""

import collections
import os
import re
import shlex
import subprocess
from pathlib import Path

from spillway_bench.forwarders import Scenario
from spillway_bench.routers import OpenFlowRouter
from spillway_rig.sandbox import wait_until

BATCH = 32
FLOWS = 4096


def _output(*argv):
    return subprocess.check_output(argv, text=True, stderr=subprocess.STDOUT)


def _functions(*files):
    """Returns the address, size and name of each function in 'files'."""
    return [(int(address, 16), int(size, 16), name) for address, size, name
            in re.findall(r"^(\w+) (\w+) [tT] (\S+)$",
                          _output("nm", "-S", *files), re.M)]


def _traced_daemon(directory, qemu, log):
    """Returns a program that runs the daemon, and logs every variant."""
    build = Path(os.environ["SPILLWAY_BIN"]).parent
    daemon = str(build / "bin/ovs-vswitchd")
    objects = build / "ovs/spillway/lib/fastpath"
    names = {name for _, _, name in _functions(*objects.glob("pipeline*.o"),
                                               *objects.glob("steps/*.o"))}

    # The daemon must be at the same address each time.  arm64's usual one is
    # out of an x86-64 host's range, so it needs an address space of its own.
    qemu = ["setarch", "-R", *qemu,
            *(["-R", "64G"] if "aarch64" in qemu[0] else [])]
    layout = _output(*qemu, "-d", "page", daemon, "--version")
    base = (int(re.search(r"^end_code +(\w+)", layout, re.M)[1], 16)
            - sum(int(word, 16) for word in re.search(
                r"LOAD +\w+ (\w+) \w+ (\w+) \w+ R E",
                _output("readelf", "-lW", daemon)).groups()))
    ranges = ",".join(f"{base + address:#x}+{size:#x}" for address, size, name
                      in _functions(daemon) if name in names)

    path = directory / "traced"
    path.write_text('#!/bin/sh\nexec {} "$@"\n'.format(shlex.join([
        *qemu, "-d", "op,exec,nochain", "-dfilter", ranges, "-D", str(log),
        daemon])))
    path.chmod(0o755)
    return str(path)


def _read_log(log, offset):
    """Returns the instructions that each function has run since 'offset', and
    the number of batches."""
    counts, sizes, block = collections.Counter(), {}, None
    n_batches, entry = 0, None
    with open(log, "rb") as file:
        for line in file:
            offset -= len(line)
            if line.startswith(b"OP:"):
                block = None
            elif line.startswith(b" ---- "):
                if block is None:
                    block = int(line.split()[1], 16)
                    sizes[block] = 0
                sizes[block] += 1
            elif line.startswith(b"Trace") and offset < 0:
                address = int(line.split(b"/")[1], 16)
                entry = entry or address
                n_batches += address == entry
                counts[line.split()[-1].decode()] += sizes[address]
    return counts, n_batches


def count(box, routes, *qemu):
    """Prints the instructions for each IPv4 packet, with a table of 'routes'
    that have two next hops each.  'qemu' is the emulator's command."""
    log = box.dir / "trace"
    scenario = Scenario(routes=int(routes), flows=FLOWS)
    router = OpenFlowRouter(box, scenario, scenario.write(box.dir / "pcap"),
                            _traced_daemon(box.dir, qemu, log))
    switch = router.switch

    def replay(n_packets):
        switch.clear_stats()
        router.replay(True)
        wait_until(f"{n_packets} hits", lambda: switch.pmd_stats()[
            "ecmp fastpath hits"] >= n_packets, 300)
        router.replay(False)
        router.wait_idle()
        return switch.pmd_stats()

    for _ in range(10):
        offset = log.stat().st_size
        stats = replay(8 * FLOWS)
        if offset and not stats["ecmp fastpath misses"]:
            break
    else:
        raise AssertionError("packets still miss")

    counts, n_batches = _read_log(log, offset)
    n_packets = stats["ecmp fastpath hits"]
    assert n_packets == BATCH * n_batches, (n_packets, n_batches)
    for name, n in [*counts.most_common(), ("total", counts.total())]:
        print(f"{n / n_packets:7.1f} {name}")
