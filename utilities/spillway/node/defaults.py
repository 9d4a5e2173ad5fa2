# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The keys that a pod has unless its description sets them."""

import contextlib
from pathlib import Path

from . import environment
from .description import Description


def _numa_nodes(description: Description) -> set[int]:
    """Returns the NUMA nodes that have NICs."""
    devices = Path(f"{environment.SYSROOT}/sys/bus/pci/devices")
    nodes = set()
    for nic in description.nics.values():
        with contextlib.suppress(OSError, ValueError):
            path = devices / nic.device.partition(",")[0] / "numa_node"
            nodes.add(max(int(path.read_text()), 0))
    return nodes or {0}


def _share_memory(megabytes: int, nodes: set[int]) -> str:
    """Splits memory evenly, in whole pages of 2 MB."""
    share = megabytes // len(nodes) // 2 * 2
    return ",".join(str(share if node in nodes else 0)
                    for node in range(max(nodes) + 1))


def settings(description: Description) -> dict[str, str]:
    """Returns the description's keys, and the defaults for the others."""
    result = {
        "dpdk-init": "true",
        "ecmp-fastpath": "on",
        "pmd-backlog-size": "131072",
        "pmd-tx-backlog-size": "32768",
        # One CPU is left for the other threads.
        "pmd-cpu-auto": str(max(environment.number("CPUS", 2) - 1, 1)),
        **description.settings}
    if environment.STATE_DIR:
        result.setdefault("state-file",
                          f"{environment.STATE_DIR}/spillway.state")
    if megabytes := environment.number("HUGEPAGES_MB", 0):
        memory = result.setdefault("dpdk-socket-mem", _share_memory(
            megabytes, _numa_nodes(description)))
        result.setdefault("dpdk-socket-limit", memory)
    return result
