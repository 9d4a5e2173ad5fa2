# Copyright (c) 2026 The Spillway Authors.
# SPDX-License-Identifier: Apache-2.0
"""The keys that a pod has unless its description sets them."""

import contextlib
from pathlib import Path

from . import environment
from .description import Description

# What the daemon needs beside its tables, and for each PMD.
_BASE_MB, _PMD_MB = 192, 48

# For each table's key: stock's limit, the least that is of any use, and the
# bytes for an entry.  A connection's include its copies in the state file.
_TABLES = {"conntrack-limit": (3_000_000, 1000, 768),
           "flow-limit": (200_000, 1000, 4096)}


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


def _has_larger_pages() -> bool:
    """Returns true if the node has hugepages other than the pod's."""
    return any(path.parent.name != "hugepages-2048kB" and int(path.read_text())
               for path in Path(f"{environment.SYSROOT}/sys/devices/system")
               .glob("node/node*/hugepages/*/nr_hugepages"))


def _table_limits(megabytes: int, n_pmds: int) -> dict[str, str]:
    """Gives each table an equal share of the memory that is to spare."""
    share = (megabytes - _BASE_MB - n_pmds * _PMD_MB) * 2**20 // len(_TABLES)
    return {key: str(max(min(share // size, most), least))
            for key, (most, least, size) in _TABLES.items()}


def settings(description: Description) -> dict[str, str]:
    """Returns the description's keys, and the defaults for the others."""
    # One CPU is left for the other threads.
    n_pmds = max(environment.number("CPUS", 2) - 1, 1)
    result = {
        "dpdk-init": "true",
        "pmd-cpu-auto": str(n_pmds),
        **description.settings}
    if megabytes := environment.number("MEMORY_MB", 0):
        result = {**_table_limits(megabytes, n_pmds), **result}
    if environment.STATE_DIR:
        result.setdefault("state-file",
                          f"{environment.STATE_DIR}/spillway.state")
    if megabytes := environment.number("HUGEPAGES_MB", 0):
        memory = result.get("dpdk-socket-mem", _share_memory(
            megabytes, _numa_nodes(description)))
        result.setdefault("dpdk-socket-limit", memory)
        # DPDK tries the largest free pages, which the pod's control group
        # refuses.  That is fatal to a reservation, but not on demand.
        if not _has_larger_pages():
            result["dpdk-socket-mem"] = memory
    return result
